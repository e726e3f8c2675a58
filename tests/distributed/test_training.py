import numpy as np
import pytest
from toolz import partition_all

from bricks import MainLoop, shared, tensor as T
from bricks.algorithms import GradientDescent, UpdatesAlgorithm
from bricks.config import available_cores
from bricks.serialization import load_parameters
from tests.distributed.jobs import assert_equals_one_process, mpiexec, results, train
from tests.distributed.training import EXAMPLES, stream


@pytest.fixture(scope="module", params=[2, 3])
def job(request, tmp_path_factory):
    folder, ranks = tmp_path_factory.mktemp("job"), request.param
    more = ["compiled", "best_then_more", "annealed", "own_rates", "finished_by_one", "refusals"] if ranks == 2 else []
    job = train(ranks, "plain", "even", "accumulating", "noisy", *more, cwd=folder)
    job.folder, job.ranks, job.results = folder, ranks, results(folder, ranks)
    return job


two_ranks = pytest.mark.parametrize("job", [2], indirect=True)


def test_ranks_equal_one_process_that_accumulates(job):
    for found in job.results:
        assert_equals_one_process(found["plain"], accumulate=job.ranks)
        assert_equals_one_process(found["even"], accumulate=job.ranks, examples=24)


@two_ranks
def test_compiled_ranks_equal_one_process_that_accumulates(job):
    assert_equals_one_process(job.results[1]["compiled"], accumulate=2)


def test_ranks_that_accumulate_equal_one_process_that_accumulates_more(job):
    assert_equals_one_process(job.results[-1]["accumulating"], accumulate=2 * job.ranks)


def test_each_example_is_loaded_and_seen_by_one_rank(job):
    shares = [found["plain"] for found in job.results]
    assert sorted(row for share in shares for row in share["rows"]) == sorted(2 * [*range(EXAMPLES)])
    assert [share["loaded"] for share in shares] == [len(share["rows"]) for share in shares]


def test_ranks_draw_their_own_noise_and_keep_identical_parameters_and_statistics(job):
    first, *others = (found["noisy"] for found in job.results)
    assert np.abs(next(x for path, x in first["parameters"].items() if path.endswith("population_mean"))).min() > 0
    for other in others:
        np.testing.assert_equal(other["parameters"], first["parameters"])
        np.testing.assert_equal(other["epochs"], first["epochs"])
    states = sorted(int(found["noisy"]["variables"]["random_state"]) for found in job.results)
    assert np.diff(np.array(states, object)).min() > 10**9  # A state counts up by one for each batch.


def test_one_rank_prints_and_writes(job):
    assert job.stdout.count("Training finished") == 1
    np.testing.assert_equal(load_parameters(job.folder / "weights.safetensors"), job.results[0]["noisy"]["parameters"])


def test_ranks_share_the_cores(job):
    assert {found["plain"]["threads"] for found in job.results} == {max(1, available_cores() // job.ranks)}


@two_ranks
def test_changes_that_an_idle_rank_missed_reach_it(job):
    first, second = (found["own_rates"] for found in job.results)
    np.testing.assert_equal(second["parameters"], first["parameters"])
    assert first["epochs"][-1]["valid_cost"] != job.results[0]["plain"]["epochs"][-1]["valid_cost"]


@two_ranks
def test_updates_that_need_no_batch_happen_on_an_idle_rank(job):
    data, w, scale, history = stream(), np.ones(3), 1.0, []
    for _ in range(2):
        for pair in partition_all(2, data.get_epoch_iterator(as_dict=True)):
            x, y = (np.concatenate([batch[name] for batch in pair]) for name in ("x", "mask"))
            w, scale = w - 0.1 * 2 * scale * (scale * x @ w - y) @ x / len(x), 0.5 * scale
            history.append(w)
    for found in job.results:
        assert found["annealed"]["scale"] == scale
        np.testing.assert_allclose(found["annealed"]["w"], w, atol=1e-5)
        np.testing.assert_allclose(found["annealed"]["average"], np.mean(history, 0), atol=1e-5)


@two_ranks
def test_the_best_model_is_saved_by_one_rank_and_loaded_by_all(job):
    assert not (job.folder / "best1.bricks").exists()
    for found in (found["best_then_more"] for found in job.results):
        assert found["status"]["epochs_done"] == 3
        assert found["loaded"] == min(row["valid_cost"] for row in found["epochs"][1:])
        np.testing.assert_equal(load_parameters(job.folder / "weights.bricks"), found["parameters"])


@two_ranks
def test_one_rank_can_finish_the_run(job):
    assert [found["finished_by_one"]["status"]["iterations_done"] for found in job.results] == [2, 2]


@two_ranks
@pytest.mark.parametrize(
    ("difference", "message"),
    [
        ("model", "/first.W is (3, 6) float32, and on rank 0 (3, 5) float32"),
        ("data", "the sample of 'x' holds other values"),
        ("length", "ends sooner on some ranks"),
        ("extensions", "'Checkpoint'"),
        ("parameters", "no longer have one value on all ranks"),
    ],
)
def test_ranks_that_differ_all_get_an_error(job, difference, message):
    assert all(message in found["refusals"][difference] for found in job.results)


def test_without_mpi4py_the_error_names_the_extra(tmp_path):
    script = "import sys; sys.modules['mpi4py'] = None; from tests.distributed.training import build; build()"
    job = mpiexec(1, "-c", script, cwd=tmp_path)
    assert job.returncode and "This needs mpi4py, from the extra 'mpi'" in job.stderr


def test_an_algorithm_that_cannot_be_distributed_is_refused():
    total = shared(0.0)
    with pytest.raises(TypeError, match="UpdatesAlgorithm cannot be distributed"):
        MainLoop(UpdatesAlgorithm([(total, total + 1)]), [{}], distributed=True)


def test_an_update_that_mixes_the_batch_with_the_gradients_is_refused():
    w, x, total = shared(1.0, "w"), T.scalar("x"), shared(0.0)
    algorithm = GradientDescent(cost=(w - x) ** 2, parameters=[w])
    algorithm.add_updates([(total, x * algorithm.total_gradient_norm)])
    algorithm.distribute(object())
    with pytest.raises(ValueError, match=r"cannot also read \['x'\] from the batch"):
        algorithm.initialize()


def test_ranks_that_are_not_distributed_cannot_overwrite_each_other(tmp_path):
    train(2, "unaware", cwd=tmp_path)
    refused, winner = sorted((found["unaware"] for found in results(tmp_path, 2)), key=list)
    assert "distributed=True" in refused["error"] and "distributed=True" in (tmp_path / "refused").read_text()
    for name in ("run.bricks", "weights.bricks"):
        np.testing.assert_equal(load_parameters(tmp_path / name), winner["parameters"])
