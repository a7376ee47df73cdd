"""Keras 2's spellings work, without a warning."""

import importlib

import numpy as np
import pytest

import kerasish
from kerasish import GradientTape, Input, Model, Sequential, layers, metrics, ops, optimizers
from kerasish import backend as K
from tests.support import assert_close, assert_identical, floats, run_python


@pytest.fixture
def data(rng):
    return floats(rng, 12, 3), rng.integers(0, 2, (12, 1))


@pytest.mark.parametrize(
    "make, shape",
    [
        (lambda: layers.Dense(2, batch_input_shape=(4, 3)), (4, 3)),
        (lambda: layers.Conv2D(2, 1, input_shape=(5, 5, 1)), (None, 5, 5, 1)),
        (lambda: layers.Embedding(input_dim=9, output_dim=2, input_length=7), (None, 7)),
        (lambda: layers.LSTM(2, input_dim=3, implementation=2), (None, None, 3)),
        (lambda: layers.GRU(2, input_length=5, input_dim=3), (None, 5, 3)),
        (lambda: layers.LSTM(2, input_shape=(5, 3), batch_size=4, stateful=True), (4, 5, 3)),
        (lambda: layers.Bidirectional(layers.LSTM(2), input_shape=(5, 3)), (None, 5, 3)),
        (lambda: layers.Bidirectional(layers.LSTM(2, input_shape=(5, 3))), (None, 5, 3)),
        (lambda: layers.TimeDistributed(layers.Dense(2), input_shape=(5, 3)), (None, 5, 3)),
        (lambda: layers.Lambda(lambda x: x, input_shape=[3]), (None, 3)),
        (lambda: layers.BatchNormalization(axis=[1], fused=None, input_dim=3), (None, 3)),
    ],
)
def test_the_first_layer_states_the_input(make, shape):
    model = Sequential([make()])
    assert model.input_shape == model.layers[0].input_shape == shape
    assert model.layers[0].output_shape == model.output_shape
    assert (
        not {"input_shape", "batch_input_shape", "input_length"}
        & model.layers[0].get_config().keys()
    )


def test_weights_argument(rng):
    kernel, bias = floats(rng, 3, 2), floats(rng, 2)
    assert_identical(
        Sequential([layers.Dense(2, input_dim=3, weights=[kernel, bias])]).weights, [kernel, bias]
    )
    wrapped = layers.TimeDistributed(layers.Dense(2), weights=[kernel, bias])
    assert_close(wrapped(np.ones((1, 1, 3)))[0, 0], kernel.sum(0) + bias)


def test_renamed_arguments():
    x = Input((1,))
    assert_close(Model(input=x, output=layers.LeakyReLU(alpha=0.5)(x))([[-2.0]]), [[-1]])
    assert kerasish.regularizers.l2(l=0.3).l2 == 0.3
    with pytest.raises(ValueError, match="Pass only 'learning_rate'"):
        optimizers.SGD(learning_rate=0.1, lr=0.2)


def test_lr_and_decay():
    optimizer, v = optimizers.legacy.SGD(lr=1.0, decay=1.0), kerasish.Variable(0.0)
    for _ in range(3):
        optimizer.apply([-1.0], [v])
    assert_close(v, 1 + 1 / 2 + 1 / 3)
    K.set_value(optimizer.lr, 4.0)
    optimizer.apply([-1.0], [v])
    assert_close([v, K.get_value(optimizer.lr)], [2 + 1 / 2 + 1 / 3, 4.0])
    optimizer.lr, optimizer.decay = 0.5, 0.0
    optimizer.apply([-1.0], [v.assign(0)])
    assert float(v) == 0.5
    assert float(optimizer.learning_rate) == 0.5
    assert optimizers.Adam(lr=0.1, epsilon=None, decay=0.0).epsilon == 1e-7


