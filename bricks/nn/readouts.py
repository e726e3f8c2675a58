"""The output side of a generator: from states to readouts, from readouts to outputs, and from outputs to feedback."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from bricks import tensor as T
from bricks.core import Brick, Initializable, Random, application, lazy
from bricks.graph import Variable

from .linear import Bias
from .lookup import LookupTable
from .parallel import Merge
from .softmax import NDimensionalSoftmax


class AbstractEmitter(Brick):
    """Turns readouts into outputs. Its ``Readout`` sets ``readout_dim``.

    A subclass defines the applications ``emit(readouts)``, ``cost(readouts, outputs)`` and
    ``initial_outputs(batch_size)``, and ``get_dim("outputs")``. ``cost`` gives one number for each readout vector,
    whatever axes come before it.
    """

    readout_dim: Any = None


class TrivialEmitter(AbstractEmitter):
    """The outputs are the readouts, and cost nothing. To train with it, override ``cost``."""

    @lazy(allocation=["readout_dim"])
    def __init__(self, readout_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.readout_dim = readout_dim

    def get_dim(self, name: str) -> Any:
        return self.readout_dim if name == "outputs" else super().get_dim(name)

    @application
    def emit(self, readouts: Variable) -> Variable:
        return readouts

    @application
    def cost(self, readouts: Variable, outputs: Variable) -> Variable:
        return T.zeros(readouts.shape[:-1], readouts.dtype)

    @application
    def initial_outputs(self, batch_size: Any) -> Variable:
        return T.zeros([batch_size, self.readout_dim])


class SoftmaxEmitter(AbstractEmitter, Initializable, Random):
    """Draws tokens from the softmax of the readouts. A token's cost is minus the logarithm of its probability.

    ``initial_output`` is the token before the first, for readouts that have ``"feedback"`` among their sources.
    """

    def __init__(self, initial_output: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.initial_output, self.softmax = initial_output, NDimensionalSoftmax()
        self.children.append(self.softmax)

    def get_dim(self, name: str) -> Any:
        return 0 if name == "outputs" else super().get_dim(name)

    @application
    def probs(self, readouts: Variable) -> Variable:
        """The probabilities behind ``emit``, ``cost`` and beam search. Override it to add a temperature, say."""
        return self.softmax.apply(readouts)

    @application
    def emit(self, readouts: Variable) -> Variable:
        return self.random_streams.categorical(self.probs(readouts))

    @application
    def cost(self, readouts: Variable, outputs: Variable) -> Variable:
        return T.categorical_crossentropy(self.probs(readouts), outputs)

    @application
    def initial_outputs(self, batch_size: Any) -> Variable:
        return T.full([batch_size], self.initial_output, "int64")


class AbstractFeedback(Brick):
    """Turns outputs into vectors. A subclass defines the application ``feedback(outputs)`` and its ``get_dim``."""

    output_dim: Any = None


class TrivialFeedback(AbstractFeedback):
    """The feedback is the outputs."""

    @lazy(allocation=["output_dim"])
    def __init__(self, output_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.output_dim = output_dim

    def get_dim(self, name: str) -> Any:
        return self.output_dim if name == "feedback" else super().get_dim(name)

    @application(outputs=["feedback"])
    def feedback(self, outputs: Variable) -> Variable:
        return outputs


class LookupFeedback(AbstractFeedback, Initializable):
    """The feedback is a learned vector of ``feedback_dim`` features for each of ``num_outputs`` tokens."""

    @lazy(allocation=["num_outputs", "feedback_dim"])
    def __init__(self, num_outputs: int, feedback_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_outputs, self.feedback_dim, self.lookup = num_outputs, feedback_dim, LookupTable()
        self.children.append(self.lookup)

    def _push_allocation_config(self) -> None:
        self.lookup.length, self.lookup.dim = self.num_outputs, self.feedback_dim

    def get_dim(self, name: str) -> Any:
        if name != "feedback":
            return super().get_dim(name)
        self._require(["feedback_dim"])
        return self.feedback_dim

    @application(outputs=["feedback"])
    def feedback(self, outputs: Variable) -> Variable:
        return self.lookup.apply(outputs)


class AbstractReadout(Initializable):
    """What a generator needs of its output side. The generator sets ``source_dims``, one for each of ``source_names``.

    A subclass defines the applications ``readout(**sources)``, ``emit(readouts)``, ``cost(readouts, outputs)``,
    ``initial_outputs(batch_size)`` and ``feedback(outputs)``, and ``get_dim`` for ``"outputs"`` and ``"feedback"``.
    """

    source_dims: Any = None

    @lazy(allocation=["source_names", "readout_dim"])
    def __init__(self, source_names: Iterable[str], readout_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if isinstance(source_names, str):
            raise TypeError(f"source_names is a list of names. Write source_names=[{source_names!r}].")
        self.source_names: Any = None if source_names is None else list(source_names)
        self.readout_dim = readout_dim


class Readout(AbstractReadout):
    """Computes ``post_merge(merge(sources))``, and leaves the rest to an ``emitter`` and a ``feedback_brick``.

    ``source_names`` may list states, glimpses, contexts and ``"feedback"``. By default ``merge`` sums linear maps, or
    copies of ``merge_prototype``, to ``merged_dim = readout_dim`` features; ``post_merge`` adds a bias; and the emitter
    and feedback are the trivial ones.
    """

    def __init__(
        self,
        emitter: Any = None,
        feedback_brick: Any = None,
        merge: Any = None,
        merge_prototype: Brick | None = None,
        post_merge: Any = None,
        merged_dim: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not self.source_names:
            raise TypeError("Readout needs source_names, such as source_names=['states'].")
        if post_merge is None and merged_dim not in (None, self.readout_dim):
            raise ValueError("A merged_dim other than readout_dim needs a post_merge brick to map one to the other.")
        self.emitter, self.feedback_brick = emitter or TrivialEmitter(), feedback_brick or TrivialFeedback()
        self.merge = merge or Merge(self.source_names, prototype=merge_prototype)
        self.post_merge, self.merged_dim = post_merge or Bias(), merged_dim
        self.children[:0] = [self.emitter, self.feedback_brick, self.merge, self.post_merge]

    def _push_allocation_config(self) -> None:
        self._require(["readout_dim", "source_dims"])
        self._size_outputs()
        merged_dim = self.readout_dim if self.merged_dim is None else self.merged_dim
        self.merge.input_dims, self.merge.output_dim = self.source_dims, merged_dim
        self.post_merge.input_dim, self.post_merge.output_dim = merged_dim, self.readout_dim

    def _size_outputs(self) -> None:
        """These sizes need no ``source_dims``, which may themselves depend on the size of the feedback."""
        self._require(["readout_dim"])
        self.emitter.readout_dim = self.readout_dim
        self.feedback_brick.output_dim = self.emitter.get_dim("outputs")

    def get_dim(self, name: str) -> Any:
        if name not in ("outputs", "feedback"):
            return self.readout_dim if name == "readouts" else super().get_dim(name)
        if not self.allocation_config_pushed:
            self._size_outputs()
        return (self.emitter if name == "outputs" else self.feedback_brick).get_dim(name)

    @application
    def readout(self, **kwargs: Any) -> Variable:
        if missing := [name for name in self.merge.input_names if kwargs.get(name) is None]:
            raise TypeError(self.explain(f"The source {missing[0]!r} is missing."))
        return self.post_merge.apply(self.merge.apply(**{name: kwargs[name] for name in self.merge.input_names}))

    @application
    def emit(self, readouts: Variable) -> Variable:
        return self.emitter.emit(readouts)

    @application
    def cost(self, readouts: Variable, outputs: Variable) -> Variable:
        return self.emitter.cost(readouts, outputs)

    @application
    def initial_outputs(self, batch_size: Any) -> Variable:
        return self.emitter.initial_outputs(batch_size)

    @application(outputs=["feedback"])
    def feedback(self, outputs: Variable) -> Variable:
        return self.feedback_brick.feedback(outputs)
