"""``bricks export``."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np

from bricks.cli.reading import reading
from bricks.serialization import CheckpointError, load_parameters, save_parameters
from bricks.serialization.archive import new_file
from bricks.serialization.live import read_progress
from bricks.serialization.messages import notify
from bricks.serialization.tables import LogTable


def _save_npz(arrays: dict[str, np.ndarray], output: Path) -> None:
    import zipfile

    # numpy.savez takes the names as keywords, so it could not save a parameter called "file".
    with new_file(output) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


_WEIGHTS: dict[str, Callable[..., None]] = {
    ".safetensors": save_parameters,
    ".npz": _save_npz,
    ".bricks": save_parameters,
}
_LOGS = {".csv": LogTable.to_csv, ".jsonl": LogTable.to_jsonl}


def export(file: Path, output: Path) -> int:
    if output.suffix not in _WEIGHTS.keys() | _LOGS.keys():
        notify(f"bricks: name {output} with {', '.join(_WEIGHTS)} for weights, or {', '.join(_LOGS)} for the log.")
        return 2
    if output.resolve() == file.resolve():
        raise CheckpointError(f"{output} is the file to read. Give the output another name.")
    if output.suffix in _LOGS:
        with reading(file) as path:
            log = read_progress(path).log
        _LOGS[output.suffix](log, output)
        notify(f"Wrote {len(log):,} rows to {output}.")
        return 0
    with reading(file) as path:
        arrays = load_parameters(path)
    if not arrays:
        raise CheckpointError(f"{file} holds no parameters. Pass model=Model(cost) to the MainLoop that saves it.")
    _WEIGHTS[output.suffix](arrays, output)
    notify(f"Wrote {len(arrays):,} arrays to {output}.")
    return 0
