import inspect
from importlib import import_module

import pytest

from docs.build_reference import FOLDER, MODULES, is_definition, pages, public


def test_the_reference_is_current():
    written, wanted = {path.name: path.read_text("utf-8") for path in FOLDER.glob("*.md")}, pages()
    stale = sorted(name for name in written | wanted if written.get(name) != wanted.get(name))
    assert stale == [], "Run: python docs/build_reference.py"


@pytest.mark.parametrize("module", MODULES)
def test_every_public_function_class_and_module_has_a_docstring(module):
    names = public(import_module(module))
    documented = {
        name: value.__doc__ for name, value in names.items() if is_definition(value) or inspect.ismodule(value)
    }
    assert documented and [name for name, text in documented.items() if not text] == []
