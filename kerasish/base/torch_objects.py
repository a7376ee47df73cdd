"""Recognises torch's modules and parameters by their classes' names, without importing torch."""

from functools import lru_cache, partial
from typing import Any

_KINDS = {("torch.nn.modules.module", "Module"), ("torch.nn.parameter", "Parameter")}
_PRETRAINED = {("transformers.modeling_utils", "PreTrainedModel"), ("peft.peft_model", "PeftModel")}


@lru_cache(maxsize=1024)
def kind_of(cls: Any) -> str | None:
    """Gives "Module", "Parameter" or None."""
    return next((c.__name__ for c in cls.__mro__ if (c.__module__, c.__name__) in _KINDS), None)


def is_module(value: Any) -> bool:
    return kind_of(type(value)) == "Module"  # type: ignore[arg-type]


def is_module_or_parameter(value: Any) -> bool:
    return kind_of(type(value)) is not None  # type: ignore[arg-type]


def _descends(cls: type, bases: set[tuple[str, str]]) -> bool:
    return any((c.__module__, c.__name__) in bases for c in cls.__mro__)


def is_pretrained(value: Any) -> bool:
    """A model of `transformers`, or one that `peft` has wrapped."""
    return _descends(type(value), _PRETRAINED)


def is_optimizer(value: Any) -> bool:
    """An instance, a class, or a `partial` of a class."""
    value = value.func if isinstance(value, partial) else value
    cls = value if isinstance(value, type) else type(value)
    return _descends(cls, {("torch.optim.optimizer", "Optimizer")})


def is_parameter(value: Any) -> bool:
    return kind_of(type(value)) == "Parameter"  # type: ignore[arg-type]
