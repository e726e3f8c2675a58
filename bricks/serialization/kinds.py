"""Tells apart the kinds of object that a run holds: state, resources, code and the model's structure."""

from __future__ import annotations

import functools
import os
import random
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

CODE = (types.FunctionType, types.MethodType, functools.partial)
_STRUCTURE = ("bricks.graph", "bricks.tensor", "bricks.compile", "bricks.core", "bricks.nn")
# Modules whose objects the script builds again: plumbing, pictures and the command line's options.
_RESOURCE_MODULES = frozenset(
    "_thread argparse asyncio concurrent logging matplotlib multiprocessing queue re rich threading weakref".split()  # noqa: SIM905
)
_SEARCH_DEPTH, _SEARCH_WIDTH = 8, 64
_DATA_METHODS = ("__call__", "__getitem__", "__iter__")


def has_state_dict(value: Any) -> bool:
    """Whether an object says for itself what its state is."""
    return hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict")


def is_installed(path: str | os.PathLike[str]) -> bool:
    """Whether a file is part of the Python installation: the standard library, a package or a package's command."""
    import sysconfig

    resolved = Path(path).resolve()
    folders = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "platstdlib", "scripts")]
    return not {"site-packages", "dist-packages"}.isdisjoint(resolved.parts) or any(
        resolved.is_relative_to(folder) for folder in folders
    )


@functools.cache
def is_users(module_name: str | None) -> bool:
    """Whether a module is the user's own code rather than a library."""
    if module_name == "__main__" or module_name not in sys.modules:
        return True
    file = getattr(sys.modules[module_name], "__file__", None)
    return file is not None and module_name.partition(".")[0] != "bricks" and not is_installed(file)


@functools.lru_cache(maxsize=1024)
def is_structure(cls: type) -> bool:
    """Whether a class is a variable, graph, brick or compiled function, whose only state is in shared variables."""
    return any(str(base.__module__).startswith(_STRUCTURE) for base in cls.__mro__)


def _package(module_name: str | None) -> str:
    return str(module_name).partition(".")[0]


def _has_our_base(cls: type) -> bool:
    return any(_package(base.__module__) == "bricks" for base in cls.__mro__)


def _is_searched(module_name: str | None) -> bool:
    """Whether a module's code may hold generators of its own. An installed package may well be the user's."""
    package = _package(module_name)
    return is_users(module_name) or not (package in ("bricks", "numpy") or package in sys.stdlib_module_names)


@functools.lru_cache(maxsize=1024)
def is_resource(cls: type) -> bool:
    """Whether a class is for files, figures, connections or code, which the script builds again."""
    constants = (type, types.ModuleType, types.BuiltinFunctionType, types.MethodDescriptorType, np.ufunc, np.dtype)
    if issubclass(cls, (*constants, np.memmap)):
        return True
    module = str(cls.__module__)
    if issubclass(cls, types.GeneratorType) or is_users(module) or _has_our_base(cls):
        return False
    if module.partition(".")[0] in _RESOURCE_MODULES or module in ("_csv", "csv", "operator", "_operator"):
        return True
    is_function = hasattr(cls, "__get__") and "__call__" in vars(cls)
    return is_function or any(hasattr(cls, name) for name in ("close", "__exit__", "fileno"))


@functools.lru_cache(maxsize=1024)
def _layout(cls: type) -> tuple[tuple[str, ...], frozenset[str]]:
    members = [(name, member) for base in cls.__mro__ for name, member in vars(base).items()]
    slots = [name for name, member in members if isinstance(member, types.MemberDescriptorType) and name[:2] != "__"]
    unsaved = [[member] if isinstance(member, str) else member for name, member in members if name == _UNSAVED]
    return tuple(slots), frozenset(name for names in unsaved for name in names)


_UNSAVED = "unsaved_attributes"


def attributes(value: Any) -> dict[str, Any]:
    """An object's attributes, from its dictionary and its slots, without its ``unsaved_attributes``."""
    slots, unsaved = _layout(type(value))  # type: ignore[arg-type]
    found = {name: getattr(value, name) for name in slots if hasattr(value, name)} | getattr(value, "__dict__", {})
    unsaved = unsaved.union([_UNSAVED, *found.get(_UNSAVED, ())])
    return {name: item for name, item in found.items() if name not in unsaved}


def is_generator(value: Any) -> bool:
    """Whether an object is a random number generator whose state can be read."""
    generators = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
    return (isinstance(value, generators) and not isinstance(value, random.SystemRandom)) or is_torch_generator(value)


def is_torch_generator(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("torch"), "Generator", None)


def generators_within(value: Any) -> dict[str, Any]:
    """The random generators that a function or a dataset draws from, by the names that lead to them.

    The search follows closures, defaults, the globals that a function names, attributes and short containers.
    """
    found: dict[str, Any] = {}
    seen = {id(value): value}
    level = [("", value)]
    for _ in range(_SEARCH_DEPTH):
        following = []
        for path, item in level:
            if is_generator(item):
                found[path] = item
                continue
            for name, child in _children(item):
                if id(child) not in seen:
                    seen[id(child)] = child
                    following.append((f"{path}.{name}", child))
        level = following
    return found


