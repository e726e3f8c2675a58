"""What a distributed loop does beyond an ordinary one, so that its ranks start, step and stop together."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import length_hint
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from bricks.data.iterators import EpochIterator, jumps, skip, take
from bricks.graph import PERSISTENT, RANDOM_STATE, has_roles
from bricks.loop.events import CALLBACKS, by_key
from bricks.loop.interrupts import Interrupts, Postponed
from bricks.loop.limits import FINISH
from bricks.loop.team import RanksDifferError, Team
from bricks.serialization.fingerprints import data_differences, graph_differences, sample_digest

if TYPE_CHECKING:
    from bricks.loop.main_loop import MainLoop
    from bricks.loop.run_state import RunState

T = TypeVar("T")
#: What a rank has in place of a batch when an epoch ends with fewer than one for each. A checkpoint may hold it.
NO_BATCH = {"no batch is left for this rank": None}
#: The status's count of the ranks that had a batch in the latest step.
AT_WORK = "_ranks_at_work"


def is_idle(batch: Any) -> bool:
    return isinstance(batch, dict) and batch.keys() == NO_BATCH.keys()


class Marked(EpochIterator):
    """An epoch with a ``mark`` of its first batch, for ranks to compare. One that jumps loads nothing for it."""

    def __init__(self, epoch: Iterator[Any]) -> None:
        self.epoch, self.position = epoch, 0
        self._first = [] if jumps(epoch) else take(epoch, 1)
        self.mark = zlib.crc32(sample_digest(self._first).encode())

    def __next__(self) -> Any:
        batch = self._first.pop() if self._first else next(self.epoch)
        self.position += 1
        return batch

    def skip(self, count: int) -> int:
        held = len(self._first[:count])
        del self._first[:count]
        found = held + skip(self.epoch, count - held)
        self.position += found
        return found


def require_same_stream(what: str, lengths: Sequence[int], marks: Sequence[int]) -> None:
    advice = "Give every rank the same, whole stream: the loop shares it out."
    if min(lengths) != max(lengths):
        raise RanksDifferError(f"{what} ends sooner on some ranks than on others. {advice}")
    if min(marks) != max(marks):
        raise RanksDifferError(
            f"{what} starts this epoch with another batch on some ranks than on others. {advice} If it shuffles or "
            "draws noise, give it a generator that nothing else uses, with the same seed on every rank."
        )


class Turns(Iterator[Any]):
    """One rank's batches of an epoch. Between two of them, the epoch is at the same place on every rank."""

    def __init__(self, epoch: Any, team: Team, status: dict[str, Any]) -> None:
        self.epoch, self.team, self.status = epoch, team, status
        self.state_dict, self.load_state_dict = epoch.state_dict, epoch.load_state_dict

    def __next__(self) -> Any:
        team, batch = self.team, NO_BATCH
        epoch, mark = self.epoch, 0
        if not self.status.get("received_first_batch"):
            epoch = Marked(epoch)
            mark = epoch.mark
        found = skip(epoch, team.rank)
        if found == team.rank and (batch := next(epoch, NO_BATCH)) is not NO_BATCH:
            found += 1 + skip(epoch, team.size - team.rank - 1)
        most, least, highest, lowest = team.highest(found, -found, mark, -mark)
        require_same_stream("The data stream", [most, -least], [highest, -lowest])
        if not found:
            raise StopIteration
        self.status[AT_WORK] = found
        return batch

    def __length_hint__(self) -> int:
        return -(-length_hint(self.epoch) // self.team.size)


class AgreedInterrupts(Interrupts):
    """The signals that any rank had received when the ranks last spoke. ``own`` has this rank's, as they come."""

    def __init__(self, status: dict[str, Any], team: Team) -> None:
        super().__init__(status)
        self.own, self.team = Interrupts({}), team
        self._previous = self.own._previous

    def handled(self) -> Any:
        return self.own.handled()

    def agree(self, finish: bool = False) -> bool:
        """Take in the others' signals, and say whether any of them wants to finish."""
        own = self.own
        level, number, finish_anywhere = self.team.highest(own.level, own._number * own.urgent, finish)
        if level:
            self.level = own.level = max(level, self.level)
            self.urgent, self._number = bool(number), type(self._number)(number or self._number)
            self._status.update(self.flags())
        return bool(finish_anywhere)

    def attempt(self, work: Callable[[], None]) -> None:
        """Only the parts of the work that go through ``apart`` can be cut short, since the rest may hold messages."""
        try:
            self._postponable = True
            work()
        finally:
            self._postponable = False

    def apart(self, work: Callable[[], T]) -> list[T]:
        """Each rank's result of work that it does alone. Within ``attempt``, a signal to one postpones it on all."""
        results: list[T] = []
        try:
            if self._postponable:
                self.own.attempt(lambda: results.append(work()))
            else:
                results.append(work())
        except Postponed:
            results.clear()
        if not all(gathered := self.team.gather(results)):
            self.agree()
            raise Postponed
        return [result for (result,) in gathered]


class Lockstep:
    """The steps of one distributed loop that involve the other ranks."""

    def __init__(self, loop: MainLoop, team: Team) -> None:
        self.loop, self.team = loop, team
        self._has_started = False

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """An exception on one rank ends the job, since the others would wait for that rank for ever."""
        try:
            yield
        except RanksDifferError:
            raise
        except BaseException as error:
            if self.team.size > 1:
                self.team.abort(error)
            raise

    def require_alike(self, state: RunState) -> None:
        """Raise on all ranks unless they have the same variables, graph, data and collective extensions."""
        members = by_key(member for extension in self.loop.extensions for member in extension.members())
        lone = [e.name for e, _ in self.loop._parts if e.first_rank_only and is_collective(e)]
        for names in filter(None, self.team.gather(lone)):
            raise RanksDifferError(f"{names[0]} is collective, so all ranks must run it. Remove its first_rank_only.")
        resumption = self.loop.resumption
        saved = resumption and resumption.run.manifest
        own = state.description() | {
            "extensions": [key for key, member in members.items() if member.collective],
            "triggers": {key: _triggers(member) for key, member in members.items() if member.collective},
            "message": getattr(self.loop.algorithm, "message_bytes", None),
            "checkpoint": saved and f"iteration {saved['iterations_done']} of run {saved['run']}",
        }
        for rank, found in enumerate(self.team.gather(_differences(self.team.from_first(own), own))):
            if found:
                listed = "".join(f"\n  - {difference}" for difference in found)
                raise RanksDifferError(
                    f"Rank {rank} does not build the same run as rank 0:{listed}\nEvery rank must have the same model "
                    "and the whole of the same data, and see the same files. Seed any random split."
                )

    def _common(self) -> dict[str, Any]:
        """The variables that are the same on every rank."""
        assert self.loop._state is not None
        common = {*self.loop.algorithm.common_variables(), *self.loop.algorithm.fixed_variables()}
        return {
            name: x for name, x in self.loop._state.variables().items() if x in common or has_roles(x, [PERSISTENT])
        }

    def align(self) -> None:
        """Make parameters, running statistics and the step rule's state those of rank 0."""
        common = self._common()
        self.team.copy_from_first(common[name] for name in self.team.differing(common))

    def start(self, restored: bool) -> None:
        """Align the ranks, and unless they have their own already, give each its own random numbers."""
        self.align()
        if not restored and (self.loop.resumption is not None or not self._has_started):
            common = set(self.loop.algorithm.common_variables())
            for x in self.loop.algorithm.state_variables().values():
                if self.team.rank and has_roles(x, [RANDOM_STATE]) and x not in common:
                    seeds = np.random.SeedSequence(int(x.get_value()), spawn_key=[self.team.rank])
                    x.set_value(seeds.generate_state(1, np.uint64)[0])
        self._has_started = True

    def agree(self) -> None:
        """Stop on every rank if one has been told to, by a signal or an extension."""
        log, interrupts = self.loop.log, self.loop._interrupts
        assert isinstance(interrupts, AgreedInterrupts)
        if interrupts.agree(bool(log.get(log.status["iterations_done"], {}).get(FINISH))):
            log.current_row[FINISH] = True

    def uneven(self) -> bool:
        """Whether some rank has no batch in the current step."""
        status = self.loop.status
        under_way = status["epoch_started"] and status.get("received_first_batch", False)
        return under_way and status.get(AT_WORK, self.team.size) < self.team.size

    def aligning(self, dispatch: Callable[..., None]) -> Callable[..., None]:
        """A collective extension's ``dispatch`` for an uneven step, in which idle ranks may have missed changes."""

        def call(*arguments: Any) -> None:
            self.align()
            dispatch(*arguments)

        return call

    def before_step(self) -> None:
        if self.uneven():
            self.require_identical()  # Aligning would hide a difference that is older than this step.

    def before_save(self) -> None:
        if self.uneven():
            self.align()
        else:
            self.require_identical()

    def after_step(self) -> None:
        if self.uneven():
            self.align()  # The extensions that idle ranks skipped may have changed parameters.
        self.agree()

    def require_identical(self) -> None:
        if names := self.team.differing(self._common()):
            raise RanksDifferError(
                f"These no longer have one value on all ranks: {', '.join(names)}. An extension that changes them "
                "must do the same on every rank. Set tag.per_rank = True on a variable that the step only reads and "
                "that is meant to differ. The last checkpoint stays as it is."
            )


def is_collective(extension: Any) -> bool:
    return any(member.collective for member in extension.members())


def _triggers(extension: Any) -> dict[str, int]:
    conditions = getattr(extension, "_conditions", {})
    return {event: len(conditions.get(event, ())) for event in CALLBACKS if extension.handles(event)}


def _differences(first: dict[str, Any], own: dict[str, Any]) -> list[str]:
    theirs, ours = first["variables"], own["variables"]
    found = [
        f"{name} is {ours.get(name, 'absent')}, and on rank 0 {theirs.get(name, 'absent')}"
        for name in theirs | ours
        if theirs.get(name) != ours.get(name)
    ]
    found = found or graph_differences(first["graph"], own["graph"])
    for path in first["data"]:
        if path in own["data"]:
            found += data_differences(path.removeprefix("extensions/"), first["data"][path], own["data"][path])
    labels = {
        "extensions": "its collective extensions are",
        "triggers": "the triggers of its collective extensions, counted by event, are",
        "message": "the bytes that it sends in a step are",
        "checkpoint": "the checkpoint that it finds is",
    }
    return found or [
        f"{label} {own[key]}, and on rank 0 {first[key]}" for key, label in labels.items() if own[key] != first[key]
    ]
