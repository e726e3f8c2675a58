import itertools

import numpy as np
import pytest

from bricks.data import (
    Batch,
    ConstantScheme,
    IndexableDataset,
    IterableDataset,
    IterableStream,
    Mapping,
    MultiProcessing,
    as_stream,
)
from bricks.extensions import SimpleExtension
from tests.data.pipelines import epoch, in_pieces, numbers, trained_on


class Shuffled:
    """Batches as a user writes them, with a generator, a counter of epochs and NumPy's global generator."""

    def __init__(self):
        self.rng, self.epoch = np.random.default_rng(0), 0

    def __iter__(self):
        self.epoch += 1
        order = np.random.permutation(4)
        for number in order:
            yield {"x": [number, self.epoch, self.rng.random()]}


class Validation(SimpleExtension):
    """Reads another stream after the training epoch has been opened, and in the middle of it."""

    def __init__(self, stream):
        super().__init__(before_epoch=True, every_n_batches=3)
        self.stream = stream

    def do(self, which_callback, *args):
        epoch(self.stream)


@pytest.fixture(autouse=True)
def global_generator_put_back():
    state = np.random.get_state()
    yield
    np.random.set_state(state)


def test_a_stream_stays_itself_and_an_iterable_becomes_one():
    stream = numbers()
    assert as_stream(stream) is stream
    assert epoch(as_stream([{"x": 1, "y": 2}, {"y": 4, "x": 3}])) == [[1, 2], [3, 4]]
    assert epoch(IterableStream([{"x": 1, "y": 2}], sources=["y"])) == [[2]]
    assert epoch(IterableStream([np.ones(2)], sources=["x"])) == [[[1, 1]]]


def test_looking_at_a_generators_sources_loses_no_item():
    assert epoch(Mapping(({"x": x} for x in range(3)), lambda item: (-item[0],))) == [[0], [-1], [-2]]


def test_an_iterator_that_starts_again_gives_every_epoch():
    class Rewinding:
        def __iter__(self):
            self.left = [2, 1]
            return self

        def __next__(self):
            if not self.left:
                raise StopIteration
            return self.left.pop()

    for stream in (IterableDataset(Rewinding()).get_example_stream(), IterableStream(Rewinding(), ["x"])):
        assert epoch(stream) + epoch(stream) == [[1], [2], [1], [2]]
    with pytest.raises(TypeError, match="could lose its first item"):
        epoch(as_stream(Rewinding()))


@pytest.mark.parametrize(
    ("data", "sources", "message"),
    [
        (np.ones((3, 2)), None, "DataStream"),
        ({"x": [1]}, None, "DataStream"),
        (IndexableDataset([1]), None, "DataStream"),
        ([(1, 2)], None, "sources="),
        ([(1, 2)], ["x"], "has 2 values"),
        ([{"x": 1}, {"y": 1}], None, "lacks 'x'"),
        ([], None, "empty"),
    ],
)
def test_what_is_not_batches_is_an_error(data, sources, message):
    with pytest.raises((TypeError, ValueError), match=message):
        epoch(IterableStream(data, sources))


def test_a_users_iterable_resumes_at_the_next_batch(tmp_path):
    def make():
        np.random.seed(0)
        return as_stream(Shuffled())

    def extensions():
        return [Validation(IterableStream(Shuffled(), ["x"]))]

    assert in_pieces(make, [2, 4, 5, 7, 13], tmp_path, extensions) == trained_on(make(), 13, *extensions())


def test_an_endless_generator_resumes_in_a_later_epoch(tmp_path):
    def make():
        counting = IterableDataset(number for number in itertools.count()).get_example_stream()
        return Batch(counting, ConstantScheme(1, times=3))

    assert in_pieces(make, [2, 3, 7, 9], tmp_path) == [{"data": [number]} for number in range(9)]


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}, {"generator": True}, {"prefetch": True}], ids=str)
def test_a_shuffling_data_loader_resumes_at_the_next_batch(tmp_path, options):
    torch = pytest.importorskip("torch")

    class Noisy(torch.utils.data.TensorDataset):
        def __getitem__(self, index):
            return index, torch.rand(())

    def loader(generator=False, prefetch=False, **others):
        own = torch.Generator().manual_seed(1) if generator else None
        batches = torch.utils.data.DataLoader(Noisy(torch.arange(8)), 2, shuffle=True, generator=own, **others)
        stream = IterableStream(batches, ("index", "noise"))
        return MultiProcessing(stream) if prefetch else stream

    def make():
        torch.manual_seed(0)
        return loader(**options)

    def extensions():
        return [Validation(loader())]

    whole = trained_on(make(), 10, *extensions())
    assert in_pieces(make, [2, 4, 7, 10], tmp_path, extensions) == whole
    assert [batch["index"] for batch in whole[:4]] != [batch["index"] for batch in whole[4:8]]
    assert type(next(make().get_epoch_iterator())[0]) is np.ndarray
