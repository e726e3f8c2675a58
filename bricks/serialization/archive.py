"""The checkpoint file: an uncompressed zip of JSON documents and safetensors members. Reading one never runs code."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np

from bricks.serialization.capture import dtype_name, parse_dtype
from bricks.serialization.files import CheckpointError, previous_path, temporary_path
from bricks.serialization.messages import notify

FORMAT = 1
#: The most bytes of arrays in one member, which bounds the memory that saving takes.
MEMBER_BYTES = 16 << 20
_NATIVE_DTYPES = frozenset(np.dtype(code).newbyteorder("<") for code in "?bBhHiIqQefd")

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

    from safetensors.numpy import save

    index: dict[str, Any] = {}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_STORED) as archive:
        archive.writestr("manifest.json", to_json({"format": FORMAT, "members": list(members), **manifest}, indent=1))
        for name, data in members.items():
            archive.writestr(name, data)
        for name, tensors in _grouped(arrays, index):
            archive.writestr(name, save(tensors))
        archive.writestr("arrays.json", to_json(index))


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
    array = np.asarray(array, order="C")  # safetensors saves wrong values for any other layout.
    if array.nbytes == 0:
        return []
    if array.dtype not in _NATIVE_DTYPES:
        array = array.reshape(-1).view(np.uint8)
    if array.nbytes <= MEMBER_BYTES:
        return [array]
    flat, step = array.reshape(-1), MEMBER_BYTES // array.itemsize
    return [flat[start : start + step] for start in range(0, flat.size, step)]


class Archive:
    """An open checkpoint or weight file. Each member's checksum is verified when it is read."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        import zipfile

        self.name = name
        self._size = file.seek(0, os.SEEK_END)
        self._zip = zipfile.ZipFile(file)
        self.manifest: dict[str, Any] = self.json("manifest.json")
        if self.manifest["format"] != FORMAT:
            raise CheckpointError(
                f"{name} has format {self.manifest['format']!r}, but this version reads {FORMAT}. Upgrade Bricks."
            )

    def read(self, member: str) -> bytes:
        info = self._zip.getinfo(member)
        if info.compress_type or not info.compress_size == info.file_size <= self._size:
            raise ValueError(f"{member} claims {info.file_size} bytes in a file of {self._size}")
        return self._zip.read(info)

    def json(self, member: str) -> Any:
        return json.loads(self.read(member))

    def arrays(self, names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
        """The arrays of these names, or all."""
        from safetensors.numpy import load

        index, arrays = self.json("arrays.json"), {}
        wanted = set(index if names is None else names)
        member, tensors, claimed = None, {}, 0
        for name in [name for name in index if name in wanted] + list(wanted - index.keys()):
            dtype, shape = parse_dtype(index[name]["dtype"]), index[name]["shape"]
            size = math.prod(shape) * dtype.itemsize
            claimed += size
            if claimed > self._size:
                raise ValueError(f"{name} claims {size} bytes in a file of {self._size}")
            data, filled = np.empty(size, np.uint8), 0
            for part_member, key in index[name]["parts"]:
                if part_member != member:
                    member, tensors = part_member, load(self.read(part_member))
                part = tensors[key].reshape(-1).view(np.uint8)
                data[filled : filled + part.size] = part
                filled += part.size
            if filled != size:
                raise ValueError(f"{name} has {filled} of its {size} bytes")
            arrays[name] = np.ndarray(shape, dtype, data)
        return arrays


@contextmanager
def open_archive(source: Source) -> Iterator[Archive]:
    """Opens a path or a binary file. Whatever goes wrong while reading it is reported as damage."""
    with ExitStack() as stack:
        file = stack.enter_context(open(source, "rb")) if isinstance(source, str | os.PathLike) else source
        name = str(getattr(file, "name", "The file"))
        if not isinstance(file.read(0), bytes):
            raise TypeError(f"{name} is open as text. Open it with mode 'rb'.")
        try:
            yield Archive(file, name)
        except (CheckpointError, MemoryError):
            raise
        except Exception as error:  # The zip, JSON and safetensors readers have a dozen exceptions between them.
            raise DamagedCheckpointError(f"{name} is damaged or is not a Bricks file ({error}).") from error


def has_save(path: Path) -> bool:
    """Whether there is a file at ``path``, or a save was killed between its two renames."""
    return path.exists() or (temporary_path(path).exists() and previous_path(path).exists())


def read_with_fallback(path: Path, read: Callable[[Archive], T], *, quiet: bool = False) -> tuple[T, bool]:
    """What ``read`` finds in the latest save that is whole, and whether that was the previous one."""
    if path.exists() and not path.is_file():
        raise CheckpointError(f"{path} is a folder or a device. Name a checkpoint, such as run.bricks.")
    if not has_save(path):
        raise CheckpointError(f"There is no checkpoint at {path}.")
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
