"""Turns the arrays of Keras 1, Theano and cuDNN into today's, by one small step for each quirk.

A step works on shapes alone. Values are converted later, once the shapes have been checked.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kerasish.base.built_in import built_in_names
from kerasish.base.errors import FileError, describe
from kerasish.formats.hdf5 import Array
from kerasish.formats.keras_versions import Writer

_FLIPPING = re.compile(r"Conv[123]D(Transpose)?|ConvLSTM[123]D")


class Converted(Array):
    """An array that follows from stored ones. It has values once they have."""

    def __init__(self, parts: list[Array], shape: Iterable[int], make: Callable[..., Any]) -> None:
        self.key, self.dtype, self.attributes = parts[0].key, parts[0].dtype, {}
        self.parts, self.shape, self.make = parts, tuple(shape), make

    @property
    def values(self) -> Any:
        return np.array(self.make(*(part.values for part in self.parts)), order="C")


def sources(arrays: Iterable[Array]) -> list[Array]:
    """The stored arrays that must be read for these to have values."""
    return [
        source
        for array in arrays
        for source in (sources(array.parts) if isinstance(array, Converted) else [array])
    ]


def _transposed(array: Array, axes: tuple[int, ...]) -> Array:
    return Converted([array], (array.shape[i] for i in axes), lambda x: x.transpose(axes))


def _kinds(layer: Any) -> list[str]:
    return built_in_names(type(layer))


def _is_a(layer: Any, *names: str) -> bool:
    return any(kind in names for kind in _kinds(layer))


def conv1d_kernel(layer: Any, arrays: list[Array], writer: Writer) -> list[Array]:
    """Keras 1 has (k, 1, in, out), and before 1.1 (out, in, k, 1)."""
    if not _is_a(layer, "Conv1D") or len(arrays[0].shape) != 4:
        return arrays
    kernel, (size, *channels) = arrays[0], layer.kernel.shape
    if kernel.shape != (size, 1, *channels):
        kernel = _transposed(kernel, (2, 3, 1, 0))
    if kernel.shape[1] != 1:
        return arrays
    return [
        Converted([kernel], kernel.shape[:1] + kernel.shape[2:], lambda x: x[:, 0]),
        *arrays[1:],
    ]


def th_kernels(layer: Any, arrays: list[Array], writer: Writer) -> list[Array]:
    """With `dim_ordering="th"`, Keras 1's kernels are (out, in, ...)."""
    is_convolution = _is_a(
        layer, "Conv2D", "Conv3D", "Conv2DTranspose", "SeparableConv2D", "ConvLSTM2D"
    )
    if writer.version >= (2,) or not is_convolution or layer.data_format != "channels_first":
        return arrays
    size = tuple(layer.kernel_size)
    if arrays[0].shape[:-2] == size != arrays[0].shape[2:]:  # Saved by a "tf" twin of this model.
        return arrays
    return [
        _transposed(array, (*range(2, len(array.shape)), 1, 0)) if len(array.shape) > 3 else array
        for array in arrays
    ]


def deconvolution_kernel(layer: Any, arrays: list[Array], writer: Writer) -> list[Array]:
    """Keras 1 has (h, w, in, out) for a transposed convolution too."""
    if writer.version >= (2,) or not _is_a(layer, "Conv2DTranspose") or len(arrays[0].shape) != 4:
        return arrays
    return [_transposed(arrays[0], (0, 1, 3, 2)), *arrays[1:]]


def separate_gates(layer: Any, arrays: list[Array], writer: Writer) -> list[Array]:
    """Keras 1 has W, U and b for each gate: i, c, f, o in an LSTM, and z, r, h in a GRU."""
    if len(arrays) == 12 and _is_a(layer, "LSTM", "ConvLSTM2D"):
        gates = [0, 2, 1, 3]
    elif len(arrays) == 9 and _is_a(layer, "GRU"):
        gates = [0, 1, 2]
    else:
        return arrays
    groups = [[arrays[3 * gate + kind] for gate in gates] for kind in range(3)]
    if any(not part.shape or part.shape != parts[0].shape for parts in groups for part in parts):
        return arrays
    return [
        Converted(
            parts,
            (*parts[0].shape[:-1], parts[0].shape[-1] * len(gates)),
            lambda *values: np.concatenate(values, -1),
        )
        for parts in groups
    ]


