"""What surrounds the step: the call."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np


def product(a: np.ndarray, b: np.ndarray) -> Callable[[], object]:
    multiply, operands = jax.jit(jnp.dot), jax.device_put((a, b))
    return lambda: multiply(*operands).block_until_ready()


def identity(value: np.ndarray) -> Callable[[], object]:
    return partial(jax.jit(lambda x: x), jax.device_put(value))
