"""How to compute a graph: ``function``, the compiler's passes and its back ends."""

from .function import Function, evaluate, function
from .program import MissingInputError, UnusedInputError

__all__ = ["Function", "MissingInputError", "UnusedInputError", "evaluate", "function"]
