"""Recurrent models with bare ``scan``, written as they read. Moving work out of a loop is left to the compiler."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import bricks
from bricks import tensor as T
from bricks.graph import Variable

from ..models import Program, Rule, Weights
from ..recurrent_models import NORM_EPSILON, Recurrent, Sampler
from .training import Parameters, as_parameters, trainer

sigmoid = T.nnet.sigmoid


def _masked_loss(logits: Variable, labels: Variable, mask: Variable) -> Variable:
    return (T.categorical_crossentropy(T.softmax(logits), labels) * mask).sum() / mask.sum()


def _rows(state: Variable, batch: Variable) -> Variable:
    return T.alloc(state, batch, state.shape[0])


def _columns(x: Variable, parts: int) -> list[Variable]:
    width = x.shape[1] // parts
    return [x[:, part * width : (part + 1) * width] for part in range(parts)]


def _keep(mask: Variable, new: Variable, old: Variable) -> Variable:
    return mask[:, None] * new + (1 - mask[:, None]) * old


def _readout(p: Parameters, states: Variable) -> Variable:
    return states @ p["readout.W"] + p["readout.b"]


def _language_model(states: Callable[..., Variable], model: Recurrent, weights: Weights, rule: Rule) -> Program:
    symbols, mask, labels, p = T.lmatrix("symbols"), T.matrix("mask"), T.lmatrix("labels"), as_parameters(weights)
    loss = _masked_loss(_readout(p, states(p, symbols, mask)), labels, mask)
    return trainer([symbols, mask, labels], loss, p, rule)


def _lstm_start(p: Parameters, batch: Variable) -> list[Variable]:
    return [_rows(p["initial_state"], batch), _rows(p["initial_cells"], batch)]


def _lstm_cell(p: Parameters, x: Variable, h: Variable, c: Variable) -> tuple[Variable, Variable]:
    into, forget, cell, out = _columns(x + h @ p["W_state"], 4)
    c = sigmoid(forget + c * p["W_cell_to_forget"]) * c + sigmoid(into + c * p["W_cell_to_in"]) * T.tanh(cell)
    return sigmoid(out + c * p["W_cell_to_out"]) * T.tanh(c), c


def _lstm_states(p: Parameters, symbols: Variable, mask: Variable) -> Variable:
    def step(x: Variable, m: Variable, h: Variable, c: Variable) -> list[Variable]:
        new_h, new_c = _lstm_cell(p, x, h, c)
        return [_keep(m, new_h, h), _keep(m, new_c, c)]

    (states, _), _ = bricks.scan(step, [p["table"][symbols], mask], _lstm_start(p, mask.shape[1]))
    return states


def _product(p: Parameters, name: str, h: Variable, gain: str) -> Variable:
    """``h`` times a matrix, normalised if the model has a gain for that."""
    x = h @ p[name]
    if gain not in p:
        return x
    x = x - x.mean(axis=1, keepdims=True)
    return x / T.sqrt(T.sqr(x).mean(axis=1, keepdims=True) + NORM_EPSILON) * (1 + p[gain])


def _gru_cell(p: Parameters, prefix: str, x: Variable, gate_x: Variable, mask: Variable, h: Variable) -> Variable:
    update, reset = _columns(sigmoid(_product(p, prefix + "state_to_gates", h, "gate_gain") + gate_x), 2)
    candidate = T.tanh(_product(p, prefix + "state_to_state", h * reset, "gain") + x)
    return _keep(mask, update * candidate + (1 - update) * h, h)


def _gru_states(p: Parameters, symbols: Variable, mask: Variable, prefix: str = "") -> Variable:
    inputs = [p[prefix + "input_table"][symbols], p[prefix + "gate_table"][symbols], mask]
    return bricks.scan(partial(_gru_cell, p, prefix), inputs, [_rows(p[prefix + "initial_state"], mask.shape[1])])[0]


def _gated_linear_states(p: Parameters, symbols: Variable, mask: Variable) -> Variable:
    def step(x: Variable, m: Variable, h: Variable) -> Variable:
        z = sigmoid(x @ p["W_gate"] + p["b_gate"])
        return _keep(m, h + z * (x @ p["W_input"] - h), h)

    return bricks.scan(step, [p["table"][symbols], mask], [_rows(p["initial_state"], mask.shape[1])])[0]


lstm = partial(_language_model, _lstm_states)
normalized_gru = partial(_language_model, _gru_states)
gated_linear = partial(_language_model, _gated_linear_states)


def attention(model: Recurrent, weights: Weights, rule: Rule) -> Program:
    source, source_mask = T.lmatrix("source"), T.matrix("source_mask")
    labels, mask, p = T.lmatrix("labels"), T.matrix("mask"), as_parameters(weights)
    attended = _gru_states(p, source, source_mask, "encoder.")
    preprocessed = attended @ p["preprocess.W"] + p["preprocess.b"]

    def step(x: Variable, gate_x: Variable, m: Variable, h: Variable) -> list[Variable]:
        energies = T.tanh(preprocessed + h @ p["transform"]) @ p["energy"]
        glimpse = (T.softmax(T.switch(source_mask, energies, -1e30), 0)[:, :, None] * attended).sum(axis=0)
        x, gate_x = x + glimpse @ p["distribute_inputs"], gate_x + glimpse @ p["distribute_gate_inputs"]
        return [_gru_cell(p, "decoder.", x, gate_x, m, h), glimpse]

    feedback = p["feedback_table"][labels]
    forked = [feedback @ p[f"{fork}.W"] + p[f"{fork}.b"] for fork in ("fork_inputs", "fork_gate_inputs")]
    start = _rows(p["decoder.initial_state"], mask.shape[1])
    (states, glimpses), _ = bricks.scan(step, [*forked, mask], [start, None])
    previous = T.concatenate([start[None], states[:-1]])
    logits = previous @ p["readout.states"] + glimpses @ p["readout.glimpses"] + p["readout.b"]
    return trainer([source, source_mask, labels, mask], _masked_loss(logits, labels, mask), p, rule)


def sampler(model: Sampler, weights: Weights, rule: Rule) -> Program:
    first, p, random = T.lvector("first"), as_parameters(weights), bricks.RandomStreams(0)

    def step(symbol: Variable, h: Variable, c: Variable) -> list[Variable]:
        h, c = _lstm_cell(p, p["table"][symbol], h, c)
        return [random.multinomial(pvals=T.softmax(_readout(p, h))).argmax(axis=1), h, c]

    start = [first, *_lstm_start(p, first.shape[0])]
    (symbols, _, _), updates = bricks.scan(step, outputs_info=start, n_steps=model.lengths[0])
    return Program(bricks.function([first], symbols, updates=updates), dict)
