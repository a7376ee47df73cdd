"""Which parts of a batch's loss are means over something else than its rows, such as real steps.

They travel as a tag on the loss, so that a mean over batches can weigh each by its own count.
"""

from collections.abc import Sequence
from typing import NamedTuple

from kerasish.backend.selection import kernels
from kerasish.base.context import context
from kerasish.base.types import Tensor

_SHARES, _SIZES = "_kerasish_shares", "_kerasish_sizes"


class Share(NamedTuple):
    mean: Tensor  # As it entered the loss, with its loss weight.
    size: Tensor  # What it is a mean over.


def shares_of(loss: object) -> Sequence[Share]:
    return (kernels.get_tag(loss, _SHARES) if kernels.is_tensor(loss) else None) or ()


def noting(loss: Tensor, shares: Sequence[Share]) -> Tensor:
    if shares:
        kernels.set_tag(loss, _SHARES, shares)
        if (running := context.call) is not None:
            running.masked = True  # Without it, a step does not look for shares.
    return loss


def note_sizes(values: Tensor, sizes: Tensor) -> None:
    """A mean of masked `values` divides by the sum of `sizes`, as with torch's class weights."""
    kernels.set_tag(values, _SIZES, sizes)


def sizes_of(values: Tensor) -> Tensor | None:
    return kernels.get_tag(values, _SIZES)


def as_mean_over(size: Tensor, loss: Tensor) -> Tensor:
    return noting(loss, [Share(kernels.stop_gradient(loss), kernels.stop_gradient(size))])
