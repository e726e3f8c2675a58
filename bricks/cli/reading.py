"""Opening the files that the commands are given, with one clear line if that fails."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bricks.serialization import CheckpointError, DamagedCheckpointError
from bricks.serialization.archive import mention_previous
from bricks.serialization.files import is_locked


class NotYetError(CheckpointError):
    """What was asked for is missing, but a run that is training may yet write it."""


@contextmanager
def reading(file: Path) -> Iterator[Path]:
    """The file's real path, for a block that reads it."""
    path = file.resolve()
    if path.exists() and not path.is_file():
        raise CheckpointError(f"{file} is a folder or a device. Name a checkpoint, such as run.bricks.")
    try:
        yield path
    except FileNotFoundError as error:
        if is_locked(path):
            raise NotYetError(f"The run that saves to {file} is still starting.") from error
        raise CheckpointError(f"There is no file {file}.{mention_previous(path)}") from error
    except DamagedCheckpointError as error:
        raise DamagedCheckpointError(f"{error}{mention_previous(path)}") from error


def printable(text: object) -> str:
    """Text from a file, in which nothing can command a terminal or break a line."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in str(text))
