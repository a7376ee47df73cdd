"""What `test_launchers.py` runs in several processes. It writes `results-RANK.json`."""

import json
import os
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import kerasish as ks
from kerasish import callbacks, processes
from kerasish.tensors import collective_checks
from tests.distribution import test_micro_batches as pieces

RANK = processes.rank()
# With the sizes 1 and 4, the 5 and 4 rows of a last batch make unequal numbers of pieces.
IN_PIECES = {"two_heads": 1, "masks": 4, "by_weights": 6, "dice": 1, "counter": 4}
if os.environ.get("KERASISH_LONG_TESTS") == "1":
    IN_PIECES = dict.fromkeys(pieces.CASES.keys() - {"python_draws"}, 4) | IN_PIECES
    IN_PIECES = dict(sorted(IN_PIECES.items()))


def in_pieces(name, size):
    ks.utils.set_random_seed(0)
    return pieces.CASES[name](size)


def fit(*hooks):
    model = pieces.stack()
    model.compile("sgd", "mse")
    model.fit(pieces.X, pieces.Y, batch_size=4, epochs=2, verbose=0, callbacks=list(hooks))


class SlowWriter(callbacks.Callback):
    def __init__(self, hook, name):
        def write(number, logs):
            if not RANK:
                time.sleep(0.02)
                Path(f"{name}-{number}").touch()

        setattr(self, hook, write)


def files_seen():
    seen = []

    def reader(hook, *names):
        def read(number, logs):
            seen.extend(Path(name.format(number, number + 1)).exists() for name in names)

        return callbacks.LambdaCallback(**{hook: read})

    epoch, batch = "on_epoch_end", "on_train_batch_end"
    fit(
        callbacks.ModelCheckpoint("epoch-{epoch}.keras"),
        SlowWriter(epoch, "a"),
        reader(epoch, "epoch-{1}.keras", "a-{0}"),
    )
    fit(
        callbacks.ModelCheckpoint("batch-{batch}.keras", save_freq=1),
        reader(batch, "batch-{1}.keras"),
    )
    only_first = [] if RANK else [SlowWriter(epoch, "b"), SlowWriter(batch, "c")]
    fit(*only_first, reader(epoch, "b-{0}"), reader(batch, "c-{0}"))
    fit(SlowWriter(epoch, "d"), *[reader(epoch, "d-{0}")] * RANK)
    return seen


def meetings_between_batches():
    hook = callbacks.LambdaCallback(on_train_batch_end=lambda *_: None)
    with patch.object(collective_checks, "check", wraps=collective_checks.check) as check:
        fit(callbacks.ModelCheckpoint("rare.keras", save_freq=5), hook)
    return sum("callbacks' on_train_batch" in call.args[0] for call in check.call_args_list)


def reductions_of_four_updates():
    with patch.object(torch.distributed, "all_reduce", wraps=torch.distributed.all_reduce) as sent:
        in_pieces("plain", 2)
    return sum(call.args[0].numel() > pieces.stack().count_params() for call in sent.call_args_list)


if __name__ == "__main__":
    results = {name: in_pieces(name, size) for name, size in IN_PIECES.items()}
    results |= {"seen": files_seen(), "meetings": meetings_between_batches()}
    results["reductions"] = reductions_of_four_updates()
    results["place"] = [RANK, processes.count(), "RANK" in os.environ]
    text = json.dumps(results, default=lambda x: np.asarray(x).tolist())
    Path(f"results-{RANK}.json").write_text(text)
