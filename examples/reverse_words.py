"""Train an attention model to write words backwards, and decode unseen ones by beam search.

Stop it at any time with Ctrl-C, and continue with `bricks resume reverse_words.bricks`.
"""

import argparse
import random
import string

import numpy as np

from bricks import MainLoop, Model, tensor as T
from bricks.algorithms import Adam, GradientDescent
from bricks.data import DataStream, IndexableDataset, Mapping, ShuffledScheme
from bricks.extensions import (
    Checkpoint,
    FinishAfter,
    Printing,
    ProgressBar,
    SharedVariableModifier,
    TrainingDataMonitoring,
)
from bricks.nn import (
    BeamSearch,
    Bidirectional,
    GatedRecurrent,
    LookupFeedback,
    LookupTable,
    Readout,
    RecurrentLayer,
    SequenceContentAttention,
    SequenceGenerator,
    SoftmaxEmitter,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--batches", type=int, default=1500)
parser.add_argument("--test-words", type=int, default=1000)
parser.add_argument("--dim", type=int, default=64)
parser.add_argument("--checkpoint", default="reverse_words.bricks")
options = parser.parse_args()

ALPHABET = "." + string.ascii_lowercase  # The full stop ends a word.
rng = random.Random(0)


def random_words(count):
    return ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 12))) for _ in range(count)]


def encode(words):
    """Tokens and their mask, both (time, batch)."""
    width = max(map(len, words)) + 1
    tokens = np.array([[ALPHABET.index(letter) for letter in word.ljust(width, ".")] for word in words]).T
    return tokens, np.arange(width)[:, None] <= [len(word) for word in words]


test_words = random_words(options.test_words)
train_words = sorted(set(random_words(100_000)) - set(test_words))
stream = DataStream(IndexableDataset({"word": train_words}), iteration_scheme=ShuffledScheme(len(train_words), 32))
stream = Mapping(
    stream,
    lambda batch: (*encode(batch[0]), encode([word[::-1] for word in batch[0]])[0]),
    add_sources=("source", "mask", "target"),
)

dim, tokens = options.dim, len(ALPHABET)
encoder = Bidirectional(RecurrentLayer(GatedRecurrent(dim), input_dim=tokens, prototype=LookupTable()))
attention = SequenceContentAttention(state_names=["states"], attended_dim=2 * dim, match_dim=dim)
readout = Readout(
    SoftmaxEmitter(), LookupFeedback(tokens, dim), source_names=["states", "weighted_averages"], readout_dim=tokens
)
generator = SequenceGenerator(readout, GatedRecurrent(dim), attention)
encoder.initialize()
generator.initialize()

source, mask, target = T.lmatrix("source"), T.matrix("mask"), T.lmatrix("target")
contexts = {"attended": encoder.apply(source, mask), "attended_mask": mask}
cost = generator.cost(target, mask, **contexts).copy("cost")

adam = Adam(0.005)
MainLoop(
    GradientDescent(cost=cost, step_rule=adam, on_unused_sources="ignore"),
    stream,
    model=Model(cost),
    extensions=[
        FinishAfter(after_n_batches=options.batches),
        SharedVariableModifier(adam.learning_rate, lambda done: 0.005 * (1 - done / options.batches)),
        TrainingDataMonitoring([cost], prefix="train", every_n_batches=500),
        ProgressBar(),
        Printing(every_n_batches=500, after_epoch=False, after_training=False),
        Checkpoint(options.checkpoint),
    ],
).run()

search = BeamSearch(generator.generate(n_steps=1, batch_size=source.shape[1], as_dict=True, **contexts)["outputs"])


def reverse(word, beam_size=5):
    hypotheses, _ = search.search(dict(zip([source, mask], encode([word] * beam_size), strict=True)), 0, max_length=20)
    return "".join(ALPHABET[token] for token in hypotheses[0])


for word in test_words[:5]:
    print(f"{word} -> {reverse(word)}")
right = sum(reverse(word) == word[::-1] + "." for word in test_words)
print(f"Unseen words exactly right: {right / len(test_words):.1%}")
