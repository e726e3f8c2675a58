"""A GPT, with how to train it and write with it. `small_gpt.py` and `distilgpt2.py` are the scripts that use it."""

import numpy as np

from bricks import MainLoop, Model, function, nn, tensor as T
from bricks.algorithms import AdamW, CompositeRule, GradientDescent, StepClipping, schedules
from bricks.core import Initializable, IsotropicGaussian, application
from bricks.data import DataStream, IndexableDataset, SequentialScheme, ShuffledScheme
from bricks.extensions import (
    Checkpoint,
    DatasetEvaluator,
    DataStreamMonitoring,
    FinishAfter,
    Printing,
    ProgressBar,
    TrainingDataMonitoring,
)
from bricks.graph import WEIGHT


class GPT(Initializable):
    """GPT-2's architecture: learned positions, causal blocks, and a readout that is tied to the tokens' table."""

    def __init__(self, symbols, context, dim, heads, layers, dropout=0, epsilon=1e-5, **kwargs):
        super().__init__(weights_init=IsotropicGaussian(0.02), **kwargs)
        self.context = context
        self.tokens = nn.LookupTable(symbols, dim, name="tokens")
        self.positions = nn.LookupTable(context, dim, name="positions")
        self.dropout, self.norm = nn.Dropout(dropout), nn.LayerNormalization(dim, epsilon, name="norm")
        options = {"causal": True, "dropout": dropout, "normalization": nn.LayerNormalization(epsilon=epsilon)}
        self.blocks = [
            nn.TransformerBlock(dim, heads, activation=nn.GELU(approximate=True), name=f"block_{i}", **options)
            for i in range(layers)
        ]
        for block in self.blocks:  # What is added to the stream starts smaller, the more of it there is.
            for linear in (block.attention.output, block.mlp.linear_transformations[-1]):
                linear.weights_init = IsotropicGaussian(0.02 / (2 * layers) ** 0.5)
        self.children += [self.tokens, self.positions, self.dropout, *self.blocks, self.norm]

    def _push_allocation_config(self):
        for child in (*self.blocks, self.norm):
            self.push_use_bias(child)

    @application(outputs=["logits"])
    def apply(self, tokens, cache=None):
        """The logits of what follows each of the (time, batch) tokens or, with a cache, only the last."""
        times = T.arange(tokens.shape[0]) + (0 if cache is None else cache.length)
        h = self.dropout.apply(self.tokens.apply(tokens) + self.positions.apply(times)[:, None])
        for block in self.blocks:
            h = block.apply(h, cache=cache)
        return self.norm.apply(h if cache is None else h[-1]) @ self.tokens.W.T


def write(gpt, prompt, count, temperature=1.0, top_k=40, seed=0):
    """The tokens that follow a prompt, drawn one at a time. Temperature 0 takes the likeliest."""
    tokens, cache = T.lvector("tokens"), nn.KeyValueCache(gpt.context)
    feed = function([tokens], gpt.apply(tokens[:, None], cache=cache)[0])
    text, unseen, random = list(prompt), list(prompt), np.random.default_rng(seed)
    for _ in range(count):
        if len(cache) + len(unseen) > gpt.context:  # The positions have run out, so start again from recent tokens.
            cache.reset()
            unseen = text[-max(gpt.context // 2, 1) :]
        logits = feed(unseen)
        likeliest = np.argsort(logits)[-top_k:]
        unseen = [int(likeliest[np.argmax(logits[likeliest] + temperature * random.gumbel(size=len(likeliest)))])]
        text += unseen
    return text[len(prompt) :]


def train(gpt, codes, length, batch_size, steps, rate, checkpoint):
    """Train on random windows of the first nine tenths of the codes, and return the loss on all of the last."""
    cut = len(codes) * 9 // 10
    if len(codes) - cut <= length:
        raise SystemExit(f"The text has {len(codes)} tokens, but this context needs {10 * (length + 1)} or more.")

    def stream(part, step, scheme):
        windows = np.lib.stride_tricks.sliding_window_view(np.array(part), length + 1)[::step]
        return DataStream(IndexableDataset({"windows": windows}), iteration_scheme=scheme(len(windows), batch_size))

    windows = T.lmatrix("windows", shape=(None, length + 1)).T
    loss = nn.Softmax().categorical_cross_entropy(windows[1:], gpt.apply(windows[:-1])).mean().copy("loss")
    schedule = schedules.warm_up(schedules.cosine(rate, steps, end=rate / 10), max(steps // 20, 1))
    rule = CompositeRule([StepClipping(1.0), AdamW(schedule, beta2=0.99, weight_decay=0.1, decayed_roles=[WEIGHT])])
    held_out, every = stream(codes[cut:], length, SequentialScheme), max(steps // 4, 1)
    MainLoop(
        GradientDescent(cost=loss, step_rule=rule),
        stream(codes[:cut], 1, ShuffledScheme),
        model=Model(loss),
        extensions=[
            FinishAfter(after_n_batches=steps),
            TrainingDataMonitoring([loss], prefix="train", after_epoch=False, every_n_batches=every),
            DataStreamMonitoring([loss], held_out, prefix="valid", after_epoch=False, every_n_batches=every),
            ProgressBar(),
            Printing(after_epoch=False, after_training=False, every_n_batches=every),
            Checkpoint(checkpoint, after_epoch=False, every_n_batches=every),
        ],
    ).run()
    return DatasetEvaluator([loss]).evaluate(held_out)["loss"]
