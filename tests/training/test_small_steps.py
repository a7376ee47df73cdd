"""Which steps run on one core, and that nothing else does."""

import os
import threading
from unittest import mock

import numpy as np
import pytest
import torch

import kerasish
from kerasish import Input, Model, Sequential, layers
from kerasish.backend.selection import kernels
from kerasish.backend.torch import threads
from kerasish.callbacks import LambdaCallback
from tests.support import floats, run_python

pytestmark = pytest.mark.skipif(not threads._setters()[0], reason="needs torch's OpenMP")


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def threads_in_steps(model, x, batch_size=32, loss="mse", **options):
    seen, gradients = [], kernels.gradients

    def spy(*arguments):
        seen.append(torch.get_num_threads())
        return gradients(*arguments)

    model.compile("adam", loss, **options)
    with mock.patch.object(kernels, "gradients", spy):
        model.fit(x, np.zeros(len(x)), batch_size, verbose=0)
    assert torch.get_num_threads() == 2
    return seen


def stack(*hidden, shape=(3,)):
    return Sequential([Input(shape), *hidden, layers.Dense(1)])


class Subclassed(Model):
    def __init__(self):
        super().__init__()
        self.head = layers.Dense(1)

    def call(self, x):
        return self.head(x)


def test_each_batch_is_judged_by_its_size(rng):
    assert threads_in_steps(stack(layers.Dense(64)), floats(rng, 1010, 3), 1000) == [2, 1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: stack(layers.Dense(300), layers.Dense(300)),
        lambda: stack(layers.RepeatVector(2), layers.LSTM(2)),
        lambda: stack(Sequential([layers.RepeatVector(2), layers.Flatten()])),
        lambda: stack(layers.Lambda(lambda x: x)),
        lambda: stack(Subclassed()),
        lambda: Sequential([layers.Dense(1)]),
        Subclassed,
    ],
)
def test_work_that_is_large_or_unknown_keeps_every_core(rng, make):
    assert threads_in_steps(make(), floats(rng, 64, 3)) == [2, 2]


def test_a_users_loss_or_metric_keeps_every_core(rng):
    def error(y_true, y_pred):
        return (y_true - y_pred) ** 2

    x = floats(rng, 8, 3)
    assert threads_in_steps(stack(), x, metrics=["mae", "accuracy"]) == [1]
    assert threads_in_steps(stack(), x, loss=error) == [2]
    assert threads_in_steps(stack(), x, metrics=[error]) == [2]


def test_callbacks_new_threads_and_what_follows_an_error_keep_every_core(rng):
    model, x, seen = stack(), floats(rng, 8, 3), []

    def note(*arguments):
        seen.append(torch.get_num_threads())

    with kernels.on_one_core():
        (thread := threading.Thread(target=note)).start()
        thread.join()
    model.compile("adam", "mse")
    model.fit(x, np.zeros(8), verbose=0, callbacks=[LambdaCallback(on_train_batch_end=note)])
    with pytest.raises(kerasish.NonFiniteError):
        model.fit(x, np.full(8, np.nan), verbose=0)
    note()
    assert seen == [2, 2, 2]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_process_can_fork_after_a_small_fit():
    """OpenMP hangs in a child once the parent has started its threads."""
    script = """
        import os, signal, numpy as np, kerasish
        x = np.random.rand(2000, 64).astype("float32")
        model = kerasish.Sequential([kerasish.Input((64,)), kerasish.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(x, x[:, 0], verbose=0)
        if not (child := os.fork()):
            signal.alarm(60)
            model.fit(x, x[:, 0], verbose=0)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """
    run_python(script, OMP_NUM_THREADS="2", KERASISH_DEVICE="cpu", CUDA_VISIBLE_DEVICES="")
