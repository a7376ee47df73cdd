"""Tells one run's backup from another's."""

from typing import Any

from kerasish.base.configurable import is_built_in
from kerasish.base.types import Config
from kerasish.data import feeds
from kerasish.formats.checkpoint import nodes
from kerasish.optimizers import Optimizer
from kerasish.tracking.trackable import Trackable
from kerasish.tracking.variable import Variable

_NO_SETTINGS = ("name", "seed", "trainable")


def _is_setting(value: Any) -> bool:
    """Floats are left out: a rate may be tuned between attempts, or annealed by a callback."""
    if isinstance(value, list | tuple):
        return len(value) <= 8 and all(isinstance(item, int) for item in value)
    return isinstance(value, str | int)


def _described(item: Any) -> str:
    if isinstance(item, Variable):
        return f"a {item.dtype} variable of shape {item.shape}"
    words = type(item).__name__
    if is_built_in(type(item)) and hasattr(item, "call") and not item.layers:
        config = item.get_config()
        settings = [
            f"{k}={v!r}" for k, v in config.items() if _is_setting(v) and k not in _NO_SETTINGS
        ]
        words += f"({', '.join(settings)})"
    return words if getattr(item, "trainable", True) else f"a frozen {words}"


def of_model(model: Any) -> dict[str, str]:
    """Its layers, weights, optimizers and losses in words, by path."""

    def parts(owner: Any) -> Config:
        inside = nodes.children_of(owner) if isinstance(owner, Trackable) else {}
        return {k: x for k, x in inside.items() if isinstance(x, Trackable | Variable | Optimizer)}

    words = {path or "the model": _described(x) for path, x, _ in nodes.walk(model, parts)}
    objective = model._kerasish_compiled.objective
    return words | {"the loss": str([type(loss).__name__ for loss in objective.all_losses])}


def differences(saved: dict[str, str], ours: dict[str, str]) -> list[str]:
    pairs = ((path, saved.get(path, "nothing"), ours.get(path, "nothing")) for path in saved | ours)
    return [f"{path}: the backup has {a}, this run {b}" for path, a, b in pairs if a != b]


def of_data(feed: feeds.Feed | None) -> list[Any]:
    """Only of arrays can the first batch be read with no effect."""
    if feed is None:
        return [None, None]
    digest = feeds._digest(feed.peek()) if isinstance(feed, feeds.ArrayFeed) else None
    return [f"{type(feed).__name__} of {feed.steps} steps", digest]
