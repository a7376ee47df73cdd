"""The cost of a `Dataset`, and memory with data on disk. Each figure is a ratio within this run.

    python benchmarks/data.py

Each memory figure has a process of its own. Memory is read from /proc, so it needs Linux.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from footprint import memory_mb

import kerasish as k

WIDTH = 1000


def classifier(width):
    model = k.Sequential([k.Input((width,)), k.layers.Dense(64, "relu"), k.layers.Dense(10)])
    model.compile("adam", k.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def pipeline_cost(rows, rounds):
    """`fit` over a shuffled and batched `Dataset`, over `fit` over its arrays."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(rows, 32)).astype("float32"), rng.integers(0, 10, rows)
    dataset = k.data.Dataset.from_tensor_slices((x, y)).shuffle(rows).batch(32)
    model = classifier(32)

    def seconds(*data):
        start = time.perf_counter()
        model.fit(*data, epochs=2, verbose=0)
        return time.perf_counter() - start

    ratios = [seconds(dataset) / seconds(x, y) for _ in range(rounds + 1)]
    return statistics.median(ratios[1:])  # The first round warms up.


def write(path, rows):
    """The first column doubles as the label."""
    block = np.random.default_rng(0).integers(0, 10, (1000, WIDTH)).astype("float32")
    with h5py.File(path.with_suffix(".h5"), "w") as file:
        file["y"] = np.resize(block[:, 0], rows)
        mapped = np.lib.format.open_memmap(path.with_suffix(".npy"), "w+", "f4", (rows, WIDTH))
        for x in file.create_dataset("x", (rows, WIDTH), "f4"), mapped:
            for start in range(0, rows, len(block)):
                x[start : start + len(block)] = block[: rows - start]
        mapped.flush()


def print_peak(path):
    """The whole process's, in MB, after a shuffled epoch with a split and class weights."""
    with h5py.File(path.with_suffix(".h5")) as file:
        x = file["x"] if path.suffix == ".h5" else np.load(path, mmap_mode="r")
        options = {"validation_split": 0.1, "class_weight": {0: 2.0}, "verbose": 0}
        classifier(WIDTH).fit(x, file["y"], batch_size=128, **options)
    print(memory_mb("VmHWM"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=25_000, help="of the smaller set on disk too")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--peak", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peak:
        return print_peak(options.peak)
    print(f"Dataset / arrays: {pipeline_cost(options.rows, options.rounds):.2f}")
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "small"), Path(folder, "large")
        write(paths[0], options.rows)
        write(paths[1], options.rows * 10)
        size = options.rows * WIDTH * 4 / 1e6
        for name, suffix in ("HDF5", ".h5"), ("memory map", ".npy"):
            small, large = (
                float(subprocess.check_output([sys.executable, __file__, "--peak", path]))
                for path in (path.with_suffix(suffix) for path in paths)
            )
            print(
                f"Peak memory, {name}, {size * 10:.0f} MB / {size:.0f} MB: {large / small:.2f} "
                f"({large:.0f} MB / {small:.0f} MB)"
            )


if __name__ == "__main__":
    main()
