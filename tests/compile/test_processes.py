"""The cache and the thread pool, among several processes and threads."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bricks import as_op, config, function, shared, tensor as T
from bricks.compile import CompilerError

DOUBLE = """
from bricks import function, tensor as T
x = T.vector("x")
print(function([x], 2 * x, backend="c")([1, 2]))
"""


def start(script, cache=None, **environment):
    environment |= {"BRICKS_CACHE": str(cache or config.cache), "BRICKS_BACKEND": "c"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, "-c", script], env=os.environ | environment, **pipes)


def output(process):
    return process.communicate(timeout=240)[0].strip()


def entries(cache):
    return set(cache.glob("c/*/*.so"))


def test_eight_processes_share_an_empty_cache_while_one_is_killed(tmp_path):
    victim = start(DOUBLE, tmp_path)
    while not list(tmp_path.glob("c/*/*/0.c")) and victim.poll() is None:
        time.sleep(0.002)
    others = [start(DOUBLE, tmp_path) for _ in range(7)]
    victim.send_signal(signal.SIGKILL)
    output(victim)
    assert [output(process) for process in others] == ["[2. 4.]"] * 7


def test_a_damaged_entry_is_built_again_and_an_intact_one_is_not(tmp_path):
    cache = tmp_path / 'a "cache" größe'
    assert output(start(DOUBLE, cache)) == "[2. 4.]"
    damaged, intact = sorted(entries(cache))
    os.truncate(damaged, damaged.stat().st_size // 2)
    before = intact.stat().st_mtime_ns
    assert output(start(DOUBLE, cache)) == "[2. 4.]"
    assert intact.stat().st_mtime_ns == before


def test_a_temporary_folder_serves_when_the_cache_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "temporary").mkdir()
    assert output(start(DOUBLE, tmp_path / "file" / "cache", TMPDIR=str(tmp_path / "temporary"))) == "[2. 4.]"
    assert not list((tmp_path / "temporary").iterdir())


def test_a_processor_with_fewer_instructions_misses_the_cache(tmp_path):
    found = np.show_config(mode="dicts")["SIMD Extensions"].get("found", [])
    if not {"X86_V3", "AVX2"} & set(found):
        pytest.skip("No instructions can be hidden here.")
    output(start(DOUBLE, tmp_path))
    before = entries(tmp_path)
    assert output(start(DOUBLE, tmp_path, NPY_DISABLE_CPU_FEATURES=" ".join(found))) == "[2. 4.]"
    assert len(entries(tmp_path)) == 2 * len(before)


def test_the_source_is_the_same_in_every_process():
    script = """
import hashlib, sys
sys.path.insert(0, ".")
from bricks import function
from tests.compile.random_graphs import RandomGraph
from tests.compile.test_random_graphs import with_gradients
from bricks.compile.c.step import print_module
from bricks.compile.pipeline import compile_program
for seed in range(201, 209):
    graph = RandomGraph(seed, smooth=True, steps=4, loops=True)
    program = function(graph.inputs, with_gradients(graph)[2], on_unused_input="ignore", backend="numpy").program
    print(hashlib.sha256(print_module(compile_program(program, (), ()).block, False).sources()[0].encode()).hexdigest())
"""
    first, second = (output(process) for process in [start(script, PYTHONHASHSEED=seed) for seed in "12"])
    assert first == second
    assert len(set(first.split())) == 8


def test_names_never_reach_the_c_source():
    x = T.vector('a"b */ c\\n\n')
    compiled = function([x], x + shared(np.ones(2, "float32"), "größe"), backend="c")
    assert compiled(**{x.name: [1, 2]}).tolist() == [2, 3]
    assert "größe" in compiled.explain("kernels")
    assert compiled.explain("source").isascii()


def test_a_missing_compiler_is_an_error_that_says_what_to_do(monkeypatch):
    x = T.vector("x")
    with config.override(cc="no-such-compiler"), pytest.raises(CompilerError, match="BRICKS_CC"):
        function([x], x, backend="c")
    monkeypatch.setattr(shutil, "which", lambda name: None)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with config.override(cflags="-DUNSEEN"), pytest.raises(CompilerError, match="pip install ziglang"):
        function([x], x, backend="c")


def test_a_forked_child_and_its_parent_both_go_on_computing():
    script = """
import os, numpy as np
from bricks import function, tensor as T
x = T.matrix("x")
compiled, value = function([x], T.tanh(x @ x).sum()), np.random.default_rng(0).normal(size=(300, 300))
expected = compiled(value)
for _ in range(5):
    if not (child := os.fork()):
        os._exit(int(compiled(value) != expected))
    print(compiled(value) == expected, os.waitpid(child, 0)[1])
"""
    assert output(start(script, BRICKS_THREADS="3", OPENBLAS_NUM_THREADS="1")).splitlines() == ["True 0"] * 5


def test_python_threads_may_call_one_function_and_several():
    x, count, value = T.matrix("x"), shared(0), np.random.default_rng(0).normal(size=(200, 200)).astype("float32")
    with config.override(threads=2 * os.cpu_count(), backend="c"):
        counting, plain = (
            function([x], T.tanh(x @ x).sum(0), updates=updates) for updates in ({count: count + 1}, None)
        )
    expected = plain(value)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda compiled: compiled(value), [counting, plain] * 100))
    assert all((result == expected).all() for result in results)
    assert count.get_value() == 100


def test_a_function_that_calls_itself_is_an_error_and_not_a_hang():
    x = T.vector("x")
    compiled = function([x], as_op(lambda value: compiled(value))(x), backend="c")
    with pytest.raises(RuntimeError, match="its own operations"):
        compiled([1])
