"""Recurrent models with ``lax.scan``. All that does not depend on the state is done outside the loop."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import scan
from jax.nn import sigmoid

from ..models import Program, Rule, Weights
from ..recurrent_models import NORM_EPSILON, Recurrent, Sampler
from .training import Parameters, cross_entropy, trainer

# Saving only a cell's products and recomputing the rest measures faster than saving everything.
_recomputed = partial(jax.checkpoint, prevent_cse=False, policy=jax.checkpoint_policies.dots_saveable)


def _masked_loss(logits: Array, labels: Array, mask: Array) -> Array:
    return (cross_entropy(logits, labels) * mask).sum() / mask.sum()


def _rows(state: Array, batch: int) -> Array:
    return jnp.broadcast_to(state, (batch, len(state)))


def _keep(mask: Array, new: Array, old: Array) -> Array:
    return jnp.where(mask[:, None] != 0, new, old)


def _readout(p: Parameters, states: Array) -> Array:
    return states @ p["readout.W"] + p["readout.b"]


def _language_model(states: Callable[..., Array], model: Recurrent, weights: Weights, rule: Rule) -> Program:
    def loss(p: Parameters, symbols: Array, mask: Array, labels: Array) -> Array:
        return _masked_loss(_readout(p, states(p, symbols, mask)), labels, mask)

    return trainer(loss, weights, rule)


def _lstm_start(p: Parameters, batch: int) -> tuple[Array, Array]:
    return _rows(p["initial_state"], batch), _rows(p["initial_cells"], batch)


def _lstm_cell(p: Parameters, x: Array, h: Array, c: Array) -> tuple[Array, Array]:
    into, forget, cell, out = jnp.split(x + h @ p["W_state"], 4, axis=1)
    c = sigmoid(forget + c * p["W_cell_to_forget"]) * c + sigmoid(into + c * p["W_cell_to_in"]) * jnp.tanh(cell)
    return sigmoid(out + c * p["W_cell_to_out"]) * jnp.tanh(c), c


def _lstm_states(p: Parameters, symbols: Array, mask: Array) -> Array:
    @_recomputed
    def step(state: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        (h, c), (x, m) = state, inputs
        new_h, new_c = _lstm_cell(p, x, h, c)
        h = _keep(m, new_h, h)
        return (h, _keep(m, new_c, c)), h

    return scan(step, _lstm_start(p, mask.shape[1]), (p["table"][symbols], mask))[1]


def _product(p: Parameters, name: str, h: Array, gain: str) -> Array:
    """``h`` times a matrix, normalised if the model has a gain for that."""
    x = h @ p[name]
    return jax.nn.standardize(x, epsilon=NORM_EPSILON) * (1 + p[gain]) if gain in p else x


def _gru_cell(p: Parameters, prefix: str, h: Array, x: Array, gate_x: Array, mask: Array) -> Array:
    update, reset = jnp.split(sigmoid(_product(p, prefix + "state_to_gates", h, "gate_gain") + gate_x), 2, axis=1)
    candidate = jnp.tanh(_product(p, prefix + "state_to_state", h * reset, "gain") + x)
    return _keep(mask, h + update * (candidate - h), h)


def _gru_states(p: Parameters, symbols: Array, mask: Array, prefix: str = "") -> Array:
    @_recomputed
    def step(h: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        h = _gru_cell(p, prefix, h, *inputs)
        return h, h

    inputs = p[prefix + "input_table"][symbols], p[prefix + "gate_table"][symbols], mask
    return scan(step, _rows(p[prefix + "initial_state"], mask.shape[1]), inputs)[1]


def _gated_linear_states(p: Parameters, symbols: Array, mask: Array) -> Array:
    def step(h: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        h = inputs[0] * h + inputs[1]
        return h, h

    x = p["table"][symbols]
    z = sigmoid(x @ p["W_gate"] + p["b_gate"]) * mask[..., None]
    return scan(step, _rows(p["initial_state"], mask.shape[1]), (1 - z, z * (x @ p["W_input"])))[1]


lstm = partial(_language_model, _lstm_states)
normalized_gru = partial(_language_model, _gru_states)
gated_linear = partial(_language_model, _gated_linear_states)


def _attention_loss(p: Parameters, source: Array, source_mask: Array, labels: Array, mask: Array) -> Array:
    attended = _gru_states(p, source, source_mask, "encoder.")
    preprocessed = attended @ p["preprocess.W"] + p["preprocess.b"]
    hidden = jnp.where(source_mask != 0, 0, -jnp.inf)

    @_recomputed
    def step(h: Array, inputs: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        x, gate_x, m = inputs
        energies = jnp.tanh(preprocessed + h @ p["transform"]) @ p["energy"]
        glimpse = (jax.nn.softmax(energies + hidden, axis=0)[..., None] * attended).sum(0)
        x, gate_x = x + glimpse @ p["distribute_inputs"], gate_x + glimpse @ p["distribute_gate_inputs"]
        return _gru_cell(p, "decoder.", h, x, gate_x, m), (h, glimpse)

    feedback = p["feedback_table"][labels]
    forked = [feedback @ p[f"{fork}.W"] + p[f"{fork}.b"] for fork in ("fork_inputs", "fork_gate_inputs")]
    _, (previous, glimpses) = scan(step, _rows(p["decoder.initial_state"], mask.shape[1]), (*forked, mask))
    logits = previous @ p["readout.states"] + glimpses @ p["readout.glimpses"] + p["readout.b"]
    return _masked_loss(logits, labels, mask)


def attention(model: Recurrent, weights: Weights, rule: Rule) -> Program:
    return trainer(_attention_loss, weights, rule)


def sampler(model: Sampler, weights: Weights, rule: Rule) -> Program:
    @partial(jax.jit, donate_argnums=1)
    def draw(p: Parameters, key: Array, first: Array) -> tuple[Array, Array]:
        def step(state: tuple[Array, ...], noise: Array) -> tuple[tuple[Array, ...], Array]:
            symbol, h, c = state
            h, c = _lstm_cell(p, p["table"][symbol], h, c)
            symbol = (_readout(p, h) + noise).argmax(-1)
            return (symbol, h, c), symbol

        key, used = jax.random.split(key)
        noise = jax.random.gumbel(used, (model.lengths[0], len(first), model.symbols))
        return key, scan(step, (first, *_lstm_start(p, len(first))), noise)[1]

    parameters, key = jax.device_put(weights), jax.random.PRNGKey(0)

    def sample(first: np.ndarray) -> np.ndarray:
        nonlocal key
        key, symbols = draw(parameters, key, first)
        return np.asarray(symbols)

    return Program(sample, dict, "int32")
