"""What ops do beyond agreeing with Keras on ordinary calls."""

import itertools
import math
from collections import defaultdict
from operator import attrgetter

import numpy as np
import pytest
from scipy import special

import kerasish
from kerasish import GradientTape, Input, Variable, layers, ops
from tests.support import assert_close, floats

m = np.arange(6, dtype="float32").reshape(2, 3)
images, frames = np.zeros((2, 4, 4, 3), "float32"), np.zeros((1, 4, 3), "float32")


def test_facts_about_anything(backend):
    for x in m, m.tolist(), Variable(m), ops.array(m), Input(batch_shape=(2, 3)):
        assert (ops.shape(x), ops.ndim(x), ops.dtype(x)) == ((2, 3), 2, "float32")
    assert ops.shape(Input((None, 3))) == (None, None, 3)
    assert ops.is_tensor(ops.array(m)) and not ops.is_tensor([1.0])


def test_conversions_copy(backend):
    source, variable = m.copy(), Variable(m)
    x = ops.convert_to_tensor(source)
    source += 1
    ops.convert_to_numpy(variable)[...] = 9
    assert_close([x, variable], [m, m])


def test_variables_lists_and_scalar_tensors_as_arguments(backend):
    two = ops.array(2)
    assert_close(ops.tile(Variable(m), [two, 1]), np.tile(m, (2, 1)))
    assert_close(ops.repeat([1, 2], two), [1, 1, 2, 2])
    assert_close(ops.roll(m, two, 1), np.roll(m, 2, 1))
    assert_close(ops.slice(m, ops.array([0, 1]), [two, 1]), m[:, 1:2])
    assert_close(ops.top_k([3, 9, 5], two), (np.array([9, 5]), np.array([1, 2])))
    assert_close(ops.split(m.T, two, 1), np.split(m.T, 2, 1))
    assert_close(ops.linspace(0, two, two + 1), [0, 1, 2])
    assert_close(ops.sum(m, two - 1), m.sum(1))
    assert_close(ops.eye(two), np.eye(2))
    assert_close(ops.one_hot([1], two), [[0, 1]])
    assert_close(ops.pad(m, [[0, two], [0, 0]]), np.pad(m, [[0, 2], [0, 0]]))


def test_results_can_be_changed_in_place_inside_a_layer(backend):
    def call(x):
        for y in ops.tile(x[:1, :1], (1, 3)), ops.repeat(x[:1, :1], 3, 1), ops.meshgrid(x, x)[0]:
            y += 1
        return x

    assert_close(layers.Lambda(call)(m), m)


def test_a_number_that_a_dtype_cannot_hold_does_not_wrap_around(backend):
    pixels = np.array([0, 255], "uint8")
    assert_close(ops.less(pixels, 256), [True, True])
    assert_close(ops.equal(pixels, -1), [False, False])
    assert_close(ops.where(pixels > 0, pixels, -1), [-1, 255])
    assert ops.dtype(ops.add(pixels, 1)) == "uint8"
    halves = pixels.astype("float16")
    assert_close(ops.where(halves > 0, halves, -1e9), [-np.inf, 255])
    assert_close(ops.maximum(halves, -1e9), [0, 255])


def test_cond_calls_one_branch(backend):
    assert_close(ops.cond(ops.sum(m) > 0, lambda: ops.ones(2), pytest.fail), [1, 1])
    assert ops.cond(Variable(False, trainable=False), pytest.fail, lambda: "no") == "no"
    with pytest.raises(TypeError, match="symbolic.*Lambda"):
        ops.cond(Input(()) > 0, pytest.fail, pytest.fail)


def test_sizes_that_depend_on_values_are_free():
    x, ids = Input((3,)), Input((), dtype="int32")
    assert ops.nonzero(x).shape == ops.where(x).shape == (2, None)
    assert x[x > 0].shape == ops.bincount(ids).shape == (None,)
    assert ops.segment_sum(x, ids).shape == ops.repeat(x, ids, 0).shape == (None, 3)
    assert ops.segment_max(x, ids, 5).shape == (5, 3)


def test_free_sizes_stay_free():
    x = Input((None, 4))
    assert ops.tile(x, (1, 2, 3)).shape == (None, None, 12)
    assert ops.top_k(ops.swapaxes(x, 1, 2), 100)[1].shape == (None, 4, 100)
    assert ops.slice(x, (0, 0, 1), (*ops.shape(x)[:2], 2)).shape == (None, None, 2)
    assert ops.linalg.inv(ops.einsum("bti,btj->bij", x, x)).shape == (None, 4, 4)
    assert ops.image.resize(Input((None, None, 3)), (5, 7)).shape == (None, 5, 7, 3)


