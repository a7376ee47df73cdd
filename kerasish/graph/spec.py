"""A tensor's shape and dtype, without its values."""

from dataclasses import dataclass, field

from kerasish.base import checks, dtypes
from kerasish.base.shapes import TensorShape
from kerasish.base.types import DType, Shape


@dataclass(unsafe_hash=True, repr=False)
class TensorSpec:
    """Describes an argument of a traced function, or an element of a dataset.

    Args:
        shape: A size for each axis. None leaves that size free.
        dtype: By default `floatx()`. It may be "string".
        name: For listings. It does not count in comparisons.

    >>> kerasish.TensorSpec((None, 16))
    TensorSpec((None, 16), 'float32')
    """

    shape: tuple[int | None, ...]
    dtype: str
    name: str | None = field(compare=False)

    def __init__(self, shape: Shape, dtype: DType = None, name: str | None = None) -> None:
        if not isinstance(shape, list | tuple) or not all(
            size is None or (checks.is_int(size) and size >= 0) for size in shape
        ):
            expected = "a size or None for each axis, such as (None, 16), or () for a scalar"
            raise checks.refuse("TensorSpec", "shape", shape, expected)
        self.shape = TensorShape(None if size is None else int(size) for size in shape)
        self.dtype, self.name = dtypes.standardize_dtype(dtype), name

    def __repr__(self) -> str:
        name = f", name={self.name!r}" if self.name else ""
        return f"TensorSpec({self.shape}, {self.dtype!r}{name})"
