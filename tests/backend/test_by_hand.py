"""The kernels with a backward pass of our own, against autograd on the plain path and Keras."""

from functools import partial
from itertools import product

import numpy as np
import pytest
import torch

import kerasish
from kerasish import config, layers, ops
from kerasish.backend.selection import kernels
from kerasish.backend.torch import by_hand, lanes, recurrence, shaping
from tests.support import assert_close


def both_ways(compute, tolerance):
    """Checks that the fast paths give the plain result of `compute`."""
    results = []
    for is_fast in True, False:
        config.set_fast_paths(is_fast)
        try:
            kerasish.utils.set_random_seed(1)
            results.append(compute())
        finally:
            config.set_fast_paths(True)
    assert_close(*results, tolerance)


def with_gradients(outputs, sources, order=1):
    outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    total = sum((y * torch.arange(y.numel()).view(y.shape).cos()).sum() for y in outputs)
    found = torch.autograd.grad(total, sources, create_graph=order > 1)
    if order > 1:
        found = torch.autograd.grad(sum((g * g).sum() for g in found), sources)
    return [*outputs, *found]


def nodes_behind(y):
    nodes, waiting = set(), [y.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {type(node).__name__ for node in nodes}


def leaf(*shape, dtype=torch.float64):
    seeded = torch.Generator().manual_seed(sum(shape))
    return torch.randn(*shape, dtype=dtype, generator=seeded).requires_grad_()


KINDS = "SimpleRNN", "GRU", "early GRU", "LSTM"


def recurrent(library, kind):
    if kind == "early GRU":
        return partial(library.layers.GRU, reset_after=False)
    return getattr(library.layers, kind)


RECURRENT = list(
    product(
        KINDS,
        ("tanh", "relu", "sigmoid", "linear"),
        (0.0, 0.3),
        (False, True),
    )
)


@pytest.mark.parametrize("batch", [1, 4, 16])  # The last lies in memory the other way round.
@pytest.mark.parametrize(("kind", "activation", "rate", "is_masked"), RECURRENT)
def test_a_stepped_recurrence_gives_autograds_numbers(
    monkeypatch, kind, activation, rate, is_masked, batch
):
    rng = np.random.default_rng([RECURRENT.index((kind, activation, rate, is_masked)), batch])
    every, has_bias, backwards, is_second = map(bool, rng.integers(0, 2, 4))
    units, features = rng.integers(1, 4, 2).tolist()
    monkeypatch.setattr(recurrence, "_LEAST_GATES", 0)
    monkeypatch.setattr(recurrence, "_LEAST_ROWS", batch * int(rng.choice([1, 2, 5])))
    shares = np.linspace(0.7, 0, batch)[:, None] ** 0.5
    mask = torch.from_numpy(rng.random((batch, 5)) < shares) if is_masked else None
    is_stepped = rate or is_masked or (kind, activation) != ("LSTM", "tanh")

    def compute():
        layer = recurrent(kerasish, kind)(
            units, activation, dropout=rate, recurrent_dropout=rate, use_bias=has_bias,
            bias_initializer="random_normal", return_sequences=every, return_state=True,
            go_backwards=backwards, dtype="float64",
        )  # fmt: skip
        x, states = leaf(batch, 5, features), [leaf(batch, units) for _ in layer.state_size]
        outputs = layer(x, initial_state=states, mask=mask, training=True)
        taken = "_RecurrenceBackward" in nodes_behind(outputs[0])
        assert taken == bool(is_stepped and config.fast_paths())
        sources = [x, *states, *(weight.value for weight in layer.weights)]
        return with_gradients(outputs, sources, 1 + is_second)

    both_ways(compute, 1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_a_stepped_recurrence_has_keras_gradients(keras, rng, kind):
    x, found = rng.normal(size=(3, 6, 2)).astype("float32"), []
    mask = torch.from_numpy(rng.random((3, 6)) < 0.7)
    pair = [recurrent(library, kind)(4, "relu") for library in (keras, kerasish)]
    for layer in pair:
        layer.build(x.shape)
        layer.set_weights(pair[0].get_weights())
        y = layer(torch.from_numpy(x), mask=mask)
        found.append(with_gradients(y, [weight.value for weight in layer.weights]))
    assert_close(*found)


@pytest.mark.parametrize(("shape", "order"), [((), 1), ((0,), 1), ((7, 5), 1), ((7, 5), 2)])
def test_a_large_tables_rows_have_autograds_gradient(monkeypatch, rng, order, shape):
    monkeypatch.setattr(shaping, "_LARGE_TABLE", 100)
    ids = torch.tensor(rng.integers(0, 9, shape), dtype=torch.int32)

    def compute():
        rows = shaping.take_rows(table := leaf(9, 3), ids)
        assert ("_RowsBackward" in nodes_behind(rows)) == config.fast_paths()
        return with_gradients(rows * rows, [table], order)

    both_ways(compute, 1e-9)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(1, 4, 2), (4, 1, 2)])
