"""Weight files: a model's parameters and running statistics by path."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bricks.serialization.archive import Source, open_archive, write_archive
from bricks.serialization.files import CheckpointError, locked, replacing


def load_parameters(source: Source) -> dict[str, np.ndarray]:
    """The parameters and running statistics in a checkpoint or weight file, by path.

    ``source`` is a path or a binary file. Pass the result to ``Model.set_parameter_values``.
    """
    with open_archive(source) as archive:
        names = archive.manifest["parameters"]
        arrays = archive.arrays(names.values())
        return {path: arrays[name] for path, name in names.items()}


def save_parameters(parameters: Any, destination: Source) -> None:
    """Write a weight file, to a path or a binary file.

    ``parameters`` is a ``Model``, a list of shared variables, or a dictionary from paths to arrays or variables.

    >>> import io
    >>> file = io.BytesIO()
    >>> save_parameters({"/linear.b": np.ones(2, "float32")}, file)
    >>> load_parameters(file)
    {'/linear.b': array([1., 1.], dtype=float32)}
    """
    if isinstance(parameters, str | os.PathLike):
        raise TypeError("save_parameters takes the parameters first and the file second.")
    if hasattr(parameters, "get_persistent_dict"):
        parameters = parameters.get_persistent_dict()
    elif not isinstance(parameters, Mapping):
        parameters = by_path(parameters)
    arrays = {path: _array(path, value) for path, value in parameters.items()}

    def write(file: BinaryIO) -> None:
        write_archive(file, {"kind": "weights", "parameters": {path: path for path in arrays}}, {}, arrays)

    if not isinstance(destination, str | os.PathLike):
        write(destination)
        return
    path = Path(destination).resolve()
    with locked(path):
        if _is_checkpoint(path):
            raise CheckpointError(f"{path} is the checkpoint of a run, which weights would replace. Use another name.")
        with replacing(path) as file:
            write(file)


def _is_checkpoint(path: Path) -> bool:
    try:
        with open_archive(path) as archive:
            return archive.manifest["kind"] == "checkpoint"
    except (CheckpointError, FileNotFoundError):
        return False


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
