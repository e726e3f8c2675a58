import gzip
import hashlib
import io
import struct
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer

import numpy as np
import pytest

from bricks.data import CIFAR10, MNIST, DataStream, FashionMNIST, Flatten, SequentialScheme

DEBIAN = Path("/usr/share/datasets/fashion-mnist")
IMAGES = np.random.default_rng(0).integers(256, size=(7, 28, 28), dtype="uint8")
LABELS = np.uint8([3, 1, 4, 1, 5, 9, 2])
RECORDS = np.random.default_rng(0).integers(10, size=(6, 2, 3073), dtype="uint8")
TRAIN_IMAGES = "train-images-idx3-ubyte.gz"


def idx(array):
    return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def published(tmp_path):
    """A folder with small files in the published formats."""
    folder = tmp_path / "published"
    folder.mkdir()
    for prefix, rows in (("train", slice(5)), ("t10k", slice(5, 7))):
        (folder / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES[rows])))
        (folder / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(LABELS[rows])))
    with tarfile.open(folder / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for number in (3, 5, 0, 4, 2, 1):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{f'data_batch_{number}' if number else 'test_batch'}.bin")
            member.size = RECORDS[number].size
            archive.addfile(member, io.BytesIO(RECORDS[number].tobytes()))
    return folder


@pytest.fixture
def mirror(published, monkeypatch):
    pytest.importorskip("pooch")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in MNIST.checksums:
        monkeypatch.setitem(MNIST.checksums, name, hashlib.sha256((published / name).read_bytes()).hexdigest())
    with TCPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=published)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_address[1]}/"
        server.shutdown()


def test_splits_are_joined_and_then_cut_to_the_subset(published):
    dataset = MNIST(("train", "test"), subset=slice(3, 6), path=published)
    np.testing.assert_array_equal(dataset.features, IMAGES[3:6, None], strict=True)
    np.testing.assert_array_equal(dataset.targets, LABELS[3:6, None], strict=True)
    assert MNIST(("test",), [1, 0], ("targets",), path=published).get_data(request=[0])[0].tolist() == [[2]]


def test_the_default_stream_has_pixels_from_0_to_1(published):
    stream = DataStream.default_stream(MNIST(("train",), path=published), iteration_scheme=SequentialScheme(5, 5))
    stream = Flatten(stream, which_sources=("features",))
    features, targets = next(stream.get_epoch_iterator())
    assert (features.dtype, features.max(), targets.tolist()) == ("float32", 1, [[3], [1], [4], [1], [5]])
    np.testing.assert_allclose(features, IMAGES[:5].reshape(5, 784) / 255, 1e-6)
    assert stream.axis_labels == {"features": ("batch", "feature"), "targets": ("batch", "index")}


def test_unpacked_files_are_found_in_the_folder_that_the_environment_names(published, tmp_path, monkeypatch):
    monkeypatch.setenv("BRICKS_DATA", str(tmp_path))
    for path in published.rename(tmp_path / "mnist").glob("*ubyte.gz"):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    np.testing.assert_array_equal(MNIST(("test",)).features[:, 0], IMAGES[5:])


@pytest.mark.parametrize("unpacked", [False, True])
def test_cifar_has_its_batches_in_order_and_its_channels_first(published, unpacked):
    if unpacked:
        with tarfile.open(published / "cifar-10-binary.tar.gz") as archive:
            archive.extractall(published, filter="data")
        (published / "cifar-10-binary.tar.gz").unlink()
    dataset = CIFAR10(("test", "train"), path=published)
    assert dataset.targets[:, 0].tolist() == RECORDS[:, :, 0].ravel().tolist()
    assert dataset.features[7, 2, 5, 9] == RECORDS[3, 1, 1 + 2 * 1024 + 5 * 32 + 9]
    assert dataset.features.shape == (12, 3, 32, 32)


@pytest.mark.skipif(not DEBIAN.is_dir(), reason="needs the package dataset-fashion-mnist")
def test_fashion_mnist_has_a_thousand_test_images_of_each_class():
    dataset = FashionMNIST(("test",))
    assert dataset.features.shape == (10_000, 1, 28, 28)
    assert np.bincount(dataset.targets[:, 0]).tolist() == [1000] * 10


@pytest.mark.parametrize(
    "damage",
    [
        lambda packed: packed[:-30],
        lambda packed: packed[:200] + bytes([packed[200] ^ 1]) + packed[201:],
        lambda packed: b"<html>Not found</html>",
        lambda packed: b"",
        lambda packed: gzip.compress(gzip.decompress(packed)[:-1000] if packed[3] == 0 else b"\0" * 2000),
        lambda packed: gzip.compress(struct.pack(">4I", 0x803, 2**31, 28, 28)),
    ],
    ids=["truncated", "flipped", "foreign", "empty", "short", "huge"],
)
@pytest.mark.parametrize(("dataset", "name"), [(MNIST, TRAIN_IMAGES), (CIFAR10, "cifar-10-binary.tar.gz")])
def test_a_damaged_file_is_named(published, dataset, name, damage):
    (published / name).write_bytes(damage((published / name).read_bytes()))
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        dataset(("train",), path=published)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["train"], "Write"), ([("valid",)], "'train', 'test'"), ([("train",), slice(0, 6)], "within the 5 examples")],
)
def test_bad_splits_and_subsets_are_errors(published, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MNIST(*arguments, path=published)


def test_images_and_labels_from_different_splits_are_an_error(published):
    (published / "t10k-images-idx3-ubyte.gz").replace(published / TRAIN_IMAGES)
    with pytest.raises(ValueError, match="2 images, and 5 labels"):
        MNIST(("train",), path=published)


def test_missing_files_are_downloaded_only_on_request_and_only_once(mirror, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # Draws the bar.
    options = {"path": tmp_path / "new" / "mnist", "mirror": mirror}
    with pytest.raises(FileNotFoundError, match="download=True"):
        MNIST(("train",), **options)
    for downloads in (2, 0):
        np.testing.assert_array_equal(MNIST(("train",), download=True, **options).features[:, 0], IMAGES[:5])
        assert capsys.readouterr().err.count("GET /") == downloads


@pytest.mark.parametrize(("content", "message"), [(b"other", "SHA256"), (None, "404")])
def test_a_download_that_fails_or_has_another_checksum_leaves_no_file(published, mirror, tmp_path, content, message):
    (published / TRAIN_IMAGES).unlink()
    if content:
        (published / TRAIN_IMAGES).write_bytes(content)
    with pytest.raises(OSError, match=f"Could not download .*{message}"):
        MNIST(("train",), path=tmp_path / "mnist", download=True, mirror=mirror)
    assert list(tmp_path.glob("mnist/*")) == []
