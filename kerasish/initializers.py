"""First values of weights. They are drawn on the host, so a seed gives the same on any backend."""

import math
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.base import checks, dtypes, extras, host_random, registry
from kerasish.base.configurable import Configurable
from kerasish.base.seeds import Seed, SeedGenerator, next_seed
from kerasish.base.types import DType, Identifier, Shape, Tensor
from kerasish.ops.arguments import sizes

__all__ = [
    "STFT",
    "Constant",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "Identity",
    "IdentityInitializer",
    "Initializer",
    "LecunNormal",
    "LecunUniform",
    "Ones",
    "Orthogonal",
    "OrthogonalInitializer",
    "RandomNormal",
    "RandomUniform",
    "STFTInitializer",
    "TruncatedNormal",
    "VarianceScaling",
    "Zeros",
    "constant",
    "deserialize",
    "get",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "identity",
    "lecun_normal",
    "lecun_uniform",
    "ones",
    "orthogonal",
    "random_normal",
    "random_uniform",
    "serialize",
    "stft",
    "truncated_normal",
    "variance_scaling",
    "zeros",
]  # fmt: skip

_family = registry.Family("initializer", "keras.initializers")
deserialize = _family.deserialize
serialize = registry.renaming(registry.serialize, "initializer")

# The standard deviation of a unit normal that is cut off at two deviations.
_TRUNCATED_DEVIATION = 0.87962566103423978


class Initializer(Configurable, built_in=True):
    """Makes the first values of a weight. A subclass defines `__call__(shape, dtype=None)`.

    >>> class Counting(kerasish.initializers.Initializer):
    ...     def __call__(self, shape, dtype=None):
    ...         return ops.reshape(ops.arange(np.prod(shape), dtype=dtype), shape)
    >>> layer = layers.Dense(2, kernel_initializer=Counting())
    >>> layer.build((None, 2))
    >>> layer.kernel.numpy().tolist()
    [[0.0, 1.0], [2.0, 3.0]]
    """

    def __call__(self, shape: Shape, dtype: DType = None) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(shape, dtype=None).")


class _Random(Initializer, built_in=True):
    """Draws its values.

    Args:
        seed: An int gives the same values at every call. With a `SeedGenerator` each call draws new
            ones, and so it does with None, which follows `utils.set_random_seed`.
    """


@_family.register
class Constant(Initializer, built_in=True):
    """Fills a weight with given values.

    Args:
        value: A number, or an array. An array with as many values as the weight fills it in
            order, and any other is broadcast.

    >>> kerasish.initializers.Constant([1.0, 2.0])((2, 2)).tolist()
    [[1.0, 2.0], [1.0, 2.0]]
    """

    def __init__(self, value: Any = 0.0) -> None:
        self.value = value

    def __call__(self, shape: Shape, dtype: DType = None) -> Tensor:
        shape, given = sizes(shape), tuple(np.shape(self.value))
        if given and math.prod(given) == math.prod(shape):
            values = ops.convert_to_tensor(self.value, dtypes.standardize_dtype(dtype))
            return ops.copy(ops.reshape(values, shape))
        pairs = zip(given[::-1], shape[::-1], strict=False)
        if len(given) > len(shape) or any(m not in (1, n) for m, n in pairs):
            raise checks.refuse(self, "shape", shape, f"one that values of shape {given} fill")
        return ops.full(shape, self.value, dtype)


@_family.register
class Zeros(Initializer, built_in=True):
    """Fills a weight with 0, as is usual for a bias.

    >>> kerasish.initializers.Zeros()((2,)).tolist()
    [0.0, 0.0]
    """

    def __call__(self, shape: Shape, dtype: DType = None) -> Tensor:
        return ops.zeros(shape, dtype)


@_family.register
class Ones(Initializer, built_in=True):
    """Fills a weight with 1, as is usual for the scale of a normalization.

    >>> kerasish.initializers.Ones()((2,)).tolist()
    [1.0, 1.0]
    """

    def __call__(self, shape: Shape, dtype: DType = None) -> Tensor:
        return ops.ones(shape, dtype)


def _checked_seed(owner: Initializer, seed: Seed) -> Seed:
    if seed is None or isinstance(seed, SeedGenerator):
        return seed
    return checks.integer(owner, "seed", seed, least=None, fix="Or pass a SeedGenerator.")


def _real(owner: Initializer, name: str, value: float) -> float:
    return checks.number(owner, name, value, least=-math.inf)


