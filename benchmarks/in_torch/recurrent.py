"""Recurrent models as Python loops. All that does not depend on the state is done outside the loop.

Looping over a tensor unbinds it, so its gradient is one stack. ``torch.compile`` gets the cells, not the unrolled loop.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, addcmul, addmm, lerp, sigmoid, tanh
from torch.nn.functional import cross_entropy, embedding, layer_norm, one_hot

from ..models import Program, Rule, Weights
from ..recurrent_models import LSTM, NORM_EPSILON, Recurrent, Sampler
from .training import DEVICE, Parameters, as_parameters, maybe_compiled, trainer


def _masked_loss(logits: Tensor, labels: Tensor, mask: Tensor) -> Tensor:
    return cross_entropy(logits.flatten(0, 1), labels.masked_fill(mask == 0, -1).flatten(), ignore_index=-1)


def _readout(p: Parameters, states: Tensor) -> Tensor:
    return states @ p["readout.W"] + p["readout.b"]


def _language_model(
    states: Callable[..., Tensor], model: Recurrent, weights: Weights, rule: Rule, own: Parameters | None = None
) -> Program:
    def loss(p: Parameters, symbols: Tensor, mask: Tensor, labels: Tensor) -> Tensor:
        return _masked_loss(_readout(p, states(p, symbols, mask[..., None])), labels, mask)

    return trainer(loss, as_parameters(weights) | (own or {}), rule)


def _lstm_start(p: Parameters, batch: int) -> tuple[Tensor, Tensor]:
    return p["initial_state"].repeat(batch, 1), p["initial_cells"].repeat(batch, 1)


@maybe_compiled
def _lstm_cell(p: Parameters, x: Tensor, h: Tensor, c: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
    into, forget, cell, out = addmm(x, h, p["W_state"]).chunk(4, 1)
    into, forget = sigmoid(addcmul(into, c, p["W_cell_to_in"])), sigmoid(addcmul(forget, c, p["W_cell_to_forget"]))
    new_c = addcmul(forget * c, into, tanh(cell))
    new_h = sigmoid(addcmul(out, new_c, p["W_cell_to_out"])) * tanh(new_c)
    return (new_h, new_c) if mask is None else (lerp(h, new_h, mask), lerp(c, new_c, mask))


def _lstm_states(p: Parameters, symbols: Tensor, mask: Tensor) -> Tensor:
    (h, c), states = _lstm_start(p, mask.shape[1]), []
    for x, m in zip(embedding(symbols, p["table"]), mask, strict=True):
        h, c = _lstm_cell(p, x, h, c, m)
        states.append(h)
    return torch.stack(states)


def _product(p: Parameters, name: str, h: Tensor, x: Tensor, gain: Tensor | None) -> Tensor:
    """``x`` plus ``h`` times a matrix. The product is normalised if there is a gain."""
    return addmm(x, h, p[name]) if gain is None else x + layer_norm(h @ p[name], gain.shape, gain, eps=NORM_EPSILON)


@maybe_compiled
def _gru_cell(p: Parameters, prefix: str, h: Tensor, x: Tensor, gate_x: Tensor, mask: Tensor) -> Tensor:
    update, reset = sigmoid(_product(p, prefix + "state_to_gates", h, gate_x, p.get("gate_gain"))).chunk(2, 1)
    return lerp(h, tanh(_product(p, prefix + "state_to_state", h * reset, x, p.get("gain"))), update * mask)


def _gru_states(p: Parameters, symbols: Tensor, mask: Tensor, prefix: str = "") -> Tensor:
    p = p | {name: 1 + p[name] for name in ("gain", "gate_gain") if name in p}
    h, states = p[prefix + "initial_state"].repeat(mask.shape[1], 1), []
    looked_up = [embedding(symbols, p[prefix + table]) for table in ("input_table", "gate_table")]
    for inputs in zip(*looked_up, mask, strict=True):
        states.append(h := _gru_cell(p, prefix, h, *inputs))
    return torch.stack(states)


def _gated_linear_states(p: Parameters, symbols: Tensor, mask: Tensor) -> Tensor:
    x, h, states = embedding(symbols, p["table"]), p["initial_state"], []
    for value, z in zip(x @ p["W_input"], sigmoid(x @ p["W_gate"] + p["b_gate"]) * mask, strict=True):
        states.append(h := lerp(h, value, z))
    return torch.stack(states)


lstm = partial(_language_model, _lstm_states)
normalized_gru = partial(_language_model, _gru_states)
gated_linear = partial(_language_model, _gated_linear_states)


def library_lstm(model: LSTM, weights: Weights, rule: Rule) -> Program:
    """``torch.nn.LSTM`` on one-hot rows. It has no mask, peepholes or learned initial state, so its loss differs."""
    cell = torch.nn.LSTM(model.symbols, model.width, device=DEVICE)
    zeros = np.zeros(4 * model.width, "float32")
    values = {"weight_ih": weights["table"].T, "weight_hh": weights["W_state"].T, "bias_ih": zeros, "bias_hh": zeros}
    cell.load_state_dict({f"{name}_l0": torch.tensor(value) for name, value in values.items()})

    def states(p: Parameters, symbols: Tensor, mask: Tensor) -> Tensor:
        return cell(one_hot(symbols, model.symbols).float())[0]

    readout = {name: weights[name] for name in model.readout_shapes()}
    return _language_model(states, model, readout, rule, dict(cell.named_parameters()))


@maybe_compiled
def _glimpse(p: Parameters, h: Tensor, attended: Tensor, preprocessed: Tensor, hidden: Tensor) -> Tensor:
    energies = tanh(preprocessed + h @ p["transform"]) @ p["energy"]
    return (torch.softmax(energies + hidden, 0)[..., None] * attended).sum(0)


def _attention_loss(p: Parameters, source: Tensor, source_mask: Tensor, labels: Tensor, mask: Tensor) -> Tensor:
    attended = _gru_states(p, source, source_mask[..., None], "encoder.")
    preprocessed, hidden = attended @ p["preprocess.W"] + p["preprocess.b"], source_mask.log()
    feedback = embedding(labels, p["feedback_table"])
    forked = [feedback @ p[f"{fork}.W"] + p[f"{fork}.b"] for fork in ("fork_inputs", "fork_gate_inputs")]
    h, previous, glimpses = p["decoder.initial_state"].repeat(mask.shape[1], 1), [], []
    for x, gate_x, m in zip(*forked, mask[..., None], strict=True):
        previous.append(h)
        glimpses.append(glimpse := _glimpse(p, h, attended, preprocessed, hidden))
        x, gate_x = addmm(x, glimpse, p["distribute_inputs"]), addmm(gate_x, glimpse, p["distribute_gate_inputs"])
        h = _gru_cell(p, "decoder.", h, x, gate_x, m)
    logits = torch.stack(previous) @ p["readout.states"] + torch.stack(glimpses) @ p["readout.glimpses"]
    return _masked_loss(logits + p["readout.b"], labels, mask)


def attention(model: Recurrent, weights: Weights, rule: Rule) -> Program:
    return trainer(_attention_loss, as_parameters(weights), rule)


def sampler(model: Sampler, weights: Weights, rule: Rule) -> Program:
    p = {name: torch.tensor(value) for name, value in weights.items()}
    random = torch.Generator().manual_seed(0)

    @torch.inference_mode()
    def sample(first: np.ndarray) -> np.ndarray:
        symbol, (h, c), symbols = torch.from_numpy(first), _lstm_start(p, len(first)), []
        gumbel = -torch.empty(model.lengths[0], len(first), model.symbols).exponential_(generator=random).log()
        for offset in gumbel + p["readout.b"]:
            h, c = _lstm_cell(p, p["table"].index_select(0, symbol), h, c)
            symbols.append(symbol := addmm(offset, h, p["readout.W"]).argmax(-1))
        return torch.stack(symbols).numpy()

    return Program(sample, dict)
