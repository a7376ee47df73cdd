"""What `compile` was told to minimise and to measure."""

import copy
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kerasish import losses, metrics, ops
from kerasish.backend.fused import SlopedLoss
from kerasish.backend.selection import kernels
from kerasish.base import checks, naming, nest, policies
from kerasish.base.built_in import is_built_in
from kerasish.base.context import context
from kerasish.base.types import Config, Logs, Nest, Tensor
from kerasish.graph import tags
from kerasish.graph.boundary import at_boundary
from kerasish.losses import left_out, shares
from kerasish.losses.loss import FunctionLoss, Loss, reduced
from kerasish.losses.resolving import as_loss, if_foreign
from kerasish.metrics.metric import Metric
from kerasish.metrics.resolving import as_metric, metric_if_foreign
from kerasish.metrics.torch_metric import TorchMetric
from kerasish.tensors import batch
from kerasish.tensors.convert import as_tensor
from kerasish.tracking.variable import Variable
from kerasish.training.loss_mean import LossMean
from kerasish.training.measuring import measure
from kerasish.training.outputs import Outputs, is_config

_ACCURACY = ("accuracy", "acc")


def _accuracy_for(name: str, loss: Loss | None, y_true: Tensor, y_pred: Tensor) -> Metric:
    """The accuracy that goes with the loss. For any other loss, the shapes decide."""
    if loss is not None and loss._kerasish_takes_labels and ops.shape(y_true) != ops.shape(y_pred):
        return metrics.SparseCategoricalAccuracy(name)
    one_unit = y_pred.ndim < 2 or y_pred.shape[-1] == 1
    if one_unit or (loss is not None and loss._kerasish_is_binary):
        logits = getattr(loss, "from_logits", False) and tags.logits_of(y_pred, "sigmoid") is None
        return metrics.BinaryAccuracy(name, threshold=0.0 if logits else 0.5)
    if tuple(ops.shape(y_true)) == tuple(y_pred.shape):
        return metrics.CategoricalAccuracy(name)
    return metrics.SparseCategoricalAccuracy(name)


def _check_binary_targets(loss: Loss, y_true: Any, *counted: Any) -> None:
    """`counted` has a mask or weights. What they leave out may be anything."""
    if isinstance(loss, losses.BinaryCrossentropy) and kernels.is_tensor(y_true):
        with batch.only_checking():
            y = as_tensor(y_true, "float32")
            for flags in (left_out.weighing(x) for x in counted if x is not None):
                y = y if (kept := left_out.spread(flags, y)) is None else ops.where(kept, y, 0)
            least, greatest = kernels.extremes(y)
        if least < -0.5 or greatest > 1.5:  # Resizing an image overshoots a little.
            raise ValueError(
                f"{loss.name}: got the target {least if least < -0.5 else greatest:g}, expected "
                "0 to 1. Number the two classes 0 and 1, or use another loss."
            )


def _metric_or_accuracy(entry: Any) -> Metric | str:
    """The name of an accuracy stays a string until the first batch shows which accuracy it is."""
    return entry if isinstance(entry, str) and entry in _ACCURACY else as_metric(entry)


def _resolved(spec: Nest, resolve: Any) -> Nest:
    return nest.map_leaves(
        lambda entry: entry if entry is None else resolve(entry), spec, is_config
    )


def _like(loss: Nest, weight: Nest) -> Nest:
    """One weight holds for each of several losses."""
    return weight if isinstance(weight, nest.NESTS) else nest.map_leaves(lambda _: weight, loss)


def with_ours_for_foreign(arguments: Config, dtype: str) -> Config:
    """Of `compile`'s arguments. Other libraries' losses and metrics cannot be saved as they are."""

    def converted(spec: Nest, convert: Callable[[Any], Any]) -> Nest:
        made = _resolved(spec, lambda given: given() if isinstance(given, type) else given)
        ours = _resolved(made, convert)
        return spec if all(map(operator.is_, *map(nest.flatten, (made, ours)))) else ours

    with policies.handing_down(policies.get(dtype)):
        return arguments | {
            name: converted(arguments[name], if_foreign if name == "loss" else metric_if_foreign)
            for name in ("loss", "metrics", "weighted_metrics")
        }


