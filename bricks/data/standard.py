"""MNIST, Fashion-MNIST and CIFAR-10, read from the files that their authors publish."""

from __future__ import annotations

import gzip
import math
import os
import zlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from bricks.data.datasets import IndexableDataset, checked_subset, split_names
from bricks.data.downloads import fetch
from bricks.data.sourcewise import ScaleAndShift
from bricks.data.streams import AbstractDataStream

_SYSTEM_FOLDER = Path("/usr/share/datasets")  # Where Debian's dataset packages install.
_MAX_FILE_BYTES = 2**30


class _LabelledImages(IndexableDataset):
    """``features`` are bytes, image × channel × height × width. ``targets`` are bytes, image × 1."""

    folder_name: ClassVar[str]
    #: The address of the folder that holds the published files, and each file's SHA-256.
    url: ClassVar[str]
    checksums: ClassVar[dict[str, str]]
    #: The name of each label.
    classes: ClassVar[tuple[str, ...]]
    unsaved_attributes = ("_folders", "_mirror")

    def __init__(
        self,
        which_sets: Sequence[str],
        subset: Any = None,
        sources: Sequence[str] | None = None,
        *,
        path: str | os.PathLike[str] | None = None,
        download: bool = False,
        mirror: str | None = None,
    ) -> None:
        self.which_sets = split_names(which_sets, ("train", "test"), type(self).__name__)
        self._folders = self._default_folders() if path is None else [Path(path).expanduser()]
        self._mirror = (mirror or self.url).rstrip("/") if download else None
        parts = zip(*map(self._read, self.which_sets), strict=True)
        images, labels = (np.concatenate(part) for part in parts)
        if len(images) != len(labels) or labels.max(initial=0) >= len(self.classes):
            raise ValueError(
                f"The files of {type(self).__name__} do not belong together: they have {len(images)} images, and "
                f"{len(labels)} labels up to {labels.max(initial=0)}. Delete them and fetch them again."
            )
        rows = checked_subset(subset, len(images))
        axes = {"features": ("batch", "channel", "height", "width"), "targets": ("batch", "index")}
        super().__init__({"features": images[rows], "targets": labels[rows, None]}, sources=sources, axis_labels=axes)

    def apply_default_transformers(self, stream: AbstractDataStream) -> AbstractDataStream:
        """Scales the pixels to ``floatX`` values from 0 to 1."""
        if "features" in self.sources:
            stream = ScaleAndShift(stream, 1 / 255, 0, which_sources=("features",))
        return super().apply_default_transformers(stream)

    @abstractmethod
    def _read(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        """The images and labels of one split."""

    def _default_folders(self) -> list[Path]:
        import platformdirs

        root = os.environ.get("BRICKS_DATA") or platformdirs.user_data_path("bricks") / "datasets"
        return [Path(root).expanduser() / self.folder_name, _SYSTEM_FOLDER / self.folder_name]

    def _find(self, published: str, *unpacked: str) -> Path:
        """A published file, or what it unpacks to."""
        for path in (folder / name for folder in self._folders for name in (*unpacked, published)):
            if path.is_file():
                return path
        if self._mirror is None:
            raise FileNotFoundError(
                f"{type(self).__name__} needs {published}, which is not in {' or '.join(map(str, self._folders))}. "
                "Pass download=True to fetch it, or name the folder that has it with path=."
            )
        fetch(f"{self._mirror}/{published}", self.checksums[published], self._folders[0] / published)
        return self._folders[0] / published


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    import tarfile

    try:
        yield
    except (ValueError, EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError) as error:
        raise ValueError(f"{path} is damaged or is another kind of file ({error}). Fetch it again.") from None


def _read_idx(path: Path, example_shape: tuple[int, ...]) -> np.ndarray:
    """An IDX file of bytes: 0, 0, 8, the number of axes, each size in four bytes, and the values."""
    ndim = len(example_shape) + 1
    with _reading(path), gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        header = file.read(4 + 4 * ndim)
        shape = tuple(int.from_bytes(header[start : start + 4], "big") for start in range(4, 4 + 4 * ndim, 4))
        size = math.prod(shape)
        if header[:4] != bytes([0, 0, 8, ndim]) or shape[1:] != example_shape or size > _MAX_FILE_BYTES:
            raise ValueError(f"its header is not that of up to 1 GiB of bytes in examples of shape {example_shape}")
        values = file.read(size + 1)  # Asking for more reaches the end, where gzip checks its sum.
        if len(values) != size:
            raise ValueError(f"it should have {size} values")
    return np.frombuffer(values, np.uint8).reshape(shape)


class MNIST(_LabelledImages):
    """Handwritten digits of 1 × 28 × 28, by LeCun, Cortes and Burges: 60,000 in ``train`` and 10,000 in ``test``.

    ``subset`` is a slice or a list of indices within ``which_sets``. The files are looked for in ``path``, or else
    in the default folders. ``download=True`` fetches those that are missing, from ``mirror`` if one is given. ::

        train = MNIST(("train",), subset=slice(0, 50_000), download=True)
        stream = DataStream.default_stream(train, iteration_scheme=ShuffledScheme(train.num_examples, 50))
    """

    folder_name = "mnist"
    url = "https://storage.googleapis.com/cvdf-datasets/mnist"
    checksums: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    }
    classes = tuple("0123456789")

    def _read(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        prefix = "train" if split == "train" else "t10k"
        names = (f"{prefix}-images-idx3-ubyte", f"{prefix}-labels-idx1-ubyte")
        images, labels = (self._find(f"{name}.gz", name) for name in names)
        return _read_idx(images, (28, 28))[:, None], _read_idx(labels, ())


class FashionMNIST(MNIST):
    """Zalando's pictures of clothes, by Xiao, Rasul and Vollgraf, with the sizes of ``MNIST``.

    It takes the same arguments, and also finds the files of Debian's package ``dataset-fashion-mnist``. ::

        test = FashionMNIST(("test",), download=True)
    """

    folder_name = "fashion-mnist"
    url = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
    checksums: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
    }
    classes = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")


