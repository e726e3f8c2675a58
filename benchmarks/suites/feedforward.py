"""Multilayer perceptrons, and the product that shows the machine's peak."""

from .. import jobs
from ..cases import Case, steps
from ..contenders import JAX, TORCH
from ..models import MLP
from ..targets import faster

MLP_SMALL = MLP((784, 100, 10), "tanh", batch=50, rule="sgd")
MLP_WIDE = MLP((784, 1024, 1024, 10), "relu", batch=256, rule="adam")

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
    MATMUL,
]
