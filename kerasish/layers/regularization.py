"""Layers that add noise while training."""

from typing import Any

from kerasish import random
from kerasish.base import checks
from kerasish.base.types import Shape, Tensor
from kerasish.layers.core import SameShapeLayer
from kerasish.layers.layer import family

__all__ = ["Dropout"]


@family.register
class Dropout(SameShapeLayer):
    """While training, zeroes each element with probability `rate` and scales the rest up.

    Args:
        noise_shape: One draw is shared along each axis where this has 1.
        seed: For a stream of draws of its own.
    """

    def __init__(
        self, rate: float, noise_shape: Shape = None, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.rate = checks.fraction(self, "rate", rate, "To drop 20%, pass rate=0.2.")
        self.noise_shape, self.seed = noise_shape, seed
        self.seed_generator = random.SeedGenerator(seed)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training or not self.rate:
            return inputs
        return random.dropout(inputs, self.rate, self.noise_shape, self.seed_generator)
