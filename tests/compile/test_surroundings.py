"""What importing and compiling do to the process around them."""

import gc
import pickle
import subprocess
import sys

import pytest

from bricks import function, grad, shared, tensor as T


def test_names_are_imported_on_first_use_and_a_pickle_finds_its_primitives():
    script = """
import pickle, sys, bricks
assert "numpy" not in sys.modules
pickle.load(sys.stdin.buffer)
assert all(name in dir(bricks) and getattr(bricks, name) for name in bricks.__all__)
"""
    graph = T.max_pool(T.erf(T.tensor4("x")), (2, 2)).cumsum().sort()
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps(graph), check=True)


@pytest.mark.parametrize("enabled", [False, True])
def test_the_collector_is_left_as_it_was_and_errors_name_the_callers_line(enabled):
    x = T.scalar("x")
    (gc.enable if enabled else gc.disable)()
    try:
        function([x], grad(x * x, x), backend="numpy")
        with pytest.raises(TypeError, match=r"test_surroundings\.py"):
            function([x], updates=[(shared(0), x)])
        assert gc.isenabled() == enabled
    finally:
        gc.enable()
