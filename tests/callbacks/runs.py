"""Training scripts to interrupt. Each takes a folder and `save_freq`, and returns all it made."""

import random
from pathlib import Path

import numpy as np

import kerasish
from kerasish import callbacks, layers, metrics, ops, optimizers

_rng = np.random.default_rng(0)
X = _rng.normal(size=(44, 4)).astype("float32")
Y = np.eye(3, dtype="float32")[_rng.integers(0, 3, 44)]


class Momentum(optimizers.Optimizer):
    """A user's optimizer, which keeps its state by position."""

    def build(self, variables):
        super().build(variables)
        self.speeds = [self.add_variable_from_reference(v, "speed") for v in variables]

    def update_step(self, gradient, variable, learning_rate):
        speed = self.speeds[self._get_variable_index(variable)]
        speed.assign(0.9 * speed + gradient)
        variable.assign_sub(learning_rate * speed)


def finished(model, folder, save_freq, *data, watchers=(), append=False, **arguments):
    folder = Path(folder)
    backup = callbacks.BackupAndRestore(
        folder / "backup", save_freq or "epoch", delete_checkpoint=not append
    )
    log = callbacks.CSVLogger(folder / "log.csv", append=append)
    listed = [*[backup] * bool(save_freq), *arguments.pop("callbacks", ()), log, *watchers]
    history = model.fit(*data, callbacks=listed, verbose=0, **arguments)
    held = [x for x in vars(model).values() if isinstance(x, optimizers.Optimizer)]
    state = [*model.weights, *(v for optimizer in held for v in optimizer.variables)]
    return {
        "state": [np.array(variable).tobytes().hex() for variable in state],
        "history": repr((history.epoch, history.history)),
        "log": (folder / "log.csv").read_text(),
    }


def classifier(folder, save_freq, **options):
    """Every built-in callback with state, and metrics that are made at the first batch."""
    model = kerasish.Sequential(
        [
            layers.GaussianNoise(0.1, seed=3),
            layers.Dense(6, "relu"),
            layers.BatchNormalization(),
            layers.Dropout(0.3),
            layers.Dense(3, "softmax"),
        ]
    )
    optimizer = optimizers.Nadam(0.3, use_ema=True, gradient_accumulation_steps=2)
    model.compile(
        optimizer, "categorical_crossentropy", metrics=["accuracy", metrics.F1Score("macro")]
    )
    best = Path(folder) / "best.weights.h5"
    listed = [
        callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9),
        callbacks.ReduceLROnPlateau(patience=2, min_delta=9),
        callbacks.EarlyStopping(patience=3, min_delta=9, restore_best_weights=True),
        callbacks.ModelCheckpoint(best, "val_loss", 0, True, True, mode="max"),
    ]
    data = X[:36], Y[:36], 8
    result = finished(
        model, folder, save_freq, *data, epochs=9, validation_data=(X[36:], Y[36:]),
        callbacks=listed, append=True, **options,
    )  # fmt: skip
    model.load_weights(best)
    return result | {"best": [w.tobytes().hex() for w in model.get_weights()]}


class Adversaries(kerasish.Model):
    """It has no `call`, so its layers are built in its steps, and one only in validation."""

    def __init__(self):
        super().__init__()
        self.maker, self.critic = layers.Dense(4), layers.Dense(1)
        self.judge = layers.Dense(1)
        self.maker_optimizer, self.critic_optimizer = Momentum(0.01), optimizers.Adam(0.01)
        self.seeds, self.host = kerasish.random.SeedGenerator(5), np.random.default_rng(1)
        self.tracker, self.steps_done = metrics.Mean(name="tracked"), 0
        self.spread = kerasish.Variable(1.0, trainable=False)

    def train_step(self, real):
        import torch

        noise = kerasish.random.normal((len(real), 2), seed=self.seeds) * self.spread
        noise = noise + torch.rand(2) + kerasish.random.uniform((2,))
        noise = noise + random.random() + np.random.rand() + self.host.random()
        self.steps_done += 1
        with kerasish.GradientTape(persistent=True) as tape:
            gap = ops.mean(ops.tanh(self.critic(self.maker(noise)) - self.critic(real)))
            opposite = -gap
        turns = [(self.critic, self.critic_optimizer, gap)]
        turns += [(self.maker, self.maker_optimizer, opposite)] * (self.steps_done % 4 == 0)
        for layer, optimizer, loss in turns:
            optimizer.apply(tape.gradient(loss, layer.weights), layer.weights)
        self.tracker.update_state(gap * gap)
        return {"gap": gap, "tracked": self.tracker.result()}

    def test_step(self, real):
        return {"gap": ops.mean(self.judge(real)) + np.random.rand()}


class Anneal(callbacks.Callback):
    backed_up = ("count",)

    def __init__(self):
        self.count = 0

    def on_epoch_end(self, epoch, logs=None):
        self.count += 1
        self.model.spread.assign(1 / self.count)
        logs["count"] = self.count


def adversaries(folder, save_freq, **options):
    model = Adversaries()
    model.compile(None)
    return finished(
        model, folder, save_freq, X, batch_size=10, epochs=3, validation_data=X[:8],
        callbacks=[Anneal()], **options,
    )  # fmt: skip


class Windows(kerasish.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.order = np.arange(5)

    def __len__(self):
        return 5

    def __getitem__(self, index):
        rows = slice(4 * self.order[index], 4 * self.order[index] + 4)
        return X[rows, :, None] + np.random.rand(), Y[rows]

    def on_epoch_end(self):
        np.random.shuffle(self.order)


class Thaw(callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 1:
            self.model.layers[0].trainable = True


def stateful(folder, save_freq, **options):
    """A layer that is unfrozen on the way, and epochs that are longer than the data."""
    recurrent = layers.GRU(3, stateful=True, dropout=0.2, trainable=False)
    model = kerasish.Sequential([kerasish.Input((4, 1), 4), recurrent, layers.Dense(3)])
    schedule = optimizers.schedules.CosineDecay(0.1, 20)
    model.compile(optimizers.RMSprop(schedule, momentum=0.5), "mse", metrics=["mae"])
    return finished(
        model, folder, save_freq, Windows(), epochs=3, steps_per_epoch=6, callbacks=[Thaw()],
        **options,
    )  # fmt: skip


SCRIPTS = classifier, adversaries, stateful
