"""The things that can change, each with what it was at the start.

A part's state is shallow: what it holds that can change is a part of its own.
"""

import itertools
import operator
import pickle
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import CellType
from typing import Any

import numpy as np
import xxhash

from kerasish.base.types import Config
from kerasish.tensors import rng
from kerasish.tensors.convert import as_array
from kerasish.tracking.walk import StateHolder
from kerasish.training.own_state import codec, kinds
from kerasish.training.own_state.codec import Decoder, Encoder, UnfitError

LARGE = 256  # The items of a longer container are not parts, but are compared as one.
_RUN_BY_FIT = "__call__", "__getitem__", "__getitems__", "__len__", "__iter__", "__next__"
_COPIED_BYTES = 1 << 20
_ABSENT = object()
_DELETED, _LOST = ["deleted"], "lost"


class _Hasher(pickle.Pickler):
    """Goes through nested data at C's speed. What it writes is only hashed."""

    def __init__(self) -> None:
        self.hash = xxhash.xxh3_64()
        super().__init__(self, pickle.HIGHEST_PROTOCOL)
        self.fast = True  # No memo, which would keep a second copy of every array.

    def write(self, data: Any) -> None:
        self.hash.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)

    def reducer_override(self, x: Any) -> Any:
        if x is str or x is list or x is tuple:
            return NotImplemented
        if isinstance(x, np.ndarray) and x.base is not None and kinds.is_on_disk(x):
            return str, (id(x),)
        if isinstance(x, np.ndarray | np.generic) and not x.dtype.hasobject:
            return str, (array_digest(np.asarray(x)),)
        if kinds.is_tensor(x):
            return str, (array_digest(x),)
        if isinstance(x, (np.ndarray, *kinds.CONTAINERS, *kinds.FROZEN)):
            return list, (x.tolist() if isinstance(x, np.ndarray) else kinds.items_of(x),)
        if how := rng.access(x):
            return list, ([how.get()],)
        if kinds.is_record(type(x)) and not isinstance(x, StateHolder):
            return list, (list(kinds.fields_of(x).items()),)
        return str, (repr(x) if isinstance(x, kinds.VALUES) else id(x),)


def _content_digest(x: object) -> str:
    with suppress(ValueError, RecursionError):  # It holds itself.
        (hasher := _Hasher()).dump(x)
        return hasher.hash.hexdigest()
    return ""


