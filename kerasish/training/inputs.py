"""Turns the arguments of `fit`, `evaluate` and `predict` into checked sources of batches."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from kerasish.base import checks, nest, settings
from kerasish.base.built_in import is_built_in
from kerasish.base.errors import warn
from kerasish.base.types import Config, Nest
from kerasish.data import classes, frames, sequence, streams
from kerasish.data.adapters import ArrayAdapter, Batch, DataAdapter, DatasetAdapter
from kerasish.data.arrays import Arrays, is_plain_list, to_arrays
from kerasish.data.batch import unpack_x_y_sample_weight
from kerasish.data.foreign import is_a
from kerasish.data.stored import is_stored
from kerasish.layers.layer import layers_in
from kerasish.losses import TorchLoss
from kerasish.training import columns, labels
from kerasish.training.compiled import Compiled
from kerasish.training.protocol import Trainable
from kerasish.training.whole_batch import WholeBatch, one_batch

BATCH_SIZE = 32


def takes_text(model: Trainable) -> bool:
    may_make_one = not model.built and model._kerasish_state.traits.defines_build
    return may_make_one or any(layer._kerasish_takes_text for layer in layers_in(model))


def _output_count(model: Trainable) -> int:
    if model._kerasish_runs_graph():
        return len(model._kerasish_graph.flat_outputs)
    return len(model._kerasish_compiled.objective.all_losses) if model._kerasish_compiled else 1


def source_for(
    model: Trainable,
    x: Nest,
    y: Nest = None,
    sample_weight: Nest = None,
    trains: bool = False,
    is_one_batch: bool = False,
    predicts: bool = False,
    loader: Any = None,
) -> Arrays:
    x, y, sample_weight = map(nest.with_dicts, (x, y, sample_weight))
    if isinstance(x, dict) and labels.LABELS in x:
        if predicts:
            x = labels.for_prediction(model, x)
        elif y is None:
            x, y = labels.for_loss(model, x, loader)
    one_input, one_output, keep_float64 = model._kerasish_data_needs()
    x, y, sample_weight, new_columns = columns.matched(model, x, y, sample_weight)
    # A graph gives each input the rank that it needs.
    if model._kerasish_graph is None and frames.holds_frame(x, frames.is_table):
        are_rows = one_input and isinstance(x, list | tuple) and len(x) > 1
        x = x if are_rows else nest.map_leaves(frames.series_as_column, x)
    x = to_arrays(model._kerasish_split_inputs(x), "x", one_input, lambda: takes_text(model))
    if is_plain_list(y) and 1 < len(y) == _output_count(model) != len(nest.flatten(x)[0]):
        y = [to_arrays(one, f"y[{i}]") for i, one in enumerate(y)]
    y = None if type(y) is list and not y else to_arrays(y, "y", one_output)  # Keras 2's none.
    if (
        y is not None
        and model._kerasish_compiled
        and model._kerasish_compiled.objective.dtype == "float64"
    ):
        keep_float64 = True
    weights = to_arrays(sample_weight, "sample_weight", one_output)
    source = (one_batch if is_one_batch else Arrays)(x, y, weights, keep_float64)
    if trains and new_columns:
        columns.learn(model, new_columns)
    return source


def _capped(adapter: DataAdapter) -> DataAdapter:
    """Applies `config.max_steps_per_epoch()`."""
    if settings.max_steps_per_epoch():
        adapter.wanted = settings.limited("steps_per_epoch", adapter.steps)
    return adapter


def _count(owner: str, name: str, steps: Any) -> int | None:
    if getattr(steps, "shape", None) == ():  # As from `cardinality()`.
        steps = np.asarray(steps).item()
    if isinstance(steps, float | np.floating) and 0 < steps < math.inf:
        steps = math.ceil(steps)  # Scripts write `len(x) / batch_size`.
    return None if steps is None else checks.integer(owner, name, steps)


def _gives_batches(model: Trainable, x: Any, lacks_targets: bool) -> bool:
    """Whether `x` is a source of whole batches, as opposed to arrays to cut batches from."""
    if isinstance(x, list):
        return _is_list_of_batches(model, x, lacks_targets)
    if isinstance(x, tuple | Mapping | str | bytes | set | range) or hasattr(x, "__array__"):
        return False
    if is_stored(x) or frames.is_table(x):
        return False
    return isinstance(x, Iterable) or sequence.is_sequence(x)


def _is_list_of_batches(model: Trainable, x: list, lacks_targets: bool) -> bool:
    """`[(x, y), (x, y)]`, where the model shows that this cannot be its inputs."""
    if not x or is_plain_list(x):
        return False
    if not all(isinstance(item, list | tuple) and 2 <= len(item) <= 3 for item in x):
        return False
    if model._kerasish_runs_graph():
        first, wanted = nest.flatten(x[0][0]), model._kerasish_graph.flat_inputs
        is_part_of_row = len(wanted) == 1 and np.ndim(first[0]) < len(wanted[0].shape) - 1
        return len(first) == len(wanted) and not is_part_of_row
    return lacks_targets and bool(model._kerasish_compiled.objective.all_losses)


def _parts(model: Trainable, batch: Nest) -> tuple[Nest, ...]:
    """A list may be `[x, y]`, or just inputs: strings, or one for each of the model's."""
    if isinstance(batch, list) and batch and not isinstance(batch[0], nest.NESTS):
        graph = model._kerasish_graph
        if is_plain_list(batch) or (graph and 1 < len(graph.flat_inputs) == len(batch)):
            return (batch,)
    return unpack_x_y_sample_weight(batch)


