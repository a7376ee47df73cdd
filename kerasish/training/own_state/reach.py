"""Finds the parts that some objects reach, each under a path that a restart will find again.

Users' objects and functions are followed through attributes, containers, closures and the globals
that they name. Another package's object is followed only if it is all plain data: one that holds a
lock, a file or a connection is a handle on something outside, which a restart makes anew.
"""

import dis
import itertools
import sys
import traceback
from collections import deque
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from types import CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import numpy as np

from kerasish.base import nest, torch_objects
from kerasish.base.built_in import MayBeBuiltIn, has_built_in, is_built_in
from kerasish.base.closures import cells_of
from kerasish.base.types import Config
from kerasish.callbacks import Callback, LambdaCallback
from kerasish.data.dataset import Dataset
from kerasish.data.foreign import is_a
from kerasish.data.sequence import PyDataset
from kerasish.formats.checkpoint import nodes, states
from kerasish.tensors import rng
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import StateHolder
from kerasish.training.own_state import kinds, parts
from kerasish.training.own_state.parts import Part

_TORCH_DATA = "torch.utils.data"
_NEUTRAL = (*kinds.VALUES, np.ndarray, np.dtype, np.ufunc, type, ModuleType, FunctionType)
_SET_BY_FIT = {"built", "history", "stop_training", "stop_evaluating", "stop_predicting"}
_DEEPEST = 8  # Into another package's objects.

Found = Iterator[tuple[str, Any]]


@lru_cache(1024)
def globals_named(code: CodeType) -> tuple[str, ...]:
    kinds_of_step = "LOAD_GLOBAL", "STORE_GLOBAL"
    own = [step.argval for step in dis.get_instructions(code) if step.opname in kinds_of_step]
    inner = (globals_named(x) for x in code.co_consts if isinstance(x, CodeType))
    return tuple(dict.fromkeys(itertools.chain(own, *inner)))


@lru_cache(1024)
def _names_read(code: CodeType) -> frozenset[str]:
    """The outer variables that it loads for anything but `append` or `extend`."""
    own = (
        step.argval
        for step, after in itertools.pairwise(dis.get_instructions(code))
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and after.argval not in ("append", "extend")
    )
    inner = (_names_read(x) for x in code.co_consts if isinstance(x, CodeType))
    return frozenset(itertools.chain(own, *inner))


def is_plain(x: Any, seen: set[int], depth: int = _DEEPEST) -> bool:
    if isinstance(x, _NEUTRAL) or id(x) in seen or kinds.is_tensor(x) or rng.access(x):
        return True
    if callable(x) and not hasattr(x, "__dict__") or is_a(x, "torch", "dtype", "device"):
        return True
    seen.add(id(x))
    if isinstance(x, kinds.CONTAINERS + kinds.FROZEN):
        inside = kinds.items_of(x)
    elif isinstance(x, MethodType | partial):
        inside = [x.__self__] if isinstance(x, MethodType) else []
    elif kinds.is_transparent(type(x)) and not hasattr(x, "__del__"):
        inside = list(kinds.fields_of(x).values())
    else:
        return False
    return depth > 0 and all(is_plain(item, seen, depth - 1) for item in inside)


def _is_source(x: object) -> bool:
    names = "Dataset", "Sampler", "DataLoader"
    return isinstance(x, PyDataset) or is_a(x, _TORCH_DATA, *names)


def _is_setting(name: str, value: Any) -> bool:
    """Of a built-in object. Anything else on it is a variable, or what its build worked out."""
    is_simple = isinstance(value, int | float | np.number | FunctionType) or (
        isinstance(value, str) and not name.startswith("_")
    )
    return is_simple and name not in _SET_BY_FIT


def _names_its_state(callback: Callback) -> bool:
    return not has_built_in(type(callback), "state_dict")


def _skipped_fields(x: object) -> set[str]:
    if isinstance(x, Callback):
        named = [x.backed_up] if isinstance(x.backed_up, str) else x.backed_up
        is_bases = type(x).state_dict is not Callback.state_dict  # It keeps the private ones.
        return {"model", "params", *named, *(k for k in vars(x) if is_bases and k[0] == "_")}
    if torch_objects.is_module(x):
        # Of what every module has, only its children lead on: its tensors are variables.
        inner = [name for name, held in vars(x).items() if isinstance(held, Mapping)]
        children = {n for n in inner if any(map(torch_objects.is_module, vars(x)[n].values()))}
        return vars(sys.modules["torch.nn"].Module()).keys() - children
    if is_a(x, _TORCH_DATA, "DataLoader"):
        return {"_iterator"}
    return _SET_BY_FIT if isinstance(x, StateHolder) else set()


