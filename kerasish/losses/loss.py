"""The base class: weighting, masking and reduction."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from kerasish import ops
from kerasish.backend.fused import SlopedLoss
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, fast_paths, naming, nest, policies, registry, tracebacks
from kerasish.base.built_in import is_built_in
from kerasish.base.configurable import Configurable
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.signatures import replace_method
from kerasish.base.types import DType, Nest, Tensor
from kerasish.graph import casting, tags
from kerasish.graph.boundary import as_user_code, at_boundary, call_user_code, plain
from kerasish.graph.symbol import shapes_of
from kerasish.losses import alignment, left_out, shares
from kerasish.tensors import batch
from kerasish.tensors.convert import as_tensor, cast_if_exact

family = registry.Family("loss", "keras.losses")
get, serialize = family.get, registry.renaming(registry.serialize, "loss")
deserialize = registry.renaming(family.deserialize, "name")

_MEANS = ("sum_over_batch_size", "mean")
_REDUCTIONS = (*_MEANS, "mean_with_sample_weight", "sum", "none", None)


class Reduction:
    """Keras 2's names for the values of `reduction`.

    >>> kerasish.losses.MeanSquaredError(kerasish.losses.Reduction.SUM).reduction
    'sum'
    """

    AUTO, NONE, SUM, SUM_OVER_BATCH_SIZE = "auto", "none", "sum", "sum_over_batch_size"


def call_users_function(
    function: Callable[..., Any], y_true: Nest, y_pred: Nest, dtype: str
) -> Any:
    """Calls a user's loss or metric as Keras does: with float targets, loosely aligned."""

    def convert(x: Any) -> Any:
        if x is None:
            return None
        x = as_tensor(x, "float64" if dtype == "float64" and type(x) is np.ndarray else None)
        is_float = kernels.dtype(x) in dtypes.FLOATS
        return casting.cast(x, dtype) if is_float else cast_if_exact(x, dtype)

    y_true, y_pred = (nest.map_leaves(convert, y, left_out.is_numbers) for y in (y_true, y_pred))
    if kernels.is_tensor(y_true) and kernels.is_tensor(y_pred):
        y_true, y_pred = alignment.loosely(y_true, y_pred)
    try:
        result = call_user_code(function, y_true, y_pred)
    except Exception as error:
        true, predicted = shapes_of((y_true, y_pred))
        tracebacks.add_note(error, f"The shapes were {true} for y_true, {predicted} for y_pred.")
        raise
    if result is None:
        raise ValueError(
            f"{getattr(function, '__qualname__', function)} returned None. Return a tensor."
        )
    return plain(as_tensor(result))


def reduced(owner: object, values: Tensor, sizes: Tensor | None, divides: bool = True) -> Tensor:
    """The sum of `values` over the whole batch, divided by that of `sizes` or by their number."""
    total = ops.sum(values)
    size = math.prod(values.shape) if sizes is None else ops.sum(sizes)
    if (part := batch.part_kept_apart()) is not None:
        if sizes is not None or not divides:
            total = total / part
        if sizes is not None and divides:
            whole = batch.sum_over_batch(describe(owner), as_tensor(size, "float64"))
            size = ops.cast(whole, kernels.dtype(total))
    elif batch.is_divided():
        sums = kernels.stack([as_tensor(x, "float64") for x in (total, size)])
        total, size = ops.cast(batch.sum_over_batch(describe(owner), sums), kernels.dtype(total))
    if not divides:
        return total
    if not kernels.is_tensor(size):
        return ops.divide(total, max(size, 1))
    mean = ops.divide_no_nan(total, size)
    return mean if sizes is None else shares.as_mean_over(size, mean)


