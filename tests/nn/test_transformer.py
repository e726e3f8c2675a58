"""Normalisation, attention and transformer blocks, against NumPy and PyTorch."""

import numpy as np
import pytest
from scipy import special

from bricks import Model, config, function, grad, nn, scan, tensor as T
from bricks.core import IsotropicGaussian
from bricks.graph import RangeError
from tests.graph.comparisons import normal

X, MEMORY = normal(5, 2, 8, dtype="float32"), normal(3, 2, 6, dtype="float32")
MASK = np.float32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]).T


@pytest.fixture(autouse=True)
def interpreted():
    with config.override(backend="numpy"):
        yield


def randomized(brick):
    brick.allocate()
    rng = np.random.default_rng(0)
    for inner in brick.walk():
        for parameter in inner.parameters:
            IsotropicGaussian(0.5).initialize(parameter, rng)
    return brick


def affine(linear, x):
    return x @ linear.W.get_value() + linear.b.get_value()


def attended_by_loops(brick, x, source, mask):
    queries, keys, values = affine(brick.query, x), affine(brick.key, source), affine(brick.value, source)
    result, width = np.zeros_like(queries), brick.dim // brick.num_heads

    def turned(vector, time):
        angles = time * brick.rotary_base ** (-np.arange(0, width, 2) / width)
        pairs = (vector[: width // 2] + 1j * vector[width // 2 :]) * np.exp(1j * angles)
        return np.concatenate([pairs.real, pairs.imag]) if brick.rotary else vector

    for t, b, h in np.ndindex(*x.shape[:2], brick.num_heads):
        head = slice(h * width, (h + 1) * width)
        if seen := [s for s in range(t + 1 if brick.causal else len(source)) if mask[s, b]]:
            scores = [turned(queries[t, b, head], t) @ turned(keys[s, b, head], s) / np.sqrt(width) for s in seen]
            result[t, b, head] = special.softmax(scores) @ values[seen, b, head]
    return affine(brick.output, result)


def test_activations_and_normalizations_follow_their_formulas():
    layer, rms = randomized(nn.LayerNormalization(8)), randomized(nn.RMSNormalization(8))
    centred = (X - X.mean(-1, keepdims=True)) / np.sqrt(X.var(-1, keepdims=True) + 1e-5)
    for brick, expected in [
        (nn.GELU(), X * special.ndtr(X)),
        (nn.GELU(approximate=True), X / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (X + 0.044715 * X**3)))),
        (nn.SiLU(), X * special.expit(X)),
        (layer, centred * layer.scale.get_value() + layer.shift.get_value()),
        (rms, X / np.sqrt((X * X).mean(-1, keepdims=True) + 1e-5) * rms.scale.get_value()),
    ]:
        np.testing.assert_allclose(brick.apply(T.constant(X)).eval(), expected, atol=1e-5)


def test_a_parents_initialisers_do_not_reach_a_normalization():
    block = nn.TransformerBlock(8, 2, weights_init=IsotropicGaussian(), biases_init=IsotropicGaussian())
    block.initialize()
    assert [set(p.get_value()) for p in block.norms[block.mlp].parameters] == [{1}, {0}]


@pytest.mark.parametrize("heads", [1, 2])
@pytest.mark.parametrize("options", [{}, {"causal": True}, {"rotary": True}, {"causal": True, "rotary": True}])
def test_self_attention_matches_loops(options, heads):
    brick, x, mask = randomized(nn.MultiHeadAttention(8, heads, **options)), T.tensor3("x"), T.matrix("mask")
    plain, masked = function([x, mask], [brick.apply(x), brick.apply(x, mask)])(X, MASK[::-1])
    np.testing.assert_allclose(plain, attended_by_loops(brick, X, X, MASK * 0 + 1), atol=1e-4)
    np.testing.assert_allclose(masked, attended_by_loops(brick, X, X, MASK[::-1]), atol=1e-4)


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_a_fully_masked_row_gathers_zeros_and_nothing_in_the_padding_matters(backend):
    brick = randomized(nn.MultiHeadAttention(8, 2, attended_dim=6))
    x, memory, mask = T.tensor3("x"), T.tensor3("memory"), T.matrix("mask")
    y = brick.apply(x, attended=memory, attended_mask=mask)
    present = np.float32([[1, 1, 0], [0, 0, 0]]).T
    f = function([x, memory, mask], [y, *grad(T.sin(y).sum(), Model(y).parameters)], backend=backend)
    found, *gradients = f(X, np.where(present[..., None], MEMORY, np.nan), present)
    np.testing.assert_allclose(found, attended_by_loops(brick, X, MEMORY, present), atol=1e-4)
    assert all(np.isfinite(gradient).all() for gradient in gradients)


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_a_cache_gives_piece_by_piece_what_the_whole_sequence_gives(backend):
    blocks = [randomized(nn.TransformerBlock(8, 2, causal=True, rotary=True)) for _ in range(1 + (backend != "c"))]
    x, mask, cache = T.tensor3("x"), T.matrix("mask"), nn.KeyValueCache(5, batch_size=2)
    whole = cached = x
    for block in blocks:
        whole, cached = block.apply(whole, mask), block.apply(cached, mask, cache=cache)
    feed, padded = function([x, mask], cached, backend=backend), MASK[::-1]
    for cuts in ([3, 4], [1, 2]):
        cache.reset()
        pieces = [feed(*piece) for piece in zip(np.split(X, cuts), np.split(padded, cuts), strict=True)]
        np.testing.assert_allclose(np.concatenate(pieces), whole.eval({x: X, mask: padded}), atol=1e-4)
    with pytest.raises(RangeError, match="room for 5 positions, and this call would make it 6"):
        feed(X[:1], MASK[:1])
    assert len(cache) == 5
    cache.reset(keep=2)
    np.testing.assert_array_equal(feed(X[2:], padded[2:]), pieces[-1])


