"""A GAN, an RBM and a variational autoencoder. Each step is one ``jit``, which carries its random key."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import relu, sigmoid, softplus

from ..generative_models import GAN, RBM, VAE, Generative
from ..models import Program, Rule, Weights
from .training import Parameters, State, jitted_step


def _network(p: Parameters, name: str, x: jax.Array) -> jax.Array:
    return relu(x @ p[f"{name}0.W"] + p[f"{name}0.b"]) @ p[f"{name}1.W"] + p[f"{name}1.b"]


def _program(model: Generative, weights: Weights, update: Callable, players: list[State], rest: object = ()) -> Program:
    """``update(players, rest, images, noise)`` gives the first two anew, and the loss."""

    def with_noise(carried: tuple, images: jax.Array) -> tuple[tuple, jax.Array]:
        key, *keys = jax.random.split(carried[0], 1 + len(model.draws()))
        noise = {
            name: weights[name] if name in weights else getattr(jax.random, distribution)(own, (len(images), width))
            for own, (name, (distribution, width)) in zip(keys, model.draws().items(), strict=True)
        }
        *new, loss = update(*carried[1:], images, noise)
        return (key, *new), loss

    jitted = jax.jit(with_noise, donate_argnums=0)
    carried = (jax.random.PRNGKey(0), players, jax.device_put(rest))

    def step(images: np.ndarray) -> np.ndarray:
        nonlocal carried
        carried, loss = jitted(carried, images)
        return np.asarray(loss)

    return Program(step, lambda: {name: np.array(value) for state in carried[1] for name, value in state[0].items()})


def _player(
    model: Generative, weights: Weights, rule: Rule, loss: Callable, prefix: str = ""
) -> tuple[Callable, State]:
    """Its ``jit`` is inlined into that of the whole step."""
    return jitted_step(loss, {name: weights[name] for name in model.shapes() if name.startswith(prefix)}, rule)


def gan(model: GAN, weights: Weights, rule: Rule) -> Program:
    def discriminator_loss(d, g, x, noise):
        fake = sigmoid(_network(g, "g", noise))
        return softplus(-_network(d, "d", x)).mean() + softplus(_network(d, "d", fake)).mean()

    def generator_loss(g, d, noise):
        return softplus(-_network(d, "d", sigmoid(_network(g, "g", noise)))).mean()

    train_d, first_d = _player(model, weights, rule, discriminator_loss, "d")
    train_g, first_g = _player(model, weights, rule, generator_loss, "g")

    def update(players, rest, x, noise):
        d, g = players
        d, _ = train_d(d, g[0], x, noise["noise_d"])
        g, loss = train_g(g, d[0], noise["noise_g"])
        return [d, g], rest, loss

    return _program(model, weights, update, [first_d, first_g])


def rbm(model: RBM, weights: Weights, rule: Rule) -> Program:
    def free_energy(p, v):
        return (-(v @ p["visible"]) - softplus(v @ p["W"] + p["hidden"]).sum(1)).mean()

    train, first = _player(model, weights, rule, lambda p, x, visible: free_energy(p, x) - free_energy(p, visible))

    def update(players, chains, x, noise):
        p = players[0][0]
        hidden = jnp.float32(noise["noise_hidden"] < sigmoid(chains @ p["W"] + p["hidden"]))
        visible = jnp.float32(noise["noise_visible"] < sigmoid(hidden @ p["W"].T + p["visible"]))
        state, loss = train(players[0], x, visible)
        return [state], visible, loss

    return _program(model, weights, update, [first], np.zeros((model.batch, model.inputs), "float32"))


def vae(model: VAE, weights: Weights, rule: Rule) -> Program:
    def negative_bound(p, x, noise):
        mean, log_variance = jnp.split(_network(p, "e", x), 2, axis=1)
        logits = _network(p, "d", mean + jnp.exp(log_variance / 2) * noise)
        divergence = (mean**2 + jnp.exp(log_variance) - log_variance - 1).sum(1) / 2
        return ((softplus(logits) - x * logits).sum(1) + divergence).mean()

    train, first = _player(model, weights, rule, negative_bound)

    def update(players, rest, x, noise):
        state, loss = train(players[0], x, noise["noise"])
        return [state], rest, loss

    return _program(model, weights, update, [first])
