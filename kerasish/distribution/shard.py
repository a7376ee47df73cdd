"""A step in which each process has a shard of the batch's rows.

The batch's loss is the mean of the processes' losses, each weighing as much as its rows, and so
is its gradient. The exchanges here are differentiable under that rule.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from typing import Any

import numpy as np

from kerasish.backend.collectives import GradientBuckets, Kind, Map
from kerasish.backend.selection import kernels
from kerasish.base import dtypes, nest, ranks, seeds, text
from kerasish.base.errors import describe
from kerasish.base.types import Nest, Tensor
from kerasish.distribution.link import Link
from kerasish.graph import tags
from kerasish.graph.boundary import plain
from kerasish.metrics.metric import Metric
from kerasish.optimizers import Optimizer
from kerasish.tensors import batch, collective_checks
from kerasish.tensors.batch import Gradients, Result
from kerasish.tensors.convert import as_array, as_tensor
from kerasish.tracking.variable import Variable

_FEW = 16  # So many numbers travel with the collective check, which saves an exchange.


def even_counts(rows: int, parts: int) -> list[int]:
    """Of rows, by rank, if the first `parts` processes have any."""
    counts = [rows // parts + (rank < rows % parts) for rank in range(parts)]
    return counts + [0] * (ranks.count() - parts)


def rows_of(counts: Sequence[int]) -> slice:
    """Those that this process runs. One that has none runs rank 0's."""
    place = ranks.rank() if counts[ranks.rank()] else 0
    return slice(sum(counts[:place]), sum(counts[: place + 1]))


def _all_sum(doing: str, tensors: Sequence[Tensor], factor: float) -> list[Tensor]:
    with collective_checks.exchanging(doing):
        return kernels.all_sum(tensors, factor)


def _checked_sums(doing: str, tensors: Sequence[Tensor], factor: float) -> list[Tensor]:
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


