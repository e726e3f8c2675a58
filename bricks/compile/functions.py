"""``function``: a graph as something to call."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from bricks.config import BACKENDS, config
from bricks.graph import SharedVariable, Variable
from bricks.graph.collector import collector_paused
from bricks.graph.examples import without_examples
from bricks.graph.traversal import leaves, sorted_nodes

from .c.executable import Executable
from .nans import explaining_nans, with_nan_check
from .oracle import Oracle
from .passes.rules import Rule
from .program import Program, build_program


class Function:
    """A compiled graph. Call it with an array for each input, by position or by name.

    A pickled or deep copy is compiled again, and has shared variables of its own.
    """

    def __init__(
        self, program: Program, backend: str, rules: Iterable[Rule], exclude: Any, layout: Any, name: str | None
    ) -> None:
        self.program, self.name = program, name
        self._options = (backend, tuple(rules), (exclude,) if isinstance(exclude, str) else tuple(exclude))
        executable = _compiled(with_nan_check(program) if config.check_nans else program, *self._options)
        self._executable, self._call, self._layout = executable, executable.call, layout
        if config.check_nans:
            self._call = explaining_nans(program, self._call)
        if program.prints is not None:
            with config.override(check_nans=False):  # A replay would print again.
                printing = Function(Program(program.inputs, [program.prints], [], []), *self._options, None, name)
            self._call = _after(printing, self._call)
        self._unverified = [x for x in leaves(program.results) if isinstance(x, SharedVariable)]
        self._in_host_memory = [*self._unverified, *program.updated] if isinstance(executable, Executable) else []

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        if self._unverified:
            for variable in self._unverified:
                variable.require_initialized()
            self._unverified = []
        if SharedVariable.any_mirrored:
            for variable in self._in_host_memory:
                variable.storage  # noqa: B018
        try:
            results = self._call(*(self._in_order(arguments, named) if named else arguments))
        except MemoryError as error:
            if loop := next((n for n in sorted_nodes(self.program.results) if n.params.get("until")), None):
                problem = "A scan with until sets memory aside for all of its n_steps, however early it stops."
                raise MemoryError(f"{loop.origin.explain(problem, 'Lower n_steps if it is large.')}\n{error}") from None
            raise
        layout = self._layout
        return results if layout is list else results[0] if layout is None else dict(zip(layout, results, strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self.program, *self._options, self._layout, self.name)

    def _in_order(self, arguments: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        names = [x.name or "" for x in self.program.inputs]
        remaining = names[len(arguments) :]
        if len(named) == len(remaining) and named.keys() == set(remaining):
            return [*arguments, *(named[name] for name in remaining)]
        for name in named:
            if names.count(name) != 1 or name not in remaining:
                problem = (
                    "is not an input"
                    if name not in names
                    else "is ambiguous"
                    if name in remaining
                    else "is given twice"
                )
                raise TypeError(f"{name!r} {problem}. The inputs are {self.program.inputs}.")
        raise TypeError(f"No value was given for {[name for name in remaining if name not in named]}.")

    def explain(self, *sections: str) -> str:
        """What the compiler made: the graph after each pass, the kernels, the memory plan and the source.

        Name sections, such as ``"kernels"``, to see only those.
        """
        available = self._executable.explain()
        if unknown := [name for name in sections if name not in available]:
            raise ValueError(f"There is no section {unknown[0]!r}. The sections are {list(available)}.")
        return "\n\n".join(f"== {name} ==\n{available[name]}" for name in sections or available)


def function(
    inputs: Iterable[Variable],
    outputs: Any = None,
    updates: Any = None,
    givens: Any = None,
    *,
    name: str | None = None,
    no_default_updates: bool = False,
    on_unused_input: str = "raise",
    allow_input_downcast: bool | None = None,
    training: bool | None = None,
    backend: str | None = None,
    rules: Iterable[Rule] = (),
    exclude: Iterable[str] = (),
) -> Function:
    """Compile a graph. ``outputs`` is a variable, a list or a dictionary, and a call returns arrays in that form.

    ``updates`` pairs shared variables with their new values, which are all computed from the old ones; a call that
    fails changes none. ``givens`` replaces variables before compiling. ``training`` chooses the mode of bricks such as
    dropout. ``rules`` adds rewrite rules, and ``exclude`` leaves some out by name or tag. Inputs are always converted
    to their declared types, so ``allow_input_downcast`` has no effect.

    >>> from bricks import shared, tensor as T
    >>> total, x = shared(0.0), T.scalar("x")
    >>> add = function([x], total, updates=[(total, total + x)])
    >>> float(add(2)), float(add(x=3)), float(total.get_value())
    (0.0, 2.0, 5.0)
    """
    if isinstance(inputs, Variable):
        raise TypeError(f"The inputs of a function are a list: write [{inputs!r}].")
    backend = backend or config.backend
    if backend not in BACKENDS:
        raise ValueError(f"There is no back end {backend!r}. Choose one of {', '.join(BACKENDS)}.")
    layout: Any
    if isinstance(outputs, Mapping):
        listed, layout = list(outputs.values()), tuple(outputs)
    elif outputs is None or isinstance(outputs, list | tuple):
        listed, layout = list(outputs or ()), list
    else:
        listed, layout = [outputs], None
    defaults = not no_default_updates
    with collector_paused(), without_examples():
        program = build_program(list(inputs), listed, updates, givens, defaults, on_unused_input, training)
        return Function(program, backend, rules, exclude, layout, name)


def _compiled(program: Program, backend: str, rules: Iterable[Rule], exclude: Iterable[str]) -> Any:
    if backend == "cuda":
        from .cuda import executable

        return executable.Executable(program, rules, exclude)
    return Executable(program, rules, exclude) if backend == "c" else Oracle(program)


def _after(first: Callable[..., Any], call: Callable[..., Any]) -> Callable[..., Any]:
    def both(*arguments: Any) -> Any:
        first(*arguments)
        return call(*arguments)

    return both


def synchronize() -> None:
    """Wait for the work that calls have queued on a GPU, and raise the error of any that failed meanwhile."""
    if device := sys.modules.get("bricks.compile.cuda.device"):
        device.synchronize()


def evaluate(variable: Variable, values: Mapping[Variable, Any]) -> Any:
    """The value of a variable, through a function that is kept on it for the next time."""
    kept = variable.tag.__dict__.setdefault("evaluators", {})
    key = (variable, config.backend, config.check_nans, *values)
    if key not in kept:
        kept[key] = function(values, variable, on_unused_input="ignore")
    return kept[key](*values.values())
