"""The ints that users' code reads, in one trial, where a size stands in for None.

`n // 5000`, `-n % 128` and `max(n, 1000)` look constant while `n` is small. These ints tell the
trial of each such number that they meet, so that another trial can go beyond it.
"""

import operator
from collections.abc import Callable
from typing import Any

from kerasish.base.context import context


class StandIn(int):
    """An int of which `slope` is the part that grows in proportion to the unknown sizes."""

    slope: float

    def __new__(cls, size: int, slope: float | None = None) -> "StandIn":
        made = super().__new__(cls, size)
        made.slope = size if slope is None else slope
        return made

    def __reduce__(self) -> tuple:
        return int, (int(self),)  # A layer may keep it on an attribute.

    def __neg__(self) -> "StandIn":
        return StandIn(-int(self), self.slope)

    def __abs__(self) -> "StandIn":
        return StandIn(abs(int(self)), self.slope)


def _method(name: str, is_reflected: bool) -> Callable[[StandIn, Any], Any]:
    compute = getattr(operator, name)

    def apply(self: StandIn, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        is_constant = not isinstance(other, StandIn)
        operands = int(self), other if is_constant else int(other)
        result = compute(*operands[:: -1 if is_reflected else 1])
        slope, amount = self.slope, abs(operands[1])
        if is_constant and amount and (run := context.dry_run):
            # A small factor is a large divisor.
            run.note_threshold((1 / amount if name == "mul" else amount) / slope)
        if name == "mul":
            slope *= amount
        elif name == "floordiv" and amount and not is_reflected:
            slope /= amount
        return StandIn(result, slope) if type(result) is int and slope else result

    return apply


for _name in "add", "sub", "mul", "floordiv", "truediv", "mod":
    setattr(StandIn, f"__{_name}__", _method(_name, False))
    setattr(StandIn, f"__r{_name}__", _method(_name, True))
for _name in "lt", "le", "gt", "ge":
    setattr(StandIn, f"__{_name}__", _method(_name, False))