class Shard:
    """A `batch.BatchShard`.

    A process without rows runs rank 0's, to go through the same exchanges, and counts for 0.
    """

    is_watched = False
    apart: float | None = None
    lends_buckets = False  # Whether the optimizer is known not to keep a gradient.

    def __init__(self, counts: list[int], link: Link) -> None:
        self.counts, self.link = counts, link  # The counts are of rows, by rank.
        self.weight = counts[ranks.rank()] / sum(counts)
        self.place = ranks.rank() if self.weight else 0  # Whose rows it runs.
        self.rows = rows_of(counts)
        self.reduced: Gradients = ()  # The latest that `gradients` has joined.
        self.updated: set[int] = set()  # The ids of what optimizers were given.

    # --- What it tells a watch, which `watching.WatchedShard` has.

    def expect(self, kind: Kind, x: Tensor, use: str) -> None:
        """The result is right only if `x` is of this kind."""

    def give(self, kind: Kind, x: Tensor) -> Tensor:
        """`x` was made unwatched, and is of this kind."""
        return x

    def require(self, holds: bool, otherwise: str) -> None:
        """All processes must say the same."""

    def verify(self) -> None:
        """Before what cannot be undone: raises if something so far was not as expected."""

    def before_update(self, save: Callable[[], Callable[[], object]]) -> None:
        """`save` copies what an optimizer is about to change, and gives what puts that back."""

    def unwatched(self) -> AbstractContextManager[None]:
        return nullcontext()

    def check(self, doing: str, note: Any) -> list[Any]:
        with self.unwatched():
            return collective_checks.check(doing, note)

    def _seen_as(self, takes: Kind, gives: Kind, use: str, function: Map) -> Map:
        def run(x: Tensor) -> Tensor:
            self.expect(takes, x, use)
            with self.unwatched():
                y = kernels.copy(function(x))  # Not a view of a bucket, which others use too.
            return self.give(gives, y)

        return run

    # --- Sums and means.

    def _total(self, use: str, x: Tensor) -> Tensor:
        return _checked_sums(use, [x], float(self.weight > 0))[0]

    def _mean(self, use: str, x: Tensor) -> Tensor:
        return _checked_sums(use, [x], self.weight)[0]

    def _gradient_of_total(self, use: str, upstream: Tensor) -> Tensor:
        return self._mean(f"the gradient of {use}", upstream) * (self.weight and 1 / self.weight)

    def sum(self, use: str, x: Tensor) -> Tensor:
        return kernels.linear_map(
            x,
            self._seen_as("sum", "same", use, lambda x: self._total(use, x)),
            self._seen_as(
                "mean", "gradient of a sum", use, lambda x: self._gradient_of_total(use, x)
            ),
        )

    def mean(self, use: str, x: Tensor) -> Tensor:
        """The mean over the batch, of `x` that is a mean over this process's rows."""
        average = self._seen_as("mean", "same", use, lambda x: self._mean(use, x))
        return kernels.linear_map(x, average, average)

    def means(self, use: str, tensors: Sequence[Tensor]) -> list[Tensor]:
        """`mean` of each, without history. A check must have agreed on them."""
        return _all_sum(use, tensors, self.weight)

    def mean_of_numbers(self, numbers: Sequence[float]) -> float:
        """From a collective check's notes. Equal ones give that very number."""
        counted = [(x, count) for x, count in zip(numbers, self.counts, strict=True) if count]
        if all(number == numbers[0] for number, _ in counted):
            return numbers[0]
        return sum(number * count for number, count in counted) / sum(self.counts)

    def number(self, use: str, own: float) -> float:
        """The mean, unless each process gives its number of rows: then the batch's."""
        numbers = self.check(use, own)
        if all(type(x) is int and n in (0, x) for x, n in zip(numbers, self.counts, strict=True)):
            return sum(self.counts)
        is_shared = len(set(map(repr, numbers))) == 1
        self.require(is_shared, f"gives {use} a number that differs between the processes")
        return self.mean_of_numbers(numbers)

    # --- Rows.

    def _among_all(self, use: str, length: int) -> tuple[slice, int]:
        """Where this process's `length` rows come among those of all, and how many those are."""
        heard = self.check(use, length)
        lengths = [n if count else 0 for n, count in zip(heard, self.counts, strict=True)]
        return slice(sum(lengths[: self.place]), sum(lengths[: self.place + 1])), sum(lengths)

    def _padded(self, x: Tensor, own: slice, length: int) -> Tensor:
        lengths, dtype = (own.start, length - own.stop), kernels.dtype(x)
        before, after = (kernels.full((n, *x.shape[1:]), 0, dtype) for n in lengths)
        return kernels.concatenate([before, x, after], 0)

    def _gathered(self, use: str, x: Tensor, in_order: bool) -> Tensor:
        own, length = self._among_all(use, x.shape[0])
        takes: Kind = "rows" if in_order else "rows in any order"
        return kernels.linear_map(
            plain(x),
            self._seen_as(
                takes, "same", use, lambda x: self._total(use, self._padded(x, own, length))
            ),
            self._seen_as(
                "mean", "gradient of rows", use, lambda x: self._gradient_of_total(use, x)[own]
            ),
        )

    def own_rows(self, use: str, x: Tensor, like: Tensor) -> Tensor:
        own, length = self._among_all(use, like.shape[0])
        if x.shape[0] != length:
            return x
        return kernels.linear_map(
            x,
            self._seen_as("same", "rows", use, lambda x: x[own]),
            self._seen_as("gradient of rows", "mean", use, lambda x: self._padded(x, own, length)),
        )

    def _gathered_with_tags(self, use: str, x: Tensor, in_order: bool) -> Tensor:
        whole = self._gathered(use, x, in_order)
        if (mask := tags.mask_of(x)) is not None:
            whole = tags.with_mask(whole, self._gathered(use, mask, in_order))
        noted = kernels.get_tag(x, tags._LOGITS)
        if noted is not None and (logits := tags.logits_of(x, noted[0])) is not None:
            tags.note_logits(whole, noted[0], self._gathered(use, logits, in_order))
        return whole

    def whole(self, use: str, arguments: Nest, in_order: bool) -> Nest:
        def join(x: Any) -> Any:
            if isinstance(x, int | float | np.number) and not isinstance(x, bool):
                return self.number(use, np.asarray(x).item())
            if text.is_text(x):
                self.require(False, f"gives {use} strings")
            if text.is_text(x) or not (
                kernels.is_tensor(x) or isinstance(x, np.ndarray | Variable)
            ):
                return x
            tensor = x if kernels.is_tensor(x) else as_tensor(x)
            if tensor.ndim:
                tensor = self._gathered_with_tags(use, tensor, in_order)
            elif kernels.dtype(tensor) in dtypes.FLOATS:
                tensor = self.mean(use, plain(tensor))
            else:
                with self.unwatched():
                    number = int(tensor)
                joined = self.number(use, number)
                self.expect("same" if joined == number else "sum", tensor, use)
                tensor = as_tensor(joined)
            if isinstance(x, np.ndarray):
                return kernels.to_numpy(tensor)
            return kernels.as_user_tensor(tensor) if kernels.is_user_tensor(x) else tensor

        joined = nest.map_leaves(join, arguments)
        if in_order:  # It is for a user's code, which may keep what it gets.
            self.verify()
        return joined

    # --- Metrics and optimizers.

    def add_up(self, metric: Metric, update: Callable[[], Result], arguments: Nest) -> Result:
        use = describe(metric)
        for x in nest.flatten(arguments):
            if kernels.is_tensor(x):
                self.expect("rows in any order" if x.ndim else "same", x, use)
                if (mask := tags.mask_of(x)) is not None:
                    self.expect("rows in any order", mask, use)
            elif x is not None and self.is_watched:
                is_shared = len(set(self.check(use, repr(x)))) == 1
                self.require(is_shared and np.ndim(x) == 0, f"gives {use} values from Python")
        with self.unwatched(), batch.undivided():
            if ranks.rank():  # The totals so far are counted once, on rank 0.
                metric.reset_state()
            result, state = update(), metric.variables
            totals = _checked_sums(use, [v.storage for v in state], float(self.weight > 0))
            for variable, total in zip(state, totals, strict=True):
                variable.assign(total)
        return result

    def _begin_round(self, weights: Sequence[Tensor]) -> GradientBuckets:
        with self.unwatched():
            buckets = self.link.buckets_for(weights, is_steady=self.apart is not None)
            buckets.begin(self.weight)
        return buckets

    @contextmanager
    def _taking(self, gradient: Tensor) -> Iterator[None]:
        self.expect("mean", gradient, "an optimizer")
        with self.unwatched():
            yield

    def _end_round(
        self, buckets: GradientBuckets, gradients: Gradients, places: list[int], lends: bool
    ) -> Gradients:
        """`gradients`, with the whole batch's at `places`."""
        late = {
            position: gradient
            for position, i in enumerate(places)
            if (gradient := gradients[i]) is not None and position not in buckets.added
        }
        for gradient in late.values() if self.is_watched else ():
            self.expect("mean", gradient, "an optimizer")
        joined = list(gradients)
        with self.unwatched():
            for position, gradient in late.items():
                buckets.add(position, gradient)
            for i, x in zip(
                places, self.link.finish(buckets, len(places), self.counts), strict=True
            ):
                joined[i] = x if lends or x is None else kernels.copy(x)
        return joined

    def gradients(
        self, target: Tensor, sources: Sequence[Tensor], upstream: Sequence[Tensor] | None
    ) -> Gradients:
        places = [i for i, x in enumerate(sources) if id(x) not in self.link.sharded]
        if not (places and self.link.reduces_in_backward):
            return kernels.gradients([target], sources, upstream)
        buckets = self._begin_round(weights := [sources[i] for i in places])
        with buckets.filling(target, weights, self._taking):
            own = kernels.gradients([target], sources, upstream)
        self.reduced = self._end_round(buckets, own, places, self.lends_buckets)
        return self.reduced

    @contextmanager
    def joined(self, gradients: Gradients, weights: Sequence[Any]) -> Iterator[Gradients]:
        """The batch's gradients. One is None only if it is on every process that has rows."""
        self.updated.update(map(id, weights))
        if gradients is not self.reduced:
            tensors = [w if kernels.is_tensor(w) else w.storage for w in weights]
            places = [
                i
                for i, x in enumerate(tensors)
                if id(x) not in self.link.sharded and (x.requires_grad or gradients[i] is not None)
            ]
            if places:
                buckets = self._begin_round([tensors[i] for i in places])
                gradients = self._end_round(buckets, gradients, places, lends=False)
        self.verify()
        with self.unwatched(), batch.undivided():
            yield gradients

    def update(self, optimizer: Optimizer, gradients: Gradients, variables: list[Variable]) -> None:
        def save() -> Callable[[], object]:
            state = (*variables, *optimizer.variables)
            values = {v: kernels.copy(kernels.stop_gradient(v.storage)) for v in state}

            def restore() -> None:
                for variable, value in values.items():
                    variable.overwrite(value)

            return restore

        with self.joined(gradients, variables) as joined:
            self.before_update(save)
            optimizer._kerasish_apply(joined, variables)

    # --- Random draws.

    def _is_for_rows(self, shape: Sequence[int], seed: seeds.Seed) -> bool:
        is_fixed = not isinstance(seed, seeds.SeedGenerator | seeds.Drawn | None)
        count = self.counts[self.place]
        return bool(shape) and not is_fixed and (shape[0] % count == 0 or count in shape)

    def seed(self, shape: Sequence[int], seed: seeds.Seed) -> int:
        drawn = seeds.next_seed(seed)
        is_own = self.place and self._is_for_rows(shape, seed)
        return seeds.next_seed(drawn + self.place) if is_own else drawn

    def draw(
        self, make: Callable[[int], Tensor], shape: Sequence[int], seed: seeds.Seed, rows: Tensor
    ) -> Tensor:
        if rows is not None:
            self.expect("rows", rows, "an augmentation")
        with self.unwatched():
            drawn = make(self.seed(shape, seed))
        if rows is not None:
            return nest.map_leaves(
                lambda y: self.give("rows", y) if kernels.is_tensor(y) else y, drawn
            )
        return self.give("noise" if self._is_for_rows(shape, seed) else "same", drawn)


