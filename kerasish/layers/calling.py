"""What happens between `layer(x)` and `layer.call(x)`."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import fast_paths, nest, sizes, text, tracebacks
from kerasish.base.built_in import is_built_in
from kerasish.base.context import CallContext, context
from kerasish.base.errors import describe
from kerasish.base.types import Config, Nest
from kerasish.data import frames
from kerasish.graph import casting, probing, tags
from kerasish.graph.boundary import (
    call_given,
    for_user_code,
    plain,
    plain_arguments,
    user_results,
    user_tensors,
)
from kerasish.graph.symbol import is_symbol, shapes_of, symbols_in
from kerasish.layers import (
    building,
    connecting,
    masking_rules,
    observed_calls,
    precision,
    torch_modules,
)
from kerasish.layers.state import Traits, first_argument, require_init
from kerasish.tensors import originals
from kerasish.tensors.convert import as_tensor, numeric_array
from kerasish.tracking import paths, structure, walk
from kerasish.tracking.variable import Variable

if TYPE_CHECKING:
    from kerasish.layers.layer import Layer

_IS_PLACED = "_kerasish_is_placed"
_CONSTANTS = (type(None), bool, int, float, str)


def call_layer(layer: "Layer", /, *args: Any, **kwargs: Any) -> Any:
    """`Layer.__call__`. Each step runs it for every layer, so the usual case has few branches."""
    running = context.call
    if running is None:
        try:
            return _call_outermost(layer, args, kwargs)
        except Exception as error:
            tracebacks.filter_error(error)
            raise
    state, ledger = layer._kerasish_state, layer._kerasish_ledger
    if (state.hooks or context.observers) and observed_calls.is_due(layer):
        return observed_calls.call(call_layer, layer, args, kwargs)
    if state.autocast is not context.autocast:
        return _call_under_policy(layer, running, args, kwargs)
    traits, given, given_by_name = state.traits, args, kwargs
    training, frozen, from_user = running.training, running.frozen, running.in_user_code
    caller, is_users = running.caller, traits.is_users_code or "call" in layer.__dict__
    first_call = None if ledger.is_ready and layer.built else building.FirstCall(layer)
    is_borrowed = False
    try:
        if from_user:
            running.in_user_code = False
            is_borrowed = not (is_users or kwargs) and _borrow(layer, args)
            if not (is_users or is_borrowed):
                args, kwargs = plain_arguments(args), kwargs and nest.map_leaves(plain, kwargs)
        if walk.has_skipped and caller not in state.callers:
            state.callers.add(caller)
            structure.changed()  # Its caller may hold it in a container that the walk skips.
        is_lone = len(args) == 1 and (not kwargs or kwargs.keys() == {"training"})
        if not is_lone:
            layout: tuple = (*kwargs, _layout([*args, *kwargs.values()]))
        elif kernels.is_tensor(x := args[0]):
            layout = type(x), x.shape, x.dtype
        else:
            layout = _layout(x)
        if (
            layout != state.accepted
            or first_call
            or running.follow_originals
            or not fast_paths.enabled
        ):
            args, kwargs = _prepare(layer, args, kwargs, layout)
        if kwargs or "training" in traits.keywords:
            args, kwargs = _resolve_training(traits, running, args, kwargs)
        if running.masked:
            kwargs = masking_rules.with_mask_arguments(layer, args, kwargs)
        if not ledger.trainable:
            running.frozen = True
        if running.stamp:
            state.last_call.stamp = running.stamp
        if is_users:
            args, kwargs = for_user_code(args), kwargs and for_user_code(kwargs)
            running.in_user_code, running.caller = True, id(layer)
        remat = layer._kerasish_remat
        if running.instead and id(layer) in running.instead:
            outputs = running.instead[id(layer)](*args)
        elif ledger.uses_torch:
            call = remat.around(layer) if remat else layer.call
            modes = torch_modules.in_mode(layer, running.training, running.frozen)
            with modes, precision.for_torch(layer):
                outputs = call(*args, **kwargs)
        elif remat:
            outputs = remat.around(layer)(*args, **kwargs)
        elif is_lone and not kwargs:  # Python makes a call without stars much faster.
            outputs = layer.call(args[0])
        else:
            outputs = layer.call(*args, **kwargs)
        running.in_user_code, running.training, running.frozen = False, training, frozen
        if running.follow_originals and layer._kerasish_keeps_dtype:
            outputs = originals.repeat(layer.call, args, kwargs, outputs)
        if isinstance(outputs, Variable):
            outputs = kernels.copy(outputs.value)
        if running.masked or layer._kerasish_makes_mask or (kwargs and _has_mask(kwargs)):
            outputs = masking_rules.with_output_masks(layer, outputs, args, kwargs)
        if layer.activity_regularizer is not None:
            _add_activity_loss(layer, outputs)
    except BaseException as error:
        if first_call:
            first_call.end(has_failed=True)
        _say_where(error, layer, args)
        raise
    finally:
        running.training, running.frozen = training, frozen
        running.in_user_code, running.caller = from_user, caller
        if is_borrowed:
            kernels.as_user_tensor(given[0])
    if first_call:
        first_call.end(has_failed=False)
    if running.observer is not None:
        running.observer(layer, outputs)
    if from_user:
        own = (given, given_by_name) if given_by_name else given
        return for_user_code(outputs) if is_users else user_results(outputs, own)
    # Several stay as they are: one may be computed from another, and not from an alias of that.
    return plain(outputs) if is_users else outputs


def _borrow(layer: "Layer", args: tuple) -> bool:
    """Spares an alias where the layer keeps nothing of its input, and that is one step's own."""
    return (
        layer._kerasish_gives_new_memory
        and len(args) == 1
        and context.in_training_step
        and fast_paths.enabled
        and kernels.borrow_as_plain(args[0])
    )


