"""Users' values as plain data, and back. Reading imports nothing, and runs none of their code.

JSON's own values stand for themselves. Anything else is a list that starts with its kind.
"""

import base64
import collections
import copy
import datetime
import enum
import io
import itertools
import random
import sys
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np

from kerasish.base import seeds
from kerasish.base.built_in import is_built_in
from kerasish.base.configurable import Configurable, current_arguments, given_arguments
from kerasish.base.digests import digest
from kerasish.data.foreign import is_a
from kerasish.tensors import rng
from kerasish.tensors.convert import as_array
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import StateHolder
from kerasish.training.own_state import kinds

_INLINE_BYTES = 1 << 14  # An array of its own in the file takes longer than so much text.
_FROM_TEXT: dict[str, Callable[[str], object]] = {
    "complex": complex, "Decimal": Decimal, "Fraction": Fraction,
    "datetime": datetime.datetime.fromisoformat, "date": datetime.date.fromisoformat,
}  # fmt: skip
_EMPTY: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        *kinds.CONTAINERS, collections.OrderedDict, collections.Counter, collections.defaultdict,
    )
}  # fmt: skip
_FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, collections.deque)}
_BITS = "PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"
_ABSENT = object()


class UnfitError(Exception):
    """A value that has no form as plain data, or whose form names what this process lacks."""


def _name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _class(name: str, base: type, live: object) -> Any:
    """One that exists already. Of several with one name, the newest."""
    if _name(type(live)) == name and isinstance(live, base):
        return type(live)
    found, todo, seen = None, collections.deque([base]), set()
    while todo:
        if id(cls := todo.popleft()) not in seen:
            seen.add(id(cls))
            found = cls if _name(cls) == name else found
            todo += type.__subclasses__(cls)
    if found is None:
        raise UnfitError(name)
    return found


def _is_built_in_setting(cls: type) -> bool:
    """Such as a loss or a regularizer, which is nothing but its arguments."""
    return issubclass(cls, Configurable) and is_built_in(cls) and not issubclass(cls, StateHolder)


def count_of(counter: "itertools.count[Any]") -> list[float]:
    """Its next number and its step, which only its text shows."""
    try:
        parts = repr(counter).partition("(")[2][:-1].split(",")
        return [int(x) if x.strip(" -").isdigit() else float(x) for x in parts]
    except ValueError:
        raise UnfitError(counter) from None


