"""Category ids as they are, or as one-hot, multi-hot or count vectors."""

import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, nest
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.options import LayerOptions
from kerasish.base.types import Shape, Tensor
from kerasish.data.arrays import is_plain_list
from kerasish.graph.tracing import kept_whole
from kerasish.layers.layer import Layer, family
from kerasish.layers.preprocessing.values import on_host
from kerasish.layers.shape_checks import wrong_shape
from kerasish.ops.arguments import checked_ids
from kerasish.tensors.convert import as_array, as_tensor

__all__ = ["CategoryEncoding"]

MODES = ("int", "one_hot", "multi_hot", "count")
_OLD_MODES = {"binary": "multi_hot", "tf-idf": "tf_idf"}
NO_ID = -1  # Counts for nothing in a vector.


class Encoder(Layer, built_in=True):
    """Finds an id for each input on the host, and gives the ids in the form of `output_mode`.

    "multi_hot" and "count" make one vector of the last axis. "one_hot" makes one of each id, and
    drops a last axis of size 1.

    Args:
        sparse: Only False is accepted: outputs are dense.
        dtype: Of the output, where it suits `output_mode`. By default ids are integers and vectors
            are floats.
    """

    _kerasish_takes_ids = True
    _id_dtype = "int64"
    sparse = False

    def __init__(self, output_mode: str, modes: Sequence[str], sparse: bool, **kwargs: Any) -> None:
        kwargs.setdefault("autocast", False)  # Ids may come as float64.
        super().__init__(**kwargs)
        checks.unsupported(self, sparse=sparse)
        mode = _OLD_MODES.get(output_mode, output_mode)
        self.output_mode: str = checks.choice(self, "output_mode", mode, modes)

    @property
    def _width(self) -> int | None:
        """The length of a vector, if it is known yet."""
        raise NotImplementedError

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        # Unlike other layers, these are often given a bare value, or a list inside a `call`.
        is_bare = isinstance(inputs, str | bytes | int | float | np.generic)
        is_bare = is_bare or (hasattr(inputs, "__array__") and not hasattr(inputs, "shape"))
        if is_bare or is_plain_list(inputs) or (isinstance(inputs, list) and not inputs):
            inputs = on_host(self, inputs)
        return super().__call__(inputs, *args, **kwargs)

    def _kerasish_output_dtype(self, input_dtypes: Sequence[str]) -> str:
        if self.output_mode == "int":
            return self.dtype if self.dtype in dtypes.INTEGERS else self._id_dtype
        allowed = dtypes.FLOATS + (() if self.output_mode == "tf_idf" else dtypes.INTEGERS)
        return self.dtype if self.dtype in allowed else dtypes.floatx()

    @property
    def output_dtype(self) -> str:
        return self._kerasish_output_dtype(())

    def _encoded_shape(self, shape: tuple) -> tuple:
        if self.output_mode == "int":
            return shape
        keeps_last = self.output_mode == "one_hot" and (len(shape) < 2 or shape[-1] != 1)
        return (*(shape if keeps_last else shape[:-1]), self._width)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self._encoded_shape(tuple(input_shape))

    def _check_width_can_be(self, width: int) -> None:
        """The layers after it in a graph have been built for the width that it stated."""
        outputs = nest.flatten([node.outputs for node in self._kerasish_state.nodes])
        for output in outputs if self.output_mode != "int" else ():
            if output.shape[-1] not in (None, width):
                raise ValueError(
                    f"{describe(self)}: its output would be {width} wide, but a model was built "
                    f"on a width of {output.shape[-1]}. Use a new layer and a new model."
                )

    def _vectors(self, ids: np.ndarray, shape: tuple) -> np.ndarray:
        """`ids` are spread evenly, in order, over the vectors of an array of this shape."""
        dtype = self.output_dtype
        count = math.prod(shape[:-1])
        vectors = np.zeros((count, shape[-1]), "float32" if dtype == "bfloat16" else dtype)
        ids = ids.reshape(count, ids.size // max(count, 1))
        rows, columns = np.nonzero(ids != NO_ID)
        if self.output_mode in ("count", "tf_idf"):
            np.add.at(vectors, (rows, ids[rows, columns]), 1)
        else:
            vectors[rows, ids[rows, columns]] = 1
        return vectors.reshape(shape)

    def _encode(self, ids: np.ndarray, shape: tuple | None = None) -> Tensor:
        if self.output_mode != "int":
            shape = shape or self._encoded_shape(ids.shape)
            running = context.call
            # In `fit`, `evaluate` and `predict` a flat input is a batch, not one sample's ids.
            if len(shape) == 1 and ids.ndim and running and running.training is not None:
                fix = (
                    "A flat batch would become a single vector. Pass x[:, None], or use 'one_hot'."
                )
                raise wrong_shape(self, (ids.size,), "(batch, values)", fix)
            ids = self._vectors(ids, shape)
        return kernels.cast(kernels.from_numpy(np.asarray(ids)), self.output_dtype)


@family.register
class CategoryEncoding(Encoder, built_in=True):
    """Turns ids from 0 to `num_tokens - 1` into vectors of that length.

    Args:
        num_tokens: The number of categories. An id outside them is an error.
        output_mode: "one_hot" for a vector for each id; "multi_hot" or "count" for one vector of
            the last axis. With "count", a call may pass `count_weights` of the ids' shape.

    >>> layers.CategoryEncoding(4, "count")(np.array([[0, 0, 3], [1, 2, 2]])).tolist()
    [[2.0, 0.0, 0.0, 1.0], [0.0, 1.0, 2.0, 0.0]]
    """

    def __init__(
        self,
        num_tokens: int | None = None,
        output_mode: str = "multi_hot",
        sparse: bool = False,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(output_mode, MODES[1:], sparse, **kwargs)
        fix = "If the categories are not known, use an IntegerLookup."
        self.num_tokens = checks.integer(self, "num_tokens", num_tokens, fix=fix)

    @property
    def _width(self) -> int:
        return self.num_tokens

    @kept_whole("category_encoding")
    def call(self, inputs: Tensor, count_weights: Tensor = None) -> Tensor:
        fix = "Make num_tokens greater than the largest id."
        ids = checked_ids(inputs, self.num_tokens, describe(self), "id", fix)
        if count_weights is None:
            return self._encode(as_array(ids))
        if self.output_mode != "count":
            raise checks.refuse(self, "output_mode", self.output_mode, "'count', for count_weights")
        weights = as_tensor(count_weights, self.dtype)
        if tuple(weights.shape) != tuple(ids.shape):
            expected = f"count_weights of the ids' shape {tuple(ids.shape)}"
            raise wrong_shape(self, tuple(weights.shape), expected)
        hot = ops.one_hot(ids, self.num_tokens, dtype=self.dtype)
        return ops.sum(hot * weights[..., None], axis=-2) if ids.ndim else hot * weights
