"""What the cases of layers over one to three spatial axes share."""

import re

import numpy as np

from tests.layers.cases import pick
from tests.support import floats


def ranks(*patterns, up_to=3):
    return [pattern.format(rank) for pattern in patterns for rank in range(1, up_to + 1)]


def rank_of(name):
    return int(re.search(r"\d", name)[0])


def data_format(rng):
    return pick(rng, "channels_last", "channels_first")


def per_axis(rng, name, *options):
    """One of the options for all axes, or one for each."""
    return pick(rng, pick(rng, *options), tuple(pick(rng, *options) for _ in range(rank_of(name))))


def signals(rng, name, data_format="channels_last"):
    """A batch of two, with four channels."""
    x = floats(rng, 2, *(7, 6, 5)[: rank_of(name)], 4)
    return x if data_format == "channels_last" else np.ascontiguousarray(np.moveaxis(x, -1, 1))
