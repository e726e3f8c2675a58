"""A GAN, an RBM and a variational autoencoder. Batches are ``(images,)``, of zeros and ones.

Each framework draws its own random numbers inside the step. To compare them, the weights bring the draws instead,
under names that ``draws`` gives.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

from .models import Batch, Model, Rule, Shapes, Weights, generator


def _layers(name: str, *dims: int) -> Shapes:
    shapes: Shapes = {}
    for i in range(len(dims) - 1):
        shapes |= {f"{name}{i}.W": dims[i : i + 2], f"{name}{i}.b": (dims[i + 1],)}
    return shapes


@dataclass(frozen=True)
class Generative(Model):
    family = "generative"

    rule: str
    inputs: int = 784
    hidden: int = 256
    batch: int = 64

    @abstractmethod
    def draws(self) -> dict[str, tuple[str, int]]:
        """The distribution and the width of each matrix of random numbers."""

    def batches(self) -> list[Batch]:
        return [((generator("images").random((self.batch, self.inputs)) < 0.3).astype("float32"),)]

    def check_start(self) -> tuple[Weights, Rule]:
        weights, rule = super().check_start()
        for name, (distribution, width) in self.draws().items():
            weights[name] = getattr(generator(name), distribution)(size=(self.batch, width)).astype("float32")
        return weights, rule


@dataclass(frozen=True)
class GAN(Generative):
    """A step of the discriminator, and then one of the generator, each with new noise. Both have one ReLU layer."""

    builder = "gan"
    latent: int = 100

    def shapes(self) -> Shapes:
        return _layers("g", self.latent, self.hidden, self.inputs) | _layers("d", self.inputs, self.hidden, 1)

    def draws(self) -> dict[str, tuple[str, int]]:
        return {"noise_d": ("normal", self.latent), "noise_g": ("normal", self.latent)}

    def flop(self) -> float:
        return 2 * self.batch * self.hidden * (10 * self.inputs + 3 * self.latent + 8)


@dataclass(frozen=True)
class RBM(Generative):
    """Persistent contrastive divergence with one Gibbs step. The loss is the gap in free energy."""

    builder = "rbm"

    def shapes(self) -> Shapes:
        return {"W": (self.inputs, self.hidden), "visible": (self.inputs,), "hidden": (self.hidden,)}

    def draws(self) -> dict[str, tuple[str, int]]:
        return {"noise_hidden": ("uniform", self.hidden), "noise_visible": ("uniform", self.inputs)}

    def flop(self) -> float:
        return 2 * self.batch * self.hidden * 6 * self.inputs


@dataclass(frozen=True)
class VAE(Generative):
    """The encoder and the decoder each have one ReLU layer. The loss is the negative evidence lower bound."""

    builder = "vae"
    latent: int = 32

    def shapes(self) -> Shapes:
        encoder = _layers("e", self.inputs, self.hidden, 2 * self.latent)
        return encoder | _layers("d", self.latent, self.hidden, self.inputs)

    def draws(self) -> dict[str, tuple[str, int]]:
        return {"noise": ("normal", self.latent)}

    def flop(self) -> float:
        return 2 * self.batch * self.hidden * (5 * self.inputs + 9 * self.latent)