class Encoder:
    """Makes plain data that shares nothing with its values.

    Args:
        known: What stands for an object that the restarted script will have too, or None.
        arrays: Gets the large arrays, as bytes, by their digests.
    """

    def __init__(self, known: Callable[[object], Any], arrays: dict[str, np.ndarray]) -> None:
        self.known, self.arrays = known, arrays
        self.made: dict[int, tuple[int, object]] = {}  # So that what is shared stays so.

    def attempt(self, encode: Callable[[], Any]) -> Any:
        count = len(self.made)
        try:
            return encode()
        except (UnfitError, RecursionError):
            self.made = dict(itertools.islice(self.made.items(), count))
            raise

    def _bytes(self, data: bytes | memoryview) -> str:
        if len(data) <= _INLINE_BYTES:
            return base64.b64encode(data).decode()
        key = f"#{digest(array := np.frombuffer(data, 'uint8'))}"
        self.arrays.setdefault(key, array)
        return key

    def array(self, x: Any) -> list[Any]:
        if kinds.is_tensor(x):
            try:
                return ["tensor", self.array(as_array(x)), str(x.dtype)[6:], str(x.device)]
            except (RuntimeError, TypeError):  # Such as a sparse one.
                raise UnfitError(x) from None
        if x.dtype.hasobject or x.dtype.kind == "T":
            return ["objects", list(x.shape), self.all(x.ravel().tolist())]
        np.lib.format.write_array(stream := io.BytesIO(), np.asarray(x), allow_pickle=False)
        return ["array", self._bytes(stream.getbuffer())]

    def _column(self, column: Any) -> list[Any]:
        if hasattr(kind := column.dtype, "categories"):
            codes = np.asarray(column.array.codes)
            return ["category", self.array(codes), self._column(kind.categories), kind.ordered]
        if isinstance(kind, np.dtype):
            return [str(kind), self.array(column.to_numpy())]
        return [str(kind), self.array(column.to_numpy(object, na_value=None))]

    def frame(self, x: Any) -> list[Any]:
        table = x.to_frame() if x.ndim == 1 else x
        columns = [self._column(table.iloc[:, i]) for i in range(table.shape[1])]
        levels = [self._column(x.index.get_level_values(i)) for i in range(x.index.nlevels)]
        names = self.all([x.name] if x.ndim == 1 else x.columns.tolist())
        return ["frame", x.ndim, names, columns, self.all(x.index.names), levels]

    def all(self, items: Any) -> list[Any]:
        return [x if type(x) in kinds.JSON else self(x) for x in items]

    def _value(self, x: Any) -> Any:
        if isinstance(x, enum.Enum):
            return ["enum", _name(type(x)), x.name]
        if isinstance(x, np.generic):
            return ["scalar", self.array(np.asarray(x))]
        if isinstance(x, bytes):
            return ["bytes", self._bytes(x)]
        if isinstance(x, range | slice):
            return [type(x).__name__, self.all([x.start, x.stop, x.step])]
        if isinstance(x, datetime.timedelta):
            return ["timedelta", x.days, x.seconds, x.microseconds]
        if isinstance(x, PurePath):
            return ["path", str(x)]
        if type(x).__name__ in _FROM_TEXT:
            return ["text", type(x).__name__, str(x)]
        raise UnfitError(x)

    def __call__(self, x: Any) -> Any:
        if type(x) in kinds.JSON:
            return x
        if isinstance(x, kinds.VALUES):
            return self._value(x)
        if (path := self.known(x)) is not None:
            return ["known", path]
        if isinstance(x, kinds.FROZEN):
            name = _name(type(x)) if hasattr(x, "_fields") else None
            return ["tuple" if isinstance(x, tuple) else "frozenset", self.all(x), name]
        if id(x) in self.made:
            return ["same", self.made[id(x)][0]]
        self.made[id(x)] = (number := len(self.made)), x
        return ["new", number, self._new(x)]

    def _new(self, x: Any) -> list[Any]:
        cls = type(x)
        if isinstance(x, np.memmap) or is_a(x, "torch.nn", "Parameter"):
            raise UnfitError(x)
        if isinstance(x, np.ndarray) or kinds.is_tensor(x):
            return self.array(x)
        if kinds.is_frame(x):
            return self.frame(x)
        if isinstance(x, Variable):  # Such as a learning rate in some logs.
            return self.array(x.numpy())
        if cls in _EMPTY.values():
            factory = getattr(x, "default_factory", None)
            extra = getattr(factory, "__name__", "?") if factory else getattr(x, "maxlen", None)
            return ["container", cls.__name__, extra, self.all(kinds.items_of(x))]
        if how := rng.access(x):
            device = str(getattr(x, "device", ""))
            return ["generator", cls.__name__, device, self(how.get())]
        if cls is itertools.count:
            return ["count", *count_of(x)]
        if isinstance(x, kinds.SEQUENCE_ITERATORS):
            return ["iterator", self.all(copy.copy(x))]
        if _is_built_in_setting(cls):
            return ["built in", _name(cls), self(current_arguments(x))]
        if not kinds.is_record(cls) or isinstance(x, StateHolder):
            raise UnfitError(x)
        fields = kinds.fields_of(x)
        if isinstance(x, Configurable):
            fields["_kerasish_arguments"] = given_arguments(x)
        return ["record", _name(cls), list(fields), self.all(fields.values())]


