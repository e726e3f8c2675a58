"""The events of the main loop, and the names under which its extensions are known."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bricks.extensions import TrainingExtension

CALLBACKS = (
    "before_training",
    "on_resumption",
    "before_epoch",
    "before_batch",
    "after_batch",
    "after_epoch",
    "on_interrupt",
    "after_training",
    "on_error",
)


@dataclass
class PendingEvent:
    """An event that an interrupt cut short, and the extensions that have yet to handle it."""

    callback: str
    arguments: tuple[Any, ...]
    extensions: list[str]


def by_key(extensions: Iterable[TrainingExtension]) -> dict[str, TrainingExtension]:
    """Extensions by name, then by prefix, and only then by position, so that adding one rarely renames another."""
    counts: Counter[str] = Counter()
    keyed = {}
    for extension in extensions:
        prefix = getattr(extension, "prefix", None)
        key = f"{extension.name}({prefix})" if prefix and isinstance(prefix, str) else extension.name
        counts[key] += 1
        keyed[key if counts[key] == 1 else f"{key}#{counts[key]}"] = extension
    return keyed
