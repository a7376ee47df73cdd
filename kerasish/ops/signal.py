"""Fourier transforms and windows. A complex signal is a pair of its real and imaginary parts."""

import math
from collections.abc import Callable
from typing import Any

from kerasish.backend.numerics import Fourier
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes
from kerasish.base.types import Tensor
from kerasish.graph.casting import wide_float
from kerasish.graph.op import op
from kerasish.graph.tracing import kept_whole
from kerasish.ops import creation, elementwise, shaping, special, windows
from kerasish.ops.arguments import alike, one_size, with_axes
from kerasish.ops.complex_numbers import from_parts, imag, real
from kerasish.tensors.convert import as_float, as_tensor

Pair = tuple[Tensor, Tensor]


def _joined(owner: str, x: Any, axes: int = 1) -> Tensor:
    if not isinstance(x, list | tuple) or len(x) != 2:
        raise ValueError(f"{owner}: got {type(x).__name__}, expected a pair (real, imaginary).")
    forms = [(tuple(part.shape), kernels.dtype(part)) for part in map(as_tensor, x)]
    if forms[0][0] != forms[1][0] or any(dtype not in dtypes.FLOATS for _, dtype in forms):
        raise ValueError(f"{owner}: got the parts {forms}, expected floats of one shape.")
    return with_axes(owner, from_parts(*x), axes)


def _length(owner: str, fft_length: Any) -> int | None:
    return None if fft_length is None else checks.integer(owner, "fft_length", one_size(fft_length))


def _over_two_axes(owner: str, name: Fourier, x: Any) -> Pair:
    z = _joined(owner, x, 2)
    for _ in range(2):
        z = shaping.swapaxes(kernels.fourier(name, z, None), -1, -2)
    return real(z), imag(z)


@op
def fft(x: Any) -> Pair:
    """The discrete Fourier transform along the last axis, of and as a pair `(real, imaginary)`.

    >>> real, imaginary = ops.fft((np.ones(4), np.zeros(4)))
    >>> real.tolist()
    [4.0, 0.0, 0.0, 0.0]
    """
    z = kernels.fourier("fft", _joined("fft", x), None)
    return real(z), imag(z)


@op
def fft2(x: Any) -> Pair:
    """The discrete Fourier transform over the last two axes, of and as `(real, imaginary)`."""
    return _over_two_axes("fft2", "fft", x)


@op
def ifft2(x: Any) -> Pair:
    """The inverse of `fft2`."""
    return _over_two_axes("ifft2", "ifft", x)


@op
def rfft(x: Any, fft_length: int | None = None) -> Pair:
    """The first `fft_length // 2 + 1` frequencies of a real signal, cut or padded to fit."""
    z = kernels.fourier("rfft", with_axes("rfft", wide_float(x)), _length("rfft", fft_length))
    return real(z), imag(z)


@op
def irfft(x: Any, fft_length: int | None = None) -> Tensor:
    """The inverse of `rfft`. By default the signal is of even length."""
    return kernels.fourier("irfft", _joined("irfft", x), _length("irfft", fft_length))


@op
def extract_sequences(x: Any, sequence_length: int, sequence_stride: int) -> Tensor:
    """The last axis becomes two: the places of a sliding window, and what it sees there.

    >>> ops.extract_sequences([1, 2, 3, 4, 5], 3, 2).tolist()
    [[1, 2, 3], [3, 4, 5]]
    """
    owner = "extract_sequences"
    x = with_axes(owner, x)
    length = checks.integer(owner, "sequence_length", sequence_length)
    stride = checks.integer(owner, "sequence_stride", sequence_stride)
    return windows.framed(owner, x, x.ndim - 1, length, stride)


def _tapered(length: Any, shape: Callable[[Tensor], Tensor]) -> Tensor:
    """`shape` of evenly spaced places from -1 to 1."""
    length = checks.integer("A window", "length", one_size(length), least=0)
    places = 2 * creation.arange(length, dtype="float64") - (length - 1)
    return shape(elementwise.divide(places, elementwise.maximum(length - 1, 1)))


def _cosines(*weights: float) -> Callable[[Tensor], Tensor]:
    return lambda t: sum(w * elementwise.cos(math.pi * i * t) for i, w in enumerate(weights))


_SHAPES = {"hann": _cosines(0.5, 0.5), "hamming": _cosines(0.54, 0.46)}


def _window(name: str, shape: Callable[[Tensor], Tensor]) -> elementwise.UnaryOp:
    def make(x: Any) -> Tensor:
        return kernels.cast(_tapered(x, shape), dtypes.floatx())

    return elementwise.named_op(make, name, f"NumPy's symmetric `{name}` window of `x` points.")


bartlett = _window("bartlett", lambda t: 1 - abs(t))
blackman = _window("blackman", _cosines(0.42, 0.5, 0.08))
hamming, hanning = _window("hamming", _SHAPES["hamming"]), _window("hanning", _SHAPES["hann"])


