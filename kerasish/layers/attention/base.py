"""What the attention layers share."""

from typing import Any

from kerasish import ops, random
from kerasish.base import checks
from kerasish.base.errors import describe
from kerasish.base.types import Config, Nest, Shape, Tensor
from kerasish.graph.symbol import KerasTensor, is_symbol
from kerasish.layers.layer import Layer
from kerasish.layers.state import named_arguments
from kerasish.ops.attention import broadcasts


def agree(first: Shape, second: Shape) -> bool:
    """Whether two shapes can be the same, once their free sizes are known."""
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(a == b or None in (a, b) for a, b in pairs)


class AttentionLayer(Layer, built_in=True):
    """Gives each query a weighted mean of the values. The output has the query's mask."""

    supports_masking = True

    def __init__(self, dropout: float, seed: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dropout = checks.fraction(self, "dropout", dropout)
        self.seed, self.seed_generator = seed, random.SeedGenerator(seed)

    def _scores_shape(self, arguments: Config) -> Shape:
        raise NotImplementedError(f"{type(self).__name__} must define _scores_shape.")

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Nest:
        output, traits = super().compute_output_spec(*args, **kwargs), self._kerasish_state.traits
        given = named_arguments(traits, args, kwargs)
        if is_symbol(output) and traits.checks_shape and given.get("return_attention_scores"):
            return output, KerasTensor(self._scores_shape(given), self.compute_dtype)
        return output

    def _mismatch(self, query: Shape, value: Shape, key: Shape, expected: str) -> ValueError:
        return ValueError(
            f"{describe(self)}: got query {query}, value {value} and key {key}, "
            f"expected {expected}."
        )

    def _check_rank_and_batch(self, query: Shape, value: Shape, key: Shape) -> None:
        # Without an axis of steps, the samples of a batch would attend to one another.
        if len(query) < 3 or not len(query) == len(value) == len(key):
            expected = "(batch, steps, features) for each. For a single step pass x[:, None]"
            raise self._mismatch(query, value, key, expected)
        if len({query[0], value[0], key[0]} - {None, 1}) > 1:
            raise self._mismatch(query, value, key, "one batch size")

    def _step_mask(self, name: str, mask: Any, x: Tensor) -> Tensor | None:
        """`mask`, which covers the first axes of `x`, spread over all but its features."""
        if mask is None:
            return None
        mask, steps = ops.cast(mask, "bool"), tuple(x.shape[:-1])
        spread = (*mask.shape, *(1,) * (len(steps) - mask.ndim))
        if not broadcasts(spread, steps):
            raise ValueError(
                f"{describe(self)}: got a {name} mask of shape {tuple(mask.shape)}, "
                f"expected {steps}."
            )
        return ops.broadcast_to(ops.reshape(mask, spread), steps)
