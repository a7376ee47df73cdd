"""A large model's peak memory in each of four processes that shard it, over that in one process.

python benchmarks/sharding.py [--layers 48] [--width 2048] [--processes 4]

Each run makes the model, trains it with Adam and a backup, saves it, and loads it again. On the CPU
a peak is the process's resident memory, Python and torch included. On a GPU it is what torch has
allocated there. The exit status is 1 unless the ratio is under a half.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path


def peak_megabytes() -> float:
    import torch

    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 1e6
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def work(folder: Path, depth: int, width: int) -> None:
    import numpy as np

    import kerasish
    from kerasish import callbacks, distribution, layers, processes

    distribution.set_distribution(distribution.FullySharded())
    kerasish.utils.set_random_seed(0)
    stack = [layers.Dense(width, "tanh") for _ in range(depth)]
    model = kerasish.Sequential([kerasish.Input((width,)), *stack])
    peaks = {"made": peak_megabytes()}
    x = np.random.default_rng(0).normal(size=(16, width)).astype("float32")
    model.compile(kerasish.optimizers.Adam(1e-5), "mse")
    backup = callbacks.BackupAndRestore(folder / "backups")
    loss = model.fit(x, x, batch_size=8, verbose=0, callbacks=[backup]).history["loss"][0]
    peaks["trained"] = peak_megabytes()
    model.save_weights(folder / "model.weights.h5")
    peaks["saved"] = peak_megabytes()
    model.load_weights(folder / "model.weights.h5")
    peaks["loaded"] = peak_megabytes()
    (folder / f"{processes.rank()}.json").write_text(json.dumps([loss, peaks]))


def measure(count: int) -> tuple[float, dict[str, float]]:
    """The loss, and the highest of the processes' peaks by the end of each stage."""
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={count}"]
    launcher += ["--local-addr=127.0.0.1"]
    with tempfile.TemporaryDirectory() as folder:
        script = [__file__, *sys.argv[1:], "--folder", folder]
        command = [sys.executable, *launcher * (count > 1), *script]
        subprocess.run(command, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
        found = [json.loads(path.read_text()) for path in Path(folder).glob("*.json")]
    return found[0][0], {stage: max(peaks[stage] for _, peaks in found) for stage in found[0][1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"layers": 48, "width": 2048, "processes": 4}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.folder:
        return work(options.folder, options.layers, options.width)
    print(f"{options.layers * options.width * (options.width + 1):,} weights in float32")
    (loss, one), (sharded_loss, several) = measure(1), measure(options.processes)
    print(f"Loss: {loss:.6f} in one process, {sharded_loss:.6f} in {options.processes}")
    for stage, peak in several.items():
        print(f"Once {stage:8}{peak:7,.0f} MB / {one[stage]:6,.0f} MB = {peak / one[stage]:.2f}")
    sys.exit(several["trained"] >= one["trained"] / 2)


if __name__ == "__main__":
    main()
