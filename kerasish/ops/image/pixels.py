"""The layout and the dtype that image functions compute in, and colour."""

from collections.abc import Callable
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import dtypes
from kerasish.base.settings import resolve_data_format
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.ops import elementwise, reductions, shaping
from kerasish.ops.windows import from_channels_last, to_channels_last
from kerasish.tensors.convert import as_float, as_tensor


def as_batch(
    owner: str, images: Any, data_format: str | None, rank: int = 2
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """A batch with channels last, and a function that gives a result the caller's layout."""
    x, layout = as_tensor(images), resolve_data_format(owner, data_format)
    if x.ndim not in (rank + 1, rank + 2):
        raise ValueError(
            f"{owner}: got shape {tuple(x.shape)}, expected {rank + 1} axes for one image or "
            f"{rank + 2} for a batch. A grayscale image needs a channel axis too."
        )
    single = x.ndim == rank + 1

    def restore(y: Tensor) -> Tensor:
        y = from_channels_last(y, layout)
        return y[0] if single else y

    return to_channels_last(x[None] if single else x, layout), restore


def as_intensities(x: Tensor) -> Tensor:
    """In floats of at least 32 bits."""
    return kernels.cast(x, dtypes.promote(kernels.dtype(x), "float32"))


def stored_as(x: Tensor, dtype: str) -> Tensor:
    """Intensities back in `dtype`. Integers are rounded and do not wrap around."""
    if dtype not in dtypes.FLOATS:
        x = elementwise.round(x)
    if dtype in dtypes.INTEGERS and dtypes.size_in_bytes(dtype) < 4:
        x = kernels.clip(x, *dtypes.exact_range(dtype))
    return kernels.cast(x, dtype)


@op
def rgb_to_grayscale(images: Any, data_format: str | None = None) -> Tensor:
    """Three channels become one. Integers are rounded down, as in Keras."""
    x, restore = as_batch("rgb_to_grayscale", images, data_format)
    if x.shape[-1] == 1:
        return restore(x)
    if x.shape[-1] != 3:
        raise ValueError(f"rgb_to_grayscale: got {x.shape[-1]} channels, expected 3 or 1.")
    rgb = as_float(x)
    weights = as_tensor([0.2989, 0.587, 0.114], kernels.dtype(rgb))
    return restore(kernels.cast(reductions.sum(rgb * weights, -1, True), kernels.dtype(x)))


def _colours(
    owner: str, images: Any, data_format: str | None
) -> tuple[list[Tensor], Callable[..., Tensor]]:
    """The three channels, and a function that joins three others in the caller's layout."""
    x, restore = as_batch(owner, images, data_format)
    if kernels.dtype(x) not in dtypes.FLOATS or x.shape[-1] != 3:
        raise ValueError(
            f"{owner}: got {x.shape[-1]} channels of {kernels.dtype(x)}, expected 3 of floats."
        )
    return shaping.unstack(x, axis=-1), lambda *planes: restore(shaping.stack(planes, -1))


@op
def rgb_to_hsv(images: Any, data_format: str | None = None) -> Tensor:
    """Hue and saturation from 0 to 1, and the value of the brightest channel."""
    (r, g, b), join = _colours("rgb_to_hsv", images, data_format)
    value = elementwise.maximum(elementwise.maximum(r, g), b)
    chroma = value - elementwise.minimum(elementwise.minimum(r, g), b)
    sixths = elementwise.where(value == g, b - r + 2 * chroma, r - g + 4 * chroma)
    hue = elementwise.divide_no_nan(elementwise.where(value == r, g - b, sixths), 6 * chroma)
    saturation = elementwise.divide_no_nan(chroma, elementwise.where(value > 0, value, 0))
    return join(elementwise.where(hue < 0, hue + 1, hue), saturation, value)


@op
def hsv_to_rgb(images: Any, data_format: str | None = None) -> Tensor:
    """The inverse of `rgb_to_hsv`. The hue wraps around."""
    (hue, saturation, value), join = _colours("hsv_to_rgb", images, data_format)
    # A channel is full within a sixth of a turn of its own hue, and has faded after two.
    sixths_away = (abs((6 * hue - own + 3) % 6 - 3) for own in (0, 2, 4))
    return join(*(value * (1 - saturation * kernels.clip(d - 1, 0, 1)) for d in sixths_away))
