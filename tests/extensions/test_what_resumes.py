"""Ways of writing a script that must not make a resumed run differ without a word."""

import os
import random
import runpy
import signal
import sys
import types

import numpy as np
import pytest

from bricks.data import Dataset, DataStream, IterableStream, Mapping, MultiProcessing, Transformer
from bricks.extensions import Checkpoint, FinishAfter, TrainingExtension
from bricks.serialization import CheckpointError, load_log
from tests.extensions.test_checkpoint import assert_same_run, terminate
from tests.loop.toys import Call, loop_of, ran, stream

LAB = """
import numpy as np
from bricks.data import Transformer

def jitter(rng):
    return lambda batch: (batch[0] + rng.random(),)

class Jitter(Transformer):
    def __init__(self, stream):
        super().__init__(stream)
        self.rng = np.random.default_rng(0)

    def transform_batch(self, batch):
        return (batch[0] + self.rng.random(),)

class Distribution:
    def __init__(self):
        self._random_state = np.random.default_rng(0)

    def draw(self):
        return self._random_state.random()
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A package that has been installed."""
    file = tmp_path / "site-packages/installed_lab.py"
    file.parent.mkdir()
    file.write_text(LAB)
    module = types.ModuleType("installed_lab")
    vars(module).update(runpy.run_path(str(file), run_name="installed_lab"))
    monkeypatch.setitem(sys.modules, "installed_lab", module)
    return module


def assert_resumes(build, file):
    """``build`` gives a stream and any extensions. The run is stopped twice in its second epoch, and in its third."""

    def loop(*more):
        data, *extensions = build()
        return loop_of(*extensions, FinishAfter(after_n_epochs=3), *more, data=data)

    (unbroken := loop()).run()
    first = unbroken.status["_epoch_ends"][0]
    for stop in (first + 1, first + 2, unbroken.status["iterations_done"] - 1):
        with pytest.raises(SystemExit):
            loop(Checkpoint(file, resume=True), Call(terminate, after_n_batches=stop)).run()
    (resumed := loop(Checkpoint(file, resume=True))).run()
    assert_same_run(resumed, unbroken)


@pytest.mark.parametrize("how", ["transformer", "closure", "object"])
def test_code_from_an_installed_package_resumes_and_gives_each_worker_its_own_noise(how, lab, tmp_path):
    def build():
        data, distribution = stream(8, shuffled=True), lab.Distribution()
        if how == "object":
            return [Mapping(data, lambda batch: (batch[0] + distribution.draw(),))]
        return [lab.Jitter(data) if how == "transformer" else Mapping(data, lab.jitter(np.random.default_rng(0)))]

    assert_resumes(build, tmp_path / "run.bricks")
    alone, shared = (list(MultiProcessing(*build(), workers=n).get_epoch_iterator()) for n in (0, 2))
    np.testing.assert_equal(alone, shared)
    assert len({batch[0][0] % 1 for batch in shared}) == 4


def test_the_generators_of_pytorch_resume(tmp_path):
    torch = pytest.importorskip("torch")

    def build():
        torch.manual_seed(0)
        own = torch.Generator().manual_seed(1)
        return [Mapping(stream(8), lambda batch: (batch[0] + (torch.rand(2) + torch.rand(2, generator=own)).numpy(),))]

    assert_resumes(build, tmp_path / "run.bricks")


class Seeded:
    epoch = 0

    def __iter__(self):
        for x in np.random.default_rng(self.epoch).permutation(4):
            yield {"x": x}


class Shuffler:
    def __init__(self, items):
        self.items, self.rng = items, random.Random(0)

    def __iter__(self):
        self.rng.shuffle(self.items)
        return ({"x": x} for x in self.items)


class ShufflingDataset(Shuffler, Dataset):
    provides_sources = ("x",)

    def open(self):
        return iter(self)

    def get_data(self, state=None, request=None):
        return (next(state)["x"],)


class Shift(Transformer):
    level = 0

    def transform_batch(self, batch):
        return (batch[0] + self.level,)


class Twice(Transformer):
    def get_epoch_iterator(self, as_dict=False):
        iterator = super().get_epoch_iterator(as_dict)
        self.batches = (batch for batch in self.child_epoch_iterator for _ in range(2))
        return iterator

    def get_data(self, request=None):
        return next(self.batches)


class Holder(TrainingExtension):
    def __init__(self, held, change=lambda held: None):
        super().__init__()
        self.held, self.change = held, change

    def after_batch(self, batch):
        self.change(self.held)


def epoch_set_by_an_extension():
    data = Seeded()
    return data, Call(lambda loop: setattr(data, "epoch", loop.status["epochs_done"]), before_epoch=True)


def array_shared_with_a_function():
    scale = np.ones(2)
    data = Mapping(stream(8), lambda batch: (batch[0] * scale,))
    return data, Holder(scale, lambda held: np.multiply(held, 0.9, out=held))


def transformer_changed_under_workers():
    shift = Shift(stream(8))
    return MultiProcessing(shift, workers=2), Call(lambda _: setattr(shift, "level", shift.level + 1), after_batch=True)


def growing_batches():
    data = stream(24, shuffled=True)
    scheme = data.iteration_scheme
    return data, Call(lambda _: setattr(scheme, "batch_size", scheme.batch_size + 2), after_epoch=True)


