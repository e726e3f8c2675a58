from itertools import islice, pairwise
from operator import length_hint

import numpy as np
import pytest

from bricks.data import (
    Batch,
    BatchScheme,
    BucketByLength,
    Cast,
    ConstantScheme,
    DataStream,
    Filter,
    FilterSources,
    Flatten,
    ForceFloatX,
    IndexableDataset,
    IterableDataset,
    Mapping,
    Merge,
    MultiProcessing,
    Padding,
    RandomFixedSizeCrop,
    RandomHorizontalFlip,
    Rename,
    ScaleAndShift,
    SequentialScheme,
    ShuffledExampleScheme,
    ShuffledScheme,
    SortMapping,
    Unpack,
    skip,
)
from bricks.data.iterators import jumps
from tests.data.pipelines import epoch, in_pieces, numbers, plain, trained_on

SENTENCES = [[number] * length for number, length in enumerate(np.random.default_rng(0).integers(1, 12, 23).tolist())]
IMAGES = np.arange(1, 1 + 40 * 2 * 4 * 5).reshape(40, 2, 4, 5)


def examples(**sources):
    return IterableDataset(sources).get_example_stream()


def sentences():
    return DataStream(IndexableDataset({"words": SENTENCES}), ShuffledExampleScheme(len(SENTENCES)))


def images(batch_size=8, scheme=SequentialScheme):
    return DataStream(IndexableDataset({"image": IMAGES, "mask": IMAGES[:, 0]}), scheme(40, batch_size))


def first(stream):
    return next(stream.get_epoch_iterator())


def noisy(stream):
    rng = np.random.default_rng(0)
    return Mapping(stream, lambda example: ([*example[0], int(rng.integers(100))],))


def by_length(stream):
    return Unpack(Mapping(Batch(stream, ConstantScheme(7)), SortMapping(lambda example: len(example[0]))))


def test_a_short_last_batch_is_kept_dropped_or_refused():
    def batches(strictness):
        return epoch(Batch(examples(x=range(5)), ConstantScheme(2), strictness))

    assert batches(0) == [[[0, 1]], [[2, 3]], [[4]]]
    assert batches(1) == [[[0, 1]], [[2, 3]]]
    with pytest.raises(ValueError, match="1 examples instead of 2"):
        batches(2)


@pytest.mark.parametrize("count", [0, 6, 7])
@pytest.mark.parametrize("dataset", [IndexableDataset, IterableDataset])
def test_examples_that_are_read_in_bulk_equal_those_read_one_by_one(dataset, count):
    stream = dataset({"x": IMAGES[:count], "y": SENTENCES[:count], "z": range(count)}).get_example_stream()
    one_by_one = Mapping(stream, lambda example: example)
    assert epoch(Batch(stream, ConstantScheme(3))) == epoch(Batch(one_by_one, ConstantScheme(3)))
    assert epoch(Unpack(Batch(stream, ConstantScheme(3)))) == epoch(stream)


def test_examples_of_any_shapes_survive_batching_and_unpacking():
    values = [np.ones((2, 3)), np.ones((2, 4)), [1], [2, 3], [4], [5]]
    assert epoch(Unpack(Batch(examples(x=values), ConstantScheme(2)))) == [[plain(value)] for value in values]


def test_sorting_is_stable_and_moves_all_sources_together():
    stream = Mapping([{"key": np.array([2, 1, 2, 3]), "name": list("abcd")}], SortMapping(lambda e: e[0], reverse=True))
    assert epoch(stream) == [[[3, 2, 2, 1], list("dacb")]]


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("as_lists", [False, True])
@pytest.mark.parametrize("step_shape", [(), (3,)])
def test_padding_equals_a_loop_over_the_sequences(time_major, as_lists, step_shape):
    sequences = [np.random.default_rng(length).integers(1, 9, (length, *step_shape)) for length in (0, 4, 1, 3)]
    expected, mask = np.zeros((4, 4, *step_shape), "int64"), np.zeros((4, 4), "float32")
    for row, sequence in enumerate(sequences):
        expected[row, : len(sequence)], mask[row, : len(sequence)] = sequence, 1
    stream = Padding([{"x": plain(sequences) if as_lists else sequences, "y": "kept"}], ["x"], time_major=time_major)
    assert stream.sources == ("x", "x_mask", "y")
    for found, wanted in zip(first(stream), (expected, mask), strict=False):
        np.testing.assert_array_equal(found, wanted.swapaxes(0, 1) if time_major else wanted, strict=True)
        assert found.flags.c_contiguous


