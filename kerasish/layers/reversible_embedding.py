"""An embedding that also gives a language model's logits."""

from typing import Any

from kerasish import ops
from kerasish.adapters.adapter import Adapter
from kerasish.base import checks, dtypes
from kerasish.base.types import DType, Identifier, Nest, Shape, Tensor
from kerasish.graph import tags
from kerasish.graph.symbol import KerasTensor
from kerasish.layers.adaptable import last_axis_letters
from kerasish.layers.embedding import Embedding
from kerasish.layers.layer import family
from kerasish.layers.shape_checks import check_size


@family.register
class ReversibleEmbedding(Embedding, built_in=True):
    """An `Embedding` whose call with `reverse=True` goes from vectors to a logit for each id.

    Shapes: `(...)` to `(..., output_dim)`, and in reverse `(..., output_dim)` to `(...,
    input_dim)`.

    Args:
        tie_weights: Whether the reverse uses the same table, transposed, or one of its own.
        reverse_dtype: What the reverse is computed in. By default the layer's `compute_dtype`.
        logit_soft_cap: If given, logits become `cap * tanh(logits / cap)`.

    >>> layer = layers.ReversibleEmbedding(100, 8)
    >>> vectors = layer(np.array([[5, 7, 9]]))
    >>> tuple(vectors.shape), tuple(layer(vectors, reverse=True).shape)
    ((1, 3, 8), (1, 3, 100))
    """

    reverse_embeddings: Any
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
        *,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        quantization_config: Any = None,
        **kwargs: Any,
    ) -> None:
        self.tie_weights = tie_weights  # First, since `weights=` builds the layer.
        super().__init__(
            input_dim, output_dim, embeddings_initializer, embeddings_regularizer,
            embeddings_constraint, mask_zero, lora_rank=lora_rank, lora_alpha=lora_alpha,
            quantization_config=quantization_config, **kwargs,
        )  # fmt: skip
        self.reverse_dtype = reverse_dtype and checks.choice(
            self, "reverse_dtype", dtypes.standardize_dtype(reverse_dtype), dtypes.FLOATS
        )
        if logit_soft_cap is not None:
            checks.positive(self, "logit_soft_cap", logit_soft_cap)
        self.logit_soft_cap = logit_soft_cap

    def _add_tables(self) -> None:
        super()._add_tables()
        if not self.tie_weights:
            shape = self.output_dim, self.input_dim
            self._add_kernel("reverse_embeddings", shape, self.embeddings_initializer)

    def _quantized_names(self) -> list[str]:
        return ["embeddings", *["reverse_embeddings"] * (not self.tie_weights)]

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
        x, tied = ops.cast(inputs, dtype), self.tie_weights
        if isinstance(kernel := self.embeddings if tied else self.reverse_embeddings, Adapter):
            logits = kernel.product(x, last_axis_letters(x, "oi" if tied else "io"))
        else:
            logits = ops.matmul(x, ops.cast(ops.transpose(kernel) if tied else kernel, dtype))
        return logits if cap is None else ops.tanh(logits / cap) * cap
