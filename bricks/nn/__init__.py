"""The bricks that networks are made of."""

from .activations import Identity, LeakyRectifier, Logistic, Rectifier, Softplus, Tanh
from .attention import AbstractAttention, GenericSequenceAttention, SequenceContentAttention, ShallowEnergyComputer
from .attention_recurrent import AbstractAttentionRecurrent, AttentionRecurrent, FakeAttentionRecurrent
from .beam_search import BeamSearch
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
from .ctc import CTC
from .dropout import Dropout
from .extra_dims import WithExtraDims
from .generators import BaseSequenceGenerator, SequenceGenerator
from .linear import Bias, Linear, LinearLike, LinearMaxout, Maxout
from .lookup import LookupTable
from .masks import apply_mask
from .parallel import Distribute, Fork, Merge, Parallel
from .readouts import (
    AbstractEmitter,
    AbstractFeedback,
    AbstractReadout,
    LookupFeedback,
    Readout,
    SoftmaxEmitter,
    TrivialEmitter,
    TrivialFeedback,
)
from .recurrence import BaseRecurrent, recurrent
from .recurrent_layers import Bidirectional, RecurrentLayer
from .recurrent_stack import RecurrentStack
from .sequences import MLP, FeedforwardSequence, Sequence
from .softmax import NDimensionalSoftmax, Softmax

__all__ = [
    "CTC",
    "LSTM",
    "MLP",
    "AbsoluteError",
    "AbstractAttention",
    "AbstractAttentionRecurrent",
    "AbstractEmitter",
    "AbstractFeedback",
    "AbstractReadout",
    "AttentionRecurrent",
    "BaseRecurrent",
    "BaseSequenceGenerator",
    "BeamSearch",
    "Bias",
    "Bidirectional",
    "BinaryCrossEntropy",
    "CarriedState",
    "CategoricalCrossEntropy",
    "Cost",
    "CostMatrix",
    "Distribute",
    "Dropout",
    "FakeAttentionRecurrent",
    "FeedforwardSequence",
    "Fork",
    "GatedRecurrent",
    "GenericSequenceAttention",
    "Identity",
    "LeakyRectifier",
    "Linear",
    "LinearLike",
    "LinearMaxout",
    "Logistic",
    "LookupFeedback",
    "LookupTable",
    "Maxout",
    "Merge",
    "MisclassificationRate",
    "NDimensionalSoftmax",
    "Parallel",
    "Readout",
    "Rectifier",
    "RecurrentLayer",
    "RecurrentStack",
    "Sequence",
    "SequenceContentAttention",
    "SequenceGenerator",
    "ShallowEnergyComputer",
    "SimpleRecurrent",
    "Softmax",
    "SoftmaxEmitter",
    "Softplus",
    "SquaredError",
    "Tanh",
    "TrivialEmitter",
    "TrivialFeedback",
    "WithExtraDims",
    "apply_mask",
    "recurrent",
]