def _draw(
    distribution: str, shape: Shape, scale: float, shift: float, dtype: DType, seed: Seed
) -> Tensor:
    """`shift + scale * z`, where `z` is uniform in [0, 1) or a unit normal, truncated or not."""
    shape, dtype = sizes(shape), dtypes.standardize_dtype(dtype)
    generator = host_random.generator(next_seed(seed))
    sample: Any = generator.random if distribution == "uniform" else generator.standard_normal
    precision = "float64" if dtype == "float64" else "float32"
    draws = sample(math.prod(shape), precision)
    if distribution == "truncated_normal":
        while (outside := np.flatnonzero(np.abs(draws) > 2)).size:
            draws[outside] = sample(outside.size, precision)
    draws *= scale
    draws += shift
    return ops.convert_to_tensor(draws.reshape(shape), dtype)


@_family.register
class RandomUniform(_Random, built_in=True):
    """Draws evenly from a range, whatever the weight's shape.

    Args:
        minval: The lower end.
        maxval: The upper end.

    >>> values = kerasish.initializers.RandomUniform(2.0, 3.0, seed=0)((1000,))
    >>> round(float(ops.min(values)), 1), round(float(ops.max(values)), 1)
    (2.0, 3.0)
    """

    def __init__(self, minval: float = -0.05, maxval: float = 0.05, seed: Seed = None) -> None:
        self.minval, self.maxval = _real(self, "minval", minval), _real(self, "maxval", maxval)
        self.seed = _checked_seed(self, seed)

    def __call__(self, shape: Shape, dtype: DType = None) -> Tensor:
        return _draw("uniform", shape, self.maxval - self.minval, self.minval, dtype, self.seed)


@_family.register
class RandomNormal(_Random, built_in=True):
    """Draws from a normal distribution, whatever the weight's shape.

    Args:
        mean: The centre of the distribution.
        stddev: Its standard deviation.

    >>> values = kerasish.initializers.RandomNormal(5.0, 0.5, seed=0)((100, 100))
    >>> round(float(ops.mean(values)), 1), round(float(ops.std(values)), 1)
    (5.0, 0.5)
    """

    _distribution = "normal"

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: Seed = None) -> None:
        self.mean, self.stddev = _real(self, "mean", mean), checks.number(self, "stddev", stddev)
        self.seed = _checked_seed(self, seed)

    def __call__(self, shape: Shape, dtype: DType = None) -> Tensor:
        return _draw(self._distribution, shape, self.stddev, self.mean, dtype, self.seed)


@_family.register
class TruncatedNormal(RandomNormal, built_in=True):
    """A normal whose draws beyond two standard deviations are made again.

    Args:
        stddev: The standard deviation before that. The values have 0.88 times as much.

    >>> values = kerasish.initializers.TruncatedNormal(stddev=1.0, seed=0)((100, 100))
    >>> round(float(ops.max(ops.abs(values))), 1)
    2.0
    """

    _distribution = "truncated_normal"


@_family.register
class VarianceScaling(_Random, built_in=True):
    """Draws around 0 with variance `scale / n`, where `n` counts a weight's inputs or outputs.

    By default the last axis has the outputs, the one before it the inputs, and the others are a
    convolution's window, whose size multiplies both counts.

    Args:
        scale: The variance when `n` is 1.
        mode: `n` counts the inputs for "fan_in" and the outputs for "fan_out", and is the mean of
            the two for "fan_avg".
        distribution: "uniform", "untruncated_normal", or "truncated_normal", which "normal" also
            stands for. Each gives the same variance.
        input_axes: The axes whose sizes multiply to the number of inputs. It needs `output_axes`.
        output_axes: The axes whose sizes multiply to the number of outputs. It needs `input_axes`.

    >>> values = kerasish.initializers.VarianceScaling(scale=50.0, seed=0)((100, 200))
    >>> round(float(ops.var(values)), 1)
    0.5
    """

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: Seed = None,
        input_axes: list[int] | None = None,
        output_axes: list[int] | None = None,
    ) -> None:
        self.scale, self.seed = checks.number(self, "scale", scale), _checked_seed(self, seed)
        self.mode = checks.choice(self, "mode", mode, ("fan_in", "fan_out", "fan_avg"))
        options = ("uniform", "truncated_normal", "untruncated_normal", "normal")
        distribution = checks.choice(self, "distribution", distribution, options)
        self.distribution = "truncated_normal" if distribution == "normal" else distribution
        if (input_axes is None) != (output_axes is None):
            raise checks.refuse(
                self, "input_axes", input_axes, "both it and output_axes, or neither"
            )
        self.input_axes, self.output_axes = input_axes, output_axes

    def _fans(self, shape: Shape) -> tuple[int, int]:
        if self.input_axes is not None and self.output_axes is not None:
            inputs, outputs = ([shape[i] for i in a] for a in (self.input_axes, self.output_axes))
            return math.prod(inputs), math.prod(outputs)
        if len(shape) < 2:
            return math.prod(shape), math.prod(shape)
        window = math.prod(shape[:-2])
        return shape[-2] * window, shape[-1] * window

    def __call__(self, shape: Shape, dtype: DType = None) -> Tensor:
        fan_in, fan_out = self._fans(sizes(shape))
        fan = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[self.mode]
        deviation = math.sqrt(self.scale / max(1, fan))
        if self.distribution == "uniform":
            limit = math.sqrt(3) * deviation
            return _draw("uniform", shape, 2 * limit, -limit, dtype, self.seed)
        if self.distribution == "truncated_normal":
            deviation /= _TRUNCATED_DEVIATION
        return _draw(self.distribution, shape, deviation, 0.0, dtype, self.seed)