def _has_mask(kwargs: Config) -> bool:
    return kwargs.get("mask") is not None


def _say_where(error: BaseException, layer: "Layer", args: tuple) -> None:
    """Notes the innermost layer that an error left, unless its message says as much."""
    if not isinstance(error, Exception) or _IS_PLACED in vars(error):
        return
    vars(error)[_IS_PLACED] = True
    path = paths.path_of(layer)
    place = "" if path == layer.name else f" at {path}"
    if describe(layer) not in str(error):
        shapes = list(shapes_of(args))
        tracebacks.add_note(error, f"In {describe(layer)}{place}, called on shapes {shapes}.")
    elif place:
        tracebacks.add_note(error, f"The layer is{place}.")


def _add_activity_loss(layer: "Layer", outputs: Nest) -> None:
    for y in filter(kernels.is_tensor, nest.flatten(outputs)):
        rows = y.shape[0] if y.ndim else 1
        rows = ops.maximum(rows, 1) if sizes.is_free(rows) else max(rows, 1)
        penalty = call_given(layer.activity_regularizer, casting.widened(plain(y)))
        layer.add_loss(ops.divide(penalty, rows))


def _admit(layer: "Layer", x: Any) -> Any:
    """A user's argument as a plain tensor that is safe to change in place. Others pass through."""
    if kernels.is_tensor(x) and not isinstance(x, np.ndarray):
        return kernels.alias(x)
    if not isinstance(x, np.ndarray):
        return x
    if text.is_text(x) and (strings := text.as_text(x)) is not None:
        return strings
    array = numeric_array(x, f"the input of {describe(layer)}")
    if kernels.is_user_tensor(x):
        return tags.with_mask(np.array(x), tags.mask_of(x))
    # Floats keep their precision until the layer casts them.
    tensor = as_tensor(array, "float64" if array.dtype.kind == "f" and array.itemsize > 4 else None)
    return kernels.copy(tensor) if tensor is array else tensor


def _with_inputs_first(layer: "Layer", args: tuple, kwargs: Config) -> tuple[tuple, Config]:
    if not args and "inputs" in kwargs and layer._kerasish_state.traits.leads_with_inputs:
        return (kwargs["inputs"],), {k: x for k, x in kwargs.items() if k != "inputs"}
    return args, kwargs


def _call_outermost(layer: "Layer", args: tuple, kwargs: Config) -> Nest:
    require_init(layer)
    args, kwargs = _with_inputs_first(layer, args, kwargs)
    if symbols_in((args, kwargs)):
        try:
            return connecting.connect(layer, args, kwargs)
        except Exception as error:
            _say_where(error, layer, args)
            raise
    if args:
        args = (layer._kerasish_inputs_as_arrays(args[0]), *args[1:])
    elif frames.holds_frame(first := first_argument(layer._kerasish_state.traits, args, kwargs)):
        name = layer._kerasish_state.traits.positional[0]
        kwargs = kwargs | {name: layer._kerasish_inputs_as_arrays(first)}
    with CallContext() as running:
        args, kwargs = nest.map_leaves(lambda x: _admit(layer, x), (args, kwargs))
        running.masked = any(tags.mask_of(x) is not None for x in nest.flatten((args, kwargs)))
        if context.micro_batches is not None:  # In a user's step that is cut into pieces.
            return user_tensors(context.micro_batches.call(layer, args, kwargs))
        return user_tensors(call_layer(layer, *args, **kwargs))


