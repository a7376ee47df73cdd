import itertools

import numpy as np
import pytest
import torch

import kerasish
from kerasish import layers, ops
from kerasish.backend.selection import kernels
from kerasish.base import nest
from tests.support import assert_close, floats, randomize_weights, to_array

# Right padding, left padding, holes, nothing but padding, and none.
MASK = np.array([[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 0, 0, 0], [1, 1, 1, 1]], bool)


def minimal_cell(library):
    class Minimal(library.layers.Layer):
        """Its output is wider than its states, which differ in width."""

        state_size, output_size = [2, 3], 5

        def build(self, input_shape):
            self.kernel = self.add_weight(shape=(input_shape[-1] + 5, 5))

        def call(self, inputs, states):
            joined = library.ops.concatenate([inputs, *states], -1)
            output = library.ops.tanh(library.ops.matmul(joined, self.kernel))
            return output, [output[:, :2], output[:, 2:]]

    return Minimal()


@pytest.fixture
def fused_calls(monkeypatch):
    """The kinds of the whole kernels that have run, as on a GPU, where there is no stepped one."""
    monkeypatch.setattr(kernels, "has_stepped_recurrence", lambda *tensors: False)
    calls, kernel = [], kernels.fused_recurrence

    def spy(kind, *arguments):
        result = kernel(kind, *arguments)
        calls.extend([kind] * (result is not None))
        return result

    monkeypatch.setattr(kernels, "fused_recurrence", spy)
    return calls


def outputs_and_gradients(layer, x, states, **options):
    x, *states = sources = [ops.convert_to_tensor(array) for array in (x, *states)]
    with kerasish.GradientTape() as tape:
        tape.watch(sources)
        outputs = layer(x, initial_state=states, **options)
        total = sum(ops.sum(ops.sin(y + i)) for i, y in enumerate(nest.flatten(outputs)))
    return outputs, tape.gradient(total, [*sources, *layer.trainable_weights])


@pytest.mark.parametrize("name", ["SimpleRNN", "LSTM", "GRU"])
@pytest.mark.parametrize("mask", [None, MASK], ids=["whole", "masked"])
def test_fused_kernel_is_taken_and_equals_the_loop(name, mask, rng, fused_calls):
    flags = "return_sequences", "return_state", "go_backwards", "use_bias"
    for values in itertools.product([False, True], repeat=4):
        layer = getattr(layers, name)(
            3, dropout=0.3, seed=1, **dict(zip(flags, values, strict=True))
        )
        layer.build((None, None, 2))
        randomize_weights(layer, rng)
        x, states = floats(rng, 5, 4, 2), [floats(rng, 5, 3) for _ in layer.state_size]
        results = []
        for layer.use_cudnn in "auto", False:
            layer.cell.seed_generator.draws = 0
            results.append(outputs_and_gradients(layer, x, states, mask=mask, training=True))
        assert_close(*results)
    assert len(fused_calls) == 16


def test_wrapped_and_stacked_cells_are_fused_too(rng, fused_calls):
    x = floats(rng, 5, 4, 2)
    layers.Bidirectional(layers.GRU(3))(x, mask=MASK)
    layers.RNN([layers.LSTMCell(3), layers.GRUCell(2)])(x)
    layers.LSTM(3, recurrent_dropout=0.5)(x, training=False)
    assert fused_calls == ["gru", "gru", "lstm", "gru", "lstm"]
    layers.LSTM(3, recurrent_dropout=0.5)(x, training=True)
    layers.GRU(3, reset_after=False)(x)
    assert len(fused_calls) == 5


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_a_padded_lstm_runs_in_onednn(rng):
    with kerasish.device("cpu"), torch.profiler.profile(acc_events=True) as profile:
        layers.LSTM(3)(floats(rng, 5, 4, 2), mask=MASK)
    assert "aten::mkldnn_rnn_layer" in {event.name for event in profile.events()}


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_second_derivatives_equal_finite_differences(name, rng):
    layer, x = getattr(layers, name)(2, dtype="float64"), rng.standard_normal((2, 3, 2))

    def penalty():
        inputs = ops.convert_to_tensor(x, "float64")
        with kerasish.GradientTape() as tape:
            tape.watch(inputs)
            y = layer(inputs)
        return ops.sum(tape.gradient(y, inputs) ** 2)

    layer.build(x.shape)
    kernel, direction = layer.cell.kernel, rng.standard_normal(layer.cell.kernel.shape)
    with kerasish.GradientTape() as outer:
        value = penalty()
    slope = (to_array(outer.gradient(value, kernel)) * direction).sum()
    kernel.assign_add(1e-6 * direction)
    assert slope == pytest.approx(float(to_array(penalty()) - to_array(value)) / 1e-6, rel=1e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda **options: layers.LSTM(3, **options),
        lambda **options: layers.GRU(3, reset_after=False, **options),
        lambda **options: layers.RNN([layers.LSTMCell(2), layers.GRUCell(3)], **options),
        lambda **options: layers.RNN(minimal_cell(kerasish), **options),
    ],
)
def test_a_stateful_layer_goes_on_where_it_stopped(make, rng, backend):
    x = floats(rng, 2, 6, 4)
    whole = make(return_sequences=True)
    expected = to_array(whole(x))
    layer = make(return_sequences=True, stateful=True)
    model = kerasish.Sequential([kerasish.Input((None, 4), batch_size=2), layer])
    model.set_weights(whole.get_weights())  # So the states are not among the weights.
    for reset in layer.reset_state, layer.reset_states:
        parts = [model.predict_on_batch(x[:, :4]), model.predict_on_batch(x[:, 4:])]
        assert_close(np.concatenate(parts, 1), expected)
        reset()


