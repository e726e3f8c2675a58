"""The annotated graph behind some outputs: what it holds, and rewritten copies of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from toolz import merge, unique

from .annotations import annotations_of
from .leaves import SharedVariable, is_input
from .replacement import substitute
from .roles import AUXILIARY, PARAMETER, has_roles
from .traversal import nested_variables, sorted_nodes
from .variable import Variable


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
        self._collect({})

    def _collect(self, successors: dict[Variable, Variable]) -> None:
        """Find the variables. An annotation keeps those of the graph that it was made in: ``successors`` has ours."""
        found: dict[Variable, None] = {}
        annotations: dict[int, Any] = {}
        self.updates: dict[Variable, Variable] = {}
        self._attached: dict[Variable, Variable] = {}
        self.scan_variables: list[Variable] = []
        roots = self.outputs
        while roots:
            nodes = sorted_nodes(roots, found)
            inner = {node: nested_variables(node) for node in nodes}
            self.scan_variables += [x for variables in inner.values() for x in variables]
            touched = [x for node in nodes for x in (*node.inputs, *inner[node], *node.outputs)]
            fresh = [x for x in unique([*touched, *roots]) if x not in found]
            found.update(dict.fromkeys(fresh))
            recorded = unique((x.tag.successors for x in fresh if x.has_tag and hasattr(x.tag, "successors")), key=id)
            successors = merge(*recorded, successors)
            new = {id(a): a for x in fresh for a in annotations_of(x) if id(a) not in annotations}
            annotations |= new
            attached = [x for a in new.values() for x in (*a.auxiliary_variables, *a.updates.values())]
            self._attached |= {x: successors.get(x, x) for x in attached}
            self.updates |= {x: self._attached[value] for a in new.values() for x, value in a.updates.items()}
            roots = [self._attached[x] for x in attached] + [x for a in new.values() for x in a.updates]
        self.variables = list(found)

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
        new = substitute([*self.outputs, *self._attached.values()], replacements)
        successors = {original: new[x] for original, x in self._attached.items() if new[x] is not original}
        if successors:
            # A graph that is built later from the new outputs finds the successors on them.
            for old in self.outputs:
                if new[old] is not old and new[old].owner and new[old] not in present:
                    new[old].tag.successors = successors
            for old, rebuilt in new.items():
                if annotations_of(old) and old not in replacements and rebuilt is not old:
                    rebuilt.tag.successors = successors
        graph = ComputationGraph([])
        graph.outputs = [new[x] for x in self.outputs]
        graph._collect(successors)
        return graph
