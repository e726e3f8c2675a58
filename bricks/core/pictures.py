"""Pictures of a brick's tree and of a graph, in Graphviz's DOT language."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from toolz import unique

from bricks.graph import ComputationGraph, Constant, Node, SharedVariable, Variable, get_brick
from bricks.graph.node import format_shape
from bricks.graph.traversal import leaves, sorted_nodes

from .brick import Brick
from .summaries import as_model, count, parameters_in

_NO_GRAPHVIZ = "Drawing needs Graphviz's dot program. Install it, for example with: apt install graphviz"
_MARKS = {"tag", "specify", "subtensor", "history"}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


@dataclass(frozen=True, repr=False)
class Picture:
    """A drawing, which a notebook shows. ``dot`` is its source."""

    dot: str

    def render(self, format: str = "svg") -> bytes:
        """The picture in one of Graphviz's formats."""
        if not (program := shutil.which("dot")):
            raise RuntimeError(f"{_NO_GRAPHVIZ}, or save the source as a .dot file.")
        done = subprocess.run([program, f"-T{format}"], input=self.dot.encode(), capture_output=True)
        if done.returncode:
            raise ValueError(f"Graphviz could not draw this: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the format that the suffix names, such as ``.svg``, ``.png`` or ``.pdf``; ``.dot`` is the source."""
        if not (format := Path(path).suffix[1:].lower()):
            raise ValueError(f"Give {os.fspath(path)!r} a suffix that names a format, such as .svg or .dot.")
        Path(path).write_bytes(self.dot.encode() if format == "dot" else self.render(format))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return {"image/svg+xml": self.render().decode()} if shutil.which("dot") else {"text/plain": _NO_GRAPHVIZ}

    def __repr__(self) -> str:
        return self.dot


def _label(*lines: str) -> str:
    """Lines of text that Graphviz shows as they are, with any control character spelt out."""
    printable = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines if line)
    return 'label="' + "\\n".join(line.translate(_ESCAPES) for line in printable) + '"'


def _picture(lines: Iterable[str]) -> Picture:
    style = ['graph [fontname="Helvetica", labeljust=l]', 'node [fontname="Helvetica", shape=box, style=rounded]']
    return Picture("digraph {\n" + "".join(f"  {line}\n" for line in (*style, *lines)) + "}\n")


def draw_bricks(model: Brick | ComputationGraph | Variable | Iterable[Variable]) -> Picture:
    """The tree of a brick, or of the bricks in a graph, with their classes and parameter counts.

    >>> from bricks.nn import MLP, Tanh
    >>> draw_bricks(MLP([Tanh()], [3, 2])).dot.count("->")
    2
    """
    tops = [model] if isinstance(model, Brick) else as_model(model).get_top_bricks()
    numbers = {brick: n for n, brick in enumerate(unique(brick for top in tops for brick in top.walk()))}
    lines = ["rankdir=LR"]
    for brick, number in numbers.items():
        size = count(parameters_in([brick]))
        lines.append(f"b{number} [{_label(brick.name, type(brick).__name__, f'{size:,} parameters' * bool(size))}]")
        lines += [f"b{number} -> b{numbers[child]}" for child in unique(brick.children)]
    return _picture(lines)


def draw_graph(graph: ComputationGraph | Variable | Iterable[Variable]) -> Picture:
    """The operations behind some outputs, with their shapes, in a box for each brick and each loop.

    >>> from bricks import tensor as T
    >>> "tanh" in draw_graph(T.tanh(T.vector("x"))).dot
    True
    """
    drawing, outputs = _Drawing(), as_model(graph).outputs
    drawing.add(outputs, drawing.top, "")
    for x in outputs:
        drawing.connect([x], drawing.place(drawing.top, f"{_label(x.name or 'output')}, shape=plaintext"), drawing.top)
    return _picture([*drawing.top.lines("cluster"), *drawing.edges])


@dataclass
class _Box:
    title: str = ""
    nodes: list[str] = field(default_factory=list)
    boxes: dict[Any, _Box] = field(default_factory=dict)

    def inside(self, path: str) -> _Box:
        box = self
        for name in filter(None, path.split("/")):
            box = box.boxes.setdefault(name, _Box(name))
        return box

    def lines(self, prefix: str) -> list[str]:
        lines = list(self.nodes)
        for number, box in enumerate(self.boxes.values()):
            name = f"{prefix}_{number}"
            lines += [f"subgraph {name} {{", *(f"  {line}" for line in (_label(box.title), *box.lines(name))), "}"]
        return lines


