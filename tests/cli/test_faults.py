"""What goes wrong around long runs, each with real processes and signals."""

import json
import os
import pickle
import zipfile

import numpy as np
import pytest

from bricks.serialization import load_log, load_parameters
from tests.cli.test_resume import python, resume
from tests.loop.toys import records

SCRIPT = """
import os, resource, signal
import numpy as np
from bricks import MainLoop, Model, config, tensor as T
from bricks.algorithms import GradientDescent, Momentum
from bricks.data import DataStream, IndexableDataset, ShuffledScheme
from bricks.extensions import *
from bricks.nn import LookupTable

config.backend = "numpy"
setting = lambda name, default: type(default)(os.environ.get(name, default))
rows = np.random.default_rng(setting("SPLIT", 0)).permutation(100)[:6]
table = LookupTable(100, setting("WIDTH", 3))
table.initialize()
cost = ((table.apply(T.lvector("x")) - 1) ** 2).mean().copy("cost")
rule = Momentum(setting("RATE", 0.5), 0.5)

class Scripted(TrainingExtension):
    def before_training(self):
        table.W.set_value(np.full(table.W.dims, 7.0))  # Pretrained embeddings.

    def after_batch(self, batch):
        if self.main_loop.status["iterations_done"] == setting("AT", 0):
            exec(os.environ["DO"])

    def after_epoch(self):
        losses = [0.5, 0.3, 0.4, 0.35, 0.45, 0.2]
        self.main_loop.log.current_row["valid"] = losses[self.main_loop.status["epochs_done"] - 1]

    def on_error(self, exception):
        os.seteuid(os.getuid())
        os.chmod(".", 0o700)
        print("on_error", type(exception).__name__)

    def after_training(self):
        print("rate", rule.learning_rate.get_value())

stream = DataStream(IndexableDataset({"x": rows}), ShuffledScheme(6, 2))
algorithm = GradientDescent(cost=cost, parameters=[table.W], step_rule=rule)
MainLoop(algorithm, stream, Model(cost), extensions=[
    Scripted(), TrainingDataMonitoring([cost], after_batch=True),
    EarlyStopping("valid", checkpoint_filename="best.bricks", epochs=3),
    ReduceOnPlateau("valid", rule.learning_rate, factor=0.5, patience=1),
    Checkpoint("run.bricks", after_epoch=True)]).run()
"""
TERMINATE = "os.kill(os.getpid(), signal.SIGTERM)"


def train(folder, status, **environment):
    (folder / "train.py").write_text(SCRIPT)
    result = python(folder, "train.py", **environment)
    assert result.returncode == status, result.stderr
    return result


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("unbroken"), 0)
    return folder


def finish(folder, unbroken):
    """Resumes, and checks that the run and its best model end as the unbroken ones did."""
    result = resume(folder, "run.bricks")
    assert result.returncode == 0, result.stderr
    for name in ("run.bricks", "best.bricks"):
        np.testing.assert_equal(load_parameters(folder / name), load_parameters(unbroken / name))
        assert records(load_log(folder / name)) == records(load_log(unbroken / name))
    return result


def test_the_best_file_the_patience_and_trained_embeddings_survive_resuming(unbroken, tmp_path):
    train(tmp_path, 143, AT="7", DO=TERMINATE)
    finish(tmp_path, unbroken)
    best, log = load_log(tmp_path / "best.bricks"), load_log(tmp_path / "run.bricks")
    assert best[best.status["iterations_done"]]["valid"] == 0.3
    assert log.status["epochs_done"] == 2 + 3
    assert log[1]["cost"] == 36 and log[8]["cost"] < 18
    again = resume(tmp_path, "run.bricks")
    assert again.returncode == 0 and "already finished" in again.stderr and not again.stdout


def test_a_decayed_rate_stays_unless_the_script_starts_from_another(tmp_path):
    assert train(tmp_path, 143, AT="10", DO=TERMINATE).stdout == "rate 0.25\n"
    assert resume(tmp_path, "run.bricks", AT="11", DO=TERMINATE).stdout == "rate 0.25\n"
    (tmp_path / "train.py").write_text(SCRIPT.replace('"RATE", 0.5', '"RATE", 0.75'))
    edited = resume(tmp_path, "run.bricks", "--script", "train.py", AT="12", DO=TERMINATE)
    assert edited.stdout == "rate 0.75\n"
    assert list(load_log(tmp_path / "run.bricks")[11]["hyperparameters_changed"].values()) == [(0.25, 0.75)]


