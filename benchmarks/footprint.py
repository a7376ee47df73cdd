"""Import time, memory, and the cost of a frozen base. Each figure is a ratio within this run.

    python benchmarks/footprint.py

Each measurement has a process of its own. Memory is read from /proc, so it needs Linux.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def memory_mb(field):
    line = next(
        x for x in Path("/proc/self/status").read_text().splitlines() if x.startswith(field)
    )
    return int(line.split()[1]) / 1024


def reset_peak():
    Path("/proc/self/clear_refs").write_text("5")
    return memory_mb("VmRSS")


def predict_growth():
    """Resident memory after 10,000 more calls, over that after the first 1,000."""
    import numpy as np

    import kerasish as k

    model = k.Sequential([k.Input((32,)), k.layers.Dense(64, "relu"), k.layers.Dense(4, "softmax")])
    x, sizes = np.ones((8, 32), "float32"), []
    for calls in 1_000, 10_000:
        for _ in range(calls):
            model.predict(x, verbose=0)
        sizes.append(memory_mb("VmRSS"))
    print(sizes[1] / sizes[0])


def fit_growth():
    """How far `fit` raises the peak, over the size of its 400 MB float32 array."""
    import numpy as np

    import kerasish as k

    x, y = np.ones((100_000, 1000), "float32"), np.ones(100_000, "float32")
    model = k.Sequential([k.Input((1000,)), k.layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(x[:256], y[:256], verbose=0)
    before = reset_peak()
    model.fit(x, y, batch_size=256, validation_split=0.1, verbose=0)
    print((memory_mb("VmHWM") - before) / (x.nbytes / 2**20))


def base_cost(mode):
    """Seconds and peak growth of a pass through a 12-layer base under a small head."""
    import numpy as np

    import kerasish as k

    base = k.Sequential(
        [k.layers.Conv2D(16, 3, padding="same", activation="relu") for _ in range(12)]
    )
    model = k.Sequential(
        [
            k.Input((48, 48, 16)),
            base,
            k.layers.MaxPooling2D(48),
            k.layers.Flatten(),
            k.layers.Dense(1),
        ]
    )
    base.trainable = mode == "trainable"
    model.compile("sgd", "mse")
    x, y = np.ones((640, 48, 48, 16), "float32"), np.ones(640, "float32")
    run = model.evaluate if mode == "evaluate" else model.fit
    model.fit(x[:1], y[:1], verbose=0)
    before, times = reset_peak(), []
    for _ in range(4):
        start = time.perf_counter()
        run(x, y, batch_size=64, verbose=0)
        times.append(time.perf_counter() - start)
    print(min(times), memory_mb("VmHWM") - before)


def in_new_process(*arguments, environment=None):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=environment)
    return [float(word) for word in done.stdout.split()]


def import_seconds(statements, rounds=9):
    """With bytecode caches, as an installed package has them."""
    timed = "import time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
    with tempfile.TemporaryDirectory() as cache:
        cached = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        samples = [
            [in_new_process("-c", timed.format(s), environment=cached)[0] for s in statements]
            for _ in range(rounds)
        ]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def main():
    statements = ["import numpy, h5py", "import kerasish", "from kerasish import Model, layers"]
    reference, bare, whole = import_seconds(statements)
    evaluating, frozen, trainable = (
        in_new_process(__file__, "base_cost", mode) for mode in ("evaluate", "frozen", "trainable")
    )
    figures = {
        "import kerasish / import numpy, h5py": bare / reference,
        "from kerasish import Model, layers / import numpy, h5py": whole / reference,
        "memory after 11,000 predict calls / after 1,000": in_new_process(
            __file__, "predict_growth"
        )[0],
        "peak growth in fit / the array's size": in_new_process(__file__, "fit_growth")[0],
        "fit's time, frozen base / evaluate's": frozen[0] / evaluating[0],
        "fit's time, frozen base / trainable base": frozen[0] / trainable[0],
        "fit's peak growth, frozen base / trainable base": frozen[1] / trainable[1],
    }
    for label, ratio in figures.items():
        print(f"{label:58}{ratio:6.3f}")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] else main()