@op
def kaiser(x: Any, beta: float) -> Tensor:
    """The symmetric Kaiser window of `x` points. It narrows as `beta` grows."""
    beta = as_tensor(beta, "float64")
    peaks = _tapered(x, lambda t: special.i0(beta * elementwise.sqrt(1 - t * t)))
    return kernels.cast(peaks / special.i0(beta), dtypes.floatx())


def _frame_weights(owner: str, window: Any, length: int, fft_length: int, dtype: str) -> Tensor:
    """The window, in the middle of `fft_length` points."""
    length = checks.integer(owner, "sequence_length", length)
    spare = checks.integer(owner, "fft_length", fft_length, least=length) - length
    if window is None or isinstance(window, str):
        name = checks.choice(owner, "window", window, (*_SHAPES, None))
        is_flat = name is None or length == 1
        window = creation.ones(length) if is_flat else _tapered(length + 1, _SHAPES[name])[:-1]
    weights = as_tensor(window, dtype)
    if tuple(weights.shape) != (length,):
        raise ValueError(
            f"{owner}: got a window of shape {tuple(weights.shape)}, expected ({length},)."
        )
    return kernels.pad(weights, [(spare // 2, spare - spare // 2)], 0)


@op
def stft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    window: Any = "hann",
    center: bool = True,
) -> Pair:
    """The `rfft` of each frame of the last axis, as `(..., frames, fft_length // 2 + 1)`.

    Args:
        x: Float signals of shape `(..., samples)`.
        sequence_length: The length of the window.
        sequence_stride: How many samples lie between the starts of two frames.
        fft_length: The length of a frame, at least `sequence_length`. The window lies in its
            middle.
        window: "hann" or "hamming", which are periodic; `sequence_length` weights; or None.
        center: Whether to mirror the ends, so that frame `i` is centred at `i * sequence_stride`.

    >>> real, imaginary = ops.stft(np.ones(32), 8, 4, 8)
    >>> tuple(real.shape)
    (9, 5)
    """
    x = with_axes("stft", x)
    if kernels.dtype(x) not in dtypes.FLOATS:
        raise TypeError(f"stft: got dtype {kernels.dtype(x)}, expected floats. Cast with ops.cast.")
    x, stride = wide_float(x), checks.integer("stft", "sequence_stride", sequence_stride)
    weights = _frame_weights("stft", window, sequence_length, fft_length, kernels.dtype(x))
    if center:
        x = shaping.pad(x, [(0, 0)] * (x.ndim - 1) + [(fft_length // 2,) * 2], "reflect")
    return rfft(windows.framed("stft", x, x.ndim - 1, fft_length, stride) * weights)


@op
def istft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    length: int | None = None,
    window: Any = "hann",
    center: bool = True,
) -> Tensor:
    """The inverse of `stft`, cut or padded to `length`. Without a window, frames are just summed.

    As in Keras, the ends fade unless `center` is set and the window is `fft_length` long.
    """
    stride = checks.integer("istft", "sequence_stride", sequence_stride)
    frames = kernels.fourier("irfft", _joined("istft", x, 2), _length("istft", fft_length))
    weights = _frame_weights("istft", window, sequence_length, fft_length, kernels.dtype(frames))
    axis, count = frames.ndim - 2, frames.shape[-2]
    y = windows.overlap_added(frames if window is None else frames * weights, axis, stride)
    if window is not None:
        more = 0 if center and sequence_length == fft_length else fft_length // stride + 1
        squares = kernels.broadcast_to(weights * weights, (count + 2 * more, fft_length))
        gain = windows.overlap_added(squares, 0, stride)[more * stride :][: y.shape[-1]]
        y = elementwise.divide_no_nan(y, gain)
    margin = fft_length // 2 if center else 0
    if length is None:
        return y[..., margin : y.shape[-1] - margin]
    length = checks.integer("istft", "length", one_size(length), least=0)
    return kernels.pad(y, [(0, 0)] * axis + [(0, length)], 0)[..., margin : margin + length]


@op
@kept_whole("correlate")
def correlate(x1: Any, x2: Any, mode: str = "valid") -> Tensor:
    """The products of two vectors at each shift. `mode` is "valid", "same" or "full"."""
    mode = checks.choice("correlate", "mode", mode, ("valid", "same", "full"))
    a, b = map(as_float, alike((x1, x2)))
    if a.ndim != 1 or b.ndim != 1:
        shapes = f"{tuple(a.shape)} and {tuple(b.shape)}"
        raise ValueError(f"correlate: got shapes {shapes}, expected vectors.")
    if a.shape[0] < b.shape[0]:
        return shaping.flip(correlate(b, a, mode))
    n = b.shape[0]
    padding = {"valid": (0, 0), "same": (n // 2, (n - 1) // 2), "full": (n - 1, n - 1)}[mode]
    return kernels.conv(a[None, :, None], b[:, None, None], None, (1,), [padding], (1,))[0, :, 0]
