"""Where the "labels" in a dict of inputs go. The collators of `transformers` put them there."""

from typing import Any

import numpy as np

from kerasish.base.built_in import overrides
from kerasish.base.errors import describe
from kerasish.base.types import Config, Nest
from kerasish.data.foreign import is_a
from kerasish.layers import encodings
from kerasish.layers.encodings import ATTENDED, IDS, LABELS
from kerasish.tensors.convert import as_array, numeric_array
from kerasish.training.protocol import Trainable

_IGNORED = -100
_TOO_MANY_FOR_CHANCE = 32  # A masked language model's collator leaves some tokens as they are.
_READ_THE_BATCH = "train_step", "test_step", "compute_loss"


def _array(x: Config, key: str) -> np.ndarray:
    return numeric_array(x[key], f"x[{key!r}]") if isinstance(x[key], list) else as_array(x[key])


def _declares_them(model: Trainable) -> bool:
    if not model._kerasish_runs_graph():
        return False
    graph = model._kerasish_graph
    return LABELS in (
        graph.inputs if isinstance(graph.inputs, dict) else [x.name for x in graph.flat_inputs]
    )


def _are_targets(model: Trainable) -> bool:
    compiled = model._kerasish_compiled
    return bool(compiled and compiled.objective.all_losses)


def _as_targets(model: Trainable, x: Config, source: Any) -> Nest:
    """Those of a causal language model are its ids, and each is the target of the step before."""
    if IDS not in x or (labels := _array(x, LABELS)).shape != (ids := _array(x, IDS)).shape:
        return x[LABELS]
    counted = labels != _IGNORED
    if labels.ndim != 2 or (labels != ids)[counted].any():
        return labels
    collator = getattr(source, "collate_fn", None)
    if is_a(collator, "transformers.data.data_collator", "DataCollatorForLanguageModeling"):
        if collator.mlm:  # type: ignore[union-attr]
            return labels
    elif not any(map(encodings.is_causal, encodings.pretrained_in(model))):
        steps = _array(x, ATTENDED).sum() if ATTENDED in x else labels.size
        if counted.sum() >= max(_TOO_MANY_FOR_CHANCE, steps / 2):
            raise ValueError(
                f"{describe(model)}: got labels that are the input_ids themselves, so it would "
                "learn to copy. For the next token, pass labels[:, 1:] with input_ids[:, :-1]. If "
                "copying is meant, pass the labels as y."
            )
        return labels
    compiled = model._kerasish_compiled
    if not all(loss._kerasish_is_known for loss in compiled.objective.all_losses):
        compiled.warn_once(
            f"{describe(model)}: its loss gets the labels moved by one step, so that each goes "
            "with the logits that predict it. It must not shift them again."
        )
    return np.pad(labels[:, 1:], [(0, 0), (0, 1)], constant_values=_IGNORED)


def _without(x: Config) -> Config:
    return {key: value for key, value in x.items() if key != LABELS}


def for_prediction(model: Trainable, x: Config) -> Config:
    """Without the labels, unless they are one of the model's inputs."""
    if overrides(model, "predict_step") or _declares_them(model):
        return x
    if model._kerasish_runs_graph() or encodings.pretrained_in(model):
        return _without(x)
    args: Any = (model._kerasish_state.first_call or [()])[0]
    was_given_them = bool(args) and isinstance(args[0], dict) and LABELS in args[0]
    return _without(x) if _are_targets(model) and not was_given_them else x


def for_loss(model: Trainable, x: Config, source: Any) -> tuple[Config, Nest]:
    """The inputs and the targets, of data that has no `y`. `source` may be its loader."""
    is_preset = hasattr(model, "_kerasish_unpack")  # Those of `hub` take their labels out.
    if is_preset or any(overrides(model, method) for method in _READ_THE_BATCH):
        return x, None
    if _are_targets(model):
        return (x, None) if _declares_them(model) else (_without(x), _as_targets(model, x, source))
    if not (model._kerasish_compiled and model._kerasish_compiled.objective.has_metrics):
        return x, None
    if _array(x, LABELS).ndim > 1 and IDS in x and _array(x, LABELS).dtype.kind in "iu":
        raise ValueError(
            f"{describe(model)}: its metrics would count padding among the labels of the tokens, "
            "since only a compiled loss says which to leave out. Compile with "
            f"loss=SparseCategoricalCrossentropy(from_logits=True, ignore_class={_IGNORED})."
        )
    return x, x[LABELS]
