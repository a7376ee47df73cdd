"""Attention in several heads, each with its own projections."""

import math
from collections.abc import Sequence
from typing import Any, Unpack

from kerasish import constraints, initializers, ops, regularizers
from kerasish.backend.selection import kernels
from kerasish.base import checks, nest, registry, settings
from kerasish.base.errors import describe
from kerasish.base.options import RegularizedLayerOptions
from kerasish.base.types import Config, Identifier, Nest, Shape, Tensor
from kerasish.graph import tags
from kerasish.graph.symbol import KerasTensor
from kerasish.layers.attention import cache as caching
from kerasish.layers.attention.base import AttentionLayer, agree
from kerasish.layers.einsum_dense import EinsumDense
from kerasish.layers.layer import Layer, family
from kerasish.layers.shape_checks import check_size
from kerasish.layers.state import named_arguments
from kerasish.ops.attention import all_of, attend, broadcasts, distances

Ints = int | Sequence[int]


class Folding:
    """Makes one axis of steps out of the attended axes, and one batch axis out of the others."""

    def __init__(self, attended: Sequence[int], rank: int) -> None:
        self.attended = tuple(attended)
        self.others = tuple(axis for axis in range(rank - 1) if axis not in attended)
        self.order = self.others + self.attended
        self.is_needed = rank > 3

    def sizes(self, shape: Shape) -> tuple[Shape, Shape]:
        return tuple(shape[i] for i in self.others), tuple(shape[i] for i in self.attended)

    def fold(self, x: Tensor | None) -> Tensor:
        if x is None or not self.is_needed:
            return x
        count = len(self.order)
        moved = ops.transpose(x, (*self.order, *range(count, x.ndim)))
        return ops.reshape(moved, (*map(math.prod, self.sizes(x.shape)), *x.shape[count:]))

    def unfold(self, x: Tensor, like: Shape) -> Tensor:
        if not self.is_needed:
            return x
        x = ops.reshape(x, (*(like[i] for i in self.order), *x.shape[2:]))
        return ops.moveaxis(x, tuple(range(len(self.order))), self.order)


def _even_where_blind(
    queries: Tensor, keys: Tensor, allowed: Tensor, is_causal: bool
) -> tuple[Tensor, Tensor]:
    """A query that may see no key becomes 0 and sees them all, which gives each an equal share."""
    if is_causal:
        allowed = allowed & (distances(queries.shape[1], keys.shape[1]) >= 0)
    sees = ops.any(allowed, -1, keepdims=True)
    return ops.where(ops.transpose(sees, (0, 2, 1, 3)), queries, 0), allowed | ~sees


