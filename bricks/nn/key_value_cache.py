"""What attention remembers of earlier positions, so that generating a token costs one position's work."""

from __future__ import annotations

from typing import Any

import numpy as np

from bricks import tensor as T
from bricks.core import Brick
from bricks.graph import SharedVariable, Variable, shared
from bricks.graph.images import is_count
from bricks.graph.loop import Placeholder
from bricks.graph.traversal import leaves

_ONE_GRAPH = "Make a new KeyValueCache for each graph. One function serves both the prompt and single tokens."


class KeyValueCache:
    """The keys and values of up to ``max_length`` positions of ``batch_size`` sequences, for all layers of one graph.

    Pass it as ``cache=`` to each causal ``MultiHeadAttention`` or ``TransformerBlock``. Each call of the compiled
    function then continues where the last one ended, with any number of new positions, until ``reset()``.
    ``length`` is the symbolic number of positions before those of the current call.

    >>> from bricks import function
    >>> from bricks.nn import MultiHeadAttention
    >>> attention, cache, x = MultiHeadAttention(8, 2, causal=True), KeyValueCache(100), T.tensor3("x")
    >>> attention.initialize()
    >>> feed = function([x], attention.apply(x, cache=cache))
    >>> feed(np.ones((5, 1, 8))).shape, feed(np.ones((1, 1, 8))).shape, len(cache)
    ((5, 1, 8), (1, 1, 8), 6)
    """

    def __init__(self, max_length: int, batch_size: int = 1) -> None:
        if not (is_count(max_length) and is_count(batch_size)):
            raise ValueError(f"max_length and batch_size are whole numbers from 1 up, not {max_length, batch_size}.")
        self.max_length, self.batch_size = max_length, batch_size
        self.length = shared(np.int64(0), "cache_length")
        self._users: set[Brick] = set()
        self._added: Any = None
        self._stores: dict[SharedVariable, Brick] = {}
        self._compiled = False
        self.length.tag.check_updated = self._require_all_layers

    def _require_all_layers(self, updated: set[SharedVariable]) -> None:
        if missing := [brick for store, brick in self._stores.items() if store not in updated]:
            problem = "This function advances a cache without computing this layer, whose part of it would stay empty."
            raise ValueError(missing[0].explain(problem, _ONE_GRAPH))
        self._compiled = True

    def __len__(self) -> int:
        return int(self.length.get_value())

    def __bool__(self) -> bool:
        return True

    def reset(self, keep: int = 0) -> None:
        """Forget everything, to start on new sequences, or all but the first positions, to continue a prompt anew."""
        if not is_count(keep, 0) or keep > len(self):
            raise ValueError(f"The cache holds {len(self)} positions, so it cannot keep {keep!r}.")
        self.length.set_value(keep)

    def extend(self, brick: Brick, new: list[Variable]) -> list[Variable]:
        """What earlier calls gave for these (time, batch, ...) tensors. Calling the function appends these ones."""
        if brick in self._users:
            raise ValueError(brick.explain("This cache already holds this brick's keys and values.", _ONE_GRAPH))
        if self._compiled:
            raise ValueError(brick.explain("A function without this layer already advances this cache.", _ONE_GRAPH))
        self._users.add(brick)
        if self._added is None:
            if any(isinstance(leaf, Placeholder) for leaf in leaves(new)):
                problem = "A cache changes once in each call of a function, so it cannot serve a scan's steps."
                raise ValueError(brick.explain(problem, "Compile one step, and call it in a Python loop."))
            self._added = new[0].shape[0]
            self.length.default_update = self.length + self._added
        problem = f"The cache has room for {self.max_length} positions, and this call would make it {{value}}."
        remedy = "Call reset() between sequences, or give KeyValueCache a larger max_length."
        end = T.check_range(self.length + self._added, 0, self.max_length, problem, remedy)
        places = T.arange(self._added) + (end - self._added)
        stores = [self._store(x, places) for x in new]
        self._stores |= dict.fromkeys(stores, brick)
        return [store[: self.length] for store in stores]

    def _store(self, x: Variable, places: Variable) -> SharedVariable:
        problem = "Expected {1} positions, like the cache's other layers, for its batch_size of {2}, but got {0}."
        x = T.specify_shape(x, [self._added, self.batch_size, *[None] * (x.ndim - 2)], problem)
        store = shared(np.zeros((self.max_length, *x.dims[1:]), x.dtype), "cache")
        store.default_update = T.set_subtensor(store[places], x)
        return store
