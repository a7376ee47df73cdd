"""Learning rates that depend on the step."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from kerasish import ops
from kerasish.base import checks, registry
from kerasish.base.configurable import Configurable
from kerasish.base.dtypes import floatx
from kerasish.base.errors import describe
from kerasish.base.types import Config, Tensor
from kerasish.tensors.convert import as_array

__all__ = [
    "CosineDecay", "CosineDecayRestarts", "ExponentialDecay", "InverseTimeDecay",
    "LearningRateSchedule", "PiecewiseConstantDecay", "PolynomialDecay", "deserialize", "serialize",
]  # fmt: skip

_family = registry.Family("learning rate schedule", "keras.optimizers.schedules")
serialize = registry.renaming(registry.serialize, "learning_rate_schedule")
deserialize = _family.deserialize


class LearningRateSchedule(Configurable, built_in=True):
    """A learning rate that depends on the step. Pass one as an optimizer's `learning_rate`.

    Subclasses define `__call__(step)`, which gets the number of batches so far, as a tensor.

    >>> class Halving(kerasish.optimizers.schedules.LearningRateSchedule):
    ...     def __call__(self, step):
    ...         return 0.5 ** ops.cast(step + 1, "float32")
    >>> float(kerasish.optimizers.SGD(Halving()).learning_rate)
    0.5
    """

    def __call__(self, step: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(step).")


class HostSchedule(LearningRateSchedule, built_in=True):
    """A built-in schedule. It computes in NumPy, so an optimizer reads it without a tensor.

    Args:
        initial_learning_rate: The rate at step 0. A step is one batch.
        name: A label that is kept in the config.
    """

    def rate_at(self, step: Any) -> Any:
        """For a number, or for each in an array."""
        raise NotImplementedError(f"{type(self).__name__} must define rate_at(step).")

    def __call__(self, step: Any) -> Tensor:
        rate = self.rate_at(as_array(step).astype("float64"))
        return ops.convert_to_tensor(np.asarray(rate), floatx())

    def _number(self, name: str, value: Any, positive: bool = False) -> Any:
        """A Python number of at least 0. An int stays one."""
        value = as_array(value).item() if getattr(value, "shape", None) == () else value
        if not checks.number(self, name, value) and positive:
            raise checks.refuse(self, name, value, "a positive number")
        return value


class _PeriodicDecay(HostSchedule, built_in=True):
    """A rate that falls by some rule over each `decay_steps`.

    Args:
        decay_steps: The number of steps in one period.
        staircase: Whether the rate changes only at the end of each period, and not at every step.
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        decay_rate: float,
        staircase: bool = False,
        name: str | None = None,
    ) -> None:
        self.name, self.staircase = name or type(self).__name__, staircase
        self.initial_learning_rate = self._number("initial_learning_rate", initial_learning_rate)
        self.decay_steps = self._number("decay_steps", decay_steps, positive=True)
        self.decay_rate = self._number("decay_rate", decay_rate)

    def _periods(self, step: Any) -> Any:
        return step // self.decay_steps if self.staircase else step / self.decay_steps


@_family.register
class ExponentialDecay(_PeriodicDecay, built_in=True):
    """`initial_learning_rate * decay_rate ** (step / decay_steps)`.

    Args:
        decay_rate: The factor by which the rate changes over each period.

    >>> schedule = kerasish.optimizers.schedules.ExponentialDecay(1.0, 100, 0.5, staircase=True)
    >>> [float(schedule(step)) for step in (0, 99, 100, 200)]
    [1.0, 1.0, 0.5, 0.25]
    """

    def rate_at(self, step: Any) -> Any:
        return self.initial_learning_rate * self.decay_rate ** self._periods(step)


@_family.register
class InverseTimeDecay(_PeriodicDecay, built_in=True):
    """`initial_learning_rate / (1 + decay_rate * step / decay_steps)`.

    Args:
        decay_rate: What each period adds to the divisor.

    >>> schedule = kerasish.optimizers.schedules.InverseTimeDecay(1.0, 100, 1.0)
    >>> [float(schedule(step)) for step in (0, 100, 300)]
    [1.0, 0.5, 0.25]
    """

    def rate_at(self, step: Any) -> Any:
        return self.initial_learning_rate / (1 + self.decay_rate * self._periods(step))


@_family.register
class PiecewiseConstantDecay(HostSchedule, built_in=True):
    """`values[i]` up to and including step `boundaries[i]`, and the last value from then on.

    Args:
        boundaries: The last step of each stretch, in rising order. A step is one batch.
        values: The rate in each stretch. There is one more than there are boundaries.

    >>> schedule = kerasish.optimizers.schedules.PiecewiseConstantDecay([10, 20], [1.0, 0.5, 0.25])
    >>> [float(schedule(step)) for step in (10, 11, 21)]
    [1.0, 0.5, 0.25]
    """

    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], name: str = "PiecewiseConstant"
    ) -> None:
        self.name = name
        self.boundaries = [self._number("boundaries", boundary) for boundary in boundaries]
        self.values = [self._number("values", value) for value in values]
        if any(a > b for a, b in itertools.pairwise(self.boundaries)):
            raise checks.refuse(self, "boundaries", boundaries, "steps in rising order")
        if len(self.values) != len(self.boundaries) + 1:
            expected = f"{len(self.boundaries) + 1} values: one more than there are boundaries"
            raise checks.refuse(self, "values", values, expected)

    def rate_at(self, step: Any) -> Any:
        return np.asarray(self.values)[np.searchsorted(self.boundaries, step)]


