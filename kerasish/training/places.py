"""Places that hold Python values. Each knows what it held, and can be given that back."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, compress, repeat
from operator import is_, is_not
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels

ABSENT = object()
SCALARS = frozenset({bool, int, float, complex, str, bytes, type(None)})
CONTAINERS = (OrderedDict, defaultdict, dict, list, set, deque)


def same(a: Any, b: Any) -> bool:
    """Whether no code could compute otherwise with `b`. An object's own `==` cannot say."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) in SCALARS or isinstance(a, np.number | np.bool_):
        return bool(a == b) and (bool(a) or repr(a) == repr(b))  # A zero has a sign.
    if type(a) is dict:
        return same([*a.items()], [*b.items()])
    is_sequence = type(a) is list or (isinstance(a, tuple) and not hasattr(a, "__dict__"))
    return is_sequence and len(a) == len(b) and all(map(same, a, b))


class Place:
    """`owner` is the layer, optimizer or the like through which it was found, if any."""

    def __init__(self, live: Any, label: str, owner: object) -> None:
        self.live, self.label, self.owner = live, label, owner
        self.noted = self.now()

    def now(self) -> Any:
        raise NotImplementedError

    def has_changed(self) -> bool:
        return not same(self.now(), self.noted)

    def restore(self) -> None:
        raise NotImplementedError


class Entry(Place):
    """One name in a dict: a global, or an attribute. It may be absent."""

    def __init__(self, live: dict, name: str, label: str, owner: object) -> None:
        self.name = name
        super().__init__(live, label, owner)

    def now(self) -> Any:
        return self.live.get(self.name, ABSENT)

    def restore(self) -> None:
        self.live[self.name] = self.noted
        if self.noted is ABSENT:
            del self.live[self.name]


class Names(Place):
    """Which attributes an object has. Each one's `Entry` restores it."""

    def now(self) -> list[str]:
        return [name for name in self.live if not name.startswith("_kerasish")]

    def restore(self) -> None:
        pass


class Makeup(Place):
    """An object's class, and the dict that has its attributes. Either can be replaced."""

    def now(self) -> tuple[type, dict]:
        return type(self.live), object.__getattribute__(self.live, "__dict__")

    def has_changed(self) -> bool:
        return not all(map(is_, self.now(), self.noted))

    def restore(self) -> None:
        object.__setattr__(self.live, "__class__", self.noted[0])
        object.__setattr__(self.live, "__dict__", self.noted[1])


class Field(Place):
    """A value that a descriptor keeps: in a slot, a closure's cell or a function."""

    def __init__(self, live: object, descriptor: Any, label: str, owner: object) -> None:
        self.descriptor = descriptor
        super().__init__(live, label, owner)

    def now(self) -> Any:
        try:
            return self.descriptor.__get__(self.live)
        except (AttributeError, ValueError):
            return ABSENT

    def restore(self) -> None:
        if self.noted is ABSENT:
            self.descriptor.__delete__(self.live)
        else:
            self.descriptor.__set__(self.live, self.noted)


class Items(Place):
    """All of a container, in order, whichever methods a subclass overrides."""

    @property
    def kind(self) -> Any:
        return next(kind for kind in CONTAINERS if isinstance(self.live, kind))

    def views(self) -> Sequence[Collection] | None:
        """Collections that follow it, and together give `now`."""
        kind, live = self.kind, self.live
        if issubclass(kind, dict):
            return kind.keys(live), kind.values(live)
        return [live] if type(live) is kind else None

    def now(self) -> list:
        return list(chain(*self.views() or [self.kind.__iter__(self.live)]))

    def pairs(self) -> Iterator[tuple[Any, Any]]:
        count = len(self.noted) // 2
        return zip(self.noted[:count], self.noted[count:], strict=True)

    def restore(self) -> None:
        kind, live = self.kind, self.live
        kind.clear(live)
        if issubclass(kind, dict):
            for key, value in self.pairs():
                kind.__setitem__(live, key, value)
        else:
            (kind.update if kind is set else kind.extend)(live, self.noted)


class ClassItems(Items):
    def views(self) -> Sequence[Collection]:
        return vars(self.live).keys(), vars(self.live).values()

    def restore(self) -> None:
        noted = dict(self.pairs())
        for name in vars(self.live).keys() - noted.keys():
            type.__delattr__(self.live, name)
        for name, value in noted.items():
            if vars(self.live).get(name, ABSENT) is not value:
                type.__setattr__(self.live, name, value)


class Array(Place):
    def now(self) -> tuple:
        x = np.asarray(self.live)
        return x.shape, x.dtype.str, list(x.flat) if x.dtype == object else x.tobytes()

    def restore(self) -> None:
        x, values = np.asarray(self.live), self.noted[2]
        read = np.fromiter if x.dtype == object else np.frombuffer
        x[...] = read(values, x.dtype).reshape(x.shape)


class Layout(Place):
    """Of a tensor. Its values need no watching, since it is an input of the program."""

    def now(self) -> tuple:
        attributes = [x for x in vars(self.live).items() if not x[0].startswith("_keras")]
        return kernels.layout_of(self.live), attributes

    def has_changed(self) -> bool:
        layout, attributes = self.now()
        return layout != self.noted[0] or not same(attributes, self.noted[1])

    def restore(self) -> None:
        vars(self.live).update(self.noted[1])


def change_detector(places: Iterable[Place]) -> Callable[[], bool]:
    """It runs before each step, so it compares most by identity, in loops that C runs."""
    entries: list[Entry] = []
    containers: list[Items] = []
    makeups: list[Makeup] = []
    others: list[Place] = []
    for place in places:
        if isinstance(place, Entry):
            entries.append(place)
        elif isinstance(place, Makeup):
            makeups.append(place)
        else:
            (containers if isinstance(place, Items) and place.views() else others).append(place)  # type: ignore[arg-type]
    dicts, names = [e.live for e in entries], [e.name for e in entries]
    values, absent = [e.noted for e in entries], repeat(ABSENT)
    views = [view for place in containers for view in place.views() or ()]
    sizes, filled = list(map(len, views)), [view for view in views if len(view)]
    items = [item for place in containers for item in place.noted]
    objects, dict_name = [m.live for m in makeups], repeat("__dict__")
    made_of = [m.noted[i] for i in (0, 1) for m in makeups]

    def has_changed() -> bool:
        now = chain(map(type, objects), map(object.__getattribute__, objects, dict_name))
        if not all(map(is_, now, made_of)):
            return True
        differ = map(is_not, map(dict.get, dicts, names, absent), values)
        suspects = [*compress(entries, differ), *others]
        if list(map(len, views)) != sizes or not all(map(is_, chain(*filled), items)):
            suspects += containers
        return any(place.has_changed() for place in suspects) if suspects else False

    return has_changed
