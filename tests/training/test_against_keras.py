"""Whole runs against Keras 3, from copied weights: the logs and the final weights."""

import numpy as np
import pytest

import kerasish
from tests.support import assert_close, floats

ROWS = 22  # Not a multiple of the batch size.


def compare(keras, make, x, y, tolerance=1e-4, **options):
    ours, theirs = make(kerasish), make(keras)
    for model in ours, theirs:
        model.predict(x, verbose=0)
    theirs.set_weights(ours.get_weights())
    options = {"batch_size": 8, "epochs": 2, "shuffle": False, "verbose": 0} | options
    assert_close(*(model.fit(x, y, **options).history for model in (ours, theirs)), tolerance)
    assert ours.history.history.keys() == theirs.history.history.keys()
    assert_close(ours.get_weights(), theirs.get_weights(), tolerance)
    assert_close(
        *(model.evaluate(x, y, verbose=0, return_dict=True) for model in (ours, theirs)), tolerance
    )


def mlp(k, units, activation):
    return k.Sequential(
        [k.Input((5,)), k.layers.Dense(6, "tanh"), k.layers.Dense(units, activation)]
    )


@pytest.mark.parametrize(
    "name, options",
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "clipvalue": 0.05}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        ("RMSprop", {}),
        ("RMSprop", {"momentum": 0.5, "centered": True, "clipnorm": 0.1}),
        ("Adam", {}),
        ("Adam", {"amsgrad": True, "epsilon": 1e-2, "global_clipnorm": 0.1}),
        ("Adam", {"use_ema": True, "ema_momentum": 0.5}),
        ("Adam", {"use_ema": True, "ema_momentum": 0.5, "ema_overwrite_frequency": 2}),
        ("Adam", {"gradient_accumulation_steps": 2}),
        ("AdamW", {"weight_decay": 0.5}),
    ],
)
def test_optimizers(keras, rng, name, options):
    def make(k):
        model = mlp(k, 2, None)
        model.compile(getattr(k.optimizers, name)(0.05, **options), "mse", metrics=["mae"])
        return model

    compare(keras, make, floats(rng, ROWS, 5), floats(rng, ROWS, 2))


@pytest.mark.parametrize("weighting", ["none", "sample_weight", "class_weight"])
@pytest.mark.parametrize("loss", ["binary", "categorical", "sparse_categorical"])
def test_classifiers(keras, rng, loss, weighting):
    labels = rng.integers(0, 2 if loss == "binary" else 3, ROWS)

    def make(k):
        model = mlp(k, 1, "sigmoid") if loss == "binary" else mlp(k, 3, "softmax")
        more = (
            []
            if loss.startswith("sparse")
            else [k.metrics.Precision(name="p"), k.metrics.Recall(0.3, name="r")]
        )
        model.compile(
            k.optimizers.Adam(0.05),
            f"{loss}_crossentropy",
            metrics=["accuracy", *more],
            weighted_metrics=["accuracy"],
        )
        return model

    options = {
        "sample_weight": rng.random(ROWS).astype("float32"),
        "class_weight": {0: 3.0, 1: 0.5},
    }
    y = np.eye(3)[labels] if loss == "categorical" else labels
    options = {weighting: options[weighting]} if weighting in options else {}
    compare(keras, make, floats(rng, ROWS, 5), y, validation_split=0.2, **options)


def test_convnet_with_the_rewritten_plan(keras, rng):
    def make(k):
        L = k.layers
        model = k.Sequential(
            [k.Input((9, 9, 1)), L.Conv2D(3, 3, activation="relu"), L.MaxPooling2D(padding="same"),
             L.BatchNormalization(momentum=0.8), L.Flatten(), L.Dense(3)]
        )  # fmt: skip
        model.compile(
            k.optimizers.SGD(0.05),
            k.losses.SparseCategoricalCrossentropy(True),
            metrics=["accuracy"],
        )
        return model

    compare(keras, make, floats(rng, ROWS, 9, 9, 1), rng.integers(0, 3, ROWS))


def test_several_inputs_and_outputs(keras, rng):
    def make(k):
        ids, numbers = k.Input((3,), dtype="int32", name="ids"), k.Input((6,), name="numbers")
        shared = k.layers.Dense(4, "relu", kernel_regularizer=k.regularizers.L1L2(0.01, 0.02))
        words = k.layers.Flatten()(k.layers.Embedding(9, 2)(ids))
        joined = k.layers.Concatenate()([shared(words), shared(numbers) * 2 - numbers[:, :4]])
        outputs = [
            k.layers.Dense(1, name="price")(joined),
            k.layers.Dense(3, "softmax", name="kind")(joined),
        ]
        model = k.Model({"ids": ids, "numbers": numbers}, outputs)
        model.compile(
            "rmsprop",
            {"kind": "sparse_categorical_crossentropy", "price": "mae"},
            {"price": 0.5, "kind": 2.0},
            {"kind": ["accuracy"], "price": ["mse"]},
        )
        return model

    x = {"numbers": floats(rng, ROWS, 6), "ids": rng.integers(0, 9, (ROWS, 3))}
    compare(keras, make, x, {"kind": rng.integers(0, 3, ROWS), "price": floats(rng, ROWS, 1)})


def test_subclassed_model_with_an_extra_variable_and_an_added_loss(keras, rng):
    def make(k):
        class Net(k.Model):
            def __init__(self):
                super().__init__()
                self.body = k.layers.Dense(2)
                self.scale = k.Variable(np.ones(2, "float32"))
                self.scale.constraint = k.constraints.MaxNorm(1.2)

            def call(self, x):
                y = self.body(x) * self.scale
                self.add_loss(0.1 * k.ops.mean(k.ops.square(y)))
                return y

        model = Net()
        model.compile(k.optimizers.Adam(0.05), lambda y, p: k.ops.mean(k.ops.abs(y - p), axis=-1))
        return model

    compare(keras, make, floats(rng, ROWS, 5), floats(rng, ROWS, 2))
