"""Sizes that notice when a user's Python would go another way with the whole batch's."""

import operator
from collections.abc import Callable
from typing import Any

from kerasish.base.context import context


class Size(int):
    """Of an axis that may be that of the rows. If it is, the whole batch's is `whole`.

    It is if all processes note the same in `surprises`, since their numbers of rows differ.
    """

    whole: int
    surprises: set[str]

    def __reduce__(self) -> tuple:
        return int, (int(self),)

    __hash__ = int.__hash__


def _noting(name: str) -> Callable[[Size, Any], Any]:
    function = getattr(operator, name)

    def apply(self: Size, other: Any) -> Any:
        if type(other) not in (int, float):
            return getattr(int, f"__{name}__")(self, other)
        own, whole = function(int(self), other), function(self.whole, other)
        fits = own * self.whole == whole * int(self) if name == "floordiv" else own == whole
        if not fits and (context.call is None or context.call.in_user_code):
            self.surprises.add(f"{name} {self.whole} {other}")
        return own

    return apply


for _name in ("eq", "ne", "lt", "le", "gt", "ge", "mod", "floordiv"):
    setattr(Size, f"__{_name}__", _noting(_name))


def size_of(size: int, own_rows: int, all_rows: int, surprises: set[str]) -> int:
    if not size or size % own_rows:
        return size
    noticing = Size(size)
    noticing.whole, noticing.surprises = size // own_rows * all_rows, surprises
    return noticing
