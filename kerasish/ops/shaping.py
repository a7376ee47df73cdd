"""Functions that rearrange a tensor."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import checks, text
from kerasish.base.settings import resolve_data_format
from kerasish.base.sizes import fixed, is_free, surely
from kerasish.base.types import Axes, Shape, Tensor
from kerasish.graph.dry_run import is_dry_run
from kerasish.graph.op import op
from kerasish.graph.tracing import kept_whole
from kerasish.ops.arguments import (
    alike,
    along,
    is_several,
    note_values_read,
    on_axis,
    one_axis,
    one_size,
    sizes,
    some_axes,
)
from kerasish.tensors.convert import as_tensor

__all__ = [
    "append", "broadcast_to", "concatenate", "depth_to_space", "expand_dims", "flip", "hstack",
    "moveaxis", "pad", "ravel", "repeat", "reshape", "roll", "space_to_depth", "split", "squeeze",
    "stack", "swapaxes", "tile", "transpose", "unstack", "vstack",
]  # fmt: skip


def _is_strings(x: Any) -> bool:
    """They can change shape on their way to a lookup."""
    return text.is_text(x) and text.holds_text(x)


@op
def reshape(x: Any, newshape: Shape) -> Tensor:
    """The same elements, in row-major order, in a new shape. One size may be -1, for the rest."""
    if _is_strings(x):
        return x.reshape(sizes(newshape))
    x, shape = as_tensor(x), sizes(newshape)
    if kernels.is_tensor(newshape) and is_dry_run() and all(surely(n == 0) for n in shape):
        # Stand-in zeros say nothing of the sizes.
        return kernels.full((2 + note_values_read(),) * len(shape), 0, kernels.dtype(x))
    count, known = math.prod(x.shape), abs(math.prod(shape))
    if type(count) is not int or type(known) is not int:  # Free, so the kernel checks them.
        return kernels.reshape(x, shape)
    if shape.count(-1) > 1 or ((not known or count % known) if -1 in shape else count != known):
        raise ValueError(
            f"reshape: got shape {tuple(x.shape)}, which does not fit {shape}: that takes "
            f"{'a multiple of ' * (-1 in shape)}{known} elements."
        )
    return kernels.reshape(x, shape)


@op
def ravel(x: Any) -> Tensor:
    """All elements as one vector, in row-major order."""
    return kernels.reshape(as_tensor(x), (-1,))


@op
def swapaxes(x: Any, axis1: int, axis2: int) -> Tensor:
    """`x` with two axes exchanged."""
    x = as_tensor(x)
    a, b = one_axis(axis1, x.ndim), one_axis(axis2, x.ndim)
    return kernels.transpose(x, tuple({a: b, b: a}.get(axis, axis) for axis in range(x.ndim)))


@op
def transpose(x: Any, axes: Sequence[int] | None = None) -> Tensor:
    """Axis `i` of the result is axis `axes[i]` of `x`. By default their order is reversed.

    >>> tuple(ops.transpose(np.ones((2, 3, 4)), (2, 0, 1)).shape)
    (4, 2, 3)
    """
    x = as_tensor(x)
    if axes is not None and len(axes) != x.ndim:
        raise checks.refuse("transpose", "axes", axes, f"each of the {x.ndim} axes once")
    return kernels.transpose(x, some_axes(axes, x.ndim)[:: -1 if axes is None else 1])


@op
def moveaxis(x: Any, source: Axes, destination: Axes) -> Tensor:
    """Moves the axes at `source` to `destination`. The others keep their order.

    >>> tuple(ops.moveaxis(np.ones((2, 3, 4)), 0, -1).shape)
    (3, 4, 2)
    """
    x = as_tensor(x)
    moved = dict(zip(some_axes(destination, x.ndim), some_axes(source, x.ndim), strict=True))
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return kernels.transpose(
        x, tuple(moved[i] if i in moved else next(others) for i in range(x.ndim))
    )


@op
def expand_dims(x: Any, axis: int | Sequence[int]) -> Tensor:
    """Adds an axis of size 1 at `axis`, or at each of several. They are counted in the result."""
    if _is_strings(x):
        return np.expand_dims(x, axis)
    x = as_tensor(x)
    rank = x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    new, old = some_axes(axis, rank), iter(x.shape)
    return kernels.reshape(x, tuple(1 if i in new else next(old) for i in range(rank)))


@op
def squeeze(x: Any, axis: Axes = None) -> Tensor:
    """Removes the given axes, which must have size 1, or by default all of that size."""
    if _is_strings(x):
        return x.squeeze(some_axes(axis, x.ndim) if axis is not None else None)
    x = as_tensor(x)
    axes = some_axes(axis, x.ndim)
    if axis is not None and any(is_free(x.shape[i]) for i in axes):
        return reshape(x, [n for i, n in enumerate(x.shape) if i not in axes])
    if axis is not None and any(x.shape[i] != 1 for i in axes):
        raise ValueError(f"squeeze: got shape {tuple(x.shape)}, expected size 1 at axis={axis}.")
    return kernels.reshape(x, tuple(n for i, n in enumerate(x.shape) if i not in axes or n != 1))


@op
def broadcast_to(x: Any, shape: Shape) -> Tensor:
    """`x` repeated along its axes of size 1, and along new leading axes, to fill `shape`."""
    return kernels.broadcast_to(as_tensor(x), sizes(shape))


@op
def concatenate(xs: Sequence[Any], axis: int = 0) -> Tensor:
    """Joins tensors along an axis that they have. Their dtypes are promoted."""
    if not len(xs):
        raise ValueError("Got no tensors to join, expected at least one.")
    tensors = alike(xs)
    axis = one_axis(axis, tensors[0].ndim)
    try:
        return kernels.concatenate(tensors, axis)
    except (RuntimeError, ValueError) as error:
        shapes = [fixed(x.shape) for x in tensors]
        if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) == 1:
            raise
        raise ValueError(
            f"Got shapes {shapes} to join along axis {axis}, expected equal sizes on the others."
        ) from error


@op
def stack(x: Sequence[Any], axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    return concatenate([expand_dims(item, axis) for item in (alike(x) if len(x) else ())], axis)


@op
def append(x1: Any, x2: Any, axis: int | None = None) -> Tensor:
    """`x2` after `x1` along `axis`. Without one, both are flattened."""
    if axis is None:
        return concatenate([ravel(x) for x in alike((x1, x2))])
    return concatenate((x1, x2), axis)


def _with_rank(x: Tensor, rank: int) -> Tensor:
    return kernels.reshape(x, (1,) * (rank - x.ndim) + tuple(x.shape))


@op
def hstack(xs: Sequence[Any]) -> Tensor:
    """Joins tensors along their second axis, or vectors end to end."""
    tensors = [_with_rank(x, 1) for x in alike(xs)]
    return concatenate(tensors, 0 if tensors[0].ndim == 1 else 1)


@op
def vstack(xs: Sequence[Any]) -> Tensor:
    """Joins tensors along their first axis. A vector counts as one row."""
    return concatenate([_with_rank(x, 2) for x in alike(xs)])


@op
def unstack(x: Any, num: int | None = None, axis: int = 0) -> list[Tensor]:
    """The slices along `axis`, each without that axis. `num`, if given, must be their number."""
    x = as_tensor(x)
    axis = one_axis(axis, x.ndim)
    if num not in (None, x.shape[axis]):
        raise checks.refuse("unstack", "num", num, f"the size of the axis, {x.shape[axis]}")
    if not x.shape[axis]:
        return []
    rest = (*x.shape[:axis], *x.shape[axis + 1 :])
    return [kernels.reshape(part, rest) for part in kernels.split(x, [1] * x.shape[axis], axis)]


@op
def split(x: Any, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cuts `axis` into that many equal parts, or at those positions.

    >>> [part.tolist() for part in ops.split([1, 2, 3, 4], [1, 3])]
    [[1], [2, 3], [4]]
    """
    x = as_tensor(x)
    axis = one_axis(axis, x.ndim)
    size, cuts = x.shape[axis], sizes(indices_or_sections)
    if not is_several(indices_or_sections):
        if cuts[0] < 1 or size % cuts[0]:
            raise ValueError(f"split: an axis of size {size} has no {cuts[0]} equal parts.")
        return list(kernels.split(x, [size // cuts[0]] * cuts[0], axis))
    parts = itertools.starmap(slice, itertools.pairwise((None, *cuts, None)))
    return [on_axis(x, axis, part) for part in parts]


def _padded_with(x: Tensor, padding: Sequence[tuple[int, int]], value: Any) -> Tensor:
    if isinstance(value, int | float | np.generic):
        return kernels.pad(x, padding, np.asarray(value).item())
    fill = as_tensor(value, kernels.dtype(x))  # A tensor or a variable, which gets its gradient.
    if math.prod(fill.shape) != 1:
        raise checks.refuse("pad", "constant_values", value, "one number")
    is_inside = kernels.pad(kernels.full(tuple(x.shape), True, "bool"), padding, False)
    return kernels.where(is_inside, kernels.pad(x, padding, 0), kernels.reshape(fill, ()))


@op
@kept_whole("pad")
def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Tensor:
    """Adds borders. `pad_width` is `(before, after)` for each axis, or one pair or int for all.

    `mode` is "constant", "reflect", "symmetric", "edge" or "wrap", as in NumPy. "constant" fills
    with `constant_values`, by default 0.

    >>> ops.pad([1, 2, 3], [(2, 1)], "reflect").tolist()
    [3, 2, 1, 2, 3, 2]
    """
    x = as_tensor(x)
    mode = checks.choice("pad", "mode", mode, ("constant", "reflect", "symmetric", "edge", "wrap"))
    amounts = np.broadcast_to(np.asarray(pad_width, object), (x.ndim, 2))
    padding = [(one_size(a), one_size(b)) for a, b in amounts.tolist()]
    if any(surely(a < 0) or surely(b < 0) for a, b in padding):
        raise checks.refuse("pad", "pad_width", pad_width, "no negative amount")
    if mode == "constant":
        return _padded_with(x, padding, 0 if constant_values is None else constant_values)
    if constant_values is not None:
        raise checks.refuse("pad", "constant_values", constant_values, f"None with mode={mode!r}")
    for axis, pair in enumerate(padding):
        if any(pair):
            sources = np.pad(np.arange(int(x.shape[axis])), (int(pair[0]), int(pair[1])), mode)
            x = on_axis(x, axis, as_tensor(sources))
    return x


@op
def flip(x: Any, axis: Axes = None) -> Tensor:
    """Reverses the order along `axis`, or along every axis."""
    x = as_tensor(x)
    axes = some_axes(axis, x.ndim)
    return kernels.index(x, tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim)))


@op
@kept_whole("roll")
def roll(x: Any, shift: Any, axis: Axes = None) -> Tensor:
    """Shifts by `shift` places along `axis`, and what leaves one end enters at the other.

    Without `axis`, the elements shift as if `x` were flattened.

    >>> ops.roll([1, 2, 3, 4], 1).tolist()
    [4, 1, 2, 3]
    """
    x = as_tensor(x)
    if axis is None:
        return kernels.reshape(roll(ravel(x), shift, 0), tuple(x.shape))
    for steps, given in np.broadcast([*map(int, sizes(shift))], sizes(axis)):
        axis = one_axis(given, x.ndim)
        cut = int(-steps % max(int(x.shape[axis]), 1))
        x = kernels.concatenate(split(x, [cut], axis)[::-1], axis)
    return x


def _copied(x: Tensor, grouped: Sequence[int], wide: Sequence[int], shape: Sequence[int]) -> Tensor:
    # A broadcast alone could leave elements that share memory, which `+=` would trip over.
    x = kernels.broadcast_to(kernels.reshape(x, tuple(grouped)), tuple(wide))
    return kernels.reshape(kernels.copy(x), tuple(shape))


@op
def tile(x: Any, repeats: Any) -> Tensor:
    """Whole copies of `x` side by side. `repeats` goes with the last axes."""
    counts = sizes(repeats)
    if any(surely(count < 0) for count in counts):
        raise checks.refuse("tile", "repeats", counts, "no negative count")
    x = _with_rank(as_tensor(x), len(counts))
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, x.shape, strict=True))
    grouped = [n for size in x.shape for n in (1, size)]
    return _copied(x, grouped, [n for pair in pairs for n in pair], [a * b for a, b in pairs])