def flip_a_weight(data):
    place = data.index(np.full(9, 7, "<f4").tobytes())
    return data[:place] + b"\1" + data[place + 1 :]


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], flip_a_weight], ids=["cut", "flipped"])
def test_a_damaged_save_is_named_and_the_previous_one_resumed(damage, unbroken, tmp_path):
    train(tmp_path, 143, AT="8", DO=TERMINATE)
    path = tmp_path / "run.bricks"
    path.write_bytes(damaged := damage(path.read_bytes()))
    errors = finish(tmp_path, unbroken).stderr
    assert f"{path} is damaged" in errors and f"Using the previous save, {path}.previous" in errors
    assert "after iteration 6" in errors and (tmp_path / "run.bricks.damaged").read_bytes() == damaged


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))", "File too large"),
        ("os.chmod('.', 0o500); os.seteuid(os.getuid() or 65534)", "Permission denied"),  # No mode stops root.
    ],
    ids=["no room", "no permission"],
)
def test_a_save_that_fails_names_the_path_and_leaves_the_old_file_and_no_other(action, reason, unbroken, tmp_path):
    errors = train(tmp_path, 1, AT="9", DO=action).stderr
    assert reason in errors.splitlines()[-1] and str(tmp_path / "run.bricks") in errors.splitlines()[-1]
    assert load_log(tmp_path / "run.bricks").status["iterations_done"] == 6
    assert not list(tmp_path.glob(".*.partial")) + list(tmp_path.glob(".*.lock"))
    finish(tmp_path, unbroken)


@pytest.mark.parametrize(
    ("action", "error", "frame"),
    [("1 / 0", "ZeroDivisionError", "in after_batch"), ("rows[:] = 100", "RangeError", "in process_batch")],
    ids=["extension", "batch"],
)
def test_after_an_exception_on_error_runs_and_the_last_good_checkpoint_stays(action, error, frame, unbroken, tmp_path):
    result = train(tmp_path, 1, AT="7", DO=action)
    assert result.stdout == f"on_error {error}\n" and frame in result.stderr and f"{error}: " in result.stderr
    summary = json.loads(python(tmp_path, "-m", "bricks", "inspect", "run.bricks", "--json").stdout)
    assert (summary["state"], summary["iterations_done"], summary["saved"]["iterations_done"]) == ("failed", 7, 6)
    assert frame in summary["error"]
    finish(tmp_path, unbroken)


def test_another_model_or_split_is_an_error_that_lists_the_differences(tmp_path):
    train(tmp_path, 143, AT="2", DO=TERMINATE)
    before = (tmp_path / "run.bricks").read_bytes()
    result = resume(tmp_path, "run.bricks", WIDTH="4", SPLIT="1")
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "/lookuptable.W was (100, 3) float32 and is (100, 4) float32" in result.stderr
    assert "the sample of 'x' holds other values" in result.stderr
    assert (tmp_path / "run.bricks").read_bytes() == before


def test_a_pickle_and_a_header_that_claims_a_terabyte_are_refused(unbroken, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "marker"),)

    (tmp_path / "pickle.bricks").write_bytes(pickle.dumps(Marker()))
    (tmp_path / "train.py").write_text(SCRIPT)
    with zipfile.ZipFile(unbroken / "run.bricks") as good, zipfile.ZipFile(tmp_path / "huge.bricks", "w") as bad:
        for name in good.namelist():
            data = good.read(name)
            bad.writestr(name, data.replace(b"[100,3]", b"[250000000000]") if name == "arrays.json" else data)
    for name, message in (("pickle.bricks", "not a Bricks file"), ("huge.bricks", "claims 1000000000000 bytes")):
        result = resume(tmp_path, name)
        assert result.returncode == 1 and message in result.stderr and len(result.stderr.splitlines()) == 1
    assert not (tmp_path / "marker").exists()
