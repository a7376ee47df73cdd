"""Attention with no projections: Luong's and Bahdanau's."""

from collections.abc import Sequence
from typing import Any, Unpack

from kerasish import ops, random
from kerasish.base import checks, nest
from kerasish.base.errors import describe, warn
from kerasish.base.options import LayerOptions
from kerasish.base.types import Config, Nest, Shape, Tensor
from kerasish.graph.symbol import shapes_of
from kerasish.layers.attention.base import AttentionLayer, agree
from kerasish.layers.layer import family
from kerasish.layers.shape_checks import check_size, wrong_shape
from kerasish.ops.attention import all_of, attend, distances, masked_softmax
from kerasish.tracking.variable import Variable

Masks = Sequence[Tensor | None] | None


def _sums(query: Tensor, key: Tensor) -> Tensor:
    """Each query plus each key."""
    return ops.expand_dims(query, -2) + ops.expand_dims(key, -3)


@family.register
class Attention(AttentionLayer, built_in=True):
    """Attention by the dot product of query and key, with no projections.

    Call it on `[query, value]` or `[query, value, key]`. The key is by default the value. With
    `use_causal_mask=True` a query sees no later step, and with `return_attention_scores=True` the
    weights, `(batch, queries, keys)`, follow the output.

    Shapes: `(batch, queries, size)`, `(batch, keys, features)` and `(batch, keys, size)` in,
    `(batch, queries, features)` out. A masked query gives zeros.

    Args:
        use_scale: Whether to learn a factor for the scores.
        score_mode: "dot", or "concat" for a learned multiple of `sum(tanh(query + key))`.
        dropout: The share of the attention weights to drop while training.

    >>> query, value = np.zeros((1, 1, 1)), np.array([[[2.0], [4.0]]])
    >>> layers.Attention()([query, value]).tolist()  # Equal scores give the mean.
    [[[3.0]]]
    """

    _kerasish_takes_list = True
    scale: Variable | None = None

    def __init__(
        self,
        use_scale: bool = False,
        score_mode: str = "dot",
        dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(dropout, seed, **kwargs)
        self.use_scale = use_scale
        self.score_mode = checks.choice(self, "score_mode", score_mode, ("dot", "concat"))

    def _shapes(self, shapes: Shape) -> tuple[Shape, Shape, Shape]:
        if (
            not isinstance(shapes, list | tuple)
            or nest.is_shape(shapes)
            or len(shapes) not in (2, 3)
        ):
            fix = "For self-attention pass [x, x]."
            raise wrong_shape(self, shapes, "[query, value] or [query, value, key]", fix)
        query, value, key = map(tuple, (shapes[0], shapes[1], shapes[-1]))
        if not len(query) == len(value) == len(key) == 2:
            self._check_rank_and_batch(query, value, key)
        elif not vars(self).get("_kerasish_warned"):  # Keras allows it, and published models do it.
            self._kerasish_warned = True
            warn(
                f"{describe(self)}: got query {query}, with no axis of steps, so the samples of a "
                "batch attend to one another. For a single step pass x[:, None]."
            )
        if not agree(query[-1:], key[-1:]) or not agree(value[1:-1], key[1:-1]):
            expected = "the key to have the query's last axis and the value's steps"
            raise self._mismatch(query, value, key, expected)
        return query, value, key

    def build(self, input_shape: Shape) -> None:
        if self.use_scale:
            self.scale = self.add_weight((), "ones", name="scale")
        if self.score_mode == "concat":
            self.concat_score_weight = self.add_weight((), "ones", name="concat_score_weight")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        query, value, _ = self._shapes(input_shape)
        return (*query[:-1], value[-1])

    def _scores_shape(self, arguments: Config) -> Shape:
        query, value, _ = self._shapes(shapes_of(arguments["inputs"]))
        return (*query[:-1], value[-2])

    def compute_mask(self, inputs: Nest, mask: Masks = None) -> Tensor | None:
        return None if mask is None or mask[0] is None else ops.cast(mask[0], "bool")

    def _scaled(self, x: Tensor) -> Tensor:
        return x if self.scale is None else ops.multiply(x, self.scale)

    def _scores(self, query: Tensor, key: Tensor) -> Tensor:
        if self.score_mode == "dot":
            return ops.matmul(self._scaled(query), ops.moveaxis(key, -1, -2))
        summed = ops.sum(ops.tanh(self._scaled(_sums(query, key))), -1)
        return ops.multiply(summed, self.concat_score_weight)

    def _masks(self, inputs: list[Tensor], mask: Masks) -> tuple[Tensor | None, Tensor | None]:
        """Of the queries and of the keys, each shaped to go with the scores."""
        if mask is None:
            return None, None
        if not isinstance(mask, list | tuple) or len(mask) not in (2, 3):
            raise wrong_shape(self, shapes_of(mask), "mask=[query_mask, value_mask]")
        queries, *others = map(self._step_mask, ("query", "value", "key"), mask, inputs)
        keys = all_of(*others)
        return (
            None if queries is None else queries[..., None],
            None if keys is None else keys[..., None, :],
        )

    def call(
        self,
        inputs: Sequence[Tensor],
        mask: Masks = None,
        training: bool = False,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Nest:
        query, value, key = [ops.cast(inputs[i], self.compute_dtype) for i in (0, 1, -1)]
        real_queries, allowed = self._masks([query, value, key], mask)
        rate, seed = self.dropout if training else 0.0, self.seed_generator
        if self.score_mode == "dot" and query.ndim == 3 and not return_attention_scores:
            q, k, v = (x[:, :, None] for x in (self._scaled(query), key, value))
            allowed = None if allowed is None else allowed[:, None]
            output = attend(q, k, v, allowed, 1.0, use_causal_mask, rate, seed)[0][:, :, 0]
        else:
            causal = distances(query.shape[-2], key.shape[-2]) >= 0 if use_causal_mask else None
            weights = masked_softmax(self._scores(query, key), all_of(allowed, causal))
            weights = random.dropout(weights, rate, seed=seed)
            output = ops.matmul(weights, value)
        if real_queries is not None:
            output = ops.where(real_queries, output, 0.0)
        return (output, weights) if return_attention_scores else output


@family.register
class AdditiveAttention(Attention, built_in=True):
    """`Attention` whose scores are `sum(scale * tanh(query + key))`, with a scale per feature.

    It is called as `Attention` is, and has the same shapes.

    Args:
        use_scale: Whether to learn that scale. Without it, the scale is 1.
        score_mode: Not taken.

    >>> tuple(layers.AdditiveAttention()([np.ones((2, 3, 8)), np.ones((2, 5, 8))]).shape)
    (2, 3, 8)
    """

    def __init__(self, use_scale: bool = True, dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(use_scale, "concat", dropout, **kwargs)

    def build(self, input_shape: Shape) -> None:
        if self.use_scale:
            size = check_size(self, self._shapes(input_shape)[0], -1, None)
            self.scale = self.add_weight((size,), "glorot_uniform", name="scale")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if self.scale is not None:
            check_size(self, self._shapes(input_shape)[0], -1, self.scale.shape[0])
        return super().compute_output_shape(input_shape)

    def _scores(self, query: Tensor, key: Tensor) -> Tensor:
        return ops.sum(self._scaled(ops.tanh(_sums(query, key))), -1)
