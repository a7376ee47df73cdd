"""Functions between floats and small integers, and the settings of `quantize`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.base import checks, dtypes, policies, registry
from kerasish.base.configurable import Configurable
from kerasish.base.not_offered import QUANTIZED_FORMATS, refusal
from kerasish.base.types import Axes, Identifier, Shape, Tensor
from kerasish.graph.op import op

__all__ = [
    "AbsMaxQuantizer", "Int4QuantizationConfig", "Int8QuantizationConfig", "QuantizationConfig",
    "QuantizationReport", "Quantizer", "abs_max_quantize",
    "abs_max_quantize_grouped_with_zero_point", "deserialize", "fake_quant_with_min_max_vars",
    "get", "pack_int2", "pack_int4", "serialize", "unpack_int2", "unpack_int4",
]  # fmt: skip

family = registry.Family("quantizer", "keras.quantizers")
serialize, deserialize = registry.serialize, family.deserialize

globals().update(
    (name, refusal(name, QUANTIZED_FORMATS))
    for name in (
        "AWQConfig", "Float8QuantizationConfig", "GPTQConfig", "TernaryQuantizationConfig",
        "compute_float8_amax_history", "compute_float8_scale", "pack_ternary",
        "quantize_and_dequantize", "unpack_ternary",
    )
)  # fmt: skip


def _checked_range(owner: object, value_range: Sequence[int], dtype: str) -> Sequence[int]:
    least, most = dtypes.exact_range(dtypes.standardize_dtype(dtype))
    if len(value_range) != 2 or not least <= value_range[0] < value_range[1] <= most:
        raise checks.refuse(owner, "value_range", value_range, f"two rising ints that fit {dtype}")
    return value_range


def _widened(x: Any) -> tuple[Tensor, str]:
    """As floats in which an epsilon does not vanish, and the dtype for a scale."""
    x = ops.convert_to_tensor(x)
    dtype = ops.dtype(x) if dtypes.is_float(x.dtype) else dtypes.floatx()
    return ops.cast(x, dtypes.at_least_32(dtype)), dtype


def abs_max_quantize(
    inputs: Any,
    axis: Axes,
    value_range: Sequence[int] = (-127, 127),
    dtype: str = "int8",
    epsilon: float = 1e-7,
    to_numpy: bool = False,
) -> tuple[Tensor, Tensor]:
    """`(round(inputs * scale), scale)`, where the largest size along `axis` fills `value_range`.

    Args:
        inputs: The floats to round.
        axis: The axes whose values share a scale. The scale keeps them, with size 1.
        value_range: The least and the greatest integer. The largest size becomes the greatest.
        dtype: Of the integers.
        epsilon: Added to the largest size, so that zeros have a finite scale.
        to_numpy: Changes no result. In Keras it chooses where the arithmetic is done.
    """
    low, high = _checked_range("abs_max_quantize", value_range, dtype)
    x, scale_dtype = _widened(inputs)
    largest = ops.max(ops.abs(x), axis, keepdims=True) + epsilon
    scale = ops.full_like(largest, high) / largest  # torch would multiply by the reciprocal.
    scale = ops.cast(ops.minimum(scale, 65504) if scale_dtype == "float16" else scale, scale_dtype)
    return ops.cast(ops.clip(ops.round(x * scale), low, high), dtype), scale


def abs_max_quantize_grouped_with_zero_point(
    inputs: Any,
    block_size: int,
    value_range: Sequence[int] = (-8, 7),
    dtype: str = "int8",
    epsilon: float = 1e-7,
    to_numpy: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """`(codes, scale, zero)` for a matrix, which is about `(codes - zero) * scale`.

    Each column has a scale and a zero for every `block_size` rows.
    """
    owner = "abs_max_quantize_grouped_with_zero_point"
    low, high = _checked_range(owner, value_range, dtype)
    x, scale_dtype = _widened(inputs)
    if x.ndim != 2:
        raise checks.refuse(owner, "inputs.shape", tuple(x.shape), "(rows, columns)")
    (rows, columns), size = x.shape, checks.integer(owner, "block_size", block_size)
    blocks = ops.reshape(ops.pad(x, [(0, -rows % size), (0, 0)]), (-1, size, columns))
    least, most = ops.minimum(ops.min(blocks, 1), 0), ops.maximum(ops.max(blocks, 1), 0)
    tiny = float(np.finfo("float16" if scale_dtype == "float16" else "float32").tiny)
    scale = ops.cast(ops.maximum((most - least + epsilon) / (high - low), tiny), scale_dtype)
    zero = ops.clip(ops.round(-least / scale) + low, low, high)
    codes = ops.clip(ops.round(blocks / scale[:, None]) + zero[:, None], low, high)
    return ops.cast(ops.reshape(codes, (-1, columns))[:rows], dtype), scale, ops.cast(zero, dtype)


@op
def fake_quant_with_min_max_vars(
    inputs: Any,
    min_vals: Any,
    max_vals: Any,
    num_bits: int = 8,
    narrow_range: bool = False,
    axis: int | None = None,
) -> Tensor:
    """Rounds to `2 ** num_bits` levels from about `min_vals` to `max_vals`, of which 0 is one.

    The gradient goes straight to the input inside the range, and to the nearer bound outside.

    Args:
        inputs: Floats. The result has their dtype.
        min_vals, max_vals: The bounds: numbers, or vectors with one for each place on `axis`.
        num_bits: At least 2.
        narrow_range: Leaves out the lowest level.
        axis: Where the bounds are vectors, the axis that they lie along.
    """
    bits = checks.integer("fake_quant_with_min_max_vars", "num_bits", num_bits, least=2)
    (x, dtype), first, last = _widened(inputs), int(narrow_range), 2**bits - 1
    low, high = (ops.cast(bound, x.dtype) for bound in (min_vals, max_vals))
    if axis is not None and low.ndim == 1:
        shape = [1] * x.ndim
        shape[axis] = -1
        low, high = ops.reshape(low, shape), ops.reshape(high, shape)
    span = ops.where(high == low, 1, high - low)
    step, per_step = span / (last - first), (last - first) / span
    zero = ops.floor(ops.clip(first - low / step, first, last) + 0.5)
    bottom, top = (first - zero) * step, (last - zero) * step
    levels = ops.floor((ops.clip(x, bottom, top) - bottom) * per_step + 0.5) + (first - zero)
    rounded = ops.where(high == low, low, levels * step)
    path = ops.where(x < bottom, low, ops.where(x > top, high, x))
    return ops.cast(ops.stop_gradient(rounded) + (path - ops.stop_gradient(path)), dtype)


def _bytes(owner: str, x: Any, dtype: str, must_match: bool) -> np.ndarray:
    allowed = checks.choice(owner, "dtype", dtype, ("int8", "uint8"))
    array = ops.convert_to_numpy(x)
    if array.dtype.name not in ((allowed,) if must_match else ("int8", "uint8")):
        raise TypeError(f"{owner}: got a tensor of {array.dtype}, expected {dtype}. Cast it.")
    return array


def _pack(bits: int, arr: Any, axis: int, dtype: str) -> tuple[Tensor, Shape, int]:
    owner, count = f"pack_int{bits}", 8 // bits
    values = np.moveaxis(_bytes(owner, arr, dtype, must_match=True), axis, -1)
    least = -(2 ** (bits - 1)) if dtype == "int8" else 0
    if (outside := values[(values < least) | (values >= least + 2**bits)]).size:
        raise ValueError(f"{owner}: got {outside[0]}, expected {least} to {least + 2**bits - 1}.")
    *others, length = values.shape
    fields = np.pad(values, [(0, 0)] * len(others) + [(0, -length % count)]).view("uint8")
    fields = fields.reshape(*others, -(-length // count), count) & (2**bits - 1)
    packed = np.bitwise_or.reduce(fields << np.arange(0, 8, bits, dtype="uint8"), -1)
    packed = np.ascontiguousarray(np.moveaxis(packed, -1, axis)).view(dtype)
    return ops.convert_to_tensor(packed), packed.shape, length


def _unpack(bits: int, packed: Any, length: int, axis: int, dtype: str) -> Tensor:
    owner, base = f"unpack_int{bits}", 2**bits
    checks.choice(owner, "dtype", dtype, ("int8", "uint8"))
    if ops.dtype(packed) not in ("int8", "uint8"):
        raise TypeError(f"{owner}: got a tensor of {ops.dtype(packed)}, expected int8 or uint8.")
    x = ops.moveaxis(ops.cast(packed, "int32"), axis, -1)
    fields = ops.stack([x // 2**shift % base for shift in range(0, 8, bits)], -1)
    if dtype == "int8":
        fields = (fields + base // 2) % base - base // 2
    room = x.shape[-1] * 8 // bits
    if not 0 <= length <= room:
        raise checks.refuse(owner, "orig_len", length, f"at most the {room} that are packed")
    values = ops.reshape(fields, (*x.shape[:-1], room))[..., :length]
    return ops.cast(ops.moveaxis(values, -1, axis), dtype)


def pack_int4(arr: Any, axis: int = 0, dtype: str = "int8") -> tuple[Tensor, Shape, int]:
    """Two values in each byte, the first in its low bits. Also gives its shape, and `orig_len`.

    A value that does not fit is refused.
    """
    return _pack(4, arr, axis, dtype)


def pack_int2(arr: Any, axis: int = 0, dtype: str = "int8") -> tuple[Tensor, Shape, int]:
    """Like `pack_int4`, with four values in each byte.

    A value that does not fit is refused.
    """
    return _pack(2, arr, axis, dtype)


def unpack_int4(packed: Any, orig_len: int, axis: int = 0, dtype: str = "int8") -> Tensor:
    """The inverse of `pack_int4`."""
    return _unpack(4, packed, orig_len, axis, dtype)


def unpack_int2(packed: Any, orig_len: int, axis: int = 0, dtype: str = "int8") -> Tensor:
    """The inverse of `pack_int2`."""
    return _unpack(2, packed, orig_len, axis, dtype)


@family.register
class Quantizer(Configurable, built_in=True):
    """The base class. A subclass defines `__call__`; this one gives its input back.

    Args:
        output_dtype: Of the integers that it makes.

    >>> class Sign(kerasish.quantizers.Quantizer):
    ...     def __call__(self, x):
    ...         return ops.cast(ops.sign(x), self.output_dtype), 1.0
    >>> Sign()([-0.3, 2.0])[0].tolist()
    [-1, 1]
    """

    def __init__(self, output_dtype: str = "int8") -> None:
        self.output_dtype = output_dtype

    def __call__(self, x: Any) -> Any:
        return x


@family.register
class AbsMaxQuantizer(Quantizer, built_in=True):
    """`abs_max_quantize` with its settings. The axis is the call's, or this one, or the last.

    Args:
        axis: The axes whose values share a scale.
        value_range: The least and the greatest integer. The largest size becomes the greatest.
        epsilon: Added to the largest size, so that zeros have a finite scale.

    >>> codes, scale = kerasish.quantizers.AbsMaxQuantizer()([-2.0, 0.5])
    >>> codes.tolist(), scale.tolist()
    ([-127, 32], [63.5])
    """

    def __init__(
        self,
        axis: Axes = None,
        value_range: Sequence[int] = (-127, 127),
        epsilon: float = 1e-7,
        output_dtype: str = "int8",
    ) -> None:
        super().__init__(output_dtype)
        self.axis = axis if axis is None else tuple(np.atleast_1d(axis).tolist())
        self.value_range = tuple(_checked_range(self, value_range, output_dtype))
        self.epsilon = checks.number(self, "epsilon", epsilon)

    def __call__(self, x: Any, axis: Axes = None, to_numpy: bool = False) -> tuple[Tensor, Tensor]:
        axis = (self.axis or -1) if axis is None else axis
        return abs_max_quantize(x, axis, self.value_range, self.output_dtype, self.epsilon)


@family.register
class QuantizationConfig(Configurable, built_in=True):
    """How `quantize` rounds. This is the base class.

    Args:
        weight_quantizer: By default an `AbsMaxQuantizer` over the axes of the inputs.
        activation_quantizer: Rounds a layer's inputs at each call. None leaves them as they are.

    >>> config = kerasish.quantizers.Int8QuantizationConfig()
    >>> isinstance(config, kerasish.quantizers.QuantizationConfig), config.mode
    (True, 'int8')
    """

    mode: str | None = None

    def __init__(self, weight_quantizer: Any = None, activation_quantizer: Any = None) -> None:
        self.weight_quantizer, self.activation_quantizer = weight_quantizer, activation_quantizer
        if weight_quantizer is not None:
            checks.choice(self, "output_dtype", weight_quantizer.output_dtype, ("int8",))


@family.register
class Int8QuantizationConfig(QuantizationConfig, built_in=True):
    """Weights in 8 bits, and by default the inputs too.

    To round the weights alone:

    >>> model = Sequential([Input((4,)), layers.Dense(2)])
    >>> report = model.quantize(config=kerasish.quantizers.Int8QuantizationConfig(None, None))
    Quantized 1 layers to int8, skipped 0:
      sequential/dense: int8_from_float32
    """

    mode = "int8"

    def __init__(self, weight_quantizer: Any = None, activation_quantizer: Any = "default") -> None:
        inputs = AbsMaxQuantizer() if activation_quantizer == "default" else activation_quantizer
        super().__init__(weight_quantizer, inputs)


@family.register
class Int4QuantizationConfig(QuantizationConfig, built_in=True):
    """Weights in 4 bits. By default the inputs stay as they are.

    Args:
        block_size: So many inputs share a scale and a zero point. With None or -1, each output has
            one scale, and quantizers may be given.

    >>> model = Sequential([Input((8,)), layers.Dense(2)])
    >>> report = model.quantize(config=kerasish.quantizers.Int4QuantizationConfig(block_size=4))
    Quantized 1 layers to int4, skipped 0:
      sequential/dense: int4/4_from_float32
    """

    mode = "int4"

    def __init__(
        self,
        weight_quantizer: Any = None,
        activation_quantizer: Any = "default",
        block_size: int | None = 128,
    ) -> None:
        inputs = None if activation_quantizer == "default" else activation_quantizer
        super().__init__(weight_quantizer, inputs)
        self.block_size = block_size
        if block_size not in (None, -1):
            checks.integer(self, "block_size", block_size, fix="For no blocks, pass None.")
            if weight_quantizer or inputs:
                raise checks.refuse(self, "block_size", block_size, "None, to go with quantizers")
        if weight_quantizer is not None:
            checks.choice(self, "value_range", tuple(weight_quantizer.value_range), [(-8, 7)])


def config_for(mode: Any, config: Any) -> QuantizationConfig:
    """What the arguments of `quantize` come to."""
    if isinstance(config, str):
        mode, config = config, None
    if config is None:
        kind = policies.QuantizedDTypePolicy(mode, "float32").quantization_mode
        checks.choice("quantize", "mode", mode, ("int8", "int4"))
        return Int8QuantizationConfig() if kind == "int8" else Int4QuantizationConfig()
    if not isinstance(config, Int8QuantizationConfig | Int4QuantizationConfig):
        expected = "an Int8QuantizationConfig or an Int4QuantizationConfig"
        raise checks.refuse("quantize", "config", config, expected)
    if mode not in (None, config.mode):
        raise checks.refuse("quantize", "mode", mode, f"None or the config's {config.mode!r}")
    return config


def config_for_policy(policy: Any) -> QuantizationConfig:
    """For a quantized layer that was given no config."""
    if policy.quantization_mode == "int8":
        return Int8QuantizationConfig()
    return Int4QuantizationConfig(block_size=policy.block_size)


class QuantizationReport:
    """What `Model.quantize` did.

    Args:
        mode: The one that was asked for, "int8" or "int4".

    Attributes:
        quantized: `(path, mode, policy's name)` for each layer that it changed.
        skipped: `(path, reason)` for each of the others.

    >>> report = Sequential([Input((4,)), layers.Dense(2), layers.ReLU()]).quantize("int8")
    Quantized 1 layers to int8, skipped 1:
      sequential/dense: int8_from_float32
      sequential/re_lu: no quantize support
    >>> report.num_quantized
    1
    """

    SKIP_NO_SUPPORT, SKIP_FILTERED = "no quantize support", "filtered out"
    SKIP_ALREADY_QUANTIZED, SKIP_SHARED = "already quantized", "another layer holds its kernel"

    def __init__(self, mode: str | None = None) -> None:
        self.mode = mode
        self.quantized: list[tuple[str, str | None, str]] = []
        self.skipped: list[tuple[str, str]] = []

    def add_quantized(self, path: str, mode: str | None, scheme: str) -> None:
        """Notes a layer that was changed. `scheme` is the name of its new policy."""
        self.quantized.append((path, mode, scheme))

    def add_skipped(self, path: str, reason: str) -> None:
        """Notes a layer that was left as it was."""
        self.skipped.append((path, reason))

    @property
    def num_quantized(self) -> int:
        """How many layers were changed."""
        return len(self.quantized)

    @property
    def num_skipped(self) -> int:
        """How many layers were left as they were."""
        return len(self.skipped)

    def skipped_by_reason(self, reason: str) -> list[str]:
        """The paths of the layers with this reason, such as `SKIP_FILTERED`."""
        return [path for path, why in self.skipped if why == reason]

    def render(self) -> str:
        """A line for each layer, under the counts."""
        head = f"Quantized {self.num_quantized} layers to {self.mode}, skipped {self.num_skipped}:"
        rows: list[tuple] = [*self.quantized, *self.skipped]
        return "\n".join([head, *(f"  {row[0]}: {row[-1]}" for row in rows)])

    __repr__ = render


def get(identifier: Identifier, **kwargs: Any) -> Any:
    """For a name, a config, a class or a quantizer. `kwargs` go to a name's or class's instance."""
    found = family.find(identifier) if isinstance(identifier, str) else identifier
    if isinstance(found, type):
        return found(**kwargs)
    if kwargs:
        raise checks.refuse("get", "identifier", identifier, f"a name or a class, for {kwargs}")
    return family.get(found)
