"""Binds the names that a function reads from outside, when it is handed to a `Dataset`.

`tf.data` takes their values then, and Python only at each call, so stages that are added in a loop
would all get the loop's last value. Variables are bound in a copy of the function. What a copy
cannot hold, such as an object's attribute, is watched, so that a change can be refused.
"""

import dis
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import (
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from kerasish.base.built_in import is_built_in
from kerasish.base.closures import cells_of
from kerasish.base.configurable import Configurable
from kerasish.base.digests import digest
from kerasish.data.foreign import is_a

_ROLES = {
    "LOAD_GLOBAL": "globals", "LOAD_NAME": "globals",
    "STORE_GLOBAL": "set globals", "DELETE_GLOBAL": "set globals",
    "STORE_DEREF": "set cells", "DELETE_DEREF": "set cells",
    "LOAD_ATTR": "attributes", "LOAD_METHOD": "attributes", "LOAD_SUPER_ATTR": "attributes",
    "STORE_ATTR": "set attributes", "DELETE_ATTR": "set attributes",
    "STORE_SUBSCR": "set items", "STORE_SLICE": "set items", "DELETE_SUBSCR": "set items",
}  # fmt: skip
_SETS_AN_ITEM = "STORE_SUBSCR", "DELETE_SUBSCR", "COPY"  # COPY begins `d["key"] += 1`.
_CHANGES_A_DICT = {"update", "pop", "popitem", "clear"}
_CHANGES_A_LIST = {"append", "extend", "insert", "pop", "remove", "clear", "shuffle"}
_CHANGES_ITEMS = _CHANGES_A_LIST | _CHANGES_A_DICT | {"setdefault"}
_VALUES_AT_ONCE = 1 << 20
_PLAIN = int, float, complex, str, bytes, type(None)
_UNSET = object()

Namespace = dict[str, Any]


@functools.lru_cache(512)
def _names(code: CodeType) -> Mapping[str, set[str]]:
    """The names in `code` and in the functions that it defines, by what is done with them."""
    found = defaultdict(set)
    for step, following in itertools.pairwise(dis.get_instructions(code)):
        if step.opname in _ROLES:
            found[_ROLES[step.opname]].add(step.argval)
        elif step.opname == "LOAD_CONST" and isinstance(step.argval, str):
            found["set keys" if following.opname in _SETS_AN_ITEM else "keys"].add(step.argval)
    for inner in code.co_consts:
        for role, names in list(_names(inner).items()) if isinstance(inner, CodeType) else ():
            found[role] |= names
    return {role: found[role] for role in (*_ROLES.values(), "keys", "set keys")}


def _held(holder: Any, name: str) -> Any:
    if isinstance(holder, dict | MappingProxyType):
        return holder.get(name, _UNSET)
    if type(holder) is not CellType:  # An object with slots.
        return getattr(holder, name, _UNSET)
    with suppress(ValueError):
        return holder.cell_contents
    return _UNSET


def _is_same(old: Any, new: Any) -> bool:
    if old is new or type(old) is not type(new):
        return old is new
    if type(old) in (tuple, list):
        return len(old) == len(new) and all(map(_is_same, old, new))
    return isinstance(old, _PLAIN) and old == new


def _items(x: Any) -> list | None:
    """A copy of a list's or a dict's items, or checksums of an array that is in memory."""
    if type(x) is np.ndarray:
        if x.flags.c_contiguous and not x.dtype.hasobject:
            return [digest(x.reshape(-1).view("uint8"))]
        starts = range(0, x.size, _VALUES_AT_ONCE)
        return [digest(x.flat[i : i + _VALUES_AT_ONCE].tobytes()) for i in starts]
    if type(x) not in (list, tuple, dict):
        return None
    return list(x.values() if type(x) is dict else x)


def _functions_of(member: Any) -> list[FunctionType]:
    """Those behind a class's method or property."""
    names = "__func__", "fget", "func"
    kinds = staticmethod, classmethod, property, functools.cached_property
    inner = [getattr(member, n, None) for n in names] if isinstance(member, kinds) else [member]
    return [function for function in inner if type(function) is FunctionType]


def _is_model_part(x: object) -> bool:
    """A layer's attributes are its state, and are meant to change."""
    return isinstance(x, Configurable) or is_a(x, "torch.nn", "Module")


def _functions_in(x: Any) -> list[Any]:
    """Those that a container holds, or that a callable object, such as a `Lambda`, stands for."""
    held = _items(x) if type(x) in (list, tuple, dict) else None
    if _is_model_part(x):
        names = () if is_built_in(type(x)) else ("call", "forward")
        held = [vars(x).get("function"), *(getattr(type(x), name, None) for name in names)]
    elif callable(x) and not isinstance(x, type) and type(x).__dictoffset__:
        held = list(vars(x).values())
    return [one for one in held or () if type(one) in (FunctionType, MethodType, functools.partial)]


class _Globals(dict):
    """Names that are not bound are read from the module."""

    def __init__(self, module: Namespace) -> None:
        super().__init__({name: module[name] for name in list(module) if name[:2] == "__"})
        self.module = module

    def __missing__(self, name: str) -> Any:
        return self.module[name]


class Binding:
    """What a function reaches: helpers and objects of its own module, and whatever it encloses.

    Names that this code assigns itself, and those that have no value yet, are left alone.

    Args:
        copies: If false, `function` stays as it is, and everything is only watched.
    """

    def __init__(self, function: Callable[..., Any], copies: bool = True) -> None:
        self._homes: set[int] = set()
        self._seen: dict[tuple[int, bool], Any] = {}
        self._objects: dict[int, Any] = {}
        self._names: dict[str, set[str]] = defaultdict(set)
        self._callable: set[int] = set()  # The objects that were reached other than as a `self`.
        self._assigned: set[tuple[int, str]] = set()
        self._watched: dict[tuple[int, str], tuple[Any, Any]] = {}
        self._copies: dict[int, Any] = {}
        self._contents: list[tuple[str, Any, Any]] = []
        self._reach(function, copies, is_handed=True)
        self._reach_into_objects()
        self.function = self._copy(function) if copies else function

    def changed(self, contents: bool) -> str | None:
        """The name of something that is watched and has another value now.

        Args:
            contents: Whether to look into lists and arrays, which a call may change unseen.
        """
        for name, holder, old in self._contents if contents and self._only_reads() else ():
            if not _is_same(old, _items(holder)):
                return name
        for place, (holder, old) in self._watched.items():
            if place not in self._assigned and not _is_same(old, _held(holder, place[1])):
                return place[1]
        return None

    def _only_reads(self) -> bool:
        """Otherwise a list may be a log, which another stage writes to as well."""
        return not (self._names["set items"] or self._names["attributes"] & _CHANGES_ITEMS)

    def _note_contents(self, name: str, value: Any) -> None:
        if (items := _items(value)) is not None:
            self._contents.append((name, value, items))

    def _watch(self, holder: Any, name: str) -> None:
        if (value := _held(holder, name)) is not _UNSET:
            self._watched[id(holder), name] = holder, value

    def _reach(self, value: Any, is_copied: bool, is_handed: bool = False) -> None:
        """`is_handed` is for what was passed or enclosed, as opposed to found in a namespace."""
        if isinstance(value, _PLAIN) or value is _UNSET or (id(value), is_copied) in self._seen:
            return
        self._seen[id(value), is_copied] = value
        if type(value) is FunctionType:
            self._reach_function(value, is_copied, is_handed)
        elif type(value) is MethodType:
            self._reach(value.__func__, is_copied, is_handed)
            if not _is_model_part(value.__self__):
                self._objects[id(value.__self__)] = value.__self__
        elif type(value) is functools.partial:
            for part in value.func, *value.args, *value.keywords.values():
                self._reach(part, is_copied, is_handed)
        else:
            for function in _functions_in(value):
                self._reach(function, False, is_handed)
            if not _is_model_part(value):
                self._objects[id(value)] = value
                self._callable.add(id(value))
                for call in _functions_of(type(value).__call__) if is_handed else ():
                    self._homes.add(id(call.__globals__))

    def _reach_function(self, function: FunctionType, is_copied: bool, is_handed: bool) -> None:
        module, names = function.__globals__, _names(function.__code__)
        if is_handed:
            self._homes.add(id(module))
        is_home = id(module) in self._homes
        for name, cell in cells_of(function):
            if name in names["set cells"]:
                self._assigned.add((id(cell), name))
            # Of another module's function, such as a decorator's, only what it wraps is followed.
            if is_home or type(_held(cell, name)) is FunctionType:
                self._reach(_held(cell, name), is_copied, is_handed)
                self._note_contents(name, _held(cell, name))
                if not is_copied:
                    self._watch(cell, name)
        if not is_home:
            return
        for role, found in names.items():
            self._names[role] |= found
        self._assigned |= {(id(module), name) for name in names["set globals"]}
        for default in *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values():
            self._reach(default, is_copied, is_handed)
        is_copied = is_copied and not names["set globals"]  # It has to write to the module itself.
        for name in names["globals"] & module.keys():
            self._reach(module[name], is_copied)
            self._note_contents(name, module[name])
            if not is_copied:
                self._watch(module, name)

    def _reach_into_objects(self) -> None:
        """Methods name more attributes, so this goes on until it finds nothing new."""
        count = None
        while count != len(self._seen):
            count, places = len(self._seen), list[tuple[Any, str]]()
            for x in list(self._objects.values()):
                places += self._places_in(x)
        for holder, name in places:
            self._watch(holder, name)
            self._note_contents(name, _held(holder, name))

    def _places_in(self, x: Any) -> list[tuple[Any, str]]:
        names = self._names
        spaces: list[Mapping[str, Any]]
        if isinstance(x, dict):
            is_state = names["attributes"] & _CHANGES_A_DICT
            spaces, read = [x], set() if is_state else names["keys"] - names["set keys"]
        else:
            classes = (x if isinstance(x, type) else type(x)).__mro__
            spaces = [vars(kind) for kind in classes]
            called = names["attributes"] | ({"__call__"} if id(x) in self._callable else set())
            methods = [
                function
                for space in spaces
                for name in called & space.keys()
                for function in _functions_of(space[name])
            ]
            if any(id(method.__globals__) not in self._homes for method in methods):
                return []  # Code that is not followed may change it.
            for method in methods:
                self._reach(method, False)
            spaces += [vars(x)] if type(x).__dictoffset__ else []
            read = names["attributes"] - names["set attributes"]
        places: list[tuple[Any, str]] = [
            (space, name) for space in spaces for name in read if name in space
        ]
        if not isinstance(x, type | dict) and hasattr(type(x), "__slots__"):
            places += [(x, n) for space, n in places if type(space[n]) is MemberDescriptorType]
        if isinstance(x, ModuleType):
            return [(space, name) for space, name in places if isinstance(space[name], _PLAIN)]
        for space, name in places:
            self._reach(_held(space, name), False)
        return places

    def _copy(self, value: Any) -> Any:
        if (id(value), True) not in self._seen or id(value) in self._copies:
            return self._copies.get(id(value), value)
        if type(value) is FunctionType:
            return self._copy_function(value)
        if type(value) is MethodType:
            return MethodType(self._copy(value.__func__), value.__self__)
        if type(value) is functools.partial:
            keywords = {name: self._copy(part) for name, part in value.keywords.items()}
            return functools.partial(
                self._copy(value.func), *map(self._copy, value.args), **keywords
            )
        return value

    def _copy_function(self, old: FunctionType) -> FunctionType:
        module, names = old.__globals__, _names(old.__code__)
        is_home = id(module) in self._homes
        cells = {
            name: CellType()
            for name, cell in cells_of(old)
            if (id(cell), name) not in self._assigned
            and (value := _held(cell, name)) is not _UNSET
            and (is_home or type(value) is FunctionType)
        }
        if not is_home and not cells:
            return old
        scope = _Globals(module) if is_home and not names["set globals"] else module
        closure = tuple(cells.get(name, cell) for name, cell in cells_of(old))
        new = self._copies[id(old)] = FunctionType(old.__code__, scope, old.__name__, None, closure)
        new.__dict__, new.__qualname__ = old.__dict__, old.__qualname__
        new.__defaults__ = old.__defaults__ and tuple(map(self._copy, old.__defaults__))
        new.__kwdefaults__ = {k: self._copy(x) for k, x in (old.__kwdefaults__ or {}).items()}
        for name, cell in cells_of(old):
            if name in cells:
                cells[name].cell_contents = self._copy(cell.cell_contents)
        for name in names["globals"] & module.keys() if scope is not module else ():
            if (id(module), name) not in self._assigned:
                scope[name] = self._copy(module[name])
        return new
