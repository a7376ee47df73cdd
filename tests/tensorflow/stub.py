"""Writes `kerasish/tensorflow/__init__.pyi`. Run `python -m tests.tensorflow.stub` after a change.

Most of `tf` is made from tables, which no editor can read. The stub states those functions, and
points at the definition of everything else.
"""

import ast
import inspect
import re
import sys
from pathlib import Path
from types import ModuleType

import kerasish.tensorflow as tf
from kerasish.data import Dataset
from kerasish.graph.boundary import is_op
from kerasish.tensorflow.refusals import is_refused
from kerasish.tensorflow.tensors import TENSORFLOW_PATH

PATH = Path(tf.__file__).with_suffix(".pyi")
HEADER = """# Written by `python -m tests.tensorflow.stub`, for editors. Do not edit.
# ruff: noqa
# fmt: off
# mypy: ignore-errors
import builtins as _b
from typing import Any as _Any
"""
LITERALS = bool, int, float, str, type(None)
# Files that are no namespace of TensorFlow's.
INNER = re.compile(
    r"arrays|control_flow|example|functions|imports|kinds|manners|python|refusals|tape|tensors"
    r"|variables|(image|io)_.*"
)
# What a module's `__getattr__` gives.
LATE = {tf: tf._IN_KERAS, tf.train: tf.train._PROTOCOLS}


def _imported_for_use(module):
    if not hasattr(module, "__file__") or module is tf:
        return set()
    nodes = list(ast.walk(ast.parse(inspect.getsource(module))))
    imported = {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    return imported & used - {"gfile", *vars(module).get("__all__", ())}


def offered(module):
    names = {*dir(module), *LATE.get(module, ())} - _imported_for_use(module)
    members = {name: getattr(module, name) for name in sorted(names) if name[0] != "_"}
    return {
        name: x
        for name, x in members.items()
        if not (is_refused(x) or (module is tf and INNER.fullmatch(name)))
    }


def _defined_as(function):
    return getattr(getattr(inspect.unwrap(function), "__code__", None), "co_qualname", None)


def _definition(x):
    """The module and the name of the `def` or `class` statement that made `x`, if one did."""
    if not (inspect.isclass(x) or inspect.isfunction(x)) or hasattr(x, TENSORFLOW_PATH):
        return None
    if inspect.isclass(x) and issubclass(x, Dataset) and x.__module__ == tf.data.__name__:
        x = x.__base__  # Which is what its methods return.
    home, name = x.__module__, x.__qualname__
    is_made = inspect.isfunction(x) and _defined_as(x) != name
    is_there = getattr(sys.modules.get(home), name, None) is x
    return (home, name) if is_there and not is_made and home != tf.__name__ else None


def _parameters(function):
    """With every type left open, and the `name` that each of `tf`'s operations takes."""
    try:
        given = list(inspect.signature(function).parameters.values())
    except ValueError:
        return "*args: _Any, **kwargs: _Any"
    if is_op(function) and not any(p.name == "name" or p.kind is p.VAR_KEYWORD for p in given):
        given.append(inspect.Parameter("name", inspect.Parameter.KEYWORD_ONLY, default=None))
    for i, p in enumerate(given):
        is_shown = p.default is p.empty or type(p.default) in LITERALS
        default = p.default if is_shown and repr(p.default) not in ("inf", "-inf") else ...
        given[i] = p.replace(annotation="_Any", default=default)
    return str(inspect.Signature(given))[1:-1].replace("'_Any'", "_Any").replace("Ellipsis", "...")


def _lines(module, imports, indent=""):
    def imported(path):
        short = "_" + path.removeprefix("kerasish.").replace("tensorflow", "tf").replace(".", "_")
        imports.add(f"import {path} as {short}")
        return short

    members = offered(module)
    for name, x in members.items():
        if x is tf or name == "keras" and module is tf:
            yield f"{indent}{name} = {imported(x.__name__)}"
        elif isinstance(x, ModuleType) and x.__name__.startswith(tf.__name__):
            # Under the module's own full name, a class would corrupt mypy's cache.
            yield f"{indent}class {name}:" if indent else f"class _in_{name}:"
            yield from _lines(x, imports, indent + "    ")
            yield from [f"{name} = _in_{name}"] * (not indent)
        elif isinstance(x, ModuleType):
            yield f"{indent}{name} = {imported(x.__name__)}"
        elif place := _definition(x):
            if inspect.isclass(x) and indent:  # To mypy, an assignment here would be no type.
                yield f"{indent}from {place[0]} import {place[1]} as {name}"
            else:
                target = f"{imported(place[0])}.{place[1]}"
                yield f"{indent}{name} = " + (f"_b.staticmethod({target})" if indent else target)
        elif inspect.isroutine(x):
            yield from [f"{indent}@_b.staticmethod"] * bool(indent)
            yield f"{indent}def {name}({_parameters(x)}) -> _Any: ..."
        else:
            yield f"{indent}{name}: _Any"
    if not members:
        yield f"{indent}..."


def stub():
    imports = set()
    body = [*_lines(tf, imports), "__version__: _b.str"]
    return "\n".join([HEADER.rstrip(), *sorted(imports), "", *body, ""])


if __name__ == "__main__":
    PATH.write_text(stub())
