"""When and how a layer makes its weights."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, cast

from kerasish.backend.selection import kernels
from kerasish.base import checks, module_claims, nest, policies, text, tracebacks
from kerasish.base.checks import Function
from kerasish.base.context import context
from kerasish.base.errors import FileError, describe
from kerasish.base.shapes import TensorShape
from kerasish.base.types import Config
from kerasish.graph.dry_run import dry_run, for_real
from kerasish.graph.symbol import KerasTensor, is_symbol, shapes_of
from kerasish.layers import precision
from kerasish.layers.input_spec import check_input_spec
from kerasish.layers.state import call_with_shapes, first_argument
from kerasish.layers.torch_modules import has_lazy_module
from kerasish.tracking import paths, pending, structure
from kerasish.tracking.containers import layers_of
from kerasish.tracking.trackable import descend
from kerasish.tracking.walk import release_assigned

if TYPE_CHECKING:
    from kerasish.layers.layer import Layer


def is_layer(x: object) -> bool:
    return hasattr(x, "_kerasish_state")


def unbuilt_inside(layer: "Layer") -> list[Any]:
    """The layers in `layer`, itself included, that have yet to make weights."""
    return [
        item
        for _, item in descend(layer)
        if (is_layer(item) and not item.built and item._kerasish_makes_weights())
        or has_lazy_module(item)
    ]


def has_all_weights(layer: "Layer") -> bool:
    """Whether it is built, or else consists of parts that are."""
    return layer.built or (bool(layer.weights) and not unbuilt_inside(layer))


def require_built(layer: "Layer", action: str) -> None:
    if not has_all_weights(layer):
        raise unbuilt_error(layer, action)


def unbuilt_error(layer: "Layer", action: str) -> ValueError:
    return ValueError(
        f"{describe(layer)} is not built yet, so it cannot {action}. Call it on a batch, call "
        "build(input_shape) as in model.build((None, 16)), or start it with an Input."
    )


def freeze_new_parts(layer: "Layer", since: int) -> None:
    """Sub-layers that a frozen layer makes are frozen too."""
    if not layer.trainable:
        for _, part in descend(layer):
            if part._kerasish_ledger.made_at > since:
                part._kerasish_ledger.trainable = False


def place(layer: "Layer") -> str:
    """Its path, which is fixed when it is first built or called."""
    if (ledger := layer._kerasish_ledger).parent_path is None:
        ledger.parent_path = context.path
    precision.look_up_policy(layer, path := paths.path_of(layer))
    return path


@contextmanager
def inside(layer: "Layer") -> Iterator[None]:
    """Around whatever may build it. What is made meanwhile goes under its path."""
    was_built, version = layer.built, structure.version
    with context.setting(path=place(layer)):
        yield
    if not was_built or version != structure.version:
        paths.make_unique(layer)


def inside_layer(method: Function) -> Function:
    @functools.wraps(method)
    def run(layer: "Layer", *args: Any, **kwargs: Any) -> Any:
        with inside(layer):
            return method(layer, *args, **kwargs)

    return cast(Function, run)


def _is_tuple_shape(x: Any) -> bool:
    return isinstance(x, tuple) and nest.is_shape(x)


def _with_methods(shape: Any) -> Any:
    is_plain = type(shape) is tuple and all(n is None or checks.is_int(n) for n in shape)
    return TensorShape(shape) if is_plain else shape


def tracked_build(build: Callable[..., None]) -> Callable[..., None]:
    """Wraps a class's `build`, so that calling it directly leaves the layer wholly built."""

    @tracebacks.filtered
    @functools.wraps(build)
    def run(layer: "Layer", *args: Any, **kwargs: Any) -> None:
        state = layer._kerasish_state
        args = tuple(nest.map_leaves(_with_methods, x, _is_tuple_shape) for x in args)
        kwargs = nest.map_leaves(_with_methods, kwargs, _is_tuple_shape)
        if state.build_depth:
            return build(layer, *args, **kwargs)
        shapes = args[0] if args else next(iter(kwargs.values()), None)
        if (
            layer.built
            and state.build_shapes is not None
            and _same_but_batch(shapes, state.build_shapes)
        ):
            return None  # Building again would throw the weights away.
        with inside(layer):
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


