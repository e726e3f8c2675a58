"""A run as a checkpoint holds it, with the part of each rank."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bricks.loop.team import Team, digest
from bricks.serialization.archive import Archive
from bricks.serialization.launch import run_manifest
from bricks.serialization.logs import StoredLog

VARIABLES, _RANKS = "variables/", "ranks/"
#: What a file holds: the name of each parameter's array, the encoded members, and all arrays.
Contents = tuple[dict[str, str], dict[str, bytes], dict[str, np.ndarray]]


@dataclass(frozen=True)
class SavedRun:
    """A checkpoint that has been verified. Its shared variables stay in the open ``archive`` until they are needed."""

    archive: Archive
    manifest: dict[str, Any]
    state: dict[str, Any]
    fingerprints: dict[str, Any]
    arrays: dict[str, np.ndarray]
    log: StoredLog
    #: What the names start with of the arrays that take the place of rank 0's.
    prefix: str = ""

    @classmethod
    def read(cls, archive: Archive) -> SavedRun:
        manifest, state, prints = run_manifest(archive), archive.json("state.json"), archive.json("fingerprints.json")
        archive.verify_arrays()
        arrays = archive.arrays(name for name in archive.stored if not name.startswith((VARIABLES, _RANKS)))
        saved = cls(archive, manifest, state, prints, arrays, StoredLog.read(archive))
        archive.keep_open()
        return saved

    def of_rank(self, rank: int) -> SavedRun:
        """The run as it was on one of the other ranks that saved it."""
        prefix, archive = f"{_RANKS}{rank}/", self.archive
        names = [name for name in archive.stored if name.startswith(prefix) and not name.startswith(prefix + VARIABLES)]
        arrays = self.arrays | {name.removeprefix(prefix): archive.array(name) for name in names}
        return replace(self, state=archive.json(f"{prefix}state.json"), arrays=arrays, prefix=prefix)

    @property
    def variables(self) -> dict[str, str]:
        """The array of each shared variable."""
        starts = dict.fromkeys([VARIABLES, self.prefix + VARIABLES])
        return {name.removeprefix(s): name for s in starts for name in self.archive.stored if name.startswith(s)}

    def under(self, prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): array for name, array in self.arrays.items() if name.startswith(prefix)}


def with_other_ranks(contents: Contents, team: Team) -> Contents:
    """On rank 0, its contents and whatever differs on each other rank. Those call this too."""
    names, members, arrays = contents
    digests = {name: digest(array) for name, array in arrays.items()}
    first = team.from_first(digests)
    own = {name: array for name, array in arrays.items() if digests[name] != first.get(name)}
    for rank, (state, differing) in enumerate(team.collect((members["state.json"], own))[1:], 1):
        members = members | {f"{_RANKS}{rank}/state.json": state}
        arrays = arrays | {f"{_RANKS}{rank}/{name}": array for name, array in differing.items()}
    return names, members, arrays
