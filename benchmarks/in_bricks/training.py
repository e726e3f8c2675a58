"""From a loss to a training step."""

from __future__ import annotations

from bricks import function, shared
from bricks.algorithms import Adam, GradientDescent, Scale
from bricks.graph import SharedVariable, Variable

from ..models import BETA1, BETA2, Program, Rule, Weights

Parameters = dict[str, SharedVariable]


def as_parameters(weights: Weights) -> Parameters:
    return {name: shared(value, name=name) for name, value in weights.items()}


def descent(loss: Variable, parameters: Parameters, rule: Rule) -> GradientDescent:
    step_rule = Adam(rule.rate, BETA1, BETA2, rule.epsilon) if rule.name == "adam" else Scale(rule.rate)
    return GradientDescent(cost=loss, parameters=list(parameters.values()), step_rule=step_rule)


def trainer(inputs: list[Variable], loss: Variable, parameters: Parameters, rule: Rule) -> Program:
    step = function(inputs, loss, updates=descent(loss, parameters, rule).updates, training=True)
    return Program(step, lambda: {name: parameter.get_value() for name, parameter in parameters.items()})
