"""From pixels to what an ImageNet model expects, and from its outputs to labels."""

import json
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from kerasish import ops
from kerasish.applications import published
from kerasish.base import checks, dtypes, settings
from kerasish.base.types import Shape, Tensor
from kerasish.tensors.convert import numeric_array

__all__ = ["decode_predictions", "preprocess_input"]

CLASSES = 1000
MEANS, DEVIATIONS = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]  # Of RGB from 0 to 1.
# Each mode gives (x / first - second) / third. "caffe" has its channels in the order BGR.
_MODES: dict[str, tuple[Any, Any, Any]] = {
    "caffe": (1.0, [103.939, 116.779, 123.68], 1.0),
    "tf": (127.5, 1.0, 1.0),
    "torch": (255.0, MEANS, DEVIATIONS),
}


def preprocess_input(x: Any, data_format: str | None = None, mode: str = "caffe") -> Tensor:
    """Prepares RGB images with values from 0 to 255. `x` itself is left as it was.

    Args:
        x: An image or a batch. An array gives an array, and a tensor a tensor.
        data_format: "channels_last" or "channels_first". By default `config.image_data_format()`.
        mode: "caffe" turns RGB to BGR and subtracts ImageNet's mean, "tf" scales to [-1, 1], and
            "torch" scales to [0, 1] and standardizes each channel.
    """
    mode = checks.choice("preprocess_input", "mode", mode, _MODES)
    data_format = settings.resolve_data_format("preprocess_input", data_format)
    on_host = isinstance(x, list | tuple) or hasattr(type(x), "__array_interface__")
    if on_host:
        x = numeric_array(x, "images")
        x = x if x.dtype.kind == "f" else x.astype(dtypes.floatx())
    elif dtypes.standardize_dtype(x.dtype) not in dtypes.FLOATS:
        x = ops.cast(x, dtypes.floatx())
    axis, shape = -3 if data_format == "channels_first" else -1, tuple(x.shape)
    if mode != "tf" and (len(shape) < -axis or shape[axis] != 3):
        raise ValueError(
            f"preprocess_input: got shape {shape}, expected 3 channels on axis {axis} "
            f"({data_format}). Convert the images to RGB, or pass their data_format."
        )

    def constant(values: Any) -> Any:
        if isinstance(values, float):
            return values
        aligned = np.reshape(values, (3, 1, 1) if axis == -3 else 3)
        return aligned.astype(x.dtype) if on_host else ops.convert_to_tensor(aligned, x.dtype)

    unit, mean, spread = map(constant, _MODES[mode])
    if mode == "caffe":
        x = np.flip(x, axis) if on_host else ops.flip(x, axis)
    result = x / unit
    result -= mean  # In place for an array, which may be a whole data set.
    return result / spread if mode == "torch" else result


_PREPARATIONS = {
    "caffe": "Turns RGB from 0 to 255 into BGR, less ImageNet's mean.",
    "tf": "Scales values from 0 to 255 to between -1 and 1.",
    "torch": "Standardizes RGB from 0 to 255 by ImageNet's statistics.",
    None: "Gives `x` back: the model scales its own input.",
}


class _Preprocessor(Protocol):
    def __call__(self, x: Any, data_format: str | None = None) -> Tensor: ...


def preprocessor(module: str, mode: str | None) -> _Preprocessor:
    """The `preprocess_input` of one family's module."""

    def prepare(x: Any, data_format: str | None = None) -> Tensor:
        return x if mode is None else preprocess_input(x, data_format, mode)

    prepare.__name__ = prepare.__qualname__ = "preprocess_input"
    prepare.__module__, prepare.__doc__ = module, _PREPARATIONS[mode]
    return prepare


def decode_predictions(preds: Any, top: int = 5) -> list[list[tuple[str, str, Any]]]:
    """For each row of 1,000 scores, the `top` best as `(WordNet id, label, score)`."""
    top = checks.integer("decode_predictions", "top", top)
    scores = preds if isinstance(preds, np.ndarray) else ops.convert_to_numpy(preds)
    if scores.ndim != 2 or scores.shape[1] != CLASSES:
        fix = (
            "For one image, pass preds[None]."
            if scores.shape == (CLASSES,)
            else "It knows only ImageNet's classes. For your own, use np.argmax(preds, -1)."
        )
        raise ValueError(
            f"decode_predictions: got shape {scores.shape}, expected (batch, {CLASSES}). {fix}"
        )
    index = published.fetch(f"download.tensorflow.org/data/{published.CLASS_INDEX}")
    labels = json.loads(Path(index).read_bytes())
    return [[(*labels[str(i)], row[i]) for i in np.argsort(row)[::-1][:top]] for row in scores]


def correct_pad(inputs: Any, kernel_size: int | tuple[int, int]) -> tuple:
    """The zeros that `padding="same"` adds at stride 2. Unknown sizes are taken to be even."""
    is_first = settings.image_data_format() == "channels_first"
    height, width = inputs.shape[2:] if is_first else inputs.shape[1:3]
    sizes = (0, 0) if height is None else (height, width or 0)
    halves = (size // 2 for size in checks.integers("correct_pad", "kernel_size", kernel_size, 2))
    return tuple((half - 1 + size % 2, half) for half, size in zip(halves, sizes, strict=True))


def obtain_input_shape(
    input_shape: Shape,
    default_size: int,
    min_size: int,
    data_format: str,
    require_flatten: bool,
    weights: str | None = None,
) -> tuple:
    """For an application of your own: `input_shape` once checked, or the default for None."""
    owner, is_first = "obtain_input_shape", data_format == "channels_first"
    size = default_size if require_flatten else None
    default = (3, size, size) if is_first else (size, size, 3)
    shape = tuple(input_shape or default)
    sides, channels = (shape[1:], shape[0]) if is_first else (shape[:-1], shape[-1])
    if len(shape) != 3 or any(side is not None and side < min_size for side in sides):
        expected = f"three sizes, with a height and a width of at least {min_size}"
    elif weights == "imagenet" and (shape != default if require_flatten else channels != 3):
        expected = f"{default} for weights='imagenet'"
    elif require_flatten and None in shape:
        expected = "known sizes for a model with its top"
    else:
        return shape
    raise checks.refuse(owner, "input_shape", input_shape, expected)
