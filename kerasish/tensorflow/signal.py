"""`tf.signal`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base.types import Tensor
from kerasish.formats.tensorflow.functions import axes as _axes
from kerasish.formats.tensorflow.functions import ints, tensor
from kerasish.ops import arguments, windows
from kerasish.tensorflow.tensors import operation


def _along(kind: Any, x: Tensor, axis: int, length: int | None) -> Tensor:
    return ops.moveaxis(kernels.fourier(kind, ops.moveaxis(x, axis, -1), length), -1, axis)


def _transform(kind: str, rank: int) -> Callable[..., Tensor]:
    """Over the last `rank` axes. Only the last of them is real in "rfft" and "irfft"."""

    def transform(input: Any, fft_length: Any = None) -> Tensor:
        x = tensor(input)
        lengths = [None] * rank if fft_length is None else ints(fft_length)
        steps = [(kind.replace("r", ""), axis) for axis in range(-rank, -1)] + [(kind, -1)]
        for name, axis in steps[::-1] if kind == "rfft" else steps:
            x = _along(name, x, axis, lengths[axis])
        return x

    return operation("signal", kind + f"{rank}d" * (rank > 1))(transform)


fft, fft2d, fft3d = (_transform("fft", rank) for rank in (1, 2, 3))
ifft, ifft2d, ifft3d = (_transform("ifft", rank) for rank in (1, 2, 3))
rfft, rfft2d, rfft3d = (_transform("rfft", rank) for rank in (1, 2, 3))
irfft, irfft2d, irfft3d = (_transform("irfft", rank) for rank in (1, 2, 3))


def _centring(name: str, sign: int) -> Callable[..., Tensor]:
    def shift(x: Any, axes: Any = None) -> Tensor:
        x = tensor(x)
        chosen = arguments.some_axes(_axes(axes), x.ndim)
        return ops.roll(x, [sign * (x.shape[axis] // 2) for axis in chosen], chosen)

    return operation("signal", name)(shift)


fftshift, ifftshift = _centring("fftshift", 1), _centring("ifftshift", -1)


def _raised_cosine(name: str, level: float) -> Callable[..., Tensor]:
    def window(window_length: Any, periodic: bool = True, dtype: Any = "float32") -> Tensor:
        size = ints(window_length)
        period = size - 1 + (periodic and size % 2 == 0)
        wave = np.cos(np.arange(size) * 2 * math.pi / period) if size > 1 else -np.ones(size)
        return tensor(level - (1 - level) * wave, dtype)

    return operation("signal", name)(window)


hann_window, hamming_window = (
    _raised_cosine("hann_window", 0.5),
    _raised_cosine("hamming_window", 0.54),
)


@operation("signal")
def frame(
    signal: Any, frame_length: Any, frame_step: Any, pad_end: bool = False, pad_value: Any = 0,
    axis: int = -1,
) -> Tensor:  # fmt: skip
    x, axis = arguments.along(tensor(signal), axis)
    size, length, step = x.shape[axis], ints(frame_length), ints(frame_step)
    count = -(-size // step) if pad_end else max((size - length) // step + 1, 0)
    if pad_end:
        x = ops.pad(x, [(0, length * (i == axis)) for i in range(x.ndim)], "constant", pad_value)
    return ops.take(x, ops.arange(count)[:, None] * step + ops.arange(length), axis)


@operation("signal")
def overlap_and_add(signal: Any, frame_step: Any) -> Tensor:
    return windows.overlap_added(tensor(signal), ops.ndim(signal) - 2, ints(frame_step))


def _fft_length(frame_length: Any, given: Any) -> list[int]:
    return [2 ** math.ceil(math.log2(ints(frame_length))) if given is None else ints(given)]


@operation("signal")
def stft(
    signals: Any, frame_length: Any, frame_step: Any, fft_length: Any = None,
    window_fn: Any = hann_window, pad_end: bool = False,
) -> Tensor:  # fmt: skip
    x = frame(signals, frame_length, frame_step, pad_end)
    x = x if window_fn is None else x * tensor(window_fn(frame_length, dtype=kernels.dtype(x)))
    return rfft(x, _fft_length(frame_length, fft_length))


@operation("signal")
def inverse_stft(
    stfts: Any, frame_length: Any, frame_step: Any, fft_length: Any = None,
    window_fn: Any = hann_window,
) -> Tensor:  # fmt: skip
    x, length = irfft(stfts, _fft_length(frame_length, fft_length)), ints(frame_length)
    x = ops.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, max(length - x.shape[-1], 0))])[..., :length]
    x = x if window_fn is None else x * tensor(window_fn(length, dtype=kernels.dtype(x)))
    return overlap_and_add(x, frame_step)


@operation("signal")
def linear_to_mel_weight_matrix(
    num_mel_bins: Any = 20, num_spectrogram_bins: Any = 129, sample_rate: Any = 8000,
    lower_edge_hertz: float = 125.0, upper_edge_hertz: float = 3800.0, dtype: Any = "float32",
) -> Tensor:  # fmt: skip
    count, bins, rate = ints([num_mel_bins, num_spectrogram_bins, sample_rate])
    if not 0 <= lower_edge_hertz < upper_edge_hertz <= rate / 2:
        raise ValueError(
            f"Got the edges {lower_edge_hertz} and {upper_edge_hertz}, expected ascending ones "
            f"from 0 to {rate / 2}, half the sample rate."
        )
    pitches = np.log1p(np.linspace(0, rate / 2, bins) / 700)[:, None]
    low, high = math.log1p(lower_edge_hertz / 700), math.log1p(upper_edge_hertz / 700)
    edges = np.linspace(low, high, count + 2)
    return tensor(np.maximum(1 - abs(pitches - edges[1:-1]) / (edges[1] - edges[0]), 0), dtype)


@operation("signal")
def mfccs_from_log_mel_spectrograms(log_mel_spectrograms: Any) -> Tensor:
    x = tensor(log_mel_spectrograms)
    places = np.arange(count := x.shape[-1])
    cosines = np.cos(np.outer(places + 0.5, places) * math.pi / count)
    return ops.matmul(x, tensor(cosines * math.sqrt(2 / count), x.dtype))
