"""Everything that hooks into the main loop."""

from bricks.extensions.base import CompositeExtension, SimpleExtension, TrainingExtension
from bricks.extensions.checkpoint import Checkpoint
from bricks.extensions.control import FinishAfter, SharedVariableModifier
from bricks.extensions.printing import Printing
from bricks.extensions.progress import ProgressBar
from bricks.extensions.timing import Timestamp, Timing

__all__ = [
    "Checkpoint",
    "CompositeExtension",
    "FinishAfter",
    "Printing",
    "ProgressBar",
    "SharedVariableModifier",
    "SimpleExtension",
    "Timestamp",
    "Timing",
    "TrainingExtension",
]
