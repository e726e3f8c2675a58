import copy
import pickle
import signal
import sys
import threading
import tracemalloc
import types

import pytest

from bricks.config import config
from bricks.data import IterableDataset
from bricks.extensions import Checkpoint, FinishAfter, Printing, ProgressBar, TrainingExtension
from bricks.loop import MainLoop, TrainingLog
from bricks.serialization import load_log
from tests.loop.toys import Averager, Call, Witness, loop_of, ran, stream

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


@pytest.fixture(autouse=True)
def handlers():
    """Python's usual handlers, whatever the test runner inherited. Every test must leave them in place."""
    usual = [signal.default_int_handler, signal.SIG_DFL, signal.SIG_DFL]
    before = [signal.signal(number, handler) for number, handler in zip(SIGNALS, usual, strict=True)]
    yield
    assert [signal.signal(number, handler) for number, handler in zip(SIGNALS, before, strict=True)] == usual


def sending(*numbers, **triggers):
    return Call(lambda loop: [signal.raise_signal(number) for number in numbers], **triggers)


def test_callbacks_come_in_order_with_the_counters_already_advanced():
    witness = Witness()
    ran(witness, FinishAfter(after_n_batches=3), data=stream(4))
    assert ", ".join(witness.calls) == (
        "before_training 0 0, before_epoch 0 0, before_batch 0 0, after_batch 0 1, before_batch 0 1, after_batch 0 2, "
        "after_epoch 1 2, before_epoch 1 2, before_batch 1 2, after_batch 1 3, after_training 1 3"
    )


def test_single_callbacks_get_the_batch_that_the_algorithm_gets():
    class Doubler(TrainingExtension):
        def before_batch(self, batch):
            batch["x"] = 2 * batch["x"]

    assert ran(Doubler(), FinishAfter(after_n_epochs=1)).algorithm.seen == [[0, 2], [4, 6], [8, 10]]


@pytest.mark.parametrize(
    ("triggers", "done"),
    [
        ({"after_n_epochs": 0}, 0),
        ({"before_training": True}, 0),
        ({"before_batch": True}, 1),
        ({"after_epoch": True}, 3),
    ],
)
def test_a_request_to_finish_is_honoured_from_any_callback(triggers, done):
    assert ran(FinishAfter(**triggers)).status["iterations_done"] == done


def test_an_epoch_with_no_batches_is_an_error():
    with pytest.raises(ValueError, match=r"Epoch 1 .* no batches"):
        ran(data=stream(0))
    with pytest.raises(ValueError, match=r"Epoch 2 .* read only once"):
        ran(data=IterableDataset({"x": (x for x in [1, 2])}).get_example_stream())


def test_on_error_gets_the_exception_and_cannot_mask_it():
    received = []

    class Clumsy(TrainingExtension):
        def on_error(self, exception):
            received.append(exception)
            raise KeyError("another")

    witness = Witness()
    loop = loop_of(Clumsy(), witness, Call(lambda loop: 1 / 0, after_n_batches=2))
    with pytest.raises(ZeroDivisionError) as caught:
        loop.run()
    assert received == [caught.value]
    assert "KeyError('another')" in caught.value.__notes__[0]
    assert witness.calls[-1] == "on_error 0 2"
    assert "1 / 0" in loop.log[2]["got_exception"]


def test_parameters_that_the_algorithm_lacks_are_listed_at_the_start(capsys):
    algorithm, trained, frozen = Averager(), object(), object()
    algorithm.parameters = [trained]
    model = types.SimpleNamespace(get_parameter_dict=lambda: {"/head.W": trained, "/body.W": frozen})
    MainLoop(algorithm, stream(), model, extensions=[FinishAfter(after_n_batches=1)]).run()
    assert capsys.readouterr().err.endswith("model: /body.W\n")


@pytest.mark.parametrize(
    ("numbers", "done", "outcome"),
    [
        ([signal.SIGINT], 3, KeyboardInterrupt),
        ([signal.SIGINT] * 2, 1, KeyboardInterrupt),
        ([signal.SIGTERM], 1, SystemExit),
        ([signal.SIGINT, signal.SIGTERM, signal.SIGTERM], 1, SystemExit),
        ([signal.SIGUSR1], 1, SystemExit),
    ],
)
def test_a_signal_stops_the_loop_saves_it_and_is_passed_on(numbers, done, outcome, tmp_path):
    witness, path, saved = Witness(), tmp_path / "run.bricks", []
    peek = Call(lambda loop: saved.append(load_log(path).status["iterations_done"]), on_interrupt=True)
    with pytest.raises(outcome) as caught:
        ran(witness, peek, sending(*numbers, after_n_batches=1), Checkpoint(path))
    assert [call.split()[::2] for call in witness.calls[-2:]] == [
        [c, str(done)] for c in ("on_interrupt", "after_training")
    ]
    assert saved == [done]
    assert outcome is KeyboardInterrupt or caught.value.code == 128 + numbers[-1]


