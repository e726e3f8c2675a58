"""Weight files: a model's parameters and running statistics by path."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bricks.core.renaming import Exclusion, Renaming, renamed
from bricks.launcher import process
from bricks.serialization.archive import Source, new_file, open_archive, write_archive
from bricks.serialization.files import CheckpointError
from bricks.serialization.foreign import read_foreign, with_floats_as, write_safetensors


def load_parameters(source: Source, *, rename: Renaming = None, exclude: Exclusion = ()) -> dict[str, np.ndarray]:
    """The parameters and running statistics in a file, by path. Pass the result to ``Model.set_parameter_values``.

    ``source`` is a path or a binary file: a checkpoint, a weight file, a safetensors file, or a .tar from Blocks.
    Names in ``exclude``, or below them, are left out. Then ``rename`` maps prefixes to new ones, or is a function from
    a name to a new one or to ``None``. Safetensors of 16-bit floats arrive as float32.
    """
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            return load_parameters(file, rename=rename, exclude=exclude)
    if (arrays := read_foreign(source)) is None:
        _require_ours(source)
        with open_archive(source) as archive:
            names = archive.manifest["parameters"]
            stored = archive.arrays(names.values())
            arrays = {path: stored[name] for path, name in names.items()}
    return renamed(arrays, rename, exclude)


def _require_ours(file: BinaryIO) -> None:
    """Refuses a sound file in a format of NumPy's or PyTorch's, which would otherwise be called damaged."""
    import zipfile

    if not isinstance(file.read(0), bytes):
        return
    file.seek(0)
    foreign = file.read(6).startswith((b"\x93NUMPY", b"\x80", b"\x89HDF", b"GGUF"))  # The second is a pickle.
    with suppress(Exception), zipfile.ZipFile(file) as archive:  # Opening it again reports any damage.
        foreign = {"manifest.json", "arrays.json"}.isdisjoint(archive.namelist())
    if foreign:
        raise CheckpointError(
            f"{getattr(file, 'name', 'The file')} is not a Bricks file, a safetensors file or a .tar from Blocks, "
            "which are the formats that load_parameters reads. Convert it to safetensors."
        )


def save_parameters(
    parameters: Any,
    destination: Source,
    *,
    rename: Renaming = None,
    exclude: Exclusion = (),
    dtype: str | None = None,
    format: str | None = None,
) -> None:
    """Write a weight file, to a path or a binary file.

    ``parameters`` is a ``Model``, a list of shared variables, or a dictionary from paths to arrays or variables.
    ``format`` is ``"safetensors"``, the default for a name that ends so, or else ``"bricks"``, which has checksums.
    Without it, a name that promises another format, such as .npz or .pt, is refused.
    ``dtype`` is a type for the floats, such as ``"bfloat16"``. The other options are those of ``load_parameters``.
    After ``MainLoop(distributed=True)``, only rank 0 writes to a path.

    >>> import io
    >>> file = io.BytesIO()
    >>> save_parameters({"/linear.b": np.ones(2, "float32")}, file, format="safetensors", dtype="bfloat16")
    >>> load_parameters(file, rename={"/linear": "/head"})
    {'/head.b': array([1., 1.], dtype=float32)}
    """
    if isinstance(parameters, str | os.PathLike):
        raise TypeError("save_parameters takes the parameters first and the file second.")
    if hasattr(parameters, "get_persistent_dict"):
        parameters = parameters.get_persistent_dict()
    elif hasattr(parameters, "allocate"):
        raise TypeError(
            "save_parameters takes a Model, not a brick: the graph decides which parameters and running statistics "
            "count, and their paths. Pass Model(brick.apply(x))."
        )
    elif not isinstance(parameters, Mapping):
        parameters = by_path(parameters)
    if format is None:
        name = (
            os.fspath(destination) if isinstance(destination, str | os.PathLike) else getattr(destination, "name", "")
        )
        if (suffix := Path(str(name)).suffix.lower()) in (".npz", ".pt", ".pth", ".bin"):
            raise ValueError(f"save_parameters does not write {suffix} files. Use .safetensors or .bricks.")
        format = "safetensors" if str(name).lower().endswith(".safetensors") else "bricks"
    if format not in ("bricks", "safetensors"):
        raise ValueError(f"format is 'safetensors' or 'bricks', not {format!r}.")
    if format == "bricks" and dtype == "bfloat16":
        raise ValueError("Only safetensors files hold bfloat16. Use a name that ends in .safetensors.")
    arrays = {path: _array(path, value) for path, value in renamed(parameters, rename, exclude).items()}
    arrays = arrays if dtype is None else with_floats_as(dtype, arrays)

    def write(file: BinaryIO) -> None:
        if format == "safetensors":
            write_safetensors(file, arrays)
        else:
            write_archive(file, {"kind": "weights", "parameters": {path: path for path in arrays}}, {}, arrays)

    if not isinstance(destination, str | os.PathLike):
        write(destination)
    elif not process.rank:
        with new_file(Path(destination)) as file:
            write(file)


def _array(path: Any, value: Any) -> np.ndarray:
    if hasattr(value, "get_value"):
        value.require_initialized()
        value = value.get_value(borrow=True)
    array = np.asarray(value)
    if not isinstance(path, str) or array.dtype.hasobject:
        raise TypeError(f"A weight file maps names to arrays, but {path!r} maps to a {type(value).__name__}.")
    return array


def by_path(variables: Iterable[Any]) -> dict[str, Any]:
    """Shared variables by their path in a brick, or else by name."""
    from bricks.core import parameter_path

    found: dict[str, Any] = {}
    for variable in variables:
        path = parameter_path(variable) or variable.name
        if path is None:
            raise ValueError("A parameter outside any brick needs a name to be saved under. Pass name= to shared().")
        if found.setdefault(path, variable) is not variable:
            raise ValueError(f"Two parameters have the path {path}. Give their bricks different names.")
    return found
