"""Makes a `Metric` of whatever `compile` takes as one."""

from typing import Any

from kerasish.losses import foreign
from kerasish.losses.loss import Loss
from kerasish.losses.resolving import if_foreign
from kerasish.metrics.means import MeanMetricWrapper, class_averaging
from kerasish.metrics.metric import Metric, family
from kerasish.metrics.torch_metric import if_of_torchmetrics


def metric_if_foreign(given: Any) -> Any:
    """Ours, for a metric or a loss of another library. Anything else passes through."""
    given = if_of_torchmetrics(foreign.from_keras(given, family, "Metric"))
    return given if isinstance(given, Metric | Loss) else if_foreign(given)


def as_metric(identifier: Any) -> Metric:
    """A string is also its name."""
    metric = metric_if_foreign(family.get(identifier))
    if not isinstance(metric, Metric):
        if not callable(metric):
            raise ValueError(
                f"Got {identifier!r} as a metric, expected a name, a Metric or a function."
            )
        cls = class_averaging(metric)
        metric = cls(name=metric.__name__) if cls else MeanMetricWrapper(metric)
    if isinstance(identifier, str):
        metric.name = identifier
    return metric
