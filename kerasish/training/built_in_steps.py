"""The built-in steps. They gather a model's state once, and again only if some state changes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial, reduce
from typing import Any

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import fast_paths, nest, signatures
from kerasish.base.built_in import is_built_in, overrides
from kerasish.base.context import CallContext, context
from kerasish.base.errors import describe
from kerasish.base.types import Config, Logs, Nest, Tensor
from kerasish.data.batch import unpack_x_y_sample_weight
from kerasish.graph import tags
from kerasish.graph.boundary import (
    apart_from_weights,
    call_given,
    call_user_code,
    for_user_code,
    plain,
)
from kerasish.graph.plan import runs_users_code
from kerasish.layers import torch_modules
from kerasish.layers.layer import layers_in, penalty_of
from kerasish.losses import shares
from kerasish.ops import guard
from kerasish.optimizers import Optimizer
from kerasish.tensors.batch import gradients_over_batch, is_divided, part_kept_apart
from kerasish.tensors.convert import as_tensor
from kerasish.tracking import structure, walk
from kerasish.tracking.variable import Variable
from kerasish.training.compiled import Compiled
from kerasish.training.first_step import Strays
from kerasish.training.protocol import Trainable
from kerasish.training.small_steps import most_rows_for_one_core
from kerasish.training.step import Method, Step, on_host

Call = Callable[[Nest], Nest]
# Queued batches are handed to the metrics once they have this many values, or are this many.
_QUEUED_VALUES, _QUEUED_BATCHES = 1 << 16, 128
_NO_SCOPE = nullcontext()
_MOST_SLOPES = 4096  # For more outputs than this, the number of kernels in a loss does not matter.
_FAR_FROM_OVERFLOW = 2.0**50  # Squares and products of such values fit in 32 bits.


def total_loss(model: Trainable, terms: Sequence[Tensor]) -> Tensor:
    if not terms:
        raise ValueError(
            f"{describe(model)} has no loss to compute. Pass `loss` to compile, "
            "or call add_loss in a layer."
        )
    if len(terms) == 1 and not terms[0].ndim:
        return terms[0]
    total = reduce(ops.add, [ops.sum(term) for term in terms])
    if (running := context.call) is not None and running.masked:
        return shares.noting(total, [share for term in terms for share in shares.shares_of(term)])
    return total


def _rows_differ(a: Tensor, b: Tensor) -> bool:
    return a.shape != b.shape and a.shape[1:] != b.shape[1:]


class TestStep(Step):
    """Computes the loss and updates the metrics. It may queue updates: `flush` before reading."""

    method: Method = "test_step"
    one_core_rows = -1  # The most rows for which a step is faster on one core.
    watches_loss = False  # Whether a user's code in the loss may read any variable, at any step.

    def __init__(self, model: Trainable, compiled: Compiled) -> None:
        super().__init__(model)
        self.compiled, self.objective, self.training = compiled, compiled.objective, self.trains
        self.custom_loss = overrides(model, "compute_loss")
        self.loss_takes_mode = (
            self.custom_loss and "training" in signatures.signature(model.compute_loss).parameters
        )
        self.custom_metrics = overrides(model, "compute_metrics")
        self.custom_terms = overrides(model, "losses")
        # A language model finds its targets in its inputs.
        self.unpack = getattr(model, "_kerasish_unpack", unpack_x_y_sample_weight)
        self.gathered_at = -1
        self.may_queue = False
        self.losses: list[Tensor] = []
        self.rows: list[int] = []
        self.operands: list[tuple[Tensor, Tensor]] = []  # Of losses that are not computed yet.
        self.queue: list[tuple] = []
        self.queued_values = 0

    def begin_pass(self) -> None:
        self.flush()
        self.gathered_at = -1  # The version misses what a callback does to a plain list.

    def logs(self) -> Logs:
        return {name: on_host(value) for name, value in self.model.get_metrics_result().items()}

    def state(self) -> Config:
        return {"may_queue": self.may_queue, "metrics": self.objective._kerasish_other_state()}

    def resume(self, state: Config, in_epoch: bool) -> None:
        # So that the metrics get the batches in the same groups.
        self.may_queue = state.get("may_queue", False)
        if in_epoch:
            self.objective._kerasish_set_other_state(state.get("metrics", {}))

    def gather(self) -> None:
        layers = layers_in(self.model)
        self.layer_ids = set(map(id, layers))
        self.variables: list[Variable] = self.model.trainable_variables
        self.regularized: list[Any] = [v for v in self.variables if v.regularizer is not None]
        self.standing = [f for layer in layers for f in layer._kerasish_state.standing_losses]
        self.uses_torch = torch_modules.are_in(self.model)
        self.strays, self.was_built = Strays(self.model), self.model.built
        self.gathered_at = structure.version

    def _gather_after_call(self) -> None:
        before = self.variables if self.was_built else []  # A `build` may replace placeholders.
        self.gather()
        if set(before) - set(self.model.weights):
            raise ValueError(
                f"{describe(self.model)}: a `call` replaced some of its layers or variables, so "
                "what they learn would be lost at each step. Make them in __init__ or build."
            )

    def _loss(self, running: CallContext, x: Nest, y: Nest, y_pred: Nest, weights: Nest) -> Tensor:
        if self.custom_loss:
            mode = {"training": self.training} if self.loss_takes_mode else {}
            loss = call_user_code(self.model.compute_loss, x, y, y_pred, weights, **mode)
            return total_loss(self.model, [] if loss is None else [plain(as_tensor(loss))])
        return self.with_penalties(running, self.objective.loss_terms(y, y_pred, weights))

    def with_penalties(self, running: CallContext, terms: list[Tensor]) -> Tensor:
        if self.custom_terms:
            terms += [plain(as_tensor(term)) for term in call_user_code(lambda: self.model.losses)]
        elif running.losses or self.regularized or self.standing:
            terms += [term for layer, term in running.losses if id(layer) in self.layer_ids]
            terms += [as_tensor(call_given(compute)) for compute in self.standing]
            terms += [*map(penalty_of, self.regularized)]
        return total_loss(self.model, terms)

    def _watched_loss(
        self, running: CallContext, x: Nest, y: Nest, y_pred: Nest, weights: Nest
    ) -> Tensor:
        if context.tracer is not None:  # The trial before it has been watched.
            return self._loss(running, x, y, y_pred, weights)
        added = [term for _, term in running.losses]
        with self.strays.watching(running):
            loss = self._loss(running, x, y, y_pred, weights)
        self.strays.refuse_any_behind(loss, since=(y_pred, added))
        return loss

    def scope(self, rows: int) -> AbstractContextManager[object]:
        if rows <= self.one_core_rows and fast_paths.enabled:
            return kernels.on_one_core()
        # A loss may call a module, and so may a backward pass that recomputes activations.
        return torch_modules.in_mode(self.model, self.training) if self.uses_torch else _NO_SCOPE

    def __call__(self, batch: Nest, rows: int) -> Logs:
        if self.gathered_at != structure.version:
            self.gather()
        self.compiled.set_batch_rows(rows)
        if context.micro_batches is None or not context.micro_batches.ran(self, batch, rows):
            x, y, weights = self.unpack(batch)
            with self.scope(rows), CallContext(self.training) as running:
                running.rows = rows
                self.finish(running, x, y, self.outputs(running, x, self.model), weights)
        waiting = len(self.rows) + len(self.operands)
        if waiting >= _QUEUED_BATCHES or self.queued_values >= _QUEUED_VALUES:
            self.flush()
        return {}

    def outputs(self, running: CallContext, x: Nest, call: Call) -> Nest:
        """`call` is the model, or stands for it."""
        y_pred = self.forward(running, x, call)
        if self.gathered_at != structure.version:  # Some layer has just been built.
            self._gather_after_call()
        running.training = None  # A layer inside a loss is not being trained.
        return y_pred

    def finish(self, running: CallContext, x: Nest, y: Nest, y_pred: Nest, weights: Nest) -> None:
        """The loss, the update and the metrics."""
        if weights is not None or not self.optimize_without_loss(running, y, y_pred):
            compute = self._watched_loss if self.watches_loss else self._loss
            self.minimize(running, compute(running, x, y, y_pred, weights))
        if self.custom_metrics:
            self.flush()
            call_user_code(self.model.compute_metrics, x, y, y_pred, weights)
        elif self.objective.has_metrics:
            self._measure(y, y_pred, weights, running.masked)

    def minimize(self, running: CallContext, loss: Tensor) -> None:
        """Optimizes the batch's loss, and counts it."""
        self.optimize(loss)
        if running.masked:
            loss = self.compiled.loss_mean.set_shares_apart(loss, running.rows)
        self.losses.append(kernels.stop_gradient(loss))
        self.rows.append(running.rows)

    def forward(self, running: CallContext, x: Nest, call: Call) -> Nest:
        return call(x)

    def optimize(self, loss: Tensor) -> None:
        """Evaluation changes nothing."""

    def optimize_without_loss(self, running: CallContext, y: Nest, y_pred: Nest) -> bool:
        """Whether it has, and has left the loss's operands for `flush`."""
        return False

    def _measure(self, y: Nest, y_pred: Nest, weights: Nest, masked: bool) -> None:
        simple = (
            kernels.is_tensor(y_pred)
            and kernels.is_tensor(y)
            and not isinstance(weights, nest.NESTS)
        )
        if (
            self.may_queue
            and fast_paths.enabled
            and simple
            and not (masked and tags.mask_of(y_pred) is not None)
        ):
            if self.queue and (
                _rows_differ(self.queue[0][1], y_pred)
                or type(self.queue[0][2]) is not type(weights)
            ):
                self.flush()
            self.queue.append((y, kernels.stop_gradient(y_pred), weights))
            self.queued_values += math.prod(y_pred.shape)
        else:
            # The first batch always comes here, so a mistake shows at once.
            self.objective.update_state(y, y_pred, weights)
            self.may_queue = simple and y_pred.ndim > 0 and self.objective.can_queue

    def flush(self) -> None:
        losses, rows, operands, queue = self.losses, self.rows, self.operands, self.queue
        self.losses, self.rows, self.operands, self.queue, self.queued_values = [], [], [], [], 0
        with CallContext():
            if operands:
                # In float64, so that the logs do not show when the queue was flushed.
                parts = (kernels.concatenate(c, 0) for c in zip(*operands, strict=True))
                scores, targets = (kernels.cast(part, "float64") for part in parts)
                mean = self.objective.losses[0]._kerasish_mean(scores, targets)
                self.compiled.loss_mean.add(mean, len(scores))
            if losses:
                self.compiled.loss_mean.add(kernels.stack(losses), as_tensor(rows))
            if queue:
                columns = zip(*queue, strict=True)
                self.objective.update_state(
                    *(None if c[0] is None else kernels.concatenate(c, 0) for c in columns)
                )


