import gzip
from itertools import islice

import numpy as np
import pytest

from bricks.data import (
    DataStream,
    H5PYDataset,
    IndexableDataset,
    MultiProcessing,
    Padding,
    SequentialScheme,
    ShuffledScheme,
    TextFile,
)
from bricks.serialization import CheckpointError
from tests.data.pipelines import epoch, in_pieces, plain

WORDS = {"<S>": 0, "</S>": 1, "<UNK>": 2, "the": 3, "café": 4, "cat": 5}
TEXT = "the cat\n\nthe  café sat\ncat\n"
NUMBERS = [[0, 3, 5, 1], [0, 1], [0, 3, 4, 2, 1], [0, 5, 1]]
SAVED_AS = {
    "clean": (TEXT.encode(), None),
    "byte-order mark": (TEXT.encode("utf-8-sig"), None),
    "CRLF": (TEXT.replace("\n", "\r\n").encode(), None),
    "no final newline": (TEXT[:-1].encode(), None),
    "all three": (TEXT[:-1].replace("\n", "\r\n").encode("utf-8-sig"), "utf8"),
    "cp1252": (TEXT.encode("cp1252"), "cp1252"),
    "utf-16": (TEXT.replace("\n", "\r\n").encode("utf-16"), "utf-16"),
}


def written(path, content):
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def lines(*arguments, **options):
    return [numbers for (numbers,) in TextFile(*arguments, **options).get_example_stream().get_epoch_iterator()]


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
@pytest.mark.parametrize(("content", "encoding"), SAVED_AS.values(), ids=SAVED_AS)
def test_text_reads_the_same_however_it_was_saved_and_from_any_position(tmp_path, name, content, encoding):
    files = [written(tmp_path / name, content)] * 2
    assert lines(files, WORDS, encoding=encoding) == NUMBERS * 2
    for stop in range(9):
        stream = TextFile(files, WORDS, encoding=encoding).get_example_stream()
        stopped, resumed = stream.get_epoch_iterator(), stream.get_epoch_iterator()
        list(islice(stopped, stop))
        resumed.load_state_dict(stopped.state_dict())
        assert [numbers for (numbers,) in resumed] == (NUMBERS * 2)[stop:]


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 3003), ("utf-16", 1), ("utf-16-le", 1)])
def test_text_in_another_encoding_is_an_error_that_names_the_line_and_the_option(tmp_path, encoding, line):
    path = written(tmp_path / "a.txt", ("the cat\n" * 3000 + TEXT).encode(encoding))
    with pytest.raises(ValueError, match=rf"a\.txt, line {line}\b.*encoding="):
        lines([path], WORDS)


def test_characters_are_numbered_after_preprocessing(tmp_path):
    files = [written(tmp_path / "empty", "".encode("utf-8-sig")), written(tmp_path / "a", b" A b\r\n")]
    assert lines(files, {"a": 0, "b": 1, " ": 2}, None, None, None, "character", str.lower) == [[0, 2, 1]]


def test_faults_in_a_text_are_named(tmp_path):
    path = written(tmp_path / "a.gz", TEXT.encode())
    with pytest.raises(ValueError, match="line 3: the dictionary lacks 'sat'"):
        lines(path, WORDS, unk_token=None)
    with pytest.raises(ValueError, match="bos_token=None"):
        TextFile(path, {})
    with pytest.raises(FileNotFoundError, match="missing"):
        TextFile([path, tmp_path / "missing"], WORDS)
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(ValueError, match="is damaged"):
        lines(path, WORDS)


def test_workers_share_the_lines_of_a_text(tmp_path):
    stream = TextFile([written(tmp_path / "a.txt", TEXT.encode() * 400)], WORDS).get_example_stream()
    assert epoch(MultiProcessing(stream, workers=3)) == [[numbers] for numbers in NUMBERS] * 400


@pytest.mark.parametrize(("text", "words"), [(TEXT.upper(), WORDS), (TEXT, WORDS | {"the": 5, "cat": 3})])
def test_a_run_does_not_resume_with_another_text_or_dictionary(tmp_path, text, words):
    path = written(tmp_path / "a.txt", TEXT.encode())
    in_pieces(TextFile(path, WORDS).get_example_stream, [2], tmp_path)
    with pytest.raises(CheckpointError, match="hash of the"):
        in_pieces(TextFile(written(path, text.encode()), words).get_example_stream, [3], tmp_path)


def test_a_memory_map_gives_plain_batches_and_is_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(20).reshape(10, 2))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    dataset = IndexableDataset({"x": mapped}, start=2)
    (batch,) = dataset.get_data(request=[3, 0])
    assert (type(batch), batch.tolist(), batch.flags.writeable) == (np.ndarray, [[10, 11], [4, 5]], True)
    assert np.shares_memory(dataset.x, mapped)


FEATURES = np.arange(20, dtype="float32").reshape(10, 2)
FRAMES = [np.arange(2 * row).reshape(row, 2) + row for row in range(10)]


