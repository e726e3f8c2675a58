"""The convolution and pooling bricks. Their arithmetic is tested with the tensor operations."""

import numpy as np
import pytest
from scipy.signal import convolve2d

from bricks import Model, config, nn, tensor as T
from bricks.core import IsotropicGaussian
from bricks.graph import FILTER, ShapeError, VariableFilter
from tests.graph.comparisons import normal

pytestmark = pytest.mark.usefixtures("interpreted")


@pytest.fixture
def interpreted():
    with config.override(backend="numpy"):
        yield


def run(brick, images):
    x = T.TensorType(None, [False] * images.ndim)("images")
    brick.initialize()
    return brick.apply(x).eval({x: images})


def shapes(brick, x):
    return {path: p.get_value().shape for path, p in Model(brick.apply(x)).get_persistent_dict().items()}


@pytest.mark.parametrize("tied", [True, False])
def test_a_layer_flips_its_filters_and_adds_its_biases(tied):
    layer = nn.Convolutional((3, 2), 4, 5, image_size=(8, 8), tied_biases=tied, biases_init=IsotropicGaussian())
    images = normal(2, 5, 8, 8)
    found, (w, b) = run(layer, images), (p.get_value() for p in layer.parameters)
    assert (w.shape, b.shape) == ((4, 5, 3, 2), (4,) if tied else (4, 6, 7))
    for n, f in np.ndindex(2, 4):
        expected = sum(convolve2d(images[n, c], w[f, c], "valid") for c in range(5)) + b[f]
        np.testing.assert_allclose(found[n, f], expected, atol=1e-5)
    assert VariableFilter(roles=[FILTER])(Model(layer.apply(T.tensor4()))) == [layer.W]


@pytest.mark.parametrize(("groups", "size"), [(1, (9, 8)), (2, (10, 7))])
def test_a_transposed_layer_restores_the_original_size_and_is_the_adjoint(groups, size):
    options = {"step": (2, 3), "border_mode": (1, 0), "groups": groups, "use_bias": False}
    down, up = nn.Convolutional((3, 2), 6, 4, **options), nn.ConvolutionalTranspose((3, 2), 4, 6, size, **options)
    images = normal(2, 4, *size)
    small = run(down, images)
    up.allocate()
    up.W.set_value(down.W.get_value().reshape(groups, -1, 4 // groups, 3, 2).swapaxes(1, 2).reshape(4, -1, 3, 2))
    x = T.tensor4("x")
    np.testing.assert_allclose((up.apply(x).eval({x: small}) * images).sum(), (small * small).sum(), 1e-4)
    with pytest.raises(ShapeError, match=r"original_image_size=.* calls for inputs of size"):
        up.apply(x).eval({x: small[:, :, 1:]})


@pytest.mark.parametrize("image_size", [(16, 12), None])
def test_a_sequence_passes_shapes_through_every_kind_of_layer(image_size):
    branch = nn.ConvolutionalSequence([nn.Convolutional(3, 8, border_mode="half"), nn.SpatialBatchNormalization()])
    layers = [
        nn.Convolutional((3, 3), 6, name="first"),
        nn.Rectifier(),
        nn.MaxPooling((2, 2)),
        nn.Residual(branch, shortcut=nn.Convolutional(1, 8, name="shortcut")),
        nn.Dropout(),
        nn.ConvolutionalTranspose(2, 3, step=2, name="last"),
        nn.AveragePooling(2, step=1),
    ]
    network = nn.ConvolutionalSequence(layers, 2, image_size=image_size, name="net")
    assert run(network, normal(2, 2, 16, 12)).shape == (2, 3, 13, 9)
    assert network.get_dim("output") == ((3, 13, 9) if image_size else (3, None, None))
    found = shapes(network, T.tensor4())
    assert found["/net/residual/convolutionalsequence/convolutional.W"] == (8, 6, 3, 3)
    assert found["/net/residual/convolutionalsequence/spatialbatchnormalization.population_stdev"] == (8, 1, 1)
    assert (found["/net/residual/shortcut.W"], found["/net/last.W"]) == ((8, 6, 1, 1), (3, 8, 2, 2))


def test_a_sequence_gives_its_border_and_use_bias_to_layers_over_one_axis():
    layers = [nn.Convolutional((3,), 4, dilation=2), nn.SpatialBatchNormalization(), nn.MaxPooling((2,))]
    network = nn.ConvolutionalSequence(layers, 2, border_mode="causal", use_bias=False)
    assert run(network, normal(1, 2, 10)).shape == (1, 4, 5)
    assert len(layers[0].parameters) == 1


def test_channels_are_taken_from_the_input_where_they_are_left_out():
    network = nn.Sequence([nn.Convolutional(3, 4), nn.SpatialBatchNormalization(), nn.Flattener(), nn.Linear(None, 7)])
    found = shapes(network, T.tensor4("x", shape=(None, 2, 5, 6)))
    assert (found["/sequence/convolutional.W"], found["/sequence/linear.W"]) == ((4, 2, 3, 3), (48, 7))


@pytest.mark.parametrize(
    ("brick", "shape", "message"),
    [
        (nn.Convolutional(3, 4, 3), (2, 8, 8, 3), r"/convolutional: Expected 3 input channels.*'images'.*2, 8, 8, 3"),
        (nn.Convolutional(3, 4, 1), (2, 8, 8), "/convolutional: Expected the 4 axes"),
        (nn.Convolutional(5, 4, 1), (2, 1, 4, 8), "/convolutional: A window of 5 × 5 is larger"),
        (nn.Convolutional(5, 4, 1, image_size=(4, 8)), (2, 1, 4, 8), "/convolutional: A window of 5 × 5 is larger"),
        (nn.Convolutional(3, 4, 1, image_size=(8, 8)), (2, 1, 9, 8), r"Expected images of size \(8, 8\)"),
        (nn.Convolutional(3, 4, 3, groups=2), (2, 3, 8, 8), "num_channels=3 does not divide into 2 groups"),
        (nn.Convolutional(3, 4, 1, tied_biases=False), (2, 1, 8, 8), "Give image_size"),
        (nn.MaxPooling(4), (2, 1, 3, 8), "/maxpooling: A window of 4 × 4 is larger"),
        (nn.Residual(nn.MaxPooling(2)), (2, 1, 8, 8), r"branch has shape \(2, 1, 4, 4\).*\(2, 1, 8, 8\)"),
    ],
)
def test_a_mistake_names_the_brick_and_the_sizes(brick, shape, message):
    with pytest.raises(ValueError, match=message):
        run(brick, normal(*shape))
