"""Several optimizers for one model."""

import itertools

import numpy as np
import pytest

import kerasish
from kerasish import optimizers
from kerasish.base.errors import NonFiniteError
from kerasish.optimizers import SGD, Adam, MultiOptimizer, OptimizerMap
from tests.support import assert_close, assert_identical, floats
from tests.training.test_late_checks import pretend_queued

X = floats(np.random.default_rng(0), 8, 3)
Y = X[:, :1] - X[:, 1:2]


def stack(lib):
    start = lib.initializers.Constant(0.3)
    parts = [
        lib.layers.Dense(n, "tanh", kernel_initializer=start, name=k)
        for k, n in (("a", 2), ("b", 1))
    ]
    return lib.Sequential([lib.Input((3,)), *parts], name="m")


def compiled(lib, scaled=False):
    model, of = stack(lib), lib.optimizers
    rules = {"m/a/.*": of.Adam(0.1, clipnorm=0.1), ".*b/bias": of.RMSprop(0.01)}
    optimizer = of.MultiOptimizer(of.OptimizerMap(of.SGD(0.1, momentum=0.5), rules))
    model.compile(of.LossScaleOptimizer(optimizer) if scaled else optimizer, "mse")
    return model


def trained(model, **options):
    model.fit(X, Y, batch_size=4, shuffle=False, verbose=0, **options)
    return model.get_weights()


@pytest.mark.parametrize("scaled", [False, True])
def test_numbers_and_files_are_keras_own(keras, tmp_path, scaled):
    ours, theirs = compiled(kerasish, scaled), compiled(keras, scaled)
    assert_close(trained(ours), trained(theirs))
    ours.save(tmp_path / "ours.keras"), theirs.save(tmp_path / "theirs.keras")
    wanted = trained(ours)
    resumed = trained(kerasish.saving.load_model(tmp_path / "ours.keras"))
    assert all(map(np.array_equal, resumed, wanted))
    assert_close(trained(kerasish.saving.load_model(tmp_path / "theirs.keras")), wanted)
    assert_close(trained(keras.saving.load_model(tmp_path / "ours.keras")), wanted)


def by_function():
    model, both = stack(kerasish), (Adam(0.1), SGD(0.1, momentum=0.5))
    model.compile(MultiOptimizer(lambda v: both[v.name == "bias"]), "mse")
    return model


