"""Older saves, copies and requeued jobs: each run keeps its own files."""

import shutil
from pathlib import Path

import pytest

from bricks.cli import main
from bricks.extensions import Checkpoint, FinishAfter
from bricks.serialization import launch, load_log, save_parameters
from tests.extensions.test_checkpoint import terminate
from tests.extensions.test_keeping import logging
from tests.loop.toys import Averager, Call, ran

GOOD, POOR = (0.9, 0.5, 0.1, 0.6, 0.7), (0.9, 0.8, 0.7, 0.6, 0.4)


@pytest.fixture
def start(monkeypatch):
    """Makes what follows look like a new process, which ``bricks resume`` started if a file is given."""

    def start(file=None):
        request = file and launch.Request(file, launch.read_with_fallback(file, launch.run_manifest)[0], False, command)
        monkeypatch.setattr(launch, "_scripts", [launch.Script(request)])

    # A worker of pytest-xdist has no script of its own.
    command = launch.Command(Path(__file__), None, (), Path.cwd(), "0" * 64)
    monkeypatch.setattr(launch, "_this_command", lambda: command)
    return start


@pytest.fixture
def run(start, tmp_path):
    def run(values, resume=None, more=(), **triggers):
        start(resume and tmp_path / resume)
        options = triggers or {"after_batch": True, "keep_last": 9}
        checkpoint = Checkpoint(tmp_path / "run.bricks", keep_best="valid", **options)
        ran(logging(*values), checkpoint, *more, FinishAfter(after_n_batches=len(values)))
        return {f.name: list(load_log(f).channel("valid").values())[-1] for f in tmp_path.glob("*best*.bricks")}

    return run


def test_going_back_to_an_older_save_keeps_the_later_best_model(run):
    run(GOOD)
    assert run(POOR, "run.iter1.bricks") == {"run.best.bricks": 0.4, "run.1.best.bricks": 0.1}


def test_a_best_model_from_before_the_older_save_belongs_to_both_runs(run):
    run(GOOD)
    assert run((*GOOD[:4], 0.05), "run.iter4.bricks") == {"run.best.bricks": 0.05, "run.1.best.bricks": 0.1}


def test_a_copy_gets_a_best_file_of_its_own(run, tmp_path):
    run(GOOD[:2])
    for name in ("idle", "branch"):
        shutil.copy(tmp_path / "run.bricks", tmp_path / f"{name}.bricks")
    run(GOOD[:2] + POOR[2:3], "idle.bricks")
    run(GOOD, "run.bricks")
    assert run(POOR, "branch.bricks") == {"run.best.bricks": 0.1, "branch.best.bricks": 0.4, "idle.best.bricks": 0.5}


def test_a_run_that_was_moved_aside_keeps_its_own_best_file(run):
    run(GOOD[:2])
    run(POOR)
    assert run(GOOD, "run.1.bricks") == {"run.best.bricks": 0.4, "run.1.best.bricks": 0.1}


def test_a_best_model_that_a_crash_left_ahead_of_the_checkpoint_is_not_replaced_by_a_worse_one(run):
    with pytest.raises(ZeroDivisionError):
        run(GOOD, more=[Call(lambda _: 1 / 0, after_n_batches=4)], after_n_batches=1)
    assert run(POOR, "run.bricks", after_n_batches=1) == {"run.best.bricks": 0.4, "run.best.1.bricks": 0.1}


def test_in_a_requeued_job_each_loop_with_the_same_path_gets_its_own_state(start, tmp_path, monkeypatch):
    def sweep(file, stop=None):
        start()
        for rate in (0.1, 0.2, 0.3):
            more = [Call(terminate, after_n_batches=2)] if rate == stop else []
            loop = ran(FinishAfter(after_n_batches=4), Checkpoint(tmp_path / file), *more, algorithm=Averager(rate))
            yield loop.algorithm.mean.item(), loop.status["resumed_from"] is not None

    unbroken = [mean for mean, _ in sweep("unbroken.bricks")]
    with pytest.raises(SystemExit):
        list(sweep("run.bricks", stop=0.2))
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert list(sweep("run.bricks")) == list(zip(unbroken, [True, True, False], strict=True))


@pytest.mark.parametrize("command", [["resume"], ["export", "log.csv"]])
def test_commands_say_that_a_file_has_only_weights_or_has_a_previous_save(command, tmp_path, capsys):
    save_parameters({"w": [1.0]}, tmp_path / "w.safetensors")
    (tmp_path / "run.bricks.previous").touch()
    for name, message in (("w.safetensors", "holds only weights"), ("run.bricks", "run.bricks.previous")):
        assert main([command[0], str(tmp_path / name), *command[1:]]) == 1
        assert message in capsys.readouterr().err


def test_an_option_of_the_script_gets_a_hint(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["resume", "run.bricks", "--epochs", "5"])
    assert "go after --" in capsys.readouterr().err
