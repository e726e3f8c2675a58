"""One rank's part of a data-parallel step: a function of its batch, a sum over the ranks, and a function of that."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bricks import tensor as T
from bricks.compile import function
from bricks.graph import PERSISTENT, SharedVariable, Variable, has_roles, shared
from bricks.graph.dtypes import FLOATS
from bricks.graph.traversal import sorted_variables, transform

from .base import Updates
from .feeding import Feed, reachable_leaves


class Message:
    """Values that are summed over the ranks, side by side in one flat variable for each dtype."""

    def __init__(self) -> None:
        self._parts: dict[str, list[tuple[Variable, Variable, tuple[Any, ...]]]] = {}

    def total(self, value: Variable, like: SharedVariable | None = None) -> Variable:
        """A stand-in for the sum of ``value``, which is a scalar or has the shape of a shared variable."""
        dtype = value.dtype if like is not None and value.dtype in FLOATS else "float64"
        stand_in = (T.constant(0) if like is None else like).astype(dtype).zeros_like().copy()
        self._parts.setdefault(dtype, []).append((stand_in, value.astype(dtype), () if like is None else like.dims))
        return stand_in

    def pack(self) -> tuple[Updates, dict[Variable, Variable]]:
        """The updates that fill the flat variables, and the piece of them that each stand-in is."""
        updates, pieces = [], {}
        for dtype, parts in self._parts.items():
            flat, end = shared(np.zeros(sum(math.prod(shape) for *_, shape in parts), dtype), "message"), 0
            updates.append((flat, T.concatenate([value.reshape((math.prod(shape),)) for _, value, shape in parts])))
            for stand_in, _, shape in parts:
                piece = flat[end : (end := end + math.prod(shape))].reshape(shape)
                pieces[stand_in] = T.patternbroadcast(piece, stand_in.broadcastable)
        return updates, pieces


def depending(roots: Iterable[Variable], sources: Iterable[Variable]) -> set[Variable]:
    """The sources, and the variables of these graphs that are computed from them."""
    found = set(sources)
    for x in sorted_variables(list(roots)):
        if x.owner and not found.isdisjoint(x.owner.inputs):
            found.add(x)
    return found


def _replaced(values: Sequence[Variable], given: Mapping[Any, Variable]) -> list[Variable]:
    new = transform(values, given=dict(given))
    return [new[value] for value in values]


class Replica:
    """A step that is called like the compiled function whose work it shares.

    ``combined`` gives, in terms of the message, the variables of the step that are to cover all ranks' batches.
    Updates that read those, or are among ``common``, come after the sum, and so are the same on every rank.
    """

    def __init__(
        self,
        team: Any,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        updates: Updates,
        message: Message,
        combined: Mapping[Variable, Variable],
        common: set[SharedVariable],
        options: Mapping[str, Any],
    ) -> None:
        self.team = team
        waiting = depending([*outputs, *(value for _, value in updates)], combined)
        late = {x: value for x, value in updates if x in common or value in waiting}
        early = {x: value for x, value in updates if x not in late}
        self._is_late = [x in waiting for x in outputs]
        values = _replaced([*late.values(), *(x for x in outputs if x in waiting)], combined)
        if names := Feed(values).names:
            raise ValueError(
                f"In a distributed run, a step rule, update or channel that uses the gradients cannot also read "
                f"{names} from the batch, since each rank has another. Use a schedule, or monitor the two apart."
            )
        statistics = {x: early.pop(x) for x in list(early) if has_roles(x, [PERSISTENT])}
        # An extension may give a rank another learning rate, and the first function overwrites what it updates.
        first = shared(team.rank == 0, "is_first_rank")
        settings = {
            x: message.total(T.switch(first, x, x.zeros_like()), x).astype(x.dtype)
            for x in reachable_leaves(values)
            if isinstance(x, SharedVariable) and x.default_update is None and x not in late and x not in statistics
            if x in early or not x.ndim
        }
        averages = _averaged(statistics, message)
        filling, pieces = message.pack()
        values = _replaced([*averages.values(), *_replaced(values, settings)], pieces)
        targets = [*averages, *late]
        self.buffers = [flat for flat, _ in filling]
        self.message_bytes = sum(flat.get_value(borrow=True).nbytes for flat in self.buffers)
        early_outputs = [x for x in outputs if x not in waiting]
        self.before = function(inputs, early_outputs, [*early.items(), *filling], **options)
        late_updates = list(zip(targets, values, strict=False))
        self.after = function([], values[len(targets) :], late_updates, **{**options, "name": "update"})

    def __call__(self, *arguments: Any) -> list[np.ndarray]:
        early = iter(self.before(*arguments))
        self.team.add_up(self.buffers)
        late = iter(self.after())
        return [next(late if is_late else early) for is_late in self._is_late]

    def sit_out(self) -> None:
        """Add nothing, and make the same update as the others."""
        for flat in self.buffers:
            flat.set_value(np.zeros(flat.dims, flat.dtype))
        self.team.add_up(self.buffers)
        self.after()


def _averaged(statistics: Mapping[SharedVariable, Variable], message: Message) -> dict[SharedVariable, Variable]:
    """Each moves by the mean of what the ranks would move it by, so one that none of them moves keeps its bits."""
    ranks = message.total(T.constant(1))
    averages = {}
    for x, new in statistics.items():
        wide = x.dtype if x.dtype in FLOATS else "float64"
        change = message.total(T.switch(T.eq(new, x), 0, new.astype(wide) - x.astype(wide)), x) / ranks.astype(wide)
        averages[x] = (x + (change if x.dtype in FLOATS else T.round(change))).astype(x.dtype)
    return averages