class Reach:
    """The parts found so far.

    Args:
        is_data: Whether the roots give batches. Then generators are looked for in any object.
    """

    def __init__(self, is_data: bool = False) -> None:
        self.is_data = is_data
        self.parts: dict[str, Part] = {}
        self.paths: dict[object, str] = {}  # By id, and for a global by its module's id and name.
        self.iterators: Config = {}  # Those that no backup can hold.
        self.names: set[object] = set()  # Every name and text in the users' functions found.
        self._read: set[int] = set()  # The lists that they read, by id.
        self._roots: set[int] = set()

    def point_to(self, elsewhere: Mapping[str, object]) -> None:
        """These are saved in another way, and are not looked into."""
        for path, x in elsewhere.items():
            if id(x) not in self.paths:
                self._add(path, id(x), Part(x))

    def _add(self, path: str, key: object, part: Part) -> str:
        while path in self.parts:
            path += "'"
        self.parts[path], self.paths[key] = part, path
        return path

    def add(self, roots: Mapping[str, object], are_new: bool = False) -> None:
        """`are_new` says that training has begun, so that how they started is unknown."""
        todo = deque((path, x, False, 0) for path, x in roots.items() if id(x) not in self.paths)
        self._roots |= set(map(id, roots.values()))
        while todo:
            path, x, is_scripts, depth = todo.popleft()
            key = (id(x.live), x.name) if isinstance(x, parts.Name) else id(x)
            if isinstance(x, kinds.VALUES) or key in self.paths:
                continue
            if isinstance(x, kinds.FROZEN) and len(x) <= parts.LARGE:
                ordered = x if isinstance(x, tuple) else ()
                todo += ((f"{path}[{i}]", item, False, depth) for i, item in enumerate(ordered))
                continue
            if isinstance(x, type):
                path = f"{x.__module__}.{x.__qualname__}"
            part = x if isinstance(x, Part) else self._part(x, depth, are_new)
            part.is_scripts |= is_scripts
            path = self._add(path, key, part)
            if kinds.is_opaque_iterator(x) and id(x) not in self._roots and not depth:
                self.iterators[path] = x
            if type(part) is Part and self._is_searched(x, depth):
                depth += 1
            elif type(part) is Part and not isinstance(x, FunctionType | MethodType | partial):
                if not (isinstance(x, GeneratorType) and self.is_data):
                    continue
            elif isinstance(part, parts.Fields) and not isinstance(x, parts.Name):
                depth = 0
            is_hook = isinstance(x, LambdaCallback) or (is_scripts and isinstance(x, FunctionType))
            is_scripts = is_hook or (isinstance(x, parts.Name) and part.is_scripts)
            todo += ((at, item, is_scripts, depth) for at, item in self._inside(path, part))
        for at in filter(None, map(self.paths.get, self._read)):
            self.parts[at].is_read = True

    def _is_searched(self, x: Any, depth: int) -> bool:
        """For what is followed inside it, though its own state is not kept."""
        if isinstance(x, kinds.CONTAINERS):
            return len(x) <= parts.LARGE and depth < _DEEPEST
        is_ours = isinstance(x, Variable | Dataset)
        is_object = kinds.is_transparent(type(x)) and not (is_ours or kinds.is_on_disk(x))
        return self.is_data and is_object and depth < _DEEPEST

    def _part(self, x: Any, depth: int, is_new: bool) -> Part:
        cls, is_root = type(x), id(x) in self._roots
        if isinstance(x, type):
            return parts.ClassFields(x) if kinds.is_users(x) else Part(x)
        if isinstance(x, Variable):
            return Part(x)
        if isinstance(x, MayBeBuiltIn) and not rng.access(x):
            if isinstance(x, Callback) and (is_built_in(cls) or _names_its_state(x)):
                return parts.Fields(x, lambda *_: False)
            if is_built_in(cls):
                return parts.Fields(x, _is_setting)
        has_dict = hasattr(cls, "state_dict") and not (depth or isinstance(x, Callback))
        if how := states.access(x) if has_dict else rng.access(x):
            return parts.Stateful(x, how)
        if (
            kinds.is_on_disk(x)
            or torch_objects.is_parameter(x)
            or (depth and not kinds.is_users(cls))
        ):
            return Part(x)
        if isinstance(x, np.ndarray) or kinds.is_tensor(x):
            return parts.Array(x)
        if kinds.is_frame(x):
            return parts.Frame(x)
        if isinstance(x, kinds.CONTAINERS):
            return parts.Container(x)
        if isinstance(x, (itertools.count, *kinds.SEQUENCE_ITERATORS)):
            return parts.Counted(x)
        is_ours = isinstance(x, MayBeBuiltIn) or _is_source(x) or torch_objects.is_module(x)
        if isinstance(x, (*_NEUTRAL, MethodType, partial, Dataset)):
            return Part(x)
        if is_ours or kinds.is_users(cls) or (kinds.is_transparent(cls) and is_plain(x, set())):
            skipped = _skipped_fields(x)
            return parts.Fields(x, lambda name, _: name not in skipped, is_new and is_root)
        return Part(x)

    def _note_names(self, code: CodeType, outside: Config) -> None:
        if kinds.is_users_file(code.co_filename):
            self.names.update(_all_names(code))
            self._read |= {id(x) for x in map(outside.get, _names_read(code)) if type(x) is list}

    def _inside(self, path: str, part: Part) -> Found:
        x = part.live
        if isinstance(part, parts.Name):
            yield from ((f"{path} ", value) for value in part.before.values())
        elif isinstance(part, parts.ClassFields):
            yield from ((f"{path}.{name}", _unwrapped(one)) for name, one in part.before.items())
            yield from ((path, base) for base in x.__bases__)
        elif isinstance(part, parts.Fields):
            yield from self._attributes(path, x, part.before)
        elif isinstance(x, kinds.CONTAINERS):
            if len(x) <= parts.LARGE and not isinstance(x, set):
                for i, item in enumerate(x.items() if isinstance(x, dict) else enumerate(x)):
                    yield f"{path}[{item[0] if type(item[0]) in (str, int) else i!r}]", item[1]
        elif isinstance(x, FunctionType):
            cells = {} if part.is_scripts else _enclosed(x)
            self._note_names(x.__code__, x.__globals__ | cells)
            yield from _of_function(f"{path}:{x.__name__}", x)
        elif isinstance(x, MethodType):
            yield from ((f"{path}.self", x.__self__), (path, x.__func__))
        elif isinstance(x, partial):
            yield from ((f"{path}.{n}", getattr(x, n)) for n in ("func", "args", "keywords"))
        elif isinstance(x, GeneratorType) and (frame := x.gi_frame):
            self._note_names(x.gi_code, frame.f_globals)
            yield from ((f"{path}.{name}", value) for name, value in frame.f_locals.items())
            yield from _globals(x.gi_code, frame.f_globals)
        elif type(part) is Part:
            yield from ((f"{path}.{name}", value) for name, value in kinds.fields_of(x).items())

    def _attributes(self, path: str, x: Any, fields: Config) -> Found:
        skipped = _skipped_fields(x)
        is_sealed = isinstance(x, MayBeBuiltIn) and is_built_in(type(x))
        is_own = isinstance(x, Callback) and _names_its_state(x)
        for name, value in () if is_own else fields.items():
            if name not in skipped and (not is_sealed or callable(value) or rng.access(value)):
                yield f"{path}.{name}", value
        yield from ((f"{path}.{name}", held) for name, held in nodes.children_of(x).items())
        if not is_own:
            yield path, type(x)


