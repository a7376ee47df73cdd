"""torch's losses, which take the outputs first, and the classes along axis 1."""

import copy
import inspect
import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, naming, registry, signatures
from kerasish.base.errors import describe, warn
from kerasish.base.torch_objects import is_module
from kerasish.base.types import Config, DType, Tensor
from kerasish.graph import casting, tags
from kerasish.losses import alignment, foreign, left_out, shares
from kerasish.losses.loss import Loss, family
from kerasish.tensors.convert import as_array, as_tensor

_CLASSES, _FUNCTIONS = "torch.nn", "torch.nn.functional"


class _Kind(NamedTuple):
    function: str
    # A value for each element; one for each row of the last axis; or one for each class index.
    takes: Literal["elements", "rows", "labels"]
    outputs: Literal["quantities", "logits", "logarithms", "other"] = "other"
    is_binary: bool = False


_KINDS = {
    "MSELoss": _Kind("mse_loss", "elements", "quantities"),
    "L1Loss": _Kind("l1_loss", "elements", "quantities"),
    "SmoothL1Loss": _Kind("smooth_l1_loss", "elements", "quantities"),
    "HuberLoss": _Kind("huber_loss", "elements", "quantities"),
    "PoissonNLLLoss": _Kind("poisson_nll_loss", "elements", "quantities"),
    "GaussianNLLLoss": _Kind("gaussian_nll_loss", "elements", "quantities"),
    "KLDivLoss": _Kind("kl_div", "elements", "logarithms"),
    "HingeEmbeddingLoss": _Kind("hinge_embedding_loss", "elements"),
    "SoftMarginLoss": _Kind("soft_margin_loss", "elements"),
    "BCELoss": _Kind("binary_cross_entropy", "elements", "other", True),
    "BCEWithLogitsLoss": _Kind("binary_cross_entropy_with_logits", "elements", "logits", True),
    "MultiLabelSoftMarginLoss": _Kind("multilabel_soft_margin_loss", "rows", "logits", True),
    "MultiLabelMarginLoss": _Kind("multilabel_margin_loss", "rows"),
    "CrossEntropyLoss": _Kind("cross_entropy", "labels", "logits"),
    "NLLLoss": _Kind("nll_loss", "labels", "logarithms"),
    "MultiMarginLoss": _Kind("multi_margin_loss", "labels"),
}
_BY_FUNCTION = {kind.function: kind for kind in _KINDS.values()}
_OLD_OPTIONS = ("size_average", "reduce")


def is_of_torch(given: Any) -> bool:
    """Whether it is a loss of `torch.nn`, a subclass of one, or one of its functions."""
    if is_module(given):
        return isinstance(given, sys.modules[_CLASSES].L1Loss.__base__)
    function, _ = foreign.unwrapped(given)
    is_theirs = inspect.isfunction(function) and foreign.name_in(_FUNCTIONS, function)
    return bool(is_theirs) and "reduction" in signatures.signature(function).parameters


def _kind_of(loss: Any) -> tuple[_Kind | None, Config, bool]:
    """Also its options, and whether torch's own code is all that computes it."""
    if is_module(loss):
        classes = vars(sys.modules[_CLASSES])
        name = next((name for name in _KINDS if isinstance(loss, classes[name])), None)
        if name is None:
            return None, {}, False
        names = signatures.signature(classes[name]).parameters
        options = {key: getattr(loss, key) for key in names if hasattr(loss, key)}
        is_theirs = getattr(loss.forward, "__func__", None) is classes[name].forward
        return _KINDS[name], options, is_theirs and type(loss).__call__ is classes[name].__call__
    function, given = foreign.unwrapped(loss)
    if (kind := _BY_FUNCTION.get(foreign.name_in(_FUNCTIONS, function) or "")) is None:
        return None, {}, False
    defaults = signatures.signature(function).parameters.values()
    options = {p.name: p.default for p in defaults if p.default is not p.empty} | given
    # These change what a mean is divided by.
    others = (*_OLD_OPTIONS, *["weight"] * (kind.outputs == "quantities"))
    return kind, options, all(options.get(name) is None for name in others)


