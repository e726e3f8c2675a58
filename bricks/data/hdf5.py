"""HDF5 files in Fuel's layout."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bricks.data.datasets import Column, IndexableDataset, checked_subset, split_names
from bricks.serialization.tables import optional

_FIELDS = ("split", "source", "start", "stop", "available")


def _h5py() -> Any:
    return optional("h5py", "hdf5")


class H5PYDataset(IndexableDataset):
    """The splits ``which_sets`` of an HDF5 file, one after another, with the sources that they all have.

    ``subset`` is a slice or a list of indices within them. Rows are read as they are requested, unless
    ``load_in_memory`` is set. A batch of a variable-length source is a vector of arrays, ready for ``Padding``. ::

        train = H5PYDataset("speech.hdf5", ("train",), sources=("features", "phonemes"))
        stream = Padding(DataStream(train, iteration_scheme=ShuffledScheme(train.num_examples, 32)))
    """

    def __init__(
        self,
        file_or_path: Any,
        which_sets: Sequence[str],
        subset: Any = None,
        load_in_memory: bool = False,
        driver: str | None = None,
        sources: Sequence[str] | None = None,
        axis_labels: Mapping[str, Any] | None = None,
    ) -> None:
        is_path = isinstance(file_or_path, str | os.PathLike)
        file = _open(Path(file_or_path), driver) if is_path else file_or_path
        table = _split_table(file)
        self.which_sets = split_names(which_sets, list(table), file.filename)
        shared = sorted(set.intersection(*(set(table[split]) for split in self.which_sets)))
        if not shared:
            raise ValueError(f"The splits {self.which_sets} of {file.filename} have no source in common.")
        # Sources that were not asked for may have any length, and are never looked at.
        if sources is not None and not isinstance(sources, str) and sources and set(sources) <= set(shared):
            shared = [source for source in shared if source in sources]
        columns: dict[str, Any] = {}
        for source in shared:
            rows = _joined([_rows(file, table[split][source], source) for split in self.which_sets])
            chosen = checked_subset(subset, len(rows))
            columns[source] = _Source(file[source], rows[chosen] if isinstance(chosen, slice) else _at(rows, chosen))
        labels = {source: column.axis_labels for source, column in columns.items()}
        if load_in_memory:
            columns = {source: column[:] for source, column in columns.items()}
            if is_path:
                file.close()
        super().__init__(columns, sources=sources, axis_labels=axis_labels or labels)

    @staticmethod
    def create_split_array(split_dict: Mapping[str, Mapping[str, Sequence[Any]]]) -> np.ndarray:
        """The value for a file's attribute ``split``, from ``{split: {source: (start, stop)}}``.

        ``(-1, -1, reference)`` points to a dataset of row numbers instead, and a fourth value is a comment.
        """
        h5py = _h5py()
        sources = sorted({source for split in split_dict.values() for source in split})
        entries = []
        for split, given in split_dict.items():
            for source in sources:
                start, stop, indices, comment = (*given.get(source, (0, 0)), None, None)[:4]
                names, text = (split.encode(), source.encode()), (comment or ".").encode()
                entries.append((*names, start, stop, indices or h5py.Reference(), source in given, text))
        split_type, source_type, comment_type = (f"S{max(len(entry[i]) for entry in entries)}" for i in (0, 1, 6))  # type: ignore[arg-type]
        fields = [("split", split_type), ("source", source_type), ("start", "i8"), ("stop", "i8")]
        return np.array(entries, [*fields, ("indices", h5py.ref_dtype), ("available", "?"), ("comment", comment_type)])


def _open(path: Path, driver: str | None) -> Any:
    if not path.exists():
        raise FileNotFoundError(f"H5PYDataset cannot read {path}, which does not exist.")
    try:
        return _h5py().File(path.absolute(), "r", driver=driver)
    except OSError as error:
        raise OSError(f"{path} cannot be read as HDF5: {error}") from None


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _split_table(file: Any) -> dict[str, dict[str, Any]]:
    """The entry for each available source of each split."""
    entries = np.asarray(file.attrs.get("split", ()))
    if not set(_FIELDS) <= set(entries.dtype.names or ()):
        raise ValueError(
            f"{file.filename} has no table of splits. Add one: "
            "file.attrs['split'] = H5PYDataset.create_split_array({'train': {'features': (0, 100)}})"
        )
    table: dict[str, dict[str, Any]] = {}
    for entry in entries:
        available = table.setdefault(_text(entry["split"]), {})
        if entry["available"]:
            available[_text(entry["source"])] = entry
    return table


def _rows(file: Any, entry: Any, source: str) -> Any:
    """The rows of a source that belong to one split: a range, or an array."""
    where = f"The split {_text(entry['split'])!r} of {file.filename}"
    if not getattr(file.get(source), "shape", None):
        raise ValueError(f"{where} names the source {source!r}, but the file has no such array.")
    rows: Any = range(entry["start"], entry["stop"])
    low, high = rows.start, rows.stop
    if "indices" in entry.dtype.names and entry["indices"]:
        rows = np.sort(file[entry["indices"]][()]).astype(np.intp, casting="same_kind")
        low, high = rows.min(initial=0), rows.max(initial=-1) + 1
    if not 0 <= low <= high <= len(file[source]):
        raise ValueError(f"{where} covers rows {low} to {high} of {source!r}, which has {len(file[source])}.")
    return rows


def _joined(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else np.concatenate([_at(rows, np.arange(len(rows))) for rows in parts])


def _at(rows: Any, indices: np.ndarray) -> np.ndarray:
    if not isinstance(rows, range):
        return rows[indices]
    if len(indices) and not -len(rows) <= indices.min() <= indices.max() < len(rows):
        raise IndexError(f"Examples {indices.min()} to {indices.max()} were requested, but there are {len(rows)}.")
    return rows.start + rows.step * (indices.astype(np.intp) % max(len(rows), 1))


class _Source(Column):
    """Some rows of an HDF5 array. Variable-length rows are stored flat, with their shapes in a dimension scale."""

    def __init__(self, array: Any, rows: Any) -> None:
        self.rows, self.shape, self.dtype = rows, (len(rows), *array.shape[1:]), array.dtype
        scales = dict(array.dims[0].items())
        labels = [dimension.label for dimension in array.dims]
        self.axis_labels = (*labels, *map(_text, scales.get("shape_labels", ())))
        self.shapes = _mapped(scales["shapes"]) if "shapes" in scales and array.dtype.hasobject else None
        self.array = _mapped(array)

    def take(self, indices: np.ndarray) -> np.ndarray:
        rows = _at(self.rows, indices)
        values = _read(self.array, rows)
        if self.shapes is None:
            return values
        shaped = (flat.reshape(shape) for flat, shape in zip(values, _read(self.shapes, rows).tolist(), strict=True))
        return np.fromiter(shaped, object, len(rows))


def _mapped(array: Any) -> Any:
    """A memory map of an array that lies in the file in one piece, or else the array itself."""
    file, offset = array.file, array.id.get_offset()
    plain = array.dtype.kind in "iuf" and array.id.get_type() == _h5py().h5t.py_create(array.dtype)
    if not plain or offset is None or file.userblock_size or (file.driver, file.mode) != ("sec2", "r"):
        return array
    with open(file.id.get_vfd_handle(), "rb", closefd=False) as handle:
        return np.asarray(np.memmap(handle, array.dtype, "r", offset, array.shape))


def _read(array: Any, rows: np.ndarray) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array.take(rows, 0)
    if not len(rows):
        return np.empty((0, *array.shape[1:]), array.dtype)
    # HDF5 takes rows in rising order without repeats, and a run of them much faster than a list.
    unique, inverse = np.unique(rows, return_inverse=True)
    first, last = unique[0], unique[-1]
    return (array[first : last + 1] if last - first + 1 == len(unique) else array[unique])[inverse]
