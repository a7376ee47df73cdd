"""The loss of a pass over many batches, as one batch of all their rows would give it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from kerasish import metrics, ops
from kerasish.backend.selection import kernels
from kerasish.base.types import Tensor
from kerasish.losses.shares import Share, noting, shares_of
from kerasish.tensors import batch
from kerasish.tensors.convert import as_tensor


class LossMean(metrics.Mean, built_in=True):
    """A batch weighs as much as it has rows. Its loss's shares are averaged apart, by their sizes.

    Each share gets a variable when it first comes, with its sum, its size and its batches' rows.
    """

    batch_rows = 1
    _kerasish_delegates = True

    _kerasish_offered: tuple[Tensor, int] | None = None
    _kerasish_offered_shares: Sequence[Share] = ()

    def _shares_in(self, loss: Tensor) -> Sequence[Share]:
        """What a user's code made of the offered loss is taken for a mean over the same steps."""
        offered, self._kerasish_offered_shares = self._kerasish_offered_shares, ()
        if (shares := shares_of(loss)) or not offered or ops.ndim(loss):
            return shares
        whole = batch.whole_batch("the loss", kernels.stop_gradient(as_tensor(loss)), False)
        return [Share(whole, sum(share.size for share in offered))]

    def offer(self, loss: Tensor) -> None:
        """Counts `loss` at the next `result`, unless a step calls `update_state` by
        itself first.
        """
        self._kerasish_offered_shares = self._shares_in(loss)
        offered = kernels.stop_gradient(loss), self.batch_rows
        self._kerasish_offered = batch.whole_batch("the loss", offered, in_order=False)

    def has_shares_in(self, loss: Tensor) -> bool:
        return bool(self._kerasish_offered_shares or shares_of(loss))

    def set_shares_apart(self, loss: Tensor, rows: Any) -> Tensor:
        """Counts the shares of a batch's loss, and gives the rest, which is a mean over `rows`."""
        if not (shares := self._shares_in(loss)):
            return loss
        if (part := batch.part_kept_apart()) is not None:  # A size is the whole batch's.
            own = [Share(mean, kernels.cast(size, "float64") * part) for mean, size in shares]
            loss = noting(kernels.stop_gradient(loss), own)
            return batch.add_up_over_batch(self, partial(self.set_shares_apart, loss, rows), ())
        rows = as_tensor(batch.whole_batch("the loss", rows, in_order=False), "float64")
        apart = sum(kernels.cast(share.mean, "float64") for share in shares)
        for position, (mean, size) in enumerate(shares):
            if (name := f"share_{position}") not in vars(self):
                setattr(self, name, self._add_total(name, (3,)))
            size = kernels.cast(size, "float64")
            total = ops.where(size == 0, 0, kernels.cast(mean, "float64") * size)
            getattr(self, name).assign_add(kernels.stack([total, size, ops.reshape(rows, ())]))
        loss = kernels.stop_gradient(as_tensor(loss))
        return loss - kernels.cast(ops.where(ops.isfinite(apart), apart, 0), kernels.dtype(loss))

    def update_state(self, values: Any, sample_weight: Any = None) -> None:
        rows: Any = self.batch_rows if sample_weight is None else sample_weight
        self.add(self.set_shares_apart(values, rows), rows)

    def add(self, values: Any, rows: Any) -> None:
        """For losses without shares."""
        self._kerasish_offered = None
        if batch.part_kept_apart():
            return batch.add_up_over_batch(self, partial(self.add, values, rows), ())
        if batch.is_divided() and getattr(values, "shape", 0) == (1,) == getattr(rows, "shape", 0):
            # A step's flush, of that step alone. This way it takes one exchange.
            mean = batch.whole_batch("the loss", values[0], in_order=False)
            rows = batch.rows_in_batch(self.batch_rows)
            with batch.undivided():
                return super().update_state(mean, rows)
        super().update_state(values, rows)

    def settle(self) -> None:
        if self._kerasish_offered is not None:
            (loss, rows), shares = self._kerasish_offered, self._kerasish_offered_shares
            with batch.undivided():
                self.update_state(noting(loss, shares), rows)

    def _mean(self) -> Tensor:
        mean = super()._mean()
        for name in sorted(name for name in vars(self) if name.startswith("share_")):
            total, size, rows = getattr(self, name).storage
            mean = mean + ops.divide_no_nan(total * rows, size * self.count.storage)
        return mean

    def result(self) -> Tensor:
        self.settle()
        return super().result()

    def reset_state(self) -> None:
        self._kerasish_offered, self._kerasish_offered_shares = None, ()
        super().reset_state()
