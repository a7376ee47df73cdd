"""Projective transforms of images."""

import itertools
from collections.abc import Callable
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.sizes import may_broadcast
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.ops import creation, elementwise, shaping
from kerasish.ops.image.pixels import as_batch, as_intensities, stored_as
from kerasish.tensors.convert import as_tensor


def _folded(index: Tensor, period: int, turn: int) -> Tensor:
    index = index % period
    return elementwise.minimum(index, turn - index)


# From any index and the size of its axis, the pixel to read. "constant" reads an added border.
_FILLS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "constant": lambda i, size: kernels.clip(i, -1, size) + 1,
    "nearest": lambda i, size: kernels.clip(i, 0, size - 1),
    "wrap": lambda i, size: i % size,
    "reflect": lambda i, size: _folded(i, 2 * size, 2 * size - 1),
    "mirror": lambda i, size: _folded(i, max(2 * size - 2, 1), 2 * size - 2),
}
FILL_MODES = tuple(_FILLS)
INTERPOLATIONS = ("nearest", "bilinear")
_FAR = 2.0**24


def _sources(transform: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """For each pixel of each result, the row and the column that it is read from."""
    dtype = kernels.dtype(transform)
    x, y = creation.arange(width, dtype=dtype), creation.arange(height, dtype=dtype)[:, None]
    a0, a1, a2, b0, b1, b2, c0, c1 = shaping.unstack(transform[:, None, None], axis=-1)
    depth = c0 * x + c1 * y + 1
    depth = elementwise.where(depth == 0, 1 / _FAR, depth)  # The horizon is far outside.
    rows, columns = (b0 * x + b1 * y + b2) / depth, (a0 * x + a1 * y + a2) / depth
    return kernels.clip(rows, -_FAR, _FAR), kernels.clip(columns, -_FAR, _FAR)


def _taps(place: Tensor, size: int, fill_mode: str, linear: bool) -> list[tuple[Tensor, Any]]:
    """The indices to read along one axis, each with its weight."""
    below = elementwise.floor(place if linear else place + 0.5)
    index, fill = kernels.cast(below, "int64"), _FILLS[fill_mode]
    if not linear:
        return [(fill(index, size), None)]
    share = (place - below)[..., None]
    return [(fill(index, size), 1 - share), (fill(index + 1, size), share)]


@op
def affine_transform(
    images: Any,
    transform: Any,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: float = 0,
    data_format: str | None = None,
) -> Tensor:
    """Reads pixel `(x, y)` from `(a0 x + a1 y + a2, b0 x + b1 y + b2) / (c0 x + c1 y + 1)`.

    Args:
        transform: `[a0, a1, a2, b0, b1, b2, c0, c1]`, or such a row for each image.
        interpolation: "nearest" or "bilinear".
        fill_mode: What lies left of a row `abcd`: `fill_value` for "constant", `aaaa` for
            "nearest", `abcd` for "wrap", `dcba` for "reflect" and `dcb` for "mirror".
    """
    owner = "affine_transform"
    linear = checks.choice(owner, "interpolation", interpolation, INTERPOLATIONS) == "bilinear"
    fill_mode = checks.choice(owner, "fill_mode", fill_mode, FILL_MODES)
    x, restore = as_batch(owner, images, data_format)
    dtype, (count, height, width, channels) = kernels.dtype(x), x.shape
    transform = as_intensities(as_tensor(transform))
    rows = transform.shape[0] if transform.ndim == 2 else 1
    if transform.shape[transform.ndim == 2 :] != (8,) or not may_broadcast(rows, count):
        raise ValueError(
            f"{owner}: got a transform of shape {tuple(transform.shape)} for {count} images, "
            f"expected (8,) or ({count}, 8)."
        )
    if linear:
        x = as_intensities(x)
    if fill_mode == "constant":
        x = kernels.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], fill_value)
    pixels = kernels.reshape(x, (count * x.shape[1] * x.shape[2], channels))
    first_rows = creation.arange(count, dtype="int64")[:, None, None] * x.shape[1]
    rows, columns = _sources(shaping.reshape(transform, (-1, 8)), height, width)
    taps = _taps(rows, height, fill_mode, linear), _taps(columns, width, fill_mode, linear)
    total: Tensor = 0
    for (row, row_weight), (column, column_weight) in itertools.product(*taps):
        read = kernels.take_rows(pixels, (first_rows + row) * x.shape[2] + column)
        if not linear:
            return restore(read)
        total = total + read * (row_weight * column_weight)
    return restore(stored_as(total, dtype))
