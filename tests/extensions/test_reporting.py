import datetime
import io
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from bricks.extensions import FinishAfter, Printing, ProgressBar, Timestamp, Timing, progress
from bricks.loop import main_loop, profile
from tests.loop.toys import Averager, Call, ran


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def screen(self):
        """The lines as a terminal would show them."""
        lines = [line.rpartition("\r\x1b[K")[2] for line in self.getvalue().split("\n")]
        return [re.sub(r"\x1b\[[\d;]*m", "", line) for line in lines]


def test_printing_shows_the_row_as_plain_text(capsys):
    def record(loop):
        loop.log.current_row.update({"[bold]cost[/]": np.float32(0.1), "_private": 1, 7: "seven"})

    ran(Call(record, after_epoch=True), Printing(after_training=False), FinishAfter(after_n_epochs=1))
    assert capsys.readouterr().out.splitlines() == [
        "Before epoch 1 (epochs_done: 0, iterations_done: 0)",
        "After epoch 1 (epochs_done: 1, iterations_done: 3)",
        "  7:             seven",
        "  [bold]cost[/]: 0.1",
    ]


def ticking(monkeypatch, module, clock, seconds):
    """An algorithm whose every batch advances a module's clock."""
    algorithm = Averager()
    monkeypatch.setattr(module, clock, lambda: seconds * len(algorithm.seen))
    return algorithm


def test_a_redirected_log_gets_a_plain_line_now_and_then(capsys, monkeypatch):
    ran(ProgressBar(), FinishAfter(after_n_epochs=3), algorithm=ticking(monkeypatch, progress, "monotonic", 10.0))
    assert capsys.readouterr().err.splitlines() == [
        "Epoch 1 of 3: batch 1 of 3",
        "Epoch 2 of 3: batch 1 of 3, 10.00 s/batch, 0:00:50 left",
        "Epoch 3 of 3: batch 1 of 3, 10.00 s/batch, 0:00:20 left",
    ]


@pytest.mark.parametrize("columns", [20, 100])
def test_in_a_terminal_the_bar_keeps_out_of_the_way_and_cleans_up_after_an_error(columns, monkeypatch):
    terminal, bars = Terminal(), []
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", str(columns))
    extensions = [Call(lambda loop: bars.append(terminal.screen()[-1]), after_batch=True)]
    extensions += [Call(lambda loop: print("[red]text"), after_epoch=True), Call(lambda loop: 1 / 0, after_n_batches=5)]
    with pytest.raises(ZeroDivisionError):
        ran(ProgressBar(), *extensions, algorithm=ticking(monkeypatch, progress, "monotonic", 1.0))
    assert terminal.screen() == ["[red]text", ""]
    assert all(0 < len(bar) < columns for bar in bars)
    assert columns < 100 or re.fullmatch(r"Epoch 2 ━\S*\s+batch 2 of 3, 1.00 s/batch, 0:00:01 left", bars[-1])
    assert sys.stdout is sys.stderr is terminal


def test_timing_records_the_time_since_its_last_record_and_in_all(monkeypatch):
    algorithm = ticking(monkeypatch, main_loop, "perf_counter", 2.0)
    log = ran(Timing(), Timing("fine", every_n_batches=4), FinishAfter(after_n_epochs=2), algorithm=algorithm).log
    assert log[0]["time_initialization"] == 0
    assert (log[6]["time_train_this_epoch"], log[6]["time_train_total"], log[6]["time_read_data_total"]) == (6, 12, 0)
    assert log[4]["fine_time_train_this_batch"] == 2


def test_timestamps_are_iso_times_at_the_start_and_after_each_epoch():
    log = ran(Timestamp("when", "T"), FinishAfter(after_n_epochs=2)).log
    assert list(log) == [0, 3, 6]
    assert all(datetime.datetime.fromisoformat(row["when"]).isoformat() == row["when"] for row in log.values())


def test_a_notebook_gets_one_output_that_is_updated_in_place_and_emptied(monkeypatch):
    shown, errors = [], type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    handle = SimpleNamespace(update=lambda forms, raw: shown.append(forms))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=lambda *_, **__: handle))
    monkeypatch.setattr(sys, "stderr", errors)
    ran(ProgressBar(), FinishAfter(after_n_batches=4), algorithm=ticking(monkeypatch, progress, "monotonic", 1.0))
    assert re.findall(r'<progress value="(.*?)"', str(shown)) == ["0.2500", "0.5000", "0.7500", "1.0000"]
    assert shown[-1] == {"text/plain": ""} and errors.getvalue() == ""


def test_the_time_left_follows_a_time_limit(capsys, monkeypatch):
    algorithm = ticking(monkeypatch, progress, "monotonic", 30.0)
    monkeypatch.setattr(profile, "perf_counter", progress.monotonic)
    ran(ProgressBar(), FinishAfter(after_n_epochs=100, after_n_minutes=2), algorithm=algorithm)
    assert capsys.readouterr().err.splitlines()[1] == "Epoch 1 of 100: batch 2 of 3, 30.00 s/batch, 0:01:00 left"
