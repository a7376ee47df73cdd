"""A method that Keras would call is called or refused, and an argument is heeded or refused."""

import numpy as np
import pytest

import kerasish
from kerasish import callbacks, layers, ops, optimizers
from kerasish.base import hooks
from kerasish.base.built_in import MayBeBuiltIn, is_built_in
from tests.support import assert_close, floats

X, Y = np.ones((4, 2)), np.ones((4, 1))


def nothing(self, *args, **kwargs):
    pass


def compiled(optimizer="sgd", kind=kerasish.Sequential):
    model = kind([kerasish.Input((2,)), layers.Dense(1, kernel_initializer="zeros")])
    model.compile(optimizer, "mse")
    return model


def subclasses(cls):
    return [cls, *(one for child in cls.__subclasses__() for one in subclasses(child))]


def test_each_row_names_a_built_in_class_and_a_method_of_it():
    for namespace in layers, callbacks, optimizers, optimizers.schedules, kerasish.metrics:
        [getattr(namespace, name) for name in dir(namespace)]
    classes = {c.__name__: c for c in subclasses(MayBeBuiltIn) if is_built_in(c)}
    for name, row in hooks._UNCALLED.items():
        assert all(hasattr(classes[name], x) for key in row for x in key.split(" and ")), name


@pytest.mark.parametrize(
    "base, args, method, instead",
    [
        (optimizers.RMSprop, (), "get_gradients", "apply"),
        (optimizers.Adam, (), "_clip_gradients", "apply"),
        (optimizers.Adam, (), "assign_sub", "update_step"),
        (optimizers.Muon, (), "_should_use_adamw", "update_step"),
        (optimizers.schedules.CosineDecay, (0.1, 5), "_decay_function", "__call__"),
        (kerasish.Model, (), "make_train_function", "train_step"),
        (layers.BatchNormalization, (), "_moments", "call"),
        (layers.LSTMCell, (2,), "get_recurrent_dropout_mask", "call"),
        (layers.RandomFlip, (), "_flip_inputs", "call"),
        (layers.StringLookup, (), "update_state", "adapt"),
    ],
)
def test_a_hook_in_a_subclass_or_a_mixin_is_refused(base, args, method, instead):
    mixin = type("Mixin", (), {method: nothing})
    for cls in type("Mine", (base,), {method: nothing}), type("Mine", (mixin, base), {}):
        with pytest.raises(NotImplementedError, match=f"overrides {method}.*Override {instead} "):
            cls(*args)


def test_a_hook_on_an_instance_is_refused():
    with pytest.raises(NotImplementedError, match="overrides get_gradients"):
        optimizers.Adam().get_gradients = nothing
    with pytest.raises(NotImplementedError, match="update_step is looked up on the class"):
        optimizers.Adam().update_step = nothing


def test_a_callbacks_hook_is_refused_before_training(tmp_path):
    model = compiled()
    saver = type("Mine", (callbacks.ModelCheckpoint,), {"_save_model": nothing})
    with pytest.raises(NotImplementedError, match="overrides _save_model"):
        model.fit(X, Y, verbose=0, callbacks=[saver(tmp_path / "m.keras")])
    assert int(model.optimizer.iterations) == 0


def test_a_hook_may_serve_the_users_own_call_but_not_the_built_in_one(rng):
    class Own(layers.GroupNormalization):
        def _apply_normalization(self, x):
            return x * 2

        def call(self, x):
            return self._apply_normalization(x)

    class HandsOn(Own):
        def call(self, x):
            return layers.GroupNormalization.call(self, x)

    x = floats(rng, 3, 4)
    assert_close(Own(2)(x), x * 2)
    assert_close(ops.mean(layers.GroupNormalization(1)(x), -1), np.zeros(3), 1e-5)
    with pytest.raises(NotImplementedError, match="HandsOn overrides _apply_normalization"):
        HandsOn(2)(x)


def test_early_stopping_calls_its_hooks():
    class Reversed(callbacks.EarlyStopping):
        def get_monitor_value(self, logs):
            return -logs["loss"]

    class NeverPleased(callbacks.EarlyStopping):
        def _is_improvement(self, monitor_value, reference_value):
            return False

    for stopper, epochs in (callbacks.EarlyStopping, 5), (Reversed, 2), (NeverPleased, 2):
        history = compiled().fit(X, Y, epochs=5, verbose=0, callbacks=[stopper("loss")])
        assert len(history.epoch) == epochs


def test_dropout_asks_for_its_noise_shape():
    class OfRows(layers.Dropout):
        def _get_noise_shape(self, inputs):
            return inputs.shape[0], 1

    y = OfRows(0.5)(np.ones((64, 8)), training=True).numpy()
    assert (y == y[:, :1]).all() and set(y.flat) == {0, 2}


