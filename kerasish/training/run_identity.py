"""Tells one run's backup from another's."""

from typing import Any

from kerasish.base.built_in import is_built_in
from kerasish.base.types import Config
from kerasish.data import adapters
from kerasish.formats.checkpoint import nodes
from kerasish.optimizers import Optimizer
from kerasish.tracking.trackable import Trackable
from kerasish.tracking.variable import Variable
from kerasish.training.protocol import Trainable

_NO_SETTINGS = ("name", "seed", "trainable")
VARIABLE = "a variable"
Parts = dict[str, dict[str, str]]


def _is_setting(value: Any) -> bool:
    """Floats are left out: a rate may be tuned between attempts, or annealed by a callback."""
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


def of_model(model: Trainable) -> Parts:
    """Facts about its layers, weights, optimizers and losses, by path."""

    def parts(owner: Any) -> Config:
        inside = nodes.children_of(owner) if isinstance(owner, Trackable) else {}
        return {k: x for k, x in inside.items() if isinstance(x, Trackable | Variable | Optimizer)}

    found = {path or "the model": _described(x) for path, x, _ in nodes.walk(model, parts)}
    losses = [type(loss).__name__ for loss in model._kerasish_compiled.objective.all_losses]
    return found | {"the loss": {"kind": ", ".join(losses) or "none"}}


def weights_in(parts: Parts) -> Parts:
    return {p: facts | {"frozen": ""} for p, facts in parts.items() if facts["kind"] == VARIABLE}


def differences(saved: Parts, ours: Parts) -> list[str]:
    """A setting that only one side has is none, since versions of a layer may differ in that."""
    found, nothing = [], {"kind": "nothing"}
    for path in saved | ours:
        a, b = saved.get(path, nothing), ours.get(path, nothing)
        if a["kind"] != b["kind"]:
            found.append(f"{path}: the backup has {a['kind']}, this run {b['kind']}")
        elif names := [name for name in a if a[name] != b.get(name, a[name])]:
            before, now = (", ".join(f"{name}={x[name]}" for name in names) for x in (a, b))
            found.append(f"{path}: the backup has {before}, this run {now}")
    return found


def of_data(adapter: adapters.DataAdapter | None) -> list[Any]:
    """Only of arrays can the first batch be read with no effect."""
    if adapter is None:
        return [None, None]
    digest = (
        adapters.digest_of(adapter.peek()[0])
        if isinstance(adapter, adapters.ArrayAdapter)
        else None
    )
    return [f"{adapter.stored_name} of {adapter.steps} steps", digest]
