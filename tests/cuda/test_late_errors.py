import pytest

from bricks import MainLoop, shared, tensor as T
from bricks.algorithms import GradientDescent
from bricks.extensions import Checkpoint, FinishAfter
from bricks.graph import RangeError
from bricks.serialization import CheckpointError, load_log, load_parameters


def build(checkpoint):
    w = shared([1.0, 2.0], "w")
    algorithm = GradientDescent(cost=w[T.lscalar("i")], parameters=[w])
    batches = [{"i": i} for i in (0, 1, 7, 0, 1)]
    return MainLoop(algorithm, batches, extensions=[FinishAfter(after_n_epochs=1), checkpoint])


def test_a_run_that_counted_batches_which_never_trained_cannot_go_on(tmp_path):
    loop = build(Checkpoint(tmp_path / "run.bricks", after_n_batches=2, on_error=True))
    with pytest.raises(RangeError, match="late"):
        loop.run()
    assert loop.status["iterations_done"] > 2 == load_log(tmp_path / "run.bricks").status["iterations_done"]
    assert load_parameters(tmp_path / "run.error.bricks")["w"].tolist() == [0, 1]
    reason = r"never trained\. The last good checkpoint is .*run\.bricks"
    with pytest.raises(RuntimeError, match=reason):
        loop.run()
    with pytest.raises(CheckpointError, match=reason):
        build(Checkpoint(tmp_path / "run.error.bricks", resume=True)).run()
