"""A model's whole life on a device gives the CPU's numbers, and its steps do not wait."""

import pickle
import threading
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch

import kerasish
from kerasish import callbacks, layers, ops, optimizers
from kerasish.backend.torch import devices, joining, private, randomness
from kerasish.base import fast_paths
from kerasish.base.context import context
from tests.devices import models
from tests.devices.models import BATCH, JOBS, ROWS, dense, fitted, long, some
from tests.support import assert_close, assert_identical, floats, to_array
from tests.training.steps_to_compare import OPTIMIZERS, state_of


@pytest.mark.parametrize("job", JOBS)
def test_fit_evaluate_and_predict(on_both, job):
    def results():
        model, x, y = job()
        x, y = x[:10], y[:10]
        trained = fitted(model, x, y, validation_data=(x[:5], y[:5]))
        return trained, model.evaluate(x, y, BATCH, 0), model.predict(x, 3, verbose=0)

    assert_close(*on_both(results), 1e-3)


@pytest.mark.parametrize("job", [*JOBS[1:5], models.scaled_loss, partial(dense, dropout=0.5)])
def test_a_built_in_step_does_not_wait(device, no_waits, job):
    with kerasish.device(device):
        model, x, y = job()
        with no_waits() as watched:
            fitted(model, x[:12], y[:12], validation_data=(x[:8], y[:8]))
    assert len(watched) == 6


class Rows(kerasish.utils.PyDataset):
    def __init__(self, x, y, **options):
        super().__init__(**options)
        self.x, self.y = x, y

    def __len__(self):
        return ROWS // BATCH

    def __getitem__(self, i):
        return self.x[i * BATCH : (i + 1) * BATCH], self.y[i * BATCH : (i + 1) * BATCH]


def _loader(x, y):
    rows = torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y))
    return torch.utils.data.DataLoader(rows, BATCH)


def _dataset(x, y):
    return kerasish.data.Dataset.from_tensor_slices((x, y))


def _on_the_host(x, y):
    with kerasish.device("cpu"):
        return ops.tanh(x), y


SOURCES = {
    "generator": lambda x, y: (Rows(x, y)[i] for i in range(5)),
    "sequence": partial(Rows, workers=2),
    "loader": _loader,
    "dataset": lambda x, y: _dataset(x, y).batch(BATCH).prefetch(2),
    "mapped rows": lambda x, y: _dataset(x, y).map(_on_the_host).batch(BATCH),
    "mapped batches": lambda x, y: _dataset(x, y).batch(BATCH).map(lambda x, y: (x * 2, y)),
}


@pytest.mark.parametrize("source", SOURCES)
def test_no_source_makes_a_step_wait(on_both, no_waits, source):
    def results():
        model, x, y = dense("sgd")
        with no_waits() as watched:
            weights = {0: 1.0, 1: 2.0, 2: 0.5}
            model.fit(SOURCES[source](x, y), verbose=0, shuffle=False, class_weight=weights)
        assert len(watched) == 4
        return state_of(model)

    assert_close(*on_both(results), 1e-4)


def test_predictions_come_back_while_later_ones_are_computed(device, no_waits):
    with kerasish.device(device):
        model, x, _ = dense()
        with no_waits() as watched:
            found = model.predict(x, 2, verbose=0)
        assert_close(found, model(x))
    assert len(watched) == 9


@pytest.mark.parametrize("name", some(OPTIMIZERS, 2))
def test_optimizers_up_to_a_nan(on_both, no_waits, name):
    def results():
        model, x, y = dense(OPTIMIZERS[name]())
        x[13] = np.nan
        with pytest.raises(kerasish.NonFiniteError, match="step 4 .* in x"), no_waits():
            fitted(model, x, y, shuffle=False)
        return state_of(model)

    assert_close(*on_both(results), 1e-3)


@pytest.mark.parametrize("make", [optimizers.SGD, optimizers.Adagrad])
def test_an_update_that_overflows_is_undone_and_named(device, make):
    with kerasish.device(device):
        model, x, y = dense(make(lambda: 1e-3 if int(model.optimizer.iterations) < 2 else 3e38))
        model.layers[0].kernel.constraint = None
        model.compile(model.optimizer, lambda y, y_pred: y_pred[:, 0] * 1e3)
        with pytest.raises(kerasish.NonFiniteError, match="would make .*kernel.* at step 3"):
            fitted(model, x, y)
        assert int(model.optimizer.iterations) == 2
        assert all(np.isfinite(array).all() for array in state_of(model))


