"""The step that a GPU gets, run on the CPU as though its results came late."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import kerasish
from kerasish import callbacks
from kerasish.backend.selection import kernels
from tests.support import assert_identical
from tests.training.steps_to_compare import OPTIMIZERS, data, network, state_of


def pretend_queued(monkeypatch):
    kernels.is_tensor(None)
    monkeypatch.setattr(kernels, "is_asynchronous", lambda x: True)
    monkeypatch.setattr(kernels, "read_later", lambda x: lambda wait: x.numpy() if wait else None)


def compiled(optimizer="adam"):
    kerasish.utils.set_random_seed(0)
    model = network()
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_a_failed_step_and_those_after_it_change_nothing(monkeypatch, make):
    x, y = data(80)
    expected = compiled(make())
    for start in range(0, 20, 4):
        expected.train_on_batch(x[start : start + 4], y[start : start + 4])
    pretend_queued(monkeypatch)
    model, x[21, 0] = compiled(make()), np.nan
    with pytest.raises(kerasish.NonFiniteError, match="step 6 of epoch 1/1.* in x"):
        model.fit(x, y, batch_size=4, shuffle=False, verbose=0)
    for got, wanted in zip(state_of(model), state_of(expected), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def test_a_failure_in_the_last_step_is_reported_before_the_epoch_ends(monkeypatch, capsys):
    pretend_queued(monkeypatch)
    (x, y), model = data(12), compiled()
    x[-1] = np.inf
    history = model.fit(x, y, 4, 2, 0, [callbacks.TerminateOnNaN()], shuffle=False)
    assert "step 3 of epoch 1/2" in capsys.readouterr().out and np.isnan(history.history["loss"][0])
    assert all(np.isfinite(array).all() for array in state_of(model))


@pytest.mark.parametrize("method", ["fit", "evaluate"])
def test_a_bad_label_is_shown(monkeypatch, method):
    pretend_queued(monkeypatch)
    (x, y), model = data(12), compiled()
    y[[5, 9]] = 7
    with pytest.raises(ValueError, match="got the label 7"):
        getattr(model, method)(x, y, batch_size=4, verbose=0)


def test_logs_are_those_of_the_step_that_waits(monkeypatch):
    options = {"batch_size": 4, "epochs": 2, "verbose": 0, "validation_data": data(10)}
    expected = compiled().fit(*data(50), **options).history
    pretend_queued(monkeypatch)
    assert_identical(compiled().fit(*data(50), **options).history, expected)


def test_steps_read_no_value(monkeypatch):
    class Reads(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            self.count += function is torch.ops.aten._local_scalar_dense.default
            return function(*args, **kwargs or {})

    def reads(rows):
        model = compiled()
        with Reads() as mode:
            model.fit(*data(rows), batch_size=4, verbose=0)
        return mode.count

    assert reads(40) > reads(8)
    pretend_queued(monkeypatch)
    assert reads(40) == reads(8)