def test_a_third_interrupt_stops_at_once():
    witness = Witness()
    with pytest.raises(KeyboardInterrupt):
        ran(sending(*[signal.SIGINT] * 3, after_n_batches=1), witness)
    assert witness.calls[-1] == "before_batch 0 0"


def test_in_a_notebook_the_first_interrupt_finishes_the_batch(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    loop = loop_of(sending(signal.SIGINT, after_n_batches=1))
    with pytest.raises(KeyboardInterrupt):
        loop.run()
    assert loop.status["iterations_done"] == 1


def test_the_users_own_handler_is_called_after_the_loop_has_stopped():
    witness = Witness()
    signal.signal(signal.SIGTERM, lambda number, frame: witness.calls.append("handler"))
    ran(witness, sending(signal.SIGTERM, after_n_batches=2))
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    assert witness.calls[-2:] == ["after_training 0 2", "handler"]


def test_off_the_main_thread_signals_are_left_alone():
    found = []
    loop = loop_of(Call(lambda loop: found.append(signal.getsignal(signal.SIGTERM)), after_batch=True))
    loop.extensions.append(FinishAfter(after_n_batches=1))
    thread = threading.Thread(target=loop.run)
    thread.start()
    thread.join()
    assert found == [signal.SIG_DFL]


def test_a_second_run_continues_from_memory_with_the_extensions_added_since(capsys):
    loop, witness = ran(FinishAfter(after_n_batches=2), data=stream(shuffled=True)), Witness()
    loop.run()
    assert "already finished" in capsys.readouterr().err
    loop.extensions += [witness, FinishAfter(after_n_epochs=2), sending(signal.SIGTERM, after_n_batches=4)]
    with pytest.raises(SystemExit):
        loop.run()
    loop.run()
    assert witness.calls[:3] == ["before_training 0 2", "on_resumption 0 2", "before_batch 0 2"]
    assert loop.algorithm.seen == ran(FinishAfter(after_n_epochs=2), data=stream(shuffled=True)).algorithm.seen


def test_extensions_and_conditions_added_while_running_take_effect():
    late = Call(lambda loop: loop.extensions.append(FinishAfter(after_n_batches=5)))
    adder = Call(lambda loop: late.add_condition(["after_epoch"]), after_n_batches=1)
    assert ran(late, adder, FinishAfter(after_n_batches=9)).status["iterations_done"] == 5


def test_memory_stays_flat_when_nothing_is_recorded(tmp_path):
    class Idle(Averager):
        def process_batch(self, batch):
            pass

    sizes = []
    extensions = [
        Call(lambda loop: (loop.log.current_row.get("cost"), loop.log.previous_row), after_batch=True),
        Call(lambda loop: sizes.append(tracemalloc.get_traced_memory()[0]), every_n_batches=5000),
    ]
    extensions += [FinishAfter(after_n_batches=15_000), Printing(), ProgressBar(), Checkpoint(tmp_path / "run.bricks")]
    tracemalloc.start()
    try:
        loop = ran(*extensions, data=stream(20_000, 1), algorithm=Idle())
    finally:
        tracemalloc.stop()
    assert list(loop.log) == [15_000]
    assert sizes[-1] - sizes[0] < 10_000


def test_the_profile_names_each_extension(capsys):
    with config.override(profile=True):
        total = ran(Witness(), FinishAfter(after_n_epochs=1)).profile.total
    assert total["training",] > total["training", "epoch", "after_batch", "Witness"] > 0
    assert {"read_data", "train", "Witness", "FinishAfter"} <= set(capsys.readouterr().err.split())


def test_mistaken_arguments_get_a_clear_error():
    with pytest.raises(TypeError, match="process_batch"):
        MainLoop(stream(), Averager())
    with pytest.raises(TypeError, match="by keyword"):
        MainLoop(Averager(), stream(), [Printing()])
    with pytest.raises(TypeError, match="not an instance"):
        ran(Printing)
    with pytest.raises(ValueError, match="Printing"):
        loop_of(Printing()).find_extension("Print")


def test_every_way_of_writing_a_row_reaches_the_log():
    log = TrainingLog()
    early, late = log[1], log[1]
    late["a"] = 1
    early["b"] = 2
    log[2].update(c=3)
    log[3].setdefault("d", []).append(4)
    log[4] |= {"e": 5}
    log[5]["f"] = 6
    del log[5]["f"]
    expected = {1: {"a": 1, "b": 2}, 2: {"c": 3}, 3: {"d": [4]}, 4: {"e": 5}}
    assert log == copy.deepcopy(log) == pickle.loads(pickle.dumps(log)) == expected
    with pytest.raises(ValueError, match="indexed by iteration"):
        log["cost"]