@op
def repeat(x: Any, repeats: Any, axis: int | None = None) -> Tensor:
    """Each element along `axis` several times over: one count for all, or a count for each."""
    x, axis = along(as_tensor(x), axis)
    counts, size = sizes(repeats), x.shape[axis]
    if len(counts) not in (1, size) or any(surely(count < 0) for count in counts):
        raise checks.refuse("repeat", "repeats", counts, f"1 or {size} counts, none negative")
    if is_dry_run() and kernels.is_tensor(repeats) and not any(counts):
        counts = (2,)  # For stand-in zeros, since what follows may refuse an empty result.
    if len(counts) != 1:
        return on_axis(x, axis, as_tensor(np.repeat(np.arange(int(size)), [*map(int, counts)])))
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    grouped, wide = (*before, size, 1, *after), (*before, size, counts[0], *after)
    return _copied(x, grouped, wide, (*before, size * counts[0], *after))


def _block_arguments(owner: str, x: Any, block_size: int, data_format: str) -> tuple[Tensor, bool]:
    x = as_tensor(x)
    checks.integer(owner, "block_size", block_size, least=2)
    if x.ndim != 4:
        raise ValueError(f"{owner}: got shape {tuple(x.shape)}, expected a batch of images.")
    return x, resolve_data_format(owner, data_format) == "channels_last"


