"""Runs a model on batches, and collects its outputs on the host."""

from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import dtypes, fast_paths, nest
from kerasish.base.built_in import overrides
from kerasish.base.context import CallContext, context
from kerasish.base.errors import describe
from kerasish.base.types import Logs, Nest
from kerasish.data.batch import unpack_x_y_sample_weight
from kerasish.graph.boundary import for_user_code
from kerasish.layers import torch_modules
from kerasish.tensors.convert import as_array
from kerasish.training.protocol import Trainable
from kerasish.training.step import Step

_AS_THEY_ARE = frozenset(map(np.dtype, ("int64", "int32", "uint8", "bool")))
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


class PredictStep(Step):
    """Runs the model, or its own `predict_step`, and collects the outputs on the host."""

    method = "predict_step"

    def __init__(self, model: Trainable) -> None:
        super().__init__(model)
        self.is_built_in = not overrides(model, self.method)
        self.batches: list[Nest] = []
        if not self.is_built_in:
            self.scope = torch_modules.step_scope(model, False)

    def __call__(self, batch: Nest, rows: int) -> Logs:
        if self.is_built_in:
            with CallContext(training=False):
                return {"outputs": self.model(unpack_x_y_sample_weight(batch)[0])}
        with self.scope():
            return {"outputs": self.model.predict_step(for_user_code(batch))}

    def record(self, logs: Logs, rows: int) -> None:
        outputs = nest.map_leaves(lambda y: None if y is None else as_array(y), logs["outputs"])
        self.batches.append(outputs)

    def logs(self) -> Logs:
        return {"outputs": self.batches[-1]}

    def joined(self) -> Nest:
        columns = zip(*map(nest.flatten, self.batches), strict=True)
        return nest.pack(self.batches[0], map(self._join, columns))

    def _join(self, parts: tuple) -> np.ndarray | None:
        if parts[0] is None:
            return None
        if len({part.shape[1:] for part in parts}) > 1:
            raise ValueError(
                f"{describe(self.model)}: its batches gave outputs of different shapes, which "
                "cannot be joined. Call predict_on_batch for each."
            )
        return np.concatenate(parts) if parts[0].ndim else np.stack(parts)
