"""The sizes of tensors, right even where their squares would overflow or underflow."""

from collections.abc import Sequence
from math import inf

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base.types import Tensor


def root_mean_square(x: Tensor, axis: int | tuple[int, ...] | None = None) -> Tensor:
    """Given axes are kept."""
    keeps = axis is not None
    if 0 in x.shape:
        return ops.sum(x, axis, keepdims=keeps)
    peak = ops.max(ops.abs(x), axis, keepdims=keeps)
    scaled = x / (peak + (peak == 0))
    return peak * ops.sqrt(ops.mean(scaled * scaled, axis, keepdims=keeps))


class Parts:
    """Measures tensors that were joined into one. Each value gets the measure of its own tensor."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = sizes

    def scaled(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The largest magnitudes, `x` over them, and the norms of that."""
        peaks = kernels.norms_of_parts(x, self.sizes, inf)
        scaled = x / (peaks + (peaks == 0))
        return peaks, scaled, kernels.norms_of_parts(scaled, self.sizes, 2)

    def root_mean_square(self, x: Tensor) -> Tensor:
        if len(self.sizes) == 1:
            return root_mean_square(x)
        peaks, _, norms = self.scaled(x)
        return peaks * (norms / kernels.norms_of_parts(ops.ones_like(x), self.sizes, 2))

    def size_of(self, weight: Tensor) -> Tensor:
        """The root mean square, with the infinities of a mask taken as 0."""
        return self.root_mean_square(ops.where(ops.isfinite(weight), weight, 0))
