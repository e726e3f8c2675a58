"""The annotated graph behind some outputs: what it holds, and rewritten copies of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from toolz import dissoc, unique

from .annotations import annotations_of
from .identities import copy
from .leaves import SharedVariable, is_input
from .replacement import as_substitute, substitute
from .roles import AUXILIARY, BATCH_NORM_POPULATION_STATISTICS, PARAMETER, has_roles
from .traversal import nested_variables, sorted_nodes, transform
from .variable import Tag, Variable


@dataclass(frozen=True, eq=False)
class _Change:
    """What one ``replace`` made of the attached variables, and some variables that only the graph before it has."""

    successors: dict[Variable, Variable]
    superseded: tuple[Variable, ...]


def _versions(attached: Variable, changes: Sequence[_Change], present: Container[Variable]) -> list[Variable]:
    """What an attached variable has become, oldest first. A graph may hold both sides of a change."""
    versions, outdated = [attached], set()
    for change in changes:
        for x in [x for x in versions if x in change.successors]:
            versions.append(change.successors[x])
            if not any(y in present for y in change.superseded):
                outdated.add(x)
    return [x for x in versions if x not in outdated]


def mean_update(average: Variable, values: Sequence[Variable]) -> Variable:
    """A running average that several applications update moves by the mean of their steps."""
    return values[0] if len(values) == 1 else average + sum(y - average for y in values) / len(values)


class ComputationGraph:
    """The variables that some outputs depend on, with the auxiliary variables and updates of their annotations.

    ``variables`` includes those inside loops, which ``scan_variables`` lists alone.

    >>> from bricks import tensor as T
    >>> x = T.vector("x")
    >>> hidden = T.tanh(x)
    >>> graph = ComputationGraph(hidden.sum())
    >>> graph.inputs
    [x]
    >>> float(graph.replace({hidden: hidden + 1}).outputs[0].eval({x: [0, 0]}))
    2.0
    """

    def __init__(self, outputs: Variable | Iterable[Variable]) -> None:
        self.outputs = [outputs] if isinstance(outputs, Variable) else list(outputs)
        for output in self.outputs:
            if not isinstance(output, Variable):
                raise TypeError(f"A graph's outputs are symbolic variables, not {type(output).__name__}.")
        self._collect(())

    def _collect(self, changes: Iterable[_Change]) -> None:
        """Find the variables. An annotation keeps those of the graph that it was made in, and ``changes`` has ours."""
        found: dict[Variable, None] = {}
        annotations: dict[int, Any] = {}
        self.updates: dict[Variable, Variable] = {}
        statistics: dict[Variable, list[Variable]] = defaultdict(list)
        self.scan_variables: list[Variable] = []
        self._attached: list[Variable] = []
        self._changes = tuple(changes)
        roots = self.outputs
        while roots:
            nodes = sorted_nodes(roots, found)
            inner = {node: nested_variables(node) for node in nodes}
            self.scan_variables += [x for variables in inner.values() for x in variables]
            touched = [x for node in nodes for x in (*node.inputs, *inner[node], *node.outputs)]
            fresh = [x for x in unique([*touched, *roots]) if x not in found]
            found.update(dict.fromkeys(fresh))
            recorded = (change for x in fresh if x.has_tag for change in getattr(x.tag, "changes", ()))
            self._changes = tuple(unique([*self._changes, *recorded]))
            new = {id(a): a for x in fresh for a in annotations_of(x) if id(a) not in annotations}
            annotations |= new
            auxiliary = [
                y for a in new.values() for x in a.auxiliary_variables for y in _versions(x, self._changes, found)
            ]
            updates = [(x, _versions(y, self._changes, found)[-1]) for a in new.values() for x, y in a.updates.items()]
            self.updates |= updates
            for x, y in updates:
                if has_roles(x, [BATCH_NORM_POPULATION_STATISTICS]):
                    statistics[x].append(y)
            self._attached += [*auxiliary, *(y for _, y in updates)]
            roots = [*auxiliary, *(y for _, y in updates), *(x for x, _ in updates)]
        self.updates |= {x: mean_update(x, ys) for x, ys in statistics.items()}
        self.variables = list(found)

    # Each variable is pickled with a list of its ancestors, so pickling all of them would take quadratic time.
    def __getstate__(self) -> dict[str, Any]:
        return dissoc(vars(self), "variables", "scan_variables", "updates", "_attached")

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._collect(self._changes)

    def __iter__(self) -> Iterator[Variable]:
        return iter(self.variables)

    @property
    def inputs(self) -> list[Variable]:
        """The variables that a caller must supply."""
        return [x for x in self.variables if is_input(x)]

    @property
    def shared_variables(self) -> list[SharedVariable]:
        return [x for x in self.variables if isinstance(x, SharedVariable)]

    @property
    def parameters(self) -> list[SharedVariable]:
        return [x for x in self.shared_variables if has_roles(x, [PARAMETER])]

    @property
    def auxiliary_variables(self) -> list[Variable]:
        return [x for x in self.variables if has_roles(x, [AUXILIARY])]

    @property
    def intermediary_variables(self) -> list[Variable]:
        """The computed variables other than the outputs."""
        outputs = set(self.outputs)
        return [x for x in self.variables if x.owner and x not in outputs]

    def dict_of_inputs(self) -> dict[str | None, Variable]:
        return {x.name: x for x in self.inputs}

    def has_inputs(self, variable: Variable) -> bool:
        """Whether a variable depends on data, rather than on shared variables and constants alone."""
        return is_input(variable) or any(is_input(x) for node in sorted_nodes([variable]) for x in node.inputs)

    def replace(self, replacements: Mapping[Variable, Any] | Iterable[tuple[Variable, Any]]) -> ComputationGraph:
        """A copy of the graph with other variables in these places; this graph stays as it is.

        A replacement may use the variable that it replaces. Auxiliary variables and updates follow the change.
        """
        replacements = dict(replacements)
        present = set(self.variables)
        if missing := [x for x in replacements if x not in present]:
            raise ValueError(
                f"Cannot replace {', '.join(map(repr, missing))}: not in this graph. "
                "After a replace, look variables up again in the graph that it returned."
            )
        for x in replacements.keys() & self._attached:
            if x.owner and has_roles(x, [AUXILIARY]):
                replacements[x] = _in_name_of(x, replacements[x])
        new = substitute([*self.outputs, *self._attached], replacements)
        changes = self._changes
        if successors := {x: new[x] for x in self._attached if new[x] is not x}:
            marked = [x for x in new if any(a.auxiliary_variables or a.updates for a in annotations_of(x))]
            changed = [x for x in unique([*self.outputs, *marked]) if new[x] is not x]
            changes += (_Change(successors, tuple(x for x in changed if x not in replacements)),)
            # A graph that is built later from the new variables finds the changes on them.
            for x in changed:
                if new[x].owner and new[x] not in present and (x not in replacements or x in self.outputs):
                    new[x].tag.changes = changes
        graph = ComputationGraph([])
        graph.outputs = [new[x] for x in self.outputs]
        graph._collect(changes)
        return graph


def _in_name_of(old: Variable, value: Any) -> Variable:
    """A replacement for an auxiliary variable, which takes over its name and roles even if it is computed from it."""
    assert old.owner is not None
    bare = old.owner.copied(old.owner.inputs).outputs[old.index]
    bare.name, bare.tag = None, Tag()
    value = as_substitute(value, old)
    result = copy(transform([value], given={old: bare})[value], old.name)
    result.tag = old.tag.__copy__()
    return result
