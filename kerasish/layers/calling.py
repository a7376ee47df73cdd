"""What happens between `layer(x)` and `layer.call(x)`."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.backend.convert import as_tensor, numeric_array
from kerasish.backend.selection import kernels
from kerasish.base import nest, sizes, text
from kerasish.base.built_in import is_built_in
from kerasish.base.context import CallContext, context
from kerasish.base.errors import FileError, describe
from kerasish.base.spellings import FIRST_WEIGHTS
from kerasish.base.types import Config, Nest
from kerasish.graph import casting, probing, tags
from kerasish.graph.boundary import for_user_code, plain, user_tensors
from kerasish.graph.dry_run import dry_run, for_real
from kerasish.graph.symbol import KerasTensor, Node, is_symbol, shapes_of, symbols_in
from kerasish.graph.tracing import is_tracing
from kerasish.layers import building, masking_rules, precision, torch_modules
from kerasish.layers.input_spec import check_input_spec
from kerasish.layers.state import call_with_shapes, first_argument
from kerasish.layers.tensor_style import needs_exposed_tensors
from kerasish.tracking.variable import Variable

_CONSTANTS = (type(None), bool, int, float, str)


def _admit(layer: Any, x: Any) -> Any:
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


def call_outermost(layer: Any, args: tuple, kwargs: Config) -> Nest:
    if symbols_in((args, kwargs)):
        return connect(layer, args, kwargs)
    if args:
        args = (layer._kerasish_inputs_as_arrays(args[0]), *args[1:])
    with CallContext() as running:
        inner_args, inner_kwargs = nest.map_leaves(lambda x: _admit(layer, x), (args, kwargs))
        leaves = nest.flatten((inner_args, inner_kwargs))
        running.masked = any(tags.mask_of(x) is not None for x in leaves)
        return user_tensors(call_inside(layer, running, inner_args, inner_kwargs))


def _cast(layer: Any, x: Any) -> Any:
    if isinstance(x, Variable):
        x = x.value
    elif isinstance(x, np.ndarray) and not kernels.is_tensor(x) and not text.is_text(x):
        x = _admit(layer, x)
    if not kernels.is_tensor(x):
        if is_symbol(x):
            x.numpy()  # Raises, and says why.
        return x
    x, dtype = plain(x), kernels.dtype(x)
    wanted = precision.input_dtype(layer, dtype)
    return x if wanted == dtype else casting.cast(x, wanted)


def _holds_strings(x: Any) -> bool:
    return text.is_text(x) or (is_symbol(x) and x.dtype == "string")


def _check_and_build(layer: Any, args: tuple, kwargs: Config) -> None:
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
        building.build_for_call(layer, args, kwargs)
        if layer.input_spec is not None:
            check_input_spec(layer, first_argument(state.traits, args, kwargs))


def _layout(x: Any) -> tuple:
    """All that the casts and the checks of an argument depend on."""
    if type(x) is list or type(x) is tuple:
        return type(x), *map(_layout, x)
    return type(x), getattr(x, "shape", None), getattr(x, "dtype", None)


def _are_unchanged(layer: Any, given: Iterable[Any], prepared: Iterable[Any]) -> bool:
    """Whether later arguments with the layout of these can go to `call` as they are."""
    # Any other `call` may change a list or hand it on, so it gets a copy each time.
    shares_lists = layer._kerasish_only_reads_lists and is_built_in(type(layer))
    return all(
        shares_lists and _are_unchanged(layer, before, after)
        if type(before) in (list, tuple)
        else before is after and (type(before) in _CONSTANTS or kernels.is_tensor(before))
        for before, after in zip(given, prepared, strict=True)
    )


def _prepare(layer: Any, args: tuple, kwargs: Config, layout: tuple) -> tuple[tuple, Config]:
    """Casts and checks the arguments, and builds the layer if this is its first call."""
    state, given, was_built = layer._kerasish_state, (*args, *kwargs.values()), layer.built
    args, kwargs = nest.map_leaves(lambda x: _cast(layer, x), (args, kwargs))
    _check_and_build(layer, args, kwargs)
    if state.autocast is not None and not was_built:  # Its new weights may call for narrow inputs.
        args, kwargs = nest.map_leaves(lambda x: _cast(layer, x), (args, kwargs))
    state.exposes = needs_exposed_tensors(layer)
    if layer._kerasish_ledger.uses_torch is None:
        torch_modules.look_for(layer)
    if state.first_call is None:
        state.first_call = nest.map_leaves(probing.with_free_batch, (args, kwargs))
    if FIRST_WEIGHTS in vars(layer):  # Its sub-layers have to be built first.
        weights = vars(layer).pop(FIRST_WEIGHTS)
        with dry_run():
            layer(*args, **kwargs)
        with for_real():
            layer.set_weights(weights)
    if state.pending_load is not None:
        state.pending_load.layer_is_called(layer, lambda: layer(*args, **kwargs))
    elif not is_tracing() and _are_unchanged(layer, given, (*args, *kwargs.values())):
        state.accepted = layout
    return args, kwargs


def call_inside(layer: Any, running: CallContext, args: tuple, kwargs: Config) -> Nest:
    """Every training step runs this for every layer, so the usual case takes few branches."""
    state = layer._kerasish_state
    if state.autocast is not context.autocast:
        return _call_under_policy(layer, running, args, kwargs)
    traits, outer_training, outer_frozen = state.traits, running.training, running.frozen
    was_built = layer.built
    try:
        is_lone = len(args) == 1 and (not kwargs or kwargs.keys() == {"training"})
        layout = _layout(args[0]) if is_lone else (*kwargs, _layout([*args, *kwargs.values()]))
        if layout != state.accepted or not was_built:
            args, kwargs = _prepare(layer, args, kwargs, layout)
        if kwargs or "training" in traits.keywords:
            args, kwargs = _resolve_training(traits, running, args, kwargs)
        if running.masked:
            kwargs = masking_rules.with_mask_arguments(layer, args, kwargs)
        ledger = layer._kerasish_ledger
        if not ledger.trainable:
            running.frozen = True
        state.stamp = running.stamp or state.stamp
        if running.instead and id(layer) in running.instead:
            outputs = running.instead[id(layer)](*args)
        elif ledger.uses_torch:
            outputs = _call_with_torch_modules(layer, running, args, kwargs)
        elif state.exposes:
            outputs = _call_exposed(layer, running, args, kwargs)
        elif is_lone and not kwargs:  # Python makes a call without stars much faster.
            outputs = layer.call(args[0])
        else:
            outputs = layer.call(*args, **kwargs)
    except Exception as error:
        if not was_built and not traits.defines_build:
            layer.built, state.first_call = False, None
        if "Can't call numpy()" in str(error) and not hasattr(error, "__notes__"):
            error.add_note(
                f"In {describe(layer)}, NumPy was given a tensor. Inside `call`, compute with "
                "kerasish.ops, and make arrays tensors first: ops.convert_to_tensor(array)."
            )
        if not hasattr(error, "__notes__") and describe(layer) not in str(error):
            error.add_note(f"In {describe(layer)}, called on shapes {list(shapes_of(args))}.")
        raise
    finally:
        running.training, running.frozen = outer_training, outer_frozen
    if isinstance(outputs, Variable):
        outputs = kernels.copy(outputs.value)
    if running.masked or layer._kerasish_makes_mask or (kwargs and kwargs.get("mask") is not None):
        outputs = masking_rules.with_output_masks(layer, outputs, args, kwargs)
    if layer.activity_regularizer is not None:
        for y in filter(kernels.is_tensor, nest.flatten(outputs)):
            rows = y.shape[0] if y.ndim else 1
            rows = ops.maximum(rows, 1) if sizes.is_free(rows) else max(rows, 1)
            layer.add_loss(ops.divide(layer.activity_regularizer(casting.widened(y)), rows))
    if running.observer is not None:
        running.observer(layer, outputs)
    return outputs


def _call_under_policy(layer: Any, running: CallContext, args: tuple, kwargs: Config) -> Nest:
    """For a layer that computes in 16 bits, or that is called by one."""
    state = layer._kerasish_state
    outer = context.autocast
    torchs_own = (
        kernels.library_autocast(None) if outer and outer.includes_library else nullcontext()
    )
    with context.setting(autocast=state.autocast), torchs_own:
        outputs = call_inside(layer, running, args, kwargs)
    if state.inner_dtype == state.compute_dtype:
        return outputs
    return precision.narrowed(outputs, state.compute_dtype)


def _call_with_torch_modules(layer: Any, running: CallContext, args: tuple, kwargs: Config) -> Nest:
    with torch_modules.in_mode(layer, running.training, running.frozen), precision.for_torch(layer):
        if layer._kerasish_state.exposes:
            return _call_exposed(layer, running, args, kwargs)
        return layer.call(*args, **kwargs)


def _call_exposed(layer: Any, running: CallContext, args: tuple, kwargs: Config) -> Nest:
    args, kwargs = for_user_code((args, kwargs))
    running.in_user_code = True
    try:
        outputs = layer.call(*args, **kwargs)
    finally:
        running.in_user_code = False
    # One of several may be computed from another, which a plain alias would no longer lead to.
    return plain(outputs)


def _resolve_training(
    traits: Any, running: CallContext, args: tuple, kwargs: Config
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


def connect(layer: Any, args: tuple, kwargs: Config) -> Nest:
    """Calls a layer on symbolic tensors: builds it, and adds a node to the graph."""
    node = Node(layer, args, kwargs, layer.compute_output_spec(*args, **kwargs))
    if not symbols_in(node.outputs):
        raise ValueError(f"{describe(layer)}: `call` returned {node.outputs!r}, expected tensors.")
    layer._kerasish_state.nodes.append(node)
    return nest.pack(node.outputs, nest.flatten(node.outputs))


def output_spec(layer: Any, args: tuple, kwargs: Config) -> Nest:
    """By `compute_output_shape` if the layer has one, else by a call on zeros."""
    state = layer._kerasish_state

    def as_cast(x: Any) -> Any:
        spec = probing.spec_of(x)
        spec.dtype = precision.input_dtype(layer, spec.dtype)
        return spec

    specs, spec_kwargs = nest.map_leaves(
        lambda x: as_cast(x) if is_symbol(x) else x, (args, kwargs)
    )
    was_built = layer.built
    _check_and_build(layer, specs, spec_kwargs)
    state.first_call = state.first_call or (specs, spec_kwargs)
    symbols = symbols_in((specs, spec_kwargs))
    masked = layer._kerasish_makes_mask or any(s.mask_shape is not None for s in symbols)
    masked = masked or kwargs.get("mask") is not None
    stated = state.traits.states_shape and not layer._kerasish_wraps_user_code
    if not stated or masked or state.pending_load is not None or building.unbuilt_inside(layer):
        try:
            probed = probing.probe(layer, *specs, **spec_kwargs)
        except Exception as error:
            layer.built = was_built or state.traits.defines_build
            if not stated or isinstance(error, FileError):
                raise
            probed = None
        if not stated:
            return probed
    else:
        probed = None
    shapes = call_with_shapes(layer, "compute_output_shape", specs, spec_kwargs)
    if not all(map(nest.is_shape, nest.flatten(shapes, nest.is_shape))):
        return probing.probe(layer, *specs, **spec_kwargs)  # tf.keras never looked at it.
    dtype = layer._kerasish_output_dtype([symbol.dtype for symbol in symbols])
    outputs = nest.map_leaves(lambda shape: KerasTensor(shape, dtype), shapes, nest.is_shape)
    for spec, found in zip(nest.flatten(outputs), symbols_in(probed), strict=False):
        spec.dtype = found.dtype
        spec.mask_shape = found.mask_shape and spec.shape[: len(found.mask_shape)]
    return outputs
