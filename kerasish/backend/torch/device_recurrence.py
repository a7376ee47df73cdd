"""Keeps cuDNN's recurrences in a trace, as one operator.

They ask for their weights' addresses, which a trace's placeholders lack. What they keep for their
backward pass has a size that only they know, so the gradient runs them again.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from kerasish.backend.traces import TracingError

_KERNELS = {name: getattr(torch, name) for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")}
# `options` are torch's has_biases, num_layers, bidirectional and batch_first.
_SCHEMA = "recurrence(str kind, Tensor[] inputs, int[] options, Tensor[] upstream) -> Tensor[]"


def _parts(kind: str, inputs: Sequence[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    count = 3 if kind == "lstm" else 2
    return inputs[0], [*inputs[1:count]], [*inputs[count:]]


def _run(kind: str, inputs: list[Tensor], options: list[int], upstream: list[Tensor]) -> list:
    """The outputs and the last states. With `upstream` for those, the inputs' gradients."""
    has_biases, layers, is_bidirectional, is_batch_first = options
    trains = bool(upstream)
    with torch.set_grad_enabled(trains), torch.autograd.set_multithreading_enabled(False):
        inputs = [x.detach().requires_grad_(trains) for x in inputs]
        x, states, weights = _parts(kind, inputs)
        results = _KERNELS[kind](
            x, states if kind == "lstm" else states[0], weights, bool(has_biases), layers, 0.0,
            trains, bool(is_bidirectional), bool(is_batch_first),
        )  # fmt: skip
        results = torch.autograd.grad(results, inputs, upstream) if trains else results
    return [y.detach().clone(memory_format=torch.contiguous_format) for y in results]


def _shapes(kind: str, inputs: list[Tensor], options: list[int], upstream: list[Tensor]) -> list:
    if upstream:
        return [x.new_empty(x.shape) for x in inputs]
    x, states, _ = _parts(kind, inputs)
    width = states[0].shape[-1] * (1 + options[2])
    return [x.new_empty((*x.shape[:2], width)), *(s.new_empty(s.shape) for s in states)]


@cache
def _library() -> Any:
    """Not a `custom_op`, inside which torch records no history."""
    library = torch.library.Library("kerasish", "FRAGMENT")
    library.define(_SCHEMA)
    library.impl("recurrence", _run, "CompositeExplicitAutograd")
    library.impl("recurrence", torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake("kerasish::recurrence", _shapes, lib=library)
    return library


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kind: str, options: list[int], *inputs: Tensor) -> tuple:
        ctx.kind, ctx.options = kind, options
        ctx.save_for_backward(*inputs)
        return tuple(torch.ops.kerasish.recurrence(kind, inputs, options, []))

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple:
        if torch.is_grad_enabled():
            raise TracingError("A fused recurrence has no second derivative on a device.")
        found = torch.ops.kerasish.recurrence(ctx.kind, ctx.saved_tensors, ctx.options, upstream)
        return None, None, *found


def as_one_operator(function: Any, args: tuple) -> tuple | None:
    """The results of this call of torch's, if it is a recurrence that can be kept."""
    kind = getattr(function, "__name__", "")
    if _KERNELS.get(kind) is not function or len(args) != 9 or not isinstance(args[3], bool):
        return None
    x, states, weights, has_biases, layers, dropout, trains, *layout = args
    if x.is_cpu or (dropout and trains) or torch.is_autocast_enabled(x.device.type):
        return None
    _library()
    states = states if kind == "lstm" else [states]
    return _Recurrence.apply(kind, [*map(int, (has_biases, layers, *layout))], x, *states, *weights)
