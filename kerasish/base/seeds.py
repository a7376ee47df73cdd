"""Seeds. Every random draw takes a fresh one, so the whole random state is a few integers."""

import random
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeAlias

from kerasish.base import checks
from kerasish.base.configurable import Configurable
from kerasish.base.contexts import setting

_MASK = 2**64 - 1
_paused: ContextVar[bool] = ContextVar("seeds_paused", default=False)
# While set, a new seed is an error that this makes: a trace would keep the seed for every run.
refusal: ContextVar[Callable[[], Exception] | None] = ContextVar("seed_refusal", default=None)
# While set, this gives the stream that draws in place of a seeded one, or of the global one (None).
stand_ins: "ContextVar[Callable[[SeedGenerator | None], SeedGenerator] | None]" = ContextVar(
    "seed_stand_ins", default=None
)
# While set, it stands between a stream and each seed: a loop that runs again repeats its draws.
journal: ContextVar[Callable[[Callable[[], int]], int] | None] = ContextVar("seeds", default=None)


def _mix(value: int) -> int:
    """SplitMix64's finaliser: near inputs give unrelated outputs."""
    value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9 & _MASK
    value = (value ^ (value >> 27)) * 0x94D049BB133111EB & _MASK
    return value ^ (value >> 31)


class SeedGenerator(Configurable):
    """A stream of seeds: pass it as `seed=` to get a new draw each time, reproducibly.

    Args:
        seed: Where the stream starts. None draws from the stream that `set_random_seed` sets.
        name: An optional name.
    """

    def __init__(self, seed: int | None = None, name: str | None = None) -> None:
        self.seed = None if seed is None else checks.integer(self, "seed", seed, least=None)
        self.name = name
        self.draws = 0

    def next(self) -> int:
        if (reason := refusal.get()) is not None:
            raise reason()
        stream = _global_stream() if self.seed is None else self
        through = journal.get()
        return stream._advance() if through is None else through(stream._advance)

    def _advance(self) -> int:
        stream: Any = self
        if (find := stand_ins.get()) is not None:
            stream = find(None if self is _global else self)
        if not _paused.get():
            stream.draws += 1
        return _mix(_mix(stream.seed & _MASK) + stream.draws * 0x9E3779B97F4A7C15 & _MASK)


class Drawn(int):
    """A seed that `next_seed` gave, and that was not used: `next_seed` hands it back as it is."""


Seed: TypeAlias = int | SeedGenerator | None
_global = SeedGenerator()
_streams: dict[int, SeedGenerator] = {}
# Seeds for orders that never change. Unlike the global stream it starts the same in every process,
# so that a restarted run, and every rank, splits the data in the same way.
fixed = SeedGenerator(0)


def _global_stream() -> SeedGenerator:
    if _global.seed is None:
        seed_global_stream(random.getrandbits(63))
    return _global


def seed_global_stream(seed: int) -> None:
    # Mixed, so that this stream differs from a layer's that was given the same seed.
    _global.seed, _global.draws = _mix(seed + 1 & _MASK), 0
    _streams.clear()


def global_state() -> dict[str, Any]:
    series = {seed: stream.draws for seed, stream in _streams.items()}
    return {"seed": _global.seed, "draws": _global.draws, "series": series}


def set_global_state(state: dict[str, Any]) -> None:
    _global.seed, _global.draws = state["seed"], state["draws"]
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
        return _global_stream().next()
    if isinstance(seed, Drawn):
        return int(seed)
    return _mix(checks.integer("A random draw", "seed", seed, least=None) & _MASK)


def paused(pause: bool = True) -> AbstractContextManager[None]:
    """Inside, no stream advances."""
    return setting(_paused, pause)