class TrustedShard(Shard):
    """Of a step in which only the library's code reads the loss, and every process has rows.

    In the usual case it exchanges nothing but the gradients.
    """

    has_gathered = False  # Whether a loss or a metric has needed the rows of all.

    def __init__(self, counts: list[int], link: Link) -> None:
        super().__init__(counts, link)
        self.apart = self.weight

    def _total(self, use: str, x: Tensor) -> Tensor:
        # Gathered rows may have other shapes on each process, which only a check can tell.
        is_steady = not self.has_gathered and kernels.dtype(x) in dtypes.FLOATS
        total = self.link.steady_sum(use, x) if is_steady else None
        return super()._total(use, x) if total is None else total

    def _mean(self, use: str, x: Tensor) -> Tensor:
        return self._total(use, x * self.weight)

    def whole(self, use: str, arguments: Nest, in_order: bool) -> Nest:
        self.has_gathered = True
        return super().whole(use, arguments, in_order)

    def add_up(self, metric: Metric, update: Callable[[], Result], arguments: Nest) -> Result:
        with batch.undivided():
            if id(metric) not in self.link.owed:
                self.link.owed[id(metric)] = metric
                if ranks.rank():  # The totals so far are counted once, on rank 0.
                    metric.reset_state()
            return update()

    def join_metrics(self, doing: str) -> None:
        metrics, self.link.owed = self.link.owed.values(), {}
        # Processes may have come to the metrics in other orders.
        state = sorted((v for metric in metrics for v in metric.variables), key=lambda v: v.made_at)
        totals = _checked_sums(doing, [v.storage for v in state], 1.0)
        for variable, total in zip(state, totals, strict=True):
            variable.assign(total)
