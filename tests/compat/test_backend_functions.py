"""The `K` functions against NumPy, by the formulas of Keras 2's documentation."""

import numpy as np
import pytest

from kerasish import Input, Model, compat, layers, ops
from kerasish import backend as K
from tests.support import assert_close

_rng = np.random.default_rng(0)
M, T, U = (
    _rng.standard_normal(shape).astype("float32") for shape in [(2, 3), (2, 4, 3), (2, 3, 5)]
)
P, IMAGE = np.array([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]], "float32"), T[..., None]
IDS, HOT = np.array([2, 0]), np.eye(3, dtype="float32")[[2, 0]]

CASES = {
    "arange": (lambda: K.arange(1, 6, 2), [1, 3, 5]),
    "argmax": (lambda: K.argmax(T), T.argmax(-1)),
    "batch_normalization": (
        lambda: K.batch_normalization(T, M[:, :1, None], P[0, 0], None, U[0, 0, :4], axis=1),
        (T - M[:, :1, None]) / np.sqrt(0.201) * U[0, 0, :4, None],
    ),
    "ctc_decode": (
        lambda: K.ctc_decode(np.eye(3)[[[1, 1, 2, 1, 0]]], [4.0])[0][0],
        [[1, 1, -1, -1, -1]],
    ),
    "argmin": (lambda: K.argmin(T), T.argmin(-1)),
    "batch_dot": (lambda: K.batch_dot(T, U), T @ U),
    "batch_dot axes": (lambda: K.batch_dot(T, U, (2, 1)), T @ U),
    "batch_dot vectors": (lambda: K.batch_dot(M, P, 1), (M * P).sum(1, keepdims=True)),
    "batch_dot mixed": (lambda: K.batch_dot(T, M), np.einsum("bij,bj->bi", T, M)),
    "batch_flatten": (lambda: K.batch_flatten(T), T.reshape(2, 12)),
    "bias_add": (lambda: K.bias_add(U, M[0], "channels_first"), U + M[0][:, None]),
    "binary_crossentropy": (
        lambda: K.binary_crossentropy(HOT, P),
        -np.log(np.where(HOT, P, 1 - P)),
    ),
    "cast_to_floatx": (lambda: K.cast_to_floatx(IDS), IDS),
    "categorical_crossentropy": (lambda: K.categorical_crossentropy(HOT, P), -np.log([0.5, 0.6])),
    "clip": (lambda: K.clip(M, 0, None), np.maximum(M, 0)),
    "concatenate": (lambda: K.concatenate([M, P]), np.hstack([M, P])),
    "constant": (lambda: K.constant(2, shape=(1, 2)), [[2, 2]]),
    "conv2d": (lambda: K.conv2d(IMAGE, np.ones((2, 1, 1, 1))), IMAGE[:, 1:] + IMAGE[:, :-1]),
    "count_params": (lambda: K.count_params(T), 24),
    # One label in two steps: "aa", "a-" or "-a", where the blank is the last class.
    "ctc_batch_cost": (
        lambda: K.ctc_batch_cost([[0]], P[None], [[2]], [[1]]),
        [[-np.log(0.12 + 0.02 + 0.3)]],
    ),
    "cumprod": (lambda: K.cumprod(M), M.cumprod(0)),
    "cumsum": (lambda: K.cumsum(M), M.cumsum(0)),
    "dot": (lambda: K.dot(T, U), np.dot(T, U)),
    "dropout": (lambda: np.unique(ops.convert_to_numpy(K.dropout(np.ones(99), 0.5))), [0, 2]),
    "expand_dims": (lambda: K.expand_dims(M), M[..., None]),
    "eye": (lambda: K.eye(2), np.eye(2)),
    "flatten": (lambda: K.flatten(M), M.ravel()),
    "gather": (lambda: K.gather(M.T, IDS), M.T[IDS]),
    "hard_sigmoid": (lambda: K.hard_sigmoid([-3.0, 1.0]), [0, 0.7]),
    "identity": (lambda: K.identity(M), M),
    "in_test_phase": (lambda: K.in_test_phase(M, P), M),
    "in_top_k": (lambda: K.in_top_k(P, [1, 2], 2), [True, False]),
    "l2_normalize": (lambda: K.l2_normalize(M, 1), M / np.linalg.norm(M, axis=1, keepdims=True)),
    "map_fn": (lambda: K.map_fn(K.sum, M), M.sum(1)),
    "one_hot": (lambda: K.one_hot(IDS, 3), HOT),
    "ones": (lambda: K.ones((2,)), [1, 1]),
    "permute_dimensions": (lambda: K.permute_dimensions(T, (0, 2, 1)), T.transpose(0, 2, 1)),
    "pool2d": (lambda: K.pool2d(IMAGE, (4, 3), pool_mode="avg"), IMAGE.mean((1, 2), keepdims=True)),
    "pow": (lambda: K.pow(P, 3), P**3),
    "random_bernoulli": (lambda: K.round(10 * K.mean(K.random_bernoulli((9999,), 0.3))), 3.0),
    "random_uniform": (lambda: K.round(K.mean(K.random_uniform((999,), 2, 4))), 3.0),
    "relu": (lambda: K.relu(M, 0.1, 0.5), np.minimum(np.where(M > 0, M, 0.1 * M), 0.5)),
    "repeat": (lambda: K.repeat(M, 2), np.stack([M, M], 1)),
    "repeat_elements": (lambda: K.repeat_elements(M, 2, 1), M.repeat(2, 1)),
    "reshape": (lambda: K.reshape(M, (-1, 2)), M.reshape(3, 2)),
    "resize_images": (lambda: K.resize_images(IMAGE, 2, 1, "channels_last"), IMAGE.repeat(2, 1)),
    "reverse": (lambda: K.reverse(M, 1), M[:, ::-1]),
    "sparse_categorical_crossentropy": (
        lambda: K.sparse_categorical_crossentropy(IDS, P),
        -np.log([0.5, 0.6]),
    ),
    "spatial_2d_padding": (
        lambda: K.spatial_2d_padding(IMAGE),
        np.pad(T, [(0, 0), (1, 1), (1, 1)])[..., None],
    ),
    "sqrt": (lambda: K.sqrt([-1.0, 4.0]), [0, 2]),
    "squeeze": (lambda: K.squeeze(IMAGE, -1), T),
    "switch": (lambda: K.switch([True, False], M, lambda: P), [M[0], P[1]]),
    "temporal_padding": (
        lambda: K.temporal_padding(T, (1, 0)),
        np.pad(T, [(0, 0), (1, 0), (0, 0)]),
    ),
    "tile": (lambda: K.tile(M, [1, 2]), np.tile(M, [1, 2])),
    "truncated_normal": (lambda: K.round(K.max(K.abs(K.truncated_normal((999,))))), 2.0),
    "update_add": (lambda: K.update_sub(K.update_add(K.update(K.zeros(()), 3), 2), 1), 4.0),
}