class Decoder:
    def __init__(self, known: Callable[[Any], object], arrays: Mapping[str, np.ndarray]) -> None:
        self.known, self.arrays = known, arrays
        self.made: dict[int, object] = {}

    def _bytes(self, text: str) -> bytes:
        return self.arrays[text].tobytes() if text.startswith("#") else base64.b64decode(text)

    def all(self, items: list[Any]) -> list[Any]:
        return [self(x) if type(x) is list else x for x in items]

    def _column(self, kind: str, values: list[Any], *rest: Any) -> Any:
        pandas = sys.modules["pandas"]
        if kind == "category":
            return pandas.Categorical.from_codes(self(values), self._column(*rest[0]), rest[1])
        return pandas.Index(self(values), dtype=kind, tupleize_cols=False)

    def _frame(self, ndim: int, names: list, columns: list, index_names: list, levels: list) -> Any:
        if (pandas := sys.modules.get("pandas")) is None:
            raise UnfitError("pandas")
        index = pandas.MultiIndex.from_arrays(
            [self._column(*level) for level in levels], names=self.all(index_names)
        )
        index = index if len(levels) > 1 else index.get_level_values(0)
        table = pandas.DataFrame({i: self._column(*x) for i, x in enumerate(columns)}, index)
        if ndim == 1:
            return table[0].rename(self(names[0]))
        return table.set_axis(self.all(names), axis=1)

    def _generator(self, name: str, device: str, saved: Any) -> object:
        state: Any = self(saved)
        made: Any
        if device:
            made = sys.modules["torch"].Generator(device)
        elif isinstance(state, dict) and state.get("bit_generator") in _BITS:
            bits = getattr(np.random, state["bit_generator"])()
            made = (np.random.RandomState if "gauss" in state else np.random.Generator)(bits)
        else:
            made = seeds.SeedGenerator() if name == "SeedGenerator" else random.Random()
        rng.access(made).put(state)  # type: ignore[union-attr]
        return made

    def _container(self, name: str, extra: Any, live: Any) -> Any:
        kind: Any = _EMPTY[name]
        if kind is collections.deque:
            return kind(maxlen=extra)
        if type(live) is kind:
            return live
        if kind is collections.defaultdict and extra is not None:
            if extra not in _FACTORIES:
                raise UnfitError(extra)
            return kind(_FACTORIES[extra])
        return kind()

    def _new(self, number: int, saved: list[Any], live: Any) -> object:
        match saved:
            case ["container", name, extra, items]:
                made = self.made[number] = self._container(name, extra, live)
                kinds.fill(made, self.all(items))
            case ["record", name, names, values]:
                cls = _class(name, object, live)
                if not kinds.is_record(cls):
                    raise UnfitError(name)
                base: Any = SimpleNamespace if issubclass(cls, SimpleNamespace) else object
                made = self.made[number] = base.__new__(cls)
                for field, value in zip(names, self.all(values), strict=True):
                    set_field(made, field, value)
            case _:
                made = self.made[number] = self(saved)
        return made

    def __call__(self, saved: Any, live: Any = _ABSENT) -> Any:
        """A new list, dict or set goes into `live` if that is one, since others may hold it."""
        match saved:
            case ["known", path]:
                return self.known(path)
            case ["same", number] if number in self.made:
                return self.made[number]
            case ["new", number, inner]:
                return self._new(number, inner, live)
            case ["tuple", items, None]:
                return tuple(self.all(items))
            case ["tuple", items, name] if hasattr(cls := _class(name, tuple, live), "_fields"):
                return tuple.__new__(cls, self.all(items))
            case ["frozenset", items, _]:
                return frozenset(self.all(items))
            case ["array", data]:
                return np.lib.format.read_array(io.BytesIO(self._bytes(data)), allow_pickle=False)
            case ["objects", shape, items]:
                return np.fromiter(self.all(items), object, len(items)).reshape(shape)
            case ["scalar", array]:
                return self(array)[()]
            case ["tensor", array, dtype, device]:
                torch = sys.modules["torch"]
                return torch.from_numpy(self(array)).to(device, getattr(torch, dtype))
            case ["frame", *parts]:
                return self._frame(*parts)
            case ["generator", *parts]:
                return self._generator(*parts)
            case ["built in", name, given] if _is_built_in_setting(
                cls := _class(name, Configurable, live)
            ):
                return cls(**self(given))
            case ["count", *numbers]:
                return itertools.count(*numbers)
            case ["iterator", items]:
                return iter(self.all(items))
            case ["enum", name, member]:
                return _class(name, enum.Enum, live)[member]
            case ["bytes", data]:
                return self._bytes(data)
            case ["range" | "slice" as kind, bounds]:
                return (range if kind == "range" else slice)(*self.all(bounds))
            case ["timedelta", *parts]:
                return datetime.timedelta(*parts)
            case ["path", text]:
                return Path(text)
            case ["text", kind, text]:
                return _FROM_TEXT[kind](text)
            case list():
                raise UnfitError(saved[0])
        return saved


def set_field(owner: object, name: str, value: object) -> None:
    """Past any `__setattr__` or property, as the value was read."""
    slot = getattr(type(owner), name, None)
    if type(slot).__name__ == "member_descriptor":
        slot.__set__(owner, value)  # type: ignore[union-attr]
    else:
        vars(owner)[name] = value
