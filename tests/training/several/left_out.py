"""Runs with padding, gaps and ignored labels, for one process, several, and `jit_compile`."""

import numpy as np
import torch

import kerasish as ks
from kerasish import layers, losses, ops

CASES = "masked", "weighted", "users_loss", "own_total", "own_step", "ignored", "torch"
REAL = np.arange(4) < np.array([4, 1, 3, 2, 0, 0, 0, 0, 1, 4, 2, 0])[:, None]


class OwnTotal(ks.Sequential):
    def compute_loss(self, x, y, y_pred, sample_weight=None):
        return 2 * super().compute_loss(x, y, y_pred, sample_weight)


class OwnStep(ks.Sequential):
    def train_step(self, data):
        with ks.GradientTape() as tape:
            loss = self.compute_loss(*data, self(data[0], training=True))
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


def squared(y_true, y_pred):
    return ops.mean(ops.square(y_true - y_pred), -1)


def share_of_hits(y_true, y_pred):
    return ops.mean(ops.equal(ops.argmax(y_pred, -1), y_true))


def run(case, metrics=None, **options):
    ks.utils.set_random_seed(0)
    rng, loss = np.random.default_rng(0), squared if case == "users_loss" else "mse"
    x = rng.uniform(0.5, 1, (12, 4, 2)) * REAL[..., None]
    y = np.where(REAL[..., None], rng.normal(size=(12, 4, 3)), np.nan)
    if case in ("ignored", "torch", "own_torch"):
        y = np.where(REAL, rng.integers(0, 3, (12, 4)), -100)
        loss = losses.SparseCategoricalCrossentropy(True, -100)
    if case.endswith("torch"):
        loss = torch.nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 0.5]))
    masking = [layers.Masking()] * (case not in ("weighted", "ignored"))
    cls = {"own_total": OwnTotal, "own_torch": OwnTotal, "own_step": OwnStep}.get(
        case, ks.Sequential
    )
    model = cls([ks.Input((4, 2)), *masking, layers.Dense(3, kernel_regularizer="l2")])
    model.compile(ks.optimizers.SGD(0.1), loss, metrics=metrics or ["accuracy"], **options)
    common = {"sample_weight": REAL if case == "weighted" else None, "verbose": 0}
    history = model.fit(x, y, 6, 2, shuffle=False, **common).history
    return history, [model.evaluate(x, y, n, **common) for n in (4, 12)], model.get_weights()


def with_users_metrics():
    from torchmetrics.classification import MulticlassF1Score, MulticlassStatScores

    theirs = [MulticlassF1Score(3), MulticlassStatScores(3, average="micro")]
    return run("ignored", [share_of_hits]), run("weighted", [squared]), run("own_torch", theirs)
