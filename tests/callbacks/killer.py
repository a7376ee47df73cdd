"""Runs each script in forked processes that are killed until one ends. Prints what they made."""

import json
import os
import random
import signal
import sys
import traceback
import warnings
from collections import Counter
from pathlib import Path

import torch

import kerasish
import kerasish.training.backups
from tests.callbacks import runs

# A process dies as it calls one of these functions. None is any function at all.
MOMENTS = [None, None, "gradients", "create_dataset", "fsync", "replace"]
MOMENTS += ["on_epoch_end", "evaluate", "on_train_end"]
RUNS = list(zip(runs.SCRIPTS, [3, 2, "epoch"], strict=True))


def run(script, folder, save_freq, seed, moment=None, count=0):
    """Dies at the call of `moment` with this `count`, or returns the results and all counts."""
    calls = Counter()

    def watch(frame, event, function):
        if event in ("call", "c_call"):
            for name in None, frame.f_code.co_name if event == "call" else function.__name__:
                calls[name] += 1
                if name == moment and calls[name] == count:
                    os.kill(os.getpid(), signal.SIGKILL)

    folder.mkdir(exist_ok=True)
    kerasish.utils.set_random_seed(seed)
    sys.setprofile(watch if count else None)
    try:
        return script(folder, save_freq), calls
    finally:
        sys.setprofile(None)


def attempt(folder, *arguments):
    if (pid := os.fork()) == 0:
        try:
            (folder / "result.json").write_text(json.dumps(run(*arguments)[0]))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code == 0


def main(root, seed):
    warnings.simplefilter("error", UserWarning)
    torch.set_num_threads(1)  # A pool of threads does not survive a fork.
    choose, report = random.Random(seed), []
    moments = choose.sample(MOMENTS, len(MOMENTS))
    for i, (script, save_freq) in enumerate(RUNS):
        run(script, root / f"warm-{i}", None, 0)  # Imports are not to be counted.
        whole, calls = run(script, root / f"whole-{i}", save_freq, 0, None, -1)
        folder, resumes, plan = root / f"killed-{i}", 0, moments[3 * i : 3 * i + 3]
        plan = [moment if calls[moment] else None for moment in plan]
        for number, moment in enumerate([*plan, None]):
            # As in a script without a seed, each process starts from other random numbers.
            has_backup = (folder / "backup" / "backup.h5").exists()
            resumes += has_backup
            count = 1 + int(calls[moment] * choose.uniform(0.2, 0.5)) if number < 3 else 0
            if attempt(folder, script, folder, save_freq, number * has_backup, moment, count):
                break
        resumed = json.loads((folder / "result.json").read_text())
        report.append([f"{script.__name__} {save_freq} {plan}", resumes, whole, resumed])
    print(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
