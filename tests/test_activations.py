import inspect

import numpy as np
import pytest
import torch

from kerasish import Input, activations, layers
from tests.ops.leaves import leaf
from tests.support import assert_close

X = np.linspace(-7.3, 7.1, 48, dtype="float32").reshape(2, 4, 6)
PLAIN = [
    "celu",
    "elu",
    "exponential",
    "gelu",
    "glu",
    "hard_shrink",
    "hard_sigmoid",
    "hard_silu",
    "hard_swish",
    "hard_tanh",
    "leaky_relu",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "mish",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "soft_shrink",
    "softmax",
    "softplus",
    "softsign",
    "sparse_plus",
    "sparse_sigmoid",
    "sparsemax",
    "squareplus",
    "swish",
    "tanh",
    "tanh_shrink",
]
CASES = [
    *((name, ()) for name in PLAIN),
    ("celu", (0.4,)), ("elu", (0.4,)), ("gelu", (True,)), ("glu", (1,)), ("hard_shrink", (2.0,)),
    ("leaky_relu", (0.05,)), ("log_softmax", (1,)), ("relu", (0.1,)), ("relu", (0.0, 2.5)),
    ("relu", (0.0, None, 1.0)), ("relu", (0.2, 5.0, 1.5)), ("soft_shrink", (2.0,)),
    ("softmax", (1,)), ("threshold", (1.0, -3.0)),
]  # fmt: skip
each_case = pytest.mark.parametrize("name, options", CASES)


def test_every_activation_is_enrolled():
    assert {name for name, _ in CASES} == {*activations.__all__} - {
        "get",
        "serialize",
        "deserialize",
    }


@each_case
def test_values_and_shapes_are_kerass(backend, keras, name, options):
    ours, theirs = getattr(activations, name), getattr(keras.activations, name)
    wanted = theirs(torch.tensor(X), *options)
    assert_close(ours(X, *options), wanted)
    assert np.asarray(ours(X.astype("float16"), *options)).dtype == "float16"
    assert ours(Input(X.shape[1:]), *options).shape == (None, *wanted.shape[1:])
    defaults = [
        [(p.name, p.default) for p in inspect.signature(f).parameters.values()]
        for f in (ours, theirs)
    ]
    assert defaults[0] == defaults[1]


@each_case
def test_gradients_are_kerass(keras, name, options):
    def gradient(namespace):
        x = leaf(X)
        getattr(namespace, name)(x, *options).sin().sum().backward()
        return x.grad

    assert_close(gradient(activations), gradient(keras.activations), 1e-3)


@pytest.mark.parametrize("name", sorted({*PLAIN} - {"exponential"}))
def test_large_inputs_give_finite_values_and_gradients(name):
    x = leaf([-1e4, -100.0, 0.0, 0.0, 100.0, 1e4])
    y = getattr(activations, name)(x)
    y.sum().backward()
    assert y.isfinite().all() and x.grad.isfinite().all()


@pytest.mark.parametrize("name", [*PLAIN, "threshold"])
def test_names_are_kerass(keras, name):
    function = getattr(activations, name)
    written = activations.serialize(activations.get(name))
    assert written == keras.activations.serialize(getattr(keras.activations, name))
    assert activations.deserialize(written) is function


def test_get():
    assert activations.get(None) is activations.linear and activations.get(np.sin) is np.sin
    assert activations.deserialize("wave", custom_objects={"wave": np.sin}) is np.sin
    with pytest.raises(ValueError, match="Unknown activation 'sigmod'.*'sigmoid'"):
        layers.Dense(1, "sigmod")
