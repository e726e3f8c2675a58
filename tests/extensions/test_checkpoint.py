import os
import random
import signal

import numpy as np
import pytest

from bricks.data import (
    BatchScheme,
    Dataset,
    DataStream,
    IndexableDataset,
    IterableDataset,
    Mapping,
    SequentialScheme,
    Transformer,
)
from bricks.extensions import Checkpoint, CompositeExtension, FinishAfter, SimpleExtension, TrainingExtension
from bricks.serialization import CheckpointError, launch, load_log
from tests.loop.toys import Averager, Call, Witness, loop_of, ran, records, stream


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.bricks"


def terminate(loop=None):
    signal.raise_signal(signal.SIGTERM)


class Validation(SimpleExtension):
    """Reads a whole epoch of a stream and logs something that depends on its order."""

    postponable = True

    def __init__(self, data, during=lambda loop: None, **triggers):
        super().__init__(**triggers)
        self.data, self.during, self.count = data, during, 0

    def do(self, which_callback, *args):
        self.count += 1
        seen = self.main_loop.log.current_row.setdefault("valid", [self.count, random.random()])
        for batch in self.data.get_epoch_iterator():
            seen.append(np.asarray(batch[0]).tolist())
            self.during(self.main_loop)


class InPlaceShuffle(BatchScheme):
    def __init__(self):
        super().__init__(6, 2)
        self.order, self.rng = list(range(6)), np.random.RandomState(0)

    def get_request_iterator(self):
        self.rng.shuffle(self.order)
        return (self.order[start : start + 2] for start in (0, 2, 4))


class Reshuffled:
    def __iter__(self):
        yield from np.random.permutation(3)


class Walk(Dataset):
    """Each epoch goes on from where the last one ended."""

    provides_sources = ("x",)

    def open(self):
        return {"place": 0, "left": 3}

    def next_epoch(self, state):
        return {"place": state["place"], "left": 3}

    def get_data(self, state=None, request=None):
        if not state["left"]:
            raise StopIteration
        state.update(place=state["place"] + 1, left=state["left"] - 1)
        return (state["place"],)


class Running(Transformer):
    def __init__(self, data_stream):
        super().__init__(data_stream)
        self.total = 0

    def transform_batch(self, batch):
        self.total += batch[0].sum()
        return (batch[0] + self.total,)


def noisy():
    rng = np.random.default_rng(0)
    return Mapping(stream(shuffled=True), lambda data: (data[0] + rng.random() + np.random.rand(),))


STREAMS = {
    "shuffled": lambda: stream(shuffled=True),
    "lambda with noise": noisy,
    "own transformer": lambda: Running(stream(shuffled=True)),
    "own scheme": lambda: DataStream(IndexableDataset({"x": np.arange(6)}), InPlaceShuffle()),
    "generator": lambda: DataStream(IterableDataset({"x": Reshuffled()})),
    "carried state": lambda: DataStream(Walk()),
}


def seeded(seed):
    random.seed(seed)
    np.random.seed(seed)


@pytest.fixture(autouse=True)
def global_generators():
    states = random.getstate(), np.random.get_state()
    yield
    random.setstate(states[0])
    np.random.set_state(states[1])


def assert_same_run(loop, other):
    assert loop.algorithm.seen == other.algorithm.seen
    assert loop.algorithm.mean.tobytes() == other.algorithm.mean.tobytes()
    assert records(loop.log) == records(other.log)
    assert loop.status["_epoch_ends"] == other.status["_epoch_ends"]


@pytest.mark.parametrize("make", STREAMS.values(), ids=STREAMS)
def test_a_run_stopped_after_every_single_batch_equals_an_unbroken_one(make, path, capsys):
    def build(*more):
        validation = Validation(make(), before_training=True, after_epoch=True, every_n_batches=4)
        return loop_of(validation, FinishAfter(after_n_epochs=3), *more, data=make())

    seeded(0)
    (unbroken := build()).run()
    for attempt in range(9):
        seeded(attempt)
        with pytest.raises(SystemExit):
            build(Call(terminate, after_n_batches=attempt + 1), Checkpoint(path, resume=True)).run()
    (resumed := build(Checkpoint(path, resume=True))).run()
    assert_same_run(resumed, unbroken)
    assert " is not " not in capsys.readouterr().err


@pytest.mark.parametrize("trigger", ["before_epoch", "before_batch", "after_batch", "after_epoch"])
@pytest.mark.parametrize("nested", [False, True])
def test_sigterm_abandons_a_validation_which_then_runs_on_resume(trigger, nested, path):
    def build(during=lambda loop: None):
        data = stream(shuffled=True)
        before, after = (
            Call(lambda loop, name=name: loop.log.current_row.setdefault(name, []).append(1), **{trigger: True})
            for name in ("before", "after")
        )
        extensions = [before, Validation(data, during, **{trigger: True}), after]
        if nested:
            extensions = [CompositeExtension([before, CompositeExtension(extensions[1:])])]
        return loop_of(Checkpoint(path, resume=True), *extensions, FinishAfter(after_n_epochs=2), data=data)

    def stop(loop):
        if loop.status["iterations_done"] == 3:
            terminate()
            raise AssertionError("the validation went on")

    seeded(0)
    with pytest.raises(SystemExit):
        build(stop).run()
    assert "valid" not in load_log(path).get(3, {})
    (resumed := build()).run()
    path.unlink()
    seeded(0)
    (unbroken := build()).run()
    assert_same_run(resumed, unbroken)


