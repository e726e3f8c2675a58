"""What to compute: symbolic variables and gradients, with the roles and annotations that let you query a graph."""

from .annotations import Annotation, add_annotation, get_application_call, get_brick
from .batch_norm import apply_batch_normalization, batch_normalization, get_batch_normalization_updates
from .computation_graph import ComputationGraph
from .conditional import ifelse
from .derivatives import Lop, Rop, hessian, jacobian
from .describe import describe
from .elementwise import elementwise_primitive
from .external import as_op
from .filter import VariableFilter
from .gradient import DisconnectedInputError, grad
from .identities import training_mode
from .leaves import Constant, SharedVariable, UninitializedError, shared
from .node import Node, Primitive
from .noise import apply_dropout, apply_noise
from .origin import RangeError, ShapeError
from .random import RandomStreams
from .roles import (
    ALGORITHM_BUFFER,
    ALGORITHM_HYPERPARAMETER,
    ALGORITHM_STATE,
    AUXILIARY,
    BATCH_NORM,
    BATCH_NORM_DIVISOR,
    BATCH_NORM_GRAPH_VARIABLE,
    BATCH_NORM_MINIBATCH_ESTIMATE,
    BATCH_NORM_OFFSET,
    BATCH_NORM_POPULATION_MEAN,
    BATCH_NORM_POPULATION_STATISTICS,
    BATCH_NORM_POPULATION_STDEV,
    BATCH_NORM_SCALE_PARAMETER,
    BATCH_NORM_SHIFT_PARAMETER,
    BIAS,
    COST,
    DROPOUT,
    FILTER,
    INITIAL_STATE,
    INPUT,
    OUTPUT,
    PARAMETER,
    PERSISTENT,
    RANDOM_STATE,
    WEIGHT,
    Role,
    add_role,
    has_roles,
)
from .scan import scan
from .scan_arguments import until
from .variable import Variable

__all__ = [
    "ALGORITHM_BUFFER",
    "ALGORITHM_HYPERPARAMETER",
    "ALGORITHM_STATE",
    "AUXILIARY",
    "BATCH_NORM",
    "BATCH_NORM_DIVISOR",
    "BATCH_NORM_GRAPH_VARIABLE",
    "BATCH_NORM_MINIBATCH_ESTIMATE",
    "BATCH_NORM_OFFSET",
    "BATCH_NORM_POPULATION_MEAN",
    "BATCH_NORM_POPULATION_STATISTICS",
    "BATCH_NORM_POPULATION_STDEV",
    "BATCH_NORM_SCALE_PARAMETER",
    "BATCH_NORM_SHIFT_PARAMETER",
    "BIAS",
    "COST",
    "DROPOUT",
    "FILTER",
    "INITIAL_STATE",
    "INPUT",
    "OUTPUT",
    "PARAMETER",
    "PERSISTENT",
    "RANDOM_STATE",
    "WEIGHT",
    "Annotation",
    "ComputationGraph",
    "Constant",
    "DisconnectedInputError",
    "Lop",
    "Node",
    "Primitive",
    "RandomStreams",
    "RangeError",
    "Role",
    "Rop",
    "ShapeError",
    "SharedVariable",
    "UninitializedError",
    "Variable",
    "VariableFilter",
    "add_annotation",
    "add_role",
    "apply_batch_normalization",
    "apply_dropout",
    "apply_noise",
    "as_op",
    "batch_normalization",
    "describe",
    "elementwise_primitive",
    "get_application_call",
    "get_batch_normalization_updates",
    "get_brick",
    "grad",
    "has_roles",
    "hessian",
    "ifelse",
    "jacobian",
    "scan",
    "shared",
    "training_mode",
    "until",
]
