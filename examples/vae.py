"""Train a variational autoencoder (Kingma and Welling, 2014) on 8 × 8 digits, and draw reconstructions and samples."""

import argparse

from digit_grids import digits, save_grids

from bricks import MainLoop, Model, RandomStreams, function, tensor as T
from bricks.algorithms import Adam, GradientDescent, SumOfCosts, schedules
from bricks.data import DataStream, IndexableDataset, SequentialScheme, ShuffledScheme
from bricks.extensions import (
    Checkpoint,
    DataStreamMonitoring,
    EarlyStopping,
    FinishAfter,
    ParameterAveraging,
    Printing,
    TrainingDataMonitoring,
)
from bricks.nn import MLP, Logistic, Rectifier
from bricks.serialization import load_parameters

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=200)
parser.add_argument("--latent", type=int, default=8)
parser.add_argument("--checkpoint", default="vae.bricks")
parser.add_argument("--best", default="vae-best.bricks")
parser.add_argument("--picture", default="vae.png")
options = parser.parse_args()

train, valid = digits()
train_stream = DataStream(IndexableDataset({"images": train}), ShuffledScheme(len(train), 64))
valid_stream = DataStream(IndexableDataset({"images": valid}), SequentialScheme(len(valid), 256))

encoder = MLP([Rectifier(), None], [64, 128, 2 * options.latent], name="encoder", seed=0)
decoder = MLP([Rectifier(), Logistic()], [options.latent, 128, 64], name="decoder", seed=1)
encoder.initialize()
decoder.initialize()

x, random = T.matrix("images"), RandomStreams(0)
code = encoder.apply(x)
mean, log_variance = code[:, : options.latent], code[:, options.latent :]
reconstruction = decoder.apply(mean + T.exp(log_variance / 2) * random.normal(mean.shape))
error = T.binary_crossentropy(reconstruction, x).sum(axis=1).mean().copy("reconstruction")
divergence = ((T.sqr(mean) + T.exp(log_variance) - log_variance - 1).sum(axis=1).mean() / 2).copy("divergence")
bound = (error + divergence).copy("negative_elbo")
# Bringing the divergence in slowly keeps more of the latent units in use.
cost = SumOfCosts([error, (schedules.warm_up(1, steps=500), divergence)])

model = Model(bound)
averaging = ParameterAveraging(model, decay=0.99)
loop = MainLoop(
    GradientDescent(cost, step_rule=Adam()),
    train_stream,
    model=model,
    extensions=[
        FinishAfter(after_n_epochs=options.epochs),
        averaging,
        TrainingDataMonitoring(cost.channels, prefix="train"),
        DataStreamMonitoring([bound], valid_stream, prefix="valid", averaging=averaging),
        EarlyStopping("valid_negative_elbo", checkpoint_filename=options.best, epochs=30, averaging=averaging),
        Printing(after_epoch=False, every_n_epochs=50),
        Checkpoint(options.checkpoint),
    ],
)
loop.run()

model.set_parameter_values(load_parameters(options.best))
print(f"Best held-out negative ELBO: {loop.status['best_valid_negative_elbo']:.2f} nats")
reconstructions, samples = function([x], [reconstruction, decoder.apply(random.normal(mean.shape))])(valid[:64])
save_grids(options.picture, {"Data": valid[:64], "Reconstructions": reconstructions, "Samples": samples})
