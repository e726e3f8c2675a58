"""Build neural networks from bricks, compile the whole training step, and never lose a run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bricks import tensor
from bricks.config import config
from bricks.graph import as_op, grad, shared

if TYPE_CHECKING:
    from bricks.compile import function
    from bricks.core import Model
    from bricks.loop import MainLoop, TrainingLog
    from bricks.serialization import resuming

__version__ = "0.1.0"
__all__ = ["MainLoop", "Model", "TrainingLog", "as_op", "config", "function", "grad", "resuming", "shared", "tensor"]

# Imported on first use, which keeps `import bricks` quick.
_LAZY = {"function": "compile", "Model": "core", "MainLoop": "loop", "TrainingLog": "loop", "resuming": "serialization"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'bricks' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"bricks.{_LAZY[name]}"), name)
    return globals()[name]
