"""What kinds of value there are, and how each is looked into."""

import dataclasses
import datetime
import enum
import itertools
import mmap
import os
import site
import sys
import sysconfig
from collections import deque
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import cache
from pathlib import PurePath
from types import GeneratorType, MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np

import kerasish
from kerasish.base.types import Config
from kerasish.data.foreign import is_a
from kerasish.data.stored import is_stored
from kerasish.training.known_code import is_native

JSON = frozenset({type(None), bool, int, float, str})
VALUES = (
    type(None), int, float, str, bytes, complex, range, slice, np.generic, PurePath, enum.Enum,
    Decimal, Fraction, datetime.date, datetime.timedelta,
)  # fmt: skip
CONTAINERS = list, dict, set, deque, bytearray
FROZEN = tuple, frozenset
_SEQUENCES: list[Any] = [[], (), range(0), "", "é", np.zeros(0), reversed([])]
_COLLECTIONS: list[Any] = [set(), {}, {}.values(), {}.items(), deque()]
SEQUENCE_ITERATORS = tuple({type(iter(x)) for x in _SEQUENCES})
_ITERATORS: tuple[type, ...] = (
    GeneratorType, map, filter, zip, enumerate, *(type(iter(x)) for x in _COLLECTIONS),
    *(x for x in vars(itertools).values() if isinstance(x, type) and hasattr(x, "__next__")),
)  # fmt: skip


@cache
def _libraries() -> tuple[str, ...]:
    homes = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    homes += [*site.getsitepackages(), site.getusersitepackages(), *kerasish.__path__]
    return tuple(os.path.realpath(home) + os.sep for home in homes)


@cache
def is_users_file(file: str) -> bool:
    """As opposed to one of an installed package. A notebook's cell is the user's."""
    return not (file.startswith("<frozen") or os.path.realpath(file).startswith(_libraries()))


def is_users(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    if file := getattr(module, "__file__", None):
        return is_users_file(file)
    return cls.__module__.partition(".")[0] not in sys.stdlib_module_names and not is_native(cls)


def is_tensor(x: object) -> bool:
    return is_a(x, "torch", "Tensor")


def is_frame(x: object) -> bool:
    return is_a(x, "pandas", "DataFrame", "Series")


def is_on_disk(x: object) -> bool:
    """Or a sparse matrix. A view of a memory map may be a plain array."""
    base = x
    while isinstance(base, np.ndarray):
        base = base.base
    return is_stored(x) or (base is not x and isinstance(base, mmap.mmap))


def is_opaque_iterator(x: object) -> bool:
    """Whether it has a position that can be neither read nor set."""
    if isinstance(x, GeneratorType):
        return x.gi_frame is not None
    is_loaders = is_a(x, "torch.utils.data.dataloader", "_BaseDataLoaderIter")
    return is_loaders or (isinstance(x, _ITERATORS) and not isinstance(x, itertools.count))


def is_transparent(cls: type) -> bool:
    """Whether all that its instances hold is in their attributes."""
    plain = object, SimpleNamespace
    return not any(is_native(base) for base in cls.__mro__ if base not in plain)


def is_record(cls: type) -> bool:
    """Whether an instance may be made from its attributes alone, with none of its code run."""
    is_known = is_users(cls) or dataclasses.is_dataclass(cls) or cls is SimpleNamespace
    return is_known and is_transparent(cls) and not hasattr(cls, "__del__")


def fields_of(x: object) -> Config:
    """Its attributes and slots."""
    found = dict(vars(x)) if type(x).__dictoffset__ else {}
    for base in type(x).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, MemberDescriptorType):
                with suppress(AttributeError):
                    found[name] = slot.__get__(x)
    return {k: v for k, v in found.items() if isinstance(k, str) and not k.startswith("_kerasish")}


def items_of(container: Any) -> list[Any]:
    """A dict's keys and values take turns."""
    if isinstance(container, dict):
        return list(itertools.chain.from_iterable(list(container.items())))
    return list(container)


def fill(container: Any, items: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, item in zip(items[::2], items[1::2], strict=True):
            container[key] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(items)
