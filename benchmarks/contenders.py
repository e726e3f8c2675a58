"""Who is measured, and the process that each runs in."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any


@dataclass(frozen=True)
class Contender:
    """``builder`` takes the place of a model's own, for a contender that computes something slightly different."""

    key: str
    title: str
    framework: str
    builder: str | None = None


BRICKS = Contender("bricks", "Bricks", "bricks")
JAX = Contender("jax", "JAX", "jax")
TORCH = Contender("torch", "PyTorch", "torch")
COMPILED = Contender("compile", "torch.compile", "torch")
LIBRARY_LSTM = Contender("lstm", "nn.LSTM", "torch", builder="library_lstm")
GRAPHED = Contender("graphs", "CUDA graphs", "torch")
GRAPHED_LSTM = Contender("graphs-lstm", "nn.LSTM in graphs", "torch", builder="library_lstm")
PEERS = (JAX, TORCH, COMPILED)
CONTENDERS = (BRICKS, *PEERS, GRAPHED, LIBRARY_LSTM, GRAPHED_LSTM)

# The first two slow OpenBLAS down. The third would charge a source checkout for compiling Python at each import.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
# These spare a framework that allocates in every step from the page faults.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "2000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


class Failure(Exception):
    """A contender raised, died or gave a different result from the others."""


@contextmanager
def process(contender: Contender, settings: Mapping[str, str]) -> Iterator[Callable[..., Any]]:
    """A new process with these environment variables, as ``ask(job, *arguments)``. It sleeps between jobs."""
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
    environment = {"JAX_PLATFORMS": "cpu"} | environment | {"BENCHMARK_CONTENDER": contender.key, **settings}
    with TemporaryFile("w+", errors="replace") as output:
        child = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.worker"],
            cwd=Path(__file__).parent.parent,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
        )

        def ask(job: Callable[..., Any], *arguments: Any) -> Any:
            try:
                pickle.dump((job, (contender, *arguments)), child.stdin)
                child.stdin.flush()
                error, result = pickle.load(child.stdout)
            except (EOFError, BrokenPipeError):
                status = child.wait()
                output.seek(0)
                error = f"Its process ended with status {status}.\n{output.read()[-2000:]}"
            if error:
                raise Failure(f"{contender.title} failed.\n{error}")
            return result

        try:
            yield ask
        finally:
            child.kill()
            with suppress(BrokenPipeError):
                child.communicate()
