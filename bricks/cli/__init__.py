"""The ``bricks`` command."""

from bricks.cli.command import main

__all__ = ["main"]
