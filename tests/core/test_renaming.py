"""Leaving entries out of a weight file."""

from bricks import nn
from bricks.core.renaming import renamed


def test_a_brick_or_a_prefix_renamed_to_none_is_left_out():
    values = {"/head.W": 1, "/body/a.W": 2, "/body/b.W": 3}
    assert renamed(values, {"/body": None, "/body/b": "/c"}, nn.Linear(name="head")) == {"/c.W": 3}
