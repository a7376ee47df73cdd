"""Learns a computation's output shapes by running it on zeros, with no lasting effect."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import nest, sizes, text
from kerasish.base.context import context
from kerasish.base.types import Nest
from kerasish.graph import tags
from kerasish.graph.boundary import is_op
from kerasish.graph.dry_run import dry_run
from kerasish.graph.symbol import KerasTensor, is_symbol, symbols_in
from kerasish.graph.trials import Sizes, Trials
from kerasish.tracking import variable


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


def _stand_in(x: Any, sizes: Sizes, value: int) -> Any:
    if not is_symbol(x):
        return x
    if x.holds_sizes and (node := x.node):
        a, k = nest.map_leaves(lambda y: _stand_in(y, sizes, value), (node.args, node.kwargs))
        return node.operation(*a, **k)
    shape = tuple(sizes.get((id(x), i), n) for i, n in enumerate(x.shape))
    if x.dtype == "string":
        return np.full(shape, "", object)
    filled = kernels.full(shape, value, x.dtype)
    if x.mask_shape is None:
        return filled
    mask_shape = tuple(shape[i] if n is None else n for i, n in enumerate(x.mask_shape))
    return tags.with_mask(filled, kernels.full(mask_shape, True, "bool"))


def _sources(symbols: list[KerasTensor]) -> Iterator[KerasTensor]:
    """Each symbol, or those whose sizes it holds."""
    for x in symbols:
        yield from _sources(x.node.inputs) if x.holds_sizes and x.node else [x]


def probe(function: Callable[..., Nest], *args: Any, **kwargs: Any) -> Nest:
    """The specs of what `function` returns, where its symbolic arguments stand for tensors."""

    def run(sizes: Sizes, value: int, variant: int, varying: set[int]) -> tuple[Nest, Any]:
        with dry_run():
            record: Any = context.dry_run
            record.variant, record.varying = variant, varying
            a, k = nest.map_leaves(lambda x: _stand_in(x, sizes, value), (args, kwargs))
            return nest.map_leaves(spec_of, function(*a, **k)), record

    numbers = {abs(n) for n in nest.flatten((args, kwargs)) if type(n) is int}
    sources = _sources(symbols_in((args, kwargs)))
    trials = Trials(run, sources, numbers if is_op(function) else None)
    return trials.result(is_light=lambda: not getattr(function, "weights", True))
