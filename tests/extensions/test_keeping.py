"""Which saves ``Checkpoint`` keeps, ``Load``, and the time limit."""

import math
import os
import signal
import tracemalloc

import numpy as np
import pytest

from bricks import MainLoop, Model, config, shared, tensor as T
from bricks.algorithms import GradientDescent, Momentum
from bricks.cli import main
from bricks.extensions import Checkpoint, EarlyStopping, FinishAfter, Load, TrainingDataMonitoring
from bricks.graph import PARAMETER, add_role
from bricks.loop import profile, saves
from bricks.nn import Linear
from bricks.serialization import CheckpointError, load_log, load_parameters, save_parameters
from tests.loop.toys import Averager, Call, loop_of, ran, records, stream


@pytest.fixture
def path(tmp_path):
    with config.override(backend="numpy"):
        yield tmp_path / "run.bricks"


def parameter(value, name):
    add_role(variable := shared(np.asarray(value, "float32"), name), PARAMETER)
    return variable


def fitted(batches, *extensions, name="b"):
    """Fits w + b to shuffled numbers, with momentum."""
    w, b = parameter(0, "w"), parameter([0.5], name)
    cost = ((T.vector("x") - w - b.sum()) ** 2).mean().copy("cost")
    algorithm = GradientDescent(cost=cost, parameters=[w, b], step_rule=Momentum(0.05, 0.5))
    monitor = TrainingDataMonitoring([cost], after_batch=True)
    extensions = [monitor, *extensions, FinishAfter(after_n_batches=batches)]
    (loop := MainLoop(algorithm, stream(shuffled=True), Model(cost), extensions=extensions)).run()
    return loop


def logging(*values):
    def record(loop):
        loop.log.current_row["valid"] = values[loop.status["iterations_done"] - 1]

    return Call(record, after_batch=True)


def iterations(folder):
    return {file.name: load_log(file).status["iterations_done"] for file in folder.glob("*.bricks")}


def test_the_last_k_saves_are_kept_across_resuming_and_leave_with_their_run(path):
    def run(batches, **options):
        ran(FinishAfter(after_n_batches=batches), Checkpoint(path, every_n_batches=4, keep_last=2, **options))

    path.with_name("run.iter1.bricks").write_bytes(b"someone's file")
    run(8)
    run(13, resume=True)
    assert path.with_name("run.iter1.bricks").read_bytes() == b"someone's file"
    path.with_name("run.iter1.bricks").unlink()
    assert iterations(path.parent) == {"run.bricks": 13, "run.iter12.bricks": 12, "run.iter13.bricks": 13}
    run(1)
    old = {"run.1.bricks": 13, "run.1.iter12.bricks": 12, "run.1.iter13.bricks": 13}
    assert iterations(path.parent) == old | {"run.bricks": 1, "run.iter1.bricks": 1}


@pytest.mark.parametrize(("choose", "best"), [(min, 3), (max, 2)])
def test_the_best_save_ignores_nan_and_ties_and_survives_resuming(choose, best, path):
    for batches in (3, 6):
        checkpoint = Checkpoint(path, resume=True, keep_best="valid", choose_best=choose)
        ran(checkpoint, logging(math.nan, 0.5, 0.3, 0.4, 0.3, math.nan), FinishAfter(after_n_batches=batches))
    assert iterations(path.parent) == {"run.bricks": 6, "run.best.bricks": best}


@pytest.mark.parametrize("how", ["keep_best", "second checkpoint", "early stopping"])
def test_a_crash_between_two_saves_of_one_event_does_not_lose_the_best(how, path, monkeypatch):
    best, written, write = path.with_name("run.best.bricks"), [], saves.write_archive

    def run():
        extensions = [Checkpoint(path, after_batch=True, resume=True, keep_best="valid" if "keep" in how else None)]
        if how == "second checkpoint":
            extensions += [Checkpoint(best, after_training=False, keep_best="valid")]
        if how == "early stopping":
            extensions += [EarlyStopping("valid", checkpoint_filename=best, iterations=5, after_batch=True)]
        ran(logging(0.5, 0.3, 0.4), *extensions, FinishAfter(after_n_batches=3))

    def write_until_the_fourth(*arguments):
        written.append(write(*arguments))
        assert len(written) != 4

    monkeypatch.setattr(saves, "write_archive", write_until_the_fourth)
    with pytest.raises(AssertionError):
        run()
    run()
    assert iterations(path.parent) == {"run.bricks": 3, "run.best.bricks": 2}


