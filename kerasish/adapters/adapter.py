"""What takes the place of a kernel."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import nest
from kerasish.base.errors import describe
from kerasish.base.types import DType, Tensor
from kerasish.tracking.operand import Operand

Letters = tuple[str, str, str]  # For the axes of an input, a kernel and their product.


def einsum(letters: Letters, x: Any, kernel: Any) -> Tensor:
    return ops.einsum("{},{}->{}".format(*letters), x, ops.cast(kernel, ops.dtype(x)))


def aligned(x: Tensor, axes: Sequence[Any], target: Sequence[Any]) -> Tensor:
    """`x` with the axes `target` in place of `axes`. Those that are in only one have size 1."""
    kept = [axis for axis in axes if axis in [*target]]
    x = x[tuple(slice(None) if axis in kept else 0 for axis in axes)]
    x = ops.transpose(x, [kept.index(axis) for axis in target if axis in kept])
    return x[tuple(slice(None) if axis in kept else None for axis in target)]


class Adapter(Operand):
    """Reads like a variable, but is computed from variables that its layer holds.

    Whatever reads `layer.kernel` thus gets the adapted values, and need not know of adapters.
    """

    layer: Any
    name: str
    trainable = False  # What trains is its variables.

    def __kerasish_tensor__(self) -> Tensor:
        raise NotImplementedError

    def rows(self, ids: Tensor) -> Tensor:
        """Of a table, without computing the other rows."""
        raise NotImplementedError

    def product(self, x: Tensor, letters: Letters) -> Tensor:
        raise NotImplementedError

    @property
    def value(self) -> Tensor:
        return ops.convert_to_tensor(self.__kerasish_tensor__())

    @property
    def dtype(self) -> str:
        return self.layer.dtype

    def __array__(self, dtype: DType = None, copy: bool | None = None) -> np.ndarray:
        return np.array(kernels.to_numpy(self.__kerasish_tensor__()), dtype)

    def numpy(self) -> np.ndarray:
        return self.__array__()

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        args, kwargs = nest.map_leaves(
            lambda x: x.value if isinstance(x, Adapter) else x, (args, kwargs or {})
        )
        return func(*args, **kwargs)

    def assign(self, *args: Any) -> NoReturn:
        raise TypeError(
            f"{describe(self.layer)}: its {self.name} is computed from other variables, so it "
            "cannot be changed. Change it before enable_lora or quantize, or use set_weights."
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("trainable", "regularizer", "constraint"):
            self.assign()
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} of {describe(self.layer)}, shape={self.shape}>"
