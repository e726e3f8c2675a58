"""The main loop, with its log and profile."""

from bricks.loop.events import CALLBACKS
from bricks.loop.log import TrainingLog
from bricks.loop.main_loop import MainLoop
from bricks.loop.profile import Profile
from bricks.loop.resumption import LoadSource
from bricks.loop.saves import BOOKKEEPING_KEYS, SaveTarget
from bricks.loop.team import RanksDifferError, Team

__all__ = [
    "BOOKKEEPING_KEYS",
    "CALLBACKS",
    "LoadSource",
    "MainLoop",
    "Profile",
    "RanksDifferError",
    "SaveTarget",
    "Team",
    "TrainingLog",
]
