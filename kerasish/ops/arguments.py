"""Puts an op's arguments in the form that kernels take."""

import operator
from collections.abc import Iterable
from functools import reduce
from typing import Any, cast

from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes
from kerasish.base.context import context
from kerasish.base.errors import WrongTypeError
from kerasish.base.sizes import is_empty, is_free
from kerasish.base.types import Axes, Tensor
from kerasish.base.value_checks import check, values_are_readable
from kerasish.graph.dry_run import is_dry_run
from kerasish.graph.tracing import is_tracing
from kerasish.tensors import originals
from kerasish.tensors.convert import as_tensor

NUMBERS = (bool, int, float)


def dtype_with_number(dtype: str, number: float) -> str:
    """A Python number widens a tensor's dtype only to another kind, or to hold an integer."""
    if dtype in dtypes.FLOATS or isinstance(number, bool) or dtype in dtypes.COMPLEX:
        return dtype
    if isinstance(number, float):
        return dtypes.floatx()
    if abs(number) >= 2**31:
        return "int64"
    if dtype == "bool":
        return "int32"
    least, greatest = dtypes.exact_range(dtype)
    return dtype if least <= number <= greatest else dtypes.promote(dtype, "int32")


def alike(values: Iterable[Any]) -> list[Tensor]:
    """`values` as tensors of one dtype."""
    values = list(values)
    items = [x if type(x) in NUMBERS else as_tensor(x) for x in values]
    if not values_are_readable() and any(
        map(is_free, values)
    ):  # They count as the numbers they are.
        found = alike(x.node.pytype() if is_free(x) else x for x in values)
        dtype, pairs = kernels.dtype(found[0]), zip(values, found, strict=True)
        return [kernels.full((), x, dtype) if is_free(x) else y for x, y in pairs]
    if all(type(x) in NUMBERS for x in items):
        items[0] = as_tensor(items[0])
    dtype = reduce(dtypes.promote, {kernels.dtype(x) for x in items if type(x) not in NUMBERS})
    dtype = reduce(dtype_with_number, [x for x in items if type(x) in NUMBERS], dtype)
    return [
        kernels.full((), x, dtype) if type(x) in NUMBERS else kernels.cast(x, dtype) for x in items
    ]


def checked_axes(owner: object, axis: Any) -> Axes:
    """A constructor's `axis`, before the rank is known."""
    several = axis if isinstance(axis, list | tuple) else [axis]
    if axis is not None and not all(map(checks.is_int, several)):
        raise checks.refuse(owner, "axis", axis, "an int, a list of ints or None")
    return axis


def one_axis(axis: int, rank: int) -> int:
    if not hasattr(axis, "__index__"):
        raise WrongTypeError(f"Got axis={axis!r}, expected an int.")
    if not -rank <= operator.index(axis) < rank:
        raise ValueError(f"Got axis={axis}, but the tensor has {rank} axes.")
    return int(axis) % rank


def some_axes(axis: Axes, rank: int) -> tuple[int, ...]:
    """None stands for every axis."""
    if axis is None:
        return tuple(range(rank))
    if type(axis) is int or not isinstance(axis, Iterable) or getattr(axis, "ndim", 1) == 0:
        return (one_axis(cast(int, axis), rank),)
    axes = tuple(one_axis(a, rank) for a in axis)
    if len(set(axes)) != len(axes):
        raise ValueError(f"Got axis={axis}, which names an axis twice.")
    return axes


def with_axes(owner: str, x: Any, least: int = 1) -> Tensor:
    x = as_tensor(x)
    if x.ndim < least:
        raise ValueError(f"{owner}: got shape {tuple(x.shape)}, expected at least {least} axes.")
    return x


def along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """`x` and a non-negative axis of it. None stands for the one axis of `x` flattened."""
    return (kernels.reshape(x, (-1,)), 0) if axis is None else (x, one_axis(axis, x.ndim))


def on_axis(x: Tensor, axis: int, item: Any) -> Tensor:
    """`x` indexed by `item` along one axis."""
    return kernels.index(x, (*[slice(None)] * axis, item))


