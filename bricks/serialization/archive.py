"""The checkpoint file: an uncompressed zip of JSON documents and safetensors members. Reading one never runs code."""

from __future__ import annotations

import json
import math
import os
import struct
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np

from bricks.launcher import process
from bricks.serialization.capture import dtype_name, parse_dtype
from bricks.serialization.files import UNAWARE, CheckpointError, locked, previous_path, replacing, temporary_path
from bricks.serialization.messages import notify

FORMAT = 1
#: The most bytes of arrays in one member.
MEMBER_BYTES = 16 << 20
# Small enough to stay in the processor's cache between being checksummed and being copied.
_BLOCK_BYTES = 1 << 18
_SAFETENSORS_DTYPES = {
    np.dtype(f"<{kind}{size}"): "BOOL" if kind == "b" else f"{kind.upper()}{8 * size}"
    for kind, sizes in {"b": (1,), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8), "f": (2, 4, 8)}.items()
    for size in sizes
}
SAFETENSORS = "safetensors file"
_TAR_MAGIC = slice(257, 262)

_written: set[Path] = set()

Source = str | os.PathLike[str] | BinaryIO
T = TypeVar("T")


class DamagedCheckpointError(CheckpointError):
    """A file is truncated, corrupted or not a checkpoint at all."""


def to_json(document: Any, indent: int | None = None) -> bytes:
    return json.dumps(document, allow_nan=False, indent=indent, separators=None if indent else (",", ":")).encode()


def write_archive(
    file: BinaryIO, manifest: Mapping[str, Any], members: Mapping[str, bytes], arrays: Mapping[str, np.ndarray]
) -> None:
    """Write a manifest, encoded members and named arrays."""
    import zipfile

    index: dict[str, Any] = {}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_STORED) as archive:
        archive.writestr("manifest.json", to_json({"format": FORMAT, "members": list(members), **manifest}, indent=1))
        for name, data in members.items():
            archive.writestr(name, data)
        for name, tensors in _grouped(arrays, index):
            with archive.open(name, "w") as member:
                for block in _safetensors(tensors):
                    member.write(block)
        archive.writestr("arrays.json", to_json(index))


def _safetensors(tensors: Mapping[str, np.ndarray]) -> Iterator[Any]:
    """The bytes of a safetensors file, as views of the arrays. The library's writer would copy them twice."""
    header, end = {}, 0
    for key, array in sorted(tensors.items(), key=lambda item: -item[1].itemsize):  # This order keeps each aligned.
        offsets = [end, end := end + array.nbytes]
        header[key] = {"dtype": _SAFETENSORS_DTYPES[array.dtype], "shape": array.shape, "data_offsets": offsets}
    text = to_json(header)
    text += b" " * (-len(text) % 8)
    yield struct.pack("<Q", len(text)) + text
    for key in header:
        data = _bytes_of(tensors[key])
        yield from (data[start : start + _BLOCK_BYTES] for start in range(0, len(data), _BLOCK_BYTES))


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _grouped(arrays: Mapping[str, np.ndarray], index: dict[str, Any]) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """Packs arrays into members of bounded size, and notes in ``index`` where each part went."""
    number, size = 0, 0
    tensors: dict[str, np.ndarray] = {}
    for name, array in arrays.items():
        index[name] = {"dtype": dtype_name(array.dtype), "shape": list(array.shape), "parts": []}
        for part in _parts(array):
            if tensors and size + part.nbytes > MEMBER_BYTES:
                yield f"arrays/{number}.safetensors", tensors
                number, size, tensors = number + 1, 0, {}
            key = name.encode(errors="backslashreplace").decode()
            while key in tensors or key == "__metadata__":
                key += "+"
            tensors[key], size = part, size + part.nbytes
            index[name]["parts"].append([f"arrays/{number}.safetensors", key])
    if tensors:
        yield f"arrays/{number}.safetensors", tensors


def _parts(array: np.ndarray) -> list[np.ndarray]:
    array = np.asarray(array, order="C")
    if array.nbytes == 0:
        return []
    if array.dtype not in _SAFETENSORS_DTYPES:
        array = array.reshape(-1).view(np.uint8)
    if array.nbytes <= MEMBER_BYTES:
        return [array]
    flat, step = array.reshape(-1), MEMBER_BYTES // array.itemsize
    return [flat[start : start + step] for start in range(0, flat.size, step)]


