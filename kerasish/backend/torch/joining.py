"""Work on many tensors at once.

On a device, launching a kernel takes longer than a small one runs. So small tensors are joined into
one vector, on which the formula for one tensor gives the same numbers for all.
"""

from collections.abc import Callable, Iterator, Sequence
from math import inf

import torch
from torch import Tensor

from kerasish.backend.torch import private
from kerasish.backend.torch.devices import takes_shortcuts
from kerasish.backend.torch.storage import assign
from kerasish.base import fast_paths
from kerasish.base.context import context

Columns = Sequence[Sequence[Tensor]]
Formula = Callable[..., Sequence[Tensor]]
_FEW_VALUES = 1 << 20  # A larger tensor keeps a device busy by itself.
_MOST_JOINED = 1 << 22  # This bounds the memory that the copies take.


def may_join(x: Tensor) -> bool:
    """A compiler does better with each tensor apart."""
    if x.is_cpu or not (fast_paths.enabled and takes_shortcuts(x.device)):
        return False
    return context.tracer is None or not context.tracer.is_for_compiler


def _groups(columns: Columns, by_shape: bool) -> list[list[int]]:
    firsts = columns[0]
    # If a tensor comes twice, its second turn has to see its first.
    if not (firsts and may_join(firsts[0])) or len(set(map(id, firsts))) < len(firsts):
        return [[i] for i in range(len(firsts))]
    groups: list[list[int]] = []
    filling: dict[tuple, tuple[list[int], int]] = {}
    for i, row in enumerate(zip(*columns, strict=True)):
        if (size := row[0].numel()) > _FEW_VALUES:
            groups.append([i])
            continue
        kind = row[0].device, by_shape and row[0].shape, *[x.dtype for x in row]
        group, total = filling.get(kind, ([], _MOST_JOINED))
        if total + size > _MOST_JOINED or not group:
            groups.append(group := [])
            total = 0
        group.append(i)
        filling[kind] = group, total + size
    return groups


def together(
    *columns: Sequence[Tensor], stacks: bool = False
) -> Iterator[tuple[list[int], list[Tensor]]]:
    for group in _groups(columns, stacks):
        if len(group) == 1:
            yield group, [column[group[0]] for column in columns]
        elif stacks:
            yield group, [torch.stack([column[i] for i in group]) for column in columns]
        else:
            yield group, [torch.cat([column[i].flatten() for i in group]) for column in columns]


def _apart(joined: Tensor, like: list[Tensor]) -> list[Tensor]:
    parts = joined.flatten().split_with_sizes([x.numel() for x in like])
    return [part.view(x.shape) for part, x in zip(parts, like, strict=True)]


def map_together(formula: Callable[[Tensor], Tensor], tensors: Sequence[Tensor]) -> list[Tensor]:
    results: dict[int, Tensor] = {}
    for group, (joined,) in together(tensors):
        y = formula(joined)
        parts = _apart(y, [tensors[i] for i in group]) if len(group) > 1 else [y]
        results.update(zip(group, parts, strict=True))
    return [results[i] for i in range(len(tensors))]


@torch.no_grad()
def update_by_parts(formula: Formula, written: Columns, read: Columns, stacks: bool) -> None:
    gate = context.write_gate
    for group, joined in together(*written, *read, stacks=stacks):
        values = formula([written[0][i].numel() for i in group], *joined)
        for column, old, new in zip(written, joined[: len(written)], values, strict=True):
            targets, new = [column[i] for i in group], new.to(old.dtype)
            if len(group) == 1:
                assign(targets[0], new)
            else:
                new = new if gate is None else torch.where(gate, new, old)
                private.foreach_copy_(targets, _apart(new, targets))


def update_together(formula: Formula, written: Columns, read: Columns) -> None:
    update_by_parts(lambda sizes, *joined: formula(*joined), written, read, False)


def norms_of_parts(x: Tensor, sizes: Sequence[int], order: float) -> Tensor:
    parts = [part for part in x.flatten().split_with_sizes(sizes) if len(part)]
    if not parts:
        return x
    if private.works_on("foreach_norm", x.device):
        norms = private.foreach_norm(parts, order)
    else:
        norms = [torch.linalg.vector_norm(part, order) for part in parts]
    # Unlike `repeat_interleave`, this needs no counts on the device.
    return torch.cat([*map(Tensor.expand_as, norms, parts)]).view(x.shape)


def largest_magnitudes(tensors: Sequence[Tensor]) -> list[Tensor] | None:
    """A vector for each dtype of floats, with a NaN for a tensor that has one. It reads them once.

    None on the CPU, and where the device has no kernel for it.
    """
    if not (may_join(tensors[0]) and private.works_on("foreach_norm", tensors[0].device)):
        return None
    by_dtype: dict[torch.dtype, list[Tensor]] = {}
    for x in tensors:
        if x.numel() and (x.is_floating_point() or x.is_complex()):
            by_dtype.setdefault(x.dtype, []).append(x)
    with torch.no_grad():
        return [torch.stack(private.foreach_norm(alike, inf)) for alike in by_dtype.values()]


def finite_flag_on_device(tensors: Sequence[Tensor]) -> Tensor:
    with torch.no_grad():
        few = len(tensors) > 1 and largest_magnitudes(tensors)
        flags = [(x.abs() < inf).all() for x in few or tensors]
        return flags[0] if len(flags) == 1 else torch.stack(flags).all()