@pytest.mark.parametrize("name", CASES)
def test_values(name, backend):
    compute, expected = CASES[name]
    assert_close(K.eval(compute()), np.array(expected))


def test_every_name_is_offered_and_others_are_not():
    assert all(getattr(K, name) is getattr(compat, name) for name in compat.NAMES)
    with pytest.raises(AttributeError, match="get_session"):
        K.get_session()


def test_on_symbolic_tensors():
    x = K.placeholder((None, 4, 3))
    y = K.batch_dot(K.l2_normalize(x, -1), K.permute_dimensions(x, (0, 2, 1))) / K.cast(
        K.shape(x)[0], "float32"
    )
    assert K.is_keras_tensor(y) and K.int_shape(y) == (None, 4, 4)
    assert_close(
        Model(x, y)(T), T / np.linalg.norm(T, axis=-1, keepdims=True) @ T.transpose(0, 2, 1) / 2
    )

    x = Input((1,))
    model = Model(x, K.in_train_phase(x + 1, x))
    assert [float(model([[0.0]], training=mode)) for mode in (True, False)] == [1, 0]


def test_a_symbolic_shape_sizes_other_tensors():
    x = Input((None, 2))
    batch, steps = K.shape(x)[0], K.shape(x)[1]
    noisy = x + K.random_normal(K.shape(x))
    flat, positions = K.reshape(x, (batch, steps * 2)), K.arange(steps)
    assert (noisy.shape, flat.shape, positions.shape) == ((None, None, 2), (None, None), (None,))
    model = Model(x, [noisy, flat, positions])
    first, second = model(T[..., :2]), model(T[..., :2])
    assert not np.allclose(first[0], second[0])
    assert_close(first[1], T[..., :2].reshape(2, 8))
    assert_close(first[2], range(4))


def test_a_variable_that_weighs_a_symbolic_loss_is_not_trained():
    x, beta = Input((3,)), K.variable(0.5)
    model = Model(x, layers.Dense(1)(x))
    model.add_loss(beta * K.mean(K.square(model.output)))
    model.compile("sgd")
    model.fit(M, verbose=0)
    assert K.get_value(beta) == 0.5 and len(model.weights) == 2