@pytest.mark.parametrize("trigger", ["before_training", "before_epoch", "before_batch", "after_batch", "after_epoch"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_save_at_any_event_follows_the_other_extensions_and_survives_a_crash(trigger, nested, path):
    def build(*more):
        note = Call(lambda loop: loop.log.current_row.setdefault("notes", []).append(1), **{trigger: True})
        return loop_of(*more, note, FinishAfter(after_n_epochs=2), data=stream(shuffled=True))

    def saver():
        checkpoint = Checkpoint(path, resume=True, **{trigger: True})
        return CompositeExtension([checkpoint]) if nested else checkpoint

    with pytest.raises(ZeroDivisionError):
        build(saver(), Call(lambda loop: 1 / 0, after_n_batches=5)).run()
    (resumed := build(saver())).run()
    (unbroken := build()).run()
    assert_same_run(resumed, unbroken)


def test_a_finished_run_trains_no_further_unless_its_limit_was_raised(path, capsys):
    def run(epochs, *more):
        return ran(FinishAfter(after_n_epochs=epochs), Checkpoint(path, resume=True), *more, data=stream(shuffled=True))

    first = run(2)
    for epochs in (2, 1):
        witness = Witness()
        assert_same_run(run(epochs, witness), first)
        assert witness.calls == ["before_training 0 0"]
        assert "already finished" in capsys.readouterr().err
    assert_same_run(run(3), ran(FinishAfter(after_n_epochs=3), data=stream(shuffled=True)))


def test_a_run_that_stopped_early_stays_finished(path):
    def stop(loop):
        loop.log.current_row["training_finish_requested"] = True

    for _ in range(2):
        loop = ran(Call(stop, after_n_batches=2), FinishAfter(after_n_epochs=3), Checkpoint(path, resume=True))
        assert loop.status["iterations_done"] == 2


def test_the_checkpoint_wins_over_before_training_and_a_new_extension_starts_fresh(path):
    class Pretrained(TrainingExtension):
        def before_training(self):
            self.main_loop.algorithm.mean = np.full(1, 100.0)

    first = ran(Pretrained(), FinishAfter(after_n_batches=4), Checkpoint(path))
    new = Validation(stream(), on_resumption=True)
    second = loop_of(new, Pretrained(), FinishAfter(after_n_batches=5), Checkpoint(path, resume=True))
    second.run()
    assert second.algorithm.mean == 0.75 * first.algorithm.mean + 0.25 * 2.5
    assert new.count == 1


def test_an_edited_setting_wins_and_the_log_says_so(path):
    ran(FinishAfter(after_n_batches=1), Checkpoint(path))
    loop = ran(FinishAfter(after_n_batches=2), Checkpoint(path, resume=True), algorithm=Averager(rate=0.5))
    assert loop.algorithm.mean == (0.125 + 2.5) / 2
    assert loop.log[1]["hyperparameters_changed"] == {"algorithm.rate": (0.25, 0.5)}


@pytest.mark.parametrize(
    ("rows", "scheme", "message"),
    [
        ([0, 1, 2, 3, 5, 4], (6, 2), "sample of 'x' holds other values"),
        (range(7), (6, 2), r"shape of 'x' was \(6,\) int64 and is \(7,\)"),
        (range(6), ([5, 4, 3, 2, 1, 0], 2), "sample of indices"),
        (range(6), (6, 3), "batch size was 2 and is 3"),
    ],
)
def test_different_data_is_an_error_unless_allowed(rows, scheme, message, path):
    def run(**options):
        data = DataStream(IndexableDataset({"x": np.array(rows)}), SequentialScheme(*scheme))
        return ran(FinishAfter(after_n_batches=2), Checkpoint(path, resume=True, **options), data=data)

    ran(FinishAfter(after_n_batches=1), Checkpoint(path))
    before = path.read_bytes()
    with pytest.raises(CheckpointError, match=message):
        run()
    assert path.read_bytes() == before
    assert len(run(allow_changes=True).algorithm.seen) == 2


def test_the_checkpoint_holds_no_dataset_and_no_class_path_of_ours(path):
    data = stream(200_000, shuffled=True)
    ran(FinishAfter(after_n_batches=1), Validation(data), Checkpoint(path), data=data)
    assert path.stat().st_size < data.dataset.x.nbytes / 10
    assert b'"class":"bricks' not in path.read_bytes()


def test_what_cannot_be_saved_is_reported_once(path, capsys):
    extension = Validation(stream())
    extension.steps = [iter("ab"), iter("cd")]
    ran(extension, FinishAfter(after_n_epochs=2), Checkpoint(path, after_batch=True))
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Validation.steps[0] is not saved") and "state_dict" in line


def test_a_fresh_run_moves_another_runs_checkpoint_aside(path, capsys):
    for batches in (1, 2, 3):
        ran(FinishAfter(after_n_batches=batches), Checkpoint(path, after_batch=True))
    done = {file.name: load_log(file).status["iterations_done"] for file in path.parent.glob("*.bricks")}
    assert done == {"run.1.bricks": 1, "run.2.bricks": 2, "run.bricks": 3}
    assert f"is now {path.with_name('run.2.bricks')}" in capsys.readouterr().err


def test_two_live_runs_cannot_share_a_path(path):
    with pytest.raises(CheckpointError, match="Another live run"):
        ran(Call(lambda loop: ran(Checkpoint(path)), after_batch=True), Checkpoint(path))
    assert os.listdir(path.parent) == [".run.bricks.live"]


def test_an_unusable_path_is_an_error_before_the_first_batch(path):
    path.write_text("")
    os.mkfifo(pipe := path.with_name("pipe"))
    for bad, error in ((path / "run.bricks", OSError), (path.parent, CheckpointError), (pipe, CheckpointError)):
        loop = loop_of(Checkpoint(bad))
        with pytest.raises(error, match=str(bad)):
            loop.run()
        assert loop.algorithm.seen == []


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: data.replace(b'"seen":[[0', b'"seen":[[1')])
def test_a_damaged_save_is_named_and_the_previous_one_is_used(damage, path, capsys):
    ran(FinishAfter(after_n_epochs=2), Checkpoint(path, after_training=False, after_epoch=True))
    path.write_bytes(damage(path.read_bytes()))
    witness = Witness()
    loop = ran(witness, FinishAfter(after_n_epochs=3), Checkpoint(path, resume=True))
    assert f"{path} is damaged" in capsys.readouterr().err
    assert witness.calls[1] == "on_resumption 1 3"
    assert_same_run(loop, ran(FinishAfter(after_n_epochs=3)))
    assert load_log(f"{path}.previous").status["epochs_done"] == 1


