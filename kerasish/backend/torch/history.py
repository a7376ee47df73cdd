"""Gradients that users define, and where the values for a backward pass are kept."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kerasish.backend.history import Backward


def is_recording() -> bool:
    return torch.is_grad_enabled()


def is_differentiable(x: Tensor) -> bool:
    return x.requires_grad


class DefinedGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, given: tuple, *inputs: Tensor) -> tuple[Tensor, ...]:
        values, ctx.gradient, keeps_outputs, keeps_inputs = given
        outputs = tuple(y.detach() for y in values)
        ctx.cut = len(outputs) * keeps_outputs
        ctx.save_for_backward(*outputs[: ctx.cut], *inputs * keeps_inputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        kept = ctx.saved_tensors
        return None, *ctx.gradient(upstream, kept[: ctx.cut], kept[ctx.cut :])


def with_gradient(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    backward: Backward,
    keeps_outputs: bool,
    keeps_inputs: bool,
) -> Sequence[Tensor]:
    # An identity's result must not be its input's memory, which may be a weight's.
    given = {x.untyped_storage()._cdata for x in inputs}
    values = [y.detach().clone() if y.untyped_storage()._cdata in given else y for y in outputs]
    return DefinedGradient.apply((values, backward, keeps_outputs, keeps_inputs), *inputs)