@pytest.mark.parametrize("make", [lambda: compiled(kerasish), by_function])
def test_checkpoints_weights_files_and_backups_resume_exactly(tmp_path, make):
    class Stop(kerasish.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 1 and stops and stops.pop():
                raise KeyError

    trained(model := make())
    path = kerasish.Checkpoint(model=model).save(tmp_path / "checkpoint")
    model.save_weights(tmp_path / "m.weights.h5")
    wanted, first, second = trained(model), make(), make()
    kerasish.Checkpoint(model=first).restore(path), second.load_weights(tmp_path / "m.weights.h5")
    stops, backup = [True], lambda: [kerasish.callbacks.BackupAndRestore(tmp_path / "b"), Stop()]
    with pytest.raises(KeyError):
        trained(make(), epochs=2, callbacks=backup())
    for resumed in trained(first), trained(second), trained(make(), epochs=2, callbacks=backup()):
        assert all(map(np.array_equal, resumed, wanted))


def test_a_file_keeps_what_paths_and_configs_do_not(tmp_path):
    early = kerasish.layers.Dense(2, name="early")
    early.build((None, 3))  # Once loaded, its path starts with its model's name.
    model = kerasish.Sequential([kerasish.Input((3,)), early, kerasish.layers.Dense(1)])
    shared = optimizers.AdamW(0.1, weight_decay=0.5)
    shared.exclude_from_weight_decay(var_names=["bias"])
    rules = {"early/kernel": shared, "early/bias": shared}
    model.compile(MultiOptimizer(OptimizerMap(SGD(0.1), rules)), "mse")
    trained(model), model.save(tmp_path / "m.keras")
    loaded = kerasish.saving.load_model(tmp_path / "m.keras")
    assert len(loaded.optimizer.optimizers) == 2
    assert all(map(np.array_equal, trained(loaded), trained(model)))


def test_fit_ends_with_the_averages_of_those_that_keep_them():
    results = []
    for wrap in (lambda one: one), lambda one: MultiOptimizer(OptimizerMap(one)):
        (model := stack(kerasish)).compile(wrap(SGD(0.1, use_ema=True)), "mse")
        results.append(trained(model))
    assert_close(*results)


def test_mistakes():
    first, second = (kerasish.Variable([1.0], name=name) for name in "ab")
    optimizer = MultiOptimizer(OptimizerMap(SGD(0.1), {"a": SGD(0.2), "c": SGD()}))
    with pytest.warns(UserWarning, match=r"\['c'\] match none"):
        optimizer.build([first, second])
    with pytest.raises(kerasish.NonFiniteError):
        optimizer.apply([[1.0], [np.nan]])
    assert first.numpy() == 1 and int(optimizer.iterations) == 0
    with pytest.warns(UserWarning, match="No gradient for 'b'"):
        optimizer.apply([[1.0], None])
    assert_close(first, [0.8]), assert_close(second, [1.0])
    for wrapped in optimizer, optimizers.LossScaleOptimizer(optimizer):
        with pytest.raises(AttributeError, match="learning_rate"):
            wrapped.learning_rate = 0.1
    with pytest.raises(ValueError, match="matches the keys"):
        OptimizerMap(SGD(), {"a.*": SGD(), ".*a": SGD()})(first)
    with pytest.raises(ValueError, match="a formula of its own"):
        OptimizerMap(optimizer)


@pytest.mark.parametrize("beta", [0.9, 0.5])
def test_schedule_free_follows_its_three_sequences(beta):
    optimizer, weight = (
        optimizers.ScheduleFreeAdamW(0.1, beta, warmup_steps=3),
        kerasish.Variable(X),
    )
    iterate, mean, square = X.astype("float64"), 0, 0
    for step in range(1, 7):
        optimizer.apply([gradient := np.sin(weight.numpy())], [weight])
        square = 0.999 * square + 0.001 * gradient**2
        iterate = iterate - 0.1 * min(step / 3, 1) * gradient / (square / (1 - 0.999**step)) ** 0.5
        mean = mean + (iterate - mean) / step
        assert_close(weight, (1 - beta) * iterate + beta * mean, 1e-5)


@pytest.mark.parametrize("order", [*itertools.permutations(range(3))])
def test_an_overflow_in_one_member_undoes_them_all(order):
    members = [Adam(0.1), optimizers.Lion(0.1, use_ema=True), SGD(1e30)]
    weights = [kerasish.Variable([1.0, 2.0]) for _ in members]
    optimizer = MultiOptimizer(dict(zip(weights, members, strict=True)).get)
    weights = [weights[i] for i in order]
    optimizer.apply([np.zeros(2, "float32") + 1e-30] * 3, weights)
    before = [np.array(v) for v in weights + optimizer.variables]
    with pytest.raises(NonFiniteError, match="SGD"):
        optimizer.apply([np.full(2, 1e10, "float32")] * 3, weights)
    assert_identical([np.array(v) for v in weights + optimizer.variables], before)


@pytest.mark.parametrize("wild", ["m/a/.*", "m/b/.*"])
def test_an_overflow_that_is_read_late_undoes_them_all(monkeypatch, wild):
    pretend_queued(monkeypatch)
    model = stack(kerasish)
    model.compile(MultiOptimizer(OptimizerMap(Adam(0.1), {wild: SGD(1e38)})), "mse")
    before = model.get_weights()
    with pytest.raises(NonFiniteError):
        model.fit(X, Y + 1e6, batch_size=4, verbose=0)
    assert_identical(model.get_weights(), before)
    assert [int(one.iterations) for one in model.optimizer.optimizers] == [0, 0]
