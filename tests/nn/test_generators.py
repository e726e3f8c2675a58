"""Attention, sequence generators and beam search, against NumPy and exhaustive search."""

import itertools

import numpy as np
import pytest

from bricks import Model, function, grad, tensor as T
from bricks.core import application
from bricks.graph import ComputationGraph, ShapeError, VariableFilter
from bricks.nn import (
    LSTM,
    MLP,
    AttentionRecurrent,
    BeamSearch,
    LookupFeedback,
    Readout,
    SequenceContentAttention,
    SequenceGenerator,
    SimpleRecurrent,
    SoftmaxEmitter,
    Tanh,
    TrivialEmitter,
)
from tests.nn.by_hand import below, close, data, mask_of, randomized, simple_step, softmax

SOURCE, SOURCE_MASK = data(4, 3, 7), mask_of(4, 2, 3)
TOKENS = np.array([[1, 2, 0], [2, 2, 1], [0, 1, 1]])


def attention(**sizes):
    return SequenceContentAttention(state_names=["states"], attended_dim=7, match_dim=6, **sizes)


def translator(emitter=None, sources=("states", "weighted_averages", "feedback")):
    emitter = emitter or SoftmaxEmitter(initial_output=2, random_seed=0)
    readout = Readout(emitter, LookupFeedback(3, 5), source_names=sources, readout_dim=3)
    return SequenceGenerator(readout, SimpleRecurrent(4), attention())


def glimpse(p, source, state):
    match = source @ p["/preprocess.W"] + p["/preprocess.b"] + state @ p["/state_trans/transform_states.W"]
    weights = softmax(np.tanh(match) @ p["/energy_comp/linear.W"][:, 0])
    return weights @ source, weights


def costs_by_hand(p, source, tokens):
    """The cost of each token of one example, under ``translator``."""
    cell, table = below(p, "/att_trans/simplerecurrent"), p["/readout/lookupfeedback/lookuptable.W"]
    state, previous, costs = cell[".initial_state"], 2, []
    for token in tokens:
        average, _ = glimpse(below(p, "/att_trans/sequencecontentattention"), source, state)
        sources = {"states": state, "weighted_averages": average, "feedback": table[previous]}
        scores = p["/readout/bias.b"] + sum(x @ p[f"/readout/merge/transform_{name}.W"] for name, x in sources.items())
        costs.append(-np.log(softmax(scores)[token]))
        inputs = table[token] @ p["/fork/fork_inputs.W"] + p["/fork/fork_inputs.b"]
        (state,) = simple_step(cell, inputs + average @ p["/att_trans/distribute/fork_inputs.W"], state)
        previous = token
    return np.array(costs)


def batch_costs_by_hand(p, tokens):
    return np.transpose([costs_by_hand(p, SOURCE[SOURCE_MASK[:, i] > 0, i], tokens[:, i]) for i in range(3)])


@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_attention_ignores_padding_and_gives_zeros_for_a_fully_masked_row(dtype):
    brick, source, states = attention(state_dims=[4]), T.tensor3("source"), data(3, 4)
    p = randomized(brick)
    glimpses = brick.take_glimpses(source, attended_mask=mask_of(4, 2, 0).astype(dtype), states=states)
    averages, weights, slope = function([source], [*glimpses, grad(glimpses[0].sum(), source)])(SOURCE)
    for row, length in enumerate([4, 2]):
        expected = glimpse(p, SOURCE[:length, row], states[row])
        close(averages[row], expected[0])
        close(weights[row], np.pad(expected[1], (0, 4 - length)))
    assert not averages[2].any() and not weights[2].any() and not slope[:, 2].any()


def test_attention_survives_huge_energies():
    brick = attention(state_dims=[4])
    randomized(brick)
    scorer = brick.energy_computer.children[1].W
    scorer.set_value(1e6 * scorer.get_value())
    _, weights = brick.take_glimpses(SOURCE, attended_mask=SOURCE_MASK, states=data(3, 4))
    close((weights.eval() * SOURCE_MASK.T).max(axis=1), np.ones(3))


def test_an_attention_mask_of_the_wrong_shape_is_named():
    generator, mask = translator(), T.matrix("m")
    generator.initialize()
    costs = generator.cost_matrix(TOKENS, attended=SOURCE, attended_mask=mask)
    with pytest.raises(ShapeError, match=r"(?s)attention: 'attended_mask' has shape \(3, 4\).*test_generators\.py"):
        costs.eval({mask: SOURCE_MASK.T})


