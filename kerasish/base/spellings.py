"""Keras 2's spellings of constructor arguments, translated before a built-in class sees them."""

from collections.abc import Callable, Collection
from typing import Any

from kerasish.base.types import Config

# Where a layer keeps what `input_shape=` and its kin said, for `Sequential` to read.
DECLARED_INPUT = "_kerasish_declared_input"


def _declare_input(layer: Any, old: Config) -> None:
    batch_size = old.pop("batch_size", None)
    shape = old.pop("input_shape", None)
    sizes = [old.pop(name) for name in ("input_length", "input_dim") if name in old]
    if shape is None and sizes:
        shape = sizes
    batch_shape = old.pop("batch_input_shape", None if shape is None else (batch_size, *shape))
    if batch_shape is not None:
        vars(layer)[DECLARED_INPUT] = tuple(batch_shape)


def _rename(**new_by_old: str) -> Callable[[Any, Config], None]:
    def rename(instance: Any, old: Config) -> None:
        for old_name, new_name in new_by_old.items():
            if old_name in old:
                old[new_name] = old.pop(old_name)

    return rename


# By the name of a built-in class. Each rule edits the keywords that the constructor lacks.
_RULES: dict[str, Callable[[Any, Config], None]] = {
    "Layer": _declare_input,
    "Optimizer": _rename(lr="learning_rate"),
}


def translate(instance: Any, kwargs: Config, own_keywords: Collection[str]) -> Config:
    """`kwargs` in today's spelling. Names in `own_keywords` are left alone."""
    old = {name: value for name, value in kwargs.items() if name not in own_keywords}
    if not old:
        return kwargs
    for cls in type(instance).__mro__:
        if cls.__name__ in _RULES and cls.__module__.startswith("kerasish."):
            _RULES[cls.__name__](instance, old)
    current = {name: value for name, value in kwargs.items() if name in own_keywords}
    for name in old.keys() & current.keys():
        raise ValueError(
            f"{type(instance).__name__}: got {name!r} and its Keras 2 spelling. Pass only {name!r}."
        )
    return current | old