def test_acc_predict_classes_and_metrics_names(data):
    model = Sequential([layers.Dense(1, activation="sigmoid", input_dim=3)])
    model.compile("sgd", "binary_crossentropy", metrics=["acc", "mae"], sample_weight_mode=None)
    assert model.metrics_names == ["loss", "acc", "mae"]
    assert "val_acc" in model.fit(*data, validation_split=0.5, workers=2, verbose=0).history
    logs = dict(zip(model.metrics_names, model.evaluate(*data, verbose=0), strict=True))
    assert_close(logs["acc"], (model.predict_classes(data[0]) == data[1]).mean())


def test_reset_states_of_a_model_and_of_a_users_metric():
    model = Sequential([layers.SimpleRNN(2, stateful=True, batch_input_shape=(1, 2, 1))])
    first, second = (model.predict(np.ones((1, 2, 1)), verbose=0) for _ in range(2))
    model.reset_states()
    assert_identical(model.predict(np.ones((1, 2, 1)), verbose=0), first)
    assert not np.allclose(first, second)

    class Largest(metrics.Metric):
        def __init__(self):
            super().__init__()
            self.best = self.add_weight("best", initializer="zeros")

        def reset_states(self):
            super().reset_states()
            self.best.assign_sub(1)

    metric = Largest()
    metric.reset_state()
    assert (metric.best.name, float(metric.best)) == ("best", -1)


def test_add_weight_with_the_name_first():
    layer = kerasish.Layer()
    weights = (
        layer.add_weight("a", shape=[2], initializer="ones"),
        layer.add_weight("b", (2,), "float32", "ones"),
    )
    assert [w.name for w in weights] == ["a", "b"]
    assert_identical(weights, [np.ones(2), np.ones(2)])


def test_compiled_loss_and_compiled_metrics_in_a_step(data):
    class Old(Sequential):
        def train_step(self, batch):
            x, y = batch
            with GradientTape() as tape:
                y_pred = self(x, training=True)
                loss = self.compiled_loss(y, y_pred, regularization_losses=self.losses)
            variables = self.trainable_variables
            self.optimizer.apply_gradients(
                zip(tape.gradient(loss, variables), variables, strict=True)
            )
            self.compiled_metrics.update_state(y, y_pred)
            return {m.name: m.result() for m in self.metrics}

    results = []
    for cls in Old, Sequential:
        kerasish.utils.set_random_seed(0)
        model = cls([layers.Dense(1, kernel_regularizer="l2", input_dim=3)])
        model.compile("adam", "mse", metrics=["mae"])
        results.append([model.fit(*data, batch_size=5, epochs=2, verbose=0).history, model.weights])
    assert_close(*results)


@pytest.mark.parametrize("sequential", [False, True])
def test_symbolic_add_loss_and_add_metric(data, sequential, tmp_path):
    x, dense = Input((3,)), layers.Dense(3)
    model = Sequential([x, dense]) if sequential else Model(x, dense(x))
    error = K.mean(K.square(model.output - x), axis=-1)
    model.add_loss(error)
    model.add_metric(K.sqrt(error), name="root", aggregation="mean")
    model.add_metric(K.mean(error), name="mean")
    model.compile(optimizers.Adam(0.1))
    errors = np.mean((model.predict(data[0], verbose=0) - data[0]) ** 2, -1)
    expected = {"loss": errors.mean(), "root": np.sqrt(errors).mean(), "mean": errors.mean()}
    assert_close(model.evaluate(data[0], batch_size=5, verbose=0, return_dict=True), expected)
    assert model.fit(data[0], epochs=30, verbose=0).history["loss"][-1] < errors.mean() / 4

    clone = kerasish.models.clone_model(model)
    model.save_weights(tmp_path / "m.h5")
    clone.load_weights(tmp_path / "m.h5")
    clone.compile()
    assert_close(clone.evaluate(data[0], verbose=0), model.evaluate(data[0], verbose=0))