class Loss(Configurable, built_in=True):
    """Measures how far outputs are from their targets, as the number that training lowers.

    A subclass defines `call(y_true, y_pred)`. Calling the loss, as
    `loss(y_true, y_pred, sample_weight=None)`, then weighs those values, leaves out the masked
    ones, and reduces the rest.

    Args:
        name: For messages and configs.
        reduction: "sum_over_batch_size" or "mean" divides the weighted sum by the number of values,
            and "mean_with_sample_weight" by the sum of the weights. "sum" and None do not divide,
            and None does not sum.
        dtype: Of the result, and of the arguments that `call` gets.

    >>> class WorstError(kerasish.Loss):
    ...     def call(self, y_true, y_pred):
    ...         return ops.max(ops.abs(y_pred - y_true), axis=-1)
    >>> float(WorstError()(np.zeros((2, 2)), [[1.0, 2.0], [4.0, 3.0]]))
    3.0
    """

    _kerasish_slope: ClassVar[SlopedLoss | None] = None  # For `_kerasish_operands`.
    _kerasish_regresses = False  # Whether its targets are quantities, and not classes.
    _kerasish_is_binary = False  # Whether each output is a yes or a no of its own.
    # What the compiled metrics need to know of a loss whose targets are class indices.
    _kerasish_takes_labels = False
    _kerasish_ignored_label: int | None = None
    _kerasish_class_axis = -1

    def __init__(
        self,
        name: str | None = None,
        reduction: str | None = "sum_over_batch_size",
        dtype: DType = None,
    ) -> None:
        self.name = name or naming.snake_case(type(self).__name__)
        reduction = "sum_over_batch_size" if reduction == "auto" else reduction
        self.reduction = checks.choice(self, "reduction", reduction, _REDUCTIONS)
        self.dtype = policies.full_dtype(dtype)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__call__" in vars(cls):
            replace_method(cls, "__call__", as_user_code)

    def _kerasish_constructed(self) -> None:
        # A subclass may skip `super().__init__()`.
        vars(self).setdefault("name", naming.snake_case(type(self).__name__))
        vars(self).setdefault("reduction", "sum_over_batch_size")
        vars(self).setdefault("dtype", policies.full_dtype())

    def call(self, y_true: Nest, y_pred: Nest) -> Tensor:
        """The loss of each sample, before weights and reduction. A subclass defines it."""
        raise NotImplementedError(f"{type(self).__name__} must define call(y_true, y_pred).")

    def __call__(self, y_true: Nest, y_pred: Nest, sample_weight: Any = None) -> Tensor:
        total: Callable[..., Tensor] = self._kerasish_total
        if self.dtype in dtypes.HALVES and (context.call is None or context.call.in_user_code):
            total = self._kerasish_narrow_total  # A built-in step keeps all 32 bits.
        try:
            return at_boundary(total, y_true, y_pred, sample_weight)
        except Exception as error:
            tracebacks.filter_error(error)
            raise

    def _kerasish_narrow_total(self, *arguments: Any) -> Tensor:
        return casting.cast(self._kerasish_total(*arguments), self.dtype)

    def _kerasish_values(self, y_true: Nest, y_pred: Nest) -> Tensor:
        return call_users_function(self.call, y_true, y_pred, self.dtype)

    def _kerasish_operands(self, y_true: Nest, y_pred: Nest) -> tuple[Tensor, Tensor] | None:
        """Scores and targets for `_kerasish_mean`, if that way is open to these arguments."""
        return None

    def _kerasish_mean(self, scores: Tensor, targets: Tensor) -> Tensor:
        """The plain mean by a shorter way."""
        raise NotImplementedError

    def _kerasish_plain_operands(self, y_true: Nest, y_pred: Nest) -> tuple[Tensor, Tensor] | None:
        """None too if the loss is not a mean over every element."""
        is_plain = fast_paths.enabled and self.reduction in _MEANS and tags.mask_of(y_pred) is None
        return self._kerasish_operands(y_true, y_pred) if is_plain else None

    def _kerasish_total(self, y_true: Nest, y_pred: Nest, sample_weight: Any) -> Tensor:
        counts_all = sample_weight is None and tags.mask_of(y_pred) is None
        is_divided = batch.is_divided()
        if (
            counts_all
            and (not is_divided or batch.part_kept_apart())
            and fast_paths.enabled
            and self.reduction in _MEANS
            and (operands := self._kerasish_operands(y_true, y_pred))
        ):
            return self._kerasish_mean(*operands)
        if is_divided and not self._kerasish_is_by_row(y_pred):
            return self._kerasish_total_of_all_rows(y_true, y_pred, sample_weight)
        if counts_all:
            values = self._kerasish_values(y_true, y_pred)
        else:
            arguments = y_true, y_pred, sample_weight, self._kerasish_reads, self.dtype
            values = left_out.values_despite_gaps(self._kerasish_values, *arguments)
        mask = sizes = None
        if not counts_all or tags.mask_of(values) is not None:
            mask, sizes = alignment.mask_for(values, y_pred), shares.sizes_of(values)
        if sample_weight is not None:
            if not values.ndim:  # A 0 that fills an output's place is the same under any weights.
                given = as_tensor(sample_weight, kernels.dtype(values))
                sample_weight = ops.where(values == 0, ops.mean(given), given)
            weights = alignment.weights_for(self, values, sample_weight)
            values = ops.where(weights != 0, values, 0) * weights
            if self.reduction == "mean_with_sample_weight":
                sizes = weights
        if mask is not None:
            sizes = mask if sizes is None else sizes * mask
            values = ops.where(mask, values, 0)  # Unlike a product, this also drops a NaN.
        if self.reduction in (None, "none") or not values.ndim:
            return tags.with_mask(values, mask)
        return reduced(self, values, sizes, self.reduction != "sum")

    @property
    def _kerasish_reads(self) -> left_out.Reader:
        if not self._kerasish_is_known:
            return "user"
        return "labels" if self._kerasish_takes_labels else "numbers"

    @property
    def _kerasish_is_known(self) -> bool:
        """Whether no user's code runs in it."""
        return is_built_in(type(self)) and not isinstance(self, UsersFunction)

    def _kerasish_is_by_row(self, y_pred: Nest) -> bool:
        """Whether each row's values are known to depend on no other row."""
        return False

    def _kerasish_total_of_all_rows(self, y_true: Nest, y_pred: Nest, weights: Any) -> Tensor:
        first, doing = as_tensor(nest.flatten(y_pred)[0]), describe(self)
        in_order = self.reduction in (None, "none") or not self._kerasish_is_known
        y_true, y_pred = batch.whole_batch(doing, (y_true, y_pred), in_order)
        if getattr(weights, "ndim", 0):
            weights = batch.whole_batch(doing, weights, in_order)
        with batch.undivided():
            values = self._kerasish_total(y_true, y_pred, weights)
        if not (values.ndim and first.ndim):
            return values
        own, mask = batch.own_rows(doing, values, first), tags.mask_of(values)
        return own if mask is None else tags.with_mask(own, batch.own_rows(doing, mask, first))


