"""How a step's time follows the kind of model, the rows, the layers and the way it is called.

python benchmarks/scaling.py
"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from workloads import WORKLOADS

import kerasish
from kerasish import layers


class Subclassed(kerasish.Model):
    """Calls a stack's layers by hand, so it has no plan to rewrite."""

    def __init__(self, stack: kerasish.Sequential) -> None:
        super().__init__()
        self.blocks = list(stack.layers)

    def call(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def ratio(first: Callable[[], object], second: Callable[[], object], rounds: int = 9) -> float:
    """The median over rounds in which both take a turn, after one round to warm up."""
    ratios = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        first()
        middle = time.perf_counter()
        second()
        ratios.append((middle - start) / (time.perf_counter() - middle))
    return statistics.median(ratios[1:])


def fitting(model: kerasish.Model, name: str, copies: int = 1, epochs: int = 1) -> Callable:
    job = WORKLOADS[name]
    x, y = (np.concatenate([part] * copies) for part in job.data(np.random.default_rng(0)))
    model.compile("adam", job.loss, metrics=["accuracy"])
    return partial(model.fit, x, y, job.batch_size, epochs, verbose=0)


def deep(depth: int) -> kerasish.Model:
    hidden = [layers.Dense(30, activation="tanh") for _ in range(depth - 1)]
    return kerasish.Sequential([kerasish.Input((30,)), *hidden, layers.Dense(1, "sigmoid")])


def main() -> None:
    def stack(name: str) -> kerasish.Sequential:
        return WORKLOADS[name].keras_model(kerasish)

    for name in "tabular", "convnet":
        twins = fitting(Subclassed(stack(name)), name), fitting(stack(name), name)
        print(f"Subclassed / Sequential, {name}: {ratio(*twins, 21):.2f}")
    many = fitting(stack("tabular"), "tabular", copies=10)
    few = fitting(stack("tabular"), "tabular", epochs=10)
    print(f"Time a step, ten times the rows: {ratio(many, few, 5):.2f}")
    depths = fitting(deep(100), "tabular"), fitting(deep(10), "tabular")
    print(f"Time a step, 100 layers / 10: {ratio(*depths, 5):.1f}")
    model = stack("tabular")
    x, y = (part[:32] for part in fitting(model, "tabular").args[:2])
    one_batch = partial(model.fit, x, y, verbose=0), partial(model.train_on_batch, x, y)
    print(f"fit on one batch / train_on_batch: {ratio(*one_batch, 501):.2f}")


if __name__ == "__main__":
    main()
