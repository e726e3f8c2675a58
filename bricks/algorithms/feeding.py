"""Feeding a batch's sources to the inputs of the same names."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

from bricks.compile import MissingInputError, UnusedInputError
from bricks.compile.program import explain_use
from bricks.graph import SharedVariable, Variable
from bricks.graph.leaves import is_input

#: What to do about a source that the step does not use, from the strictest on.
POLICIES = ("raise", "warn", "ignore")


def checked_policy(on_unused_sources: str) -> str:
    if on_unused_sources not in POLICIES:
        raise ValueError(f"on_unused_sources is 'raise', 'warn' or 'ignore', not {on_unused_sources!r}.")
    return on_unused_sources


def reachable_leaves(roots: Iterable[Variable]) -> Iterator[Variable]:
    """The leaves of these graphs and of their default updates. Further roots only ever add to the end."""
    seen: set[Variable] = set()
    stack = list(roots)[::-1]
    while stack:
        if (x := stack.pop()) not in seen:
            seen.add(x)
            if x.owner:
                stack += x.owner.inputs[::-1]
                continue
            yield x
            if isinstance(x, SharedVariable) and isinstance(x.default_update, Variable):
                stack.append(x.default_update)


class Feed:
    """The inputs that some results need. ``select(batch)`` gives their values, or raises a bare ``KeyError``."""

    def __init__(self, results: Sequence[Variable]) -> None:
        self.results = results
        self.inputs = [x for x in reachable_leaves(results) if is_input(x)]
        if unnamed := [x for x in self.inputs if not x.name]:
            remedy = "Name it after its source, as in tensor.matrix('features')."
            raise ValueError(explain_use(unnamed[0], results, "An input has no name, so no batch can feed it.", remedy))
        self.names = names = [str(x.name) for x in self.inputs]
        self.select: Callable[[Any], Sequence[Any]]
        if len(names) > 1:
            self.select = itemgetter(*names)
        else:  # Here itemgetter would not give a tuple.
            self.select = (lambda batch: (batch[names[0]],)) if names else lambda batch: ()

    def check(self, batch: Any) -> None:
        """Raise an error that says where an input is used, if the batch lacks its source."""
        if not isinstance(batch, Mapping):
            raise TypeError(f"A batch is a dictionary with the sources {self.names}, not a {type(batch).__name__}.")
        for x, name in zip(self.inputs, self.names, strict=True):
            if name not in batch:
                spare = [str(source) for source in batch if source not in self.names]
                remedy = "".join(f"Did you mean {source!r}? " for source in difflib.get_close_matches(name, spare, 1))
                remedy += "Each input is fed from the source that has its name."
                problem = f"The batch has no source {name!r}. Its sources are {list(batch)}."
                raise MissingInputError(explain_use(x, self.results, problem, remedy)) from None

    def report_unused(self, batch: Mapping[str, Any], policy: str) -> None:
        """Raise, warn or do nothing, if the batch has a source that no input takes."""
        if policy != "ignore" and (unused := [source for source in batch if source not in self.names]):
            message = (
                f"The batch has the sources {unused}, which the step does not use; its inputs are {self.names}. "
                "Check the cost, leave them out of the stream, or pass on_unused_sources='ignore'."
            )
            if policy == "raise":
                raise UnusedInputError(message)
            warnings.warn(message, stacklevel=4)
