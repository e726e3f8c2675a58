"""Recurrent networks that read their own outputs: the cost of given sequences, and new ones."""

from __future__ import annotations

from typing import Any

from bricks import tensor as T
from bricks.core import ApplicationCall, Brick, Initializable, application
from bricks.graph import ShapeError, Variable

from .attention_recurrent import AttentionRecurrent, FakeAttentionRecurrent
from .masks import expect_mask
from .parallel import Fork
from .recurrence import OPTIONS, Names, pick, recurrent, reject_unknown, require_cell

_COST_OPTIONS = ["truncate_gradient", "checkpoint_every", "carry"]


class BaseSequenceGenerator(Initializable):
    """A ``readout``, a ``transition`` such as ``AttentionRecurrent``, and a ``fork`` from feedback to its inputs.

    Each step takes glimpses with the previous states; reads out from those states, the glimpses, the contexts and the
    previous output's feedback; emits an output; and computes the next states from its feedback and the glimpses.
    """

    inferred_from_input = None

    def __init__(self, readout: Any, transition: Any, fork: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.readout, self.transition, self.fork = readout, transition, fork
        self.children[:0] = [readout, fork, transition]

    @property
    def _state_names(self) -> list[str]:
        return list(self.transition.compute_states.outputs)

    @property
    def _glimpse_names(self) -> list[str]:
        return list(self.transition.take_glimpses.outputs)

    @property
    def _context_names(self) -> list[str]:
        return Names.of(self.transition.apply).contexts

    @property
    def _transition_names(self) -> list[str]:
        return [*self._state_names, *self._glimpse_names, *self._context_names]

    def get_dim(self, name: str) -> Any:
        return (self.transition if name in self._transition_names else self.readout).get_dim(name)

    def _push_allocation_config(self) -> None:
        sources = [*self._transition_names, "feedback"]
        if unknown := [name for name in self.readout.source_names if name not in sources]:
            raise ValueError(self.explain(f"The readout cannot have the source {unknown[0]!r}.", f"Use {sources}."))
        self.transition.push_allocation_config()
        self.readout.source_dims = self.get_dims(self.readout.source_names)
        self.readout.push_allocation_config()
        if (feedback_dim := self.readout.get_dim("feedback")) == 0:
            remedy = "Give the Readout feedback_brick=LookupFeedback(num_outputs, feedback_dim)."
            raise ValueError(self.explain("The feedback must be vectors, but the outputs are tokens.", remedy))
        self.fork.input_dim, self.fork.output_dims = feedback_dim, self.transition.get_dims(self.fork.apply.outputs)

    @application
    def cost(
        self, application_call: ApplicationCall, outputs: Variable, mask: Variable | None = None, **kwargs: Any
    ) -> Variable:
        """The mean cost of a whole sequence. The auxiliary variable ``per_sequence_element`` is that of one step."""
        costs = self.cost_matrix(outputs, mask, **kwargs)
        per_step = costs.mean() if mask is None else costs.sum() / T.maximum(T.sum(mask), 1)
        application_call.add_auxiliary_variable(per_step, name="per_sequence_element")
        return costs.sum(axis=0).mean()

    @application
    def cost_matrix(
        self, application_call: ApplicationCall, outputs: Variable, mask: Variable | None = None, **kwargs: Any
    ) -> Variable:
        """The cost of each of the ``outputs`` given those before it: (time, batch), and 0 where ``mask`` is.

        The keywords are contexts, initial states, ``carry``, ``truncate_gradient`` and ``checkpoint_every``. The states
        and glimpses that each output was predicted from are auxiliary variables, as is each ``NAME_final_value``.
        """
        reject_unknown(self, kwargs, ["mask", *self._transition_names, *_COST_OPTIONS])
        outputs = T.as_tensor_variable(outputs)
        if outputs.ndim < 2:
            raise ShapeError(self.explain(f"'outputs' has {outputs.ndim} axes, but must start with (time, batch)."))
        mask = None if mask is None else expect_mask(mask, "mask", outputs)
        masks = pick({"mask": mask}, Names.of(self.transition.apply).sequences)
        first = self.readout.feedback(self.readout.initial_outputs(outputs.shape[1]))
        feedback = self.readout.feedback(outputs)
        arguments = masks | kwargs | {"return_initial_states": True, "as_dict": True}
        if kwargs.get("checkpoint_every") is not None:
            results = self.low_memory_costs(outputs, feedback=first.astype(feedback.dtype), **arguments)
            sources, costs = self._sources(results), results["costs"]
        else:
            if kwargs.get("carry") is not None and "feedback" in self.readout.source_names:
                first, keep = kwargs["carry"].hold(f"{self.path}.feedback", first)
                application_call.updates |= keep(feedback[-1])
            results = self.transition.apply(**self.fork.apply(feedback, as_dict=True), **arguments)
            sources, previous = self._sources(results), T.concatenate([first[None], feedback])[:-1]
            readouts = self.readout.readout(feedback=previous, **sources, **pick(kwargs, self._context_names))
            costs = self.readout.cost(readouts, outputs)
        if costs.ndim != 2:
            problem = f"The readout's cost has {costs.ndim} axes, but must be (time, batch)."
            raise ShapeError(self.explain(problem, "Sum it over the features."))

        for name, x in sources.items():
            application_call.add_auxiliary_variable(x, name=name)
            application_call.add_auxiliary_variable(results[name][-1], name=f"{name}_final_value")
        return costs if mask is None else T.scale(mask.astype(costs.dtype), costs)

    def _sources(self, results: dict[str, Variable]) -> dict[str, Variable]:
        """What each output is predicted from, given stacks that begin with their initial values."""
        states = {name: results[name][:-1] for name in self._state_names}
        return states | {name: results[name][1:] for name in self._glimpse_names}

    @recurrent
    def low_memory_costs(self, outputs: Variable, feedback: Variable, **kwargs: Any) -> list[Variable]:
        """The transition with the feedback and the readout in its step, so that checkpoints spare their memory too."""
        following = self.readout.feedback(outputs)
        inputs = self.fork.apply(following, as_dict=True)
        results = self.transition.apply(iterate=False, as_dict=True, **inputs, **kwargs)
        sources = pick(kwargs, [*self._state_names, *self._context_names]) | pick(results, self._glimpse_names)
        costs = self.readout.cost(self.readout.readout(feedback=feedback, **sources), outputs)
        return [*(results[name] for name in (*self._state_names, *self._glimpse_names)), following, costs]

    @low_memory_costs.property("sequences")
    def low_memory_costs_sequences(self) -> list[str]:
        return ["outputs", "mask"]

    @low_memory_costs.property("states")
    def low_memory_costs_states(self) -> list[str]:
        return [*self._state_names, *self._glimpse_names, "feedback"]

    @low_memory_costs.property("outputs")
    def low_memory_costs_outputs(self) -> list[str]:
        return [*self.low_memory_costs.states, "costs"]

    @recurrent
    def generate(self, outputs: Variable, **kwargs: Any) -> list[Variable]:
        """Draw ``n_steps`` outputs for each of ``batch_size`` sequences. Returns states, outputs, glimpses and costs.

        The keywords are contexts and initial states. Where ``outputs`` is given, it is the output before the first.
        """
        reject_unknown(self, kwargs, [*self._transition_names, "outputs", "iterate", *OPTIONS])
        given = pick(kwargs, [*self._state_names, *self._context_names])
        glimpses = self.transition.take_glimpses(as_dict=True, **pick(kwargs, self._transition_names))
        readouts = self.readout.readout(feedback=self.readout.feedback(outputs), **given, **glimpses)
        emitted = self.readout.emit(readouts)
        inputs = self.fork.apply(self.readout.feedback(emitted), as_dict=True)
        states = self.transition.compute_states(as_list=True, **inputs, **given, **glimpses)
        return [*states, emitted, *glimpses.values(), self.readout.cost(readouts, emitted)]

    @generate.property("contexts")
    def generate_contexts(self) -> list[str]:
        return self._context_names

    @generate.property("sequences")
    def generate_sequences(self) -> list[str]:
        return []

    @generate.property("states")
    def generate_states(self) -> list[str]:
        return [*self._state_names, "outputs", *self._glimpse_names]

    @generate.property("outputs")
    def generate_outputs(self) -> list[str]:
        return [*self.generate.states, "costs"]

    @application
    def initial_states(self, batch_size: Any, *args: Any, **kwargs: Any) -> list[Variable]:
        states = self.transition.initial_states(batch_size, *args, as_dict=True, **kwargs)
        states["outputs"] = self.readout.initial_outputs(batch_size)
        return [states[name] for name in self.generate.states]

    @initial_states.property("outputs")
    def initial_states_outputs(self) -> list[str]:
        return self.generate.states


class SequenceGenerator(BaseSequenceGenerator):
    """A generator around any recurrent ``transition``, with or without ``attention``.

    >>> from bricks.nn import LSTM, LookupFeedback, Readout, SoftmaxEmitter
    >>> readout = Readout(SoftmaxEmitter(), LookupFeedback(26, 8), source_names=["states"], readout_dim=26)
    >>> generator = SequenceGenerator(readout, LSTM(16))
    >>> generator.initialize()
    >>> cost = generator.cost(T.lmatrix("letters"), T.matrix("mask"))
    >>> generator.generate(n_steps=10, batch_size=3, as_dict=True)["outputs"].eval().shape
    (10, 3)
    """

    def __init__(
        self, readout: Any, transition: Brick, attention: Any = None, add_contexts: bool = True, **kwargs: Any
    ) -> None:
        fork = kwargs.pop("fork", None) or Fork(Names.of(require_cell(transition).apply).inputs)
        if attention is None:
            transition = FakeAttentionRecurrent(transition, name="with_fake_attention")
        else:
            transition = AttentionRecurrent(transition, attention, add_contexts=add_contexts, name="att_trans")
        super().__init__(readout, transition, fork, **kwargs)
