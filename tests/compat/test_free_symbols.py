"""Losses and layers that name symbolic tensors of their model, as Keras 2's autoencoders do."""

from functools import partial

import numpy as np
import pytest

from kerasish import Input, Model, layers, losses, models, optimizers
from kerasish import backend as K
from tests.support import assert_close, floats


def autoencoder(is_nested=False):
    x = Input((4,))
    mean = layers.Dense(2, name="mean")(x)
    code = Model(x, mean)(x) if is_nested else mean
    return x, mean, layers.Dense(4, name="decoded")(layers.Activation("tanh")(code))


def expected_loss(model, x):
    w, b, v, c = model.get_weights()
    mean = x @ w + b
    return np.mean(((np.tanh(mean) @ v + c - x) ** 2).mean(-1) + (mean**2).sum(-1))


def total(y_true, y_pred, mean):
    return K.mean(K.square(y_pred - y_true), axis=-1) + K.sum(K.square(mean), axis=-1)


class Holder:
    def __init__(self, mean):
        self.mean, self.of_another_model = mean, Input((3,))

    def loss(self, y_true, y_pred):
        return total(y_true, y_pred, self.mean)


class Total(losses.Loss):
    def call(self, y_true, y_pred):
        return total(y_true, y_pred, self.mean)


def in_a_class(mean):
    loss = Total()
    loss.mean = mean
    return loss


def through_a_helper(mean):
    penalty = K.sum(mean * mean, axis=-1)

    def term():
        return penalty

    return lambda y, p: losses.mean_squared_error(y, p) + term()


WAYS = {
    "closure": lambda mean: lambda y, p: total(y, p, mean),
    "partial": lambda mean: partial(total, mean=mean),
    "method": lambda mean: Holder(mean).loss,
    "class": in_a_class,
    "helper": through_a_helper,
}


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_a_loss_reads_this_batchs_values(way, is_nested, rng):
    x, mean, decoded = autoencoder(is_nested)
    model, data = Model(x, decoded), floats(rng, 7, 4)
    model.compile("sgd", WAYS[way](mean))
    assert_close(model.evaluate(data, data, 3, verbose=0), expected_loss(model, data))


def trained(model, x, y):
    model.set_weights([np.linspace(-1, 1, w.size).reshape(w.shape) for w in model.get_weights()])
    model.fit(x, y, batch_size=4, epochs=2, shuffle=False, verbose=0)
    return model.get_weights()


def test_a_loss_and_a_layer_train_as_add_loss_does(rng, tmp_path):
    data, (x, mean, decoded) = floats(rng, 8, 4), autoencoder()

    class Variational(layers.Layer):
        def call(self, inputs):
            self.add_loss(K.mean(total(*inputs, mean)))
            return inputs[1]

    by_loss, by_layer, plain = (
        Model(x, y) for y in (decoded, Variational()([x, decoded]), decoded)
    )
    plain.add_loss(total(x, decoded, mean))
    by_loss.compile(optimizers.SGD(0.1), WAYS["closure"](mean))
    for model in by_layer, plain:
        model.compile(optimizers.SGD(0.1))
    expected = trained(plain, data, None)
    for weights in trained(by_loss, data, data), trained(by_layer, data, None):
        for actual, wanted in zip(weights, expected, strict=True):
            assert_close(actual, wanted)
    by_loss.save(path := tmp_path / "model.keras")
    assert_close(models.load_model(path, compile=False)(data), by_loss(data))
    by_layer.summary(print_fn=(lines := []).append)
    assert any("Variational" in line for line in lines)


def test_a_lambda_reads_tensors_that_it_is_not_given(rng):
    a, b = Input((None, 2)), Input((2,))
    scale = layers.Rescaling(3.0)(b)
    y = layers.Lambda(lambda x: x * K.expand_dims(scale, 1) + b[:, None])(a)
    assert y.shape == (None, None, 2)
    u, v = floats(rng, 5, 3, 2), floats(rng, 5, 2)
    assert_close(Model([a, b], y).predict([u, v], 2, verbose=0), (3 * u + 1) * v[:, None])
    with pytest.raises(ValueError, match="not among the model's inputs"):
        Model(a, y)


def test_a_tensor_of_another_model_has_no_values(rng):
    x, _, decoded = autoencoder()
    model, data = Model(x, decoded), floats(rng, 4, 4)
    model.compile("sgd", WAYS["closure"](autoencoder()[1]))
    with pytest.raises(TypeError, match="symbolic and has no values"):
        model.fit(data, data, verbose=0)


def test_a_model_with_such_a_layer_refuses_to_be_saved_whole(tmp_path):
    x, mean, decoded = autoencoder()

    class Shifted(layers.Layer):
        def call(self, inputs):
            return inputs + K.sum(mean, axis=1, keepdims=True)

    with pytest.raises(ValueError, match="no file can describe"):
        Model(x, Shifted()(decoded)).save(tmp_path / "model.keras")
    assert not list(tmp_path.iterdir())
