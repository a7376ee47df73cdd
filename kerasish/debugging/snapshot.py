"""Everything that training changes in a model, kept so that it can be put back."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import torch_objects
from kerasish.base.built_in import MayBeBuiltIn
from kerasish.base.types import Tensor
from kerasish.graph.boundary import plain
from kerasish.layers import Layer
from kerasish.optimizers.scalings import Scalings
from kerasish.tensors import rng
from kerasish.tracking import structure
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import Ledger, StateHolder
from kerasish.training import interrupts, places
from kerasish.training.compiled import Compiled

# Other objects, such as a logger or an open file, are not the model's to put back.
_OWNED = MayBeBuiltIn, Compiled, Ledger, Scalings, SimpleNamespace


def _put_back(x: Tensor, value: Tensor, gradient: Tensor | None) -> None:
    if x.shape == value.shape and (x != value).any():
        kernels.assign(x, value)
    x.grad = gradient


def _if_changed(place: places.Place) -> None:
    if place.has_changed():
        place.restore()


def _note(x: Any, undo: list[Any]) -> Iterable[Any]:
    """Adds to `undo` what puts `x` back, and gives what `x` holds."""
    if rng.access(x):
        undo.append(rng.Snapshot(others=[x]).restore)
    elif isinstance(x, np.ndarray):
        if x.flags.writeable and not isinstance(x, np.memmap):
            undo.append(partial(_if_changed, places.Array(x, "", None)))
    elif kernels.is_tensor(x):
        if kernels.recorded_at(x) is None and not kernels.is_lazy(x):
            undo.append(
                partial(_put_back, x, kernels.copy(kernels.stop_gradient(plain(x))), x.grad)
            )
            return [x.grad]
    elif isinstance(x, Variable):  # Not its aliases, which follow the memory that it has now.
        undo += (places.Entry(vars(x), key, "", None).restore for key in ("storage", "number"))
        return list(vars(x).values())
    elif isinstance(x, tuple):
        return x
    elif isinstance(x, places.CONTAINERS):
        undo.append(partial(_if_changed, items := places.Items(x, "", None)))
        return items.noted
    elif isinstance(x, _OWNED) or torch_objects.is_module(x) or torch_objects.is_optimizer(x):
        held = [item for _, item in x._kerasish_holdings()] if isinstance(x, StateHolder) else []
        held += [x._kerasish_state.added_metrics] if isinstance(x, Layer) else []
        return [vars(x), *held]
    return ()


@contextmanager
def leaving_unchanged(model: Any) -> Iterator[None]:
    """However the block ends, the model, all that it holds and the random state are as before."""
    undo: list[Any] = [rng.Snapshot(rng.KERASISH, rng.PYTHON, rng.NUMPY, rng.LIBRARY).restore]
    seen: dict[int, Any] = {}
    stack = [model, *model._kerasish_all_metrics()]
    while stack:
        if type(x := stack.pop()) not in places.SCALARS and id(x) not in seen:
            seen[id(x)] = x
            stack.extend(_note(x, undo))
    try:
        yield
    finally:
        with interrupts.watching(), interrupts.hold:
            for action in undo:
                action()
            structure.changed()
