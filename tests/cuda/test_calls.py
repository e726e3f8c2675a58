"""What a call costs, where values live, and what happens when something fails."""

import copy
import gc
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import jobs
from benchmarks.contenders import BRICKS
from benchmarks.models import Rule
from benchmarks.recurrent_models import LSTM
from bricks import MainLoop, Model, as_op, config, function, grad, scan, shared, tensor as T
from bricks.algorithms import Adam, GradientDescent
from bricks.compile import synchronize
from bricks.compile.cuda import executable
from bricks.compile.cuda.device import current_device
from bricks.data import DataStream, IndexableDataset, ShuffledScheme
from bricks.extensions import Checkpoint, FinishAfter, TrainingDataMonitoring
from bricks.graph import RangeError, ShapeError
from bricks.nn import MLP, Dropout, Softmax, Tanh

X, Y = np.random.default_rng(0).normal(size=(12, 3)).astype("float32"), np.arange(12) % 4


def classifier():
    mlp = MLP([Tanh(), Dropout(0.2, random_seed=0), None], [3, 5, 5, 4], seed=0)
    mlp.initialize()
    cost = Softmax().categorical_cross_entropy(T.lvector("y"), mlp.apply(T.matrix("x"))).mean().copy("cost")
    model = Model(cost)
    return model, GradientDescent(cost=cost, parameters=model.parameters, step_rule=Adam(0.05))


def train(batches, *extensions):
    model, algorithm = classifier()
    stream = DataStream(IndexableDataset({"x": X, "y": Y}), ShuffledScheme(12, 4))
    monitor = TrainingDataMonitoring(model.outputs, after_epoch=True)
    MainLoop(algorithm, stream, model, extensions=[monitor, FinishAfter(after_n_batches=batches), *extensions]).run()
    return model.get_parameter_values()


def test_a_warm_step_is_one_graph_launch_and_the_host_does_not_wait_for_it(gpu):
    _, algorithm = classifier()
    for _ in range(3):
        algorithm.process_batch({"x": X, "y": Y})
    gpu.counts.clear()
    done = gpu.launched.total()
    algorithm.process_batch({"x": X, "y": Y})
    assert gpu.counts == {"graph launch": 1, "wait for an event": 1}
    per_step = gpu.launched.total() - done
    synchronize()
    assert gpu.launched.total() - done == 3 * per_step > 0, "it waited only for the step before the last"


def test_a_small_lstm_takes_as_many_kernels_at_any_length(gpu):
    model = LSTM(64, batch=16, lengths=(4, 100))
    program, batches = jobs._build(BRICKS, model, model.weights(), Rule("adam"))
    counts = []
    for batch in batches:
        gpu.counts.clear()
        program.step(*batch)
        counts.append(gpu.counts["kernel launch"] + gpu.counts["product launch"])
    assert counts[0] == counts[1] < 60


def test_a_batch_may_change_as_soon_as_its_call_returns():
    x, total = T.vector("x"), shared(np.zeros(3, "float32"))
    add, batch = function([x], [], updates=[(total, 10 * total + x)]), np.zeros(3, "float32")
    for digit in range(1, 7):
        batch[:] = digit
        add(batch)
    assert total.get_value().tolist() == [123456] * 3


def test_the_graphs_that_are_kept_are_bounded_and_survive_growing_memory(monkeypatch):
    monkeypatch.setattr(executable, "MAX_PLANS", 6)
    x = T.vector("x")
    compiled = function([x], (x - x.mean()) ** 2)
    for length in [3, 3, 3, 5000, 3, 3, 1, 2, 4, 5, 3, 5000, 5000]:
        values = np.arange(length, dtype="float32")
        np.testing.assert_allclose(compiled(values), (values - values.mean()) ** 2, 1e-5)
    assert len(compiled._executable.plans) <= 6


def test_a_shared_variable_has_one_value_for_the_host_and_every_back_end():
    count = shared(np.ones(2, "float32"))
    calls = [function([], [], updates=[(count, count * 2)], backend=name) for name in ("cuda", "c", "cuda", "numpy")]
    for call in calls * 2:
        call()
    calls[0]()
    assert copy.deepcopy(count).get_value().tolist() == count.get_value().tolist() == [512, 512]
    calls[0]()
    count.get_value(borrow=True)[0] = 1
    calls[0]()
    assert count.get_value().tolist() == [2, 2048]
    calls[0]()
    count.set_value([3, 4])
    assert function([], count + 0)().tolist() == [3, 4]


def test_a_resumed_run_is_bit_identical_and_a_checkpoint_moves_between_back_ends(tmp_path):
    unbroken = train(10)
    train(4, Checkpoint(tmp_path / "gpu.bricks"))
    np.testing.assert_equal(train(10, Checkpoint(tmp_path / "gpu.bricks", resume=True)), unbroken)
    for backend, batches in [("cuda", 4), ("c", 7), ("cuda", 10)]:
        with config.override(backend=backend):
            moved = train(batches, Checkpoint(tmp_path / "both.bricks", resume=True))
    for name, value in unbroken.items():
        np.testing.assert_allclose(moved[name], value, 1e-3, 1e-5)


