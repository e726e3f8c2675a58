"""A GAN, an RBM and a variational autoencoder, through the algorithms that a user would pick."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

import numpy as np

from bricks import RandomStreams, shared, tensor as T
from bricks.algorithms import Alternate
from bricks.graph import Variable

from ..generative_models import GAN, RBM, VAE, Generative
from ..models import Program, Rule, Weights
from .training import Parameters, as_parameters, descent


def _start(model: Generative, weights: Weights) -> tuple[Variable, Parameters, dict[str, Variable]]:
    x, random = T.matrix("images"), RandomStreams(0)
    noise = {
        name: shared(weights[name]) if name in weights else getattr(random, distribution)((x.shape[0], width))
        for name, (distribution, width) in model.draws().items()
    }
    return x, as_parameters({name: weights[name] for name in model.shapes()}), noise


def _network(p: Parameters, name: str) -> Callable[[Variable], Variable]:
    return lambda x: T.relu(x @ p[f"{name}0.W"] + p[f"{name}0.b"]) @ p[f"{name}1.W"] + p[f"{name}1.b"]


def _program(algorithm, loss: Variable, p: Parameters) -> Program:
    losses = deque(maxlen=1)
    algorithm.host_for([loss]).add_observer([loss], losses.append)

    def step(images: np.ndarray) -> np.ndarray:
        algorithm.process_batch({"images": images})
        return losses[0]

    return Program(step, lambda: {name: parameter.get_value() for name, parameter in p.items()})


def gan(model: GAN, weights: Weights, rule: Rule) -> Program:
    x, p, noise = _start(model, weights)
    generate, judge = _network(p, "g"), _network(p, "d")
    losses = {
        "d": T.softplus(-judge(x)).mean() + T.softplus(judge(T.sigmoid(generate(noise["noise_d"])))).mean(),
        "g": T.softplus(-judge(T.sigmoid(generate(noise["noise_g"])))).mean(),
    }
    players = [descent(loss, {k: v for k, v in p.items() if k[0] == side}, rule) for side, loss in losses.items()]
    return _program(Alternate(players), losses["g"], p)


def rbm(model: RBM, weights: Weights, rule: Rule) -> Program:
    x, p, noise = _start(model, weights)

    def free_energy(v: Variable) -> Variable:
        return (-(v @ p["visible"]) - T.softplus(v @ p["W"] + p["hidden"]).sum(axis=1)).mean()

    chains = shared(np.zeros((model.batch, model.inputs), "float32"))
    hidden = (noise["noise_hidden"] < T.sigmoid(chains @ p["W"] + p["hidden"])).astype("float32")
    visible = (noise["noise_visible"] < T.sigmoid(hidden @ p["W"].T + p["visible"])).astype("float32")
    loss = free_energy(x) - free_energy(visible)
    algorithm = descent(loss, p, rule)
    algorithm.add_updates({chains: visible})
    return _program(algorithm, loss, p)


def vae(model: VAE, weights: Weights, rule: Rule) -> Program:
    x, p, noise = _start(model, weights)
    code = _network(p, "e")(x)
    mean, log_variance = code[:, : model.latent], code[:, model.latent :]
    logits = _network(p, "d")(mean + T.exp(log_variance / 2) * noise["noise"])
    divergence = (T.sqr(mean) + T.exp(log_variance) - log_variance - 1).sum(axis=1) / 2
    loss = ((T.softplus(logits) - x * logits).sum(axis=1) + divergence).mean()
    return _program(descent(loss, p, rule), loss, p)
