"""Sliding blocks of channels-first images as the columns of a matrix, and back."""

import math
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.ops import windows
from kerasish.tensors.convert import as_tensor


def _geometry(owner: str, x: Tensor, rank: int, **given: Any) -> list[tuple[int, ...]]:
    """For the height and for the width, a number of each of `given`."""
    if x.ndim != rank:
        raise ValueError(f"{owner}: got shape {tuple(x.shape)}, expected {rank} axes.")
    pairs = (checks.integers(owner, k, v, 2, least=int(k != "padding")) for k, v in given.items())
    return list(zip(*pairs, strict=True))


@op
def unfold(
    x: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    """From `(batch, channels, height, width)` to `(batch, channels * block's area, blocks)`.

    >>> ops.unfold(np.arange(6).reshape(1, 1, 2, 3), 2)[0].tolist()
    [[0, 1], [1, 2], [3, 4], [4, 5]]
    """
    x = as_tensor(x)
    axes = _geometry(
        "unfold", x, 4, kernel_size=kernel_size, stride=stride, dilation=dilation, padding=padding
    )
    x = kernels.pad(x, [(0, 0), (0, 0), *((margin, margin) for *_, margin in axes)], 0)
    for axis, (size, step, rate, _) in zip((2, 4), axes, strict=True):
        x = windows.framed("unfold", x, axis, size, step, rate)
    x = kernels.transpose(x, (0, 1, 3, 5, 2, 4))
    return kernels.reshape(x, (x.shape[0], math.prod(x.shape[1:4]), math.prod(x.shape[4:])))


@op
def fold(
    x: Any, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    """Puts the blocks of `unfold` back into images of `output_size`, summing where they overlap."""
    x = as_tensor(x)
    given = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation, "padding": padding}
    axes = _geometry("fold", x, 3, **given, output_size=output_size)
    block, steps, rates, margins, lengths = zip(*axes, strict=True)
    padded = [n + 2 * margin for n, margin in zip(lengths, margins, strict=True)]
    grid: Any = windows.output_sizes("fold", padded, windows.spans(block, rates), steps, "valid")
    area, count = math.prod(block), math.prod(grid)
    if x.shape[1] % area or x.shape[2] != count:
        raise ValueError(
            f"fold: got shape {tuple(x.shape)}, expected (batch, a multiple of {area}, {count})."
        )
    x = kernels.reshape(x, (x.shape[0], x.shape[1] // area, *block, *grid))
    x = kernels.transpose(x, (0, 1, 4, 2, 5, 3))
    for axis, step, rate in zip((2, 3), steps, rates, strict=True):
        x = windows.overlap_added(x, axis, step, rate)
    x = kernels.pad(
        x, [(0, 0), (0, 0), *((0, step) for step in steps)], 0
    )  # What no block reached.
    return x[:, :, *(slice(m, m + n) for m, n in zip(margins, lengths, strict=True))]