class _Drawing:
    """Marks and arithmetic on sizes are left out, and scalar constants are written into their operations."""

    def __init__(self) -> None:
        self.top, self.count = _Box(), 0
        self.edges: list[str] = []
        self.names: dict[Variable, str | None] = {}

    def place(self, box: _Box, attributes: str) -> str:
        self.count += 1
        box.nodes.append(f"v{self.count} [{attributes}]")
        return f"v{self.count}"

    def name(self, x: Variable, box: _Box) -> str | None:
        if x not in self.names:
            shared = isinstance(x, SharedVariable)
            label = _label(x.name or ("constant" if isinstance(x, Constant) else ""), _type(x))
            home = self.top.inside(brick.path) if (brick := get_brick(x)) else box
            color = "lightyellow" if shared else "white" if isinstance(x, Constant) else "lightblue"
            self.names[x] = self.place(home, f"{label}, style=filled, fillcolor={color}")
        return self.names[x]

    def connect(self, sources: Iterable[Variable], target: str, box: _Box, style: str = "") -> None:
        self.edges += [f"{name} -> {target}{style}" for name in unique(self.name(x, box) for x in sources) if name]

    def add(self, outputs: Sequence[Variable], box: _Box, path: str) -> None:
        """Draw a graph in a box, which lies in the brick at ``path``."""
        for node in _drawn(outputs):
            brick = node.origin.brick or ""
            home = box.inside(brick.removeprefix(path) if f"{brick}/".startswith(f"{path}/") else brick)
            if _is_size(node):
                self.names[node.output] = None
            elif node.primitive.name in _MARKS:
                self.names[node.output] = self.name(node.inputs[0], box)
            elif "body" in node.params:
                self.add_loop(node, home.boxes.setdefault(node, _Box("scan")), box)
            else:
                scalars = [x for x in node.inputs if isinstance(x, Constant) and not x.ndim]
                details = [node.params.get("operator", ""), *(repr(x) for x in scalars if x.formula is None)]
                title = " ".join(filter(None, [node.primitive.name, *details]))
                name = self.place(home, _label(title, node.output.name or "", _type(node.output)))
                self.names |= dict.fromkeys(node.outputs, name)
                self.connect((x for x in node.inputs if x not in scalars), name, box)

    def add_loop(self, node: Node, inner: _Box, outer: _Box) -> None:
        body, first, carries = node.params["body"], node.params["sequences"], node.params["carries"]
        read = set(leaves(body.outputs))
        for position, (x, source) in enumerate(zip(body.inputs, node.inputs, strict=False)):
            if x in read and position >= first + carries:
                self.names[x] = self.name(source, outer)
            elif x in read:
                self.names[x] = name = self.place(inner, _label("slice" if position < first else "state", _type(x)))
                self.connect([source], name, outer)
        self.add(body.outputs, inner, node.origin.brick or "")
        for state, following in zip(body.inputs[first:], body.outputs[:carries], strict=False):
            if state in read:
                self.connect([following], str(self.names[state]), inner, " [style=dashed, constraint=false]")
        self.names |= {y: self.name(x, inner) for y, x in zip(node.outputs, body.outputs, strict=True)}


def _is_size(node: Node) -> bool:
    return node.output.formula is not None


def _drawn(outputs: Sequence[Variable]) -> list[Node]:
    """The nodes that lead to the outputs, other than through a size or a sequence that no step reads."""
    needed, nodes = set(outputs), sorted_nodes(outputs)
    for node in reversed(nodes):
        if body := node.params.get("body"):
            read = set(leaves(body.outputs))
            needed.update(outer for x, outer in zip(body.inputs, node.inputs, strict=False) if x in read)
        elif not needed.isdisjoint(node.outputs):
            needed.update(() if _is_size(node) else node.inputs[:1] if node.primitive.name in _MARKS else node.inputs)
    return [node for node in nodes if not needed.isdisjoint(node.outputs)]


def _type(x: Variable) -> str:
    return f"{x.dtype} {format_shape(x.dims, {})}"
