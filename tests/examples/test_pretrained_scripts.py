"""The two loaders as commands, on folders of made-up weights; and that no example goes without a test."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bricks.serialization import load_parameters, save_parameters
from tests.examples.test_pretrained import random_resnet18
from tests.examples.test_recurrent_examples import EXAMPLES, output_of


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("BRICKS_BACKEND", "numpy")


def test_resnet18_names_the_class_that_its_bias_favours(tmp_path):
    weights = random_resnet18(tmp_path) / "model.safetensors"
    head = {"fc.weight": np.zeros((7, 512)), "fc.bias": np.log([1, 1, 1, 14, 1, 1, 1])}
    save_parameters(load_parameters(weights) | head, weights, dtype="float32")
    settings = {"input_size": [3, 32, 32], "crop_pct": 0.9, "mean": [0.5] * 3, "std": [0.25] * 3}
    config = {"num_classes": 7, "pretrained_cfg": settings, "id2label": {"3": "tabby"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    Image.new("L", (50, 40), 90).save(tmp_path / "grey.png")
    lines = output_of("resnet18.py", tmp_path, "grey.png", "--model", ".", "--labels", ".").splitlines()
    assert len(lines) == 6 and lines[1].split() == ["70.0%", "tabby"]


def write_small_gpt2(folder, letters, dim=16, context=16):
    """One block, under the names that GPT-2's files use, and a token for each letter."""
    random = np.random.default_rng(0)
    tables = {"wte": (len(letters), dim), "wpe": (context, dim)}
    layers = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    state = {f"{name}.weight": random.normal(0, 0.1, shape) for name, shape in tables.items()}
    for name, (rows, columns) in layers.items():
        state[f"h.0.{name}.weight"] = random.normal(0, 0.1, (rows * dim, columns * dim))
        state[f"h.0.{name}.bias"] = np.zeros(columns * dim)
    for name in ("h.0.ln_1", "h.0.ln_2", "ln_f"):
        state |= {f"{name}.weight": np.ones(dim), f"{name}.bias": np.zeros(dim)}
    save_parameters(state, folder / "model.safetensors", dtype="float32")
    sizes = {"vocab_size": len(letters), "n_positions": context, "n_embd": dim, "n_head": 2, "n_layer": 1}
    (folder / "config.json").write_text(json.dumps(sizes | {"resid_pdrop": 0, "layer_norm_epsilon": 1e-5}))
    model = {"type": "BPE", "vocab": {letter: i for i, letter in enumerate(letters)}, "merges": []}
    tokenizer = {"version": "1.0", "added_tokens": [], "model": model, "decoder": {"type": "Fuse"}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def test_gpt2_is_fine_tuned_and_its_saved_weights_write_the_same(tmp_path):
    write_small_gpt2(tmp_path, "abcde")
    (tmp_path / "text.txt").write_text("abcde" * 40)
    writing = ["ab", "--model", ".", "--tokens", "8", "--temperature", "0"]
    tuning = ["--fine-tune", "text.txt", "--steps", "40", "--length", "10", "--rate", "0.02"]
    for arguments in (tuning, ["--weights", "fine_tuned.safetensors"]):
        assert output_of("distilgpt2.py", tmp_path, *writing, *arguments).splitlines()[-1] == "abcdeabcde"


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_every_example_is_named_by_a_test_or_imported_by_another(script):
    tests = "".join(path.read_text("utf-8") for path in Path(__file__).parents[1].glob("*/test_*.py"))
    examples = "".join(path.read_text("utf-8") for path in EXAMPLES.glob("*.py"))
    assert re.search(rf'"{script.stem}(\.py)?"', tests) or f"from {script.stem} import" in examples
