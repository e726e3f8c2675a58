from itertools import islice
from operator import length_hint

import numpy as np
import pytest

from bricks.data import (
    Dataset,
    DataStream,
    IndexableDataset,
    IterableDataset,
    Mapping,
    SequentialScheme,
    ShuffledScheme,
    Transformer,
)


class Letters(Dataset):
    provides_sources = ("x",)

    def __init__(self):
        super().__init__()
        self.events = []

    def open(self):
        self.events.append("open")
        return iter("abcde")

    def close(self, state):
        self.events.append("close")

    def get_data(self, state=None, request=None):
        return (next(state),)


class Twice(Transformer):
    """Repeats each item, holding the copy in a buffer that belongs to the epoch."""

    epoch_attributes = ("held",)

    def get_epoch_iterator(self, **kwargs):
        iterator = super().get_epoch_iterator(**kwargs)
        self.held = []
        return iterator

    def get_data(self, request=None):
        self.held = self.held or [next(self.child_epoch_iterator)] * 2
        return self.held.pop()


def letters():
    return DataStream(IndexableDataset({"x": list("abcde")}), iteration_scheme=SequentialScheme(5, 2))


STREAMS = {
    "indexable": letters,
    "iterable": lambda: IterableDataset({"x": list("abcde"), "y": "vwxyz"}).get_example_stream(),
    "own dataset": lambda: DataStream(Letters()),
    "mapping": lambda: Mapping(Mapping(letters(), lambda data: (data[0][::-1],)), lambda data: data, ["copy"]),
    "own transformer": lambda: Twice(DataStream(Letters())),
}


@pytest.mark.parametrize("make", STREAMS.values(), ids=STREAMS)
def test_one_stream_serves_two_epochs_at_once(make):
    expected, stream, found = list(make().get_epoch_iterator()), make(), []
    for item in stream.get_epoch_iterator():
        found.append(item)
        assert list(stream.get_epoch_iterator()) == expected
    assert found == expected


@pytest.mark.parametrize("make", STREAMS.values(), ids=STREAMS)
@pytest.mark.parametrize("stop", [0, 1, 3])
def test_a_new_iterator_continues_from_a_saved_position(make, stop):
    first, second = make().get_epoch_iterator(), make().get_epoch_iterator()
    list(islice(first, stop))
    second.load_state_dict(first.state_dict())
    assert list(second) == list(make().get_epoch_iterator())[stop:]


def test_a_shuffled_position_is_small_and_replays_nothing():
    mapped = []

    def make(seed):
        stream = DataStream(IndexableDataset(np.arange(10_000)), iteration_scheme=ShuffledScheme(10_000, 7, rng=seed))
        return Mapping(stream, lambda data: mapped.append(1) or data).get_epoch_iterator()

    first, second = make(1), make(2)
    list(islice(first, 100))
    second.load_state_dict(first.state_dict())
    assert len(mapped) == 100
    assert len(repr(first.state_dict())) < 200
    assert length_hint(second) == 1429 - 100
    np.testing.assert_array_equal(next(second), next(first))


def test_each_epoch_closes_the_state_of_the_last():
    dataset = Letters()
    stream = DataStream(dataset)
    assert [len(list(epoch)) for epoch in islice(stream.iterate_epochs(), 2)] == [5, 5]
    stream.close()
    assert dataset.events == ["open", "close", "open", "close"]


def test_a_transformer_is_given_examples_or_batches():
    class Upper(Transformer):
        def transform_example(self, example):
            return (example[0].upper(),)

    assert next(Upper(DataStream(Letters())).get_epoch_iterator(as_dict=True)) == {"x": "A"}
    with pytest.raises(NotImplementedError, match="no transform_batch"):
        next(Upper(letters()).get_epoch_iterator())


def test_a_mapping_of_dictionaries_is_matched_by_name_not_order():
    stream = IterableDataset({"x": [1], "y": [2]}).get_example_stream()
    mapped = Mapping(stream, lambda data: {"y": -data["y"], "x": data["x"]}, mapping_accepts=dict)
    assert list(mapped.get_epoch_iterator()) == [(1, -2)]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda data: np.zeros((1, 3)), "returned a ndarray"),
        (lambda data: (1, 2), "returned 2 values"),
        (lambda data: {"z": 1}, "returned the keys"),
        (lambda data: next(iter(())), "cut the epoch short"),
    ],
)
def test_a_mapping_that_would_lose_data_is_an_error(function, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        list(Mapping(letters(), function).get_epoch_iterator())


def test_a_mapping_cannot_add_a_source_twice():
    with pytest.raises(ValueError, match="repeat a name"):
        Mapping(letters(), lambda data: data, add_sources=["x"])
