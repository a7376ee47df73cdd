"""Changes to one image. Angles are in degrees, and the default axes are channels first."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.base import checks, dtypes
from kerasish.base.extras import require
from kerasish.base.settings import image_data_format, resolve_data_format
from kerasish.utils.images import central_box, height_and_width

FILL_MODES = ("nearest", "constant", "reflect", "wrap", "mirror")


def bounds(owner: object, name: str, value: Any) -> list[float]:
    if np.shape(value) != (2,) or not all(isinstance(item, Real) for item in value):
        raise checks.refuse(owner, name, value, "two numbers, as in (0.8, 1.2)")
    return list(value)


def draw_zooms(zoom_range: Sequence[float]) -> tuple[float, float]:
    low, high = zoom_range
    return (
        (1, 1) if low == high == 1 else (np.random.uniform(low, high), np.random.uniform(low, high))
    )


def apply_affine_transform(
    x: np.ndarray,
    theta: float = 0,
    tx: float = 0,
    ty: float = 0,
    shear: float = 0,
    zx: float = 1,
    zy: float = 1,
    row_axis: int = 1,
    col_axis: int = 2,
    channel_axis: int = 0,
    fill_mode: str = "nearest",
    cval: float = 0.0,
    order: int = 1,
) -> np.ndarray:
    """Rotates, shifts, shears and zooms an image about its centre.

    Args:
        x: An image of three axes.
        theta: The angle of rotation, in degrees.
        tx, ty: How many pixels the picture moves left and up.
        shear: The angle of shear, in degrees.
        zx, zy: The zoom along the width and the height. Below 1 enlarges.
        row_axis, col_axis, channel_axis: Which axis of `x` is which. The defaults have the channels
            first.
        fill_mode: What lies beyond the edges: "nearest", "reflect", "wrap", or "constant" `cval`.
        cval: The value beyond the edges when `fill_mode` is "constant".
        order: Of the interpolation: 0 for the nearest pixel, 1 for linear, up to 5.
    """
    owner, axes = "apply_affine_transform", (channel_axis, col_axis, row_axis)
    if np.ndim(x) != 3 or sorted(axes) != [0, 1, 2]:
        raise ValueError(
            f"{owner}: got shape {np.shape(x)} with the row, column and channel axes {axes[::-1]}, "
            "expected one image of three axes, numbered 0, 1 and 2."
        )
    fill_mode = checks.choice(owner, "fill_mode", fill_mode, FILL_MODES)
    if (theta, tx, ty, shear, zx, zy) == (0, 0, 0, 0, 1, 1):
        return x
    ndimage = require("scipy.ndimage", "images", "Rotating, shifting or zooming an image")
    turn, slant = np.radians([theta, shear])
    # From a point (x, y) of the result to the point of the source that it shows.
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    matrix = rotation @ [[zx, -np.sin(slant) * zy], [0, np.cos(slant) * zy]]
    x = np.asarray(x)
    planes = x.transpose(axes).astype("float32" if x.dtype == "float16" else x.dtype, copy=False)
    centre = (np.array(planes.shape[1:]) - 1) / 2
    offset = centre - matrix @ centre + rotation @ [tx, ty]
    result = np.empty(x.shape, planes.dtype)
    for plane, output in zip(planes, result.transpose(axes), strict=True):
        ndimage.affine_transform(
            plane, matrix, offset, output=output, order=order, mode=fill_mode, cval=cval
        )
    return result.astype(x.dtype, copy=False)  # SciPy has no float16.


def apply_channel_shift(x: np.ndarray, intensity: float, channel_axis: int = 0) -> np.ndarray:
    """Adds `intensity` to every channel, wherever that axis is, within the image's own range."""
    return np.clip(x + float(intensity), x.min(), x.max())


def brighten(x: np.ndarray, factor: float, scale: bool, channel_axis: int) -> np.ndarray:
    """`apply_brightness_shift`, for channels on any axis."""
    x = np.moveaxis(np.asarray(x, dtypes.floatx()), channel_axis, -1)
    low, high = x.min(), x.max()
    is_stretched = scale or low < 0 or high > 255
    factors = np.full(x.shape[-1], factor, x.dtype)
    if len(factors) == 4:
        factors[3] = 1  # Transparency.
    if not is_stretched and high <= 1:  # Whole levels would leave nothing of such an image.
        x = np.clip(x * factors, 0, 1)
    else:
        levels = (x - low) / (high - low or 1) * 255 if is_stretched else x
        x = np.floor(np.floor(levels) * factors).clip(0, 255)
        if is_stretched and not scale:
            x = x / 255 * (high - low) + low
    return np.moveaxis(x, -1, channel_axis)


