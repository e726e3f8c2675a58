"""Starts ranks with MPICH's ``mpiexec``, over loopback, and is what each of them runs."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

from .contenders import Contender
from .models import Model, Rule
from .timing import MIN_SAMPLES

WARM_UP = 3


class Ranks(NamedTuple):
    model: Model
    count: int


def time_per_batch(contender: Contender, ranks: Ranks, seconds: float) -> float:
    """The median time of a step, over the number of batches that it covers."""
    launcher = [Path(sys.executable).with_name("mpiexec"), "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
    environment = os.environ | {"BRICKS_THREADS": "1", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    with TemporaryDirectory() as folder:
        Path(folder, "job").write_bytes(pickle.dumps((contender, ranks.model, seconds)))
        command = [*launcher, "-n", str(ranks.count), sys.executable, "-m", __name__, folder]
        subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, check=True)
        return float(Path(folder, "result").read_text()) / ranks.count


def _run_rank(folder: Path) -> None:
    from mpi4py import MPI

    contender, model, seconds = pickle.loads((folder / "job").read_bytes())
    family, framework = (
        import_module(f"benchmarks.in_{contender.framework}.{x}") for x in (model.family, "distributed")
    )
    with patch.object(family, "trainer", lambda *parts: parts):  # The model as it is, before it is made into a step.
        parts = getattr(family, contender.builder or model.builder)(model, model.weights(), Rule(model.rule))
    ends = framework.step_ends(*parts, model.batches()[0], seconds, folder)[WARM_UP - 1 :]
    if MPI.COMM_WORLD.rank == 0:
        (folder / "result").write_text(repr(median(end - start for start, end in pairwise(ends))))


def enough(ends: list[float], seconds: float) -> bool:
    """Whether the steps that ended at these times make a measurement."""
    return len(ends) >= WARM_UP + MIN_SAMPLES and ends[-1] - ends[WARM_UP - 1] >= seconds


if __name__ == "__main__":
    _run_rank(Path(sys.argv[1]))
