"""Masked steps, ignored labels and weights of 0 count nowhere, whatever the size of a batch."""

from functools import partial

import numpy as np
import pytest

import kerasish
from kerasish import Input, Model, Sequential, callbacks, layers, losses, metrics, ops, regularizers
from tests.support import assert_close, assert_identical

LENGTHS = np.array([4, 1, 0, 0, 3, 2, 4])
REAL = np.arange(4) < LENGTHS[:, None]
SIZES = 1, 2, 3, 7


def padded(rng, features=2):
    return (rng.uniform(0.5, 1, (*REAL.shape, features)) * REAL[..., None]).astype("float32")


def masking(units=2, activation=None, cls=Sequential, **options):
    kerasish.utils.set_random_seed(0)
    return cls([Input((4, 2)), layers.Masking(), layers.Dense(units, activation, **options)])


def evaluations(model, *data, **options):
    return [model.evaluate(*data, n, 0, return_dict=True, **options) for n in SIZES]


def errors(model, x, y):
    return np.square(model.predict(x, verbose=0) - y).mean(-1)


def squared(y_true, y_pred):
    return ops.mean(ops.square(y_true - y_pred), -1)


class Squared(losses.Loss):
    def call(self, y_true, y_pred):
        return squared(y_true, y_pred)


class Penalized(Sequential):
    def compute_loss(self, x, y, y_pred, sample_weight=None):
        return 0.1 * super().compute_loss(x, y, y_pred, sample_weight) + 3


class Returning(Sequential):
    def test_step(self, data):
        return {"loss": self.compute_loss(data[0], data[1], self(data[0]))}


class Offering(Sequential):
    def test_step(self, data):
        self.compute_loss(data[0], data[1], y_pred := self(data[0]))
        return self.compute_metrics(*data, y_pred)


class Tracking(Sequential):
    def test_step(self, data):
        loss = self.compute_loss(data[0], data[1], self(data[0]))
        self.metrics[0].update_state(loss, sample_weight=len(data[0]))
        return {m.name: m.result() for m in self.metrics}


# --- The size of a batch.


@pytest.mark.parametrize("loss", ["mse", squared, Squared, losses.MeanSquaredError(None)])
def test_a_masked_loss_is_the_mean_over_all_real_steps(rng, backend, loss):
    model, x, y = masking(kernel_regularizer=regularizers.L2(0.1)), padded(rng), padded(rng)
    model.compile("sgd", loss, loss_weights=2.0)
    weights, penalty = rng.uniform(size=7), 0.1 * np.square(model.get_weights()[0]).sum()
    expected = 2 * (errors(model, x, y) * weights[:, None])[REAL].mean() + penalty
    for logs in evaluations(model, x, y, sample_weight=weights):
        assert_close(logs["loss"], expected)


@pytest.mark.parametrize("cls", [Penalized, Returning, Offering, Tracking])
def test_so_it_is_in_overridden_steps(rng, cls):
    model, x, y = masking(cls=cls), padded(rng), padded(rng)
    model.compile("sgd", "mse")
    mean = errors(model, x, y)[REAL].mean()
    for logs in evaluations(model, x, y):
        assert_close(logs["loss"], 0.1 * mean + 3 if cls is Penalized else mean)


def test_each_output_has_its_own_count(rng):
    inputs = Input((4, 2))
    steps = layers.Dense(2, name="steps")(layers.Masking()(inputs))
    outputs = [steps, layers.Dense(3, "softmax", name="tags")(inputs)]
    model = Model(inputs, [*outputs, layers.Dense(1, name="row")(layers.Flatten()(inputs))])
    tagging = losses.SparseCategoricalCrossentropy(ignore_class=0)
    model.compile(kerasish.optimizers.SGD(0.0), ["mse", tagging, "mae"], [1.0, 0.5, 2.0])
    x, y = padded(rng), [padded(rng), rng.integers(0, 3, (7, 4)), rng.uniform(size=(7, 1))]
    a, b, c = model.predict(x, verbose=0)
    parts = {
        "steps_loss": np.square(a - y[0])[REAL].mean(),
        "tags_loss": -np.log(np.take_along_axis(b, y[1][..., None], -1))[y[1] != 0].mean(),
        "row_loss": np.abs(c - y[2]).mean(),
    }
    expected = {"loss": np.dot([*parts.values()], [1, 0.5, 2])} | parts
    history = model.fit(x, y, 3, verbose=0, validation_data=(x, y)).history
    for logs in evaluations(model, x, y):
        assert logs == pytest.approx(expected, 1e-5)
    for name, value in expected.items():
        assert_close([history[name][0], history[f"val_{name}"][0]], [value, value])


