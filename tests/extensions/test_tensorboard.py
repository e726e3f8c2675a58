import struct

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

from bricks.extensions import Checkpoint, FinishAfter, TensorBoard
from tests.loop.toys import Call, ran

NAME = "größe / a b"


def shown(folder):
    """The points that TensorBoard keeps: the start of a session drops earlier ones from its step on."""
    points = []
    for file in sorted(folder.glob("*tfevents*")):
        data = file.read_bytes()
        while data:
            (length,) = struct.unpack_from("<Q", data)
            event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
            if event.HasField("session_log"):
                points = [point for point in points if point[0] < event.step]
            points += [(event.step, value.tag, value.simple_value) for value in event.summary.value]
    return points


def run(folder, *more):
    def each_batch(loop):
        loop.log.current_row.update({NAME: np.float32(loop.status["iterations_done"] / 2), "text": "x", "flag": True})

    each_epoch = Call(lambda loop: loop.log.current_row.update(valid=np.array(7)), after_epoch=True)
    board = TensorBoard(folder, every_n_batches=1)
    ran(board, Call(each_batch, after_batch=True), each_epoch, FinishAfter(after_n_epochs=2), *more)


EXPECTED = [(1, NAME, 0.5), (2, NAME, 1), (3, NAME, 1.5), (3, "valid", 7)]
EXPECTED += [(4, NAME, 2), (5, NAME, 2.5), (6, NAME, 3), (6, "valid", 7)]


def test_every_number_is_written_once_under_its_own_name(tmp_path):
    run(tmp_path / "new folder")
    assert shown(tmp_path / "new folder") == EXPECTED


@pytest.mark.parametrize("folder", ["board", "another"])
def test_a_resumed_run_shows_what_an_unbroken_one_does(folder, tmp_path):
    path = tmp_path / "run.bricks"
    with pytest.raises(ZeroDivisionError):
        run(tmp_path / "board", Checkpoint(path, every_n_batches=3), Call(lambda loop: 1 / 0, after_n_batches=5))
    run(tmp_path / folder, Checkpoint(path, resume=True))
    assert shown(tmp_path / folder) == EXPECTED
