import numpy as np
import pytest

from kerasish import Input, layers
from tests.layers.cases.core import EQUATIONS
from tests.support import assert_close, floats, randomize_weights


@pytest.mark.parametrize("equation, output_shape, bias_axes, shape", EQUATIONS)
def test_each_form_equals_keras(equation, output_shape, bias_axes, shape, keras, backend, rng):
    x = floats(rng, *shape)
    ours, theirs = (
        k.EinsumDense(equation, output_shape, None, bias_axes) for k in (layers, keras.layers)
    )
    ours.build(shape)
    theirs.build(shape)
    randomize_weights(ours, rng)
    theirs.set_weights(ours.get_weights())
    assert_close(ours(x), theirs(x))


@pytest.mark.parametrize(
    "equation, output_shape, shape, fans",
    [
        ("abc,cde->abde", (None, 8, 16), (3, 64), 192),
        ("abcd,cde->abe", (None, 32), (3, 8, 16), 160),
    ],
)
def test_the_first_kernel_counts_whole_fans(equation, output_shape, shape, fans):
    layer = layers.EinsumDense(equation, output_shape)
    layer(Input(shape))
    assert_close(np.abs(layer.kernel.numpy()).max() / np.sqrt(6 / fans), 1, 0.005)
    assert layer.kernel_initializer.input_axes is None


@pytest.mark.parametrize(
    "arguments, message",
    [
        (("ab,bc", 4), "the form 'ab,bc->ac'"),
        (("...b,bc->ac", 4), "the form"),
        (("ab,bc->ad", 4), "in another tensor too"),
        (("ab,bb->ab", 4), "no letter twice"),
        (("ab,bc->ca", 4), "the batch axis first"),
        (("ab,bc->ac", (None, 4)), "Leave out the batch axis"),
        (("abc,cd->abd", (4, None)), "None only for an axis of the input"),
        (("ab,bc->ac", 4, None, "b"), "bias_axes='b'"),
    ],
)
def test_a_bad_argument_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        layers.EinsumDense(*arguments)


@pytest.mark.parametrize(
    "shape, message",
    [
        ((1, 5), "3 axes"),
        ((1, 2, 5), "size 3 at axis 1"),
        ((1, 3, 10), "last axis 5, as when built"),
    ],
)
def test_a_bad_shape_is_refused(shape, message):
    layer = layers.EinsumDense("abc,cd->abd", (3, 4))
    layer(Input((3, 5)))
    with pytest.raises(ValueError, match=message):
        layer(np.ones(shape))
