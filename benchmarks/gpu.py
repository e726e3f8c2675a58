"""The cases on a GPU: the same steps, with their own targets and with PyTorch's CUDA graphs as a further peer."""

from __future__ import annotations

from dataclasses import replace

from .cases import Case, all_cases
from .contenders import GRAPHED, GRAPHED_LSTM, LIBRARY_LSTM
from .targets import faster

# Every contender multiplies in full float32. Each has a process that stays alive, so none may take all the memory.
ENVIRONMENT = {
    "BENCHMARK_DEVICE": "cuda",
    "BRICKS_BACKEND": "cuda",
    "JAX_PLATFORMS": "cuda",
    "NVIDIA_TF32_OVERRIDE": "0",
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
TIMES = {"mlp-small": 2, "attention": 2, "normalized-gru": 2}
AS_FAST = ("mlp-wide", "lstm-small", "lstm-large", "lenet", "transformer")


def gpu_cases() -> list[Case]:
    cases = []
    for case in all_cases():
        if case.name in (*TIMES, *AS_FAST):
            target, peers = faster(TIMES.get(case.name, 1)), (*case.peers, GRAPHED)
            if LIBRARY_LSTM in peers:
                target, peers = target & faster(1, LIBRARY_LSTM) & faster(1, GRAPHED_LSTM), (*peers, GRAPHED_LSTM)
            cases.append(replace(case, target=target, peers=peers))
    return cases
