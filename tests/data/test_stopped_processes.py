"""Runs that are stopped by signals and resumed in new processes."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import bricks
from bricks.data import H5PYDataset

SCRIPT = """
import json, os, signal, time
from pathlib import Path
import numpy as np
from bricks import MainLoop
from bricks.data import *
from bricks.extensions import Checkpoint, FinishAfter

class Recorder:
    def initialize(self):
        pass

    def process_batch(self, batch):
        with open("seen", "a") as file:
            print(json.dumps([np.asarray(values).tolist() for values in batch.values()]), file=file)
        if str(len(Path("seen").read_text().splitlines())) == os.environ.get("STOP"):
            while len(list(Path().glob("made-*"))) < int(os.environ.get("MADE", 0)):
                time.sleep(0.01)
            number = signal.Signals[os.environ["SIGNAL"]]
            os.kill(os.getpid(), number) if number == signal.SIGKILL else os.killpg(os.getpid(), number)

workers = int(os.environ.get("WORKERS", 2))
numbers = DataStream(IndexableDataset({{"x": np.arange(12)}}), SequentialScheme(12, 1))
{stream}
extensions = [FinishAfter(after_n_epochs=2), Checkpoint("run.bricks", after_batch=True)]
MainLoop(Recorder(), stream, extensions=extensions).run()
"""
TRAIN, RESUME = ["train.py"], ["-m", "bricks", "resume", "run.bricks"]


def project(folder, stream):
    folder.mkdir(exist_ok=True)
    (folder / "train.py").write_text(SCRIPT.format(stream=textwrap.dedent(stream)))
    return folder


def run(folder, arguments, **settings):
    """Returns only when the workers have ended too, since they hold the pipes."""
    settings["PYTHONPATH"] = Path(bricks.__file__).parent.parent
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120, start_new_session=True
    )


def seen(folder):
    return [json.loads(line) for line in (folder / "seen").read_text().splitlines()]


@pytest.mark.parametrize(
    ("name", "status", "saved"), [("SIGTERM", 143, 5), ("SIGINT", -signal.SIGINT, 12), ("SIGKILL", -9, 4)]
)
def test_with_four_batches_prefetched_the_first_that_was_not_saved_comes_next(tmp_path, name, status, saved):
    stream = """
        noted = Mapping(numbers, lambda batch: Path(f"made-{batch[0][0]}").touch() or batch)
        stream = MultiProcessing(noted, max_store=4, workers=workers)
    """
    stopped = run(project(tmp_path, stream), TRAIN, STOP=5, MADE=9, SIGNAL=name)
    assert stopped.returncode == status, stopped.stderr
    before = len(seen(tmp_path))
    assert before == max(saved, 5)
    assert run(tmp_path, RESUME).returncode == 0
    assert seen(tmp_path)[before:] == [[[number % 12]] for number in range(saved, 24)]


def test_augmentation_is_one_stream_across_stops_and_numbers_of_workers(tmp_path):
    stream = """
        rng = np.random.default_rng(0)
        noisy = Mapping(numbers, lambda batch: (np.random.rand(), rng.random()), add_sources=["a", "b"])
        stream = MultiProcessing(noisy, workers=workers)
    """
    whole, pieces = project(tmp_path / "whole", stream), project(tmp_path / "pieces", stream)
    assert run(whole, TRAIN, WORKERS=0).returncode == 0
    assert run(pieces, TRAIN, WORKERS=2, STOP=7, SIGNAL="SIGTERM").returncode == 143
    assert run(pieces, RESUME, WORKERS=4).returncode == 0
    assert seen(pieces) == seen(whole)
    assert len({draw for _, *draws in seen(whole) for draw in draws}) == 48


FILES = {
    "rows.txt": "TextFile([Path.cwd() / 'rows.txt'], {str(i): i for i in range(9)}, None, None, None)",
    "rows.npy": "IndexableDataset(np.load(Path.cwd() / 'rows.npy', mmap_mode='r'))",
    "rows.hdf5": "H5PYDataset(Path.cwd() / 'rows.hdf5', ('train',))",
}


@pytest.mark.parametrize("name", FILES)
def test_file_backed_data_goes_on_at_the_next_row_in_a_moved_folder(tmp_path, name):
    folder, rows = project(tmp_path / "old", f"stream = {FILES[name]}.get_example_stream()"), np.arange(9)[:, None]
    if name == "rows.hdf5":
        with pytest.importorskip("h5py").File(folder / name, "w") as file:
            file["rows"], file.attrs["split"] = rows, H5PYDataset.create_split_array({"train": {"rows": (0, 9)}})
    else:
        np.save(folder / name, rows) if name == "rows.npy" else np.savetxt(folder / name, rows, "%d")
    assert run(folder, TRAIN, STOP=4, SIGNAL="SIGTERM").returncode == 143
    moved = folder.rename(tmp_path / "new place")
    resumed = run(moved, RESUME)
    assert (resumed.returncode, len(resumed.stderr.splitlines())) == (0, 1), resumed.stderr
    assert seen(moved) == [[[number % 9]] for number in range(18)]


def test_a_dead_worker_ends_the_run_with_an_error_and_the_run_resumes(tmp_path):
    stream = """
        def fragile(batch):
            if batch[0] == 6 and "FAULT" in os.environ:
                os.kill(os.getpid(), signal.SIGKILL)
            return batch

        stream = MultiProcessing(Mapping(numbers, fragile), workers=workers)
    """
    failed = run(project(tmp_path, stream), TRAIN, FAULT=1)
    assert failed.returncode == 1
    assert "A worker of MultiProcessing was killed by signal 9" in failed.stderr
    assert run(tmp_path, RESUME).returncode == 0
    assert seen(tmp_path) == [[[number % 12]] for number in range(24)]


def test_the_workers_of_a_data_loader_outlive_a_signal_to_the_group(tmp_path):
    pytest.importorskip("torch")
    stream = """
        from torch.utils.data import DataLoader
        stream = IterableStream(DataLoader(range(12), num_workers=2), sources=["x"])
        process = Recorder.process_batch
        Recorder.process_batch = lambda self, batch: process(self, batch) or time.sleep(0.1)
    """
    stopped = run(project(tmp_path, stream), TRAIN, STOP=3, SIGNAL="SIGUSR1")
    assert stopped.returncode == 128 + signal.SIGUSR1 and "Saved to" in stopped.stderr, stopped.stderr
