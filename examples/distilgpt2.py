"""Load distilgpt2, or another GPT-2, fine-tune it on a text file if one is given, and continue a prompt."""

import argparse
import re
from pathlib import Path

import numpy as np
from gpt import GPT, train, write
from pretrained import model_config, model_file

from bricks import Model, tensor as T
from bricks.serialization import load_parameters, save_parameters

LAYERS = {
    "wte": "tokens",
    "wpe": "positions",
    "ln_f": "norm",
    "ln_1": "attention_norm",
    "attn.c_attn": "attention/joined",
    "attn.c_proj": "attention/output",
    "ln_2": "mlp_norm",
    "mlp.c_fc": "mlp/linear_0",
    "mlp.c_proj": "mlp/linear_1",
}


def our_name(name):
    """From "transformer.h.0.ln_1.weight" to "/gpt/block_0/attention_norm.scale". Unknown names stay as they are."""
    match = re.fullmatch(r"(?:transformer\.)?(?:h\.(\d+)\.)?(.+)\.(weight|bias)", name)
    if not match or match[2] not in LAYERS:
        return name
    block, layer, kind = match.groups()
    names = ("scale", "shift") if layer.startswith("ln_") else ("W", "b")
    return f"/gpt/{f'block_{block}/' if block else ''}{LAYERS[layer]}.{names[kind == 'bias']}"


def is_redundant(name):
    """Some files also hold the causal mask, or the tokens' table a second time."""
    return name.endswith((".attn.bias", ".attn.masked_bias")) or name == "lm_head.weight"


def load(model):
    config = model_config(model)
    expected = {"model_type": "gpt2", "activation_function": "gelu_new", "tie_word_embeddings": True}
    expected |= {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}
    if other := {key: config[key] for key, value in expected.items() if config.get(key, value) != value}:
        raise SystemExit(f"{model} is not a plain GPT-2: it has {other}.")
    keys = ["vocab_size", "n_positions", "n_embd", "n_head", "n_layer", "resid_pdrop", "layer_norm_epsilon"]
    gpt = GPT(*(config[key] for key in keys))
    values = load_parameters(model_file(model, "model.safetensors"), rename=our_name, exclude=is_redundant)
    for path in [path for path in values if "/joined." in path]:
        parts = zip(("query", "key", "value"), np.split(values.pop(path), 3, axis=-1), strict=True)
        values |= {path.replace("joined", name): part for name, part in parts}
    as_model(gpt).set_parameter_values(values)
    return gpt


def as_model(gpt):
    return Model(gpt.apply(T.lmatrix("tokens")))


def main():
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The meaning of life is")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--weights", help="weights that --output saved, to use in place of the model's")
    parser.add_argument("--tokens", type=int, default=40, help="how many to write")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 always takes the likeliest")
    parser.add_argument("--fine-tune", type=Path, metavar="TEXT", help="a UTF-8 file, whose last tenth is held out")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--rate", type=float, default=1e-4)
    parser.add_argument("--checkpoint", default="distilgpt2.bricks")
    parser.add_argument("--output", default="fine_tuned.safetensors")
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(model_file(options.model, "tokenizer.json"))).compile()
    prompt = tokenizer.encode(options.prompt).ids
    if not prompt:
        parser.error("The prompt is empty.")
    gpt = load(options.model)
    if options.weights:
        as_model(gpt).set_parameter_values(load_parameters(options.weights))
    if options.fine_tune:
        codes = tokenizer.encode(options.fine_tune.read_text(encoding="utf-8-sig")).ids
        loss = train(gpt, codes, options.length, options.batch_size, options.steps, options.rate, options.checkpoint)
        save_parameters(as_model(gpt), options.output)
        print(f"Validation loss: {loss:.3f} nats per token. The weights are in {options.output}.")
    print(tokenizer.decode([*prompt, *write(gpt, prompt, options.tokens, options.temperature)]))


if __name__ == "__main__":
    main()
