"""A model's own `train_step` or `test_step`, as a step."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import fast_paths
from kerasish.base.context import context
from kerasish.base.errors import NonFiniteError, describe
from kerasish.base.types import Config, Logs, Nest, Tensor
from kerasish.base.value_checks import values_are_readable
from kerasish.graph.boundary import for_user_code, plain
from kerasish.layers import torch_modules
from kerasish.metrics.metric import is_running_result
from kerasish.ops import guard
from kerasish.tensors.convert import as_tensor
from kerasish.training.compiled import Compiled
from kerasish.training.protocol import Trainable
from kerasish.training.step import Method, Step, flat_logs, on_host, runs_on_a_device


class UsersStep(Step):
    """A metric's result is logged as it is. Any other number is averaged over the pass."""

    is_built_in = False

    def __init__(self, model: Trainable, compiled: Compiled, method: Method) -> None:
        super().__init__(model)
        self.compiled, self.method = compiled, method
        self.logs_may_wait = fast_paths.enabled and runs_on_a_device()

    @contextmanager
    def running(self) -> Iterator[None]:
        if self.trains:
            trained = set(map(id, self.model.trainable_weights))
            self.compiled.warn_of_trainable_in_frozen(self.model, trained)
        yield

    def begin_pass(self) -> None:
        self.scope = torch_modules.step_scope(self.model, self.trains)
        self.metrics = self.model.metrics
        self.latest: Logs = {}
        self.sums: dict[str, tuple[Tensor, int]] = {}
        self.averaged: set[str] = set()

    def __call__(self, batch: Nest, rows: int) -> Logs:
        self.compiled.set_batch_rows(rows)
        with self.scope():
            logs = getattr(self.model, self.method)(for_user_code(batch))
        if not isinstance(logs, dict):
            raise TypeError(
                f"{describe(self.model)}: {self.method} returned {type(logs).__name__}, expected a "
                "dict of logs, such as {'loss': loss}."
            )
        logs = {name: plain(value) for name, value in flat_logs(logs).items()}
        if self.trains:
            _check_finite({name: x for name, x in logs.items() if name.endswith("loss")})
        mean, loss = self.compiled.loss_mean, logs.get("loss")
        if (
            getattr(loss, "ndim", 1) == 0
            and not is_running_result(loss)
            and mean.has_shares_in(loss)
        ):
            mean.offer(plain(as_tensor(loss)))  # It is no mean over rows.
            logs["loss"] = mean.result()
        return logs

    def record(self, logs: Logs, rows: int) -> None:
        for name, value in logs.items():
            if self.logs_may_wait and self._keeps_on_device(name, value, rows):
                continue
            self.latest[name] = number = on_host(value)
            if isinstance(number, float) and not is_running_result(value):
                total, count = self.sums.get(name, (0.0, 0))
                self.sums[name] = total + number * rows, count + rows
                if name not in self.averaged and number not in self._results_named(name):
                    self.averaged.add(name)

    def _keeps_on_device(self, name: str, value: Tensor, rows: int) -> bool:
        """It can once it is known whether the value is to be averaged."""
        if not (kernels.is_tensor(value) and kernels.is_asynchronous(value)):
            return False
        is_running = is_running_result(value)
        if not (is_running or (name in self.averaged and value.ndim == 0)):
            return False
        self.latest[name] = value = kernels.stop_gradient(plain(value))
        if not is_running:
            total, count = self.sums[name]
            self.sums[name] = kernels.cast(value, "float64") * rows + total, count + rows
        return True

    def _fetch(self) -> None:
        self.latest = {k: on_host(x) if kernels.is_tensor(x) else x for k, x in self.latest.items()}
        self.sums = {name: (on_host(total), count) for name, (total, count) in self.sums.items()}

    def _results_named(self, name: str) -> list[float]:
        """A step may have passed a metric's result through `float`, which leaves no mark."""
        results = [m.result() for m in self.metrics if m.name == name]
        results += [value for key, value in self.compiled.objective.result().items() if key == name]
        numbers = (on_host(value) for value in results if not isinstance(value, dict))
        return [number for number in numbers if isinstance(number, float)]

    def logs(self) -> Logs:
        self._fetch()
        means = {name: total / count for name, (total, count) in self.sums.items()}
        return self.latest | {name: means[name] for name in self.averaged}

    def state(self) -> Config:
        self._fetch()
        own = {"latest": self.latest, "sums": self.sums, "averaged": sorted(self.averaged)}
        return own | {"metrics": self.compiled.objective._kerasish_other_state()}

    def resume(self, state: Config, in_epoch: bool) -> None:
        if in_epoch:
            self.latest, self.sums = state.get("latest", {}), state.get("sums", {})
            self.averaged = set(state.get("averaged", ()))
            self.compiled.objective._kerasish_set_other_state(state.get("metrics", {}))


def _is_finite(value: float | np.ndarray) -> bool:
    return math.isfinite(value) if isinstance(value, float) else bool(np.isfinite(value).all())


def _check_finite(losses: Logs) -> None:
    """Also of the weights that the step assigned by itself, which no optimizer has checked."""
    if values_are_readable():
        for name, value in losses.items():
            if not _is_finite(on_host(value)):
                raise NonFiniteError(f"The {name} that train_step returned is NaN or infinite")
    elif losses:
        guard.check_losses([plain(as_tensor(x)) for x in losses.values()])
    before = context.transaction.before if context.transaction else {}
    changes = [
        (v, old, kernels.stop_gradient(v.storage)) for v, old in before.items() if v.trainable
    ]
    if changes:
        guard.check_changes(
            changes, "The update of weights by train_step", "Look at what it assigns."
        )
