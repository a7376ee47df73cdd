"""Positions as rotations of pairs of features."""

import math
from typing import Any, Unpack

import numpy as np

from kerasish import ops
from kerasish.base import checks, dtypes
from kerasish.base.errors import describe
from kerasish.base.options import LayerOptions
from kerasish.base.types import Shape, Tensor
from kerasish.layers.layer import Layer, family
from kerasish.ops.attention import broadcasts
from kerasish.tensors import originals
from kerasish.tensors.convert import as_tensor


@family.register
class RotaryEmbedding(Layer, built_in=True):
    """Turns features `i` and `i + features / 2` together, by an angle that grows with the step.

    The dot product of two steps then depends on how far apart they are, and not on where.
    Call it as `layer(inputs, start_index=0, positions=None)`. `positions`, of `(steps,)` or
    `(batch, steps)`, replaces the count from `start_index`.

    It has KerasHub's arguments, and gives the numbers of Llama in `transformers`. As in KerasHub,
    "dynamic" is a fixed factor that does not follow the length.

    Args:
        max_wavelength: The base of the wavelengths, which is `rope_theta` in `transformers`.
        scaling_factor: By how much the positions are stretched, for a longer context.
        rope_type: "linear" slows all pairs by that factor, and "dynamic" by the factor to the power
            `features / (features - 2)`. "yarn" slows only the slow pairs.
        beta_fast: For "yarn": pairs that turn more often in the original context stay as they are.
        beta_slow: For "yarn": pairs that turn less often are slowed in full.
        original_max_position_embeddings: For "yarn": the length of that context.
        truncate: For "yarn": whether those two bounds are rounded to whole pairs.
        sequence_axis: Where the steps are.
        feature_axis: Where the features are. Their number must be even.
        denominator_dim: Replaces the number of features in the exponent of the wavelengths.

    >>> x = np.array([[[1.0, 0.0], [1.0, 0.0]]])
    >>> print(ops.convert_to_numpy(layers.RotaryEmbedding()(x))[0])  # By 0, then by 1 radian.
    [[1.     0.    ]
     [0.5403 0.8415]]
    """

    supports_masking = True
    _kerasish_passes_ids = True  # 16 bits would round positions that come as floats.

    def __init__(
        self,
        max_wavelength: float = 10000,
        scaling_factor: float = 1.0,
        rope_type: str = "linear",
        beta_fast: float = 32.0,
        beta_slow: float = 1.0,
        original_max_position_embeddings: int = 4096,
        truncate: bool = True,
        sequence_axis: int = 1,
        feature_axis: int = -1,
        denominator_dim: int | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.max_wavelength = checks.positive(self, "max_wavelength", max_wavelength)
        self.scaling_factor = checks.positive(self, "scaling_factor", scaling_factor)
        self.rope_type = checks.choice(self, "rope_type", rope_type, ("linear", "dynamic", "yarn"))
        self.beta_fast = checks.positive(self, "beta_fast", beta_fast)
        self.beta_slow = checks.positive(self, "beta_slow", beta_slow)
        self.original_max_position_embeddings = checks.integer(
            self, "original_max_position_embeddings", original_max_position_embeddings
        )
        self.truncate = truncate
        self.sequence_axis = checks.integer(self, "sequence_axis", sequence_axis, None)
        self.feature_axis = checks.integer(self, "feature_axis", feature_axis, None)
        if denominator_dim is not None:
            denominator_dim = checks.integer(self, "denominator_dim", denominator_dim)
            if self.rope_type == "yarn":
                raise checks.refuse(self, "denominator_dim", denominator_dim, "None, with 'yarn'")
        self.denominator_dim = denominator_dim

    def _axes(self, shape: Shape) -> tuple[int, int]:
        rank, axes = len(shape), (self.sequence_axis, self.feature_axis)
        steps, features = (axis + rank if axis < 0 else axis for axis in axes)
        if not (0 < steps < rank and 0 < features < rank and steps != features):
            raise ValueError(
                f"{describe(self)}: got shape {tuple(shape)}, expected a batch axis, then steps on "
                f"axis {axes[0]} and features on axis {axes[1]}. For one step pass x[:, None]."
            )
        if shape[features] is None or shape[features] % 2:
            raise ValueError(
                f"{describe(self)}: got shape {tuple(shape)}, expected an even number of features "
                f"on axis {axes[1]}, since they turn in pairs."
            )
        return steps, features

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        self._axes(input_shape)
        return input_shape

    def _speeds(self, width: int) -> np.ndarray:
        """Each pair's angle for one step."""
        pairs, factor = np.arange(width // 2), self.scaling_factor
        speeds = self.max_wavelength ** (-2 * pairs / (self.denominator_dim or width))
        if self.rope_type != "yarn":
            return speeds / factor ** (
                width / max(width - 2, 1) if self.rope_type == "dynamic" else 1
            )
        # The pairs that make so many turns over the original context.
        turns = np.array([self.beta_fast, self.beta_slow])
        lengths = self.original_max_position_embeddings / (2 * math.pi * turns)
        first, last = width / 2 * np.log(lengths) / math.log(self.max_wavelength)
        if self.truncate:
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, width - 1)
        slowed = np.clip((pairs - first) / max(last - first, 0.001), 0, 1)
        return speeds * (1 - slowed + slowed / factor)

    def _positions(self, rows: int, steps: int, start: Any, given: Any, dtype: str) -> Tensor:
        if given is None:
            if (start := as_tensor(originals.exact(start), dtype)).ndim:
                fix = "For a start in each row, pass positions."
                raise checks.refuse(self, "start_index", start, "one number", fix)
            return (ops.cast(ops.arange(steps), dtype) + start)[None]
        given = as_tensor(originals.exact(given), dtype)
        if not (given.ndim and given.shape[-1] == steps and broadcasts(given.shape, (rows, steps))):
            raise ValueError(
                f"{describe(self)}: got positions of shape {tuple(given.shape)}, expected "
                f"({steps},) or ({rows}, {steps})."
            )
        return given if given.ndim == 2 else given[None]

    def call(self, inputs: Tensor, start_index: Any = 0, positions: Any = None) -> Tensor:
        axes = self._axes(inputs.shape)
        x = ops.moveaxis(ops.cast(inputs, self.compute_dtype), axes, (1, -1))
        wide = dtypes.at_least_32(self.compute_dtype)
        places = self._positions(x.shape[0], x.shape[1], start_index, positions, wide)
        angles = places[(..., *[None] * (x.ndim - 2))] * as_tensor(self._speeds(x.shape[-1]), wide)
        gain = 1 + 0.1 * math.log(self.scaling_factor) if self.rope_type == "yarn" else 1.0
        cos, sin = (ops.cast(f(angles) * gain, self.compute_dtype) for f in (ops.cos, ops.sin))
        first, second = ops.split(x, 2, axis=-1)
        turned = ops.concatenate([first * cos - second * sin, second * cos + first * sin], -1)
        return ops.moveaxis(turned, (1, -1), axes)
