"""Learning rates that depend on the step."""

from typing import Any

from kerasish.base import registry
from kerasish.base.configurable import Configurable

_family = registry.Family("learning rate schedule", "keras.optimizers.schedules")
serialize, deserialize = registry.serialize, _family.deserialize


class LearningRateSchedule(Configurable):
    """Subclasses define `__call__(step)`, which gets the number of updates so far."""

    def __call__(self, step: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(step).")