@pytest.mark.parametrize(
    "path, name",
    [
        ("layers.core", "Dropout"),
        ("layers.convolutional", "MaxPooling2D"),
        ("layers.recurrent", "LSTM"),
        ("layers.normalization", "BatchNormalization"),
        ("layers.embeddings", "Embedding"),
        ("layers.merge", "concatenate"),
        ("layers.advanced_activations", "LeakyReLU"),
        ("layers.experimental.preprocessing", "Rescaling"),
        ("engine.topology", "InputSpec"),
        ("utils.np_utils", "to_categorical"),
        ("utils.generic_utils", "Progbar"),
        ("utils.vis_utils", "plot_model"),
        ("utils.data_utils", "get_file"),
        ("optimizers.legacy", "Adam"),
    ],
)
def test_old_module_paths(path, name):
    home = getattr(kerasish, path.partition(".")[0].replace("engine", "layers"))
    assert getattr(importlib.import_module(f"kerasish.{path}"), name) is getattr(home, name)


def test_old_paths_as_a_scripts_first_imports():
    run_python(
        """
        from kerasish.layers.core import *
        from kerasish.utils import np_utils
        from kerasish.backend import mean
        import kerasish
        assert Flatten and np_utils.to_categorical
        assert kerasish.layers.experimental.preprocessing.Rescaling
        """
    )
    with pytest.raises(ImportError):
        importlib.import_module("kerasish.layers.no_such_family")


def test_function_gives_inner_outputs_in_either_phase():
    model = Sequential([layers.Dropout(0.5, input_shape=(64,)), layers.Dense(1)])
    x, inner = np.ones((2, 64)), model.layers[0].output
    assert_identical(K.function([model.layers[0].input], [inner])([x]), [x])
    by_phase = K.function([model.input, K.learning_phase()], [inner])
    assert set(by_phase([x, 1])[0].flat) == {0, 2} and set(by_phase([x, 0])[0].flat) == {1}


def test_gradients_of_symbols_are_those_of_calculus(rng):
    x, unused, dense = layers.Input((3,)), layers.Input((1,)), layers.Dense(2, use_bias=False)
    inner = dense(x)
    loss = K.sum(K.square(inner)) + K.sum(x)
    *found, none = K.gradients(loss, [x, inner, dense.kernel, unused])
    values, kernel = rng.normal(size=(4, 3)).astype("float32"), dense.kernel.numpy()
    slope = 2 * values @ kernel
    results = K.function([x], found)([values])
    for result, expected in zip(
        results, [slope @ kernel.T + 1, slope, values.T @ slope], strict=True
    ):
        np.testing.assert_allclose(result, expected, 1e-4, 1e-5)
    assert none is None
    with pytest.raises(NotImplementedError, match="GradientTape"):
        K.gradients(K.sum(K.constant(values)), dense.kernel)


def test_the_sampling_lambda_of_a_vae_draws_anew_even_with_a_seed():
    def sample(mean):
        return mean + K.random_normal((K.shape(mean)[0], K.int_shape(mean)[1]), seed=1)

    model = Sequential([layers.Lambda(sample, input_shape=(2,))])
    first, second = (model.predict(np.zeros((500, 2)), batch_size=500, verbose=0) for _ in range(2))
    assert (
        abs(first.std() - 1) < 0.1 and abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.1
    )


def test_a_variable_in_loss_weights_is_followed():
    weight, model = K.variable(1.0), Sequential([layers.Activation(None, input_dim=1)])
    model.compile(loss="mae", loss_weights=[weight])
    K.set_value(weight, 3.0)
    assert model.test_on_batch([[1.0]], [[0.0]]) == 3
    assert ops.is_tensor(K.in_train_phase(ops.ones(1), ops.zeros(1)))


def test_recurrent_layers_take_inputs_by_their_old_name(rng):
    gru, x = layers.GRU(2), floats(rng, 3, 4, 1)
    assert_identical(gru(inputs=x, initial_state=gru.get_initial_state(x)), gru(x))


@pytest.mark.parametrize("units, width", [(1, None), (3, None), (3, 1), (3, 3)])
def test_crossentropy_is_chosen_by_the_shapes(rng, units, width):
    x, labels = floats(rng, 6, 2), rng.integers(0, max(units, 2), 6)
    model = Sequential([Input((2,)), layers.Dense(units, "softmax" if units > 1 else "sigmoid")])
    model.compile("sgd", "crossentropy", metrics=["ce"])
    p = model.predict(x, verbose=0)
    p = p if units > 1 else np.hstack([1 - p, p])
    y = {None: labels, 1: labels[:, None], 3: np.eye(3)[labels]}[width]
    assert_close(model.evaluate(x, y, verbose=0), [-np.log(p[range(6), labels]).mean()] * 2)


