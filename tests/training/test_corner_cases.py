"""Combinations in which a run could report or learn the wrong numbers without a word."""

import copy

import numpy as np
import pytest

from kerasish import GradientTape, Input, Model, NonFiniteError, Sequential, Variable, layers, ops
from kerasish.callbacks import Callback
from kerasish.optimizers import SGD
from kerasish.tracking import no_dependency, walk
from kerasish.training import built_in_steps
from tests.support import assert_close

X = np.arange(10, dtype="float32")[:, None]


def identity(cls=Sequential, loss="mse", **arguments):
    model = cls([Input((1,)), layers.Dense(1, kernel_initializer="ones")])
    model.compile(SGD(0.0), loss, **arguments)
    return model


def test_a_step_that_assigns_an_infinite_update_is_undone():
    class ByHand(Model):
        def __init__(self):
            super().__init__()
            self.v = Variable(0.0)

        def train_step(self, data):
            with GradientTape() as tape:
                loss = ops.sqrt(self.v)
            self.v.assign_sub(0.1 * tape.gradient(loss, self.v))
            return {"loss": loss}

    model = ByHand()
    model.compile()
    with pytest.raises(NonFiniteError, match=r"update of .* NaN .* step 1"):
        model.fit(X, verbose=0)
    assert float(model.v) == 0


@pytest.mark.parametrize("style", ["floats", "batch's loss"])
def test_a_step_s_logs_are_epoch_means_however_it_reports_them(style):
    class Reporting(Sequential):
        def train_step(self, data):
            x, y = data
            loss = self.compute_loss(x, y, self(x))
            logs = self.compute_metrics(x, y, self(x))
            if style == "floats":
                return {name: float(value) for name, value in logs.items()}
            return logs | {"loss": loss}

    model = identity(Reporting, metrics=["mae"])
    history = model.fit(X, X * 0, batch_size=4, shuffle=False, verbose=0).history
    assert_close(history["loss"] + history["mae"], [28.5, 4.5])


def test_only_some_batches_have_sample_weights():
    batches = [(X[:2], X[:2] * 0), (X[:2], X[:2] * 0), (X[8:], X[8:] * 0, np.zeros(2))]
    assert_close(identity(weighted_metrics=["mae"]).evaluate(iter(batches), verbose=0)[1], 0.5)


def test_class_weights_of_binary_labels_for_each_step(rng):
    model = Sequential([Input((5, 3)), layers.Dense(2, "softmax")])
    model.compile(SGD(0.0), "sparse_categorical_crossentropy")
    x, y = rng.standard_normal((8, 5, 3)), rng.integers(0, 2, (8, 5))
    likelihood = np.take_along_axis(model.predict(x, verbose=0), y[..., None], -1)[..., 0]
    history = model.fit(x, y, class_weight={0: 1, 1: 9}, verbose=0).history
    assert_close(history["loss"][0], np.mean(-np.log(likelihood) * (1 + 8 * y)))


def test_class_weights_of_several_labels_in_a_row_are_refused():
    model = Sequential([Input((1,)), layers.Dense(2, "sigmoid")])
    model.compile("sgd", "binary_crossentropy")
    with pytest.raises(ValueError, match="several labels"):
        model.fit(X, np.ones((10, 2)), class_weight={1: 3}, verbose=0)


def test_a_callback_may_compile_again_between_epochs():
    class Switch(Callback):
        def on_epoch_end(self, epoch, logs):
            self.model.compile(SGD(0.0), "mae")

    class TooSoon(Callback):
        on_train_batch_end = Switch.on_epoch_end

    history = identity().fit(X, X * 0, epochs=2, callbacks=[Switch()], verbose=0).history
    assert_close(history["loss"], [28.5, 4.5])
    with pytest.raises(RuntimeError, match="middle of an epoch"):
        identity().fit(X, X * 0, callbacks=[TooSoon()], verbose=0)


def test_a_variable_that_a_callback_appends_trains():
    extra = Variable(0.0)

    class Growing(Model):
        def __init__(self):
            super().__init__()
            self.terms = [Variable(0.0)]

        def call(self, x):
            return x * 0 + sum(self.terms)

    class Grow(Callback):
        def on_epoch_end(self, epoch, logs):
            self.model.terms[1:] = [extra]

    model = Growing()
    model.compile(SGD(0.25), "mse")
    model.fit(X, X * 0 + 1, epochs=2, callbacks=[Grow()], verbose=0)
    assert_close(extra.numpy(), 0.25)


def test_keeping_a_shape_in_call_does_not_make_each_step_walk(monkeypatch):
    class Noting(layers.Dense):
        def call(self, x):
            self.seen = [x.shape, x]
            return super().call(x)

    monkeypatch.setattr(walk, "has_skipped", False)  # As if no test had met a large container.
    walks, gather = [], built_in_steps.TestStep.gather
    monkeypatch.setattr(built_in_steps.TestStep, "gather", lambda step: walks.append(gather(step)))
    model = Sequential([Input((1,)), Noting(1)])
    model.compile(SGD(0.0), "mse")
    model.fit(X, X, batch_size=1, verbose=0)
    assert len(walks) == 1