@pytest.fixture(params=[{}, {"compression": "gzip"}, {"dtype": ">f4"}], ids=["plain", "compressed", "big-endian"])
def hdf5(request, tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "data.hdf5", "w") as file:
        features = file.create_dataset("features", data=FEATURES, **request.param)
        frames = file.create_dataset("frames", (10,), h5py.vlen_dtype("int64"))
        frames[...] = [frame.ravel() for frame in FRAMES]
        features.dims[0].label, features.dims[1].label, frames.dims[0].label = "batch", "feature", "batch"
        for name, values in (("shapes", [frame.shape for frame in FRAMES]), ("shape_labels", [b"time", b"band"])):
            scale = file.create_dataset(f"frames_{name}", data=np.array(values))
            scale.make_scale(name)
            frames.dims[0].attach_scale(scale)
        odd = file.create_dataset("odd", data=[7, 1, 3]).ref
        file.attrs["split"] = H5PYDataset.create_split_array(
            {
                "train": {"features": (0, 7), "frames": (0, 7)},
                "test": {"features": (7, 10), "frames": (7, 10)},
                "odd": {"features": (-1, -1, odd)},
                "too long": {"features": (5, 11)},
            }
        )
    return tmp_path / "data.hdf5"


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize(
    ("which_sets", "subset", "rows"),
    [
        (("test",), None, [7, 8, 9]),
        (("train",), slice(1, 7, 2), [1, 3, 5]),
        (("train",), [6, 0, 2], [6, 0, 2]),
        (("test", "train"), slice(2, 5), [9, 0, 1]),
    ],
)
def test_hdf5_splits_give_their_rows_in_the_order_requested(hdf5, which_sets, subset, rows, in_memory):
    dataset = H5PYDataset(hdf5, which_sets, subset, in_memory)
    assert dataset.num_examples == 3
    for request in ([2, 0, 2], [-1], [], slice(1, None), 1):
        wanted = np.array(rows)[request]
        frames = FRAMES[wanted] if request == 1 else [FRAMES[row] for row in wanted]
        assert plain(dataset.get_data(None, request)) == plain((FEATURES[wanted], frames))
    with pytest.raises(IndexError):
        dataset.get_data(None, [3])


def test_an_hdf5_split_can_list_its_rows_and_lack_a_source(hdf5):
    dataset = H5PYDataset(hdf5, ("odd", "test"))
    assert dataset.sources == ("features",)
    assert dataset.features[:].tolist() == FEATURES[[1, 3, 7, 7, 8, 9]].tolist()


def test_variable_length_rows_have_their_shapes_and_axis_labels(hdf5):
    dataset = H5PYDataset(hdf5, ("train",), sources=("frames", "features"))
    stream = Padding(DataStream(dataset, SequentialScheme(7, 3)), ["frames"], time_major=True)
    frames, mask, _ = next(stream.get_epoch_iterator())
    assert (frames.tolist(), mask.sum()) == ([[[0, 0], [1, 2], [2, 3]], [[0, 0], [0, 0], [4, 5]]], 3)
    assert stream.axis_labels == {"features": ("batch", "feature"), "frames": ("time", "batch", "band")}


def test_workers_read_one_hdf5_file_at_once(hdf5):
    direct, ahead = (DataStream(H5PYDataset(hdf5, ("train",)), ShuffledScheme(7, 2)) for _ in range(2))
    assert epoch(MultiProcessing(ahead, workers=2)) == epoch(direct)


@pytest.mark.parametrize("hdf5", [{}], indirect=True)
def test_faults_in_an_hdf5_file_are_named(hdf5, tmp_path):
    for arguments, message in [
        ([("valid",)], "'train', 'test', 'odd'"),
        ([("too long",)], "rows 5 to 11 of 'features', which has 10"),
        ([("test",), slice(4)], "within the 3 examples"),
        ([("odd",), None, False, None, ("frames",)], "Choose from"),
    ]:
        with pytest.raises(ValueError, match=message):
            H5PYDataset(hdf5, *arguments)
    for content in (hdf5.read_bytes()[:-100], b"text"):
        with pytest.raises(OSError, match="other cannot be read as HDF5"):
            H5PYDataset(written(tmp_path / "other", content), ("train",))
    with pytest.importorskip("h5py").File(tmp_path / "bare", "w") as file, pytest.raises(ValueError, match="no table"):
        H5PYDataset(file, ("train",))


def test_a_lone_cr_does_not_end_a_line_and_a_file_of_only_those_is_an_error(tmp_path):
    assert lines([written(tmp_path / "a.txt", b"the\rcat\r\ncat\n")], WORDS) == [[0, 3, 5, 1], [0, 5, 1]]
    with pytest.raises(ValueError, match="line 1: the file has CR but no LF"):
        lines([written(tmp_path / "b.txt", b"the\rcat\r")], WORDS)
