"""Keeps what JSON loses: tuples, and keys that are not strings.

Keras's configs have no place for these, so a copy with tags goes beside the plain one.
"""

from typing import Any

from kerasish.base.types import Config

_TUPLE, _PAIRS = "kerasish_tuple", "kerasish_pairs"


def _tagged(value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = [_tagged(item) for item in value]
        return items if isinstance(value, list) else {_TUPLE: items}
    if not isinstance(value, dict) or "class_name" in value:
        return value
    if all(isinstance(key, str) for key in value):
        return {key: _tagged(item) for key, item in value.items()}
    return {_PAIRS: [[_tagged(key), _tagged(item)] for key, item in value.items()]}


def _same(first: Any, second: Any) -> bool:
    return first is second or first == second  # NaN equals nothing.


def tagged_items(config: Config) -> Config:
    """Those items of `config` that JSON would change."""
    items = ((name, value, _tagged(value)) for name, value in config.items())
    return {name: tagged for name, value, tagged in items if not _same(tagged, value)}


def untagged(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() == {_TUPLE}:
        return tuple(untagged(value[_TUPLE]))
    if isinstance(value, dict) and value.keys() == {_PAIRS}:
        return dict(untagged(value[_PAIRS]))
    if isinstance(value, dict):
        return {key: untagged(item) for key, item in value.items()}
    return [untagged(item) for item in value] if isinstance(value, list) else value