class ProjectedAttention(AttentionLayer, built_in=True):
    """Projects query, key and value into heads, attends in each, and projects the results.

    Args:
        dropout: The share of the attention weights to drop while training.
        use_bias: Whether each projection learns an offset.
        sliding_window: A query sees only keys fewer than so many steps away.
        flash_attention: False keeps to plain matrix products. True refuses what the fused kernel
            cannot do. None takes it where it can.
        activity_regularizer: A penalty on each projection's result.
        use_gate: Whether a sigmoid of the query scales each head's result.
        rotary: A `RotaryEmbedding` for each head's queries and keys.
    """

    _kerasish_hands_options_down = True
    _output_sizes: tuple[int, ...] | None = None
    attention_axes: tuple[int, ...] | None = None
    keras_2_masks: str | None = None
    rotary: Any = None
    _heads: tuple[int, int]  # Of the query, and of the key and the value.
    _head_sizes: tuple[int, int]  # Of the query and the key, and of the value.

    def __init__(
        self,
        dropout: float,
        use_bias: bool,
        sliding_window: int | None,
        flash_attention: bool | None,
        kernel_initializer: Identifier,
        bias_initializer: Identifier,
        kernel_regularizer: Identifier,
        bias_regularizer: Identifier,
        activity_regularizer: Identifier,
        kernel_constraint: Identifier,
        bias_constraint: Identifier,
        use_gate: bool,
        seed: int | None,
        rotary: Layer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(dropout, seed, **kwargs)
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.bias_constraint = constraints.get(bias_constraint)
        self._projection_regularizer = regularizers.get(activity_regularizer)
        self.use_bias, self.use_gate, self.flash_attention = use_bias, use_gate, flash_attention
        self.sliding_window = self._optional_int("sliding_window", sliding_window)
        if flash_attention and self.dropout:
            raise checks.refuse(self, "flash_attention", True, "None, since there is dropout")
        if rotary is not None:
            axes = getattr(rotary, "sequence_axis", None), getattr(rotary, "feature_axis", None)
            if not isinstance(rotary, Layer) or axes not in ((1, -1), (1, 3)):
                raise checks.refuse(self, "rotary", rotary, "a RotaryEmbedding with default axes")
            self.rotary, self._kerasish_passes_ids = rotary, True  # Positions stay wide.

    def _optional_int(self, name: str, value: int | None) -> int | None:
        return None if value is None else checks.integer(self, name, value)

    def _projection(
        self, name: str, shape: Shape, sizes: Shape, used: int = 1, activation: str | None = None
    ) -> EinsumDense:
        """From the last `used` axes of `shape` to `sizes`."""
        kept = len(shape) - used
        free, old, new = "abcdefgh"[:kept], "mn"[:used], "stuvwxyz"[: len(sizes)]
        layer = EinsumDense(
            f"{free}{old},{old}{new}->{free}{new}",
            (*(None,) * (kept - 1), *sizes),
            activation,
            new if self.use_bias else None,
            self.kernel_initializer,
            self.bias_initializer,
            self.kernel_regularizer,
            self.bias_regularizer,
            self.kernel_constraint,
            self.bias_constraint,
            activity_regularizer=self._projection_regularizer,
            dtype=self.dtype_policy,
            name=name,
        )
        layer.build(tuple(shape))
        return layer

    def build(self, query_shape: Shape, value_shape: Shape, key_shape: Shape = None) -> None:
        key_shape = key_shape or value_shape
        self._folding = self._checked(query_shape, value_shape, key_shape)
        (heads, groups), (key_size, value_size) = self._heads, self._head_sizes
        if self.rotary is not None:
            self.rotary.compute_output_shape((None, None, heads, key_size))
        self._query_dense = self._projection("query", query_shape, (heads, key_size))
        self._key_dense = self._projection("key", key_shape, (groups, key_size))
        if self.use_gate:
            gates = heads, value_size
            self._gate_dense = self._projection("gate", query_shape, gates, activation="sigmoid")
        self._value_dense = self._projection("value", value_shape, (groups, value_size))
        results, sizes = (*query_shape[:-1], heads, value_size), self._output_sizes
        self._output_dense = self._projection(
            "attention_output", results, sizes or query_shape[-1:], used=2
        )

    def _checked(self, query: Shape, value: Shape, key: Shape) -> Folding:
        rank = len(query)
        self._check_rank_and_batch(query, value, key)
        if not agree(value[1:-1], key[1:-1]):
            raise self._mismatch(query, value, key, "as many keys as values")
        if self.built:
            folding = self._folding
            if rank != len(folding.order) + 1:
                raise self._mismatch(query, value, key, f"{len(folding.order) + 1} axes, as built")
            for shape, dense in zip((query, key, value), self._input_projections(), strict=True):
                check_size(self, shape, -1, dense.kernel.shape[0])
        else:
            for shape in query, value, key:
                check_size(self, shape, -1, None)
            axes = [a + rank if a < 0 else a for a in self.attention_axes or range(1, rank - 1)]
            if len(set(axes)) < len(axes) or not all(0 < axis < rank - 1 for axis in axes):
                expected = f"distinct axes of {query} between the batch and the features"
                raise checks.refuse(self, "attention_axes", self.attention_axes, expected)
            folding = Folding(axes, rank)
        if folding.is_needed and not agree(folding.sizes(query)[0], folding.sizes(value)[0]):
            raise self._mismatch(query, value, key, "equal sizes along the axes not attended")
        return folding

    def _input_projections(self) -> tuple[EinsumDense, ...]:
        return self._query_dense, self._key_dense, self._value_dense

    def compute_output_shape(
        self, query_shape: Shape, value_shape: Shape = None, key_shape: Shape = None
    ) -> Shape:
        if value_shape is None:
            raise ValueError(
                f"{describe(self)}: got only a query, expected a value too. For self-attention "
                "call it as layer(x, x)."
            )
        self._checked(query_shape, value_shape, key_shape or value_shape)
        return (*query_shape[:-1], *(self._output_sizes or query_shape[-1:]))

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Nest:
        outputs, traits = super().compute_output_spec(*args, **kwargs), self._kerasish_state.traits
        cache = named_arguments(traits, args, kwargs).get("cache")
        if cache is None or traits.is_users_code:
            return outputs
        return *nest.flatten(outputs), KerasTensor(cache.shape, self.compute_dtype)

    def _scores_shape(self, arguments: Config) -> Shape:
        others, queries = self._folding.sizes(arguments["query"].shape)
        keys, cache = self._folding.sizes(arguments["value"].shape)[1], arguments.get("cache")
        return (*others, self._heads[0], *queries, *(keys if cache is None else cache.shape[2:3]))

    def _cache_shape(self, batch_size: int, length: int | None) -> Shape:
        key_size, value_size = self._head_sizes
        if value_size != key_size:
            raise checks.refuse(self, "value_dim", value_size, f"key_dim={key_size}, for a cache")
        return batch_size, 2, length, self._heads[1], key_size

    def empty_cache(self, batch_size: int, length: int) -> Tensor:
        """Zeros of `(batch, 2, length, key heads, head size)`, to pass as `cache`."""
        return ops.zeros(self._cache_shape(batch_size, length), self.compute_dtype)

    def _check_cache(self, query: Tensor, cache: Tensor, index: Any, is_ordered: bool) -> None:
        if cache is None:
            raise checks.refuse(self, "cache_update_index", index, "None, since there is no cache")
        expected = self._cache_shape(query.shape[0], cache.shape[2] if cache.ndim > 2 else None)
        if query.ndim != 3 or not agree(cache.shape, expected):
            raise ValueError(
                f"{describe(self)}: got a cache of shape {tuple(cache.shape)} for a query of "
                f"{tuple(query.shape)}, expected {expected} for one of (batch, steps, features). "
                "Make it with empty_cache(batch_size, length)."
            )
        if index is None and is_ordered:
            raise ValueError(
                f"{describe(self)}: got a cache without cache_update_index, so the queries' step "
                "is unknown. A causal mask, a sliding window and rotary positions need it."
            )

    def _turned(self, x: Tensor, start: Any, positions: Any) -> Tensor:
        if self.rotary is None:
            if positions is not None:
                raise checks.refuse(self, "rotary", None, "a RotaryEmbedding, to use positions")
            return x
        turned = self.rotary(x, start_index=0 if start is None else start, positions=positions)
        return ops.cast(turned, kernels.dtype(x))

    def _pair_mask(self, mask: Any, query: Tensor, value: Tensor) -> Tensor | None:
        """`attention_mask` with four axes. What it lacks of the scores' is before the queries."""
        if mask is None:
            return None
        mask, full = ops.cast(mask, "bool"), self._scores_shape({"query": query, "value": value})
        at = max(mask.ndim - 2 * len(self._folding.attended), 0)
        shape = (*mask.shape[:at], *(1,) * (len(full) - mask.ndim), *mask.shape[at:])
        if not broadcasts(shape, full):
            raise ValueError(
                f"{describe(self)}: got an attention_mask of shape {tuple(mask.shape)}, expected "
                f"(batch, queries, keys), to go with scores of {full}. For a mask of the keys "
                "alone pass mask[:, None, :]."
            )
        mask = ops.reshape(mask, shape)
        if not self._folding.is_needed:
            return mask
        queries, keys = (math.prod(self._folding.sizes(x.shape)[1]) for x in (query, value))
        return ops.reshape(ops.broadcast_to(mask, full), (-1, self._heads[0], queries, keys))

    def _allowed(
        self,
        query: Tensor,
        value: Tensor,
        step_masks: Sequence[Any],
        attention_mask: Any,
        start: Any,
    ) -> Tensor | None:
        """Which query may see which key, apart from the causal rule."""
        named = ("query", "value", "key"), step_masks, (query, value, value)
        queries, *others = map(self._folding.fold, map(self._step_mask, *named))
        keys, window = all_of(*others), None
        if self.sliding_window:
            steps = (x.shape[self._folding.attended[0]] for x in (query, value))
            apart = distances(*steps) if start is None else distances(*steps) + start
            window = (abs(apart) < self.sliding_window)[None, None]
        return all_of(
            None if queries is None else queries[:, None, :, None],
            None if keys is None else keys[:, None, None, :],
            self._pair_mask(attention_mask, query, value),
            window,
        )

    def call(
        self,
        query: Tensor,
        value: Tensor,
        key: Tensor = None,
        query_mask: Tensor = None,
        value_mask: Tensor = None,
        key_mask: Tensor = None,
        attention_mask: Tensor = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        use_causal_mask: bool = False,
        cache: Tensor = None,
        cache_update_index: Any = None,
        positions: Any = None,
    ) -> Nest:
        folding, start = self._folding, cache_update_index
        is_ordered, turns = bool(use_causal_mask or self.sliding_window), self.rotary is not None
        if (is_ordered or turns) and len(folding.attended) > 1:
            expected = "a single axis, along which a causal mask, a window or positions can run"
            raise checks.refuse(self, "attention_axes", folding.attended, expected)
        if return_attention_scores and self.flash_attention:
            raise checks.refuse(self, "flash_attention", True, "None, to return the scores")
        if self.keras_2_masks == "ignored":
            query_mask = value_mask = key_mask = None
        queries = folding.fold(self._query_dense(query))
        if cache is not None or start is not None:
            self._check_cache(query, cache, start, is_ordered or (turns and positions is None))
        if start is not None:
            start = caching.checked_index(self, start, value.shape[1], cache.shape[2])
        queries = self._turned(queries, start, positions)
        if cache is None or start is not None:
            keys = folding.fold(self._key_dense(value if key is None else key))
            keys = self._turned(keys, start, positions)
            values = folding.fold(self._value_dense(value))
        if cache is not None:
            cache = ops.cast(cache, kernels.dtype(queries))
            if start is not None:
                cache = caching.spliced(cache, ops.stack([keys, values], 1), start, 2)
            value_mask, key_mask = caching.masks_of_keys(
                self,
                (value_mask, key_mask),
                cache,
                (start, value.shape[1]),
                attention_mask is not None,
            )
            keys, values, value = cache[:, 0], cache[:, 1], cache[:, 1, :, 0]
        step_masks = query_mask, value_mask, key_mask
        allowed = self._allowed(query, value, step_masks, attention_mask, start)
        if use_causal_mask and start is not None:
            is_past = distances(query.shape[1], value.shape[1]) + start >= 0
            allowed, use_causal_mask = all_of(allowed, is_past[None, None]), False
        if self.keras_2_masks and allowed is not None:
            queries, allowed = _even_where_blind(queries, keys, allowed, use_causal_mask)
            use_causal_mask = False
        heads, scores = attend(
            queries,
            keys,
            values,
            allowed,
            self._head_sizes[0] ** -0.5,
            bool(use_causal_mask),
            self.dropout if training else 0.0,
            self.seed_generator,
            fuse=settings.allows_flash_attention(self.flash_attention)
            and not return_attention_scores,
        )
        heads = folding.unfold(heads, query.shape)
        output = self._output_dense(heads * self._gate_dense(query) if self.use_gate else heads)
        if query_mask is not None:
            output = tags.with_mask(output, ops.cast(query_mask, "bool"))
        if not return_attention_scores:
            return output if cache is None else (output, cache)
        shape = self._scores_shape({"query": query, "value": value})
        scores = ops.reshape(scores, (-1, *shape[1:]))
        return (output, scores) if cache is None else (output, scores, cache)

    def get_config(self) -> Config:
        regularizer = registry.serialize(self._projection_regularizer)
        config = super().get_config() | {"activity_regularizer": regularizer}
        if self.rotary is None:
            config.pop("rotary", None)  # Keras refuses it.
        return config


@family.register
class MultiHeadAttention(ProjectedAttention, built_in=True):
    """The attention of a Transformer: several heads, each with projections of its own.

    Call it as `layer(query, value, key=None)`, and for self-attention as `layer(x, x)`. The key is
    by default the value. The call also takes:

    - `attention_mask`: `(batch, queries, keys)`, True where a query may see a key;
    - `query_mask`, `value_mask`, `key_mask`: `(batch, steps)`, by default the inputs' own masks;
    - `use_causal_mask`: whether a query sees no later step;
    - `return_attention_scores`: whether the weights, `(batch, heads, queries, keys)`, follow;
    - `cache`: earlier keys and values, as from `empty_cache`. The new cache is the last result;
    - `cache_update_index`: the step at which these queries, keys and values start. Without it the
      cache is only read, and `value` and `key` are ignored;
    - `positions`: `(steps,)` or `(batch, steps)` for `rotary`, in place of the steps' numbers.

    Shapes: `(batch, queries, features)` and `(batch, keys, any)` in, the query's shape out.

    Args:
        num_heads: The number of heads.
        key_dim: The size of each head's query and key, often `features // num_heads`.
        value_dim: The size of each head's value, by default `key_dim`.
        output_shape: Replaces the query's features in the output.
        attention_axes: The axes to attend over: by default all between the batch and the features.
            Along the others, attention is separate.
        keras_2_masks: Set for a model that Keras 2 wrote. With "even", a query that may see no key
            gets the mean of all values. "ignored" also ignores the inputs' masks, as before 2.10.

    >>> layer, x = layers.MultiHeadAttention(num_heads=2, key_dim=4), np.ones((1, 3, 8))
    >>> y, scores = layer(x, x, use_causal_mask=True, return_attention_scores=True)
    >>> tuple(y.shape), scores[0, 0, 1].tolist()  # The second step sees itself and the first.
    ((1, 3, 8), [0.5, 0.5, 0.0])
    """

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: Ints | None = None,
        attention_axes: Ints | None = None,
        sliding_window: int | None = None,
        flash_attention: bool | None = None,
        kernel_initializer: Identifier = "glorot_uniform",
        bias_initializer: Identifier = "zeros",
        kernel_regularizer: Identifier = None,
        bias_regularizer: Identifier = None,
        activity_regularizer: Identifier = None,
        kernel_constraint: Identifier = None,
        bias_constraint: Identifier = None,
        use_gate: bool = False,
        seed: int | None = None,
        *,
        rotary: Layer | None = None,
        keras_2_masks: str | None = None,
        **kwargs: Unpack[RegularizedLayerOptions],
    ) -> None:
        super().__init__(
            dropout, use_bias, sliding_window, flash_attention, kernel_initializer,
            bias_initializer, kernel_regularizer, bias_regularizer, activity_regularizer,
            kernel_constraint, bias_constraint, use_gate, seed, rotary, **kwargs,
        )  # fmt: skip
        options = None, "even", "ignored"
        self.keras_2_masks = checks.choice(self, "keras_2_masks", keras_2_masks, options)
        if self.keras_2_masks == "ignored":
            self.supports_masking = False
        self.num_heads = checks.integer(self, "num_heads", num_heads)
        self.key_dim = checks.integer(self, "key_dim", key_dim)
        self.value_dim = self._optional_int("value_dim", value_dim) or self.key_dim
        self._heads, self._head_sizes = (self.num_heads,) * 2, (self.key_dim, self.value_dim)
        self._output_sizes = self._several("output_shape", output_shape, 1)
        self.attention_axes = self._several("attention_axes", attention_axes, None)

    def _several(self, name: str, value: Any, least: int | None) -> tuple[int, ...] | None:
        if value is None:
            return None
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(checks.integer(self, name, item, least) for item in items)

    def build(self, query_shape: Shape, value_shape: Shape, key_shape: Shape = None) -> None:
        super().build(query_shape, value_shape, key_shape)
        # Keras has these public here, and its files name the groups after them.
        self.query_dense, self.key_dense, self.value_dense = self._input_projections()
        self.output_dense = self._output_dense

    def get_config(self) -> Config:
        config = super().get_config() | {"output_shape": self._output_sizes}
        if self.keras_2_masks is None:
            config.pop("keras_2_masks", None)  # Keras refuses it.
        return config


