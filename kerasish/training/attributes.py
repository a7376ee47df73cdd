"""The state of a user's callback that does not name it: the plain data that training changes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base.types import Config

_COMPARED_BYTES = 1 << 20  # A larger array is taken for data, which nothing changes in place.


def _leaves(value: Any, depth: int = 8) -> Iterator[Any]:
    if depth and type(value) in (list, tuple, dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _leaves(item, depth - 1)
    else:
        yield value


def _is_plain(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "biufcU"
    return leaf is None or type(leaf) in (bool, int, float, str) or kernels.is_tensor(leaf)


def _mark(leaf: Any) -> Any:
    is_small = isinstance(leaf, np.ndarray) and leaf.nbytes <= _COMPARED_BYTES
    return leaf.tobytes() if is_small else leaf


def _is_same(mark: Any, other: Any) -> bool:
    return mark is other or (type(mark) is type(other) is bytes and mark == other)


class Attributes:
    """Made after `on_train_begin`, since a resumed run repeats what that has done."""

    def __init__(self, callback: Any) -> None:
        self.callback = callback
        self.before = {name: list(map(_mark, _leaves(x))) for name, x in self._all().items()}

    def _all(self) -> Config:
        own = vars(self.callback).items()
        return {name: dict(x) if isinstance(x, dict) else x for name, x in own}

    def changed(self) -> Config:
        found, named = {}, self.callback.state_dict()
        for name, value in self._all().items():
            leaves, before = list(_leaves(value)), self.before.get(name)
            if name not in named and all(map(_is_plain, leaves)):
                is_alike = before is not None and len(before) == len(leaves)
                if not is_alike or not all(map(_is_same, before or (), map(_mark, leaves))):
                    found[name] = value
        return found

    def restore(self, saved: Config) -> None:
        """A list or a dict is filled in place, since the script may hold it too."""
        for name, value in saved.items():
            self.before.pop(name, None)  # It stays state.
            current = vars(self.callback).get(name)
            if isinstance(current, list) and isinstance(value, list):
                current[:] = value
            elif isinstance(current, dict) and isinstance(value, dict):
                current.clear()
                current.update(value)
            else:
                vars(self.callback)[name] = value
