"""The product that helps to measure the machine's peak."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import torch


def product(a: np.ndarray, b: np.ndarray) -> Callable[[], object]:
    return partial(torch.mm, torch.tensor(a), torch.tensor(b), out=torch.empty(a.shape))
