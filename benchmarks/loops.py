"""Peak memory and time of a long loop's gradient: plain, swapped and recomputed.

    python benchmarks/loops.py [iterations] [width]

The loop is 3,000 iterations of `tanh(h @ w)` at 256 × 256. Each variant has a process of its own.
The memory is how far the resident peak rises, read from /proc, so it needs Linux. It leaves out the
system's cache of the swap file, which the system can drop. The exit status is 1 if an option takes
over 0.2 of the plain loop's memory or twice its time.
"""

import json
import subprocess
import sys
import time

from footprint import memory_mb, reset_peak

VARIANTS = "plain", "swap_memory", "recompute", "swap_memory+recompute"
MOST_MEMORY, MOST_TIME = 0.2, 2.0


def measure(variant, iterations, width):
    import numpy as np

    import kerasish
    from kerasish import ops

    rng = np.random.default_rng(0)
    # A gain above 1 keeps the values and their gradients from fading to denormal numbers.
    w = kerasish.Variable(1.02 * np.linalg.qr(rng.normal(size=(width, width)))[0])
    start = ops.convert_to_tensor(0.1 * rng.normal(size=(width, width)))
    options = {} if variant == "plain" else dict.fromkeys(variant.split("+"), True)

    def gradient(count):
        with kerasish.GradientTape() as tape:
            _, h = ops.while_loop(
                lambda i, h: i < count, lambda i, h: (i + 1, ops.tanh(h @ w)), (0, start), **options
            )
            loss = ops.mean(h * h)
        return tape.gradient(loss, w).numpy()

    gradient(4)
    before, began = reset_peak(), time.perf_counter()
    size = float(np.abs(gradient(iterations)).sum())
    print(json.dumps([memory_mb("VmHWM") - before, time.perf_counter() - began, size]))


def main(iterations="3000", width="256"):
    results = {}
    for variant in VARIANTS:
        command = [sys.executable, __file__, "--measure", variant, iterations, width]
        results[variant] = json.loads(subprocess.check_output(command))
    plain_memory, plain_time, plain_size = results["plain"]
    print(f"{'':22}{'MB':>7}{'of plain':>10}{'seconds':>9}{'of plain':>10}")
    missed = False
    for variant, (memory, seconds, size) in results.items():
        if abs(size - plain_size) > 1e-4 * plain_size:
            sys.exit(f"{variant} gave another gradient: {size}, and not {plain_size}.")
        memory_ratio, time_ratio = memory / max(plain_memory, 1), seconds / plain_time
        print(f"{variant:22}{memory:7.0f}{memory_ratio:10.3f}{seconds:9.1f}{time_ratio:10.2f}")
        if variant in ("swap_memory", "recompute"):
            missed |= memory_ratio > MOST_MEMORY or time_ratio > MOST_TIME
    return missed


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2], *map(int, sys.argv[3:]))
    else:
        sys.exit(int(main(*sys.argv[1:])))
