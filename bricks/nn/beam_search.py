"""Finding the most probable outputs of a sequence generator."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bricks import tensor as T
from bricks.compile import function
from bricks.graph import INPUT, OUTPUT, ComputationGraph, Variable, VariableFilter, get_application_call
from bricks.graph.leaves import input_variable

from .generators import BaseSequenceGenerator
from .recurrence import Arguments, starting_states

Arrays = dict[str, np.ndarray]


class BeamSearch:
    """Searches for the cheapest sequences that ``samples``, the ``outputs`` of a generator's ``generate``, could be.

    The generator's batch is the beam: feed one example, repeated once for each hypothesis to keep. The search runs
    in inference mode with the current parameters, and needs an emitter with ``probs``, such as ``SoftmaxEmitter``.
    """

    unsaved_attributes = ("inputs", "_start", "_score", "_advance")

    def __init__(self, samples: Variable) -> None:
        call = get_application_call(samples) if isinstance(samples, Variable) else None
        if call is None or not isinstance(call.brick, BaseSequenceGenerator) or "arguments" not in call.metadata:
            raise TypeError(
                f"BeamSearch takes the samples of a generator, not {samples!r}. "
                "Pass generator.generate(n_steps=..., batch_size=..., as_dict=True)['outputs']."
            )
        self.samples, self.compiled = samples, False
        self.generator: Any = call.brick
        if not hasattr(getattr(self.generator.readout, "emitter", None), "probs"):
            raise TypeError("BeamSearch needs an emitter with the application probs, such as SoftmaxEmitter.")
        self.state_names = list(self.generator.generate.states)

    def compile(self) -> None:
        """Compile the three functions of the search. The first search does so itself."""
        call = get_application_call(self.samples)
        # The graph of the samples has the call's arguments as they are now, after any replacements upstream.
        tagged = VariableFilter(roles=[INPUT], applications=[call.application])(ComputationGraph(self.samples))
        current = {x.tag.name: x for x in tagged if get_application_call(x) is call}
        arguments: Arguments = {name: current.get(name, x) for name, x in call.metadata["arguments"].items()}
        batch_size = current.get("batch_size", call.metadata["batch_size"])
        states = starting_states(self.generator, self.state_names, batch_size, arguments)
        start = {name: x for name, x in arguments.items() if isinstance(x, Variable)} | states
        self.inputs = ComputationGraph(start.values()).inputs
        self.context_names = [name for name in start if name not in states]
        self._start = function(self.inputs, start, on_unused_input="ignore", training=False)

        fed = {name: _input_like(x, name) for name, x in start.items()}
        step = self.generator.generate(iterate=False, as_dict=True, **arguments | fed)
        readout, graph = self.generator.readout, ComputationGraph(step["outputs"])
        emitted = VariableFilter(roles=[OUTPUT], applications=[readout.emit])(graph)[0]
        probs = VariableFilter(roles=[OUTPUT], applications=[readout.emitter.probs])(graph)[0]
        self._score = _by_names(fed, -T.log(probs))
        self._advance = _by_names(fed, {name: step[name] for name in self.state_names}, emitted)
        self.compiled = True

    def compute_initial_states_and_contexts(self, inputs: Mapping[Any, Any]) -> tuple[Arrays, Arrays, int]:
        """The contexts, the initial states and the size of the beam. ``inputs`` has values by variable or by name."""
        if missing := [x for x in self.inputs if x not in inputs and x.name not in inputs]:
            raise ValueError(f"The search needs a value for {missing}, but was given only {list(inputs)}.")
        values = self._start(*(inputs[x if x in inputs else x.name] for x in self.inputs))
        contexts = {name: values.pop(name) for name in self.context_names}
        return contexts, values, len(values["outputs"])

    def compute_logprobs(self, contexts: Arrays, states: Arrays) -> np.ndarray:
        """Minus the logarithm of the probability of each next token: (beam, tokens)."""
        return self._score(contexts | states)

    def compute_next_states(self, contexts: Arrays, states: Arrays, outputs: np.ndarray) -> Arrays:
        """The states after each hypothesis has gone on with its token in ``outputs``."""
        return self._advance(contexts | states, outputs)

    def search(
        self,
        input_values: Mapping[Any, Any],
        eol_symbol: int | None,
        max_length: int,
        ignore_first_eol: bool = False,
        as_arrays: bool = False,
    ) -> tuple[Any, ...]:
        """The hypotheses as lists of tokens, cheapest first, and the cost of each.

        A hypothesis ends with ``eol_symbol``, or after ``max_length`` tokens. With ``ignore_first_eol`` its first token
        does not end it. ``as_arrays`` gives tokens, a mask and the cost of each token instead, all (time, beam).
        """
        if not isinstance(max_length, int | np.integer) or max_length < 0:
            raise ValueError(f"max_length is a number of tokens, not {max_length!r}.")
        if not self.compiled:
            self.compile()
        contexts, states, size = self.compute_initial_states_and_contexts(input_values)
        if not size:
            raise ValueError("The beam is empty. Repeat the example along the batch axis, once for each hypothesis.")
        tokens, masks, costs = np.zeros((0, size), "int64"), np.zeros((0, size), bool), np.zeros((0, size))
        # All rows start alike, so only the first counts until there are enough different hypotheses.
        totals, running = np.where(np.arange(size) == 0, 0, np.inf), np.ones(size, bool)
        for step in range(max_length):
            choices = np.array(self.compute_logprobs(contexts, states), "float64")
            _check_choices(choices, eol_symbol, first=step == 0)
            if eol_symbol is not None:  # A finished hypothesis has one way to go on, and that is free.
                choices[~running] = np.where(np.arange(choices.shape[1]) == eol_symbol, 0, np.inf)
            best = np.argsort(totals[:, None] + choices, axis=None, kind="stable")[:size]
            parents, chosen = np.divmod(best, choices.shape[1])
            tokens, masks, costs = (
                np.vstack([history[:, parents], row])
                for history, row in ((tokens, chosen), (masks, running[parents]), (costs, choices[parents, chosen]))
            )
            totals = totals[parents] + costs[-1]
            running = (chosen != eol_symbol) | (ignore_first_eol and step == 0)
            if step + 1 == max_length or not running[np.isfinite(totals)].any():
                break
            states = self.compute_next_states(contexts, {name: x[parents] for name, x in states.items()}, chosen)
        result = tuple(x[:, np.isfinite(totals)] for x in (tokens, masks.astype("float32"), costs))
        return result if as_arrays else self.result_to_lists(result)

    @staticmethod
    def result_to_lists(result: tuple[np.ndarray, ...]) -> tuple[list[list[int]], list[float]]:
        """From the arrays of ``as_arrays=True`` to the hypotheses and their costs."""
        tokens, masks, costs = (x.T for x in result)
        return [row[mask != 0].tolist() for row, mask in zip(tokens, masks, strict=True)], costs.sum(axis=1).tolist()


def _input_like(x: Variable, name: str) -> Variable:
    return input_variable(name, x.dtype, x.broadcastable, [size if isinstance(size, int) else None for size in x.dims])


def _by_names(inputs: dict[str, Variable], outputs: Any, *others: Variable) -> Callable[..., Any]:
    """A function of a dictionary with the values of ``inputs``, and of the values of ``others``."""
    compiled = function([*inputs.values(), *others], outputs, on_unused_input="ignore", training=False)
    return lambda values, *rest: compiled(*(values[name] for name in inputs), *rest)


def _check_choices(choices: np.ndarray, eol_symbol: int | None, first: bool) -> None:
    if np.isnan(choices).any():
        raise ValueError("The generator's probabilities are NaN. Check its parameters and the inputs.")
    if not first:
        return
    if eol_symbol is not None and eol_symbol not in range(choices.shape[1]):
        raise ValueError(f"eol_symbol is {eol_symbol!r}, but the tokens are 0 to {choices.shape[1] - 1}.")
    if not np.allclose(choices, choices[:1], rtol=1e-4, atol=1e-4):
        raise ValueError(
            "The rows of the batch are different examples, but each must be a hypothesis about the same one. "
            "Search for one example at a time, repeated along the batch axis."
        )