class _Preset(VarianceScaling, built_in=True):
    _settings: tuple[float, str, str]

    def __init__(
        self,
        seed: Seed = None,
        input_axes: list[int] | None = None,
        output_axes: list[int] | None = None,
    ) -> None:
        super().__init__(*self._settings, seed, input_axes, output_axes)


@_family.register
class GlorotUniform(_Preset, built_in=True):
    """Draws evenly within `sqrt(6 / (inputs + outputs))` of 0. It is most kernels' default.

    >>> values = kerasish.initializers.GlorotUniform(seed=0)((200, 400))
    >>> round(float(ops.max(values)), 2)
    0.1
    """

    _settings = 1.0, "fan_avg", "uniform"


@_family.register
class GlorotNormal(_Preset, built_in=True):
    """Draws from a truncated normal, with variance `2 / (inputs + outputs)`.

    >>> values = kerasish.initializers.GlorotNormal(seed=0)((50, 150))
    >>> round(float(ops.std(values)), 2)
    0.1
    """

    _settings = 1.0, "fan_avg", "truncated_normal"


@_family.register
class HeUniform(_Preset, built_in=True):
    """Draws evenly within `sqrt(6 / inputs)` of 0, which suits a layer with `relu`.

    >>> values = kerasish.initializers.HeUniform(seed=0)((600, 10))
    >>> round(float(ops.max(values)), 2)
    0.1
    """

    _settings = 2.0, "fan_in", "uniform"


@_family.register
class HeNormal(_Preset, built_in=True):
    """Draws from a truncated normal, with variance `2 / inputs`, which suits a layer with `relu`.

    >>> values = kerasish.initializers.HeNormal(seed=0)((200, 50))
    >>> round(float(ops.std(values)), 2)
    0.1
    """

    _settings = 2.0, "fan_in", "truncated_normal"


@_family.register
class LecunUniform(_Preset, built_in=True):
    """Draws evenly within `sqrt(3 / inputs)` of 0.

    >>> values = kerasish.initializers.LecunUniform(seed=0)((300, 10))
    >>> round(float(ops.max(values)), 2)
    0.1
    """

    _settings = 1.0, "fan_in", "uniform"


@_family.register
class LecunNormal(_Preset, built_in=True):
    """Draws from a truncated normal, with variance `1 / inputs`, as `selu` needs.

    >>> values = kerasish.initializers.LecunNormal(seed=0)((100, 100))
    >>> round(float(ops.std(values)), 2)
    0.1
    """

    _settings = 1.0, "fan_in", "truncated_normal"


@_family.register
class Orthogonal(_Random, built_in=True):
    """Draws a matrix with orthonormal rows or columns, as is usual for a recurrent kernel.

    All axes but the last count as rows. The shape needs at least two.

    Args:
        gain: Multiplies the matrix.

    >>> q = ops.convert_to_numpy(kerasish.initializers.Orthogonal(seed=0)((3, 2)))
    >>> np.allclose(q.T @ q, np.eye(2), atol=1e-6)
    True
    """

    def __init__(self, gain: float = 1.0, seed: Seed = None) -> None:
        self.gain, self.seed = _real(self, "gain", gain), _checked_seed(self, seed)

    def __call__(self, shape: Shape, dtype: DType = None) -> Tensor:
        if len(shape) < 2:
            raise checks.refuse(self, "shape", shape, "at least two axes")
        rows, columns = math.prod(shape[:-1]), shape[-1]
        generator = host_random.generator(next_seed(self.seed))
        q, r = np.linalg.qr(generator.standard_normal((max(rows, columns), min(rows, columns))))
        q *= self.gain * np.sign(np.diag(r))  # Without the signs the draw is not uniform.
        matrix = q.T if rows < columns else q
        return ops.convert_to_tensor(matrix.reshape(shape), dtypes.standardize_dtype(dtype))


