"""`swap_memory` and `recompute` on recurrent layers."""

import numpy as np
import pytest

import kerasish
from kerasish import GradientTape, Input, Sequential, layers, ops
from tests.ops.kept import Alive, kept_bytes
from tests.support import assert_close, floats

each_option = pytest.mark.parametrize("option", ["swap_memory", "recompute"])
NOISE = {"dropout": 0.3, "recurrent_dropout": 0.3}


class OwnCell(layers.Layer):
    """Its output is not its state, and it draws, adds a loss and keeps statistics at each step."""

    state_size, output_size = 8, 5

    def __init__(self):
        super().__init__()
        self.inner, self.head = (
            layers.GRUCell(8, **NOISE),
            layers.Dense(5, activity_regularizer="l1"),
        )
        self.drop, self.norm = layers.Dropout(0.2), layers.BatchNormalization()

    def call(self, x, states):
        h, states = self.inner(self.drop(x), states)
        return self.head(self.norm(h)), states


LAYERS = {
    "SimpleRNN": lambda **o: layers.SimpleRNN(8, dropout=0.3, **o),
    "LSTM": lambda **o: layers.LSTM(8, return_sequences=True, return_state=True, **o),
    "noisy LSTM": lambda **o: layers.LSTM(8, go_backwards=True, **NOISE, **o),
    "GRU": lambda **o: layers.GRU(8, return_sequences=True, stateful=True, **NOISE, **o),
    "stacked": lambda **o: layers.RNN([layers.LSTMCell(8), layers.GRUCell(4)], **o),
    "own cell": lambda **o: layers.RNN(OwnCell(), return_sequences=True, **o),
    "own cell, last": lambda **o: layers.RNN(OwnCell(), return_state=True, **o),
    "Bidirectional": lambda **o: layers.Bidirectional(layers.GRU(8, return_sequences=True), **o),
    "ConvLSTM1D": lambda **o: layers.ConvLSTM1D(4, 2, dropout=0.2, **o),
}


@each_option
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(("steps", "masked"), [(9, False), (9, True), (1, False)])
def test_outputs_gradients_and_state_are_the_plain_layers(rng, option, name, steps, masked):
    x = floats(rng, 8, steps, *((3, 2) if "Conv" in name else (3,)))
    mask = ops.convert_to_tensor(rng.random((8, steps)) > 0.4) if masked else None

    def outcome(**options):
        kerasish.utils.set_random_seed(0)
        layer, inputs = LAYERS[name](**options), ops.convert_to_tensor(x)
        with GradientTape() as tape:
            tape.watch(inputs)
            ys = [layer(inputs, mask=mask, training=True) for _ in range(2)]
            ys = [*kerasish.base.nest.flatten(ys), *layer.losses]
            loss = sum(ops.sum(ops.sin(y)) for y in ys)
        return [*ys, *tape.gradient(loss, [inputs, *layer.trainable_weights]), *layer.get_weights()]

    assert_close(outcome(**{option: True}), outcome(), 2e-4)


@pytest.mark.parametrize(("option", "most"), [(None, 200), ("swap_memory", 2), ("recompute", 2)])
def test_few_steps_values_stay_in_memory(rng, option, most):
    alive = Alive()
    options = {option: True} if option else {}
    layer = layers.LSTM(16, activation=lambda x: alive(ops.tanh(x)), **options)
    y = layer(floats(rng, 8, 100, 3))
    assert y.requires_grad
    assert most - 2 <= alive.count() <= most


@pytest.mark.parametrize(
    ("make", "frame"),
    [
        (lambda: layers.LSTM(96, use_cudnn=False), (96,)),
        (lambda: layers.GRU(96, **NOISE), (96,)),
        (lambda: layers.RNN(type("Mine", (layers.GRUCell,), {"__module__": "mine"})(96)), (96,)),
        (lambda: layers.ConvLSTM2D(32, 3, padding="same"), (2, 2, 32)),
        (lambda: layers.ConvLSTM1D(48, 3, padding="same", **NOISE), (2, 48)),
    ],
)
def test_a_plain_layer_keeps_no_weight_per_step(rng, make, frame):
    layer = make()
    sizes = [
        kept_bytes(layer(floats(rng, 1, steps, *frame), training=True), least=20_000)
        for steps in (2, 6)
    ]
    assert sizes[0] == sizes[1] > 0


@each_option
def test_the_options_are_saved_only_when_on(keras, rng, tmp_path, option):
    def saved(on):
        recurrent = layers.GRU(3, return_sequences=True, **{option: on})
        model = Sequential(
            [Input((5, 2)), recurrent, layers.Bidirectional(layers.LSTM(2), **{option: on})]
        )
        model.save(path := tmp_path / f"{on}.keras")
        return model, path

    x, (model, path) = floats(rng, 4, 5, 2), saved(False)
    assert option not in model.to_json()
    assert_close(keras.saving.load_model(path)(x), model(x))
    gru, both = kerasish.saving.load_model(saved(True)[1]).layers
    assert all(getattr(layer, option) for layer in (gru, both.forward_layer, both.backward_layer))
    setattr(gru, option, False)
    assert option not in gru.get_config()


@each_option
def test_fit_and_predict(rng, option):
    ids, y = rng.integers(0, 5, (16, 7)), floats(rng, 16, 4)

    def trained(**options):
        kerasish.utils.set_random_seed(0)
        embed = layers.Embedding(5, 4, mask_zero=True)
        model = Sequential([Input((None,), dtype="int32"), embed, layers.LSTM(4, **options)])
        model.compile("sgd", "mse")
        model.fit(ids, y, batch_size=8, epochs=2, verbose=0)
        return [*model.get_weights(), model.predict(ids, verbose=0)]

    assert_close(trained(**{option: True}), trained())


def test_the_options_only_predict_on_each_backend(backend):
    layer, x = layers.GRU(2, recompute=True, swap_memory=True), np.ones((1, 3, 2))
    y = layer(x)
    layer.recompute = layer.swap_memory = False
    assert_close(y, layer(x))


def test_a_demand_for_the_fused_kernel_is_refused():
    with pytest.raises(ValueError, match="use_cudnn=True.*recompute"):
        layers.LSTM(2, use_cudnn=True, recompute=True)


@pytest.mark.parametrize("name", ["noisy LSTM", "own cell", "own cell, last", "ConvLSTM1D"])
def test_a_trace_leaves_the_steps_free_and_follows_masks(rng, name):
    layer, frame = LAYERS[name](recompute=True), (3, 2) if "Conv" in name else (3,)
    layer(floats(rng, 2, 2, *frame))
    traced = kerasish.function(lambda x, mask: layer(x, mask=mask)).get_concrete_function(
        kerasish.TensorSpec((None, None, *frame), "float32"),
        kerasish.TensorSpec((None, None), "bool"),
    )
    for steps in 1, 5:
        x, mask = floats(rng, 3, steps, *frame), rng.random((3, steps)) > 0.4
        assert_close(traced(x, mask), layer(x, mask=mask))
