"""Convolutional nets."""

from ..cases import steps
from ..contenders import TORCH
from ..convolutional_models import LeNet, ResNet
from ..targets import faster

CASES = [
    *steps(
        "lenet",
        LeNet(batch=128),
        faster(2.5),
        odd={"size": 33, "channels": 3, "filters": (13, 37), "filter_size": 3, "hidden": 311, "batch": 37},
        batch1={"batch": 1},
        batch512={"batch": 512},
    ),
    *steps("resnet20", ResNet(batch=64), faster(1.1, TORCH)),
]
