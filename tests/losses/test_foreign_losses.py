"""torch's and Keras's losses in `compile`, against those libraries themselves."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import kerasish
from kerasish import Input, Model, Sequential, layers, losses
from tests.support import assert_close, assert_identical

REAL = np.arange(3) < np.array([3, 1, 0, 2, 3])[:, None]
CLASS_WEIGHTS = torch.tensor([0.5, 1.0, 4.0])


def same(rng, shape):
    return rng.uniform(0.1, 0.9, shape).astype("float32")


def signs(rng, shape):
    return rng.choice([-1, 1], shape)


def bits(rng, shape):
    return rng.integers(0, 2, shape).astype(bool)


def labels(rng, shape):
    return rng.integers(0, shape[-1], shape[:-1]).astype("int32")


def some_ignored(rng, shape):
    return np.where(rng.uniform(size=shape[:-1]) < 0.4, -100, labels(rng, shape)).astype("float32")


class Plain(nn.CrossEntropyLoss):
    pass


class Doubled(nn.CrossEntropyLoss):
    def forward(self, a, b):
        return 2 * super().forward(a, b)


class Shifted(nn.MSELoss):
    def forward(self, a, b):
        return super().forward(a + 1, b)


CASES = [
    (nn.MSELoss(), same), (nn.L1Loss(), same), (nn.SmoothL1Loss(beta=0.2), same),
    (nn.HuberLoss(delta=0.1), same), (nn.PoissonNLLLoss(), same), (nn.BCELoss(), bits),
    (nn.KLDivLoss(reduction="batchmean"), same), (nn.HingeEmbeddingLoss(), signs),
    (nn.SoftMarginLoss(), signs), (nn.BCEWithLogitsLoss(pos_weight=CLASS_WEIGHTS), bits),
    (nn.MultiLabelSoftMarginLoss(CLASS_WEIGHTS), bits), (nn.MultiMarginLoss(), labels),
    (nn.NLLLoss(CLASS_WEIGHTS), some_ignored), (nn.CrossEntropyLoss(CLASS_WEIGHTS), same),
    (nn.CrossEntropyLoss(CLASS_WEIGHTS, label_smoothing=0.1), some_ignored),
    (nn.CrossEntropyLoss(ignore_index=1), labels), (Plain(), some_ignored),
    (Doubled(), some_ignored), (Shifted(), same), (functional.cross_entropy, some_ignored),
    (functional.binary_cross_entropy, same), (partial(functional.gaussian_nll_loss, var=2.0), same),
    (partial(functional.nll_loss, weight=CLASS_WEIGHTS, ignore_index=0), labels),
]  # fmt: skip


def by_torch(loss, outputs, y):
    """With each step as a row of its own."""
    y = torch.tensor(y)
    y = y.long().ravel() if y.ndim < outputs.ndim else y.float().reshape(-1, 3)
    return loss(outputs.reshape(-1, 3), y)


def shifting(shape, *before):
    """Its outputs are its inputs, until the bias learns."""
    return Sequential([Input(shape), *before, layers.Dense(3, kernel_initializer="identity")])


@pytest.mark.parametrize(("loss", "make"), CASES)
def test_values_and_gradients_are_torchs_whatever_the_batch_size(rng, loss, make):
    x, y = same(rng, (9, 3)), make(rng, (9, 3))
    (model := shifting((3,))).compile(kerasish.optimizers.SGD(1.0), loss, metrics=[loss])
    expected = by_torch(loss, outputs := torch.tensor(x, requires_grad=True), y)
    for size in 1, 4:
        assert_close(model.evaluate(x, y, size, 0), [expected, expected])
    model.train_on_batch(x, y)
    assert_close(model.get_weights()[1], -torch.autograd.grad(expected, outputs)[0].sum(0))


@pytest.mark.parametrize(("loss", "make"), [c for c in CASES if type(c[0]) is not nn.KLDivLoss])
def test_masked_steps_are_left_out(rng, loss, make):
    x, y = same(rng, (5, 3, 3)) * REAL[..., None], make(rng, (5, 3, 3)).astype("float32")
    expected = by_torch(loss, torch.tensor(x[REAL]), y[REAL])
    y[~REAL] = np.nan
    (model := shifting((3, 3), layers.Masking())).compile(kerasish.optimizers.SGD(0.0), loss)
    assert_close([model.evaluate(x, y, size, 0) for size in (1, 5)], [expected] * 2)
    model.fit(x, y, 1, verbose=0)
    assert np.isfinite(model.get_weights()[1]).all()


@pytest.mark.parametrize("reduction", ["mean", "sum", "batchmean"])
@pytest.mark.filterwarnings("ignore:reduction")
def test_its_own_reduction_holds(rng, reduction):
    x, y, loss = same(rng, (4, 2, 3)), same(rng, (4, 2, 3)), nn.KLDivLoss(reduction=reduction)
    (model := shifting((2, 3))).compile("sgd", loss)
    assert_close(model.evaluate(x, y, verbose=0), loss(torch.tensor(x), torch.tensor(y)))


def test_sample_weights_class_weights_and_accuracy(rng):
    x, y = rng.normal(size=(5, 3, 3)), np.where(REAL, rng.integers(0, 2, (5, 3)), -100)
    model = shifting((3, 3))
    model.compile(kerasish.optimizers.SGD(0.0), nn.CrossEntropyLoss, metrics=["accuracy"])
    weights = rng.uniform(size=5)
    logs = model.fit(x, y, 2, verbose=0, sample_weight=weights, class_weight={1: 3}).history
    each = by_torch(nn.CrossEntropyLoss(reduction="none"), torch.tensor(x), y).reshape(5, 3)
    expected = (each.numpy() * weights[:, None] * np.where(y == 1, 3, 1))[REAL].mean()
    assert_close(logs, {"loss": [expected], "accuracy": [(x.argmax(-1) == y)[REAL].mean()]})


def test_class_weights_may_be_float64(rng):
    x, y = same(rng, (9, 3)), labels(rng, (9, 3))
    (model := shifting((3,))).compile("sgd", nn.CrossEntropyLoss(CLASS_WEIGHTS.double()))
    expected = by_torch(nn.CrossEntropyLoss(CLASS_WEIGHTS), torch.tensor(x), y)
    assert_close(model.evaluate(x, y, verbose=0), expected)


def test_each_output_has_its_own_and_a_vector_is_not_broadcast(rng):
    inputs, (x, y) = Input((1,)), rng.normal(size=(2, 6))
    model = Model(inputs, {"a": layers.Identity()(inputs), "b": layers.Identity()(inputs)})
    model.compile("sgd", {"a": nn.MSELoss(), "b": nn.BCEWithLogitsLoss()}, metrics={"b": "acc"})
    logs = model.evaluate(x[:, None], {"a": y, "b": y > 0}, verbose=0, return_dict=True)
    assert_close(logs["a_loss"], np.square(x - y).mean())
    assert_close(logs["b_loss"], np.logaddexp(0, np.where(y > 0, -x, x)).mean())
    assert_close(logs["b_acc"], np.mean((x > 0) == (y > 0)))
    (wide := shifting((3,))).compile("sgd", nn.MSELoss())
    with pytest.raises(ValueError, match="expected the same shape"):
        wide.evaluate(np.ones((3, 3)), np.ones(3), verbose=0)


def test_the_classes_are_along_axis_1_where_only_that_fits_or_it_is_said(rng):
    model, loss = Sequential([layers.TorchModuleWrapper(nn.Identity())]), nn.CrossEntropyLoss()
    for steps, given in (4, loss), (3, losses.TorchLoss(loss, axis=1)):
        x, y = same(rng, (2, 3, steps)), rng.integers(0, 3, (2, steps))
        model.compile("sgd", given, metrics=["accuracy"])
        expected = [loss(torch.tensor(x), torch.tensor(y)), np.mean(x.argmax(1) == y)]
        assert_close(model.evaluate(x, y, verbose=0), expected)
    model.compile("sgd", loss)
    with pytest.raises(ValueError, match="Say which"):
        model.evaluate(x, y, verbose=0)


class OutputsFirst(nn.Module):
    def forward(self, scores, target):
        return (scores - 2 * target).mean()


class TargetsFirst(nn.Module):
    def forward(self, y_true, scores):
        return (scores - 2 * y_true).mean()


class Unnamed(nn.Module):
    def forward(self, a, b):
        return (a - 2 * b).mean()


class OnlyOutputsNamed(nn.Module):
    def forward(self, yhat, y):
        return (yhat - 2 * y).mean()


@pytest.mark.parametrize(
    "loss", [OutputsFirst(), TargetsFirst(), OnlyOutputsNamed(), losses.TorchLoss(Unnamed())]
)
def test_a_users_module_says_which_argument_takes_the_targets(loss):
    (model := shifting((3,))).compile("sgd", loss, metrics=[loss])
    assert model.evaluate(np.ones((2, 3)), np.full((2, 3), 5), verbose=0) == [-9, -9]


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (Unnamed(), "which argument of Unnamed.forward"),
        (lambda outputs, labels: outputs - labels, "as its second argument"),
        (lambda y_pred, y: y_pred - y, "as its second argument"),
        (lambda p, true: p - true, "as its second argument"),
        (nn.MSELoss().forward, "as its second argument"),
        (nn.CTCLoss(), "takes log_probs, targets, input_lengths"),
        (functional.triplet_margin_loss, "takes anchor"),
    ],
)
def test_an_unknown_order_or_a_third_argument_is_refused(loss, message):
    for settings in {"loss": loss}, {"loss": "mse", "metrics": [loss]}:
        with pytest.raises(ValueError, match=message):
            shifting((3,)).compile("sgd", **settings)


def test_one_number_of_a_users_module_takes_neither_masks_nor_weights():
    x = np.ones((5, 3, 3)) * REAL[..., None]
    (model := shifting((3, 3), layers.Masking())).compile("sgd", OutputsFirst())
    with pytest.raises(ValueError, match="padding would count"):
        model.evaluate(x, x, verbose=0)
    (model := shifting((3, 3))).compile("sgd", OutputsFirst())
    with pytest.raises(ValueError, match="one number for the whole batch"):
        model.evaluate(x, x, sample_weight=np.arange(5), verbose=0)


@pytest.mark.parametrize(("loss", "make"), [CASES[i] for i in (2, 9, 14, 19, 22)])
@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_torchs_own_are_saved_with_their_options(rng, tmp_path, name, loss, make):
    x, y = same(rng, (9, 3)), make(rng, (9, 3))
    (model := shifting((3,))).compile("adam", loss, metrics=[loss])
    model.train_on_batch(x, y)
    model.save(tmp_path / name)
    others = kerasish.models.load_model(tmp_path / name), pickle.loads(pickle.dumps(model))
    expected = [model.train_on_batch(x, y), model.get_weights()]
    for other in others:
        assert_identical([other.train_on_batch(x, y), other.get_weights()], expected)


def test_a_subclass_is_loaded_only_with_an_instance(tmp_path):
    (model := shifting((3,))).compile("sgd", loss := Doubled(ignore_index=0))
    model.save(path := tmp_path / "m.keras")
    with pytest.warns(UserWarning, match="not compiled.*'Doubled' needs an instance"):
        kerasish.models.load_model(path, {"Doubled": Doubled})
    loaded, data = kerasish.models.load_model(path, {"Doubled": loss}), (np.eye(3), np.arange(3))
    assert loaded.evaluate(*data, verbose=0) == model.evaluate(*data, verbose=0)


def test_keras_does_not_take_one_for_its_own(keras, tmp_path):
    (model := shifting((3,))).compile("sgd", nn.MSELoss())
    model.save(tmp_path / "m.keras")
    with pytest.raises((TypeError, ValueError), match="TorchLoss"):
        keras.models.load_model(tmp_path / "m.keras")


def test_kerass_losses_and_metrics_become_ours(keras, rng, tmp_path):
    x, y, weights = rng.normal(size=(9, 3)), labels(rng, (9, 3)), rng.uniform(size=9)
    results = []
    for k in keras, kerasish:
        model = k.Sequential([k.Input((3,)), k.layers.Identity()])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        top = keras.metrics.SparseTopKCategoricalAccuracy(2, name="top")
        wrapped = keras.metrics.MeanMetricWrapper(keras.metrics.sparse_categorical_accuracy, "w")
        named = [keras.metrics.sparse_categorical_accuracy, top, wrapped]
        model.compile("sgd", loss, weighted_metrics=named)
        model.evaluate(x, 2 - y, verbose=0)
        results.append(model.evaluate(x, y, 4, 0, weights))
    model.save(tmp_path / "m.keras")
    loaded = kerasish.models.load_model(tmp_path / "m.keras")
    assert_close([results[1], loaded.evaluate(x, y, 4, 0, weights)], [results[0]] * 2)


def test_kerass_wrapper_of_a_loss_function_does_too(keras):
    wrapped = keras.metrics.MeanMetricWrapper(keras.losses.mean_absolute_error)
    (model := shifting((3,))).compile("sgd", keras.losses.huber, metrics=[wrapped])
    assert model.evaluate(np.ones((2, 3)), np.full((2, 3), 4), verbose=0) == [2.5, 3]


def test_a_classifier_gives_torchs_loss_labels_and_knows_its_logarithms(rng):
    pytest.importorskip("sklearn")
    x, y = same(rng, (9, 3)), np.arange(9) % 3
    model = Sequential([shifting((3,)), layers.Activation("log_softmax")])
    model.compile("sgd", nn.NLLLoss())
    fitted = kerasish.wrappers.SKLearnClassifier(model).fit(x, y, verbose=0)
    assert_close(fitted.predict_proba(x), np.exp(fitted.model_.predict(x, verbose=0)))


def test_subclasses_of_kerass_are_refused(keras):
    own_loss = type("Mine", (keras.losses.Loss,), {})()
    own_metric = type("Mine", (keras.metrics.Mean,), {})()
    for settings in {"loss": own_loss}, {"metrics": [own_loss]}, {"metrics": [own_metric]}:
        with pytest.raises(TypeError, match="Write a kerasish"):
            shifting((3,)).compile("sgd", **settings)
