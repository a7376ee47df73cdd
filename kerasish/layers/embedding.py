"""Embedding."""

from typing import Any, Unpack

from kerasish import ops
from kerasish.adapters.adapter import Adapter
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes
from kerasish.base.errors import describe
from kerasish.base.options import EmbeddingOptions
from kerasish.base.types import Config, Identifier, Shape, Tensor
from kerasish.layers.adaptable import Quantizable
from kerasish.layers.core import set_weight_options
from kerasish.layers.layer import family
from kerasish.ops.arguments import checked_ids

__all__ = ["Embedding"]


@family.register
class Embedding(Quantizable, built_in=True):
    """Looks up a learned vector for each id.

    Shapes: `(...)` in, `(..., output_dim)` out.

    Args:
        input_dim: The number of ids, which run from 0. An id outside them is an error.
        output_dim: The length of each vector.
        mask_zero: Whether the id 0 is padding, to be masked in the layers that follow.
        weights: The first table, `(input_dim, output_dim)`, or a list that holds it.

    >>> table = np.array([[0.0, 0.0], [1.0, 2.0], [3.0, 4.0]])
    >>> layers.Embedding(3, 2, weights=table)(np.array([[2, 1]])).tolist()
    [[[3.0, 4.0], [1.0, 2.0]]]
    """

    _kerasish_takes_ids = _kerasish_needs_32_bits = True
    _kerasish_kernel = "embeddings"
    embeddings: Any  # A variable, or an adapter in its place.
    embeddings_initializer: Any

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Identifier = "uniform",
        embeddings_regularizer: Identifier = None,
        embeddings_constraint: Identifier = None,
        mask_zero: bool = False,
        weights: Any = None,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        quantization_config: Any = None,
        **kwargs: Unpack[EmbeddingOptions],
    ) -> None:
        kwargs.setdefault("autocast", False)  # Ids may come as float64.
        super().__init__(**kwargs)
        self.input_dim = checks.integer(self, "input_dim", input_dim)
        self.output_dim = checks.integer(self, "output_dim", output_dim)
        options = embeddings_initializer, embeddings_regularizer, embeddings_constraint
        set_weight_options(self, "embeddings", *options)
        self.mask_zero = self.supports_masking = mask_zero
        self._set_adapters(None, None, quantization_config)
        if weights is not None:
            self.build(None)
            self.set_weights(
                weights if isinstance(weights, list | tuple) and len(weights) == 1 else [weights]
            )
        self._set_adapters(lora_rank, lora_alpha)
        self._add_lora(self.lora_rank if self.built else None)

    @property
    def _kerasish_makes_mask(self) -> bool:
        return self.mask_zero

    def build(self, input_shape: Shape = None) -> None:
        if not self.built:
            self._add_tables()
            self._add_lora(self.lora_rank)

    def _add_tables(self) -> None:
        shape = self.input_dim, self.output_dim
        self._add_kernel("embeddings", shape, self.embeddings_initializer)

    def _kerasish_scale_axes(self) -> tuple[int | None, ...]:
        return (0,)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape, self.output_dim)

    def compute_mask(self, inputs: Tensor, mask: Tensor = None) -> Tensor | None:
        return ops.not_equal(inputs, 0) if self.mask_zero else None

    def call(self, inputs: Tensor) -> Tensor:
        dtype = kernels.dtype(inputs)
        if dtype in dtypes.HALVES and self.input_dim - 1 > dtypes.exact_range(dtype)[1]:
            raise ValueError(
                f"{describe(self)}: got ids as {dtype}, which rounds those above "
                f"{dtypes.exact_range(dtype)[1]}. Keep them as integers, or give the layers that "
                "compute them dtype='float32'."
            )
        fix = "Make input_dim greater than the largest id."
        ids = checked_ids(inputs, self.input_dim, describe(self), "id", fix)
        table = self.embeddings
        return (
            table.rows(ids) if isinstance(table, Adapter) else kernels.take_rows(table.value, ids)
        )

    def get_config(self) -> Config:
        return {name: value for name, value in super().get_config().items() if name != "weights"}
