"""Weights in others' formats: safetensors, and the arrays in a .tar that Blocks wrote. Reading never runs code."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from bricks.serialization.archive import SAFETENSORS, DamagedCheckpointError, foreign_kind
from bricks.serialization.files import CheckpointError

Arrays = dict[str, np.ndarray]
_DTYPES = {"BOOL": "bool", "BF16": "bfloat16"} | {
    f"{kind[0].upper()}{bits}": f"{kind}{bits}"
    for kind, widths in (("float", (16, 32, 64)), ("int", (8, 16, 32, 64)), ("uint", (8, 16, 32, 64)))
    for bits in widths
}


def read_foreign(file: BinaryIO) -> Arrays | None:
    """The arrays by name, or ``None`` if the file is in neither format."""
    name = getattr(file, "name", "The file")
    if not isinstance(file.read(0), bytes):
        return None
    if (kind := foreign_kind(file)) is None:
        return None
    read = _read_safetensors if kind == SAFETENSORS else _read_blocks
    try:
        return read(file)
    except CheckpointError:
        raise
    except Exception as error:  # The readers have many, and a header that claims a terabyte gives a MemoryError.
        raise DamagedCheckpointError(f"{name} is damaged or is not a {kind} ({error}).") from error


def _dtype(name: str) -> np.dtype[Any]:
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def _read_safetensors(file: BinaryIO) -> Arrays:
    from safetensors import deserialize

    file.seek(0)
    arrays = {}
    for name, entry in sorted(deserialize(file.read()), key=lambda pair: pair[0]):
        if entry["dtype"] not in _DTYPES:
            raise CheckpointError(f"{name} is of type {entry['dtype']}. Bricks reads {', '.join(_DTYPES)}.")
        array = np.frombuffer(entry.pop("data"), _dtype(_DTYPES[entry["dtype"]])).reshape(entry["shape"])
        arrays[name] = array.astype("float32") if entry["dtype"] in ("F16", "BF16") else array
    return arrays


def _read_blocks(file: BinaryIO) -> Arrays:
    """Beside its pickle, Blocks keeps the parameters as an uncompressed .npz, with bars for slashes."""
    import tarfile

    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    with tarfile.open(fileobj=file, mode="r:") as archive:
        member: Any = archive.extractfile("_parameters")
        with np.load(member, allow_pickle=False) as arrays:
            if (claimed := sum(info.file_size for info in arrays.zip.infolist())) > size:
                raise ValueError(f"it claims {claimed} bytes in a file of {size}")
            return {name.replace("|", "/"): arrays[name] for name in arrays}


def write_safetensors(file: BinaryIO, arrays: Mapping[str, np.ndarray]) -> None:
    from safetensors.numpy import save

    if "__metadata__" in arrays:
        raise ValueError("Safetensors keeps the name __metadata__ for itself. Rename that parameter.")
    # The library writes wrong values for an array in any other order.
    file.write(save({name: np.asarray(array, order="C") for name, array in arrays.items()}))


def with_floats_as(dtype: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """The arrays with their floats rounded to another type, in which they must stay finite."""
    if dtype not in ("bfloat16", "float16", "float32", "float64"):
        raise ValueError(f"dtype is 'bfloat16', 'float16', 'float32' or 'float64', not {dtype!r}.")
    floats = {name: array for name, array in arrays.items() if array.dtype.kind == "f"}
    with np.errstate(over="ignore"):
        rounded = {name: array.astype(_dtype(dtype)) for name, array in floats.items()}
    if lost := [name for name in floats if (np.isinf(rounded[name]) & np.isfinite(floats[name])).any()]:
        raise ValueError(f"{', '.join(lost)} has values too large for {dtype}, so nothing was saved. Use a wider type.")
    return {**arrays, **rounded}
