"""Carrying out a graph's prints: a program of their own, which runs before the one that they were written in.

Each print is an external operation that takes a *turn* from the one before it, and a loop carries the turn from step to
step. So no pass can merge, move or reorder them, and they appear even if the call then fails.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from toolz import dissoc

from bricks.graph import Constant, Node, Variable
from bricks.graph.body import Body
from bricks.graph.conditional import find_guards, ifelse_p
from bricks.graph.external import external_p
from bricks.graph.leaves import constant
from bricks.graph.loop import state_like
from bricks.graph.origin import derived_from
from bricks.graph.prints import Print
from bricks.graph.stabilize import stabilize
from bricks.graph.traversal import nested_variables, sorted_nodes


def last_turn(outputs: Sequence[Variable]) -> Variable | None:
    """A variable that is computed by carrying out the prints behind ``outputs``, if there are any."""
    start = constant(0, dtype="int32")
    turn = _in_turn(outputs, start, set(), nested=False)
    return None if turn is start else stabilize([turn])[turn]


def _prints(node: Node) -> set[Print]:
    nodes = [node, *(x.owner for x in nested_variables(node))] if "body" in node.params else [node]
    return {n.params["print"] for n in nodes if n and "print" in n.params}


def _in_turn(outputs: Sequence[Variable], turn: Variable, repeated: set[Print], nested: bool) -> Variable:
    """The turn after all prints behind ``outputs`` but the ``repeated`` ones.

    A gradient copies parts of a graph, runs a loop again to save its steps, and computes some of them once more on
    the way back. None of that prints a second time.
    """
    nodes = sorted_nodes(outputs)
    marked = {node: prints for node in nodes if (prints := _prints(node) - repeated)}
    if not marked:
        return turn
    guards, stable = find_guards(nodes, outputs), stabilize(outputs)  # A gradient's copies are stabilised already.
    numbers = _value_numbers(sorted_nodes(stable[node.output] for node in marked))
    done: dict[Hashable, set[Print]] = {}
    for node in sorted(marked, key=lambda n: (n.params.get("reverse", False), min(p.serial for p in marked[n]))):
        guard = guards.get(node, ())
        same = done.setdefault((numbers[stable[node.output].owner], guard), set())
        skipped = repeated.union(*done.values()) if node.params.get("reverse") else repeated | same
        if marked[node] <= skipped or ("print" in node.params and node.params["print"].in_step and not nested):
            continue
        with derived_from(node.origin):
            following = _printing_loop(node, turn, skipped) if "body" in node.params else _printing(node, turn)
            for condition, side in reversed(guard):
                following = ifelse_p(condition, *(following, turn)[:: 1 if side else -1])
        same |= marked[node]
        turn = following
    return turn


def _printing(node: Node, turn: Variable) -> Variable:
    results = ((turn.dtype, 0),)
    return external_p(node.inputs[1], turn, function=node.params["print"], gradient=None, results=results, arity=2)


def _printing_loop(node: Node, turn: Variable, repeated: set[Print]) -> Variable:
    """The last turn of a copy of the loop that has it as its first carry, and stacks nothing."""
    body, first, count = node.params["body"], node.params["sequences"], node.params["carries"]
    state = state_like(turn)
    following = _in_turn(body.outputs, state, repeated, nested=True)
    stop = body.outputs[-1:] if node.params["until"] else ()
    step = Body((*body.inputs[:first], state, *body.inputs[first:]), (following, *body.outputs[:count], *stop))
    inputs = [*node.inputs[:first], turn, *node.inputs[first:]]
    return Node(node.primitive, inputs, node.params | {"body": step, "carries": count + 1}).output


def _value_numbers(nodes: Sequence[Node]) -> dict[Node | None, int]:
    """Equal numbers for nodes that apply one operation to equal operands. A loop's body does not count."""
    numbers: dict[Node | None, int] = {}
    known: dict[Hashable, int] = {}

    def identity(x: Variable) -> Hashable:
        if isinstance(x, Constant):
            return x.dtype, x.dims, x.value.tobytes()
        return (numbers[x.owner], x.index) if x.owner else x

    for node in nodes:
        key = (node.primitive, *map(identity, node.inputs), *dissoc(node.params, "body").items())
        numbers[node] = known.setdefault(key, len(known))
    return numbers
