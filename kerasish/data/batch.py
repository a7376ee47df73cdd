"""The structure of a batch: `x`, `(x, y)` or `(x, y, sample_weight)`."""

from kerasish.base.types import Nest


def unpack_x_y_sample_weight(data: Nest) -> tuple[Nest, Nest, Nest]:
    """The three parts of what a step gets, with None for those that are absent."""
    if not isinstance(data, list | tuple):
        return data, None, None
    if not 1 <= len(data) <= 3:
        raise ValueError(
            f"Got a batch of {len(data)} parts, expected x, (x, y) or (x, y, sample_weight)."
        )
    return (*data, None, None)[:3]  # type: ignore[return-value]


def pack_x_y_sample_weight(x: Nest, y: Nest = None, sample_weight: Nest = None) -> Nest:
    """The inverse of `unpack_x_y_sample_weight`."""
    if sample_weight is not None:
        return x, y, sample_weight
    if y is not None:
        return x, y
    return (x,) if isinstance(x, list | tuple) else x