def test_old_names_of_classes():
    from kerasish.engine.topology import Layer, get_source_inputs

    from kerasish.constraints import MaxNorm, maxnorm
    from kerasish.optimizers import adam

    assert maxnorm is MaxNorm and adam is optimizers.Adam and layers.CuDNNLSTM is layers.LSTM
    assert Layer is layers.AbstractRNNCell and get_source_inputs is kerasish.utils.get_source_inputs
    assert ops.nn.softmax is ops.softmax and ops.numpy.sum is ops.sum
    assert kerasish.experimental.CosineDecay is optimizers.schedules.CosineDecay
    assert_close(layers.Activation("LeakyReLU")(np.array([[-1.0]])), [[-0.3]])


def test_constants_go_to_each_step_of_a_cell(rng):
    class Scaled(layers.AbstractRNNCell):
        state_size = 2

        def call(self, inputs, states, constants):
            total = states[0] + inputs * constants[0]
            return total, [total]

    steps, scale = Input((None, 2)), Input((2,))
    model = Model([steps, scale], layers.RNN(Scaled())(steps, constants=scale))
    x, c = floats(rng, 3, 4, 2), floats(rng, 3, 2)
    assert_close(model([x, c]), x.sum(1) * c)
    with pytest.raises(ValueError, match="got constants"):
        layers.LSTM(2)(x, constants=c)


@pytest.mark.parametrize("base", ["_Merge", "Add", "Multiply"])
def test_a_subclass_merges_by_its_own_function(rng, base):
    class Blend(getattr(layers.merge, base)):
        def _merge_function(self, inputs):
            return 0.25 * inputs[0] + 0.75 * inputs[1]

    a, b = floats(rng, 2, 3, 4), floats(rng, 2, 3, 4)
    assert_close(Blend()([layers.Masking()(a), b]), 0.25 * a + 0.75 * b)


@pytest.mark.parametrize(
    "base, args, method, instead",
    [
        (layers.MultiHeadAttention, (1, 1), "_compute_attention", "call"),
        (layers.Dot, (1,), "_merge_function", "call"),
        (optimizers.Adam, (), "_resource_apply_dense", "update_step"),
    ],
)
def test_an_override_that_nothing_would_call_is_refused(base, args, method, instead):
    def nothing(self, inputs):
        pass

    with pytest.raises(NotImplementedError, match=f"overrides {method}.*Override {instead}"):
        type("Mine", (base,), {method: nothing})(*args)
    type("Mine", (base,), {method: nothing, instead: nothing})(*args)


def test_updates_and_losses_that_name_their_inputs():
    class Counting(layers.Layer):
        def build(self, input_shape):
            self.count = self.add_weight("count", (), initializer="zeros", trainable=False)

        def call(self, x):
            self.add_update([K.update_add(self.count, 1), lambda: self.count.assign_add(10)], x)
            self.add_loss(K.sum(x), inputs=x)
            return x

    layer = Counting()
    layer(np.ones((2, 3)))
    assert (float(layer.count), float(layer.losses[0])) == (11, 6)


def test_minimize_and_the_weights_of_optimizers_and_metrics():
    v, sgd = kerasish.Variable(1.0), optimizers.SGD(0.25)
    sgd.minimize(lambda: v * v, [v])
    with GradientTape() as tape:
        loss = v * v
    sgd.minimize(loss, [v], tape=tape)
    assert float(v) == 0.25 and sgd.get_weights() == [2, 0.25]

    iou = metrics.MeanIoU(2)
    iou.update_state([0, 1, 1], [0, 0, 1])
    assert_close(iou.get_weights(), [np.array([[1, 0], [1, 1]])])


def test_a_stack_that_starts_with_an_embedding_has_a_summary():
    model, lines = Sequential([layers.Embedding(5, 2), layers.SimpleRNN(1)]), []
    model.summary(print_fn=lines.append)
    assert lines and model.count_params() == 14