def test_a_transition_with_attention_works_without_a_generator():
    brick, x = AttentionRecurrent(SimpleRecurrent(4), attention(), attended_name="memory"), data(1, 3, 4)
    p = randomized(brick)
    states = brick.apply(inputs=x, memory=SOURCE, as_dict=True)["states"].eval()
    cell = below(p, "/simplerecurrent")
    average, _ = glimpse(below(p, "/sequencecontentattention"), SOURCE[:, 1], cell[".initial_state"])
    inputs = x[0, 1] + average @ p["/distribute/fork_inputs.W"]
    close(states[0, 1], simple_step(cell, inputs, cell[".initial_state"])[0])


def test_costs_match_a_numpy_loop():
    generator, mask = translator(), mask_of(3, 1, 2)
    expected = batch_costs_by_hand(randomized(generator), TOKENS) * mask
    contexts = {"attended": SOURCE, "attended_mask": SOURCE_MASK}
    cost = generator.cost(TOKENS, mask, **contexts)
    (per_token,) = VariableFilter(name="per_sequence_element")(ComputationGraph(cost))
    actual = function([], [generator.cost_matrix(TOKENS, mask, checkpoint_every=2, **contexts), cost, per_token])()
    for value, wanted in zip(actual, [expected, expected.sum() / 3, expected.sum() / 6], strict=True):
        close(value, wanted)


def test_the_attention_weights_can_be_read_from_the_cost():
    generator = translator()
    randomized(generator)
    graph = ComputationGraph(generator.cost_matrix(TOKENS, attended=SOURCE, attended_mask=SOURCE_MASK))
    (weights,) = VariableFilter(applications=[generator.cost_matrix], name="weights")(graph)
    close((weights.eval() * SOURCE_MASK.T).sum(axis=2), np.ones((3, 3)))


def test_samples_come_with_their_costs_and_differ_between_calls():
    generator = translator()
    p = randomized(generator)
    outputs = generator.generate(n_steps=9, batch_size=3, attended=SOURCE, attended_mask=SOURCE_MASK, as_dict=True)
    assert list(outputs) == ["states", "outputs", "weighted_averages", "weights", "costs"]
    draw = function([], outputs)
    first, second = draw(), draw()
    close(first["costs"], batch_costs_by_hand(p, first["outputs"]))
    assert (first["outputs"] != second["outputs"]).any()


def test_sequences_are_drawn_as_often_as_they_are_probable():
    generator, count = translator(), 20_000
    p = randomized(generator)
    samples = generator.generate(n_steps=2, batch_size=count, attended=SOURCE[:, [0] * count])[1].eval()
    expected = [np.exp(-costs_by_hand(p, SOURCE[:, 0], pair).sum()) for pair in itertools.product(range(3), repeat=2)]
    np.testing.assert_allclose(np.bincount(3 * samples[0] + samples[1]) / count, expected, atol=0.012)


def test_a_generator_of_vectors_feeds_its_readouts_back():
    class SquaredEmitter(TrivialEmitter):
        @application
        def cost(self, readouts, outputs):
            return T.sqr(readouts - outputs).sum(axis=-1)

    readout = Readout(SquaredEmitter(), source_names=["states"], readout_dim=2, merged_dim=5, post_merge=MLP([Tanh()]))
    generator = SequenceGenerator(readout, LSTM(3))
    randomized(generator)
    samples = generator.generate(n_steps=4, batch_size=2, as_dict=True)["outputs"].eval()
    close(generator.cost_matrix(samples).eval(), np.zeros((4, 2)))
    samples[-1] += 3
    close(generator.cost_matrix(samples).eval()[-1], [18, 18])


def test_a_start_token_outside_the_table_is_harmless_unless_it_is_read():
    generator = translator(SoftmaxEmitter(initial_output=-1), ["states"])
    generator.initialize()
    assert generator.generate(n_steps=2, batch_size=3, attended=SOURCE)[1].eval().min() >= 0
    assert generator.cost(TOKENS, attended=SOURCE).eval() > 0


