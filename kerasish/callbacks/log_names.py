"""Figures that Keras has logged under two names over the years. Scripts ask for either."""

from typing import Any

from kerasish.base.types import Logs

_TWINS = {
    "acc": "accuracy", "lr": "learning_rate", "mae": "mean_absolute_error",
    "mape": "mean_absolute_percentage_error", "mse": "mean_squared_error",
    "msle": "mean_squared_logarithmic_error",
}  # fmt: skip
_TWINS |= {long: short for short, long in _TWINS.items()}


def with_twins(logs: Logs) -> Logs:
    """`logs`, with each such figure under its other name too."""
    return {
        name.removesuffix(ending) + twin: value
        for name, value in logs.items()
        for ending, twin in _TWINS.items()
        if f"_{name}".endswith(f"_{ending}")
    } | logs


class Curves(dict):
    """A dict in which a missing name gives its twin's value. Copies and pickles are plain."""

    def __missing__(self, name: str) -> Any:
        return with_twins(dict(self))[name]

    def __reduce__(self) -> tuple:
        return dict, (dict(self),)
