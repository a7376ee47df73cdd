"""Nests of arguments and results as JSON."""

import math
from collections import namedtuple
from collections.abc import Callable
from typing import Any

import numpy as np


def written(value: Any, other: Callable[[Any], Any]) -> Any:
    """`other` writes whatever is not a container or a plain Python value."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, dict):
        return {"dict": [[written(part, other) for part in pair] for pair in value.items()]}
    if not isinstance(value, list | tuple):
        return other(value)
    items = [written(item, other) for item in value]
    if hasattr(value, "_fields"):
        return {"tuple": items, "named": [type(value).__name__, *value._fields]}
    return items if isinstance(value, list) else {"tuple": items}


def read(value: Any, other: Callable[[dict], Any]) -> Any:
    """The inverse of `written`."""
    if isinstance(value, list):
        return [read(item, other) for item in value]
    if not isinstance(value, dict):
        return value
    if "tuple" in value:
        items, names = read(value["tuple"], other), value.get("named")
        return namedtuple(names[0], names[1:], rename=True)(*items) if names else tuple(items)
    if "dict" in value:
        return dict(read(value["dict"], other))
    return float(value["float"]) if "float" in value else other(value)