class TrainStep(TestStep):
    method = "train_step"

    def __init__(self, model: Trainable, compiled: Compiled) -> None:
        super().__init__(model, compiled)
        if model.optimizer is None:
            raise ValueError(
                f"{describe(model)} was compiled with optimizer=None, so it cannot train."
            )
        self.held_back: list[Variable] = []
        self.watches_forward = not compiled.has_trained

    def begin_pass(self) -> None:
        # From one epoch on, a user's layer may read something new.
        self.watches_forward |= self.gathered_at >= 0 and runs_users_code(self.model)
        super().begin_pass()

    def gather(self) -> None:
        super().gather()
        self._release()
        trained = set(map(id, self.variables))
        weights = self.model.weights
        for variable in self.variables:
            variable.allow_gradient(True)
        # Without history behind them, frozen layers keep no activations and cost no backward pass.
        self.held_back = [v for v in weights if v.trainable and id(v) not in trained]
        for variable in self.held_back:
            variable.allow_gradient(False)
        self.sources = [variable.storage for variable in self.variables]
        self.candidates = [v for v in weights if v.trainable]
        self.checked = False
        has_users_terms = self.custom_loss or self.custom_terms or self.standing
        self.is_plain = bool(self.variables) and not (has_users_terms or self.regularized)
        regularizers = (v.regularizer for v in self.regularized)
        self.watches_loss = bool(
            has_users_terms
            or self.objective.may_read_variables
            or not all(is_built_in(type(regularizer)) for regularizer in regularizers)
        )
        has_users_hooks = has_users_terms or self.uses_torch or self.custom_metrics
        is_known = self.objective.is_built_in and not has_users_hooks
        self.one_core_rows = most_rows_for_one_core(self.model, weights) if is_known else -1
        is_users = self.model._kerasish_state.traits.is_users_code
        is_alone = is_known and self.is_plain and is_built_in(type(self.model.optimizer))
        self.borrows_output = is_users and is_alone and not any(v.constraint for v in weights)

    def _release(self) -> None:
        for variable in self.held_back:
            variable.allow_gradient(variable.trainable)

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with kernels.recording(True):
                yield
        finally:
            self._release()

    def forward(self, running: CallContext, x: Nest, call: Call) -> Nest:
        if self.watches_forward and context.tracer is None:
            y_pred = self._watched_forward(running, x, call)
        elif self.borrows_output and fast_paths.enabled and call is self.model:
            y_pred = self._borrowing_forward(running, x)
        else:
            y_pred = call(x)
        return nest.map_leaves(apart_from_weights, y_pred)  # Metrics read it after the update.

    def _borrowing_forward(self, running: CallContext, x: Nest) -> Nest:
        """Spares the output an alias. No user's code runs before the step gives it back."""
        running.in_user_code = True
        y_pred = self.model(for_user_code(x))
        running.in_user_code = False
        if not kernels.borrow_as_plain(y_pred):
            return plain(y_pred)
        running.on_exit = partial(kernels.as_user_tensor, y_pred)
        return y_pred

    def _watched_forward(self, running: CallContext, x: Nest, call: Call) -> Nest:
        if not self.compiled.has_trained:
            walk.look_again()
        with self.strays.watching(running):
            y_pred = call(x)
        self.strays.refuse_any_behind((y_pred, [term for _, term in running.losses]))
        # A bare tensor that waits for training shows only when it is met again.
        self.watches_forward = not self.compiled.has_trained and runs_users_code(self.model)
        self.compiled.has_trained = True
        return y_pred

    def _check_setup(self) -> None:
        model, self.checked = self.model, True
        if self.held_back:
            self.compiled.warn_of_trainable_in_frozen(model, set(map(id, self.variables)))
        if not self.variables:
            self.compiled.warn_once(
                f"{describe(model)} has no trainable weights, so training changes nothing. "
                "Unfreeze a layer, or keep the layers on attributes, where they are tracked."
            )
        optimizer = model.optimizer
        if not optimizer.built and self.variables:
            # A user's optimizer is built once, so it gets what may be unfrozen later too.
            trained = (
                set(self.variables) if optimizer._takes_new_variables else set(self.candidates)
            )
            optimizer.build([v for v in self.candidates if v in trained])
            optimizer.built = True
        self.custom_apply = overrides(optimizer, "apply") or overrides(optimizer, "apply_gradients")
        self.custom_scale = getattr(optimizer.scale_loss, "__func__", 0) is not Optimizer.scale_loss

    def optimize(self, loss: Tensor) -> None:
        if not self.checked:
            self._check_setup()
        guard.check_losses([loss])
        if self.variables:
            self._apply(gradients_over_batch(self.model.optimizer.scale_loss(loss), self.sources))

    def optimize_without_loss(self, running: CallContext, y: Nest, y_pred: Nest) -> bool:
        """In a small model a loss's kernels take a tenth of the step, unless batches share them."""
        if not (self.is_plain and fast_paths.enabled) or running.losses:
            return False
        if context.execution.defers_checks or (is_divided() and not part_kept_apart()):
            return False
        if not (kernels.is_tensor(y) and kernels.is_tensor(y_pred)):
            return False
        shape = tuple(y_pred.shape)  # torch's own is slow to slice.
        if shape[:1] != (running.rows,) or math.prod(shape) > _MOST_SLOPES:
            return False
        if (sloped := self.objective.sloped(y, y_pred)) is None:
            return False
        if not self.checked:
            self._check_setup()
        if self.custom_scale or self.model.optimizer.loss_scale_factor:
            return False
        kind, scores, targets = sloped
        kept = kernels.stop_gradient(scores if scores is y_pred else apart_from_weights(scores))
        if (slope := kernels.loss_slope(kind, kept, targets)) is None:
            return False
        if self.operands and _rows_differ(self.operands[0][0], kept):
            self.flush()
        if is_divided():  # A bad loss has to be known before the others can update.
            if not kernels.joint_norm([kept, targets]) < _FAR_FROM_OVERFLOW:
                return False
            self._apply(gradients_over_batch(scores, self.sources, [slope]))
            self.operands.append((kept, targets))
            return True
        gradients = kernels.gradients([scores], self.sources, [slope])
        # One norm vouches for the loss and for the gradients.
        bound = kernels.joint_norm([kept, targets, *[g for g in gradients if g is not None]])
        if bound < _FAR_FROM_OVERFLOW:
            self._apply(gradients, bound)
        else:
            guard.check_losses([self.objective.losses[0]._kerasish_mean(kept, targets)])
            self._apply(gradients)
        self.operands.append((kept, targets))
        return True

    def _apply(self, gradients: Sequence[Tensor | None], bound: float | None = None) -> None:
        if self.custom_apply:
            shown = [v.shown_gradient(x) for v, x in zip(self.variables, gradients, strict=True)]
            pairs = zip(for_user_code(shown), self.variables, strict=True)
            call_user_code(self.model.optimizer.apply_gradients, pairs)
        else:
            self.model.optimizer._kerasish_apply(gradients, self.variables, bound)