def test_factors_multiply_out(backend, rng):
    x = floats(rng, 2, 4, 3)
    u, s, vh = ops.linalg.svd(x, full_matrices=False)
    assert_close(u * s[:, None] @ vh, x)
    assert [y.shape for y in ops.linalg.svd(Input((4, 3)))] == [
        (None, 4, 4),
        (None, 3),
        (None, 3, 3),
    ]
    values, vectors = ops.linalg.eigh(x.mT @ x)
    assert_close(vectors * values[:, None] @ ops.swapaxes(vectors, 1, 2), x.mT @ x)
    assert_close(ops.linalg.solve(2 * np.eye(4, dtype="float32"), x), x / 2)


def gradient(function, values):
    x = Variable(np.array(values, "float32"))
    with GradientTape() as tape:
        y = function(x)
    return tape.gradient(y, x)


@pytest.mark.parametrize(
    "function", [ops.norm, ops.std, lambda x: ops.norm(x, 3), lambda x: ops.divide_no_nan(1, x)]
)
def test_the_gradient_at_zero_is_zero(function):
    assert_close(gradient(function, [0, 0]), [0, 0])


def test_gradients_of_scattered_updates():
    def updated(reduction):
        return lambda x: ops.scatter_update([2.0, 7.0], [[0], [0], [1]], x, reduction)

    assert_close(gradient(updated(None), [5, 3, 4]), [0, 1, 1])
    assert_close(gradient(updated("max"), [5, 3, 4]), [1, 0, 0])
    assert_close(gradient(updated("mul"), [5, 3, 4]), [6, 10, 7])
    assert_close(gradient(lambda x: ops.bincount([1, 1, 0], x) * m[0, 1:], [5, 3, 4]), [2, 2, 1])


def test_crossentropy_uses_the_logits_behind_an_activation(backend):
    logits = ops.array([[100.0, -100.0]])
    assert_close(ops.binary_crossentropy([[0, 1]], ops.sigmoid(logits)), [[100, 100]])
    assert_close(ops.categorical_crossentropy([[0, 1]], ops.softmax(logits)), [200])
    assert_close(ops.sparse_categorical_crossentropy([1], ops.softmax(logits)), [200])
    assert_close(ops.sparse_categorical_crossentropy([1], [[1.0, 0.0]]), [-math.log(1e-7)])


def test_a_row_of_zeros_has_a_finite_crossentropy_gradient():
    found = gradient(lambda x: ops.sparse_categorical_crossentropy([0], x), [[0, 0]])
    assert_close(found, [[0, 0]])


def labellings(logits, blank):
    """The log-probability of each label sequence, by trying every alignment."""
    p, totals = special.softmax(logits.astype(float), 1), defaultdict(float)
    for path in itertools.product(range(p.shape[1]), repeat=len(p)):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != blank)
        totals[labels] += p[range(len(p)), path].prod()
    return {labels: math.log(total) for labels, total in totals.items()}


@pytest.mark.parametrize("blank", [0, 2])
def test_ctc_against_every_alignment(backend, rng, blank):
    logits = floats(rng, 1, 7, 3)
    logits[:, 5:] = np.nan  # Padding is never read.
    wanted = sorted(labellings(logits[0, :5], blank).items(), key=lambda item: -item[1])
    padded = np.array([[*labels, *[-1] * (7 - len(labels))] for labels, _ in wanted])
    scores, count = np.array([score for _, score in wanted]), len(wanted)
    lengths = (padded >= 0).sum(1), [5] * count
    assert_close(ops.ctc_loss(padded, logits.repeat(count, 0), *lengths, blank), -scores)
    decoded = ops.ctc_decode(logits, [5], "beam_search", top_paths=count, mask_index=blank)
    assert_close(decoded, (padded[:, None], scores[None]))


