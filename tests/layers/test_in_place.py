"""`x += y` makes a new tensor wherever users write it, and torch's in-place methods are safe."""

import operator

import numpy as np
import pytest
import torch

import kerasish
from kerasish import Input, Layer, Model, Sequential, layers, ops
from tests.support import assert_close, floats


def in_place(x):
    """No reading of its source would tell."""
    before = x
    for name in "iadd", "imul", "isub", "itruediv", "ipow":
        x = getattr(operator, name)(x, 2.0)
    return ops.tanh(x) * before


def spelt_out(x):
    return ops.tanh((((x + 2.0) * 2.0 - 2.0) / 2.0) ** 2.0) * x


class Calls(Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x):
        return self.function(x)


class Cell(Calls):
    state_size = 3

    def call(self, x, states):
        return (y := self.function(states[0]) + x), [y]


def overriding(f):
    class Subclass(layers.Conv1D):
        def convolution_op(self, inputs, kernel):
            return super().convolution_op(f(inputs), kernel)

    return Subclass(3, 1)


def after_a_layer(f):
    model = Calls(lambda x: f(model.dense(x)))
    model.dense = layers.Dense(3, "sigmoid")
    return model


def of_a_weight(f):
    layer = Calls(lambda x: x * f(layer.scale.value))
    layer.scale = kerasish.Variable(0.5)
    return layer


PLACES = {
    "call": Calls,
    "nested call": lambda f: Calls(Calls(f).__call__),
    "an op's result": lambda f: Calls(lambda x: f(ops.sigmoid(x))),
    "torch's result": lambda f: Calls(lambda x: f(torch.sigmoid(x))),
    "a layer's result": after_a_layer,
    "a weight's value": of_a_weight,
    "Lambda": lambda f: layers.Lambda(lambda x: f(ops.sigmoid(x))),
    "Activation": layers.Activation,
    "activation": lambda f: layers.Dense(3, lambda x: f(x) + x),
    "recurrent activation": lambda f: layers.GRU(3, f, return_sequences=True),
    "cell": lambda f: layers.RNN(Cell(f), return_sequences=True),
    "regularizer": lambda f: layers.Dense(3, kernel_regularizer=lambda w: ops.sum(f(w))),
    "activity": lambda f: layers.Dense(3, activity_regularizer=lambda y: ops.sum(f(y))),
    "constraint": lambda f: layers.Dense(3, kernel_constraint=f),
    "overridden method": overriding,
    "scan": lambda f: Calls(lambda x: ops.scan(lambda c, r: (f(c) + r, c), x[0], x)[1]),
    "cond": lambda f: Calls(lambda x: ops.cond(ops.sum(x) < 99, lambda: f(x), lambda: x)),
}


def trained(place, function, x):
    kerasish.utils.set_random_seed(0)
    inputs = Input((2, 3))
    hidden = layers.Dense(3, "tanh")(inputs)
    model = Model(inputs, place(function)(hidden) + hidden)
    model.compile("sgd", "mse")
    losses = model.fit(x, x, 4, 2, verbose=0).history["loss"]
    return [np.array(losses), model.predict(x, verbose=0), *model.get_weights()]


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_it_gives_the_values_and_gradients_of_the_long_form(place, rng):
    x = floats(rng, 8, 2, 3)
    assert_close(trained(place, in_place, x), trained(place, spelt_out, x))


def test_a_branch_that_is_first_taken_late(backend):
    calls = []
    layer = Calls(lambda x: (in_place if len(calls) > 100 else spelt_out)(x) - x)
    for _ in range(103):
        calls.append(layer(np.full((1, 1), 0.5)))
    assert_close(calls[-1], calls[0])


def _by_item(x):
    x[..., 0] = 0
    return x


@pytest.mark.parametrize(
    ("changing", "copying"),
    [
        (lambda x: x.mul_(2), lambda x: x * 2),
        (_by_item, lambda x: x * np.array([0.0, 1, 1])),
        (lambda x: torch.nn.functional.relu(x, inplace=True), ops.relu),
    ],
)
def test_torchs_own_methods_spoil_no_gradient_branch_or_data(changing, copying, rng):
    x = floats(rng, 8, 2, 3)
    for place in Calls, after_a_layer:
        assert_close(trained(place, changing, x), trained(place, copying, x))
    for given in x.copy(), torch.tensor(x):
        model = Sequential([Calls(changing), layers.Dense(3)])
        model.compile("sgd", "mse")
        model.fit(given, x, shuffle=False, verbose=0), model.predict(given, verbose=0)
        assert_close(np.array(given.tolist()), x)


def test_a_torch_module_keeps_torchs_meaning():
    class ShiftsAColumn(torch.nn.Module):
        def forward(self, x):
            column = (y := x.clone())[:, 0]
            column += 1
            return y

    layer = Calls(lambda x: layer.parts[0](x) + np.zeros(2))
    layer.parts = torch.nn.ModuleList([ShiftsAColumn()])
    assert layer(np.zeros((1, 2))).numpy().tolist() == [[1, 0]]
    assert type(layer.parts[0](torch.zeros(1, 2))) is torch.Tensor


X = np.array([[0.5, -1.0], [2.0, 0.25]], "float32")


def blanked(x):
    x[:, 0] = 0
    return x


class Blanking(Layer):
    def call(self, x):
        return blanked(x)


@pytest.mark.parametrize(
    "branch",
    [
        lambda h: layers.Activation(blanked)(h),
        lambda h: Blanking()(layers.Identity()(h)),
        lambda h: Blanking()(layers.Dropout(0.1)(h)),
        lambda h: Blanking()(layers.Reshape((2,))(h)),
        lambda h: Blanking()(h[:, :]),
        lambda h: Sequential([Blanking()])(h),
        lambda h: layers.TimeDistributed(Blanking())(h[:, None]),
    ],
)
def test_an_edit_through_a_view_or_a_holder_does_not_reach_another_branch(branch):
    inputs = Input((2,))
    hidden = layers.Dense(2, kernel_initializer="identity")(inputs)
    model = Model(inputs, [branch(hidden), hidden])
    assert_close(model(X)[1], X)
    assert_close(model.predict(X, verbose=0)[1], X)


class OwnCall(Layer):
    def __call__(self, x):
        return in_place(x)


def patched():
    layer = layers.Dense(2)
    layer.call = in_place
    return layer


@pytest.mark.parametrize("make", [OwnCall, patched])
def test_an_overridden_or_patched_call_is_users_code(make):
    assert_close(Sequential([make()]).predict(X, verbose=0), spelt_out(ops.convert_to_tensor(X)))


def test_adding_to_a_value_outside_any_call_leaves_the_variable():
    variable = kerasish.Variable(3.0, trainable=False)
    value = variable.value
    value += 1
    assert (float(value), float(variable)) == (4, 3)
