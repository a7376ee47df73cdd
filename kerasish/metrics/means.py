"""Metrics that are a weighted sum or mean of values."""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

from kerasish import losses, ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, nest
from kerasish.base.built_in import is_built_in
from kerasish.base.errors import describe
from kerasish.base.types import Config, DType, Tensor
from kerasish.graph import tags
from kerasish.graph.casting import widened
from kerasish.losses import alignment, left_out, shares
from kerasish.losses.loss import call_users_function, class_for
from kerasish.losses.loss import family as loss_family
from kerasish.losses.resolving import if_foreign
from kerasish.metrics.metric import Metric, family, updates_state
from kerasish.tensors.convert import as_tensor


def weights_and_mask(
    owner: object, values: Tensor, sample_weight: Any, y_pred: Any
) -> Tensor | None:
    """The weight of each of `values`, 0 where masked. None if all weigh 1."""
    mask = alignment.mask_for(values, y_pred)
    if sample_weight is None:
        return None if mask is None else ops.cast(mask, "float64")
    weights = alignment.weights_for(owner, ops.cast(values, "float64"), sample_weight)
    return weights if mask is None else weights * mask


@family.register
class Sum(Metric, built_in=True):
    """The weighted sum of all the values given to `update_state`.

    >>> metric = kerasish.metrics.Sum()
    >>> metric.update_state([1.0, 2.0], sample_weight=[1.0, 3.0])
    >>> float(metric.result())
    7.0
    """

    def __init__(self, name: str | None = None, dtype: DType = None) -> None:
        super().__init__(dtype, name)
        self.total = self._add_total("total")

    def _add(self, values: Tensor, weights: Tensor | None) -> None:
        values = ops.cast(values, "float64")
        if weights is not None:
            values = ops.where(weights != 0, values * weights, 0)
        self.total.assign_add(ops.sum(values))

    @updates_state
    def update_state(self, values: Any, sample_weight: Any = None) -> None:
        values = as_tensor(values)
        self._add(values, weights_and_mask(self, values, sample_weight, None))

    def result(self) -> Tensor:
        return ops.cast(self.total, self.dtype)


@family.register
class Mean(Sum, built_in=True):
    """The weighted mean of all the values given to `update_state`, or 0 before any.

    A custom training step uses one to report the running mean of its loss.

    >>> metric = kerasish.metrics.Mean()
    >>> metric.update_state([1.0, 2.0])
    >>> metric.update_state(6.0)
    >>> float(metric.result())
    3.0
    """

    def __init__(self, name: str | None = None, dtype: DType = None) -> None:
        super().__init__(name, dtype)
        self.count = self._add_total("count")

    def _add(self, values: Tensor, weights: Tensor | None) -> None:
        super()._add(values, weights)
        self.count.assign_add(math.prod(values.shape) if weights is None else ops.sum(weights))

    def _mean(self) -> Tensor:
        count = self.count.storage
        return self.total.storage / kernels.where(count == 0, count + math.inf, count)

    def result(self) -> Tensor:
        return ops.cast(self._mean(), self.dtype)


class FunctionMetric(Mean, built_in=True):
    """A built-in mean of `_function`, which gets the attributes named in `_options`."""

    _function: ClassVar[Callable[..., Tensor]]
    _options: ClassVar[tuple[str, ...]] = ()
    _elementwise: ClassVar[bool] = True  # As in `FunctionLoss`.
    _kerasish_additive = True
    _kerasish_reads: left_out.Reader = "numbers"

    def _values(self, y_true: Any, y_pred: Any) -> Tensor:
        options = {name: getattr(self, name) for name in self._options}
        return _per_sample(type(self)._function, self._elementwise, y_true, y_pred, options)

    @updates_state
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        self._kerasish_measure(y_true, y_pred, sample_weight)

    def _kerasish_measure(
        self, y_true: Any, y_pred: Any, sample_weight: Any, size: float | None = None
    ) -> None:
        """A lone value for the whole batch weighs `size`, or else as much as that has rows."""
        if self._kerasish_reads == "labels":  # Any other value is simply dropped.
            values = left_out.values_despite_gaps(
                self._values, y_true, y_pred, sample_weight, "labels", self.dtype
            )
        else:
            values = self._values(y_true, y_pred)
        weights = weights_and_mask(self, values, sample_weight, y_pred)
        if (sizes := shares.sizes_of(values)) is not None:
            values, sizes = ops.divide_no_nan(values, sizes), ops.cast(sizes, "float64")
            weights = sizes if weights is None else sizes * weights
        elif own := shares.shares_of(values):  # A loss has said what it is a mean over.
            size = own[0].size
        if not values.ndim and (weights is None or size is not None):
            shape = getattr(nest.flatten(y_pred)[0], "shape", ())
            size = (shape[0] if shape else 1) if size is None else size
            weights = as_tensor(size, "float64") * (1 if weights is None else weights)
        if self._kerasish_additive and not values.ndim:
            self._kerasish_additive = False  # It took the batch for the classes of one sample.
        self._add(values, weights)


