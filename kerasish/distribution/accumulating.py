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


class _Gradients:
    def __init__(self, sources: Sequence[Tensor], scale: Any) -> None:
        self.sources, self.scale = sources, scale
        self.sums: list[Any] = [None] * len(sources)

    def add(self, target: Tensor, factor: Any, keep_history: bool) -> None:
        """`factor` comes after the backward pass, in which 16 bits might overflow by it."""
        if not (self.sources and kernels.is_differentiable(target)):
            return
        found = list(kernels.gradients([target * self.scale], self.sources, None, keep_history))
        for i, total in enumerate(self.sums):
            gradient, found[i] = found[i], None  # Each is freed as soon as it is added.
            if gradient is not None and total is None:
                self.sums[i] = gradient * factor
            elif gradient is not None:
                total += gradient if type(factor) is int else gradient * factor

    def behind(self, value: Tensor) -> Tensor:
        """`value`, with these as its gradients for one backward pass."""
        reached = [i for i, total in enumerate(self.sums) if total is not None]

        def backward(upstream: Sequence[Tensor], *kept: Any) -> list[Tensor]:
            factor = upstream[0] / self.scale
            sums, self.sums = [self.sums[i] for i in reached], []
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
        self.new_gradients = lambda: _Gradients(sources, scale)
        self.of_means = self.new_gradients()
        self.terms: dict[int, _Term] = {}
        self.added: list[Tensor] = []

    def add(
        self, values: Sequence[tuple[int, Loss, Tensor, Any]], added: Sequence[Tensor], part: float
    ) -> None:
        """A piece that has this `part` of the rows: its losses' places, values and weights."""
        means = [ops.sum(term) * part for term in added]
        self.added += map(kernels.stop_gradient, means)
        passes: list[tuple[_Gradients, Tensor, Any]] = []
        for place, loss, value, weight in values:
            sizes = [share.size for share in shares.shares_of(value)]
            if place not in self.terms:
                is_apart = sizes or loss.reduction == "sum"
                self.terms[place] = _Term(loss, weight, self.new_gradients() if is_apart else None)
            term = self.terms[place]
            factor = sizes[0] / part if sizes else 1
            value = value if loss.reduction == "sum" else value * part
            term.totals.append(kernels.stop_gradient(value) * factor)
            term.sizes += sizes
            if term.gradients is None:
                means.append(value * weight)
            else:
                passes.append((term.gradients, value, factor))
        if means:
            passes.append((self.of_means, sum(means[1:], means[0]), 1))
        for number, (gradients, target, factor) in enumerate(passes, 1):
            gradients.add(target, factor, keep_history=number < len(passes))

    def joined(self, weighed: Callable[[int, Loss, Tensor, Any], Tensor]) -> list[Tensor]:
        """The batch's terms. Their gradients are the whole batch's, and cost no more passes."""
        terms = [weighed(i, t.loss, t.joined(), t.weight) for i, t in self.terms.items()]
        return [*terms, self.of_means.behind(sum(self.added, ops.zeros((), terms[0].dtype)))]
