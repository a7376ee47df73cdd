"""`fit(micro_batch_size=...)` against the same fit without it, and against Keras."""

import random

import numpy as np
import pytest
import torch

import kerasish as ks
from kerasish import callbacks, layers, losses, metrics, ops, optimizers, processes, regularizers
from tests.memory import PeakOfSaved

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(23, 4)).astype("f"), RNG.uniform(size=(23, 2)).astype("f")
WEIGHTS = RNG.uniform(0, 2, 23).astype("f")
IDS = RNG.integers(1, 7, (23, 5)) * (np.arange(5) < RNG.integers(0, 6, (23, 1)))
IDS[:5] = 0  # A piece in which nothing counts.
LABELS = RNG.integers(0, 3, (23, 5))


def stack(*middle, **last):
    return ks.Sequential(
        [ks.Input((4,)), layers.Dense(6, "tanh"), *middle, layers.Dense(2, **last)]
    )


def tagger(library=ks):
    kinds = library.layers
    return library.Sequential(
        [library.Input((5,), dtype="int32"), kinds.Embedding(7, 4, mask_zero=True),
         kinds.Dense(4, "tanh"),
         kinds.Dense(3, "softmax", kernel_regularizer="l2")]
    )  # fmt: skip


class Own(layers.Layer):
    def __init__(self, function):
        super().__init__()
        self.function, self.inner = function, layers.Dense(6)
        self.count, self.calls = ks.Variable(0.0, trainable=False), 0

    def call(self, x):
        return self.function(self, self.inner(x))


def fitted(model, size, loss="mse", x=X, y=Y, optimizer=None, fit=None, **compiled):
    model.compile(optimizer or optimizers.SGD(0.1, 0.9, global_clipnorm=0.5), loss, **compiled)
    options = {"batch_size": 14, "epochs": 2, "shuffle": False, "verbose": 0} | (fit or {})
    history = model.fit(x, y, validation_data=(x, y), micro_batch_size=size, **options).history
    return history, model.get_weights()


def two_heads(size):
    ids = ks.Input((5,), dtype="int32")
    hidden = layers.Embedding(7, 4, mask_zero=True, activity_regularizer="l2")(ids)
    pooled = layers.GlobalAveragePooling1D()(hidden)
    heads = [layers.Dense(3, name="a")(hidden), *(layers.Dense(2, name=n)(pooled) for n in "bc")]
    loss = [losses.SparseCategoricalCrossentropy(True), "mae", losses.Huber(reduction="sum")]
    ids_, y = np.maximum(IDS, np.arange(5) == 0), [LABELS, Y, Y]
    return fitted(ks.Model(ids, heads), size, loss, ids_, y, loss_weights=[2.0, 0.5, 0.1])


def adds_a_mean(layer, x):
    layer.add_loss(ops.mean(x * x))
    return x


def counts(layer, x):
    layer.count.assign_add(1.0)
    return x / layer.count


class OwnLoss(ks.Sequential):
    def compute_loss(self, x, y, y_pred, sample_weight=None):
        return ops.max(ops.abs(y - y_pred)) + ops.sum(self.losses) ** 2


class Pair(ks.Model):
    """Its step calls two parts, mixes rows between them, and clips by hand."""

    def __init__(self):
        super().__init__()
        self.first, self.second = stack(), Own(adds_a_mean)

    def call(self, x):
        return self.second(self.first(x))[:, :2]

    def train_step(self, data):
        with ks.GradientTape() as tape:
            hidden = self.first(data[0], training=True)
            y = self.second(hidden - ops.mean(hidden, 0))
            loss = ops.sum(ops.square(y[:, :2] - data[1])) + sum(self.second.losses)
        gradients = tape.gradient(loss, self.trainable_weights)
        self.optimizer.apply([ops.clip(g, -1, 1) for g in gradients], self.trainable_weights)
        return {"loss": loss}


class BySuper(ks.Sequential):
    def train_step(self, data):
        return super().train_step((data[0] * 2, data[1]))


def frozen_statistics(size):
    return fitted(stack(layers.BatchNormalization(trainable=False)), size)


def sparse(model, size, **options):
    return fitted(model, size, "sparse_categorical_crossentropy", IDS, LABELS, **options)


def by_python(layer, x):
    return x * random.random() + np.random.normal()


