"""The emulated GPU refuses what a real one does, and its calls have the real CuPy's signatures."""

import inspect
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from bricks.compile.cuda import executable
from bricks.compile.cuda.device import Memory, current_device

SOURCE = """
extern "C" __global__ void reverse(long long address, int barrier) {
    __shared__ int staged[64];
    int *x = (int *)address;
    staged[threadIdx.x] = x[threadIdx.x];
    if (barrier == 1 || (barrier == 2 && threadIdx.x < 32)) __syncthreads();
    x[threadIdx.x] = staged[threadIdx.x / 2];
}
"""


@pytest.fixture
def run(gpu):
    device = current_device()
    kernel = device.driver.load(executable.build(SOURCE, "sm_90"), ["reverse"])["reverse"]

    def run(start, barrier, threads=64):
        memory, values = Memory(device, 256), np.arange(start, start + 64, dtype="int32")
        device.write(memory.address, values)
        kernel((1,), (threads,), (np.int64(memory.address), barrier), 0, device.driver.work)
        device.read(values, memory.address)
        return values.tolist() == [start + i // 2 for i in range(64)]

    return run


def test_a_missing_barrier_shows_in_one_order_of_threads(gpu, run):
    outcomes = {}
    for gpu.backwards in (False, True):
        outcomes[gpu.backwards] = [run(100 * barrier + 1000 * gpu.backwards, np.int32(barrier)) for barrier in (0, 1)]
    assert outcomes == {False: [True, True], True: [False, True]}


def test_a_race_is_found_in_any_order_of_threads(gpu, finding_races):
    device = current_device()
    source = 'extern "C" __global__ void count(long long address) { *(int *)address += 1; }'
    memory, kernel = Memory(device, 4), device.driver.load(executable.build(source, "sm_90"), ["count"])["count"]
    device.driver.launch(kernel, 1, 2, [memory.address])
    with pytest.raises(RuntimeError, match="data race"):
        device.settle()


@pytest.mark.parametrize(
    ("barrier", "threads", "message"),
    [(np.int32(2), 64, "barrier"), (np.int32(1), 2048, "limits"), (np.int64(1), 64, "width")],
)
def test_bad_launches_are_refused(run, barrier, threads, message):
    with pytest.raises(RuntimeError, match=message):
        run(0, barrier, threads)


def test_waiting_and_allocating_are_refused_during_a_capture(gpu):
    driver = current_device().driver
    for action in (driver.work.synchronize, lambda: driver.allocate(8)):
        with pytest.raises(RuntimeError, match="during a capture"):
            driver.capture([action])


def test_the_host_cannot_read_device_memory(gpu):
    script = "import ctypes, cupy; ctypes.string_at(cupy.cuda.runtime.malloc(8), 8)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == -11


def test_the_emulated_calls_take_the_arguments_of_cupys(gpu):
    import cupy

    owners = {"runtime": cupy.cuda.runtime, "Stream": cupy.Stream, "Event": cupy.Event, "Graph": cupy.Graph}
    owners |= {"Module": cupy.Module}
    own = {"enqueue", "run_until", "CUDARuntimeError", "memcpyDefault"}
    calls = {f"{owner}.{name}": f for owner, kind in owners.items() for name, f in vars(kind).items() if name[0] != "_"}
    calls = {path: f for path, f in calls.items() if path.split(".")[1] not in own}
    wanted = f"operator.attrgetter(*{list(calls)})(cupy.cuda)"
    script = f"import cupy, json, operator; print(json.dumps([f.__doc__ for f in {wanted}]))"
    real = json.loads(subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": ""}))
    for (path, emulated), doc in zip(calls.items(), real, strict=True):
        parameters = re.search(r"\((.*?)\)", doc)[1].split(", ")
        assert [p.split("=")[0].split()[-1] for p in parameters if p] == list(inspect.signature(emulated).parameters), (
            path
        )
