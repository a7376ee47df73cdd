"""Functions' parameters, whatever their annotations name."""

import inspect
import sys
from collections.abc import Callable
from typing import Any


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """From Python 3.14 on, an annotation may name what is imported only for type checkers."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def replace_method(cls: type, name: str, decorator: Callable[[Any], Any]) -> None:
    """For `__init_subclass__`, where a plain assignment would hide the signature from editors."""
    setattr(cls, name, decorator(getattr(cls, name)))