CASES = {
    "plain": lambda n: fitted(stack(), n, metrics=["mae", metrics.RootMeanSquaredError()]),
    "penalties": lambda n: fitted(
        stack(kernel_regularizer=regularizers.L2(0.3), activity_regularizer="l1"), n
    ),
    "weights": lambda n: fitted(
        stack(), n, weighted_metrics=["mae"], fit={"sample_weight": WEIGHTS}
    ),
    "by_weights": lambda n: fitted(
        stack(),
        n,
        losses.MeanSquaredError("mean_with_sample_weight"),
        fit={"sample_weight": WEIGHTS},
    ),
    "sum": lambda n: fitted(stack(), n, losses.MeanSquaredError("sum")),
    "masks": lambda n: sparse(tagger(), n, metrics=["accuracy"]),
    "two_heads": two_heads,
    "dice": lambda n: fitted(stack(activation="sigmoid"), n, "dice"),
    "own_loss": lambda n: fitted(stack(), n, lambda y, z: ops.std(z - y)),
    "own_metric_and_masks": lambda n: sparse(tagger(), n, metrics=[lambda y, z: ops.max(z)]),
    "compute_loss": lambda n: fitted(OwnLoss([Own(adds_a_mean), layers.Dense(2)]), n, None),
    "own_layer": lambda n: fitted(stack(Own(adds_a_mean)), n),
    "counter": lambda n: fitted(stack(Own(counts)), n),
    "counter_again": lambda n: fitted(stack(Own(counts)), n, lambda y, z: ops.std(z - y)),
    "python_draws": lambda n: fitted(stack(Own(by_python)), n),
    "shared_noise": lambda n: fitted(stack(layers.Dropout(0.5, (1, 6))), n),
    "spectral": lambda n: fitted(stack(layers.SpectralNormalization(layers.Dense(3))), n),
    "spectral_again": lambda n: fitted(
        stack(layers.SpectralNormalization(layers.Dense(3))), n, lambda y, z: ops.std(z - y)
    ),
    "torch": lambda n: fitted(stack(layers.TorchModuleWrapper(torch.nn.Linear(6, 3))), n),
    "remat": lambda n: fitted(stack(ks.remat(Own(adds_a_mean))), n),
    "frozen_statistics": frozen_statistics,
    "scaled": lambda n: fitted(
        stack(), n, optimizer=optimizers.LossScaleOptimizer(optimizers.SGD())
    ),
    "custom_step": lambda n: fitted(Pair(), n),
    "step_by_super": lambda n: fitted(BySuper([layers.Dense(2)]), n),
}


def assert_close(got, expected, tolerance=2e-5):
    assert got[0].keys() == expected[0].keys()
    for name, values in expected[0].items():
        np.testing.assert_allclose(got[0][name], values, tolerance, tolerance, err_msg=name)
    for ours, theirs in zip(got[1], expected[1], strict=True):
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance)


@pytest.mark.parametrize("name", CASES)
def test_pieces_give_the_whole_batchs_weights_and_logs(name):
    results = []
    for size in None, 4, *[1] * (name in ("masks", "own_layer", "shared_noise")):
        ks.utils.set_random_seed(0)
        results.append(CASES[name](size))
    for result in results[1:]:
        assert_close(result, results[0])


def test_a_masked_and_regularized_update_is_that_of_keras(keras):
    ours, theirs = tagger(), tagger(keras)
    theirs.set_weights(ours.get_weights())
    for model, more in (ours, {"micro_batch_size": 5}), (theirs, {}):
        model.compile("sgd", "sparse_categorical_crossentropy")
        model.fit(IDS, LABELS, batch_size=23, epochs=2, shuffle=False, verbose=0, **more)
    assert_close(({}, ours.get_weights()), ({}, theirs.get_weights()), 1e-6)


def keeps(layer, x):
    layer.last = x
    return x


def counts_in_python(layer, x):
    layer.calls += 1
    return x / layer.calls


def assigns_rows(layer, x):
    layer.count.assign(ops.max(x))
    return x


def adds_a_sum(layer, x):
    layer.add_loss(ops.sum(x))
    return x


@ops.custom_gradient
def clips_gradient(x):
    return x, lambda upstream: upstream / ops.norm(upstream)


