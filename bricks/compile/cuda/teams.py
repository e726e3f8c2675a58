"""How a call of a device function is shared among threads. The rule looks only at sizes, so results are repeatable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from bricks.graph.sizes import Dim

BLOCK, WARP = 256, 32
# About as many threads as the largest devices run at once.
DEVICE_THREADS = 1 << 18
# Bounds the memory of a buffer that has a copy for each team.
PRIVATE_ELEMENTS = 1 << 21
MAX_COPIES = 2048


class Sharing(Enum):
    """Who may work on one row."""

    ANY = "any threads"
    TEAM = "one team"
    WARP = "one team, of at most a warp"
    THREAD = "one thread"


@dataclass(frozen=True)
class Call:
    """A device function on ``rows`` pieces of work, which ``tasks`` teams at most share out.

    ``pitches`` are the sizes of the buffers that have a copy for each task or, if there is one row, for each team.
    """

    function: str
    arguments: Sequence[Any]
    rows: Dim
    columns: Dim
    sharing: Sharing
    pitches: Sequence[Dim] = ()
    tasks: int = DEVICE_THREADS


class Teams(NamedTuple):
    """The arguments of ``Team`` in ``team.h``, and how many copies of private buffers they use."""

    lanes: int
    spread: int
    tasks: int
    copies: int


def copies_of(pitch: int) -> int:
    """How many copies of a private buffer there is room for."""
    return max(1, min(MAX_COPIES, PRIVATE_ELEMENTS // max(pitch, 1)))


def form_teams(call: Call, value: Callable[[Dim], int], threads: int, room: Callable[[int], int]) -> Teams:
    """``value`` gives a size's number, and ``room`` the copies that a private buffer of some pitch has."""
    rows, columns = value(call.rows), max(value(call.columns), 1)
    copies = min((room(value(pitch)) for pitch in call.pitches), default=threads)
    lanes = 1 if call.sharing is Sharing.THREAD else min(WARP, 1 << (columns - 1).bit_length())
    if call.sharing is Sharing.TEAM and columns > 2 * WARP and min(rows, call.tasks, copies) * BLOCK <= threads:
        lanes = BLOCK
    spread = min(-(-columns // lanes), threads // lanes) if call.sharing is Sharing.ANY else 1
    if call.rows == 1:
        return Teams(lanes, min(spread, copies), 1, min(spread, copies))
    tasks = min(rows, call.tasks, copies, threads // (lanes * spread))
    return Teams(lanes, spread, tasks, tasks)
