"""Train a GAN on a ring of 8 Gaussians, with k discriminator steps for each generator step, and draw its samples.

Goodfellow et al., "Generative adversarial nets", 2014. The gradient penalty is that of Roth et al., "Stabilizing
training of generative adversarial networks through regularization", 2017.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

from bricks import MainLoop, Model, RandomStreams, function, grad, tensor as T
from bricks.algorithms import Adam, Alternate, GradientDescent, Player, SumOfCosts, schedules
from bricks.data import DataStream, IndexableDataset, SequentialScheme, ShuffledScheme
from bricks.extensions import Checkpoint, DataStreamMonitoring, FinishAfter, Printing, TrainingDataMonitoring
from bricks.nn import MLP, Rectifier

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=60)
parser.add_argument("-k", type=int, default=2, help="discriminator steps for each generator step")
parser.add_argument("--penalty", type=float, default=0.05, help="weight of the gradient penalty; 0 for a plain GAN")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--checkpoint", default="gan.bricks")
parser.add_argument("--picture", default="gan.png")
options = parser.parse_args()

SIGMA, NOISE, BATCH, BATCHES = 0.05, 8, 128, 200
angles = np.arange(8) * np.pi / 4
modes = 2 * np.stack([np.cos(angles), np.sin(angles)], axis=1)
numbers = np.random.default_rng(options.seed)


def ring(count):
    return (modes[numbers.integers(8, size=count)] + numbers.normal(0, SIGMA, (count, 2))).astype("float32")


train, valid = ring(BATCH * BATCHES), ring(1000)
train_stream = DataStream(IndexableDataset({"points": train}), ShuffledScheme(len(train), BATCH))
valid_stream = DataStream(IndexableDataset({"points": valid}), SequentialScheme(len(valid), 500))

generator = MLP([Rectifier(), Rectifier(), None], [NOISE, 64, 64, 2], name="generator", seed=2 * options.seed)
discriminator = MLP([Rectifier(), Rectifier(), None], [2, 64, 64, 1], name="discriminator", seed=2 * options.seed + 1)
generator.initialize()
discriminator.initialize()
random = RandomStreams(options.seed)


def sample(count):
    return generator.apply(random.normal((count, NOISE)))


# The discriminator gives the logit of "real".
x = T.matrix("points")
fake = sample(x.shape[0])
on_data, on_samples = discriminator.apply(x), discriminator.apply(fake)
slopes = grad(on_data.sum() + on_samples.sum(), [x, fake])
discriminator_cost = SumOfCosts(
    [
        (T.softplus(-on_data).mean() + T.softplus(on_samples).mean()).copy("discrimination"),
        (options.penalty, sum(T.sqr(slope).sum(axis=1).mean() for slope in slopes).copy("gradient_penalty")),
    ],
    name="discriminator_cost",
)
generator_cost = T.softplus(-on_samples).mean().copy("generator_cost")
accuracies = [(on_data > 0).mean().copy("accuracy_on_data"), (on_samples < 0).mean().copy("accuracy_on_samples")]

# The log-likelihood of the data under Gaussians that are centred on 2,000 samples.
distances = T.sqr(x[:, None] - sample(2000)[None]).sum(axis=2)
parzen = T.logsumexp(-distances / (2 * SIGMA**2), axis=1).mean() - float(np.log(2000 * 2 * np.pi * SIGMA**2))


def descent(cost, brick, updates):
    parameters = [parameter for inner in brick.walk() for parameter in inner.parameters]
    return GradientDescent(cost, parameters, Adam(schedules.cosine(2e-3, updates), beta1=0.5))


# Each of the discriminator's turns is an iteration with a batch of its own. The generator moves after the last.
iterations = options.epochs * BATCHES
algorithm = Alternate(
    [
        Player(descent(discriminator_cost, discriminator, iterations), times=options.k, fresh_batch=True),
        Player(descent(generator_cost, generator, iterations / options.k)),
    ]
)
MainLoop(
    algorithm,
    train_stream,
    model=Model(generator_cost),
    extensions=[
        FinishAfter(after_n_epochs=options.epochs),
        TrainingDataMonitoring([*discriminator_cost.channels, generator_cost, *accuracies], prefix="train"),
        DataStreamMonitoring(
            [parzen.copy("parzen_log_likelihood")], valid_stream, prefix="valid", after_epoch=False, every_n_epochs=20
        ),
        Printing(after_epoch=False, every_n_epochs=20),
        Checkpoint(options.checkpoint),
    ],
).run()

samples = function([], sample(10_000))()
shares = (np.linalg.norm(samples[:, None] - modes, axis=2) < 3 * SIGMA).mean(axis=0)
print(f"Samples within 3σ of each mode: {' '.join(f'{share:.1%}' for share in shares)}; in all: {shares.sum():.1%}")

figure = Figure(figsize=(6, 6), layout="tight")
axes = figure.subplots(subplot_kw={"aspect": "equal"})
axes.scatter(*samples[:2000].T, s=3, label="samples")
axes.scatter(*valid.T, s=3, alpha=0.3, label="data")
axes.legend(loc="center")
figure.savefig(options.picture)
print(f"Wrote {options.picture}")
