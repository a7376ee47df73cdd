"""The cross-entropy over a vocabulary, whose logits are the largest tensor of a step.

torch's own keeps the log-probabilities, and its backward pass makes two more tensors of that size.
This one keeps only the logits, and makes one.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kerasish.backend.torch import by_hand

_LEAST_CLASSES = 1024  # Below this, the call costs more than it saves.


def _formula(logits: Tensor, labels: Tensor) -> list[Tensor]:
    return [F.cross_entropy(logits, labels, reduction="none")]


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor) -> Tensor:
        ctx.save_for_backward(logits, labels)
        return _formula(logits, labels)[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        logits, labels = ctx.saved_tensors
        if by_hand.needs_autograd(upstream):
            return by_hand.by_autograd(_formula, (logits, labels), [upstream])
        slopes = logits.softmax(1).mul_(upstream[:, None])
        return slopes.scatter_add_(1, labels[:, None], -upstream[:, None]), None


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor | None:
    """For each row. The labels are in range."""
    if not (logits.requires_grad and torch.is_grad_enabled() and by_hand.suits(logits)):
        return None
    return _CrossEntropy.apply(logits, labels) if logits.shape[1] >= _LEAST_CLASSES else None
