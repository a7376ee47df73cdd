"""Arrays that are one batch already. Nothing cuts them, so their lengths may differ."""

from collections.abc import Iterator
from typing import Any

from kerasish.base import nest
from kerasish.base.types import Nest
from kerasish.data.arrays import Arrays
from kerasish.data.batch import pack_x_y_sample_weight


def _lengths(part: Nest) -> list[int]:
    return [len(array) for array in nest.flatten(part) if array is not None]


class WholeBatch(Arrays):
    """In a mean it weighs by the rows of its first target, or else of its first input."""

    def __init__(self, x: Nest, y: Nest, sample_weight: Nest, keep_float64: bool) -> None:
        self.x, self.y, self.sample_weight, self.keep_float64 = x, y, sample_weight, keep_float64
        self.rows = (_lengths(y) or _lengths(x))[0]
        self.has_stray_targets = not set(_lengths((y, sample_weight))) <= set(_lengths(x))

    def marks(self) -> None:
        """It is not divided as it is read."""

    def batches(self, *args: Any, **kwargs: Any) -> Iterator[tuple[Nest, int]]:
        def tensor(array: Any) -> Any:
            return (
                array
                if array is None
                else Arrays(array, None, None, self.keep_float64).as_batch()[0]
            )

        parts = pack_x_y_sample_weight(self.x, self.y, self.sample_weight)
        yield nest.map_leaves(tensor, parts), self.rows


def one_batch(x: Nest, y: Nest, sample_weight: Nest, keep_float64: bool) -> Arrays:
    """A loss checks its targets against the outputs. But it might broadcast a single row."""
    of_inputs, of_others = set(_lengths(x)), set(_lengths((y, sample_weight)))
    is_whole = of_inputs and len(of_inputs | of_others) > 1 and 1 not in of_others - of_inputs
    return (WholeBatch if is_whole else Arrays)(x, y, sample_weight, keep_float64)
