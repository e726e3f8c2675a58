import errno
import io
import json
import os
import pickle
import zipfile

import numpy as np
import pytest
from safetensors.numpy import load

from bricks.extensions import Checkpoint, FinishAfter
from bricks.serialization import CheckpointError, archive, load_log, load_parameters, logs, save_parameters
from tests.loop.toys import Call, ran, records

ARRAYS = {
    "/mlp/linear_0.W": np.arange(12, dtype="f").reshape(3, 4).T,
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3), "i1"),
    'a"b */ größe\n': np.array([True, False]),
    "__metadata__": np.arange(300)[::2],
    "big-endian": np.arange(3, dtype=">i4"),
    "complex": np.array([1j]),
}


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


@pytest.mark.parametrize("limit", [64, 1 << 20])
def test_weights_come_back_exactly_from_members_of_bounded_size(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MEMBER_BYTES", limit)
    path = tmp_path / "new folder" / "weights.bricks"
    save_parameters(ARRAYS, path)
    assert_same(load_parameters(path), ARRAYS)
    with open(path, "rb") as file:
        assert_same(load_parameters(file), ARRAYS)
    with zipfile.ZipFile(path) as file:
        members = [load(file.read(name)) for name in file.namelist() if name.endswith(".safetensors")]
    assert max(sum(array.nbytes for array in member.values()) for member in members) <= limit
    np.testing.assert_array_equal(members[0]["/mlp/linear_0.W"], ARRAYS["/mlp/linear_0.W"])
    assert os.listdir(path.parent) == ["weights.bricks"]


def test_no_flipped_byte_or_truncation_gives_wrong_values():
    file, arrays = io.BytesIO(), {"w": np.arange(5.0)}
    save_parameters(arrays, file)
    data, refused = file.getvalue(), 0
    for position in range(len(data)):
        with pytest.raises(CheckpointError, match="damaged"):
            load_parameters(io.BytesIO(data[:position]))
        try:
            found = load_parameters(io.BytesIO(data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]))
        except CheckpointError:
            refused += 1
        else:
            assert_same(found, arrays)
    assert refused > len(data) / 2


def test_a_pickle_is_refused_without_being_run(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "marker"),)

    with pytest.raises(CheckpointError, match="not a Bricks file"):
        load_parameters(io.BytesIO(pickle.dumps(Marker())))
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("member", "edit", "message"),
    [
        ("arrays.json", lambda data: data.replace(b"[5]", b"[137438953472]"), "claims 1099511627776 bytes"),
        ("arrays.json", lambda data: data.replace(b"<f8", b"|O"), "Python objects"),
        ("arrays/0.safetensors", lambda data: (1 << 40).to_bytes(8, "little") + data[8:], "damaged"),
        ("manifest.json", lambda data: json.dumps(json.loads(data) | {"format": 2}).encode(), "Upgrade"),
    ],
)
def test_a_file_that_claims_too_much_is_refused(member, edit, message):
    good, bad = io.BytesIO(), io.BytesIO()
    save_parameters({"w": np.arange(5.0)}, good)
    with zipfile.ZipFile(good) as source, zipfile.ZipFile(bad, "w") as target:
        for name in source.namelist():
            target.writestr(name, edit(source.read(name)) if name == member else source.read(name))
    with pytest.raises(CheckpointError, match=message):
        load_parameters(bad)


def test_a_full_disk_names_the_path_and_keeps_the_old_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "run.bricks"
    with pytest.raises(OSError, match=r"No space left.*run\.bricks"):
        ran(
            Call(lambda loop: monkeypatch.setattr(os, "fsync", fail), after_n_epochs=2),
            Checkpoint(path, after_epoch=True),
        )
    assert load_log(path).status["epochs_done"] == 1
    assert os.listdir(tmp_path) == ["run.bricks"]


def test_weights_never_replace_a_checkpoint(tmp_path):
    ran(FinishAfter(after_n_batches=1), Checkpoint(tmp_path / "run.bricks"))
    with pytest.raises(CheckpointError, match="checkpoint of a run"):
        save_parameters({}, tmp_path / "run.bricks")


def test_log_chunks_are_encoded_once_unless_an_old_row_changes(tmp_path, monkeypatch):
    encoded, original = [], logs.encode_rows

    def spy(rows, problems, label="log"):
        rows = list(rows)
        encoded.extend(time for time, _ in rows if label == "log")
        return original(rows, problems, label)

    monkeypatch.setattr(logs, "CHUNK_ROWS", 4)
    monkeypatch.setattr(logs, "encode_rows", spy)
    record = Call(lambda loop: loop.log.current_row.update(mean=loop.algorithm.mean, n=np.int8(1)), after_batch=True)
    amend = Call(lambda loop: loop.log[6].update(note="late"), after_n_batches=25)
    loop = ran(record, amend, FinishAfter(after_n_batches=30), Checkpoint(tmp_path / "run.bricks", every_n_batches=10))
    assert repr(records(load_log(tmp_path / "run.bricks"))) == repr(records(loop.log))
    assert (encoded.count(2), encoded.count(6)) == (1, 2)
