"""Libraries that only some datasets need."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def require(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {module}. Install it with: pip install 'bricks[{extra}]'") from error
