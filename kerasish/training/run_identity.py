"""Tells one run's backup from another's."""

import inspect
import math
import os
import sys
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import torch_objects
from kerasish.base.built_in import has_built_in, is_built_in
from kerasish.base.closures import closed_over
from kerasish.base.configurable import Configurable, current_arguments
from kerasish.base.digests import digest
from kerasish.base.types import Config
from kerasish.formats.checkpoint import nodes
from kerasish.initializers import Initializer
from kerasish.metrics import Metric
from kerasish.optimizers import Optimizer
from kerasish.tracking.trackable import Trackable
from kerasish.tracking.variable import Variable
from kerasish.training.own_state import kinds
from kerasish.training.own_state.parts import array_digest
from kerasish.training.own_state.reach import globals_named
from kerasish.training.protocol import Trainable

_NO_SETTINGS = ("name", "seed", "trainable")
_METHODS = "call", "train_step", "compute_loss", "update_step"
VARIABLE = "a variable"
ANY_ORDER = "in any order"  # A digest of some values that shuffling them leaves alone.
OR = " or else "  # Between forms of one fact, of which any may match.
Parts = dict[str, dict[str, str]]


def _is_setting(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) <= 8 and all(isinstance(item, int) for item in value)
    return isinstance(value, str | int)


def _described(item: Any) -> dict[str, str]:
    facts = {"frozen": not getattr(item, "trainable", True)}
    if isinstance(item, Variable):
        return _as_text(facts | {"kind": VARIABLE, "shape": item.shape, "dtype": item.dtype})
    if is_built_in(type(item)) and hasattr(item, "call") and not item.layers:
        config = item.get_config()
        facts |= {k: v for k, v in config.items() if _is_setting(v) and k not in _NO_SETTINGS}
    return _as_text(facts | {"kind": type(item).__name__})


def _as_text(facts: Config) -> dict[str, str]:
    return {k: str(tuple(v) if isinstance(v, list) else v) for k, v in facts.items()}


def _parts(owner: Any) -> Config:
    inside = nodes.children_of(owner) if isinstance(owner, Trackable) else {}
    return {k: x for k, x in inside.items() if isinstance(x, Trackable | Variable | Optimizer)}


def of_model(model: Trainable) -> Parts:
    """The kinds and sizes of its layers, weights, optimizers and losses, by path."""
    found = {path or "the model": _described(x) for path, x, _ in nodes.walk(model, _parts)}
    losses = [type(loss).__name__ for loss in model._kerasish_compiled.objective.all_losses]
    return found | {"the loss": {"kind": ", ".join(losses) or "none"}}


def weights_in(parts: Parts) -> Parts:
    return {p: facts | {"frozen": ""} for p, facts in parts.items() if facts["kind"] == VARIABLE}


def _of_code(code: CodeType) -> str:
    def constant(x: object) -> object:
        if isinstance(x, CodeType):
            return _of_code(x)
        return sorted(map(repr, x)) if isinstance(x, frozenset) else x

    return digest(repr((code.co_code, code.co_names, [*map(constant, code.co_consts)])).encode())


def _inside(x: Any, floats_only: bool) -> Config:
    """What a function, a loss or the like computes with."""
    if isinstance(x, partial):
        return {"function": x.func, "arguments": x.args, **x.keywords}
    if isinstance(x, MethodType):
        return {"function": x.__func__}
    if isinstance(x, FunctionType):
        if not kinds.is_users_file(x.__code__.co_filename):
            return {"wrapped": getattr(x, "__wrapped__", None)}
        named = {k: x.__globals__[k] for k in globals_named(x.__code__) if k in x.__globals__}
        found: Config = {
            k: v for k, v in named.items() if isinstance(v, float | np.ndarray | FunctionType)
        }
        found |= {f"given {i}": v for i, v in enumerate(closed_over(x))} | (x.__kwdefaults__ or {})
        # A list or an object of the script's may be about anything.
        kept: tuple[type, ...] = float, int, str, tuple, np.ndarray, FunctionType, Configurable
        kept = (float, FunctionType) if floats_only else kept
        return {k: v for k, v in found.items() if isinstance(v, kept) or kinds.is_tensor(v)}
    if isinstance(x, Configurable):
        found = current_arguments(x)
    elif callable(x) and not isinstance(x, type):
        found = {k: v for k, v in kinds.fields_of(x).items() if k[0] != "_" and k != "training"}
        found |= dict(kernels.module_buffers(x)) if torch_objects.is_module(x) else {}
    else:
        return {}
    methods = {name: getattr(type(x), name, None) for name in ("call", "forward", "__call__")}
    found |= methods if kinds.is_users(type(x)) else {}
    return {name: value for name, value in found.items() if name not in _NO_SETTINGS}