def spread(x: Tensor, axes: Iterable[int], rank: int) -> Tensor:
    """`x` with its axes at the ascending `axes` of a tensor of `rank` axes, and 1 elsewhere."""
    placed = dict(zip(axes, x.shape, strict=True))
    return kernels.reshape(x, tuple(placed.get(axis, 1) for axis in range(rank)))


def note_values_read() -> int:
    """Values are about to decide a size. Not 0 in a dry run in which that is to differ."""
    return 0 if context.dry_run is None else context.dry_run.note_values_read()


def selection_mask(mask: Tensor) -> Tensor:
    """A mask that decides a result's size. Dry runs keep different numbers, and not none."""
    if not is_dry_run() or is_tracing() or is_empty(mask):
        return mask
    kept = kernels.to_numpy(mask).copy()
    if note_values_read():
        was_everything, kept[...] = kept.all() or not kept.any(), True
        kept.flat[-1] = not was_everything
    return as_tensor(kept | ~kept.any())


def slot_count(ids: Tensor, least: int = 0) -> int:
    """One more than the greatest id, or `least`."""
    if is_empty(ids):
        return least
    if not values_are_readable():  # The values may not be there to read.
        ends = kernels.reshape(kernels.cast(ids, "int64"), (-1,)) + 1
        ends = kernels.concatenate([ends, kernels.full((1,), least, "int64")], 0)
        return one_size(kernels.reduce("max", ends, (0,), False))
    return max(int(kernels.extremes(ids)[1]) + 1, least) + note_values_read()


def is_several(numbers: Any) -> bool:
    return isinstance(numbers, (list, tuple, range)) or getattr(numbers, "ndim", 0) > 0


def sizes(shape: Any) -> tuple[int, ...]:
    """One int or several, which may be scalar tensors."""
    if type(shape) is tuple and {*map(type, shape)} <= {int}:
        return shape
    items = shape if is_several(shape) else [shape]
    if any(size is None for size in items):
        raise ValueError(f"Got the shape {tuple(items)}. Use -1 for a size that is not known.")
    return tuple([n if type(n) is int else one_size(n) for n in items])


def one_size(size: Any) -> int:
    """An int. In a trace, a free size stays free, and a tensor becomes one."""
    if kernels.is_tensor(size):
        note_values_read()
        size = size.item()
    return size if is_free(size) else int(size)


def first_fractional(x: Tensor) -> float | None:
    """The first value of a float tensor that is not a whole number, if there is one."""
    fractional = kernels.to_numpy(kernels.binary("not_equal", x, kernels.unary("floor", x)))
    return kernels.to_numpy(x)[fractional].flat[0] if fractional.any() else None


def as_indices(x: Any) -> Tensor:
    originals.refuse_rounded(x := originals.exact(x))
    return as_tensor(x, "int64")


def checked_ids(ids: Tensor, limit: int, owner: str, noun: str, fix: str) -> Tensor:
    """`ids` as int64, once each is known to be a whole number from 0 to `limit - 1`."""
    if kernels.dtype(ids) in dtypes.HALVES:
        originals.refuse_rounded(ids := originals.exact(ids))
    whole, dtype = kernels.cast(ids, "int64"), kernels.dtype(ids)
    if is_empty(ids):
        return whole
    if not values_are_readable():
        safe = kernels.clip(whole, 0, limit - 1)
        check(
            kernels.binary("equal", kernels.cast(safe, dtype), ids)
            if dtype in dtypes.FLOATS
            else kernels.binary("equal", safe, whole),
            f"{owner}: each {noun} has to be a whole number from 0 to {limit - 1}. {fix}",
        )
        return safe
    if dtype in dtypes.FLOATS and (example := first_fractional(ids)) is not None:
        raise ValueError(f"{owner}: got the {noun} {example:g}, expected a whole number.")
    least, greatest = kernels.extremes(whole)
    if least < 0 or greatest >= limit:
        raise ValueError(
            f"{owner}: got the {noun} {least if least < 0 else greatest}, "
            f"expected 0 <= {noun} < {limit}. {fix}"
        )
    return whole