def test_a_generator_without_attention_has_its_established_paths():
    readout = Readout(SoftmaxEmitter(), LookupFeedback(9, 5), source_names=["states"], readout_dim=9)
    model = Model(SequenceGenerator(readout, SimpleRecurrent(3)).cost(T.lmatrix("y")))
    assert {path.removeprefix("/sequencegenerator"): x.dims for path, x in model.get_parameter_dict().items()} == {
        "/readout/lookupfeedback/lookuptable.W": (9, 5),
        "/readout/merge/transform_states.W": (3, 9),
        "/readout/bias.b": (9,),
        "/fork/fork_inputs.W": (5, 3),
        "/fork/fork_inputs.b": (3,),
        "/with_fake_attention/simplerecurrent.W": (3, 3),
        "/with_fake_attention/simplerecurrent.initial_state": (3,),
    }


def test_misspelt_or_missing_contexts_are_errors():
    generator = translator()
    with pytest.raises(TypeError, match="Did you mean 'attended_mask'"):
        generator.cost(TOKENS, attended=SOURCE, attention_mask=SOURCE_MASK)
    with pytest.raises(TypeError, match="Did you mean 'attended_mask'"):
        generator.generate(n_steps=1, batch_size=3, attended=SOURCE, attention_mask=SOURCE_MASK)
    with pytest.raises(TypeError, match="'attended' is missing"):
        generator.cost(TOKENS)


def test_a_generator_says_what_its_readout_lacks():
    with pytest.raises(ValueError, match="cannot have the source 'state'"):
        translator(sources=["state"]).initialize()
    with pytest.raises(ValueError, match="LookupFeedback"):
        SequenceGenerator(Readout(SoftmaxEmitter(), source_names=["states"], readout_dim=3), LSTM(2)).initialize()


@pytest.fixture(scope="module")
def searcher():
    generator, source = translator(), T.tensor3("source")
    p = randomized(generator)
    return p, BeamSearch(generator.generate(n_steps=1, batch_size=source.shape[1], attended=source)[1])


def beam(size):
    return {"source": SOURCE[:, [0] * size]}


@pytest.mark.parametrize(("eol", "ignore_first"), [(0, False), (1, True), (None, False)])
def test_a_wide_beam_finds_every_sequence_in_order_of_cost(searcher, eol, ignore_first):
    p, search = searcher

    def ended(tokens):
        return tokens[: tokens.index(eol, ignore_first) + 1] if eol in tokens[ignore_first:] else tokens

    every = {ended(tokens) for tokens in itertools.product(range(3), repeat=3)}
    expected = sorted((costs_by_hand(p, SOURCE[:, 0], tokens).sum(), list(tokens)) for tokens in every)
    outputs, costs = search.search(beam(30), eol, 3, ignore_first_eol=ignore_first)
    assert outputs == [tokens for _, tokens in expected]
    close(costs, [cost for cost, _ in expected])


def test_a_beam_of_one_is_greedy(searcher):
    (p, search), greedy = searcher, []
    for _ in range(5):
        greedy.append(min(range(3), key=lambda token: costs_by_hand(p, SOURCE[:, 0], [*greedy, token])[-1]))
    tokens, mask, costs = search.search(beam(1), None, 5, as_arrays=True)
    assert tokens[:, 0].tolist() == greedy and mask.all()
    close(costs[:, 0], costs_by_hand(p, SOURCE[:, 0], greedy))


def test_beam_search_follows_a_replacement_upstream():
    generator, source = translator(), T.tensor3("source")
    p, samples = randomized(generator), generator.generate(n_steps=1, batch_size=2, attended=source)[1]
    (doubled,) = ComputationGraph(samples).replace({source: 2 * source}).outputs
    outputs, costs = BeamSearch(doubled).search({source: beam(2)["source"]}, 0, 3)
    close(costs, [costs_by_hand(p, 2 * SOURCE[:, 0], tokens).sum() for tokens in outputs])


@pytest.mark.parametrize(
    ("inputs", "eol", "message"),
    [
        ({"source": SOURCE}, 0, "different examples"),
        (beam(2), 3, "tokens are 0 to 2"),
        ({}, 0, r"needs a value for \[source\]"),
        ({"source": SOURCE * np.nan}, 0, "NaN"),
    ],
)
def test_beam_search_refuses_inputs_that_it_would_get_wrong(searcher, inputs, eol, message):
    with pytest.raises(ValueError, match=message):
        searcher[1].search(inputs, eol, 3)


def test_beam_search_needs_samples():
    with pytest.raises(TypeError, match="samples of a generator"):
        BeamSearch(translator().cost(TOKENS, attended=SOURCE))
