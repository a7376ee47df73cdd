"""What is trainable and shapes the loss trains, or is refused by name."""

import numpy as np
import pytest
import torch

from kerasish import Input, Sequential, Variable, callbacks, layers, losses, ops
from tests.support import assert_close, assert_identical

X = np.ones((4, 1), "float32")


def line(cls=Sequential, *more, **options):
    return cls([Input((1,)), layers.Dense(1, kernel_initializer="zeros", **options), *more])


def in_a_closure(v):
    return line(), {"loss": lambda y, p: v * (y - p) ** 2}


def on_a_loss(v):
    class Scaled(losses.Loss):
        def call(self, y_true, y_pred):
            return self.scale * (y_true - y_pred) ** 2

    (loss := Scaled()).scale = v
    return line(), {"loss": loss}


def as_a_loss_weight(v):
    return line(), {"loss": "mse", "loss_weights": v}


def in_a_regularizer(v):
    return line(bias_regularizer=lambda b: v * ops.sum((b + 1) ** 2)), {"loss": "mse"}


def in_an_activity_regularizer(v):
    return line(activity_regularizer=lambda y: v * ops.sum((y + 1) ** 2)), {"loss": "mse"}


def in_compute_loss(v):
    class Own(Sequential):
        def compute_loss(self, x, y, y_pred, sample_weight=None):
            return v * super().compute_loss(x, y, y_pred)

    return line(Own), {"loss": "mse"}


PLACES = [
    in_a_closure, on_a_loss, as_a_loss_weight, in_a_regularizer, in_an_activity_regularizer,
    in_compute_loss,
]  # fmt: skip


@pytest.mark.parametrize("place", PLACES)
def test_a_variable_is_refused_by_name_until_the_model_holds_it(place):
    model, settings = place(scale := Variable(1.0, name="scale"))
    model.compile("sgd", **settings)
    before = model.get_weights()
    for _ in range(2):
        with pytest.raises(ValueError, match="uses 'scale' but does not hold it"):
            model.fit(X, X, verbose=0)
    assert_identical(model.get_weights(), before)
    model.scale = scale
    model.fit(X, X, verbose=0)
    assert_close(scale, 0.99)


@pytest.mark.parametrize("place", PLACES)
def test_a_constant_is_no_stray(place):
    model, settings = place(Variable(1.0, trainable=False))
    model.compile("sgd", **settings)
    assert model.fit(X, X, verbose=0).history["loss"][0] >= 1


def test_one_that_is_first_read_later_is_refused_then():
    late, calls = Variable(1.0, name="late"), []

    def loss(y, p):
        calls.append(None)
        return (y - p) ** 2 * (late if len(calls) == 3 else 1)

    (model := line()).compile("sgd", loss)
    with pytest.raises(ValueError, match="uses 'late'"):
        model.fit(X, X, batch_size=1, verbose=0)
    assert int(model.optimizer.iterations) == 2


def test_so_is_one_that_a_layer_reads_from_a_later_epoch_on():
    late = Variable(1.0, name="late")

    class Adding(layers.Layer):
        is_on = False

        def call(self, x):
            self.add_loss(ops.mean(x) * (late if self.is_on else 1))
            return x

    (model := line(Sequential, adding := Adding())).compile("sgd", "mse")
    switch = callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(adding, "is_on", True))
    with pytest.raises(ValueError, match="uses 'late'"):
        model.fit(X, X, epochs=2, verbose=0, callbacks=[switch])


def test_a_network_in_a_loss_has_to_be_frozen():
    critic = Sequential([Input((1,)), layers.Dense(2)], name="critic")
    (model := line()).compile("sgd", lambda y, p: (critic(y) - critic(p)) ** 2)
    with pytest.raises(ValueError, match="calls Sequential 'critic'"):
        model.fit(X, X, verbose=0)
    critic.trainable = False
    first, second = model.fit(X, X, epochs=2, verbose=0).history["loss"]
    assert second < first


def test_what_no_gradient_reaches_is_no_stray():
    scale = Variable(2.0)
    (model := line()).compile("sgd", lambda y, p: ops.stop_gradient(scale) * (y - p) ** 2)
    assert model.fit(X, X, verbose=0).history["loss"] == [2]


def test_the_parameter_of_a_loss_module_is_refused_by_name_until_the_model_holds_it():
    class Uncertain(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.log_variance = torch.nn.Parameter(torch.zeros(()))

        def forward(self, y_true, y_pred):
            return (2 * y_true - y_pred) ** 2 * torch.exp(-self.log_variance) + self.log_variance

    (model := line()).compile("sgd", loss := Uncertain())
    with pytest.raises(ValueError, match="log_variance"):
        model.fit(X, X, verbose=0)
    model.criterion = loss
    model.fit(X, X, verbose=0)
    assert_close(loss.log_variance, 0.03)


def in_a_call(v):
    return line(Sequential, layers.Lambda(lambda y: y + v)), {"loss": "mse"}


@pytest.mark.parametrize("place", [in_a_closure, in_compute_loss, in_a_call])
def test_a_bare_tensor_that_nobody_differentiates_is_refused(place):
    model, settings = place(torch.ones((), requires_grad=True))
    model.compile("sgd", **settings)
    with pytest.raises(ValueError, match=r"as nn\.Parameters"):
        model.fit(X, 3 * X, batch_size=2, verbose=0)


@pytest.mark.parametrize("is_fresh", [False, True])
def test_points_at_which_a_loss_takes_slopes_need_no_training(is_fresh):
    model, kept = line(), torch.ones(1, 1, requires_grad=True)

    def loss(y_true, y_pred):
        at = torch.ones(1, 1, requires_grad=True) if is_fresh else kept
        (slope,) = torch.autograd.grad(model(at).sum(), at, create_graph=True)
        return (slope.sum() - 1) ** 2 + 0 * (at.sum() + y_pred)

    model.compile("sgd", loss)
    model.fit(X, X, epochs=3, verbose=0)
    assert_close(model.weights[0], [[1 - 0.98**3]])
