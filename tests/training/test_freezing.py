import numpy as np
import pytest
import torch

from kerasish import Input, Sequential, layers
from kerasish.callbacks import Callback
from tests.support import floats


@pytest.fixture
def data(rng):
    return floats(rng, 16, 3), floats(rng, 16, 1)


@pytest.fixture
def model():
    base = Sequential(
        [Input((3,)), layers.Dense(50, "tanh"), layers.BatchNormalization()], name="base"
    )
    model = Sequential([base, layers.Dense(2, name="neck"), layers.Dense(1, name="head")])
    model.compile("adam", "mse")
    return model


def changed(model, run):
    """The top-level layers whose weights `run` changes."""
    before = [layer.get_weights() for layer in model.layers]
    run()
    pairs = zip(model.layers, before, strict=True)
    return [x.name for x, old in pairs if not all(map(np.array_equal, x.get_weights(), old))]


def test_freezing_takes_effect_without_a_new_compile(model, data):
    model.layers[0].trainable = False
    assert changed(model, lambda: model.fit(*data, verbose=0)) == ["neck", "head"]
    model.layers[0].trainable, model.layers[1].trainable = True, False
    assert changed(model, lambda: model.train_on_batch(*data)) == ["base", "head"]


def test_a_callback_can_unfreeze(model, data):
    class Unfreeze(Callback):
        def on_epoch_end(self, epoch, logs=None):
            model.trainable = True

    model.layers[0].trainable = False
    assert "base" in changed(
        model, lambda: model.fit(*data, epochs=2, verbose=0, callbacks=[Unfreeze()])
    )


def test_a_frozen_base_keeps_no_activations(model, data):
    def saved_shapes():
        shapes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: shapes.append(x.shape) or x, lambda x: x
        ):
            model.fit(*data, verbose=0)
        return shapes

    assert (16, 3) in saved_shapes()
    model.layers[0].trainable = False
    shapes = saved_shapes()
    assert (16, 3) not in shapes and shapes.count((16, 50)) == 1  # Only the neck's input.
    assert model.layers[0].weights[0].value.requires_grad


def test_a_trainable_layer_inside_a_frozen_one_does_not_train_and_says_so(model, data):
    base = model.layers[0]
    base.trainable = False
    base.layers[1].trainable = True
    with pytest.warns(
        UserWarning, match="inside Sequential 'base', which is frozen. Set trainable = True"
    ):
        assert "base" not in changed(model, lambda: model.fit(*data, verbose=0))


def test_the_classic_gan(data, rng):
    critic = Sequential([Input((3,)), layers.Dense(1, name="inner")], name="critic")
    critic.compile("adam", "mse")
    critic.trainable = False
    gan = Sequential([Input((3,)), layers.Dense(3, name="generator"), critic])
    gan.compile("adam", "mse")
    with pytest.warns(UserWarning, match="frozen after it was compiled"):
        assert changed(gan, lambda: critic.train_on_batch(*data)) == ["critic"]
    assert changed(gan, lambda: critic.train_on_batch(*data)) == ["critic"]  # And says nothing.
    assert changed(gan, lambda: gan.train_on_batch(*data)) == ["generator"]
    assert not critic.trainable
