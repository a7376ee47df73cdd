"""Gives a loss or a metric the whole batch, in a step that several processes share."""

from typing import Any

import numpy as np

from kerasish.backend import collective_checks, shares
from kerasish.backend.convert import as_tensor
from kerasish.backend.selection import kernels
from kerasish.base import dtypes, nest, text
from kerasish.base.types import Nest, Tensor
from kerasish.graph import tags
from kerasish.graph.boundary import plain
from kerasish.tracking.variable import Variable


def spares_first_axis(axis: Any, y_pred: Any) -> bool:
    """Whether reducing `y_pred` over `axis` leaves a value for each row."""
    rank = y_pred.ndim if kernels.is_tensor(y_pred) else 0
    return rank > 1 and axis is not None and all(one % rank for one in nest.flatten(axis))


def joined(doing: str, x: Tensor) -> Tensor:
    """`shares.gathered`, with the mask and the logits that go with `x`."""
    whole = shares.gathered(doing, plain(x))
    if (mask := tags.mask_of(x)) is not None:
        whole = tags.with_mask(whole, shares.gathered(doing, plain(mask)))
    noted = kernels.get_tag(x, tags._LOGITS)
    if noted is not None and (logits := tags.logits_of(x, noted[0])) is not None:
        tags.note_logits(whole, noted[0], shares.gathered(doing, plain(logits)))
    return whole


def of(doing: str, arguments: Nest) -> Nest:
    """Rows are joined. A single number stands for a mean over them, or for how many there are."""

    def whole(x: Any) -> Any:
        if isinstance(x, int | float | np.number) and not isinstance(x, bool):
            return shares.joined_number(collective_checks.check(doing, np.asarray(x).item()))
        if text.is_text(x) or not (kernels.is_tensor(x) or isinstance(x, np.ndarray | Variable)):
            return x
        tensor = x if kernels.is_tensor(x) else as_tensor(x)
        if tensor.ndim:
            tensor = joined(doing, tensor)
        elif kernels.dtype(tensor) in dtypes.FLOATS:
            tensor = shares.mean(doing, plain(tensor))
        else:
            tensor = as_tensor(whole(int(tensor)))
        if isinstance(x, np.ndarray):
            return kernels.to_numpy(tensor)
        return kernels.as_user_tensor(tensor) if kernels.is_user_tensor(x) else tensor

    return nest.map_leaves(whole, arguments)