def test_padding_does_not_round_to_the_type_of_the_first_sequence():
    assert first(Padding([{"x": [[1, 2], [0.5]]}]))[0].tolist() == [[1, 2], [0.5, 0]]


def test_buckets_hold_each_example_once_beside_others_of_its_length():
    stream = BucketByLength(sentences(), 4)
    epochs = [[batch for (batch,) in epoch(stream)] for _ in range(2)]
    for batches in epochs:
        assert sorted(sentence for batch in batches for sentence in batch) == SENTENCES
        spans = sorted((len(batch[0]), len(batch[-1])) for batch in batches)
        assert all(shorter[1] <= longer[0] for shorter, longer in pairwise(spans))
    assert [len(batch[0]) for batch in epochs[0]] != [len(batch[0]) for batch in epochs[1]]


def test_max_tokens_bounds_the_size_of_a_padded_batch():
    stream = Padding(BucketByLength(sentences(), 8, pool_size=2, max_tokens=20))
    masks = [mask for _, mask in stream.get_epoch_iterator()]
    assert 10 < max(mask.size for mask in masks) <= 20
    assert sum(mask.sum() for mask in masks) == sum(map(len, SENTENCES))


def test_scaling_bytes_neither_overflows_nor_doubles_their_precision():
    batches = [{"x": np.uint8([0, 200])}]
    np.testing.assert_array_equal(first(ScaleAndShift(batches, 2, -1))[0], np.int64([-1, 399]), strict=True)
    np.testing.assert_array_equal(first(ScaleAndShift(batches, 0.5, 1))[0], np.float32([1, 101]), strict=True)
    per_channel = ScaleAndShift([{"x": np.ones((1, 2), "float32")}], np.array([2.0, 3.0]), np.array([0.0, 1.0]))
    np.testing.assert_array_equal(first(per_channel)[0], np.float32([[2, 4]]), strict=True)
    assert first(ScaleAndShift(examples(x=[3], y=[3]), 2, 1, which_sources=["y"])) == (3, 7)


def test_conversions_reach_the_examples_of_a_ragged_batch():
    batches = [{"x": [np.ones(1), np.ones(2)], "y": [[1], [2, 3]]}]
    assert [values[1].dtype for values in first(ForceFloatX(batches))] == ["float32", "int64"]
    assert [values[1].dtype for values in first(Cast(batches, "int8", which_sources=["y"]))] == ["float64", "int8"]


def test_sources_and_their_axis_labels_are_flattened_chosen_and_renamed():
    labels = {"a": ("batch", "height", "width"), "b": ("batch",), "c": ("batch",)}
    dataset = IndexableDataset({"a": np.ones((3, 2, 2)), "b": [1, 2, 3], "c": [4, 5, 6]}, axis_labels=labels)
    stream = FilterSources(Flatten(dataset.get_example_stream(), which_sources=["a"]), ("c", "a"))
    stream = Rename(Batch(stream, ConstantScheme(1)), {"a": "c", "c": "a", "z": "y"}, on_non_existent="ignore")
    assert plain(next(stream.get_epoch_iterator(as_dict=True))) == {"c": [[1, 1, 1, 1]], "a": [4]}
    assert stream.axis_labels == {"c": ("batch", "feature"), "a": ("batch",)}


