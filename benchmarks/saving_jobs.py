"""What saving and resuming cost, through ``MainLoop`` and ``Checkpoint``, beside plain file operations."""

from __future__ import annotations

import gc
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np

from .contenders import Contender
from .timing import MIN_SAMPLES


@dataclass(frozen=True)
class Run:
    """The megabytes of a run's weights, of which one array has half; its examples; and the rows of its log."""

    megabytes: int
    examples: int = 1000
    rows: int = 0
    samples: int = MIN_SAMPLES

    def weights(self) -> list[np.ndarray]:
        """Views of one value, which take no memory."""
        values = self.megabytes * 250_000
        return [np.broadcast_to(np.float32(0.5), size) for size in [values // 2, *[values // 32] * 16]]


class _Idle:
    def initialize(self) -> None:
        pass

    def process_batch(self, batch: dict[str, Any]) -> None:
        pass


def _loop(run: Run, path: Path, resume: bool = False) -> Any:
    """A loop that stops in the middle of a shuffled epoch. Only a resumed one saves or loads by itself."""
    from bricks import MainLoop, Model, shared
    from bricks.data import DataStream, IndexableDataset, ShuffledScheme
    from bricks.extensions import Checkpoint, FinishAfter
    from bricks.graph import PARAMETER, add_role

    parameters = [shared(value, f"w{number}") for number, value in enumerate(run.weights())]
    for parameter in parameters:
        add_role(parameter, PARAMETER)
    stream = DataStream(IndexableDataset({"x": np.arange(run.examples)}), ShuffledScheme(run.examples, 10))
    extensions = [FinishAfter(after_n_batches=1), Checkpoint(path, resume=resume, after_training=False)]
    return MainLoop(_Idle(), stream, Model([parameter.sum() for parameter in parameters]), extensions=extensions)


def _trained(run: Run, path: Path) -> Callable[[], None]:
    """Train, fill the log with rows that no save has encoded yet, and return what saves the run."""
    loop = _loop(run, path)
    loop.run()
    for time, (cost, norm) in enumerate(np.random.default_rng(0).random((run.rows, 2)).tolist(), 2):
        loop.log[time] = {"train_cost": cost, "train_gradient_norm": norm}
    return lambda: loop.extensions[-1].do("after_training")


def _seconds(call: Callable[[], object]) -> float:
    gc.collect()  # The last sample's loop is not this one's to free.
    start = perf_counter()
    call()
    return perf_counter() - start


@contextmanager
def _new_path() -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        yield Path(folder, "run.bricks")


def _median(run: Run, measure: Callable[[Path], float]) -> float:
    """Each sample has a new folder, so that none pays for deleting the file of another."""
    samples = []
    for _ in range(run.samples):
        with _new_path() as path:
            samples.append(measure(path))
    return median(samples)


def _write_plainly(data: np.ndarray, path: Path) -> None:
    with open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    zlib.crc32(data)


def plain_write(contender: Contender, run: Run, seconds: float) -> float:
    data = np.concatenate(run.weights())
    return _median(run, lambda path: _seconds(lambda: _write_plainly(data, path)))


def plain_read(contender: Contender, run: Run, seconds: float) -> float:
    with _new_path() as path:
        _write_plainly(np.concatenate(run.weights()), path)
        return median(_seconds(lambda: zlib.crc32(path.read_bytes())) for _ in range(run.samples))


def save(contender: Contender, run: Run, seconds: float) -> float:
    return _median(run, lambda path: _seconds(_trained(run, path)))


def load(contender: Contender, run: Run, seconds: float) -> float:
    """A ``run()`` that verifies and restores everything, and finds that it has finished."""
    with _new_path() as path:
        _trained(run, path)()
        return median(_seconds(_loop(run, path, resume=True).run) for _ in range(run.samples))


def extra_memory(contender: Contender, run: Run, seconds: float) -> float:
    """The most bytes that saving or resuming allocates beyond what the run holds. NumPy's arrays are counted."""
    import tracemalloc

    def peak(call: Callable[[], object]) -> int:
        tracemalloc.start()
        call()
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    with _new_path() as path:
        return max(peak(_trained(run, path)), peak(_loop(run, path, resume=True).run))
