"""Seeds. Every random draw takes a fresh one, so the whole random state is a few integers."""

import os
import random
import weakref
from typing import Any, Self, TypeAlias

from kerasish.base import checks, registry
from kerasish.base.configurable import Configurable
from kerasish.base.context import context

_MASK = 2**64 - 1
_alive: "weakref.WeakSet[SeedGenerator]" = weakref.WeakSet()


def _mix(value: int) -> int:
    """SplitMix64's finaliser: near inputs give unrelated outputs."""
    value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9 & _MASK
    value = (value ^ (value >> 27)) * 0x94D049BB133111EB & _MASK
    return value ^ (value >> 31)


@registry.Family("seed generator", "keras.random").register
class SeedGenerator(Configurable, built_in=True):
    """A stream of seeds: pass it as `seed=` to get a new draw each time, reproducibly.

    Args:
        seed: Where the stream starts. None draws from the stream that `set_random_seed` sets.
        name: An optional name.

    >>> stream = kerasish.random.SeedGenerator(7)
    >>> first, second = (float(kerasish.random.uniform((), seed=stream)) for _ in range(2))
    >>> first == second
    False
    """

    _kerasish_is_stream = True

    def __init__(self, seed: int | None = None, name: str | None = None) -> None:
        self.seed = None if seed is None else checks.integer(self, "seed", seed, least=None)
        self.name = name
        self.draws = 0

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        _alive.add(stream := super().__new__(cls))  # Here, so that copies are counted too.
        return stream

    @property
    def state(self) -> Any:
        """A variable of two integers: the seed, and the number of draws so far.

        Assign an earlier value of it to repeat the draws since. Asking for it gives a generator
        that has no seed one of its own.
        """
        if "_kerasish_variable" not in vars(self):
            if self.seed is None:
                self.seed, self.draws = self.next() >> 1, 0
            self._kerasish_variable = registry.namespace("random").SeedState(self)
        return self._kerasish_variable

    def next(self) -> int:
        """The seed for one draw. The stream moves on."""
        stream = global_stream() if self.seed is None else self
        source = context.seed_source
        return stream.advance() if source is None else source(stream)

    def advance(self) -> int:
        """`next` for a stream that has a seed, whatever the context's source."""
        self.draws = draws = self.draws + (context.dry_run is None)
        seed = _mix(_mix((self.seed or 0) & _MASK) + draws * 0x9E3779B97F4A7C15 & _MASK)
        # A `build` is outside any transaction, and does not run again.
        is_in_step = context.in_training_step and context.transaction and not context.dry_run
        if is_in_step and context.drawn is not None:
            context.drawn.append((self, seed))
        return seed


class Drawn(int):
    """A seed that `next_seed` gave, and that was not used: `next_seed` hands it back as it is."""


Seed: TypeAlias = int | SeedGenerator | None
_global = SeedGenerator()
_streams: dict[int, SeedGenerator] = {}
# Seeds for orders that never change. Unlike the global stream it starts the same in every process,
# so that a restarted run, and every rank, splits the data in the same way.
fixed = SeedGenerator(0)
forks = SeedGenerator(0)  # Where the streams of each forked process go on from.


def global_stream() -> SeedGenerator:
    if _global.seed is None:
        _global.seed = _mix(random.getrandbits(63) + 1)
    return _global


def seed_streams(seed: int) -> None:
    # Mixed, so that this stream differs from a layer's that was given the same seed.
    _global.seed, _global.draws = _mix(seed + 1 & _MASK), 0
    for stream in fixed, forks:
        stream.seed, stream.draws = seed, 0
    _streams.clear()


def _count_fork() -> None:
    forks.draws += 1


def _leave_parents_streams() -> None:
    """A forked process goes on in each stream from a far place of its own."""
    place = forks.advance() >> 2
    for stream in list(_alive):
        if stream is not fixed:
            stream.draws = place


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork, after_in_child=_leave_parents_streams)


def global_state() -> dict[str, Any]:
    series = {seed: stream.draws for seed, stream in _streams.items()}
    return {"seed": _global.seed, "draws": _global.draws, "series": series, "forks": forks.draws}


def set_global_state(state: dict[str, Any]) -> None:
    _global.seed, _global.draws = state["seed"], state["draws"]
    forks.draws = state.get("forks", forks.draws)
    for seed in _streams.keys() | state["series"].keys():
        _streams.setdefault(seed, SeedGenerator(seed)).draws = state["series"].get(seed, 0)


def stream_for(seed: Seed) -> Seed:
    """In Keras 2 an int seed starts a series of draws. In Keras 3 it repeats one."""
    if seed is None or isinstance(seed, SeedGenerator):
        return seed
    return _streams.setdefault(seed, SeedGenerator(seed))


def next_seed(seed: Seed) -> int:
    """The seed for one draw. An int gives the same draw every time."""
    if isinstance(seed, SeedGenerator):
        return seed.next()
    if seed is None:
        return global_stream().next()
    if isinstance(seed, Drawn):
        return int(seed)
    return _mix(checks.integer("A random draw", "seed", seed, least=None) & _MASK)
