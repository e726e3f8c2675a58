import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bricks.compile.cuda.device import current_device
from tests.distributed.jobs import assert_equals_one_process, results, train


def gpus():
    return current_device().driver.runtime.getDeviceCount()


@pytest.mark.parametrize("ranks", [1, 2])
def test_gpus_equal_one_process_that_accumulates(tmp_path, ranks):
    if gpus() < ranks:
        pytest.skip(f"needs {ranks} GPUs, and this machine has {gpus()}")
    train(ranks, "on_gpus", cwd=tmp_path, backend="cuda")
    for rank, found in enumerate(results(tmp_path, ranks)):
        assert_equals_one_process(found["on_gpus"], accumulate=ranks)
        assert found["on_gpus"]["gpu"] == rank and found["on_gpus"]["used_nccl"]


def test_more_ranks_than_gpus_is_an_error(tmp_path, gpu):
    job = train(gpus() + 1, "on_gpus", cwd=tmp_path, backend="cuda", status=None)
    assert "Start no more ranks on a host than it has GPUs" in job.stderr


def test_the_emulated_nccl_takes_the_arguments_of_cupys(gpu):
    """CuPy's module imports only where NCCL is installed, so its signatures are read from its file."""
    script = "import importlib.util as u; print(u.find_spec('cupy_backends').submodule_search_locations[0])"
    folder = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": ""}, text=True)
    (library,) = Path(folder.strip(), "cuda", "libs").glob("nccl.*.so")
    text, nccl = library.read_bytes().decode("latin-1"), sys.modules["cupy.cuda.nccl"]
    for name, emulated in {
        "NcclCommunicator": nccl.NcclCommunicator,
        "allReduce": nccl.NcclCommunicator.allReduce,
    }.items():
        parameters = re.search(rf"\b{name}\(([^)]+)\)", text)[1].split(", ")
        assert [p.split()[-1] for p in parameters if "=" not in p] == list(inspect.signature(emulated).parameters)
