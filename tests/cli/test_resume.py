"""``bricks resume`` with real processes and signals, on scripts that need no compiler."""

import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import bricks
from bricks.cli import main
from bricks.extensions import Checkpoint, FinishAfter
from bricks.serialization import CheckpointError, load_log, save_parameters
from tests.loop.toys import ran, records

# Without cached bytecode, each of the many processes would spend a second compiling Python.
PATHS = [str(Path(bricks.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(PATHS), "PYTHONDONTWRITEBYTECODE": ""}
HEADER = """
import argparse, os, signal, sys, time
import numpy as np
from bricks.data import DataStream, IndexableDataset, Mapping, ShuffledScheme
from bricks.extensions import Checkpoint, FinishAfter, TrainingExtension
from bricks.loop import MainLoop
from bricks.serialization import resuming

signal.signal(signal.SIGINT, signal.default_int_handler)
parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=2)
options = parser.parse_args()
rng = np.random.default_rng(0)

class Averager:
    def __init__(self):
        self.mean = 0.0
    def initialize(self):
        pass
    def process_batch(self, batch):
        print("batch")
        self.mean += 0.25 * (batch["x"].mean() - self.mean)

class Recorder(TrainingExtension):
    total = 0.0
    def after_batch(self, batch):
        self.total += self.main_loop.algorithm.mean + rng.random()
        self.main_loop.log.current_row["total"] = self.total
        BATCHES[0] += 1
        if os.environ.get("STOP") == str(BATCHES[0]):
            os.kill(os.getpid(), getattr(signal, os.environ.get("SIGNAL", "SIGTERM")))

BATCHES = [0]

def build(path, algorithm=None):
    stream = DataStream(IndexableDataset({"x": np.arange(8.0)}), iteration_scheme=ShuffledScheme(8, 2))
    stream = Mapping(stream, lambda data: (data[0] + rng.random(),))
    extensions = [Recorder(), FinishAfter(after_n_epochs=options.epochs)] + ([Checkpoint(path)] if path else [])
    return MainLoop(algorithm or Averager(), stream, extensions=extensions)
"""
ONE_LOOP = "build('out/run.bricks').run()"
TWO_LOOPS = """
folder = f"out-{time.time_ns()}"
first = build(FIRST)
first.run()
build(folder + "/second.bricks", first.algorithm).run()
"""


def python(folder, *arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=folder, env=ENVIRONMENT | environment, capture_output=True, text=True, timeout=120
    )


def resume(folder, *arguments, **environment):
    return python(folder, "-m", "bricks", "resume", *arguments, **environment)


def project(folder, body=ONE_LOOP, name="train.py"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(HEADER + body)
    return folder


def batches(process, status=0):
    assert process.returncode == status, process.stderr
    return process.stdout.count("batch\n")


def test_a_moved_folder_resumes_exactly_with_its_recorded_arguments(tmp_path):
    unbroken, stopped = project(tmp_path / "a"), project(tmp_path / "b")
    assert batches(python(unbroken, "train.py", "--epochs", 3)) == 12
    first = python(stopped, "train.py", "--epochs", 3, STOP="5")
    assert batches(first, 143) == 5
    assert f"bricks resume {stopped / 'out/run.bricks'}" in first.stderr
    moved = stopped.rename(tmp_path / "moved größe")
    assert batches(resume(tmp_path, moved / "out/run.bricks", STOP="3"), 143) == 3
    assert batches(resume(moved / "out", "run.bricks")) == 4
    assert records(load_log(moved / "out/run.bricks")) == records(load_log(unbroken / "out/run.bricks"))
    again = resume(moved, "out/run.bricks")
    assert batches(again) == 0 and "already finished" in again.stderr
    assert batches(resume(moved, "out/run.bricks", "--", "--epochs", 4)) == 4
    assert batches(resume(moved, "out/run.bricks", "--replace-arguments", "--", "--epochs", 5)) == 4


def test_sigint_finishes_the_epoch_and_ends_the_process_as_an_interrupt(tmp_path):
    project(tmp_path)
    shell = f"'{sys.executable}' train.py; echo status $?"
    environment = ENVIRONMENT | {"STOP": "1", "SIGNAL": "SIGINT"}
    result = subprocess.run(["sh", "-c", shell], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.stdout == "batch\n" * 4 + "status 130\n"
    assert load_log(tmp_path / "out/run.bricks").status["epochs_done"] == 1


def test_the_run_is_saved_although_the_reader_of_its_output_has_gone(tmp_path):
    body = """
from bricks.extensions import Printing, ProgressBar
Averager.process_batch = lambda self, batch: None
loop = build("run.bricks")
loop.extensions += [Printing(), ProgressBar()]
loop.run()
"""
    reader, writer = os.pipe()
    os.close(reader)
    options = {"cwd": project(tmp_path, body), "env": ENVIRONMENT | {"STOP": "5"}, "stdout": writer, "stderr": writer}
    status = subprocess.run([sys.executable, "train.py"], **options).returncode
    os.close(writer)
    assert (status, load_log(tmp_path / "run.bricks").status["iterations_done"]) == (143, 5)


def test_a_module_that_changes_directory_is_resumed_as_it_was_started(tmp_path):
    body = "from . import sibling\ndel sys.argv[1:]\nos.chdir('lab')\n" + ONE_LOOP
    project(tmp_path, body, "lab/train.py")
    (tmp_path / "lab/sibling.py").write_text("")
    assert batches(python(tmp_path, "-m", "lab.train", "--epochs", 3, STOP="2"), 143) == 2
    assert batches(resume(tmp_path / "lab/out", "run.bricks")) == 10


@pytest.mark.parametrize("first", ["folder + '/first.bricks'", "folder + '/second.bricks'"], ids=["own", "same path"])
def test_the_second_of_two_loops_continues_in_its_old_folder(first, tmp_path):
    unbroken, stopped = (project(tmp_path / name, TWO_LOOPS.replace("FIRST", first)) for name in "ab")
    assert batches(python(unbroken, "train.py")) == 16
    assert batches(python(stopped, "train.py", STOP="11"), 143) == 11
    (file,) = stopped.glob("*/second.bricks")
    assert batches(resume(stopped, file, STOP="2"), 143) == 2
    assert batches(resume(stopped, file)) == 3
    assert list(stopped.glob("out-*")) == [file.parent]
    assert records(load_log(file)) == records(load_log(*unbroken.glob("*/second.bricks")))


def test_an_earlier_loop_without_a_checkpoint_is_an_error(tmp_path):
    batches(python(project(tmp_path, TWO_LOOPS.replace("FIRST", "None")), "train.py", STOP="11"), 143)
    result = resume(tmp_path, *tmp_path.glob("*/second.bricks"))
    assert batches(result, 1) == 0
    assert "call number 1 saved no final checkpoint" in result.stderr


def test_resuming_lets_a_script_skip_its_preparations(tmp_path):
    body = f"if not resuming():\n    build(None).run()\n{ONE_LOOP}\nprint('after', resuming())"
    assert batches(python(project(tmp_path, body), "train.py", STOP="9"), 143) == 9
    assert batches(resume(tmp_path, "out/run.bricks", STOP="1"), 143) == 1
    assert resume(tmp_path, "out/run.bricks").stdout == "batch\n" * 6 + "after False\n"


def test_a_second_call_on_one_loop_is_resumed(tmp_path):
    body = "loop = build('run.bricks')\nloop.run()\nloop.extensions.append(FinishAfter(after_n_epochs=4))\nloop.run()"
    unbroken, stopped = project(tmp_path / "a", body), project(tmp_path / "b", body)
    assert batches(python(unbroken, "train.py")) == 16
    assert batches(python(stopped, "train.py", STOP="13"), 143) == 13
    assert batches(resume(stopped, "run.bricks")) == 3
    assert records(load_log(stopped / "run.bricks")) == records(load_log(unbroken / "run.bricks"))


def test_an_edited_or_installed_script_runs_only_when_it_is_named(tmp_path):
    for name, reason in (("train.py", "has changed"), ("site-packages/train.py", "Python installation")):
        batches(python(project(tmp_path, name=name), name, STOP="2"), 143)
        if name == "train.py":
            project(tmp_path, ONE_LOOP + "  # edited")
        refused = resume(tmp_path, "out/run.bricks")
        assert batches(refused, 1) == 0 and reason in refused.stderr and len(refused.stderr.splitlines()) == 1
        assert batches(resume(tmp_path, "out/run.bricks", "--script", name)) == 6
    (tmp_path / "idle.py").write_text("")
    assert "ended without resuming" in resume(tmp_path, "out/run.bricks", "--script", "idle.py").stderr


def test_resuming_an_older_copy_keeps_the_later_progress(tmp_path):
    batches(python(project(tmp_path), "train.py", STOP="2"), 143)
    assert batches(resume(tmp_path, "out/run.bricks", STOP="4"), 143) == 4
    assert batches(resume(tmp_path, "out/run.bricks.previous", STOP="1"), 143) == 1
    done = {file.name: load_log(file).status["iterations_done"] for file in tmp_path.glob("out/*.bricks")}
    assert done == {"run.bricks": 3, "run.1.bricks": 6}
    shutil.copy(tmp_path / "out/run.1.bricks", tmp_path / "elsewhere.bricks")
    assert batches(resume(tmp_path, "elsewhere.bricks")) == 2


def test_a_file_that_cannot_be_resumed_gets_one_line(tmp_path, capsys):
    (tmp_path / "text").write_text("hello")
    save_parameters({}, tmp_path / "weights")
    for name, message in (
        ("absent", "no checkpoint"),
        ("text", "not a Bricks file"),
        ("weights", "only weights"),
        ("", "folder"),
    ):
        assert main(["resume", str(tmp_path / name)]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert message in line


SAVING = """
Averager.process_batch = lambda self, batch: None
for _ in range(int(sys.stdin.readline())):
    if (child := os.fork()) == 0:
        loop = build(None)
        loop.algorithm.weights = np.ones(100_000)
        loop.extensions = [Checkpoint("run.bricks", resume=True, after_batch=True), Announce()]
        loop.run()
    os.waitpid(child, 0)
    print("dead", flush=True)
    sys.stdin.readline()
"""
ANNOUNCE = """
class Announce(TrainingExtension):
    def before_batch(self, batch):
        BATCHES[0] += 1
        if BATCHES[0] == 2:  # The first batch has been saved.
            print(os.getpid(), flush=True)
"""


def test_a_kill_at_any_point_of_a_save_leaves_a_whole_checkpoint_and_no_lock(tmp_path):
    project(tmp_path, ANNOUNCE + SAVING)
    rng, done, path = random.Random(0), 0, tmp_path / "run.bricks"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "train.py"], cwd=tmp_path, env=ENVIRONMENT, text=True, **pipes) as process:
        print(50, file=process.stdin, flush=True)
        for _ in range(50):
            child = int(process.stdout.readline())
            try:
                with pytest.raises(CheckpointError, match="Another live run"):
                    ran(FinishAfter(after_n_batches=1), Checkpoint(path))
                time.sleep(rng.uniform(0, 0.02))
            finally:
                os.kill(child, 9)
            assert process.stdout.readline() == "dead\n"
            before, done = done, load_log(path).status["iterations_done"]
            assert done > before
            print(file=process.stdin, flush=True)
    assert not list(tmp_path.glob("*.damaged"))


def test_a_numbered_save_continues_under_its_main_name_and_later_ones_are_moved_aside(tmp_path):
    body = (
        "loop = build(None)\nloop.extensions += [Checkpoint('run.bricks', every_n_batches=2, keep_last=3)]\nloop.run()"
    )
    assert batches(python(project(tmp_path, body), "train.py")) == 8
    assert batches(resume(tmp_path, "run.iter6.bricks")) == 2
    names = {file.name.removesuffix(".bricks") for file in tmp_path.glob("*.bricks")}
    assert names == {"run", "run.iter4", "run.iter6", "run.iter8", "run.1", "run.1.iter8"}
    assert records(load_log(tmp_path / "run.bricks")) == records(load_log(tmp_path / "run.1.bricks"))


def test_a_later_loop_loads_from_where_the_resumed_one_really_saved(tmp_path):
    body = """
from bricks.extensions import Load
path = f"out-{time.time_ns()}/first.bricks"
build(path).run()
options.epochs = 3
second = build(None)
second.extensions.append(Load(path, True, True))
second.run()
"""
    assert batches(python(project(tmp_path, body), "train.py", STOP="3"), 143) == 3
    assert batches(resume(tmp_path, *tmp_path.glob("*/first.bricks"))) == 5 + 4
