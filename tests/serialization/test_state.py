import collections
import dataclasses
import datetime
import enum
import functools
import json
import logging
import random
import sqlite3
import threading
import types
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from bricks.serialization.capture import Capture
from bricks.serialization.kinds import generators_within
from bricks.serialization.restore import Restore

Point = collections.namedtuple("Point", "x y")


class Phase(enum.Enum):
    WARM, COLD = 1, 2


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    epoch: int
    cost: float


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Other(Holder):
    pass


def transfer(source, target, **options):
    """Moves state through JSON, as a checkpoint does. Returns what could not be saved or restored."""
    capture = Capture(**options)
    tree = json.loads(json.dumps(capture.tree(source, "it"), allow_nan=False))
    restore = Restore(capture.arrays)
    restore.value(tree, "it", target)
    return capture.problems | restore.problems


VALUES = [
    [None, True, 2**80, -0.0, 0.1, float("nan"), -float("inf"), 1 - 2j, 'größe "\n\ud800', b"\0\xff"],
    [np.float32(0.1), np.float64("nan"), np.uint64(2**64 - 1), np.bool_(True), np.complex64(1j), np.str_("a")],
    {1: "a", "1": "b", (1, 2): {"type": "keep"}, None: {3}, 0.5: frozenset([4])},
    (Point(1, [2]), Phase.COLD, [Record(1, 0.5)], range(1, 9, 2), slice(None, 3), Fraction(1, 3), Path("a/b")),
    [collections.deque([1], maxlen=2), collections.Counter("aab"), collections.OrderedDict(b=1, a=2)],
    [collections.defaultdict(list, a=[1]), datetime.datetime(2020, 1, 2, 3), datetime.timedelta(1, 2)],
    [np.arange(6).reshape(2, 3).T, np.array(1.5), np.zeros((0, 2), "f"), np.array(["a", "bc"]), np.ones(2, "i2,f4")],
    np.array([[1], "a"], dtype=object),
]


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("value", VALUES)
def test_plain_values_come_back_with_their_types(value, inline):
    target = Holder(value=None)
    assert transfer(Holder(value=value), target, inline=inline) == {}
    assert repr(target.value) == repr(value)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_generators_are_found_in_attributes_closures_and_partials(make):
    def build():
        hidden = make(2)
        draw = functools.partial(lambda rng: rng.random(), make(3))
        return Holder(plain=make(1), closure=lambda: hidden.random(), partial=draw, method=make(4).random, late=None)

    def draws(holder):
        return [holder.plain.random(), holder.closure(), holder.partial(), holder.method(), holder.late.random()]

    source, target = build(), build()
    source.late = make(5)
    draws(source)
    assert transfer(source, target) == {}
    assert draws(target) == draws(source)


def test_what_was_one_object_stays_one_and_what_was_two_stays_two():
    outside, data = [], np.zeros(2)
    history, cycle = [1], []
    cycle.append(cycle)
    source = Holder(a=history, b=history, c=[2], cycle=cycle, array=np.ones(2))
    target = Holder(a=outside, b=[], c=outside, array=data)
    assert transfer(source, target) == {}
    assert target.a is target.b is outside
    assert (outside, target.c, data.tolist(), target.array.tolist()) == ([1], [2], [0, 0], [1, 1])
    assert target.cycle[0] is target.cycle


def test_an_object_that_the_run_replaced_comes_back_in_its_new_class():
    target = Holder(phase=Holder(step=0))
    transfer(Holder(phase=Other(step=3)), target)
    assert (type(target.phase), target.phase.step) == (Other, 3)


def test_resources_are_left_to_the_script_and_the_rest_is_reported_by_path(tmp_path):
    with open(tmp_path / "a", "w") as first, open(tmp_path / "b", "w") as second:
        database = sqlite3.connect(":memory:")
        resources = {"db": database, "lock": threading.Lock(), "logger": logging.getLogger("x"), "f": np.tanh}
        source = Holder(file=first, closed=None, count=3, nested={"steps": (x for x in "ab")}, **resources)
        target = Holder(file=second, closed=second, count=0, nested={"steps": "fresh"}, **resources)
        assert transfer(source, target) == {"it.nested['steps']": "it is a generator"}
        database.close()
    assert (target.file, target.closed, target.count, target.nested) == (second, second, 3, {"steps": "fresh"})


def test_state_dict_overrides_the_search_and_may_hold_other_objects():
    class Own(Holder):
        def state_dict(self):
            return {"items": self.items, "child": self.child}

        def load_state_dict(self, state):
            self.items.clear()
            self.items.extend(state["items"])

    child = Holder(count=0, function=print)
    target = Own(items=[], ignored=0, child=child)
    assert transfer(Own(items=[1], ignored=1, child=Holder(count=2, function=print)), target) == {}
    assert (target.items, target.ignored, child.count) == ([1], 0, 2)


def test_a_failing_state_dict_does_not_prevent_the_rest():
    class Broken:
        def state_dict(self):
            raise KeyError("oops")

        load_state_dict = state_dict

    target = Holder(part=Broken(), count=0)
    assert "KeyError" in transfer(Holder(part=Broken(), count=1), target)["it.part"]
    assert target.count == 1


def test_a_file_cannot_name_a_library_class_to_build():
    node = {"type": "object", "class": "subprocess:Popen", "whole": True, "attributes": {}}
    restore = Restore()
    assert restore.value(node, "it", None) is None
    assert list(restore.problems) == ["it"]


def test_a_generator_in_a_module_of_the_users_is_found():
    augment = types.ModuleType("augment")
    augment.rng, augment.augment = np.random.default_rng(0), augment
    function = eval("lambda: augment.rng.random()", {"augment": augment, "__name__": "__main__"})
    assert generators_within(function) == {".augment.rng": augment.rng}
