"""Write docs/reference from the docstrings. Run `python docs/build_reference.py` after changing a public name."""

import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

from toolz import groupby, merge

FOLDER = Path(__file__).parent / "reference"
MODULES = [
    "bricks",
    "bricks.tensor",
    "bricks.graph",
    "bricks.core",
    "bricks.nn",
    "bricks.algorithms",
    "bricks.algorithms.schedules",
    "bricks.data",
    "bricks.extensions",
    "bricks.extensions.aggregation",
    "bricks.serialization",
    "bricks.loop",
    "bricks.compile",
]
NOTICE = "<!-- Written by docs/build_reference.py. Edit the docstrings instead. -->\n<!-- fmt:off -->"
# Defaults such as `<built-in function min>`, and sentinels that print their address.
UNPRINTABLE = re.compile(r"<(?:built-in function|function|class) '?([\w.]+)[^>]*>|<[^>]*>")


def public(module):
    """A module's `__all__`, or else what it defines without an underscore."""
    own = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    names = getattr(module, "__all__", [name for name in own if not name.startswith("_")])
    return {name: getattr(module, name) for name in sorted(names, key=lambda name: (name.lower(), name))}


def is_definition(value):
    return inspect.isclass(value) or inspect.isfunction(value)


def markdown(value):
    """A docstring with its examples fenced. One that a class merely inherits is left out."""
    paragraphs = []
    for paragraph in inspect.cleandoc(value.__doc__ or "").split("\n\n"):
        if paragraph.startswith(">>>"):
            paragraphs.append(f"```pycon\n{paragraph}\n```")
        elif paragraph.startswith("    "):
            paragraphs.append(f"```python\n{textwrap.dedent(paragraph)}\n```")
        else:
            paragraphs.append(re.sub(r" ::$|(?<=:):$", "", paragraph).replace("``", "`"))
    return "\n\n".join(paragraphs)


def attributes(cls):
    """What a class defines, itself or through its private bases."""
    return merge(*(attributes(base) for base in cls.__bases__ if base.__name__.startswith("_")), vars(cls))


def public_bases(cls):
    for base in cls.__bases__:
        yield from public_bases(base) if base.__name__.startswith("_") else [base]


def call(name, value):
    """The name with its arguments, less annotations and `self`."""
    if inspect.isclass(value):
        value = attributes(value).get("__init__")
    if not inspect.isfunction(value):
        return name
    arguments = [p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values()]
    text = str(inspect.Signature([p for p in arguments if p.name != "self"]))
    return name + UNPRINTABLE.sub(lambda match: match[1] or "...", text)


def members(cls):
    """The documented methods, applications and properties that a class itself defines."""
    for name, value in attributes(cls).items():
        function = getattr(value, "application_function", value)
        is_member = inspect.isfunction(function) or isinstance(function, property)
        if is_member and not name.startswith("_") and (text := markdown(function)):
            yield f"- `{call(name, function)}`: {textwrap.indent(text, '  ').lstrip()}"


def entry(name, value):
    yield f"## {name}"
    if (heading := call(name, value)) != name:
        yield f"`{heading}`"
    yield markdown(value)
    if inspect.isclass(value):
        if bases := [f"`{base.__name__}`" for base in public_bases(value) if base is not object]:
            yield f"Extends {', '.join(bases)}."
        yield "\n".join(members(value))


def values(kind, instances):
    """Roles, input types and the like, which share the docstring of their class."""
    yield f"## {', '.join(name for name, _ in instances) if len(instances) < 3 else f'Of type {kind.__name__}'}"
    if len(instances) >= 3:
        yield ", ".join(f"`{name}`" for name, _ in instances)
    if kind.__module__.startswith("bricks"):
        yield markdown(kind)
    elif kind is SimpleNamespace:
        yield from (f"Has {', '.join(f'`{key}`' for key in vars(value))}." for _, value in instances)


def page(module):
    yield from (f"# {module.__name__}", NOTICE, markdown(module))
    names = public(module).items()
    for name, value in names:
        if inspect.ismodule(value):
            yield from (f"## {name}", f"See [{value.__name__}]({value.__name__}.md).")
        elif is_definition(value):
            yield from entry(name, value)
    others = [(name, value) for name, value in names if not is_definition(value) and not inspect.ismodule(value)]
    for kind, instances in groupby(lambda pair: type(pair[1]), others).items():
        yield from values(kind, instances)


def pages():
    """The text of each file, by its name."""
    modules = [import_module(name) for name in MODULES]
    rows = [f"| [{m.__name__}]({m.__name__}.md) | {markdown(m).splitlines()[0]} |" for m in modules]
    parts = {"README.md": ["# API reference", NOTICE, "\n".join(["| Module | Holds |", "|---|---|", *rows])]}
    parts |= {f"{module.__name__}.md": page(module) for module in modules}
    return {name: "\n\n".join(filter(None, paragraphs)) + "\n" for name, paragraphs in parts.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        (FOLDER / name).write_text(text, "utf-8")
