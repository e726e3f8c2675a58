"""Which extensions hear of each of the loop's events, and in what order."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bricks.config import config
from bricks.loop.events import CALLBACKS, PendingEvent, by_key
from bricks.loop.interrupts import Postponed
from bricks.loop.lockstep import Lockstep, is_collective, is_idle
from bricks.loop.profile import Profile

if TYPE_CHECKING:
    from bricks.extensions import TrainingExtension

Handlers = list[tuple["TrainingExtension", Callable[..., None]]]


class Dispatcher:
    """The part of ``MainLoop`` that calls its extensions. It is a base class so that an event costs no extra call."""

    extensions: list[TrainingExtension]
    profile: Profile
    rank: int
    ranks: int
    _lockstep: Lockstep | None

    def __init__(self) -> None:
        self._bound: list[TrainingExtension] | None = None
        # The extensions with their dispatch, where a composite's members take its place.
        self._parts: Handlers = []
        self._handlers: dict[str, tuple[Handlers, Handlers]] = {}
        self._pending: PendingEvent | None = None
        # What waits for the current event to be handled, or None between events.
        self._deferred: list[Callable[[], None]] | None = None

    def _bind(self) -> None:
        for position, extension in enumerate(self.extensions):
            if isinstance(extension, type) or not hasattr(extension, "handles"):
                raise TypeError(f"extensions[{position}] is {extension!r}, not an instance of TrainingExtension.")
            extension.main_loop = self  # type: ignore[assignment]
        parts = [part for e in self.extensions for part in ([(e, e.dispatch)] if e.runs_last else e.parts())]
        self._parts = [
            (extension, self.profile.timed(key, dispatch) if config.profile else dispatch)
            for key, (extension, dispatch) in zip(by_key(extension for extension, _ in parts), parts, strict=True)
        ]
        for callback in CALLBACKS:
            active = [part for part in self._parts if self._handles(part[0], callback)]
            last = sorted((pair for pair in active if pair[0].runs_last), key=lambda pair: follows_run(pair[0]))
            self._handlers[callback] = [pair for pair in active if not pair[0].runs_last], last
        self._bound = list(self.extensions)

    def _handles(self, extension: TrainingExtension, callback: str) -> bool:
        if self.rank and extension.first_rank_only:
            return False
        if callback == "on_error" and self.ranks > 1 and is_collective(extension):
            return False  # The other ranks know nothing of the error, and would not join in.
        return extension.handles(callback)

    def _parts_by_key(self) -> dict[str, TrainingExtension]:
        return by_key(extension for extension, _ in self._parts)

    def _emit(self, callback: str, *args: Any, only: list[TrainingExtension] | None = None) -> None:
        if self.extensions != self._bound:
            self._bind()
        first, last = self._handlers[callback]
        if (lockstep := self._lockstep) is not None and args:
            if is_idle(args[0]):
                only = [e for e, _ in first + last if e.runs_when_idle() and (only is None or e in only)]
            if lockstep.uneven():
                first, last = (
                    [(e, lockstep.aligning(call) if is_collective(e) else call) for e, call in group]
                    for group in (first, last)
                )
        if only is not None:
            first, last = ([pair for pair in group if pair[0] in only] for group in (first, last))
        if first:
            self._deferred = []
            try:
                for extension, dispatch in first:  # noqa: B007 (the handler below needs it)
                    dispatch(callback, *args)
            except Postponed:
                order = [pair[0] for pair in first + last]
                waiting = order[order.index(extension) :]
                keys = [key for key, other in self._parts_by_key().items() if other in waiting]
                self._pending = PendingEvent(callback, args, keys)
                self._run_deferred()
                raise
            if self._deferred:
                self._run_deferred()
            self._deferred = None
        for _, dispatch in last:
            dispatch(callback, *args)

    def _run_deferred(self) -> None:
        deferred, self._deferred = self._deferred, None
        for action in deferred or ():
            action()


def follows_run(extension: Any) -> bool:
    """Such a checkpoint is written last. If it knew of a best model that a kill had kept off the disk, that is lost."""
    return hasattr(extension, "save_target") and extension.save_target.latest and not extension.save_target.weights_only
