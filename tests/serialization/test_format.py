"""Format 1 is a promise: a file that an earlier version wrote stays readable and resumable."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load

from bricks.cli import main
from bricks.serialization import load_log, load_parameters
from tests.cli.test_resume import python, resume
from tests.loop.toys import records

FOLDER = Path(__file__).with_name("format1")
FILE = FOLDER / "stopped.zip"


def test_the_file_can_be_read_from_the_specification_alone():
    with zipfile.ZipFile(FILE) as file:
        manifest, index = (json.loads(file.read(name)) for name in ("manifest.json", "arrays.json"))
        weights = {}
        for path, name in manifest["parameters"].items():
            data = b"".join(load(file.read(member))[key].tobytes() for member, key in index[name]["parts"])
            weights[path] = np.frombuffer(data, index[name]["dtype"]).reshape(index[name]["shape"])
        tables = json.loads(file.read("log/0.json"))
    assert (manifest["format"], manifest["ranks"], manifest["iterations_done"]) == (1, 1, 7)
    assert list(weights) == ["/linear.W", "/linear.b"]
    np.testing.assert_equal(load_parameters(FILE), weights)
    (table,) = (table for table in tables if "cost" in table["names"])
    assert table["iterations"] == [5]
    assert load_log(FILE)[5] == {name: value for name, (value,) in zip(table["names"], table["columns"], strict=True)}
    assert load_log(FILE)[5]["total"] == 2 * sum(range(0, 20, 2)) / 16 - 10


def test_the_file_resumes_to_the_end_that_an_unbroken_run_reaches(tmp_path):
    for name in ("unbroken", "resumed"):
        shutil.copytree(FOLDER, tmp_path / name)
    assert python(tmp_path / "unbroken", "train.py", 0).returncode == 0
    # A later version may write the same step with other operations. Every saved variable must still find its place.
    result = resume(tmp_path / "resumed", "stopped.zip", "--script", "train.py", "--allow-changes")
    assert result.returncode == 0 and "after iteration 7" in result.stderr, result.stderr
    assert "not in the script" not in result.stderr and "not restored" not in result.stderr
    ours, theirs = tmp_path / "resumed/stopped.zip", tmp_path / "unbroken/run.bricks"
    for path, value in load_parameters(theirs).items():
        np.testing.assert_allclose(load_parameters(ours)[path], value, rtol=1e-5)
    assert records(load_log(ours)) == {n: pytest.approx(row, rel=1e-5) for n, row in records(load_log(theirs)).items()}


def test_a_file_of_several_processes_gives_its_weights_and_log_and_resumes_as_one(tmp_path, capsys):
    with zipfile.ZipFile(FILE) as one, zipfile.ZipFile(path := tmp_path / "two.bricks", "w") as two:
        for name in one.namelist():
            two.writestr(name, one.read(name).replace(b'"ranks": 1', b'"later": 0, "ranks": 2'))
        two.writestr("ranks/1/state.json", one.read("state.json"))
    np.testing.assert_equal(load_parameters(path), load_parameters(FILE))
    assert load_log(path) == load_log(FILE)
    assert main(["resume", str(path)]) == 0 and "saved by 2 ranks" in capsys.readouterr().err