def _per_sample(
    function: Callable[..., Tensor], elementwise: bool, y_true: Any, y_pred: Any, options: Config
) -> Tensor:
    y_pred = widened(y_pred)
    y_true = as_tensor(alignment.for_each_row(y_true, y_pred))
    if elementwise and alignment.is_by_element(y_true, y_pred):
        y_true = alignment.with_trailing_axis(y_true)
    return function(y_true, y_pred, **options)


def _function_named(name: str) -> Any:
    """A config gives a built-in function by its name, as a loss if it is one."""
    return losses.get(name) if name in loss_family.members else family.get(name)


@family.register
class MeanMetricWrapper(FunctionMetric, built_in=True):
    """The mean over samples of a function's values. `compile` makes one of each function.

    Args:
        fn: A function of `(y_true, y_pred)` that gives a value for each sample, or the name of one.
            It gets tensors without gradients.
        name: The key in the logs. By default the function's name.
        **kwargs: Passed to `fn`.

    >>> def bias(y_true, y_pred):
    ...     return y_pred - y_true
    >>> float(kerasish.metrics.MeanMetricWrapper(bias)([1.0, 1.0], [0.0, 4.0]))
    1.0
    """

    _kerasish_additive, _kerasish_wraps_user_code, _kerasish_reads = False, True, "user"

    def __init__(
        self, fn: Any, name: str | None = None, dtype: DType = None, **kwargs: Any
    ) -> None:
        fn = _function_named(fn) if isinstance(fn, str) else if_foreign(fn)
        if isinstance(fn, type) and issubclass(fn, FunctionMetric):
            fn = fn._function  # In Keras's configs, a function has the name of its class.
        if not callable(fn):
            raise checks.refuse(type(self).__name__, "fn", fn, "a function of (y_true, y_pred)")
        if isinstance(fn, losses.TorchLoss) and (kwargs or fn.reduction == "sum"):
            raise ValueError(
                f"{describe(fn)}: a metric is a mean. Give the loss its options itself, with "
                "reduction='mean'."
            )
        super().__init__(name or getattr(fn, "name", None) or getattr(fn, "__name__", None), dtype)
        self.fn, self._fn_options = fn, kwargs

    def _values(self, y_true: Any, y_pred: Any) -> Tensor:
        built_in = class_for(self.fn)
        if built_in:
            return _per_sample(self.fn, built_in._elementwise, y_true, y_pred, self._fn_options)
        if isinstance(self.fn, losses.Loss) and is_built_in(type(self.fn)):
            return self.fn._kerasish_values(y_true, y_pred)
        y_pred = nest.map_leaves(lambda x: tags.detached(x) if ops.is_tensor(x) else x, y_pred)
        function = functools.partial(self.fn, **self._fn_options) if self._fn_options else self.fn
        return call_users_function(function, y_true, y_pred, self.dtype)


def class_averaging(function: Any) -> type[FunctionMetric] | None:
    """The built-in class that averages `function`."""
    classes = (member for member in family.members.values() if isinstance(member, type))
    return next((cls for cls in classes if vars(cls).get("_function") is function), None)


def get(identifier: Any) -> Any:
    """The metric that a name, a config, a class or the object itself stands for."""
    found = family.get(identifier)
    cls = class_averaging(found) if isinstance(identifier, str) else None
    return cls() if cls else found