_TOGETHER = "Adam AdamW SGD RMSprop Adagrad Adadelta Ftrl Adamax Nadam Lion Lamb Adafactor Muon"
_TOGETHER += " centered amsgrad nesterov average accumulation"


@pytest.mark.parametrize("name", _TOGETHER.split())
def test_an_update_launches_no_more_kernels_for_more_weights(sim, name):
    def launches(depth):
        parts = [layers.Dense(2) for _ in range(depth)]
        model = kerasish.Sequential([kerasish.Input((2,)), *parts])
        model.compile(optimizer := OPTIMIZERS[name](), "mse")
        apply, counts = optimizer._kerasish_apply, []

        def counting(*arguments):
            sim.launched.clear()
            apply(*arguments)
            counts.append(len(sim.launched))

        vars(optimizer)["_kerasish_apply"] = counting
        model.fit(np.ones((4, 2)), np.ones((4, 2)), 1, verbose=0)
        return counts[2] if name == "average" else counts[2:]  # Its fourth replaces the weights.

    with kerasish.device("sim"):
        assert launches(2) == launches(5)


def test_large_and_unlike_tensors_are_updated_apart(on_both, monkeypatch, rng):
    monkeypatch.setattr(joining, "_FEW_VALUES", 6)
    monkeypatch.setattr(joining, "_MOST_JOINED", 8)
    shapes = (2, 3), (7,), (), (0, 2), (4,), (3,), (2,), (2,)
    arrays = [floats(rng, *shape) for shape in shapes]

    def results():
        dtypes = ["float32"] * 6 + ["bfloat16"] * 2
        weights = [kerasish.Variable(x, dtype=d) for x, d in zip(arrays, dtypes, strict=True)]
        optimizer = optimizers.Adagrad(0.1, global_clipnorm=1.0)
        optimizer.apply(arrays, weights)
        return [np.array(v) for v in weights + optimizer.variables]

    assert_close(*on_both(results))


def test_lamb_and_clipnorm_join_tensors_of_any_shapes(sim):
    def launches(count):
        weights = [kerasish.Variable(np.ones((2, i + 1), "float32")) for i in range(count)]
        (optimizer := optimizers.Lamb(clipnorm=1.0)).apply(
            ones := [w * 1 for w in weights], weights
        )
        sim.launched.clear()
        optimizer.apply(ones, weights)
        return [name for name in sim.launched if name.startswith(("_foreach", "cat", "where"))]

    with kerasish.device("sim"):
        assert launches(2) == launches(5)


@pytest.mark.parametrize(
    "make",
    [
        *(optimizers.Lamb, optimizers.Adafactor, optimizers.Muon),
        partial(optimizers.SGD, clipnorm=0.5),
        partial(optimizers.SGD, clipnorm=1e25),
    ],
)
def test_joined_tensors_keep_their_own_sizes(on_both, rng, make):
    shapes = [(2, 3), (3, 2), (3,), (), (0, 2), (2, 2, 3), (0,)] * 3
    largest = 1e30 if make().clipnorm else 1e15
    arrays, gradients = (
        [
            floats(rng, *shape) * np.float32(scale)
            for shape, scale in zip(shapes, scales, strict=True)
        ]
        for scales in rng.choice([0, 1e-15, 1e-3, 1, largest], (2, len(shapes)))
    )

    def results():
        weights, optimizer = [*map(kerasish.Variable, arrays)], make(0.1)
        for _ in range(2):
            optimizer.apply(gradients, weights)
        return [np.array(v) for v in weights + optimizer.variables]

    for found, expected in zip(*on_both(results), strict=True):
        np.testing.assert_allclose(found, expected, 0, 1e-4 * np.abs(expected).max(initial=1e-30))


