"""Referring to a record of the log by name, and finding out before training whether anything will write it."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bricks.loop import BOOKKEEPING_KEYS, TrainingLog
from bricks.serialization.messages import notify

if TYPE_CHECKING:
    from bricks.extensions.base import TrainingExtension

Choice = Callable[[Any, Any], Any]
#: The events that share a row of the log, in their order.
ROW_EVENTS = ("after_batch", "after_epoch", "before_epoch", "before_batch", "on_interrupt", "after_training")


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    """A message that suggests the nearest choice, or else lists them."""
    choices = sorted(choices)
    nearest = [x for x in choices if x.endswith(f"_{name}")] or difflib.get_close_matches(name, choices, n=1)
    advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {', '.join(choices)}."
    return f"There is no {kind} {name!r}. {advice}"


def checked_name(name: Any) -> str:
    if not isinstance(name, str):
        raise TypeError(f"A record goes by its full name in the log, such as 'valid_cost', not by {name!r}.")
    return name


def beats(value: Any, best: Any, choose_best: Choice) -> bool:
    """A NaN beats nothing, and a tie is no improvement."""
    return bool(value == value and (best is None or (value != best and choose_best(value, best) == value)))


def checked_choice(choose_best: Any) -> Choice:
    if not callable(choose_best):
        raise TypeError(f"choose_best is a function of two values, such as min or max, not {choose_best!r}.")
    return choose_best


@dataclass(frozen=True)
class OnLogRecord:
    """A predicate for ``add_condition``: whether the current row of the log has a true value under this name.

    >>> log = TrainingLog()
    >>> log.current_row["valid_cost_best_so_far"] = True
    >>> OnLogRecord("valid_cost_best_so_far")(log)
    True
    """

    record_name: str

    def __post_init__(self) -> None:
        checked_name(self.record_name)

    def __call__(self, log: TrainingLog) -> bool:
        return bool(log.current_row.get(self.record_name))


def require_record(extension: TrainingExtension, name: str) -> list[TrainingExtension]:
    """The extensions that write a record which ``extension`` reads. It is an error if none can.

    A user's extension may write anything unless it has ``logged_names``. With one of those present, a name that is
    close to a known one only gets a notice.
    """
    loop = extension.main_loop
    logged = [(member, member.logged_names()) for other in loop.extensions for member in other.members()]
    writers = [member for member, names in logged if names and name in names]
    if writers or name in BOOKKEEPING_KEYS or any(name in row for row in loop.log.values()):
        return writers
    # What a reader logs about the missing record is named after it, and is no use as a suggestion.
    known = {known for _, names in logged for known in names or () if not known.startswith(f"{name}_best_so_far")}
    problem = unknown("record", name, known) if known else f"Nothing logs {name!r}. Add a monitor for it."
    if all(names is not None or member is extension for member, names in logged):
        raise ValueError(f"{extension.name}: {problem}")
    if nearest := difflib.get_close_matches(name, known, n=1):
        notify(f"{extension.name} waits for {name!r}, which no monitor logs. Did you mean {nearest[0]!r}?")
    return []


def require_in_time(
    reader: TrainingExtension, name: str, writers: Iterable[TrainingExtension], events: Collection[str]
) -> None:
    """It is an error if a record is never in the current row yet when ``reader`` looks for it, at these events."""
    if not events or not set(events) <= set(ROW_EVENTS):
        return
    order = [member for extension in reader.main_loop.extensions for member in extension.members()]
    for writer in writers:
        written = [event for event in ROW_EVENTS if writer.handles(event)]
        ahead = reader in order[: order.index(writer)] and not reader.runs_last
        if ahead and not set(events).isdisjoint(written):
            raise ValueError(
                f"{reader.name} would look for {name!r} before {writer.name} has logged it. "
                "Put it later in the list of extensions."
            )
        if written and ROW_EVENTS.index(written[0]) > max(map(ROW_EVENTS.index, events)):
            raise ValueError(
                f"{reader.name} looks for {name!r} at {' and '.join(events)}, but {writer.name} logs it only at "
                f"{' and '.join(written)}. Give them a trigger in common."
            )
