"""Runs a step on a shard of a batch if that gives the whole batch's numbers, and else on all of it.

Losses, metrics and batch statistics see to that themselves. A user's own arithmetic does so only if
it comes to a mean over rows, so each step that has some is watched.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any
from weakref import WeakKeyDictionary

from kerasish.backend.collectives import StaleShardError
from kerasish.backend.selection import kernels
from kerasish.base import dtypes, nest, ranks, seeds
from kerasish.base.built_in import is_built_in
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.types import Logs, Nest, Tensor
from kerasish.data.unread import Unread
from kerasish.distribution import state, undoing
from kerasish.distribution.link import Link
from kerasish.distribution.shard import Shard, TrustedShard, even_counts
from kerasish.distribution.structure import is_pretrained_task, needs_no_watching
from kerasish.distribution.watching import NotDivisible, WatchedShard, uneven_counts
from kerasish.layers import torch_modules
from kerasish.layers.batch_normalization import moments_over_batch
from kerasish.layers.layer import layers_in
from kerasish.losses.loss import Loss
from kerasish.metrics.metric import Metric, is_running_result
from kerasish.optimizers.loss_scale import members
from kerasish.tensors import batch as whole
from kerasish.tensors import collective_checks, rng
from kerasish.tensors.convert import as_array
from kerasish.tracking import structure
from kerasish.tracking.transaction import Transaction
from kerasish.tracking.variable import Variable
from kerasish.training.compiled import Compiled
from kerasish.training.protocol import Trainable
from kerasish.training.step import Method, Step

_obstacles: WeakKeyDictionary[Compiled, dict[Method, str]] = WeakKeyDictionary()


def always_divide() -> AbstractContextManager[None]:
    """Inside, batches are divided unwatched, even for a model whose numbers that changes."""
    return context.setting(always_divides=True)


class Divider:
    """Runs the steps of one pass."""

    def __init__(self, step: Step, link: Link) -> None:
        self.step, self.model, self.link = step, step.model, link
        self.unjoined: TrustedShard | None = None  # The last step's, until the metrics are joined.
        self.steps, self.may_queue = 0, True
        self.obstacles = _obstacles.setdefault(self.model._kerasish_compiled, {})
        self._gather()

    def _gather(self) -> None:
        model = self.model
        self.weights: list[Variable] = model.weights
        self.uses_torch, self.is_trusted = torch_modules.are_in(model), needs_no_watching(self.step)
        self.link.sharded = {id(v.storage) for v in self.weights if v.is_sharded}
        self.lends_buckets = all(is_built_in(type(one)) for one in members(model.optimizer))
        self.is_unwatched = self.is_trusted or is_pretrained_task(self.step)
        self.users_objects = [] if self.is_unwatched else _users_objects_in(model)
        for layer in layers_in(model):
            if getattr(layer, "stateful", False) is True:
                self.obstacles[self.step.method] = f"{describe(layer)} keeps a state for each row."
        self.gathered_at = structure.version

    def _weights_now(self) -> list[Variable]:
        return self.weights if self.gathered_at == structure.version else self.model.weights

    def _catch_up(self) -> list[Variable]:
        """Gives the new weights. They become rank 0's: any generator may have drawn them."""
        if self.gathered_at == structure.version:
            return []
        old = set(self.weights)
        self._gather()
        if new := [v for v in self.weights if v not in old]:
            state.make_equal("new weights", new)
        return new

    def _obstacle(self) -> str | None:
        return None if context.always_divides else self.obstacles.get(self.step.method)

    def counts_for(self, rows: int) -> list[int]:
        """How many of a batch's rows each process gets, as things stand."""
        if self._obstacle():
            return even_counts(rows, 1)
        if self.is_unwatched or context.always_divides:
            return even_counts(rows, ranks.count())
        return uneven_counts(rows) or even_counts(rows, 1)

    def is_steady(self, rows: int) -> bool:
        """Whether such a step needs no check, and can put off joining the metrics."""
        self._catch_up()
        return self.is_trusted and rows >= ranks.count() and not self._obstacle()

    def join_metrics(self) -> None:
        """All processes must call it after the same step."""
        if (shard := self.unjoined) is not None:
            self.unjoined = None
            with context.setting(shard=shard):
                self.step.flush()
            shard.join_metrics(f"the metrics of {self.steps} steps")

    def _run_steady(self, batch: Nest, rows: int) -> Logs:
        self.unjoined = shard = TrustedShard(even_counts(rows, ranks.count()), self.link)
        shard.lends_buckets = self.lends_buckets
        batch = _own_rows(shard, batch)
        with context.setting(shard=shard):
            logs = self.step(batch, shard.counts[shard.place])
            # Each process hands its queue to the metrics when that is full, so they must need no
            # other's rows. The first step shows whether they do.
            if self.steps == 1 or shard.has_gathered or not self.may_queue:
                self.step.flush()
                self.may_queue = self.may_queue and not shard.has_gathered
        return logs

    def __call__(self, batch: Nest, rows: int, token: str) -> Logs:
        """`token` stands for the state of rank 0's generator in torch."""
        leaves = () if type(batch) is Unread else nest.flatten(batch)
        is_ragged = len({len(x) for x in leaves if x is not None}) > 1
        if self.is_steady(rows) and not is_ragged:
            self.steps += 1
            return self._run_steady(batch, rows)
        self.join_metrics()
        counts, obstacle = self.counts_for(rows), self._obstacle()
        if is_ragged:
            counts = even_counts(rows, 1)
            obstacle = "The parts of a batch have unequal lengths, so it cannot be divided."
        if counts[0] == rows or self.is_unwatched or context.always_divides:
            logs = self._run(Shard(counts, self.link), batch, token)
        else:
            logs, obstacle = self._run_watched(counts, batch, token)
        self._catch_up()
        if obstacle:
            self.model._kerasish_compiled.warn_once(
                f"{obstacle} For now every process computes whole batches, which is no faster "
                "than one."
            )
        return logs

    def _run_watched(self, counts: list[int], batch: Nest, token: str) -> tuple[Logs, str | None]:
        """Also gives why the step was undone and run whole, if that is to hold from now on."""
        drawn, attributes = undoing.Seeds(), list(map(undoing.Attributes, self.users_objects))
        try:
            with Transaction() as undo, collective_checks.failing_together(), drawn.noting():
                undo.on_rollback(rng.Snapshot(rng.PYTHON, rng.NUMPY, rng.LIBRARY).restore)
                for one in attributes:
                    undo.on_rollback(one.restore)
                tensors = [v.storage for v in self.weights]
                undo.on_rollback(kernels.keep_gradients(tensors))
                shard = WatchedShard(counts, self.link, tensors, undo)
                return self._run(shard, batch, token, attributes), None
        except StaleShardError:
            raise
        except Exception as error:
            found = self._explained(error)
        found = collective_checks.check("the undoing of a divided step", found)[0]
        built = self._catch_up()  # That may be all that was in the way.
        for variable in built:
            kernels.clear_gradient(variable.storage)
        with drawn.repeating():
            logs = self._run(Shard(even_counts(sum(counts), 1), self.link), batch, token)
        if not built:  # And not before now: an error may be the whole batch's too.
            self.obstacles[self.step.method] = found
        return logs, self.obstacles.get(self.step.method)

    def _explained(self, error: Exception) -> str:
        step = f"{describe(self.model)}: its {self.step.method}"
        if isinstance(error, NotDivisible):
            return (
                f"{step} {error}, so it may give other numbers on a divided batch. Write that as a "
                "mean over rows, a Loss or the optimizer's clipnorm, or accept the difference by "
                "`with kerasish.processes.always_divide():`."
            )
        return (
            f"{step} fails on a part of a batch, with {type(error).__name__}: {error!s:.200}\n"
            "Take the number of rows from the batch itself, as in `ops.shape(x)[0]`."
        )

    def _run(
        self, shard: Shard, batch: Nest, token: str, attributes: Sequence[undoing.Attributes] = ()
    ) -> Logs:
        """Gives a custom step's logs, for all rows."""
        step, rows = self.step, shard.rows.stop - shard.rows.start
        batch = _own_rows(shard, batch)
        if shard.counts[0] == sum(shard.counts) and not self.is_trusted:
            batch = state.same_batch(batch)
        shard.lends_buckets = self.lends_buckets and step.is_built_in and not shard.is_watched
        prints = {v: kernels.fingerprint(v.storage) for v in self.weights}
        gradients = [v.storage.grad for v in self.weights if v.storage.grad is not None]
        # It sends each of torch's calls through Python.
        joins = self.uses_torch or shard.is_watched or not step.is_built_in
        with (
            context.setting(shard=shard),
            _own_library_draws(shard, token),
            shard.watching() if isinstance(shard, WatchedShard) else nullcontext(),
            kernels.library_joining(_moments, shard) if joins else nullcontext(),
        ):
            try:
                logs = step(batch, rows)
            except Exception:
                with suppress(Exception), whole.undivided(), shard.unwatched(), Transaction() as t:
                    step.flush()  # What it has kept back must not count.
                    t.roll_back()
                raise
            step.flush()  # Later, a progress bar would flush on rank 0 alone.
            logs = logs if step.is_built_in else _joined_logs(shard, logs)
            assigned = set(context.transaction.before if context.transaction else ())
            assigned.update(
                v
                for v, before in prints.items()
                if not {id(v), id(v.storage)} & shard.updated
                and kernels.fingerprint(v.storage) != before
            )
            if isinstance(shard, WatchedShard):
                self._check_what_lasts(shard, attributes, gradients)
        # Its check also tells that all have succeeded.
        state.reconcile(shard, self._weights_now(), assigned)
        return logs

    def _check_what_lasts(
        self,
        shard: WatchedShard,
        attributes: Sequence[undoing.Attributes],
        old_gradients: list[Tensor],
    ) -> None:
        old = set(self.weights)
        weights = self._weights_now()
        assigned = [v for v in shard.transaction.before if shard.watch.has_seen(v.storage)]
        assigned.sort(key=lambda v: v.made_at)  # Ranks may have assigned them in other orders.
        for variable in dict.fromkeys([*weights, *assigned]):
            x = variable.storage
            # Only these become the mean over processes. An optimizer's update need not be linear.
            averages = variable in old and variable.dtype in dtypes.FLOATS
            averages = averages and not {id(variable), id(x)} & shard.updated
            shard.expect("mean" if averages else "same", x, "a variable")
        tensors = [v.storage for v in weights]
        kept = [x for one in attributes for x in one.new_tensors()]
        for x in *shard.watch.written(but=tensors + old_gradients), *kept:
            shard.expect("same", x, "an attribute or a tensor that outlives it")
        shard.verify()
        # The next step may add to these.
        if held := [x for x in tensors if x.grad is not None and shard.watch.is_own(x.grad)]:
            with shard.joined([x.grad for x in held], held) as gradients:
                for x, gradient in zip(held, gradients, strict=True):
                    x.grad = gradient
        shard.watch.finish(tensors)


