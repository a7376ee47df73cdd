"""torchmetrics as compiled metrics. They take the outputs first, and the classes along axis 1."""

import contextlib
import copy
import functools
import importlib
import json
import math
import sys
from collections.abc import Iterator
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.backend.traces import TracingError
from kerasish.base import dtypes, naming, nest, settings, signatures
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.torch_objects import is_module
from kerasish.base.types import Config, Logs, Tensor
from kerasish.graph import casting, tags
from kerasish.losses import alignment, foreign, left_out
from kerasish.metrics.metric import Metric, family, updates_state
from kerasish.metrics.subsets import both, kept_parts
from kerasish.metrics.totals import as_rows
from kerasish.tensors.convert import as_array, as_tensor

_PACKAGE = "torchmetrics"
_DOMAINS = ("classification", "regression", "image", "text")
# Their inputs are neither labels and scores, nor quantities, nor images.
_OTHER_DOMAINS = (
    "aggregation", "audio", "clustering", "detection", "multimodal", "nominal", "retrieval",
    "segmentation", "shape", "text", "video",
)  # fmt: skip
_TASKS = ("Binary", "Multiclass", "Multilabel")
Kind: TypeAlias = Literal[
    "Binary", "Multiclass", "Multilabel", "regression", "image", "Perplexity", "own", "own, swapped"
]


def _parts(metric: Any) -> list[Any]:
    """Itself and the metrics that it wraps."""
    return [x for x in metric.modules() if isinstance(x, sys.modules[_PACKAGE].Metric)]


def _base_in(domain: str, metric: Any) -> str | None:
    name = foreign.base_in(f"{_PACKAGE}.{domain}", metric)
    return None if name in ("Metric", "Module", "ABC") else name


def _kind_of(metric: Any) -> Kind:
    place = foreign.place_of_targets(metric.update)
    named = _base_in("classification", metric) or ""
    kinds: list[Any] = [task for task in _TASKS if named.startswith(task)]
    kinds += [domain for domain in ("regression", "image") if _base_in(domain, metric)]
    kinds += ["Perplexity"] * (_base_in("text", metric) == "Perplexity")
    if not kinds and any(_base_in(domain, metric) for domain in _OTHER_DOMAINS):
        raise _not_taken(metric)
    if place == "second" or (place == "first" and not kinds):
        return kinds[0] if kinds else "own" if place == "second" else "own, swapped"
    inner = set(map(_kind_of, _parts(metric)[1:]))
    if len(inner) == 1 and type(metric) in (
        *vars(sys.modules[f"{_PACKAGE}.wrappers"]).values(),
        sys.modules[f"{_PACKAGE}.metric"].CompositionalMetric,
    ):
        return inner.pop()
    raise _not_taken(metric) if kinds else foreign.unknown_order(metric, "update")


def _not_taken(metric: Any) -> ValueError:
    return ValueError(
        f"Of torchmetrics, compile takes the metrics of (preds, target) for classification, "
        f"regression and images, and Perplexity, but not {foreign.label_of(metric)}. Update it "
        "from a kerasish Metric of your own."
    )


def _classes() -> Iterator[tuple[str, str, type]]:
    base = sys.modules[_PACKAGE].Metric
    for domain in _DOMAINS:
        for name, x in vars(sys.modules[f"{_PACKAGE}.{domain}"]).items():
            if isinstance(x, type) and issubclass(x, base):
                yield domain, name, x


def _of_function(given: Any) -> Any:
    """The class that computes a function over all batches, which a mean of its results does not."""
    function, options = foreign.unwrapped(given)
    homes = ("", *(f".{domain}" for domain in (*_DOMAINS, *_OTHER_DOMAINS)))
    names = (foreign.name_in(f"{_PACKAGE}.functional{home}", function) for home in homes)
    if (name := next(filter(None, names), None)) is None:
        return None
    for _, known, cls in _classes():
        if known.lower() == name.replace("_", ""):
            try:
                return cls(**options)
            except (TypeError, ValueError) as error:
                raise ValueError(f"Cannot measure {name}: {error}. Pass {known}(...).") from None
    raise _not_taken(given)


def if_of_torchmetrics(given: Any) -> Any:
    """A `TorchMetric` for one of their metrics, collections or functions. Else `given`."""
    if (package := sys.modules.get(_PACKAGE)) is None:
        return given
    if isinstance(given, package.MetricCollection):
        return TorchMetric(dict(given.items()), "metric_collection")
    if isinstance(given, package.Metric):
        return TorchMetric(given)
    if is_module(given) or (metric := _of_function(given)) is None:
        return given
    return TorchMetric(metric, foreign.label_of(given).lstrip("_"))


