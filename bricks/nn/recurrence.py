"""``@recurrent``, which turns a method that computes one step into an application to whole sequences."""

from __future__ import annotations

import difflib
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, overload

from bricks import tensor as T
from bricks.core import Application, ApplicationCall, BoundApplication, Brick, NdarrayInitialization, application
from bricks.graph import ShapeError, Variable, add_annotation, scan

from .carried_state import CarriedState
from .masks import expect_mask

Arguments = dict[str, Any]
_SUPPLIED = ("application", "application_call")


@dataclass(frozen=True)
class Names:
    """What the arguments and results of a recurrent application are."""

    sequences: list[str]
    states: list[str]
    contexts: list[str]
    outputs: list[str]

    @classmethod
    def of(cls, method: Any) -> Names:
        return cls(*(list(getattr(method, field.name, None) or ()) for field in fields(cls)))

    @property
    def inputs(self) -> list[str]:
        """The sequences that hold data, which a parent brick computes for the cell."""
        return [name for name in self.sequences if "mask" not in name]

    @property
    def arguments(self) -> list[str]:
        return [*self.sequences, *self.states, *self.contexts]


@dataclass(frozen=True)
class Options:
    """The keywords that every recurrent application takes, beside ``iterate``."""

    reverse: bool = False
    return_initial_states: bool = False
    n_steps: Any = None
    batch_size: Any = None
    truncate_gradient: int = -1
    checkpoint_every: int | None = None
    carry: CarriedState | None = None


OPTIONS = [field.name for field in fields(Options)]


def pick(arguments: Mapping[str, Any], names: Iterable[str]) -> Arguments:
    """Those of the named arguments that were given."""
    return {name: arguments[name] for name in names if arguments.get(name) is not None}


def reject_unknown(brick: Brick, arguments: Iterable[str], known: list[str]) -> None:
    """Refuse keywords that would otherwise be dropped, such as a misspelt mask."""
    for name in arguments:
        if name not in known:
            hint = "".join(f"Did you mean {near!r}? " for near in difflib.get_close_matches(name, known, 1))
            raise TypeError(brick.explain(f"There is no argument {name!r}.", f"{hint}The arguments are {known}."))