def _is_one_sample(model: Trainable, parts: tuple[Nest, ...]) -> bool:
    leaves = (leaf for part in parts for leaf in nest.flatten(part, is_plain_list))
    if any(np.isscalar(leaf) or getattr(leaf, "ndim", 1) == 0 for leaf in leaves):
        return True
    if not model._kerasish_runs_graph() or len(inputs := model._kerasish_graph.flat_inputs) > 1:
        return False
    wanted, shape = inputs[0].shape[1:], getattr(parts[0], "shape", ())
    return bool(shape) and tuple(shape) == wanted and wanted[-1] != 1


def _is_endless(x: Any) -> bool:
    if isinstance(x, sequence.PyDataset):
        return x._kerasish_is_endless()
    return hasattr(x, "cardinality") and int(x.cardinality()) == -1


def _batch_feed(
    model: Trainable,
    x: Any,
    batch_size: int,
    steps: int | None,
    shuffle: bool = False,
    trains: bool = False,
    class_weight: Any = None,
    predicts: bool = False,
) -> DataAdapter:
    stage = getattr(x, "_kerasish_stage", None)
    may_be_sample = not (stage and stage.is_batched)
    behind_functions: list[list[str]] = []
    how: Config = {"trains": trains, "is_one_batch": True, "predicts": predicts, "loader": x}

    def check(batch: Nest) -> Arrays:
        nonlocal may_be_sample
        parts = _parts(model, nest.with_dicts(batch))
        if may_be_sample and _is_one_sample(model, parts):
            fix = "Call .batch(32) on it." if hasattr(x, "batch") else "Stack several into each."
            raise ValueError(
                f"The {type(x).__name__} gives single samples, expected batches. {fix}"
            )
        try:
            source = source_for(model, *parts, **how)
            if isinstance(source, WholeBatch) and (
                may_be_sample and stage or source.has_stray_targets
            ):
                Arrays(source.x, source.y, source.sample_weight)  # It says what differs.
        except (TypeError, ValueError) as error:
            hint = " If it is one sample, call .batch(32)." * (may_be_sample and bool(stage))
            error.add_note(f"In a batch from the {type(x).__name__}.{hint}")
            raise
        may_be_sample = False
        if stage and (found := list(stage.headers.behind_functions())) != behind_functions:
            columns.check_mapped(model, found, trains)
            behind_functions[:] = found
        return with_class_weights(source, class_weight, model._kerasish_compiled)

    def convert(batch: Nest) -> Batch:
        headers = getattr(x, "_kerasish_headers", None)
        return check(headers.as_frames(batch) if headers else batch).as_batch()

    if stage:
        return streams.PipelineAdapter(x, check, steps, trains)
    if is_a(x, streams.TORCH_DATA, "DataLoader"):
        return streams.LoaderAdapter(x, convert, steps, trains)
    if streams.is_indexed_samples(x):
        return streams.SampleAdapter(x, convert, batch_size, steps, shuffle, trains)
    if is_a(x, streams.TORCH_DATA, "IterableDataset"):
        return streams.StreamAdapter(x, convert, steps, trains, batch_size)
    if sequence.is_sequence(x):
        dataset = x if isinstance(x, sequence.PyDataset) else sequence.Wrapped(x)
        return DatasetAdapter(dataset, convert, steps, shuffle, trains)
    return streams.StreamAdapter(x, convert, steps, trains)