def test_what_a_recurrence_was_given_may_change_before_its_backward_pass(kind, shape):
    def compute():
        layer = recurrent(kerasish, kind)(3, dropout=0.3, recurrent_dropout=0.3)
        x, states = torch.ones(shape), [torch.ones(shape[0], 3) for _ in layer.state_size]
        y = layer(x, initial_state=states, training=True)
        x.zero_()
        layer.cell.bias.assign(np.ones(layer.cell.bias.shape))
        return with_gradients(y, [layer.cell.kernel.value, layer.cell.recurrent_kernel.value])

    both_ways(compute, 1e-5)


def test_scratch_is_aligned_as_torchs_own():
    blocks = [by_hand.empty(leaf(1), 3, n) for n in range(1, 30)]
    assert {(x.detach_().data_ptr() % 64, x.dtype) for x in blocks} == {(0, torch.float64)}


def padded_batch(rng, dtype):
    """Rows of every length from 0, padded before, after and between their steps."""
    mask = rng.random((24, 40)) < np.linspace(0, 1, 24)[:, None] ** 2
    mask[::3], mask[1::3] = np.sort(mask[::3]), np.sort(mask[1::3])[:, ::-1]
    return leaf(24, 40, 32, dtype=dtype), torch.from_numpy(rng.permutation(mask))


@pytest.mark.parametrize("seed", range(8))
def test_an_lstm_that_skips_its_padding_gives_the_plain_numbers(seed):
    every, has_bias, is_wide = (bool(seed >> bit & 1) for bit in range(3))
    dtype = "float64" if is_wide else "float32"

    def compute():
        x, mask = padded_batch(np.random.default_rng(seed), getattr(torch, dtype))
        half = layers.LSTM(32, return_sequences=every, use_bias=has_bias, dropout=0.2, dtype=dtype)
        layer = layers.Bidirectional(half, dtype=dtype)
        y = layer(x, mask=mask, training=True)
        assert ("EmbeddingBackward0" in nodes_behind(y)) == config.fast_paths()
        return with_gradients(y, [x, *(weight.value for weight in layer.weights)], 1 + is_wide)

    both_ways(compute, 1e-8 if is_wide else 1e-4)


def test_rows_that_share_a_lane_do_not_reach_each_other(rng):
    layer, (x, mask) = layers.LSTM(32), padded_batch(rng, torch.float32)
    y = layer(x, mask=mask)
    for row in range(len(x)):
        (slopes,) = torch.autograd.grad(y[row].sum(), x, retain_graph=True)
        assert not slopes[torch.arange(len(x)) != row].any()
    spoiled = x.detach().clone()
    spoiled[::2] = torch.nan
    assert_close(layer(spoiled, mask=mask)[1::2], y[1::2])


def test_given_states_start_every_row_of_a_padded_batch(rng):
    x, mask = padded_batch(rng, torch.float32)
    for first in torch.ones(24, 32), torch.zeros(24, 32, requires_grad=True):

        def compute(first=first):
            y = layers.LSTM(32)(x, initial_state=[first, first], mask=mask)
            return with_gradients(y, [first if first.requires_grad else x])

        both_ways(compute, 1e-4)


def test_transforms_and_a_second_pass_go_through_a_recurrence():
    layer, x = layers.GRU(3, dtype="float64"), leaf(2, 4, 2)
    y = layer(x).as_subclass(torch.Tensor)
    rows = torch.eye(6, dtype=x.dtype).view(6, 2, 3)
    one_by_one = [torch.autograd.grad(y, x, row, retain_graph=True)[0] for row in rows]
    (batched,) = torch.autograd.grad(y, x, rows, is_grads_batched=True)
    assert_close(batched, torch.stack(one_by_one), 1e-12)
    assert torch.autograd.gradcheck(layer, x, check_forward_ad=True)


def test_the_result_of_a_recurrence_may_be_changed_in_place():
    def compute():
        x, layer = leaf(2, 4, 2), layers.GRU(3, return_sequences=True, dtype="float64")
        return with_gradients(layer(x).mul_(2), [x])

    both_ways(compute, 1e-9)


