"""How to compute a graph: ``function``, the compiler's passes and its back ends."""

from .cache import CompilerError
from .functions import Function, evaluate, function, synchronize
from .nans import NaNError
from .passes.rules import Rule, rule
from .pipeline import RULES
from .program import MissingInputError, UnusedInputError

__all__ = [
    "RULES",
    "CompilerError",
    "Function",
    "MissingInputError",
    "NaNError",
    "Rule",
    "UnusedInputError",
    "evaluate",
    "function",
    "rule",
    "synchronize",
]