def array_digest(x: Any) -> str:
    try:
        array = np.atleast_1d(as_array(x) if kinds.is_tensor(x) else np.asarray(x))
    except (RuntimeError, TypeError):  # Such as a sparse tensor.
        return ""
    if array.dtype.hasobject or array.dtype.kind == "T":
        return _content_digest(array.tolist())
    found = xxhash.xxh3_64(f"{array.dtype.str} {array.shape}".encode())
    rows = max(1, (16 << 20) // (array[:1].nbytes or 1))  # A strided one is copied in pieces.
    for start in range(0, len(array) if array.size else 0, rows):
        block = np.ascontiguousarray(array[start : start + rows])
        found.update(block.reshape(-1).view("uint8").data)
    return found.hexdigest()


def _is_same(a: object, b: object) -> bool:
    return a is b or (type(a) is type(b) and type(a) in kinds.JSON and a == b)


class Part:
    """By itself, something that a backup can only point to."""

    is_scripts = False  # Whether a variable holds it that the script itself may read.
    is_read = False  # Whether a function does more with that variable than append to it.
    is_kept = False  # Whether it is saved even if it has not changed.

    def __init__(self, live: Any) -> None:
        self.live = live

    def has_changed(self) -> bool:
        return False

    def save(self, encode: Encoder) -> Any:
        """Raises UnfitError."""

    def load(self, saved: Any, decode: Decoder) -> None: ...

    def revert(self) -> None: ...


class Stateful(Part):
    """A generator, or an object with a `state_dict`. Without a seed its start differs each time."""

    is_kept = True

    def __init__(self, live: Any, how: rng.Access) -> None:
        super().__init__(live)
        self.how = how

    def save(self, encode: Encoder) -> Any:
        # What `state_dict` gives may be the object's own, so it is never merely pointed to.
        apart = Encoder(lambda _: None, encode.arrays)
        return apart(self.how.get())

    def load(self, saved: Any, decode: Decoder) -> None:
        self.how.put(Decoder(decode.known, decode.arrays)(saved))


class Counted(Part):
    """An iterator that tells where it is, and can be run on to there."""

    def __init__(self, live: Any) -> None:
        super().__init__(live)
        self.before = self._place()

    def _place(self) -> float:
        if isinstance(self.live, itertools.count):
            number, step, *_ = *codec.count_of(self.live), 1
            return number if step > 0 else -number if step else 0
        return -operator.length_hint(self.live)

    def has_changed(self) -> bool:
        is_tally = self.is_scripts and isinstance(self.live, itertools.count)  # Like a log.
        return self._place() != self.before and not is_tally

    def save(self, encode: Encoder) -> Any:
        return self._place()

    def load(self, saved: Any, decode: Decoder) -> None:
        while self._place() < saved and next(self.live, _ABSENT) is not _ABSENT:
            pass


class Array(Part):
    """Or a tensor."""

    def __init__(self, live: Any) -> None:
        super().__init__(live)
        self.digest = array_digest(live)
        is_small = self.digest and live.nbytes <= _COPIED_BYTES
        self.before = self._plain().clone() if is_small and kinds.is_tensor(live) else None
        if is_small and self.before is None:
            self.before = live.copy()

    def _plain(self) -> Any:
        return self.live.detach() if kinds.is_tensor(self.live) else self.live

    def has_changed(self) -> bool:
        return array_digest(self.live) != self.digest

    def save(self, encode: Encoder) -> Any:
        return encode.array(self.live)

    def _put(self, values: Any) -> None:
        if values.shape != self.live.shape:
            raise UnfitError(values)
        if kinds.is_tensor(self.live) or self.live.flags.writeable:  # Else its base is restored.
            self._plain()[...] = values

    def load(self, saved: Any, decode: Decoder) -> None:
        self._put(decode(saved))

    def revert(self) -> None:
        if self.before is not None and self.has_changed():
            self._put(self.before)


def frame_digest(frame: Any) -> str:
    table = frame.to_frame() if frame.ndim == 1 else frame
    columns = [table.index, *(table.iloc[:, i] for i in range(table.shape[1]))]
    return _content_digest([table.columns.tolist(), *(x.to_numpy() for x in columns)])


class Frame(Part):
    def __init__(self, live: Any) -> None:
        super().__init__(live)
        self.digest = frame_digest(live)

    def has_changed(self) -> bool:
        return frame_digest(self.live) != self.digest

    def save(self, encode: Encoder) -> Any:
        return encode.frame(self.live)

    def load(self, saved: Any, decode: Decoder) -> None:
        self.live.__init__(decode(saved))


class Container(Part):
    def __init__(self, live: Any) -> None:
        super().__init__(live)
        self.before = kinds.items_of(live)
        self.is_large = len(live) > LARGE
        is_deep = self.is_large and not set(map(type, self.before)) <= kinds.JSON
        self.digest = _content_digest(self.before) if is_deep else None

    def _starts_as_before(self, items: list[Any]) -> bool:
        return len(items) >= len(self.before) and (
            all(map(operator.is_, items, self.before)) or all(map(_is_same, items, self.before))
        )

    def is_log(self) -> bool:
        """A list of the script's that training only adds to. A restart has its own to fill."""
        is_record = self.is_scripts and not self.is_read and isinstance(self.live, list)
        return is_record and self._starts_as_before(self.live)

    def has_inner_changes(self) -> bool:
        return self.digest is not None and _content_digest(self.before) != self.digest

    def has_changed(self) -> bool:
        items = kinds.items_of(self.live)
        is_alike = len(items) == len(self.before) and self._starts_as_before(items)
        return not (is_alike or self.is_log()) or self.has_inner_changes()

    def save(self, encode: Encoder) -> Any:
        return encode.all(kinds.items_of(self.live))

    def load(self, saved: Any, decode: Decoder) -> None:
        kinds.fill(self.live, decode.all(saved))

    def revert(self) -> None:
        if self.has_changed():
            kinds.fill(self.live, self.before)


class Fields(Part):
    """An object's attributes. Those that have not changed stay as the restarted script sets them.

    Args:
        counts: Whether an attribute, by its name and its value at the start, may be state.
        is_new: Whether it came to be during training, so that its start is unknown.
    """

    def __init__(
        self, live: Any, counts: Callable[[str, Any], bool] | None = None, is_new: bool = False
    ) -> None:
        super().__init__(live)
        self.counts, self.before = counts, {} if is_new else self.now()
        self.kept: set[str] = set()
        self.lost: Config = {}  # What the last `save` had no form for.

    def now(self) -> Config:
        return kinds.fields_of(self.live)

    def _set(self, name: str, value: Any) -> None:
        if value is _ABSENT:
            delattr(self.live, name)
        elif isinstance(self.live, StateHolder | type):
            setattr(self.live, name, value)
        else:
            codec.set_field(self.live, name, value)

    def _put(self, name: str, value: Any, now: Config) -> None:
        if not _is_same(now.get(name, _ABSENT), value):
            self._set(name, value)

    def _changed(self, now: Config) -> list[str]:
        before, counts = self.before, self.counts
        return [
            name
            for name in before | now
            if name in self.kept or not _is_same(before.get(name, _ABSENT), now.get(name, _ABSENT))
            if counts is None or counts(name, before.get(name))
        ]

    def has_changed(self) -> bool:
        self.lost = {}
        return bool(self._changed(self.now()))

    def save(self, encode: Encoder) -> Any:
        now, saved = self.now(), {}
        for name in self._changed(now):
            try:
                value = now.get(name)
                saved[name] = encode.attempt(lambda: encode(value)) if name in now else _DELETED  # noqa: B023
            except (UnfitError, RecursionError) as error:
                self.lost[name] = error.args[0]
                saved[name] = [_LOST]
        return saved

    def load(self, saved: Any, decode: Decoder) -> None:
        now, originals = self.now(), set(map(id, self.before.values()))
        self._revert(name for name in self._changed(now) if name not in saved)
        for name, one in saved.items():
            live = now.get(name)
            if name.startswith("__") or not (self.counts is None or self.counts(name, live)):
                continue
            with suppress(UnfitError):
                # A run that goes on in this process may have made `live` what it began with.
                live = None if id(live) in originals else live
                self._put(name, _ABSENT if one == _DELETED else decode(one, live), now)
                self.kept.add(name)

    def _revert(self, names: Iterable[str]) -> None:
        now = self.now()
        for name in set(names) & self.before.keys():
            self._put(name, self.before[name], now)

    def revert(self) -> None:
        self._revert(self._changed(self.now()))


class ClassFields(Fields):
    def now(self) -> Config:
        own = vars(self.live).items()
        hidden = "__", "_abc_", "_kerasish"
        return {k: x for k, x in own if k in _RUN_BY_FIT or not k.startswith(hidden)}


class Name(Fields):
    """A global, or a variable of an enclosing function."""

    def __init__(self, holder: CellType | Config, name: str, is_scripts: bool = True) -> None:
        self.name, self.is_scripts = name, is_scripts
        super().__init__(holder)

    def now(self) -> Config:
        with suppress(ValueError, KeyError):  # It has no value yet.
            is_cell = isinstance(self.live, CellType)
            return {self.name: self.live.cell_contents if is_cell else self.live[self.name]}
        return {}

    def _set(self, name: str, value: Any) -> None:
        if value is not _ABSENT and isinstance(self.live, CellType):
            self.live.cell_contents = value
        elif value is not _ABSENT:
            self.live[self.name] = value