class CIFAR10(_LabelledImages):
    """Photographs of 3 × 32 × 32, by Krizhevsky, Nair and Hinton: 50,000 in ``train`` and 10,000 in ``test``.

    It takes the arguments of ``MNIST``. It reads the binary version, packed or unpacked, and never the pickled one. ::

        train = CIFAR10(("train",), download=True)
    """

    folder_name = "cifar-10"
    url = "https://www.cs.toronto.edu/~kriz"
    checksums: ClassVar[dict[str, str]] = {
        "cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
    }
    classes = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")

    def _read(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        import tarfile

        names = [f"data_batch_{number}.bin" for number in range(1, 6)] if split == "train" else ["test_batch.bin"]
        path = self._find("cifar-10-binary.tar.gz", f"cifar-10-batches-bin/{names[0]}", names[0])
        files = {}
        if path.suffix == ".bin":
            for name in names:
                with _reading(path.with_name(name)):
                    files[name] = _records(path.with_name(name).read_bytes())
        else:
            with _reading(path), gzip.open(path) as packed:
                with tarfile.open(fileobj=packed, mode="r|") as archive:
                    for member in archive:
                        name = member.name.rpartition("/")[2]
                        if name in names and member.isfile() and member.size <= _MAX_FILE_BYTES:
                            files[name] = _records(archive.extractfile(member).read())  # type: ignore[union-attr]
                packed.read(2**20)  # To the end, where gzip checks its sum.
                if missing := [name for name in names if name not in files]:
                    raise ValueError(f"it lacks {missing[0]}")
        records = np.concatenate([files[name] for name in names])
        return records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0]


def _records(content: bytes) -> np.ndarray:
    """Each record is a label and 3,072 pixels."""
    if not content or len(content) % 3073:
        raise ValueError(f"{len(content)} bytes are not a whole number of images")
    return np.frombuffer(content, np.uint8).reshape(-1, 3073)
