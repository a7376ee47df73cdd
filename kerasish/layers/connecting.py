"""Calls of a layer on symbolic tensors."""

from typing import TYPE_CHECKING, Any

from kerasish.base import nest
from kerasish.base.built_in import has_built_in
from kerasish.base.errors import FileError, WrongTypeError, describe
from kerasish.base.types import Config, Nest
from kerasish.graph import free_symbols, probing
from kerasish.graph.symbol import KerasTensor, Node, is_symbol, symbols_in
from kerasish.layers import building, precision
from kerasish.layers.state import call_with_shapes

if TYPE_CHECKING:
    from kerasish.layers.layer import Layer


def connect(layer: "Layer", args: tuple, kwargs: Config) -> Nest:
    """Calls a layer on symbolic tensors: builds it, and adds a node to the graph."""
    if not layer.built and not has_built_in(type(layer), "compute_output_spec"):
        _build_for_users_spec(layer, args, kwargs)
    try:
        specs = layer.compute_output_spec(*args, **kwargs)
    except WrongTypeError as error:
        args, kwargs, specs = free_symbols.connected(layer, args, kwargs, error)
    node = Node(layer, args, kwargs, specs)
    if not symbols_in(node.outputs):
        raise ValueError(f"{describe(layer)}: `call` returned {node.outputs!r}, expected tensors.")
    layer._kerasish_state.nodes.append(node)
    return nest.pack(node.outputs, nest.flatten(node.outputs))


def _build_for_users_spec(layer: "Layer", args: tuple, kwargs: Config) -> None:
    """Ours builds the layer, but a user's `compute_output_spec` expects it built, as in Keras."""
    specs, named = nest.map_leaves(lambda x: x.spec() if is_symbol(x) else x, (args, kwargs))
    with building.inside(layer):
        building.check_and_build(layer, specs, named)
        if building.unbuilt_inside(layer) or building.awaits_call(layer):
            try:
                probing.probe(layer, *specs, **named)
            except FileError:
                raise
            except Exception:  # It may state its spec because zeros do not suit its `call`.
                layer.built = layer._kerasish_state.traits.defines_build


def output_spec(layer: "Layer", args: tuple, kwargs: Config) -> Nest:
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
    building.check_and_build(layer, specs, spec_kwargs)
    # A call narrows its inputs by itself, and so keeps their originals.
    given, named = nest.map_leaves(lambda x: x.spec() if is_symbol(x) else x, (args, kwargs))
    state.first_call = state.first_call or (given, named)
    symbols = symbols_in((specs, spec_kwargs))
    masked = layer._kerasish_makes_mask or any(s.mask_shape is not None for s in symbols)
    masked = masked or kwargs.get("mask") is not None
    stated = state.traits.states_shape and not layer._kerasish_wraps_user_code
    if not stated or masked or building.awaits_call(layer) or building.unbuilt_inside(layer):
        try:
            probed = probing.probe(layer, *given, **named)
        except Exception as error:
            layer.built = was_built or state.traits.defines_build
            if not stated or isinstance(error, FileError):
                raise
            probed = None
        if not stated:
            return probed
    else:
        probed, layer._kerasish_ledger.is_ready = None, True
    shapes = call_with_shapes(layer, "compute_output_shape", specs, spec_kwargs)
    if not all(map(nest.is_shape, nest.flatten(shapes, nest.is_shape))):
        return probing.probe(layer, *given, **named)  # tf.keras never looked at it.
    dtype = layer._kerasish_output_dtype([symbol.dtype for symbol in symbols])
    outputs = nest.map_leaves(lambda shape: KerasTensor(shape, dtype), shapes, nest.is_shape)
    for spec, found in zip(nest.flatten(outputs), symbols_in(probed), strict=False):
        spec.dtype = found.dtype
        spec.mask_shape = found.mask_shape and spec.shape[: len(found.mask_shape)]
    return outputs
