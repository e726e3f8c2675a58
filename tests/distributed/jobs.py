"""Starts ranks on this machine, over the loopback interface."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bricks import config
from tests.distributed import training

SCRIPT = training.__file__
ROOT = str(Path(__file__).parents[2])


def mpiexec(ranks, *arguments, cwd, **environment):
    """Runs ``python arguments`` on each rank. A job that hangs fails the test."""
    launcher = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if launcher is None:
        pytest.skip("needs mpiexec")
    version = subprocess.run([launcher, "--version"], capture_output=True, text=True).stdout
    hydra = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
    open_mpi = ["--oversubscribe", "--allow-run-as-root", "--mca", "btl", "self,vader"]
    command = [launcher, *(hydra if "HYDRA" in version else open_mpi), "-n", str(ranks), sys.executable, *arguments]
    inherited = {name: value for name, value in os.environ.items() if name != "BRICKS_THREADS"}
    path = os.pathsep.join([ROOT, *filter(None, [os.environ.get("PYTHONPATH")])])
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = inherited | {"PYTHONPATH": path} | environment
    with subprocess.Popen(command, cwd=cwd, env=environment, start_new_session=True, **options) as job:
        try:
            out, err = job.communicate(timeout=180)
        except subprocess.TimeoutExpired:
            for _ in range(2):  # The launcher passes the first on, and kills its ranks at the second.
                job.send_signal(signal.SIGINT)
                try:
                    job.wait(2)
                except subprocess.TimeoutExpired:
                    continue
            job.kill()
            pytest.fail(f"The job hangs.\n{job.communicate()[1]}")
    return subprocess.CompletedProcess(command, job.returncode, out, err)


def train(ranks, *arguments, cwd, status=0, backend="numpy", **environment):
    job = mpiexec(ranks, SCRIPT, *arguments, cwd=cwd, BRICKS_BACKEND=backend, **environment)
    assert job.returncode == status or (status is None and job.returncode), job.stdout + job.stderr
    return job


def results(folder, ranks):
    return [pickle.loads((folder / f"rank{rank}.pickle").read_bytes()) for rank in range(ranks)]


def assert_equals_one_process(found, accumulate, examples=training.EXAMPLES):
    """Weights, and every record of each epoch."""
    with config.override(backend="numpy"):
        expected = training.outcome(
            training.build(accumulate=accumulate, data=training.stream(examples), distributed=False)
        )
    for path, value in expected["parameters"].items():
        np.testing.assert_allclose(found["parameters"][path], value, rtol=0, atol=1e-5)
    for row, expected_row in zip(found["epochs"], expected["epochs"], strict=True):
        assert row.keys() == expected_row.keys()
        for name, value in expected_row.items():
            # One process makes its last update from an incomplete group outside the step, where no channel sees it.
            if name != "train_total_gradient_norm" or examples % (accumulate * training.BATCH) == 0:
                np.testing.assert_allclose(row[name], value, rtol=1e-5, err_msg=name)
    assert found["status"]["examples_seen"] == expected["status"]["examples_seen"]


def resume(ranks, cwd):
    job = mpiexec(ranks, "-m", "bricks", "resume", "run.bricks", cwd=cwd)
    assert job.returncode == 0, job.stdout + job.stderr
    return job
