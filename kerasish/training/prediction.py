"""Runs a model on batches, and collects its outputs on the host."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import dtypes, fast_paths, nest
from kerasish.base.built_in import overrides
from kerasish.base.context import CallContext, context
from kerasish.base.errors import describe
from kerasish.base.types import Logs, Nest
from kerasish.data.batch import unpack_x_y_sample_weight
from kerasish.graph.boundary import apart_from_weights, for_user_code, plain
from kerasish.layers import torch_modules
from kerasish.tensors.convert import as_array
from kerasish.training.protocol import Trainable
from kerasish.training.step import Step, runs_on_a_device

_AS_THEY_ARE = frozenset(map(np.dtype, ("int64", "int32", "uint8", "bool")))
_MOST_UNREAD = 2  # Batches of outputs that may be on their way from a device.
_FLOAT32, _FLOAT64 = np.dtype("float32"), np.dtype("float64")


def at_once(model: Trainable, x: Any, most_rows: float) -> Nest | None:
    """The outputs for one plain array of numbers, without the loop, whose set-up would take
    longer than a small model does. None for anything else.
    """
    if type(x) is not np.ndarray or not (x.ndim and x.size) or len(x) > most_rows:
        return None
    dtype = x.dtype
    if dtype in (_FLOAT32, _FLOAT64):
        if dtypes.floatx() == "float64":
            return None
        if dtype.itemsize == 8 and not model._kerasish_data_needs()[2]:
            x = x.astype(_FLOAT32)
    elif dtype not in _AS_THEY_ARE:
        return None
    if not fast_paths.enabled or context.tapes or overrides(model, "predict_step"):
        return None
    with kernels.recording(False), CallContext(False):
        outputs = model.__call__(kernels.from_numpy(x.copy()))
    if kernels.is_tensor(outputs) and outputs.ndim:
        return kernels.to_numpy(outputs).copy()
    return nest.map_leaves(lambda y: None if y is None else np.array(as_array(y), ndmin=1), outputs)


def _read_later(y: Any) -> Callable[[], np.ndarray | None]:
    if not (kernels.is_tensor(y) and kernels.is_asynchronous(y)):
        array = None if y is None else as_array(y)
        return lambda: array
    read = kernels.read_later(apart_from_weights(plain(y)))
    return lambda: np.array(read(True))  # A copy, since pinned memory is scarce.


def _padded_together(parts: tuple) -> np.ndarray:
    """Batches of sequences, with zeros up to the length of the longest."""
    rows, length = sum(map(len, parts)), max(part.shape[1] for part in parts)
    joined, start = np.zeros((rows, length, parts[0].shape[2]), parts[0].dtype), 0
    for part in parts:
        joined[start : start + len(part), : part.shape[1]] = part
        start += len(part)
    return joined


class PredictStep(Step):
    """Runs the model, or its own `predict_step`, and collects the outputs on the host."""

    method = "predict_step"

    def __init__(self, model: Trainable) -> None:
        super().__init__(model)
        self.is_built_in = not overrides(model, self.method)
        self.batches: list[Nest] = []
        self.reads_later = fast_paths.enabled and runs_on_a_device()
        self.arrived = 0  # The batches after so many hold functions that wait for their arrays.
        if not self.is_built_in:
            self.scope = torch_modules.step_scope(model, False)

    def __call__(self, batch: Nest, rows: int) -> Logs:
        if self.is_built_in:
            with CallContext(training=False):
                return {"outputs": self.model(unpack_x_y_sample_weight(batch)[0])}
        with self.scope():
            return {"outputs": self.model.predict_step(for_user_code(batch))}

    def record(self, logs: Logs, rows: int) -> None:
        if self.reads_later:
            self.batches.append(nest.map_leaves(_read_later, logs["outputs"]))
            self._receive(_MOST_UNREAD)
            return
        outputs = nest.map_leaves(lambda y: None if y is None else as_array(y), logs["outputs"])
        self.batches.append(outputs)

    def _receive(self, most_left: int = 0) -> None:
        while self.reads_later and len(self.batches) - self.arrived > most_left:
            self.batches[self.arrived] = nest.map_leaves(operator.call, self.batches[self.arrived])
            self.arrived += 1

    def logs(self) -> Logs:
        self._receive()
        return {"outputs": self.batches[-1]}

    def joined(self) -> Nest:
        self._receive()
        columns = zip(*map(nest.flatten, self.batches), strict=True)
        return nest.pack(self.batches[0], map(self._join, columns))

    def _join(self, parts: tuple) -> np.ndarray | None:
        if parts[0] is None:
            return None
        if getattr(self.model, "_kerasish_pads_outputs", False) and parts[0].ndim == 3:
            return _padded_together(parts)
        if len({part.shape[1:] for part in parts}) > 1:
            raise ValueError(
                f"{describe(self.model)}: its batches gave outputs of different shapes, which "
                "cannot be joined. Call predict_on_batch for each."
            )
        return np.concatenate(parts) if parts[0].ndim else np.stack(parts)
