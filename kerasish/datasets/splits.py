"""Shuffles and splits rows as Keras does, so that a seed gives the same test set."""

from typing import TypeAlias

import numpy as np

from kerasish.base import checks

Pair: TypeAlias = tuple[np.ndarray, np.ndarray]
# (x_train, y_train), (x_test, y_test)
Splits: TypeAlias = tuple[Pair, Pair]


def shuffled(seed: int | None, *pairs: Pair) -> list[Pair]:
    generator = np.random.RandomState(seed)
    orders = [generator.permutation(len(x)) for x, _ in pairs]
    return [(x[order], y[order]) for (x, y), order in zip(pairs, orders, strict=True)]


def check_test_split(owner: str, test_split: float) -> None:
    checks.fraction(owner, "test_split", test_split, "To hold out 20%, pass test_split=0.2.")


def split(pair: Pair, test_split: float) -> Splits:
    x, y = pair
    at = int(len(x) * (1 - test_split))
    return (x[:at], y[:at]), (x[at:], y[at:])
