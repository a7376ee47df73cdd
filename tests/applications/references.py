"""Keras's own applications, with random weights under which each layer matters."""

import numpy as np


def pixels(rng, shape):
    """A dark image and a bright one."""
    return (rng.random((2, *shape[1:])) * np.reshape([100, 255], (2, 1, 1, 1))).astype("float32")


def keras_model(keras, name, rng, **arguments):
    model = getattr(keras.applications, name)(weights=None, **arguments)
    for layer in model.layers:
        for variable in layer.weights:
            if variable.name in ("bias", "beta", "mean"):
                variable.assign(rng.normal(0.3, 0.1, variable.shape))
            elif variable.name in ("gamma", "variance"):
                variable.assign(rng.uniform(0.3, 0.6, variable.shape))
        if hasattr(layer, "finalize_state"):
            layer.finalize_state()
    # With the first statistics, the signal dies out long before the last layer.
    normalizers = [layer for layer in model.layers if hasattr(layer, "momentum")]
    momenta = [layer.momentum for layer in normalizers]
    for layer in normalizers:
        layer.momentum = 0.0
    if normalizers:
        model(np.concatenate([pixels(rng, model.input_shape) for _ in range(2)]), training=True)
    for layer, momentum in zip(normalizers, momenta, strict=True):
        layer.momentum = momentum
        layer.moving_variance.assign(layer.moving_variance * 1.1 + 1e-3)
    return model