@_family.register
class Identity(Initializer, built_in=True):
    """A matrix with one value on its diagonal, and 0 elsewhere. It need not be square.

    Args:
        gain: The value on the diagonal.

    >>> kerasish.initializers.Identity(2.0)((2, 3)).tolist()
    [[2.0, 0.0, 0.0], [0.0, 2.0, 0.0]]
    """

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = _real(self, "gain", gain)

    def __call__(self, shape: Shape, dtype: DType = None) -> Tensor:
        if len(shape) != 2:
            raise checks.refuse(self, "shape", shape, "two axes")
        return ops.multiply(ops.eye(shape[0], shape[1], dtype=dtype), self.gain)


_WINDOWS: dict[str, Any] = {"hann": np.hanning, "hamming": np.hamming, "blackman": np.blackman}


@_family.register
class STFT(Initializer, built_in=True):
    """The `(frame_length, 1, frequencies)` kernel of a convolution that is a Fourier transform.

    Args:
        side: "real" or "imag".
        window: "hann", "hamming", "blackman", another name of SciPy's, an array, or None.
        scaling: The window is divided by its Euclidean norm for "density", by the sum of its
            magnitudes for "spectrum", and by nothing for None.
        periodic: Whether a named window is a period of one, instead of symmetric.

    >>> kernel = kerasish.initializers.STFT(window=None)((4, 1, 3))
    >>> kernel[:, 0, -1].tolist()  # The cosine of the highest frequency.
    [1.0, -1.0, 1.0, -1.0]
    """

    def __init__(
        self,
        side: str = "real",
        window: Any = "hann",
        scaling: str | None = "density",
        periodic: bool = False,
    ) -> None:
        self.side = checks.choice(self, "side", side, ("real", "imag"))
        self.scaling = checks.choice(self, "scaling", scaling, ("density", "spectrum", None))
        self.window, self.periodic = window, periodic
        if isinstance(window, str):
            self._named_window(1)  # Checks the name.

    def _named_window(self, length: int) -> np.ndarray:
        if self.window in _WINDOWS:
            return _WINDOWS[self.window](length + (self.periodic and length > 1))[:length]
        signal = extras.require("scipy.signal", "images", f"The window {self.window!r}")
        try:
            return signal.get_window(self.window, length, self.periodic)
        except ValueError:
            raise checks.refuse(self, "window", self.window, "a name such as 'hann'") from None

    def __call__(self, shape: Shape, dtype: DType = None) -> Tensor:
        if len(shape) != 3:
            raise checks.refuse(self, "shape", shape, "(frame_length, 1, frequencies)")
        length, _, count = shape
        angles = np.outer(np.arange(length), np.linspace(0, -np.pi, count))
        kernel = np.cos(angles) if self.side == "real" else np.sin(angles)
        if (window := self.window) is not None:
            window = self._named_window(length) if isinstance(window, str) else np.asarray(window)
            if window.shape != (length,):
                raise checks.refuse(self, "window", self.window, f"{length} numbers")
            order = {"density": 2, "spectrum": 1}.get(self.scaling)
            kernel *= window[:, None] / (np.linalg.norm(window, order) if order else 1)
        kernel = np.repeat(kernel[:, None], shape[1], 1)
        return ops.convert_to_tensor(kernel, dtypes.standardize_dtype(dtype))


def get(identifier: Identifier) -> Any:
    """The initializer that a name, a config, a class or an array of values stands for."""
    return (
        Constant(identifier)
        if hasattr(identifier, "shape") and not callable(identifier)
        else _family.get(identifier)
    )


constant, zeros, ones = Constant, Zeros, Ones
random_uniform, random_normal, truncated_normal = RandomUniform, RandomNormal, TruncatedNormal
variance_scaling, glorot_uniform, glorot_normal = VarianceScaling, GlorotUniform, GlorotNormal
he_uniform, he_normal, lecun_uniform, lecun_normal = HeUniform, HeNormal, LecunUniform, LecunNormal
orthogonal = OrthogonalInitializer = Orthogonal
identity = IdentityInitializer = Identity
stft = STFTInitializer = STFT
uniform, normal, zero, one = RandomUniform, RandomNormal, Zeros, Ones
_family.alias(RandomUniform, "uniform")
_family.alias(RandomNormal, "normal")
_family.alias(STFT, "STFTInitializer")
_family.alias(Zeros, "zero")
_family.alias(Ones, "one")
_family.alias(Orthogonal, "OrthogonalInitializer")
_family.alias(Identity, "IdentityInitializer")
