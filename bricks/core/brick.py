"""The brick and its life cycle: configure, push to children, allocate, initialise."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from bricks.graph import Annotation, Variable
from bricks.graph.origin import current_origin, inside_brick

from .members import Children, Members, Parameters


class Brick(Annotation):
    """A parametrised operation. Its ``@application`` methods build graphs; the rest is its life cycle.

    A subclass makes its parameters in ``_allocate`` and fills them in ``_initialize``. It configures its ``children``
    in ``_push_allocation_config`` and ``_push_initialization_config``. Applying a brick allocates it, and
    ``initialize()`` does everything.

    >>> from bricks import tensor as T
    >>> from bricks.core import application, shared_floatx_nans
    >>> class Gain(Brick):
    ...     def _allocate(self):
    ...         self.parameters = [shared_floatx_nans((), name="gain")]
    ...     def _initialize(self):
    ...         self.parameters[0].set_value(2)
    ...     @application(outputs=["output"])
    ...     def apply(self, input_):
    ...         return self.parameters[0] * input_
    >>> gain, x = Gain(), T.scalar("x")
    >>> y = gain.apply(x)
    >>> gain.initialize()
    >>> y, float(y.eval({x: 3}))
    (gain_apply_output, 6.0)
    """

    kind = "brick"
    #: The attributes that ``@lazy`` lets a constructor leave unset.
    allocation_args: tuple[str, ...] = ()
    initialization_args: tuple[str, ...] = ()
    #: The lazy attribute that, if it is still unset, is taken from the first input that the brick is applied to.
    inferred_from_input: str | None = "input_dim"
    #: Functions that are called with the class that lists them, such as ``WithExtraDims()``.
    decorators: Sequence[Callable[[Any], Any]] = ()
    allocated = allocation_config_pushed = initialized = initialization_config_pushed = frozen = False
    #: The values of ``frozen`` with which algorithms have been made.
    trained_as: tuple[bool, ...] = ()
    #: How often ``freeze`` has been called on any brick, so that a step need not look at each of its own.
    freezings = 0

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for decorator in vars(cls).get("decorators", ()):
            decorator(cls)

    def __init__(self, name: str | None = None, children: Iterable[Brick] | None = None, **unknown: Any) -> None:
        if unknown:
            raise TypeError(f"{type(self).__name__} has no argument {next(iter(unknown))!r}.")
        if not isinstance(name, str | None):
            raise TypeError(f"The name of a {type(self).__name__} is a string, not {name!r}.")
        super().__init__()
        self.name = name or type(self).__name__.lower()
        self.children.extend(children or ())

    # These three exist before __init__ has run, so a subclass may fill them on either side of super().__init__().
    @cached_property
    def parents(self) -> list[Brick]:
        return []

    @cached_property
    def _children(self) -> Members:
        return Children(self)

    @cached_property
    def _parameters(self) -> Members:
        return Parameters(self)

    @property
    def children(self) -> Any:
        """The list of bricks that this one configures, allocates, initialises and may apply."""
        return self._children

    @children.setter
    def children(self, children: Iterable[Brick]) -> None:
        self._children.assign(children)

    @property
    def parameters(self) -> Any:
        """The list of this brick's own shared variables, without its children's."""
        return self._parameters

    @parameters.setter
    def parameters(self, parameters: Iterable[Variable]) -> None:
        self._parameters.assign(parameters)

    def walk(self) -> Iterator[Brick]:
        """This brick and all those inside it, each before its children."""
        yield self
        for child in self.children:
            yield from child.walk()

    def get_unique_path(self) -> list[Brick]:
        """The bricks from the root down to this one. Of several parents, the first by name counts."""
        if "auxiliary_variables" not in vars(self):
            raise TypeError(f"{type(self).__name__}.__init__ must call super().__init__(**kwargs).")
        parent = min(self.parents, key=lambda brick: brick.name, default=None)
        return [self] if parent is None else [*parent.get_unique_path(), self]

    @property
    def path(self) -> str:
        """Such as ``/mlp/linear_0``."""
        return "".join(f"/{brick.name}" for brick in self.get_unique_path())

    def get_hierarchical_name(self, parameter: Variable) -> str:
        """Such as ``/mlp/linear_0.W``."""
        return f"{self.path}.{parameter.name}"

    def get_dim(self, name: str) -> Any:
        """The size of the input or output of this name."""
        raise ValueError(f"{self.path} does not know the size of {name!r}. Define get_dim in {type(self).__name__}.")

    def get_dims(self, names: Iterable[str]) -> list[Any]:
        return [self.get_dim(name) for name in names]

    def explain(self, problem: str, remedy: str = "") -> str:
        """An error message that names this brick and the user's line."""
        return current_origin()._replace(brick=self.path).explain(problem, remedy)

    def push_allocation_config(self) -> None:
        """Configure the children, and theirs. What you set on them afterwards is not overwritten."""
        try:
            self._push_allocation_config()
        except (TypeError, ValueError, AttributeError):
            self._require(self.allocation_args)  # The likely cause, and a clearer error than one about None.
            raise
        self.allocation_config_pushed = not self._unset(self.allocation_args)
        for child in self.children:
            if not child._awaits_input():
                child.push_allocation_config()

    def allocate(self) -> None:
        """Make the parameters of this brick and its children. A second call replaces them all by new ones."""
        if self.allocated:
            for brick in self.walk():
                brick.allocated = brick.initialized = False
        self._allocate_missing(wait_for_inputs=False)

    def prepare_for(self, first_input: Variable | None) -> None:
        """Allocate for an application. Children that can learn their size from their own input wait for it."""
        if self._awaits_input() and first_input is not None:
            setattr(self, str(self.inferred_from_input), self._infer_input_dim(first_input))
        self._allocate_missing(wait_for_inputs=True)

    def _allocate_missing(self, wait_for_inputs: bool) -> None:
        was_pushed = self.allocation_config_pushed
        try:
            if not self.allocated:
                if not was_pushed:
                    self.push_allocation_config()
                self._require(self.allocation_args)
            for child in self.children:
                if not (wait_for_inputs and child._awaits_input()):
                    child._allocate_missing(wait_for_inputs)
            if not self.allocated:
                self._allocate_own()
        except Exception:
            self.allocation_config_pushed = was_pushed  # So that a corrected setting reaches the children.
            raise

    def _allocate_own(self) -> None:
        # What the constructor made stays; what an earlier allocation made goes.
        parameters, auxiliary = vars(self).setdefault(
            "_constructed", (len(self.parameters), len(self.auxiliary_variables))
        )
        del self.parameters[parameters:], self.auxiliary_variables[auxiliary:]
        with inside_brick(self.path):
            self._allocate()
        self.allocated = True

    def push_initialization_config(self) -> None:
        """Configure how the children are initialised. What you set on them afterwards is not overwritten."""
        self._push_initialization_config()
        self.initialization_config_pushed = True
        for child in self.children:
            child.push_initialization_config()

    def initialize(self) -> None:
        """Give the parameters of this brick and its children their starting values, allocating them if need be."""
        self._allocate_missing(wait_for_inputs=False)
        self._require(self.initialization_args)
        if not self.initialization_config_pushed:
            self.push_initialization_config()
        for child in self.children:
            child.initialize()
        with inside_brick(self.path):
            self._initialize()
        self.initialized = True

    def freeze(self, frozen: bool = True) -> None:
        """Pin this brick and those inside it to inference: no dropout, and running statistics that stay as they are.

        An algorithm that is not given a list of parameters leaves theirs alone. An algorithm or function keeps to
        what was frozen when it was made, so call this first. ``freeze(False)`` undoes it for later ones.
        """
        Brick.freezings += 1
        for brick in self.walk():
            brick.frozen = frozen

    def _unset(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if getattr(self, name, None) is None]

    def _awaits_input(self) -> bool:
        return not self.allocated and self.inferred_from_input in self._unset(self.allocation_args)

    def _require(self, names: Iterable[str]) -> None:
        if unset := self._unset(names):
            remedy = f"Pass {unset[0]}= to {type(self).__name__}, or set the attribute first."
            if self.inferred_from_input in unset:
                remedy += " An input of known size, such as tensor.matrix('x', shape=(None, 784)), supplies it too."
            problem = f"{' and '.join(unset)} {'is' if len(unset) == 1 else 'are'} not set."
            raise ValueError(self.explain(problem, remedy))

    def _infer_input_dim(self, input_: Variable) -> Any:
        """The value for ``inferred_from_input``, or ``None`` if this input does not tell."""
        return input_.dims[-1] if input_.ndim and isinstance(input_.dims[-1], int) else None

    def _push_allocation_config(self) -> None:
        """Set the children's sizes."""

    def _allocate(self) -> None:
        """Make this brick's shared variables and put them in ``parameters``."""

    def _push_initialization_config(self) -> None:
        """Set what the children need in order to initialise themselves."""

    def _initialize(self) -> None:
        """Set the values of this brick's parameters."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {getattr(self, 'name', '')}>"
