"""Ordinary models, small and large, in training and in inference."""

from dataclasses import replace

from .. import jobs, zoo_models as zoo
from ..cases import Case
from ..contenders import PEERS
from ..targets import faster

# For the geometric mean of the cases' ratios.
MEAN_TARGET = 2

MODELS = {
    "embedding": (zoo.Embedding(128, 64), zoo.Embedding(2048, 128)),
    "tagger": (zoo.Tagger(16, 64), zoo.Tagger(32, 200)),
    "autoencoder": (zoo.Autoencoder(16, 64), zoo.Autoencoder(32, 192)),
    "separable": (zoo.Separable(8, 16), zoo.Separable(32, 32)),
    "unet": (zoo.UNet(2, 8, side=32), zoo.UNet(4, 16, side=64)),
    "graph": (zoo.GraphNet(256, 32), zoo.GraphNet(2048, 64)),
    "mixture": (zoo.Mixture(64, 64), zoo.Mixture(1024, 512)),
    "residual": (zoo.Residual(32, 32), zoo.Residual(128, 128)),
    "hessian": (zoo.Curvature(32, 64), zoo.Curvature(512, 512)),
    "float64": (zoo.Regression(64, 64), zoo.Regression(1024, 512)),
}

CASES = [
    Case(f"zoo-{name}{size}{mode}", jobs.step, replace(model, inference=bool(mode)), faster(1), PEERS)
    for name, models in MODELS.items()
    for size, model in zip(("", "-large"), models, strict=True)
    for mode in ("", "-inference")
]
