"""The bricks that networks are made of."""

from .activations import Identity, LeakyRectifier, Logistic, Rectifier, Softplus, Tanh
from .carried_state import CarriedState
from .cells import LSTM, GatedRecurrent, SimpleRecurrent
from .costs import (
    AbsoluteError,
    BinaryCrossEntropy,
    CategoricalCrossEntropy,
    Cost,
    CostMatrix,
    MisclassificationRate,
    SquaredError,
)
from .extra_dims import WithExtraDims
from .linear import Bias, Linear, LinearLike, LinearMaxout, Maxout
from .lookup import LookupTable
from .masks import apply_mask
from .parallel import Distribute, Fork, Merge, Parallel
from .recurrence import BaseRecurrent, recurrent
from .recurrent_layers import Bidirectional, RecurrentLayer
from .recurrent_stack import RecurrentStack
from .sequences import MLP, FeedforwardSequence, Sequence
from .softmax import NDimensionalSoftmax, Softmax

__all__ = [
    "LSTM",
    "MLP",
    "AbsoluteError",
    "BaseRecurrent",
    "Bias",
    "Bidirectional",
    "BinaryCrossEntropy",
    "CarriedState",
    "CategoricalCrossEntropy",
    "Cost",
    "CostMatrix",
    "Distribute",
    "FeedforwardSequence",
    "Fork",
    "GatedRecurrent",
    "Identity",
    "LeakyRectifier",
    "Linear",
    "LinearLike",
    "LinearMaxout",
    "Logistic",
    "LookupTable",
    "Maxout",
    "Merge",
    "MisclassificationRate",
    "NDimensionalSoftmax",
    "Parallel",
    "Rectifier",
    "RecurrentLayer",
    "RecurrentStack",
    "Sequence",
    "SimpleRecurrent",
    "Softmax",
    "Softplus",
    "SquaredError",
    "Tanh",
    "WithExtraDims",
    "apply_mask",
    "recurrent",
]