@op
def depth_to_space(x: Any, block_size: int, data_format: str = "channels_last") -> Tensor:
    """Spreads each pixel's channels over a square of `block_size` pixels a side."""
    x, last = _block_arguments("depth_to_space", x, block_size, data_format)
    n, h, w, c = x.shape if last else (x.shape[0], *x.shape[2:], x.shape[1])
    b, depth = block_size, c // block_size**2
    if c % b**2:
        raise ValueError(f"depth_to_space: got {c} channels, expected a multiple of {b**2}.")
    if last:
        x = transpose(reshape(x, (n, h, w, b, b, depth)), (0, 1, 3, 2, 4, 5))
        return reshape(x, (n, h * b, w * b, depth))
    x = transpose(reshape(x, (n, depth, b, b, h, w)), (0, 1, 4, 2, 5, 3))
    return reshape(x, (n, depth, h * b, w * b))


@op
def space_to_depth(x: Any, block_size: int, data_format: str = "channels_last") -> Tensor:
    """The inverse of `depth_to_space`."""
    x, last = _block_arguments("space_to_depth", x, block_size, data_format)
    n, h, w, c = x.shape if last else (x.shape[0], *x.shape[2:], x.shape[1])
    b = block_size
    if h % b or w % b:
        raise ValueError(f"space_to_depth: got images of {h} by {w}, expected multiples of {b}.")
    h, w = h // b, w // b
    if last:
        x = transpose(reshape(x, (n, h, b, w, b, c)), (0, 1, 3, 2, 4, 5))
        return reshape(x, (n, h, w, c * b * b))
    x = transpose(reshape(x, (n, c, h, b, w, b)), (0, 1, 3, 5, 2, 4))
    return reshape(x, (n, c * b * b, h, w))
