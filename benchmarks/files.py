"""The speed and memory of saving and loading. Each figure is a ratio within this run.

    python benchmarks/files.py ../shared/keras-files/k2_func_lstm.h5

Each measurement has a process of its own. Memory is read from /proc, so it needs Linux.
"""

import argparse
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from footprint import in_new_process, memory_mb, reset_peak

SUFFIXES = ".weights.h5", ".h5", ".keras"
COLD_START = """
import sys
import numpy as np
import kerasish

model = kerasish.models.load_model(sys.argv[1])
inputs = [np.ones([size or 1 for size in x.shape], x.dtype) for x in model.inputs]
model.predict(inputs if len(inputs) > 1 else inputs[0], verbose=0)
assert "torch" not in sys.modules, "torch was imported"
"""


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def cold_start(path, folder, rounds):
    """A whole process that loads and predicts, over one that only imports torch."""
    # An installed package has its bytecode. The first round writes it, and does not count.
    environment = os.environ | {"KERASISH_BACKEND": "numpy", "PYTHONPYCACHEPREFIX": folder}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    commands = [[sys.executable, "-c", script, path] for script in (COLD_START, "import torch")]
    samples = [
        [seconds(subprocess.run, command, env=environment, check=True) for command in commands]
        for _ in range(rounds + 1)
    ]
    ours, reference = map(statistics.median, zip(*samples[1:], strict=True))
    return ours / reference


def write_plainly(path, arrays):
    import h5py

    with h5py.File(path, "w") as file:
        for i, array in enumerate(arrays):
            file[str(i)] = array
    with open(path, "r+b") as file:
        os.fsync(file.fileno())


def read_plainly(path, arrays):
    import h5py

    with h5py.File(path) as file:
        for i, array in enumerate(arrays):
            array[...] = file[str(i)][()]


def large_file(folder, suffix, megabytes, rounds):
    """Saving's and loading's times over h5py's, and their peaks over the weights' size.

    A weights file goes into the existing model. A whole model's peak leaves out its own weights.
    """
    import numpy as np

    import kerasish as k

    width = round((int(megabytes) * 2**20 / 4 / 16) ** 0.5)
    model = k.Sequential([k.Input((width,)), *(k.layers.Dense(width) for _ in range(16))])
    arrays = model.get_weights()
    size = sum(array.nbytes for array in arrays) / 2**20
    ours, plain = Path(folder, f"large{suffix}"), Path(folder, "plain.h5")
    is_whole = suffix != ".weights.h5"
    steps = [
        lambda: (model.save if is_whole else model.save_weights)(ours),
        lambda: write_plainly(plain, arrays),
        lambda: (k.models.load_model if is_whole else model.load_weights)(ours),
        lambda: read_plainly(plain, arrays),
    ]
    times, peaks = [[] for _ in steps], [[] for _ in steps]
    for _ in range(int(rounds)):
        for i, step in enumerate(steps):
            gc.collect()
            # A virtual machine takes idle memory back from its guest, and is slow to return it.
            np.ones(int(3 * size) << 20, "uint8")
            before = reset_peak()
            times[i].append(seconds(step))
            peaks[i].append((memory_mb("VmHWM") - before) / size)
        ours.unlink()
        plain.unlink()
    save, write, load, read = map(statistics.median, times)
    print(save / write, load / read, max(peaks[0]), max(peaks[2]) - is_whole)


def deep_model(folder, suffix, depth, rounds):
    """Seconds per layer to build, save and load `depth` layers, over those for a tenth as many."""
    import kerasish as k

    path, models = Path(folder, f"deep{suffix}"), []

    def build(count):
        inputs = x = k.Input((4,))
        for _ in range(count // 2):
            x = k.layers.Add()([x, k.layers.Dense(4)(x)])
        models.append(k.Model(inputs, x))

    def per_layer(count):
        gc.collect()
        building = seconds(build, count)
        model = models.pop()
        if suffix == ".weights.h5":
            save, load = model.save_weights, model.load_weights
        else:
            save, load = model.save, k.models.load_model
        return [total / count for total in (building, seconds(save, path), seconds(load, path))]

    per_layer(2)  # Imports what is needed.
    deep, shallow = (
        map(min, zip(*(per_layer(count) for _ in range(int(rounds))), strict=True))
        for count in (int(depth), int(depth) // 10)
    )
    print(*(a / b for a, b in zip(deep, shallow, strict=True)))


def figures(options, folder):
    """Each label with its ratio and its goal."""
    rounds, size, depth = str(options.rounds), options.megabytes, options.layers
    if options.model:
        ratio = cold_start(options.model, folder, options.rounds)
        yield "a new process that loads and predicts / import torch", ratio, "at most 0.3"
    for suffix in SUFFIXES:
        ratios = in_new_process(__file__, "large_file", folder, suffix, str(size), rounds)
        labels = "saving / h5py's", "loading / h5py's", "copies to save", "copies to load"
        for label, ratio, most in zip(labels, ratios, (1.5, 1.5, 1, 1), strict=True):
            yield f"{size:,} MiB as {suffix}: {label}", ratio, f"at most {most}"
    for suffix in SUFFIXES:
        ratios = in_new_process(__file__, "deep_model", folder, suffix, str(depth), rounds)
        for verb, ratio in zip(("build", "save", "load"), ratios, strict=True):
            label = f"{suffix}: time per layer to {verb} {depth:,} / {depth // 10:,}"
            yield label, ratio, "about 1"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", nargs="?", help="a small whole model, for a new process to load")
    parser.add_argument("--megabytes", type=int, default=1024, help="of weights")
    parser.add_argument("--layers", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", help="where to write; by default among the temporary files")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        for label, ratio, goal in figures(options, folder):
            print(f"{label:58}{ratio:6.3f}  ({goal})", flush=True)


if __name__ == "__main__":
    part = {"large_file": large_file, "deep_model": deep_model}.get("".join(sys.argv[1:2]))
    part(*sys.argv[2:]) if part else main()
