"""Batches weighed by the counts in a graph give what the whole dataset gives at once."""

import numpy as np
import pytest

from bricks import function, shared, tensor as T
from bricks.graph.counts import mean_terms

x, mask, weight = T.dmatrix("x"), T.dmatrix("mask"), shared(np.float64(0.3))
rng = np.random.default_rng(0)
DATA = rng.normal(size=(9, 4)), (rng.random((9, 4)) < np.linspace(0.4, 1, 9)[:, None]) * 1.0
masked = (x * mask).sum()


@pytest.mark.parametrize(
    "value",
    [
        x.mean(),
        x.sum(1).mean(),
        x.mean(0),
        x.mean(0).mean(),
        x.mean(0)[1:].sum(),
        x.sum() / x.shape[0] / x.shape[1],
        x.sum() / (x.shape[0] * np.log(2)),
        (1 / x.shape[0].astype("float64")) * x.sum(),
        (x / x.shape[0]).sum(),
        1 - (x > 0).mean().astype("float64").copy("rate"),
        masked / mask.sum(),
        masked / (mask > 0).sum(),
        masked / T.maximum(mask.sum(), 1),
        masked / (mask.sum() + 1e-12),
        masked / (mask.sum() + (x * x).sum()),
        (x * mask).mean() / mask.mean(),
        ((x * mask).sum(1) / (mask.sum(1) + 1)).mean(),
        (x - x.mean(1, keepdims=True)).max(1).mean(),
        -(2 * x.mean() - weight * masked / mask.sum() + weight**2).copy() / 3,
        (T.specify_shape(x, [None, 4]).mean(0) + masked / mask.sum()).sum(),
    ],
    ids=lambda value: "",
)
def test_weighed_batches_add_up_to_the_whole(value):
    def compute(outputs, rows):
        return function([x, mask], outputs, on_unused_input="ignore", backend="numpy")(*(a[rows] for a in DATA))

    total = 0
    for term, count in mean_terms(value):
        batches = [compute([term, 1 if count is None else count], rows) for rows in np.split(np.arange(9), [1, 4])]
        total += sum(mean * n for mean, n in batches) / sum(n for _, n in batches)
    np.testing.assert_allclose(total, compute(value, slice(None)), rtol=1e-6)


@pytest.mark.parametrize(
    "value", [x.sum(), x.max(), T.exp(x.mean()), x.mean() * x.shape[0], x.mean() / x.max(), weight]
)
def test_other_values_have_no_count(value):
    assert mean_terms(value) == [(value, None)]


def test_a_mean_that_centres_the_batch_does_not_count_again():
    (term,) = mean_terms((x - x.mean()).sum(1).mean())
    assert term.count.eval({x: DATA[0]}) == 9


def test_a_deep_sum_of_shared_means_stays_two_terms():
    value = x.mean() + weight
    for _ in range(1500):
        value = value + value
    assert len(mean_terms(value)) == 2
