"""A masked LSTM that spends no time on padding.

oneDNN's kernel runs through a full rectangle of steps. So the rows' real steps are laid end to end
in fewer lanes. Between two rows comes a step that shuts every gate, which leaves both states zero.
"""

import heapq
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kerasish.backend.torch import by_hand
from kerasish.backend.torch.fused import fused_recurrence

_SHUT = -1e30  # Its sigmoid is exactly 0, whatever the recurrent kernel adds.
_LEAST_SAVING = 1 << 20  # Multiplications. Laying the rows out takes about as long.


def _laid_out(lengths: np.ndarray, count: int) -> np.ndarray:
    """Each row's lane and first step there. The longest choose first."""
    ends, places = [(0, lane) for lane in range(count)], np.empty((2, len(lengths)), "int64")
    for row in np.argsort(-lengths, stable=True).tolist():
        end, lane = ends[0]
        places[:, row] = lane, end
        heapq.heapreplace(ends, (end + int(lengths[row]) + 1, lane))
    return places


def _arranged(lengths: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray, int, int]:
    """The rows' lanes and first steps, and the count and the width of the lanes.

    Those two take few values, since each new shape leaves memory behind in oneDNN.
    """
    width = steps
    while width // 2 >= lengths.max():
        width //= 2
    count = int((lengths + 1).sum()) // (width + 1)
    while True:
        stride = max(1 << count.bit_length() >> 4, 2)
        count += stride - count % stride
        lanes, starts = _laid_out(lengths, count)
        if (starts + lengths).max() <= width:
            return lanes, starts, count, width


def unpadded_lstm(
    x: Tensor,
    mask: Tensor,
    states: Sequence[Tensor],
    kernel: Tensor,
    recurrent_kernel: Tensor,
    bias: Tensor | None,
    every_output: bool,
) -> Tensor | None:
    size = kernel.numel() + recurrent_kernel.numel()
    # In this order, since a trace would keep the test of sizes as a condition.
    if not by_hand.suits(x, kernel, *states) or mask.numel() * size < _LEAST_SAVING:
        return None
    real = mask.bool().numpy()
    if real.all() or not real.any() or any(state.requires_grad or state.any() for state in states):
        return None
    counts = real.cumsum(1)
    lanes, starts, count, width = _arranged(counts[:, -1], real.shape[1])
    if (real.size - width * count) * size < _LEAST_SAVING:
        return None
    places = ((starts[:, None] + counts - 1) * count + lanes[:, None]).clip(0)
    sources, between = np.full(width * count, real.argmin()), np.ones(width * count, "float32")
    sources[places[real]], between[places[real]] = np.flatnonzero(real), 0
    steps = x.flatten(0, 1).index_select(0, torch.from_numpy(sources))
    steps = torch.cat([steps, torch.from_numpy(between)[:, None]], 1).view(width, count, -1)
    zeros = [x.new_zeros(count, len(recurrent_kernel))] * 2
    weights = F.pad(kernel, (0, 0, 0, 1), value=_SHUT), recurrent_kernel, bias
    result = fused_recurrence("lstm", steps.transpose(0, 1), zeros, *weights, None)
    if result is None or result[1][1].isnan().any():  # One row's NaN has passed on to the next.
        return None
    wanted = torch.from_numpy(places if every_output else places[:, -1:])
    return F.embedding(wanted, result[0].transpose(0, 1).flatten(0, 1))
