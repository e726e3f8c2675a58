"""Following a record: the best value, early stopping and lowering a rate on a plateau."""

import numpy as np
import pytest

from bricks import MainLoop, config, shared, tensor as T
from bricks.algorithms import Adam, UpdatesAlgorithm
from bricks.data import DataStream, IndexableDataset, SequentialScheme
from bricks.extensions import (
    Checkpoint,
    DataStreamMonitoring,
    EarlyStopping,
    FinishAfter,
    FinishIfNoImprovementAfter,
    OnLogRecord,
    ReduceOnPlateau,
    TrackTheBest,
    TrainingExtension,
)
from bricks.graph import PARAMETER, add_role
from bricks.serialization import load_parameters


@pytest.fixture(autouse=True)
def without_compiling(monkeypatch):
    monkeypatch.setattr(config, "backend", "numpy")


def loop_with(losses, *extensions, epochs=None, **triggers):
    """Epochs of two batches, after which ``valid_loss`` takes these values. The parameter counts the batches."""
    clock = shared(0.0, "clock")
    add_role(clock, PARAMETER)
    loss = T.constant(np.repeat(np.float64([9, *losses]), 2))[clock.astype("int64")].copy("loss")
    stream = DataStream(IndexableDataset({"x": np.zeros(2)}), SequentialScheme(2, 1))
    algorithm = UpdatesAlgorithm([(clock, clock + 1)], on_unused_sources="ignore")
    monitor = DataStreamMonitoring([loss], None, prefix="valid", **triggers)
    finish = FinishAfter(after_n_epochs=epochs or len(losses))
    return MainLoop(algorithm, stream, extensions=[monitor, *extensions, finish])


def run(*arguments, **options):
    loop = loop_with(*arguments, **options)
    loop.run()
    return loop


def logged(loop, name):
    return {time: row[name] for time, row in loop.log.items() if name in row}


def test_nan_and_ties_are_never_the_best():
    loop = run([np.nan, 0.5, 0.4, np.nan, 0.4], TrackTheBest("valid_loss"))
    assert loop.status["best_valid_loss"] == 0.4
    assert list(logged(loop, "valid_loss_best_so_far")) == [0, 4, 6]


def test_two_trackers_of_one_record_both_give_notice():
    trackers = [TrackTheBest("valid_loss", name, choose_best=max) for name in "ab"]
    loop = run([1, 3, 2], *trackers, before_first_epoch=False)
    assert list(logged(loop, "a")) == list(logged(loop, "b")) == [2, 4]


@pytest.mark.parametrize("checkpoint", ["its own", "listed", "unlisted"])
def test_early_stopping_with_default_triggers_leaves_the_best_model_on_disk(checkpoint, tmp_path):
    extension = None if checkpoint == "its own" else Checkpoint(tmp_path / "run.bricks")
    stopping = EarlyStopping("valid_loss", extension, tmp_path / "best.bricks", epochs=2)
    loop = run([5, 3, 4, 3, 1], *[extension] * (checkpoint == "listed"), stopping)
    assert loop.status["epochs_done"] == 4
    assert load_parameters(tmp_path / "best.bricks") == {"clock": 4}
    assert logged(loop, "valid_loss_best_so_far_patience_epochs") == {0: 2, 2: 2, 4: 2, 6: 1, 8: 0}
    assert extension is None or load_parameters(tmp_path / "run.bricks") == {"clock": 8}


def test_early_stopping_follows_a_monitor_that_fires_within_epochs(tmp_path):
    stopping = EarlyStopping("valid_loss", checkpoint_filename=tmp_path / "best.bricks", iterations=4)
    loop = run([1, 2, 3, 4, 5], stopping, after_epoch=False, every_n_batches=3)
    assert loop.status["iterations_done"] == 7
    assert load_parameters(tmp_path / "best.bricks") == {"clock": 3}


def test_patience_and_the_best_file_carry_over_a_resumption_and_patience_can_be_raised(tmp_path):
    def start(epochs, patience):
        checkpoint = Checkpoint(tmp_path / "run.bricks", resume=True)
        stopping = EarlyStopping("valid_loss", checkpoint, tmp_path / "best.bricks", epochs=patience)
        return run([0.5, 0.3, 0.4, 0.4, 0.4, 0.4, 0.4], stopping, checkpoint, epochs=epochs).status["epochs_done"]

    assert [start(2, 2), start(7, 2), start(7, 2), start(7, 4)] == [2, 4, 4, 6]
    assert load_parameters(tmp_path / "best.bricks") == {"clock": 4}


def test_a_plateau_lowers_the_rate_down_to_its_minimum():
    rate = shared(1.0, "rate")
    plateau = ReduceOnPlateau("valid_loss", rate, 0.5, patience=2, threshold=0.1, cooldown=1, minimum=0.375)
    loop = run([1, 0.95, np.nan, 2, 2, 0.5, 2, 2, 2, 2, 2], plateau)
    assert logged(loop, "rate_reduced_to") == {6: 0.5, 16: 0.375}


