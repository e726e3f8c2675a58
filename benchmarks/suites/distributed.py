"""Data-parallel training on single-threaded ranks. The figure is the time for each batch that is processed."""

from ..cases import Case
from ..contenders import BRICKS, LIBRARY_LSTM, TORCH
from ..distributed_jobs import Ranks, time_per_batch
from ..targets import Target
from .recurrent import LSTM_LARGE

ONE = "ranks1-lstm-large"
SCALES = Target("1.7 × one rank", lambda row, rows: rows[ONE][BRICKS] / 1.7, (ONE,))

CASES = [
    Case(ONE, time_per_batch, Ranks(LSTM_LARGE, 1), peers=(TORCH, LIBRARY_LSTM)),
    Case("ranks2-lstm-large", time_per_batch, Ranks(LSTM_LARGE, 2), SCALES, (TORCH, LIBRARY_LSTM)),
]