def test_stateful_training_equals_keras(keras, rng):
    x, y, models = floats(rng, 8, 3, 2), floats(rng, 8, 6), []
    for library in kerasish, keras:
        layer = library.layers.Bidirectional(library.layers.LSTM(3, stateful=True))
        models.append(library.Sequential([library.Input((3, 2), batch_size=2), layer]))
    models[1].set_weights(models[0].get_weights())
    for model, library in zip(models, (kerasish, keras), strict=True):
        model.compile(library.optimizers.SGD(0.5), "mse")
        model.fit(x, y, batch_size=2, epochs=2, shuffle=False, verbose=0)
    assert_close(*([to_array(w) for w in model.weights] for model in models))
    assert_close(*(list(model.layers[0].states) for model in models))


def test_states_can_be_set_and_survive_a_summary(rng, capsys):
    layer, state, x = layers.GRU(3, stateful=True), floats(rng, 4, 3), floats(rng, 4, 2, 2)
    model = kerasish.Sequential([layer])
    expected = model(x)
    layer.reset_states([state])
    model.summary()
    assert_close(layer.states, [state])
    layer.reset_state()
    assert_close(model(x), expected)


def test_an_encoder_hands_its_states_to_a_decoder(keras, rng):
    def seq2seq(library, in_one_list=False):
        source, target = library.Input((None, 3)), library.Input((None, 2))
        _, *states = library.layers.LSTM(4, return_state=True)(source)
        decoder = library.layers.LSTM(4, return_sequences=True)
        y = decoder([target, *states]) if in_one_list else decoder(target, initial_state=states)
        return library.Model([source, target], y)

    theirs, data = seq2seq(keras), [floats(rng, 2, 5, 3), floats(rng, 2, 3, 2)]
    for in_one_list in False, True:
        ours = seq2seq(kerasish, in_one_list)
        ours.set_weights([to_array(w) for w in theirs.weights])
        assert ours.outputs[0].shape == (None, None, 4)
        assert_close(ours(data), theirs(data))


def test_a_users_cell_equals_keras(keras, rng):
    x, results, weights = floats(rng, 5, 4, 2), [], [floats(rng, 7, 5)]
    for library in kerasish, keras:
        layer = library.layers.RNN(minimal_cell(library), return_sequences=True, return_state=True)
        shapes = [y.shape for y in layer(library.Input((None, 2)))]
        assert shapes == [(None, None, 5), (None, 2), (None, 3)]
        layer.set_weights(weights)
        results.append(layer(x, mask=library.ops.convert_to_tensor(MASK)))
    assert_close(*results)


def test_a_users_cell_may_hold_layers_and_run_both_ways(rng):
    class Projected(layers.Layer):
        state_size = [3, 3]

        def __init__(self):
            super().__init__()
            self.inner, self.head = layers.LSTMCell(3), layers.Dense(2)

        def call(self, inputs, states):
            output, states = self.inner(inputs, states)
            return self.head(output), states

    layer = layers.Bidirectional(layers.RNN(Projected(), return_sequences=True))
    assert layer(kerasish.Input((None, 4))).shape == (None, None, 4)
    assert len(layer.weights) == 10
    x, lstm, cell = floats(rng, 2, 3, 4), layers.LSTM(3, return_sequences=True), layer.layer.cell
    lstm.build(x.shape)
    lstm.set_weights(cell.inner.get_weights())
    assert_close(layer(x)[..., :2], cell.head(lstm(x)))


@pytest.mark.parametrize("name", ["SimpleRNN", "LSTM", "GRU"])
def test_cells_called_by_hand_equal_their_layer(name, rng, backend):
    layer, x = getattr(layers, name)(3, return_state=True), floats(rng, 2, 4, 5)
    expected = layer(x)
    stack = layers.StackedRNNCells([layer.cell])
    states = stack.get_initial_state(2)
    for t in range(4):
        output, states = stack(x[:, t], states)
    assert_close([output, states], expected)


