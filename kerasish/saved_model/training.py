"""Traces what a layer does beyond its inference call: its training calls, and its added losses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from kerasish.base.built_in import is_built_in
from kerasish.base.context import CallContext
from kerasish.export.concrete import ConcreteFunction
from kerasish.export.functions import Function, traced_call
from kerasish.layers import BatchNormalization
from kerasish.layers.layer import layers_in
from kerasish.tracking import structure
from kerasish.tracking.trackable import descend, survey

Traced = ConcreteFunction | str  # Or why it could not be traced.


@dataclass
class Modes:
    """Each function gives the layer's outputs and a list of its added losses.

    Attributes:
        evaluation: The inference call, if that adds losses.
        watched: The parts that may compute otherwise when they are frozen.
        training: For each way in which those were frozen. None stands for the inference call.
    """

    evaluation: Traced | None = None
    watched: list[Any] = field(default_factory=list)
    training: list[tuple[list[bool], Traced | None]] = field(default_factory=lambda: [([], None)])


def frozen_among(watched: list[Any], root: Any) -> list[bool]:
    frozen: set[int] = set()
    for _, owner, holdings in survey(root) if watched else ():
        if not owner.trainable or id(owner) in frozen:
            frozen.update([id(owner)], (id(item) for _, item in holdings))
    return [id(part) in frozen for part in watched]


def attempt(trace: Callable[[], ConcreteFunction]) -> Traced:
    try:
        return trace()
    except Exception as error:
        return f"It could not be traced when it was saved: {error}"


def traced_function(function: Callable[..., Any], *specs: Any) -> Traced:
    """For a regularizer, a constraint, or a function that was given to `add_loss`."""

    def term(*arguments: Any) -> Any:
        return function(*arguments)

    return attempt(lambda: Function(term).get_concrete_function(*specs))


@contextmanager
def _as_if(layer: Any, trainable: bool | None) -> Iterator[None]:
    """Afterwards the layer has its own flags and last losses again."""
    ledgers = [(x._kerasish_ledger, x.trainable) for _, x in descend(layer)]
    calls = [inner._kerasish_state.last_call for inner in layers_in(layer)]
    kept = [(call, call.stamp, call.losses) for call in calls]
    try:
        if trainable is not None:
            layer.trainable = trainable
        yield
    finally:
        for ledger, flag in ledgers:
            ledger.trainable = flag
        for call, stamp, losses in kept:
            call.stamp, call.losses = stamp, losses
        structure.changed()


def _is_foreign(layer: Any) -> bool:
    """Whether the library cannot tell what its call does."""
    return layer._kerasish_state.traits.is_users_code or bool(layer._kerasish_ledger.uses_torch)


def _may_differ(layer: Any) -> bool:
    is_graph = getattr(layer, "_kerasish_graph", None) is not None and is_built_in(type(layer))
    has_mode = "training" in layer._kerasish_state.traits.keywords and not is_graph
    return has_mode or _is_foreign(layer) or layer.activity_regularizer is not None


def _watched(layer: Any) -> list[Any]:
    found: list[Any] = []
    for inner in layers_in(layer):
        found += getattr(inner, "_kerasish_modes", Modes()).watched
        found += [inner] * (isinstance(inner, BatchNormalization) or _is_foreign(inner))
    return list({id(part): part for part in found}.values())


def _same(first: Traced, second: Traced) -> bool:
    if isinstance(first, str) or isinstance(second, str):
        return False
    return first._kerasish_graph.is_same_as(second._kerasish_graph)


def modes_of(layer: Any, inference: ConcreteFunction, input_signature: Any) -> Modes:
    if not any(map(_may_differ, layers_in(layer))):
        return Modes()

    def traced(training: bool) -> Traced:
        running = CallContext(training)
        return attempt(lambda: traced_call(layer, input_signature, running, with_losses=True))

    watched, found = _watched(layer), dict[tuple[bool, ...], Traced]()
    for trainable in True, False, None:
        with _as_if(layer, trainable):
            if (frozen := tuple(frozen_among(watched, layer))) not in found:
                found[frozen] = traced(training=True)
        thawed, *others = found.values()
        if _same(thawed, inference):
            return Modes()
        if others and _same(thawed, others[0]):
            watched, found = [], {(): thawed}
            break
    with _as_if(layer, None):
        has_losses = isinstance(thawed, str) or thawed.structured_outputs[1]
        evaluation = traced(training=False) if has_losses else inference
    training = [(list(key), None if _same(x, inference) else x) for key, x in found.items()]
    return Modes(None if _same(evaluation, inference) else evaluation, watched, training)