@family.register
class TorchLoss(Loss, built_in=True):
    """A module or a function of `(outputs, targets)`. `compile` wraps torch's own by itself.

    Args:
        loss: Its own `reduction` holds. Masks and weights need a value for each sample, which
            torch's own losses are asked for.
        axis: Where the classes are in outputs of more than two axes. By default the last axis, or
            axis 1 if only that fits the labels.

    >>> import torch
    >>> float(kerasish.losses.TorchLoss(torch.nn.L1Loss())([[0.0], [0.0]], [[1.0], [3.0]]))
    2.0
    """

    may_have_classes_first = False  # By what the model is made of.

    def __init__(
        self,
        loss: Callable[..., Tensor],
        axis: int | None = None,
        name: str | None = None,
        dtype: DType = None,
    ) -> None:
        if isinstance(loss, type) or not callable(loss):
            raise checks.refuse("TorchLoss", "loss", loss, "a module or a function")
        kind, options, self._is_theirs = _kind_of(loss)
        sums = self._is_theirs and options["reduction"] == "sum"
        name = name or naming.snake_case(foreign.label_of(loss))
        super().__init__(name, "sum" if sums else "sum_over_batch_size", dtype)
        self.loss, self._kind = loss, kind
        self.axis = self._found_axis = axis and checks.integer(self, "axis", axis, None)
        self._check_takes_two()
        for part in loss.modules() if is_module(loss) else ():  # type: ignore[attr-defined]
            kernels.module_parts(part)  # Which moves its tensors to the device.
        self._kerasish_takes_labels = kind is not None and kind.takes == "labels"
        self._kerasish_regresses = kind is not None and kind.outputs == "quantities"
        self._kerasish_is_binary = kind is not None and kind.is_binary
        self.from_logits = kind is not None and kind.outputs in ("logits", "logarithms")

    def _check_takes_two(self) -> None:
        try:
            signature = signatures.signature(getattr(self.loss, "forward", self.loss))
        except ValueError:
            return
        try:
            signature.bind("outputs", "targets")
        except TypeError:
            raise ValueError(
                f"{foreign.label_of(self.loss)} takes {', '.join(signature.parameters)}, but a "
                "loss gets only outputs and targets. Call it in a function of (y_true, y_pred)."
            ) from None

    def _option(self, name: str) -> Any:
        """As it is now, since a callback may change it."""
        if is_module(self.loss):
            return getattr(self.loss, name, None)
        defaults = {"reduction": "mean", "ignore_index": alignment.IGNORED_BY_CONVENTION}
        return foreign.unwrapped(self.loss)[1].get(name, defaults.get(name))

    @property
    def _kerasish_is_known(self) -> bool:
        return self._is_theirs

    @property
    def _kerasish_reads(self) -> left_out.Reader:
        return "labels" if self._is_theirs else "user"  # Some check the range of every target.

    @property
    def _kerasish_ignored_label(self) -> int | None:  # type: ignore[override]
        ignores = self._kind is not None and self._kind.function in ("cross_entropy", "nll_loss")
        return self._option("ignore_index") if ignores else None

    @property
    def _kerasish_class_axis(self) -> int:  # type: ignore[override]
        return self._found_axis or -1

    # --- Values.

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        return self._kerasish_values(y_true, y_pred)

    def _kerasish_values(self, y_true: Any, y_pred: Any) -> Tensor:
        if isinstance(y_true, dict) or isinstance(y_pred, dict):
            raise ValueError(f"{describe(self)}: got a dict, expected one array for each output.")
        y_pred = y_pred if kernels.is_tensor(y_pred) else as_tensor(y_pred, self.dtype)
        mask, kind = tags.mask_of(y_pred), self._kind
        outputs = casting.cast(y_pred, self.dtype)
        targets = as_tensor(y_true, self.dtype if _is_float_array(y_true) else None)
        if kind is None:
            return self._of_unknown(targets, outputs, mask)
        if kind.outputs in ("logits", "logarithms") and (activation := tags.activation_of(y_pred)):
            warn(
                f"{describe(self)} takes {kind.outputs}, but the output comes from a "
                f"{activation.split()[0]}. As in torch, it gets that output as it is."
            )
        if kind.takes == "labels":
            return self._of_classes(targets, outputs, mask)
        is_by_element = kind.takes == "elements" and alignment.is_by_element(targets, y_pred)
        dtype = "int64" if kind.function == "multilabel_margin_loss" else self.dtype
        targets, outputs = alignment.same_shape(self, kernels.cast(targets, dtype), outputs)
        if is_by_element or outputs.ndim == 1:
            targets, outputs = map(alignment.with_trailing_axis, (targets, outputs))
        return self._of_elements(targets, outputs, mask)

    def _each(self, outputs: Tensor, targets: Tensor) -> Tensor:
        options: Config = {"reduction": "none"}
        for name in "weight", "pos_weight":  # scikit-learn gives them in float64.
            if (weights := self._option(name)) is not None:
                options[name] = as_tensor(weights, self.dtype)
        if not is_module(self.loss):
            return self.loss(outputs, targets, **options)
        vars(unreduced := copy.copy(self.loss)).update(options)
        return unreduced(outputs, targets)

    def _of_elements(self, targets: Tensor, outputs: Tensor, mask: Tensor | None) -> Tensor:
        assert self._kind is not None
        places, reduction = tuple(outputs.shape[:-1]), self._option("reduction")
        if self._kind.takes == "rows":
            targets, outputs = (ops.reshape(x, (-1, x.shape[-1])) for x in (targets, outputs))
        if not self._is_theirs:
            return self._of_subclass(targets, outputs, places, mask, None)
        values = self._each(outputs, targets)
        if self._kind.takes == "rows":
            return kernels.reshape(values, places)
        if values.shape != outputs.shape:
            raise ValueError(
                f"{describe(self)}: its options broadcast outputs of shape {tuple(outputs.shape)} "
                f"to {tuple(values.shape)}. Give them a value for each unit of the last layer."
            )
        if reduction not in ("sum", "batchmean"):
            return alignment.last_axis_mean(values)
        return ops.sum(values, -1) * (1 if reduction == "sum" else math.prod(places[1:]))

    def _axis_of_classes(self, targets: Tensor, outputs: Tensor) -> int:
        if outputs.ndim < 3 or self._found_axis is not None:
            return -1 if outputs.ndim < 3 else self._kerasish_class_axis
        shape, given = list(outputs.shape), list(targets.shape)
        fits_last = given in (shape, shape[:-1], [*shape[:-1], 1])
        fits_first = given in (shape, [shape[0], *shape[2:]], [shape[0], 1, *shape[2:]])
        if fits_first and fits_last and self.may_have_classes_first:
            raise ValueError(
                f"{describe(self)}: in outputs of shape {tuple(shape)}, the classes may be along "
                "axis 1, as in torch, or along the last, as in Keras. Say which, as in "
                "losses.TorchLoss(loss, axis=-1)."
            )
        self._found_axis = 1 if fits_first and not fits_last else -1
        return self._found_axis

    def _of_classes(self, targets: Tensor, outputs: Tensor, mask: Tensor | None) -> Tensor:
        assert self._kind is not None
        axis, ignored = self._axis_of_classes(targets, outputs), self._kerasish_ignored_label
        if outputs.ndim < 2 or outputs.shape[axis] == 1:
            raise ValueError(
                f"{describe(self)}: got outputs of shape {tuple(outputs.shape)}, expected a unit "
                "for each class. For one unit, use BCEWithLogitsLoss."
            )
        scores = ops.moveaxis(outputs, axis, -1)
        places, classes, counted = tuple(scores.shape[:-1]), scores.shape[-1], None
        if is_soft := self._kind.function == "cross_entropy" and targets.shape == outputs.shape:
            flat = ops.reshape(ops.moveaxis(ops.cast(targets, self.dtype), axis, -1), (-1, classes))
        else:
            if mask is not None and (real := left_out.spread(mask, targets)) is not None:
                targets = ops.where(real, targets, 0)
            labels, counted = alignment.sparse_labels(self, targets, outputs, axis, ignored)
            flat = ops.ravel(labels if counted is None else ops.where(counted, labels, ignored))
        scores = ops.reshape(scores, (-1, classes))
        if not self._is_theirs:
            return self._of_subclass(flat, scores, places, mask, counted)
        values = tags.with_mask(kernels.reshape(self._each(scores, flat), places), counted)
        weight, is_mean = self._option("weight"), self._option("reduction") == "mean"
        if weight is not None and is_mean and ignored is not None and not is_soft:
            shares.note_sizes(values, ops.take(as_tensor(weight, self.dtype), labels))
        return values

    def _as_given(self, outputs: Tensor, targets: Tensor) -> Tensor:
        result = self.loss(kernels.copy(outputs), kernels.copy(targets))  # It may change them.
        if not kernels.is_tensor(result):
            raise ValueError(f"{describe(self)} gave {type(result).__name__}, expected a tensor.")
        return as_tensor(result)

    def _of_subclass(
        self,
        targets: Tensor,
        outputs: Tensor,
        places: tuple[int, ...],
        mask: Tensor | None,
        counted: Tensor | None,
    ) -> Tensor:
        """Each of `places` counts by itself, so one number can be had for just some of them."""
        values = self._as_given(outputs, targets)
        if values.ndim:
            if outputs.ndim == 2 and len(values) == len(outputs):
                values = kernels.reshape(values, (*places, *values.shape[1:]))
            return tags.with_mask(values, counted)
        if mask is None and counted is None:
            return values
        kept = ops.ones(places, "bool") if counted is None else counted
        if mask is not None:
            kept = kept & ops.cast(alignment.weights_for(self, kept, mask, "a mask"), "bool")
        if not (flags := as_array(kept).ravel()).all():
            rows = as_tensor(np.flatnonzero(flags))
            outputs, targets = (
                ops.take(ops.reshape(x, (flags.size, *x.shape[-1:] * (x.ndim > 1))), rows, 0)
                for x in (outputs, targets)
            )
            values = self._as_given(outputs, targets) if len(rows) else ops.sum(outputs)
        is_mean = self._option("reduction") != "sum"
        return shares.as_mean_over(ops.sum(kept), values) if is_mean else values

    def _of_unknown(self, targets: Tensor, outputs: Tensor, mask: Tensor | None) -> Tensor:
        """Integers are class indices, unless they have the outputs' shape."""
        targets, outputs = alignment.loosely(targets, outputs)
        if kernels.dtype(targets) in dtypes.FLOATS or targets.shape == outputs.shape:
            targets = kernels.cast(targets, self.dtype)
            fix = "Give class indices as integers, or call it in a function of (y_true, y_pred)."
            alignment.same_shape(self, targets, outputs, fix)
        else:
            is_column = targets.ndim == outputs.ndim and targets.shape[-1] == 1
            targets = kernels.cast(targets[..., 0] if is_column else targets, "int64")
        values = self._as_given(outputs, targets)
        if mask is not None and tuple(values.shape[: mask.ndim]) != tuple(mask.shape):
            raise ValueError(
                f"{describe(self)} gave shape {tuple(values.shape)} for outputs with a mask of "
                f"shape {tuple(mask.shape)}, so padding would count. Return a value for each step."
            )
        return values

    # --- Configs. torch's own losses are written by name, with their options.

    def get_config(self) -> Config:
        described: Config = {"custom": foreign.label_of(self.loss)}
        _, options, is_theirs = _kind_of(self.loss)
        if is_theirs and (name := self._name_in_torch()):
            plain = {k: as_array(x) if hasattr(x, "shape") else x for k, x in options.items()}
            described = {"torch": name, "options": registry.serialize(plain)}
        return {"loss": described, "axis": self.axis, "name": self.name, "dtype": self.dtype}

    def _name_in_torch(self) -> str | None:
        if is_module(self.loss):
            name = foreign.name_in(_CLASSES, type(self.loss))
            return name if name in _KINDS else None
        return foreign.name_in(_FUNCTIONS, foreign.unwrapped(self.loss)[0])

    @classmethod
    def from_config(cls, config: Config) -> Self:
        described = config["loss"]
        if "custom" in described:
            return cls(**config | {"loss": foreign.by_custom_name(described["custom"], "loss")})
        name, options = described["torch"], registry.revive(described["options"])
        if name not in _KINDS | _BY_FUNCTION:
            raise ValueError(f"Unknown torch loss {name!r}.")
        kernels.is_lazy(None)  # Which loads torch, or says that this backend has no modules.
        for key, x in options.items():
            options[key] = as_tensor(x, x.dtype.name) if isinstance(x, np.ndarray) else x
        if name in _KINDS:
            loss = getattr(sys.modules[_CLASSES], name)(**options)
        else:
            loss = partial(getattr(sys.modules[_FUNCTIONS], name), **options)
        return cls(**config | {"loss": loss})


def _is_float_array(x: object) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"
