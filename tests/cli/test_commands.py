"""``inspect``, ``plot``, ``export`` and ``doctor``."""

import csv
import json
import math
import pickle
import random
import signal
import subprocess
import sys
import time
import zipfile
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from safetensors.numpy import load_file

from bricks import MainLoop, Model, config
from bricks.cli import main, plot
from bricks.extensions import Checkpoint, FinishAfter
from bricks.nn import Linear
from bricks.serialization import load_log, load_parameters, save_parameters
from bricks.tensor import matrix
from tests.cli.test_resume import ENVIRONMENT, project
from tests.loop.toys import Averager, Call, stream

AWKWARD = "_$\\bad{$ <größe>\x1b[2J"
COSTS = [math.nan, 0.5, 0.25, 0.75]


def trained(path, scale=1):
    def record(loop):
        cost = scale * COSTS[loop.status["iterations_done"] - 1]
        loop.log.current_row.update({"valid_cost": cost, "train_cost": cost / 2, AWKWARD: 1, "note": "fine"})

    (linear := Linear(3, 2)).initialize()
    model = Model(linear.apply(matrix("x")))
    extensions = [Call(record, after_batch=True), FinishAfter(after_n_batches=4), Checkpoint(path)]
    MainLoop(Averager(), stream(), model, extensions=extensions).run()
    return model.get_parameter_values()


@pytest.fixture
def weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return trained("run.bricks")


def inspected(file, capsys):
    assert main(["inspect", str(file), "--json"]) == 0
    return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)


def test_inspect_shows_the_status_the_parameters_and_the_latest_and_best_records(weights, capsys):
    summary = inspected("run.bricks", capsys)
    assert (summary["state"], summary["epochs_done"], summary["iterations_done"]) == ("finished", 1, 4)
    assert summary["parameters"]["/linear.W"] == {"shape": [3, 2], "dtype": "float32"}
    assert summary["records"]["valid_cost"] == {
        "latest": {"value": 0.75, "iteration": 4},
        "lowest": {"value": 0.25, "iteration": 3},
        "highest": {"value": 0.75, "iteration": 4},
    }
    assert main(["inspect", "run.bricks"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"State finished", "/linear.W 3 x 2 float32 6", "In all 8", "note fine at 4"} <= set(lines)
    assert "valid_cost 0.75 at 4 0.25 at 3 0.75 at 4" in lines and "\x1b" not in "".join(lines)
    save_parameters(weights, "weights.bricks")
    assert inspected("weights.bricks", capsys)["parameters"] == summary["parameters"]


def test_export_writes_what_other_tools_read(weights, tmp_path):
    for name in ("w.npz", "w.safetensors", "w.bricks", "log.csv", "log.jsonl"):
        assert main(["export", "run.bricks", name]) == 0
    with np.load("w.npz") as arrays:
        np.testing.assert_equal([dict(arrays), load_file("w.safetensors"), load_parameters("w.bricks")], [weights] * 3)
    with open("log.csv", encoding="utf-8") as table, open("log.jsonl") as lines:
        for rows in (csv.DictReader(table), map(json.loads, lines)):
            np.testing.assert_equal([float(row["valid_cost"]) for row in rows], COSTS)


def test_plot_draws_each_run_with_names_as_plain_text(weights, tmp_path):
    trained("b/run.bricks", scale=2)
    runs = {name: plot._curves(tmp_path / f"{name}.bricks") for name in ("run", "b/run")}
    (axes,) = plot.draw(runs, ["*_cost"], False).axes
    lines = {text.get_text(): line for text, line in zip(axes.get_legend().get_texts(), axes.lines, strict=True)}
    assert len(lines) == 4
    np.testing.assert_equal(lines["b/run: valid_cost"].get_xydata().T, [[1, 2, 3, 4], 2 * np.array(COSTS)])
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert main(["plot", "run.bricks", "b/run.bricks", "-r", AWKWARD, "-r", "valid_cost", "-o", "p.svg"]) == 0
    assert {"b/run", "valid_cost", AWKWARD.replace("\x1b", "\\x1b")} <= set(
        ElementTree.parse("p.svg").getroot().itertext()
    )


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("plot run.bricks -r valid_cots", 1, "Did you mean 'valid_cost'?"),
        ("plot run.bricks -o run.bricks", 2, ".png"),
        ("plot weights.bricks", 1, "only weights"),
        ("export weights.bricks log.csv", 1, "only weights"),
        ("export run.bricks out.txt", 2, ".safetensors"),
        ("export run.bricks run.bricks", 1, "another name"),
        ("export weights.bricks run.bricks", 1, "checkpoint of a run"),
        ("export run.bricks run.bricks/log.csv", 1, "Cannot save"),
    ],
)
def test_a_mistake_gets_one_line_and_costs_nothing(words, status, message, weights, tmp_path, capsys):
    save_parameters(weights, "weights.bricks")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert main(words.split()) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize("words", ["resume {}", "inspect {}", "plot {} --watch", "export {} o.csv", "export {} o.npz"])
