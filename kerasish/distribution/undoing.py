"""Takes back what a divided step does outside variables, so that it can be run again."""

from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import nest
from kerasish.base.built_in import overrides
from kerasish.base.context import context
from kerasish.base.seeds import SeedGenerator
from kerasish.base.types import Tensor


def _is_data(x: Any) -> bool:
    """Not a layer, a variable or an optimizer: one that a step has made has to last."""
    return all(
        isinstance(leaf, int | float | str | None)
        or hasattr(leaf, "__array_priority__")
        and not hasattr(leaf, "assign")
        for leaf in nest.flatten(x)
    )


class Attributes:
    """Those of a user's layer, module or metric, with the lists and dicts on it."""

    def __init__(self, owner: object) -> None:
        self.owner, self.was_built = owner, getattr(owner, "built", True)
        held = [x for name, x in vars(owner).items() if not name.startswith("_kerasish")]
        self.dicts = [(x, dict(x)) for x in (vars(owner), *held) if isinstance(x, dict)]
        self.lists = [(x, len(x)) for x in held if isinstance(x, list)]

    def changed(self) -> Iterable[tuple[dict, dict, Any]]:
        for live, old in self.dicts:
            for name, x in list(live.items()):
                is_ours = name == "built" or str(name).startswith("_kerasish")
                if not (is_ours or (name in old and old[name] is x)):
                    yield live, old, name

    def new_tensors(self) -> list[Tensor]:
        new = [live[name] for live, _, name in self.changed()]
        new += [live[length:] for live, length in self.lists]
        return list(filter(kernels.is_tensor, nest.flatten(new)))

    def restore(self) -> None:
        if getattr(self.owner, "built", True) != self.was_built and overrides(self.owner, "build"):
            return  # What a `build` has set must last.
        for live, old, name in self.changed():
            if _is_data(live[name]) and _is_data(old.get(name)):
                if name in old:
                    live[name] = old[name]
                else:
                    del live[name]
        for items, length in self.lists:
            if _is_data(items[length:]):
                del items[length:]


class Seeds:
    """The second run gets the seeds of the first, but for those that built weights, which last."""

    def __init__(self) -> None:
        self.drawn: dict[SeedGenerator, deque[int]] = defaultdict(deque)

    def _is_for_step(self) -> bool:
        return context.transaction is not None and context.dry_run is None

    def noting(self) -> AbstractContextManager[None]:
        def draw(stream: SeedGenerator) -> int:
            seed = stream.advance()
            if self._is_for_step():
                self.drawn[stream].append(seed)
            return seed

        return context.setting(seed_source=draw)

    def repeating(self) -> AbstractContextManager[None]:
        def draw(stream: SeedGenerator) -> int:
            seeds = self.drawn[stream]
            return seeds.popleft() if seeds and self._is_for_step() else stream.advance()

        return context.setting(seed_source=draw)
