"""This backend records no history, so a loop or a defined operator is its forward pass."""

from typing import Any

from kerasish.backend.history import Tensors


def is_recording() -> bool:
    return False


def is_differentiable(x: Any) -> bool:
    return False


def with_gradient(outputs: Tensors, *unused: Any) -> Tensors:
    return outputs
