"""The error for a NaN says where it came from."""

import numpy as np
import pytest
import torch

from kerasish import GradientTape, Input, Model, NonFiniteError, Sequential, callbacks, layers, ops
from kerasish.base import seeds
from kerasish.training import executors, non_finite
from tests.support import assert_identical, floats
from tests.training.test_jit import compilations  # noqa: F401

X, Y = np.ones((8, 2), "float32"), np.ones((8, 1), "float32")


def around(*middle, kind=Sequential):
    first = layers.Dense(2, kernel_initializer="ones", name="first")
    return kind([Input((2,)), first, *middle, layers.Dense(1, name="last")], name="net")


def applying(function, name="culprit"):
    return layers.Lambda(function, name=name)


def message(model, x=X, y=Y, loss="mse", **options):
    model.compile("sgd", loss, **options)
    before = model.get_weights()
    with pytest.raises(NonFiniteError) as caught:
        model.fit(x, y, verbose=0)
    for a, b in zip(model.get_weights(), before, strict=True):
        np.testing.assert_array_equal(a, b)
    return str(caught.value)


def test_the_first_layer_of_the_forward_pass_is_named():
    nested = Sequential([applying(lambda x: ops.log(-x)), layers.Dense(2)])
    assert "finite. The first NaN was in the output of Lambda 'culprit'." in message(around(nested))


def test_an_infinity_and_the_nan_after_it_are_both_named():
    model = around(applying(lambda x: ops.exp(100 * x)), layers.LayerNormalization(name="norm"))
    assert (
        "first infinity was in the output of Lambda 'culprit', and the first NaN was in the output "
        "of LayerNormalization 'norm'"
    ) in message(model)


def test_an_operation_between_layers_is_placed():
    hidden = ops.log(-layers.ReLU(name="a")(x := Input((2,))))
    said = message(Model(x, layers.Dense(1, name="b")(hidden), name="net"))
    assert "operation of Model 'net' itself, after ReLU 'a' and before Dense 'b'" in said


def test_the_first_layer_of_the_backward_pass_is_named():
    said = message(around(applying(lambda x: ops.sqrt(x - 2)), layers.Dense(2)))
    assert "The gradient of 'net/first/kernel'" in said
    assert "backward pass first gave one in Lambda 'culprit'." in said


def test_a_loss_is_blamed_and_a_mask_is_not():
    masked = applying(lambda x: x + np.array([0, -np.inf], "float32"), "mask"), layers.Softmax()
    said = message(around(*masked), loss=lambda y, p: ops.log(-ops.abs(p) - 1))
    assert "outputs were finite, so it arose in the loss" in said and "mask" not in said
    said = message(around(), loss=lambda y, p: ops.sqrt(p - ops.stop_gradient(p)))
    assert "first gave one in the loss, or other code that uses the output of Dense 'last'" in said


def test_an_added_loss_and_a_regularizer_are_blamed():
    penalised = layers.Dense(2, name="culprit", activity_regularizer=lambda x: ops.sum(x) * np.nan)
    assert "a loss that Dense 'culprit' added" in message(around(penalised))
    rooted = layers.Dense(2, bias_regularizer=lambda b: ops.sum(ops.sqrt(b)))
    assert "leaves regularizers" in message(around(rooted))


def test_values_that_were_bad_already_are_reported():
    assert "batch itself holds a NaN or an infinity, in y." in message(around(), y=Y * np.inf)
    model = around()
    model.layers[0].bias.assign([0, np.nan])
    said = message(model)
    assert "A weight already holds a NaN or an infinity: 'net/first/bias'." in said
    assert "output of Dense 'first'" in said and "not reached the weights" not in said


@pytest.mark.parametrize("executor", ["eager", "deferred", "compiled"])
def test_the_second_run_has_the_failed_steps_seeds(executor, monkeypatch, compilations):  # noqa: F811
    if executor == "deferred":
        monkeypatch.setattr(executors, "runs_on_a_device", lambda: True)
        monkeypatch.setattr(  # As on a device that is far behind.
            executors.kernels, "read_later", lambda x: lambda waits: x.numpy() if waits else None
        )
    noise = layers.GaussianNoise(1.0, seed=4)
    rare = applying(lambda x: x + 0 * ops.log(x + 2))
    model = Sequential([Input((1,)), noise, rare, layers.Dense(1)])
    model.compile("sgd", "mse", jit_compile=executor == "compiled")
    twin = layers.GaussianNoise(1.0, seed=4)
    step = 1 + next(i for i in range(200) if twin(np.zeros((1, 1)), training=True) < -2)
    assert step > 2
    with pytest.raises(NonFiniteError, match=f"at step {step} .*output of Lambda 'culprit'"):
        model.fit(np.zeros((200, 1)), np.zeros(200), batch_size=1, verbose=0)
    assert len(compilations) == (executor == "compiled")


