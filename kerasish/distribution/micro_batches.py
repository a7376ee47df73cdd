"""`fit(micro_batch_size=...)`: a batch's update, with the activations of a few rows at a time.

In general the pieces' outputs are joined, and the backward pass computes each piece again. Then
losses, metrics and custom steps have the whole batch, whatever they do with it. Built-in losses
and metrics need neither the second run nor the joined outputs: see `accumulating.py`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import pairwise
from typing import Any

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import fast_paths, nest, ranks, seeds
from kerasish.base.built_in import has_built_in
from kerasish.base.context import CallContext, context
from kerasish.base.digests import digest
from kerasish.base.errors import describe
from kerasish.base.types import Config, Logs, Nest, Tensor
from kerasish.distribution.accumulating import Accumulator
from kerasish.distribution.pieces import Call, Findings, cut
from kerasish.graph import tags
from kerasish.graph.boundary import plain
from kerasish.layers.calling import call_layer
from kerasish.layers.layer import Layer
from kerasish.ops.checkpointing import recomputed
from kerasish.optimizers.loss_scale import members
from kerasish.tensors import batch, rng
from kerasish.tracking import structure
from kerasish.tracking.transaction import Transaction
from kerasish.training.built_in_steps import TestStep, TrainStep
from kerasish.training.executors import Run
from kerasish.training.step import Step

Pieces = list[tuple[slice, float]]


class _NeedsAllOutputs(Exception):
    """The first piece's outputs show that a loss or a metric takes its rows together."""


def _mean(values: Sequence[Tensor], parts: Sequence[float]) -> Tensor:
    return sum(value * part for value, part in zip(values, parts, strict=True))


def _joined(parts: Sequence[float], *pieces: Any) -> Any:
    """One output of all pieces, with its mask and its logits."""
    if not kernels.is_tensor(first := pieces[0]):
        return first
    pieces = tuple(map(plain, pieces))
    if not first.ndim:
        return _mean(pieces, parts) if "float" in kernels.dtype(first) else pieces[0]
    whole = kernels.concatenate([y if n else y[:0] for y, n in zip(pieces, parts, strict=True)], 0)
    if tags.mask_of(first) is not None:
        whole = tags.with_mask(whole, _joined(parts, *map(tags.mask_of, pieces)))
    if activation := tags.activation_of(first):
        logits = _joined(parts, *(tags.logits_of(y, activation) for y in pieces))
        tags.note_logits(whole, activation, logits)
    return whole