@pytest.mark.parametrize("name", ["lr_adjust", "zeropower_via_newtonschulz5"])
@pytest.mark.parametrize("where", ["subclass", "class", "instance"])
def test_a_replaced_method_of_muon_gets_one_matrix_at_a_time(device, monkeypatch, name, where):
    shapes, kind = [], type("Own", (optimizers.Muon,), {})

    def note(*args):
        shapes.append(tuple((x := args[where != "instance"]).shape))
        return x

    with kerasish.device(device):
        optimizer = kind() if where == "subclass" else optimizers.Muon()
        monkeypatch.setattr(optimizer if where == "instance" else type(optimizer), name, note)
        optimizer.apply([np.eye(2, 3)] * 2, [kerasish.Variable(np.eye(2, 3)) for _ in "ab"])
    assert shapes == [(2, 3)] * 2


def test_a_kernel_that_ignores_its_gate_is_not_used(device, monkeypatch):
    def heedless(*args, found_inf, **kwargs):
        torch._fused_adam_(*args, **kwargs, found_inf=found_inf if args[0][0].is_cpu else None)

    monkeypatch.setattr(torch, "heedless", heedless, raising=False)
    entry = private.TABLE["fused_adam"]._replace(where="torch:heedless")
    monkeypatch.setitem(private.TABLE, "heedless", entry)
    place = torch.device(device, 0)
    assert private.has("heedless") and not private.works_on("heedless", place)
    assert device == "mps" or private.works_on("fused_adam", place)


@pytest.mark.parametrize("job", some([partial(dense, dropout=0.5), *JOBS[1:]], 9))
def test_the_plain_path_gives_the_same(device, monkeypatch, job):
    def results(are_fast):
        monkeypatch.setattr(fast_paths, "enabled", are_fast)
        kerasish.utils.set_random_seed(0)
        with kerasish.device(device):
            return fitted(*job())

    assert_close(results(True), results(False), 1e-4)


def test_losses_recurrences_and_attention_are_fused(sim, monkeypatch):
    attend, calls = torch.nn.functional.scaled_dot_product_attention, []

    def noting(*args, **kwargs):
        calls.append(args[4])
        return attend(*args, **kwargs)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", noting)
    with kerasish.device("sim"):
        fitted(*models.recurrent(), epochs=1)
        assert sim.launched.count("nll_loss_backward") == 5
        assert sim.launched.count("cudnn_rnn") >= 15
        x, before = ops.ones((1, 2, 2)), sim.get_rng_state()
        layers.MultiHeadAttention(1, 2, dropout=0.5)(x, x, training=True)
    assert calls[-1] == 0.5 and torch.equal(sim.get_rng_state(), before)


def test_draws_share_a_generator_and_depend_on_their_seed_alone(device):
    with kerasish.device(device):
        first, other, again = (to_array(kerasish.random.normal((9,), seed=i)) for i in (1, 2, 1))
    assert (first == again).all() and (first != other).all()
    assert len(randomness._idle[torch.device(device, 0)]) == 1


@pytest.mark.parametrize("is_default", [False, True])
def test_a_backward_pass_sees_the_device_and_the_context(device, monkeypatch, is_default):
    if is_default:
        monkeypatch.setattr(devices, "default_device", lambda: torch.device(device, 0))
    seen = []

    def look(gradient):
        seen.append((threading.current_thread(), context.in_training_step, ops.ones(1).device.type))

    def activation(x):
        if x.requires_grad:
            x.register_hook(look)
        return ops.softmax(x)

    with nullcontext() if is_default else kerasish.device(device):
        model, x, y = dense()
        model.layers[-1].activation = activation
        fitted(model, x, y, 1)
    assert seen == [(threading.current_thread(), True, device)] * 5


@pytest.mark.parametrize("is_module", [False, True])
def test_a_recurrence_has_gradients_outside_training(on_both, is_module):
    def results():
        model, x, _ = models.with_torch_modules() if is_module else models.recurrent()
        for part in model.layers[0].module.modules() if is_module else ():
            if isinstance(part, torch.nn.LSTM):
                part.dropout = 0.5
        with kerasish.GradientTape() as tape:
            y = model(x, training=False)[:, 0]
        return [*map(to_array, tape.gradient(y, model.trainable_weights))]

    assert_close(*on_both(results), 1e-4)