def test_a_mean_by_weights_is_over_all_batches(rng):
    model, x, y, w = Sequential([layers.Dense(2)]), padded(rng), padded(rng), REAL * 0.5
    model.compile("sgd", losses.MeanSquaredError("mean_with_sample_weight"))
    for logs in evaluations(model, x, y, sample_weight=w):
        assert_close(logs["loss"], errors(model, x, y)[REAL].mean())


def test_nothing_but_padding_gives_0(rng):
    model = masking()
    model.compile("sgd", "mse", metrics=["mae"])
    assert model.evaluate(np.zeros((3, 4, 2)), np.full((3, 4, 2), np.nan), 2, 0) == [0, 0]


def test_a_masked_last_axis_is_not_taken_for_features(rng):
    squeeze = layers.Lambda(lambda x: x[..., 0], mask=lambda x, mask: mask)
    model, x, y = Sequential([masking(1), squeeze]), padded(rng), rng.uniform(size=(7, 4))
    model.compile("sgd", "mse", metrics=["mae"])
    misses = (model.predict(x, verbose=0) - y)[REAL]
    assert_close(model.evaluate(x, y, 3, 0), [np.square(misses).mean(), np.abs(misses).mean()])


def test_after_a_layer_that_drops_the_mask_the_number_is_keras_s(rng, keras):
    x, y, results = padded(rng), rng.uniform(size=(7, 4, 1)), []
    weights = [rng.normal(size=(3, 2, 1)), np.ones(1)]
    for k in keras, kerasish:
        with pytest.warns(UserWarning, match="does not support masking"):
            conv = k.layers.Conv1D(1, 3, padding="same")
            model = k.Sequential([k.Input((4, 2)), k.layers.Masking(), conv])
            model.set_weights(weights)
            model.compile("sgd", "mse", metrics=["mae"])
            results.append(model.evaluate(x, y, batch_size=3, verbose=0))
    assert_close(*results)


# --- Targets that are not finite.


def relative(y_true, y_pred):
    return ops.mean(ops.square(ops.log(y_true) - y_pred) / y_true, -1)


DENSE = [
    "mse", "mae", "mape", "msle", "huber", "log_cosh", "poisson", "hinge", "squared_hinge", "kld",
    "categorical_hinge", "cosine_similarity", "binary_crossentropy", "categorical_crossentropy",
    "binary_focal_crossentropy", "categorical_focal_crossentropy", Squared, relative,
    losses.Dice(axis=-1),
]  # fmt: skip


@pytest.mark.parametrize("by_mask", [True, False])
@pytest.mark.parametrize("loss", [*DENSE, "sparse_categorical_crossentropy"])
def test_a_gap_trains_as_any_other_target_there_would(rng, loss, by_mask):
    x, y, results = padded(rng), rng.uniform(0.1, 0.9, (7, 4, 2)), []
    y, keep = (y, REAL[..., None]) if loss in DENSE else (y[..., 0].round(), REAL)
    for target in y, np.where(keep, y, rng.choice([np.nan, np.inf, -np.inf], y.shape)):
        model = masking(2, "softmax")
        model = model if by_mask else Sequential(model.layers[1:])
        model.compile("sgd", loss, metrics=["accuracy"])
        options = {"sample_weight": None if by_mask else REAL, "shuffle": False}
        loss_now = model.fit(x, target, 2, verbose=0, **options).history["loss"]
        results.append([loss_now, model.get_weights()])
    assert_identical(*results)


