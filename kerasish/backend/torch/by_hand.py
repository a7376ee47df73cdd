"""What the kernels with a backward pass of our own have in common."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from kerasish.backend.torch import private
from kerasish.base import fast_paths
from kerasish.base.value_checks import values_are_readable

_ALIGNMENT = 64  # Bytes, as in torch. A product's rounding may depend on it.


def suits(*tensors: Tensor | None) -> bool:
    """Whether these are ordinary floats on the CPU, which nothing traces, watches or transforms."""
    if not (fast_paths.enabled and values_are_readable()) or torch.compiler.is_compiling():
        return False
    if private.dispatch_mode_count() or private.is_transformed() or torch.jit.is_tracing():
        return False
    given = [x for x in tensors if x is not None]
    dtype = given[0].dtype
    return (
        dtype in (torch.float32, torch.float64)
        and not torch.is_autocast_enabled("cpu")
        and all(
            x.is_cpu and x.dtype is dtype and forward_ad.unpack_dual(x).tangent is None
            for x in given
        )
    )


def has_stepped_recurrence(x: Tensor, *others: Tensor) -> bool:
    return suits(x, *others) and x.numel() > 0


def empty(like: Tensor, *shape: int) -> Tensor:
    """From NumPy. glibc cannot fit one of torch's aligned blocks into the gap that another of its
    size has left, so with those the heap would grow to twice what is in use.
    """
    size = math.prod(shape) * like.element_size()
    block = np.empty(size + _ALIGNMENT, "uint8")
    start = -block.__array_interface__["data"][0] % _ALIGNMENT
    return torch.frombuffer(block[start : start + size], dtype=like.dtype).view(shape).detach()


def by_autograd(
    formula: Callable[..., Sequence[Tensor]], inputs: Sequence[Any], upstream: Sequence[Any]
) -> tuple[Tensor | None, ...]:
    """The gradients for `inputs`, when they are to be differentiated or transformed in turn."""
    is_differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        # Through a view of each, or one that comes from another would pass its gradient on twice.
        own = [x.view_as(x) if getattr(x, "requires_grad", False) else x for x in inputs]
        live = [pair for pair in zip(formula(*own), upstream, strict=True) if pair[1] is not None]
    wanted = [x for x, given in zip(own, inputs, strict=True) if x is not given]
    outputs, slopes = zip(*live, strict=True)
    found = iter(torch.autograd.grad(outputs, wanted, slopes, None, is_differentiable, True, True))
    return tuple(None if x is given else next(found) for x, given in zip(own, inputs, strict=True))


def needs_autograd(*upstream: Tensor | None) -> bool:
    """For a backward pass, which a Jacobian may run on a batch of gradients."""
    is_batched = any(x is not None and private.is_batched(x) for x in upstream)
    return is_batched or torch.is_grad_enabled() or private.is_transformed()
