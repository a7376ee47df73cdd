"""Convolution and pooling over one to three axes."""

from collections.abc import Sequence
from typing import Any

from kerasish.backend.interface import Padding, Reduction, Sizes
from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.settings import resolve_data_format
from kerasish.base.sizes import remembering, surely
from kerasish.base.types import Shape, Tensor
from kerasish.graph.op import op
from kerasish.ops import windows
from kerasish.tensors.convert import as_float, as_tensor

__all__ = [
    "adaptive_average_pool", "adaptive_max_pool", "average_pool", "conv", "conv_transpose",
    "depthwise_conv", "max_pool", "separable_conv",
]  # fmt: skip

Ints = int | Sequence[int]

# The last two axes of a kernel.
_GROUPED = "channels // groups, filters"
_DEPTHWISE = "channels, multiplier"
_TRANSPOSED = "filters, channels"


@remembering
def _check_fit(owner: str, shape: Shape, kernel: Shape, data_format: str, layout: str) -> None:
    """`layout` says what the last two axes of the kernel are."""
    if len(shape) == len(kernel) and 3 <= len(shape) <= 5:
        channels, (first, second) = shape[-1 if data_format == "channels_last" else 1], kernel[-2:]
        if layout == _GROUPED:
            fits = channels % first == 0 and second % max(channels // first, 1) == 0
        else:
            fits = channels == (first if layout == _DEPTHWISE else second)
        if fits:
            return
    raise ValueError(
        f"{owner}: got inputs of shape {tuple(shape)} and a kernel of shape "
        f"{tuple(kernel)}, expected a kernel of (*window, {layout}) over one to three axes."
    )


def _operands(
    owner: str, inputs: Any, kernel: Any, data_format: str, layout: str
) -> tuple[Tensor, Tensor]:
    """The inputs with their channels last, and the kernel, in one dtype."""
    x, kernel = inputs, as_float(kernel)
    if not kernels.is_tensor(x) or x.dtype != kernel.dtype:
        x = as_tensor(inputs, kernels.dtype(kernel))
    _check_fit(owner, x.shape, kernel.shape, data_format, layout)
    return windows.to_channels_last(x, data_format), kernel


def _steps(owner: str, rank: int, strides: Ints, dilation_rate: Ints) -> tuple[Sizes, Sizes]:
    return (
        checks.integers(owner, "strides", strides, rank),
        checks.integers(owner, "dilation_rate", dilation_rate, rank),
    )


@remembering
def _sliding(
    owner: str, shape: Shape, kernel: Shape, strides: Ints, padding: str, dilation: Ints
) -> tuple[Sizes, Padding, Sizes, bool]:
    """The strides, the padding, the dilation, and whether the padding depends on free sizes."""
    strides, dilation = _steps(owner, len(shape) - 2, strides, dilation)
    spans = windows.spans(kernel[:-2], dilation)
    amounts = windows.padding_amounts(owner, shape[1:-1], spans, strides, padding)
    return strides, tuple(amounts), dilation, any(type(before) is not int for before, _ in amounts)


def _slide(
    owner: str, x: Tensor, kernel: Tensor, bias: Any, strides: Ints, padding: str, dilation: Ints
) -> Tensor:
    steps, amounts, rates, free = _sliding(owner, x.shape, kernel.shape, strides, padding, dilation)
    if free:
        x, amounts = kernels.pad(x, [(0, 0), *amounts, (0, 0)], 0.0), [(0, 0)] * len(amounts)
    bias = None if bias is None else as_tensor(bias, kernels.dtype(kernel))
    return kernels.conv(x, kernel, bias, steps, amounts, rates)


@op
def conv(
    inputs: Any,
    kernel: Any,
    strides: Ints = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Ints = 1,
    *,
    bias: Any = None,
) -> Tensor:
    """Slides a kernel over one to three axes, and sums its products with each window.

    Args:
        inputs: Of shape `(batch, *spatial, channels)`, if the channels come last.
        kernel: Of shape `(*window, channels // groups, filters)`.
        strides: How far the window moves: one int, or one for each axis.
        padding: "valid" for none, "same" to keep the size at stride 1, or "causal" to pad only the
            start.
        data_format: "channels_last" or "channels_first". By default `config.image_data_format()`.
        dilation_rate: The distance between the places that the kernel's weights go with.
        bias: A vector that is added along the channels of the result.

    >>> steps, kernel = np.array([1.0, 2.0, 4.0]).reshape(1, 3, 1), np.ones((2, 1, 1))
    >>> ops.conv(steps, kernel)[0, :, 0].tolist()
    [3.0, 6.0]
    """
    data_format = resolve_data_format("conv", data_format)
    x, kernel = _operands("conv", inputs, kernel, data_format, _GROUPED)
    y = _slide("conv", x, kernel, bias, strides, padding, dilation_rate)
    return windows.from_channels_last(y, data_format)


def conv_peaks(x: Tensor, kernel: Tensor, strides: Ints, padding: str, dilation: Ints) -> Tensor:
    """The maximum of a channels-last `conv` over all places."""
    x, kernel = _operands("conv", x, kernel, "channels_last", _GROUPED)
    geometry = _sliding("conv", x.shape, kernel.shape, strides, padding, dilation)[:3]
    if (peaks := kernels.conv_peaks(x, kernel, *geometry)) is not None:
        return peaks
    y = _slide("conv", x, kernel, None, strides, padding, dilation)
    return kernels.reduce("max", y, tuple(range(1, y.ndim - 1)), False)


@op
def depthwise_conv(
    inputs: Any,
    kernel: Any,
    strides: Ints = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Ints = 1,
    *,
    bias: Any = None,
) -> Tensor:
    """Convolves each channel by itself, which gives `channels * multiplier` channels.

    Args:
        inputs: Of shape `(batch, *spatial, channels)`, if the channels come last.
        kernel: Of shape `(*window, channels, multiplier)`.
        strides: How far the window moves: one int, or one for each axis.
        padding: "valid" for none, or "same" to keep the size at stride 1.
        data_format: "channels_last" or "channels_first". By default `config.image_data_format()`.
        dilation_rate: The distance between the places that the kernel's weights go with.
        bias: A vector that is added along the channels of the result.

    >>> tuple(ops.depthwise_conv(np.ones((1, 5, 5, 3)), np.ones((3, 3, 3, 2))).shape)
    (1, 3, 3, 6)
    """
    data_format = resolve_data_format("depthwise_conv", data_format)
    x, kernel = _operands("depthwise_conv", inputs, kernel, data_format, _DEPTHWISE)
    grouped = kernels.reshape(kernel, (*kernel.shape[:-2], 1, -1))
    y = _slide("depthwise_conv", x, grouped, bias, strides, padding, dilation_rate)
    return windows.from_channels_last(y, data_format)


@op
def separable_conv(
    inputs: Any,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: Ints = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Ints = 1,
    *,
    bias: Any = None,
) -> Tensor:
    """`depthwise_conv`, then `conv` with a window of 1.

    Args:
        inputs: Of shape `(batch, *spatial, channels)`, if the channels come last.
        depthwise_kernel: Of shape `(*window, channels, multiplier)`.
        pointwise_kernel: Of shape `(1, ..., channels * multiplier, filters)`.
        strides: How far the window moves: one int, or one for each axis.
        padding: "valid" for none, or "same" to keep the size at stride 1.
        data_format: "channels_last" or "channels_first". By default `config.image_data_format()`.
        dilation_rate: The distance between the places that the kernel's weights go with.
        bias: A vector that is added along the channels of the result.
    """
    y = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(y, pointwise_kernel, data_format=data_format, bias=bias)


@op
def conv_transpose(
    inputs: Any,
    kernel: Any,
    strides: Ints = 1,
    padding: str = "valid",
    output_padding: Ints | None = None,
    data_format: str | None = None,
    dilation_rate: Ints = 1,
    *,
    bias: Any = None,
) -> Tensor:
    """The gradient of `conv` with respect to its input, which enlarges by the strides.

    Args:
        inputs: Of shape `(batch, *spatial, channels)`, if the channels come last.
        kernel: Of shape `(*window, filters, channels)`.
        strides: How far apart neighbouring inputs land: one int, or one for each axis.
        padding: That of the `conv` that it undoes: "valid" or "same".
        output_padding: With strides, `conv` takes several sizes to one. This chooses among them.
        data_format: "channels_last" or "channels_first". By default `config.image_data_format()`.
        dilation_rate: The distance between the places that the kernel's weights go with.
        bias: A vector that is added along the channels of the result.

    >>> tuple(ops.conv_transpose(np.ones((1, 4, 3)), np.ones((3, 8, 3)), 2, "same").shape)
    (1, 8, 8)
    """
    owner = "conv_transpose"
    data_format = resolve_data_format(owner, data_format)
    x, kernel = _operands(owner, inputs, kernel, data_format, _TRANSPOSED)
    strides, dilation = _steps(owner, x.ndim - 2, strides, dilation_rate)
    spans = windows.spans(kernel.shape[:-2], dilation)
    margins = windows.transposed_margins(owner, spans, strides, padding, output_padding)
    y = kernels.conv_transpose(x, kernel, strides, dilation)
    if any(after > 0 for _, after in margins):
        y = kernels.pad(y, [(0, 0), *((0, max(after, 0)) for _, after in margins), (0, 0)], 0.0)
    if any(min(pair) < 0 for pair in margins):
        y = y[:, *(slice(-before, min(after, 0) or None) for before, after in margins)]
    y = y if bias is None else y + as_tensor(bias, kernels.dtype(kernel))
    return windows.from_channels_last(y, data_format)


def _adaptively_pooled(
    owner: str, how: Reduction, x: Tensor, output_size: Ints, data_format: str | None
) -> Tensor:
    layout = resolve_data_format(owner, data_format)
    if not 3 <= x.ndim <= 5:
        raise ValueError(f"{owner}: got shape {tuple(x.shape)}, expected 1 to 3 axes to pool.")
    x = windows.to_channels_last(x, layout)
    for axis, count in enumerate(checks.integers(owner, "output_size", output_size, x.ndim - 2), 1):
        size = x.shape[axis]
        if surely(size % count == 0):
            x = kernels.reshape(x, (*x.shape[:axis], count, size // count, *x.shape[axis + 1 :]))
            x = kernels.reduce(how, x, (axis + 1,), False)
        else:
            bins = (slice(i * size // count, -(-(i + 1) * size // count)) for i in range(count))
            parts = (x[*[slice(None)] * axis, steps] for steps in bins)
            x = kernels.concatenate([kernels.reduce(how, y, (axis,), True) for y in parts], axis)
    return windows.from_channels_last(x, layout)


@op
def adaptive_max_pool(inputs: Any, output_size: Ints, data_format: str | None = None) -> Tensor:
    """The largest value in each of `output_size` windows, whatever the size of the inputs.

    Window `i` of `m` over `n` steps is from `floor(i n / m)` to `ceil((i + 1) n / m)`.
    """
    x = as_tensor(inputs)
    return _adaptively_pooled("adaptive_max_pool", "max", x, output_size, data_format)


@op
def adaptive_average_pool(inputs: Any, output_size: Ints, data_format: str | None = None) -> Tensor:
    """The mean of each window of `adaptive_max_pool`."""
    x = as_float(inputs)
    return _adaptively_pooled("adaptive_average_pool", "mean", x, output_size, data_format)


@remembering
def _pooling_geometry(
    owner: str, shape: Shape, pool_size: Ints, strides: Ints | None, padding: str, data_format: str
) -> tuple[Sizes, Sizes, Padding | None]:
    """The window, the strides, and the padding if there is any, for channels that come last."""
    if not 3 <= len(shape) <= 5:
        raise ValueError(
            f"{owner}: got inputs of shape {tuple(shape)}, expected a batch axis, channels, and "
            "one to three axes to pool."
        )
    _, sizes, _ = windows.split_shape(shape, data_format)
    window = checks.integers(owner, "pool_size", pool_size, len(sizes))
    strides = checks.integers(owner, "strides", window if strides is None else strides, len(sizes))
    amounts = windows.padding_amounts(owner, sizes, window, strides, padding)
    is_unpadded = all(surely(before + after == 0) for before, after in amounts)
    return window, strides, None if is_unpadded else ((0, 0), *amounts, (0, 0))


@op
def max_pool(
    inputs: Any,
    pool_size: Ints,
    strides: Ints | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """The largest value in each window, over one to three axes.

    Args:
        inputs: Of shape `(batch, *spatial, channels)`, if the channels come last.
        pool_size: The window: one int, or one for each axis.
        strides: How far the window moves. By default `pool_size`.
        padding: "valid" for none, or "same" to keep the size at stride 1.
        data_format: "channels_last" or "channels_first". By default `config.image_data_format()`.

    >>> ops.max_pool(np.array([1.0, 5.0, 4.0, 2.0]).reshape(1, 4, 1), 2)[0, :, 0].tolist()
    [5.0, 4.0]
    """
    x, data_format = as_float(inputs), resolve_data_format("max_pool", data_format)
    window, strides, amounts = _pooling_geometry(
        "max_pool", x.shape, pool_size, strides, padding, data_format
    )
    x = windows.to_channels_last(x, data_format)
    x = x if amounts is None else kernels.pad(x, amounts, float("-inf"))
    return windows.from_channels_last(kernels.max_pool(x, window, strides), data_format)


@op
def average_pool(
    inputs: Any,
    pool_size: Ints,
    strides: Ints | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """The mean of each window, in which padding does not count.

    Args:
        inputs: Of shape `(batch, *spatial, channels)`, if the channels come last.
        pool_size: The window: one int, or one for each axis.
        strides: How far the window moves. By default `pool_size`.
        padding: "valid" for none, or "same" to keep the size at stride 1.
        data_format: "channels_last" or "channels_first". By default `config.image_data_format()`.
    """
    x, data_format = as_float(inputs), resolve_data_format("average_pool", data_format)
    window, strides, amounts = _pooling_geometry(
        "average_pool", x.shape, pool_size, strides, padding, data_format
    )
    x = windows.to_channels_last(x, data_format)
    if amounts is None:
        y = kernels.average_pool(x, window, strides)
    else:
        ones = kernels.full((1, *x.shape[1:-1], 1), 1, kernels.dtype(x))
        filled = kernels.average_pool(kernels.pad(ones, amounts, 0.0), window, strides)
        y = kernels.average_pool(kernels.pad(x, amounts, 0.0), window, strides) / filled
    return windows.from_channels_last(y, data_format)
