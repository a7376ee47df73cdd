import copy

import numpy as np
import pytest

import kerasish
from kerasish import GradientTape, Input, Model, NonFiniteError, Sequential, layers, metrics, ops
from tests.support import assert_close, assert_identical, floats


class BuiltIn(Model):
    def __init__(self):
        super().__init__()
        self.dense, self.norm = (
            layers.Dense(1, kernel_regularizer="l2"),
            layers.BatchNormalization(),
        )

    def call(self, x):
        return self.dense(self.norm(x))


class TapeStyle(BuiltIn):
    def train_step(self, data):
        x, y = data
        with GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self.compute_loss(y=y, y_pred=y_pred)
        variables = self.trainable_variables
        self.optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        for metric in self.metrics:
            metric.update_state(*([loss] if metric.name == "loss" else [y, y_pred]))
        return {metric.name: metric.result() for metric in self.metrics}


class TorchStyle(BuiltIn):
    def train_step(self, data):
        x, y = data
        self.zero_grad()
        y_pred = self(x, training=True)
        loss = self.compute_loss(y=y, y_pred=y_pred)
        loss.backward()
        self.optimizer.apply([v.value.grad for v in self.trainable_weights], self.trainable_weights)
        return {"loss": loss, "mae": ops.mean(ops.abs(y - y_pred))}


class Delegating(BuiltIn):
    def train_step(self, data):
        return super().train_step(data)


class OwnLoss(BuiltIn):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None):
        return ops.mean((y - y_pred) ** 2) + sum(self.losses)


STYLES = [BuiltIn, TapeStyle, TorchStyle, Delegating, OwnLoss]


def compiled(cls):
    kerasish.utils.set_random_seed(3)
    model = cls()
    model.build((None, 3))
    model.compile("adam", "mse", metrics=["mae"])
    return model


@pytest.fixture
def data(rng):
    return floats(rng, 21, 3), floats(rng, 21, 1)


@pytest.mark.parametrize("cls", STYLES[1:])
def test_every_style_gives_the_built_in_steps_logs_and_weights(cls, data):
    results = []
    for kind in cls, BuiltIn:
        model = compiled(kind)
        history = model.fit(*data, batch_size=8, epochs=2, validation_data=data, verbose=0)
        results.append([history.history, model.get_weights()])
    assert_close(*results)


@pytest.mark.parametrize("cls", STYLES)
@pytest.mark.parametrize("part, name", [(0, "x"), (1, "y")])
def test_a_nan_stops_training_before_it_does_harm(cls, data, part, name):
    good = compiled(cls)
    good.fit(data[0][:16], data[1][:16], batch_size=8, shuffle=False, verbose=0)
    model = compiled(cls)
    data[part][17] = np.nan
    with pytest.raises(
        NonFiniteError, match=f"NaN.* step 3 of epoch 1/1. The batch itself holds.* in {name}"
    ):
        model.fit(*data, batch_size=8, shuffle=False, verbose=0)
    assert_identical(
        [model.weights, model.optimizer.variables], [good.weights, good.optimizer.variables]
    )


def test_a_nan_gradient_behind_a_finite_loss_is_caught(data):
    model = Sequential([Input((3,)), layers.Dense(1, kernel_initializer="zeros", name="root")])
    model.compile("sgd", lambda y, p: ops.sqrt(p * p))
    with pytest.raises(
        NonFiniteError, match="gradient of '.*root/kernel' is NaN.*batch itself is finite"
    ):
        model.train_on_batch(*data)
    assert not model.get_weights()[0].any()


def test_terminate_on_nan_stops_quietly(data, capsys):
    model = compiled(BuiltIn)
    data[1][0] = np.inf
    history = model.fit(*data, epochs=3, verbose=0, callbacks=[kerasish.callbacks.TerminateOnNaN()])
    assert history.epoch == [0] and "NaN" in capsys.readouterr().out
    assert all(np.isfinite(w).all() for w in model.get_weights())


def test_a_model_with_its_own_steps_needs_no_call(data, tmp_path):
    class Autoencoder(Model):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = Sequential([layers.Dense(2)]), layers.Dense(3)
            self.error = metrics.Mean(name="error")

        def compile(self, rate):
            super().compile(kerasish.optimizers.Adam(rate))

        def train_step(self, x):
            with GradientTape() as tape:
                loss = ops.mean((self.decoder(self.encoder(x)) - x) ** 2)
            self.optimizer.apply(
                tape.gradient(loss, self.trainable_weights), self.trainable_weights
            )
            self.error.update_state(loss)
            return {"error": self.error.result()}

    model = Autoencoder()
    model.compile(0.05)
    errors = model.fit(data[0], batch_size=7, epochs=20, verbose=0).history["error"]
    assert errors[-1] < errors[0] / 2 and errors[-1] == float(model.error.result())
    assert len(model.weights) == 4

    lines = []
    model.summary(print_fn=lines.append)
    assert "(None, 2)" in lines[4] and "(None, 3)" in lines[5]
    model.save_weights(tmp_path / "m.weights.h5")
    fresh = Autoencoder()
    fresh.load_weights(tmp_path / "m.weights.h5")
    assert_identical(
        fresh.encoder.predict(data[0], verbose=0), model.encoder.predict(data[0], verbose=0)
    )
    fresh.decoder(np.ones((1, 2)))
    assert_identical(fresh.weights, copy.deepcopy(model).weights)


def test_a_step_gets_the_sources_structure(data):
    class Inspect(Model):
        def test_step(self, batch):
            self.got = batch
            return {"rows": len(batch[1])}

        def predict_step(self, batch):
            return {"twice": batch["a"] * 2}

    model, (x, y) = Inspect(), data
    model.compile()
    assert model.evaluate([x, {"k": x}], y, sample_weight=y, verbose=0) == 21
    assert isinstance(model.got, tuple) and len(model.got) == 3 and list(model.got[0][1]) == ["k"]
    assert_identical(model.predict({"a": x}, batch_size=4, verbose=0), {"twice": x * 2})


def test_a_step_must_return_logs(data):
    class Silent(BuiltIn):
        def train_step(self, data):
            pass

    with pytest.raises(TypeError, match="train_step returned NoneType, expected a dict"):
        compiled(Silent).fit(*data)


def test_users_metrics_losses_and_optimizers(data):
    class Count(metrics.Metric):
        def __init__(self):
            super().__init__()
            self.rows = self.add_weight(name="rows")

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.rows.assign_add(len(y_true))

        def result(self):
            return self.rows

    class Squared(kerasish.Loss):
        def call(self, y_true, y_pred):
            return ops.mean((y_true - y_pred) ** 2 * np.ones(1), -1)

    class Momentum(kerasish.Optimizer):
        def build(self, variables):
            super().build(variables)
            self.speeds = [self.add_variable_from_reference(v, "speed") for v in variables]

        def update_step(self, gradient, variable, learning_rate):
            speed = self.speeds[self._get_variable_index(variable)]
            self.assign(speed, 0.9 * speed - learning_rate * gradient)
            self.assign_add(variable, speed)

    ours, reference = compiled(BuiltIn), compiled(BuiltIn)
    ours.compile(Momentum(0.1), Squared(), metrics=[Count()])
    reference.compile(kerasish.optimizers.SGD(0.1, 0.9), "mse")
    for model in ours, reference:
        model.fit(data[0], data[1][:, 0], batch_size=8, epochs=2, shuffle=False, verbose=0)
    assert ours.history.history["count"] == [21, 21]
    assert_close(ours.weights, reference.weights)
