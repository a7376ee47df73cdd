"""What a layer does in training that its saved inference call does not."""

import warnings
from contextlib import suppress
from typing import Any

from kerasish.base.built_in import is_built_in
from kerasish.base.context import CallContext
from kerasish.export.concrete import ConcreteFunction
from kerasish.export.functions import traced_call
from kerasish.export.graph import walk
from kerasish.layers.layer import layers_in

# The keys are stored.
LOST = {
    "draws": "dropout or other random draws",
    "mode": "what its call did only in training, such as updating statistics",
    "losses": "its regularizers and added losses",
    "constraints": "the constraints on its weights",
}


def _draws(function: ConcreteFunction) -> int:
    return sum(
        op["type"] == "draw"
        or op["args"].get("name") == "augmentation"
        or ("dropout" in op["type"] and bool(op["args"].get("train") and op["args"].get("p")))
        for _, op in walk(function._kerasish_graph.block)
    )


def _found_by_tracing(layer: Any, inference: ConcreteFunction, input_signature: Any) -> set[str]:
    states = [inner._kerasish_state.last_call for inner in layers_in(layer)]
    kept = [(state, state.stamp, state.losses) for state in states]
    running, found = CallContext(training=True), {"mode"}
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        training = traced_call(layer, input_signature, running)
        if training._kerasish_graph.block == inference._kerasish_graph.block:
            found = set()
        elif _draws(training) > _draws(inference):
            found.add("draws")
    for state, stamp, losses in kept:
        state.stamp, state.losses = stamp, losses
    return found | ({"losses"} if running.losses else set())


def lost_in_training(layer: Any, inference: ConcreteFunction, input_signature: Any) -> list[str]:
    """Keys of `LOST`."""
    found, may_differ = set[str](), False
    for inner in layers_in(layer):
        state = inner._kerasish_state
        found.update(getattr(inner, "_kerasish_lost", ()))
        if state.standing_losses or inner.activity_regularizer is not None:
            found.add("losses")
        if not hasattr(inner, "_kerasish_lost") and getattr(inner, "_kerasish_graph", None) is None:
            has_mode = "training" in state.traits.keywords or inner._kerasish_ledger.uses_torch
            may_differ |= bool(has_mode) or not is_built_in(type(inner))
    for weight in layer.weights:
        found.update(["losses"] * (weight.regularizer is not None))
        found.update(["constraints"] * (weight.constraint is not None))
    if may_differ:
        found |= _found_by_tracing(layer, inference, input_signature)
    return [key for key in LOST if key in found]