def _cast(layer: "Layer", x: Any) -> Any:
    if isinstance(x, Variable):
        x = x.value
    elif isinstance(x, np.ndarray) and not kernels.is_tensor(x) and not text.is_text(x):
        x = _admit(layer, x)
    if not kernels.is_tensor(x):
        if is_symbol(x):
            x.numpy()  # Raises, and says why.
        return x
    return precision.cast_input(
        layer, x if layer._kerasish_state.traits.is_users_code else plain(x)
    )


def _layout(x: Any) -> tuple:
    """All that the casts and the checks of an argument depend on."""
    if type(x) is list or type(x) is tuple:
        return type(x), *map(_layout, x)
    return type(x), getattr(x, "shape", None), getattr(x, "dtype", None)


def _are_unchanged(layer: "Layer", given: Iterable[Any], prepared: Iterable[Any]) -> bool:
    """Whether later arguments with the layout of these can go to `call` as they are."""
    # Any other `call` may change a list or hand it on, so it gets a copy each time.
    shares_lists = layer._kerasish_only_reads_lists and is_built_in(type(layer))
    return all(
        shares_lists and _are_unchanged(layer, before, after)
        if type(before) in (list, tuple)
        else before is after and (type(before) in _CONSTANTS or kernels.is_tensor(before))
        for before, after in zip(given, prepared, strict=True)
    )


def _prepare(layer: "Layer", args: tuple, kwargs: Config, layout: tuple) -> tuple[tuple, Config]:
    """Casts and checks the arguments, and builds the layer if this is its first call."""
    state, was_built = layer._kerasish_state, layer.built
    is_in_order, given = bool(args), (*args, *kwargs.values())
    args, kwargs = _with_inputs_first(layer, args, kwargs)
    args, kwargs = nest.map_leaves(lambda x: _cast(layer, x), (args, kwargs))
    building.check_and_build(layer, args, kwargs)
    if state.autocast is not None and not was_built:  # Its new weights may call for narrow inputs.
        args, kwargs = nest.map_leaves(lambda x: _cast(layer, x), (args, kwargs))
    if layer._kerasish_ledger.uses_torch is None:
        torch_modules.look_for(layer)
    if state.first_call is None:
        state.first_call = nest.map_leaves(
            lambda x: probing.with_free_batch(originals.exact(x)), (args, kwargs)
        )
    building.complete_restores(layer, lambda: layer(*args, **kwargs))
    if (
        is_in_order
        and context.tracer is None
        and _are_unchanged(layer, given, (*args, *kwargs.values()))
    ):
        state.accepted = layout
    return args, kwargs


def _call_under_policy(layer: "Layer", running: CallContext, args: tuple, kwargs: Config) -> Nest:
    """For a layer that computes in 16 bits, or that is called by one."""
    state = layer._kerasish_state
    if state.autocast is precision.UNSETTLED:
        building.place(layer)
        return call_layer(layer, *args, **kwargs)
    outer = context.autocast
    torchs_own = (
        kernels.library_autocast(None) if outer and outer.includes_library else nullcontext()
    )
    with context.setting(autocast=state.autocast), torchs_own:
        outputs = call_layer(layer, *args, **kwargs)
    if state.inner_dtype == state.compute_dtype:
        return outputs
    outputs = layer._kerasish_narrowed(outputs)
    return for_user_code(outputs) if running.in_user_code else outputs


def _resolve_training(
    traits: Traits, running: CallContext, args: tuple, kwargs: Config
) -> tuple[tuple, Config]:
    """An explicit mode holds for everything inside. Otherwise the enclosing call's does."""
    if len(args) > 1 and "training" in traits.positional[: len(args)]:
        i = traits.positional.index("training")
        if args[i] is not None:
            running.training = args[i]
        return (*args[:i], running.training, *args[i + 1 :]), kwargs
    kwargs = dict(kwargs)
    explicit = kwargs.pop("training", None)
    if explicit is not None:
        running.training = explicit
    if "training" in traits.keywords:
        if running.training is not None or traits.training_is_required:
            kwargs["training"] = running.training
    elif explicit is not None and traits.takes_any_keyword:
        kwargs["training"] = explicit
    if "mask" in kwargs and kwargs["mask"] is None and "mask" not in traits.keywords:
        del kwargs["mask"]
    return args, kwargs