@_family.register
class PolynomialDecay(HostSchedule, built_in=True):
    """Goes from the initial rate to `end_learning_rate` in `decay_steps`.

    Args:
        decay_steps: The number of steps that the fall takes.
        end_learning_rate: The rate that it ends at.
        power: 1 is a straight line, and more falls faster at first.
        cycle: Instead of staying at the end, go on to the next multiple of `decay_steps`.

    >>> schedule = kerasish.optimizers.schedules.PolynomialDecay(1.0, 100, end_learning_rate=0.5)
    >>> [float(schedule(step)) for step in (0, 50, 100, 200)]
    [1.0, 0.75, 0.5, 0.5]
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        end_learning_rate: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        name: str = "PolynomialDecay",
    ) -> None:
        self.name, self.cycle = name, cycle
        self.initial_learning_rate = self._number("initial_learning_rate", initial_learning_rate)
        self.decay_steps = self._number("decay_steps", decay_steps, positive=True)
        self.end_learning_rate = self._number("end_learning_rate", end_learning_rate)
        self.power = self._number("power", power)

    def rate_at(self, step: Any) -> Any:
        periods = step / self.decay_steps
        done = periods / np.maximum(np.ceil(periods), 1) if self.cycle else np.minimum(periods, 1)
        drop = self.initial_learning_rate - self.end_learning_rate
        return self.end_learning_rate + drop * (1 - done) ** self.power


def _half_wave(done: Any) -> Any:
    """Falls from 1 to 0 as `done` goes from 0 to 1."""
    return (1 + np.cos(np.pi * done)) / 2


@_family.register
class CosineDecay(HostSchedule, built_in=True):
    """Falls along half a cosine and then stays, after an optional warm-up.

    Args:
        decay_steps: The number of steps that the fall takes, after the warm-up.
        alpha: The last rate, as a share of the one that the fall began with.
        warmup_target: If given, the rate first goes there in a straight line, and falls from there.
        warmup_steps: The number of steps that the warm-up takes. It needs a `warmup_target`.

    >>> warmup = {"warmup_target": 1.0, "warmup_steps": 10}
    >>> schedule = kerasish.optimizers.schedules.CosineDecay(0.0, 100, **warmup)
    >>> [float(schedule(step)) for step in (0, 5, 10, 60, 110)]
    [0.0, 0.5, 1.0, 0.5, 0.0]
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        alpha: float = 0.0,
        name: str = "CosineDecay",
        warmup_target: float | None = None,
        warmup_steps: int = 0,
    ) -> None:
        self.name = name
        self.initial_learning_rate = self._number("initial_learning_rate", initial_learning_rate)
        self.decay_steps = self._number("decay_steps", decay_steps, positive=True)
        self.alpha = self._number("alpha", alpha)
        self.warmup_steps = self._number("warmup_steps", warmup_steps)
        self.warmup_target = (
            None if warmup_target is None else self._number("warmup_target", warmup_target)
        )
        if warmup_steps and warmup_target is None:
            raise ValueError(
                f"{describe(self)}: warmup_steps would do nothing without a warmup_target. Pass "
                "the rate to warm up to, or leave warmup_steps out."
            )

    @classmethod
    def from_config(cls, config: Config) -> Self:
        # What was saved with warmup_steps alone has run without a warm-up.
        is_idle = config.get("warmup_target") is None and "warmup_steps" in config
        return super().from_config(config | {"warmup_steps": 0} if is_idle else config)

    def rate_at(self, step: Any) -> Any:
        first = self.initial_learning_rate
        warms_up = self.warmup_target is not None
        peak, warmup = (self.warmup_target, self.warmup_steps) if warms_up else (first, 0)
        done = np.minimum((step - warmup) / self.decay_steps, 1)
        falling = peak * (self.alpha + (1 - self.alpha) * _half_wave(done))
        return np.where(step < warmup, first + (peak - first) * step / (warmup or 1), falling)


@_family.register
class CosineDecayRestarts(HostSchedule, built_in=True):
    """Falls along half a cosine to `alpha` times the initial rate, again and again.

    Args:
        first_decay_steps: The number of steps that the first fall takes.
        t_mul: Each fall takes this many times the steps of the one before.
        m_mul: Each fall is this many times as high as the one before.
        alpha: The lowest rate, as a share of `initial_learning_rate`.

    >>> schedule = kerasish.optimizers.schedules.CosineDecayRestarts(1.0, 10, m_mul=0.5)
    >>> [float(schedule(step)) for step in (0, 5, 10, 20)]
    [1.0, 0.5, 0.5, 0.25]
    """

    def __init__(
        self,
        initial_learning_rate: float,
        first_decay_steps: int,
        t_mul: float = 2.0,
        m_mul: float = 1.0,
        alpha: float = 0.0,
        name: str = "SGDRDecay",
    ) -> None:
        self.name = name
        self.initial_learning_rate = self._number("initial_learning_rate", initial_learning_rate)
        self.first_decay_steps = self._number("first_decay_steps", first_decay_steps, positive=True)
        self.t_mul = self._number("t_mul", t_mul, positive=True)
        self.m_mul, self.alpha = self._number("m_mul", m_mul), self._number("alpha", alpha)

    def rate_at(self, step: Any) -> Any:
        periods, growth = step / self.first_decay_steps, self.t_mul
        if growth == 1:
            restarts, done = np.divmod(periods, 1)
        else:
            # The lengths are a geometric series. The nudge keeps rounding from delaying a restart.
            restarts = np.floor(np.log1p(periods * (growth - 1)) / math.log(growth) + 1e-12)
            length = growth**restarts
            done = (periods - (length - 1) / (growth - 1)) / length
        height = self.m_mul**restarts * _half_wave(done)
        return self.initial_learning_rate * (self.alpha + (1 - self.alpha) * height)
