"""Training algorithms, and the step rules that turn gradients into updates."""

from .adam import Adam
from .base import TrainingAlgorithm, UpdatesAlgorithm
from .gradient_descent import GradientDescent
from .momentum import BasicMomentum, Momentum
from .rules import CompositeRule, Scale, StepRule, buffer_for, hyperparameter

__all__ = [
    "Adam",
    "BasicMomentum",
    "CompositeRule",
    "GradientDescent",
    "Momentum",
    "Scale",
    "StepRule",
    "TrainingAlgorithm",
    "UpdatesAlgorithm",
    "buffer_for",
    "hyperparameter",
]
