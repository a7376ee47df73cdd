"""The base of callbacks that follow one logged figure."""

import math
import re

import numpy as np

from kerasish.base import checks
from kerasish.base.naming import suggest
from kerasish.base.types import Logs
from kerasish.callbacks.callback import Callback
from kerasish.callbacks.log_names import with_twins

# Parts of names, for `mode="auto"`. The first kind wins, as in "dice_loss".
_FALLING = r"loss|error|entropy|mse|mae|mape|msle|hinge|divergence|false_"
_RISING = (
    r"acc|auc|precision|recall|f1|fbeta|fmeasure|io_?u|r2|true_|sensitivity|specificity|"
    r"correlation|similarity|dice"
)


def mode_for(monitor: str, mode: str) -> str:
    """In place of "auto", what the name tells, if it does."""
    told = (
        x for parts, x in ((_FALLING, "min"), (_RISING, "max")) if re.search(parts, monitor.lower())
    )
    return next(told, mode) if mode == "auto" else mode


class MonitorCallback(Callback, built_in=True):
    """Knows which way is better for `monitor`, and the best value so far.

    Args:
        monitor: The key of the logs to follow, such as "val_accuracy". One that is never logged is
            an error.
        mode: Which way is better: "min", "max", or "auto" to tell by the name. A name that does not
            tell is an error.
        min_delta: How much better a value must be to count.
    """

    def __init__(
        self, monitor: str, mode: str, min_delta: float = 0.0, best: float | None = None
    ) -> None:
        if not isinstance(monitor, str):
            raise checks.refuse(self, "monitor", monitor, "one name, such as 'val_loss'")
        self.monitor, self.best = monitor, best
        self.mode = checks.choice(self, "mode", mode, ("auto", "min", "max"))
        self.min_delta = abs(checks.number(self, "min_delta", min_delta, least=-math.inf))

    def _sign(self) -> int:
        """1 if higher is better, else -1."""
        if (mode := mode_for(self.monitor, self.mode)) != "auto":
            return 1 if mode == "max" else -1
        fix = f"The name {self.monitor!r} does not say whether higher is better."
        raise checks.refuse(self, "mode", "auto", "'min' or 'max'", fix)

    def _is_improvement(self, value: float, other: float | None) -> bool:
        sign = self._sign()
        if other is None:
            return not math.isnan(value)
        return sign * (value - other) > self.min_delta

    def get_monitor_value(self, logs: Logs | None) -> float | None:
        """The monitored value, or None after an epoch that had no validation."""
        logs = logs or {}
        if self.monitor in (known := with_twins(logs)):
            if (size := np.size(known[self.monitor])) != 1:
                fix = "Average them, as in F1Score(average='macro')."
                raise checks.refuse(self, "monitor", self.monitor, f"one number, not {size}", fix)
            return float(np.ravel(known[self.monitor])[0])
        has_validated = any(name.startswith("val_") for name in logs)
        advice = suggest(self.monitor, logs)
        if self.monitor.startswith("val_") and not has_validated:
            if self._kerasish_run_validates:
                return None
            advice = (
                "Give fit validation_data or validation_split, and a validation_freq that its "
                "epochs reach, or monitor a training figure."
            )
        raise ValueError(
            f"{type(self).__name__}: monitor={self.monitor!r} is not logged. "
            f"The logs have {list(logs)}. {advice}"
        )