def test_an_optimizers_own_rate_and_last_word_are_used():
    class Own(optimizers.SGD):
        learning_rate = optimizers.SGD.learning_rate.getter(lambda self: 0.25)

        def finalize_variable_values(self, var_list):
            var_list[1].assign([7.0])

    model = compiled(Own())
    model.fit(X, Y, verbose=0)
    assert_close(model.get_weights(), [np.full((2, 1), 0.5), np.array([7.0])])


def test_a_models_own_trainable_variables_are_the_ones_that_train():
    class BiasOnly(kerasish.Sequential):
        trainable_variables = property(lambda self: self.trainable_weights[1:])

    model = compiled(optimizers.SGD(0.25), BiasOnly)
    model.fit(X, Y, verbose=0)
    assert_close(model.get_weights(), [np.zeros((2, 1)), np.array([0.5])])


@pytest.mark.parametrize(
    "make",
    [
        lambda **options: kerasish.Variable(1.0, **options),
        lambda **options: layers.Layer().add_weight(**options),
        lambda **options: kerasish.metrics.Mean().add_variable(**options),
        lambda **options: optimizers.SGD().add_variable((), **options),
    ],
)
def test_an_unknown_aggregation_is_refused(make):
    assert make(aggregation="mean").shape == ()
    with pytest.raises(ValueError, match="aggregation='nonsense'"):
        make(aggregation="nonsense")


def test_overwrite_with_gradient_is_refused():
    variable = layers.Layer().add_weight(overwrite_with_gradient=False)
    with pytest.raises(NotImplementedError, match="overwrite_with_gradient=True"):
        variable.overwrite_with_gradient = True
    with pytest.raises(NotImplementedError, match="overwrite_with_gradient=True"):
        layers.Layer().add_weight(overwrite_with_gradient=True)


def test_zero_grad_can_leave_zeros():
    model = compiled()
    model(X).sum().backward()
    model.zero_grad(set_to_none=False)
    assert_close(model.weights[1].value.grad, np.zeros(1))


class Holder(kerasish.Model):
    def __init__(self, part):
        super().__init__()
        self.part = part

    def call(self, x):
        return self.part(x)


def test_a_layer_or_variable_of_keras_itself_is_refused_wherever_it_is_held(keras):
    torch = pytest.importorskip("torch")
    theirs = keras.layers.Dropout(0.5)
    for make in (
        lambda: Holder(theirs),
        lambda: Holder(keras.Variable(1.0)),
        lambda: Holder({"deep": [theirs]}).compile(),
        lambda: Holder([0] * 2000 + [theirs]).compile(),
        lambda: Holder(torch.nn.Sequential(theirs)).compile(),
        lambda: kerasish.Sequential([theirs]),
        lambda: layers.Lambda(theirs),
        lambda: layers.Lambda(lambda x: theirs(x)),
        lambda: layers.Lambda(eval("lambda x: drop(x)", {"drop": theirs})),
        lambda: layers.TorchModuleWrapper(theirs),
    ):
        with pytest.raises(TypeError, match="of Keras itself"):
            make()


def test_a_model_of_keras_itself_can_be_held_for_inference(keras):
    theirs = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, kernel_initializer="ones")])
    model = Holder(kerasish.tracking.no_dependency(theirs))
    assert_close(model.predict(X, verbose=0), np.full((4, 1), 2.0))
    assert model.weights == []


class OwnOptimizer(kerasish.Sequential):
    def train_step(self, data):
        with kerasish.GradientTape() as tape:
            loss = ops.mean(ops.square(self(data[0]) - data[1]))
        self.used.apply(tape.gradient(loss, self.weights), self.weights)
        return {"loss": loss}


@pytest.mark.parametrize(
    "make",
    [
        lambda model: callbacks.ReduceLROnPlateau("loss"),
        lambda model: callbacks.LearningRateScheduler(lambda epoch, rate: rate),
        lambda model: callbacks.LambdaCallback(
            on_epoch_end=lambda *_: model.optimizer.learning_rate.assign(0.5)
        ),
    ],
)
def test_setting_the_rate_of_an_optimizer_that_takes_no_steps_is_refused(make):
    model = compiled(kind=OwnOptimizer)
    model.used = optimizers.SGD()
    model.fit(X, Y, epochs=2, verbose=0)
    with pytest.raises(ValueError, match="has taken no step in a whole epoch"):
        model.fit(X, Y, epochs=3, verbose=0, callbacks=[make(model)])
    assert int(model.used.iterations) == 3
    model.used = model.optimizer
    assert len(model.fit(X, Y, epochs=3, verbose=0, callbacks=[make(model)]).epoch) == 3
