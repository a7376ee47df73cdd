"""A symbolic shape has a number exactly where every real size gives that number."""

import math
import pickle
from contextlib import suppress

import numpy as np
import pytest

import kerasish
from kerasish import Input, KerasTensor, Model, layers, ops
from kerasish.base.shapes import TensorShape
from tests.ops.cases import CASES
from tests.ops.test_every_op import run
from tests.support import assert_close, floats

N = None
TABLE = np.zeros((10, 4), "float32")
FUNCTIONS = [
    (lambda x: x + TABLE, (N, 10, 4)),
    (lambda x: x[:, :10], (N, N, 4)),
    (lambda x: x[:2], (N, N, 4)),
    (lambda x: x[::4], (N, N, 4)),
    (lambda x: x[:, -1:], (N, 1, 4)),
    (lambda x: x[:, :, ::4], (N, N, 1)),
    (lambda x: x[:, 100:], (N, N, 4)),
    (lambda x: x[..., :-9000, :], (N, N, 4)),
    (lambda x: x[:, ::9000], (N, N, 4)),
    (lambda x: x[:, :, [True, False, True, False]], (N, N, N)),
    (lambda x: ops.pad(x[:, ::100], [(0, 0), (2, 2), (0, 0)]), (N, N, 4)),
    (lambda x: ops.reshape(x, (-1, 7)), (N, 7)),
    (lambda x: ops.mean(x, 1, keepdims=True), (N, 1, 4)),
    (lambda x: ops.max_pool(x, 100, padding="same"), (N, N, 4)),
    (lambda x: ops.tile(ops.max_pool(x, 2, 100, "same"), (1, 3, 1)), (N, N, 4)),
    (lambda x: ops.conv(x, np.zeros((400, 4, 2)), 160), (N, N, 2)),
    (lambda x: ops.matmul(ops.swapaxes(x, 1, 2), TABLE), (N, 4, 4)),
    (lambda x: ops.stft(ops.sum(x, -1), 256, 128, 256)[0], (N, N, 129)),
    (lambda x: ops.split(x, 3, 1)[0], (N, N, 4)),
    (lambda x: ops.array_split(x, 5)[0], (N, N, 4)),
    (lambda x: ops.array_split(x, 100, 1)[0], (N, N, 4)),
]
OF_SIZES = [
    (lambda x: x[:, : x.shape[1] // 100], (N, N, 4)),
    (lambda x: x[:, : x.shape[1] % 32], (N, N, 4)),
    (lambda x: ops.zeros((min(x.shape[1], 20), 1 + x.shape[1] // 100)), (N, N)),
    (lambda x: ops.zeros((2 + x.shape[1] // 5000, min(x.shape[1], 1000), 3)), (N, N, 3)),
    (lambda x: ops.zeros((max(ops.shape(x)[1], 1000), max(x.shape[0], 300), 3)), (N, N, 3)),
    (lambda x: ops.zeros((2 + math.ceil(x.shape[1] / 3000), 2 + int(x.shape[1] * 1e-3))), (N, N)),
    (lambda x: ops.zeros((2 + x.shape[1] // 16 // 16 // 16, 3)), (N, 3)),
    (lambda x: ops.pad(x, [(0, 0), (0, -x.shape[1] % 128), (0, 0)]), (N, N, 4)),
    (lambda x: x[..., :2] if x.shape[1] > 2000 else x, (N, N, N)),
    (
        lambda x: ops.pad(x, [(0, 0), (0, max(0, 16000 - x.shape[1])), (0, 0)])[:, :16000],
        (N, 16000, 4),
    ),
    (lambda x: x[x > 5], (N,)),
    (lambda x: ops.cond(ops.max(x) > 9, lambda: x[..., :2], lambda: x), (N, N, N)),
    (lambda x: ops.switch(ops.argmax(x), [abs, abs, lambda x: x[..., 1:]], x), (N, N, N)),
]


class Applying(layers.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x):
        return self.function(x)


def fits(found, expected):
    """A mask that is a constant may or may not be seen to be one."""
    return found == expected or (expected, found) == ((N, N, N), (N, N, 2))


@pytest.mark.parametrize("function, shape", FUNCTIONS)
def test_ops_make_up_no_size(backend, function, shape):
    assert fits(function(Input((None, 4))).shape, shape)


@pytest.mark.parametrize("function, shape", [c for c in FUNCTIONS if c[1] != (N, N, N)] + OF_SIZES)
def test_layers_make_up_no_size(backend, function, shape):
    assert Applying(function)(Input((None, 4))).shape == shape


def test_torchs_size_method_is_followed_too():
    assert Applying(lambda x: x.new_zeros(2 + x.size(1) // 900, x.size()[2]))(
        Input((None, 4))
    ).shape == (N, 4)


def first_columns(x):
    return x[:, 0, : 2 + len(x[0]) // 5000]  # `len` gives a plain int, which no trial can follow.


def test_a_size_that_trials_missed_stops_the_call_that_shows_it(backend):
    y = Applying(first_columns)(x := Input((None, 4)))
    model = Model(x, ops.sum(y, -1) / y.shape[-1])
    for one in model, pickle.loads(pickle.dumps(model)):
        assert_close(one(np.ones((1, 9, 4))), [1])
        for _ in range(2):
            with pytest.raises(
                ValueError, match=r"\(1, 3\).*built for \(None, 2\).*compute_output"
            ):
                one(np.ones((1, 5000, 4)))


def test_the_mode_may_change_a_size():
    class Dropping(layers.Layer):
        def call(self, x, training=False):
            return x[..., :2] if training else x

    model = kerasish.Sequential([Input((None, 4)), Dropping()])
    assert model(np.ones((1, 9, 4)), training=True).shape == (1, 9, 2)


def test_a_size_that_values_decide_is_unknown(backend):
    ids = KerasTensor((2, 3), "int32")
    assert ops.nonzero(ids).shape == (2, N) and ops.unique(ids).shape == (N,)
    assert ops.bincount(ids, minlength=5).shape == (2, N) and ids[ids > 0].shape == (N,)
    assert ops.segment_sum(ids, ids[:, 0]).shape == (N, 3)
    assert ops.arange(ids[0, 0] + 1).shape == ops.repeat(ids, ids[0, 0]).shape == (N,)
    assert ops.unique(ids, size=4).shape == (4,) and ids.reshape(ids[0]).shape == (N, N, N)


def test_an_unknown_size_fits_what_it_meets(backend):
    a, b = KerasTensor((N, 3)), KerasTensor((5, N))
    assert (a + b).shape == (5, 3) and ops.concatenate([a, b], 1).shape == (5, N)
    assert ops.einsum("ij,kl,ik->jl", a, b, KerasTensor((7, N))).shape == (3, N)
    assert ops.squeeze(a, 0).shape == (3,) and a.reshape((2, 6)).shape == (2, 6)
    with pytest.raises(ValueError):
        a + KerasTensor((N, 4))


def test_no_weight_gets_a_made_up_size():
    inner = kerasish.Sequential([layers.Flatten(), layers.Dense(2)])
    with pytest.raises(ValueError):
        Applying(inner)(Input((None, 4)))
    with pytest.raises(ValueError, match="depends on a size that is None"):
        ops.unstack(Input((None, 4)), axis=1)


def test_a_symbolic_mask_can_be_passed_on_and_saved(rng, tmp_path):
    ids, values = Input((None,), dtype="int32"), Input((None, 2))
    mask = layers.Embedding(5, 2, mask_zero=True)(ids)._keras_mask
    assert (mask.shape, mask.dtype, values._keras_mask) == ((N, N), "bool", None)
    Model([ids, values], layers.GlobalAveragePooling1D()(values, mask=mask)).save(
        tmp_path / "m.keras"
    )
    x = floats(rng, 1, 3, 2)
    found = kerasish.saving.load_model(tmp_path / "m.keras")([np.array([[3, 1, 0]]), x])
    assert_close(found, x[:, :2].mean(1))


def test_shapes_have_tensorflows_methods():
    x = Input((None, 4)) * 2
    x.set_shape([None, 7, None])
    assert x.shape.as_list() == [None, 7, 4] == x.get_shape().as_list()
    with pytest.raises(NotImplementedError, match="sparse and ragged"):
        KerasTensor((2,), sparse=True)


def test_a_symbol_knows_the_call_that_made_it():
    x, lstm = Input((None, 4)), layers.LSTM(4, return_sequences=True, return_state=True)
    assert lstm(lstm(x)[0])[2]._keras_history == (lstm, 1, 2)


def test_a_first_axis_need_not_be_the_batchs():
    positions, mask = KerasTensor((N, 4)), KerasTensor((N, N))
    assert (Input((None, 4)) + positions).shape == (N, N, 4)
    assert (Input((2, None, None)) + mask).shape == (N, 2, N, N)


@pytest.mark.parametrize("name", CASES)
def test_every_ops_known_sizes_hold_at_other_sizes(name):
    case = CASES[name][0]
    for axis in 0, -1:

        def freed(x, size=None, axis=axis):
            shape = list(x.shape)
            shape[axis] = size
            return KerasTensor(shape, x.dtype) if size is None else np.resize(x, shape)

        try:
            symbols = run(ops, name, case, freed)
        except ValueError as error:
            assert "number of outputs" in str(error)
            continue
        for size in 1, 6, 47:
            with suppress(ValueError, IndexError, RuntimeError):  # The op refuses that size.
                results = run(ops, name, case, lambda x, size=size: freed(x, size))
                for y, symbol in zip(results, symbols, strict=True):
                    is_squeezed = size == 1 and y.ndim < symbol.ndim
                    assert is_squeezed or TensorShape(symbol.shape).is_compatible_with(y.shape), (
                        size
                    )


def test_a_slice_may_have_symbolic_bounds(rng, tmp_path):
    x = Input((None, 4))
    Model(x, half := x[:, : ops.size(x[0]) // 8]).save(tmp_path / "m.keras")
    assert half.shape == (N, N, 4)
    values = floats(rng, 2, 6, 4)
    assert_close(kerasish.saving.load_model(tmp_path / "m.keras")(values), values[:, :3])


def test_a_layer_may_hold_the_batch_size(rng):
    class Tokens(layers.Layer):
        def call(self, x):
            return ops.reshape(2 * ops.reshape(x, (5 * 3, 4)), (5, 3, 4))

    x, data = Input((3, 4)), floats(rng, 10, 3, 4)
    model = Model(x, Tokens()(x))
    assert_close(model.predict(data, 5, verbose=0), 2 * data)
    with pytest.raises(ValueError, match="does not fit"):
        model.predict(data, 2, verbose=0)
