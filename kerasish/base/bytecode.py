"""Lambdas as bytecode in a file. Only `safe_mode=False` ever reads it."""

import ast
import base64
import dis
import importlib
import marshal
import sys
from collections.abc import Iterator, Mapping
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from kerasish.base import closures
from kerasish.base.types import Config

_MOST_CHARACTERS = 10_000


def _globals_of(code: CodeType) -> Iterator[str]:
    yield from (x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        yield from _globals_of(inner) if isinstance(inner, CodeType) else ()


def _without_path(code: CodeType) -> CodeType:
    inner = (_without_path(x) if isinstance(x, CodeType) else x for x in code.co_consts)
    return code.replace(co_filename="<saved lambda>", co_consts=tuple(inner))


def _written(value: Any) -> Any:
    """A literal; or a module, and maybe a name in it. Anything else raises."""
    if isinstance(value, ModuleType):
        return [value.__name__]
    if callable(value):
        module, name = getattr(value, "__module__", None), getattr(value, "__name__", "")
        if module == "__main__" or getattr(sys.modules.get(module or ""), name, None) is not value:
            raise ValueError(name)
        return [module, name]
    if len(text := repr(value)) > _MOST_CHARACTERS or type(ast.literal_eval(text)) is not type(
        value
    ):
        raise ValueError(text)
    return text


def _read(written: Any) -> Any:
    if isinstance(written, str):
        return ast.literal_eval(written)
    module = sys.modules.get(written[0]) or importlib.import_module(written[0])
    return getattr(module, written[1]) if written[1:] else module


def dump(function: Any) -> Config | None:
    """None unless it is a lambda that names only modules, what is in them, and plain values."""
    if type(function) is not FunctionType or function.__name__ != "<lambda>":
        return None
    code, scope = function.__code__, function.__globals__
    try:
        return {
            "python": sys.implementation.cache_tag,
            "code": base64.b64encode(marshal.dumps(_without_path(code))).decode(),
            "globals": {name: _written(scope[name]) for name in _globals_of(code) if name in scope},
            "closure": [_written(x.cell_contents) for _, x in closures.cells_of(function)],
            "defaults": _written((function.__defaults__, function.__kwdefaults__)),
        }
    except (ValueError, SyntaxError):
        return None


def _function(code: str, scope: Config, defaults: Any, closure: Any) -> FunctionType:
    cells = tuple(map(CellType, closure or ()))
    return FunctionType(marshal.loads(base64.b64decode(code)), scope, None, defaults, cells)


def load(saved: Config) -> FunctionType:
    """The inverse of `dump`."""
    if saved["python"] != sys.implementation.cache_tag:
        raise ValueError(
            f"A lambda was saved by {saved['python']}, whose bytecode this Python cannot run. Pass "
            "the function in custom_objects, under its layer's name."
        )
    scope = {name: _read(value) for name, value in saved["globals"].items()}
    defaults, keyword_defaults = _read(saved["defaults"])
    function = _function(saved["code"], scope, defaults, map(_read, saved["closure"]))
    function.__kwdefaults__ = keyword_defaults
    return function


def load_from_keras(code: str, defaults: Any, closure: Any, scope: Mapping[str, Any]) -> Any:
    """Keras records no globals, so `scope` stands for them."""
    return _function(code, dict(scope), defaults and tuple(defaults), closure)
