"""Weights to and from other programs."""

import io
import json
import pickle
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from bricks import Model, tensor as T
from bricks.nn import MLP, Linear, Tanh
from bricks.serialization import CheckpointError, DamagedCheckpointError, load_parameters, save_parameters


def model(outputs=2, seed=0):
    mlp = MLP([Tanh(), None], [3, 4, outputs], seed=seed)
    mlp.initialize()
    return Model(mlp.apply(T.matrix("x")))


def safetensors_bytes(header, data):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def test_the_safetensors_library_reads_what_is_saved_in_any_layout(tmp_path):
    arrays = {"/a.W": np.arange(6, dtype="float32").reshape(2, 3).T, "größe": np.array(2.5), "steps": np.arange(5)[::2]}
    save_parameters(arrays, tmp_path / "w.safetensors")
    for found in (load_file(tmp_path / "w.safetensors"), load_parameters(tmp_path / "w.safetensors")):
        assert found.keys() == arrays.keys()
        for name, array in arrays.items():
            np.testing.assert_array_equal(found[name], array, strict=True)


@pytest.mark.parametrize(("code", "dtype", "data"), [("BF16", "bfloat16", "803f20c0"), ("F16", "float16", "003c00c1")])
def test_sixteen_bit_floats_have_their_standard_bits_and_arrive_as_float32(code, dtype, data):
    header = {"w": {"dtype": code, "shape": [2], "data_offsets": [0, 4]}}
    loaded = load_parameters(io.BytesIO(safetensors_bytes(header, bytes.fromhex(data))))
    np.testing.assert_array_equal(loaded["w"], np.float32([1, -2.5]), strict=True)
    save_parameters(loaded, file := io.BytesIO(), format="safetensors", dtype=dtype)
    assert file.getvalue().endswith(bytes.fromhex(data)) and f'"{code}"'.encode() in file.getvalue()


def test_a_value_too_large_for_float16_is_refused_and_the_old_file_stays(tmp_path):
    save_parameters({"w": np.ones(1)}, path := tmp_path / "w.safetensors")
    with pytest.raises(ValueError, match="w has values too large for float16"):
        save_parameters({"w": np.float32([1e5])}, path, dtype="float16")
    assert load_parameters(path)["w"].tolist() == [1]


def test_renaming_by_prefix_takes_the_longest_and_only_whole_parts(tmp_path):
    names = ["h.1.weight", "h.10.weight", "h.1.mask", "head.weight"]
    save_file({name: np.array([i]) for i, name in enumerate(names)}, path := tmp_path / "w.safetensors")
    found = load_parameters(path, rename={"h": "/net/h", "h.1": "/first"}, exclude="h.1.mask")
    assert {name: int(x[0]) for name, x in found.items()} == {
        "/first.weight": 0,
        "/net/h.10.weight": 1,
        "head.weight": 3,
    }
    assert list(load_parameters(path, rename=lambda name: name.upper() if "mask" in name else None)) == ["H.1.MASK"]
    assert list(load_parameters(path, exclude=lambda name: name.startswith("h."))) == ["head.weight"]
    with pytest.raises(ValueError, match=r"h\.1\.weight and h\.10\.weight to h\.10\.weight"):
        load_parameters(path, rename={"h.1": "h.10"})
    with pytest.raises(ValueError, match=r"exclude has \['haed'\], but no name begins so"):
        load_parameters(path, exclude=["haed"])


def test_a_resized_head_can_be_excluded_and_all_else_is_still_checked(tmp_path):
    old, new = model(), model(outputs=5, seed=1)
    save_parameters(old, path := tmp_path / "w.safetensors")
    before = new.get_parameter_values()
    faulty = load_parameters(path, rename={"/mlp/linear_0.b": "/mlp/extra.b"})
    listing = (
        r"(?s)missing: /mlp/linear_0.b.*not in the model: /mlp/extra.b.*linear_1.W is \(4, 2\) instead of \(4, 5\)"
    )
    with pytest.raises(ValueError, match=listing):
        new.set_parameter_values(faulty)
    with pytest.raises(ValueError, match=r"missing: /mlp/linear_0\.b"):
        new.set_parameter_values(faulty, exclude="/mlp/linear_1")
    np.testing.assert_equal(new.get_parameter_values(), before)

    new.set_parameter_values(load_parameters(path), exclude="/mlp/linear_1")
    body = {path: value for path, value in old.get_parameter_values().items() if "linear_0" in path}
    np.testing.assert_equal(new.get_parameter_values(), before | body)


class Trap:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def blocks_tar(arrays, main_loop=None, save=np.savez):
    save(parameters := io.BytesIO(), **arrays)
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, data in (("_parameters", parameters.getvalue()), ("_pkl", pickle.dumps(main_loop))):
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file


def test_a_blocks_tar_gives_its_arrays_and_none_of_its_pickles_runs(tmp_path):
    values, trap = model().get_parameter_values(), Trap(tmp_path / "marker")
    file = blocks_tar({path.replace("/", "|"): value for path, value in values.items()}, trap)
    np.testing.assert_equal(load_parameters(file), values)
    with pytest.raises(DamagedCheckpointError, match=r"is not a \.tar from Blocks"):
        load_parameters(blocks_tar({"W": np.array([trap])}))
    assert not trap.marker.exists()


def test_damaged_and_oversized_files_are_refused():
    whole = safetensors_bytes({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}, bytes(8))
    for data in [
        whole[:-1],
        whole[:20],
        safetensors_bytes({"w": {"dtype": "F32", "shape": [2**38], "data_offsets": [0, 2**40]}}, bytes(8)),
        blocks_tar({"W": np.ones(9000)}).getvalue()[:9000],
        blocks_tar({"W": np.zeros(10**6)}, save=np.savez_compressed).getvalue(),
        b"",
    ]:
        with pytest.raises(DamagedCheckpointError, match="is damaged or is not a"):
            load_parameters(io.BytesIO(data))
    quantized = safetensors_bytes({"w": {"dtype": "F8_E4M3", "shape": [2], "data_offsets": [0, 2]}}, bytes(2))
    with pytest.raises(CheckpointError, match="w is of type F8_E4M3"):
        load_parameters(io.BytesIO(quantized))


@pytest.mark.parametrize("suffix", [".npz", ".pt", ".pth", ".bin"])
def test_a_name_that_promises_another_format_is_refused(suffix, tmp_path):
    with pytest.raises(ValueError, match=f"does not write {suffix}"):
        save_parameters({"w": np.ones(1)}, tmp_path / f"w{suffix}")
    assert not list(tmp_path.iterdir())


def test_a_brick_is_refused_with_what_to_pass(tmp_path):
    with pytest.raises(TypeError, match=r"Pass Model\("):
        save_parameters(Linear(2, 2), tmp_path / "w.bricks")


@pytest.mark.parametrize(("save", "name"), [(np.save, "w.npy"), (np.savez, "w.npz")])
def test_a_sound_file_in_another_format_is_not_called_damaged(save, name, tmp_path):
    save(tmp_path / name, np.ones(1))
    with pytest.raises(CheckpointError, match="formats that load_parameters reads"):
        load_parameters(tmp_path / name)
