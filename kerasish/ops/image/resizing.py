"""Resizing, as TensorFlow defines it: pixels are squares, and each axis is resampled on its own."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.graph.tracing import kept_whole
from kerasish.ops import creation, elementwise, products, reductions, shaping
from kerasish.ops.arguments import on_axis, sizes, some_axes
from kerasish.ops.image.pixels import as_batch, as_intensities, stored_as
from kerasish.tensors.convert import as_tensor


def _keys_cubic(d: Any, sinc: Any) -> Any:
    near, far = (1.5 * d - 2.5) * d**2 + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2
    return near * (d < 1) + far * ((d >= 1) & (d < 2))


# The weight of a pixel by its distance from the point that is sampled, for arrays and tensors.
_FILTERS: dict[str, Callable[[Any, Any], Any]] = {
    "bilinear": lambda d, sinc: (1 - d) * (d < 1),
    "bicubic": _keys_cubic,
    "lanczos3": lambda d, sinc: sinc(d) * sinc(d / 3) * (d < 3),
    "lanczos5": lambda d, sinc: sinc(d) * sinc(d / 5) * (d < 5),
}
_METHODS = {name: name for name in _FILTERS} | dict.fromkeys(("cubic", "tricubic"), "bicubic")
_METHODS |= dict.fromkeys(("linear", "trilinear", "triangle"), "bilinear")
INTERPOLATIONS = ("nearest", *_FILTERS, "area")


@lru_cache(16)
def _weights(old: int, new: int, interpolation: str, antialias: bool) -> np.ndarray:
    """A `(new, old)` matrix whose rows sum to 1."""
    scale = old / new
    distances = np.abs((np.arange(new)[:, None] + 0.5) * scale - (np.arange(old) + 0.5))
    if interpolation == "area":  # How much of each old pixel the new one covers.
        weights = np.clip((scale + 1) / 2 - distances, 0, min(scale, 1))
    else:
        weights = _FILTERS[interpolation](distances / (max(scale, 1) if antialias else 1), np.sinc)
    return weights / weights.sum(1, keepdims=True)


def _resampled(x: Tensor, axis: int, new: int, interpolation: str, antialias: bool) -> Tensor:
    old, new = int(x.shape[axis]), int(new)
    if old == new:
        return x
    if interpolation == "nearest":
        return on_axis(x, axis, as_tensor((2 * np.arange(new) + 1) * old // (2 * new)))
    weights = as_tensor(_weights(old, new, interpolation, antialias), kernels.dtype(x))
    return kernels.einsum("nh,bhwc->bnwc" if axis == 1 else "nw,bhwc->bhnc", weights, x)


def _sizes_in_proportion(x: Tensor, height: int, width: int) -> tuple[int, int]:
    """The height that suits the width of `x`, and the width that suits its height."""
    return x.shape[2] * height // width, x.shape[1] * width // height


def _cropped_to_ratio(x: Tensor, height: int, width: int) -> Tensor:
    for axis, wanted in enumerate(_sizes_in_proportion(x, height, width), 1):
        kept = max(min(wanted, x.shape[axis]), 1)
        start = (x.shape[axis] - kept) // 2
        x = on_axis(x, axis, slice(start, start + kept))
    return x


def _padded_to_ratio(x: Tensor, height: int, width: int, value: float) -> Tensor:
    axes = zip(_sizes_in_proportion(x, height, width), x.shape[1:3], strict=True)
    rows, columns = (max(wanted - size, 0) // 2 for wanted, size in axes)
    return kernels.pad(x, [(0, 0), (rows, rows), (columns, columns), (0, 0)], value)


@op
@kept_whole("resize")
def resize(
    images: Any,
    size: Any,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Tensor:
    """Resamples images to another height and width. The dtype stays.

    Args:
        images: One image of three axes, or a batch of four.
        size: The new `(height, width)`.
        interpolation: "nearest", "bilinear", "bicubic", "lanczos3", "lanczos5" or "area".
        antialias: Whether to widen the filter when shrinking, so that every pixel counts.
        crop_to_aspect_ratio: Whether to cut the edges off first, instead of distorting.
        pad_to_aspect_ratio: Whether to add borders first, instead of distorting.
        fill_mode: Only "constant" is offered.
        fill_value: The value of the added borders.
        data_format: "channels_last" or "channels_first". By default `config.image_data_format()`.

    >>> tuple(ops.image.resize(np.ones((2, 8, 8, 3)), (4, 6)).shape)
    (2, 4, 6, 3)
    """
    interpolation = checks.choice("resize", "interpolation", interpolation, INTERPOLATIONS)
    checks.choice("resize", "fill_mode", fill_mode, ("constant",))
    if crop_to_aspect_ratio and pad_to_aspect_ratio:
        raise ValueError("resize: got crop_to_aspect_ratio and pad_to_aspect_ratio. Choose one.")
    if len(sizes(size)) != 2 or min(sizes(size)) < 1:
        raise checks.refuse("resize", "size", size, "a positive (height, width)")
    height, width = sizes(size)
    x, restore = as_batch("resize", images, data_format)
    if 0 in x.shape[1:3]:
        raise ValueError(f"resize: got images of {x.shape[1]} by {x.shape[2]}, with no pixels.")
    dtype = kernels.dtype(x)
    if crop_to_aspect_ratio:
        x = _cropped_to_ratio(x, height, width)
    elif pad_to_aspect_ratio:
        x = _padded_to_ratio(x, height, width, fill_value)
    if interpolation != "nearest":
        x = as_intensities(x)
    if interpolation == "bilinear" and not antialias and tuple(x.shape[1:3]) != (height, width):
        fused = kernels.resized_linearly(x, height, width)
        x = x if fused is None else fused
    for axis, new in (1, height), (2, width):
        x = _resampled(x, axis, new, interpolation, bool(antialias))
    return restore(x if interpolation == "nearest" else stored_as(x, dtype))


@op
def scale_and_translate(
    images: Any,
    output_shape: Any,
    scale: Any,
    translation: Any,
    spatial_dims: Any,
    method: str,
    antialias: bool = True,
) -> Tensor:
    """Moves the point `p` to `p * scale + translation` along `spatial_dims`. Outside lie zeros.

    `method` is "linear", "cubic", "lanczos3" or "lanczos5". `scale` and `translation` have a number
    for each of those axes, and get gradients.
    """
    owner, x = "scale_and_translate", as_tensor(images)
    kept = dict(enumerate(x.shape))  # For None, as `ops.shape` of a symbolic tensor has it.
    shape = sizes([kept.get(i) if n is None else n for i, n in enumerate(output_shape)])
    weigh = _FILTERS[_METHODS[checks.choice(owner, "method", method, _METHODS)]]
    axes, y = some_axes(spatial_dims, x.ndim), as_intensities(x)
    scale, translation = (as_tensor(t, "float64") for t in (scale, translation))
    if not tuple(scale.shape) == tuple(translation.shape) == (len(axes),):
        raise ValueError(f"{owner}: expected a scale and a translation for each of {axes}.")
    if len(shape) != x.ndim or any(n != shape[i] for i, n in enumerate(x.shape) if i not in axes):
        expected = f"that of the images, {tuple(x.shape)}, but for the axes {axes}"
        raise checks.refuse(owner, "output_shape", shape, expected)
    for i, axis in enumerate(axes):
        old, new = (creation.arange(s[axis], dtype="float64") + 0.5 for s in (x.shape, shape))
        sources = (new - translation[i]) / scale[i]
        width = elementwise.maximum(1 / scale[i], 1) if antialias else 1
        weights = weigh(abs(sources - old[:, None]) / width, partial(kernels.special, "sinc"))
        weights = elementwise.divide_no_nan(weights, reductions.sum(weights, 0))
        weights = elementwise.where((sources >= 0) & (sources <= x.shape[axis]), weights, 0)
        y = products.tensordot(y, kernels.cast(weights, kernels.dtype(y)), (axis, 0))
        y = shaping.moveaxis(y, -1, axis)
    if kernels.dtype(x) not in dtypes.FLOATS:  # A filter overshoots at an edge.
        y = elementwise.clip(y, reductions.min(x), reductions.max(x))
    return stored_as(y, kernels.dtype(x))
