"""All random state: kerasish's streams, and the generators that users' code may draw from."""

import os
import pickle
import random
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import nest, seeds
from kerasish.base.types import Config

# The global generators, by the names that backups have for them.
KERASISH, PYTHON, NUMPY, LIBRARY = "kerasish", "python", "numpy", "library"
TORCH = "torch"  # Its generator on the host, whichever the backend, if torch has been imported.


class Access(NamedTuple):
    """Gets and sets one generator's state, as plain data."""

    get: Callable[[], Any]
    put: Callable[[Any], object]


def _tensors(state: Any) -> list[Any]:
    return [x for x in nest.flatten(state) if hasattr(x, "numpy")]


def _by_tensors(get: Callable[[], Any], put: Callable[[Any], object]) -> Access:
    """torch's generators take only tensors on the host, so their own are written into."""

    def put_arrays(arrays: list[np.ndarray]) -> None:
        for tensor, values in zip(_tensors(state := get()), arrays, strict=False):
            tensor.numpy()[...] = values
        put(state)

    return Access(lambda: [tensor.numpy() for tensor in _tensors(get())], put_arrays)


def access(x: Any) -> Access | None:
    """None unless `x` is a generator of kerasish's, Python's, NumPy's or torch's."""
    if isinstance(x, seeds.SeedGenerator):
        return Access(lambda: {"seed": x.seed, "draws": x.draws}, vars(x).update)
    if isinstance(x, np.random.Generator):
        bits = x.bit_generator
        return Access(lambda: bits.state, lambda state: setattr(bits, "state", state))
    if isinstance(x, np.random.RandomState):
        return Access(lambda: x.get_state(legacy=False), x.set_state)
    if isinstance(x, random.Random) and not isinstance(x, random.SystemRandom):
        return Access(x.getstate, x.setstate)
    is_torchs = all(hasattr(type(x), name) for name in ("manual_seed", "get_state", "set_state"))
    return _by_tensors(x.get_state, x.set_state) if is_torchs else None


def _global(name: str) -> Access | None:
    if name == KERASISH:
        return Access(seeds.global_state, seeds.set_global_state)
    if name == PYTHON:
        return Access(random.getstate, random.setstate)
    if name == NUMPY:
        return Access(lambda: np.random.get_state(legacy=False), np.random.set_state)
    if name == LIBRARY:
        library = Access(kernels.library_random_state, kernels.set_library_random_state)
        return _by_tensors(*library) if _tensors(library.get()) else library
    return access(getattr(sys.modules.get("torch"), "default_generator", None))


class Snapshot:
    """Where some generators are now.

    Args:
        names: Of global ones.
        others: Any that `access` knows.
    """

    def __init__(self, *names: str, others: Iterable[Any] = ()) -> None:
        found = [(name, _global(name)) for name in names]
        found += [(type(x).__name__, access(x)) for x in others]
        self._noted = [(name, how, how.get()) for name, how in found if how]

    def changed(self) -> list[str]:
        """The names of those that have moved on."""
        return [n for n, how, old in self._noted if pickle.dumps(how.get()) != pickle.dumps(old)]

    def restore(self) -> None:
        for _, how, state in self._noted:
            how.put(state)


def global_state() -> Config:
    """Of every global generator, as plain data for a file."""
    return {name: state for name, _, state in Snapshot(KERASISH, PYTHON, NUMPY, LIBRARY)._noted}


def set_global_state(state: Config) -> None:
    for name, how, _ in Snapshot(KERASISH, PYTHON, NUMPY, LIBRARY)._noted:
        how.put(state[name])


def set_random_seed(seed: int) -> None:
    seeds.seed_streams(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    kernels.seed_library(seed % 2**64)


def seed_globals(seed: int, names: Iterable[str] = (PYTHON, NUMPY, TORCH)) -> None:
    if PYTHON in names:
        random.seed(seed)
    if NUMPY in names:
        np.random.seed(seed % 2**32)
    if TORCH in names and (torch := sys.modules.get("torch")):
        torch.default_generator.manual_seed(seed)


@contextmanager
def seeded(seed: int, names: Iterable[str] = (PYTHON, NUMPY, TORCH)) -> Iterator[None]:
    """Inside, these generators and those of forked workers follow `seed`. Then they go on."""
    before = Snapshot(*names, others=[seeds.forks])
    seeds.forks.seed, seeds.forks.draws = seed, 0
    seed_globals(seed, names)
    try:
        yield
    finally:
        before.restore()


def _leave_parents_generators() -> None:
    """Python reseeds its own after a fork. These two serve `ImageDataGenerator` and modules."""
    np.random.seed((seeds.forks.advance() + np.random.randint(2**31)) % 2**32)
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        place = zlib.crc32(generator.get_state().numpy())
        generator.manual_seed((seeds.forks.advance() + place) % 2**64)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_parents_generators)
