"""The functions of `tf.io` and `tf.image` that decode and encode images."""

import io
from contextlib import suppress
from typing import Any

import numpy as np

from kerasish.base import checks, dtypes
from kerasish.base.errors import FileError
from kerasish.base.extras import require
from kerasish.data.dataset.elements import for_user
from kerasish.formats.tensorflow.functions import ints
from kerasish.tensorflow.image_colors import convert_image_dtype
from kerasish.tensorflow.strings import as_bytes, one_string
from kerasish.tensors.convert import as_array

__all__ = [
    "decode_and_crop_jpeg", "decode_bmp", "decode_gif", "decode_image", "decode_jpeg", "decode_png",
    "encode_jpeg", "encode_png", "extract_jpeg_shape", "is_jpeg",
]  # fmt: skip
_FORMATS = "JPEG", "PNG", "GIF", "BMP", "WEBP"
_JPEG = b"\xff\xd8\xff"
_PNG_CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}  # By colour type.
_PNG_GRAY = np.array([9797, 19234, 3737])  # libpng's weights, out of 2**15.
_MOST_BYTES = 1 << 29  # As in TensorFlow.


def _pillow() -> Any:
    return require("PIL.Image", "tensorflow", "Decoding and encoding images")


def _with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Of gray or RGB pixels, each with or without alpha."""
    if channels == (found := pixels.shape[-1]):
        return pixels
    color = pixels[..., : 3 if found > 2 else 1]
    if channels < 3 <= found:
        color = (color @ _PNG_GRAY >> 15).astype(pixels.dtype)[..., None]
    color = np.broadcast_to(color, (*color.shape[:-1], 3 if channels > 2 else 1))
    if channels % 2:
        return color
    opaque = np.full_like(pixels[..., :1], np.iinfo(pixels.dtype).max)
    return np.concatenate([color, opaque if found % 2 else pixels[..., -1:]], -1)


def _jpeg(
    data: bytes, image: Any, channels: int, ratio: int = 1, fancy: bool = True, is_fast: bool = True
) -> np.ndarray:
    checks.choice("tf.io.decode_jpeg", "channels", channels, (0, 1, 3))
    is_gray = channels == 1 or (not channels and image.mode == "L")
    height, width = -(-image.height // ratio), -(-image.width // ratio)
    # Pillow cannot choose TensorFlow's fast transform, but is the one to read a flawed file.
    simplejpeg = require("simplejpeg", "tensorflow", "Decoding JPEG")
    with suppress(ValueError):
        if image.mode != "CMYK":
            sizes = (
                {"min_height": height, "min_width": width, "min_factor": ratio} if ratio > 1 else {}
            )
            space = "GRAY" if is_gray else "RGB"
            pixels = simplejpeg.decode_jpeg(data, space, is_fast, not fancy, **sizes)
            if pixels.shape[:2] == (height, width):
                return pixels
    image = image.convert("L" if is_gray else "RGB")
    return np.atleast_3d(image.reduce(ratio))


def _png(data: bytes, image: Any, channels: int, dtype: str) -> np.ndarray:
    depth, color_type = data[24:26]
    has_key = "transparency" in image.info
    channels = channels or _PNG_CHANNELS.get(color_type, 3 + has_key)
    if image.mode.startswith("I"):
        pixels = np.asarray(image).astype("uint16")[..., None]
        return _with_channels(
            pixels if dtype == "uint16" else (pixels >> 8).astype("uint8"), channels
        )
    if depth == 16 and dtype == "uint16":
        raise NotImplementedError(
            "Of a 16-bit PNG with colour or alpha, only 8 bits can be read. Ask for uint8."
        )
    mode = "RGBA" if has_key else {"1": "L", "P": "RGB"}.get(image.mode, image.mode)
    pixels = _with_channels(np.atleast_3d(image.convert(mode)), channels)
    return pixels * np.uint16(257) if dtype == "uint16" else pixels


def _decoded(
    owner: str,
    contents: Any,
    channels: int | None,
    dtype: str = "uint8",
    frames: bool = False,
    **jpeg: Any,
) -> np.ndarray:
    """As in TensorFlow, each decoder takes every format. With `frames`, a GIF has four axes."""
    data, pillow = one_string(contents, f"io.{owner}"), _pillow()
    channels = checks.choice(f"tf.io.{owner}", "channels", ints(channels) or 0, (0, 1, 3, 4))
    try:
        image = pillow.open(io.BytesIO(data), formats=_FORMATS)
        count = image.n_frames if frames and image.format == "GIF" else 1
        if (size := count * image.width * image.height * 3) > _MOST_BYTES:
            raise FileError(f"it would take {size:,} bytes, and the limit is {_MOST_BYTES:,}")
        if data.startswith(_JPEG):
            return _jpeg(data, image, channels, **jpeg)
        if image.format == "PNG":
            return _png(data, image, channels, dtype)
        if image.format != "GIF":
            mode = image.mode if image.mode in ("L", "RGBA") else "RGB"
            pixels = np.atleast_3d(image.convert(mode))
            return _with_channels(pixels, channels or pixels.shape[-1])
        every = np.stack(
            [image.seek(at) or np.asarray(image.convert("RGB")) for at in range(count)]
        )
        return _with_channels(every if frames else every[0], channels or 3)
    except (OSError, SyntaxError, EOFError, IndexError, pillow.DecompressionBombError) as error:
        unknown = f"it starts with {data[:12]!r}, expected one of {', '.join(_FORMATS)}"
        reason = unknown if isinstance(error, pillow.UnidentifiedImageError) else error
        raise FileError(f"tf.io.{owner}: the image cannot be decoded: {reason}.") from error


def decode_jpeg(
    contents: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: Any = None,
) -> Any:
    """Bytes of shape (height, width, channels). `ratio` shrinks it by 2, 4 or 8.

    A file must have all its rows, so `try_recover_truncated` has nothing to recover.
    """
    owner = "tf.io.decode_jpeg"
    checks.choice(owner, "acceptable_fraction", acceptable_fraction, (1,))
    method = checks.choice(
        owner, "dct_method", dct_method, ("", "integer_fast", "integer_accurate")
    )
    how = {"fancy": fancy_upscaling, "is_fast": method != "integer_accurate"}
    ratio = checks.choice(owner, "ratio", ratio, (1, 2, 4, 8))
    return for_user(_decoded("decode_jpeg", contents, channels, ratio=ratio, **how))


def decode_and_crop_jpeg(contents: Any, crop_window: Any, *args: Any, **kwargs: Any) -> Any:
    """The part of `decode_jpeg`'s result at `crop_window`: top, left, height and width."""
    top, left, height, width = window = ints(crop_window)
    part = decode_jpeg(contents, *args, **kwargs)[top : top + height, left : left + width]
    if min(window) < 0 or not part.size or part.shape[:2] != (height, width):
        raise checks.refuse(
            "tf.io.decode_and_crop_jpeg", "crop_window", window, "one inside the image"
        )
    return part


