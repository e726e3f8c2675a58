import pytest

from bricks.serialization import load_log
from tests.distributed import agreement
from tests.distributed.jobs import mpiexec, results


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agreement")
    job = mpiexec(2, agreement.__file__, cwd=folder, BRICKS_BACKEND="numpy")
    assert job.returncode == 0, job.stdout + job.stderr
    assert not (folder / "drifted.bricks").exists()
    return results(folder, 2)


def test_an_idle_rank_makes_the_updates_that_no_batch_enters(ranks):
    assert [found["updates"] for found in ranks] == [(3.25, 1), (3.25, 0)]


def test_a_bad_batch_costs_no_other_rank_its_own(ranks):
    # The good batches have the means 1.5, and then 5.5 and 7.5.
    for found in ranks:
        assert found["bad"][0] == pytest.approx(((1.5 / 2 + 6.5) / 2, 0.25))
        assert found["bad"][1] == pytest.approx(((1.5 + 5.5 + 7.5) / 3 / 2, 0.25))


def test_what_the_cost_only_reads_follows_the_first_rank_unless_it_is_tagged(ranks):
    assert [found["shifts"] for found in ranks] == [[10, 10], [10, 2]]


def test_validation_in_an_uneven_step_sees_what_an_idle_rank_missed(ranks):
    assert [found["clipped"] for found in ranks] == [agreement.ROWS.mean()] * 2


@pytest.mark.parametrize(
    ("difference", "message"),
    [
        ("shuffle", "The data stream starts this epoch with another batch"),
        ("shard", "to evaluate on starts this epoch with another batch"),
        ("length", "to evaluate on ends sooner"),
        ("triggers", "the triggers of its collective extensions"),
        ("lone", "Remove its first_rank_only"),
        ("drift", "no longer have one value"),
        ("save", "no longer have one value"),
    ],
)
def test_ranks_that_disagree_all_get_an_error(ranks, difference, message):
    for found in ranks:
        assert message in found["refusals"][difference]


def test_an_error_after_training_on_one_rank_ends_the_job_after_the_final_save(tmp_path):
    job = mpiexec(2, agreement.__file__, "final", cwd=tmp_path, BRICKS_BACKEND="numpy")
    assert job.returncode and "ValueError: no display" in job.stderr
    assert load_log(tmp_path / "run.bricks").status["epochs_done"] == 1
