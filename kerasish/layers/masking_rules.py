"""How masks get into a layer's `call` and onto its outputs."""

from typing import TYPE_CHECKING

from kerasish.backend.selection import kernels
from kerasish.base import nest
from kerasish.base.built_in import has_built_in
from kerasish.base.errors import describe, warn
from kerasish.base.types import Config, Nest
from kerasish.graph import tags
from kerasish.graph.boundary import call_user_code
from kerasish.graph.dry_run import is_dry_run
from kerasish.layers.state import first_argument, named_arguments

if TYPE_CHECKING:
    from kerasish.layers.layer import Layer


def _masks_of(inputs: Nest) -> Nest:
    masks = nest.map_leaves(tags.mask_of, inputs)
    return masks if any(mask is not None for mask in nest.flatten(masks)) else None


def with_mask_arguments(layer: "Layer", args: tuple, kwargs: Config) -> Config:
    """Fills in `mask` from the first argument, and `x_mask` from the argument `x`."""
    traits = layer._kerasish_state.traits
    given = named_arguments(traits, args, kwargs)
    sources = {f"{name}_mask": value for name, value in given.items()}
    sources["mask"] = first_argument(traits, args, kwargs)
    filled = dict(kwargs)
    for name in sources.keys() & traits.keywords - set(traits.positional[: len(args)]):
        if given.get(name) is None and (masks := _masks_of(sources[name])) is not None:
            filled[name] = masks
    return filled


def with_output_masks(layer: "Layer", outputs: Nest, args: tuple, kwargs: Config) -> Nest:
    if getattr(layer, "_kerasish_masks_in_call", False):
        return outputs
    traits = layer._kerasish_state.traits
    inputs = first_argument(traits, args, kwargs)
    incoming = named_arguments(traits, args, kwargs).get("mask")
    incoming = _masks_of(inputs) if incoming is None else incoming
    flat = nest.flatten(outputs)
    if not traits.defines_mask:
        if incoming is None or any(tags.mask_of(x) is not None for x in flat):
            return outputs  # A sub-layer has seen to it.
        if not layer.supports_masking:
            uses_it = any(name == "mask" or name.endswith("_mask") for name in traits.keywords)
            if not uses_it and layer._kerasish_warns_of_lost_mask and not is_dry_run():
                warn(
                    f"{describe(layer)} does not support masking, so the layers after it will "
                    "treat padding as data. If the mask still fits its output, "
                    "set supports_masking = True."
                )
            return outputs
    if has_built_in(type(layer), "compute_mask"):
        masks = nest.flatten(layer.compute_mask(inputs, incoming))
    else:
        masks = nest.flatten(call_user_code(layer.compute_mask, inputs, incoming))
    masks += [None] * (len(flat) - len(masks))
    masked = (
        tags.with_mask(x, mask) if kernels.is_tensor(x) else x
        for x, mask in zip(flat, masks, strict=False)
    )
    return nest.pack(outputs, masked)
