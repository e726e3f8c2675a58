"""Keeping Python's cyclic collector out of work that builds many lasting objects."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Otherwise it would walk a large graph again and again while the graph grows, and find little to free."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > 100_000 and not gc.get_freeze_count():
            gc.freeze()  # This pair moves the new objects to the oldest generation without a search.
            gc.unfreeze()
        if was_enabled:
            gc.enable()