def decode_png(contents: Any, channels: int = 0, dtype: Any = "uint8", name: Any = None) -> Any:
    """An array of shape (height, width, channels), of uint8 or uint16."""
    dtype = checks.choice(
        "tf.io.decode_png", "dtype", dtypes.standardize_dtype(dtype), ("uint8", "uint16")
    )
    pixels = _decoded("decode_png", contents, channels, dtype)
    return for_user(pixels) if pixels.dtype == dtype else convert_image_dtype(pixels, dtype)


def decode_bmp(contents: Any, channels: int = 0, name: Any = None) -> Any:
    """Bytes of shape (height, width, channels)."""
    return for_user(_decoded("decode_bmp", contents, channels))


def decode_gif(contents: Any, name: Any = None) -> Any:
    """Bytes of shape (frames, height, width, 3)."""
    pixels = _decoded("decode_gif", contents, 3, frames=True)
    return for_user(pixels.reshape(-1, *pixels.shape[-3:]))


def decode_image(
    contents: Any,
    channels: int | None = None,
    dtype: Any = "uint8",
    name: Any = None,
    expand_animations: bool = True,
) -> Any:
    """An image of any format, scaled to `dtype`. A GIF has an axis of frames, if it is expanded."""
    dtype = dtypes.standardize_dtype(dtype)
    data = one_string(contents, "io.decode_image")
    is_deep = dtype != "uint8" and data[1:4] == b"PNG" and data[24:25] == b"\x10"
    pixels = _decoded(
        "decode_image", data, channels, "uint16" if is_deep else "uint8", expand_animations
    )
    return for_user(pixels) if pixels.dtype == dtype else convert_image_dtype(pixels, dtype)


def is_jpeg(contents: Any, name: Any = None) -> Any:
    """Whether it starts as a JPEG does."""
    array = as_bytes(contents, "io.is_jpeg")
    return for_user(np.reshape([x.startswith(_JPEG) for x in array.flat], array.shape))


def extract_jpeg_shape(contents: Any, output_type: Any = "int32", name: Any = None) -> Any:
    """Height, width and channels, without decoding."""
    simplejpeg = require("simplejpeg", "tensorflow", "Decoding JPEG")
    *size, space, _ = simplejpeg.decode_jpeg_header(one_string(contents, "io.extract_jpeg_shape"))
    channels = {"Gray": 1, "CMYK": 4, "YCCK": 4}.get(space, 3)
    return for_user(np.array([*size, channels], dtypes.standardize_dtype(output_type)))


def _encoded(owner: str, pixels: np.ndarray, channels: tuple, form: str, **options: Any) -> bytes:
    is_deep_gray = form == "PNG" and pixels.dtype == "uint16" and pixels.shape[-1:] == (1,)
    if (
        pixels.ndim != 3
        or pixels.shape[2] not in channels
        or not (pixels.dtype == "uint8" or is_deep_gray)
    ):
        raise ValueError(
            f"tf.io.{owner}: got {pixels.dtype} of shape {pixels.shape}, expected uint8 of shape "
            f"(height, width, channels), with channels one of {channels}. Use "
            "tf.image.convert_image_dtype."
        )
    image = _pillow().fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.save(content := io.BytesIO(), form, **options)
    return content.getvalue()


def encode_jpeg(
    image: Any,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    name: Any = None,
) -> Any:
    """The bytes of a JPEG file. `format` may insist on "grayscale" or "rgb"."""
    by_format = {"": (1, 3), "grayscale": (1,), "rgb": (3,)}
    channels = by_format[checks.choice("tf.io.encode_jpeg", "format", format, by_format)]
    options = {"quality": ints(quality), "progressive": progressive, "optimize": optimize_size}
    options |= {"subsampling": 2 * chroma_downsampling, "dpi": (300, 300)}
    return for_user(_encoded("encode_jpeg", as_array(image), channels, "JPEG", **options))


def encode_png(image: Any, compression: int = -1, name: Any = None) -> Any:
    """The bytes of a PNG file, for an image or for each of a batch."""
    pixels = as_array(image)
    files = [
        _encoded("encode_png", pixels[at], (1, 2, 3, 4), "PNG", compress_level=compression)
        for at in np.ndindex(pixels.shape[:-3])
    ]
    return for_user(np.array(files, object).reshape(pixels.shape[:-3])[()])