REFUSED = {
    "for BatchNormalization": layers.BatchNormalization,
    "rows": lambda: layers.TorchModuleWrapper(torch.nn.BatchNorm1d(6)),
    "mean|rows": lambda: Own(lambda _, x: x - ops.mean(x, 0)),
    "sums over rows": lambda: Own(adds_a_sum),
    "any across rows": lambda: Own(lambda _, x: x if ops.any(x > 0) else -x),
    "'last'": lambda: Own(keeps),
    "'calls'": lambda: Own(counts_in_python),
    "rows|variable": lambda: Own(assigns_rows),
    "rows|gradient": lambda: Own(lambda _, x: clips_gradient(x)),
    "softmax|rows": lambda: layers.Softmax(axis=0),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_mixes_rows_is_refused_before_any_update(reason):
    model = stack(REFUSED[reason]())
    before = [v.numpy().copy() for v in model.trainable_weights]
    with pytest.raises(ValueError, match=f"micro_batch_size, but .*({reason}).*remat"):
        fitted(model, 4)
    assert_close(({}, [v.numpy() for v in model.trainable_weights]), ({}, before), 0)


def test_always_divide_gives_each_piece_its_own_statistics():
    model = ks.Sequential(
        [ks.Input((4,)), layers.BatchNormalization(momentum=0.0), layers.Dense(2)]
    )
    with processes.always_divide():
        fitted(model, 4, x=X[:8], y=Y[:8])
    np.testing.assert_allclose(model.layers[0].moving_mean, X[4:8].mean(0), 1e-5)


def test_a_step_that_calls_no_layer_is_refused():
    class Bare(ks.Model):
        def train_step(self, data):
            return {"loss": ops.mean(data[0])}

    with pytest.raises(ValueError, match="calls no layer"):
        fitted(Bare(), 4)


@pytest.mark.parametrize("size", [0, -1, 2.5, "4"])
def test_a_bad_size_is_refused(size):
    with pytest.raises((TypeError, ValueError), match="micro_batch_size"):
        fitted(stack(), size)


@pytest.mark.parametrize("loss", ["mse", lambda y, z: ops.mean(z)])
def test_each_piece_drops_other_units_and_its_gradient_uses_those(loss):
    model = ks.Sequential([ks.Input((64,)), layers.Dropout(0.5), layers.Dense(1, use_bias=False)])
    model.set_weights([np.zeros((64, 1))])
    x, y = np.ones((8, 64), "f"), np.ones((8, 1), "f")
    _, (kernel,) = fitted(model, 2, loss, x, y, optimizers.SGD(1.0), {"epochs": 1})
    kept = np.abs(kernel) * (2 if loss == "mse" else 4)  # In how many rows each unit was.
    np.testing.assert_allclose(kept, kept.round(), atol=1e-5)
    assert (kept.round() % 4).any() and 3 < kept.mean() < 5


@pytest.mark.parametrize("loss", ["mse", "dice"])
def test_a_nan_in_the_last_piece_undoes_the_batch(loss):
    x = X.copy()
    x[-1] = np.nan
    results = []
    for size in None, 3:
        ks.utils.set_random_seed(0)
        model = stack(Own(counts))
        with pytest.raises(ks.NonFiniteError):
            fitted(model, size, loss, x, metrics=["mae"])
        logs = {name: float(value) for name, value in model.get_metrics_result().items()}
        results.append((logs, model.get_weights()))
    assert_close(*results)


def test_an_overflow_skips_the_update_and_halves_the_scale_once():
    model = stack(dtype="mixed_float16")
    before = model.get_weights()
    optimizer = optimizers.LossScaleOptimizer(optimizers.SGD(), initial_scale=2.0**40)
    _, after = fitted(model, 4, optimizer=optimizer, fit={"epochs": 1, "batch_size": 23})
    assert_close(({}, after), ({}, before), 0)
    assert float(optimizer.dynamic_scale) == 2.0**39


@pytest.mark.parametrize("loss", ["mse", "dice"])
def test_it_keeps_the_activations_of_one_piece(loss):
    x, y = np.ones((64, 50, 4), "f"), np.ones((64, 2), "f")
    peaks = []
    for size in None, 8:
        hidden = [layers.Dense(16, "gelu") for _ in range(4)]
        model = ks.Sequential([*hidden, layers.GlobalAveragePooling1D(), layers.Dense(2)])
        with PeakOfSaved() as saved:
            fitted(model, size, loss, x, y, fit={"batch_size": 64})
        peaks.append(saved.peak)
    assert peaks[1] < peaks[0] / 6


def test_no_call_sees_more_rows_and_a_callback_is_left_alone():
    seen = []
    model = ks.Sequential([layers.Lambda(lambda x: (seen.append(len(x)), x)[1]), layers.Dense(2)])
    fitted(model, 5)
    assert max(seen) == 5
    whole = callbacks.LambdaCallback(on_train_end=lambda logs: model(X))
    fitted(model, 5, fit={"callbacks": [whole]})
    assert seen[-1] == len(X)
