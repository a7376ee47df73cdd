"""The rarer ways to make, cut, join and turn tensors, as NumPy has them."""

import math
import re
from collections.abc import Sequence
from typing import Any, Protocol

from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes
from kerasish.base.errors import WrongTypeError
from kerasish.base.types import DType, Shape, Tensor
from kerasish.base.value_checks import check
from kerasish.graph.dry_run import is_dry_run
from kerasish.graph.op import op
from kerasish.ops import creation, diagonals, elementwise, shaping
from kerasish.ops.arguments import (
    alike,
    checked_ids,
    is_several,
    one_axis,
    one_size,
    sizes,
    some_axes,
    with_axes,
)
from kerasish.tensors.convert import as_float, as_tensor


def empty(shape: Shape, dtype: DType = None) -> Tensor:
    """Zeros, so that results never depend on old memory."""
    return creation.zeros(shape, dtype)


@op
def empty_like(x: Any, dtype: DType = None) -> Tensor:
    """Zeros, as `empty` gives."""
    return creation.zeros_like(x, dtype)


@op
def identity(n: int, dtype: DType = None) -> Tensor:
    """The square matrix with ones on its diagonal."""
    return creation.eye(n, dtype=dtype)


@op
def tri(N: int, M: int | None = None, k: int = 0, dtype: DType = None) -> Tensor:
    """Ones at and below the diagonal `k`."""
    return diagonals.tril(creation.ones((N, N if M is None else M), dtype), k)


@op
def diagflat(x: Any, k: int = 0) -> Tensor:
    """The matrix that has all the elements of `x` as its diagonal `k`."""
    return diagonals.diag(shaping.ravel(x), k)


@op
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    """A row of the powers `N - 1` down to 0 for each element of a vector."""
    x = as_tensor(x)
    if x.ndim != 1:
        raise ValueError(f"vander: got shape {tuple(x.shape)}, expected a vector.")
    count = x.shape[0] if N is None else checks.integer("vander", "N", N, least=0)
    exponents = creation.arange(count) if increasing else creation.arange(count - 1, -1, -1)
    return kernels.cast(elementwise.power(x[:, None], exponents), kernels.dtype(x))


def _floats_of(*ends: Any) -> str:
    return kernels.dtype(as_float(alike(ends)[0]))


@op
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10,
    dtype: DType = None,
    axis: int = 0,
) -> Tensor:
    """`base` to the powers that `linspace` gives."""
    exponents = creation.linspace(start, stop, num, endpoint, dtype="float64", axis=axis)
    return as_tensor(elementwise.power(base, exponents), dtype or _floats_of(start, stop))


@op
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: DType = None, axis: int = 0
) -> Tensor:
    """`num` values from `start` to `stop`, each the same multiple of the one before."""
    first, last = as_tensor(start, "float64"), as_tensor(stop, "float64")
    ratio = elementwise.divide(last, first)
    if not is_dry_run():
        fits = (ratio > 0) & elementwise.isfinite(ratio)
        check(fits, "geomspace: expected a start and a stop of one sign, and neither to be 0.")
    shares = creation.linspace(creation.zeros_like(ratio), 1, num, endpoint)
    values = elementwise.where(shares == 1, last, first * ratio**shares)
    dtype = dtypes.standardize_dtype(dtype or _floats_of(start, stop))
    if dtype in dtypes.INTEGERS:  # So that 99.99999999999999 is not cut to 99.
        values = values * (1 + 1e-14)
    return kernels.cast(shaping.moveaxis(values, 0, axis), dtype)