def apply_brightness_shift(x: np.ndarray, brightness: float, scale: bool = True) -> np.ndarray:
    """Multiplies the levels by `brightness`. `scale` first stretches them over 0 to 255."""
    return brighten(x, brightness, scale, 0 if image_data_format() == "channels_first" else -1)


def random_brightness(
    x: np.ndarray, brightness_range: Sequence[float], scale: bool = True
) -> np.ndarray:
    """`apply_brightness_shift` by a factor that is drawn evenly from `brightness_range`."""
    low, high = bounds("random_brightness", "brightness_range", brightness_range)
    return apply_brightness_shift(x, np.random.uniform(low, high), scale)


def random_channel_shift(
    x: np.ndarray, intensity_range: float, channel_axis: int = 0
) -> np.ndarray:
    """Adds one number of up to `intensity_range` either way, within the image's own range."""
    return apply_channel_shift(x, np.random.uniform(-intensity_range, intensity_range))


def random_rotation(
    x: np.ndarray, rg: float, row_axis: int = 1, col_axis: int = 2, channel_axis: int = 0,
    fill_mode: str = "nearest", cval: float = 0.0, interpolation_order: int = 1,
) -> np.ndarray:  # fmt: skip
    """Rotates by up to `rg` degrees either way."""
    rest = row_axis, col_axis, channel_axis, fill_mode, cval, interpolation_order
    return apply_affine_transform(x, np.random.uniform(-rg, rg), 0, 0, 0, 1, 1, *rest)


def random_shift(
    x: np.ndarray, wrg: float, hrg: float, row_axis: int = 1, col_axis: int = 2,
    channel_axis: int = 0, fill_mode: str = "nearest", cval: float = 0.0,
    interpolation_order: int = 1,
) -> np.ndarray:  # fmt: skip
    """Shifts by up to the fraction `wrg` of the width, and `hrg` of the height."""
    rest = row_axis, col_axis, channel_axis, fill_mode, cval, interpolation_order
    tx = np.random.uniform(-wrg, wrg) * x.shape[col_axis]
    ty = np.random.uniform(-hrg, hrg) * x.shape[row_axis]
    return apply_affine_transform(x, 0, tx, ty, 0, 1, 1, *rest)


def random_shear(
    x: np.ndarray, intensity: float, row_axis: int = 1, col_axis: int = 2, channel_axis: int = 0,
    fill_mode: str = "nearest", cval: float = 0.0, interpolation_order: int = 1,
) -> np.ndarray:  # fmt: skip
    """Shears by up to `intensity` degrees either way."""
    rest = row_axis, col_axis, channel_axis, fill_mode, cval, interpolation_order
    return apply_affine_transform(x, 0, 0, 0, np.random.uniform(-intensity, intensity), 1, 1, *rest)


def random_zoom(
    x: np.ndarray, zoom_range: Sequence[float], row_axis: int = 1, col_axis: int = 2,
    channel_axis: int = 0, fill_mode: str = "nearest", cval: float = 0.0,
    interpolation_order: int = 1,
) -> np.ndarray:  # fmt: skip
    """Zooms the width and the height, each by its own factor within `zoom_range`."""
    rest = row_axis, col_axis, channel_axis, fill_mode, cval, interpolation_order
    zx, zy = draw_zooms(bounds("random_zoom", "zoom_range", zoom_range))
    return apply_affine_transform(x, 0, 0, 0, 0, zx, zy, *rest)


def smart_resize(
    x: Any, size: Sequence[int], interpolation: str = "bilinear", data_format: str = "channels_last"
) -> Any:
    """Resizes an image or a batch without stretching it, by cropping the middle first."""
    size = height_and_width("smart_resize", "size", size)
    data_format = resolve_data_format("smart_resize", data_format)
    images = ops.convert_to_tensor(x)
    if images.ndim not in (3, 4):
        raise ValueError(
            f"smart_resize: got shape {tuple(images.shape)}, expected an image of three axes, "
            "or a batch of them."
        )
    channels = (slice(None),) * (data_format == "channels_last")
    height, width = images.shape[-3:-1] if channels else images.shape[-2:]
    left, top, right, bottom = central_box(height, width, size)
    middle = images[..., slice(top, bottom), slice(left, right), *channels]
    resized = ops.image.resize(middle, size, interpolation, data_format=data_format)
    return ops.convert_to_numpy(resized) if isinstance(x, np.ndarray) else resized
