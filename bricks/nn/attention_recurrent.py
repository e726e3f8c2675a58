"""Recurrent bricks whose step has two halves, taking glimpses and computing states, as a generator needs."""

from __future__ import annotations

from typing import Any

from bricks.core import Brick, Initializable, application
from bricks.graph import Variable

from .parallel import Distribute
from .recurrence import OPTIONS, Arguments, BaseRecurrent, Names, pick, recurrent, reject_unknown, require_cell


class AbstractAttentionRecurrent(BaseRecurrent):
    """A recurrent brick with the applications ``take_glimpses`` and ``compute_states``, which ``apply`` alternates."""


class AttentionRecurrent(AbstractAttentionRecurrent, Initializable):
    """A ``transition`` whose inputs also depend on what ``attention`` glimpses with its previous states.

    ``apply`` takes the transition's arguments and the contexts ``attended`` and ``attended_mask``, or whatever
    ``attended_name`` and ``attended_mask_name`` call them. It returns the states and then the glimpses. With
    ``add_contexts=False`` those two are the transition's own first contexts. By default, ``distribute`` adds a linear
    map of the first glimpse to each input.
    """

    def __init__(
        self,
        transition: Brick,
        attention: Any,
        distribute: Any = None,
        add_contexts: bool = True,
        attended_name: str | None = None,
        attended_mask_name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.transition, self.attention, self.add_contexts = require_cell(transition), attention, add_contexts
        self._own = own = Names.of(self.transition.apply)
        if unknown := [name for name in attention.state_names if name not in own.states]:
            raise ValueError(f"The attention reads {unknown}, but the states of {transition.name} are {own.states}.")
        if not add_contexts and len(own.contexts) < 2 and not (attended_name and attended_mask_name):
            raise ValueError(f"add_contexts=False needs {transition.name} to have the attended and a mask as contexts.")
        defaults = ["attended", "attended_mask"] if add_contexts else own.contexts
        self.attended_name, self.attended_mask_name = attended_name or defaults[0], attended_mask_name or defaults[1]
        self.preprocessed_attended_name = f"preprocessed_{self.attended_name}"
        self._context_names = list(dict.fromkeys([*own.contexts, self.attended_name, self.attended_mask_name]))
        self._glimpse_names = list(attention.take_glimpses.outputs)
        read = getattr(attention.take_glimpses, "inputs", ())
        self.previous_glimpses_needed = [name for name in self._glimpse_names if name in read]
        self.distribute = distribute or Distribute(own.inputs, self._glimpse_names[0])
        self.children[:0] = [self.transition, self.attention, self.distribute]

    def _push_allocation_config(self) -> None:
        self.attention.state_dims = self.transition.get_dims(self.attention.state_names)
        if self.attention.attended_dim is None and not self.add_contexts:
            self.attention.attended_dim = self.transition.get_dim(self.attended_name)
        self.attention.push_allocation_config()
        self.distribute.source_dim = self.attention.get_dim(self.distribute.source_name)
        self.distribute.target_dims = self.transition.get_dims(self.distribute.target_names)

    def get_dim(self, name: str) -> Any:
        theirs = {self.preprocessed_attended_name: "preprocessed_attended"}
        if self.add_contexts:
            theirs |= {self.attended_name: "attended", self.attended_mask_name: "attended_mask"}
        if name in theirs or name in self._glimpse_names:
            return self.attention.get_dim(theirs.get(name, name))
        return self.transition.get_dim(name)

    def _attended(self, arguments: Arguments) -> Variable:
        if arguments.get(self.attended_name) is None:
            problem = f"The argument {self.attended_name!r} is missing."
            raise TypeError(self.explain(problem, "Pass the sequence to attend to, as (time, batch, features)."))
        return arguments[self.attended_name]

    @application
    def take_glimpses(self, **kwargs: Any) -> list[Variable]:
        """The glimpses for one step, from the contexts and the previous states and glimpses."""
        return self.attention.take_glimpses(
            self._attended(kwargs),
            kwargs.get(self.preprocessed_attended_name),
            kwargs.get(self.attended_mask_name),
            as_list=True,
            **pick(kwargs, [*self.attention.state_names, *self.previous_glimpses_needed]),
        )

    @take_glimpses.property("outputs")
    def take_glimpses_outputs(self) -> list[str]:
        return self._glimpse_names

    @application
    def compute_states(self, **kwargs: Any) -> list[Variable]:
        """The next states, from one step's inputs and glimpses, the previous states and the contexts."""
        inputs = self.distribute.apply(as_dict=True, **pick(kwargs, self.distribute.apply.inputs))
        return _next_states(self.transition, kwargs | inputs)

    @compute_states.property("outputs")
    def compute_states_outputs(self) -> list[str]:
        return self._own.states

    @recurrent
    def do_apply(self, **kwargs: Any) -> list[Variable]:
        """``apply``, with the preprocessed sequence as one more context."""
        reject_unknown(self, kwargs, [*Names.of(self.do_apply).arguments, "iterate", *OPTIONS])
        glimpses = self.take_glimpses(as_dict=True, **kwargs)
        return [*self.compute_states(as_list=True, **kwargs | glimpses), *glimpses.values()]

    @do_apply.property("sequences")
    def do_apply_sequences(self) -> list[str]:
        return self._own.sequences

    @do_apply.property("contexts")
    def do_apply_contexts(self) -> list[str]:
        return [*self._context_names, self.preprocessed_attended_name]

    @do_apply.property("states")
    @do_apply.property("outputs")
    def do_apply_states(self) -> list[str]:
        return [*self._own.states, *self._glimpse_names]

    @application
    def apply(self, **kwargs: Any) -> list[Variable]:
        preprocessed = {self.preprocessed_attended_name: self.attention.preprocess(self._attended(kwargs))}
        return self.do_apply(as_list=True, **preprocessed | kwargs)

    @apply.delegate
    def apply_delegate(self) -> Any:
        return self.do_apply

    @apply.property("contexts")
    def apply_contexts(self) -> list[str]:
        return self._context_names

    @application
    def initial_states(self, batch_size: Any, *args: Any, **kwargs: Any) -> list[Variable]:
        states = self.transition.initial_states(batch_size, as_dict=True, **kwargs)
        glimpses = self.attention.initial_glimpses(batch_size, self._attended(kwargs), as_list=True)
        return [*(states[name] for name in self._own.states), *glimpses]

    @initial_states.property("outputs")
    def initial_states_outputs(self) -> list[str]:
        return self.do_apply.states


class FakeAttentionRecurrent(AbstractAttentionRecurrent, Initializable):
    """A ``transition`` with the interface of ``AttentionRecurrent``, and no glimpses."""

    def __init__(self, transition: Brick, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.transition = require_cell(transition)
        self.children.insert(0, transition)

    def get_dim(self, name: str) -> Any:
        return self.transition.get_dim(name)

    @application
    def apply(self, *args: Any, **kwargs: Any) -> list[Variable]:
        return self.transition.apply(*args, as_list=True, **kwargs)

    @apply.delegate
    def apply_delegate(self) -> Any:
        return self.transition.apply

    @application(outputs=[])
    def take_glimpses(self, **kwargs: Any) -> list[Variable]:
        return []

    @application
    def compute_states(self, **kwargs: Any) -> list[Variable]:
        return _next_states(self.transition, kwargs)

    @compute_states.property("outputs")
    def compute_states_outputs(self) -> list[str]:
        return self.transition.apply.states

    @application
    def initial_states(self, batch_size: Any, *args: Any, **kwargs: Any) -> list[Variable]:
        return self.transition.initial_states(batch_size, *args, as_list=True, **kwargs)

    @initial_states.delegate
    def initial_states_delegate(self) -> Any:
        return self.transition.initial_states


def _next_states(transition: Any, available: Arguments) -> list[Variable]:
    names = Names.of(transition.apply)
    outputs = transition.apply(iterate=False, as_dict=True, **pick(available, names.arguments))
    return [outputs[name] for name in names.states]