def cudnn_gates(layer: Any, arrays: list[Array], writer: Writer) -> list[Array]:
    """CuDNNLSTM and CuDNNGRU keep each gate's matrices transposed, and two biases in one."""
    gates = 4 if _is_a(layer, "LSTM") else 3 if _is_a(layer, "GRU") else 0
    if not gates or len(arrays) != 3 or arrays[2].shape != (2 * gates * layer.units,):
        return arrays

    def untransposed(matrix: np.ndarray) -> np.ndarray:
        blocks = np.split(matrix, gates, 1)
        return np.concatenate([block.reshape(block.shape[::-1]).T for block in blocks], 1)

    width = gates * layer.units
    if gates == 4:
        bias = Converted(arrays[2:], (width,), lambda x: x.reshape(2, width).sum(0))
    else:
        bias = Converted(arrays[2:], (2, width), lambda x: x.reshape(2, width))
    return [*(Converted([array], array.shape, untransposed) for array in arrays[:2]), bias]


def flipped_kernels(layer: Any, arrays: list[Array], writer: Writer) -> list[Array]:
    """Theano convolves where the others correlate. Keras undid that for depthwise kernels only."""
    if not writer.on_theano or not any(map(_FLIPPING.fullmatch, _kinds(layer))):
        return arrays
    windows = zip(layer.kernel_size, layer.strides, strict=True)
    is_uneven = any(size > 1 and (stride > 1 or size % 2 == 0) for size, stride in windows)
    if layer.padding == "same" and is_uneven:
        raise FileError(
            f"{describe(layer)} gets weights from Theano, whose padding='same' put more zeros in "
            "front for this kernel size and stride, so the outputs would be shifted. For a plain "
            "convolution, load_model and model_from_json(written_by='theano') make up for that. "
            "In code, put ZeroPadding of (k // 2, (k - 1) // 2) before it, and use padding='valid'."
        )
    return [
        Converted([array], array.shape, lambda x: np.flip(x, tuple(range(x.ndim - 2))))
        if len(array.shape) > 2
        else array
        for array in arrays
    ]


_STEPS = (
    conv1d_kernel,
    th_kernels,
    deconvolution_kernel,
    separate_gates,
    cudnn_gates,
    flipped_kernels,
)


def converted(layer: Any, arrays: list[Array], writer: Writer) -> list[Array]:
    """The arrays of one layer, or of the one that it wraps, as it needs them today."""
    if _is_a(layer, "Bidirectional"):
        half = len(arrays) // 2
        return [
            *converted(layer.forward_layer, arrays[:half], writer),
            *converted(layer.backward_layer, arrays[half:], writer),
        ]
    if _is_a(layer, "TimeDistributed"):
        return converted(layer.layer, arrays, writer)
    for step in _STEPS if arrays and layer.weights else ():
        arrays = step(layer, arrays, writer)
    return arrays


def stored_count(layer: Any, upcoming: list[Array]) -> int:
    """How many of the `upcoming` arrays are the trainable ones of this layer."""
    if _is_a(layer, "Bidirectional"):
        return 2 * stored_count(layer.forward_layer, upcoming)
    if _is_a(layer, "TimeDistributed"):
        return stored_count(layer.layer, upcoming)
    count = sum(variable.trainable for variable in layer.weights)
    gates = 4 if _is_a(layer, "LSTM", "ConvLSTM2D") else 3 if _is_a(layer, "GRU") else 1
    is_joined = len(upcoming) < 3 or upcoming[2].shape == layer.weights[-1].shape
    return count if is_joined else count * gates