def _check_beside_batches(owner: str, x: Any, steps: Mapping[str, Any], **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            fix = "Pass validation_data" if name == "validation_split" else "Put it in the source"
            raise ValueError(
                f"{owner}: got {name} beside a {type(x).__name__}, which gives its own inputs, "
                f"targets and weights. Leave {name} out. {fix} instead."
            )
    for name, value in steps.items():
        if value is None and _is_endless(x):
            raise ValueError(f"{owner}: got a {type(x).__name__} that never ends. Pass {name}.")


def single_pass(
    owner: str, model: Trainable, data: tuple[Nest, Nest, Nest], batch_size: int | None, steps: Any
) -> DataAdapter:
    """For `evaluate`, `predict` and validation. `data` is `(x, y, sample_weight)`."""
    x, y, sample_weight = data
    steps_name = "validation_steps" if owner == "fit" else "steps"
    steps = _count(owner, steps_name, steps)
    size = _count(owner, "batch_size", batch_size) or BATCH_SIZE
    if _gives_batches(model, x, y is None and owner != "predict"):
        _check_beside_batches(owner, x, {steps_name: steps}, y=y, sample_weight=sample_weight)
        adapter = _batch_feed(model, x, size, steps, predicts=owner == "predict")
        adapter.steps_name = steps_name
        if owner == "predict":
            adapter.line_up()
        return _capped(adapter)
    source = source_for(model, *data, predicts=owner == "predict")
    return _capped(ArrayAdapter(source, size, steps))


def for_training(
    model: Trainable,
    compiled: Compiled,
    data: tuple[Nest, Nest, Nest],
    batch_size: int | None,
    steps: Any,
    shuffle: bool | str,
    class_weight: Any,
    validation_split: float,
) -> tuple[DataAdapter, tuple[Nest, Nest, Nest] | None]:
    """The adapter, and the data that `validation_split` holds out."""
    x, y, sample_weight = data
    steps = _count("fit", "steps_per_epoch", steps)
    size = _count("fit", "batch_size", batch_size) or BATCH_SIZE
    shuffle = checks.choice("fit", "shuffle", shuffle, (True, False, "batch"))
    held_out: Any = None
    if _gives_batches(model, x, y is None):
        if validation_split and streams.is_indexed_samples(x):
            at = _split_point(len(x), validation_split)
            x, tail = (streams.subset(x, rows) for rows in (range(at), range(at, len(x))))
            held_out, validation_split = (tail, None, None), 0
        beside = dict(y=y, sample_weight=sample_weight, validation_split=validation_split or None)
        _check_beside_batches("fit", x, {"steps_per_epoch": steps}, **beside)
        adapter = _batch_feed(model, x, size, steps, bool(shuffle), True, class_weight)
        return _capped(adapter), held_out
    source = source_for(model, *data, trains=True)
    if validation_split:
        source, tail = _split(compiled, source, validation_split)
        held_out = tail.x, tail.y, tail.sample_weight
    source = with_class_weights(source, class_weight, compiled)
    return _capped(ArrayAdapter(source, size, steps, shuffle, True)), held_out


def for_validation(
    model: Trainable,
    data: Nest,
    batch_size: int | None,
    steps: Any,
    has_targets: bool,
    training: DataAdapter,
) -> DataAdapter:
    owner = "fit, in validation_data"
    if isinstance(data, list | tuple) and data and all(isinstance(x, str) for x in data):
        data = (data,)  # Texts that are their own targets.
    if isinstance(data, list) and _is_list_of_batches(
        model, data, len(data) > 3 or not has_targets
    ):
        data = (data,)
    if isinstance(data, list | tuple) and not 1 <= len(data) <= 3:
        raise ValueError(f"{owner}: expected (x, y) or (x, y, sample_weight).")
    parts = unpack_x_y_sample_weight(data)
    stage = getattr(parts[0], "_kerasish_stage", None)
    if frames.holds_frame(parts) or (stage and stage.headers.by_path()):
        training.peek()  # If its batches are frames, the first one decides the columns.
    if has_targets and parts[1] is None and not _gives_batches(model, parts[0], True):
        raise ValueError(f"{owner}: got no targets, expected (x, y).")
    try:
        return single_pass("fit", model, parts, batch_size, steps)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{owner}: {str(error).removeprefix('fit: ')}") from None


def with_class_weights(
    source: Arrays, class_weight: Any, compiled: Compiled | None = None
) -> Arrays:
    if class_weight is None:
        return source
    losses = compiled.objective.all_losses if compiled else []
    # torch's cross-entropy also takes one-hot rows, as floats.
    are_floats = any(getattr(y, "dtype", np.dtype(int)).kind == "f" for y in nest.flatten(source.y))
    sparse = any(
        loss._kerasish_takes_labels and not (are_floats and isinstance(loss, TorchLoss))
        for loss in losses
    )
    weights = classes.weights_by_class(source.y, class_weight, source.sample_weight, sparse)
    return type(source)(source.x, source.y, weights, source.keep_float64)


def _split_point(rows: int, validation_split: float) -> int:
    fix = "To hold out 20%, pass validation_split=0.2."
    at = int(rows * (1 - checks.fraction("fit", "validation_split", validation_split, fix)))
    if not 0 < at < rows:
        raise ValueError(
            f"fit: validation_split={validation_split} of {rows} rows leaves none on one "
            "side. Change it, or pass more rows."
        )
    return at


def _split(compiled: Compiled, source: Arrays, validation_split: float) -> tuple[Arrays, Arrays]:
    at = _split_point(source.rows, validation_split)
    training, validation = source.part(slice(at)), source.part(slice(at, None))
    _warn_of_unseen_classes(compiled, training, validation)
    return training, validation


def _warn_of_unseen_classes(compiled: Compiled, training: Arrays, validation: Arrays) -> None:
    losses = compiled.objective.all_losses
    # Whole numbers are not classes to a built-in loss for regression.
    regresses = [loss._kerasish_regresses and is_built_in(type(loss)) for loss in losses]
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