@pytest.mark.parametrize("name", ["model.keras", "model.h5", "model.pickle"])
def test_a_file_moves_between_devices(device, tmp_path, name):
    with kerasish.device(device):
        model, x, y = dense()
        fitted(model, x, y, 1)
        stored = pickle.dumps(model) if "pickle" in name else model.save(tmp_path / name)
        expected = fitted(model, x, y, 1, shuffle=False)
    for place in device, "cpu":
        with kerasish.device(place):
            model = pickle.loads(stored) if stored else kerasish.saving.load_model(tmp_path / name)
            assert {v.value.device.type for v in model.weights} == {place}
            assert_close(fitted(model, x, y, 1, shuffle=False), expected, 1e-4)


class Interrupt(callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        if int(self.model.optimizer.iterations) == 13:
            raise ZeroDivisionError


@pytest.mark.parametrize("replays", [False, pytest.param(True, marks=long)])
def test_a_run_resumes_from_its_backup(device, tmp_path, request, replays):
    def run(*more):
        kerasish.utils.set_random_seed(0)
        backup = callbacks.BackupAndRestore(tmp_path / "backup", save_freq=3)
        with kerasish.device(device):
            return fitted(*models.small(), epochs=3, callbacks=[backup, *more])[1]

    if replays:
        request.getfixturevalue("graphs")
    expected = run()
    with pytest.raises(ZeroDivisionError):
        run(Interrupt())
    assert_close(run(), expected)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("free_bytes", [1 << 30, 1000])
def test_arrays_stay_on_the_device_if_they_fit(sim, monkeypatch, free_bytes, shuffle):
    monkeypatch.setattr(sim, "free_bytes", free_bytes)
    sent, x = [], np.ones((ROWS, 500), "float32")
    model_sent = callbacks.LambdaCallback(on_epoch_end=lambda *_: sent.append(sim.sent))
    with kerasish.device("sim"):
        model = kerasish.Sequential([layers.Dense(1)])
        model.compile("adam", "mse")
        model.fit(x, x[:, 0], BATCH, 4, 0, [model_sent], shuffle=shuffle)
    stays = free_bytes > x.nbytes
    assert [n >= x.nbytes for n in np.diff(sent)] == [True, not stays, not stays]


def test_an_array_that_a_callback_changes_is_sent_again(on_both):
    def results():
        model, x, y = dense("sgd")
        x = np.asfortranarray(x, "float64")
        change = callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: np.put(x, 7, epoch * 9))
        return fitted(model, x, y, 4, callbacks=[change])

    assert_close(*on_both(results), 1e-4)


def test_a_step_cannot_change_the_array_that_stays(device):
    class Spoiling(kerasish.Model):
        def train_step(self, x):
            return {"mean": x.add_(1).mean()}

    with kerasish.device(device):
        (model := Spoiling()).compile()
        history = model.fit(np.zeros((4, 1)), None, 2, 3, 0, shuffle=False).history
    assert_identical(history["mean"], [1.0] * 3)


@pytest.fixture
def without_float64(device, monkeypatch):
    if device == "cuda":
        pytest.skip("CUDA has float64")
    monkeypatch.setattr(torch.get_device_module(device), "has_float64", False, raising=False)
    devices.has_float64.cache_clear()
    yield
    devices.has_float64.cache_clear()


def test_a_device_without_float64(without_float64, on_both):
    def results():
        model, x, y = dense()
        y = np.eye(3)[y]
        metrics = [kerasish.metrics.AUC(), kerasish.metrics.R2Score(), kerasish.metrics.F1Score()]
        optimizer = optimizers.Adam(global_clipnorm=0.1)
        model.compile(optimizer, "categorical_crossentropy", weighted_metrics=metrics)
        assert kerasish.random.randint((2,), 0, 1).tolist() == [0, 0]
        weight = kerasish.Variable([0.0, 0.0])
        optimizers.SGD(1.0, clipnorm=5.0).apply([np.float32([3e30, 4e30])], [weight])
        return fitted(model, x.astype("float64"), y, sample_weight=np.arange(ROWS)), weight.numpy()

    assert_close(*on_both(results), 1e-3)


def test_it_refuses_to_compute_in_float64_there(without_float64, device):
    with kerasish.device(device):
        with pytest.raises(ValueError, match="float64"):
            layers.Dense(1, dtype="float64").build((None, 1))
        kerasish.config.set_floatx("float64")
        try:
            with pytest.raises(ValueError, match="float64 .* lacks"):
                ops.ones(1)
        finally:
            kerasish.config.set_floatx("float32")