def _unwrapped(member: Any) -> Any:
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    return member.fget if isinstance(member, property) else member


def _all_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in nest.flatten(code.co_consts):
        if isinstance(inner, CodeType | str):
            yield from [inner] if isinstance(inner, str) else _all_names(inner)


def _globals(code: CodeType, module: Config) -> Found:
    """Also those of the user's other modules that it may reach as `module.name`."""
    if not kinds.is_users_file(code.co_filename):
        return
    todo, seen = [(module, globals_named(code))], {id(module)}
    for space, names in todo:
        for name in filter(space.__contains__, names):
            yield f"{space.get('__name__')}.{name}", parts.Name(space, name)
            inner: Any = vars(space[name]) if type(space[name]) is ModuleType else {}
            file = inner.get("__file__")
            if file and id(inner) not in seen and kinds.is_users_file(file):
                seen.add(id(inner))
                todo.append((inner, tuple(_all_names(code))))


def _is_local_of_a_caller(name: str) -> bool:
    """As opposed to a variable of a factory that has returned, which only its closures see."""
    frames = traceback.walk_stack(sys._getframe())
    codes = (frame.f_code for frame, _ in frames)
    return any(name in code.co_cellvars and kinds.is_users_file(code.co_filename) for code in codes)


def _enclosed(function: FunctionType) -> Config:
    cells = cells_of(function)
    return {name: x for name, cell in cells for x in parts.Name(cell, name).before.values()}


def _of_function(path: str, function: FunctionType) -> Found:
    code = function.__code__
    if not kinds.is_users_file(code.co_filename):  # A decorator's, perhaps.
        yield path, getattr(function, "__wrapped__", None)
        return
    for name, cell in cells_of(function):
        yield f"{path}.{name}", parts.Name(cell, name, _is_local_of_a_caller(name))
    yield f"{path}.defaults", (function.__defaults__, function.__kwdefaults__, vars(function))
    yield from _globals(code, function.__globals__)
