"""Images read at other places than their pixels."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.seeds import Seed
from kerasish.base.sizes import may_broadcast
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.graph.tracing import draw
from kerasish.ops import creation, elementwise, linalg, shaping
from kerasish.ops.arguments import spread
from kerasish.ops.image.filters import gaussian_blur
from kerasish.ops.image.pixels import as_batch, as_intensities, stored_as
from kerasish.tensors.convert import as_array, as_tensor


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


def _sampled(
    x: Tensor, places: Sequence[Tensor], linear: bool, fill_mode: str, fill_value: float
) -> Tensor:
    """A channels-last batch at a coordinate for each spatial axis. Those have a batch axis too."""
    dtype, (count, *spatial, channels) = kernels.dtype(x), x.shape
    if linear:
        x = as_intensities(x)
    if linear and len(spatial) == 2 and places[0].ndim == 3:
        rows, columns = places
        fills = fill_mode != "constant" or (isinstance(fill_value, int | float) and not fill_value)
        if fills and (fused := kernels.sampled_linearly(x, rows, columns, fill_mode)) is not None:
            return stored_as(fused, dtype)
    if fill_mode == "constant":
        x = kernels.pad(x, [(0, 0), *[(1, 1)] * len(spatial), (0, 0)], fill_value)
    pixels = kernels.reshape(x, (math.prod(x.shape[:-1]), channels))
    images = spread(creation.arange(count, dtype="int64"), [0], places[0].ndim)
    taps = [_taps(*axis, fill_mode, linear) for axis in zip(places, spatial, strict=True)]
    total: Tensor = 0
    for corner in itertools.product(*taps):
        ids = images
        for (index, _), size in zip(corner, x.shape[1:-1], strict=True):
            ids = ids * size + index
        read = kernels.take_rows(pixels, ids)
        if not linear:
            return read
        total = total + read * math.prod([weight for _, weight in corner[1:]], start=corner[0][1])
    return stored_as(total, dtype)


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
        images: One image of three axes, or a batch of four.
        transform: `[a0, a1, a2, b0, b1, b2, c0, c1]`, or such a row for each image.
        interpolation: "nearest" or "bilinear".
        fill_mode: What lies left of a row `abcd`: `fill_value` for "constant", `aaaa` for
            "nearest", `abcd` for "wrap", `dcba` for "reflect" and `dcb` for "mirror".
        fill_value: What lies outside an image when `fill_mode` is "constant".
        data_format: "channels_last" or "channels_first". By default `config.image_data_format()`.

    >>> row = np.array([1.0, 2.0, 3.0]).reshape(1, 3, 1)
    >>> ops.image.affine_transform(row, [1, 0, 1, 0, 1, 0, 0, 0])[0, :, 0].tolist()
    [2.0, 3.0, 0.0]
    """
    owner = "affine_transform"
    linear = checks.choice(owner, "interpolation", interpolation, INTERPOLATIONS) == "bilinear"
    fill_mode = checks.choice(owner, "fill_mode", fill_mode, FILL_MODES)
    x, restore = as_batch(owner, images, data_format)
    count, height, width, _ = x.shape
    transform = as_intensities(as_tensor(transform))
    rows = transform.shape[0] if transform.ndim == 2 else 1
    if transform.shape[transform.ndim == 2 :] != (8,) or not may_broadcast(rows, count):
        raise ValueError(
            f"{owner}: got a transform of shape {tuple(transform.shape)} for {count} images, "
            f"expected (8,) or ({count}, 8)."
        )
    places = _sources(shaping.reshape(transform, (-1, 8)), height, width)
    return restore(_sampled(x, places, linear, fill_mode, fill_value))