def test_a_damaged_save_without_a_fallback_is_an_error_not_a_fresh_start(path):
    path.write_bytes(b"PK")
    with pytest.raises(CheckpointError, match="damaged"):
        ran(Checkpoint(path, resume=True))


def test_an_error_leaves_the_last_good_checkpoint(path):
    with pytest.raises(ZeroDivisionError):
        ran(Call(lambda loop: 1 / 0, after_n_batches=5), Checkpoint(path, after_epoch=True, on_error=True))
    assert load_log(path).status["iterations_done"] == 3
    assert "ZeroDivisionError" in load_log(path.with_name("run.error.bricks"))[5]["got_exception"]


def test_the_final_save_survives_an_error_in_after_training(path):
    with pytest.raises(ZeroDivisionError):
        ran(FinishAfter(after_n_epochs=1), Checkpoint(path), Call(lambda loop: 1 / 0, after_training=True))
    assert load_log(path).status["iterations_done"] == 3


def test_the_best_file_still_holds_the_best_after_resuming(path):
    class Best(TrainingExtension):
        best = float("inf")

        def after_epoch(self):
            cost = [0.5, 0.3, 0.4][self.main_loop.status["epochs_done"] - 1]
            self.main_loop.log.current_row["better"], self.best = cost < self.best, min(cost, self.best)

    best = path.with_name("best.bricks")
    for epochs in (2, 3):
        checkpoint = Checkpoint(path, resume=True)
        checkpoint.add_condition(["after_epoch"], lambda log: log.current_row["better"], arguments=(best,))
        ran(checkpoint, Best(), FinishAfter(after_n_epochs=epochs))
    assert [load_log(file).status["epochs_done"] for file in (best, path)] == [2, 3]


def test_a_requeued_slurm_job_resumes_by_default(path, monkeypatch):
    monkeypatch.setattr(launch, "_scripts", [launch.Script()])
    ran(FinishAfter(after_n_batches=1), Checkpoint(path))
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    monkeypatch.setattr(launch, "_scripts", [launch.Script()])  # As in a new process.
    assert ran(FinishAfter(after_n_batches=2), Checkpoint(path)).status["resumed_from"] == str(path)


@pytest.mark.parametrize("triggers", [{"after_batch": True}, {}], ids=["periodic", "final"])
def test_a_queued_step_that_fails_is_not_saved_as_done(triggers, path, monkeypatch):
    loop = loop_of(FinishAfter(after_n_batches=2), Checkpoint(path, resume=True, **triggers))
    ran(FinishAfter(after_n_batches=1), Checkpoint(path))
    monkeypatch.setattr("bricks.loop.main_loop.synchronize", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        loop.run()
    assert load_log(path).status["iterations_done"] == 1
