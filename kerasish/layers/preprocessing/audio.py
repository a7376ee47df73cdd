"""Spectrograms."""

from functools import lru_cache
from typing import Any, Unpack

import numpy as np

from kerasish import initializers, ops
from kerasish.base import checks, dtypes, settings
from kerasish.base.errors import describe
from kerasish.base.options import LayerOptions
from kerasish.base.types import DType, Shape, Tensor
from kerasish.layers.layer import Layer, family
from kerasish.layers.shape_checks import check_spatial_rank, wrong_shape
from kerasish.ops.windows import from_channels_last, to_channels_last
from kerasish.tensors.batch import whole_batch
from kerasish.tensors.convert import as_tensor


@lru_cache(8)
def _mel_weights(bands: int, bins: int, rate: float, lowest: float, highest: float) -> np.ndarray:
    """Triangles that are evenly spaced in mels. The constant term is in none."""
    mels = np.log1p(np.linspace(0, rate / 2, bins) / 700)[:, None]
    first, last = np.log1p(np.array([lowest, highest]) / 700)
    edges, step = np.linspace(first, last, bands + 2, retstep=True)
    return np.maximum(1 - np.abs(mels - edges[1:-1]) / step, 0) * (mels > 0)


@family.register
class MelSpectrogram(Layer, built_in=True):
    """The power of a sound in bands of pitch, over time.

    A quiet clip's decibels can depend on the rest of its batch, unless `top_db=float("inf")`.

    Shapes: `(batch, samples)` in, `(batch, num_mel_bins, frames)` out; or both without the batch.

    Args:
        fft_length: The length of each Fourier transform. Shorter frames are padded to it.
        sequence_stride: The samples from one frame to the next.
        sequence_length: The samples in a frame. By default `fft_length`.
        window: What each frame is multiplied by: "hann", "hamming", None, or an array of a frame's
            length.
        sampling_rate: The samples in a second.
        num_mel_bins: The number of bands.
        min_freq: The lowest band's lower edge, in hertz.
        max_freq: The highest band's upper edge, in hertz. By default half of `sampling_rate`.
        power_to_db: Whether to give decibels instead of power.
        top_db: How far below the loudest value decibels are cut off. As in Keras, that is the
            loudest of the whole batch.
        mag_exp: The exponent of the magnitudes: 1 for amplitude, 2 for power.
        min_power: For decibels, the least power that is counted, so that silence has a logarithm.
        ref_power: The power that is 0 decibels.

    >>> layer = layers.MelSpectrogram(256, 128, sampling_rate=8000, num_mel_bins=20)
    >>> tuple(layer(np.zeros((2, 1024))).shape)
    (2, 20, 9)
    """

    _kerasish_needs_32_bits = True

    def __init__(
        self,
        fft_length: int = 2048,
        sequence_stride: int = 512,
        sequence_length: int | None = None,
        window: Any = "hann",
        sampling_rate: float = 16000,
        num_mel_bins: int = 128,
        min_freq: float = 20.0,
        max_freq: float | None = None,
        power_to_db: bool = True,
        top_db: float = 80.0,
        mag_exp: float = 2.0,
        min_power: float = 1e-10,
        ref_power: float = 1.0,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.sequence_length = sequence_length and checks.integer(
            self, "sequence_length", sequence_length
        )
        self.fft_length = checks.integer(self, "fft_length", fft_length, sequence_length or 1)
        self.sequence_stride = checks.integer(self, "sequence_stride", sequence_stride)
        self.num_mel_bins = checks.integer(self, "num_mel_bins", num_mel_bins)
        if isinstance(window, str):
            window = checks.choice(self, "window", window, ("hann", "hamming"))
        self.window, self.power_to_db = window, power_to_db
        self.sampling_rate = checks.positive(self, "sampling_rate", sampling_rate)
        self.min_freq = checks.number(self, "min_freq", min_freq)
        self.max_freq = max_freq and checks.number(self, "max_freq", max_freq)
        if self._highest <= self.min_freq:
            raise checks.refuse(self, "max_freq", self._highest, f"more than min_freq={min_freq}")
        self.top_db = checks.number(self, "top_db", top_db)
        self.mag_exp = checks.number(self, "mag_exp", mag_exp)
        self.min_power = checks.number(self, "min_power", min_power)
        self.ref_power = checks.number(self, "ref_power", ref_power, least=-np.inf)

    @property
    def _highest(self) -> float:
        return self.max_freq or self.sampling_rate // 2

    def linear_to_mel_weight_matrix(
        self,
        num_mel_bins: int = 20,
        num_spectrogram_bins: int = 129,
        sampling_rate: float = 8000,
        lower_edge_hertz: float = 125.0,
        upper_edge_hertz: float = 3800.0,
        dtype: DType = "float32",
    ) -> Tensor:
        """`(num_spectrogram_bins, num_mel_bins)`: how much each frequency adds to each band."""
        edges = lower_edge_hertz, upper_edge_hertz
        weights = _mel_weights(num_mel_bins, num_spectrogram_bins, sampling_rate, *edges)
        return ops.convert_to_tensor(weights.copy(), dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if len(input_shape) not in (1, 2):
            fix = "For a single channel, pass x[..., 0]."
            raise wrong_shape(self, tuple(input_shape), "(batch, samples)", fix)
        *batch, samples = input_shape
        frames = samples and (samples - self.fft_length % 2) // self.sequence_stride + 1
        return (*batch, self.num_mel_bins, frames)

    def call(self, inputs: Tensor) -> Tensor:
        dtype = self._kerasish_inner_dtype
        framing = self.sequence_length or self.fft_length, self.sequence_stride
        real, imaginary = ops.stft(ops.cast(inputs, dtype), *framing, self.fft_length, self.window)
        sizes, edges = (self.num_mel_bins, self.fft_length // 2 + 1), (self.min_freq, self._highest)
        weights = self.linear_to_mel_weight_matrix(*sizes, self.sampling_rate, *edges, dtype)
        power = ops.matmul((real**2 + imaginary**2) ** (self.mag_exp / 2), weights)
        if self.power_to_db:
            reference = float(np.log10(max(abs(self.ref_power), self.min_power)))
            power = 10 * (ops.log10(ops.maximum(power, self.min_power)) - reference)
            peaks = whole_batch("MelSpectrogram", ops.max(power, (-2, -1)))
            power = ops.maximum(power, ops.max(peaks) - self.top_db)
        return ops.swapaxes(power, -1, -2)


@family.register
class STFTSpectrogram(Layer, built_in=True):
    """A short-time Fourier transform of each channel, as a convolution whose kernels can learn.

    Windows other than "hann", "hamming" and "blackman" need SciPy.

    Shapes: `(batch, samples, channels)` in, `(batch, frames, channels * frequencies)` out, or with
    `expand_dims` `(batch, frames, frequencies, channels)`. "channels_first" moves the last axis.

    Args:
        mode: "magnitude", its "log", "psd" for power, "real", "imag", "angle", or "stft" for the
            real parts and then the imaginary ones.
        frame_length: The samples in a frame.
        frame_step: The samples from one frame to the next. By default half of `frame_length`.
        fft_length: It gives `fft_length // 2 + 1` frequencies. By default the least power of two
            that holds a frame.
        window: What each frame is multiplied by, such as "hann": see `initializers.STFT`.
        periodic: Whether the window is periodic, and not symmetric.
        scaling: How the window is normalized: "density", "spectrum" or None. See
            `initializers.STFT`.
        padding: "valid" for whole frames only, or "same" for `ceil(samples / frame_step)` frames.
        expand_dims: Whether frequencies and channels get an axis each, as `Conv2D` needs.

    >>> layer = layers.STFTSpectrogram("magnitude", frame_length=64, expand_dims=True)
    >>> tuple(layer(np.zeros((2, 256, 1))).shape)
    (2, 7, 33, 1)
    """

    def __init__(
        self,
        mode: str = "log",
        frame_length: int = 256,
        frame_step: int | None = None,
        fft_length: int | None = None,
        window: Any = "hann",
        periodic: bool = False,
        scaling: str | None = "density",
        padding: str = "valid",
        expand_dims: bool = False,
        data_format: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        modes = "log", "magnitude", "psd", "real", "imag", "angle", "stft"
        self.mode = checks.choice(self, "mode", mode, modes)
        self.frame_length = checks.integer(self, "frame_length", frame_length)
        if frame_step is not None and checks.integer(self, "frame_step", frame_step) > frame_length:
            raise checks.refuse(self, "frame_step", frame_step, f"at most {frame_length=}")
        if fft_length is not None:
            checks.integer(self, "fft_length", fft_length, least=frame_length)
        initializers.STFT("real", window, scaling, periodic)  # It checks them.
        self.frame_step, self.fft_length = frame_step, fft_length
        self.window, self.periodic, self.scaling = window, periodic, scaling
        self.padding = checks.choice(self, "padding", padding, ("valid", "same"))
        self.expand_dims = expand_dims
        self.data_format = settings.resolve_data_format(self, data_format)

    @property
    def _step(self) -> int:
        return self.frame_step or max(self.frame_length // 2, 1)

    @property
    def _frequencies(self) -> int:
        return (self.fft_length or 1 << (self.frame_length - 1).bit_length()) // 2 + 1

    @property
    def _sides(self) -> list[str]:
        return [self.mode] if self.mode in ("real", "imag") else ["real", "imag"]

    def build(self, input_shape: Shape) -> None:
        for side in self._sides:
            first = initializers.STFT(side, self.window, self.scaling, self.periodic)
            shape, name = (self.frame_length, 1, self._frequencies), f"{side}_kernel"
            setattr(self, name, self.add_weight(shape, first, name=name))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        check_spatial_rank(self, input_shape, 1, self.data_format)
        is_last = self.data_format == "channels_last"
        samples, channels = input_shape[1:] if is_last else input_shape[:0:-1]
        span = self.frame_length if self.padding == "valid" else 1
        if samples is not None and samples < span:
            raise wrong_shape(self, tuple(input_shape), f"at least {span} samples")
        frames = samples and (samples - span) // self._step + 1
        width = self._frequencies * (2 if self.mode == "stft" else 1)
        *rest, last = (
            (frames, width, channels)
            if self.expand_dims
            else (frames, channels and channels * width)
        )
        return (input_shape[0], *rest, last) if is_last else (input_shape[0], last, *rest)

    def _spectrum(self, parts: list[Tensor]) -> Tensor:
        if self.mode in ("real", "imag", "stft"):
            return ops.concatenate(parts, -1)
        real, imaginary = parts
        if self.mode == "angle":
            return ops.arctan2(imaginary, real)
        power = real**2 + imaginary**2
        if self.mode == "psd":  # All but the ends stand for a negative frequency too.
            counts = np.full(self._frequencies, 2)
            counts[[0, -1]] = 1
            return power * as_tensor(counts, self.compute_dtype)
        magnitude = ops.sqrt(ops.maximum(power, settings.epsilon()))
        return magnitude if self.mode == "magnitude" else ops.log(magnitude)

    def call(self, inputs: Tensor) -> Tensor:
        if (dtype := dtypes.standardize_dtype(inputs.dtype)) not in dtypes.FLOATS:
            raise TypeError(
                f"{describe(self)}: got {dtype}, expected floats. Scale the samples to run from -1 "
                "to 1, as with Rescaling(1 / 32768) for 16-bit sound."
            )
        signals = ops.swapaxes(to_channels_last(inputs, self.data_format), 1, 2)
        batch, channels, samples = signals.shape
        signals = ops.reshape(signals, (batch * channels, samples, 1))
        kernels = (getattr(self, f"{side}_kernel") for side in self._sides)
        options = self._step, self.padding, "channels_last"
        y = self._spectrum([ops.conv(signals, kernel, *options) for kernel in kernels])
        _, frames, width = y.shape
        y = ops.reshape(y, (batch, channels, frames, width))
        if self.expand_dims:
            y = ops.moveaxis(y, 1, -1)
        else:
            y = ops.reshape(ops.swapaxes(y, 1, 2), (batch, frames, channels * width))
        return from_channels_last(y, self.data_format)