def _users_objects_in(model: Trainable) -> list[Any]:
    objective = model._kerasish_compiled.objective
    given = [x for x in nest.flatten(objective._kerasish_specs) if isinstance(x, Loss | Metric)]
    parts = [*state.parts_of(model), *model._kerasish_all_metrics(), *objective.metrics, *given]
    modules = [m for layer in layers_in(model) for _, m in layer._kerasish_ledger.modules]
    inner = [x for module in modules for x in module.modules()]
    return [part for part in parts if not is_built_in(type(part))] + inner


def _own_rows(shard: Shard, batch: Nest) -> Nest:
    def marked(x: Any) -> Any:  # A copy, since the step may change it in place and be undone.
        return shard.give("rows", kernels.copy(x)) if kernels.is_tensor(x) else x

    if type(batch) is Unread:
        batch = batch.read(shard.rows)
    elif shard.counts[shard.place] < sum(shard.counts):
        batch = nest.map_leaves(lambda x: x if x is None else x[shard.rows], batch)
    return nest.map_leaves(marked, batch) if shard.is_watched else batch


def _moments(x: Tensor) -> Sequence[Tensor] | None:
    """There is nothing to join inside a user's loss or metric, which has the whole batch."""
    return moments_over_batch(x) if whole.is_divided() else None


