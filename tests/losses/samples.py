"""Random targets and outputs, with the classes or features on the last axis."""

import numpy as np

from tests.support import floats


def pick(rng, values):
    return values[rng.integers(len(values))]


def draw(rng, choices):
    """One value for each option."""
    return {name: pick(rng, values) for name, values in choices.items()}


def real(rng, shape):
    return floats(rng, *shape), floats(rng, *shape)


def positive(rng, shape):
    return tuple(np.abs(y) for y in real(rng, shape))


def binary(rng, shape):
    targets, outputs = rng.random((2, *shape), "float32")
    return targets.round(), outputs


def signed(rng, shape):
    return tuple(2 * y - 1 for y in binary(rng, shape))


def distributions(rng, shape):
    return tuple(rng.dirichlet(np.ones(shape[-1]), shape[:-1]).astype("float32") for _ in "ab")


def sparse(rng, shape):
    return rng.integers(shape[-1], size=shape[:-1]), distributions(rng, shape)[0]


def one_hot(rng, shape):
    labels, outputs = sparse(rng, shape)
    return np.eye(shape[-1], dtype="float32")[labels], outputs


def indices(rng, shape):
    return tuple(rng.integers(shape[-1], size=(2, *shape[:-1])))