def test_dropout_acts_in_training_only():
    x = T.tensor3("x")
    dropping, plain = (randomized(nn.TransformerBlock(8, 2, dropout=p)).apply(x) for p in (0.5, 0))
    np.testing.assert_array_equal(dropping.eval({x: X}), plain.eval({x: X}))
    assert not np.allclose(function([x], dropping, training=True)(X), plain.eval({x: X}))


def twice_with_one_cache(x):
    brick, cache = nn.MultiHeadAttention(8, 2, causal=True), nn.KeyValueCache(9, 2)
    return brick.apply(brick.apply(x, cache=cache), cache=cache)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: nn.MultiHeadAttention(8, 3).apply(x), "dim=8 does not divide into num_heads=3"),
        (lambda x: nn.MultiHeadAttention(8, 8, rotary=True).apply(x), "pairs of features"),
        (lambda x: nn.TransformerBlock(8, 2).apply(x[0]), r"must be \(time, batch, features\)"),
        (lambda x: nn.TransformerBlock(6, 2).apply(x), "Expected 6 input features"),
        (lambda x: nn.TransformerBlock(8, 2).apply(x, T.constant(MASK.T)), "Masks are time-major"),
        (lambda x: nn.TransformerBlock(8, 2).apply(x, attended=x), "Give it attended_dim"),
        (lambda x: nn.TransformerBlock(8, 2, attended_dim=8).apply(x), "needs the sequence attended"),
        (lambda x: nn.MultiHeadAttention(8, 2, causal=True).apply(x, attended=x), "within one sequence"),
        (lambda x: nn.MultiHeadAttention(8, 2).apply(x, cache=nn.KeyValueCache(9, 2)), "Without causal=True"),
        (lambda x: nn.TransformerBlock(8, 2, causal=True).apply(x, cache=nn.KeyValueCache(9)), "batch_size of 1"),
        (lambda x: scan(lambda step: twice_with_one_cache(step[None]), x), "call it in a Python loop"),
        (twice_with_one_cache, "Make a new KeyValueCache"),
    ],
)
def test_mistakes_are_errors(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(T.constant(X))


@pytest.mark.parametrize("pre_norm", [True, False])
def test_a_decoder_block_and_its_gradient_are_pytorchs(pre_norm):
    torch = pytest.importorskip("torch")
    block = randomized(nn.TransformerBlock(8, 2, 12, causal=True, attended_dim=8, pre_norm=pre_norm))
    state = {}
    for name, part in (("self_attn", block.attention), ("multihead_attn", block.cross_attention)):
        inward = (part.query, part.key, part.value)
        state[f"{name}.in_proj_weight"] = np.concatenate([linear.W.get_value().T for linear in inward])
        state[f"{name}.in_proj_bias"] = np.concatenate([linear.b.get_value() for linear in inward])
    layers = [block.attention.output, block.cross_attention.output, *block.mlp.linear_transformations]
    names = ["self_attn.out_proj", "multihead_attn.out_proj", "linear1", "linear2", "norm1", "norm2", "norm3"]
    for name, layer in zip(names, [*layers, *block.norms.values()], strict=True):
        state[f"{name}.weight"], state[f"{name}.bias"] = (p.get_value().T for p in layer.parameters)
    theirs = torch.nn.TransformerDecoderLayer(8, 2, 12, 0, "gelu", norm_first=pre_norm)
    theirs.load_state_dict({name: torch.tensor(value) for name, value in state.items()})

    memory, x = normal(5, 2, 8, seed=1, dtype="float32"), T.tensor3("x")
    y = block.apply(x, attended=memory, attended_mask=MASK)
    later, padding = torch.ones(5, 5, dtype=torch.bool).triu(1), torch.tensor(MASK.T == 0)
    tensor = torch.tensor(X, requires_grad=True)
    expected = theirs(tensor, torch.tensor(memory), later, memory_key_padding_mask=padding)
    expected.sin().sum().backward()
    found = function([x], [y, grad(T.sin(y).sum(), x)])(X)
    np.testing.assert_allclose(found, [expected.detach().numpy(), tensor.grad.numpy()], 1e-3, 1e-4)


def test_a_function_must_compute_every_layer_of_its_cache():
    first, second = (nn.MultiHeadAttention(4, 2, causal=True, name=name) for name in ("first", "second"))
    x, cache = T.tensor3("x"), nn.KeyValueCache(9)
    outputs = [layer.apply(x, cache=cache) for layer in (first, second)]
    with pytest.raises(ValueError, match="without computing this layer"):
        function([x], outputs[0], backend="numpy")
    cache = nn.KeyValueCache(9)
    first.initialize()
    function([x], first.apply(x, cache=cache), backend="numpy")
    with pytest.raises(ValueError, match="already advances this cache"):
        second.apply(x, cache=cache)


def test_a_mask_that_would_hide_nothing_is_refused():
    with pytest.raises(ValueError, match="as attended_mask"):
        nn.MultiHeadAttention(4, 2).apply(T.tensor3("x"), mask=T.matrix("mask"), attended=T.tensor3("attended"))
