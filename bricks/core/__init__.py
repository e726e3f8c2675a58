"""What a brick is: its life cycle and applications, initialisers, and the model that bricks add up to."""

from .applications import Application, ApplicationCall, BoundApplication, application
from .brick import Brick
from .freezing import is_frozen, is_maintained
from .initializers import (
    Constant,
    Glorot,
    He,
    Identity,
    IsotropicGaussian,
    NdarrayInitialization,
    Orthogonal,
    Sparse,
    Uniform,
)
from .interfaces import Activation, Feedforward, Initializable, Random, replicate
from .laziness import lazy
from .model import Model
from .parameters import parameter_path, shared_floatx, shared_floatx_nans, shared_floatx_zeros
from .pictures import Picture, draw_bricks, draw_graph
from .selector import Selector
from .summaries import Summary, summary

__all__ = [
    "Activation",
    "Application",
    "ApplicationCall",
    "BoundApplication",
    "Brick",
    "Constant",
    "Feedforward",
    "Glorot",
    "He",
    "Identity",
    "Initializable",
    "IsotropicGaussian",
    "Model",
    "NdarrayInitialization",
    "Orthogonal",
    "Picture",
    "Random",
    "Selector",
    "Sparse",
    "Summary",
    "Uniform",
    "application",
    "draw_bricks",
    "draw_graph",
    "is_frozen",
    "is_maintained",
    "lazy",
    "parameter_path",
    "replicate",
    "shared_floatx",
    "shared_floatx_nans",
    "shared_floatx_zeros",
    "summary",
]
