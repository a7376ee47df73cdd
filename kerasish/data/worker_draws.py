"""Gives worker processes draws of their own. Each starts with copies of the same generators."""

import gc
import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kerasish.base import nest, seeds
from kerasish.data.dataset.passes import mix
from kerasish.data.foreign import is_a
from kerasish.tensors import rng

_KINDS = np.random.Generator, np.random.RandomState, random.Random, seeds.SeedGenerator


def _torch_generators(dataset: object) -> list[Any]:
    """The collector does not know these, so they are looked for in attributes and globals."""
    found, seen = [], set()
    todo: list[Any] = [
        dataset,
        *getattr(type(dataset).__dict__.get("__getitem__"), "__globals__", {}).values(),
    ]
    while todo:
        if id(x := todo.pop()) in seen:
            continue
        seen.add(id(x))
        if is_a(x, "torch", "Generator"):
            found += [x] * (x.device.type == "cpu")
        elif type(x).__dictoffset__ and not isinstance(x, type | type(sys)):
            todo += vars(x).values()
    return found


def _digest(state: Any) -> int:
    leaves = [x.tobytes() if isinstance(x, np.ndarray) else x for x in nest.flatten(state)]
    return zlib.crc32(repr(leaves).encode())


class Generators:
    """Those of this process. Two that are in step, as for images and their masks, stay so."""

    def __init__(self, dataset: object) -> None:
        everything = gc.get_objects()
        kinds = {kind for kind in set(map(type, everything)) if issubclass(kind, _KINDS)}
        found = [x for x in everything if type(x) in kinds] + _torch_generators(dataset)
        self.known = [(x, _digest(how.get())) for x in found if (how := rng.access(x))]

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        for generator, digest in self.known:
            own = mix(seed, digest)
            if isinstance(generator, seeds.SeedGenerator):
                generator.draws = seed >> 2
            elif isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(own).state
            elif isinstance(generator, np.random.RandomState):
                bits = type(generator._bit_generator)(own)
                generator.set_state(np.random.RandomState(bits).get_state(legacy=False))
            elif isinstance(generator, random.Random):
                generator.seed(own)
            else:
                generator.manual_seed(own)
        with rng.seeded(seed):
            yield
