"""Copies a function with what its names stand for now, so that it can run later as it would now."""

import dis
import operator
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def cells_of(function: FunctionType) -> Iterator[tuple[str, CellType]]:
    return zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)


def closed_over(function: Any) -> list[Any]:
    """What it names from enclosing functions, and its default arguments."""
    found = list(getattr(function, "__defaults__", None) or ())
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # It has no value yet.
            found.append(cell.cell_contents)
    return found


def named_by(function: Any) -> list[Any]:
    """What it closes over, and the globals that it loads."""
    if type(function) is not FunctionType:
        return []
    steps = dis.get_instructions(function.__code__)
    names = [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]
    return [*closed_over(function), *map(function.__globals__.get, names)]


def _have_same_items(a: Any, b: Any) -> bool:
    if type(a) is not type(b) or len(a) != len(b) or not all(map(operator.is_, a, b)):
        return False
    return type(a) is not dict or all(map(operator.is_, a.values(), b.values()))


def frozen(
    function: Any, shared: list[object] | None = None, containers: dict[int, Any] | None = None
) -> Any:
    """Rebinding a name afterwards does not reach the copy, and the copy's rebinding stays in it.

    That goes for the functions that it closes over or shares a module with too. Lists, dicts and
    sets that they name are copied one level deep. Other objects are shared, and added to `shared`.
    Copies that never run may be given the same `containers`, to share those that are unchanged.
    """
    copies: dict[int, Any] = {}
    earlier = {} if containers is None else containers

    def copy(value: Any) -> Any:
        if id(value) not in copies:
            if type(value) in (list, dict, set):
                if not _have_same_items(value, earlier.get(id(value))):
                    earlier[id(value)] = value.copy()
                copies[id(value)] = earlier[id(value)]
            elif type(value) is CellType:
                cell = copies[id(value)] = CellType()
                with suppress(ValueError):  # It has no value yet.
                    cell.cell_contents = copy(value.cell_contents)
            elif type(value) is FunctionType:
                copy_function(value)
            elif shared is not None:
                shared.append(value.__self__ if type(value) is MethodType else value)
        return copies.get(id(value), value)

    def copy_function(old: FunctionType) -> None:
        outer, special = old.__globals__, ("__builtins__", "__name__", "__package__", "__spec__")
        scope = copies.setdefault(id(outer), {k: outer[k] for k in special if k in outer})
        cells = tuple(map(copy, old.__closure__ or ()))
        new = FunctionType(old.__code__, scope, old.__name__, old.__defaults__, cells)
        new.__kwdefaults__, new.__dict__ = old.__kwdefaults__, old.__dict__
        copies[id(old)] = new
        for name in names_in(old.__code__):
            if name in outer and name not in scope:
                value = scope[name] = outer[name]
                if type(value) is not FunctionType or value.__globals__ is outer:
                    scope[name] = copy(value)

    return copy(function)