class MicroBatches:
    """It serves one `fit`. While a step runs, it is `context.micro_batches`."""

    def __init__(self, size: int) -> None:
        self.size, self.calls = size, 0
        self.findings: dict[Layer, Findings] = {}
        self.needing_all_outputs: set[Any] = set()  # Objectives' ids, each with a step's method.

    def around(self, step: Step, run: Run) -> Run:
        def in_pieces(data: Nest, rows: int) -> Logs:
            calls = self.calls
            with context.setting(micro_batches=self):
                logs = run(data, rows)
            if step.trains and self.calls == calls and rows > self.size:
                raise ValueError(
                    f"fit: got micro_batch_size, but the train_step of {describe(step.model)} "
                    "calls no layer that has weights, and only such calls are cut into pieces. "
                    "Call the model itself, or wrap its modules in layers.TorchModuleWrapper."
                )
            return logs

        return in_pieces

    def first_piece(self, data: Nest, rows: int) -> Nest:
        return cut(data, rows, slice(self.size))

    def _call_of(self, layer: Layer, function: Callable, arguments: Nest, rows: int) -> Call:
        if layer not in self.findings or self.findings[layer].version != structure.version:
            self.findings[layer] = Findings(layer)
        call = Call(self.findings[layer], function, arguments, rows)
        # The probe's three rows must not take more memory than a piece.
        call.require_rows_apart(follows_gradients=self.size >= 3)
        return call

    def _pieces(self, rows: int, most_rows: int) -> Pieces:
        """Of nearly equal sizes: each one's rows, and its part of all rows.

        All processes have as many, since each gathers any sharded weights. A piece that is too
        many repeats a row, and counts for nothing.
        """
        count = math.ceil(most_rows / self.size)
        ends = pairwise(-(-rows * i // count) for i in range(count + 1))
        return [(slice(a, b) if b > a else slice(1), (b - a) / rows) for a, b in ends]

    # --- Any loss, and any step.

    def _outputs(self, call: Call, pieces: Pieces) -> Nest:
        outputs, losses, parts = [], [], [part for _, part in pieces]
        run = partial(recomputed, call.function) if len(pieces) > 1 else call.function
        for number, (own, _) in enumerate(pieces):
            with call.piece(number, len(pieces)) as added:
                outputs.append(run(cut(call.arguments, call.rows, own)))
            losses.append(added)
        for same in zip(*losses, strict=True):
            same[0][0].add_loss(_mean([term for _, term in same], parts))
        columns = zip(*map(nest.flatten, outputs), strict=True)
        return nest.pack(outputs[0], [_joined(parts, *column) for column in columns])

    def call(self, layer: Layer, args: tuple, kwargs: Config) -> Nest:
        """For a layer that a custom step calls. The first tensor says how many rows there are."""
        shapes = (getattr(x, "shape", ()) for x in nest.flatten((args, kwargs)))
        rows = next((shape[0] for shape in shapes if shape), 0)
        if context.dry_run or (layer.built and not layer.weights):
            return call_layer(layer, *args, **kwargs)
        self.calls += 1
        shard: Any = context.shard
        most_rows = max(shard.check("a call in micro-batches", rows)) if shard else rows
        if most_rows <= self.size:
            return call_layer(layer, *args, **kwargs)

        def function(arguments: tuple) -> Nest:
            return call_layer(layer, *arguments[0], **arguments[1])

        call = self._call_of(layer, function, (args, kwargs), rows)
        return self._outputs(call, self._pieces(rows, most_rows))

    # --- The built-in steps.

    def ran(self, step: TestStep, data: Nest, rows: int) -> bool:
        """Whether it has run the step. Processes count on its proof, however few rows each has."""
        self.calls += 1
        if rows <= self.size and not batch.is_divided():
            return False
        if len({len(x) for x in nest.flatten(data) if x is not None}) > 1:
            raise ValueError(
                "fit: got micro_batch_size, but the parts of a batch have unequal lengths, so it "
                "cannot be cut. Give each a row for each sample."
            )

        def function(piece: Nest) -> Nest:
            return step.model(step.unpack(piece)[0])

        pieces = self._pieces(rows, max(context.shard.counts) if context.shard else rows)
        with step.scope(rows), _own_library_draws(step), CallContext(step.training) as running:
            running.rows = rows
            call = self._call_of(step.model, function, data, rows)
            key = id(step.objective), step.method
            if self._may_accumulate(step) and key not in self.needing_all_outputs:
                with suppress(_NeedsAllOutputs), Transaction():
                    self._accumulate(step, running, call, pieces)
                    return True
                self.needing_all_outputs.add(key)
            x, y, weights = step.unpack(data)
            running.training = step.training
            y_pred = step.outputs(running, x, lambda _: self._outputs(call, pieces))
            step.finish(running, x, y, y_pred, weights)
        return True

    def _may_accumulate(self, step: TestStep) -> bool:
        has_hooks = step.custom_loss or step.custom_terms or step.custom_metrics
        if (
            has_hooks
            or step.watches_loss
            or not (step.objective.is_built_in and fast_paths.enabled)
        ):
            return False
        if step.trains:
            optimizer = step.model.optimizer
            if not has_built_in(type(optimizer), "scale_loss") or "scale_loss" in vars(optimizer):
                return False
        # Otherwise each update of a metric is an exchange, and some processes may have no rows.
        return not batch.is_divided() or batch.part_kept_apart() is not None

    def _accumulate(self, step: TestStep, running: CallContext, call: Call, pieces: Pieces) -> None:
        objective, sums = step.objective, None
        for number, (own, part) in enumerate(pieces):
            x, y, weights = step.unpack(cut(call.arguments, call.rows, own))
            running.training = step.training
            with call.piece(number, len(pieces)) as added:
                y_pred = step.outputs(running, x, partial(step.model))
            if not number and not objective.goes_by_row(y_pred):
                call.undo_last_run()
                raise _NeedsAllOutputs
            with batch.undivided():
                values = objective.loss_terms(y, y_pred, weights, lambda *value: value)
            _refuse_cancelling(values, weights)
            sums = sums or _accumulator_for(step)
            sums.add(values, [term for x, term in added if id(x) in step.layer_ids], part)
            if part:
                objective.update_state(y, y_pred, weights)
            del y_pred, values, added
        assert sums is not None
        step.minimize(running, step.with_penalties(running, sums.joined(objective.weighed)))


@contextmanager
def _own_library_draws(step: TestStep) -> Iterator[None]:
    """Dropout in torch modules differs between processes, which exchange nothing for that."""
    with ExitStack() as stack:
        if ranks.rank() and step.trains and batch.part_kept_apart():
            stack.callback(rng.Snapshot(rng.LIBRARY).restore)
            # Not `iterations`, which stands still while gradients accumulate.
            calls = [one._calls.number for one in members(step.model.optimizer)]
            stream = seeds.global_stream()
            now = digest(repr((stream.seed, stream.draws, calls, ranks.rank())).encode())
            kernels.seed_library(seeds.next_seed(int(now, 16)))
        yield


def _accumulator_for(step: TestStep) -> Accumulator:
    if isinstance(step, TrainStep):
        return Accumulator(step.sources, step.model.optimizer.scale_loss(ops.ones(())))
    return Accumulator((), 1)


def _refuse_cancelling(values: Sequence[tuple], weights: Nest) -> None:
    """A piece's weighted mean says nothing of its total if its weights add up to 0."""
    for _, loss, *_ in values:
        if loss.reduction == "mean_with_sample_weight" and any(
            ops.any(x < 0) for x in nest.flatten(weights) if x is not None
        ):
            raise ValueError(
                f"fit: got micro_batch_size, and a negative sample weight for {loss.name}, which "
                "divides by their sum. Use the reduction 'mean'."
            )
