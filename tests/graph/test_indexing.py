import itertools

import numpy as np
import pytest

from bricks import function, tensor as T
from bricks.graph import RangeError
from bricks.graph.sizes import as_symbol, value_of
from tests.graph.comparisons import assert_matches_numpy, assert_same, normal, variable_for


class RandomKey:
    """A valid index for an array of this shape, as NumPy data and with some of its parts symbolic."""

    def __init__(self, rng, shape):
        self.rng, self.fed = rng, {}
        self.index_shape = tuple(rng.integers(1, 4, rng.integers(1, 3)))
        kinds = ["slice", "slice", "integer", "mask" if rng.random() < 0.2 else "array"]
        pairs = []
        for length in shape:
            kind = rng.choice(kinds) if length else "slice"
            kinds = kinds[:3] if kind == "mask" else kinds
            pairs.append(getattr(self, kind)(length))
        first, last = sorted(rng.integers(0, len(shape) + 1, 2))
        if rng.random() < 0.5:
            pairs[first:last] = [(..., ...)]
        elif rng.random() < 0.5:
            del pairs[last:]
        for _ in range(rng.integers(3)):
            pairs.insert(rng.integers(len(pairs) + 1), (None, None))
        self.concrete, self.symbolic = (tuple(pair[side] for pair in pairs) for side in (0, 1))

    def either(self, value):
        if self.rng.random() < 0.5:
            return value, value
        variable = variable_for(value)
        self.fed[variable] = value
        return value, variable

    def integer(self, length):
        return self.either(int(self.rng.integers(-length, length)))

    def array(self, length):
        shape = self.index_shape[self.rng.integers(len(self.index_shape)) :]
        return self.either(self.rng.integers(-length, length, shape).astype(self.rng.choice(["int32", "int64"])))

    def mask(self, length):
        return self.either(self.rng.random(length) < 0.6)

    def slice(self, length):
        bounds = [self.either(int(n)) if self.rng.random() < 0.5 else (None, None) for n in self.rng.integers(-6, 7, 2)]
        step = [None, None, 1, 2, 3, -1, -2][self.rng.integers(7)]
        return tuple(slice(bounds[0][side], bounds[1][side], step) for side in (0, 1))


def check_random_keys(seed, count):
    rng = np.random.default_rng(seed)
    fed, checks = {}, []
    for _ in range(count):
        array = rng.standard_normal(rng.choice(6, rng.integers(1, 5), p=[0.04, 0.16, 0.2, 0.2, 0.2, 0.2]))
        x, key = variable_for(array, literal=rng.random() < 0.3), RandomKey(rng, array.shape)
        part = array[key.concrete]
        values = rng.standard_normal(part.shape[rng.integers(part.ndim + 1) :])
        y, written, added = variable_for(values), array.copy(), array.copy()
        # Through flat positions, so that NumPy too writes repeated places in order.
        places = np.arange(array.size).reshape(array.shape)[key.concrete].ravel()
        written.reshape(-1)[places] = np.broadcast_to(values, part.shape).ravel()
        np.add.at(added.reshape(-1), places, np.broadcast_to(values, part.shape).ravel())
        fed |= {x: array, y: values} | key.fed
        ours = [x[key.symbolic], T.set_subtensor(x[key.symbolic], y), T.inc_subtensor(x[key.symbolic], y)]
        checks += zip(ours, [part, written, added], [f"{array.shape}[{key.symbolic}] {key.fed}"] * 3, strict=True)
    results = function(fed, [check[0] for check in checks], on_unused_input="ignore")(*fed.values())
    for found, (_, expected, label) in zip(results, checks, strict=True):
        assert_same(found, expected, label)


def test_random_keys_read_and_write_as_in_numpy(backend):
    for seed in range(25 if backend == "numpy" else 1):
        check_random_keys(seed, count=8)


BOUNDS = [None, *range(-5, 6)]


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_the_inferred_size_of_every_slice_is_pythons(step):
    x = T.vector("x")
    for start, stop in itertools.product(BOUNDS, BOUNDS):
        (size,) = x[start:stop:step].dims
        for length in range(7):
            assert value_of(size, {as_symbol(x.dims[0]): length}) == len(range(length)[start:stop:step])


def test_slices_with_symbolic_bounds_have_pythons_sizes_and_elements(backend):
    def slices(x, a, b):
        return [x[key] for step in (1, 2, -1, -3) for key in (slice(a, b, step), slice(a, None, step))] + [
            x[:b],
            x[:b:-2],
            x[a:][:b][1:],
            x[x.shape[0] // 2 : x.shape[0] - 4],
        ]

    x, a, b = T.lvector("x"), T.lscalar("a"), T.iscalar("b")
    parts = slices(x, a, b)
    compiled = function([x, a, b], [*parts, T.stack([part.shape[0] for part in parts])])
    for length, start, stop in itertools.product([0, 1, 3, 4], BOUNDS[1:], BOUNDS[1:]):
        expected = [part.tolist() for part in slices(np.arange(length), start, stop)]
        found = [part.tolist() for part in compiled(np.arange(length), start, stop)]
        assert found == [*expected, list(map(len, expected))], (length, start, stop)


def test_common_idioms_match_numpy(backend):
    cases = [
        lambda m, x, i: x[m.arange(x.shape[0]), i],
        lambda x, i: x[:, i[:, None]],
        lambda x: x[x > 0],
        lambda x: x[(x > -1) * (x < 1)],
        lambda x: x[x[:, 0] > 0, 1:],
        lambda x: x[..., None][x > 0, 0],
        lambda x: x[(x > 0).nonzero()],
        lambda x: x[:, []],
        lambda x: x[:, (0, -1)],
        lambda x: x[:, range(2)],
        lambda x: x[:, np.uint8(1)],
        lambda x: x[1:][::-1][:, -1],
        lambda x, i: x.take(i, axis=-1),
        lambda x, i: x.take(i),
        lambda m, x, i: m.take_along_axis(x, i[:, None], 1),
        lambda m, x, i: m.take_along_axis(x.sum(0)[None], i[:, None], 1),
    ]
    data = {"x": normal(3, 4), "i": np.array([3, -4, 1])}
    assert_matches_numpy(cases, data, {name: array[:0] for name, array in data.items()})


def test_an_index_out_of_range_is_an_error_for_reading_and_writing(backend):
    x, i = T.matrix("x"), T.lvector("i")
    for output in (x[i], x[i, 0], T.set_subtensor(x[i], 0), T.inc_subtensor(x[i, 1:], 1)):
        compiled = function([x, i], output)
        for wrong in (3, -4, 2**40):
            with pytest.raises(RangeError, match=rf"Index {wrong} is not in the range \[-3, 2\]"):
                compiled(np.ones((3, 2)), [0, wrong])
    for index in (2, -3):
        with pytest.raises(RangeError, match=f"Index {index} is out of range for axis 1"):
            x[:, index].eval({x: np.ones((3, 2))})
