"""Runs in TensorFlow's environment: `python in_tensorflow.py NAME...`.

It writes each application's random weights to `NAME.h5`, and images and outputs to `NAME.npz`.
"""

import sys

import numpy as np
import tf_keras as keras

keras.utils.set_random_seed(0)
x = (np.random.rand(2, 96, 96, 3) * np.reshape([100, 255], (2, 1, 1, 1))).astype("float32")
for name in sys.argv[1:]:
    make = getattr(keras.applications, name)
    model = make(include_top=False, weights=None, input_shape=x.shape[1:])
    # With the first statistics, the signal dies out long before the last layer.
    normalizers = [layer for layer in model.layers if hasattr(layer, "momentum")]
    for layer in normalizers:
        layer.momentum = 0.0
        layer.gamma.assign(np.random.uniform(0.3, 0.6, layer.gamma.shape))
        layer.beta.assign(np.random.normal(0.3, 0.1, layer.beta.shape))
    model(x, training=True)
    for layer in normalizers:
        layer.moving_variance.assign(layer.moving_variance * 1.1 + 1e-3)
    model.save_weights(f"{name}.h5")
    np.savez(name, x=x, y=model(x, training=False))
