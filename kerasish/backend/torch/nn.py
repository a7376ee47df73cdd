"""Neural network kernels. Keras's channels-last is torch's `channels_last` under a permutation."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kerasish.backend.fused import Rectifier
from kerasish.backend.interface import Padding, Sizes
from kerasish.backend.torch import by_hand, many_classes, onednn, private
from kerasish.backend.torch.shaping import pad
from kerasish.base import fast_paths
from kerasish.base.context import context
from kerasish.base.value_checks import values_are_readable

_NO_REDUCTION, _MEAN = 0, 1
_SMALL_RESULT = 1 << 12  # Up to here, new memory costs less than rewriting a history.
_SHORT_ROW = 8
_LARGE_KERNEL, _LARGE_RESULT = 1 << 13, 1 << 16
# Orders of axes, by the number of spatial ones. `movedim` takes twice as long as `permute`.
_CHANNELS_FIRST = {2: (0, 3, 1, 2), 3: (0, 4, 1, 2, 3)}
_CHANNELS_LAST = {2: (0, 2, 3, 1), 3: (0, 2, 3, 4, 1)}
_FILTERS_FIRST = {2: (3, 0, 1, 2), 3: (4, 0, 1, 2, 3)}


def linear(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    if onednn.suits(x, kernel) and x.ndim > 1:
        return onednn.linear(x, kernel, bias)
    if bias is None:
        return torch.matmul(x, kernel)
    if x.ndim == 2:
        return torch.addmm(bias, x, kernel)
    return F.linear(x, kernel.t(), bias)


def _has_few_places(x: Tensor, kernel: Tensor, strides: Sizes, dilation: Sizes) -> bool:
    """Whether copying each window of `x` costs less than going over to torch's layouts."""
    if not (values_are_readable() and x.is_cpu and fast_paths.enabled):
        return False
    *window, channels, _ = kernel.shape
    if x.shape[-1] != channels or max(dilation) > 1:
        return False
    if max(*window, *strides) == 1 and x.numel() <= channels * kernel.numel():
        return True  # Its windows are the rows of `x` as they lie.
    if kernel.requires_grad and torch.is_grad_enabled():  # The history would keep the windows.
        return False
    copied = x.numel() * math.prod(window) // math.prod(strides)
    if x.shape[0] == 1 and copied < _LARGE_RESULT:
        return True
    return kernel.numel() >= _LARGE_KERNEL and copied <= 3 * kernel.numel()


def _conv_by_product(
    x: Tensor, kernel: Tensor, bias: Tensor | None, strides: Sizes, padding: Padding
) -> Tensor:
    if any(map(any, padding)):
        x = pad(x, [(0, 0), *padding, (0, 0)], 0.0)
    matrix, kept = kernel.flatten(0, -2), len(strides) + 1
    if max(*kernel.shape[:-2], *strides) > 1:
        for axis, step in enumerate(strides):
            x = x.unfold(axis + 1, kernel.shape[axis], step)
        x = x.movedim(kept, -1)
    y = linear(x.reshape(-1, matrix.shape[0]), matrix, bias)
    return y.view(*x.shape[:kept], matrix.shape[1])


def conv(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    strides: Sizes,
    padding: Padding,
    dilation: Sizes,
) -> Tensor:
    rank = len(strides)
    if rank == 1:  # torch has no channels-last layout for one axis.
        wide = x.unsqueeze(1), kernel.unsqueeze(0), bias
        return conv(*wide, (1, *strides), [(0, 0), *padding], (1, *dilation)).squeeze(1)
    if _has_few_places(x, kernel, strides, dilation):
        return _conv_by_product(x, kernel, bias, strides, padding)
    even = [*map(min, padding)]
    if even != [*map(max, padding)]:
        rest = [(a - both, b - both) for (a, b), both in zip(padding, even, strict=True)]
        x = pad(x, [(0, 0), *rest, (0, 0)], 0.0)
    groups = x.shape[-1] // kernel.shape[-2]
    first, last = _CHANNELS_FIRST[rank], _CHANNELS_LAST[rank]
    weight = kernel.permute(_FILTERS_FIRST[rank]).contiguous().permute(first)
    function = F.conv2d if rank == 2 else F.conv3d
    return function(x.permute(first), weight, bias, strides, even, dilation, groups).permute(last)


def conv_transpose(x: Tensor, kernel: Tensor, strides: Sizes, dilation: Sizes) -> Tensor:
    function = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[len(strides) - 1]
    weight = kernel.movedim(-1, 0).contiguous().movedim(-1, 1)
    return function(x.movedim(-1, 1), weight, None, strides, dilation=dilation).movedim(1, -1)


def average_pool(x: Tensor, window: Sizes, strides: Sizes) -> Tensor:
    if len(window) == 3 and x.is_cpu and x.element_size() < 4:  # torch has no such kernel.
        return average_pool(x.float(), window, strides).to(x.dtype)
    function = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[len(window) - 1]
    return function(x.movedim(-1, 1), window, strides).movedim(1, -1)


