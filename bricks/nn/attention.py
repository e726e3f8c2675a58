"""Attention mechanisms, which take glimpses of a sequence in the light of a recurrent brick's states."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from bricks import tensor as T
from bricks.core import Brick, Initializable, application, lazy
from bricks.graph import Variable

from .activations import Tanh
from .linear import Linear, expect_features
from .masks import expect_mask, expect_shape
from .parallel import Parallel
from .recurrence import reject_unknown
from .sequences import FeedforwardSequence

# Its exponential is 0 beside any real energy, yet a row that holds nothing else still has a softmax.
_MASKED_ENERGY = -1e30


class AbstractAttention(Brick):
    """What ``AttentionRecurrent`` needs of a mechanism. The ``attended`` sequence is (time, batch, ``attended_dim``).

    A subclass defines two applications with the same outputs, its glimpses:
    ``take_glimpses(attended, preprocessed_attended=None, attended_mask=None, **states)`` and
    ``initial_glimpses(batch_size, attended)``. The first also gets those of the previous step's glimpses that its
    ``inputs`` list.
    """

    inferred_from_input = None

    @lazy(allocation=["state_names", "state_dims", "attended_dim"])
    def __init__(self, state_names: Iterable[str], state_dims: Any, attended_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if isinstance(state_names, str):
            raise TypeError(f"state_names is a list of names. Write state_names=[{state_names!r}].")
        self.state_names: Any = None if state_names is None else list(state_names)
        self.state_dims, self.attended_dim = state_dims, attended_dim

    @application(inputs=["attended"], outputs=["preprocessed_attended"])
    def preprocess(self, attended: Variable) -> Variable:
        """The part of the work that is the same for every glimpse."""
        return attended

    def get_dim(self, name: str) -> Any:
        if name in ("attended", "preprocessed_attended"):
            return self.attended_dim
        return 0 if name == "attended_mask" else super().get_dim(name)


class GenericSequenceAttention(AbstractAttention):
    """The common part of mechanisms that give each position an energy, and average the sequence by their softmax."""

    @application
    def compute_weights(self, energies: Variable, attended_mask: Variable | None) -> Variable:
        """From energies to weights, both (time, batch). An example that is masked throughout gets zeros."""
        if attended_mask is None:
            return T.softmax(energies, axis=0)
        mask = expect_mask(attended_mask, "attended_mask", energies)
        if mask.dtype == "bool":
            return T.switch(mask, T.softmax(T.switch(mask, energies, _MASKED_ENERGY), axis=0), 0)
        # A mask between 0 and 1 scales the exponentials.
        offsets = T.switch(mask, T.log(mask.astype(energies.dtype)), _MASKED_ENERGY)
        return T.switch(mask, T.softmax(energies + offsets, axis=0), 0)

    @application
    def compute_weighted_averages(self, weights: Variable, attended: Variable) -> Variable:
        return (weights[:, :, None] * attended).sum(axis=0)


class _Score(Linear):
    """A ``Linear`` to one feature, as a product and a sum, which fuse with the operations before them."""

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        output = (expect_features(input_, self.input_dim) * self.W[:, 0]).sum(axis=-1, keepdims=True)
        return output + self.b if self.use_bias else output


class ShallowEnergyComputer(FeedforwardSequence, Initializable):
    """``tanh``, and then a weighted sum of the features."""

    def __init__(self, use_bias: bool = False, **kwargs: Any) -> None:
        super().__init__([Tanh(), _Score(output_dim=1, use_bias=use_bias, name="linear")], **kwargs)

    def _push_allocation_config(self) -> None:
        if self.output_dim != 1:
            raise ValueError(self.explain(f"An energy is one number, so output_dim cannot be {self.output_dim}."))


class SequenceContentAttention(GenericSequenceAttention, Initializable):
    """Additive attention: each position is compared with the states in a space of ``match_dim`` features.

    The glimpses are ``weighted_averages`` (batch, ``attended_dim``) and ``weights`` (batch, time).
    ``state_transformer`` is the prototype that projects each state, ``attended_transformer`` projects the sequence,
    and ``energy_computer`` maps their sum to one feature.
    """

    @lazy(allocation=["match_dim"])
    def __init__(
        self,
        match_dim: int,
        state_transformer: Brick | None = None,
        attended_transformer: Brick | None = None,
        energy_computer: Brick | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not self.state_names:
            raise TypeError("SequenceContentAttention needs state_names, such as state_names=['states'].")
        self.match_dim, self.state_transformer = match_dim, state_transformer or Linear(use_bias=False)
        self.state_transformers = Parallel(self.state_names, prototype=self.state_transformer, name="state_trans")
        self.attended_transformer: Any = attended_transformer or Linear(name="preprocess")
        self.energy_computer: Any = energy_computer or ShallowEnergyComputer(name="energy_comp")
        self.children[:0] = [self.state_transformers, self.attended_transformer, self.energy_computer]

    def _push_allocation_config(self) -> None:
        self._require(self.allocation_args)
        self.state_transformers.input_dims = self.state_dims
        self.state_transformers.output_dims = [self.match_dim] * len(self.state_names)
        self.attended_transformer.input_dim, self.attended_transformer.output_dim = self.attended_dim, self.match_dim
        self.energy_computer.input_dim, self.energy_computer.output_dim = self.match_dim, 1

    def get_dim(self, name: str) -> Any:
        dims = {"weighted_averages": self.attended_dim, "weights": 0, "preprocessed_attended": self.match_dim}
        return dims[name] if name in dims else super().get_dim(name)

    def _checked(self, attended: Variable, batch_size: Any) -> Variable:
        attended = T.as_tensor_variable(attended)
        shape = [*attended.shape[:1], batch_size, self.attended_dim]
        return expect_shape(attended, "attended", shape, "(time, batch, attended_dim)")

    @application(inputs=["attended"], outputs=["preprocessed_attended"])
    def preprocess(self, attended: Variable) -> Variable:
        return self.attended_transformer.apply(attended)

    @application
    def compute_energies(
        self, attended: Variable, preprocessed_attended: Variable | None, states: dict[str, Variable]
    ) -> Variable:
        """How well each position matches the states: (time, batch)."""
        if preprocessed_attended is None:
            preprocessed_attended = self.preprocess(attended)
        first, *others = self.state_transformers.apply(as_list=True, **states)
        return self.energy_computer.apply(preprocessed_attended + sum(others, first)).squeeze(-1)

    @application(outputs=["weighted_averages", "weights"])
    def take_glimpses(
        self,
        attended: Variable,
        preprocessed_attended: Variable | None = None,
        attended_mask: Variable | None = None,
        **states: Variable,
    ) -> tuple[Variable, Variable]:
        reject_unknown(self, states, self.take_glimpses.inputs)
        for state in states.values():
            attended = self._checked(attended, T.shape(state)[0])
        weights = self.compute_weights(self.compute_energies(attended, preprocessed_attended, states), attended_mask)
        return self.compute_weighted_averages(weights, attended), weights.T

    @take_glimpses.property("inputs")
    def take_glimpses_inputs(self) -> list[str]:
        return ["attended", "preprocessed_attended", "attended_mask", *self.state_names]

    @application(outputs=["weighted_averages", "weights"])
    def initial_glimpses(self, batch_size: Any, attended: Variable) -> list[Variable]:
        attended = self._checked(attended, batch_size)
        return [T.zeros([batch_size, size], attended.dtype) for size in (self.attended_dim, attended.shape[0])]
