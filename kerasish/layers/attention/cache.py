"""The keys and values of earlier steps, as one tensor of `(batch, 2, steps, heads, size)`."""

from collections.abc import Sequence
from typing import Any

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes
from kerasish.base.errors import describe
from kerasish.base.types import Tensor
from kerasish.base.value_checks import check
from kerasish.tensors.convert import as_tensor


def checked_index(layer: object, index: Any, steps: int, length: int) -> Tensor:
    """`cache_update_index` as a tensor, from which `steps` fit into a cache of `length`."""
    start = as_tensor(index)
    if start.ndim or kernels.dtype(start) not in dtypes.INTEGERS:
        raise checks.refuse(layer, "cache_update_index", index, "one int")
    check(
        (start >= 0) & (start + steps <= length),
        f"{describe(layer)}: the new steps do not fit into the cache at cache_update_index. "
        "Make a longer cache.",
    )
    return start


def spliced(old: Tensor, new: Tensor, start: Tensor, axis: int) -> Tensor:
    """A copy of `old` with `new` from `start` on. It reads no value, so it can be traced."""
    places, steps = ops.arange(old.shape[axis]) - start, new.shape[axis]
    is_new = ((places >= 0) & (places < steps))[(..., *[None] * (old.ndim - 1 - axis))]
    return ops.where(
        is_new, ops.take(new, ops.where(places < steps, ops.maximum(places, 0), 0), axis), old
    )


def masks_of_keys(
    layer: object, masks: Sequence[Any], cache: Tensor, new: tuple[Any, int], is_told: bool
) -> list[Any]:
    """Each over the whole cache. `new` has the start and the number of the steps written now.

    A mask of those alone says nothing of earlier padding, so another one has to. `is_told` says
    that the `attention_mask` does.
    """
    (start, steps), length = new, cache.shape[2]
    masks = [None if mask is None else ops.cast(mask, "bool") for mask in masks]
    is_whole = [mask is not None and mask.shape[-1] == length for mask in masks]
    for i, mask in enumerate(masks):
        if mask is None or is_whole[i]:
            continue
        if start is None or tuple(mask.shape[1:]) != (steps,) or not (is_told or any(is_whole)):
            raise ValueError(
                f"{describe(layer)}: got a mask of shape {tuple(mask.shape)} for the keys, "
                f"expected one for all {length} steps of the cache, which does not keep masks. "
                f"Pass value_mask of (batch, {length}), or attention_mask."
            )
        masks[i] = spliced(ops.ones((mask.shape[0], length), "bool"), mask, start, 1)
    return masks