@pytest.mark.parametrize("seed", range(18))
def test_the_peaks_of_a_convolution_have_the_dense_gradients(seed):
    rng, rank = np.random.default_rng(seed), 1 + seed % 3
    sizes = [[150], [17, 21], [9, 8, 10]][rank - 1]
    window, spread = (rng.integers(1, most, rank).tolist() for most in (4, 3))
    options = {"strides" if seed % 2 else "dilation_rate": spread, "dtype": "float64"}
    options["padding"] = str(rng.choice(["valid", "same", "causal"][: 3 if rank == 1 else 2]))

    def compute():
        x = leaf(3, *sizes, 2)
        with torch.no_grad():  # Whole numbers sum exactly, so that equal windows tie.
            x.copy_((3 * x).round() * (seed % 5 > 0))
        conv = getattr(layers, f"Conv{rank}D")(
            4, window, activation=["elu", None][seed // 4 % 2], **options
        )
        pool = getattr(layers, f"GlobalMaxPooling{rank}D")(keepdims=seed > 8, dtype="float64")
        model = kerasish.Sequential([kerasish.Input(x.shape[1:], dtype="float64"), conv, pool])
        conv.kernel.assign(ops.round(conv.kernel * 8) / 8)
        y = model(x, training=True)
        assert ("_PeaksBackward" in nodes_behind(y)) == config.fast_paths()
        return with_gradients(y, [x, conv.kernel.value, conv.bias.value], 1 + (seed % 7 == 3))

    both_ways(compute, 1e-9)


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_short_rows_give_the_same_softmax_and_loss(rng, classes):
    labels = torch.from_numpy(rng.integers(0, classes, 5000))

    def compute():
        x = leaf(5000, classes)
        losses = [kernels.sparse_cross_entropy(x, labels, mean) for mean in (True, False)]
        return with_gradients([kernels.softmax(x, 1), kernels.log_softmax(x, 1), *losses], [x])

    both_ways(compute, 1e-9)


def test_relu6_has_keras_slopes_at_its_corners_in_any_step(keras):
    values = np.tile(np.array([-1, 0, 3, 6, 7], "float32"), (2, 10_000))
    x = torch.from_numpy(values).requires_grad_()
    (slopes,) = torch.autograd.grad(keras.layers.ReLU(6.0)(x).sum(), x)
    assert_close(torch.autograd.grad(layers.ReLU(6.0)(x).sum(), x)[0], slopes)

    dense = layers.Dense(values.shape[1], use_bias=False)
    model = kerasish.Sequential([kerasish.Input((2,)), dense, layers.ReLU(6.0)])
    dense.kernel.assign(values)
    model.compile(kerasish.optimizers.SGD(1.0), lambda y, outputs: 2 * ops.sum(outputs, 1))
    model.fit(np.eye(2), np.zeros(2), verbose=0)
    assert_close(values - dense.kernel.numpy(), slopes)


@pytest.mark.parametrize("case", ["usual", "too short", "blank label", "ruled out", "no frames"])
def test_torchs_ctc_is_taken_only_where_it_is_right(rng, case):
    labels, label_counts, frames = rng.integers(1, 4, (3, 4)), [4, 0, 2], [9, 5, 6]
    frames[0] = {"too short": 3, "no frames": 0}.get(case, 9)
    labels[2, 1] *= case != "blank label"

    def compute():
        x = leaf(3, 9, 4)
        logits = x.where(torch.arange(9)[:, None] * torch.arange(4) != 2, -np.inf)
        loss = ops.ctc_loss(labels, logits if case == "ruled out" else x, label_counts, frames)
        is_fused = any(name.startswith("CtcLoss") for name in nodes_behind(loss))
        assert is_fused == (case == "usual" and config.fast_paths())
        return with_gradients(loss, [x])

    both_ways(compute, 1e-9)


@pytest.mark.parametrize("fill_mode", ["constant", "nearest", "reflect", "mirror", "wrap"])
@pytest.mark.parametrize("fill_value", [0, 0.5])
def test_warped_and_resized_images_are_the_plain_ones(rng, fill_mode, fill_value):
    images = rng.random((3, 45, 61, 3), "float32")
    transforms = np.eye(3).ravel()[:8] + rng.normal(size=(3, 8)) * [1, 1, 40, 1, 1, 40, 1e-3, 1e-3]
    size = rng.integers(1, 130, 2).tolist()

    def compute():
        x = torch.tensor(images, requires_grad=True)
        warped = [
            ops.image.affine_transform(images, given, "bilinear", fill_mode, fill_value)
            for given in (transforms, transforms[0])
        ]
        return *warped, *with_gradients(ops.image.resize(x, size), [x])

    both_ways(compute, 1e-4)


def test_a_warp_by_whole_pixels_keeps_bytes_and_class_numbers(rng):
    shift = [1, 0, 3, 0, 1, -2, 0, 0]
    for dtype in "uint8", "float32":
        images = rng.integers(0, 256, (2, 75, 101, 3)).astype(dtype)
        moved = ops.convert_to_numpy(ops.image.affine_transform(images, shift))
        np.testing.assert_array_equal(moved[:, 2:, :-3], images[:, :-2, 3:])


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_pointwise_convolution_is_one_product(rank):
    def compute():
        layer = getattr(layers, f"Conv{rank}D")(24, 1, activation="relu", dtype="float64")
        x = leaf(2, *[3] * rank, 8)
        y = layer(x, training=True)
        assert ("AddmmBackward0" in nodes_behind(y)) == config.fast_paths()
        return with_gradients(y, [x, *(weight.value for weight in layer.weights)])

    both_ways(compute, 1e-10)


@pytest.mark.parametrize("seed", range(20))
def test_rows_fit_their_lanes_with_a_step_between_them(seed):
    rng = np.random.default_rng(seed)
    steps = int(rng.integers(1, 300))
    lengths = np.append(rng.integers(0, rng.integers(steps) + 1, rng.integers(300)), 1)
    places, starts, count, width = lanes._arranged(lengths, steps)
    taken = np.zeros((count, width + 1), int)
    for lane, start, length in zip(places, starts, lengths, strict=True):
        assert start + length <= width <= steps
        taken[lane, start : start + length + 1] += 1
    assert taken.max() == 1
