"""`tf.bitwise`."""

from functools import partial
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base.types import Tensor
from kerasish.tensorflow.math import elementwise


def _apply(name: Any, *operands: Tensor) -> Tensor:
    return kernels.special(name, *operands)


invert = elementwise("bitwise", "invert", partial(_apply, "bitwise_not"), 1)
for _name in "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift":
    globals()[_name] = elementwise("bitwise", _name, partial(_apply, _name), 2)
