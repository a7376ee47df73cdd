"""Learns a computation's output shapes by running it on zeros, with no lasting effect."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import nest, sizes, text
from kerasish.base.errors import FileError
from kerasish.base.types import Nest
from kerasish.graph import tags
from kerasish.graph.dry_run import dry_run
from kerasish.graph.symbol import KerasTensor, is_symbol, symbols_in
from kerasish.tracking import variable

# Two stand-ins for a free size: an output size that differs between them is free too. Later
# pairs are for code that refuses the earlier ones, such as a position table of limited length.
_BATCH_SIZES = (2, 3)
_OTHER_SIZES = ((32, 64), (8, 16), (2, 4), (128, 256))


def spec_of(x: Any) -> Any:
    """The symbolic description of a tensor. Anything else passes through."""
    if is_symbol(x):
        return x.spec()
    if text.is_text(x):
        return KerasTensor(x.shape, "string")
    x = variable.read(x)
    if not kernels.is_tensor(x):
        return x
    spec = KerasTensor(x.shape, kernels.dtype(x))
    if (mask := tags.mask_of(x)) is not None:
        spec.mask_shape = sizes.fixed(mask.shape)
    return spec


def with_free_batch(x: Any) -> Any:
    spec = spec_of(x)
    if is_symbol(spec) and spec.shape:
        spec.shape = (None, *spec.shape[1:])
        spec.mask_shape = spec.mask_shape and (None, *spec.mask_shape[1:])
    return spec


def _stand_in(x: Any, batch: int, other: int) -> Any:
    def fill(shape: tuple) -> tuple[int, ...]:
        return tuple((other if i else batch) if n is None else n for i, n in enumerate(shape))

    if not is_symbol(x):
        return x
    if x.holds_sizes and (node := x.node):
        a, k = nest.map_leaves(lambda y: _stand_in(y, batch, other), (node.args, node.kwargs))
        return node.operation(*a, **k)
    if x.dtype == "string":
        return np.full(fill(x.shape), "", object)
    zeros = kernels.full(fill(x.shape), 0, x.dtype)
    if x.mask_shape is None:
        return zeros
    return tags.with_mask(zeros, kernels.full(fill(x.mask_shape), True, "bool"))


def _agreed(first: Any, second: Any) -> Any:
    def merge(a: tuple, b: tuple) -> tuple:
        return tuple(m if m == n else None for m, n in zip(a, b, strict=True))

    if is_symbol(first):
        first.shape = merge(first.shape, second.shape)
        first.mask_shape = first.mask_shape and merge(first.mask_shape, second.mask_shape)
    return first


def _sources(symbols: list[KerasTensor]) -> Iterator[KerasTensor]:
    """Each symbol, or those whose sizes it holds."""
    for x in symbols:
        yield from _sources(x.node.inputs) if x.holds_sizes and x.node else [x]


def _size_trials(symbols: list[KerasTensor]) -> list[list[tuple[int, int]]]:
    if not any(None in symbol.shape for symbol in symbols):
        return [[(1, 1)]]
    pairs = _OTHER_SIZES if any(None in s.shape[1:] for s in symbols) else _OTHER_SIZES[:1]
    trials = [list(zip(_BATCH_SIZES, pair, strict=True)) for pair in pairs]
    # A free size may have to equal a fixed one of another input.
    fixed = {n for symbol in symbols if len(symbols) > 1 for n in symbol.shape if n}
    return trials + [[(2, n), (3, n)] for n in sorted(fixed) if len(pairs) > 1]


def probe(function: Callable[..., Nest], *args: Any, **kwargs: Any) -> Nest:
    """The specs of what `function` returns, where its symbolic arguments stand for tensors."""

    def run(batch: int, other: int) -> Nest:
        with dry_run():
            a, k = nest.map_leaves(lambda x: _stand_in(x, batch, other), (args, kwargs))
            return nest.map_leaves(spec_of, function(*a, **k))

    errors = []
    for trial in _size_trials(list(_sources(symbols_in((args, kwargs))))):
        try:
            results = [run(*pair) for pair in trial]
        except FileError:  # Weights that were waiting for this build do not fit.
            raise
        except Exception as error:
            errors.append(error)
            continue
        first, last = nest.flatten(results[0]), nest.flatten(results[-1])
        if len(first) != len(last):
            raise ValueError("The number of outputs depends on a size that is None. Fix that size.")
        return nest.pack(results[0], map(_agreed, first, last))
    errors[0].add_note("This happened in a call on zeros, made to find the output's shape.")
    raise errors[0]
