import copy
import json
import pickle

import numpy as np
import pytest

import kerasish
from kerasish import callbacks, layers, ops, optimizers
from kerasish.mixed_precision import LossScaleOptimizer, set_global_policy
from kerasish.models import load_model
from tests.support import assert_close, assert_identical
from tests.training.several import loss_scale
from tests.training.several.launch import torchrun
from tests.training.steps_to_compare import OPTIMIZERS
from tests.training.test_jit import compilations  # noqa: F401
from tests.training.test_late_checks import pretend_queued

X = np.random.default_rng(0).normal(size=(32, 3)).astype("float32")
Y = X @ np.array([[1.0], [-2.0], [0.5]], "float32")


def network(optimizer="adam", policy="mixed_float16", library=kerasish, **options):
    library.utils.set_random_seed(0)
    library.mixed_precision.set_global_policy(policy)
    parts = library.layers
    stack = [
        library.Input((3,)),
        parts.Dense(4, "tanh"),
        parts.BatchNormalization(),
        parts.Dense(1),
    ]
    model = library.Sequential(stack)
    model.compile(optimizer, "mse", **options)
    library.mixed_precision.set_global_policy("float32")
    return model


def fit(model, x=X, **options):
    return model.fit(x, Y, **{"batch_size": 4, "shuffle": False, "verbose": 0} | options)


def state_of(model):
    return [ops.convert_to_numpy(v) for v in (*model.weights, *model.optimizer.variables)]


def test_compile_wraps_only_where_float16_needs_it():
    assert type(network().optimizer.inner_optimizer) is optimizers.Adam
    assert type(network(auto_scale_loss=False).optimizer) is optimizers.Adam
    assert type(network(policy="mixed_bfloat16").optimizer) is optimizers.Adam
    assert type(network(optimizers.SGD(loss_scale_factor=8)).optimizer) is optimizers.SGD
    model = kerasish.Sequential([layers.Dense(1, dtype="mixed_float16")])
    model.compile("sgd", "mse")
    assert isinstance(model.optimizer, LossScaleOptimizer)
    with pytest.raises(ValueError, match="scaled twice"):
        LossScaleOptimizer(optimizers.SGD(loss_scale_factor=8))
    with pytest.raises(ValueError, match="inner_optimizer"):
        LossScaleOptimizer(model.optimizer)


def test_scale_and_weights_follow_keras(keras, rng):
    gradients, runs = rng.choice([1.0, -3.0, np.inf, np.nan], 30, p=[0.4, 0.4, 0.1, 0.1]), []
    for library in kerasish, keras:
        inner, weight = library.optimizers.SGD(0.1, 0.9), library.Variable(np.ones(1, "float32"))
        optimizer, seen = library.optimizers.LossScaleOptimizer(inner, 1024.0, 3), []
        optimizer.scale_loss(1.0)  # The gradients stand for those of a scaled loss.
        for gradient in gradients:
            optimizer.apply([library.ops.array([gradient * 100], "float32")], [weight])
            state = weight, optimizer.dynamic_scale, optimizer.step_counter
            seen += [library.ops.convert_to_numpy(x) for x in state]
        runs.append(seen)
    assert_close(*runs)


@pytest.mark.parametrize("scaled", [False, True])
def test_a_tape_keeps_small_gradients_only_with_the_scale(scaled):
    layer = layers.Dense(1, use_bias=False, kernel_initializer="zeros", dtype="mixed_float16")
    optimizer = LossScaleOptimizer(optimizers.SGD(1.0), 2.0**15 if scaled else 1.0)
    with kerasish.GradientTape() as tape:
        loss = optimizer.scale_loss(ops.sum(ops.cast(layer(np.ones((1, 1))), "float32")) * 2.0**-30)
    optimizer.apply_gradients(zip(tape.gradient(loss, layer.weights), layer.weights, strict=True))
    assert layer.kernel.numpy().item() == -(2.0**-30) * scaled
    with pytest.raises(kerasish.NonFiniteError, match="The loss"):
        optimizer.scale_loss(loss * np.nan)


def test_tf_keras_scripts_unscale_by_themselves():
    weight, optimizer = kerasish.Variable(1.0), LossScaleOptimizer(optimizers.SGD(0.25))
    with kerasish.GradientTape() as tape:
        loss = optimizer.get_scaled_loss(weight * weight)
    gradients = optimizer.get_unscaled_gradients(tape.gradient(loss, [weight]))
    optimizer.apply_gradients(zip(gradients, [weight], strict=True))
    assert (float(gradients[0]), float(weight), float(optimizer.loss_scale)) == (2, 0.5, 2**15)