SCRIPTS = {
    "list shuffled in place": lambda: [Shuffler([[0], [1], [2], [3], [4]])],
    "array shuffled in place": lambda: [Shuffler(np.arange(5))],
    "dataset shuffled in place": lambda: [DataStream(ShufflingDataset([0, 1, 2, 3, 4]))],
} | {
    build.__name__: build
    for build in (
        epoch_set_by_an_extension,
        array_shared_with_a_function,
        transformer_changed_under_workers,
        growing_batches,
    )
}


@pytest.mark.parametrize("build", SCRIPTS.values(), ids=SCRIPTS)
def test_what_the_run_changes_in_its_stream_resumes_exactly(build, tmp_path, capsys):
    assert_resumes(build, tmp_path / "run.bricks")
    assert " is not " not in capsys.readouterr().err


def test_a_transformer_that_reads_its_own_generator_loses_no_batch(tmp_path, capsys):
    assert_resumes(lambda: [Twice(stream())], tmp_path / "run.bricks")
    assert "epoch_attributes" in capsys.readouterr().err


def test_a_sampler_keeps_the_epoch_that_it_was_given(tmp_path):
    data = pytest.importorskip("torch.utils.data")

    def build():
        sampler = data.DistributedSampler(range(8), num_replicas=1, rank=0)
        loader = IterableStream(data.DataLoader(range(8), 2, sampler=sampler), sources=["x"])
        return loader, Call(lambda loop: sampler.set_epoch(loop.status["epochs_done"]), before_epoch=True)

    assert_resumes(build, tmp_path / "run.bricks")


def resumed(file, batches, *extensions, data=None, **options):
    return ran(*extensions, FinishAfter(after_n_batches=batches), Checkpoint(file, resume=True, **options), data=data)


def test_a_replaced_stream_is_reported_at_the_save_and_is_an_error_on_resuming(tmp_path, capsys):
    def run(batches, **options):
        swap = Call(lambda loop: setattr(loop, "data_stream", Shift(loop.data_stream)), after_epoch=True)
        return resumed(tmp_path / "run.bricks", batches, swap, **options)

    run(4)
    assert "cannot be resumed exactly" in capsys.readouterr().err
    with pytest.raises(CheckpointError, match="replaced the loop's stream"):
        run(5)
    assert run(5, allow_changes=True).algorithm.seen[3:] == [[0, 1], [0, 1]]


@pytest.mark.parametrize("step", [0, 1], ids=["only read", "also written"])
def test_options_that_the_run_has_not_changed_belong_to_the_script(step, tmp_path):
    def run(batches, **options):
        options = {"count": 0, **options}
        first = Holder(options, lambda held: held.update(count=held["count"] + step))
        loop = resumed(tmp_path / "run.bricks", batches, first, second := Holder(options))
        assert first.held is second.held is options
        return loop, options

    run(1, noise=0.1, milestones=[3], weights=np.zeros(2))
    loop, options = run(2, noise=0.5, milestones=[7, 9], weights=np.ones(2), new="yes")
    expected = {"count": 2 * step, "noise": 0.5, "milestones": [7, 9], "weights": np.ones(2), "new": "yes"}
    np.testing.assert_equal(options, expected)
    assert loop.log[1]["hyperparameters_changed"]


def test_a_large_array_is_saved_only_once_the_run_has_changed_it(tmp_path):
    def run(batches, value, change=lambda held: None, **options):
        resumed(file, batches, holder := Holder(np.full(200_000, value), change), **options)
        return holder.held

    file = tmp_path / "run.bricks"
    run(1, 1.0)
    assert file.stat().st_size < 100_000
    with pytest.raises(CheckpointError, match=r"Holder\.held holds other values"):
        run(2, 2.0)
    assert run(2, 2.0, lambda held: held.put(12_345, 7), allow_changes=True).sum() == 400_005
    assert run(3, 2.0).sum() == 400_005


def test_an_unseeded_array_in_the_stream_keeps_the_values_that_the_model_knows(tmp_path, capsys):
    for batches in (1, 2):
        (shift := Shift(stream())).level = np.full(2, 10 * batches)
        loop = resumed(tmp_path / "run.bricks", batches, data=shift)
    assert loop.algorithm.seen == [[10, 11], [12, 13]]
    assert "gives data_stream.level other values" in capsys.readouterr().err


def test_a_hangup_saves_the_run(tmp_path):
    previous = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with pytest.raises(SystemExit, match="129"):
        resumed(tmp_path / "run.bricks", 5, Call(lambda _: signal.raise_signal(signal.SIGHUP), after_n_batches=2))
    signal.signal(signal.SIGHUP, previous)
    assert load_log(tmp_path / "run.bricks").status["iterations_done"] == 2


def test_an_error_after_a_signal_still_saves_the_state(tmp_path):
    with pytest.raises(ZeroDivisionError, match=r"run\.error\.bricks"):
        resumed(tmp_path / "run.bricks", 5, Call(lambda _: terminate() or 1 / 0, after_n_batches=2))
    assert load_log(tmp_path / "run.error.bricks").status["iterations_done"] == 2


def test_a_print_to_a_pipe_whose_reader_the_signal_ended_does_not_prevent_the_save(tmp_path, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as output, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", output)
        with pytest.raises(SystemExit):
            resumed(tmp_path / "run.bricks", 5, Call(lambda _: terminate() or print(flush=True), after_n_batches=2))
        assert sys.stdout is output
    assert load_log(tmp_path / "run.bricks").status["iterations_done"] == 2
