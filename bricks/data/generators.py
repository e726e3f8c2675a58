"""The random generators that data is drawn with: NumPy's, Python's and, if it is loaded, PyTorch's."""

from __future__ import annotations

import copy
import hashlib
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np

from bricks.config import config
from bricks.serialization import kinds


def as_generator(rng: Any) -> Any:
    """The NumPy generator that an ``rng`` argument stands for."""
    if rng is None or isinstance(rng, Integral):
        return np.random.RandomState(config.seed if rng is None else int(rng))
    if not isinstance(rng, np.random.RandomState | np.random.Generator):
        raise TypeError(f"rng must be a seed, a numpy.random.Generator or a RandomState, not {rng!r}.")
    return rng


def next_seed(rng: Any, purpose: str = "") -> int:
    """The seed of an epoch. ``purpose`` keeps apart the stages that all start from ``config.seed``."""
    drawn = rng.bytes(8)
    return int.from_bytes(hashlib.sha256(purpose.encode() + drawn).digest()[:8] if purpose else drawn, "little")


def get_states(generators: Sequence[Any]) -> list[Any]:
    return [kinds.generator_state(generator) for generator in generators]


def set_states(generators: Sequence[Any], states: Sequence[Any]) -> None:
    # PyTorch's global generator comes last, and is absent until something imports it.
    for generator, (kind, state) in zip(generators, states, strict=False):
        kinds.restored_generator(generator, kind, state)


@contextmanager
def preserved(generators: Sequence[Any]) -> Iterator[None]:
    """Undoes whatever is drawn from these generators inside the block."""
    states = get_states(generators)
    try:
        yield
    finally:
        set_states(generators, states)


def next_number(generator: Any) -> float:
    """What a generator would draw next."""
    if kinds.is_torch_generator(generator):
        with preserved([generator]):
            return sys.modules["torch"].rand((), generator=generator, device=generator.device).item()
    generator = copy.deepcopy(generator)
    return (np.random.Generator(generator) if isinstance(generator, np.random.BitGenerator) else generator).random()


def reseed(generator: Any, text: str) -> None:
    """Put a generator in a state that depends on ``text`` alone."""
    digest = hashlib.sha256(text.encode()).digest()[:16]
    if isinstance(generator, random.Random):
        generator.seed(int.from_bytes(digest, "little"))
    elif isinstance(generator, np.random.RandomState):
        generator.seed(np.frombuffer(digest, "<u4"))
    elif not kinds.is_torch_generator(generator):
        bits = getattr(generator, "bit_generator", generator)
        bits.state = type(bits)(int.from_bytes(digest, "little")).state
    else:
        generator.manual_seed(int.from_bytes(digest[:8], "little"))