def test_gradients_that_the_user_unscaled_may_be_applied_in_parts():
    parts, optimizer = [kerasish.Variable(1.0) for _ in "ab"], LossScaleOptimizer(optimizers.SGD(1))
    with kerasish.GradientTape() as tape:
        loss = optimizer.get_scaled_loss(parts[0] * parts[1])
    gradients = optimizer.get_unscaled_gradients(tape.gradient(loss, parts))
    for pair in zip(gradients, parts, strict=True):
        optimizer.apply_gradients([pair])
    assert [float(part) for part in parts] == [0, 0]


def test_a_loop_that_forgets_the_scale_is_refused_even_after_fit():
    model = network()
    fit(model)
    with kerasish.GradientTape() as tape:
        loss = ops.mean(model(X))
    with pytest.raises(ValueError, match="not of a scaled loss"):
        model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


def test_a_skipped_step_changes_no_weight_and_counts():
    model = network(LossScaleOptimizer(optimizers.AdamW(use_ema=True), 2.0**30))
    before = [v.numpy() for v in model.trainable_weights]
    fit(model)
    assert_close([v.numpy() for v in model.trainable_weights], before, 1e-6)
    assert (int(model.optimizer.iterations), float(model.optimizer.dynamic_scale)) == (8, 2.0**22)


@pytest.fixture(params=["eager", "late", "compiled"])
def path(request, monkeypatch, compilations):  # noqa: F811
    """Makes steps take that path once it is called, and gives the options of `compile`."""

    def take():
        if request.param == "late":
            pretend_queued(monkeypatch)
        return {"jit_compile": request.param == "compiled"}

    return take


@pytest.mark.parametrize(
    "path, name",
    [("late", name) for name in OPTIMIZERS] + [("compiled", "Adam"), ("compiled", "accumulation")],
    indirect=["path"],
)
def test_every_path_skips_the_same_steps(path, name):
    eager = network(LossScaleOptimizer(OPTIMIZERS[name](), 2.0**16, 2))
    fit(eager)
    model = network(LossScaleOptimizer(OPTIMIZERS[name](), 2.0**16, 2), **path())
    fit(model)
    assert float(eager.optimizer.dynamic_scale) < 2.0**16
    assert_close(state_of(model), state_of(eager), 5e-3)


def test_a_nan_in_the_batch_is_an_error_that_leaves_the_scale(path):
    x, model = X.copy(), network(LossScaleOptimizer(optimizers.SGD(), 4.0), **path())
    x[13] = np.nan
    with pytest.raises(kerasish.NonFiniteError, match="step 4 .* in x"):
        fit(model, x)
    assert [float(v) for v in model.optimizer.variables[:3]] == [3, 4, 3]


def test_a_collapsed_scale_is_an_error(path):
    model = kerasish.Sequential([layers.Dense(1, dtype="mixed_float16")])
    scaler = LossScaleOptimizer(optimizers.SGD(), 8.0)
    model.compile(scaler, lambda y, p: ops.sqrt(ops.abs(p * 0)), **path())
    with pytest.raises(kerasish.NonFiniteError, match="at a loss scale of 1 at step 4"):
        fit(model)
    assert np.isfinite(model.get_weights()[0]).all() and int(scaler.iterations) == 3


def test_a_row_that_spoils_only_the_gradients_ends_in_an_error():
    x, model = X.copy(), network()
    x[13, 0] = np.inf  # Behind the tanh, the loss is finite.
    with pytest.raises(kerasish.NonFiniteError, match="at a loss scale of 1 .* in x"):
        fit(model, x, epochs=16, batch_size=16)
    assert all(np.isfinite(w).all() for w in model.get_weights())


def test_an_overflow_adds_nothing_to_accumulated_gradients():
    weight = kerasish.Variable(0.0)
    optimizer = LossScaleOptimizer(optimizers.SGD(1.0, gradient_accumulation_steps=2), 2.0)
    optimizer.scale_loss(1.0)
    for gradient in 4.0, np.inf, 6.0, 2.0:
        optimizer.apply([gradient], [weight])
    assert float(weight) == -(4 / 2) / 2 - (6 + 2) / 2


