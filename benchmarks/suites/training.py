"""Training algorithms beyond one cost and one rule, and the price of monitoring."""

from ..cases import Case, steps
from ..generative_models import GAN, RBM, VAE
from ..monitoring_jobs import monitoring_overhead
from ..targets import faster, within
from .feedforward import MLP_SMALL

CASES = [
    *steps("gan", GAN("adam"), faster(2)),
    *steps("rbm", RBM("sgd"), faster(2)),
    *steps("vae", VAE("adam"), faster(2)),
    Case("monitoring-overhead", monitoring_overhead, MLP_SMALL, within(0.1, "mlp-small"), unit="µs"),
]
