"""Image files and Pillow's images, to arrays and back."""

import io
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from typing import IO, Any

import numpy as np

from kerasish import ops
from kerasish.base import checks, dtypes, fast_paths, paths
from kerasish.base.atomic import write_bytes
from kerasish.base.errors import FileError, warn
from kerasish.base.extras import require
from kerasish.base.settings import resolve_data_format
from kerasish.base.types import DType, PathLike
from kerasish.tensors.convert import as_array

_DEEP_MODES = "I;16", "I", "F"
# For each color mode, the modes of Pillow that are left as they are. Others become the first.
COLOR_MODES = {"grayscale": ("L", *_DEEP_MODES), "rgb": ("RGB",), "rgba": ("RGBA",)}
INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "hamming", "box", "lanczos")


def _pillow() -> Any:
    return require("PIL.Image", "images", "Reading and writing images")


def height_and_width(owner: object, name: str, size: Any) -> tuple[int, ...]:
    """Scripts often pass an input's whole shape, so a third size is let through."""
    has_channels = np.shape(size) == (3,)
    return checks.integers(owner, name, size[:2] if has_channels else size, 2)


def central_box(height: int, width: int, size: Sequence[int]) -> tuple[int, int, int, int]:
    """Left, top, right and bottom of the largest central part with the proportions of `size`."""
    rows = max(min(height, width * size[0] // size[1]), 1)
    columns = max(min(width, height * size[1] // size[0]), 1)
    top, left = (height - rows) // 2, (width - columns) // 2
    return left, top, left + columns, top + rows


def _name(path: object) -> str:
    return repr(paths.shown(path)) if paths.is_path(path) else "The open file"


def _decode(path: Any, content: bytes | None = None) -> Any:
    pillow = _pillow()
    if paths.is_path(path):
        source = io.BytesIO(paths.read_bytes(path) if content is None else content)
    elif hasattr(path, "read"):
        source = path
    else:
        raise TypeError(f"load_img: got {type(path).__name__}, expected a path or an open file.")
    try:
        image = pillow.open(source)
        image.load()  # Pillow would find a cut-off file later, when its name is gone.
    except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
        reason = "unknown format" if isinstance(error, pillow.UnidentifiedImageError) else error
        raise FileError(
            f"{_name(path)} cannot be read as an image ({reason}). Remove or replace it."
        ) from error
    # Byte order, and Pillow's version, decide under which mode 16 bits come.
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        return image if image.mode == "I;16" else pillow.fromarray(np.asarray(image, "<u2"))
    return image


def _to_8_bits(image: Any, path: object) -> Any:
    """Of a gray image with more. Pillow would clip it, where TensorFlow scales."""
    pixels = np.asarray(image)
    if image.mode == "I;16":
        return _pillow().fromarray((pixels >> 8).astype("uint8"))
    if not np.array_equal(pixels, pixels.clip(0, 255).round()):
        raise FileError(
            f"{_name(path)} has 32-bit values from {pixels.min():g} to {pixels.max():g}, which "
            "8 bits cannot hold. Read it with load_img and color_mode='grayscale'."
        )
    return image.convert("L")


def _color_jpeg(content: bytes) -> np.ndarray | None:
    """Pillow's pixels for a flawless one, without the copies that hold up other threads."""
    with suppress(ImportError, ValueError, KeyError):
        import simplejpeg

        height, width, space, _ = simplejpeg.decode_jpeg_header(content)
        if space == "YCbCr" and height * width <= (_pillow().MAX_IMAGE_PIXELS or math.inf):
            return simplejpeg.decode_jpeg(content, "RGB", fastdct=False, fastupsample=False)
    return None


def read_pixels(path: str, color_mode: str) -> np.ndarray:
    """A file as bytes of shape (height, width, channels), whatever its own mode."""
    content = paths.read_bytes(path)
    may_be_fast = fast_paths.enabled and color_mode == "rgb" and content.startswith(b"\xff\xd8")
    if may_be_fast and (pixels := _color_jpeg(content)) is not None:
        return pixels
    image = _decode(path, content)
    if image.mode in _DEEP_MODES:
        image = _to_8_bits(image, path)
    elif "transparency" in image.info:
        image = image.convert("RGBA")
    mode = COLOR_MODES[color_mode][0]
    return np.atleast_3d(image if image.mode == mode else image.convert(mode))


@lru_cache(256)
def _neighbours(old: int, new: int, channels: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Along a flattened axis, the two values that each new one lies between, and how far on."""
    places = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
    before = places.astype(int)
    sides = (
        x[:, None] * channels + np.arange(channels) for x in (before, before + (places < old - 1))
    )
    first, second = (x.ravel() for x in sides)
    return first, second, (places - before).astype("float32").repeat(channels)


def _blend(first: np.ndarray, second: np.ndarray, share: np.ndarray) -> np.ndarray:
    """It may overwrite `second`."""
    first, blend = first.astype("float32", copy=False), second.astype("float32", copy=False)
    blend -= first
    blend *= share
    blend += first
    return blend


def resized(pixels: np.ndarray, size: Sequence[int], interpolation: str) -> np.ndarray:
    """As in TensorFlow, which does not smooth as Pillow does. Only "nearest" keeps the dtype."""
    if interpolation != "bilinear":
        pixels = pixels if interpolation == "nearest" else pixels.astype("float32")
        return as_array(ops.image.resize(pixels, size, interpolation, data_format="channels_last"))
    # `ops.image.resize` would multiply matrices, in which every pixel of a large photo takes part.
    (above, below, down), (left, right, across) = (
        _neighbours(pixels.shape[0], size[0], 1),
        _neighbours(pixels.shape[1], size[1], pixels.shape[2]),
    )
    rows = pixels.reshape(len(pixels), -1)
    rows = _blend(rows[above], rows[below], down[:, None])
    before, after = (rows.take(places, 1, mode="clip") for places in (left, right))
    return _blend(before, after, across).reshape(*size, -1)


def resized_with_borders(pixels: np.ndarray, size: Sequence[int], interpolation: str) -> np.ndarray:
    """Keeps the proportions, and fills the rest with zeros."""
    scale = min(Fraction(new, old) for new, old in zip(size, pixels.shape, strict=False))
    exact = [old * scale for old in pixels.shape[:2]]
    inner = resized(pixels, [max(int(length), 1) for length in exact], interpolation)
    top, left = ((new - length) // 2 for new, length in zip(size, exact, strict=True))
    framed = np.zeros((*size, inner.shape[2]), inner.dtype)
    framed[top : top + inner.shape[0], left : left + inner.shape[1]] = inner
    return framed


@checks.known_keywords
def load_img(
    path: PathLike | IO[bytes],
    color_mode: str = "rgb",
    target_size: Sequence[int] | None = None,
    interpolation: str = "nearest",
    keep_aspect_ratio: bool = False,
    *,
    grayscale: bool = False,
) -> Any:
    """Reads a file as a Pillow image.

    As "grayscale", a 16-bit or 32-bit gray image keeps its values. As "rgb", 16 bits are scaled to
    8, where Keras clips them. If that would leave only black, it is refused, as are 32-bit values
    that do not fit.

    Args:
        path: A path, a URL, or a file that is open for reading bytes.
        color_mode: "rgb", "rgba" or "grayscale".
        target_size: The (height, width) to resize to.
        interpolation: "nearest", "bilinear", "bicubic", "hamming", "box" or "lanczos".
        keep_aspect_ratio: Whether to crop the middle before resizing, so as not to stretch.
        grayscale: Keras 2's way to say `color_mode="grayscale"`.
    """
    if isinstance(color_mode, bool):  # In Keras 2, `grayscale` is the second argument.
        grayscale, color_mode = color_mode, "rgb"
    color_mode = "grayscale" if grayscale else color_mode
    modes = COLOR_MODES[checks.choice("load_img", "color_mode", color_mode, COLOR_MODES)]
    interpolation = checks.choice("load_img", "interpolation", interpolation, INTERPOLATIONS)
    image = _decode(path)
    if image.mode in _DEEP_MODES and image.mode not in modes:
        if image.mode == "I;16" and 0 < np.asarray(image).max() < 256:  # Labels, most likely.
            raise FileError(
                f"{_name(path)} is a 16-bit image with no value over 255, which would be all "
                f"black as {color_mode}. Pass color_mode='grayscale' to get its values."
            )
        image = _to_8_bits(image, path)
    if image.mode not in modes:
        image = image.convert(modes[0])
    if target_size is None:
        return image
    size = height_and_width("load_img", "target_size", target_size)
    if size == (image.height, image.width):
        return image
    box = central_box(image.height, image.width, size) if keep_aspect_ratio else None
    resample = _pillow().Resampling[interpolation.upper()]
    if image.mode == "I;16":  # Before version 11, Pillow cannot smooth it.
        return image.convert("I").resize(size[::-1], resample, box).convert("I;16")
    return image.resize(size[::-1], resample, box)


def img_to_array(img: Any, data_format: str | None = None, dtype: DType = None) -> np.ndarray:
    """An image as an array of three axes, with its values unscaled."""
    data_format = resolve_data_format("img_to_array", data_format)
    x = as_array(img)
    if x.ndim not in (2, 3):
        raise ValueError(
            f"img_to_array: got {type(img).__name__} of shape {x.shape}, expected one image. "
            "Read a file with load_img first."
        )
    x = np.atleast_3d(x).astype(dtype or dtypes.floatx())
    return x.transpose(2, 0, 1) if data_format == "channels_first" else x


def array_to_img(
    x: Any, data_format: str | None = None, scale: bool = True, dtype: DType = None
) -> Any:
    """An array of three axes as a Pillow image. `scale` stretches its values over 0 to 255."""
    data_format = resolve_data_format("array_to_img", data_format)
    x = as_array(x).astype(dtype or dtypes.floatx())
    axis = 0 if data_format == "channels_first" else -1
    if x.ndim != 3 or x.shape[axis] not in (1, 3, 4):
        raise ValueError(
            f"array_to_img: got shape {x.shape}, expected one image with 1, 3 or 4 channels, "
            f"as {data_format}. Add a missing channel axis, or take one image out of a batch."
        )
    if not np.isfinite(x).all():
        raise ValueError("array_to_img: got NaN or infinity, expected finite values.")
    x = np.moveaxis(x, axis, -1)
    if scale:
        x = x - x.min()
        x = x / (x.max() or 1) * 255
    is_gray = x.shape[-1] == 1
    pixels = x.astype("int32") if is_gray and x.max() > 255 else x.clip(0, 255).astype("uint8")
    return _pillow().fromarray(pixels[..., 0] if is_gray else pixels)


def _to_16_bits(image: Any, pillow_format: str) -> Any:
    pixels = np.asarray(image)
    most = 65535 if pillow_format in ("PNG", "PPM", "JPEG2000") else 255
    if pixels.min() < 0 or pixels.max() > most:
        raise ValueError(
            f"save_img: got values from {pixels.min()} to {pixels.max()}, and {pillow_format} "
            f"holds 0 to {most}. Pass scale=True, or save a PNG (16 bits) or a TIFF (32 bits)."
        )
    return _pillow().fromarray(pixels.astype("uint16"))


def save_img(
    path: PathLike | IO[bytes],
    x: Any,
    data_format: str | None = None,
    file_format: str | None = None,
    scale: bool = True,
    **kwargs: Any,
) -> None:
    """Writes an array as an image, in the format of the suffix. `kwargs` go to Pillow's `save`.

    With `scale=False`, gray values over 255 are written as a 16-bit PNG or a 32-bit TIFF.
    """
    if file_format is None and paths.is_path(path):
        file_format = os.path.splitext(paths.shown(path))[1][1:]
    pillow_format = _pillow().registered_extensions().get(f".{file_format}".lower())
    if pillow_format is None:
        fix = "Give the path such a suffix, or pass file_format."
        raise checks.refuse("save_img", "file_format", file_format, "one like 'png' or 'jpg'", fix)
    image = array_to_img(x, data_format, scale)
    if image.mode == "RGBA" and pillow_format == "JPEG":
        warn("save_img: JPEG has no transparency, so the fourth channel is dropped.")
        image = image.convert("RGB")
    if image.mode == "I" and pillow_format != "TIFF":
        image = _to_16_bits(image, pillow_format)
    if paths.is_path(path):
        # Given a real file, some of Pillow's encoders overlook a short write.
        image.save(content := io.BytesIO(), pillow_format, **kwargs)
        write_bytes(path, content.getvalue())
    else:
        image.save(path, pillow_format, **kwargs)
