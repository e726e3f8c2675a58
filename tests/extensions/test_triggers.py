import pytest

from bricks.extensions import CompositeExtension, FinishAfter, SimpleExtension, base
from tests.loop.toys import Call, ran


class Noter(SimpleExtension):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.notes = []

    def do(self, which_callback, *args):
        self.notes.append((self.main_loop.status["iterations_done"], *self.parse_args(which_callback, args)[1]))


@pytest.mark.parametrize(
    ("triggers", "iterations"),
    [
        ({"before_training": True}, [0]),
        ({"before_first_epoch": True}, [0]),
        ({"before_epoch": True}, [0, 3, 6, 9]),
        ({"after_epoch": True}, [3, 6, 9, 12]),
        ({"after_training": True}, [12]),
        ({"after_n_epochs": 2}, [6]),
        ({"every_n_epochs": 2}, [6, 12]),
        ({"after_n_batches": 5}, [5]),
        ({"every_n_batches": 5}, [5, 10]),
        ({"every_n_batches": None, "after_epoch": False}, []),
        ({"every_n_batches": 4, "after_n_batches": 8}, [4, 8, 12]),
        ({"after_epoch": True, "every_n_epochs": 1}, [3, 6, 9, 12]),
    ],
)
def test_each_trigger_fires_when_its_name_says_and_once_an_event(triggers, iterations):
    noter = Noter(**triggers)
    ran(noter, FinishAfter(after_n_epochs=4))
    assert noter.notes == [(iteration,) for iteration in iterations]


def test_the_minutes_trigger_follows_the_clock(monkeypatch):
    noter = Noter(every_n_minutes=2)
    monkeypatch.setattr(base, "monotonic", lambda: 45.0 * noter.main_loop.status["iterations_done"])
    ran(noter, FinishAfter(after_n_batches=9))
    assert noter.notes == [(4,), (7,)]


def test_conditions_with_different_arguments_each_run():
    noter = Noter(after_n_batches=2)
    for _ in range(2):
        noter.add_condition(["after_batch"], lambda log: log.status["iterations_done"] > 1, arguments=("best",))
    ran(noter, FinishAfter(after_n_batches=3))
    assert noter.notes == [(2,), (2, "best"), (3, "best")]


def test_a_simple_extension_may_also_override_a_callback():
    class Both(Noter):
        def before_training(self):
            self.notes.append("ready")

    both = Both(after_training=True)
    ran(both, FinishAfter(after_n_batches=1))
    assert both.notes == ["ready", (1,)]


@pytest.mark.parametrize(("first", "order"), [(True, ["own", "child"]), (False, ["child", "own"])])
def test_a_composite_runs_before_or_after_its_children(first, order):
    calls = []

    class Pair(CompositeExtension):
        def do(self, which_callback, *args):
            calls.append("own")

    children = [Call(lambda loop: calls.append("child"), after_epoch=True), FinishAfter(after_n_batches=4)]
    assert ran(Pair(children, first, after_epoch=True)).status["iterations_done"] == 4
    assert calls == order


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: FinishAfter(after_n_epoch=3), "Did you mean 'after_n_epochs'"),
        (lambda: FinishAfter(after_epoch=3), "True or False"),
        (lambda: FinishAfter(after_n_epochs=True), "whole number"),
        (lambda: FinishAfter(after_n_epochs=2.5), "whole number"),
        (lambda: FinishAfter(after_n_epochs="3"), "whole number"),
        (lambda: FinishAfter(every_n_batches=-1), "whole number"),
        (lambda: FinishAfter(5), "by keyword"),
        (lambda: Noter(every_n_minutes=float("nan")), "positive"),
        (lambda: Noter().add_condition(["after_epochs"]), "Did you mean 'after_epoch'"),
        (lambda: Noter().add_condition(["after_epoch"], arguments="best"), "is a tuple"),
    ],
)
def test_a_mistaken_trigger_is_an_error_at_once(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