@family.register
class GroupedQueryAttention(ProjectedAttention, built_in=True):
    """Attention in which each head of keys and values serves a group of query heads.

    That makes the cache smaller. It is called as `MultiHeadAttention` is, and has the same shapes.

    Args:
        head_dim: The size of each head.
        num_query_heads: The number of heads of queries.
        num_key_value_heads: The number of heads of keys and values, which divides
            `num_query_heads`. 1 is multi-query attention.
        activity_regularizer: A penalty on each projection's result, and once more on the output.

    >>> layer, x = layers.GroupedQueryAttention(8, 4, 2), np.ones((1, 5, 16))
    >>> tuple(layer(x, x).shape), tuple(layer.empty_cache(1, 10).shape)
    ((1, 5, 16), (1, 2, 10, 2, 8))
    """

    def __init__(
        self,
        head_dim: int,
        num_query_heads: int,
        num_key_value_heads: int,
        dropout: float = 0.0,
        use_bias: bool = True,
        sliding_window: int | None = None,
        flash_attention: bool | None = None,
        kernel_initializer: Identifier = "glorot_uniform",
        bias_initializer: Identifier = "zeros",
        kernel_regularizer: Identifier = None,
        bias_regularizer: Identifier = None,
        activity_regularizer: Identifier = None,
        kernel_constraint: Identifier = None,
        bias_constraint: Identifier = None,
        use_gate: bool = False,
        seed: int | None = None,
        *,
        rotary: Layer | None = None,
        **kwargs: Unpack[RegularizedLayerOptions],
    ) -> None:
        super().__init__(
            dropout, use_bias, sliding_window, flash_attention, kernel_initializer,
            bias_initializer, kernel_regularizer, bias_regularizer, activity_regularizer,
            kernel_constraint, bias_constraint, use_gate, seed, rotary, **kwargs,
        )  # fmt: skip
        self.activity_regularizer = self._projection_regularizer  # On the output too, as in Keras.
        self.head_dim = checks.integer(self, "head_dim", head_dim)
        self.num_query_heads = checks.integer(self, "num_query_heads", num_query_heads)
        self.num_key_value_heads = checks.integer(self, "num_key_value_heads", num_key_value_heads)
        if num_query_heads % num_key_value_heads:
            expected = f"a multiple of num_key_value_heads={num_key_value_heads}"
            raise checks.refuse(self, "num_query_heads", num_query_heads, expected)
        self._heads = self.num_query_heads, self.num_key_value_heads
        self._head_sizes = self.head_dim, self.head_dim


GroupQueryAttention = GroupedQueryAttention
family.alias(GroupedQueryAttention, "GroupQueryAttention")
