"""Fetching a file whose checksum is known."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

from bricks.serialization.messages import notify
from bricks.serialization.tables import optional


def fetch(url: str, sha256: str, target: Path) -> None:
    """Download ``url``. The file appears at ``target`` only once it is complete and has this checksum."""
    pooch = optional("pooch", "download")
    from rich import progress
    from rich.console import Console

    notify(f"Downloading {url} to {target}")
    console, logger = Console(stderr=True), pooch.get_logger()
    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn())
    level, hidden = logger.level, not (console.is_terminal or console.is_jupyter)
    logger.setLevel(logging.WARNING)
    try:
        with progress.Progress(*columns, console=console, transient=True, disable=hidden) as bars:
            downloader = pooch.HTTPDownloader(progressbar=_Bar(bars), chunk_size=2**16)
            pooch.retrieve(url, f"sha256:{sha256}", target.name, target.parent, downloader=downloader)
    except (OSError, ValueError) as error:  # The second is a wrong checksum.
        raise OSError(
            f"Could not download {url}: {error}\nTry again, pass another mirror, or put the file in {target.parent}."
        ) from None
    finally:
        logger.setLevel(level)


class _Bar:
    """The progress bar that pooch expects, drawn by rich."""

    def __init__(self, bars: Any) -> None:
        self.bars, self.task, self.total = bars, bars.add_task("", total=None), 0

    def update(self, count: int) -> None:
        self.bars.update(self.task, advance=count, total=self.total or None)

    def reset(self) -> None:
        self.bars.reset(self.task)

    def close(self) -> None:
        self.bars.refresh()