@pytest.mark.parametrize("wrapped", [False, True])
def test_dropout_holds_for_a_sequence_and_changes_between_calls(wrapped):
    class Wrapped(layers.SimpleRNNCell):
        pass

    def run(x, recurrent, state, **rates):
        kind = Wrapped if wrapped else layers.SimpleRNNCell
        cell = kind(
            50, None, kernel_initializer="identity", recurrent_initializer=recurrent, **rates
        )
        layer, inputs = layers.RNN(cell, return_sequences=True), np.full((8, 3, 50), x, "float32")
        first = np.full((8, 50), state, "float32")
        assert_close(layer(inputs, first), np.ones((8, 3, 50)))
        return [to_array(layer(inputs, first, training=True)) for _ in range(2)]

    for (y, again), growth in (
        (run(1, "zeros", 0, dropout=0.5), [2, 2, 2]),
        (run(0, "identity", 1, recurrent_dropout=0.5), [2, 4, 8]),
    ):
        kept = y[:, :1] > 0
        assert 0.4 < kept.mean() < 0.6
        assert_close(y, kept * np.array(growth, "float32")[:, None])
        assert not np.array_equal(y, again)


@pytest.mark.parametrize(
    "make, shape",
    [
        (lambda **rates: layers.LSTM(3, **rates), (4, 3, 2)),
        (lambda **rates: layers.GRU(3, **rates), (4, 3, 2)),
        (lambda **rates: layers.GRU(3, reset_after=False, **rates), (4, 3, 2)),
        (lambda **r: layers.ConvLSTM1D(3, 2, data_format="channels_first", **r), (4, 3, 2, 5)),
    ],
)
def test_dropout_for_each_gate_keeps_the_gates_in_place(make, shape, rng):
    layer, x = make(dropout=1e-9, recurrent_dropout=1e-9), floats(rng, *shape)
    layer.build(shape)
    randomize_weights(layer, rng)
    expected = to_array(layer(x))
    assert_close(layer(x, training=True), expected)
    layer.recurrent_dropout = 0.5
    assert np.abs(to_array(layer(x, training=True)) - expected).max() > 0.01


def test_first_weights_and_options_are_the_cells():
    layer = layers.LSTM(2, bias_initializer=kerasish.initializers.Constant(3.0), trainable=False)
    layer.build((None, None, 1))
    assert layer.get_weights()[2].tolist() == [3, 3, 1, 1, 3, 3, 3, 3]
    assert not layer.cell.trainable
    layer.activation = kerasish.activations.relu
    assert layer.cell.fused_kind() is None
    assert layer.get_config()["activation"] == "relu"


def test_bidirectional_takes_first_weights(rng):
    first, x = layers.Bidirectional(layers.GRU(2)), floats(rng, 2, 3, 4)
    expected = first(x)
    assert_close(layers.Bidirectional(layers.GRU(2), weights=first.get_weights())(x), expected)


def test_a_subclass_in_both_directions_is_rebuilt_from_its_config(rng):
    class Doubled(layers.GRU):
        def __init__(self, units, **kwargs):
            super().__init__(units, **kwargs)

        def call(self, inputs):
            return 2 * super().call(inputs)

    layer, x = layers.Bidirectional(Doubled(2)), floats(rng, 2, 3, 4)
    expected = layer(x)
    twin = layers.deserialize(layers.serialize(layer), {"Doubled": Doubled})
    twin.build(x.shape)
    twin.set_weights(layer.get_weights())
    assert_close(twin(x), expected)


def sequences(batch=None):
    return kerasish.Input((4, 2), batch_size=batch)


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda: layers.LSTM(0, name="a"), "^LSTM 'a': got units=0"),
        (lambda: layers.GRU(2, dropout=20), "^GRU .* dropout=20"),
        (lambda: layers.ConvLSTM2D(0, 3), "^ConvLSTM2D .* filters=0"),
        (lambda: layers.LSTM(2, "relu", use_cudnn=True), "no fused kernel"),
        (lambda: layers.RNN(layers.Dense(2)), "state_size"),
        (lambda: layers.LSTM(2)(kerasish.Input((4,))), "return_sequences=True"),
        (lambda: layers.LSTM(2)(np.zeros((2, 0, 3))), "at least one step"),
        (lambda: layers.ConvLSTM2D(2, 3)(sequences()), "batch, steps, height, width, channels"),
        (lambda: layers.LSTM(2, stateful=True)(sequences()), "fixed batch size"),
        (lambda: layers.LSTM(2)(sequences(), kerasish.Input((2,))), "initial_state of shapes"),
        (lambda: layers.GRU(2)(np.ones((3, 4, 2)), np.ones((1, 2))), "initial_state of shapes"),
        (lambda: layers.GRU(2)(np.ones((5, 3, 2)), mask=MASK), r"mask of shape \(5, 4\)"),
        (lambda: layers.Bidirectional(layers.Dense(2)), "a recurrent layer"),
        (lambda: layers.Bidirectional(layers.GRU(2), "max"), "merge_mode='max'"),
        (
            lambda: layers.Bidirectional(layers.GRU(2), backward_layer=layers.GRU(2)),
            "go_backwards=True",
        ),
        (
            lambda: layers.Bidirectional(layers.GRU(2))(sequences(), [kerasish.Input((2,))]),
            "got 1 initial states",
        ),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_a_stateful_layer_refuses_another_batch_size():
    layer = layers.GRU(2, stateful=True)
    layer(sequences(3))
    with pytest.raises(ValueError, match="a batch of 3"):
        layer(np.ones((1, 4, 2)))
