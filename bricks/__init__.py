"""Build neural networks from bricks, compile the whole training step, and never lose a run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bricks.config import config

if TYPE_CHECKING:
    from bricks import tensor
    from bricks.compile import function
    from bricks.core import Model, draw_bricks, draw_graph, summary
    from bricks.graph import Lop, RandomStreams, Rop, as_op, grad, hessian, ifelse, jacobian, shared, until
    from bricks.graph.scan import scan
    from bricks.loop import MainLoop, TrainingLog
    from bricks.serialization import resuming

__version__ = "0.1.0"
__all__ = [
    "Lop",
    "MainLoop",
    "Model",
    "RandomStreams",
    "Rop",
    "TrainingLog",
    "as_op",
    "config",
    "draw_bricks",
    "draw_graph",
    "function",
    "grad",
    "hessian",
    "ifelse",
    "jacobian",
    "resuming",
    "scan",
    "shared",
    "summary",
    "tensor",
    "until",
]

# Imported on first use, which keeps `import bricks.data` and the command quick. The other names are the graph's.
_LAZY = {"function": "compile", "MainLoop": "loop", "TrainingLog": "loop", "resuming": "serialization"}
_LAZY |= dict.fromkeys(["Model", "draw_bricks", "draw_graph", "summary"], "core")


def __getattr__(name: str) -> Any:
    if name in ("algorithms", "core", "data", "extensions", "graph", "nn", "serialization", "tensor"):
        return import_module(f"bricks.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'bricks' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"bricks.{_LAZY.get(name, 'graph')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
