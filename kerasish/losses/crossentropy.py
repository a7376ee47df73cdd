"""The three cross-entropies. After a softmax or a sigmoid they are computed from its logits."""

from typing import Any, ClassVar

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, fast_paths
from kerasish.base.built_in import is_built_in
from kerasish.base.context import context
from kerasish.base.types import DType, Tensor
from kerasish.graph import tags
from kerasish.graph.casting import wide_float
from kerasish.graph.op import op
from kerasish.losses.alignment import checked_ignore_class, dense_pair, sparse_labels
from kerasish.losses.loss import FunctionLoss, family
from kerasish.ops.arguments import one_axis
from kerasish.ops.crossentropy import check_probabilities, clipped, known_logits, log_probabilities

_LEAST_PROBABILITY = 1e-30  # At 0, a power below 1 has an infinite slope.
_MANY_CLASSES = 1024  # From here on, one kernel saves much memory.
_ONE_HOT_FIX = "For class indices as targets, use sparse_categorical_crossentropy."
_BINARY_FIX = "For class indices and a unit for each class, use sparse_categorical_crossentropy."


def binary_elements(
    owner: str, y_true: Any, y_pred: Any, from_logits: bool, smoothing: float
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The binary cross-entropy of each element, its smoothed target, and its logit if known."""
    y_pred = wide_float(y_pred)
    logits = known_logits(owner, y_pred, "sigmoid", from_logits)
    y_true, outputs = dense_pair(owner, y_true, y_pred if logits is None else logits, _BINARY_FIX)
    if smoothing:
        y_true = y_true * (1 - smoothing) + smoothing / 2
    if logits is not None:
        return kernels.binary_cross_entropy(outputs, y_true, False), y_true, outputs
    p = clipped(owner, outputs)
    return -(y_true * ops.log(p) + (1 - y_true) * ops.log(1 - p)), y_true, None


def categorical_elements(
    owner: str, y_true: Any, y_pred: Any, from_logits: bool, smoothing: float, axis: int
) -> tuple[Tensor, Tensor]:
    """The smoothed target and the log-probability of each class."""
    y_true, y_pred = dense_pair(owner, y_true, y_pred, _ONE_HOT_FIX)
    axis = one_axis(axis, y_pred.ndim)
    if smoothing:
        y_true = y_true * (1 - smoothing) + smoothing / y_true.shape[axis]
    return y_true, log_probabilities(owner, y_pred, axis, from_logits)


@family.register
@op
def binary_crossentropy(
    y_true: Any,
    y_pred: Any,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """The mean along `axis` of `-log(p)`, for the probability `p` that an output gives its target.

    `BinaryCrossentropy` explains the arguments.
    """
    owner = "binary_crossentropy"
    values, _, _ = binary_elements(owner, y_true, y_pred, from_logits, label_smoothing)
    return ops.mean(values, axis) if values.ndim else values


@family.register
@op
def categorical_crossentropy(
    y_true: Any,
    y_pred: Any,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """`-sum(y_true * log(y_pred))` along `axis`, for one-hot targets.

    `CategoricalCrossentropy` explains the arguments.
    """
    owner = "categorical_crossentropy"
    y_true, log_p = categorical_elements(owner, y_true, y_pred, from_logits, label_smoothing, axis)
    return -ops.sum(y_true * log_p, axis)


@family.register
@op
def sparse_categorical_crossentropy(
    y_true: Any,
    y_pred: Any,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
) -> Tensor:
    """`-log(p)`, for the probability `p` of each sample's label, which is a class index.

    Samples labelled `ignore_class` give 0, and are masked out of a mean.
    `SparseCategoricalCrossentropy` explains the arguments.
    """
    owner, y_pred = "sparse_categorical_crossentropy", wide_float(y_pred)
    axis = one_axis(axis, y_pred.ndim)
    labels, counted = sparse_labels(owner, y_true, y_pred, axis, ignore_class)
    is_plain = from_logits and not label_smoothing and fast_paths.enabled and context.tracer is None
    if is_plain and (y_pred.ndim, axis) == (2, 1) and y_pred.shape[1] >= _MANY_CLASSES:
        logits = known_logits(owner, y_pred, "softmax 1", from_logits)
        values = kernels.sparse_cross_entropy(logits, labels, False)
    else:
        log_p = log_probabilities(owner, y_pred, axis, from_logits)
        picked = kernels.take_along_axis(log_p, ops.expand_dims(labels, axis), axis)
        values = -ops.squeeze(picked, axis)
    if label_smoothing:
        values = (1 - label_smoothing) * values - label_smoothing * ops.mean(log_p, axis)
    return values if counted is None else tags.with_mask(ops.where(counted, values, 0), counted)


@family.register
@op
def categorical_generalized_cross_entropy(y_true: Any, y_pred: Any, q: float = 0.5) -> Tensor:
    """`(1 - p ** q) / q`, for the probability `p` of each sample's label."""
    owner, y_pred = "categorical_generalized_cross_entropy", wide_float(y_pred)
    labels = ops.expand_dims(sparse_labels(owner, y_true, y_pred)[0], -1)
    if (logits := known_logits(owner, y_pred, f"softmax {y_pred.ndim - 1}", False)) is not None:
        log_p = kernels.log_softmax(logits, y_pred.ndim - 1)
    else:
        check_probabilities(owner, y_pred, "End the model with a softmax.")
        log_p = ops.log(ops.maximum(y_pred, _LEAST_PROBABILITY))
    return -ops.expm1(q * kernels.take_along_axis(log_p, labels, y_pred.ndim - 1)[..., 0]) / q


@family.register
def crossentropy(y_true: Any, y_pred: Any) -> Tensor:
    """What `compile` calls "crossentropy": the shapes say which of the three it is."""
    shape = ops.shape(y_pred)
    if len(shape) < 2 or shape[-1] == 1:
        return binary_crossentropy(y_true, y_pred)
    if ops.shape(y_true) == shape:
        return categorical_crossentropy(y_true, y_pred)
    return sparse_categorical_crossentropy(y_true, y_pred)


class Crossentropy(FunctionLoss, built_in=True):
    """What the cross-entropies share.

    Args:
        label_smoothing: The share of each target that is spread evenly over all classes.
        axis: The axis of the outputs that has the classes.
        ignore_class: Samples with this label, such as padding, do not count. It may be outside
            the classes.
        gamma: How much less a nearly right prediction counts. 0 leaves it as it is.
    """

    _options: ClassVar[tuple[str, ...]] = ("from_logits", "label_smoothing", "axis")

    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(reduction, name, dtype)
        self.from_logits, self.axis = from_logits, checks.integer(self, "axis", axis, None)
        self.label_smoothing = checks.number(self, "label_smoothing", label_smoothing, most=1.0)

    def _logits_for_one_kernel(self, y_pred: Any, activation: str) -> Tensor | None:
        plain = not self.label_smoothing and self.axis == -1 and is_built_in(type(self))
        if not plain or not kernels.is_tensor(y_pred):
            return None
        if dtypes.at_least_32(kernels.dtype(y_pred)) != self.dtype:
            return None
        logits = known_logits(self.name, y_pred, activation, self.from_logits)
        return None if logits is None else kernels.cast(logits, self.dtype)


@family.register
class BinaryCrossentropy(Crossentropy, built_in=True):
    """For yes-or-no targets: `-log(p)`, for the probability `p` that an output gives its target.

    Each output stands alone, so a sample may have several labels. Targets go from 0 to 1.

    Shapes: targets and outputs are both `(batch, ..., labels)`.

    Args:
        from_logits: Whether the outputs are raw scores, with no sigmoid after them.
        label_smoothing: The share of the way that each target is moved towards 0.5.
        axis: The axis of a sample's outputs, which is averaged.

    >>> round(float(kerasish.losses.BinaryCrossentropy()([[1], [0]], [[0.5], [0.5]])), 3)  # log(2)
    0.693
    """

    _function = binary_crossentropy
    _kerasish_slope, _kerasish_is_binary = "binary", True

    def _kerasish_operands(self, y_true: Any, y_pred: Any) -> tuple[Tensor, Tensor] | None:
        logits = self._logits_for_one_kernel(y_pred, "sigmoid")
        if logits is None:
            return None
        return dense_pair(self.name, y_true, logits, _BINARY_FIX)[::-1]

    def _kerasish_mean(self, scores: Tensor, targets: Tensor) -> Tensor:
        return kernels.binary_cross_entropy(scores, targets, True)


@family.register
class CategoricalCrossentropy(Crossentropy, built_in=True):
    """`-sum(y_true * log(y_pred))`, for one-hot targets or any distribution over the classes.

    Shapes: targets and outputs are both `(batch, ..., classes)`. For class indices as targets,
    use `SparseCategoricalCrossentropy`.

    >>> loss = kerasish.losses.CategoricalCrossentropy()
    >>> round(float(loss([[0, 1, 0]], [[0.25, 0.5, 0.25]])), 3)  # log(2)
    0.693
    """

    _function = categorical_crossentropy
    _elementwise = False


class LabelCrossentropy(Crossentropy, built_in=True):
    _elementwise, _kerasish_takes_labels = False, True

    def __init__(
        self,
        from_logits: bool = False,
        ignore_class: int | None = None,
        reduction: str | None = "sum_over_batch_size",
        axis: int = -1,
        label_smoothing: float = 0.0,
        name: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(from_logits, label_smoothing, axis, reduction, name, dtype)
        self.ignore_class = checked_ignore_class(self, ignore_class)

    @property
    def _kerasish_ignored_label(self) -> int | None:  # type: ignore[override]
        return self.ignore_class

    @property
    def _kerasish_class_axis(self) -> int:  # type: ignore[override]
        return self.axis


@family.register
class SparseCategoricalCrossentropy(LabelCrossentropy, built_in=True):
    """`-log(p)`, for the probability `p` of each sample's label, which is a class index.

    Shapes: `(batch, ...)` labels from 0 to `classes - 1`, and `(batch, ..., classes)` outputs.

    >>> loss = kerasish.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
    >>> round(float(loss([1, -1], [[2.0, 2.0], [0.0, 9.0]])), 3)  # log(2)
    0.693
    """

    _function = sparse_categorical_crossentropy
    _options = (*Crossentropy._options, "ignore_class")

    def _kerasish_operands(self, y_true: Any, y_pred: Any) -> tuple[Tensor, Tensor] | None:
        if self.ignore_class is not None or getattr(y_pred, "ndim", 0) < 2 or y_pred.shape[-1] == 1:
            return None
        logits = self._logits_for_one_kernel(y_pred, f"softmax {y_pred.ndim - 1}")
        if logits is None:
            return None
        labels, _ = sparse_labels(self.name, y_true, logits)
        if logits.ndim > 2:
            logits = kernels.reshape(logits, (-1, logits.shape[-1]))
            labels = kernels.reshape(labels, (-1,))
        return logits, labels

    def _kerasish_mean(self, scores: Tensor, targets: Tensor) -> Tensor:
        return kernels.sparse_cross_entropy(scores, targets, True)


@family.register
class CategoricalGeneralizedCrossEntropy(FunctionLoss, built_in=True):
    """`(1 - p ** q) / q`, for the probability `p` of each label. It bears wrong labels better.

    Shapes: `(batch, ...)` class indices, and `(batch, ..., classes)` probabilities.

    Args:
        q: Between 0 and 1. Near 0 this is the cross-entropy. Towards 1 it heeds labels less that
            the model finds unlikely.

    >>> round(float(kerasish.losses.CategoricalGeneralizedCrossEntropy()([0], [[0.25, 0.75]])), 3)
    1.0
    """

    _function, _options = categorical_generalized_cross_entropy, ("q",)
    _elementwise, _kerasish_takes_labels = False, True

    def __init__(
        self,
        q: float = 0.5,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(reduction, name, dtype)
        if not 0 < checks.number(self, "q", q) < 1:
            raise checks.refuse(self, "q", q, "0 < q < 1")
        self.q = q


family.alias(binary_crossentropy, "bce")
family.alias(crossentropy, "ce")