class Counting(Sequential):
    steps = 0

    def train_step(self, data):
        self.steps += 1
        self.log.append(np.random.rand())
        with GradientTape() as tape:
            loss = self.compute_loss(y=data[1], y_pred=self(data[0], training=True))
        self.optimizer.apply(tape.gradient(loss, self.weights), self.weights)
        return {"loss": loss}


@pytest.mark.parametrize("function", [lambda x: ops.log(-x), lambda x: ops.sqrt(x - 2)])
def test_a_custom_steps_effects_happen_once(function):
    model = around(applying(function), kind=Counting)
    model.log, draws = [], seeds.global_state()
    np.random.seed(0)
    assert "Lambda 'culprit'" in message(model)
    expected = np.random.RandomState(0).rand(2)
    assert (model.steps, model.log, np.random.rand()) == (1, [expected[0]], expected[1])
    assert seeds.global_state()["draws"] == draws["draws"] + 1  # For the shuffle.


def test_a_step_that_cannot_be_undone_is_not_run_again(tmp_path):
    class Writing(Counting):
        def train_step(self, data):
            with open(tmp_path / "log", "a") as file:
                file.write("step")
            return super().train_step(data)

    model = around(applying(lambda x: ops.log(-x)), kind=Writing)
    model.log = []
    assert "not run again" in message(model)
    assert (tmp_path / "log").read_text() == "step"


def test_a_torch_module_is_named_and_its_state_is_left():
    class Rooted(torch.nn.BatchNorm1d):
        def forward(self, x):
            return (super().forward(x) - 5).sqrt()

    model = around(layers.TorchModuleWrapper(Rooted(2), name="culprit"))
    assert "output of TorchModuleWrapper 'culprit'" in message(model)


def test_other_ways_to_train_name_the_layer_too(capsys):
    model = around(applying(lambda x: ops.log(-x)))
    model.compile("sgd", "mse")
    with pytest.raises(NonFiniteError, match="Lambda 'culprit'"):
        model.train_on_batch(X, Y)
    model.fit(X, Y, verbose=0, callbacks=[callbacks.TerminateOnNaN()])
    assert "Lambda 'culprit'" in capsys.readouterr().out


@pytest.mark.parametrize("function", [lambda x: ops.log(2.5 - x), lambda x: ops.sqrt(x * (3 - x))])
def test_micro_batches_run_again_in_pieces(function):
    model, x = around(applying(function)), X.copy()
    model.compile("sgd", "mse")
    x[5] = 1.5
    with pytest.raises(NonFiniteError, match="Lambda 'culprit'"):
        model.fit(x, Y, verbose=0, micro_batch_size=4)


def test_healthy_steps_are_not_observed_and_training_can_go_on(rng, monkeypatch):
    x, y, weights = floats(rng, 8, 2), floats(rng, 8, 1), []
    for fails in False, True:
        model = around(layers.BatchNormalization())
        model.layers[-1].kernel.assign([[1], [2]])
        model.compile("adam", "mse")
        if fails:
            with pytest.raises(NonFiniteError):
                model.train_on_batch(x, y * np.nan)
        with monkeypatch.context() as patch:
            patch.setattr(non_finite._Search, "__init__", pytest.fail)
            model.train_on_batch(x, y)
        weights.append(model.get_weights())
    assert_identical(*weights)


def test_a_nan_that_is_dropped_does_not_hide_the_one_that_counts():
    dropped = applying(lambda x: ops.sqrt(-x), "harmless"), applying(ops.nan_to_num, "mend")
    said = message(around(*dropped, applying(lambda x: ops.sqrt(x - 1))))
    assert "Lambda 'harmless'. Later, Lambda 'culprit' also made one of finite inputs." in said


def test_a_nan_from_before_all_layers_names_the_first_to_get_it():
    class Preparing(Sequential):
        def train_step(self, data):
            return super().train_step((ops.log(-data[0]), data[1]))

    assert "already in the inputs of Preparing 'net'" in message(around(kind=Preparing))


def test_a_weights_regularizer_is_among_the_suspects():
    penalised = layers.Dense(2, kernel_regularizer=lambda w: ops.sum(ops.log(w - 9)))
    assert "in the loss or in a weight's regularizer" in message(around(penalised))
