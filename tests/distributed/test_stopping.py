import shutil
import zipfile

import numpy as np
import pytest

from bricks.loop import BOOKKEEPING_KEYS
from bricks.serialization import load_log, load_parameters
from tests.distributed.jobs import results, resume, train


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    train(2, "saving", cwd=folder)
    return [essence(found) for found in results(folder, 2)]


def essence(found):
    found = found["saving"]
    epochs = [{name: x for name, x in row.items() if name not in BOOKKEEPING_KEYS} for row in found["epochs"]]
    return {"epochs": epochs, "variables": found["variables"], "rows": found["rows"]}


def assert_resumes_exactly(folder, unbroken):
    resume(2, folder)
    np.testing.assert_equal([essence(found) for found in results(folder, 2)], unbroken)


# At iteration 4, the last of an epoch, rank 1 has no batch.
@pytest.mark.parametrize(
    ("fault", "done"), [("1:SIGTERM:5", 5), ("all:SIGTERM:3", 3), ("0:SIGUSR1:4", 4), ("validation", 4)]
)
def test_a_signal_gives_one_checkpoint_that_resumes_exactly(tmp_path, unbroken, fault, done):
    job = train(2, "saving", cwd=tmp_path, status=138 if "USR1" in fault else 143, FAULT=fault)
    assert job.stderr.count("Continue with: mpiexec -n 2 bricks resume") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run.bricks", "run.bricks.previous"]
    assert load_log(tmp_path / "run.bricks").status["iterations_done"] == done
    assert_resumes_exactly(tmp_path, unbroken)


@pytest.mark.parametrize(
    ("fault", "cause"), [("1:raise:3", "ValueError: a bug on this rank"), ("1:SIGKILL:3", "signal 9")]
)
def test_a_failure_of_one_rank_ends_the_job_and_keeps_the_checkpoint(tmp_path, fault, cause):
    job = train(2, "saving", cwd=tmp_path, status=None, FAULT=fault)
    assert cause in job.stdout + job.stderr
    assert load_log(tmp_path / "run.bricks").status["iterations_done"] == 2
    assert all(np.isfinite(value).all() for value in load_parameters(tmp_path / "run.bricks").values())


def test_another_number_of_ranks_continues_from_the_same_place_in_the_data(tmp_path, unbroken):
    (stopped := tmp_path / "stopped").mkdir()
    train(2, "saving", cwd=stopped, status=143, FAULT="all:SIGTERM:1")
    with zipfile.ZipFile(stopped / "run.bricks") as file:
        index = file.read("arrays.json").decode()
    assert "ranks/1/variables/random_state" in index and "ranks/1/variables//first.W" not in index
    first_epoch, second_epoch = (row["train_rows"] for row in unbroken[0]["epochs"][1:])
    for ranks in (1, 3):
        job = resume(ranks, shutil.copytree(stopped, tmp_path / str(ranks)))
        assert job.stderr.count(f"was saved by 2 ranks and goes on with {ranks}") == 1
        found = [essence(found) for found in results(tmp_path / str(ranks), ranks)]
        np.testing.assert_equal([row["train_rows"] for row in found[0]["epochs"][1:]], [first_epoch[8:], second_epoch])
        assert len({int(one["variables"]["random_state"]) >> 8 for one in found}) == ranks
