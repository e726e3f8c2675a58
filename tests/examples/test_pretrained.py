"""The two loaders, against PyTorch.

With BRICKS_TEST_HUB=1 they also run on the real weights, which are downloaded. Otherwise the weights are random.
"""

import json
import os
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from bricks import config, function, tensor as T
from bricks.serialization import load_parameters, save_parameters

FROM_HUB = pytest.mark.skipif(not os.environ.get("BRICKS_TEST_HUB"), reason="set BRICKS_TEST_HUB=1 to download weights")


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return import_module


def resnet18_in_torch(torch, state, images):
    F, p = torch.nn.functional, {name: torch.tensor(value) for name, value in state.items()}

    def unit(x, conv, norm, step):
        filters = p[f"{conv}.weight"]
        statistics = (p[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, filters, None, step, filters.shape[-1] // 2), *statistics)

    h = F.max_pool2d(unit(torch.tensor(images), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for name in (f"layer{stage}.{i}" for stage in (1, 2, 3, 4) for i in (0, 1)):
        step = 2 if f"{name}.downsample.0.weight" in p else 1
        branch = unit(unit(h, f"{name}.conv1", f"{name}.bn1", step).relu(), f"{name}.conv2", f"{name}.bn2", 1)
        h = (branch + (unit(h, f"{name}.downsample.0", f"{name}.downsample.1", 2) if step == 2 else h)).relu()
    return F.linear(h.mean((2, 3)), p["fc.weight"], p["fc.bias"]).numpy()


def random_resnet18(folder):
    random = np.random.default_rng(0)
    units, inputs = [("conv1", "bn1", (64, 3, 7, 7))], 64
    for name, width in ((f"layer{stage + 1}.{i}", 64 << stage) for stage in range(4) for i in (0, 1)):
        units += [(f"{name}.conv{i}", f"{name}.bn{i}", (width, n, 3, 3)) for i, n in ((1, inputs), (2, width))]
        units += [(f"{name}.downsample.0", f"{name}.downsample.1", (width, inputs, 1, 1))] * (inputs != width)
        inputs = width
    state = {"fc.weight": random.normal(0, 0.05, (7, 512)), "fc.bias": random.normal(size=7)}
    for conv, norm, shape in units:
        state[f"{conv}.weight"] = random.standard_normal(shape, "float32") / np.prod(shape[1:], dtype="float32") ** 0.5
        for name in ("running_mean", "running_var", "weight", "bias"):
            state[f"{norm}.{name}"] = random.uniform(0.5, 1, shape[0])
    save_parameters(state, folder / "model.safetensors", dtype="float32")
    (folder / "config.json").write_text(json.dumps({"num_classes": 7}))
    return folder


@pytest.mark.parametrize("model", [None, pytest.param("timm/resnet18.a1_in1k", marks=FROM_HUB)])
def test_resnet18_gives_pytorchs_logits(model, example, tmp_path):
    torch = pytest.importorskip("torch")
    with config.override(backend="c" if model else "numpy"):
        classify = example("resnet18").load(folder := model or random_resnet18(tmp_path))
    state = load_parameters(example("pretrained").model_file(folder, "model.safetensors"))
    for shape in [(1, 3, 45, 38), *[(2, 3, 224, 224)] * bool(model)]:
        images = np.random.default_rng(0).standard_normal(shape, "float32")
        np.testing.assert_allclose(classify(images), resnet18_in_torch(torch, state, images), 0, 1e-3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("model", [None, pytest.param("distilbert/distilgpt2", marks=FROM_HUB)])
def test_gpt2_gives_the_logits_and_the_greedy_text_of_transformers(model, example, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    if model is None:
        torch.manual_seed(0)
        sizes = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=2, n_head=2, initializer_range=0.3)
        transformers.GPT2LMHeadModel(sizes).save_pretrained(tmp_path)
    theirs = transformers.GPT2LMHeadModel.from_pretrained(model or tmp_path).eval()
    gpt, tokens = example("distilgpt2").load(model or tmp_path), T.lmatrix("tokens")
    codes = np.random.default_rng(0).integers(theirs.config.vocab_size, size=(2, 37))
    with config.override(backend="c" if model else "numpy"), torch.no_grad():
        logits = function([tokens], gpt.apply(tokens))(codes.T).swapaxes(0, 1)
        np.testing.assert_allclose(logits, theirs(torch.tensor(codes)).logits.numpy(), 0, 1e-3)
        text = codes[0].tolist()
        for _ in range(8):
            text.append(int(theirs(torch.tensor([text])).logits[0, -1].argmax()))
        assert example("gpt").write(gpt, codes[0], 8, temperature=0) == text[-8:]
