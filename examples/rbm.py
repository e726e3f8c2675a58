"""Train a restricted Boltzmann machine on binarised 8 × 8 digits, and draw its filters and its persistent chains.

It uses persistent contrastive divergence (Tieleman, 2008). With at most 20 hidden units, the exact log-likelihood is
found by summing over all their states.
"""

import argparse

import numpy as np
from digit_grids import digits, save_grids

from bricks import MainLoop, Model, RandomStreams, scan, shared, tensor as T
from bricks.algorithms import CostTerm, GradientDescent, Momentum, SumOfCosts, schedules, weight_decay
from bricks.core import Initializable, application, shared_floatx_zeros
from bricks.data import DataStream, IndexableDataset, ShuffledScheme
from bricks.extensions import Checkpoint, FinishAfter, Printing, TrainingDataMonitoring
from bricks.graph import BIAS, WEIGHT, add_role

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=200)
parser.add_argument("--hidden", type=int, default=16)
parser.add_argument("--gibbs-steps", type=int, default=5)
parser.add_argument("--checkpoint", default="rbm.bricks")
parser.add_argument("--picture", default="rbm.png")
options = parser.parse_args()
random = RandomStreams(0)


class RBM(Initializable):
    def __init__(self, visible_dim, hidden_dim, **kwargs):
        super().__init__(**kwargs)
        self.visible_dim, self.hidden_dim = visible_dim, hidden_dim

    def _allocate(self):
        self.W = shared_floatx_zeros((self.visible_dim, self.hidden_dim), "W")
        self.visible_bias = shared_floatx_zeros(self.visible_dim, "visible_bias")
        self.hidden_bias = shared_floatx_zeros(self.hidden_dim, "hidden_bias")
        self.parameters = [self.W, self.visible_bias, self.hidden_bias]
        for parameter, role in zip(self.parameters, [WEIGHT, BIAS, BIAS], strict=True):
            add_role(parameter, role)

    def _initialize(self):
        self.W.set_value(self.rng.normal(0, 0.01, self.W.dims))

    @application
    def free_energy(self, visible):
        return -(visible @ self.visible_bias) - T.softplus(visible @ self.W + self.hidden_bias).sum(axis=1)

    @application
    def gibbs_step(self, visible):
        hidden = random.binomial(p=T.sigmoid(visible @ self.W + self.hidden_bias), dtype=visible.dtype)
        return random.binomial(p=T.sigmoid(hidden @ self.W.T + self.visible_bias), dtype=visible.dtype)


train, test = ((images > 0.5).astype("float32") for images in digits())
stream = DataStream(IndexableDataset({"images": train}), ShuffledScheme(len(train), 64))
rbm = RBM(64, options.hidden, seed=0)
rbm.initialize()

# The chains go on from where the last step left them. The gradient treats their new states as data.
chains = shared(train[:64], "chains")
states, _ = scan(rbm.gibbs_step, outputs_info=[chains], n_steps=options.gibbs_steps)
fantasies = T.stop_gradient(states[-1])
gap = rbm.free_energy(T.matrix("images")).mean() - rbm.free_energy(fantasies).mean()
cost = SumOfCosts([CostTerm(gap, name="free_energy_gap", updates={chains: fantasies}), (1e-4, weight_decay(gap))])

rate = schedules.linear(0.02, 0, options.epochs * len(train) / 64)
MainLoop(
    GradientDescent(cost, step_rule=Momentum(rate, 0.9)),
    stream,
    model=Model(cost.total),
    extensions=[
        FinishAfter(after_n_epochs=options.epochs),
        TrainingDataMonitoring(cost.channels, prefix="train"),
        Printing(after_epoch=False, every_n_epochs=50),
        Checkpoint(options.checkpoint),
    ],
).run()

weights, visible_bias, hidden_bias = (parameter.get_value().astype("float64") for parameter in rbm.parameters)
if options.hidden <= 20:
    hidden = np.arange(2**options.hidden)[:, None] >> np.arange(options.hidden) & 1
    log_partition = np.logaddexp.reduce(
        hidden @ hidden_bias + np.logaddexp(0, hidden @ weights.T + visible_bias).sum(1)
    )
    exact = (test @ visible_bias + np.logaddexp(0, test @ weights + hidden_bias).sum(1)).mean() - log_partition
    # No model of independent pixels does better than the one that is fitted to the test images themselves.
    on = test.mean(axis=0, dtype="float64")
    independent = np.log(np.where(test, on, 1 - on)).sum(axis=1).mean()
    print(f"Held-out log-likelihood: {exact:.2f}; best independent pixels: {independent:.2f}")
save_grids(options.picture, {"Filters": weights.T, "Chains": chains.get_value()})