class Term(NamedTuple):
    """A loss beyond the one that each output may have: a second, or one of several outputs."""

    loss: Loss
    weight: Any
    part: Nest  # An output's position, or a nest of those.


class Objective(Metric, built_in=True):
    """Each output's loss and metrics. In `model.metrics` it stands for all compiled metrics.

    Names are resolved at once, so that a misspelt one fails in `compile`. They are matched to
    the outputs when those are known.
    """

    _kerasish_delegates = True
    _kerasish_further: Sequence[Term] = ()
    _kerasish_resumed: Config = {}  # The other state of metrics that `bind` has yet to list.

    def __init__(self, given: Config, dtype: str) -> None:
        super().__init__(dtype, "compile_metrics")
        plain, weighted = given["metrics"], given["weighted_metrics"]
        with policies.handing_down(policies.get(dtype)):  # To the metrics that are given by name.
            self._kerasish_specs = (
                _resolved(given["loss"], lambda entry: as_loss(entry, dtype)),
                _resolved(given["loss_weights"], self._loss_weight),
                _resolved(plain, _metric_or_accuracy),
                _resolved(weighted, _metric_or_accuracy),
            )
        self.outputs: Outputs | None = None
        self.layer_names: Sequence[str] | None = None
        self.output_losses: dict[int, LossMean] = {}
        # For each metric: its log key, its output, whether it is weighted, and itself.
        self.entries: list[tuple[str, int, bool, Any]] = []
        self.has_metrics = any(m is not None for m in nest.flatten((plain, weighted)))
        self.batch_rows, self.has_seen_targets = 1, False
        self.has_own_loss = not self.all_losses or any(
            not (isinstance(one, FunctionLoss) and is_built_in(type(one)))
            for one in self.all_losses
        )
        self.is_built_in = not self.has_own_loss and all(
            is_built_in(type(m)) and not m._kerasish_wraps_user_code for m in self.given_metrics
        )

    @staticmethod
    def _loss_weight(weight: Any) -> Any:
        if isinstance(weight, Variable):
            return weight
        return checks.number("compile", "loss_weights", weight, least=float("-inf"))

    @property
    def all_losses(self) -> list[Loss]:
        return [loss for loss in nest.flatten(self._kerasish_specs[0]) if loss is not None]

    @property
    def may_read_variables(self) -> bool:
        weights = nest.flatten(self._kerasish_specs[1])
        has_users_loss = self.has_own_loss and bool(self.all_losses)
        return has_users_loss or any(isinstance(weight, Variable) for weight in weights)

    @property
    def given_metrics(self) -> list[Metric]:
        return [m for m in nest.flatten(self._kerasish_specs[2:]) if isinstance(m, Metric)]

    def bind(self, structure: Nest) -> Outputs:
        """Matches everything to outputs of this structure."""
        if structure is None:
            raise ValueError("Got None as the model's output. Does `call` lack its `return`?")
        outputs = Outputs(structure, self.layer_names)
        loss, loss_weights, plain, weighted = self._kerasish_specs
        if outputs.has_one_each(loss):
            self.losses = outputs.spread(loss, "loss")
            weights = outputs.spread(loss_weights, "loss_weights")
        else:
            self.losses, weights = self._place_nested(outputs, loss, loss_weights)
        self.loss_weights = [1.0 if w is None else w for w in weights]
        parts: dict[int, Nest] = {i: i for i, one in enumerate(self.losses) if one is not None}
        parts |= enumerate((term.part for term in self._kerasish_further), len(outputs))
        several, keys, means = len(outputs) > 1, {"loss"}, {}
        for place, part in parts.items() if several or len(parts) > 1 else ():
            stem = "_".join(outputs.names[i] for i in nest.flatten(part))
            keys.add(key := naming.unused_name(f"{stem}_loss", keys))
            means[place] = LossMean(key, self.dtype)
        self.output_losses, self.entries, used = means, [], set()
        for is_weighted, spec in (False, plain), (True, weighted):
            for i, group in enumerate(self._metrics_by_output(outputs, spec, is_weighted)):
                for metric in group:
                    if not isinstance(metric, str):
                        # One instance cannot keep the state of two.
                        metric = copy.deepcopy(metric) if id(metric) in used else metric
                        used.add(id(metric))
                    if isinstance(metric, TorchMetric):
                        metric.takes_logits = getattr(self.losses[i], "from_logits", False)
                    prefix = f"{outputs.names[i]}_" if several else ""
                    name = getattr(metric, "name", metric)
                    if is_weighted and prefix + name in keys:
                        name = f"weighted_{name}"
                    key = naming.unused_name(prefix + name, keys)
                    keys.add(key)
                    self.entries.append((key, i, is_weighted, metric))
        self.entries.sort(key=lambda entry: entry[1])
        self.outputs = outputs
        self._kerasish_grew()
        self._kerasish_set_other_state(self._kerasish_resumed)
        return outputs

    def _place_nested(self, outputs: Outputs, loss: Nest, weights: Nest) -> tuple[list, list]:
        """Each output's first loss, and its weight. The others become further terms."""
        given, parts = nest.flatten(loss), outputs.parts_for(loss, outputs.whole)
        is_by_name = isinstance(weights, dict)
        if is_by_name and isinstance(loss, dict) and weights.keys() <= loss.keys():
            weights = {key: _like(entry, weights.get(key)) for key, entry in loss.items()}
        elif is_by_name:
            raise checks.refuse("compile", "loss_weights", weights, "the structure of `loss`")
        factors = nest.flatten(_like(loss, weights))
        if len(factors) != len(given):
            expected = f"a number for each of the {len(given)} entries of `loss`"
            raise checks.refuse("compile", "loss_weights", weights, expected)
        firsts: list[Any] = [None] * len(outputs)
        first_factors, further = list(firsts), []
        for one, factor, whole in zip(given, factors, parts, strict=True):
            # A built-in loss takes one tensor, and so each of several in turn.
            is_known = one is None or one._kerasish_is_known
            for part in nest.flatten(whole) if is_known else [whole]:
                if one is not None and isinstance(part, int) and firsts[part] is None:
                    firsts[part], first_factors[part] = one, factor
                elif one is not None:
                    further.append(Term(one, 1.0 if factor is None else factor, part))
        self._kerasish_further = further
        return firsts, first_factors

    def _kerasish_other_state(self) -> Config:
        listed = ((key, m) for key, *_, m in self.entries if isinstance(m, Metric))
        states = {key: metric._kerasish_other_state() for key, metric in listed}
        return {key: state for key, state in states.items() if state} or self._kerasish_resumed

    def _kerasish_set_other_state(self, state: Config) -> None:
        self._kerasish_resumed = state if self.outputs is None else {}
        for key, *_, metric in self.entries:
            if key in state:
                metric._kerasish_set_other_state(state[key])

    @staticmethod
    def _metrics_by_output(outputs: Outputs, spec: Nest, is_weighted: bool) -> list[list[Any]]:
        what = "weighted_metrics" if is_weighted else "metrics"
        if isinstance(spec, dict):
            groups = outputs.by_name(spec, what)
        elif (
            len(outputs) > 1
            and isinstance(spec, list | tuple)
            and (
                any(isinstance(entry, nest.NESTS) for entry in spec)
                or (len(spec) == len(outputs) and not outputs.keyed)
            )
        ):
            groups = outputs.by_position(spec, what)
        else:
            groups = [spec] * len(outputs)
        return [[m for m in nest.flatten(group) if m is not None] for group in groups]

    def _per_output(
        self, y: Nest, y_pred: Nest, sample_weight: Nest, needed: Any
    ) -> tuple[list, list, list]:
        outputs = self.outputs
        assert outputs is not None
        predictions = nest.flatten(y_pred)
        if len(predictions) != len(outputs):
            raise ValueError(
                f"The model gave {len(predictions)} outputs, expected {len(outputs)} as before."
            )
        targets = outputs.targets(y, [i in needed for i in range(len(outputs))], self.has_own_loss)
        return targets, predictions, outputs.spread(sample_weight, "sample_weight")

    def _operands(self, y: Nest, y_pred: Nest, sample_weight: Nest) -> tuple[list, list, tuple]:
        """The outputs' losses and then the further ones; their weights; and their arguments."""
        further = self._kerasish_further
        needed = [i for i, loss in enumerate(self.losses) if loss is not None]
        needed += [i for term in further for i in nest.flatten(term.part)]
        targets, predictions, weights = self._per_output(y, y_pred, sample_weight, needed)
        for loss, _, part in further:
            first, *others = (weights[i] for i in nest.flatten(part))
            if any(other is not first for other in others):
                raise ValueError(
                    f"{loss.name} is a loss of several outputs, which got different sample "
                    "weights. Pass one array as sample_weight."
                )
            targets.append(nest.map_leaves(targets.__getitem__, part))
            predictions.append(nest.map_leaves(predictions.__getitem__, part))
            weights.append(first)
        listed = [*self.losses, *(term.loss for term in further)]
        factors = [*self.loss_weights, *(term.weight for term in further)]
        return listed, factors, (targets, predictions, weights)

    def loss_terms(
        self, y: Nest, y_pred: Nest, sample_weight: Nest, weigh: Callable[..., Any] | None = None
    ) -> list[Tensor]:
        """Each output's weighted loss. Call it inside a frame. `weigh` stands in for `weighed`."""
        if self.outputs is None:
            self.bind(y_pred)
        if (
            len(self.losses) == 1
            and kernels.is_tensor(y)
            and kernels.is_tensor(y_pred)
            and sample_weight is None
            and not self._kerasish_further
        ):
            parts: tuple = [y], [y_pred], [None]
            listed, factors = self.losses, self.loss_weights
        elif isinstance(y_pred, dict) and self._is_left_to(y_pred):
            return [as_tensor(y_pred["loss"])]
        else:
            listed, factors, parts = self._operands(y, y_pred, sample_weight)
        terms, weigh = [], weigh or self.weighed
        for i, loss in enumerate(listed):
            if loss is not None:
                if not self.has_seen_targets:
                    _check_binary_targets(loss, parts[0][i], tags.mask_of(parts[1][i]), parts[2][i])
                value = loss(parts[0][i], parts[1][i], parts[2][i])
                if value.ndim:
                    value = reduced(loss, value, tags.mask_of(value))
                terms.append(weigh(i, loss, value, factors[i]))
        vars(self)["has_seen_targets"] = True
        return terms

    def weighed(self, place: int, loss: Loss, value: Tensor, weight: Any) -> Tensor:
        """Logs one loss's value for a batch, and gives its term in the total."""
        is_one, running = type(weight) is float and weight == 1, context.call
        term = value if is_one else ops.multiply(value, weight)
        own = shares.shares_of(value) if running is None or running.masked else ()
        if self.output_losses:
            mean = self.output_losses[place]
            (mean.update_state if own else mean.add)(value, self.batch_rows)
        return shares.as_mean_over(own[0].size, term) if own else term

    def goes_by_row(self, y_pred: Nest) -> bool:
        """Whether each loss and metric is known to take each row of these outputs by itself."""
        if self.outputs is None:
            self.bind(y_pred)
        outputs = nest.flatten(y_pred)
        placed = [*enumerate(self.losses), *((t.part, t.loss) for t in self._kerasish_further)]
        return all(
            loss is None or (isinstance(i, int) and loss._kerasish_is_by_row(outputs[i]))
            for i, loss in placed
        ) and all(
            isinstance(metric, str) or metric._kerasish_sums_rows(outputs[i])
            for _, i, _, metric in self.entries
        )

    def _is_left_to(self, outputs: Config) -> bool:
        """Whether the only loss is among the outputs, as a model of `transformers` gives it."""
        added = context.call.losses if context.call else ()
        # A penalty on activity comes on top of a loss, and is never meant to be the only one.
        has_other = self.all_losses or any(
            getattr(layer, "activity_regularizer", None) is None for layer, _ in added
        )
        return not has_other and getattr(outputs.get("loss"), "ndim", None) == 0

    def sloped(self, y: Tensor, y_pred: Tensor) -> tuple[SlopedLoss, Tensor, Tensor] | None:
        """The loss's kind and operands, if it is the only one and `loss_slope` knows it."""
        if self.outputs is None:
            self.bind(y_pred)
        loss, weight = self.losses[0], self.loss_weights[0]
        is_lone = (
            len(self.losses) == 1
            and not self.output_losses
            and type(weight) is float
            and weight == 1
        )
        if not (is_lone and loss is not None and loss._kerasish_slope) or self.has_own_loss:
            return None
        if not self.has_seen_targets:
            _check_binary_targets(loss, y, tags.mask_of(y_pred))
            self.has_seen_targets = True
        operands = loss._kerasish_plain_operands(y, y_pred)
        return operands and (loss._kerasish_slope, *operands)

    @property
    def can_queue(self) -> bool:
        """Whether several batches may be joined into one update."""
        return self.outputs is not None and all(
            not isinstance(m, str) and is_built_in(type(m)) and m._kerasish_additive
            for *_, m in self.entries
        )

    def update_state(self, y_true: Nest, y_pred: Nest, sample_weight: Nest = None) -> None:
        if self.has_metrics:
            with kernels.recording(False):
                at_boundary(self._update, y_true, y_pred, sample_weight)

    def _update(self, y: Nest, y_pred: Nest, sample_weight: Nest) -> None:
        if self.outputs is None:
            self.bind(y_pred)
        needed = {entry[1] for entry in self.entries}
        targets, predictions, weights = self._per_output(y, y_pred, sample_weight, needed)
        for position, (key, i, is_weighted, metric) in enumerate(self.entries):
            prediction = as_tensor(predictions[i])
            prediction = tags.with_mask(tags.detached(prediction), tags.mask_of(prediction))
            if isinstance(metric, str):
                metric = _accuracy_for(metric, self.losses[i], targets[i], prediction)
                self.entries[position] = key, i, is_weighted, metric
                self._kerasish_grew()
            measure(metric, self.losses[i], targets[i], prediction, weights[i], is_weighted)

    @property
    def metrics(self) -> list[Metric]:
        compiled = [metric for *_, metric in self.entries if not isinstance(metric, str)]
        return [*self.output_losses.values(), *compiled]

    @property
    def variables(self) -> list[Variable]:
        return [variable for metric in self.metrics for variable in metric.variables]

    def reset_state(self) -> None:
        self._kerasish_ledger.pending = ()  # What a restore still holds for it is void too.
        self._kerasish_resumed = {}
        for metric in self.metrics if self.outputs is not None else self.given_metrics:
            metric.reset_state()

    @property
    def keys(self) -> list[str]:
        """The log keys, as far as they can be known before the first batch."""
        if self.outputs is None:
            listed = [m for m in nest.flatten(self._kerasish_specs[2:]) if m is not None]
            return [getattr(metric, "name", metric) for metric in listed]
        if any(isinstance(metric, str) for *_, metric in self.entries) or not all(
            m.count for m in self.output_losses.values()
        ):
            return [mean.name for mean in self.output_losses.values()] + [
                e[0] for e in self.entries
            ]
        return list(self.result())

    def result(self) -> Logs:
        logs = {mean.name: mean.result() for mean in self.output_losses.values() if mean.count}
        for key, i, _, metric in self.entries:
            if not isinstance(metric, str):
                value = metric.result()
                prefix = (
                    f"{self.outputs.names[i]}_" if self.outputs and len(self.outputs) > 1 else ""
                )
                if not isinstance(value, dict):
                    logs[key] = value
                    continue
                for name, one in value.items():
                    logs[naming.unused_name(prefix + name, logs)] = one
        return logs
