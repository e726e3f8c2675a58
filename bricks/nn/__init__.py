"""The bricks that networks are made of."""

from .activations import Identity, LeakyRectifier, Logistic, Rectifier, Softplus, Tanh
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
from .parallel import Distribute, Fork, Merge, Parallel
from .sequences import MLP, FeedforwardSequence, Sequence
from .softmax import NDimensionalSoftmax, Softmax

__all__ = [
    "MLP",
    "AbsoluteError",
    "Bias",
    "BinaryCrossEntropy",
    "CategoricalCrossEntropy",
    "Cost",
    "CostMatrix",
    "Distribute",
    "FeedforwardSequence",
    "Fork",
    "Identity",
    "LeakyRectifier",
    "Linear",
    "LinearLike",
    "LinearMaxout",
    "Logistic",
    "Maxout",
    "Merge",
    "MisclassificationRate",
    "NDimensionalSoftmax",
    "Parallel",
    "Rectifier",
    "Sequence",
    "Softmax",
    "Softplus",
    "SquaredError",
    "Tanh",
    "WithExtraDims",
]
