"""Turns the arguments of `fit`, `evaluate` and `predict` into checked sources of batches."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from kerasish.base import checks, nest
from kerasish.base.configurable import is_built_in
from kerasish.base.errors import warn
from kerasish.base.types import Nest
from kerasish.data import classes
from kerasish.data.arrays import Arrays, is_plain_list, to_arrays
from kerasish.data.batch import unpack_x_y_sample_weight
from kerasish.data.feeds import (
    ArrayFeed,
    Batch,
    DatasetFeed,
    Feed,
    PipelineFeed,
    StreamFeed,
    gives_batches,
)
from kerasish.data.sequence import PyDataset
from kerasish.layers.layer import layers_in
from kerasish.losses import SparseCategoricalCrossentropy
from kerasish.training.compiled import Compiled

_BATCH_SIZE = 32


def takes_text(model: Any) -> bool:
    may_make_one = not model.built and model._kerasish_state.traits.defines_build
    return may_make_one or any(layer._kerasish_takes_text for layer in layers_in(model))


def _output_count(model: Any) -> int:
    if model._kerasish_runs_graph():
        return len(model._kerasish_graph.flat_outputs)
    return len(model._kerasish_compiled.objective.all_losses) if model.compiled else 1


def source_for(model: Any, x: Nest, y: Nest = None, sample_weight: Nest = None) -> Arrays:
    one_input, one_output, keep_float64 = model._kerasish_data_needs()
    x = to_arrays(model._kerasish_split_inputs(x), "x", one_input, lambda: takes_text(model))
    if is_plain_list(y) and 1 < len(y) == _output_count(model) != len(nest.flatten(x)[0]):
        y = [to_arrays(one, f"y[{i}]") for i, one in enumerate(y)]
    y = to_arrays(y, "y", one_output)
    if y is not None and model.compiled and model._kerasish_compiled.objective.dtype == "float64":
        keep_float64 = True
    return Arrays(x, y, to_arrays(sample_weight, "sample_weight", one_output), keep_float64)


def _count(owner: str, name: str, steps: Any) -> int | None:
    if isinstance(steps, float | np.floating) and 0 < steps < math.inf:
        steps = math.ceil(steps)  # Scripts write `len(x) / batch_size`.
    return None if steps is None else checks.integer(owner, name, steps)


def whole_batch(source: Arrays) -> Batch:
    return next(source.batches(source.rows))


def _batch_feed(
    model: Any, x: Any, steps: int | None, shuffle: bool, goes_on: bool, class_weight: Any
) -> Feed:
    graph = model._kerasish_graph

    def convert(batch: Nest) -> Batch:
        # A list may be `[x, y]`, or just the inputs of a model that has as many.
        is_inputs = isinstance(batch, list) and graph and 1 < len(graph.flat_inputs) == len(batch)
        is_inputs = is_inputs and not isinstance(batch[0], nest.NESTS)
        parts = (batch,) if is_inputs else unpack_x_y_sample_weight(batch)
        source = source_for(model, *parts)
        return whole_batch(with_class_weights(source, class_weight, model._kerasish_compiled))

    if isinstance(x, PyDataset):
        return DatasetFeed(x, convert, steps, shuffle, goes_on)
    if hasattr(x, "_kerasish_pass"):
        return PipelineFeed(x, convert, steps, goes_on)
    return StreamFeed(x, convert, steps, goes_on)


def _refuse_beside_batches(owner: str, x: object, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(
                f"{owner}: got {name} beside a {type(x).__name__}, which gives whole batches, "
                f"targets and weights included. Leave {name} out."
            )


def single_pass(
    owner: str, model: Any, data: tuple[Nest, Nest, Nest], batch_size: int | None, steps: Any
) -> Feed:
    """For `evaluate` and `predict`. `data` is `(x, y, sample_weight)`."""
    x, y, sample_weight = data
    steps = _count(owner, "steps", steps)
    size = _count(owner, "batch_size", batch_size) or _BATCH_SIZE
    if gives_batches(x):
        _refuse_beside_batches(owner, x, y=y, sample_weight=sample_weight)
        return _batch_feed(model, x, steps, False, False, None)
    return ArrayFeed(source_for(model, *data), size, steps)


def for_training(
    model: Any,
    compiled: Compiled,
    data: tuple[Nest, Nest, Nest],
    batch_size: int | None,
    steps: Any,
    shuffle: bool,
    class_weight: Any,
    validation_split: float,
) -> tuple[Feed, tuple[Nest, Nest, Nest] | None]:
    """The feed, and the data that `validation_split` holds out."""
    x, y, sample_weight = data
    steps = _count("fit", "steps_per_epoch", steps)
    size = _count("fit", "batch_size", batch_size) or _BATCH_SIZE
    shuffle = bool(checks.choice("fit", "shuffle", shuffle, (True, False)))
    if gives_batches(x):
        split = validation_split or None
        _refuse_beside_batches("fit", x, y=y, sample_weight=sample_weight, validation_split=split)
        return _batch_feed(model, x, steps, shuffle, True, class_weight), None
    source, held_out = source_for(model, *data), None
    if validation_split:
        source, tail = _split(compiled, source, validation_split)
        held_out = tail.x, tail.y, tail.sample_weight
    source = with_class_weights(source, class_weight, compiled)
    return ArrayFeed(source, size, steps, shuffle, True), held_out


def for_validation(
    model: Any, data: Nest, batch_size: int | None, steps: Any, has_targets: bool
) -> Feed:
    owner = "fit, in validation_data"
    if isinstance(data, list | tuple) and not 1 <= len(data) <= 3:
        raise ValueError(f"{owner}: expected (x, y) or (x, y, sample_weight).")
    parts = unpack_x_y_sample_weight(data)
    if has_targets and parts[1] is None and not gives_batches(parts[0]):
        raise ValueError(f"{owner}: got no targets, expected (x, y).")
    try:
        return single_pass("fit", model, parts, batch_size, steps)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{owner}: {error}") from None


def with_class_weights(
    source: Arrays, class_weight: Any, compiled: Compiled | None = None
) -> Arrays:
    if class_weight is None:
        return source
    losses = compiled.objective.all_losses if compiled else []
    sparse = any(isinstance(loss, SparseCategoricalCrossentropy) for loss in losses)
    weights = classes.weights_by_class(source.y, class_weight, source.sample_weight, sparse)
    return Arrays(source.x, source.y, weights, source.keep_float64)


def _split(compiled: Compiled, source: Arrays, validation_split: float) -> tuple[Arrays, Arrays]:
    fix = "To hold out 20%, pass validation_split=0.2."
    at = int(source.rows * (1 - checks.fraction("fit", "validation_split", validation_split, fix)))
    if not 0 < at < source.rows:
        raise ValueError(
            f"fit: validation_split={validation_split} of {source.rows} rows leaves none on one "
            "side. Change it, or pass more rows."
        )
    training, validation = source.part(slice(at)), source.part(slice(at, None))
    _warn_of_unseen_classes(compiled, training, validation)
    return training, validation


def _warn_of_unseen_classes(compiled: Compiled, training: Arrays, validation: Arrays) -> None:
    losses = compiled.objective.all_losses
    # Whole numbers are not classes to a built-in loss for regression.
    regresses = [
        type(loss).__module__.endswith(".regression") and is_built_in(type(loss)) for loss in losses
    ]
    if training.y is None or (losses and all(regresses)):
        return
    pairs = list(zip(nest.flatten(training.y), nest.flatten(validation.y), strict=True))
    skipped = regresses if len(regresses) == len(pairs) else [False] * len(pairs)
    for (seen, held_out), skip in zip(pairs, skipped, strict=True):
        if not skip and seen is not None and (unseen := classes.unseen_classes(seen, held_out)):
            shown = ", ".join(map(str, unseen[:10])) + (", ..." if len(unseen) > 10 else "")
            warn(
                "validation_split holds out the last rows, before any shuffling, and they have a "
                f"class that training never sees: {shown}. Shuffle the arrays before fit."
            )


def validated_epochs(validation_freq: Any, epochs: int) -> Collection[int]:
    if isinstance(validation_freq, Collection) and not isinstance(validation_freq, str):
        return {checks.integer("fit", "validation_freq", epoch) for epoch in validation_freq}
    every = checks.integer("fit", "validation_freq", validation_freq)
    return range(every, epochs + 1, every)
