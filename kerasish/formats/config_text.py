"""A model's config as JSON, within limits that keep a bad file from using much time or memory."""

import json
import os
import re
from typing import Any

import numpy as np

from kerasish.base import registry
from kerasish.base.errors import FileError

MOST_BYTES, MOST_CONTAINERS, MOST_DEPTH = 64 << 20, 1_000_000, 128
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_DEEP = "Nest fewer models, lists or dicts in one another."
_LARGE = "Keep large data in NumPy arrays or in variables, or use save_weights and load_weights."


def _over(name: str, what: str, limit: int, fix: str) -> FileError:
    return FileError(
        f"The config of {name} is over the limit of {limit:,} {what}. {fix} If it is a file's, "
        "that may be damaged."
    )


def too_deep(name: str) -> FileError:
    return _over(name, "levels of nesting", MOST_DEPTH, _DEEP)


def check_size(size: int, name: str, beside: int = 0) -> None:
    """`beside` is the size of the weights. A vocabulary is among those, and in the config too."""
    if size > (limit := max(MOST_BYTES, 4 * beside)):
        raise _over(name, "bytes", limit, _LARGE)


def _check_text(text: str, name: str, beside: int) -> None:
    def count(text: str) -> int:
        return text.count("[") + text.count("{")

    check_size(len(text), name, beside)
    if count(text) > MOST_CONTAINERS and count(_STRING.sub("", text)) > MOST_CONTAINERS:
        raise _over(name, "lists and dicts", MOST_CONTAINERS, _LARGE)


def is_deeper(value: Any, depth: int) -> bool:
    level = [value] if isinstance(value, dict | list | tuple) else []
    for _ in range(depth):
        inner = (item.values() if isinstance(item, dict) else item for item in level)
        found = {id(x): x for items in inner for x in items if isinstance(x, dict | list | tuple)}
        if not (level := list(found.values())):
            return False
    return True


def check_depth(config: Any, name: str) -> None:
    if is_deeper(config, MOST_DEPTH):
        raise too_deep(name)


def parse(text: str | bytes, name: str, beside: int = 0) -> Any:
    """`name` is what messages call the source. JSON that was encoded twice is decoded twice."""
    check_size(len(text), name, beside)
    try:
        text = text.decode() if isinstance(text, bytes) else text
        _check_text(text, name, beside)
        if isinstance(config := json.loads(text), str):
            _check_text(config, name, beside)
            config = json.loads(config)
    except RecursionError:
        raise too_deep(name) from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise FileError(f"The config of {name} is damaged: it is not JSON ({error}).") from None
    if not isinstance(config, dict):
        raise FileError(f"The config of {name} is damaged: got {config!r:.80}, expected a dict.")
    check_depth(config, name)
    return config


def _as_json(value: Any) -> Any:
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    if isinstance(value, type):
        return registry.function_config(registry.get_registered_name(value))
    if isinstance(value, bytes):
        return {"class_name": "__bytes__", "config": {"value": value.decode()}}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    raise TypeError


def _culprit(config: Any) -> str:
    """Names the innermost argument that JSON cannot hold."""
    for entry in reversed(list(registry.entries_in(config))):
        arguments = entry["config"] if isinstance(entry["config"], dict) else {}
        for argument, value in arguments.items():
            try:
                json.dumps(value, default=_as_json)
            except TypeError:
                owner = f"{entry['class_name']} {arguments.get('name', '')!r}"
                return f"{owner} has {argument}={value!r:.80}"
    return "an argument of a call or of compile has a value"


def dump(config: Any, name: str, beside: int = 0, **kwargs: Any) -> str:
    """Refuses what `parse` would."""
    check_depth(config, name)
    try:
        text = json.dumps(config, default=kwargs.pop("default", _as_json), **kwargs)
    except TypeError as error:
        raise TypeError(
            f"Cannot write the config of {name}: {_culprit(config)}, which JSON cannot hold. Pass "
            "plain values, or define get_config and from_config; or use save_weights."
        ) from error
    _check_text(text, name, beside)
    return text
