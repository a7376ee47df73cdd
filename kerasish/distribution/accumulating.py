"""A built-in loss over pieces of a batch: each piece's backward pass follows its forward pass.

What a masked loss divides by is known only after the last piece. So it has a sum of gradients of
its own, and so has a loss that is a plain sum. All means over rows share one.
"""

from collections.abc import Callable, Sequence
from typing import Any

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base.types import Tensor
from kerasish.losses import shares
from kerasish.losses.loss import Loss, reduced
from kerasish.optimizers.scalings import hide_from_hooks
from kerasish.tensors import batch


class _Gradients:
    """The sum of those of several targets, each multiplied by `factor` before its backward pass."""

    def __init__(self, sources: Sequence[Tensor], factor: Any, scale: Any) -> None:
        self.sources, self.factor, self.scale = sources, factor, scale
        self.sums: list[Any] = [None] * len(sources)

    def add(self, target: Tensor, keep_history: bool) -> None:
        if not (self.sources and kernels.is_differentiable(target)):
            return
        hide_from_hooks(scaled := target * self.factor, self.scale)
        found = list(kernels.gradients([scaled], self.sources, None, keep_history))
        for i, total in enumerate(self.sums):
            gradient, found[i] = found[i], None  # Each is freed as soon as it is added.
            if gradient is not None and total is None:
                self.sums[i] = kernels.copy(gradient)  # Two may share their memory.
            elif gradient is not None:
                total += gradient

    def behind(self, value: Tensor) -> Tensor:
        """`value`, which is the sum of the targets, with their gradients for one backward pass."""
        reached = [i for i, total in enumerate(self.sums) if total is not None]

        def backward(upstream: Sequence[Tensor], *kept: Any) -> list[Tensor]:
            factor, sums, self.sums = upstream[0] / self.factor, [self.sums[i] for i in reached], []
            for total in sums:
                total *= factor
            return sums

        sources = [self.sources[i] for i in reached]
        return kernels.with_gradient([value], sources, backward, False, False)[0]


class _Term:
    """One of the compiled losses."""

    def __init__(self, loss: Loss, weight: Any, gradients: _Gradients | None) -> None:
        self.loss, self.weight, self.gradients = loss, weight, gradients
        self.totals: list[Tensor] = []
        self.sizes: list[Tensor] = []

    def joined(self) -> Tensor:
        total = ops.sum(kernels.stack(self.totals))
        if self.gradients is None:
            return total
        sizes = kernels.stack(self.sizes) if self.sizes else None
        return reduced(self.loss, self.gradients.behind(total), sizes, bool(self.sizes))


class Accumulator:
    """`scale` is the optimizer's loss scale. Without `sources` it takes no gradients."""

    def __init__(self, sources: Sequence[Tensor], scale: Any) -> None:
        self.sources, self.scale = sources, scale
        self.of_means = _Gradients(sources, scale, scale)
        self.terms: dict[int, _Term] = {}
        self.added: list[Tensor] = []

    def _gradients_apart(self, size: Tensor | None) -> _Gradients:
        """`size` is what the loss would divide by if all pieces here were like the first.

        The factor is near the final one, so that 16 bits neither overflow nor vanish. What is left
        of that is the same on all processes, since a sharded weight's gradients come joined.
        """
        factor = self.scale / (batch.part_kept_apart() or 1)
        if size is not None and self.sources:
            size = batch.sum_over_batch("the first micro-batch", size)
            factor = factor / ops.where(size > 0, size, 1)
        return _Gradients(self.sources, factor, self.scale)

    def add(
        self, values: Sequence[tuple[int, Loss, Tensor, Any]], added: Sequence[Tensor], part: float
    ) -> None:
        """A piece that has this `part` of the rows: its losses' places, values and weights."""
        means = [ops.sum(term) * part for term in added]
        self.added += map(kernels.stop_gradient, means)
        passes: list[tuple[_Gradients, Tensor]] = []
        for place, loss, value, weight in values:
            size = next((share.size * bool(part) for share in shares.shares_of(value)), None)
            is_apart = size is not None or loss.reduction == "sum"
            if place not in self.terms:
                likely = None if size is None else size / part
                gradients = self._gradients_apart(likely) if is_apart else None
                self.terms[place] = _Term(loss, weight, gradients)
            term = self.terms[place]
            total = value * (size if size is not None else bool(part) if is_apart else part)
            term.totals.append(kernels.stop_gradient(total))
            term.sizes += [] if size is None else [size]
            if term.gradients is None:
                means.append(total * weight)
            else:
                passes.append((term.gradients, total))
        if means:
            passes.append((self.of_means, sum(means[1:], means[0])))
        for number, (sums, target) in enumerate(passes, 1):
            sums.add(target, keep_history=number < len(passes))

    def joined(self, weighed: Callable[[int, Loss, Tensor, Any], Tensor]) -> list[Tensor]:
        """The batch's terms. Their gradients are the whole batch's, and cost no more passes."""
        terms = [weighed(i, t.loss, t.joined(), t.weight) for i, t in self.terms.items()]
        zero = kernels.full((), 0, kernels.dtype(terms[0]))
        return [*terms, self.of_means.behind(sum(self.added, zero))]
