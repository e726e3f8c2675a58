"""What kinds of brick have in common: initialisers and seeds, random numbers, or an input and an output size."""

from __future__ import annotations

import copy
import itertools
import zlib
from collections import defaultdict
from typing import Any, TypeVar

import numpy as np

from bricks.config import config
from bricks.graph import RandomStreams

from .brick import Brick
from .initializers import Constant, Glorot

B = TypeVar("B", bound=Brick)
_streams_used: defaultdict[int, itertools.count[int]] = defaultdict(itertools.count)


def _mixed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


def _checked_seed(seed: int | None) -> int | None:
    if seed is not None and not (isinstance(seed, int | np.integer) and 0 <= seed < 2**32):
        raise ValueError(f"A seed is a whole number from 0 to 2**32 - 1, not {seed!r}.")
    return seed


class _Initializer:
    """An attribute that is a brick's own initialiser, or else its nearest ancestor's, or else its class's default."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, brick: Brick | None, owner: type | None = None) -> Any:
        if brick is None:
            return self
        lineage = brick.get_unique_path() if "auxiliary_variables" in vars(brick) else [brick]
        given = (vars(ancestor).get(self.name) for ancestor in reversed(lineage))
        return next((value for value in given if value is not None), getattr(brick, f"default_{self.name}"))

    def __set__(self, brick: Brick, value: Any) -> None:
        if value is not None and (isinstance(value, type) or not hasattr(value, "initialize")):
            raise TypeError(f"{self.name} takes an initialiser such as Constant(0) or Glorot(), not {value!r}.")
        vars(brick)[self.name] = value


class Initializable(Brick):
    """A brick that initialises its parameters with ``weights_init`` and ``biases_init``, drawing from ``rng``.

    A brick that is given no initialiser or seed uses that of its nearest ancestor. Failing that, weights are
    ``Glorot()`` and biases zero, and the outermost brick gets the next stream of ``config.seed``.
    """

    has_bias = True
    use_bias = True
    default_weights_init: Any = Glorot()
    default_biases_init: Any = Constant(0)
    weights_init, biases_init = _Initializer(), _Initializer()
    _seed: int | None = None
    _rng: Any = None

    def __init__(
        self,
        weights_init: Any = None,
        biases_init: Any = None,
        use_bias: bool | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not self.has_bias and (biases_init is not None or use_bias):
            raise ValueError(f"{type(self).__name__} has no biases. Leave out biases_init and use_bias.")
        given = {"weights_init": weights_init, "biases_init": biases_init, "use_bias": use_bias, "seed": seed}
        for name, value in given.items():
            if value is not None:
                setattr(self, name, value)

    @property
    def seed(self) -> int | None:
        """The seed that this brick was given. Setting it restarts ``rng``."""
        return self._seed

    @seed.setter
    def seed(self, seed: int | None) -> None:
        self._seed, self._rng = _checked_seed(seed), None if seed is None else np.random.RandomState(seed)

    @property
    def rng(self) -> Any:
        """The ``numpy.random.RandomState`` for this brick's initialisers."""
        lineage = [brick for brick in self.get_unique_path() if isinstance(brick, Initializable)]
        source = next((brick for brick in reversed(lineage) if brick._rng is not None), lineage[0])
        if source._rng is None:
            source._rng = np.random.RandomState(_mixed(config.seed, next(_streams_used[config.seed])))
        return source._rng

    @rng.setter
    def rng(self, rng: Any) -> None:
        self._rng = rng

    def push_use_bias(self, child: Brick) -> None:
        """Pass ``use_bias`` on to a child, if this brick was given one."""
        if "use_bias" in vars(self):
            child.use_bias = self.use_bias  # type: ignore[attr-defined]


class Random(Brick):
    """A brick whose applications draw from ``random_streams``. Without a ``random_seed``, no two bricks draw alike.

    ``theano_seed`` and ``theano_rng`` are other names for the same two.

    >>> first, second = Random(random_seed=0), Random(random_seed=0)
    >>> bool(first.random_streams.uniform(()).eval() == second.random_streams.uniform(()).eval())
    True
    """

    _random_seed: int | None = None
    _random_streams: RandomStreams | None = None

    def __init__(self, random_seed: int | None = None, *, theano_seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.random_seed = theano_seed if random_seed is None else random_seed

    @property
    def random_seed(self) -> int | None:
        """Setting it restarts the draws, also in the graphs that this brick has built already."""
        return self._random_seed

    @random_seed.setter
    def random_seed(self, seed: int | None) -> None:
        self._random_seed = _checked_seed(seed)
        if self._random_streams is not None:
            self._random_streams.seed(seed)

    @property
    def random_streams(self) -> RandomStreams:
        if self._random_streams is None:
            self._random_streams = RandomStreams(self.random_seed)
        return self._random_streams

    @random_streams.setter
    def random_streams(self, streams: RandomStreams) -> None:
        self._random_streams = streams

    theano_seed, theano_rng = random_seed, random_streams


def replicate(prototype: B, name: str) -> B:
    """A copy of a brick, with no parents. Copies with different names draw different random values."""
    if not isinstance(prototype, Brick):
        raise TypeError(f"A prototype is a brick such as Linear(use_bias=False), not {prototype!r}.")
    replica = copy.deepcopy(prototype, {id(prototype.parents): []})
    replica.name = name

    def varied(seed: int | None) -> int | None:
        return None if seed is None else _mixed(seed, zlib.crc32(name.encode()))

    for brick in replica.walk():
        if isinstance(brick, Initializable):
            brick.seed = varied(brick.seed)
        if isinstance(brick, Random):
            brick.random_seed = varied(brick.random_seed)
    return replica


class Feedforward(Brick):
    """A brick with one input of size ``input_dim`` and one output of size ``output_dim``, which a parent may set."""

    input_dim: Any
    output_dim: Any

    def get_dim(self, name: str) -> Any:
        if name in ("input_", "output"):
            return self.input_dim if name == "input_" else self.output_dim
        return super().get_dim(name)


class Activation(Brick):
    """A brick whose ``apply`` treats each element alone, so that it needs no sizes."""
