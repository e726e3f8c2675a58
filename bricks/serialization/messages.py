"""Output that cannot cost a run."""

from __future__ import annotations

import errno
import os
import sys
from typing import Any, TextIO

from bricks.launcher import process


def write(stream: TextIO, text: str) -> None:
    """Write and flush. If nobody reads any more, as when Ctrl-C has ended ``tee`` too, the stream goes quiet."""
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EIO):  # The second is a terminal that has hung up.
            raise
        with open(os.devnull, "w") as sink:
            os.dup2(sink.fileno(), stream.fileno())
    except UnicodeEncodeError:
        write(stream, text.encode("ascii", "backslashreplace").decode())


class Forgiving:
    """Stands for a stream that may lose its reader."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        write(self.stream, text)
        return len(text)

    def flush(self) -> None:
        write(self.stream, "")

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def notify(message: str) -> None:
    """Tell the user something that is not an error. Unlike a warning, this cannot be made to raise during a save."""
    if process.rank:  # Rank 0 speaks for all.
        return
    write(sys.stdout, "")
    write(sys.stderr, message + "\n")