@op
def array_split(x: Any, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """`split`, except that the first parts may be one longer than the others."""
    x, cuts = as_tensor(x), indices_or_sections
    if not is_several(cuts):
        count = checks.integer("array_split", "indices_or_sections", one_size(cuts))
        size = x.shape[one_axis(axis, x.ndim)]
        cuts = [i * (size // count) + min(i, size % count) for i in range(1, count)]
    return shaping.split(x, cuts, axis)


class _SplitOp(Protocol):
    def __call__(self, x: Any, indices_or_sections: int | Sequence[int]) -> list[Tensor]: ...


def _splitting(name: str, axis: int, least_axes: int) -> _SplitOp:
    def split(x: Any, indices_or_sections: int | Sequence[int]) -> list[Tensor]:
        x = with_axes(name, x, least_axes)
        return shaping.split(x, indices_or_sections, min(axis, x.ndim - 1))

    return elementwise.named_op(split, name, f"`split` along axis {axis}.")


vsplit, hsplit = _splitting("vsplit", 0, 2), _splitting("hsplit", 1, 1)
dsplit = _splitting("dsplit", 2, 3)


@op
def column_stack(xs: Sequence[Any]) -> Tensor:
    """Joins along axis 1. A vector is a column."""
    tensors = map(as_tensor, xs)
    return shaping.concatenate([x if x.ndim > 1 else x.reshape((-1, 1)) for x in tensors], 1)


@op
def dstack(xs: Sequence[Any]) -> Tensor:
    """Joins along axis 2. A vector is a row, and a matrix a plane."""
    planes = (shaping.vstack([x]) for x in xs)
    return shaping.concatenate([x if x.ndim > 2 else x[..., None] for x in planes], 2)


@op
def fliplr(x: Any) -> Tensor:
    """`flip` along axis 1."""
    return shaping.flip(x, 1)


@op
def flipud(x: Any) -> Tensor:
    """`flip` along axis 0."""
    return shaping.flip(x, 0)


@op
def rot90(array: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """Makes `k` quarter turns, from the first of `axes` towards the second."""
    x = with_axes("rot90", array, 2)
    if len(plane := some_axes(axes, x.ndim)) != 2:
        raise checks.refuse("rot90", "axes", axes, "two axes")
    for _ in range(int(one_size(k)) % 4):
        x = shaping.swapaxes(shaping.flip(x, plane[1]), *plane)
    return x


@op
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Tensor:
    """For each element, the choice of the first condition that holds, or else `default`.

    >>> ops.select([[True, False, False], [True, True, False]], [1, 2], default=9).tolist()
    [1, 2, 9]
    """
    are_lists = all(isinstance(items, list | tuple) and items for items in (condlist, choicelist))
    if not are_lists or len(condlist) != len(choicelist):
        raise WrongTypeError("select: expected lists of as many conditions as choices.")
    chosen, *choices = alike((default, *choicelist))
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        chosen = elementwise.where(condition, choice, chosen)
    return chosen


@op
def unravel_index(indices: Any, shape: Shape) -> tuple[Tensor, ...]:
    """For indices into a flattened tensor of `shape`, the coordinates along each axis."""
    given, lengths = as_tensor(indices), sizes(shape)
    rest, coordinates = checked_ids(given, math.prod(lengths), "unravel_index", "index", ""), []
    for length in reversed(lengths):
        coordinates.append(as_tensor(rest % length, kernels.dtype(given)))
        rest = rest // length
    return tuple(coordinates[::-1])


def _groups(pattern: str, side: str) -> list[list[str]]:
    """The names that make up each axis."""
    items = re.findall(r"\([\w\s]*\)|\w+|\S", side)
    if not all(re.fullmatch(r"\(.*\)|\w+", item, re.DOTALL) for item in items):
        raise checks.refuse("rearrange", "pattern", pattern, "names, and names in parentheses")
    return [[name for name in re.findall(r"\w+", item) if name != "1"] for item in items]


@op
def rearrange(tensor: Any, pattern: str, **axes_lengths: int) -> Tensor:
    """Splits, reorders and merges axes by name, as in `"b (h w) c -> b c h w"` with `h=2`.

    >>> tuple(ops.rearrange(np.ones((1, 6, 4)), "b (h w) c -> b c h w", h=2).shape)
    (1, 4, 2, 3)
    """
    x, (left, _, right) = as_tensor(tensor), pattern.partition("->")
    before, after = _groups(pattern, left), _groups(pattern, right)
    names, wanted = ([name for group in side for name in group] for side in (before, after))
    if len(before) != x.ndim or sorted(wanted) != sorted(names) or len({*names}) < len(names):
        expected = f"{x.ndim} axes before the '->', and each name once on each side"
        raise checks.refuse("rearrange", "pattern", pattern, expected)
    if unknown := axes_lengths.keys() - names:
        raise checks.unknown_argument("rearrange", min(unknown), names)
    lengths = dict(axes_lengths)
    for group, size in zip(before, x.shape, strict=True):
        missing = [name for name in group if name not in lengths]
        known = math.prod(lengths.get(name, 1) for name in group)
        if len(missing) > 1 or (size % known if missing else size != known):
            raise ValueError(
                f"rearrange: got an axis of size {size} as {group} with {axes_lengths}, which "
                f"make {known}. Give lengths that fit it for all of those names, or all but one."
            )
        lengths |= dict.fromkeys(missing, size // known)
    x = kernels.reshape(x, tuple(lengths[name] for name in names))
    x = kernels.transpose(x, tuple(map(names.index, wanted)))
    return kernels.reshape(x, tuple(math.prod(lengths[name] for name in group) for group in after))