def _private_copy(metric: Any) -> Any:
    metric = copy.deepcopy(metric)
    for part in _parts(metric):
        part.compute_with_cache = False  # The state is also set from outside.
        part.distributed_available_fn = bool  # Each process gets the whole batch already.
    metric.reset()
    return metric


def _copied(state: Any) -> Any:
    return list(state) if isinstance(state, list) else kernels.copy(state)


@family.register
class TorchMetric(Metric, built_in=True):
    """What `compile` makes of a metric, or of a collection's by name. It updates copies of them."""

    _kerasish_wraps_user_code = True
    takes_logits = False  # Whether the loss says that the outputs are logits.

    def __init__(self, metric: Any, name: str | None = None) -> None:
        super().__init__(None, name or naming.snake_case(type(metric).__name__))
        self.is_collection, self.samples = isinstance(metric, dict), 0
        members = metric if self.is_collection else {"": metric}
        self._kerasish_members = {
            key: (_kind_of(member), _private_copy(member)) for key, member in members.items()
        }
        kinds = {kind for kind, _ in self._kerasish_members.values()}
        self._kerasish_has_classes_last = kinds <= {"Multiclass", "Perplexity"}
        self._kerasish_reads = "labels" if self._kerasish_has_classes_last else "user"

    def _kerasish_heeds_mask(self, y_pred: Tensor) -> bool:
        return True

    def _kept(self, y_pred: Tensor, sample_weight: Any) -> Tensor:
        kept = both(ops.ones(len(y_pred), "bool"), tags.mask_of(y_pred))
        if sample_weight is not None:
            weights = as_tensor(sample_weight, "float64")
            if not np.isin(as_array(weights), (0, 1)).all():
                raise ValueError(
                    f"{describe(self)}: torchmetrics take no weights but 0 and 1. Pass it in "
                    "`metrics`, not in `weighted_metrics`, or use one of kerasish.metrics."
                )
            kept = both(kept, left_out.weighing(weights))
        return kept

    @updates_state
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        if context.tracer is not None:
            raise TracingError(f"{describe(self)} is of torchmetrics, whose state is no Variable.")
        if (transaction := context.transaction) is not None:
            state = self._kerasish_other_state()
            transaction.on_rollback(functools.partial(self._kerasish_set_other_state, state))
        targets, outputs = as_tensor(y_true), as_tensor(y_pred)
        kept, logits = self._kept(outputs, sample_weight), None
        if activation := tags.activation_of(outputs):
            logits = tags.logits_of(outputs, activation)
        for size, (y, p, behind) in kept_parts(kept, targets, casting.widened(outputs), logits):
            for kind, member in self._kerasish_members.values():
                pair = self._arguments(kind, member, y, p, behind)
                if member.device != p.device:
                    member.to(p.device)
                member.update(*map(kernels.copy, pair))  # It may keep or change them.
            self.samples += size

    def _arguments(
        self, kind: Kind, member: Any, y: Tensor, p: Tensor, logits: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if kind.startswith("own"):
            y, p = alignment.loosely(y, p)
            y = y if kernels.dtype(y) in dtypes.FLOATS else kernels.cast(y, "int64")
            return (p, y) if kind == "own" else (y, p)
        if kind in ("regression", "image"):
            y, p = alignment.dense_pair(self, y, p)
            if kind == "regression":
                return tuple(
                    ops.ravel(x) if as_rows(x).shape[1] == 1 else as_rows(x) for x in (p, y)
                )
            is_last = p.ndim > 3 and settings.image_data_format() == "channels_last"
            return (ops.moveaxis(p, -1, 1), ops.moveaxis(y, -1, 1)) if is_last else (p, y)
        # Left to themselves, they take a batch for probabilities if it happens to lie in 0 to 1.
        normalizes = self.takes_logits and logits is None
        if kind in ("Binary", "Multilabel"):
            y, p = alignment.same_shape(self, y, ops.sigmoid(p) if normalizes else p)
            pair = p, self._whole(y)
            if kind == "Binary":
                return tuple(x[..., 0] if x.ndim > 1 and x.shape[-1] == 1 else x for x in pair)
            return tuple(ops.moveaxis(x, -1, 1) for x in pair)
        y = self._labels(member, y, p)
        if kind == "Perplexity":
            return (p if logits is None else logits), y
        return ops.moveaxis(ops.softmax(p) if normalizes else p, -1, 1), y

    def _whole(self, y: Tensor) -> Tensor:
        whole = kernels.cast(y, "int64")
        if ops.any(kernels.cast(whole, kernels.dtype(y)) != y):
            raise ValueError(f"{describe(self)}: got a target that is no whole number.")
        return whole

    def _labels(self, member: Any, y: Tensor, p: Tensor) -> Tensor:
        counts = (getattr(part, "num_classes", None) for part in _parts(member))
        classes = next(filter(None, counts), p.shape[-1])
        y = ops.argmax(y, -1) if y.shape == p.shape else y
        y = y[..., 0] if tuple(y.shape) == (*p.shape[:-1], 1) else y
        if (*y.shape, classes) != tuple(p.shape) or not y.ndim:
            raise ValueError(
                f"{describe(self)}: got outputs of shape {tuple(p.shape)} for labels of shape "
                f"{tuple(y.shape)}, expected a last axis with one for each of {classes} classes."
            )
        return self._whole(y)

    def _computed(self, member: Any) -> Any:
        if not self.samples:
            return as_tensor(0.0)
        try:
            return member.compute()
        except ValueError:
            if self.samples > 1:
                raise
            return as_tensor(math.nan)  # Some need two samples.

    def result(self) -> Tensor | Logs:
        logs: Logs = {}
        for key, (_, member) in self._kerasish_members.items():
            value = self._computed(member)
            if isinstance(value, list | tuple):
                flat = nest.flatten(value)
                logs |= {f"{key or self.name}_{i}": x for i, x in enumerate(flat)}
            elif isinstance(value, dict):
                logs |= {f"{key}_{name}" if key else name: x for name, x in value.items()}
            elif self.is_collection:
                logs[key] = value
            else:
                return value
        return logs

    def reset_state(self) -> None:
        self.samples = 0
        for _, member in self._kerasish_members.values():
            member.reset()

    def _all_parts(self) -> list[Any]:
        return [part for _, member in self._kerasish_members.values() for part in _parts(member)]

    def _kerasish_other_state(self) -> Config:
        parts = [{k: _copied(x) for k, x in p.metric_state.items()} for p in self._all_parts()]
        return {"samples": self.samples, "parts": parts}

    def _kerasish_set_other_state(self, state: Config) -> None:
        def tensor(x: Any) -> Tensor:
            return x if kernels.is_tensor(x) else as_tensor(x, np.asarray(x).dtype.name)

        self.samples = state["samples"]
        for part, values in zip(self._all_parts(), state["parts"], strict=True):
            vars(part)["_update_count"] = self.samples  # At 0, `compute` warns.
            for name, x in values.items():
                setattr(part, name, _copied([*map(tensor, x)] if type(x) is list else tensor(x)))

    # --- Configs.

    def get_config(self) -> Config:
        members = {key: _described(member) for key, (_, member) in self._kerasish_members.items()}
        return {"metric": members, "is_collection": self.is_collection, "name": self.name}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        members = {key: _made(key, described) for key, described in config["metric"].items()}
        return cls(members if config["is_collection"] else members[""], config["name"])


def _settings_of(metric: Any) -> Config:
    """Its public attributes but for its state, as plain values."""
    found = vars(metric) | dict(metric.named_buffers()) | dict(metric.named_children())
    skipped = {*metric.metric_state, "update", "compute", "training"}
    return {
        name: as_array(x).tolist() if kernels.is_tensor(x) else x
        for name, x in found.items()
        if name not in skipped and not name.startswith("_")
    }


def _described(metric: Any) -> Config:
    """By its arguments, if they can be read off it: that is, if they make its like again."""
    name, own = type(metric).__name__, _settings_of(metric)
    if _made_from_files().get(name) is type(metric):
        keys = signatures.signature(type(metric).__init__).parameters
        with contextlib.suppress(TypeError, ValueError):
            options = json.loads(json.dumps({key: own[key] for key in keys if key in own}))
            if _settings_of(_private_copy(type(metric)(**options))) == own:
                return {_PACKAGE: name, "options": options}
    return {"custom": name}


def _made_from_files() -> dict[str, type]:
    """Others may download or load a network as they are made."""
    domains = "classification", "regression"
    return {
        name: cls for domain, name, cls in _classes() if domain in domains or name == "Perplexity"
    }


def _made(key: str, described: Config) -> Any:
    if "custom" in described:
        return foreign.by_custom_name(key or described["custom"], "metric")
    try:
        importlib.import_module(_PACKAGE)
    except ImportError:
        raise ValueError(f"The metric {described[_PACKAGE]!r} needs torchmetrics.") from None
    if (cls := _made_from_files().get(described[_PACKAGE])) is None:
        raise ValueError(f"Unknown metric of torchmetrics {described[_PACKAGE]!r}.")
    return cls(**described["options"])
