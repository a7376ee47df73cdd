"""Python's operators for variables and symbolic tensors."""

from collections.abc import Callable, Iterator
from typing import Any

from kerasish.base import tracebacks
from kerasish.base.registry import namespace
from kerasish.base.shapes import Shaped


def _forward(name: str) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        try:
            return getattr(namespace("ops"), name)(*operands)
        except Exception as error:
            tracebacks.filter_error(error)
            raise

    return apply


def _reflected(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: getattr(namespace("ops"), name)(other, self)


class Operand(Shaped):
    """Forwards each operator to the function of `kerasish.ops` that does it."""

    shape: tuple
    __array_priority__ = 100  # So that `array * operand` comes here too.

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("mod"), _reflected("mod")
    __pow__, __rpow__ = _forward("power"), _reflected("power")
    __matmul__, __rmatmul__ = _forward("matmul"), _reflected("matmul")
    __and__, __rand__ = _forward("logical_and"), _reflected("logical_and")
    __or__, __ror__ = _forward("logical_or"), _reflected("logical_or")
    __xor__, __rxor__ = _forward("logical_xor"), _reflected("logical_xor")
    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")
    __neg__, __abs__, __invert__ = _forward("negative"), _forward("abs"), _forward("logical_not")
    __getitem__ = _forward("get_item")
    __hash__ = object.__hash__

    def __pos__(self) -> Any:
        return self

    def __eq__(self, other: object) -> Any:
        # Identity between two of a kind, so that `v in model.weights` works.
        if other is None or isinstance(other, Operand | str):
            return self is other
        return namespace("ops").equal(self, other)

    def __ne__(self, other: object) -> Any:
        equal = self == other
        return not equal if isinstance(equal, bool) else namespace("ops").logical_not(equal)

    def __iter__(self) -> Iterator[Any]:
        if not self.shape or self.shape[0] is None:
            raise TypeError(f"Cannot iterate over {self!r}: its first axis has no fixed size.")
        return (self[i] for i in range(self.shape[0]))

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)
