"""Gradients that overflow float16 on the last rank alone."""

import json
from pathlib import Path

import numpy as np

import kerasish
from kerasish import layers, optimizers
from kerasish.base import ranks


class OwnStep(kerasish.Sequential):
    def train_step(self, data):
        with kerasish.GradientTape() as tape:
            loss = self.compute_loss(y=data[1], y_pred=self(data[0], training=True))
            scaled = self.optimizer.scale_loss(loss)
        weights = self.trainable_weights
        self.optimizer.apply(tape.gradient(scaled, weights), weights)
        return {"loss": loss}


def results():
    x, y = np.random.default_rng(0).normal(size=(8, 3)), np.zeros((8, 1))
    y[-1], found = 400, []
    for cls in kerasish.Sequential, OwnStep:
        kerasish.utils.set_random_seed(0)
        dense = layers.Dense(1, dtype="mixed_float16")
        model = cls([layers.BatchNormalization(dtype="mixed_float16"), dense])
        model.compile(optimizers.LossScaleOptimizer(optimizers.SGD(1e-3), 2.0**12), "mse")
        model.fit(x, y, batch_size=8, epochs=8, shuffle=False, verbose=0)
        found.append([float(model.optimizer.dynamic_scale), dense.bias.numpy().item()])
    return found


if __name__ == "__main__":
    Path(f"results-{ranks.rank()}.json").write_text(json.dumps(results()))
