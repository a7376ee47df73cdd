"""Trains twice: without a break, then with a backup and a rank that is killed on the way.

The arguments are the rank to kill, the step to kill it at, and the signal. It happens only once.
"""

import itertools
import json
import os
import sys
from pathlib import Path

import numpy as np

import kerasish as ks
from kerasish import callbacks, layers
from tests.training.several.scenarios import RANK, compiled, data, network, trained


def train(*hooks):
    ks.utils.set_random_seed(0)
    model = network(layers.Dropout(0.3), layers.BatchNormalization(), activation="sigmoid")
    compiled(model, "binary_crossentropy", "adam", metrics=["accuracy", "auc"])
    x, y = data(25)
    return trained(model, x, y > 0.5, callbacks=list(hooks))


def before_step(batch, logs):
    steps.append(batch)
    if [RANK, next(numbers)] == list(map(int, sys.argv[1:3])) and not Path("killed").exists():
        Path("killed").touch()
        os.kill(os.getpid(), int(sys.argv[3]))


if __name__ == "__main__":
    # Of this process. A backup would restore a callback's own count, or a list that it reads.
    steps, numbers = [], itertools.count(1)
    killer = callbacks.LambdaCallback(on_train_batch_begin=before_step)
    resumed = train(callbacks.BackupAndRestore("backup", 1 if sys.argv[3] == "9" else 100), killer)
    results = {"resumed": resumed, "steps": len(steps), "unbroken": train()}
    text = json.dumps(results, default=lambda x: np.asarray(x).tolist())
    Path(f"results-{RANK}.json").write_text(text)