def test_callbacks_and_attributes_reach_the_inner_optimizer():
    model = network(optimizers.SGD(0.5, use_ema=True))
    halving = callbacks.LearningRateScheduler(lambda epoch, rate: rate / 8)
    fit(model, epochs=2, callbacks=[halving, callbacks.SwapEMAWeights()])
    model.optimizer.clipnorm = 2.0
    inner = model.optimizer.inner_optimizer
    assert (float(inner.learning_rate), inner.clipnorm) == (0.5 / 64, 2.0)
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert_identical(state_of(twin), state_of(model))


def test_a_step_that_forgets_the_scale_is_refused_unless_compiled_without_one():
    class Forgetful(kerasish.Sequential):
        def train_step(self, data):
            with kerasish.GradientTape() as tape:
                loss = self.compute_loss(y=data[1], y_pred=self(data[0]))
            self.optimizer.apply(tape.gradient(loss, self.weights), self.weights)
            return {"loss": loss}

    model = Forgetful([layers.Dense(1, dtype="mixed_float16")])
    model.compile(optimizers.SGD(0.1), "mse")
    with pytest.raises(ValueError, match="not of a scaled loss.*auto_scale_loss=False"):
        fit(model)
    model.compile(optimizers.SGD(0.1), "mse", auto_scale_loss=False)
    assert fit(model, epochs=4).history["loss"][-1] < 0.01


scaling_optimizers = pytest.mark.parametrize(
    "make",
    [
        lambda: LossScaleOptimizer(optimizers.SGD(0.25)),
        lambda: optimizers.SGD(0.25, loss_scale_factor=64.0),
    ],
)


@scaling_optimizers
@pytest.mark.parametrize("scales_in_vain", [False, True])
def test_each_update_needs_a_backward_pass_through_a_scaled_loss(make, scales_in_vain):
    optimizer, (a, b) = make(), (kerasish.Variable(1.0) for _ in "ab")
    with kerasish.GradientTape() as tape:
        scaled = optimizer.scale_loss(a * a + b * b)
    for gradient, variable in zip(tape.gradient(scaled, [a, b]), [a, b], strict=True):
        optimizer.apply([gradient], [variable])
    with kerasish.GradientTape() as tape:
        loss = a * a
        if scales_in_vain:
            optimizer.scale_loss(loss)
    with pytest.raises(ValueError, match="not of a scaled loss"):
        optimizer.apply(tape.gradient(loss, [a]), [a])
    assert float(a) == float(b) == 0.5


@scaling_optimizers
def test_minimize_and_backward_scale_rightly(make):
    optimizer, weight = make(), kerasish.Variable(1.0)
    optimizer.minimize(lambda: weight * weight, [weight])
    with kerasish.GradientTape() as tape:
        loss = weight * weight
    optimizer.minimize(loss, [weight], tape)
    optimizer.scale_loss(weight * weight).backward()
    optimizer.apply([weight.value.grad], [weight])
    assert float(weight) == 0.125


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_training_follows_keras(policy, keras):
    ours, theirs = (network("sgd", policy, library) for library in (kerasish, keras))
    ours.set_weights(theirs.get_weights())
    assert_close(*(fit(model).history["loss"] for model in (ours, theirs)), 0.05)
    assert_close(ours.get_weights(), theirs.get_weights(), 0.03)


def test_a_compiled_step_follows_accumulated_iterations(compilations):  # noqa: F811
    class WarmUp(kerasish.Sequential):
        def call(self, x):
            return super().call(x) / ops.cast(self.optimizer.iterations + 1, "float32")

    found = []
    for jit_compile in False, True:
        model = WarmUp([layers.Dense(1, kernel_initializer="ones")])
        sgd = optimizers.SGD(gradient_accumulation_steps=2)
        model.compile(sgd, "mse", jit_compile=jit_compile)
        found.append(fit(model).history["loss"])
    assert_close(*found)


def test_several_processes_skip_together(tmp_path):
    run = torchrun(tmp_path, "loss_scale")
    assert run.returncode == 0 and "UserWarning" not in run.stderr, run.stderr
    first, second = (json.loads((tmp_path / f"results-{i}.json").read_text()) for i in range(2))
    assert first == second
    for (scale, bias), (alone, _) in zip(first, loss_scale.results(), strict=True):
        # A rank's mean is over half the rows, so its gradients may overflow one step sooner.
        assert scale in (alone, alone / 2) and scale < 2.0**12
        skipped = 12 - np.log2(scale)
        assert bias == pytest.approx(0.1 * (8 - skipped), 0.03)