def _children(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, types.FunctionType):
        if _is_searched(value.__module__):
            yield from _function_values(value)
        if not is_users(value.__module__) and hasattr(value, "__wrapped__"):
            yield "wrapped", value.__wrapped__
    elif isinstance(value, types.MethodType | types.BuiltinMethodType):
        yield from (("self", value.__self__), ("function", getattr(value, "__func__", None)))
    elif isinstance(value, functools.partial):
        yield from (("function", value.func), *enumerate(value.args), *value.keywords.items())
    elif isinstance(value, list | tuple | dict):
        if len(value) <= _SEARCH_WIDTH:
            yield from enumerate(value.values() if isinstance(value, dict) else value)
    elif not isinstance(value, type | types.ModuleType) and _is_opened(type(value)):  # type: ignore[arg-type]
        yield from attributes(value).items()
        yield from methods(type(value)).items()


@functools.lru_cache(maxsize=1024)
def _is_opened(cls: type) -> bool:
    if is_users(cls.__module__) or cls is types.SimpleNamespace:
        return True
    return _is_searched(cls.__module__) and not is_resource(cls) and not hasattr(cls, "__array__")


def methods(cls: type) -> dict[str, Any]:
    """The functions that the user wrote in a class and its bases. Of a library's, those that make or change data."""
    return {
        name: item
        for base in reversed(cls.__mro__)
        if _is_searched(base.__module__)
        for name, item in vars(base).items()
        if isinstance(item, types.FunctionType)
        and (is_users(base.__module__) or name in _DATA_METHODS or _has_our_base(base))
    }


def _function_values(function: types.FunctionType) -> Iterator[tuple[Any, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # The enclosing function has not set it yet.
            continue
    yield from enumerate(function.__defaults__ or ())
    yield from (function.__kwdefaults__ or {}).items()
    codes, everything = [function.__code__], is_users(function.__module__)
    for code in codes:
        codes.extend(constant for constant in code.co_consts if isinstance(constant, types.CodeType))
        namespaces = [("", function.__globals__)]
        for prefix, namespace in namespaces:
            for name, item in ((name, namespace[name]) for name in code.co_names if name in namespace):
                # Going through all that a library names would take long, so the search stays in the module.
                is_near = isinstance(item, types.FunctionType) and item.__globals__ is function.__globals__
                if everything or is_near or is_generator(item):
                    yield prefix + name, item
                # As in augment.rng.random(), where augment is a module of the user's.
                is_own = isinstance(item, types.ModuleType) and is_users(item.__name__)
                if is_own and not any(vars(item) is known for _, known in namespaces):
                    namespaces.append((f"{prefix}{name}.", vars(item)))


def generator_state(generator: Any) -> tuple[str, Any]:
    """The kind of a random generator, and its state as plain values."""
    if isinstance(generator, random.Random):
        version, words, gaussian = generator.getstate()
        return "Random", (version, np.array(words, np.uint32), gaussian)
    if is_torch_generator(generator):
        return "torch", generator.get_state().numpy()
    if isinstance(generator, np.random.RandomState):
        return "RandomState", generator.get_state(legacy=False)
    if isinstance(generator, np.random.Generator):
        return "Generator", generator.bit_generator.state
    return "BitGenerator", generator.state


def restored_generator(generator: Any, kind: str, state: Any) -> Any:
    """``generator`` moved to a saved state, or a new one if it is of another kind."""
    if kind == "Random":
        generator = generator if isinstance(generator, random.Random) else random.Random()
        generator.setstate((state[0], tuple(state[1].tolist()), state[2]))
        return generator
    if kind == "torch":
        if torch := sys.modules.get("torch"):
            generator = generator if is_torch_generator(generator) else torch.Generator()
            generator.set_state(torch.tensor(state))
        return generator
    algorithm = state["bit_generator"]
    now = generator_state(generator) if is_generator(generator) else (None, None)
    if now[0] != kind or now[1]["bit_generator"] != algorithm:
        if algorithm not in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"):
            raise ValueError(f"NumPy has no random generator {algorithm!r}")
        bits = getattr(np.random, algorithm)(0)
        wrap: dict[str, Any] = {"Generator": np.random.Generator, "RandomState": np.random.RandomState}
        generator = wrap[kind](bits) if kind in wrap else bits
    if kind == "RandomState":
        generator.set_state(state)
    else:
        (generator.bit_generator if kind == "Generator" else generator).state = state
    return generator


def global_generators() -> list[Any]:
    """The generators behind the functions of ``random``, ``numpy.random`` and, if it is loaded, ``torch``."""
    torch = [sys.modules["torch"].default_generator] if sys.modules.get("torch") else []
    return [random.random.__self__, np.random.mtrand._rand, *torch]  # type: ignore[attr-defined]