def of_value(x: Any, name: str, depth: int = 6, floats_only: bool = False) -> dict[str, str]:
    """Facts about a setting and what is in it.

    Args:
        floats_only: Of what its functions enclose, only floats and functions count.
    """
    if isinstance(x, Variable) and not x.trainable:
        x = x.numpy() if math.prod(x.shape) == 1 else "a variable"
    if isinstance(x, np.ndarray) or (kinds.is_tensor(x) and not torch_objects.is_parameter(x)):
        return {name: str(x.item()) if math.prod(x.shape) == 1 else array_digest(x)}
    if x is None or isinstance(x, str | int | float | np.generic):
        return {name: str(x)[:200]}
    if isinstance(x, list | tuple | dict):
        facts = {name: f"{len(x)} items"}
        inside: dict = x if isinstance(x, dict) else dict(enumerate(x))
    else:
        facts = {name: x.__name__ if isinstance(x, FunctionType) else type(x).__name__}
        inside = {} if isinstance(x, Trackable | Variable) else _inside(x, floats_only)
    if isinstance(x, FunctionType) and kinds.is_users_file(x.__code__.co_filename):
        # Another version of Python compiles it otherwise.
        facts[f"{name}.code ({sys.implementation.cache_tag})"] = _of_code(x.__code__)
    for key, item in inside.items() if depth else ():
        facts |= of_value(item, f"{name}.{key}", depth - 1, floats_only)
    return facts


def _is_small(value: Any) -> bool:
    """A layer's array or vocabulary is a starting value, which the backup replaces.

    A dict or a path that it is given may be the whole script's configuration.
    """
    if isinstance(value, list | tuple):
        return len(value) <= 16 and all(map(_is_small, value))
    if isinstance(value, str) and os.sep in value or bool(getattr(value, "shape", ())):
        return False
    if isinstance(value, Initializer):
        return all(map(_is_small, current_arguments(value).values()))
    return not isinstance(value, dict | Variable) and not torch_objects.is_module(value)


def _settings(item: Any) -> Config:
    if isinstance(item, Variable):
        return {"regularizer": item.regularizer, "constraint": item.constraint}
    if isinstance(item, Optimizer):
        found = item.get_config() if is_built_in(type(item)) else current_arguments(item)
        rate = getattr(item, "_schedule", None) or getattr(item, "learning_rate", None)
        return found | {"learning_rate": float(rate) if isinstance(rate, Variable) else rate}
    found = current_arguments(item)
    if not is_built_in(type(item)):
        found |= {k: v for k, v in kinds.fields_of(item).items() if isinstance(v, float)}
    for path, module in item._kerasish_ledger.modules:
        found |= {f"{path}.{name}": one.extra_repr() for name, one in module.named_modules()}
    found["activity_regularizer"] = getattr(item, "activity_regularizer", None)
    return {name: value for name, value in found.items() if _is_small(value)}


def of_settings(model: Trainable) -> Parts:
    """What else decides the result: rates, regularizers, and how the loss is made."""
    found: Parts = {}
    for path, item, _ in nodes.walk(model, _parts):
        if not isinstance(item, Metric):
            facts = found[path or "the model"] = {}
            for name, value in _settings(item).items():
                facts |= {} if name in (*_NO_SETTINGS, "*") else of_value(value, name)
            for name in () if isinstance(item, Variable) or is_built_in(type(item)) else _METHODS:
                if hasattr(type(item), name) and not has_built_in(type(item), name):
                    method = inspect.unwrap(getattr(type(item), name))
                    facts |= of_value(method, name, floats_only=True)
    loss, weights = model._kerasish_compiled.objective._kerasish_specs[:2]
    return found | {"compile": of_value(loss, "loss") | of_value(weights, "loss_weights")}


def of_compile(model: Trainable) -> Parts:
    """What `compile` decides and no backup restores."""
    settings = of_settings(model)
    optimizer = settings.get("optimizer", {}) | {"kind": type(model.optimizer).__name__}
    if isinstance(getattr(model.optimizer, "learning_rate", None), Variable):
        optimizer["learning_rate"] = "a number"
    return {"optimizer": optimizer, "compile": settings["compile"]}


def _unlike(a: dict[str, str], b: dict[str, str]) -> list[str]:
    return [k for k in a if k in b and set(a[k].split(OR)).isdisjoint(b[k].split(OR))]


def differences(saved: Parts, ours: Parts, also: Parts | None = None) -> list[str]:
    """A setting that only one side has is none, since versions of a layer may differ in that.

    Args:
        also: Facts that are as good as the saved ones.
    """
    found, nothing = [], {"kind": "nothing"}
    for path in saved | ours:
        a, b = saved.get(path, nothing), ours.get(path, nothing)
        other = (also or {}).get(path, {})
        if "kind" in a and "kind" in b and a["kind"] != b["kind"]:
            found.append(f"{path}: the backup has {a['kind']}, this run {b['kind']}")
        elif names := [k for k in _unlike(a, b) if other.get(k) != b[k] and k != ANY_ORDER]:
            if set(names) <= {"values", "some values"}:
                is_reordered = ANY_ORDER in a and a[ANY_ORDER] == b.get(ANY_ORDER)
                found.append(f"{path}: {'another order' if is_reordered else 'other values'}")
                continue
            before, now = (", ".join(f"{name}={x[name]}" for name in names[:4]) for x in (a, b))
            found.append(f"{path}: the backup has {before}, this run {now}")
    return found
