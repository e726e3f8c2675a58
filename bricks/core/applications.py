"""Applications: the methods of a brick that build graphs, with their inputs and outputs tagged."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, overload

from bricks.graph import INPUT, OUTPUT, Annotation, Role, Variable, add_annotation, add_role
from bricks.graph.identities import mode_owners
from bricks.graph.origin import inside_brick

from .brick import Brick

_caller: ContextVar[Brick | None] = ContextVar("caller", default=None)
_SUPPLIED = ("application", "application_call")
_ABSENT: Any = object()


class Application:
    """What ``@application`` makes of a method. Looking it up on a brick gives a ``BoundApplication``."""

    def __init__(self, function: Callable[..., Any], **attributes: Any) -> None:
        for key in ("inputs", "outputs"):
            if isinstance(attributes.get(key), str):
                raise TypeError(f"{key} is a list of names. Write {key}=[{attributes[key]!r}].")
        self.application_function, self.name = function, function.__name__
        self.__doc__, self.__wrapped__, self.__module__ = function.__doc__, function, function.__module__
        self.properties: dict[str, Callable[[Any], Any]] = {}
        self.delegate_function: Callable[[Any], Any] | None = None
        vars(self).update(attributes)

    def __set_name__(self, owner: type, name: str) -> None:
        vars(self).setdefault("_place", (owner, name))

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, vars(self)["_place"]

    def __get__(self, brick: Brick | None, owner: type | None = None) -> Any:
        if brick is None:
            return self
        bound = vars(brick).setdefault("_bound_applications", {})
        return bound.get(self) or bound.setdefault(self, BoundApplication(self, brick))

    def __call__(self, brick: Brick, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(brick, Brick):
            raise TypeError(f"{self.name} was called on a class. Make a brick first, as in Tanh().{self.name}(x).")
        return self.__get__(brick)(*args, **kwargs)

    def property(self, name: str) -> Callable[[Callable[[Any], Any]], Callable[[Any], Any]]:
        """Decorate a method of the brick that computes the application's attribute ``name``."""
        if not isinstance(name, str):
            raise TypeError(f"Name the attribute, as in @{self.name}.property('outputs').")

        def register(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
            self.properties[name] = method
            return method

        return register

    def delegate(self, method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Decorate a method that returns another application, from which missing attributes are taken."""
        self.delegate_function = method
        return method

    def with_function(self, function: Callable[..., Any]) -> Application:
        """An application with the same attributes and another body."""
        other = Application(function)
        inherited = {key: copy.copy(value) for key, value in vars(self).items() if key != "_place"}
        vars(other).update(inherited, application_function=function, __wrapped__=function)
        return other


@overload
def application(function: Callable[..., Any], /) -> Application: ...
@overload
def application(**attributes: Any) -> Callable[[Callable[..., Any]], Application]: ...
def application(function: Callable[..., Any] | None = None, /, **attributes: Any) -> Any:
    """Make a method an application: calling it allocates the brick, and tags the variables that go in and come out.

    ``outputs`` names the results; it and any other keyword become attributes of the application. A method with an
    argument called ``application_call`` or ``application`` is given that object. Callers may add ``as_dict=True``,
    ``as_list=True``, and a ``call_id`` for ``VariableFilter``.

    >>> from bricks import tensor as T
    >>> class Halves(Brick):
    ...     @application(outputs=["left", "right"])
    ...     def apply(self, x):
    ...         return x[:2], x[2:]
    >>> Halves().apply(T.vector("x"), as_dict=True)
    {'left': halves_apply_left, 'right': halves_apply_right}
    """
    if function is None:
        return lambda method: Application(method, **attributes)
    if not callable(function):
        raise TypeError("application takes keywords, as in @application(outputs=['output']).")
    return Application(function, **attributes)


class ApplicationCall(Annotation):
    """One call of an application. The auxiliary variables and updates added to it follow its outputs into graphs."""

    kind = "application_call"

    def __init__(self, application: BoundApplication) -> None:
        super().__init__()
        self.application, self.brick = application, application.brick
        self.metadata: dict[str, Any] = {}

    def add_auxiliary_variable(self, variable: Variable, roles: Any = None, name: str | None = None) -> Variable:
        variable = super().add_auxiliary_variable(variable, roles, name)
        if name is not None:
            variable.name = self._full_name(name)
        return variable

    def tag(self, value: Any, role: Role, name: str) -> Any:
        """A copy of a variable that says which input or output of this call it is. Other values pass unchanged."""
        if not isinstance(value, Variable):
            return value
        tagged = value.copy(self._full_name(name))
        tagged.tag.name = name
        add_annotation(tagged, self.brick)
        add_annotation(tagged, self)
        add_role(tagged, role)
        return tagged

    def _full_name(self, name: str) -> str:
        return f"{self.brick.name}_{self.application.name}_{name}"


class BoundApplication:
    """An application of one brick.

    An attribute is the first of: one set on this object, a property, a keyword of ``@application``, the delegate's.
    """

    def __init__(self, application: Application, brick: Brick) -> None:
        self.application, self.brick, self.name = application, brick, application.name
        self.__doc__ = application.__doc__

    def __getattr__(self, name: str) -> Any:
        # Copying and unpickling look for special methods before there is any state.
        if name.startswith("_") or (value := self._lookup(name)) is _ABSENT:
            raise AttributeError(f"The application {vars(self).get('name')} has no attribute {name!r}.")
        return value

    def _lookup(self, name: str) -> Any:
        source = self.application
        if name in vars(self):
            return vars(self)[name]
        if name in source.properties:
            return source.properties[name](self.brick)
        if name in vars(source) or source.delegate_function is None:
            return vars(source).get(name, _ABSENT)
        return getattr(source.delegate_function(self.brick), name, _ABSENT)

    def __call__(
        self, /, *args: Any, as_dict: bool = False, as_list: bool = False, call_id: Any = None, **kwargs: Any
    ) -> Any:
        brick = self.brick
        if as_dict and as_list:
            raise ValueError(brick.explain(f"{self.name} was given both as_dict and as_list.", "Choose one."))
        if not brick.allocated:
            brick.prepare_for(next((x for x in (*args, *kwargs.values()) if isinstance(x, Variable)), None))
        _check_kinship(_caller.get(), brick)
        call = ApplicationCall(self)
        if call_id is not None:
            call.metadata["call_id"] = call_id
        token = _caller.set(brick)
        # Freezing reaches children by itself, but not a brick without a parent, such as one made in an application.
        owners = mode_owners.set((brick,) if brick.parents else (*mode_owners.get(), brick))
        try:
            with inside_brick(brick.path):
                result = self._run(call, args, kwargs)
                results = list(result) if isinstance(result, list | tuple) else [result]
                names = self._output_names(len(results), exact=as_dict)
                outputs = [call.tag(x, OUTPUT, name) for x, name in zip(results, names, strict=False)]
        finally:
            _caller.reset(token)
            mode_owners.reset(owners)
        if as_dict:
            return dict(zip(names, outputs, strict=True))
        return outputs if as_list or len(outputs) != 1 else outputs[0]

    def _run(self, call: ApplicationCall, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function = self.application.application_function
        parameters = list(inspect.signature(function).parameters.values())[1:]
        positional = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
        rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")
        names = [name for name in positional if name not in _SUPPLIED] + [f"{rest}_{i}" for i in range(len(args))]
        inputs = [call.tag(x, INPUT, name) for x, name in zip(args, names, strict=False)]
        named = {name: call.tag(x, INPUT, name) for name, x in kwargs.items()}
        for position, parameter in enumerate(parameters):
            if parameter.name in _SUPPLIED:
                supplied = self if parameter.name == "application" else call
                if parameter.name in positional and position <= len(inputs):
                    inputs.insert(position, supplied)
                else:
                    named[parameter.name] = supplied
        return function(self.brick, *inputs, **named)

    def _output_names(self, count: int, exact: bool) -> list[str]:
        declared = self._lookup("outputs")
        if declared is _ABSENT or declared is None:
            return [f"output_{i}" for i in range(count)]
        names = list(declared)
        if len(names) < count or (exact and len(names) > count):
            problem = f"{self.name} returned {count} values, but its outputs are {names}."
            raise ValueError(self.brick.explain(problem, "Give each result a name in @application(outputs=[...])."))
        return names

    def __repr__(self) -> str:
        return f"<application {self.brick.path}.{self.name}>"


def _check_kinship(caller: Brick | None, brick: Brick) -> None:
    if caller is None or brick in caller.walk():
        return
    if any(inner.parameters or not inner.allocated for inner in brick.walk()):
        problem = f"It applies {brick.path}, which has parameters but is not one of its children."
        remedy = f"Add it to self.children in {type(caller).__name__}.__init__, so that it is initialised and saved."
        raise ValueError(caller.explain(problem, remedy))
