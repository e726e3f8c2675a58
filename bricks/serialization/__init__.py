"""State on disk: checkpoints, weight files, and resuming a script."""

from bricks.serialization.archive import DamagedCheckpointError
from bricks.serialization.files import CheckpointError
from bricks.serialization.fingerprints import describe_data, sample_digest
from bricks.serialization.kinds import has_state_dict
from bricks.serialization.launch import continue_training, resuming
from bricks.serialization.live import load_log
from bricks.serialization.weights import load_parameters, save_parameters

__all__ = [
    "CheckpointError",
    "DamagedCheckpointError",
    "continue_training",
    "describe_data",
    "has_state_dict",
    "load_log",
    "load_parameters",
    "resuming",
    "sample_digest",
    "save_parameters",
]
