"""Every layer, op, loss and metric gives the CPU's numbers on a device, without waiting for it."""

import warnings
from contextlib import nullcontext

import numpy as np
import pytest

import kerasish
from kerasish import layers, losses, metrics, ops
from kerasish.base import nest
from tests.devices.models import IS_LONG, long, some
from tests.layers.cases import MAKERS
from tests.layers.test_every_layer import Subject
from tests.losses import samples
from tests.losses.test_losses import CASES as LOSSES
from tests.metrics.test_metrics import CASES as METRICS
from tests.metrics.test_metrics import OF_PAIRS
from tests.ops.cases import CASES as OPS
from tests.ops.test_every_op import run
from tests.support import assert_close, to_array

# They work on the host, as docs/backends.md says.
ON_HOST = {"CategoryEncoding", "Discretization", "HashedCrossing", "Hashing", "IntegerLookup"}


def thrice(x):
    return np.concatenate([x] * 3)


def trained(subject):
    """Its loss and weights after three steps towards outputs of 0."""
    model, rows = subject.model, len(subject.data[0])
    outputs = [y for y in model.outputs if y.dtype.startswith("float")]
    if not outputs:
        return []
    model = kerasish.Model(model.inputs, outputs)
    model.compile(kerasish.optimizers.SGD(1e-3), lambda y, y_pred: ops.mean(ops.tanh(y_pred)))
    x, y = [*map(thrice, subject.data)], [np.zeros(3 * rows)] * len(outputs)
    method = model.fit if model.trainable_weights else model.evaluate
    result = method(x, y, batch_size=rows, verbose=0)
    return getattr(result, "history", result), model.get_weights()


@pytest.mark.parametrize("mix", range(6 if IS_LONG else 1))
@pytest.mark.parametrize("name", sorted(MAKERS))
def test_layers(on_both, no_waits, name, mix):
    def results():
        subject = Subject(name, mix).randomized()
        predicted = subject.predict()
        with nullcontext() if name in ON_HOST else no_waits():
            after = trained(subject)
        in_training = [*map(to_array, nest.flatten(subject.model(subject.data, training=True)))]
        if subject.case.random_in_training:  # Each device draws in its own way.
            return predicted, [y.ndim for y in in_training]
        return predicted, after, in_training

    assert_close(*on_both(results), 1e-3)


@long
@pytest.mark.parametrize("name", sorted(MAKERS))
def test_layers_in_a_graph(device, graphs, monkeypatch, name):
    def results(setting):
        monkeypatch.setenv("KERASISH_CUDA_GRAPHS", setting)
        kerasish.utils.set_random_seed(0)
        with kerasish.device(device):
            return trained(Subject(name, 0).randomized())

    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", UserWarning)
        assert_close(results("1"), results("0"), 1e-4)
    reasons = [str(warning.message) for warning in said if warning.category is UserWarning]
    assert name in ON_HOST or all("strings" in x or "on the host" in x for x in reasons), reasons


@pytest.mark.parametrize("name", OPS)
def test_ops(on_both, device, name):
    def results():
        found = [
            y for case in some(OPS[name], 4) for y in nest.flatten(run(ops, name, case, np.copy))
        ]
        places.append({y.device.type for y in found if hasattr(y, "device")})
        return [*map(to_array, found)]

    places = []
    assert_close(*on_both(results), 1e-3)
    assert places[0] <= {device}


def shifting_model(shape, **options):
    """Its outputs stay valid probabilities."""
    scale = layers.PReLU(kerasish.initializers.Constant(1.0))
    model = kerasish.Sequential([kerasish.Input(shape[1:]), scale])
    model.compile(kerasish.optimizers.SGD(0.01), **options)
    return model


def fitted(no_waits, data, **options):
    y, x = data(np.random.default_rng(0), (12, 4))
    x = x if x.ndim > 1 else x[:, None]
    model = shifting_model(x.shape, **options)
    with no_waits() as watched:
        logs = [
            model.fit(x, y, 4, verbose=0, sample_weight=w).history
            for w in (None, np.arange(12))[0 if IS_LONG else 1 :]
        ]
    assert watched
    return logs, model.get_weights()


@pytest.mark.parametrize("name", LOSSES)
def test_losses(on_both, no_waits, rng, name):
    _, data, choices = LOSSES[name]
    options = samples.draw(rng, choices) | ({"axis": -1} if "axis" in choices else {})
    loss = getattr(losses, name)
    assert_close(*on_both(lambda: fitted(no_waits, data, loss=loss(**options))), 1e-4)


@pytest.mark.parametrize("name", some(OF_PAIRS, 3))
def test_metrics(on_both, no_waits, rng, name):
    data, choices = METRICS[name]
    options = samples.draw(rng, choices)

    def results():
        metric = getattr(metrics, name)(**options)
        loss = lambda y, y_pred: ops.sum(y_pred * 0.1, -1)  # noqa: E731
        return fitted(no_waits, data, loss=loss, weighted_metrics=[metric])

    assert_close(*on_both(results), 1e-4)