def test_a_gap_does_not_reach_a_weight_that_the_loss_reads(rng):
    model, y = masking(), np.where(REAL[..., None], padded(rng), np.nan)
    model.scale = kerasish.Variable(1.0)
    model.compile("sgd", lambda y, p: model.scale * squared(y, p))
    model.fit(padded(rng), y, verbose=0)
    assert 0 < float(model.scale) < 1


def test_a_gap_that_counts_is_still_refused(rng):
    model, y = masking(), padded(rng)
    y[0, 0, 0] = np.nan
    model.compile("sgd", squared)
    with pytest.raises(kerasish.NonFiniteError, match="in y"):
        model.fit(padded(rng), y, verbose=0)


def test_a_loss_that_reduces_by_itself_sees_the_gaps(rng):
    def own(y_true, y_pred):
        known = ops.isfinite(y_true)
        misses = ops.where(known, ops.nan_to_num(y_true) - y_pred, 0)
        return ops.sum(ops.square(misses)) / ops.sum(known)

    model, x, y = masking(), padded(rng), np.where(REAL[..., None], padded(rng), np.nan)
    model.compile("sgd", own)
    assert_close(model.evaluate(x, y, verbose=0), errors(model, x, y)[REAL].mean())


class Errors(metrics.Metric):
    """It heeds neither masks nor weights."""

    def __init__(self, compare):
        super().__init__(name="own")
        self.compare, self.mean = compare, metrics.Mean()

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.mean.update_state(self.compare(y_true, y_pred))

    def result(self):
        return self.mean.result()


@pytest.mark.parametrize("by_mask", [True, False])
def test_no_metric_sees_a_gap(rng, backend, by_mask):
    model = masking() if by_mask else Sequential([layers.Dense(2)])
    x, y = padded(rng), np.where(REAL[..., None], padded(rng), np.nan)
    kinds = ["mse", squared, lambda y, p: ops.mean(squared(y, p)), Errors(squared)]
    model.compile("sgd", "mse", metrics=kinds, weighted_metrics=["mse", squared])
    for logs in evaluations(model, x, y, sample_weight=None if by_mask else REAL):
        assert_close(list(logs.values())[1:], [errors(model, x, y)[REAL].mean()] * 6)


# --- Ignored labels.


def hits(y_true, y_pred):
    return ops.cast(ops.equal(ops.argmax(y_pred, -1), y_true), "float32")


@pytest.mark.parametrize("ignored", [-100, 0, 255])
@pytest.mark.parametrize("shape", [(7,), (7, 4), (7, 2, 2)])
def test_ignored_labels_count_in_no_metric(rng, ignored, shape):
    counts = (REAL[:, 1] if shape == (7,) else REAL).reshape(shape)
    x, y = rng.normal(size=(*shape, 3)), np.where(counts, rng.integers(1, 3, shape), ignored)
    model = Sequential([layers.Softmax()])
    own = [hits, lambda y, p: ops.mean(hits(y, p)), Errors(hits)]
    named = ["accuracy", metrics.SparseTopKCategoricalAccuracy(1), *own]
    others = ["sparse_categorical_crossentropy", metrics.MeanIoU(3, sparse_y_pred=False)]
    loss = partial(losses.sparse_categorical_crossentropy, ignore_class=ignored)
    model.compile("sgd", loss, metrics=others + named, weighted_metrics=["accuracy"])
    p, labels = model.predict(x, verbose=0)[counts], y[counts]
    entropy = -np.log(p[np.arange(len(p)), labels]).mean()
    iou = metrics.MeanIoU(3)(labels, p.argmax(-1))
    expected = [entropy, entropy, iou, *[np.mean(p.argmax(-1) == labels)] * 6]
    for logs in evaluations(model, x, y):
        assert_close(list(logs.values()), expected)