def test_a_weights_only_file_holds_the_best_weights_and_nothing_else(path, capsys):
    best = Checkpoint(path, weights_only=True, keep_best="valid", after_training=False)
    fitted(3, logging(0.5, 0.3, 0.4), best)
    assert load_parameters(path) == fitted(2).model.get_parameter_values()
    assert main(["resume", str(path)]) == 1 and "only weights" in capsys.readouterr().err
    fitted(1, Checkpoint(path, weights_only=True))
    assert load_parameters(path.with_name("run.1.bricks")) == fitted(2).model.get_parameter_values()


def test_parameters_that_are_not_finite_never_replace_a_good_save(path, capsys):
    spoil = Call(lambda loop: loop.model.get_parameter_dict()["w"].set_value(np.nan), after_n_batches=3)
    fitted(3, spoil, Checkpoint(path, after_batch=True))
    assert iterations(path.parent) == {"run.bricks": 2, "run.error.bricks": 3}
    assert load_log(f"{path}.previous").status["iterations_done"] == 1
    assert "w is not finite" in capsys.readouterr().err


def test_a_parameter_that_is_infinite_by_design_is_saved(path):
    model = Model(parameter([0, -np.inf], "mask").sum())
    MainLoop(Averager(), stream(), model, extensions=[FinishAfter(after_n_batches=1), Checkpoint(path)]).run()
    assert load_parameters(path)["mask"].tolist() == [0, -np.inf]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_last": 0}, "from 1 up"),
        ({"keep_best": True}, "full name"),
        ({"keep_best": "cots"}, "Did you mean 'cost'"),
        ({"weights_only": True, "resume": True}, "cannot be resumed"),
    ],
)
def test_mistaken_options_are_errors_before_the_first_batch(options, message, path):
    with pytest.raises((TypeError, ValueError), match=message):
        fitted(1, Checkpoint(path, **options))
    assert not path.exists()


@pytest.mark.parametrize("how", ["save", "resume", "Load"])
def test_no_second_copy_of_the_weights_is_made(how, path):
    def build(value, *extensions):
        model = Model(parameter(np.full(5_000_000, value, "float32"), "w").sum())
        return MainLoop(Averager(), stream(), model, extensions=[FinishAfter(after_n_batches=1), *extensions])

    build(1, Checkpoint(path)).run()
    loop = build(how == "save", Load(path) if how == "Load" else Checkpoint(path, resume=how == "resume"))
    tracemalloc.start()
    loop.run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6 and loop.model.parameters[0].get_value(borrow=True).min() == 1


def weights(loop):
    return loop.model.get_parameter_values()


def test_load_takes_only_the_parameters_by_default(path):
    first = fitted(4, Checkpoint(path))
    save_parameters(first.model, path.with_name("weights.bricks"))
    for file in path.parent.glob("*.bricks"):
        loop = fitted(0, Load(file))
        assert weights(loop) == weights(first) and loop.status["iterations_done"] == 0 and not records(loop.log)


def test_load_with_log_and_iteration_state_starts_a_run_that_equals_an_unbroken_one(path):
    fitted(4, Checkpoint(path))
    before = path.read_bytes()
    fork, unbroken = fitted(8, Load(path, True, True), Checkpoint(path.with_name("fork.bricks"))), fitted(8)
    assert weights(fork) == weights(unbroken) and records(fork.log) == records(unbroken.log)
    assert path.read_bytes() == before


def batches_of(*extensions, batches):
    seen = []
    spy = Call(None, before_batch=True)
    spy.do = lambda callback, batch: seen.append(batch["x"].tolist())
    return fitted(batches, spy, *extensions), seen