class StoredArray(NamedTuple):
    """An array in a file. ``parts`` has the member and key of each piece."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    parts: list[list[str]]


class Archive:
    """An open checkpoint or weight file. Each member's checksum is verified before any of it is used."""

    def __init__(self, file: BinaryIO, name: str, closing: ExitStack) -> None:
        import zipfile

        self.name, self._file, self._closing = name, file, closing
        self._size = file.seek(0, os.SEEK_END)
        self._zip = zipfile.ZipFile(file)
        self._spans: dict[str, dict[str, tuple[int, int]]] = {}
        self._version: tuple[int, int] | None = None
        self.manifest: dict[str, Any] = self.json("manifest.json")
        if self.manifest["format"] != FORMAT:
            raise CheckpointError(
                f"{name} has format {self.manifest['format']!r}, but this version reads {FORMAT}. Upgrade Bricks."
            )

    def _info(self, member: str) -> Any:
        info = self._zip.getinfo(member)
        if info.compress_type or not info.compress_size == info.file_size <= self._size:
            raise ValueError(f"{member} claims {info.file_size} bytes in a file of {self._size}")
        return info

    def read(self, member: str) -> bytes:
        return self._zip.read(self._info(member))

    def json(self, member: str) -> Any:
        return json.loads(self.read(member))

    @cached_property
    def stored(self) -> dict[str, StoredArray]:
        """Every array by name, not yet read."""
        stored, claimed = {}, 0
        for name, entry in self.json("arrays.json").items():
            stored[name] = array = StoredArray(parse_dtype(entry["dtype"]), tuple(entry["shape"]), entry["parts"])
            size = math.prod(array.shape) * array.dtype.itemsize
            claimed += size
            if claimed > self._size or min(array.shape, default=0) < 0:
                raise ValueError(f"{name} claims {size} bytes in a file of {self._size}")
        return stored

    def _member_spans(self, member: str) -> dict[str, tuple[int, int]]:
        """Verifies a safetensors member, and finds the place in the file and the size of each of its arrays."""
        if member not in self._spans:
            info = self._info(member)
            with self._zip.open(info) as file:
                (length,) = struct.unpack("<Q", file.read(8))
                header = json.loads(file.read(min(length, info.file_size)))
                while file.read(_BLOCK_BYTES):  # At its end, this compares the checksum.
                    pass
            self._file.seek(info.header_offset)
            local = struct.Struct("<26xHH")  # A zip member's header ends with the lengths of two fields that follow.
            data = info.header_offset + local.size + sum(local.unpack(self._file.read(local.size))) + 8 + length
            offsets = {key: entry["data_offsets"] for key, entry in header.items() if key != "__metadata__"}
            if not all(0 <= start <= end <= info.file_size - 8 - length for start, end in offsets.values()):
                raise ValueError(f"{member} claims more bytes than it has")
            self._spans[member] = {key: (data + start, end - start) for key, (start, end) in offsets.items()}
        return self._spans[member]

    def _array_spans(self, name: str) -> list[tuple[int, int]]:
        dtype, shape, parts = self.stored[name]
        spans = [self._member_spans(member)[key] for member, key in parts]
        found, size = sum(size for _, size in spans), math.prod(shape) * dtype.itemsize
        if found != size:
            raise ValueError(f"{name} has {found} of its {size} bytes")
        return spans

    def verify_arrays(self, names: Iterable[str] | None = None) -> None:
        """Check that the arrays of these names, or all, are whole, without holding any in memory."""
        for name in self.stored if names is None else names:
            self._array_spans(name)

    def keep_open(self) -> None:
        """Let the arrays of a file on disk be read for as long as this object lives."""
        self._version = self._current_version()
        weakref.finalize(self, self._closing.pop_all().close)

    def _current_version(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def array(self, name: str, out: np.ndarray | None = None) -> np.ndarray:
        """An array, read straight into ``out`` if that is given. It must be contiguous, of the same shape and dtype."""
        spans = self._array_spans(name)
        out = np.empty(self.stored[name].shape, self.stored[name].dtype) if out is None else out
        filled = 0
        for start, size in spans:
            self._file.seek(start)
            filled += self._file.readinto(_bytes_of(out)[filled : filled + size])  # type: ignore[attr-defined]
        if filled != out.nbytes or (self._version and self._version != self._current_version()):
            raise DamagedCheckpointError(f"{self.name} was overwritten while it was being read. Try again.")
        return out

    def arrays(self, names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
        """The arrays of these names, or all."""
        return {name: self.array(name) for name in (self.stored if names is None else names)}

    def fits(self, name: str, variable: Any) -> bool:
        """Whether an array has the shape and dtype of a shared variable."""
        return (self.stored[name].shape, self.stored[name].dtype) == (variable.dims, variable.dtype)

    def load_into(self, name: str, variable: Any) -> None:
        """Give an array to a shared variable that it ``fits``, with no copy in between."""
        value = variable.get_value(borrow=True)
        variable.set_value(self.array(name, value if value.flags.carray else None), borrow=True)


def foreign_kind(file: BinaryIO) -> str | None:
    """Which of others' weight formats a file starts like, if any."""
    file.seek(0)
    start = file.read(_TAR_MAGIC.stop)
    if start.startswith(b"PK\x03\x04"):
        return None
    if start[8:9] == b"{":
        return SAFETENSORS
    return ".tar from Blocks with a _parameters member" if start[_TAR_MAGIC] == b"ustar" else None


@contextmanager
def open_archive(source: Source) -> Iterator[Archive]:
    """Opens a path or a binary file. Whatever goes wrong while reading it is reported as damage."""
    with ExitStack() as stack:
        file = stack.enter_context(open(source, "rb")) if isinstance(source, str | os.PathLike) else source
        name = str(getattr(file, "name", "The file"))
        if not isinstance(file.read(0), bytes):
            raise TypeError(f"{name} is open as text. Open it with mode 'rb'.")
        if kind := foreign_kind(file):
            what = kind if kind == SAFETENSORS else ".tar"
            raise CheckpointError(
                f"{name} is a {what}, which holds only weights, with no run or log. Use load_parameters or Load."
            )
        try:
            yield Archive(file, name, stack)
        except (CheckpointError, MemoryError):
            raise
        except Exception as error:  # The zip and JSON readers have a dozen exceptions between them.
            raise DamagedCheckpointError(f"{name} is damaged or is not a Bricks file ({error}).") from error


def has_save(path: Path) -> bool:
    """Whether there is a file at ``path``, or a save was killed between its two renames."""
    return path.exists() or (temporary_path(path).exists() and previous_path(path).exists())


def mention_previous(path: Path) -> str:
    """A sentence about the fallback of a file that cannot be read, if it has one."""
    return f" Try the previous save, {previous_path(path)}." if previous_path(path).exists() else ""


def read_with_fallback(path: Path, read: Callable[[Archive], T], *, quiet: bool = False) -> tuple[T, bool]:
    """What ``read`` finds in the latest save that is whole, and whether that was the previous one."""
    if path.exists() and not path.is_file():
        raise CheckpointError(f"{path} is a folder or a device. Name a checkpoint, such as run.bricks.")
    if not has_save(path):
        raise CheckpointError(f"There is no checkpoint at {path}.{mention_previous(path)}")
    try:
        with open_archive(path) as archive:
            return read(archive), False
    except PermissionError as error:
        raise CheckpointError(f"Cannot read {path}: {error.strerror}.") from error
    except (DamagedCheckpointError, FileNotFoundError) as error:
        reason = str(error) if path.exists() else f"The latest save to {path} was cut short."
        if not previous_path(path).exists():
            raise
    try:
        with open_archive(previous_path(path)) as archive:
            found = read(archive)
    except DamagedCheckpointError:
        raise DamagedCheckpointError(f"{reason} So is the previous save, {previous_path(path)}.") from None
    if not quiet:
        notify(f"{reason} Using the previous save, {previous_path(path)}.")
    return found, True


def manifest_at(path: Path) -> dict[str, Any] | None:
    """The manifest of the file that a run has saved at ``path``, if there is one."""
    try:
        manifest = read_with_fallback(path, lambda archive: archive.manifest, quiet=True)[0]
    except CheckpointError:
        return None
    return manifest if manifest.keys() >= {"kind", "run", "iterations_done"} else None


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """A file that appears at ``path`` once it is whole. It may replace anything but the checkpoint of a run."""
    path = path.resolve()
    with locked(path):
        if path.exists() and (manifest_at(path) or {}).get("kind") == "checkpoint":
            raise CheckpointError(f"{path} is the checkpoint of a run, which this would replace. Use another name.")
        if process.unaware and path not in _written and path.exists() and path.stat().st_mtime >= process.started:
            raise CheckpointError(f"Another process has written {path} since this one started. {UNAWARE}")
        with replacing(path) as file:
            yield file
        _written.add(path)