def test_a_sequence_stays_one_row_for_a_users_metric():
    def all_right(y_true, y_pred):
        return ops.min(hits(y_true, y_pred), -1)

    model = Sequential([layers.Embedding(3, 3, weights=[np.eye(3)])])
    loss = losses.SparseCategoricalCrossentropy(True, -100)
    model.compile("sgd", loss, metrics=[all_right])
    y = np.array([[0, 1, -100], [-100, 1, 1], [0, 1, 2], [0, -100, -100]])
    assert model.evaluate(np.tile([0, 1, 2], (4, 1)), y, verbose=0)[1] == 0.75


def test_accuracy_finds_the_classes_where_the_loss_does(rng):
    x, y = rng.normal(size=(5, 3, 3)), rng.integers(-1, 3, (5, 3))
    model = Sequential([layers.Identity()])
    loss = losses.SparseCategoricalCrossentropy(True, -1, axis=1)
    model.compile("sgd", loss, metrics=["accuracy"])
    assert_close(model.evaluate(x, y, 2, 0)[1], (x.argmax(1) == y)[y != -1].mean())


def test_minus_100_is_left_out_of_accuracy_beside_a_users_loss_and_refused_by_a_plain_one():
    model = Sequential([layers.Embedding(3, 3, weights=[np.eye(3)])])
    x, y = np.array([[1, 2, 0]]), np.array([[1, 0, -100]])
    model.compile("sgd", lambda y, p: p[..., 0], metrics=["accuracy"])
    assert model.evaluate(x, y, verbose=0)[1] == 0.5
    model.compile("sgd", losses.SparseCategoricalCrossentropy(True))
    with pytest.raises(ValueError, match=r"label -100.*ignore_class"):
        model.evaluate(x, y, verbose=0)


def test_class_weights_give_an_ignored_label_no_weight(rng):
    x, y = rng.normal(size=(7, 4, 3)), np.where(REAL, rng.integers(0, 3, (7, 4)), -100)
    model = Sequential([layers.Dense(3, "softmax")])
    loss = losses.SparseCategoricalCrossentropy(False, -100, "mean_with_sample_weight")
    model.compile(kerasish.optimizers.SGD(0.0), loss, weighted_metrics=["accuracy"])
    history = model.fit(x, y, 3, verbose=0, class_weight={1: 5.0, -100: 9.0}).history
    p, labels = model.predict(x, verbose=0)[REAL], y[REAL]
    values = -np.log(p[np.arange(len(p)), labels]), p.argmax(-1) == labels
    expected = [np.average(v, weights=np.where(labels == 1, 5, 1)) for v in values]
    assert_close([history["loss"][0], history["accuracy"][0]], expected)


def test_weights_that_one_number_cannot_tell_apart_are_refused(rng):
    model, x = Sequential([layers.Dense(2)]), padded(rng)
    model.compile("sgd", lambda y, p: ops.mean(squared(y, p)))
    plain = model.evaluate(x, x, verbose=0)
    assert_close(model.evaluate(x, x, sample_weight=np.full(7, 2), verbose=0), 2 * plain)
    with pytest.raises(ValueError, match="one number for the whole batch"):
        model.fit(x, x, sample_weight=LENGTHS, verbose=0)


@pytest.mark.parametrize("cls", [Sequential, Penalized])
def test_a_masked_loss_resumes_in_mid_epoch(rng, tmp_path, cls):
    x, y = padded(rng), padded(rng)

    def crash(batch, logs):
        if batch == 2:
            raise KeyError

    def run(folder, hook=None):
        (model := masking(cls=cls)).compile("sgd", "mse")
        backup = callbacks.BackupAndRestore(tmp_path / folder, save_freq=1)
        hooks = [backup, callbacks.LambdaCallback(on_train_batch_begin=hook)]
        return model.fit(x, y, 2, verbose=0, callbacks=hooks).history

    with pytest.raises(KeyError):
        run("crashed", crash)
    assert run("crashed") == run("whole")
