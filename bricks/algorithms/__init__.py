"""Training algorithms, and the step rules that turn gradients into updates."""

from bricks.graph.counts import per_batch

from . import schedules
from .adam import Adam, AdamW
from .adaptive import AdaDelta, AdaGrad, BasicRMSProp, RMSProp, RProp
from .base import TrainingAlgorithm, UpdatesAlgorithm
from .channels import UpdateNormMonitor, publish
from .clipping import RemoveNotFinite, StepClipping, VariableClipping
from .costs import CostTerm, SumOfCosts, l1_penalty, weight_decay
from .gradient_descent import GradientDescent
from .line_search import BatchGradientDescent
from .momentum import BasicMomentum, Momentum, NesterovMomentum
from .players import Alternate, Player, Simultaneous
from .rules import CompositeRule, Restrict, Scale, StepRule, buffer_for, hyperparameter

__all__ = [
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AdamW",
    "Alternate",
    "BasicMomentum",
    "BasicRMSProp",
    "BatchGradientDescent",
    "CompositeRule",
    "CostTerm",
    "GradientDescent",
    "Momentum",
    "NesterovMomentum",
    "Player",
    "RMSProp",
    "RProp",
    "RemoveNotFinite",
    "Restrict",
    "Scale",
    "Simultaneous",
    "StepClipping",
    "StepRule",
    "SumOfCosts",
    "TrainingAlgorithm",
    "UpdateNormMonitor",
    "UpdatesAlgorithm",
    "VariableClipping",
    "buffer_for",
    "hyperparameter",
    "l1_penalty",
    "per_batch",
    "publish",
    "schedules",
    "weight_decay",
]
