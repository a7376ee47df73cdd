"""Calls a layer through its observers: see `base/observing.py`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from kerasish.base.context import context
from kerasish.base.types import Config, Nest


def is_due(layer: Any) -> bool:
    """False once the observers have handed this call on. They see no trace or probe."""
    if context.observed is not layer:
        return context.tracer is None and not getattr(context.shard, "is_probe", False)
    if layer._kerasish_state.autocast is context.autocast:  # It will not come by again.
        context.observed = None
    return False


def call(call_layer: Callable[..., Nest], layer: Any, args: tuple, kwargs: Config) -> Nest:
    """A layer's own hooks are innermost, so their time counts as the layer's."""

    def unobserved() -> Nest:
        with context.setting(observed=layer):
            return call_layer(layer, *args, **kwargs)

    run: Callable[[], Nest] = unobserved
    for observer in *layer._kerasish_state.hooks, *context.observers:
        run = partial(observer.around_call, layer, (args, kwargs), run)
    return run()
