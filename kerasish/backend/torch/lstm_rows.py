"""An LSTM with each core on rows of its own.

oneDNN shares out every step's small product, and waits for all cores after it. Rows do not depend
on each other, so here the cores meet once in each pass.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from kerasish.backend.torch import by_hand, private, threads

_LEAST_ROWS, _LEAST_WORK = 4, 1 << 22  # For a core. The work is in multiplications.
_MOST_WEIGHTS = 1 << 18  # Each core reads them all at every step, so they have to fit its cache.
_LSTM = 2  # torch's number for the kind.


def parts_for(x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor]) -> int:
    """Among how many cores the rows are best divided. It follows from the sizes alone."""
    if not by_hand.suits(x, *states, *weights) or x.dtype is not torch.float32:
        return 1
    count = weights[0].numel() + weights[1].numel()
    work = count * x.shape[0] * x.shape[1]
    parts = min(torch.get_num_threads(), len(x) // _LEAST_ROWS, work // _LEAST_WORK)
    if parts < 2 or count > _MOST_WEIGHTS or not torch.backends.mkldnn.enabled:
        return 1
    return parts if private.onednn_lstm and threads.has_team() else 1


def _formula(parts: int, x: Tensor, *given: Tensor) -> list[Tensor]:
    states = [state[None].contiguous() for state in given[:2]]
    outputs, *last = torch.lstm(x, states, given[2:], True, 1, 0.0, True, False, True)
    return [outputs, *(state[0] for state in last)]


def _divided(parts: int, x: Tensor, *states: Tensor) -> list[tuple[Tensor, ...]]:
    columns = x.transpose(0, 1).tensor_split(parts, 1), *(y.tensor_split(parts) for y in states)
    return list(zip(*columns, strict=True))


def _joined(parts: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    sequences, *states = zip(*parts, strict=True)
    return [torch.cat([x.transpose(0, 1) for x in sequences]), *map(torch.cat, states)]


def _forward(weights: Sequence[Tensor], trains: bool, rows: Sequence[Tensor]) -> list[Tensor]:
    x, output, memory = (y.detach().contiguous() for y in rows)
    options: tuple = False, [], _LSTM, output.shape[1], 1, True, False, False, trains
    with torch.set_grad_enabled(trains):  # Without it, the kernel keeps nothing for later.
        return [x, output, memory, *private.onednn_lstm(x, *weights, output, memory, *options)]


def _backward(weights: Sequence[Tensor], kept: Sequence[Tensor], rows: Sequence[Tensor]) -> Any:
    x, *states, workspace = kept
    options: tuple = False, _LSTM, states[0].shape[1], 1, True, True, False, [], False, workspace
    back = torch.ops.aten.mkldnn_rnn_layer_backward
    with torch.no_grad():
        return back(x, *weights, *states, *map(Tensor.contiguous, rows), *options)


class _Divided(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: tuple[int, bool], *given: Tensor) -> tuple[Tensor, ...]:
        ctx.parts, trains = plan
        run = partial(_forward, [x.detach() for x in given[3:]], trains)
        made = threads.side_by_side([partial(run, x) for x in _divided(ctx.parts, *given[:3])])
        ctx.save_for_backward(*given, *(x for part in made for x in part))
        return tuple(_joined([part[3:6] for part in made]))

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        if by_hand.needs_autograd(*upstream):
            return by_hand.by_autograd(_formula, (ctx.parts, *saved[:7]), upstream)
        kept = (saved[start : start + 7] for start in range(7, len(saved), 7))
        pairs = zip(kept, _divided(ctx.parts, *upstream), strict=True)
        found = threads.side_by_side([partial(_backward, saved[3:7], *pair) for pair in pairs])
        of_weights = zip(*(part[1:5] for part in found), strict=True)
        of_rows = _joined([(part[0], *part[5:]) for part in found])
        return None, *of_rows, *(reduce(torch.add, terms) for terms in of_weights)


def lstm(
    parts: int, x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    given = x, *states, *weights
    trains = torch.is_grad_enabled() and any(y.requires_grad for y in given)
    outputs, *last = _Divided.apply((parts, trains), *given)
    return outputs, last