@pytest.mark.parametrize("padding", [0, 1])
def test_crops_cover_every_place_and_keep_an_image_aligned_with_its_mask(padding):
    stream, places = RandomFixedSizeCrop(images(40), (3, 3), padding), set()
    padded = np.pad(IMAGES, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    every_place = set(np.ndindex(2 + 2 * padding, 3 + 2 * padding))
    for _ in range(5):
        crops, masks = first(stream)
        np.testing.assert_array_equal(masks, crops[:, 0])
        for image, crop in zip(padded, crops, strict=True):
            (place,) = [(y, x) for y, x in every_place if (image[:, y : y + 3, x : x + 3] == crop).all()]
            places.add(place)
    assert places == every_place


def test_images_of_different_sizes_are_cropped_into_one_array():
    (crops,) = first(RandomFixedSizeCrop([{"image": [np.ones((1, 4, 9)), np.ones((1, 6, 3))]}], (2, 3)))
    np.testing.assert_array_equal(crops, np.ones((2, 1, 2, 3)), strict=True)


def test_each_image_is_mirrored_or_kept_independently_of_where_it_was_cropped():
    crops, _ = first(RandomFixedSizeCrop(images(40), (3, 5)))
    flipped, _ = first(RandomHorizontalFlip(RandomFixedSizeCrop(images(40), (3, 5))))
    mirrored = flipped[:, 0, 0, 0] > flipped[:, 0, 0, 1]
    np.testing.assert_array_equal(flipped, np.where(mirrored[:, None, None, None], crops[..., ::-1], crops))
    assert len(set(zip(mirrored, crops[:, 0, 0, 0] - IMAGES[:, 0, 0, 0], strict=True))) == 4


class EveryOther(BatchScheme):
    def get_request_iterator(self):
        yield from ([index] for index in self.indices[::2])


PIPELINES = {
    "padded": lambda: Padding(Batch(sentences(), ConstantScheme(4))),
    "strict": lambda: Batch(examples(x=list(range(23))), ConstantScheme(4), strictness=1),
    "augmented": lambda: RandomHorizontalFlip(RandomFixedSizeCrop(images(7, ShuffledScheme), (2, 2))),
    "merged": lambda: Merge([numbers(), Cast(numbers(shuffled=False), "floatX")], ("a", "b")),
    "own scheme": lambda: DataStream(IndexableDataset(np.arange(12)), EveryOther(12, 1)),
    "filtered": lambda: Filter(numbers(20), lambda batch: batch[0][0] % 3),
    "sorted": lambda: Padding(Batch(by_length(noisy(sentences())), ConstantScheme(4))),
    "bucketed": lambda: Padding(BucketByLength(noisy(sentences()), 4, pool_size=3)),
    "prefetched": lambda: BucketByLength(MultiProcessing(noisy(sentences()), workers=2), 4, pool_size=3),
    "unsaveable": lambda: Mapping(
        Unpack(Mapping(numbers(6), lambda b: (list(map(range, b[0])),))), lambda e: [len(*e)]
    ),
}


@pytest.mark.parametrize("make", PIPELINES.values(), ids=PIPELINES)
def test_a_run_resumes_at_the_next_batch(make, tmp_path):
    assert in_pieces(make, [1, 4, 6, 7, 11, 15], tmp_path) == trained_on(make(), 15)


@pytest.mark.parametrize("make", PIPELINES.values(), ids=PIPELINES)
def test_skipping_leaves_the_other_batches_as_they_were(make):
    expected, batches, found = epoch(make()), make().get_epoch_iterator(), []
    count = 0
    while skip(batches, 1):
        found += map(plain, islice(batches, 1))
        count += 1
    assert (found, count) == (expected[1::2], len(expected[::2]))
    assert skip(make().get_epoch_iterator(), 100) == len(expected)


@pytest.mark.parametrize("name", ["padded", "strict", "augmented", "merged"])
def test_streams_that_jump_know_their_length_and_are_shared_among_workers(name):
    make = PIPELINES[name]
    assert jumps(make().get_epoch_iterator())
    assert length_hint(make().get_epoch_iterator()) == len(epoch(make()))
    assert epoch(MultiProcessing(make(), workers=2)) == epoch(make())


def test_skipped_batches_are_never_loaded():
    loaded = []

    class Rows(list):
        def __getitem__(self, index):
            loaded.append(index)
            return index

    stream = Batch(IndexableDataset(Rows(range(20))).get_example_stream(), ConstantScheme(3))
    batches = Mapping(stream, lambda batch: loaded.append("mapped") or batch).get_epoch_iterator()
    assert (skip(batches, 4), next(batches)[0].tolist(), skip(batches, 4)) == (4, [12, 13, 14], 2)
    assert loaded == [12, 13, 14, "mapped"]


def test_resuming_a_bucketed_epoch_reads_no_example_again():
    read = []

    def make():
        return BucketByLength(Mapping(sentences(), lambda e: read.append(1) or e), 2, pool_size=4).get_epoch_iterator()

    stopped, resumed = make(), make()
    list(islice(stopped, 5))
    resumed.load_state_dict(stopped.state_dict())
    assert (len(list(resumed)), len(read)) == (7, 23)


@pytest.mark.parametrize(
    "build",
    [
        lambda stream: FilterSources(stream, ["imgae"]),
        lambda stream: Rename(stream, {"imgae": "x"}),
        lambda stream: Padding(stream, ["imgae"]),
        lambda stream: Flatten(stream, which_sources=["imgae"]),
        lambda stream: Cast(stream, "int8", which_sources=["imgae"]),
        lambda stream: RandomHorizontalFlip(stream, which_sources=["imgae"]),
        lambda stream: BucketByLength(Unpack(stream), 2, "imgae"),
    ],
)
def test_a_misspelt_source_is_an_error_at_once(build):
    with pytest.raises(ValueError, match="Did you mean 'image'"):
        build(images())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Merge([numbers(4), numbers(6)], ("a", "b")), "Stream 1 of Merge.* ended before"),
        (lambda: Merge([numbers(6), numbers(4)], ("a", "b")), "Stream 2 of Merge.* ended before"),
        (lambda: MultiProcessing(Merge([numbers(6), numbers(4)], ("a", "b")), workers=2), "ended before"),
        (lambda: Merge([numbers(), numbers()]), "repeat a name"),
        (lambda: Merge([numbers(), numbers()], ("a",)), "needs one for each"),
        (lambda: Merge([numbers(), sentences()]), "all produce"),
        (lambda: Batch(numbers(), ConstantScheme(2)), "Unpack"),
        (lambda: Batch(sentences(), SequentialScheme(4, 2)), "ConstantScheme"),
        (lambda: Batch(sentences(), 2), "ConstantScheme"),
        (lambda: Unpack([{"x": [1, 2], "y": [1]}]), "differ in size"),
        (lambda: Padding(sentences()), "Wrap its stream in Batch"),
        (lambda: Padding(numbers()), "mask_sources"),
        (lambda: Padding([{"x": [np.ones((1, 2)), np.ones((1, 3))]}]), "only in length"),
        (lambda: Padding([{"x": [["a"], ["b", "c"]]}]), "sequences of numbers"),
        (lambda: BucketByLength(sentences(), 2, max_tokens=3), "above max_tokens"),
        (lambda: BucketByLength(examples(x=[1]), 2), "no length"),
        (lambda: Filter(numbers(), lambda batch: next(iter(()))), "cut the epoch short"),
        (lambda: Cast([{"x": [300]}], "uint8"), "from 300 to 300"),
        (lambda: Cast([{"x": [np.nan]}], "int64"), "nan"),
        (lambda: Flatten([{"x": [[1], [2, 3]]}]), "differ in shape"),
        (lambda: RandomFixedSizeCrop(images(), (5, 5)), "too small"),
        (lambda: RandomHorizontalFlip(numbers()), "which_sources"),
        (lambda: Rename(images(), {"image": "mask"}), "repeat a name"),
    ],
)
def test_what_would_lose_or_garble_data_is_an_error(build, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        epoch(build())