class FunctionLoss(Loss, built_in=True):
    """A built-in loss class. It passes the attributes in `_options` to `_function`."""

    _function: ClassVar[Callable[..., Tensor]]
    _options: ClassVar[tuple[str, ...]] = ()
    # Whether each element is a prediction of its own, so that a vector is a batch of scalars.
    _elementwise: ClassVar[bool] = True

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(name, reduction, dtype)

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        options = {name: getattr(self, name) for name in self._options}
        return type(self)._function(y_true, y_pred, **options)

    def _kerasish_is_by_row(self, y_pred: Nest) -> bool:
        axis = getattr(self, "axis", -1)
        return is_built_in(type(self)) and alignment.spares_first_axis(axis, y_pred)

    def _kerasish_values(self, y_true: Any, y_pred: Any) -> Tensor:
        if not is_built_in(type(self)):
            return super()._kerasish_values(y_true, y_pred)
        is_tensor = kernels.is_tensor(y_pred)
        y_pred = casting.cast(y_pred, self.dtype) if is_tensor else as_tensor(y_pred, self.dtype)
        if self._elementwise and alignment.is_by_element(as_tensor(y_true), y_pred):
            y_true = as_tensor(y_true, self.dtype)
            y_true = alignment.with_trailing_axis(y_true)  # The outputs will follow.
        return self.call(y_true, y_pred)


class UsersFunction(Loss, built_in=True):
    """What `compile` makes of a function that is not built in."""

    def __init__(self, function: Callable[..., Tensor], dtype: DType = None) -> None:
        super().__init__(getattr(function, "__name__", None), dtype=dtype)
        self.function = function

    def _kerasish_values(self, y_true: Nest, y_pred: Nest) -> Tensor:
        return call_users_function(self.function, y_true, y_pred, self.dtype)


def class_for(function: Any) -> type[FunctionLoss] | None:
    """The built-in class that computes `function` by default."""
    classes = (member for member in family.members.values() if isinstance(member, type))
    return next((cls for cls in classes if vars(cls).get("_function") is function), None)
