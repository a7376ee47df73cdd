"""What one thread does with a model does not show in another's results."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import kerasish
from kerasish import callbacks, layers, ops
from tests.support import assert_close, assert_identical, floats


@pytest.fixture(autouse=True)
def _switching_often():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def together(*actions):
    gate = threading.Barrier(len(actions))
    with ThreadPoolExecutor(len(actions)) as pool:
        started = [pool.submit(lambda f=f: (gate.wait(), f())[1]) for f in actions]
        return [future.result(60) for future in started]


def elsewhere(action):
    return together(action)[0]


class Subclassed(kerasish.Model):
    def __init__(self):
        super().__init__()
        self.first, self.late = layers.Dense(9, "relu"), None

    def call(self, x):
        self.late = self.late or layers.Dense(2)
        return self.late(self.first(x))


def stack():
    return kerasish.Sequential([layers.Dense(9, "relu"), layers.Dense(2)])


def by_file(model, make, path):
    model.save_weights(path / "m.weights.h5")
    (fresh := make()).load_weights(path / "m.weights.h5")
    return fresh


def by_checkpoint(model, make, path):
    saved = kerasish.Checkpoint(model=model).save(path / "c")
    kerasish.Checkpoint(model=(fresh := make())).restore(saved).expect_partial()
    return fresh


@pytest.mark.parametrize("restored", [by_file, by_checkpoint, None])
@pytest.mark.parametrize("make", [stack, Subclassed])
def test_first_calls_build_and_restore_once(make, restored, rng, tmp_path):
    x, model = floats(rng, 3, 5), make()
    model(x)
    for _ in range(8):
        fresh = restored(model, make, tmp_path) if restored else make()
        calls = [lambda m=fresh: m.predict(x, verbose=0), lambda m=fresh: m(x)] * 3
        for y in together(*calls):
            assert_close(y, (model if restored else fresh)(x))
        assert len(fresh.weights) == 4


def test_each_thread_has_the_losses_of_its_own_call():
    layer = kerasish.Sequential([layers.ActivityRegularization(l1=1.0)])
    layer(np.ones((1, 1)))
    assert elsewhere(lambda: (layer(np.full((1, 1), 5.0)), float(sum(layer.losses)))[1]) == 5
    assert float(sum(layer.losses)) == 1


class Largest(kerasish.Metric):
    """It keeps its state in a plain list."""

    def reset_state(self):
        self.seen = []

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.seen.append(float(ops.max(y_true)))

    def result(self):
        return ops.convert_to_tensor(max(self.seen, default=0.0))


def compiled():
    kerasish.utils.set_random_seed(0)
    model = kerasish.Sequential([kerasish.Input((2,)), layers.Dense(1)])
    model.compile(kerasish.optimizers.SGD(0.0), "mse", metrics=["mae", Largest()])
    return model


def test_evaluations_and_a_fit_each_get_their_own_metrics(rng):
    model, sets = compiled(), [(floats(rng, 60, 2), floats(rng, 60) * 5**i) for i in range(3)]
    expected = [model.evaluate(*data, 2, 0) for data in sets]
    runs = [lambda data=data: model.evaluate(*data, 2, 0) for data in sets[:2]]
    *results, history = together(*runs, lambda: model.fit(*sets[2], 2, 2, 0).history)
    assert_close([*results, [figures[1] for figures in history.values()]], expected)


def test_a_callback_may_wait_for_an_evaluation_on_another_thread(rng):
    model, data, results = compiled(), (floats(rng, 6, 2), floats(rng, 6)), []
    other = data[0], data[1] + 9

    def evaluate(batch, logs):
        results.append(elsewhere(lambda: model.evaluate(*other, verbose=0)))

    history = model.fit(*data, 2, 1, 0, [callbacks.LambdaCallback(on_train_batch_end=evaluate)])
    assert_close([x[0] for x in history.history.values()], model.evaluate(*data, verbose=0))
    assert_close(results, [model.evaluate(*other, verbose=0)] * 3)


def test_a_torch_module_is_in_each_threads_mode():
    module = torch.nn.Sequential(*(torch.nn.Dropout(0.5) for _ in range(3))).eval()
    layer, x = layers.TorchModuleWrapper(module), np.ones((1, 4000))
    in_training = kerasish.Sequential([layers.Lambda(lambda x: layer(x, training=True))])

    def largest(call):
        return lambda: {float(ops.max(call())) for _ in range(40)}

    calls = lambda: layer(x), lambda: layer(x, training=True), lambda: in_training(x)
    assert together(*map(largest, calls * 2)) == [{1}, {8}, {8}] * 2
    assert not any(part.training for part in module.modules())


def test_a_lambda_is_not_blamed_for_another_threads_weights():
    layer = layers.Lambda(lambda x: x * elsewhere(lambda: kerasish.Variable(2.0).numpy()))
    assert float(layer(np.ones(1))[0]) == 2


def test_threads_draw_different_numbers():
    def draws():
        return [float(kerasish.random.uniform((), dtype="float64")) for _ in range(200)]

    assert len({x for some in together(*[draws] * 4) for x in some}) == 800


def in_forks(action, count=3):
    fork, results = multiprocessing.get_context("fork"), []
    for _ in range(count):
        receiving, sending = fork.Pipe(False)
        (child := fork.Process(target=lambda end=sending: end.send(action()))).start()
        assert receiving.poll(60)
        results.append(receiving.recv())
        child.join()
    return results


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", [None, 7])
def test_forked_workers_draw_apart_and_reproducibly(seed):
    def run():
        kerasish.utils.set_random_seed(1)
        noise, stream = layers.GaussianNoise(1.0, seed=seed), kerasish.random.SeedGenerator(seed)

        def draw():
            noisy = noise(np.zeros(1), training=True)
            ours = float(noisy[0]), float(kerasish.random.normal((), seed=stream))
            return *ours, np.random.rand(), float(torch.rand(()))

        return [*in_forks(draw), draw()]

    first = run()
    assert [len(set(column)) for column in zip(*first, strict=True)] == [4] * 4 and run() == first


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_fork_that_sets_a_seed_draws_as_any_process_would():
    def weights():
        kerasish.utils.set_random_seed(3)
        return compiled().get_weights()[0], kerasish.random.normal((2,), seed=4).numpy()

    assert_identical(in_forks(weights, 1)[0], weights())


def test_two_models_that_share_a_metric_each_get_their_own_result():
    shared = kerasish.metrics.MeanAbsoluteError()

    def evaluation(error):
        model = kerasish.Sequential([kerasish.Input((2,)), layers.Identity()])
        model.compile("sgd", "mse", metrics=[shared])
        x = np.zeros((200, 2))
        return lambda: model.evaluate(x, x + error, batch_size=1, verbose=0)[1]

    assert together(evaluation(1), evaluation(5)) == [1, 5]


class Reporting(layers.Layer):
    def call(self, x):
        self.add_metric(ops.mean(x), name="level")
        return x


def test_a_callbacks_predict_stays_out_of_the_metrics_that_layers_add():
    model = kerasish.Sequential([kerasish.Input((2,)), Reporting(), layers.Dense(1)])
    model.compile("sgd", "mse")
    peek = callbacks.LambdaCallback(
        on_train_batch_end=lambda *_: model.predict(np.full((2, 2), 100.0), verbose=0)
    )
    history = model.fit(np.ones((8, 2)), np.ones(8), batch_size=2, verbose=0, callbacks=[peek])
    assert history.history["level"] == [1]


@pytest.mark.parametrize("built", [False, True])
def test_a_call_may_run_its_parts_on_other_threads(built):
    class Ensemble(kerasish.Model):
        def __init__(self):
            super().__init__()
            self.members = [layers.TorchModuleWrapper(torch.nn.Linear(2, 1)), layers.Dense(1)]

        def call(self, x):
            return sum(together(*(lambda m=m: m(x) for m in self.members)))

    model, x = Ensemble(), np.ones((2, 2), "float32")
    if built:
        model(x)
    assert_close(model.predict(x, verbose=0), model.members[0](x) + model.members[1](x))