def test_ops_in_a_model_train(rng):
    x = Input((4, 3))
    scores = layers.Dense(3)(x)
    pooled = ops.mean(ops.top_k(ops.cumsum(ops.flip(scores, 1), 1), 2)[0], (1, 2))
    model = kerasish.Model(x, pooled)
    model.compile(kerasish.optimizers.Adam(0.05), "mse")
    data = floats(rng, 64, 4, 3)
    losses = model.fit(data, data[:, ::-1, 0].cumsum(1).mean(1), epochs=15, verbose=0).history[
        "loss"
    ]
    assert losses[-1] < losses[0] / 3


@pytest.mark.parametrize(
    "name, args, message",
    [
        ("average", (m, 0, [1, 2, 3]), r"weights of shape \(3,\)"),
        ("batch_normalization", (m, m[0], m[0], 0), r"variance of shape \(3,\), expected \(2,\)"),
        ("binary_crossentropy", (m[:, :1], m), "expected the same shape"),
        ("bincount", ([2, -1],), "the value -1"),
        ("bincount", ([1.5],), "whole number"),
        ("concatenate", ([m, m.T],), r"\(2, 3\), \(3, 2\)] to join along axis 0"),
        ("cond", (m, int, int), "use ops.where"),
        ("ctc_decode", (frames, [4], "greedy", 9, 2), "top_paths=2"),
        ("ctc_decode", (frames, [4], "beam_search", 9, 1, False), "merge_repeated"),
        ("ctc_loss", ([[3]], frames, [1], [4]), "the label 3"),
        ("ctc_loss", ([[1]], frames, [1], [5]), "output_length 5"),
        ("depth_to_space", (images, 2), "3 channels, expected a multiple of 4"),
        ("digitize", (m, [2, 1]), "ascending"),
        ("dot", (m, m), r"shapes \(2, 3\) and \(2, 3\)"),
        ("image.affine_transform", (images, np.ones((3, 8))), r"\(8,\) or \(2, 8\)"),
        ("image.crop_images", (images, 3, 0, 2, 0), "3 and 2 for a height of 4"),
        ("image.extract_patches", (images, 5), "smaller than the window"),
        ("image.pad_images", (images, 1, 1), "exactly two"),
        ("image.resize", (images, (2, 2), "cubic"), "'bicubic'"),
        ("image.resize", (images, (2, 0)), "positive"),
        ("image.resize", (m, (2, 2)), "needs a channel axis"),
        ("linalg.cholesky", (-np.eye(2),), "not positive definite"),
        ("linalg.det", (m,), "square"),
        ("linalg.inv", (np.ones((2, 2)),), "not invertible"),
        ("norm", (m, 3), "ord=3"),
        ("norm", (m, "fro", 1), "ord='fro'"),
        ("quantile", (m, 50), "fractions from 0 to 1"),
        ("repeat", (m, [1, 2], 1), "1 or 3 counts"),
        ("scatter", ([[0, 3]], [1.0], (2, 3)), "index 3 for an axis of size 3"),
        ("scatter_update", (m, [[0]], [[1, 2]]), r"expected \(1, 3\)"),
        ("segment_sum", (m, [0, 1, 2]), "an id for each row"),
        ("slice", (m, (1, 0), (2, 2)), r"inside the shape \(2, 3\)"),
        ("slice_update", (m, (0, 2), m), r"inside the shape \(2, 3\)"),
        ("space_to_depth", (images, 3), "multiples of 3"),
        ("sparse_categorical_crossentropy", ([0, 3], m), "the label 3"),
        ("stack", ([],), "no tensors"),
        ("take", (m, [6]), "index 6 for an axis of size 6"),
        ("top_k", (m, 4), "k=4"),
        ("transpose", (m, [0]), "each of the 2 axes"),
        ("unstack", (m, 3), "num=3"),
        ("where", (m, m), "both or neither"),
    ],
)
def test_refusals(backend, name, args, message):
    with pytest.raises((ValueError, IndexError), match=message):
        attrgetter(name)(ops)(*args)


def test_pad_fills_with_a_variable_which_gets_its_gradient():
    x, fill = kerasish.Variable([[1.0, 2.0]]), kerasish.Variable(7.0)
    with kerasish.GradientTape() as tape:
        y = ops.pad(x, [(0, 1), (1, 0)], constant_values=fill)
    assert_close(y, np.pad([[1.0, 2.0]], [(0, 1), (1, 0)], constant_values=7))
    assert_close(tape.gradient(y, [x, fill]), [np.ones((1, 2)), 4.0])
    with pytest.raises(ValueError, match="constant_values.*one number"):
        ops.pad(x, 1, constant_values=[1, 2])