# --- Files.


def policies_of(model):
    return [layer.dtype_policy.name for layer in model.layers]


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
@pytest.mark.parametrize(
    "policy, scales",
    [
        ("mixed_float16", True),
        ("mixed_float16", False),
        ("mixed_bfloat16", True),
        ("float64", True),
    ],
)
def test_a_loaded_model_goes_on_as_the_saved_one(tmp_path, name, policy, scales):
    model = network(policy=policy, auto_scale_loss=scales)
    fit(model)
    model.save(tmp_path / name)
    twin = load_model(tmp_path / name)
    assert policies_of(twin) == [policy] * 3 and type(twin.optimizer) is type(model.optimizer)
    fit(model), fit(twin)
    assert_identical(state_of(twin), state_of(model))


def test_a_file_keeps_its_policy_under_another_global_one(tmp_path):
    class Net(kerasish.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(1)

        def call(self, x):
            return self.dense(x)

    for saved, present in ("mixed_bfloat16", "float32"), ("float32", "mixed_float16"):
        set_global_policy(saved)
        model = Net()
        model(X)
        model.save(tmp_path / "m.keras")
        set_global_policy(present)
        assert policies_of(load_model(tmp_path / "m.keras", {"Net": Net})) == [saved]
    network(policy="float32").save(tmp_path / "m.keras")
    set_global_policy("mixed_float16")
    twin = load_model(tmp_path / "m.keras")
    assert policies_of(twin) == ["float32"] * 3 and type(twin.optimizer) is optimizers.Adam


def test_keras_opens_a_functional_model(tmp_path, keras, mixed):
    x = kerasish.Input((3,))
    kerasish.Model(x, layers.Dense(1)(x)).save(tmp_path / "m.keras")
    assert keras.models.load_model(tmp_path / "m.keras").output.dtype == mixed


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_files_go_both_ways_with_keras(tmp_path, keras, name, policy):
    for writer, reader in (keras, kerasish), (kerasish, keras):
        model = network(policy=policy, library=writer)
        fit(model)
        model.save(tmp_path / name)
        restores = reader is kerasish or name == "m.keras"  # Keras cannot compile from an `.h5`.
        twin = reader.models.load_model(tmp_path / name, compile=restores)
        assert policies_of(twin) == [policy] * 3
        outputs = (np.asarray(m.predict_on_batch(X), "float32") for m in (twin, model))
        assert_close(*outputs, 0.05)
        if restores and policy == "mixed_float16":
            ours, theirs = (twin, model) if reader is kerasish else (model, twin)
            expected = [keras.ops.convert_to_numpy(v) for v in theirs.optimizer.variables[2:]]
            assert_close([v.numpy() for v in ours.optimizer.variables], expected)


def test_weights_files_carry_slots_between_policies(tmp_path):
    for first, second in ("float32", "mixed_float16"), ("mixed_float16", "float32"):
        model, twin = network(policy=first), network(policy=second)
        fit(model)
        model.save_weights(tmp_path / "m.weights.h5")
        twin.load_weights(tmp_path / "m.weights.h5")
        assert_identical(state_of(twin)[-14:], state_of(model)[-14:])


def test_checkpoints_and_backups_resume_exactly(tmp_path):
    class Crash(callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            if batch == 5:
                raise ZeroDivisionError

    whole, broken, resumed, restored = (network() for _ in range(4))
    fit(whole)
    assert float(whole.optimizer.dynamic_scale) < 2.0**15
    with pytest.raises(ZeroDivisionError):
        fit(broken, callbacks=[callbacks.BackupAndRestore(tmp_path / "b", 4), Crash()])
    fit(resumed, callbacks=[callbacks.BackupAndRestore(tmp_path / "b", 4)])
    assert_identical(state_of(resumed), state_of(whole))
    path = kerasish.Checkpoint(model=whole).save(tmp_path / "c")
    kerasish.Checkpoint(model=restored).restore(path).assert_consumed()
    fit(whole), fit(restored)
    assert_identical(state_of(restored), state_of(whole))