def _build(layer: "Layer", call_build: Callable[[], None]) -> None:
    state, started = layer._kerasish_state, structure.version
    state.build_depth += 1
    try:
        with ExitStack() as stack:
            # Outside the call, so that it can connect symbolic tensors.
            stack.enter_context(context.setting(call=None, autocast=None))
            stack.enter_context(for_real())
            stack.enter_context(kernels.recording(False))
            stack.enter_context(policies.handing_down(layer.dtype_policy))
            for restore in layer._kerasish_ledger.pending:
                stack.enter_context(restore.building())
            call_build()
    finally:
        state.build_depth -= 1
    layer.built, state.accepted = True, None
    release_assigned(layer)
    freeze_new_parts(layer, started)
    layer._kerasish_grew()


def _build_parts(layer: "Layer", shapes: Any) -> None:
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
    complete_restores(layer)


def _build_for_call(layer: "Layer", args: tuple, kwargs: Config) -> None:
    """Runs `build` for a first call. The call itself then builds the sub-layers."""
    if layer._kerasish_state.traits.defines_build:
        _build(layer, lambda: call_with_shapes(layer, "build", args, kwargs))
    layer.built = True
    layer._kerasish_grew()
    layer._kerasish_state.build_shapes = shapes_of(args[0]) if args else None


def _holds_strings(x: Any) -> bool:
    return text.is_text(x) or (is_symbol(x) and x.dtype == "string")


def check_and_build(layer: "Layer", args: tuple, kwargs: Config) -> None:
    state = layer._kerasish_state
    if state.traits.checks_shape:
        inputs = first_argument(state.traits, args, kwargs)
        if not layer._kerasish_takes_list and not hasattr(inputs, "shape"):
            raise ValueError(
                f"{describe(layer)}: got {type(inputs).__name__} {inputs!r:.80}, expected one "
                "tensor. Join several with Concatenate, and remember to call a layer: Dense(8)(x)."
            )
        if not layer._kerasish_takes_text and any(map(_holds_strings, nest.flatten(inputs))):
            raise ValueError(
                f"{describe(layer)}: got strings, expected numbers. Put a TextVectorization or a "
                "StringLookup before it."
            )
        call_with_shapes(layer, "compute_output_shape", args, kwargs)
    if layer.input_spec is not None:
        check_input_spec(layer, first_argument(state.traits, args, kwargs))
    if not layer.built:
        _build_for_call(layer, args, kwargs)
        if layer.input_spec is not None:
            check_input_spec(layer, first_argument(state.traits, args, kwargs))


class FirstCall:
    """Keeps other threads out of a layer until a whole call has built it, and restored it."""

    def __init__(self, layer: "Layer") -> None:
        self.layer, state, path = layer, layer._kerasish_state, place(layer)
        if not state.lock.acquire(blocking=False):
            with module_claims.set_aside():  # The thread that has the lock may need them.
                state.lock.acquire()
        self.was_built, self.is_nested = layer.built, state.is_in_first_call
        layer._kerasish_ledger.is_ready = False
        state.is_in_first_call = True
        self.outer_path, context.path = context.path, path

    def end(self, has_failed: bool) -> None:
        layer, state = self.layer, self.layer._kerasish_state
        state.is_in_first_call, context.path = self.is_nested, self.outer_path
        if has_failed and not (self.was_built or state.traits.defines_build):
            layer.built, state.first_call = False, None
        layer._kerasish_ledger.is_ready = not (has_failed or self.is_nested or awaits_call(layer))
        state.lock.release()
        if not (has_failed or self.is_nested):
            paths.make_unique(layer)


def awaits_call(layer: "Layer") -> bool:
    return any(restore.needs_whole_layer for restore in layer._kerasish_ledger.pending)


def complete_restores(layer: "Layer", call: Callable[[], object] | None = None) -> None:
    """Once `layer` is wholly built. If it may not be, a dry run of `call` builds the rest."""

    def build_parts() -> None:
        with dry_run():
            if call is not None:
                call()

    for restore in layer._kerasish_ledger.pending:
        restore.complete(layer, call and build_parts)


class GivenWeights(pending.PendingRestore):
    """What Keras 2's `weights=` gave."""

    needs_whole_layer = True

    def __init__(self, values: list[Any]) -> None:
        self.values = values

    def catch_up(self, holder: Any) -> None:
        is_built = getattr(holder, "built", False) and not holder._kerasish_state.build_depth
        if is_built and holder._kerasish_makes_weights() and not unbuilt_inside(holder):
            self.complete(holder)

    def complete(self, layer: "Layer", build_parts: Callable[[], object] | None = None) -> None:
        if build_parts or not unbuilt_inside(layer):
            self.leave(layer)
            if build_parts:
                build_parts()
            with for_real():
                layer.set_weights(self.values)
