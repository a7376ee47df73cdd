"""Activations that are computed again in the backward pass, and not kept for it."""

import functools
import math
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, Self, TypeVar, cast

from kerasish.backend.selection import kernels
from kerasish.base import checks, nest
from kerasish.base.context import context
from kerasish.base.types import Nest
from kerasish.data.foreign import is_a
from kerasish.graph.symbol import symbols_in
from kerasish.layers.layer import Layer
from kerasish.ops import checkpointing
from kerasish.ops.journal import once
from kerasish.tensors import batch, collective_checks

Function = TypeVar("Function", bound=Callable[..., Any])
_MODES = "full", "activations", "larger_than", "list_of_layers", None


def remat(f: Function) -> Function:
    """Keeps only the arguments of `f` for the backward pass, which runs it again.

    Results and gradients stay the same: the second run repeats the first's random draws, and
    updates no statistics. It saves most around blocks of several layers.

    Args:
        f: A layer or a model, which is marked and returned itself, so that weights' paths and
            saved files stay as they are. Or a function or method of tensors, which is wrapped.

    >>> block = kerasish.remat(kerasish.Sequential([layers.Dense(8, "gelu"), layers.Dense(3)]))
    >>> tuple(block(np.ones((2, 5))).shape)
    (2, 3)
    """
    if isinstance(f, Layer):
        f._kerasish_remat = _Rule("full")
        return cast(Function, f)
    if is_a(f, "torch.nn", "Module"):
        fix = "Write remat(layers.TorchModuleWrapper(module)), so that its weights are tracked."
        raise checks.refuse("remat", "f", f, "a layer or a function", fix)
    if not callable(f) or isinstance(f, type):
        raise checks.refuse("remat", "f", f, "a layer or a function")
    return cast(Function, _Recomputed(f))


class _Recomputed:
    """Unlike a closure, it is copied and pickled with the layer whose method it wraps."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function
        self.__name__ = getattr(function, "__name__", type(function).__name__)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Nest:
        if symbols_in((args, kwargs)):
            raise TypeError(
                f"remat({self.__name__}) got a symbolic tensor, and a model's graph would not know "
                "of the function. Give remat a layer, such as Model(inputs, outputs) of the block."
            )
        return checkpointing.recomputed(self.__wrapped__, *args, **kwargs)


class _Rule:
    """When one layer is recomputed. `calling.py` asks it at each call."""

    def __init__(self, mode: str, threshold: int = 0, names: Sequence[str] | None = None) -> None:
        self.mode, self.threshold, self.names = mode, threshold, names
        self.was_large = True  # Its last output. The next one's size is not known in time.
        self.agreed: tuple[list[int], bool] = [], True  # The same, for these shards of a batch.

    def around(self, layer: Layer) -> Callable[..., Nest]:
        return functools.partial(self._call, layer)

    def _holds_for(self, layer: Layer) -> bool:
        if self.names is None:  # From `remat` itself.
            return True
        if self.mode == "list_of_layers":
            return layer.name in self.names
        if self.mode == "activations":
            return getattr(layer, "activation", None) is not None
        was_large = self.agreed[1] if _shards() else self.was_large
        # The model that is trained would be run twice for nothing.
        return was_large and not getattr(layer, "compiled", False)

    def _call(self, layer: Layer, /, *args: Any, **kwargs: Any) -> Nest:
        if once("remat", lambda: self._holds_for(layer)):  # An enclosing layer may run again.
            if context.call:  # A rewrite's shortcuts would be spent by the second run.
                context.call.instead = None
            outputs = checkpointing.recomputed(layer.call, *args, **kwargs)
        else:
            outputs = layer.call(*args, **kwargs)
        if self.mode == "larger_than" and checkpointing.may_recompute():
            tensors = filter(kernels.is_tensor, nest.flatten(outputs))
            self.was_large = any(math.prod(y.shape) > self.threshold for y in tensors)
            # A second run repeats the exchanges of batch statistics, so all must make it or none.
            if _shards() not in ([], self.agreed[0]):
                with batch.only_checking():
                    heard = collective_checks.check("the size of an output", self.was_large)
                self.agreed = _shards(), any(heard)
        return outputs


def _shards() -> list[int]:
    """Each process's number of rows, if they divide this call."""
    return context.shard.counts if context.shard and len(context.shard.counts) > 1 else []


class RematScope:
    """The layers that are made inside its `with` block are recomputed, as by `remat`.

    Args:
        mode: Which of them. "full" is all, "activations" those that have an `activation`,
            "larger_than" those whose last output was large, and "list_of_layers" those named. None
            switches an enclosing scope off.
        output_size_threshold: For "larger_than": the most values of an output that is not large.
        layer_names: For "list_of_layers".

    >>> with kerasish.RematScope("list_of_layers", layer_names=["wide"]):
    ...     wide = layers.Dense(64, "gelu", name="wide")
    >>> tuple(wide(np.ones((2, 5))).shape)
    (2, 64)
    """

    def __init__(
        self,
        mode: str | None = "full",
        output_size_threshold: int = 1024,
        layer_names: Sequence[str] | None = None,
    ) -> None:
        self.mode = checks.choice("RematScope", "mode", mode, _MODES)
        self.output_size_threshold = checks.integer(
            "RematScope", "output_size_threshold", output_size_threshold, least=0
        )
        self.layer_names = nest.flatten(layer_names or [])
        if not all(isinstance(name, str) for name in self.layer_names):
            raise checks.refuse("RematScope", "layer_names", layer_names, "a list of names")
        self._outer: list[Any] = []

    def __enter__(self) -> Self:
        options = self.output_size_threshold, self.layer_names
        self._outer.append(context.remat_rule)
        context.remat_rule = functools.partial(_Rule, self.mode, *options) if self.mode else None
        return self

    def __exit__(self, *error: object) -> None:
        context.remat_rule = self._outer.pop()
