"""Holds every backend to `backend/interface.py`, with NumPy and finite differences as the judges.

The shortcuts and the optimizers' kernels are here too. `test_capabilities.py` has the rest.
"""

import itertools
import math
from contextlib import nullcontext
from functools import partial
from typing import get_args

import numpy as np
import pytest
import torch
from scipy import ndimage, special, stats

from kerasish.backend import interface
from kerasish.backend.training import Training
from kerasish.base import fast_paths
from tests.backend.suite import covers


@pytest.fixture(params=[True, False], ids=["fast", "plain"])
def either_path(request, monkeypatch):
    monkeypatch.setattr(fast_paths, "enabled", request.param)


def _map(function, x):
    if isinstance(x, list):
        return [_map(function, item) for item in x]
    return function(x) if isinstance(x, np.ndarray) else x


def _listed(x):
    return list(x) if isinstance(x, list | tuple) else [x]


def check(k, kernel, args, expected, smooth=True):
    """The values, that no argument changes, and the gradient of each float64 argument."""
    given = []
    tensors = _map(lambda a: given.append((a, k.tensor(a))) or given[-1][1], list(args))
    for found, wanted in zip(_listed(kernel(*tensors)), _listed(expected), strict=True):
        k.assert_equal(found, wanted)
    for array, tensor in given:
        k.assert_equal(tensor, array, 0)
    if smooth and k.has(Training):
        check_gradients(k, kernel, args)


def check_gradients(k, kernel, args, outputs=slice(None)):
    """Along a random direction, against central differences."""
    rng, sources, directions = np.random.default_rng(1), [], []

    def watched(array):
        if array.dtype != "float64":
            return k.tensor(array)
        sources.append(k.source(array))
        directions.append(rng.standard_normal(array.shape))
        return sources[-1]

    with k.recording(True):
        targets = _listed(kernel(*_map(watched, list(args))))[outputs]
    targets = [y for y in targets if k.dtype(y) == "float64"]
    if not targets:
        return
    upstream = [rng.standard_normal(tuple(y.shape)) for y in targets]

    def moved(step):
        remaining = iter(directions)
        shifted = _map(
            lambda a: k.tensor(a + step * next(remaining) if a.dtype == "float64" else a),
            list(args),
        )
        results = zip(_listed(kernel(*shifted))[outputs], upstream, strict=True)
        return sum((k.to_numpy(y) * weights).sum() for y, weights in results)

    gradients = k.gradients(targets, sources, list(map(k.tensor, upstream)))
    slope = sum((k.to_numpy(g) * d).sum() for g, d in zip(gradients, directions, strict=True))
    assert slope == pytest.approx((moved(1e-6) - moved(-1e-6)) / 2e-6, rel=1e-5, abs=1e-6)


# Storage.


@covers("from_numpy_rows")
def test_rows_of_an_array(k, rng):
    array, rows = rng.random((5, 2, 3), "float32"), np.array([4, 0, 4])
    for is_writable in True, False:
        array.flags.writeable = is_writable
        picked = k.to_numpy(k.from_numpy_rows(array, rows))
        np.testing.assert_array_equal(picked, array[rows], strict=True)
        assert not np.shares_memory(picked, array)
    mirrored = rng.random((5, 2, 1), "float32")[..., ::-1]  # NumPy calls it contiguous.
    k.assert_equal(k.from_numpy_rows(mirrored, rows), mirrored[rows])


@covers("is_tensor from_numpy to_numpy dtype cast full")
def test_dtypes(k):
    names = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
    for source in names:
        array = np.array([[0, 1.75, 100]]).astype(source)
        x = k.tensor(array)
        assert k.dtype(x) == source and k.cast(x, source) is x
        k.assert_equal(k.full((2, 0, 1), 1, source), np.ones((2, 0, 1), source))
        k.assert_equal(k.full((), 1, source), np.ones((), source))
        for target in names:
            k.assert_equal(k.cast(x, target), array.astype(target))
    assert not any(map(k.is_tensor, (1.0, [1.0], None, np.array(["a"]))))


@covers("copy new_weight assign fingerprint")
def test_weights_own_their_memory(k, rng):
    array = rng.random((3, 3))
    x = k.tensor(array)
    weight = k.new_weight(k.transpose(x, (1, 0)))
    copy, before = k.copy(weight), k.fingerprint(weight)
    assert k.to_numpy(weight).flags.c_contiguous and k.fingerprint(weight) == before
    k.assign(weight, k.transpose(weight, (1, 0)))
    k.assert_equal(weight, array)
    k.assert_equal(copy, array.T)
    assert k.fingerprint(weight) != before
    k.assign(weight, k.full((3, 3), 0, "float64"))
    k.assert_equal(x, array)