def layer_norm(x: Tensor, scale: Tensor | None, offset: Tensor | None, epsilon: float) -> Tensor:
    return torch.layer_norm(x, x.shape[-1:], scale, offset, epsilon)


def max_pool(x: Tensor, window: Sizes, strides: Sizes) -> Tensor:
    if len(window) == 1:
        return max_pool(x.unsqueeze(1), (1, *window), (1, *strides)).squeeze(1)
    function = torch.max_pool2d if len(window) == 2 else torch.max_pool3d
    first, last = _CHANNELS_FIRST[len(window)], _CHANNELS_LAST[len(window)]
    return function(x.permute(first), window, strides).permute(last)


def batch_norm(
    x: Tensor, scale: Tensor | None, offset: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    rows = x.reshape(-1, x.shape[-1])
    count = rows.shape[0]
    if type(count) is not int:  # A free size. It may be 0, which the kernel refuses.
        wide = rows.float() if rows.element_size() < 4 else rows
        mean = wide.mean(0)
        variance = (wide - mean).square().mean(0)
        y = (wide - mean) * torch.rsqrt(variance + epsilon)
        y = y if scale is None else y * scale
        y = y if offset is None else y + offset
        return y.to(x.dtype).reshape(x.shape), mean.detach(), variance.detach()
    # With a momentum of 1, the "running" statistics come back as the batch's own.
    mean, variance = rows.new_zeros(x.shape[-1]), rows.new_zeros(x.shape[-1])
    y, _, _ = torch.native_batch_norm(rows, scale, offset, mean, variance, True, 1.0, epsilon)
    biased = variance * ((count - 1) / count) if count > 1 else torch.zeros_like(variance)
    return y.reshape(x.shape), mean, biased


def relu_in_place(x: Tensor) -> Tensor:
    if private.view_base is None or (values_are_readable() and x.numel() <= _SMALL_RESULT):
        return x.relu()
    base = private.view_base(x)
    if base is None:
        return x.relu_()
    # Changing a view in place makes the backward pass copy its base, so the view is taken anew.
    if values_are_readable() and _LARGE_RESULT <= x.numel() == base.numel():
        if x.is_contiguous() and base.is_contiguous():
            return base.relu_().view(x.shape)
        last = _CHANNELS_LAST.get(base.ndim - 2)
        if last and base.permute(last).is_set_to(x):
            return base.relu_().permute(last)
    return x.relu()


class _Relu6(torch.autograd.Function):
    """Keeps its result, as the next layer will. torch's own keeps its input besides."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = x.clamp(0, 6)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        return torch.ops.aten.hardtanh_backward(upstream, *ctx.saved_tensors, 0, 6)


def rectified(name: Rectifier, x: Tensor, factor: float) -> Tensor:
    if name != "relu6":
        return F.elu(x, factor) if name == "elu" else F.leaky_relu(x, factor)
    call = context.call
    # Not under a user's layer, which may change the result in place.
    is_inside = call is not None and not call.caller and context.in_training_step
    if is_inside and x.requires_grad and by_hand.suits(x) and x.numel() >= _LARGE_RESULT:
        return _Relu6.apply(x)
    return F.hardtanh(x, 0, 6)


def _has_short_rows(x: Tensor, axis: int) -> bool:
    """Rows that cannot fill a vector register, as a segmentation has. They go faster as columns."""
    if not (fast_paths.enabled and values_are_readable() and x.is_cpu and axis == x.ndim - 1):
        return False
    return x.numel() >= _LARGE_KERNEL and x.shape[axis] < _SHORT_ROW


def softmax(x: Tensor, axis: int) -> Tensor:
    if _has_short_rows(x, axis):
        return x.movedim(axis, 0).softmax(0).movedim(0, axis).contiguous()
    return torch.softmax(x, axis)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    if _has_short_rows(x, axis):
        return x.movedim(axis, 0).log_softmax(0).movedim(0, axis).contiguous()
    return torch.log_softmax(x, axis)


def binary_cross_entropy(logits: Tensor, targets: Tensor, mean: bool) -> Tensor:
    reduction = _MEAN if mean else _NO_REDUCTION
    return torch.binary_cross_entropy_with_logits(logits, targets, None, None, reduction)


def sparse_cross_entropy(logits: Tensor, labels: Tensor, mean: bool) -> Tensor:
    if _has_short_rows(logits, 1):
        losses = -logits.t().log_softmax(0).gather(0, labels[None])[0]
        return losses.mean() if mean else losses
    if not mean and (lean := many_classes.cross_entropy(logits, labels)) is not None:
        return lean
    return F.cross_entropy(logits, labels, reduction="mean" if mean else "none")
