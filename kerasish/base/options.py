"""What a constructor's `**kwargs` may hold, so that type checkers catch a misspelt name.

A set must not have a name that the constructor states itself. That is why there are several.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

from kerasish.base.types import DType, Function, Identifier, Shape


class _DeclaredInput(TypedDict, total=False):
    batch_input_shape: Shape
    batch_size: int | None
    dynamic: bool
    input_length: int | None
    input_shape: Shape


class Keras2Options(_DeclaredInput, total=False):
    input_dim: int
    weights: Sequence[Any]


class _Everywhere(_DeclaredInput, total=False):
    autocast: bool
    dtype: DType


class _WithWeights(_Everywhere, Keras2Options, total=False):
    trainable: bool


class SequentialOptions(_Everywhere, total=False):
    activity_regularizer: Identifier


class EmbeddingOptions(SequentialOptions, total=False):
    name: str | None
    trainable: bool


class NamedLayerOptions(_WithWeights, total=False):
    activity_regularizer: Identifier


class RegularizedLayerOptions(_WithWeights, total=False):
    name: str | None


class LayerOptions(NamedLayerOptions, RegularizedLayerOptions):
    pass


class ImageLayerOptions(LayerOptions, total=False):
    bounding_box_format: str | None


class RecurrentOptions(RegularizedLayerOptions, total=False):
    implementation: int
    recompute: Any
    swap_memory: Any
    time_major: bool
    zero_output_for_mask: bool


class DecayingOptimizerOptions(TypedDict, total=False):
    clipnorm: float | None
    clipvalue: float | None
    ema_momentum: float
    ema_overwrite_frequency: int | None
    global_clipnorm: float | None
    gradient_accumulation_steps: int | None
    loss_scale_factor: float | None
    name: str | None
    use_ema: bool


class OptimizerOptions(DecayingOptimizerOptions, total=False):
    weight_decay: float | None


def typed_as(model: Function) -> Callable[[Any], Function]:
    """A decorator that changes nothing, but for which type checkers take `model`'s signature."""
    return lambda function: function


def layer_constructor(
    self: Any,
    *,
    activity_regularizer: Identifier = None,
    trainable: bool = True,
    dtype: DType = None,
    autocast: bool = True,
    name: str | None = None,
    **old: Unpack[Keras2Options],
) -> None:
    """`Layer.__init__` as its callers see it: `spellings` takes Keras 2's names out on the way."""
