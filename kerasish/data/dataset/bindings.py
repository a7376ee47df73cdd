"""The variables that a function reads from outside.

`tf.data` takes their values when it is given the function, and Python when it calls it. So a script
that adds stages in a loop would silently get the loop's last value in each.
"""

import dis
import functools
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any


@functools.lru_cache(256)
def _globals_and_written(code: CodeType) -> tuple[set[str], set[str]]:
    steps = list(dis.get_instructions(code))
    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    written = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    inner = [_globals_and_written(one) for one in code.co_consts if isinstance(one, CodeType)]
    return read.union(*(one[0] for one in inner)), written.union(*(one[1] for one in inner))


def values(function: Any) -> dict[str, Any]:
    """But for those that it assigns itself, or that have no value yet."""
    if not isinstance(function, FunctionType):
        return {}
    read, written = _globals_and_written(function.__code__)
    found = {name: function.__globals__[name] for name in read if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            found[name] = cell.cell_contents
    return {name: value for name, value in found.items() if name not in written}


def changed(function: Any, before: dict[str, Any]) -> list[str]:
    def is_same(old: Any, new: Any) -> bool:
        is_plain = type(old) is type(new) and isinstance(old, int | float | str)
        return old is new or (is_plain and old == new)

    now = values(function)
    return sorted(name for name, old in before.items() if not is_same(old, now.get(name, old)))
