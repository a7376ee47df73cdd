"""Numbers to the bins that they fall in."""

from typing import Any, Self

import numpy as np

from kerasish.base import checks
from kerasish.base.errors import describe
from kerasish.base.types import Config, Tensor
from kerasish.graph.dry_run import is_dry_run
from kerasish.graph.tracing import kept_whole
from kerasish.layers.layer import family
from kerasish.layers.preprocessing import adapting, values
from kerasish.layers.preprocessing.encoding import MODES, Encoder
from kerasish.tensors.convert import as_array

__all__ = ["Discretization"]


class _Sketch:
    """Sorted points that each stand for a number of values, and so give approximate quantiles.

    It thins and interpolates at the places that Keras does, so that the boundaries are Keras's.
    """

    def __init__(self, epsilon: float) -> None:
        self.epsilon = epsilon
        self.points = self.masses = np.zeros(0, "float32")

    def add(self, batch: np.ndarray) -> None:
        stride = max(batch.size / (1 / self.epsilon), 1)
        sample = np.sort(batch.astype("float32"), axis=None)[int(stride - 1) :: int(stride)]
        points = np.concatenate([sample, self.points])
        masses = np.concatenate([np.full(len(sample), stride, "float32"), self.masses])
        order = np.argsort(points)
        self.points, self.masses = points[order], masses[order]
        self.points, self.masses = self.thinned(self.epsilon)

    def thinned(self, share: float) -> tuple[np.ndarray, np.ndarray]:
        """A point for each `share` of the mass, unless there are fewer already."""
        if len(self.points) * share < 1:
            return self.points, self.masses
        below = np.cumsum(self.masses)
        levels, known = np.arange(0, 1, share) + share, below / below[-1]
        masses = np.diff(np.interp(levels, known, below), prepend=0)
        return np.interp(levels, known, self.points).astype("float32"), masses.astype("float32")


@family.register
class Discretization(Encoder, adapting.HasAdaptedState, built_in=True):
    """Gives each number the index of its bin. A bin includes its lower boundary.

    Args:
        bin_boundaries: Where bins meet, in rising order. There is one more bin than boundaries.
        num_bins: Instead of `bin_boundaries`: how many bins `adapt` makes, with an equal share of
            the data in each.
        epsilon: By about what share of the data `adapt` may miss a boundary.
        output_mode: "int" for the indexes, "one_hot" for a vector for each, or "multi_hot" or
            "count" for one vector of the last axis.

    >>> layers.Discretization([18, 65])(np.array([5.0, 18.0, 40.0, 70.0])).tolist()
    [0, 1, 1, 2]
    """

    _id_dtype = "int32"

    def __init__(
        self,
        bin_boundaries: Any = None,
        num_bins: int | None = None,
        epsilon: float = 0.01,
        output_mode: str = "int",
        sparse: bool = False,
        dtype: Any = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_mode, MODES, sparse, dtype=dtype, name=name, **kwargs)
        if (bin_boundaries is None) == (num_bins is None):
            raise checks.refuse(self, "num_bins", num_bins, "either it or bin_boundaries")
        if not checks.number(self, "epsilon", epsilon, most=1):
            raise checks.refuse(self, "epsilon", epsilon, "a number above 0")
        self.num_bins = None if num_bins is None else checks.integer(self, "num_bins", num_bins)
        self.bin_boundaries = None if bin_boundaries is None else self._checked(bin_boundaries)
        self.epsilon = epsilon

    def _checked(self, boundaries: Any) -> list[float]:
        array = values.numbers(self, values.on_host(self, boundaries))
        if array.ndim != 1 or np.isnan(array).any() or (array[1:] < array[:-1]).any():
            raise checks.refuse(self, "bin_boundaries", boundaries, "a list in rising order")
        if self.num_bins and len(array) >= self.num_bins:
            raise checks.refuse(self, "bin_boundaries", boundaries, f"under {self.num_bins}")
        self._check_width_can_be(self.num_bins or len(array) + 1)
        return array.tolist()

    @property
    def _width(self) -> int:
        return self.num_bins or len(self.bin_boundaries or ()) + 1

    def adapt(self, data: Any, steps: int | None = None, *, batch_size: int | None = None) -> None:
        """Learns the boundaries from an array or from batches, over all their values alike."""
        if self.num_bins is None:
            raise ValueError(
                f"{describe(self)} was given bin_boundaries, which adapt would replace. Pass "
                "num_bins instead."
            )
        # With fewer points than bins, some bins could never be reached.
        sketch = _Sketch(min(self.epsilon, 1 / self.num_bins))
        for array in adapting.arrays_in(self, data, batch_size, steps):
            sketch.add(values.finite_numbers(self, array))
        points, _ = sketch.thinned(1 / self.num_bins)
        self.bin_boundaries = points[: self.num_bins][:-1].tolist()

    def _kerasish_adapted(self) -> Config | None:
        return None if self.bin_boundaries is None else {"bin_boundaries": self.bin_boundaries}

    def _kerasish_check_adapted(self, state: Config) -> None:
        self._checked(state["bin_boundaries"])

    def _kerasish_restore_adapted(self, state: Config | None) -> None:
        self.bin_boundaries = state["bin_boundaries"] if state else None

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """An adapted layer's config has both `num_bins` and `bin_boundaries`."""
        if config.get("num_bins") is None or config.get("bin_boundaries") is None:
            return super().from_config(config)
        layer = super().from_config(config | {"bin_boundaries": None})
        layer.bin_boundaries = layer._checked(config["bin_boundaries"])
        return layer

    @kept_whole("discretization")
    def call(self, inputs: Tensor) -> Tensor:
        if self.bin_boundaries is None and not is_dry_run():
            raise ValueError(
                f"{describe(self)} has no boundaries yet. Call adapt(data), or load weights that "
                "kerasish saved."
            )
        array, boundaries = as_array(inputs), np.array(self.bin_boundaries or ())
        if array.dtype.kind == "f":
            values.refuse_any(self, array, np.isnan(array), "a number. Fill missing values first.")
            # At one precision, so that 0.1 is on the boundary 0.1 however each was stored.
            precision = "float64" if self.dtype == array.dtype.name == "float64" else "float32"
            array, boundaries = array.astype(precision), boundaries.astype(precision)
        return self._encode(np.asarray(np.searchsorted(boundaries, array, side="right")))
