"""Finds the layers whose code would go wrong on plain tensors.

Keras scripts write `x += y` for a new tensor, and multiply tensors by NumPy arrays. On a plain
torch tensor the first changes `x` in place and the second fails. Such a layer's `call` gets the
same friendly tensors as users do outside, at a small cost for each operation.
"""

import dis
import inspect
from contextlib import suppress
from functools import cache
from itertools import pairwise
from types import CodeType
from typing import Any

import numpy as np

from kerasish.base.built_in import has_built_in, is_built_in

_NOT_PART_OF_A_CALL = ("__init__", "build", "get_config", "train_step", "test_step")


def _stores_a_local_or_item(after: dis.Instruction) -> bool:
    is_item = (after.opname, after.arg) == ("SWAP", 3)
    return is_item or after.opname.startswith(("STORE_FAST", "STORE_DEREF"))


def _augments(code: CodeType) -> bool:
    """Whether it has `x += y` or `xs[i] += y`, or defines a function that has."""
    return any(
        a.opname == "BINARY_OP" and a.argrepr.endswith("=") and _stores_a_local_or_item(b)
        for a, b in pairwise(dis.get_instructions(code))
    ) or any(_augments(inner) for inner in code.co_consts if isinstance(inner, CodeType))


def _names_an_array(function: Any) -> bool:
    found = [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # Not assigned yet.
            found.append(cell.cell_contents)
    return any(type(x) is np.ndarray for x in found)


@cache
def _has_unsafe_code(cls: Any) -> bool:
    """`x += y` or arrays from outside: in its methods, or in the functions of their
    module that they call.
    """
    own = (vars(base).items() for base in cls.__mro__ if not is_built_in(base))
    methods = [
        inspect.unwrap(f)
        for items in own
        for name, f in items
        if inspect.isfunction(f) and name not in _NOT_PART_OF_A_CALL
    ]
    methods = list(filter(inspect.isfunction, methods))
    named = [(f, f.__globals__.get(name)) for f in methods for name in f.__code__.co_names]
    helpers = [g for f, g in named if inspect.isfunction(g) and g.__module__ == f.__module__]
    return any(_augments(f.__code__) or _names_an_array(f) for f in methods + helpers)


def needs_exposed_tensors(layer: Any) -> bool:
    cls: Any = type(layer)
    if has_built_in(cls, "call"):
        return False
    return _has_unsafe_code(cls) or any(type(x) is np.ndarray for x in vars(layer).values())
