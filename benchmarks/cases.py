"""The table of cases."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from . import jobs
from .contenders import BRICKS, JAX, LIBRARY_LSTM, PEERS, TORCH, Contender
from .models import MLP, Model
from .recurrent_models import LSTM, Attention, GatedLinear, NormalizedGRU, Sampler
from .targets import Target, faster, microseconds, relaxed, within


@dataclass(frozen=True)
class Case:
    """``process`` is the contender's shared one, or a new one with a warm or an empty compile cache.

    A figure that is not a time is measured ``once``, not in every round.
    """

    name: str
    job: Callable[[Contender, Any, float], float]
    subject: Any
    target: Target | None = None
    peers: tuple[Contender, ...] = ()
    unit: str = "ms"
    process: Literal["shared", "warm", "cold"] = "shared"
    once: bool = False

    @property
    def contenders(self) -> tuple[Contender, ...]:
        return BRICKS, *self.peers


def steps(
    name: str, model: Model, target: Target, peers: tuple[Contender, ...] = PEERS, **variants: dict[str, Any]
) -> list[Case]:
    """A model's step, and that of each variant, which changes some of the model's fields."""
    return [Case(name, jobs.step, model, target, peers)] + [
        Case(f"{name}-{label}", jobs.step, replace(model, **changes), relaxed(target), peers)
        for label, changes in variants.items()
    ]


def first_steps(name: str, model: Model) -> list[Case]:
    return [
        Case(f"start-{cache}-{name}", jobs.first_step, model, within(times, JAX), (JAX,), "s", cache)
        for cache, times in (("cold", 2), ("warm", 0.5))
    ]


def memory(name: str, model: Model) -> Case:
    return Case(f"memory-{name}", jobs.peak_memory, model, within(0.5, TORCH), (TORCH,), "MB", "warm", once=True)


MLP_SMALL = MLP((784, 100, 10), "tanh", batch=50, rule="sgd")
MLP_WIDE = MLP((784, 1024, 1024, 10), "relu", batch=256, rule="adam")
# The loop's overhead is a difference of two times, which a step of next to nothing keeps clear of noise.
MLP_TINY = MLP((2, 2), "tanh", batch=1, rule="sgd")

LSTM_SMALL, LSTM_LARGE = LSTM(64, batch=16), LSTM(256, batch=32)
ATTENTION = Attention(100, batch=10, lengths=(40,), symbols=45)
# Their mean is lstm-small's length, so the work is the same. JAX has compiled for each before it is timed.
LSTM_RAGGED = replace(LSTM_SMALL, lengths=(72, 121, 93, 140, 60, 114))

MATMUL = Case("matmul", jobs.product, 1536, None, (JAX, TORCH))

CASES = [
    *steps(
        "mlp-small",
        MLP_SMALL,
        faster(3),
        bare={"bare": True},
        odd={"dims": (781, 97, 11), "batch": 37},
        batch1={"batch": 1},
        batch7={"batch": 7},
        batch512={"batch": 512},
    ),
    *steps(
        "mlp-wide",
        MLP_WIDE,
        faster(1.2),
        bare={"bare": True},
        odd={"dims": (781, 1001, 1019, 11), "batch": 251},
        batch1={"batch": 1},
        batch7={"batch": 7},
        batch512={"batch": 512},
    ),
    *steps(
        "lstm-small",
        LSTM_SMALL,
        faster(4) & faster(2, LIBRARY_LSTM),
        (*PEERS, LIBRARY_LSTM),
        odd={"width": 53, "batch": 7, "lengths": (91,)},
        batch1={"batch": 1},
        batch512={"batch": 512, "lengths": (25,)},
    ),
    Case("lstm-small-ragged", jobs.step, LSTM_RAGGED, within(1.1, "lstm-small"), PEERS),
    *steps(
        "lstm-large",
        LSTM_LARGE,
        faster(3.5) & faster(1.25, LIBRARY_LSTM),
        (*PEERS, LIBRARY_LSTM),
        odd={"width": 251, "batch": 19, "lengths": (91,)},
        batch1={"batch": 1},
    ),
    *steps(
        "attention",
        ATTENTION,
        faster(4),
        odd={"width": 77, "batch": 7, "lengths": (33,)},
        batch1={"batch": 1},
        batch64={"batch": 64},
    ),
    *steps("normalized-gru", NormalizedGRU(128, batch=16), faster(2.5)),
    *steps("gated-linear", GatedLinear(128, batch=16), faster(2.5)),
    *steps("sample-small", Sampler(LSTM_SMALL.width, batch=1), faster(2.5)),
    *steps("sample-large", Sampler(LSTM_LARGE.width, batch=1), faster(2.5)),
    MATMUL,
    Case("empty-call", jobs.empty_call, None, microseconds(3) | faster(3, JAX), (JAX,), "µs"),
    Case("loop-overhead", jobs.loop_overhead, MLP_TINY, microseconds(15) | within(0.25, "mlp-small"), unit="µs"),
    Case("epoch-random-images", jobs.epoch, MLP_SMALL, faster(3, JAX), (JAX,)),
    *first_steps("mlp-small", MLP_SMALL),
    *first_steps("lstm-small", LSTM_SMALL),
    *first_steps("attention", ATTENTION),
    Case("import-numpy", jobs.import_time, "numpy"),
    Case("import-bricks", jobs.import_time, "bricks", within(1.5, "import-numpy")),
    memory("mlp-small", MLP_SMALL),
    memory("mlp-wide", MLP_WIDE),
    memory("lstm-large", LSTM_LARGE),
    Case("compile-41-layers", jobs.residual_compile, 41, unit="s", process="cold"),
    Case("compile-164-layers", jobs.residual_compile, 164, within(5, "compile-41-layers"), unit="s", process="cold"),
]


def select(names: list[str]) -> list[Case]:
    """The case of each name, or else those whose names contain it, with the cases that their targets read."""
    chosen = set()
    for name in names or [""]:
        found = [case for case in CASES if case.name == name] or [case for case in CASES if name in case.name]
        if not found:
            raise LookupError(f"No case's name contains {name!r}. The cases are {', '.join(c.name for c in CASES)}.")
        for case in found:
            chosen |= {case.name, *(case.target.needs if case.target else ())}
    return [case for case in CASES if case.name in chosen]
