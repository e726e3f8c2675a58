"""Whether a run that has stopped has training left to do."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bricks.loop.events import by_key

if TYPE_CHECKING:
    from bricks.extensions import TrainingExtension
    from bricks.loop.main_loop import MainLoop

FINISH = "training_finish_requested"
# The status's list of extensions whose limit the run went past because a later one was added.
_OVERRULED = "_overruled_limits"


def _limits(extensions: list[TrainingExtension]) -> dict[str, bool]:
    members = by_key(member for extension in extensions for member in extension.members())
    return {key: reached for key, member in members.items() if (reached := member.limit_reached()) is not None}


def at_limit(loop: MainLoop) -> bool:
    """Whether the run has reached a limit that still counts."""
    limits = _limits(loop.extensions)
    in_force = [reached for key, reached in limits.items() if key not in loop.status.get(_OVERRULED, ())]
    return any(in_force or limits.values())


def reopen(loop: MainLoop, added: list[TrainingExtension] | None, *, pending: bool, was_at_limit: bool) -> bool:
    """Prepare a run to go on, or return False if it has finished.

    ``added`` has the extensions that are new since the last ``run()``, and is None for a run restored from a file.
    Such a run stays finished unless a limit ended it and has been raised. In memory, calling ``run()`` again is enough
    unless a limit stands in the way.
    """
    row, status = loop.log.current_row, loop.status
    extended = added is not None and not all(_limits(added).values())
    if extended or _OVERRULED in status:
        reached = [key for key, limit in _limits(loop.extensions).items() if limit]
        status[_OVERRULED] = [key for key in reached if extended or key in status[_OVERRULED]]
    limited, ended = at_limit(loop), row.get("training_finished") and not pending
    if not limited and (was_at_limit if added is None else ended or extended):
        row.pop(FINISH, None)
    # A run that was asked to finish, but was stopped first, still has its after_training to do.
    if (ended if row.get(FINISH) else limited) and not pending:
        return False
    row.pop("training_finished", None)
    return True