def test_gpu_arrays_are_inputs():
    import cupy

    x, i = T.matrix("x"), T.ivector("i")
    pick = function([x, i], x[i])
    for _ in range(3):
        np.testing.assert_equal(pick(cupy.asarray(X.astype("float64")), [2, 0]), X[[2, 0]])
        np.testing.assert_equal(pick(X, cupy.asarray(np.int8([1, 3]))), X[[1, 3]])
    with pytest.raises(TypeError, match="int32, and may not hold a GPU array of int64"):
        pick(X, cupy.asarray(np.int64([1])))
    with pytest.raises(ShapeError):
        pick(cupy.asarray(X[0]), [0])


def test_pytorchs_tensors_are_inputs():
    torch = pytest.importorskip("torch")
    x = T.matrix("x")
    tensor = torch.tensor(X, device="cuda" if torch.cuda.is_available() else "cpu")
    np.testing.assert_equal(function([x], x + 1)(tensor.T), X.T + 1)


@pytest.mark.parametrize("bad", [5, -6, 2**40])
def test_an_index_out_of_range_is_an_error_and_changes_nothing(bad):
    table, i = shared(np.ones((5, 300), "float32")), T.lvector("i")
    cost = table[i].sum()
    step = function([i], cost, updates=[(table, table - grad(cost, table))])
    for _ in range(3):
        with pytest.raises(RangeError, match=rf"{bad}(.|\n)*test_calls.py"):
            step([0, bad])
    assert (table.get_value() == 1).all() and step([0, 1]) == 600 and table.get_value().sum() == 900


def test_a_failure_that_nobody_waited_for_stops_later_updates_and_is_raised_on_reading():
    total, x, i = shared(0.0), T.vector("x"), T.lscalar("i")
    add = function([x, i], [], updates=[(total, total + x[i])])
    add([1, 2], 1)
    with pytest.raises(RangeError, match="late"):
        add([1, 2], 2)
        add([1, 2], 0)
        total.get_value()
    assert total.get_value() == 2


def test_a_bad_index_in_a_loop_that_waits_for_the_host_is_an_error_and_changes_nothing():
    calls, x, i = shared(0), T.vector("x"), T.lvector("i")
    sums, _ = scan(lambda i_t, h: as_op(np.maximum)(h, h + x[i_t]), i, T.zeros(()))
    with pytest.raises(RangeError) as error:
        function([x, i], sums, updates=[(calls, calls + 1)])([1, 2, 3], [0, 1, 7, 2])
    assert calls.get_value() == 0 and not hasattr(error.value, "late")


def test_an_interrupt_waits_until_all_of_a_call_is_queued(monkeypatch):
    a, b, driver = shared(np.zeros(2)), shared(np.zeros((3, 3))), current_device().driver
    step, launch = function([], [], updates=[(a, a + 1), (b, b + 1)]), driver.launch
    monkeypatch.setattr(driver, "launch", lambda *arguments: [launch(*arguments), signal.raise_signal(signal.SIGINT)])
    with pytest.raises(KeyboardInterrupt):
        step()
    assert a.get_value().mean() == b.get_value().mean() == 1


def test_the_memory_of_dropped_functions_serves_again(gpu):
    gc.collect()
    current_device().collect()
    gpu.capacity, x = sum(gpu.memory.sizes.values()) + (20 << 20), T.vector("x")
    for _ in range(4):
        assert function([x], x[0] + 1)(np.ones(2 << 20, "float32")) == 2


def test_a_bad_label_in_the_last_batch_fails_the_run():
    with pytest.raises(RangeError, match="/softmax"):
        MainLoop(classifier()[1], [{"x": X, "y": Y + 4}], extensions=[FinishAfter(after_n_batches=1)]).run()


def test_too_little_memory_is_an_error_and_changes_nothing():
    total, n = shared(0.0), T.lscalar("n")
    add = function([n], [], updates=[(total, total + T.cumsum(T.ones(n)).sum())])
    with pytest.raises(MemoryError, match=r"MiB more of GPU memory.*smaller batch"):
        add(2**40)
    add(3)
    assert total.get_value() == 6


@pytest.mark.parametrize(
    ("setup", "message"),
    [("sys.modules['cupy'] = None", "needs CuPy(.|\n)*cuda13"), ("", "no usable GPU(.|\n)*nvidia-smi")],
    ids=["no CuPy", "no driver"],
)
def test_a_missing_gpu_is_an_error_with_the_remedy(setup, message):
    script = f"import sys; {setup or 'pass'}; import bricks; bricks.function([], bricks.shared(1.0) + 1)"
    environment = os.environ | {"PYTHONPATH": os.getcwd(), "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert re.search(f"DeviceError: .*{message}", result.stderr)
