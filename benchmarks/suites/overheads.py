"""What a user waits for, or pays in memory, apart from the steps."""

from .. import jobs
from ..cases import Case, first_steps, memory
from ..contenders import JAX
from ..models import MLP
from ..targets import faster, microseconds, within
from .feedforward import MLP_SMALL, MLP_WIDE
from .recurrent import ATTENTION, LSTM_LARGE, LSTM_SMALL

# The loop's overhead is a difference of two times, which a step of next to nothing keeps clear of noise.
MLP_TINY = MLP((2, 2), "tanh", batch=1, rule="sgd")

CASES = [
    Case("empty-call", jobs.empty_call, None, microseconds(3) | faster(3, JAX), (JAX,), "µs"),
    Case("loop-overhead", jobs.loop_overhead, MLP_TINY, microseconds(15) | within(0.25, "mlp-small"), unit="µs"),
    *first_steps("mlp-small", MLP_SMALL),
    *first_steps("lstm-small", LSTM_SMALL),
    *first_steps("attention", ATTENTION),
    Case("import-numpy", jobs.import_time, "numpy"),
    Case("import-bricks", jobs.import_time, "bricks", within(1.5, "import-numpy")),
    Case("import-tensor", jobs.import_time, "bricks.tensor"),
    memory("mlp-small", MLP_SMALL),
    memory("mlp-wide", MLP_WIDE),
    memory("lstm-large", LSTM_LARGE),
    Case("compile-41-layers", jobs.residual_compile, 41, unit="s", process="cold"),
    Case("compile-164-layers", jobs.residual_compile, 164, within(5, "compile-41-layers"), unit="s", process="cold"),
]
