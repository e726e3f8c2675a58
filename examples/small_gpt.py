"""Train a small GPT on the characters of a text file, and print what it writes. The defaults are nanoGPT's for a CPU.

Stop it at any time with Ctrl-C, and continue with `bricks resume small_gpt.bricks`.
"""

import argparse
from pathlib import Path

from gpt import GPT, train, write

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path, help="a UTF-8 text file, whose last tenth is held out")
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--layers", type=int, default=4)
parser.add_argument("--heads", type=int, default=4)
parser.add_argument("--dim", type=int, default=128)
parser.add_argument("--context", type=int, default=64)
parser.add_argument("--batch-size", type=int, default=12)
parser.add_argument("--rate", type=float, default=1e-3)
parser.add_argument("--dropout", type=float, default=0)
parser.add_argument("--checkpoint", default="small_gpt.bricks")
options = parser.parse_args()

text = options.text.read_text(encoding="utf-8-sig")
alphabet = sorted(set(text))
code_of = {character: code for code, character in enumerate(alphabet)}
codes = [code_of[character] for character in text]

gpt = GPT(len(alphabet), options.context, options.dim, options.heads, options.layers, options.dropout, use_bias=False)
gpt.initialize()
loss = train(gpt, codes, options.context, options.batch_size, options.steps, options.rate, options.checkpoint)

print("".join(alphabet[code] for code in write(gpt, codes[:1], 500, temperature=0.8)))
print(f"Validation loss: {loss:.3f} nats per character")
