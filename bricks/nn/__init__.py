"""The bricks that networks are made of."""

from .activations import GELU, Identity, LeakyRectifier, Logistic, Rectifier, SiLU, Softplus, Tanh
from .attention import AbstractAttention, GenericSequenceAttention, SequenceContentAttention, ShallowEnergyComputer
from .attention_recurrent import AbstractAttentionRecurrent, AttentionRecurrent, FakeAttentionRecurrent
from .batch_norm import BatchNormalization, BatchNormalizedMLP, SpatialBatchNormalization
from .beam_search import BeamSearch
from .carried_state import CarriedState
from .cells import LSTM, GatedRecurrent, SimpleRecurrent
from .convolutional import Convolutional, ConvolutionalSequence, ConvolutionalTranspose, Flattener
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
from .key_value_cache import KeyValueCache
from .linear import Bias, Linear, LinearLike, LinearMaxout, Maxout
from .lookup import LookupTable
from .masks import apply_mask
from .multi_head import MultiHeadAttention
from .normalization import LayerNormalization, RMSNormalization
from .parallel import Distribute, Fork, Merge, Parallel
from .pooling import AveragePooling, MaxPooling, Pooling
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
from .residual import Residual
from .sequences import MLP, FeedforwardSequence, Sequence
from .softmax import NDimensionalSoftmax, Softmax
from .transformer import TransformerBlock

__all__ = [
    "CTC",
    "GELU",
    "LSTM",
    "MLP",
    "AbsoluteError",
    "AbstractAttention",
    "AbstractAttentionRecurrent",
    "AbstractEmitter",
    "AbstractFeedback",
    "AbstractReadout",
    "AttentionRecurrent",
    "AveragePooling",
    "BaseRecurrent",
    "BaseSequenceGenerator",
    "BatchNormalization",
    "BatchNormalizedMLP",
    "BeamSearch",
    "Bias",
    "Bidirectional",
    "BinaryCrossEntropy",
    "CarriedState",
    "CategoricalCrossEntropy",
    "Convolutional",
    "ConvolutionalSequence",
    "ConvolutionalTranspose",
    "Cost",
    "CostMatrix",
    "Distribute",
    "Dropout",
    "FakeAttentionRecurrent",
    "FeedforwardSequence",
    "Flattener",
    "Fork",
    "GatedRecurrent",
    "GenericSequenceAttention",
    "Identity",
    "KeyValueCache",
    "LayerNormalization",
    "LeakyRectifier",
    "Linear",
    "LinearLike",
    "LinearMaxout",
    "Logistic",
    "LookupFeedback",
    "LookupTable",
    "MaxPooling",
    "Maxout",
    "Merge",
    "MisclassificationRate",
    "MultiHeadAttention",
    "NDimensionalSoftmax",
    "Parallel",
    "Pooling",
    "RMSNormalization",
    "Readout",
    "Rectifier",
    "RecurrentLayer",
    "RecurrentStack",
    "Residual",
    "Sequence",
    "SequenceContentAttention",
    "SequenceGenerator",
    "ShallowEnergyComputer",
    "SiLU",
    "SimpleRecurrent",
    "Softmax",
    "SoftmaxEmitter",
    "Softplus",
    "SpatialBatchNormalization",
    "SquaredError",
    "Tanh",
    "TransformerBlock",
    "TrivialEmitter",
    "TrivialFeedback",
    "WithExtraDims",
    "apply_mask",
    "recurrent",
]
