"""Small models and optimizers on which one way to run a step is compared with another."""

import numpy as np

import kerasish
from kerasish import layers, ops, optimizers
from kerasish.optimizers import schedules

_FORMULAS = "Adam AdamW SGD RMSprop Adagrad Adadelta Adafactor Adamax Ftrl Lamb Lion Muon Nadam"
OPTIMIZERS = {name: getattr(optimizers, name) for name in _FORMULAS.split()} | {
    "schedule-free": lambda: optimizers.ScheduleFreeAdamW(0.01, warmup_steps=3),
    "several": lambda: optimizers.MultiOptimizer(
        optimizers.OptimizerMap(optimizers.Adam(0.01), {".*/bias": optimizers.SGD(0.1, 0.5)})
    ),
    "amsgrad": lambda: optimizers.Adam(amsgrad=True, global_clipnorm=0.1),
    "nesterov": lambda: optimizers.SGD(0.1, 0.9, True, clipvalue=0.01, weight_decay=0.1),
    "centered": lambda: optimizers.RMSprop(momentum=0.5, centered=True, clipnorm=0.1),
    "warm-up": lambda: optimizers.Ftrl(schedules.CosineDecay(0.0, 9, 0, "warm", 0.1, 2)),
    "average": lambda: optimizers.SGD(0.1, use_ema=True, ema_overwrite_frequency=4),
    "accumulation": lambda: optimizers.Adam(0.01, gradient_accumulation_steps=2),
}


def data(rows):
    x = np.random.default_rng(0).normal(size=(rows, 4)).astype("float32")
    return x, x[:, :3].argmax(1)


def network():
    return kerasish.Sequential(
        [
            kerasish.Input((4,)),
            layers.Dense(5, "tanh", kernel_constraint=kerasish.constraints.MaxNorm(1)),
            layers.BatchNormalization(),
            layers.Dropout(0.2),
            layers.Dense(3, "softmax"),
        ]
    )


def state_of(model):
    held = [model.optimizer, *getattr(model, "optimizers", ())]
    return [np.array(v) for v in model.weights + [v for one in held for v in one.variables]]


class Regressor(kerasish.Model):
    def __init__(self, forward):
        super().__init__()
        self.dense, self.logits = layers.Dense(3), forward

    def call(self, x):
        return ops.softmax(self.logits(self, x))


class Gan(kerasish.Model):
    def __init__(self):
        super().__init__()
        self.forger = kerasish.Sequential([layers.Dense(4), layers.BatchNormalization()])
        self.judge = layers.Dense(1)
        self.judge(self.forger(np.zeros((1, 2))))
        self.optimizers = [optimizers.Adam(0.01), optimizers.SGD(0.1)]
        self.tracker = kerasish.metrics.Mean("judged")

    def train_step(self, real):
        noise = kerasish.random.normal((real.shape[0], 2))
        with kerasish.GradientTape() as tape:
            forged = self.judge(self.forger(noise, training=True))
            judged = ops.mean(ops.softplus(forged) + ops.softplus(-self.judge(real)))
        weights = self.judge.trainable_weights
        self.optimizers[0].apply(tape.gradient(judged, weights), weights)
        with kerasish.GradientTape() as tape:
            loss = ops.mean(ops.softplus(-self.judge(self.forger(noise, training=True))))
        weights = self.forger.trainable_weights
        self.optimizers[1].apply(tape.gradient(loss, weights), weights)
        self.tracker.update_state(judged)
        return {"judged": self.tracker.result(), "loss": loss}