@covers("as_user_tensor user_value is_user_tensor alias set_tag get_tag")
def test_user_tensors_and_tags(k):
    x = k.tensor([1.0, 2.0])
    assert k.get_tag(x, "colour") is None and not k.is_user_tensor(x) and not k.is_user_tensor(1.0)
    k.set_tag(x, "colour", "red")
    other = k.alias(x)
    assert other is not x and k.get_tag(other, "colour") == "red"
    k.set_tag(other, "colour", "blue")
    assert k.get_tag(x, "colour") == "red"
    shown = k.as_user_tensor(other)
    assert k.is_user_tensor(shown) and k.get_tag(shown, "colour") == "blue"
    assert not k.is_user_tensor(k.alias(shown))
    assert (shown * np.array([3.0, 4.0])).numpy().tolist() == [3, 8]
    value = k.user_value(x)
    value += 1
    assert value.numpy().tolist() == [2, 3] and k.to_numpy(x).tolist() == [1, 2]
    total = shown
    total += np.ones((3, 2))
    assert total[2, 1].numpy() == 3 and shown.numpy().tolist() == [1, 2]


@covers("device_scope")
def test_device_scope(k):
    with k.device_scope("cpu"):
        assert str(k.full((), 1, "int32").device) == "cpu"
    with pytest.raises(ValueError, match="'tpu'"), k.device_scope("tpu"):
        pass


# Arithmetic.

