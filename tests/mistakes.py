"""Mistakes that newcomers make. Each has the error's type, and words that its report must have."""

import numpy as np
import torch

import kerasish
from kerasish import Input, Model, Sequential, layers, ops

X, Y, LABELS = np.ones((8, 4), "float32"), np.ones((8, 1), "float32"), np.arange(8) % 3
MISTAKES = {}


def mistake(kind, *words):
    return lambda function: MISTAKES.setdefault(function.__name__, (function, kind, words))


def compiled(*stack, loss="mse", **options):
    model = Sequential([Input((4,)), *stack], name="net")
    model.compile("sgd", loss, **options)
    return model


class Computing(Model):
    def __init__(self, function):
        super().__init__(name="net")
        self.function, self.head = function, layers.Dense(3, name="head")
        self.compile("sgd", "mse")

    def call(self, x):
        return self.function(self, x)


@mistake(ValueError, "(8, 5)", "(None, 4)")
def fit_on_other_features():
    compiled(layers.Dense(1)).fit(np.ones((8, 5)), Y, verbose=0)


@mistake(ValueError, "(4,)", "(None, 4)")
def predict_without_a_batch_axis():
    compiled(layers.Dense(1)).predict(X[0], verbose=0)


@mistake(ValueError, "(8, 5)", "(None, 4)")
def predict_a_batch_of_other_features():
    compiled(layers.Dense(1)).predict_on_batch(np.ones((8, 5)))


@mistake(ValueError, "(8, 5)", "(None, 4)")
def train_on_a_batch_of_other_features():
    compiled(layers.Dense(1)).train_on_batch(np.ones((8, 5)), Y)


@mistake(ValueError, "'stem'", "(None, 28, 28)", "x[..., None]")
def images_without_channels():
    Sequential([Input((28, 28)), layers.Conv2D(4, 3, name="stem")])


@mistake(ValueError, "'second'", "(None, 3)", "return_sequences=True")
def stacked_rnn_without_sequences():
    model = Sequential([Input((5, 4)), layers.LSTM(3)])
    model.add(layers.LSTM(3, name="second"))


@mistake(ValueError, "'stem'", "(2, 2)", "(3, 3)")
def kernel_larger_than_the_image():
    layers.Conv2D(4, 3, name="stem")(Input((2, 2, 1)))


@mistake(ValueError, "'join'", "(None, 4)", "(None, 3)")
def residual_of_another_width():
    x = Input((4,))
    layers.Add(name="join")([x, layers.Dense(3)(x)])


@mistake(ValueError, "(None, 4)", "(None, 3)")
def symbolic_op_on_other_widths():
    Input((4,)) + Input((3,))


@mistake(ValueError, "Dense(8)(x)")
def layer_that_was_not_called():
    layers.Dense(3)(layers.Dense(8))


@mistake(ValueError, "'head'", "(8, 5)", "expected last axis 4")
def direct_call_on_other_features():
    layer = layers.Dense(3, name="head")
    layer(X)
    layer(np.ones((8, 5)))


@mistake(ValueError, "net/head", "(8, 3)", "expected last axis 4", "in call")
def layer_used_twice_in_a_subclass():
    Computing(lambda self, x: self.head(self.head(x))).fit(X, Y, verbose=0)


@mistake(RuntimeError, "'net'", "(8, 4)", "x @ x")
def kernel_refuses_a_product():
    Computing(lambda self, x: x @ x).fit(X, Y, verbose=0)


@mistake(ValueError, "'net'", "(8, 4)", "ops.reshape")
def reshape_to_another_size():
    Computing(lambda self, x: ops.reshape(x, (-1, 5))).predict(X, verbose=0)


@mistake(AttributeError, "'net'", "self.haed")
def misspelt_attribute():
    Computing(lambda self, x: self.haed(x)).evaluate(X, Y, verbose=0)


@mistake(RuntimeError, "net/linear", "(8, 4)", "5x2")
def torch_module_of_another_width():
    wrapper = layers.TorchModuleWrapper(torch.nn.Linear(5, 2), name="linear")
    Sequential([wrapper], name="net")(X)


@mistake(ZeroDivisionError, "'scale'", "in build", "(None, 4)")
def own_build_fails():
    class Scale(layers.Layer):
        def build(self, input_shape):
            self.factor = 1 / (input_shape[-1] - 4)

    Scale(name="scale")(Input((4,)))


@mistake(ValueError, "(8,)", "(8, 3)", "sparse_categorical_crossentropy")
def labels_that_are_not_one_hot():
    model = compiled(layers.Dense(3, "softmax"), loss="categorical_crossentropy")
    model.fit(X, LABELS, verbose=0)


@mistake(ValueError, "label 2", "it has 2")
def more_classes_than_units():
    model = compiled(layers.Dense(2, "softmax"), loss="sparse_categorical_crossentropy")
    model.fit(X, LABELS, verbose=0)


@mistake(ValueError, "(8, 4)", "(8, 3)")
def targets_of_another_width():
    compiled(layers.Dense(3)).fit(X, X, verbose=0)


@mistake(ValueError, "(8, 4)", "(8, 3)")
def loss_called_on_other_widths():
    kerasish.losses.MeanSquaredError()(X, X[:, :3])


@mistake(RuntimeError, "y_true - y_pred", "(8, 4)", "(8, 3)")
def own_loss_on_other_widths():
    compiled(layers.Dense(3), loss=lambda y_true, y_pred: y_true - y_pred).fit(X, X, verbose=0)


@mistake(ValueError, "x has 8, y has 7")
def fewer_targets_than_rows():
    compiled(layers.Dense(1)).fit(X, Y[:7], verbose=0)


@mistake(ValueError, "in train_step", "net/head", "(8, 1)", "expected last axis 4")
def own_step_swaps_its_data():
    class Trainer(Computing):
        def train_step(self, data):
            y, x = data
            return {"loss": self.compute_loss(x, y, self(x))}

    model = Trainer(lambda self, x: self.head(x))
    model(X)
    model.fit(X, Y, verbose=0)


@mistake(ValueError, "'words'", "input_dim")
def id_beyond_the_vocabulary():
    layers.Embedding(2, 4, name="words")(LABELS)


@mistake(RuntimeError, "model.compile(")
def fit_before_compile():
    Sequential([layers.Dense(1)]).fit(X, Y)


@mistake(TypeError, "'activaton'", "'activation'")
def misspelt_argument():
    layers.Dense(3, activaton="relu")


@mistake(TypeError, "'units'")
def missing_argument():
    layers.Dense()


@mistake(ValueError, "'adamm'", "'adam'")
def misspelt_optimizer():
    Sequential([layers.Dense(1)]).compile("adamm", "mse")


@mistake(ValueError, "(None, 5)", "'head'")
def build_for_other_features():
    (head := layers.Dense(3, name="head"))(X)
    Sequential([head]).build((None, 5))
