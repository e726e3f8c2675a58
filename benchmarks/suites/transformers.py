"""Transformers: training and decoding."""

from ..cases import steps
from ..contenders import TORCH
from ..targets import faster
from ..transformer_models import Decoder, Transformer

CASES = [
    *steps(
        "transformer",
        Transformer(batch=16),
        faster(2),
        odd={"width": 111, "heads": 3, "hidden": 389, "length": 53, "batch": 7},
        batch1={"batch": 1},
        batch128={"batch": 128},
        long={"length": 256, "batch": 4},
    ),
    *steps("distilgpt2-decode", Decoder(batch=1), faster(1.5, TORCH), (TORCH,)),
]
