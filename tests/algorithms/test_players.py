"""Players who move in turns or all at once."""

import numpy as np
import pytest

from bricks import MainLoop, shared, tensor as T
from bricks.algorithms import (
    Alternate,
    BatchGradientDescent,
    GradientDescent,
    Momentum,
    Player,
    Scale,
    Simultaneous,
    UpdatesAlgorithm,
    schedules,
)
from bricks.compile import MissingInputError, UnusedInputError
from bricks.data import DataStream, IterableDataset
from bricks.extensions import FinishAfter, SimpleExtension, TrainingDataMonitoring, aggregation

pytestmark = pytest.mark.usefixtures("without_compiling")
x = T.scalar("x")


def run(algorithm, values, *extensions):
    stream = DataStream(IterableDataset({"x": values}))
    loop = MainLoop(algorithm, stream, extensions=[*extensions, FinishAfter(after_n_epochs=1)])
    loop.run()
    return loop.log.current_row


def writer(digits, digit):
    return UpdatesAlgorithm([(digits, digits * 100 + digit * 10 + x.astype("int64"))])


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [(False, False, 11_11_21_12_12_22_13_13_23), (True, False, 11_12_22_13), (True, True, 11_12_23)],
)
def test_each_turn_takes_a_fresh_batch_or_the_latest(first, second, expected):
    digits = shared(0, "digits")
    players = [Player(writer(digits, 1), 2, fresh_batch=first), Player(writer(digits, 2), fresh_batch=second)]
    run(Alternate(players), [1, 2, 3])
    assert digits.get_value() == expected


@pytest.mark.parametrize("game", [Alternate, Simultaneous])
def test_a_bilinear_game_follows_its_recurrence(game):
    a, b = shared(1.0, "a"), shared(2.0, "b")
    run(game([GradientDescent(a * b * x, [a], Scale(0.5)), GradientDescent(-a * b, [b], Scale(0.25))]), [1, 2, 3])
    u, v = 1, 2
    for value in (1, 2, 3):
        moved = u - 0.5 * v * value
        u, v = moved, v + 0.25 * (moved if game is Alternate else u)
    assert (a.get_value(), b.get_value()) == (u, v)


@pytest.mark.parametrize(("game", "backend"), [(Alternate, "c"), (Simultaneous, "numpy")])
def test_a_player_that_sits_out_under_momentum_does_not_move(game, backend):
    a, b, options = shared(0.0, "a"), shared(0.0, "b"), {"function_kwargs": {"backend": backend}}
    sitter = GradientDescent(a, [a], Momentum(schedules.linear(1, 3, 2), 0.5), **options)
    algorithm, path = game([Player(sitter, sit_out=x > 0), GradientDescent(b, [b], **options)]), []
    for value in (0, 1, 1, 0):
        algorithm.process_batch({"x": value})
        path.append(a.get_value())
    assert path == [-1, -1, -1, -1 - 2.5] and b.get_value() == -4


@pytest.mark.parametrize("nested", [False, True])
def test_an_extension_freezes_and_thaws_a_player(nested):
    class Toggle(SimpleExtension):
        def do(self, which_callback, *args):
            player.frozen = not player.frozen

    a, b = shared(0.0, "a"), shared(0.0, "b")
    player = Player(GradientDescent(a * x, [a]))
    players = [player, GradientDescent(b * x, [b])]
    run(Alternate([Simultaneous(players)] if nested else players), [1, 2, 4, 8, 16], Toggle(every_n_batches=2))
    assert (a.get_value(), b.get_value()) == (-19, -31)


def test_channels_are_computed_in_the_turns_that_compute_them_anyway():
    a, b, rule = shared(0.0, "a"), shared(0.0, "b"), Scale(schedules.linear(1, 1, 1))
    first, second = (a + x).copy("first"), (b + a).copy("second")
    algorithm = Alternate([(GradientDescent(first, [a], rule), 3), (GradientDescent(second, [b]), 1)])
    channels = [first, second, aggregation.sum(x.copy("total")), aggregation.concatenate(second.copy("all"))]
    row = run(algorithm, [10, 20], TrainingDataMonitoring([*channels, rule.learning_rate]))
    assert (row["first"], row["second"], row["total"], row["all"].tolist()) == (15 - 2.5, -7, 30, [-3, -7])
    assert algorithm.state_variables()["schedule_time"].get_value() == 6


def test_simultaneous_players_advance_a_shared_schedule_once():
    a, b, rule = shared(0.0, "a"), shared(0.0, "b"), Scale(schedules.schedule(lambda t: 10**t))
    run(Simultaneous([GradientDescent(a * x, [a], rule), GradientDescent(b, [b], rule)]), [1, 1, 1])
    assert (a.get_value(), b.get_value()) == (-111, -111)


def test_a_schedule_can_hold_a_player_back():
    a = shared(0.0, "a")
    run(Alternate([Player(GradientDescent(a * x, [a]), sit_out=schedules.schedule(lambda t: t) < 2)]), [1, 2, 4, 8])
    assert a.get_value() == -12


def test_a_batch_is_checked_against_all_players_before_the_first_turn():
    a, b = shared(0.0, "a"), shared(0.0, "b")
    algorithm = Alternate([GradientDescent(a, [a]), GradientDescent(b * x, [b])])
    with pytest.raises(MissingInputError, match="no source 'x'"):
        algorithm.process_batch({"y": 1})
    with pytest.raises(UnusedInputError, match="'y'"):
        algorithm.process_batch({"x": 1, "y": 1})
    assert a.get_value() == 0


w = shared(np.float32(0), "w")
descent = GradientDescent(w * w, [w])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Simultaneous([descent, GradientDescent(w, [w])]), "Two players update w"),
        (lambda: Simultaneous([(descent, 2)]), "use Alternate"),
        (lambda: Alternate([(descent, 0)]), "times must be a whole number"),
        (lambda: Alternate([]), "at least one"),
        (lambda: Alternate([BatchGradientDescent(w * w, [w])]), "not BatchGradientDescent"),
        (lambda: Player(descent, sit_out=True), "symbolic scalar"),
    ],
)
def test_impossible_games_are_refused(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
