"""Everything that hooks into the main loop."""

from bricks.extensions import aggregation
from bricks.extensions.aggregation import MonitoredQuantity
from bricks.extensions.averaging import ParameterAveraging
from bricks.extensions.base import CompositeExtension, SimpleExtension, TrainingExtension
from bricks.extensions.checkpoint import Checkpoint
from bricks.extensions.control import FinishAfter, SharedVariableModifier
from bricks.extensions.evaluators import DatasetEvaluator
from bricks.extensions.layers import channels
from bricks.extensions.load import Load
from bricks.extensions.monitoring import DataStreamMonitoring, MonitoringExtension, TrainingDataMonitoring
from bricks.extensions.printing import Printing
from bricks.extensions.progress import ProgressBar
from bricks.extensions.records import OnLogRecord
from bricks.extensions.stopping import EarlyStopping, FinishIfNoImprovementAfter, ReduceOnPlateau, TrackTheBest
from bricks.extensions.tensorboard import TensorBoard
from bricks.extensions.timing import Timestamp, Timing

__all__ = [
    "Checkpoint",
    "CompositeExtension",
    "DataStreamMonitoring",
    "DatasetEvaluator",
    "EarlyStopping",
    "FinishAfter",
    "FinishIfNoImprovementAfter",
    "Load",
    "MonitoredQuantity",
    "MonitoringExtension",
    "OnLogRecord",
    "ParameterAveraging",
    "Printing",
    "ProgressBar",
    "ReduceOnPlateau",
    "SharedVariableModifier",
    "SimpleExtension",
    "TensorBoard",
    "Timestamp",
    "Timing",
    "TrackTheBest",
    "TrainingDataMonitoring",
    "TrainingExtension",
    "aggregation",
    "channels",
]