UNARY = {
    "rsqrt": lambda x: x**-0.5,
    "erf": special.erf,
    "sigmoid": special.expit,
    "softplus": lambda x: np.log1p(np.exp(x)),
    "silu": lambda x: x * special.expit(x),
    "gelu": lambda x: x * stats.norm.cdf(x),
    "gelu_tanh": lambda x: x * special.expit(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "relu": lambda x: x * (x > 0),
}


@covers("unary")
def test_unary(k, rng):
    for name in get_args(interface.Unary):
        reference, kernel = UNARY.get(name) or getattr(np, name), partial(k.unary, name)
        narrow = name.startswith(("log", "arc")) or name.endswith("sqrt")
        for shape in (2, 5), ():
            x = np.asarray(rng.uniform(*((0.1, 0.9) if narrow else (-3, 3)), shape))
            check(k, kernel, [x], reference(x))
        if name in get_args(interface.FloatUnary):
            assert k.dtype(kernel(k.full((1,), 0.5, "float32"))) == "float32"
            assert np.isnan(k.to_numpy(kernel(k.tensor(np.nan))))


@covers("unary")
def test_unary_at_the_extremes(k):
    x = np.array([-1e4, 0, 1e4])
    for name, wanted in ("sigmoid", [0, 0.5, 1]), ("softplus", [0, math.log(2), 1e4]):
        check(k, partial(k.unary, name), [x], np.array(wanted), smooth=False)
    for name in "silu", "gelu", "gelu_tanh":
        check(k, partial(k.unary, name), [x], np.maximum(x, 0), smooth=False)
    odd = np.array([np.nan, np.inf, -np.inf, 0.5, 1.5, 2.5])
    for name in "isnan", "isfinite", "round":
        check(k, partial(k.unary, name), [odd], getattr(np, name)(odd), smooth=False)


@covers("binary")
def test_binary(k, rng):
    a, b = rng.uniform(0.5, 3, (2, 1, 3)), rng.uniform(-2, 2, (4, 1))
    i, j = rng.integers(-5, 5, (2, 6), "int32"), rng.integers(1, 4, 6, "int32")
    for name in get_args(interface.Binary):
        kernel, reference = partial(k.binary, name), getattr(np, name)
        for pair in (a, b), (a, 1.5), (np.array(2.5), np.array(1.5)):
            check(k, kernel, pair, reference(*pair), smooth=name != "floor_divide")
        for pair in () if name in ("divide", "arctan2") else ((i, j), (i, 2)):
            check(k, kernel, pair, reference(*pair))


@covers("reduce")
def test_reduce(k, rng):
    x = rng.standard_normal((2, 3, 4))
    for name in get_args(interface.Reduction):
        given = x > 0 if name in ("any", "all") else x
        for axes, keepdims in itertools.product([(1,), (2, 0), (0, 1, 2)], (False, True)):
            wanted = getattr(np, name)(given, axes, keepdims=keepdims)
            check(k, partial(k.reduce, name), [given, axes, keepdims], wanted)
    tall = k.full((2**20, 2), 0.1, "float32")
    k.assert_equal(k.reduce("mean", tall, (0,), False), np.full(2, 0.1, "float32"), 1e-5)


@covers("scan")
def test_scan(k, rng):
    for name, axis in itertools.product(get_args(interface.Scan), (0, 1)):
        for x in rng.standard_normal((3, 4)), rng.integers(0, 3, (3, 4), "int16"):
            check(k, k.scan, [name, x, axis], getattr(np, name)(x, axis, x.dtype))


@covers("scatter")
def test_scatter(k, rng):
    table, ids, rows = rng.random((4, 2)), np.array([2, 0, 2, 2, 3]), rng.random((5, 2))
    for name in get_args(interface.Combination):
        wanted = table.copy()
        for i, row in zip(ids, rows, strict=True):
            wanted[i] = getattr(np, name)(wanted[i], row)
        check(k, k.scatter, [name, table, ids, rows], wanted)
        check(k, k.scatter, [name, table, ids[:0], rows[:0]], table, smooth=False)


@covers("argmax argsort searchsorted")
def test_order_with_ties(k, rng):
    x = rng.integers(0, 3, (40, 30))
    for given, axis in itertools.product((x, x.astype("float32"), x > 0), (0, 1)):
        check(k, k.argmax, [given, axis], given.argmax(axis))
        check(k, k.argsort, [given, axis], given.argsort(axis, kind="stable"))
    ordered = np.array([0, 1, 1, 5])
    check(k, k.searchsorted, [ordered, x, False], (x[..., None] > ordered).sum(-1))
    check(k, k.searchsorted, [ordered, x, True], (x[..., None] >= ordered).sum(-1))


@covers("where clip")
def test_choices(k, rng):
    a, b = rng.standard_normal((3, 4)), rng.standard_normal(4)
    check(k, k.where, [a[:, :1] > 0, a, b], np.where(a[:, :1] > 0, a, b))
    for bounds in (-0.5, 0.5), (None, 0.0), (0.0, None):
        check(k, k.clip, [a, *bounds], np.clip(a, *bounds))


@covers("matmul einsum linear")
def test_products(k, rng):
    a, b, v = rng.random((2, 3, 4)), rng.random((4, 5)), rng.random(4)
    for pair in (a, b), (a, v), (v, b), (v, v):
        check(k, k.matmul, pair, np.matmul(*pair))
    check(k, k.einsum, ["...ij,jk,j->...k", a, b, v], ((a * v) @ b).sum(1))
    for x in a, a[0], v:
        check(k, k.linear, [x, b, None], x @ b)
        check(k, k.linear, [x, b, b[0]], x @ b + b[0])


@covers("extremes all_finite")
def test_summaries(k, either_path):
    assert k.extremes(k.tensor([[3, -(2**60) - 1], [7, 0]])) == (-(2**60) - 1, 7)
    assert k.extremes(k.tensor(0.5)) == (0.5, 0.5)
    fine = [k.full((2, 2), 3e38, "float32"), k.tensor(1.0)]
    assert k.all_finite([]) and k.all_finite(fine) and k.all_finite(fine[1:])
    for bad in np.nan, np.inf, -np.inf:
        assert not k.all_finite([k.tensor(bad)])
        assert not k.all_finite([*fine, k.tensor([1.0, bad])])


# Shaping.


@covers("reshape transpose broadcast_to concatenate stack split pad")
def test_rearranging(k, rng):
    x, y = rng.random((2, 3, 4)), rng.random((2, 1, 4))
    check(k, k.reshape, [x, (4, -1)], x.reshape(4, -1))
    check(k, k.transpose, [x, (2, 0, 1)], x.transpose(2, 0, 1))
    check(k, k.broadcast_to, [y, (5, 2, 3, 4)], np.broadcast_to(y, (5, 2, 3, 4)))
    check(k, k.concatenate, [[x, y], 1], np.concatenate([x, y], 1))
    check(k, k.stack, [[x, 2 * x]], np.stack([x, 2 * x]))
    check(k, k.split, [x, (1, 0, 3), 2], np.split(x, [1, 1], 2))
    padding = ((0, 0), (1, 2), (3, 0))
    check(k, k.pad, [x, padding, -1.0], np.pad(x, padding, constant_values=-1))
    check(k, k.pad, [x > 0.5, padding, False], np.pad(x > 0.5, padding))


@covers("index take_rows take_along_axis")
def test_picking(k, rng):
    x, ids, at = rng.random((3, 4, 5)), rng.integers(0, 3, (2, 6)), np.index_exp
    keys = [
        at[1, -1, 2], at[..., None, 1:4], at[::-1, None, 3:0:-2], at[..., -2::-3], at[:, 1:2:-1],
        at[:, ids], at[ids, :, ids], at[x[..., 0] > 0.5, ::-1],
    ]  # fmt: skip
    for key in keys:
        check(k, lambda x, items: k.index(x, tuple(items)), [x, list(key)], x[key])
    for some in ids, rng.integers(0, 3, (40, 30)):
        check(k, k.take_rows, [x[0], some], x[0][some])
    check(k, k.take_along_axis, [x, ids[None, :1], 2], np.take_along_axis(x, ids[None, :1], 2))


# Linear algebra. Factors are unique only up to signs, so they are checked by multiplying out.


@covers("cholesky det solve")
def test_square_matrices(k, rng):
    a, b = rng.random((2, 3, 3)) + 2 * np.eye(3), rng.random((2, 3, 4))
    check(k, k.det, [a], np.linalg.eigvals(a).prod(-1).real)
    check(k, k.det, [np.diag([2.0, -3.0])], -6.0)
    check(k, k.solve, [a, a @ b], b)
    check(k, lambda m: k.cholesky(m @ m.mT), [np.tril(a)], np.tril(a))
    for unfit in partial(k.cholesky, k.tensor(-a)), partial(k.solve, *map(k.tensor, (0 * a, b))):
        with pytest.raises(ValueError):
            unfit()


@covers("eigh qr svd")
def test_factorisations(k, rng):
    x = rng.standard_normal((2, 4, 3))
    symmetric = x.mT @ x
    values, vectors = map(k.to_numpy, k.eigh(k.tensor(np.tril(symmetric))))
    assert np.allclose(vectors * values[:, None] @ vectors.mT, symmetric)
    assert (np.diff(values) > 0).all()
    for complete, width in (False, 3), (True, 4):
        q, r = map(k.to_numpy, k.qr(k.tensor(x), complete))
        assert np.allclose(q @ r, x) and np.allclose(q.mT @ q, np.eye(width))
        assert not np.tril(r, -1).any()
        u, s, vh = map(k.to_numpy, k.svd(k.tensor(x), complete))
        assert np.allclose(u[..., :3] * s[:, None] @ vh, x) and np.allclose(u.mT @ u, np.eye(width))
        assert np.allclose(s**2, values[:, ::-1])
    if k.has(Training):
        check_gradients(k, lambda m: [f * f for f in k.eigh(m.mT @ m)], [x])
        check_gradients(k, lambda m: [f * f for f in (*k.qr(m, False), *k.svd(m, False))], [x])


# Neural networks.


def windows_of(x, window, strides, dilation):
    """`(batch, *places, channels, *window)`."""
    spans = [(size - 1) * rate + 1 for size, rate in zip(window, dilation, strict=True)]
    views = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(1, x.ndim - 1)))
    return views[tuple(slice(None, None, step) for step in (1, *strides, 1, *dilation))]


