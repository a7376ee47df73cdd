"""The geometry of a sliding window, shared by convolution and pooling."""

from collections.abc import Sequence
from typing import cast

from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.sizes import fixed, is_free
from kerasish.base.types import Shape, Tensor
from kerasish.ops import creation, scattering, shaping
from kerasish.ops.arguments import on_axis


def to_channels_last(x: Tensor, data_format: str) -> Tensor:
    return x if data_format == "channels_last" else kernels.transpose(x, (0, *range(2, x.ndim), 1))


def _note_places(counts: Shape) -> None:
    if context.dry_run is not None and 1 in fixed(counts):
        context.dry_run.has_lone_window = True


def from_channels_last(x: Tensor, data_format: str) -> Tensor:
    """For the result of a sliding window."""
    if context.dry_run is not None:
        _note_places(x.shape[1:-1])
    last = x.ndim - 1
    return x if data_format == "channels_last" else kernels.transpose(x, (0, last, *range(1, last)))


def split_shape(shape: Shape, data_format: str) -> tuple[int | None, tuple, int | None]:
    """The batch size, the spatial sizes and the channels."""
    if data_format == "channels_last":
        return shape[0], tuple(shape[1:-1]), shape[-1]
    return shape[0], tuple(shape[2:]), shape[1]


def join_shape(
    batch: int | None, spatial: Sequence, channels: int | None, data_format: str
) -> Shape:
    if data_format == "channels_last":
        return (batch, *spatial, channels)
    return (batch, channels, *spatial)


def spans(window: Sequence[int], dilation: Sequence[int]) -> tuple[int, ...]:
    """How far a dilated window reaches along each axis."""
    return tuple([(size - 1) * rate + 1 for size, rate in zip(window, dilation, strict=True)])


def output_sizes(
    owner: object,
    sizes: Sequence[int | None],
    spans: Sequence[int],
    strides: Sequence[int],
    padding: str,
) -> tuple[int | None, ...]:
    """How many places the window takes along each axis. Raises if it takes none."""
    lost = [span - 1 if padding == "valid" else 0 for span in spans]
    if any(size is not None and size <= cut for size, cut in zip(sizes, lost, strict=True)):
        raise ValueError(
            f"{describe(owner)}: got spatial sizes {tuple(sizes)}, smaller than the window of "
            f"{tuple(spans)}. Use larger inputs, fewer pooling layers, or padding='same'."
        )
    axes = zip(sizes, lost, strides, strict=True)
    return tuple(None if size is None else -((cut - size) // step) for size, cut, step in axes)


def padding_amounts(
    owner: object, sizes: Sequence[int], spans: Sequence[int], strides: Sequence[int], padding: str
) -> list[tuple[int, int]]:
    """What goes before and after each axis. An odd unit of "same" padding goes after."""
    padding = checks.choice(owner, "padding", padding, ("valid", "same", "causal"))
    output_sizes(owner, sizes, spans, strides, padding)
    if padding != "same":
        return [(span - 1 if padding == "causal" else 0, 0) for span in spans]
    return list(map(_same_padding, sizes, spans, strides))


def _same_padding(size: int, span: int, step: int) -> tuple[int, int]:
    total = span - 1 - (size - 1) % step
    if not is_free(size):
        total = max(total, 0)
        return total // 2, total - total // 2
    # A constant sum keeps the next layer's sizes simple. No window reaches the surplus at the end.
    befores = {max(span - 1 - rest, 0) // 2 for rest in range(step)}
    before = befores.pop() if len(befores) == 1 else (total + abs(total)) // 4
    return before, span - 1 - before


def _places(count: int, length: int, stride: int, rate: int) -> Tensor:
    starts, offsets = (creation.arange(n, dtype="int64") for n in (count, length))
    return starts[:, None] * stride + offsets * rate


def framed(owner: str, x: Tensor, axis: int, length: int, stride: int, rate: int = 1) -> Tensor:
    """`axis` becomes two: the place of a sliding window, and the place in it."""
    (count,) = output_sizes(owner, [x.shape[axis]], spans([length], [rate]), [stride], "valid")
    _note_places([count])
    return on_axis(x, axis, _places(cast(int, count), length, stride, rate))


def overlap_added(x: Tensor, axis: int, stride: int, rate: int = 1) -> Tensor:
    """Puts back what `framed` took from `axis`, and sums where the frames overlap."""
    count, length = x.shape[axis : axis + 2]
    size = (count - 1) * stride + (length - 1) * rate + 1
    rows = shaping.moveaxis(x, (axis, axis + 1), (0, 1))
    totals = scattering.segment_sum(rows, _places(count, length, stride, rate), size)
    return shaping.moveaxis(totals, 0, axis)


def transposed_margins(
    owner: object,
    spans: Sequence[int],
    strides: Sequence[int],
    padding: str,
    output_padding: int | Sequence[int] | None,
) -> list[tuple[int, int]]:
    """What a transposed convolution adds before and after each axis of its uncropped result,
    which is `(size - 1) * stride + span` long. A negative amount crops."""
    same = checks.choice(owner, "padding", padding, ("valid", "same")) == "same"
    if output_padding is None:
        totals = [step - span for span, step in zip(spans, strides, strict=True)]
        totals = totals if same else [max(total, 0) for total in totals]
    else:
        extras = checks.integers(owner, "output_padding", output_padding, len(spans), least=0)
        if any(extra >= step for extra, step in zip(extras, strides, strict=True)):
            expected = f"less than strides={tuple(strides)}"
            raise checks.refuse(owner, "output_padding", output_padding, expected)
        totals = [n - same * (span - span % 2) for n, span in zip(extras, spans, strict=True)]
    cuts = [max(-total, 0) // 2 for total in totals]
    return [(-cut, total + cut) for total, cut in zip(totals, cuts, strict=True)]
