"""Recurrent nets: training and sampling."""

from dataclasses import replace

from .. import jobs
from ..cases import Case, steps
from ..contenders import LIBRARY_LSTM, PEERS
from ..recurrent_models import LSTM, Attention, GatedLinear, NormalizedGRU, Sampler
from ..targets import faster, within

LSTM_SMALL, LSTM_LARGE = LSTM(64, batch=16), LSTM(256, batch=32)
ATTENTION = Attention(100, batch=10, lengths=(40,), symbols=45)
# Their mean is lstm-small's length, so the work is the same. JAX has compiled for each before it is timed.
LSTM_RAGGED = replace(LSTM_SMALL, lengths=(72, 121, 93, 140, 60, 114))

CASES = [
    *steps(
        "lstm-small",
        LSTM_SMALL,
        faster(4) & faster(2, LIBRARY_LSTM),
        (*PEERS, LIBRARY_LSTM),
        odd={"width": 53, "batch": 7, "lengths": (91,)},
        batch1={"batch": 1},
        batch512={"batch": 512, "lengths": (25,)},
    ),
    Case("lstm-small-ragged", jobs.step, LSTM_RAGGED, within(1.1, "lstm-small"), PEERS),
    *steps(
        "lstm-large",
        LSTM_LARGE,
        faster(3.5) & faster(1.25, LIBRARY_LSTM),
        (*PEERS, LIBRARY_LSTM),
        odd={"width": 251, "batch": 19, "lengths": (91,)},
        batch1={"batch": 1},
    ),
    *steps(
        "attention",
        ATTENTION,
        faster(4),
        odd={"width": 77, "batch": 7, "lengths": (33,)},
        batch1={"batch": 1},
        batch64={"batch": 64},
    ),
    *steps("normalized-gru", NormalizedGRU(128, batch=16), faster(2.5)),
    *steps("gated-linear", GatedLinear(128, batch=16), faster(2.5)),
    *steps("sample-small", Sampler(LSTM_SMALL.width, batch=1), faster(2.5)),
    *steps("sample-large", Sampler(LSTM_LARGE.width, batch=1), faster(2.5)),
]
