"""Kernels that move elements without changing them."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kerasish.backend.interface import Padding, Sizes
from kerasish.backend.torch import by_hand
from kerasish.base import fast_paths
from kerasish.base.context import context
from kerasish.base.value_checks import values_are_readable

_LARGE_TABLE = 1 << 20  # Bytes.
_MANY_IDS = 1024


def reshape(x: Tensor, shape: Sizes) -> Tensor:
    return x.reshape(shape)


def transpose(x: Tensor, axes: Sizes) -> Tensor:
    return x.permute(axes)


def broadcast_to(x: Tensor, shape: Sizes) -> Tensor:
    return x.expand(shape)


def concatenate(tensors: Sequence[Tensor], axis: int) -> Tensor:
    return torch.cat(tuple(tensors), axis)


def stack(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack(tuple(tensors))


def split(x: Tensor, sizes: Sequence[int], axis: int) -> Sequence[Tensor]:
    # Parts that count their own versions: changing one in place does not spoil the others' use.
    as_views = x.requires_grad or isinstance(x, torch.nn.Parameter)  # `is_of_weight` needs views.
    return (x.split_with_sizes if as_views else x.unsafe_split_with_sizes)(sizes, axis)


def axes_used(item: object) -> int:
    if isinstance(item, Tensor) and item.dtype is torch.bool:
        return item.ndim
    return 0 if item is None or item is Ellipsis else 1


def index(x: Tensor, key: tuple) -> Tensor:
    if context.dry_run is not None:
        context.dry_run.note_index(x.shape, key)
    items, axis = list(key), 0
    for position, item in enumerate(items):
        if item is Ellipsis:
            axis += x.ndim - sum(map(axes_used, items))
        elif isinstance(item, slice) and item.step is not None and item.step < 0:
            # torch has no negative steps: step forwards through the flipped axis.
            start, stop = (None if n is None else -1 - n for n in (item.start, item.stop))
            x, items[position] = x.flip(axis), slice(start, stop, -item.step)
        axis += axes_used(item)
    return Tensor.__getitem__(x, tuple(items))


def pad(x: Tensor, padding: Padding, value: float) -> Tensor:
    return F.pad(x, [amount for pair in reversed(padding) for amount in pair], value=value)


class _Rows(torch.autograd.Function):
    """A table's gradient is often a step's largest tensor, so its block should be reused."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor) -> Tensor:
        ctx.shape = table.shape
        ctx.save_for_backward(ids)
        return torch.embedding(table, ids)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        ids, rows = ctx.saved_tensors[0].flatten(), upstream.reshape(-1, ctx.shape[1])
        if by_hand.needs_autograd(upstream):
            return rows.new_zeros(ctx.shape).index_add(0, ids, rows), None
        return by_hand.empty(rows, *ctx.shape).zero_().index_add_(0, ids, rows), None


def take_rows(table: Tensor, ids: Tensor) -> Tensor:
    learns = table.requires_grad and torch.is_grad_enabled()
    if learns and by_hand.suits(table) and table.nbytes >= _LARGE_TABLE:
        return _Rows.apply(table, ids)
    learns = learns and fast_paths.enabled
    if learns and table.is_cpu and values_are_readable() and ids.numel() >= _MANY_IDS:
        # Its backward pass sorts the ids and sums each row at once, in half the time.
        return table.index_select(0, ids.flatten()).view(*ids.shape, table.shape[1])
    return torch.embedding(table, ids)


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    if all(type(n) is int for n in (*x.shape, *indices.shape)):
        return torch.take_along_dim(x, indices, axis)
    # That would fix the sizes that are free in a trace.
    others = [
        y.new_zeros(()).expand(*y.shape[:axis], 1, *y.shape[axis + 1 :]) for y in (x, indices)
    ]
    shape = list(torch.broadcast_tensors(*others)[0].shape)
    shape[axis] = -1
    return x.expand(shape).gather(axis, indices.expand(shape))
