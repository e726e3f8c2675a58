"""Recurrent bricks on top of each other, as one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from toolz import unique

from bricks.core import Brick, Initializable, application
from bricks.graph import Variable

from .linear import Linear
from .parallel import Fork
from .recurrence import OPTIONS, Arguments, BaseRecurrent, Names, by_name, pick, recurrent, reject_unknown, require_cell


class RecurrentStack(BaseRecurrent, Initializable):
    """Each layer's inputs are projections, by copies of ``fork_prototype``, of the ``states_name`` of the layer below.

    The states and outputs of the upper layers have ``#1``, ``#2``... after their names. With ``skip_connections`` so do
    their inputs, which are then arguments too, and are added to the projections. All layers share mask and contexts.

    >>> from bricks.nn import LSTM
    >>> RecurrentStack([LSTM(2), LSTM(3)]).apply.outputs
    ['states', 'cells', 'states#1', 'cells#1']
    """

    def __init__(
        self,
        transitions: Iterable[Brick],
        fork_prototype: Brick | None = None,
        states_name: str = "states",
        skip_connections: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.transitions = [require_cell(transition) for transition in transitions]
        self.states_name, self.skip_connections = states_name, skip_connections
        if not self.transitions or len(set(self.transitions)) < len(self.transitions):
            raise ValueError("A RecurrentStack needs a brick of its own for each layer, as in [LSTM(9), LSTM(9)].")
        self._names = [Names.of(transition.apply) for transition in self.transitions]
        for transition, names in zip(self.transitions[:-1], self._names, strict=False):
            if states_name not in names.outputs:
                raise ValueError(f"{transition.name} has no output {states_name!r}. Set states_name= to one it has.")
        for level, transition in enumerate(self.transitions):
            transition.name += f"#{level}"
        # With skip connections, the inputs from outside bring the biases.
        prototype = Linear(use_bias=not skip_connections) if fork_prototype is None else fork_prototype
        self.forks = [
            Fork(self.normal_inputs(level), prototype=prototype, name=f"fork_{level}")
            for level in range(1, len(self.transitions))
        ]
        self.children[:0] = [*self.transitions, *self.forks]

        fed = range(len(self.transitions) if skip_connections else 1)
        masks = unique(name for names in self._names for name in names.sequences if name not in names.inputs)
        self.sequences = [*(name for level in fed for name in self.suffixes(self.normal_inputs(level), level)), *masks]
        self.states = [name for level, names in enumerate(self._names) for name in self.suffixes(names.states, level)]
        self.outputs = [name for level, names in enumerate(self._names) for name in self.suffixes(names.outputs, level)]
        self.contexts = list(unique(name for names in self._names for name in names.contexts))
        if len(set(self.outputs)) < len(self.outputs):
            raise ValueError(f"The outputs {self.outputs} clash. List the layers of an inner stack in this one.")
        for method in (self.apply, self.low_memory_apply):
            vars(method).update(pick(vars(self), ["sequences", "states", "contexts", "outputs"]))

    @staticmethod
    def suffix(name: str, level: int) -> str:
        """The stack's name for an argument or output of one layer."""
        return name if level == 0 or "mask" in name else f"{name}#{level}"

    @staticmethod
    def suffixes(names: Iterable[str], level: int) -> list[str]:
        return [RecurrentStack.suffix(name, level) for name in names]

    @staticmethod
    def split_suffix(name: str) -> tuple[str, int]:
        """The layer's own name, and the layer's level."""
        stem, _, level = name.rpartition("#")
        return (stem, int(level)) if stem and level.isdecimal() else (name, 0)

    def normal_inputs(self, level: int) -> list[str]:
        """The sequences of a layer, other than masks."""
        return self._names[level].inputs

    def _push_allocation_config(self) -> None:
        for fork, below, above in zip(self.forks, self.transitions, self.transitions[1:], strict=False):
            fork.input_dim, fork.output_dims = below.get_dim(self.states_name), above.get_dims(fork.output_names)

    def get_dim(self, name: str) -> Any:
        for transition, names in zip(self.transitions, self._names, strict=True):
            if name in names.contexts:
                return transition.get_dim(name)
        stem, level = self.split_suffix(name)
        return self.transitions[level].get_dim(stem) if level < len(self.transitions) else super().get_dim(name)

    @application
    def apply(self, *args: Any, low_memory: bool = False, **kwargs: Any) -> list[Variable]:
        """Takes the sequences, states and contexts in this order or by name, and the keywords of any ``@recurrent``.

        Each layer runs over the whole sequence in turn. With ``low_memory``, all layers advance in one loop.
        """
        known = Names.of(self.apply).arguments
        arguments = by_name(self, known, args, kwargs)
        reject_unknown(self, arguments, [*known, "iterate", *OPTIONS])
        if low_memory or arguments.get("reverse") or arguments.get("checkpoint_every") is not None:
            return self.low_memory_apply(as_list=True, **arguments)
        return self._through_layers(arguments)

    @recurrent
    def low_memory_apply(self, **kwargs: Any) -> list[Variable]:
        reject_unknown(self, kwargs, Names.of(self.apply).arguments)
        return self._through_layers(kwargs | {"iterate": False})

    def _through_layers(self, arguments: Arguments) -> list[Variable]:
        options, results, below = pick(arguments, ["iterate", *OPTIONS]), [], None
        for level, (transition, names) in enumerate(zip(self.transitions, self._names, strict=True)):
            given = self._for_layer(arguments, level)
            if level:
                for name, x in self.forks[level - 1].apply(below, as_dict=True).items():
                    given[name] = x + given[name] if name in given else x
            outputs = transition.apply(as_dict=True, **given, **options)
            results += outputs.values()
            below = outputs.get(self.states_name)
            if options.get("return_initial_states") and self.states_name in names.states:
                below = below[1:]
        return results

    def _for_layer(self, arguments: Arguments, level: int) -> Arguments:
        """The arguments of one layer, under its own names."""
        names = self._names[level]
        own = {name: arguments.get(self.suffix(name, level)) for name in (*names.sequences, *names.states)}
        return pick(own, own) | pick(arguments, names.contexts)

    @application
    def initial_states(self, batch_size: Any, *args: Any, **kwargs: Any) -> list[Variable]:
        return [
            state
            for level, transition in enumerate(self.transitions)
            for state in transition.initial_states(batch_size, as_list=True, **self._for_layer(kwargs, level))
        ]

    @initial_states.property("outputs")
    def initial_states_outputs(self) -> list[str]:
        return self.states
