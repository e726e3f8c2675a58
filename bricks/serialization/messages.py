"""Output that cannot cost a run."""

from __future__ import annotations

import os
import sys
from typing import TextIO

from bricks.launcher import process


def write(stream: TextIO, text: str) -> None:
    """Write and flush. If nobody reads any more, as when Ctrl-C has ended ``tee`` too, the stream goes quiet."""
    try:
        stream.write(text)
        stream.flush()
    except BrokenPipeError:
        with open(os.devnull, "w") as sink:
            os.dup2(sink.fileno(), stream.fileno())
    except UnicodeEncodeError:
        write(stream, text.encode("ascii", "backslashreplace").decode())


def notify(message: str) -> None:
    """Tell the user something that is not an error. Unlike a warning, this cannot be made to raise during a save."""
    if process.rank:  # Rank 0 speaks for all.
        return
    write(sys.stdout, "")
    write(sys.stderr, message + "\n")
