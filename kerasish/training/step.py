"""A step: a function from a batch to logs. The built-in ones and users' are of this one kind."""

from contextlib import AbstractContextManager, nullcontext
from typing import Literal, TypeAlias

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base.types import Config, Logs, Nest, Tensor
from kerasish.tensors.convert import as_array
from kerasish.training.protocol import Trainable

# The method of `Model` that a step stands for.
Method: TypeAlias = Literal["train_step", "test_step", "predict_step"]


class Step:
    """It knows neither the executor nor the strategy that runs it."""

    method: Method
    is_built_in = True  # Then it reads no value that the context does not let it read.

    def __init__(self, model: Trainable) -> None:
        self.model = model

    @property
    def trains(self) -> bool:
        return self.method == "train_step"

    def __call__(self, batch: Nest, rows: int) -> Logs:
        """Gives what it has to report beside the model's metrics."""
        raise NotImplementedError

    def running(self) -> AbstractContextManager[None]:
        """Around all the calls of one run."""
        return nullcontext()

    def begin_pass(self) -> None:
        """Before an epoch. Callbacks may have changed anything."""

    def record(self, logs: Logs, rows: int) -> None:
        """Takes what a call gave, once that covers the whole batch and has passed its checks."""

    def flush(self) -> None:
        """Hands the metrics what it has kept back from them."""

    def logs(self) -> Logs:
        """The results of this pass so far, on the host. Flush first."""
        raise NotImplementedError

    def state(self) -> Config:
        """What it has gathered beside the metrics, for a backup. Flush first."""
        return {}

    def resume(self, state: Config, in_epoch: bool) -> None:
        """Goes on from `state`, after `begin_pass`."""


def runs_on_a_device() -> bool:
    """Then reading a value waits for all the kernels before it."""
    return kernels.is_asynchronous(kernels.full((), 0, "float32"))


def on_host(value: Tensor) -> float | np.ndarray:
    array = as_array(value)
    return float(array) if array.ndim == 0 and array.dtype.kind in "biuf" else np.array(array)


def flat_logs(logs: Logs) -> Logs:
    flat: Logs = {}
    for name, value in logs.items():
        flat |= flat_logs(value) if isinstance(value, dict) else {name: value}
    return flat