def homography(start_points: Any, end_points: Any) -> Tensor:
    """As float64, the `affine_transform` that reads each end point from its start point."""
    start, end = as_tensor(start_points, "float64"), as_tensor(end_points, "float64")
    if start.shape != end.shape or start.ndim > 3 or tuple(start.shape[-2:]) != (4, 2):
        raise ValueError(
            f"perspective_transform: got points of shapes {tuple(start.shape)} and "
            f"{tuple(end.shape)}, expected both (4, 2) or both (batch, 4, 2)."
        )
    # Each coordinate of a start point gives one linear equation for the transform's 8 numbers.
    own = shaping.concatenate([end, creation.ones_like(end[..., :1])], -1)
    u, v, unused = start[..., :1], start[..., 1:], creation.zeros_like(own)
    rows = [own, unused, -u * end], [unused, own, -v * end]
    equations = shaping.concatenate([shaping.concatenate(parts, -1) for parts in rows], -2)
    return linalg.solve(equations, shaping.concatenate([u, v], -2))[..., 0]


@op
def perspective_transform(
    images: Any,
    start_points: Any,
    end_points: Any,
    interpolation: str = "bilinear",
    fill_value: float = 0,
    data_format: str | None = None,
) -> Tensor:
    """Moves four `(x, y)` points to four others, and all else so that lines stay straight.

    The points have the shape `(4, 2)`, or `(batch, 4, 2)`.
    """
    transform = homography(start_points, end_points)
    transform = kernels.cast(transform, kernels.dtype(as_intensities(as_tensor(start_points))))
    return affine_transform(images, transform, interpolation, "constant", fill_value, data_format)


@op
def map_coordinates(
    inputs: Any, coordinates: Any, order: int, fill_mode: str = "constant", fill_value: float = 0
) -> Tensor:
    """`inputs` between its elements. `coordinates[i]` has the places along axis `i`.

    `order` is 0 for the nearest element or 1 to interpolate. For the rest, see `affine_transform`.

    >>> ops.image.map_coordinates([0.0, 10.0, 20.0], [[0.5, 1.25]], order=1).tolist()
    [5.0, 12.5]
    """
    owner, x, places = "map_coordinates", as_tensor(inputs), as_intensities(as_tensor(coordinates))
    linear = bool(checks.choice(owner, "order", order, (0, 1)))
    fill_mode = checks.choice(owner, "fill_mode", fill_mode, FILL_MODES)
    if places.ndim < 2 or places.shape[0] != x.ndim:
        raise ValueError(
            f"{owner}: got coordinates of shape {tuple(places.shape)}, expected ({x.ndim}, ...) "
            f"for inputs of shape {tuple(x.shape)}."
        )
    places = shaping.unstack(kernels.clip(places, -_FAR, _FAR)[:, None])
    return _sampled(x[None, ..., None], places, linear, fill_mode, fill_value)[0, ..., 0]


@op
def elastic_transform(
    images: Any,
    alpha: Any = 20.0,
    sigma: Any = 5.0,
    interpolation: str = "bilinear",
    fill_mode: str = "reflect",
    fill_value: float = 0.0,
    seed: Seed = None,
    data_format: str | None = None,
) -> Tensor:
    """Shifts each pixel by smooth noise, which `alpha` makes stronger and `sigma` smoother."""
    owner = "elastic_transform"
    linear = checks.choice(owner, "interpolation", interpolation, INTERPOLATIONS) == "bilinear"
    fill_mode = checks.choice(owner, "fill_mode", fill_mode, FILL_MODES)
    sigma = checks.number(owner, "sigma", as_array(sigma).item())
    x, restore = as_batch(owner, images, data_format)
    noise = draw("random_normal", (*x.shape[:3], 2), "float32", seed=seed) * sigma
    shifts = gaussian_blur(noise, int(6 * sigma) | 1, sigma, "channels_last")
    down, right = shaping.unstack(elementwise.multiply(shifts, alpha), axis=-1)
    rows, columns = (creation.arange(n, dtype="float32") for n in x.shape[1:3])
    places = rows[:, None] + down, columns + right
    return restore(_sampled(x, places, linear, fill_mode, fill_value))
