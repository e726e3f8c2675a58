"""The processes of a distributed run, and everything that passes between them."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import time
import traceback
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from bricks.config import available_cores, config
from bricks.launcher import process
from bricks.serialization.messages import write
from bricks.serialization.tables import optional

T = TypeVar("T")
# The launcher drops what it has not yet passed on when a rank aborts.
_FORWARDING_SECONDS = 0.3


class RanksDifferError(RuntimeError):
    """The ranks do not run the same thing. All of them raise this together."""


class Team:
    """All ranks of the job. Every rank must call the same methods in the same order.

    >>> def after_epoch(self):
    ...     self.main_loop.log.current_row["rejected"] = sum(self.main_loop.team.gather(self.rejected))
    """

    def __init__(self) -> None:
        self._mpi = optional("mpi4py.MPI", "mpi")
        self._world = self._mpi.COMM_WORLD.Dup()  # The script's own messages cannot be mistaken for these.
        self.rank: int = self._world.rank
        self.size: int = self._world.size
        if self.size == 1 < process.ranks:
            raise RuntimeError(
                f"The launcher started {process.ranks} ranks, but MPI sees this one alone. Use the mpiexec of the MPI "
                "library that mpi4py loads, or give srun the --mpi option that suits it."
            )
        process.rank = self.rank
        self._gpus: Any = None
        self._share_cores()
        if self.size > 1:  # Otherwise a rank that fails between two runs would wait at its exit for the others.
            sys.excepthook = lambda kind, error, trace: self.abort(error)

    def _share_cores(self) -> None:
        host = self._world.Split_type(self._mpi.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        sharers = sum(not cores.isdisjoint(others) for others in host.allgather(cores))
        host.Free()
        if not os.environ.get("BRICKS_THREADS") and config.threads == available_cores():
            config.threads = max(1, config.threads // sharers)

    def gather(self, value: T) -> list[T]:
        """Each rank's value, in the order of the ranks."""
        return self._world.allgather(value)

    def collect(self, value: T) -> list[T]:
        """As ``gather``, for rank 0 alone. The others get an empty list."""
        return self._world.gather(value) or []

    def from_first(self, value: T) -> T:
        """Rank 0's value."""
        return self._world.bcast(value)

    def highest(self, *numbers: int) -> list[int]:
        """The maximum over the ranks of each number."""
        array = np.array(numbers, np.int64)
        self._world.Allreduce(self._mpi.IN_PLACE, array, self._mpi.MAX)
        return array.tolist()

    def wait(self) -> None:
        """Return once all ranks have come here."""
        self._world.Barrier()

    def add_up(self, variables: Sequence[Any]) -> None:
        """Replace each shared variable by its sum over the ranks, in the memory where functions use it."""
        for variable in variables:
            if variable.mirror:
                self._between_gpus().add_up(variable.mirror)
            else:
                self._world.Allreduce(self._mpi.IN_PLACE, variable.get_value(borrow=True))

    def _between_gpus(self) -> Any:
        if self._gpus is None:
            from bricks.compile.cuda.collectives import Communicator

            self._gpus = Communicator(self.rank, self.size, self.from_first)
        return self._gpus

    def differing(self, variables: Mapping[str, Any]) -> list[str]:
        """The names of the shared variables that rank 0 has set, and that some other rank has another value for."""
        first, *others = self.gather(
            {name: digest(x.get_value(borrow=True)) for name, x in variables.items() if x.initialized}
        )
        return [name for name, value in first.items() if any(other.get(name) != value for other in others)]

    def copy_from_first(self, variables: Iterable[Any]) -> None:
        """Give each shared variable the value that it has on rank 0."""
        for variable in variables:
            value = variable.get_value()
            self._world.Bcast(value.reshape(-1).view(np.uint8))
            variable.set_value(value)

    def abort(self, error: BaseException) -> NoReturn:
        """Show an error that the other ranks cannot know of, and end them all."""
        try:
            write(sys.stdout, "")
            heading = f"Rank {self.rank} of {self.size} failed, which ends the job.\n"
            write(sys.stderr, heading + "".join(traceback.format_exception(error)))
            time.sleep(_FORWARDING_SECONDS)
        finally:
            self._world.Abort(1)
        raise error


@functools.cache
def whole_team() -> Team:
    return Team()


def digest(array: np.ndarray) -> tuple[Any, ...]:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return array.shape, array.dtype.str, hashlib.sha256(data.data).digest()
