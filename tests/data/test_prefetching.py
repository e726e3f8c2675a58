import contextlib
import itertools
import os
import random
import signal
import time
from operator import length_hint

import numpy as np
import pytest

from bricks.data import (
    Batch,
    ConstantScheme,
    DataStream,
    Filter,
    IndexableDataset,
    IterableDataset,
    Mapping,
    MultiProcessing,
    SequentialScheme,
    Transformer,
    WorkerError,
    skip,
)
from tests.data.pipelines import epoch, in_pieces, numbers, trained_on


class Jitter(Transformer):
    def __init__(self, stream, seed=0):
        super().__init__(stream)
        self.rng = np.random.RandomState(seed)

    def transform_batch(self, batch):
        return (*batch[:-1], batch[-1] + self.rng.rand())


class Numbered(Transformer):
    """Adds to each batch the number of batches so far."""

    def __init__(self, stream):
        super().__init__(stream)
        self.count = 0

    def transform_batch(self, batch):
        self.count += 1
        return (batch[0] + 100 * self.count,)


def in_order(stream):
    return Filter(stream, lambda batch: True)


def augmented(workers, wrap=lambda stream: stream, seed=0):
    rng = np.random.default_rng(5)
    draws = Mapping(
        numbers(),
        lambda batch: (np.random.rand(), random.random(), rng.random(), 0.0),
        add_sources=("numpy", "python", "closure", "attribute"),
    )
    return MultiProcessing(wrap(Jitter(draws, seed)), max_store=4, workers=workers)


def with_pid(stream):
    return Mapping(stream, lambda batch: (os.getpid(),), add_sources=["pid"])


def exists(pid):
    with contextlib.suppress(ProcessLookupError):
        return os.kill(pid, 0) is None
    return False


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_prefetching_changes_no_batch_of_any_epoch(workers):
    direct, ahead = numbers(23), MultiProcessing(numbers(23), max_store=3, workers=workers)
    assert [epoch(ahead) for _ in range(3)] == [epoch(direct) for _ in range(3)]


@pytest.mark.parametrize("wrap", [lambda stream: stream, in_order], ids=["by index", "in order"])
def test_random_augmentation_is_one_stream_with_0_2_or_4_workers_and_differs_each_epoch(wrap):
    before = np.random.get_state()[1:3], random.getstate()
    streams = [augmented(workers, wrap) for workers in (0, 2, 4)]
    none, two, four = (epoch(stream) + epoch(stream) for stream in streams)
    assert none == two == four
    assert len({draw for batch in none for draw in batch[1:]}) == 2 * 6 * 4
    np.testing.assert_equal((np.random.get_state()[1:3], random.getstate()), before)


def test_the_seed_of_a_users_generator_still_counts():
    assert [batch[-1] for batch in epoch(augmented(2, seed=1))] != [batch[-1] for batch in epoch(augmented(2, seed=2))]


def test_workers_share_an_epoch_that_can_be_skipped_through_and_one_reads_any_other(capsys):
    examples = Batch(IterableDataset(list(range(20))).get_example_stream(), ConstantScheme(3))
    pids = {pid for _, pid in epoch(MultiProcessing(with_pid(examples), workers=3))}
    assert len(pids - {os.getpid()}) == 3
    assert len({pid for _, pid in epoch(MultiProcessing(with_pid(in_order(numbers())), workers=3))}) == 1
    assert "one worker instead of 3" in capsys.readouterr().err


def test_workers_run_ahead_by_max_store_and_no_further(tmp_path):
    stream = Mapping(numbers(40, 1, shuffled=False), lambda batch: (tmp_path / str(batch[0][0])).touch() or batch)
    batches = MultiProcessing(stream, max_store=4, workers=2).get_epoch_iterator()
    next(batches)
    deadline = time.monotonic() + 30
    while len(list(tmp_path.iterdir())) < 5 and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.05)
    assert sorted(int(path.name) for path in tmp_path.iterdir()) == [0, 1, 2, 3, 4]
    assert length_hint(batches) == 39


def test_large_batches_arrive_whole_and_stay_so_when_their_slots_are_used_again():
    table = np.random.default_rng(0).random((64, 5000))
    dataset = IndexableDataset({"x": table, "y": table[:, :2]})
    stream = Mapping(DataStream(dataset, SequentialScheme(64, 5)), lambda b: (b[0].T, b[0][:, ::2]), ["t", "half"])
    batches = list(MultiProcessing(stream, max_store=2).get_epoch_iterator())
    for start, batch in zip(range(0, 64, 5), batches, strict=True):
        rows = table[start : start + 5]
        np.testing.assert_equal(batch, (rows, rows[:, :2], rows.T, rows[:, ::2]))
        assert batch[0].flags.writeable


