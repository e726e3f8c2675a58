"""Reading data, and an epoch of training with it."""

from .. import data_jobs
from ..cases import Case
from ..contenders import JAX, TORCH
from ..data_jobs import Epoch
from ..targets import faster
from .feedforward import MLP_SMALL

REAL = data_jobs.fashion_mnist_is_at_hand()
EPOCH = "epoch-fashion-mnist" if REAL else "epoch-random-images"

CASES = [
    Case(EPOCH, data_jobs.training, Epoch(MLP_SMALL, REAL, scale_in_graph=True), faster(3, JAX), (JAX,)),
    Case(f"{EPOCH}-floats", data_jobs.training, Epoch(MLP_SMALL, REAL, scale_in_graph=False), faster(3, JAX), (JAX,)),
    *(
        Case(f"data-{pipeline.replace('_', '-')}", data_jobs.reading, pipeline, faster(2, TORCH), (TORCH,))
        for pipeline in ("shuffled", "padded", "padded_in_order", "prefetched")
    ),
]
