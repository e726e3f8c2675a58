"""Seeded random graphs over every primitive, with inputs whose sizes stay open."""

import numpy as np

from bricks import RandomStreams, ifelse, scan, shared, tensor as T, until

AXES = "abc"
NUMBERS = ["float32", "float64", "int64", "int32", "int16", "int8", "uint8", "uint32"]


class RandomGraph:
    """Grows a pool of variables. ``smooth`` keeps to operations that finite differences can follow.

    Values stay near 1, and only inputs are compared or rounded, so that a rounding error is never amplified.
    """

    def __init__(self, seed, smooth=False, steps=14, dtype=None, loops=False):
        self.rng, self.smooth = np.random.default_rng(seed), smooth
        self.dtype = dtype or ("float64" if seed % 3 == 0 else "float32")
        self.literal = {axis: int(self.rng.choice([1, 2, 5, 16, 19, 70])) for axis in AXES if self.chance(0.25)}
        self.inputs, self.axes, self.kinds, self.updates = [], {}, {}, []
        self.sizes = {axis: self.input(axis).shape[0] for axis in AXES}
        self.pool = [self.input(self.some_axes()) for _ in range(3)]
        prefixes = ("grow_",) if smooth else ("grow_", "step_")
        self.moves = [name for name in dir(self) if name.startswith(prefixes)]
        self.moves += ["loop", "loop", "loop", "recur", "recur", "branch"] * (2 if loops else 0)
        self.depth, self.truncates = 0, dtype is None
        self.grow(steps)
        self.outputs = [x for x in self.pool[3:-2] if self.chance(0.3)] + self.pool[-2:]

    def grow(self, steps):
        for _ in range(steps):
            x = self.pool[-1 - min(int(self.rng.geometric(0.4)) - 1, len(self.pool) - 1)]
            if (grown := getattr(self, self.pick(self.moves))(x, self.axes[x])) is not None:
                self.axes[grown[0]] = grown[1]
                self.pool.append(grown[0])

    def apart(self, seeds, steps, wanted):
        """Grow from ``seeds`` in a pool of its own, and return the last variable brought to the ``wanted`` axes."""
        outer, self.pool, self.depth = self.pool, self.pool[-2:] + list(seeds), self.depth + 1
        self.axes |= seeds
        self.grow(steps)
        x, self.pool, self.depth = self.pool[-1], outer, self.depth - 1
        extra = [i for i, axis in enumerate(self.axes[x]) if axis not in wanted]
        kept = [axis for axis in self.axes[x] if axis in wanted]
        x = x.sum(extra) / (1 + T.ones_like(x).sum(extra))
        x = x.dimshuffle([kept.index(axis) if axis in kept else "x" for axis in wanted])
        return T.broadcast_to(x, [self.sizes[axis] for axis in wanted])

    def loop(self, x, axes):
        """A scan along the first axis, whose body may well couple the rows of its state."""
        if not axes or self.depth > 1:
            return None
        time, others = axes[0], [axis for axis in AXES if axis != axes[0]]
        inner = "".join(self.rng.permutation(others)[: self.pick([0, 1, 2, 2])])
        kind = self.pick(["plain", "plain", "backwards", "until", "checkpoint", "taps", "last", "truncate"])
        stops, taps = self.input(time, "int32"), [-2, -1] if kind == "taps" else [-1]

        def step(item, stop, *past):
            state = T.tanh(0.5 * past[0] + self.apart({item: axes[1:], past[-1]: inner}, 3, inner))
            extra = self.apart({state: inner}, 2, inner)
            return [state, extra, *([until(stop > 50)] if kind == "until" else [])]

        start = self.input(inner)
        options = {"go_backwards": kind == "backwards", "checkpoint_every": 2 if kind == "checkpoint" else None}
        options["truncate_gradient"] = 2 if kind == "truncate" and self.truncates else -1
        initial = {"initial": T.stack([start, -start]), "taps": taps} if kind == "taps" else start
        (states, extras), _ = scan(step, [x, stops], [initial, None], **options)
        if kind == "last":
            return states[-1], inner
        if kind == "until":
            return (states * extras).sum(0) / (1 + states.shape[0]), inner
        return self.pick([states, extras, states * extras]), time + inner

    def recur(self, x, axes):
        """A cell with weights: products before, in and after the recurrence, a bias, a table and a running cost."""
        if self.depth:
            return None
        time, rows, units = (str(axis) for axis in self.rng.permutation(list(AXES)))
        w, u, v = (self.input(units + units) / (1 + self.sizes[units]) for _ in range(3))
        bias, table, tokens = self.input(units), self.input(time + units), self.input(time + rows, "int64", kind=time)

        def step(item, token, state, cost):
            state = T.tanh(state @ w + T.sin(item) @ u + table[token] + bias) * self.pick([1, 1, bias])
            return state, cost + T.sin(state @ v).sum() / (1 + state.size), T.softmax(state @ v)

        sequence = self.apart({x: axes}, 0, time + rows + units)
        (states, costs, outputs), _ = scan(step, [sequence, tokens], [self.input(rows + units), self.input(""), None])
        return self.pick(
            [(states, time + rows + units), (states[-1], rows + units), (costs, time), (outputs, time + rows + units)]
        )

    def branch(self, x, axes):
        if self.depth < 2:
            return ifelse(
                self.input("", "int32") > 0, self.apart({x: axes}, 2, axes), self.apart({x: axes}, 2, axes)
            ), axes

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return self.rng.random() < probability

    def some_axes(self, least=0):
        return "".join(self.rng.permutation(list(AXES))[: self.pick([n for n in (0, 1, 2, 2, 2, 3) if n >= least])])

    def input(self, axes, dtype=None, kind=None):
        shape = [self.literal.get(axis) for axis in axes]
        x = T.TensorType(dtype or self.dtype, [False] * len(axes))(f"x{len(self.inputs)}", shape=shape)
        self.inputs.append(x)
        self.axes[x], self.kinds[x] = axes, kind
        return x

    def like(self, axes):
        """An old or a new variable whose axes are among these, lined up with them."""
        fitting = [y for y in self.pool if set(self.axes[y]) <= set(axes)]
        y = self.pick(fitting) if fitting and self.chance(0.7) else self.input(axes)
        return y.dimshuffle([self.axes[y].index(axis) if axis in self.axes[y] else "x" for axis in axes])

    def arguments(self, sizes, rng):
        sizes = dict(zip(AXES, sizes, strict=True)) | self.literal
        values = []
        for x in self.inputs:
            shape, kind = [sizes[axis] for axis in self.axes[x]], self.kinds[x]
            if kind:
                values.append(rng.integers(-sizes[kind], max(sizes[kind], 1), shape))
            else:
                values.append(
                    np.asarray(rng.uniform(-1, 1, shape) * (1 if "float" in x.dtype else 100)).astype(x.dtype)
                )
        return values

    def grow_unary(self, x, axes):
        functions = [T.tanh, T.sigmoid, T.softplus, T.sin, T.erf, T.neg, T.arctan, lambda v: T.exp(-v * v)]
        functions += [lambda v: T.log1p(v * v), lambda v: T.sqrt(1 + v * v), lambda v: T.log(T.sigmoid(v))]
        return self.pick(functions)(x), axes

    def grow_binary(self, x, axes):
        y = self.like(axes)
        return self.pick([x + y, y - x, T.tanh(x) * y, x / (1 + y * y), 0.5 * x + 0.25]), axes

    grow_binary_again = grow_binary

    def grow_select(self, x, axes):
        return T.switch(self.input(axes, "int32") > 0, x, self.like(axes)), axes

    def grow_broadcast(self, x, axes):
        if len(axes) < 3:
            extra = self.pick([axis for axis in AXES if axis not in axes])
            place = self.rng.integers(len(axes) + 1)
            wider = axes[:place] + extra + axes[place:]
            return T.broadcast_to(T.expand_dims(x, place), [self.sizes[axis] for axis in wider]), wider

    def grow_transpose(self, x, axes):
        order = list(self.rng.permutation(len(axes)))
        return x.dimshuffle(order), "".join(axes[i] for i in order)

    def reduced(self, axes):
        chosen = [i for i in range(len(axes)) if self.chance(0.5)]
        return chosen, "".join(axis for i, axis in enumerate(axes) if i not in chosen)

    def grow_sum(self, x, axes):
        chosen, kept = self.reduced(axes)
        return x.sum(chosen) / (1 + T.ones_like(x).sum(chosen)), kept

    def grow_normalize(self, x, axes):
        if axes:
            axis = self.pick([-1, -1, 0])
            return self.pick([T.softmax(x, axis), T.log(T.softmax(x, axis)) / 4, x - x.mean(axis, keepdims=True)]), axes

    def grow_product(self, x, axes):
        if axes:
            other = self.some_axes(1)
            summed = self.pick([axis for axis in axes if axis in other] or [None])
            result = "".join(dict.fromkeys(axis for axis in axes + other if axis != summed))
            y = self.input(other)
            return T.einsum(f"{axes},{other}->{result}", x, y) / (1 + self.sizes.get(summed, 0)), result

    grow_product_again = grow_product

    def grow_reshape(self, x, axes):
        flat = T.tanh(x.flatten(self.pick(range(1, max(len(axes), 1) + 1))))
        return flat.reshape([self.sizes[axis] for axis in axes]), axes

    def grow_cut_and_join(self, x, axes):
        if axes:
            axis, cut = self.rng.integers(len(axes)), self.pick([1, 2, -1, self.sizes["a"] // 2])
            before, after = (x[(slice(None),) * axis + (part,)] for part in (slice(cut), slice(cut, None)))
            joined = T.concatenate([after * 2, T.tanh(before)], axis)
            return T.specify_shape(joined, x.shape), axes

    def grow_strided(self, x, axes):
        if axes:
            slices = [
                slice(None),
                slice(2),
                slice(None, None, -1),
                slice(1, None, 2),
                slice(-3, None),
                slice(-2, 0, -3),
            ]
            key = tuple(self.pick(slices) for _ in axes)
            return self.pick([T.set_subtensor, T.inc_subtensor])(x[key], T.sin(x[key])), axes

    def grow_gather(self, x, axes):
        if axes:
            place = self.rng.integers(len(axes))
            new = self.pick([axis for axis in AXES if axis not in axes or axis == axes[place]])
            index = self.input(new, "int64", kind=axes[place])
            return T.take(x, index, place), axes.replace(axes[place], new)

    def grow_scatter(self, x, axes):
        if axes:
            part = T.take(x, self.input(self.pick(AXES), "int64", kind=axes[0]), 0)
            return T.tanh(self.pick([T.set_subtensor, T.inc_subtensor])(part, T.cos(part))), axes

    def grow_pick(self, x, axes):
        if len(axes) == 2:
            return x[T.arange(x.shape[0]), self.input(axes[0], "int64", kind=axes[1])], axes[0]

    def grow_cumsum(self, x, axes):
        if axes:
            axis = self.rng.integers(len(axes))
            return x.cumsum(axis) / (1 + x.shape[axis]), axes

    def grow_measured(self, x, axes):
        if axes:
            count = (self.input(self.pick(AXES), "int32") > 0).sum()
            return x + T.tanh(x[:count]).sum(0) / (1 + count), axes

    def step_extreme(self, x, axes):
        chosen, kept = self.reduced(axes)
        return self.pick([T.max, T.min])(x, chosen), kept

    def step_kink(self, x, axes):
        return self.pick([abs(x), T.relu(x), T.maximum(x, self.like(axes)), T.clip(x, -0.3, 0.6)]), axes

    def step_sort(self, x, axes):
        if axes:
            axis = self.rng.integers(len(axes))
            exact = self.input(axes, self.pick(NUMBERS))
            order = self.pick([T.argsort(exact, axis), T.argmax(exact, axis, keepdims=True)])
            return T.sort(x, axis) + T.sin(order.astype(x.dtype)), axes

    def step_integers(self, x, axes):
        a, b = (self.input(axes, self.pick(NUMBERS[2:])) for _ in range(2))
        options = [a + b, a * b, a // b, a % b, a & b, ~a ^ b, T.maximum(a, b), abs(a), T.sgn(b), (a < b) | T.eq(a, 3)]
        result = self.pick(options)
        chosen, kept = self.reduced(axes)
        self.axes[total := self.pick([T.sum, T.any])(result, chosen)] = kept
        self.pool.append(converted := T.sin((total % 7).astype(x.dtype)))
        self.axes[converted] = kept
        return x + T.sin((result % 11).astype(x.dtype)), axes

    def step_noise(self, x, axes):
        streams = RandomStreams(int(self.rng.integers(100)))
        noise = self.pick([streams.uniform, streams.normal])(x.shape, dtype=x.dtype)
        self.updates.append((streams.states[0], streams.states[0] + 3))
        return x + 0.1 * noise, axes

    def step_other_precision(self, x, axes):
        return T.tanh(x.astype("float64")).astype(x.dtype), axes

    def step_state(self, x, axes):
        """A shared variable that is read, and updated from this variable."""
        if axes and not self.depth:
            state = shared(self.rng.uniform(-1, 1, (3, self.pick([1, 7, 40]))).astype(x.dtype))
            self.updates.append((state, 0.5 * state[::-1] + T.tanh(x.sum() / (1 + x.size))))
            return x * state.mean(), axes
