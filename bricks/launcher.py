"""This process's place among those that ``mpiexec`` or ``srun`` started, as known without loading MPI."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass

# The variables of Open MPI, of MPICH and its relatives, and of Slurm. An mpiexec inside a Slurm job comes first.
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_LOCAL_RANKS = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")


@dataclass
class Process:
    """``local_rank`` counts within this host. ``rank`` is None until a distributed loop has been made."""

    ranks: int
    local_rank: int | None
    started: float
    rank: int | None = None

    @property
    def unaware(self) -> bool:
        """Whether there are other ranks, which this one does not work with."""
        return self.ranks > 1 and self.rank is None


def _first(variables: tuple[str, ...]) -> int | None:
    return next((int(os.environ[name]) for name in variables if os.environ.get(name, "").isdecimal()), None)


process = Process(_first(_SIZES) or 1, _first(_LOCAL_RANKS), time.time())