def test_a_plateau_agrees_with_pytorch():
    torch = pytest.importorskip("torch")
    losses, rate = np.random.default_rng(0).random(30), shared(1.0, "rate")
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1.0)
    # PyTorch's patience is the number of failures that it lets pass.
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=2, cooldown=2)
    for loss in losses:
        scheduler.step(loss)
    run(losses, ReduceOnPlateau("valid_loss", rate, 0.5, patience=3, cooldown=2))
    assert rate.get_value() == optimizer.param_groups[0]["lr"] < 1


@pytest.mark.parametrize(
    ("make", "nearest"),
    [
        (lambda: [TrackTheBest("valid_los")], "valid_loss"),
        (lambda: [EarlyStopping("loss", epochs=1)], "valid_loss"),
        (lambda: [ReduceOnPlateau("validloss", shared(1.0))], "valid_loss"),
        (lambda: [TrackTheBest("valid_loss", "better"), FinishIfNoImprovementAfter("beter", epochs=1)], "better"),
        (lambda: [FinishAfter().add_condition(["after_epoch"], OnLogRecord("valid_lost"))], "valid_loss"),
    ],
)
def test_an_unknown_record_is_an_error_before_the_first_batch(make, nearest):
    loop = loop_with([1], *make())
    with pytest.raises(ValueError, match=f"Did you mean '{nearest}'"):
        loop.run()
    assert loop.status["iterations_done"] == 0


def test_a_users_extension_may_write_the_record(capsys):
    class Writer(TrainingExtension):
        def after_epoch(self):
            self.main_loop.log.current_row["valid_loss2"] = 7

    assert run([1], Writer(), TrackTheBest("valid_loss2")).status["best_valid_loss2"] == 7
    assert "Did you mean 'valid_loss'" in capsys.readouterr().err


def test_a_tracker_ahead_of_its_monitor_is_an_error():
    loop = loop_with([1])
    loop.extensions.insert(0, EarlyStopping("valid_loss", epochs=1))
    with pytest.raises(ValueError, match=r"EarlyStopping would look .* before DataStreamMonitoring"):
        loop.run()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: EarlyStopping("loss"), "either iterations= or epochs="),
        (lambda: EarlyStopping("loss", epochs=-1), "epochs must be a whole number"),
        (lambda: EarlyStopping("loss", epochs=1, after_epochs=True), "Did you mean 'after_epoch'"),
        (lambda: EarlyStopping("loss", Checkpoint("run.bricks"), epochs=1), "checkpoint_filename"),
        (lambda: TrackTheBest(T.scalar("loss")), "full name in the log"),
        (lambda: TrackTheBest("loss", choose_best="max"), "such as min or max"),
        (lambda: ReduceOnPlateau("loss", 0.1), "changes a shared scalar"),
        (lambda: ReduceOnPlateau("loss", shared(0.1), factor=2), "0 < factor < 1"),
    ],
)
def test_impossible_settings_are_refused(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_the_model_before_training_can_be_the_best(tmp_path):
    loop = run([10, 11, 12], EarlyStopping("valid_loss", checkpoint_filename=tmp_path / "best.bricks", epochs=2))
    assert loop.status["epochs_done"] == 2 and load_parameters(tmp_path / "best.bricks") == {"clock": 0}


def test_patience_runs_out_on_a_validation_that_is_always_nan(capsys):
    loop = run([np.nan] * 6, EarlyStopping("valid_loss", epochs=2), before_first_epoch=False)
    assert loop.status["epochs_done"] == 3 and "no best model" in capsys.readouterr().err


def on_best(event):
    return FinishAfter().add_condition([event], OnLogRecord("valid_loss_best_so_far"))


@pytest.mark.parametrize(
    ("extensions", "triggers", "message"),
    [
        (lambda: [on_best("after_epoch"), TrackTheBest("valid_loss")], {}, "Put it later"),
        (lambda: [TrackTheBest("valid_loss"), on_best("after_batch")], {}, "a trigger in common"),
        (lambda: [EarlyStopping("valid_loss", epochs=1)], {"after_epoch": False, "after_training": True}, "in common"),
        (lambda: [TrackTheBest("valid_loss"), TrackTheBest("valid_loss", "worst", max)], {}, "disagree"),
        (lambda: [ReduceOnPlateau("valid_loss", Adam().learning_rate)], {}, "the algorithm does not read"),
        (lambda: [EarlyStopping("valid_loss", patience=3)], {}, "epochs= or iterations="),
    ],
)
def test_an_extension_that_could_never_act_rightly_is_refused(extensions, triggers, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run([3, 2, 1], *extensions(), **triggers)