def by_name(brick: Brick, names: list[str], args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
    """Positional and keyword arguments together."""
    if len(args) > len(names):
        raise TypeError(brick.explain(f"Got {len(args)} arguments by position, but only {names} can be given so."))
    if twice := [name for name in names[: len(args)] if name in kwargs]:
        raise TypeError(brick.explain(f"{twice[0]!r} is given both by position and by name."))
    return dict(zip(names, args, strict=False)) | kwargs


def require_cell(brick: Any) -> Any:
    """The brick, checked to have a recurrent ``apply``."""
    if not isinstance(brick, Brick) or not Names.of(getattr(brick, "apply", None)).states:
        raise TypeError(f"Expected a recurrent brick such as LSTM(100), whose apply has states, but got {brick!r}.")
    return brick


@overload
def recurrent(step: Callable[..., Any], /) -> Application: ...
@overload
def recurrent(**attributes: Any) -> Callable[[Callable[..., Any]], Application]: ...
def recurrent(step: Callable[..., Any] | None = None, /, **attributes: Any) -> Any:
    """Make a method that computes one step into an application that loops over time-major sequences.

    The step gets a slice of each of its ``sequences``, the previous ``states`` and the whole ``contexts``, by name.
    It returns its ``outputs``, which include the new states. The application returns them stacked by step. States
    start from the argument of their name, or else from the brick's ``initial_states``.

    Callers may add ``iterate=False`` for a single step; ``reverse=True``, which leaves the outputs reversed;
    ``return_initial_states=True``; ``n_steps`` and ``batch_size`` where there is no sequence; ``carry``, a
    ``CarriedState``; and ``truncate_gradient`` and ``checkpoint_every`` as for ``scan``.

    >>> class Total(BaseRecurrent):
    ...     @recurrent(sequences=["inputs"], states=["total"], outputs=["total"])
    ...     def apply(self, inputs, total):
    ...         return total + inputs
    ...     def get_dim(self, name):
    ...         return 0
    >>> x = T.matrix("x")
    >>> Total().apply(x).eval({x: [[1, 10], [2, 20]]}).tolist()
    [[1.0, 10.0], [3.0, 30.0]]
    """
    for key in ("sequences", "states", "contexts"):
        if isinstance(attributes.get(key), str):
            raise TypeError(f"{key} is a list of names. Write {key}=[{attributes[key]!r}].")
    if step is None:
        return lambda method: recurrent(method, **attributes)
    if not callable(step):
        raise TypeError("recurrent takes keywords, as in @recurrent(sequences=['x'], states=['h'], outputs=['h']).")
    signature = inspect.signature(step)
    first, *parameters = signature.parameters.values()
    own = [p for p in parameters if p.name not in _SUPPLIED]

    @functools.wraps(step)
    def apply(brick: Brick, method: BoundApplication, call: ApplicationCall, /, *args: Any, **kwargs: Any) -> Any:
        iterate = kwargs.pop("iterate", True)
        options = Options(**{name: kwargs.pop(name) for name in OPTIONS if name in kwargs})
        arguments = by_name(brick, [p.name for p in own if p.kind < p.VAR_POSITIONAL], args, kwargs)
        names = Names.of(method)
        _check_arguments(brick, own, arguments, names.states if iterate else [])
        supplied = pick({"application": method, "application_call": call}, signature.parameters)
        if iterate:
            return _loop(call, names, functools.partial(step, brick, **supplied), arguments, options)
        if changed := [name for name in OPTIONS if getattr(options, name) != getattr(Options, name)]:
            raise TypeError(brick.explain(f"{changed[0]} has no meaning with iterate=False."))
        return step(brick, **supplied, **arguments)

    # By this signature, the application names its inputs and supplies itself and its call.
    leading = [inspect.Parameter(name, first.kind) for name in _SUPPLIED]
    apply.__signature__ = signature.replace(parameters=[first, *leading, *own])  # type: ignore[attr-defined]
    return Application(apply, **attributes)


def _check_arguments(
    brick: Brick, parameters: list[inspect.Parameter], arguments: Arguments, optional: list[str]
) -> None:
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if not any(p.kind == p.VAR_KEYWORD for p in parameters):
        reject_unknown(brick, arguments, [*(p.name for p in named), "iterate", *OPTIONS])
    for p in named:
        if p.default is p.empty and p.name not in arguments and p.name not in optional:
            raise TypeError(brick.explain(f"The argument {p.name!r} is missing."))


def _loop(
    call: ApplicationCall, names: Names, step: Callable[..., Any], arguments: Arguments, options: Options
) -> list[Variable]:
    brick = call.brick
    if not names.outputs or not set(names.states) <= set(names.outputs):
        problem = f"The outputs {names.outputs} must name each result of the step, with the states {names.states}."
        raise ValueError(brick.explain(problem, "List them in @recurrent(outputs=[...])."))
    sequences = _sequences(brick, pick(arguments, names.sequences), options)
    batch_size = next((x.shape[1] for x in sequences.values() if x.ndim > 1), options.batch_size)
    states = starting_states(brick, [name for name in names.outputs if name in names.states], batch_size, arguments)
    keepers = _carry(brick, states, options)
    call.metadata |= {"arguments": arguments, "batch_size": batch_size}
    looped = [*sequences, *states]

    def body(*values: Variable) -> tuple[list[Variable], dict[Variable, Variable]]:
        returned = step(**arguments | dict(zip(looped, values, strict=True)))
        results = list(returned) if isinstance(returned, list | tuple) else [returned]
        if len(results) != len(names.outputs) or any(result is None for result in results):
            count = sum(result is not None for result in results)
            raise ValueError(brick.explain(f"The step returned {count} values, but its outputs are {names.outputs}."))
        if call.auxiliary_variables:  # The loop stacks those that it can reach from the results.
            results[0] = T.copy(results[0])
            add_annotation(results[0], call)
        return results, call.updates

    body.__signature__ = _signature(looped)  # type: ignore[attr-defined]
    stacks, updates = scan(
        body,
        list(sequences.values()),
        [states.get(name) for name in names.outputs],
        n_steps=options.n_steps,
        truncate_gradient=options.truncate_gradient,
        go_backwards=options.reverse,
        return_list=True,
        checkpoint_every=options.checkpoint_every,
    )
    outputs = dict(zip(names.outputs, stacks, strict=True))
    call.updates.update(updates.items())
    for name, keep in keepers.items():
        call.updates |= keep(outputs[name][-1])
    if options.return_initial_states:
        outputs |= {name: T.concatenate([state[None], outputs[name]]) for name, state in states.items()}
    return list(outputs.values())


def _signature(names: list[str]) -> inspect.Signature:
    """From this, ``scan`` names the arguments in its errors."""
    spelled = ["".join(c if f"_{c}".isidentifier() else "_" for c in name) for name in names]
    try:
        return inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in spelled])
    except ValueError:
        return inspect.Signature()