def test_a_float64_model_gets_float64_targets():
    model = Sequential([Input((1,)), layers.Dense(1, kernel_initializer="ones", dtype="float64")])
    model.compile("sgd", "mae")
    assert model.evaluate(np.ones((1, 1)), np.array([[1 + 2**-40]]), verbose=0) > 2**-41


def test_wrong_names_for_a_lone_output_are_named():
    with pytest.raises(ValueError, match="the key 'p' in y"):
        identity().evaluate(X, {"p": X, "q": X}, verbose=0)
    model = identity(loss=lambda y, p: ops.abs(y["p"] + y["q"] - p))
    assert_close(model.evaluate(X, {"p": X, "q": X}, verbose=0), 4.5)


def test_a_copy_s_added_loss_reads_the_copy_s_weights():
    class Penalized(layers.Layer):
        def __init__(self):
            super().__init__()
            self.w = w = Variable(1.0)
            self.add_loss(lambda: self.w + w)

    layer = Penalized()
    twin = copy.deepcopy(layer)
    twin.w.assign(5.0)
    assert [float(one.losses[0]) for one in (layer, twin)] == [2, 10]


def test_augmented_assignment_makes_a_new_tensor_in_closures_and_lists():
    class InClosure(layers.Layer):
        def call(self, x):
            y = x
            y += 1
            return (lambda: y)() + x

    class InList(layers.Layer):
        def call(self, x):
            ys = [x]
            ys[0] += 1
            return ys[0] + x

    for layer in InClosure(), InList():
        assert_close(layer(X), 2 * X + 1)


def test_keys_that_would_share_a_path_are_refused():
    model = Model()
    model.scales = {1: Variable(1.0), "1": Variable(2.0)}
    with pytest.raises(ValueError, match="read the same"):
        model.compile()


def test_state_that_a_call_assigns_after_using_it():
    class Scaled(Model):
        def __init__(self):
            super().__init__()
            self.w, self.scale = Variable(1.0), Variable(2.0, trainable=False)

        def call(self, x):
            y = x * self.w * self.scale
            self.scale.assign_add(1.0)
            return y

    model = Scaled()
    model.compile(SGD(0.1), "mse")
    model.fit(np.ones((1, 1)), np.zeros((1, 1)), verbose=0)
    assert_close([model.w.numpy(), model.scale.numpy()], [1 - 0.1 * 8, 3])


def test_an_output_that_is_a_view_of_a_weight_does_not_follow_updates():
    class Constant(Model):
        def __init__(self):
            super().__init__()
            self.level = Variable([0.0])

        def call(self, x):
            return ops.broadcast_to(self.level, x.shape)

    model = Constant()
    early, item = model(X), model.level[:]
    model.compile(SGD(0.1), "mse", metrics=["mse"])
    history = model.fit(X, X, batch_size=2, verbose=0).history
    assert_close(history["mse"], history["loss"])
    assert not early.numpy().any()
    assert not item.numpy().any()


def test_a_layer_that_each_call_makes_anew_is_refused():
    class Forgetful(Model):
        def call(self, x):
            self.dense = layers.Dense(1)
            return self.dense(x)

    model = Forgetful()
    model.compile(SGD(0.0), "mse")
    with pytest.raises(ValueError, match="lost at each step"):
        model.fit(X, X, verbose=0)


def test_a_call_without_a_return_is_named():
    class Silent(Model):
        def call(self, x):
            pass

    model = Silent()
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="lack its `return`"):
        model.evaluate(X, X, verbose=0)


def test_callbacks_hear_of_a_run_that_fails():
    class Failing(Callback):
        def on_epoch_end(self, epoch, logs):
            raise KeyboardInterrupt

        def _kerasish_on_train_abort(self):
            self.heard = True

    failing = Failing()
    with pytest.raises(KeyboardInterrupt):
        identity().fit(X, X, callbacks=[failing], verbose=0)
    assert failing.heard


def test_a_variable_that_is_used_but_not_held_warns():
    stray, teacher = Variable(1.0, name="stray"), identity()

    class Student(Model):
        def __init__(self):
            super().__init__()
            self.w, self.teacher = Variable(1.0), no_dependency(teacher)
            self.fixed = no_dependency(Variable(1.0))

        def call(self, x):
            return x * self.w * stray * self.fixed * self.teacher.weights[0]

    model = Student()
    model.compile(SGD(0.0), "mse")
    with pytest.raises(ValueError, match="uses 'stray' but does not hold"):
        model.fit(X, X, verbose=0)