def test_a_truncated_or_foreign_file_gets_one_line(words, weights, tmp_path, capsys):
    good, bad = (tmp_path / "run.bricks").read_bytes(), tmp_path / "bad.bricks"
    np.savez("arrays.npz", x=np.ones(2))
    with zipfile.ZipFile("other.zip", "w") as other:
        other.writestr("manifest.json", '{"format": 1}')
    foreign = [(tmp_path / name).read_bytes() for name in ("arrays.npz", "other.zip")]
    foreign += [b"", b"a,b\n1,2\n", pickle.dumps({}), random.Random(0).randbytes(2000)]
    for data in [*foreign, *(good[:size] for size in (10, len(good) // 2, len(good) - 1)), None, "folder"]:
        bad.write_bytes(data) if isinstance(data, bytes) else bad.mkdir() if data else bad.unlink()
        assert main(words.format(bad).split()) == 1
        output, errors = capsys.readouterr()
        assert not output and len(errors.splitlines()) == 1 and errors.startswith("bricks: ") and str(bad) in errors
    assert not [*tmp_path.glob("o.*"), *tmp_path.glob("*.png")]


def test_doctor_says_whether_a_function_can_be_compiled(capsys):
    assert main(["doctor"]) == 0
    labels = {line.split()[0] for line in capsys.readouterr().out.splitlines()}
    assert labels >= {"Compiler", "Processor", "Threads", "Cache", "GPU"}
    with config.override(cc="no-such-compiler", backend="c"):
        assert main(["doctor"]) == 1
    assert "FAILED: BRICKS_CC is 'no-such-compiler'" in capsys.readouterr().out


STEPPED = """
from bricks.loop import publishing
publishing.PUBLISH_SECONDS = 0
Averager.process_batch = lambda self, batch: print("waiting", flush=True) or input()
build("run.bricks").run()
"""


def test_another_process_follows_a_run_that_has_not_saved_yet_and_sees_it_killed(tmp_path, capsys):
    def step():
        print(file=run.stdin, flush=True)
        assert run.stdout.readline() == "waiting\n"

    path, picture = tmp_path / "run.bricks", tmp_path / "plot.png"
    options = {"cwd": project(tmp_path, STEPPED), "env": ENVIRONMENT, "text": True}
    watch = [sys.executable, "-m", "bricks", "plot", "run.bricks", "--watch", "--interval", "0.05"]
    with subprocess.Popen(
        [sys.executable, "train.py"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options
    ) as run:
        assert run.stdout.readline() == "waiting\n"
        with subprocess.Popen(watch, stderr=subprocess.PIPE, **options) as watcher:
            try:
                assert any(line.startswith("Waiting for the run") for line in watcher.stderr)
                pictures, patience = {None}, time.monotonic() + 120
                for count in (2, 3):
                    step()
                    while len(pictures) < count and time.monotonic() < patience:
                        pictures.add(picture.read_bytes() if picture.exists() else None)
                        time.sleep(0.05)
            finally:
                watcher.send_signal(signal.SIGTERM)
        assert len(pictures) == 3 and list(load_log(path).channel("total")) == [1, 2]
        assert inspected(path, capsys)["state"] == "running"
        run.kill()
    summary = inspected(path, capsys)
    assert (summary["state"], summary["iterations_done"], summary["saved"]) == ("killed", 2, None)
