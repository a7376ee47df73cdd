"""A step that is replayed as a graph gives the numbers of one that is launched kernel by kernel."""

import os
import pickle
from functools import partial

import numpy as np
import pytest
import torch

import kerasish
from kerasish import callbacks, layers, ops, optimizers
from kerasish.backend.torch import graphs as replaying
from kerasish.optimizers import schedules
from tests.devices import models
from tests.devices.models import BATCH, IS_LONG, JOBS, dense, fitted, long, small
from tests.support import assert_close
from tests.training.steps_to_compare import OPTIMIZERS, Gan, data, state_of

KINDS = partial(dense, dropout=0.5), *JOBS[1:], models.scaled_loss
QUICK = KINDS[0], models.recurrent, models.own_step


@pytest.fixture
def compare(graphs, device, monkeypatch):
    """Runs a function with graphs and without. Gives the number of replays."""
    replays, call = [], replaying.Replayed.__call__
    counting = lambda self, tensors: (replays.append(self), call(self, tensors))[1]  # noqa: E731
    monkeypatch.setattr(replaying.Replayed, "__call__", counting)

    def run(function, tolerance=1e-4):
        results = []
        for setting in "10":
            monkeypatch.setenv("KERASISH_CUDA_GRAPHS", setting)
            kerasish.utils.set_random_seed(0)
            with kerasish.device(device):
                results.append(function())
        assert_close(*results, tolerance)
        return len(replays)

    return run


@pytest.mark.parametrize("job", KINDS if IS_LONG else QUICK)
def test_every_kind_of_step_is_replayed_and_does_not_wait(compare, no_waits, job):
    def results():
        model, x, y = job()
        if os.environ["KERASISH_CUDA_GRAPHS"] == "0":
            return fitted(model, x, y)
        with no_waits(after=2):  # By then it is known which of a user's logs are to be averaged.
            return fitted(model, x, y)

    assert compare(results, 1e-2 if job is models.scaled_loss else 1e-4) == 10


def test_a_short_batch_and_validation_have_graphs_of_their_own(compare):
    def results():
        model, x, y = small()
        return fitted(model, x[:10], y[:10], validation_data=(x[12:], y[12:]))

    assert compare(results) == 10


@pytest.mark.parametrize("name", OPTIMIZERS if IS_LONG else ["Nadam"])
def test_optimizers_up_to_a_nan(compare, name):
    def results():
        model, x, y = dense(OPTIMIZERS[name]())
        x[13] = np.nan
        with pytest.raises(kerasish.NonFiniteError, match="step 4 .* in x"):
            fitted(model, x, y, shuffle=False)
        return state_of(model)

    assert compare(results) >= (3 if name == "average" else 4)


@long
def test_two_optimizers_and_a_draw(compare):
    def results():
        (model := Gan()).compile()
        return fitted(model, data(12)[0], None)

    assert compare(results) == 6


def test_a_step_is_one_launch_beside_its_inputs_and_outputs(sim, graphs):
    with kerasish.device("sim"):
        model, x, y = small()
        fitted(model, x, y, 1)
        [[variant]] = model._kerasish_compiled.graphs["train_step"].variants.values()
        names = [op.name() for op, *_ in variant.program.graph.kernels]
        sim.launched.clear()
        model.fit(np.tile(x, (10, 1)), np.tile(y, 10), BATCH, verbose=0)
    assert sum(name.startswith("aten::_fused_adam_") for name in names) == 1
    assert sim.launched.count("replay") == 50 and len(sim.launched) < 50 * 16


def test_what_changes_between_steps_is_followed(compare):
    def change(epoch, logs):
        model, kernel = held[-1], held[-1].layers[-1].kernel
        model.layers[0].rate = 0.2 if epoch else 0.5
        kernel.assign(kernel * 0.5)
        kernel.value.data = kernel.value.data.clone()  # It moves.

    def results():
        model, x, y = small(optimizer=optimizers.Adam(schedules.ExponentialDecay(0.1, 1, 0.9)))
        held.append(model)
        changing = callbacks.LambdaCallback(on_epoch_end=change)
        return fitted(model, x[:8], y[:8], 3, callbacks=[changing])

    held = []
    assert compare(results) == 6


def test_a_modules_own_draws_are_new_at_each_replay(graphs, device):
    with kerasish.device(device):
        parts = (
            kerasish.Input((50,)),
            layers.TorchModuleWrapper(torch.nn.Dropout()),
            layers.Dense(1),
        )
        (model := kerasish.Sequential(parts)).compile(optimizers.SGD(0.0), "mse")
        losses = model.fit(np.ones((1, 50)), np.ones(1), epochs=3, verbose=0).history["loss"]
    assert len(set(losses)) == 3


def _reads_a_value(x):
    return ops.softmax(x * 2 if float(ops.sum(ops.stop_gradient(x))) > 0 else x)


def _works_on_the_host(x):
    return ops.softmax(x + torch.arange(3.0).to(x.device))


@pytest.mark.parametrize(
    "activation, reason", [(_reads_a_value, "reads a tensor's value"), (_works_on_the_host, "host")]
)
def test_what_cannot_be_replayed_runs_eagerly(compare, activation, reason):
    def results():
        model, x, y = small()
        model.layers[-1].activation = activation
        return fitted(model, x, y)

    with pytest.warns(UserWarning, match=f"without a CUDA graph, since .*{reason}") as said:
        assert compare(results) == 0
    assert len(said) == 1


def test_a_capture_that_fails_has_changed_nothing(compare, monkeypatch):
    def fail(self, tensors):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(replaying.Replayed, "_capture", fail)
    with pytest.warns(UserWarning, match="without a CUDA graph, since .*not permitted"):
        assert compare(lambda: fitted(*small())) == 0


def test_run_eagerly_is_obeyed(compare):
    assert compare(lambda: fitted(*small(run_eagerly=True))) == 0


@long
def test_a_pickled_model_captures_anew(compare):
    def results():
        model, x, y = small()
        fitted(model, x[:4], y[:4], 1)
        return fitted(pickle.loads(pickle.dumps(model)), x[:4], y[:4], 1)

    assert compare(results) == 2


@long
def test_a_change_of_precision_makes_another_graph(graphs, device):
    with kerasish.device(device):
        model, x, y = small()
        for allowed in False, True:
            torch.backends.cudnn.allow_tf32 = allowed
            model.train_on_batch(x, y)
    assert model._kerasish_compiled.graphs["train_step"].traces == 2


@long
def test_a_compiled_step_is_replayed_too(compare, device, monkeypatch):
    if device == "sim":  # Inductor has no code for it.
        as_traced = lambda module, _, config_patches: torch.no_grad()(module)  # noqa: E731
        monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", as_traced)

    def results():
        compiles = os.environ["KERASISH_CUDA_GRAPHS"] == "1"
        return fitted(*dense(dropout=0.5, jit_compile=compiles))

    assert compare(results, 1e-3) == 10