def test_load_can_take_the_log_or_the_position_alone(path):
    first, (_, order) = fitted(4, Checkpoint(path)), batches_of(batches=9)
    loop, seen = batches_of(Load(path, load_log=True), batches=7)
    assert seen == order[:3] and loop.status["epochs_done"] == 1 and loop.log[4]["cost"] == first.log[4]["cost"]
    loop, seen = batches_of(Load(path, load_iteration_state=True), batches=5)
    assert seen == order[4:] and list(records(loop.log)) == [1, 2, 3, 4, 5]
    assert loop.log[1]["cost"] == fitted(5).log[5]["cost"]


def test_load_of_the_runs_own_path_reads_it_first_and_tolerates_its_absence(path):
    for batches in (2, 5):
        loop = fitted(batches, Load(path, True, True), Checkpoint(path))
    assert weights(loop) == weights(fitted(5)) and iterations(path.parent) == {"run.bricks": 5}
    assert weights(fitted(0, Checkpoint(path), Load(path))) == weights(loop)
    assert iterations(path.parent) == {"run.bricks": 0, "run.1.bricks": 5}


def test_a_missing_file_is_an_error_unless_the_run_is_resumed(path):
    pretrained = path.with_name("pretrained.bricks")
    for options in ((), (True, True)):
        with pytest.raises(CheckpointError, match=r"pretrained\.bricks"):
            fitted(1, Load(pretrained, *options))
    save_parameters({"w": np.float32(3), "b": np.zeros(1, "float32")}, pretrained)
    unbroken = fitted(4, Load(pretrained))
    fitted(2, Load(pretrained), Checkpoint(path))
    pretrained.unlink()
    assert weights(fitted(4, Load(pretrained), Checkpoint(path, resume=True))) == weights(unbroken)


def test_a_partial_load_must_be_asked_for(path):
    first = fitted(2, Checkpoint(path))
    with pytest.raises(ValueError, match="strict=False"):
        fitted(0, Load(path), name="head")
    with pytest.warns(UserWarning, match="head"):
        loop = fitted(0, Load(path, strict=False), name="head")
    assert weights(loop) == {"w": weights(first)["w"], "head": 0.5}
    assert weights(fitted(0, Load(path, exclude=["b"]))) == {"w": weights(first)["w"], "b": 0.5}
    assert weights(fitted(0, Load(path, rename={"b": "head"}), name="head"))["head"] == weights(first)["b"]


def test_the_time_limit_counts_training_across_resumptions_and_can_be_raised(path, monkeypatch, capsys):
    def run(minutes, *more):
        loop = loop_of(FinishAfter(after_n_minutes=minutes), Checkpoint(path, resume=True), *more)
        monkeypatch.setattr(profile, "perf_counter", lambda: os.getpid() + 60.0 * len(loop.algorithm.seen))
        loop.run()
        return loop.status["iterations_done"]

    with pytest.raises(SystemExit):
        run(4.5, Call(lambda loop: signal.raise_signal(signal.SIGTERM), after_n_batches=2))
    assert (run(4.5), run(4.5)) == (5, 5)
    assert "already finished" in capsys.readouterr().err
    assert run(7) == 7
    with pytest.raises(ValueError, match="after_n_minutes"):
        FinishAfter(after_n_minutes="5")


def test_a_model_that_only_load_initialises_can_be_resumed(path):
    def run(batches):
        cost = Linear(1, 1).apply(T.vector("x").dimshuffle(0, "x")).mean()
        algorithm = GradientDescent(cost=cost, parameters=Model(cost).parameters)
        extensions = [Load(start), Checkpoint(path, resume=True), FinishAfter(after_n_batches=batches)]
        MainLoop(algorithm, stream(), Model(cost), extensions=extensions).run()

    save_parameters({"/linear.W": [[0.0]], "/linear.b": [4.0]}, start := path.with_name("start.bricks"))
    run(1)
    run(3)
    assert load_parameters(path)["/linear.b"] == 4 - 3


def test_resuming_with_another_version_says_so(path, monkeypatch, capsys):
    ran(FinishAfter(after_n_batches=1), Checkpoint(path))
    monkeypatch.setattr("bricks.__version__", "99")
    ran(FinishAfter(after_n_batches=2), Checkpoint(path, resume=True))
    assert "not 99, so results may differ" in capsys.readouterr().err