GEOMETRIES = [
    ((7,), (3,), (2,), (1,)),
    ((7,), (2,), (1,), (3,)),
    ((6, 7), (3, 2), (1, 2), (2, 1)),
    ((4, 5, 4), (2, 3, 1), (2, 1, 3), (1, 1, 1)),
]


@covers("conv")
def test_conv(k, rng):
    for (sizes, window, strides, dilation), groups in itertools.product(GEOMETRIES, (1, 2, 4)):
        x, kernel = rng.random((2, *sizes, 4)), rng.random((*window, 4 // groups, 8))
        padding, rank = ((1, 2), (0, 0), (1, 1))[: len(sizes)], len(sizes)
        seen = windows_of(np.pad(x, [(0, 0), *padding, (0, 0)]), window, strides, dilation)
        parts = np.split(np.moveaxis(seen, rank + 1, -1), groups, -1), np.split(kernel, groups, -1)
        y = np.concatenate([np.tensordot(*pair, rank + 1) for pair in zip(*parts, strict=True)], -1)
        bias = rng.random(8)
        check(k, k.conv, [x, kernel, None, strides, padding, dilation], y)
        check(k, k.conv, [x, kernel, bias, strides, padding, dilation], y + bias)


@covers("conv")
def test_a_large_kernel_in_few_places(k, rng):
    for sizes, window, strides, dilation in GEOMETRIES:
        x, kernel = rng.random((2, *sizes, 16)), rng.random((*window, 16, 512))
        bias = rng.random(512)
        padding, rank = ((1, 2), (0, 0), (1, 1))[: len(sizes)], len(sizes)
        for rates in dilation, (1,) * rank:
            seen = windows_of(np.pad(x, [(0, 0), *padding, (0, 0)]), window, strides, rates)
            y = np.tensordot(np.moveaxis(seen, rank + 1, -1), kernel, rank + 1)
            fixed = k.tensor(kernel), k.tensor(bias), strides, padding, rates
            check(k, lambda x, fixed=fixed: k.conv(x, *fixed), [x], y + bias)
            narrow = k.tensor(kernel[..., :2]), None, *fixed[2:]  # One row takes that way too.
            check(k, lambda x, narrow=narrow: k.conv(x, *narrow), [x[:1]], y[:1, ..., :2])
            assert k.conv(k.tensor(x[:0]), *fixed).shape == y[:0].shape


@covers("conv_transpose")
def test_conv_transpose(k, rng):
    for sizes, window, strides, dilation in GEOMETRIES:
        x, kernel = rng.random((2, *sizes, 2)), rng.random((*window, 3, 2))
        last = (np.array(sizes) - 1) * strides + (np.array(window) - 1) * dilation
        y = np.zeros((2, *(last + 1), 3))
        for place, tap in itertools.product(np.ndindex(sizes), np.ndindex(window)):
            target = np.multiply(place, strides) + np.multiply(tap, dilation)
            y[:, *target] += x[:, *place] @ kernel[tap].T
        check(k, k.conv_transpose, [x, kernel, strides, dilation], y)


@covers("max_pool average_pool")
def test_pooling(k, rng):
    for sizes, window, strides, _ in GEOMETRIES:
        x, axes = rng.standard_normal((2, *sizes, 3)), tuple(range(-len(sizes), 0))
        seen = windows_of(x, window, strides, [1] * len(sizes))
        check(k, k.max_pool, [x, window, strides], seen.max(axes))
        check(k, k.average_pool, [x, window, strides], seen.mean(axes))


@covers("layer_norm batch_norm")
def test_normalising(k, rng):
    x, scale, offset = rng.random((2, 3, 4)), rng.random(4), rng.random(4)
    for a, b in itertools.product((None, scale), (None, offset)):
        by_row, by_batch = (
            (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.1)
            * (1 if a is None else a) + (0 if b is None else b)
            for axes in (2, (0, 1))
        )  # fmt: skip
        check(k, k.layer_norm, [x, a, b, 0.1], by_row)
        wanted = by_batch, x.mean((0, 1)), x.var((0, 1))
        check(k, k.batch_norm, [x, a, b, 0.1], wanted, smooth=False)
        if k.has(Training):
            check_gradients(k, k.batch_norm, [x, a, b, 0.1], outputs=slice(1))
    check(k, k.batch_norm, [x[0, :1], None, None, 0.1], (0 * x[0, :1], x[0, 0], 0 * scale), False)


@covers("relu_in_place")
def test_relu_in_place_on_a_view_of_a_large_result(k, rng):
    x = rng.choice([-1, 1], (16,) * 4) * rng.uniform(0.1, 1, (16,) * 4)
    views = [
        (lambda y: k.reshape(y, (256, -1)), x.reshape(256, -1)),
        (lambda y: k.transpose(y, (0, 2, 3, 1)), x.transpose(0, 2, 3, 1)),
        (lambda y: k.transpose(y, (0, 3, 2, 1)), x.transpose(0, 3, 2, 1)),
    ]
    for view, seen in views:
        check(k, lambda y, view=view: k.relu_in_place(view(k.copy(y))), [x], seen.clip(0))


@covers("relu_in_place softmax log_softmax binary_cross_entropy sparse_cross_entropy")
def test_activations_and_losses(k, rng):
    x, targets, labels = rng.standard_normal((3, 4)), rng.random((3, 4)), np.array([3, 0, 1])
    x[0, 0], x[1, 0] = 800, -800
    check(k, lambda x: k.relu_in_place(k.copy(x)), [x], x.clip(0))
    for axis in 0, 1:
        check(k, k.softmax, [x, axis], special.softmax(x, axis))
        check(k, k.log_softmax, [x, axis], special.log_softmax(x, axis))
    binary = -targets * special.log_expit(x) - (1 - targets) * special.log_expit(-x)
    sparse = -special.log_softmax(x, 1)[range(3), labels]
    for mean in False, True:
        check(k, k.binary_cross_entropy, [x, targets, mean], binary.mean() if mean else binary)
        check(k, k.sparse_cross_entropy, [x, labels, mean], sparse.mean() if mean else sparse)


# Shortcuts. Each may decline.


@covers("fused_recurrence")
@pytest.mark.parametrize("lengths", [None, [2, 3]])
def test_fused_recurrence(k, rng, lengths):
    def step(kind, a, b, h, c=None):
        if kind == "lstm":
            i, f, g, o = np.split(a + b, 4, -1)
            c = special.expit(f) * c + special.expit(i) * np.tanh(g)
            return [special.expit(o) * np.tanh(c), c]
        if kind == "gru":
            z, r, _ = np.split(special.expit(a + b), 3, -1)
            return [z * h + (1 - z) * np.tanh(a[:, 4:] + r * b[:, 4:])]
        return [np.tanh(a + b) if kind == "tanh" else (a + b).clip(0)]

    x, ends = rng.standard_normal((2, 3, 5)), lengths or [3, 3]
    for kind, gates in ("tanh", 1), ("relu", 1), ("gru", 3), ("lstm", 4):
        kernel, recurrent, bias = (rng.standard_normal((n, 2 * gates)) for n in (5, 2, 2))
        states = [list(rng.standard_normal((1 + (kind == "lstm"), 2, 2)))]
        for t in range(3):
            sums = x[:, t] @ kernel + bias[0], states[-1][0] @ recurrent + bias[1]
            states.append(step(kind, *sums, *states[-1]))
        given = [x, states[0], kernel, recurrent, bias if kind == "gru" else bias.sum(0)]
        found = k.fused_recurrence(kind, *_map(k.tensor, given), lengths and k.tensor(lengths))
        for row, end in enumerate(ends) if found else ():
            k.assert_equal(found[0][row, :end], [state[0][row] for state in states[1 : end + 1]])
            for last, wanted in zip(found[1], states[end], strict=True):
                k.assert_equal(last[row], wanted[row])


@covers("has_stepped_recurrence stepped_recurrence")
def test_stepped_recurrence(k, rng):
    shapes = (2, 3, 5), (2, 4), (5, 4), (4, 4), (2, 5), (2, 4)
    x, state, kernel, recurrent, dropped, noise = map(rng.standard_normal, shapes)
    mask, states = np.array([[1, 0, 1], [0, 1, 1]], bool), [state]
    for step, real in zip(x.swapaxes(0, 1), mask.T[..., None], strict=True):
        new = np.tanh(step * dropped @ kernel + states[-1] * noise @ recurrent)
        states.append(np.where(real, new, states[-1]))
    given = _map(k.tensor, [x, [state], [kernel, recurrent, None], [[dropped], [noise]], mask])
    found = k.stepped_recurrence("simple", "tanh", *given, True)
    if k.has_stepped_recurrence(k.tensor(x)):
        k.assert_equal(found[0], np.stack(states[1:], 1))
        k.assert_equal(found[1][0], states[-1])


@covers("unpadded_lstm")
def test_unpadded_lstm(k, rng):
    mask = np.arange(40) < rng.integers(1, 20, (16, 1))
    x, states = rng.standard_normal((16, 40, 32)) * mask[..., None], [np.zeros((16, 32))] * 2
    weights = [rng.standard_normal(shape) / 8 for shape in ((32, 128), (32, 128), 128)]
    found = k.unpadded_lstm(*_map(k.tensor, [x, mask, states, *weights]), False)
    output, memory = states
    for step, real in zip(x.swapaxes(0, 1), mask.T[..., None], strict=True):
        write, keep, new, read = np.split(
            step @ weights[0] + output @ weights[1] + weights[2], 4, 1
        )
        memory = special.expit(keep) * memory + special.expit(write) * np.tanh(new)
        output = np.where(real, special.expit(read) * np.tanh(memory), output)
    if found is not None:
        k.assert_equal(found, output)


@covers("resized_linearly sampled_linearly")
def test_resampling(k, rng):
    x, places = rng.standard_normal((2, 90, 50, 2)), rng.uniform(-120, 200, (2, 1, 9, 7))
    zoom = 1, 1 / 3, 2, 1
    cases = [
        (
            k.resized_linearly(k.tensor(x), 30, 100),
            ndimage.zoom(x, zoom, order=1, mode="nearest", grid_mode=True),
        )
    ]
    for mode in "grid-constant", "nearest", "reflect":
        planes = x.transpose(0, 3, 1, 2).reshape(4, 90, 50)
        read = [ndimage.map_coordinates(y, places[:, 0], order=1, mode=mode) for y in planes]
        found = k.sampled_linearly(*_map(k.tensor, [x, *places]), mode.removeprefix("grid-"))
        cases.append((found, np.reshape(read, (2, 2, 9, 7)).transpose(0, 2, 3, 1)))
    for found, wanted in cases:
        if found is not None:
            k.assert_equal(found, wanted)


@covers("conv_peaks rectified fused_ctc")
def test_other_shortcuts(k, rng):
    x, kernel = rng.standard_normal((2, 40, 3)), rng.standard_normal((2, 3, 4))
    convolved = x[:, :-1] @ kernel[0] + x[:, 1:] @ kernel[1]
    p = special.softmax(x[:, :2], -1)
    paths = p[:, 0, 1] * (p[:, 1, 0] + p[:, 1, 1]) + p[:, 0, 0] * p[:, 1, 1]
    alignment = _map(k.tensor, [np.log(p), *(np.array(y) for y in ([[1], [1]], [1, 1], [2, 2]))])
    cases = [
        (k.conv_peaks(k.tensor(x), k.source(kernel), (1,), [(0, 0)], (1,)), convolved.max(1)),
        (k.rectified("relu6", k.tensor(9 * x), 0), (9 * x).clip(0, 6)),
        (k.rectified("leaky_relu", k.tensor(x), 0.1), np.maximum(x, 0.1 * x)),
        (k.rectified("elu", k.tensor(x), 2), np.where(x > 0, x, 2 * np.expm1(x))),
        (k.fused_ctc(*alignment, 0), -np.log(paths)),
    ]
    for found, wanted in cases:
        if found is not None:
            k.assert_equal(found, wanted)


@covers("fused_attention")
def test_fused_attention(k, rng):
    query, key, value = rng.random((2, 3, 4, 5)), *rng.random((2, 2, 3, 2, 5))
    scores = 0.7 * np.einsum("bqhd,bkhd->bhqk", query, key.repeat(2, 2))
    some = np.array([[[[1, 0, 1], [0, 0, 0], [0, 1, 0]]]], bool)
    for mask, causal, allowed in (None, False, 1), (None, True, np.tri(3)), (some, False, some):
        weights = np.exp(scores) * allowed
        weights /= weights.sum(-1, keepdims=True).clip(1e-30)
        found = k.fused_attention(*_map(k.tensor, [query, key, value, mask]), 0.7, causal, 0.0, 0)
        if found is not None:
            k.assert_equal(found, np.einsum("bhqk,bkhd->bqhd", weights, value.repeat(2, 2)))


@covers("loss_slope")
def test_loss_slope(k, rng):
    x, y = rng.standard_normal((3, 2)), rng.random((3, 2))
    for kind, wanted in ("binary", (special.expit(x) - y) / 6), ("squared", (x - y) / 3):
        if (found := k.loss_slope(kind, k.tensor(x), k.tensor(y))) is not None:
            k.assert_equal(found, wanted)


# Randomness.


@covers("random_uniform random_normal dropout_mask")
def test_draws(k):
    def mask(shape, dtype, seed):
        return k.dropout_mask(shape, 0.2, dtype, seed)

    for draw in k.random_uniform, k.random_normal, mask:
        for dtype, shape in ("float16", ()), ("float32", (0, 2)), ("float64", (3, 1)):
            x = draw(shape, dtype, 2**64 - 1)
            assert k.is_tensor(x) and (tuple(x.shape), k.dtype(x)) == (shape, dtype)
        first, again, other = (k.to_numpy(draw((99,), "float32", seed)) for seed in (1, 1, 2))
        assert (first == again).all() and (first != other).any()
    for draw, law in (k.random_uniform, "uniform"), (k.random_normal, "norm"):
        assert stats.kstest(k.to_numpy(draw((100000,), "float32", 3)), law).pvalue > 1e-3
    assert k.extremes(k.random_uniform((50000,), "float16", 3))[1] < 1
    for rate in 0.001, 0.2, 0.9:
        kept = k.to_numpy(k.dropout_mask((50000,), rate, "float64", 4))
        assert np.unique(kept).tolist() == [0, 1 / (1 - rate)]
        assert stats.binomtest(int((kept == 0).sum()), 50000, rate).pvalue > 1e-3


@covers("seed_library library_random_state set_library_random_state")
def test_the_librarys_own_generator(k):
    device = k.full((), 0, "float32").device
    draws = {"numpy": np.random.rand, "torch": lambda: torch.rand((), device=device).item()}
    k.seed_library(1)
    other = repr(k.library_random_state())
    draw = draws.get(k.name, lambda: (repr(k.library_random_state()), k.seed_library(1)))
    k.seed_library(2**63)
    state, first = k.library_random_state(), draw()
    assert draw() != first and repr(state) != other
    k.set_library_random_state(state)
    k.random_normal((3,), "float32", 0)
    assert draw() == first
    k.seed_library(2**63)
    assert draw() == first


# Training.


@covers("recording set_differentiable stop_gradient")
def test_a_backend_trains_or_says_what_to_use(k):
    refusal = pytest.raises(NotImplementedError, match="use torch")
    with nullcontext() if k.has(Training) else refusal:
        k.prepare_training()
    with k.recording(False):
        k.assert_equal(k.stop_gradient(k.source([1.0])), [1.0])


@covers("borrow_as_plain")
def test_a_borrowed_tensor_is_plain_until_it_is_given_back(k):
    assert not k.borrow_as_plain(k.as_user_tensor(k.tensor([1.0])))
    weight = k.new_weight(k.tensor([1.0]))
    k.set_differentiable(weight, True)
    assert not k.borrow_as_plain(k.user_value(weight))
    y = k.as_user_tensor(k.unary("exp", weight))
    assert k.borrow_as_plain(y) != k.is_user_tensor(y)
    assert k.is_user_tensor(k.as_user_tensor(y))


@covers("on_one_core")
def test_one_core_gives_the_same_product(k, rng):
    x = rng.random((40, 40))
    with k.on_one_core():
        check(k, k.matmul, [x, x], x @ x)


@covers("cores_taken release_cores")
def test_released_cores_come_back(k, rng):
    x, taken = rng.random((300, 300)), k.cores_taken()
    for _ in range(2):
        check(k, k.matmul, [x, x], x @ x)
        k.release_cores()
    assert k.cores_taken() == taken >= 0


@covers("prepare_training gradients recording set_differentiable stop_gradient")
def test_gradients(trains, k):
    k.prepare_training()
    x, unused, frozen = k.source(3.0), k.source(1.0), k.source(2.0)
    k.set_differentiable(frozen, False)
    with k.recording(False):
        assert list(k.gradients([x * x], [x])) == [None]
    with k.recording(True):
        y = x * x * k.stop_gradient(x) * frozen
        slope, *missing = k.gradients([y, x * 1], [x, unused, frozen], keep_history=True)
        k.assert_equal(slope, 37.0)
        assert missing == [None, None]
        (slope,) = k.gradients([y], [x], differentiable=True)
        k.assert_equal(k.gradients([slope], [x])[0], 12.0)


@covers("branch history_clock recorded_at clear_gradient")
def test_history(trains, k):
    x = k.source(3.0)
    with k.recording(True):
        early, clock = x * 2, k.history_clock()
        twig, constant = k.branch(early), k.branch(k.tensor(5.0))
        y = early * twig * constant
    assert k.recorded_at(x) is None
    assert k.recorded_at(early) < clock <= k.recorded_at(y) < k.history_clock()
    found = k.gradients([y], [twig, early, constant], keep_history=True)
    assert [k.to_numpy(g).item() for g in found] == [30, 60, 36]
    y.backward()
    assert x.grad is not None
    k.clear_gradient(x)
    assert x.grad is None


@covers("on_backward")
def test_an_action_runs_at_each_backward_pass_through_a_tensor(trains, k):
    x, passes = k.source(3.0), []
    with k.recording(True):
        watched, other = x * 2, x * 5
    k.on_backward(watched, lambda: passes.append(1))
    found = [k.gradients([y], [x], keep_history=True)[0] for y in (watched, other, watched)]
    assert [k.to_numpy(g).item() for g in found] == [2, 5, 2] and len(passes) == 2


@covers("is_of_weight")
def test_a_view_of_a_weight_is_known(trains, k):
    weight = k.source(np.ones((2, 2)))
    tensors = weight, k.reshape(weight, (4,)), k.copy(weight)
    assert [k.is_of_weight(x) for x in tensors] == [True, True, False]


@covers("detached_alias")
def test_a_detached_alias(trains, k):
    weight = k.source([1.0, 2.0])
    alias = k.detached_alias(weight)
    assert k.recorded_at(alias * 2) is None
    k.assign(weight, k.tensor([5.0, 6.0]))
    k.assert_equal(alias, [5.0, 6.0])


@covers("joint_norm squares")
def test_sizes_of_gradients(trains, k, rng, either_path):
    arrays = [rng.random(shape, "float32") for shape in [(), (0, 2), (3, 4), (100, 100)]]
    tensors = [*map(k.tensor, arrays), *(k.transpose(k.tensor(a), (1, 0)) for a in arrays[2:])]
    arrays += [a.T for a in arrays[2:]]
    wanted = np.linalg.norm(np.concatenate([a.ravel() for a in arrays]))
    assert k.joint_norm(tensors) == pytest.approx(wanted, 1e-4)
    for square, array in zip(k.squares(tensors), arrays, strict=True):
        k.assert_equal(square, array * array)
    for bad, size in itertools.product([np.nan, -np.inf, 2e19], [1, 10000]):
        for dtype in "float32", "bfloat16":
            assert not k.joint_norm([*tensors, k.full((size,), bad, dtype)]) < 1.9e19


@covers("finite_flag")
def test_finite_flag(k, either_path):
    for count, last in itertools.product((0, 2), (1e308, np.nan, -np.inf)):
        tensors = [*[k.tensor([1.0])] * count, k.tensor([2.0, last])]
        k.assert_equal(k.finite_flag(tensors), last == 1e308)


@covers("write_count")
def test_write_count(trains, k):
    weights = [k.source([1.0]), k.source([2.0])]
    before = k.write_count(weights)
    assert k.write_count(weights) == before
    k.assign(weights[1], k.tensor([2.0]))
    assert k.write_count(weights) != before


@covers("scale_and_add")
def test_scale_and_add(trains, k, rng, either_path):
    a, b = rng.random((2, 3))
    for keep, terms, wanted in (0.5, None, a / 2), (1, [b], a + 3 * b), (2, [b], 2 * a + 3 * b):
        target = k.source(a)
        k.scale_and_add([target], keep, terms and [k.tensor(b)], 3.0)
        k.assert_equal(target, wanted)


@covers("adam_update")
def test_adam_update(trains, k, rng, either_path):
    for amsgrad in False, True:
        w, m, v, peak = rng.random((3, 2)), 0, 0, 0
        weight, slots = k.source(w), [[k.tensor(0 * w)] for _ in range(2 + amsgrad)]
        for step in 1, 2, 3:
            g = rng.standard_normal((2, 3)).T / step**2
            strided = k.transpose(k.tensor(g.T), (1, 0))
            size = 0.1 * math.sqrt(1 - 0.6**step) / (1 - 0.8**step)
            k.adam_update([weight], [strided], slots, size, (0.8, 0.6), 0.01)
            m, v = 0.8 * m + 0.2 * g, 0.6 * v + 0.4 * g**2
            peak = np.maximum(peak, v) if amsgrad else v
            w = w - size * m / (np.sqrt(peak) + 0.01)
            k.assert_equal(weight, w, 1e-6)


@covers("rmsprop_update")
def test_rmsprop_update(trains, k, rng, either_path):
    for centered in False, True:
        w, v, mean = rng.random(4), 0, 0
        weight, velocity, average = k.source(w), k.tensor(0 * w), k.tensor(0 * w)
        for g in rng.standard_normal((3, 4)):
            averages = [average] if centered else None
            k.rmsprop_update([weight], [k.tensor(g)], [velocity], averages, 0.8, 0.01, -0.1)
            v, mean = 0.8 * v + 0.2 * g**2, (0.8 * mean + 0.2 * g) * centered
            w = w - 0.1 * g / np.sqrt(v - mean**2 + 0.01)
            k.assert_equal(weight, w)
