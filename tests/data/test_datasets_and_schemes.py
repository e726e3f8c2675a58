import numpy as np
import pytest

from bricks.config import config
from bricks.data import (
    ConstantScheme,
    DataStream,
    IndexableDataset,
    IterableDataset,
    SequentialExampleScheme,
    SequentialScheme,
    ShuffledExampleScheme,
    ShuffledScheme,
)


def requests(scheme):
    return list(scheme.get_request_iterator())


def test_sequential_schemes_visit_the_given_indices_in_order():
    assert requests(SequentialScheme([5, 3, 9], 2)) == [[5, 3], [9]]
    assert requests(SequentialExampleScheme(3)) == [0, 1, 2]
    assert requests(SequentialExampleScheme([4, 2])) == [4, 2]
    assert requests(SequentialScheme(0, 2)) == []


@pytest.mark.parametrize("rng", [None, 0, np.random.RandomState(3), np.random.default_rng(3)])
def test_a_shuffled_epoch_has_each_example_once_in_a_new_order(rng):
    scheme = ShuffledScheme(50, 8, rng=rng)
    first, second = (np.concatenate(requests(scheme)).tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(50))
    assert len({tuple(first), tuple(second), tuple(range(50))}) == 3


def test_shuffling_follows_the_configured_seed_and_leaves_the_global_generator_alone():
    before = np.random.get_state()[1:3]
    orders = []
    for seed in (0, 0, 1):
        with config.override(seed=seed):
            orders.append(requests(ShuffledExampleScheme(20)))
    assert orders[0] == orders[1] != orders[2]
    np.testing.assert_equal(np.random.get_state()[1:3], before)


def test_sorted_indices_sorts_within_batches_only():
    plain, tidy = (requests(ShuffledScheme(20, 6, rng=1, sorted_indices=flag)) for flag in (False, True))
    assert tidy == [sorted(batch) for batch in plain] != plain


def test_constant_scheme_counts_times_or_examples_or_goes_on():
    assert requests(ConstantScheme(3, times=2)) == [3, 3]
    assert requests(ConstantScheme(3, num_examples=6)) == [3, 3]
    endless = ConstantScheme(4).get_request_iterator()
    assert [next(endless) for _ in range(100)] == [4] * 100


@pytest.mark.parametrize("layout", ["C", "F", "strided", "list"])
def test_batches_are_the_requested_rows_and_never_alias_the_dataset(layout):
    table = np.arange(40.0).reshape(10, 4)
    source = {"C": table, "F": np.asfortranarray(table), "strided": table[:, ::2], "list": table.tolist()}[layout]
    expected = np.array(source)
    stream = DataStream(IndexableDataset({"x": source}), iteration_scheme=ShuffledScheme(10, 4, rng=2))
    for (batch,), rows in zip(stream.get_epoch_iterator(), requests(ShuffledScheme(10, 4, rng=2)), strict=True):
        np.testing.assert_array_equal(batch, expected[rows])
        assert not np.shares_memory(batch, table)


def test_sources_are_picked_ordered_sliced_and_attributes():
    dataset = IndexableDataset({"a": [1, 2, 3], "b": [4, 5, 6], "c": [7, 8, 9]}, start=1, sources=("c", "a"))
    assert (dataset.num_examples, dataset.a) == (2, [2, 3])
    assert list(dataset.get_example_stream().get_epoch_iterator()) == [(8, 2), (9, 3)]
    assert dataset.get_data(request=[False, True]) == ([9], [3])
    assert dataset.filter_sources("abc") == ("c", "a")


def test_a_dataset_of_the_users_own_gets_lists_of_indices():
    class Doubled(IndexableDataset):
        def get_data(self, state=None, request=None):
            return (request + request,)

    stream = DataStream(Doubled([0, 1]), iteration_scheme=SequentialScheme(2, 2))
    assert list(stream.get_epoch_iterator()) == [([0, 1, 0, 1],)]


def test_iterables_of_unequal_length_are_an_error_not_a_truncation():
    stream = IterableDataset({"x": iter("abc"), "y": iter("ab")}).get_example_stream()
    with pytest.raises(ValueError, match="'y' ended before"):
        list(stream.get_epoch_iterator())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: IndexableDataset({"x": [1, 2], "y": [1]}), "same number of examples"),
        (lambda: IndexableDataset({"x": [1]}, sources=("z",)), "Choose from"),
        (lambda: IndexableDataset({"x": [1]}, sources="x"), "tuple of names"),
        (lambda: IndexableDataset({"x": iter([1])}), "IterableDataset"),
        (lambda: IterableDataset({"x": 3}), "iterable"),
        (lambda: SequentialScheme(4, 0), "batch_size"),
        (lambda: SequentialScheme(4.5, 2), "examples"),
        (lambda: SequentialScheme([0, -1], 2), "indices"),
        (lambda: ShuffledScheme(np.array([True, False]), 2), "indices"),
        (lambda: ShuffledScheme(4, 2, rng="seed"), "rng"),
        (lambda: ConstantScheme(2, num_examples=4, times=2), "not both"),
        (lambda: DataStream(np.zeros(3)), "IndexableDataset"),
        (lambda: DataStream(IndexableDataset([1]), SequentialScheme(2, 1)), "has only 1"),
        (lambda: DataStream(IndexableDataset([1]), ConstantScheme(1)), "needs indices"),
        (lambda: next(DataStream(IndexableDataset([1])).get_epoch_iterator()), "iteration_scheme"),
    ],
)
def test_bad_arguments_get_a_clear_error(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
