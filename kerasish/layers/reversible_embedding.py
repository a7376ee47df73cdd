"""An embedding that also gives a language model's logits."""

from typing import Any

from kerasish import ops
from kerasish.base import checks, dtypes
from kerasish.base.types import DType, Identifier, Nest, Shape, Tensor
from kerasish.graph import tags
from kerasish.graph.symbol import KerasTensor
from kerasish.layers.embedding import Embedding
from kerasish.layers.layer import family
from kerasish.layers.shape_checks import check_size


@family.register
class ReversibleEmbedding(Embedding, built_in=True):
    """An `Embedding` whose call with `reverse=True` goes from vectors to a logit for each id.

    Args:
        tie_weights: Whether the reverse uses the same table, transposed, or one of its own.
        reverse_dtype: What the reverse is computed in. By default the layer's `compute_dtype`.
        logit_soft_cap: If given, logits become `cap * tanh(logits / cap)`.
    """

    _kerasish_masks_in_call = True  # Only `call` knows the direction.

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        tie_weights: bool = True,
        embeddings_initializer: Identifier = "uniform",
        embeddings_regularizer: Identifier = None,
        embeddings_constraint: Identifier = None,
        mask_zero: bool = False,
        reverse_dtype: DType = None,
        logit_soft_cap: float | None = None,
        **kwargs: Any,
    ) -> None:
        self.tie_weights = tie_weights  # First, since `weights=` builds the layer.
        super().__init__(
            input_dim, output_dim, embeddings_initializer, embeddings_regularizer,
            embeddings_constraint, mask_zero, **kwargs,
        )  # fmt: skip
        self.reverse_dtype = reverse_dtype and checks.choice(
            self, "reverse_dtype", dtypes.standardize_dtype(reverse_dtype), dtypes.FLOATS
        )
        if logit_soft_cap is not None:
            checks.positive(self, "logit_soft_cap", logit_soft_cap)
        self.logit_soft_cap = logit_soft_cap

    def build(self, input_shape: Shape = None) -> None:
        if not self.built:
            super().build(input_shape)
            if not self.tie_weights:
                shape, first = (self.output_dim, self.input_dim), self.embeddings_initializer
                self.reverse_embeddings = self.add_weight(shape, first, name="reverse_embeddings")

    def compute_output_shape(self, input_shape: Shape, reverse: bool = False) -> Shape:
        if not reverse:
            return super().compute_output_shape(input_shape)
        check_size(self, input_shape, -1, self.output_dim)
        return (*input_shape[:-1], self.input_dim)

    def compute_output_spec(self, inputs: Nest, reverse: bool = False, **kwargs: Any) -> Nest:
        if not reverse:
            return super().compute_output_spec(inputs, **kwargs)
        self.build(None)
        dtype = self.reverse_dtype or self.compute_dtype
        return KerasTensor(self.compute_output_shape(inputs.shape, True), dtype)

    def _kerasish_narrowed(self, outputs: Nest) -> Nest:
        return outputs  # `call` has chosen the dtype.

    def call(self, inputs: Tensor, reverse: bool = False) -> Tensor:
        if not reverse:
            vectors = ops.cast(super().call(inputs), self.compute_dtype)
            return tags.with_mask(vectors, self.compute_mask(inputs))
        self.compute_output_shape(tuple(inputs.shape), True)  # Checks the width.
        dtype, cap = self.reverse_dtype or self.compute_dtype, self.logit_soft_cap
        kernel = ops.transpose(self.embeddings) if self.tie_weights else self.reverse_embeddings
        logits = ops.matmul(ops.cast(inputs, dtype), ops.cast(kernel, dtype))
        return logits if cap is None else ops.tanh(logits / cap) * cap
