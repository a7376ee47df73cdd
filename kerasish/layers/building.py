"""When and how a layer makes its weights."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import nest, policies
from kerasish.base.context import context
from kerasish.base.errors import FileError, describe
from kerasish.base.spellings import FIRST_WEIGHTS
from kerasish.base.types import Config
from kerasish.graph.dry_run import for_real
from kerasish.graph.symbol import KerasTensor, shapes_of
from kerasish.layers.state import call_with_shapes
from kerasish.layers.torch_modules import has_lazy_module
from kerasish.tracking import structure
from kerasish.tracking.containers import layers_of
from kerasish.tracking.trackable import descend
from kerasish.tracking.walk import release_assigned


def is_layer(x: object) -> bool:
    return hasattr(x, "_kerasish_state")


def unbuilt_inside(layer: Any) -> list[Any]:
    """The layers in `layer`, itself included, that have yet to make weights."""
    return [
        item
        for _, item in descend(layer)
        if (is_layer(item) and not item.built and item._kerasish_makes_weights())
        or has_lazy_module(item)
    ]


def has_all_weights(layer: Any) -> bool:
    """Whether it is built, or else consists of parts that are."""
    return layer.built or (bool(layer.weights) and not unbuilt_inside(layer))


def require_built(layer: Any, action: str) -> None:
    if not has_all_weights(layer):
        raise unbuilt_error(layer, action)


def unbuilt_error(layer: Any, action: str) -> ValueError:
    return ValueError(
        f"{describe(layer)} is not built yet, so it cannot {action}. Call it on a batch, call "
        "build(input_shape) as in model.build((None, 16)), or start it with an Input."
    )


def freeze_new_parts(layer: Any, since: int) -> None:
    """Sub-layers that a frozen layer makes are frozen too."""
    if not layer.trainable:
        for _, part in descend(layer):
            if part._kerasish_ledger.made_at > since:
                part._kerasish_ledger.trainable = False


def tracked_build(build: Callable[..., None]) -> Callable[..., None]:
    """Wraps a class's `build`, so that calling it directly leaves the layer wholly built."""

    @functools.wraps(build)
    def run(layer: Any, *args: Any, **kwargs: Any) -> None:
        state = layer._kerasish_state
        if state.build_depth:
            return build(layer, *args, **kwargs)
        shapes = args[0] if args else next(iter(kwargs.values()), None)
        if (
            layer.built
            and state.build_shapes is not None
            and _same_but_batch(shapes, state.build_shapes)
        ):
            return None  # Building again would throw the weights away.
        _build(layer, lambda: build(layer, *args, **kwargs))
        state.build_shapes = shapes
        _build_parts(layer, shapes)
        return None

    run.tracked = True  # type: ignore[attr-defined]
    return run


def _same_but_batch(first: Any, second: Any) -> bool:
    a, b = (nest.flatten(shapes, nest.is_shape) for shapes in (first, second))
    return [shape and tuple(shape)[1:] for shape in a] == [
        shape and tuple(shape)[1:] for shape in b
    ]


def _build(layer: Any, call_build: Callable[[], None]) -> None:
    state, started = layer._kerasish_state, structure.version
    state.build_depth += 1
    waiting = layer._kerasish_ledger.waiting
    restoring = waiting.building() if waiting else nullcontext()
    inheriting = policies.handing_down(layer.dtype_policy)
    outside = context.setting(call=None, autocast=None)  # So that it can connect symbolic tensors.
    try:
        with outside, for_real(), kernels.recording(False), restoring, inheriting:
            call_build()
    finally:
        state.build_depth -= 1
    layer.built, state.accepted = True, None
    release_assigned(layer)
    freeze_new_parts(layer, started)
    give_first_weights(layer)
    layer._kerasish_grew()


def give_first_weights(layer: Any) -> None:
    """Assigns what Keras 2's `weights=` gave, once there is something to assign it to."""
    if FIRST_WEIGHTS in vars(layer) and not unbuilt_inside(layer):
        with for_real():
            layer.set_weights(vars(layer).pop(FIRST_WEIGHTS))


def _build_parts(layer: Any, shapes: Any) -> None:
    """After a direct `build`, builds the sub-layers by a call on zeros."""
    state = layer._kerasish_state
    known = shapes is not None and all(map(nest.is_shape, nest.flatten(shapes, nest.is_shape)))
    if known and state.traits.defines_call and state.traits.required <= 1:
        specs = nest.map_leaves(KerasTensor, shapes, nest.is_shape)
        own_build = state.traits.defines_build
        if not own_build or unbuilt_inside(layer):
            try:
                layer.compute_output_spec(specs)
            except Exception as error:
                # Its own `build` may be all that it needs, and float zeros may not suit its `call`.
                layer.built = own_build
                if not own_build or isinstance(error, FileError):
                    raise
        if state.first_call is None and layers_of(layer):
            state.first_call = (specs,), {}
    elif not state.traits.defines_build and unbuilt_inside(layer):
        layer.built = False
        raise ValueError(
            f"{describe(layer)}: cannot build its layers from input_shape={shapes!r}. Pass a shape "
            "such as (None, 16), with `call` taking one input; or call it on a batch instead."
        )
    if state.pending_load is not None:
        state.pending_load.layer_was_built(layer)


def build_for_call(layer: Any, args: tuple, kwargs: Config) -> None:
    """Runs `build` for a first call. The call itself then builds the sub-layers."""
    if layer._kerasish_state.traits.defines_build:
        _build(layer, lambda: call_with_shapes(layer, "build", args, kwargs))
    layer.built = True
    layer._kerasish_grew()
    layer._kerasish_state.build_shapes = shapes_of(args[0]) if args else None
