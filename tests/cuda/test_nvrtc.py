"""The real NVRTC builds the kernels of every benchmark model and example."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import jobs
from benchmarks.cases import all_cases
from benchmarks.contenders import BRICKS
from benchmarks.models import Rule
from bricks import config, function, tensor as T
from bricks.compile import CompilerError, functions
from bricks.compile.cuda import nvrtc
from bricks.graph.elementwise import Elementwise
from bricks.graph.node import PRIMITIVES
from tests.compile.random_graphs import RandomGraph
from tests.cuda.compiling import build_for_gpus
from tests.examples.test_pretrained import random_resnet18
from tests.examples.test_vision_and_gpt import write_lit_rows

ROOT = Path(__file__).parents[2]
MODELS = {case.subject.builder: case.subject for case in reversed(all_cases()) if case.job is jobs.step}
ARGUMENTS = {
    "char_model.py": [ROOT / "README.md", "--dim", "16", "--batch-size", "2"],
    "fashion_mnist.py": ["--data", "."],
    "reverse_words.py": ["--test-words", "2"],
    "small_gpt.py": [ROOT / "README.md", "--layers", "1", "--dim", "16", "--context", "8"],
}
# distilgpt2.py runs the model and the functions of small_gpt.py, on weights that it downloads.
SCRIPTS = [
    path
    for path in sorted((ROOT / "examples").glob("*.py"))
    if "argparse" in path.read_text(encoding="utf-8") and path.stem not in ("distilgpt2", "resnet18")
]


@pytest.mark.parametrize("name", MODELS)
def test_benchmark_models(name, monkeypatch):
    programs = []
    unrun = SimpleNamespace(call=lambda *arguments: [np.zeros(())])
    monkeypatch.setattr(functions, "_compiled", lambda program, *options: programs.append(program) or unrun)
    built, batches = jobs._build(BRICKS, MODELS[name], MODELS[name].weights(), Rule(MODELS[name].rule))
    if not programs:  # An algorithm compiles at its first step.
        built.step(*batches[0])
    assert programs
    for program in programs:
        build_for_gpus(program)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_examples(script, tmp_path):
    write_lit_rows(tmp_path)
    command = [sys.executable, "-m", "tests.cuda.compiling", script, *ARGUMENTS.get(script.name, [])]
    environment = os.environ | {"BRICKS_BACKEND": "c", "PYTHONPATH": str(ROOT)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Built for GPUs." in result.stdout


def test_the_resnet18_example(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    with config.override(backend="numpy"):
        build_for_gpus(import_module("resnet18").load(random_resnet18(tmp_path)).program)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_elementwise_primitive_and_routine(dtype):
    x, i = T.matrix("x", dtype=dtype), T.bmatrix("i")
    special = {"cast", "switch", "and_", "or_", "xor", "random_bits", "derive_key"}
    primitives = [p for p in PRIMITIVES.values() if isinstance(p, Elementwise) and p.name not in special]
    outputs = [p(*[x, x + 1][: 1 + ("{1}" in p.code)]) for p in primitives]
    outputs += [
        i // (i + 1),
        i % (i ^ 3),
        i.max(1),
        (i > 0).any(1),
        T.argsort(x),
        T.argsort(i),
        T.cumsum(x),
        T.cumsum(i),
    ]
    assert len(primitives) > 40
    build_for_gpus(function([x, i], outputs, backend="numpy").program)


@pytest.mark.parametrize("seed", [0, 1, 2, 200, 202, 204])
def test_random_graphs(seed):
    graph = RandomGraph(seed, smooth=bool(seed % 2), steps=4, loops=seed >= 200)
    options = {"updates": graph.updates, "on_unused_input": "ignore", "backend": "numpy"}
    build_for_gpus(function(graph.inputs, graph.outputs, **options).program)


def test_a_failure_shows_the_compilers_log():
    with pytest.raises(CompilerError, match=r'sm_80(.|\n)*"nothing" is undefined'):
        nvrtc.build("__global__ void broken() { nothing(); }", "sm_80")