@pytest.mark.parametrize("wrap", [lambda stream: stream, in_order], ids=["by index", "in order"])
def test_a_run_resumes_at_the_next_batch_with_any_number_of_workers(wrap, tmp_path):
    workers = itertools.cycle([2, 0, 4])
    assert in_pieces(lambda: augmented(next(workers), wrap), [2, 5, 6, 9, 14], tmp_path) == trained_on(augmented(0), 14)


def test_validating_on_the_training_stream_in_mid_epoch_leaves_its_epoch_whole():
    stream, found = MultiProcessing(numbers(shuffled=False), workers=2), []
    for (batch,) in stream.get_epoch_iterator():
        found += batch.tolist()
        assert len(epoch(stream)) == 6
    assert found == list(range(12))


def test_a_transformer_that_counts_is_an_error_until_it_is_read_in_order(tmp_path):
    with pytest.raises(ValueError, match=r"changes data_stream\.count .* independent_items = False"):
        epoch(MultiProcessing(Numbered(numbers()), workers=2))

    def make():
        numbered = Numbered(numbers())
        numbered.independent_items = False
        return MultiProcessing(numbered)

    assert in_pieces(make, [4, 6, 9, 15], tmp_path) == trained_on(Numbered(numbers()), 15)


def test_an_endless_generator_goes_on_from_one_epoch_to_the_next():
    counting = IterableDataset(number for number in itertools.count()).get_example_stream()
    stream = MultiProcessing(Batch(counting, ConstantScheme(2, times=2)))
    assert epoch(stream) + epoch(stream) == [[[0, 1]], [[2, 3]], [[4, 5]], [[6, 7]]]


def test_a_dataset_whose_epochs_follow_on_is_refused():
    class Endless(IterableDataset):
        def next_epoch(self, state):
            return state

    with pytest.raises(ValueError, match="workers=0"):
        MultiProcessing(Endless([1, 2]).get_example_stream())


def test_workers_make_only_their_share(tmp_path):
    stream = Mapping(numbers(11, 1, shuffled=False), lambda batch: (tmp_path / str(batch[0][0])).touch() or batch)
    stream = MultiProcessing(stream, workers=2)
    stream.share = (1, 3)
    batches = stream.get_epoch_iterator()
    found = [(skip(batches, count), next(batches)[0].item()) for count in (1, 2, 2, 2)]
    assert (found, skip(batches, 2)) == ([(1, 1), (2, 4), (2, 7), (2, 10)], 0)
    assert sorted(int(path.name) for path in tmp_path.iterdir()) == [1, 4, 7, 10]


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def fail(error):
    raise error


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        (lambda: {}["key"], KeyError, "(?s)In a worker.*test_prefetching"),
        (lambda: fail(Unpicklable(1, 2)), WorkerError, "Unpicklable: 1 and 2"),
        (lambda: fail(SystemExit(0)), WorkerError, "SystemExit"),
        (lambda: next(iter(())), RuntimeError, "cut the epoch short"),
        (lambda: ((x for x in "ab"),), TypeError, "cannot pickle"),
        (lambda: os._exit(0), WorkerError, "exited with 0"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), WorkerError, "killed by signal 9"),
    ],
)
def test_a_worker_that_raises_or_dies_is_an_error_at_its_batch(fault, kind, message):
    stream = Mapping(numbers(9, 1, shuffled=False), lambda batch: fault() if batch[0] == 3 else batch)
    batches = MultiProcessing(stream, workers=2).get_epoch_iterator()
    assert [next(batches)[0].item() for _ in range(3)] == [0, 1, 2]
    for _ in range(2):  # Reading on must not look like the end of the epoch.
        with pytest.raises(kind, match=message):
            next(batches)


@pytest.mark.parametrize("how", ["finish", "close", "new epoch", "drop"])
def test_workers_end_with_their_epoch(how):
    stream = MultiProcessing(with_pid(numbers(40)), max_store=2, workers=2)
    batches = stream.get_epoch_iterator()
    pids = [next(batches)[1], next(batches)[1]]
    assert all(map(exists, pids))
    if how == "finish":
        list(batches)
    elif how == "close":
        stream.close()
    else:
        del batches
        stream = stream.get_epoch_iterator() if how == "new epoch" else None
    assert not any(map(exists, pids))
