"""A step in which each process has a share of the batch's rows.

The batch's loss is the mean of the processes' losses, each weighing as much as its share, and so
is its gradient. The exchanges here are differentiable under that rule.
"""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from kerasish.backend import collective_checks
from kerasish.backend.convert import as_array, as_tensor
from kerasish.backend.selection import kernels
from kerasish.base import dtypes, ranks, seeds
from kerasish.base.context import context
from kerasish.base.types import Tensor

_FEW = 16  # So many numbers travel with the meeting, which saves an exchange.


@dataclass
class Share:
    """A process without rows runs rank 0's, to go through the same exchanges, and counts for 0."""

    counts: list[int]  # Of rows, by rank.
    is_trial: bool = False  # Then optimizers and metrics take nothing in, and only note it here:
    figures: list[float] = field(default_factory=list)
    outputs: list[np.ndarray] = field(default_factory=list)
    gradients: list[np.ndarray] = field(default_factory=list)
    assigned: list[np.ndarray] = field(default_factory=list)  # By how much weights changed.
    is_repeatable: bool = True  # Not if a trial drew from torch's generator.
    joined: list[Tensor | None] = field(default_factory=list)  # The latest gradients.
    updated: set[int] = field(default_factory=set)  # The ids of what optimizers were given.

    @classmethod
    def of(cls, rows: int, divided: bool) -> "Share":
        parts = ranks.count() if divided else 1
        counts = [rows // parts + (rank < rows % parts) for rank in range(parts)]
        return cls(counts + [0] * (ranks.count() - parts))

    @property
    def weight(self) -> float:
        return self.counts[ranks.rank()] / sum(self.counts)

    @property
    def rows(self) -> slice:
        rank = ranks.rank() if self.weight else 0
        return slice(sum(self.counts[:rank]), sum(self.counts[: rank + 1]))


def sharing(share: Share | None) -> AbstractContextManager[None]:
    return context.setting(shard=share)


def _share() -> Share:
    share = context.shard
    assert share is not None
    return share


def next_seed_for(shape: Sequence[int], seed: seeds.Seed) -> int:
    """The seed of a draw. Each process has its own, unless the draw is one number or is fixed."""
    drawn = seeds.next_seed(seed)
    if (share := context.shard) is None or not (shape and ranks.rank() and share.weight):
        return drawn
    is_fixed = not isinstance(seed, seeds.SeedGenerator | seeds.Drawn | None)
    return drawn if is_fixed else seeds.next_seed(drawn + ranks.rank())


def in_trial() -> bool:
    share = context.shard
    return share is not None and share.is_trial and context.dry_run is not None  # Not in a `build`.


def draw(kernel: str, arguments: tuple, seed: seeds.Seed) -> Tensor:
    """A random tensor. In a trial it is not random, so that each row gets the same either way."""
    if in_trial():
        return kernels.full(arguments[0], 1 if kernel == "dropout_mask" else 0.5, arguments[-1])
    return getattr(kernels, kernel)(*arguments, next_seed_for(arguments[0], seed))


def note_figure(doing: str, x: Any) -> None:
    """In a trial: notes `x` if it is one number, which is taken for a mean over rows."""
    if isinstance(x, int | float) or (hasattr(x, "shape") and math.prod(x.shape) == 1):
        _share().figures.append(
            mean_of_numbers(collective_checks.check(doing, float(as_array(x).item())))
        )


def note_outputs(x: Any) -> None:
    """In a trial: notes the whole batch's rows of `x`."""
    if kernels.is_tensor(x) and x.ndim and kernels.dtype(x) in dtypes.FLOATS:
        x = kernels.cast(kernels.stop_gradient(x), "float32")
        _share().outputs.append(as_array(gathered("the outputs of a trial step", x)))


def _all_sum(doing: str, tensors: Sequence[Tensor], factor: float) -> list[Tensor]:
    with collective_checks.exchanging(doing):
        return kernels.all_sum(tensors, factor)


def _met_sums(doing: str, tensors: Sequence[Tensor], factor: float) -> list[Tensor]:
    layout = [(tuple(x.shape), kernels.dtype(x)) for x in tensors]
    doing = f"{doing}, with values of {layout}"
    sizes = [math.prod(shape) for shape, _ in layout]
    if sum(sizes) > _FEW or any(dtype not in dtypes.FLOATS for _, dtype in layout):
        collective_checks.check(doing)
        return _all_sum(doing, tensors, factor)
    terms = [n * factor if factor else 0.0 for x in tensors for n in as_array(x).ravel().tolist()]
    sums = map(sum, zip(*collective_checks.check(doing, terms), strict=True))
    return [
        kernels.reshape(as_tensor(list(islice(sums, size)), dtype), shape)
        for size, (shape, dtype) in zip(sizes, layout, strict=True)
    ]


def total(doing: str, x: Tensor) -> Tensor:
    """The sum of `x` over the processes that have rows."""
    weight = _share().weight
    counts, back = float(weight > 0), f"the gradient of {doing}"
    return kernels.linear_map(
        x,
        lambda x: _met_sums(doing, [x], counts)[0],
        lambda upstream: _met_sums(back, [upstream], weight)[0] * (weight and 1 / weight),
    )


def mean(doing: str, x: Tensor) -> Tensor:
    """The mean over the batch, of `x` that is a mean over this process's rows."""
    weight = _share().weight

    def average(x: Tensor) -> Tensor:
        return _met_sums(doing, [x], weight)[0]

    return kernels.linear_map(x, average, average)


def place(doing: str, length: int) -> tuple[slice, int]:
    """Where this process's `length` rows come among those of all, and how many those are."""
    share, lengths = _share(), collective_checks.check(doing, length)
    lengths = [n if count else 0 for n, count in zip(lengths, share.counts, strict=True)]
    rank = ranks.rank() if share.weight else 0
    return slice(sum(lengths[:rank]), sum(lengths[: rank + 1])), sum(lengths)


def gathered(doing: str, x: Tensor) -> Tensor:
    """Every process's `x`, joined along the first axis."""
    own, length = place(doing, x.shape[0])
    before, after = (
        kernels.full((n, *x.shape[1:]), 0, kernels.dtype(x)) for n in (own.start, length - own.stop)
    )
    return total(doing, kernels.concatenate([before, x, after], 0))


def mean_of_numbers(numbers: Sequence[float]) -> float:
    """From a meeting's notes. Equal ones give that very number."""
    counts = _share().counts
    counted = [(number, count) for number, count in zip(numbers, counts, strict=True) if count]
    if all(number == numbers[0] for number, _ in counted):
        return numbers[0]
    return sum(number * count for number, count in counted) / sum(counts)


def joined_number(numbers: Sequence[float]) -> float:
    """`mean_of_numbers`, unless each process gave its number of rows: then the batch's."""
    counts = _share().counts
    if all(type(x) is int and n in (0, x) for x, n in zip(numbers, counts, strict=True)):
        return sum(counts)
    return mean_of_numbers(numbers)


def totals(doing: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    """`total` of each, in buckets and without history."""
    return _met_sums(doing, tensors, float(_share().weight > 0))


def means(doing: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    """`mean` of each, in buckets and without history. A meeting must have agreed on them."""
    return _all_sum(doing, tensors, _share().weight)


def joined_gradients(
    gradients: Sequence[Tensor | None], variables: Sequence[Any]
) -> Sequence[Tensor | None]:
    """The batch's gradients. One is None only if it is on every process that has rows."""
    share = _share()
    if list(map(id, gradients)) == list(map(id, share.joined)):  # From an optimizer's wrapper.
        return gradients
    share.updated.update(map(id, variables))
    sizes = [
        (tuple(v.shape), kernels.dtype(v) if kernels.is_tensor(v) else v.dtype) for v in variables
    ]
    doing = f"an update of {len(variables)} weights (of layout {hash_of(repr(sizes).encode())})"
    filled = [
        kernels.full(shape, 0, dtype) if gradient is None else gradient
        for gradient, (shape, dtype) in zip(gradients, sizes, strict=True)
    ]
    lacking = collective_checks.check(doing, [i for i, one in enumerate(gradients) if one is None])
    absent = set.intersection(*(set(s) for s, n in zip(lacking, share.counts, strict=True) if n))
    present = {i: gradient for i, gradient in enumerate(filled) if i not in absent}
    joined = dict(zip(present, means(doing, list(present.values())), strict=True))
    share.joined = [joined.get(i) for i in range(len(gradients))]
    if share.is_trial and joined:
        flat = [as_array(kernels.cast(x, "float32")).ravel() for x in joined.values()]
        share.gradients.append(np.concatenate(flat))
    return share.joined


def hash_of(data: Any) -> str:
    import xxhash

    return xxhash.xxh3_64_hexdigest(data)