def _sequences(brick: Brick, given: Arguments, options: Options) -> dict[str, Variable]:
    """The sequences as variables, with the mask checked and last."""
    if not given and options.n_steps is None:
        raise TypeError(brick.explain("There is no sequence to loop over.", "Pass one, or n_steps= and batch_size=."))
    sequences = {name: T.as_tensor_variable(x) for name, x in given.items()}
    if (mask := sequences.pop("mask", None)) is not None:
        if mask.ndim != 2:
            raise ShapeError(brick.explain(f"'mask' has {mask.ndim} axes, but must be (time, batch)."))
        sequences["mask"] = expect_mask(mask, "mask", next((x for x in sequences.values() if x.ndim > 1), mask))
    return sequences


def starting_states(brick: Any, names: list[str], batch_size: Any, arguments: Arguments) -> dict[str, Variable]:
    """The states before the first step: those among the arguments, and the brick's initial states for the rest."""
    states = pick(arguments, names)
    drawn = [name for name, state in states.items() if isinstance(state, NdarrayInitialization)]
    missing = [name for name in names if name not in states]
    if batch_size is None and (missing or drawn):
        problem = f"The batch size of the state {(missing + drawn)[0]!r} is not known."
        raise TypeError(brick.explain(problem, "Pass batch_size=, or the state itself."))
    for name in drawn:
        row = states[name].generate(getattr(brick, "rng", None), (1, brick.get_dim(name)))
        states[name] = T.alloc(row[0], batch_size, row.shape[1])
    if missing and hasattr(brick, "initial_states"):
        values = brick.initial_states(batch_size, as_list=True, **arguments)
        states = dict(zip(getattr(brick.initial_states, "outputs", None) or names, values, strict=False)) | states
    for name in missing:
        if name not in states:
            remedy = f"Pass {name}=, or return it from the application initial_states of {type(brick).__name__}."
            raise ValueError(brick.explain(f"The state {name!r} has no initial value.", remedy))
    variables = {name: T.as_tensor_variable(states[name]) for name in names}
    return {name: T.patternbroadcast(x, [False] * x.ndim) for name, x in variables.items()}


def _carry(brick: Brick, states: dict[str, Variable], options: Options) -> dict[str, Callable[[Variable], Any]]:
    """Replace the states by the carried ones. Returns what keeps each for the next batch."""
    if options.carry is None:
        return {}
    if not isinstance(options.carry, CarriedState):
        raise TypeError(brick.explain(f"carry takes a CarriedState(batch_size), not {options.carry!r}."))
    if options.reverse:
        raise ValueError(brick.explain("A loop that runs backwards cannot carry its state on to the next batch."))
    keepers = {}
    for name in states:
        states[name], keepers[name] = options.carry.hold(f"{brick.path}.{name}", states[name])
    return keepers


class BaseRecurrent(Brick):
    """A brick with a ``@recurrent`` application ``apply``. Its states start as zeros, of the sizes from ``get_dim``."""

    inferred_from_input: str | None = None

    @application
    def initial_states(self, batch_size: Any, *args: Any, **kwargs: Any) -> list[Variable]:
        """The states before the first step. The keywords are the arguments of the recurrent application."""
        dims = self.get_dims(self.initial_states.outputs)
        return [T.zeros([batch_size] if isinstance(dim, int) and dim == 0 else [batch_size, dim]) for dim in dims]

    @initial_states.property("outputs")
    def initial_states_outputs(self) -> list[str]:
        return Names.of(getattr(self, "apply", None)).states
