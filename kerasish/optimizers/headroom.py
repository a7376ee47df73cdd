"""The fast way to keep an update finite: prove beforehand that nothing in it can overflow.

A finite float stays finite if what is added to it is less than half the gap below the largest
float. So the proof needs bounds on the gradients and the momentums, but none on the weights.
"""

import math
from collections.abc import Callable, Sequence
from operator import is_
from typing import TypeAlias

from kerasish.backend.selection import kernels
from kerasish.base.types import Tensor
from kerasish.base.value_checks import values_are_readable
from kerasish.optimizers.slots import ACCUMULATOR, AVERAGE, storage_of
from kerasish.tracking import structure
from kerasish.tracking.variable import Variable

# From bounds on the gradients and the momentums, and the rate, it gives one on the new momentums
# and one on every term of the step.
Reach: TypeAlias = Callable[[float, float, float], tuple[float, float]]
Slots: TypeAlias = dict[str, dict[Variable, Variable]]

DTYPES = frozenset({"bfloat16", "float32", "float64"})
_LIMIT = 2.0**100  # That half gap is 2**103 in float32, and more in the other two.
SMALL_SQUARE = 2.0**50  # Below this, a gradient's square is below the limit too.
FINITE_SQUARE = 2.0**64  # In 32 bits, above this it is infinite.
_LEAST_DIVISOR = 2.0**-100  # A smaller epsilon may be rounded to 0.
_ROUNDING = 1.02  # More than one update's roundings can add, even in bfloat16.


def gain(epsilon: float) -> float:
    """The most by which a product can grow in being divided by at least `epsilon`."""
    return math.inf if epsilon < _LEAST_DIVISOR else 1 / min(epsilon, 1.0)


class Headroom:
    """Bounds on one optimizer's slots, carried from update to update without reading them.

    They are measured again if anything else has changed a slot, or once they prove too little.
    """

    def __init__(self) -> None:
        self.momentum = self.total = math.inf  # The second is of the accumulated gradients.
        self.listed_for: tuple = ()
        self.slots: list[Variable] = []
        self.tensors: list[Tensor] = []
        self.stamp: object = None

    def __reduce__(self) -> tuple:
        return Headroom, ()

    def is_about(self, slots: Slots, variables: Sequence[Variable], calls: int) -> bool:
        """Whether the bounds are of these variables' slots, as they are now."""
        if self.listed_for != (listed_for := (structure.version, *variables)):
            self.slots = [kind[v] for kind in slots.values() for v in variables if v in kind]
            self.listed_for = listed_for
        held, stamp, now = self.tensors, self.stamp, [*map(storage_of, self.slots)]
        self.tensors, self.stamp = now, None  # Until `seal`.
        return stamp == (calls, len(now), kernels.write_count(now)) and all(map(is_, held, now))

    def measure(self, slots: Slots, variables: Sequence[Variable]) -> None:
        """Reads the slots. If it cannot, or if one is unsound, the bounds prove nothing."""
        self.momentum = self.total = math.inf
        if not values_are_readable():
            return
        largest = dict.fromkeys(slots, 0.0)
        for name in slots.keys() - {AVERAGE}:
            for tensor in (slots[name][v].storage for v in variables if v in slots[name]):
                low, high = kernels.extremes(tensor) if math.prod(tensor.shape) else (0, 0)
                if not math.isfinite(high - low) or (name.startswith("velocity") and low < 0):
                    return
                largest[name] = max(largest[name], -low, high)
        self.momentum = largest.get("momentum", 0.0)
        self.total = largest.get(ACCUMULATOR, 0.0)

    def take(
        self,
        reach: Reach,
        gradient: float,
        clip: float,
        most: float,
        rate: float,
        steps: int,
        is_due: bool,
    ) -> bool:
        """Whether an update is safe. If it is, the bounds now cover it.

        Args:
            gradient: A bound on this call's gradients.
            clip: What clipping leaves of them at most.
            most: The largest gradient that the formula is safe for.
            steps: The number of calls whose gradients an update averages.
            is_due: Whether this call is the last of those.
        """
        # The 1 covers gradients so small that their squares were lost from the norm.
        total = (self.total + gradient + 1) * _ROUNDING
        given = min(total / steps, clip * _ROUNDING + 1)
        momentum, step = reach(given, self.momentum, abs(rate))
        is_safe = given < most and step < _LIMIT and self.momentum < _LIMIT
        if not is_safe or (steps > 1 and total > _LIMIT):
            return False
        if is_due:  # A gated update may leave the momentums as they are.
            self.momentum, self.total = max(self.momentum, momentum * _ROUNDING), 0.0
        else:
            self.total = total
        return True

    def seal(self, calls: int) -> None:
        """After an update that `take` has allowed."""
        self.stamp = calls, len(self.tensors), kernels.write_count(self.tensors)
