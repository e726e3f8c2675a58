"""The package as a user gets it: in a fresh environment outside the checkout, made by the Python in INSTALL_PYTHON."""

import os
import shutil
import signal
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from bricks.serialization import load_log, load_parameters

ROOT = Path(__file__).parents[2]
PYTHON = Path(shutil.which(name := os.environ.get("INSTALL_PYTHON", sys.executable)) or name).absolute()
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "BRICKS_"))}


def run(*command, folder, environment=ENVIRONMENT):
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository with the working tree's edits, and nothing that an earlier build has left."""
    folder = tmp_path_factory.mktemp("clone")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", folder=ROOT).split("\0")
    for name in filter(lambda name: (ROOT / name).is_file(), names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "--message", "Working tree"]):
        run("git", *arguments, folder=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", clone, folder=folder)
    (path,) = folder.glob("*.whl")
    return path


def install(requirement, folder):
    """The folder of programs of a new environment."""
    run(PYTHON, "-m", "venv", "environment", folder=folder)
    programs = folder / "environment" / "bin"
    run(programs / "python", "-m", "pip", "install", "--no-compile", requirement, folder=folder)
    return programs


def check_training_and_resuming(programs, model, folder, **settings):
    environment = ENVIRONMENT | {"BRICKS_CACHE": str(folder / "cache")} | settings
    unbroken, stopped, command = folder / "unbroken", folder / "stopped", [programs / "python", "train.py", model]
    for place in (unbroken, stopped):
        place.mkdir()
        shutil.copy(Path(__file__).with_name("train.py"), place)
    run(*command, folder=unbroken, environment=environment)
    assert list(folder.glob("cache/c/*/*.so"))

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=stopped, env=environment | {"PAUSE": "1"}, text=True, **pipes) as process:
        assert "paused\n" in process.stdout
        process.send_signal(signal.SIGTERM)
        _, errors = process.communicate("\n", timeout=120)
    assert process.returncode == 128 + signal.SIGTERM, errors
    assert load_log(stopped / "run.bricks").status["iterations_done"] == 14

    run(programs / "bricks", "resume", "run.bricks", folder=stopped, environment=environment)
    log = load_log(stopped / "run.bricks")
    assert log[50]["cost"] < log[10]["cost"] / 2
    np.testing.assert_equal(load_parameters(stopped / "run.bricks"), load_parameters(unbroken / "run.bricks"))


def test_the_wheel_holds_every_file_of_the_package_and_nothing_else(clone, wheel):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == set(run("git", "ls-files", "bricks", folder=clone).splitlines())
    assert {"bricks/py.typed", "bricks/compile/c/runtime/call.c", "bricks/compile/printing/scalars.h"} <= shipped


def test_no_extra_asks_for_the_name_that_is_another_project_on_pypi():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert "bricks" not in {Requirement(line).name.lower() for lines in extras.values() for line in lines}
    for name in ("download", "examples", "hdf5", "mpi", "pandas", "plot", "tensorboard"):
        assert set(extras[name]) <= set(extras["test"])


def test_an_install_from_git_trains_and_resumes(clone, tmp_path):
    check_training_and_resuming(install(f"git+{clone.as_uri()}", tmp_path), "mlp", tmp_path)


def test_the_wheel_with_ziglang_trains_and_resumes_without_a_system_compiler(wheel, tmp_path):
    programs = install(f"{wheel}[ziglang]", tmp_path)
    check_training_and_resuming(programs, "lstm", tmp_path, PATH=str(programs))
