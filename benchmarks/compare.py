"""Runs the yardstick, speed.py, with every peer that is installed, and prints ratios.

python benchmarks/compare.py --rounds 3
"""

import argparse
import compileall
import importlib.util
import time
from unittest import mock

import numpy as np
import torch
from speed import measure
from torch.utils.flop_counter import FlopCounterMode
from workloads import WORKLOADS, Workload

import kerasish
from kerasish.backend.selection import kernels

PEERS = {"keras-torch": "keras", "keras-jax": "jax", "keras-tensorflow": "tensorflow"}


def matrix_rate(size: int = 2048) -> float:
    """The best of ten large float32 products, in operations a second."""
    a, times = torch.rand(size, size), []
    for _ in range(10):
        start = time.perf_counter()
        kernels.linear(a, a, None)
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)


def operations_in_a_step(job: Workload) -> int:
    """In products and convolutions. torch cannot count inside fused kernels, so they are off."""
    x, y = job.data(np.random.default_rng(0))
    model = job.keras_model(kerasish)
    model.compile("adam", job.loss)
    plain = {
        "fused_recurrence": lambda *args: None,
        "fused_attention": lambda *args: None,
        "linear": lambda x, kernel, bias: x @ kernel + (0 if bias is None else bias),
    }
    with mock.patch.multiple(kernels, **plain), FlopCounterMode(display=False) as counter:
        model.train_on_batch(x[: job.batch_size], y[: job.batch_size])
    return counter.get_total_flops()


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in header, ["---"] * len(header), *rows:
        print("| " + " | ".join(row) + " |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", default=",".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    compileall.compile_dir(kerasish.__path__[0], quiet=1)  # As installing it does.
    keras = [peer for peer, package in PEERS.items() if importlib.util.find_spec(package)]
    runners = ["kerasish", "kerasish-jit", "torch-loop", *keras]
    rate, times, ratios, own_rates = 0.0, [], [], []
    for name in args.workloads.split(","):
        rate = max(rate, matrix_rate())  # At several times, since other work may slow one down.
        results = measure(runners, name, args.rounds)
        step = {runner: result["step_ms"] for runner, result in results.items()}
        ours, loop = results["kerasish"], results["torch-loop"]
        best, peer = min(step["kerasish"], step["kerasish-jit"]), min(runners[2:], key=step.get)
        predict = min((results[one]["predict_one_ms"] for one in keras), default=float("nan"))
        times.append([name, *(f"{step[runner]:.3g}" for runner in runners)])
        own_rates.append(operations_in_a_step(WORKLOADS[name]) / (best / 1e3))
        ratios.append(
            [
                name,
                f"{ours['step_ms'] / loop['step_ms']:.2f}",
                f"{best / step[peer]:.2f} ({peer})",
                f"{ours['first_epoch_s'] / loop['first_epoch_s']:.2f}",
                f"{ours['predict_one_ms'] / loop['predict_one_ms']:.2f}",
                f"{ours['predict_one_ms'] / predict:.3f}",
            ]
        )
    for row, own_rate in zip(ratios, own_rates, strict=True):
        row.insert(3, f"{own_rate / rate:.0%}")
    print(f"Matrix-multiply rate: {rate / 1e9:.0f} GFLOP/s\n")
    print_table(["ms a step", *runners], times)
    print_table(
        [
            "Workload",
            "Default / torch loop",
            "Best of ours / fastest peer",
            "Share of the matrix rate",
            "First epoch / torch loop's",
            "`predict` / bare module",
            "`predict` / fastest Keras",
        ],
        ratios,
    )


if __name__ == "__main__":
    main()
