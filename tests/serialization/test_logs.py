import csv
import io
import json
import math
import pickle

import numpy as np
import pytest

from bricks import TrainingLog
from bricks.extensions import Checkpoint, FinishAfter
from bricks.loop import publishing
from bricks.serialization import CheckpointError, load_log, logs
from bricks.serialization.files import live_path
from bricks.serialization.live import read_progress
from tests.loop.toys import Averager, Call, ran, records

AWKWARD = 'a"b, */ größe\n'


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(publishing, "PUBLISH_SECONDS", 0)
    return tmp_path / "run.bricks"


def record(loop):
    n = loop.status["iterations_done"]
    row = {"float": [n / 7, math.nan, -math.inf][n % 3], "single": np.float32(n / 7), "int": 2**70 + n, 5: n % 2 == 0}
    row |= {"mixed": n if n % 2 else float(n), "count": np.int64(n), "flag": np.bool_(n % 2), "none": None}
    loop.log.current_row.update(row | ({AWKWARD: np.arange(n), "pair": (n, "x")} if n % 10 == 0 else {}))


def test_records_keep_their_values_types_and_order_through_saving_and_resuming(path, monkeypatch):
    monkeypatch.setattr(logs, "CHUNK_ROWS", 20)
    for batches in (45, 70):
        loop = ran(Call(record, after_batch=True), FinishAfter(after_n_batches=batches), Checkpoint(path, resume=True))
    expected = repr(records(ran(Call(record, after_batch=True), FinishAfter(after_n_batches=70)).log))
    assert repr(records(load_log(path))) == repr(records(loop.log)) == expected


def test_a_record_that_cannot_be_saved_is_reported_once_and_costs_no_other(path, capsys):
    odd = Call(lambda loop: loop.log.current_row.update(cost=1, steps=iter("ab")), after_batch=True)
    ran(odd, FinishAfter(after_n_batches=2), Checkpoint(path, after_batch=True))
    assert records(load_log(path)) == {1: {"cost": 1}, 2: {"cost": 1}}
    assert capsys.readouterr().err.count("log['steps'] is not saved") == 1


def test_while_a_run_trains_its_log_is_current_whenever_it_last_saved(path):
    def compare(loop):
        found = load_log(path)
        assert repr(records(found)) == repr(records(loop.log))
        assert found.status["iterations_done"] == loop.status["iterations_done"]

    amend = Call(lambda loop: loop.log[2].update(late=loop.status["iterations_done"]), every_n_batches=5)
    for batches in (11, 22):
        extensions = [Call(record, after_batch=True), amend, Call(compare, before_batch=True)]
        ran(*extensions, FinishAfter(after_n_batches=batches), Checkpoint(path, every_n_batches=4, resume=True))
    assert not live_path(path).exists()


def test_after_a_crash_the_rows_since_the_save_are_kept_apart_and_a_torn_line_is_ignored(path):
    with pytest.raises(ZeroDivisionError):
        ran(
            Call(record, after_batch=True), Call(lambda _: 1 / 0, after_n_batches=5), Checkpoint(path, after_epoch=True)
        )
    assert (list(load_log(path)), list(read_progress(path).log)) == ([1, 2, 3], [1, 2, 3, 4, 5])
    left = live_path(path).read_bytes()
    live_path(path).write_bytes(left[:-10])
    assert list(read_progress(path).log) == [1, 2, 3, 4]
    ran(FinishAfter(after_n_batches=4), Checkpoint(path))
    assert list(read_progress(path.with_name("run.1.bricks")).log) == [1, 2, 3, 4]
    live_path(path).write_bytes(left)
    assert records(read_progress(path).log) == {}


def test_a_live_file_that_cannot_be_written_does_not_stop_the_run(path):
    live_path(path).mkdir()
    ran(FinishAfter(after_n_batches=2), Checkpoint(path))
    assert load_log(path).status["iterations_done"] == 2


def test_the_status_reads_examples_seen_only_when_it_is_asked(path):
    class Counting(Averager):
        reads = 0

        @property
        def examples_seen(self):
            Counting.reads += 1
            return sum(map(len, self.seen))

    ran(FinishAfter(after_n_batches=50), algorithm=Counting())
    assert Counting.reads < 5
    for batches in (2, 4):
        loop = ran(FinishAfter(after_n_batches=batches), Checkpoint(path, resume=True), algorithm=Counting())
        copies = (loop.status, dict(loop.status), pickle.loads(pickle.dumps(loop.log)).status, load_log(path).status)
        assert [status.get("examples_seen") for status in copies] == [2 * batches] * 4


@pytest.fixture
def log():
    log = TrainingLog()
    log[10] = {"cost": np.float32(0.25), "=name": "=1+1", "iterations_done": -1}
    log[0] = {"cost": math.nan, AWKWARD: "one\rtwo", "norms": np.array([1.5, math.inf])}
    return log


def test_csv_has_a_column_for_each_record_and_keeps_text_as_text(log, tmp_path):
    log.to_csv(tmp_path / "log.csv")
    with open(tmp_path / "log.csv", newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [
            ["iterations_done", "cost", AWKWARD, "norms", "'=name", "iterations_done_"],
            ["0", "nan", "one\rtwo", '[1.5, "Infinity"]', "", ""],
            ["10", "0.25", "", "", "'=1+1", "-1"],
        ]


def test_json_lines_are_strict_json(log):
    log.to_jsonl(file := io.StringIO())
    assert [json.loads(line, parse_constant=pytest.fail) for line in file.getvalue().splitlines()] == [
        {"iterations_done": 0, "cost": "NaN", AWKWARD: "one\rtwo", "norms": [1.5, "Infinity"]},
        {"iterations_done": 10, "cost": 0.25, "=name": "=1+1", "iterations_done_": -1},
    ]


def test_a_frame_is_indexed_by_iteration(log):
    frame = log.to_dataframe()
    assert (frame.index.tolist(), frame["cost"].dtype.kind, frame["cost"].idxmin()) == ([0, 10], "f", 10)
    assert frame.loc[0, "norms"].tolist() == [1.5, math.inf] and TrainingLog().to_dataframe().empty


def test_a_table_never_replaces_a_checkpoint(path):
    loop = ran(FinishAfter(after_n_batches=1), Checkpoint(path))
    with pytest.raises(CheckpointError, match="checkpoint of a run"):
        loop.log.to_csv(path)
