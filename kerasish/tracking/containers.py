"""Explicit containers of layers and variables."""

from collections.abc import Iterable, Iterator, MutableMapping, MutableSequence
from typing import Any

from kerasish.base import torch_objects
from kerasish.tracking import structure
from kerasish.tracking.trackable import Trackable, split_holdings
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import Holding, StateHolder, note_torch_objects, search


class Container(Trackable, built_in=True):
    """Holds only trackable values, and can be frozen as a whole."""

    _kerasish_items: Any
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def _admit(self, value: Any) -> Any:
        structure.changed()
        if isinstance(value, Variable | StateHolder) or torch_objects.is_module_or_parameter(value):
            return value
        if isinstance(value, list | tuple):
            return List(value)
        if isinstance(value, dict):
            return Mapping(value)
        raise ValueError(
            f"tracking.{type(self).__name__}: got {value!r:.60}, which is not trackable. Expected "
            "a layer, a Variable, a torch module or parameter, or a list or dict of them. "
            "Keep other values in a plain container."
        )

    def _kerasish_holdings(self) -> list[Holding]:
        modules: list[Holding] = []
        found = search(self._kerasish_items, "", {id(self)}, self, modules, is_tracking=True)
        holdings = [Holding(path[1:], item) for path, item in found]
        note_torch_objects(self, holdings, [Holding(path[1:], item) for path, item in modules])
        return holdings

    @property
    def layers(self) -> list[Any]:
        """The layers in it, and in the containers inside it."""
        return layers_of(self)

    def __getitem__(self, key: Any) -> Any:
        return self._kerasish_items[key]

    def __delitem__(self, key: Any) -> None:
        del self._kerasish_items[key]
        structure.changed()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._kerasish_items)

    def __len__(self) -> int:
        return len(self._kerasish_items)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._kerasish_items!r})"


class List(Container, MutableSequence, built_in=True):
    """A list of layers and variables. Lists and dicts put into it become `List` and `Mapping`.

    A plain list on a layer is tracked too. This one refuses other values, and can be frozen as a
    whole.

    Args:
        values: Its first items.

    >>> blocks = kerasish.tracking.List([layers.Dense(2), layers.Dense(3)])
    >>> blocks.trainable = False
    >>> [block.trainable for block in blocks]
    [False, False]
    """

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self._kerasish_items = [self._admit(value) for value in values]

    def __setitem__(self, index: Any, value: Any) -> None:
        admitted = List(value)._kerasish_items if isinstance(index, slice) else self._admit(value)
        self._kerasish_items[index] = admitted
        self._kerasish_grew()

    def insert(self, index: int, value: Any) -> None:
        self._kerasish_items.insert(index, self._admit(value))
        self._kerasish_grew()

    def __add__(self, other: Iterable[Any]) -> "List":
        return List([*self, *other])

    def __radd__(self, other: Iterable[Any]) -> "List":
        return List([*other, *self])


class Mapping(Container, MutableMapping, built_in=True):
    """A dict of layers and variables by string keys, in the order of insertion.

    Args:
        values: Its first items: a dict, or pairs of a key and a value.
        **named: More of them, by keyword.

    >>> state = kerasish.tracking.Mapping(scale=kerasish.Variable(1.0), heads=[layers.Dense(2)])
    >>> list(state), len(state.weights)
    (['scale', 'heads'], 1)
    """

    def __init__(self, values: Any = (), /, **named: Any) -> None:
        self._kerasish_items = {}
        self.update(values, **named)

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise TypeError(f"tracking.Mapping: got the key {key!r}, expected a string.")
        self._kerasish_items[key] = self._admit(value)
        self._kerasish_grew()


def layers_of(owner: Trackable) -> list[Any]:
    """The layers directly inside `owner`, seen through any trackable that is not a layer."""
    layers, seen = [], {id(owner)}
    stack = split_holdings(owner)[0][::-1]
    while stack:
        item = stack.pop()
        if id(item) not in seen:
            seen.add(id(item))
            if hasattr(item, "_kerasish_state"):
                layers.append(item)
            else:
                stack += split_holdings(item)[0][::-1]
    return layers
