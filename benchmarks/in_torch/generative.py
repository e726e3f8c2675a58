"""A GAN, an RBM and a variational autoencoder."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from ..generative_models import GAN, RBM, VAE, Generative
from ..models import Program, Rule, Weights
from .training import Parameters, as_parameters, maybe_compiled, trainer


def _start(model: Generative, weights: Weights) -> tuple[Parameters, Callable[[str], torch.Tensor]]:
    given = {name: torch.from_numpy(weights[name]) for name in model.draws() if name in weights}
    draws = {
        name: ({"normal": torch.randn, "uniform": torch.rand}[kind], n) for name, (kind, n) in model.draws().items()
    }

    def noise(name: str) -> torch.Tensor:
        draw, width = draws[name]
        return given[name] if given else draw(model.batch, width)

    return as_parameters({name: weights[name] for name in model.shapes()}), noise


def _network(p: Parameters, name: str, x: torch.Tensor) -> torch.Tensor:
    hidden = torch.addmm(p[f"{name}0.b"], x, p[f"{name}0.W"]).relu()
    return torch.addmm(p[f"{name}1.b"], hidden, p[f"{name}1.W"])


def gan(model: GAN, weights: Weights, rule: Rule) -> Program:
    p, noise = _start(model, weights)
    d, g = ({name: value for name, value in p.items() if name[0] == side} for side in "dg")
    fixed = {name: value.detach() for name, value in p.items()}  # The same memory, without gradients.

    def discriminator_loss(d, x):
        logits = _network(d, "d", torch.cat([x, _network(fixed, "g", noise("noise_d")).sigmoid()]))
        return softplus(-logits[: len(x)]).mean() + softplus(logits[len(x) :]).mean()

    def generator_loss(g):
        return softplus(-_network(fixed, "d", _network(g, "g", noise("noise_g")).sigmoid())).mean()

    first = trainer(maybe_compiled(discriminator_loss), d, rule)
    second = trainer(maybe_compiled(generator_loss), g, rule)

    def step(images: np.ndarray) -> float:
        first.step(images)
        return second.step()

    return Program(step, lambda: first.weights() | second.weights())


def rbm(model: RBM, weights: Weights, rule: Rule) -> Program:
    p, noise = _start(model, weights)
    chains = torch.zeros(model.batch, model.inputs)

    def loss(p, x):
        with torch.no_grad():
            hidden = (noise("noise_hidden") < torch.addmm(p["hidden"], chains, p["W"]).sigmoid()).float()
            chains.copy_(noise("noise_visible") < torch.addmm(p["visible"], hidden, p["W"].T).sigmoid())
        both = torch.cat([x, chains])
        energies = -(both @ p["visible"]) - softplus(torch.addmm(p["hidden"], both, p["W"])).sum(1)
        return energies[: len(x)].mean() - energies[len(x) :].mean()

    return trainer(maybe_compiled(loss), p, rule)


def vae(model: VAE, weights: Weights, rule: Rule) -> Program:
    p, noise = _start(model, weights)

    def loss(p, x):
        mean, log_variance = _network(p, "e", x).chunk(2, dim=1)
        logits = _network(p, "d", mean + (log_variance / 2).exp() * noise("noise"))
        divergence = (mean**2 + log_variance.exp() - log_variance - 1).sum() / 2
        return (binary_cross_entropy_with_logits(logits, x, reduction="sum") + divergence) / len(x)

    return trainer(maybe_compiled(loss), p, rule)
