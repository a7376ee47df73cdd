"""The code that a captured step takes on trust. Everything else is watched, or refused.

It is a list of packages, each known to compute from its arguments alone. What is not on it is
inspected wherever it is installed, so a gap in it costs speed and never a right result.
"""

import builtins
import importlib
import logging
import os
import sys
import warnings
from functools import cache
from types import FrameType
from typing import Any

import numpy as np

_PURE = frozenset(
    """
    kerasish numpy torch abc builtins cmath collections contextlib copy dataclasses enum functools
    itertools math numbers operator re string types typing warnings weakref _abc _collections
    _collections_abc _functools _operator _warnings _weakrefset
    """.split()  # noqa: SIM905
)
# What those call for their own ends. A step that calls one itself is inspected.
_DEPENDENCIES = sys.stdlib_module_names | {"mpmath", "sympy", "typing_extensions"}
# They read files, the clock or the terminal, or names that no code binds.
_IMPURE = (
    np.datetime64, np.fromfile, np.load, np.memmap, input, eval, exec, globals, breakpoint,
    builtins.__import__,
)  # fmt: skip
_IMPURE_IN_TORCH = "load", "from_file", "seed", "initial_seed"
_MESSAGES = "debug", "info", "warning", "error", "exception", "critical", "log", "handle"
_LOGGING = frozenset(id(getattr(logging.Logger, name).__code__) for name in _MESSAGES)


def _package(namespace: dict[str, Any]) -> str:
    """The package whose file these globals are of. A file elsewhere may take any name."""
    spec = namespace.get("__spec__")
    package = getattr(spec, "name", "").partition(".")[0]
    return package if _is_part_of(package, getattr(spec, "origin", None)) else ""


@cache
def _is_part_of(package: str, file: str | None) -> bool:
    if file is None or file in ("built-in", "frozen"):
        return file is not None
    if package in sys.stdlib_module_names:
        home = os.path.join(os.path.dirname(logging.__path__[0]), package)
        return file == f"{home}.py" or file.startswith(home + os.sep)
    root = sys.modules.get(package)
    homes = tuple(home + os.sep for home in getattr(root, "__path__", ()))
    return file.startswith(homes) or file == getattr(root, "__file__", None)


def are_known_globals(namespace: dict[str, Any]) -> bool:
    # Each named tuple's constructor is made with globals of its own.
    return _package(namespace) in _PURE or namespace.get("_tuple_new") is tuple.__new__


def is_used_by_known_code(namespace: dict[str, Any]) -> bool:
    """Whether that code reads this module for its own ends, and not for the step's."""
    return _package(namespace) in _PURE | _DEPENDENCIES


def serves_known_code(frame: FrameType | None) -> bool:
    """Whether it is of a dependency, and kerasish or torch called it. NumPy may read a file so."""
    if frame is None or _package(frame.f_globals) not in _DEPENDENCIES:
        return False
    while frame and _package(frame.f_globals) in _DEPENDENCIES:
        frame = frame.f_back
    return frame is not None and _package(frame.f_globals) in ("kerasish", "torch")


def computes_nothing(frame: FrameType) -> bool:
    """Whether it imports a module or shows a message, which a program need not repeat."""
    if frame.f_globals is importlib.__import__.__globals__ or frame.f_globals is vars(warnings):
        return True
    writers = (getattr(type(stream), "write", None) for stream in (sys.stdout, sys.stderr))
    is_written = any(frame.f_code is getattr(f, "__code__", 0) for f in writers)
    return is_written or id(frame.f_code) in _LOGGING


def is_known_module(name: object) -> bool:
    """For what is written in C, whose name no file of the user's has given it."""
    return isinstance(name, str) and name.partition(".")[0] in _PURE


def is_known_class(cls: type) -> bool:
    """A class that is made at run time may claim any module, so the module has to have it."""
    if not is_known_module(cls.__module__):
        return False
    namespace = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    return is_native(cls) or (namespace.get(cls.__name__) is cls and are_known_globals(namespace))


def is_impure(x: object) -> bool:
    torch = getattr(sys.modules.get("torch"), "__dict__", {})
    return any(x is known for known in (*_IMPURE, *map(torch.get, _IMPURE_IN_TORCH)))


def is_native(cls: type) -> bool:
    """Whether it has methods in C, and so perhaps state that Python cannot see."""
    methods = type(list.append), type(list.__len__), type(vars(dict)["fromkeys"])
    return getattr(vars(cls).get("__new__"), "__self__", None) is cls or any(
        type(x) in methods and x.__objclass__ is cls for x in vars(cls).values()
    )
