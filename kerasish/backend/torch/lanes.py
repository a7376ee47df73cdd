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
from kerasish.backend.torch.fused import torch_weights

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


def _through_lanes(
    steps: Tensor, kernel: Tensor, recurrent_kernel: Tensor, bias: Tensor | None
) -> Tensor | None:
    """None if one row's NaN has passed on to the next. Both have the steps first.

    What oneDNN keeps for the backward pass changes size from batch to batch, and leaves gaps in the
    heap. In two halves the gaps are small enough that the peak is no higher than with padding.
    """
    weights = torch_weights("lstm", kernel, recurrent_kernel, bias)
    states, outputs = [steps.new_zeros(1, steps.shape[1], len(recurrent_kernel))] * 2, []
    is_recording = torch.is_grad_enabled()
    for part in steps.chunk(2 if is_recording else 1):
        # With biases, one layer, no dropout, one direction, and the steps first.
        y, *states = torch.lstm(part, states, weights, True, 1, 0.0, is_recording, False, False)
        outputs.append(y)
    return None if states[1].isnan().any() else torch.cat(outputs)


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
    sources, is_between = np.zeros(width * count, "int64"), np.ones((width * count, 1), bool)
    sources[places[real]], is_between[places[real]] = np.flatnonzero(real), False
    steps = x.flatten(0, 1).index_select(0, torch.from_numpy(sources))
    steps.index_fill_(0, torch.from_numpy(np.flatnonzero(is_between)), 0)
    steps = torch.cat([steps, torch.from_numpy(is_between).to(x.dtype)], 1).view(width, count, -1)
    outputs = _through_lanes(
        steps, F.pad(kernel, (0, 0, 0, 1), value=_SHUT), recurrent_kernel, bias
    )
    if outputs is None:
        return None
    wanted = np.s_[:] if every_output else -1
    picked = F.embedding(torch.from_numpy(places[:, wanted]), outputs.flatten(0, 1))
    return torch.where(torch.from_numpy(counts[:, wanted, None] > 0), picked, 0)
