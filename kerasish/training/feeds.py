"""Turns the arguments of `fit`, `evaluate` and `predict` into checked sources of batches."""

from collections.abc import Collection
from typing import Any

from kerasish.base import checks, nest
from kerasish.base.configurable import is_built_in
from kerasish.base.errors import warn
from kerasish.base.types import Nest
from kerasish.data import classes
from kerasish.data.arrays import Arrays, to_arrays
from kerasish.data.batch import unpack_x_y_sample_weight
from kerasish.layers.layer import layers_in
from kerasish.training.compiled import Compiled
from kerasish.training.loop import Feed


def takes_text(model: Any) -> bool:
    return any(layer._kerasish_takes_text for layer in layers_in(model))


def source_for(model: Any, x: Nest, y: Nest = None, sample_weight: Nest = None) -> Arrays:
    one_input, one_output, keep_float64 = model._kerasish_data_needs()
    x = to_arrays(model._kerasish_split_inputs(x), "x", one_input, lambda: takes_text(model))
    y = to_arrays(y, "y", one_output)
    return Arrays(x, y, to_arrays(sample_weight, "sample_weight", one_output), keep_float64)


def feed_of(
    owner: str,
    source: Arrays,
    batch_size: int | None,
    steps: int | None,
    names: str = "batch_size steps",
) -> Feed:
    """One pass, or its first `steps`. `names` is what the caller calls the last two arguments."""
    size_name, steps_name = names.split()
    batch_size = 32 if batch_size is None else checks.integer(owner, size_name, batch_size)
    available = source.batch_count(batch_size)
    steps = available if steps is None else checks.integer(owner, steps_name, steps)
    return Feed(
        source, batch_size, steps if steps_name == "steps_per_epoch" else min(steps, available)
    )


def with_class_weights(source: Arrays, class_weight: Any) -> Arrays:
    if class_weight is None:
        return source
    weights = classes.weights_by_class(source.y, class_weight, source.sample_weight)
    return Arrays(source.x, source.y, weights, source.keep_float64)


def split_off_validation(
    model: Any, compiled: Compiled, source: Arrays, validation_split: float, validation_data: Nest
) -> tuple[Arrays, Arrays | None]:
    """The training rows and the validation rows. `validation_data` wins over a split."""
    if validation_data is not None:
        if isinstance(validation_data, list | tuple) and not 1 <= len(validation_data) <= 3:
            raise ValueError("fit: expected validation_data as (x, y) or (x, y, sample_weight).")
        try:
            validation = source_for(model, *unpack_x_y_sample_weight(validation_data))
        except (TypeError, ValueError) as error:
            raise type(error)(f"fit: in validation_data: {error}") from None
        if source.y is not None and validation.y is None:
            raise ValueError("fit: got validation_data without targets, expected (x, y).")
        return source, validation
    if not validation_split:
        return source, None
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