def _joined_logs(shard: Shard, logs: Logs) -> Logs:
    own = {name: x for name, x in logs.items() if not is_running_result(x)}
    for name, x in own.items():
        if kernels.is_tensor(x):
            shard.expect("same" if x.ndim else "mean", x, f"the log {name!r}")
    with shard.unwatched():
        arrays = {name: as_array(x) for name, x in own.items()}
    numbers = {k: float(x) for k, x in arrays.items() if not x.ndim and x.dtype.kind in "biuf"}
    heard = shard.check(f"the logs {sorted(numbers)} of a step", numbers)
    for name in numbers:
        is_shared = kernels.is_tensor(own[name]) or len({repr(x[name]) for x in heard}) == 1
        shard.require(is_shared, f"logs {name!r}, which differs between the processes")
    return logs | {k: shard.mean_of_numbers([theirs[k] for theirs in heard]) for k in numbers}


@contextmanager
def _own_library_draws(shard: Shard, token: str) -> Iterator[None]:
    """Dropout in torch modules differs between processes, and follows from rank 0's state alone."""
    if not shard.place:
        yield
        return
    before = rng.Snapshot(rng.LIBRARY)
    kernels.seed_library(seeds.next_seed(int(token, 16) + shard.place))
    try:
        yield
    finally:
        before.restore()
