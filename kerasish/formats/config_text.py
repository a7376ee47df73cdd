"""A model's config as JSON, within limits that keep a bad file from using much time or memory."""

import json
import os
from typing import Any

import numpy as np

from kerasish.base import registry
from kerasish.base.errors import FileError

MOST_BYTES, MOST_CONTAINERS, MOST_DEPTH = 64 << 20, 1_000_000, 128


def _over(name: str, what: str, limit: int) -> FileError:
    return FileError(
        f"The config of {name} is over the limit of {limit:,} {what}. No real model needs that "
        "many: use another copy, or build the model in code and use load_weights."
    )


def check_size(size: int, name: str) -> None:
    if size > MOST_BYTES:
        raise _over(name, "bytes", MOST_BYTES)


def _check_text(text: str, name: str) -> None:
    check_size(len(text), name)
    if text.count("[") + text.count("{") > MOST_CONTAINERS:
        raise _over(name, "lists and dicts", MOST_CONTAINERS)


def check_depth(config: Any, name: str) -> None:
    level = [config]
    for _ in range(MOST_DEPTH):
        inner = (item.values() if isinstance(item, dict) else item for item in level)
        level = [x for items in inner for x in items if isinstance(x, dict | list | tuple)]
        if not level:
            return
    raise _over(name, "levels of nesting", MOST_DEPTH)


def parse(text: str | bytes, name: str) -> Any:
    """`name` is what messages call the source. JSON that was encoded twice is decoded twice."""
    check_size(len(text), name)
    try:
        text = text.decode() if isinstance(text, bytes) else text
        _check_text(text, name)
        config = json.loads(text)
        config = json.loads(config) if isinstance(config, str) else config
    except RecursionError:
        raise _over(name, "levels of nesting", MOST_DEPTH) from None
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


def dump(config: Any, name: str, **kwargs: Any) -> str:
    """Refuses what `parse` would."""
    try:
        text = json.dumps(config, default=kwargs.pop("default", _as_json), **kwargs)
    except TypeError as error:
        raise TypeError(
            f"Cannot write the config of {name}: {_culprit(config)}, which JSON cannot hold. Pass "
            "plain values, or define get_config and from_config; or use save_weights."
        ) from error
    _check_text(text, name)
    check_depth(config, name)
    return text
