"""The methods and arguments that a model had in Keras 2."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from kerasish import ops
from kerasish.base import checks, keras1, naming, nest, tracebacks
from kerasish.base.checks import Function
from kerasish.base.properties import soft_property
from kerasish.base.types import Config, Nest, Tensor
from kerasish.data.sequence import WORKER_ARGUMENTS, PyDataset, Wrapped
from kerasish.graph import free_symbols
from kerasish.graph.boundary import at_boundary
from kerasish.graph.plan import source_inputs
from kerasish.graph.symbol import is_symbol
from kerasish.layers.layer import Layer
from kerasish.models.graph import Graph
from kerasish.tracking.trackable import descend
from kerasish.training import built_in_steps
from kerasish.training.compiled import compiled_of
from kerasish.training.protocol import Trainable

_KERAS_1_NAMES = {
    "nb_epoch": "epochs", "nb_worker": "workers", "pickle_safe": "use_multiprocessing",
    "max_q_size": "max_queue_size",
}  # fmt: skip


def _refuse_mixture(model: Any, spelling: str = "") -> None:
    keras1.refuse_mixture(model, lambda: (part for _, part in descend(model)), spelling)


def _in_steps(model: Any, data: Any, steps: Any, kwargs: Config, name: str) -> tuple[Any, Any]:
    """`data` and its steps. Keras 1 gave the number of samples instead, as `name`."""
    if (samples := kwargs.pop(name, None)) is None:
        return data, steps
    _refuse_mixture(model, name)
    if steps is not None:
        raise ValueError(f"Got a number of steps and Keras 1's {name!r}. Pass only the steps.")
    if isinstance(data, Iterator) and not hasattr(data, "batch_size"):
        first = next(data)
        data = itertools.chain([first], data)
    elif isinstance(data, PyDataset | Iterator):
        first = None if hasattr(data, "batch_size") else data[0]  # type: ignore[index]
    else:
        return data, None  # Arrays are used whole, as in Keras 1.
    size = data.batch_size if first is None else len(nest.flatten(first)[0])
    return data, math.ceil(samples / size)


def run_arguments(method: Function) -> Function:
    """Takes `workers=` and its kin, which as in Keras 2 matter only for a `Sequence`.

    Like `checks.known_keywords`, it refuses other names.
    """
    known, checked = checks.keywords_of(method)[0], checks.known_keywords(method)

    @functools.wraps(method)
    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            _refuse_mixture(args[0])  # For a model without a graph.
            if known.issuperset(kwargs):
                return method(*args, **kwargs)
            return run_with_old_names(*args, **kwargs)
        except Exception as error:
            tracebacks.filter_error(error)  # Here, since a decorator would add a frame.
            raise

    def run_with_old_names(*args: Any, **kwargs: Any) -> Any:
        for old in kwargs.keys() & _KERAS_1_NAMES.keys():
            _refuse_mixture(args[0], old)
            kwargs[_KERAS_1_NAMES[old]] = kwargs.pop(old)
        if not kwargs.keys().isdisjoint(WORKER_ARGUMENTS):
            settings = {name: kwargs.pop(name) for name in WORKER_ARGUMENTS if name in kwargs}

            def wrap(x: Any) -> Any:
                return Wrapped(x, **settings) if isinstance(x, PyDataset) else x

            args, kwargs = tuple(map(wrap, args)), {name: wrap(x) for name, x in kwargs.items()}
        return checked(*args, **kwargs)

    return cast(Function, run)


def _offer_symbols(model: Any, arguments: Nest) -> None:
    """Has each call compute the symbolic tensors that a loss or a metric names, as a VAE's does."""
    if (graph := model._kerasish_graph) is None:
        return
    given = set(map(id, graph.flat_inputs))
    named = free_symbols.named_by(arguments)
    if symbols := [x for x in named if given.issuperset(map(id, source_inputs(x)))]:
        # Only the plan changes, so that the model's layers and files stay as they are.
        sides = (*model._kerasish_side_outputs, free_symbols.for_loss(symbols))
        graph.plan = Graph(model, graph.inputs, graph.outputs, graph.strict, sides).plan


def compile_arguments(method: Function) -> Function:
    @tracebacks.filtered
    @functools.wraps(method)
    def compile(*args: Any, **kwargs: Any) -> Any:
        # Weights for each step need no announcing: their shape says so.
        checks.choice(
            "compile",
            "sample_weight_mode",
            kwargs.pop("sample_weight_mode", None),
            (None, "temporal"),
        )
        kwargs.pop("experimental_run_tf_function", None)  # It chose between equal ways to run.
        checks.unsupported("compile", target_tensors=kwargs.pop("target_tensors", None))
        # Keras 2 had `metrics` after `loss`. No loss weight is a name or a function.
        is_named = len(args) == 4 and "metrics" not in kwargs
        if is_named and any(isinstance(x, str) or callable(x) for x in nest.flatten(args[3])):
            args, kwargs["metrics"] = args[:3], args[3]
        result = method(*args, **kwargs)
        _offer_symbols(args[0], (args[1:], kwargs))
        return result

    return cast(Function, compile)


class AddLoss(Layer, built_in=True):
    """Carries a symbolic loss in a graph."""

    supports_masking = True

    def call(self, inputs: Tensor) -> Tensor:
        self.add_loss(ops.mean(inputs))
        return inputs


class AddMetric(Layer, built_in=True):
    """Carries a symbolic metric in a graph."""

    supports_masking = True

    def __init__(self, metric_name: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.metric_name = metric_name

    def call(self, inputs: Tensor) -> Tensor:
        self.add_metric(inputs, self.metric_name)
        return inputs


class Keras2Model(Trainable, built_in=True):
    """Mixed into `Model`."""

    fit: Callable[..., Any]
    evaluate: Callable[..., Any]
    predict: Callable[..., Any]
    _kerasish_add_side_output: Callable[[Any], None]

    def add_loss(self, loss: Any) -> None:
        """`Layer.add_loss`, which here also takes a symbolic tensor of this model's graph."""
        for term in nest.flatten(loss):
            if is_symbol(term):
                self._kerasish_add_side_output(AddLoss()(term))
            else:
                super().add_loss(term)

    def add_metric(
        self, value: Any, name: str | None = None, aggregation: str | None = None
    ) -> None:
        """`Layer.add_metric`, which here also takes a symbolic tensor of this model's graph."""
        if is_symbol(value) and name is not None and aggregation in (None, "mean"):
            self._kerasish_add_side_output(
                AddMetric(name, name=naming.generate_name("add_metric"))(value)
            )
        else:
            super().add_metric(value, name, aggregation)

    @soft_property
    def input_names(self) -> list[str]:
        """The names of its `inputs`."""
        return [x.name for x in self.inputs]  # type: ignore[attr-defined]

    @soft_property
    def compiled_metrics(self) -> Any:
        """Has `update_state(y, y_pred, sample_weight=None)` and `metrics`."""
        return compiled_of(self, "compiled_metrics").objective

    def compiled_loss(
        self,
        y_true: Nest,
        y_pred: Nest,
        sample_weight: Nest = None,
        regularization_losses: Any = None,
    ) -> Tensor:
        """The compiled losses plus `regularization_losses`. It is also logged as "loss"."""
        compiled = compiled_of(self, "compiled_loss")

        def total(y_true: Nest, y_pred: Nest, sample_weight: Nest, extra: list[Tensor]) -> Tensor:
            loss = built_in_steps.total_loss(
                self, compiled.objective.loss_terms(y_true, y_pred, sample_weight) + extra
            )
            compiled.loss_mean.offer(loss)
            return loss

        return at_boundary(total, y_true, y_pred, sample_weight, list(regularization_losses or ()))

    def fit_generator(
        self,
        generator: Any,
        steps_per_epoch: int | None = None,
        epochs: int = 1,
        verbose: int = 1,
        callbacks: Any = None,
        validation_data: Any = None,
        validation_steps: int | None = None,
        **kwargs: Any,
    ) -> Any:
        """Keras 2's way to `fit` on a source of batches. `fit` takes one itself."""
        generator, steps_per_epoch = _in_steps(
            self, generator, steps_per_epoch, kwargs, "samples_per_epoch"
        )
        validation_data, validation_steps = _in_steps(
            self, validation_data, validation_steps, kwargs, "nb_val_samples"
        )
        kwargs |= {"validation_data": validation_data, "validation_steps": validation_steps}
        kwargs |= {"steps_per_epoch": steps_per_epoch, "verbose": verbose, "callbacks": callbacks}
        return self.fit(generator, epochs=epochs, **kwargs)

    def evaluate_generator(
        self, generator: Any, steps: int | None = None, *, verbose: int = 0, **kwargs: Any
    ) -> Any:
        """Keras 2's way to `evaluate` on a source of batches. `evaluate` takes one itself."""
        generator, steps = _in_steps(self, generator, steps, kwargs, "val_samples")
        return self.evaluate(generator, steps=steps, verbose=verbose, **kwargs)

    def predict_generator(
        self, generator: Any, steps: int | None = None, *, verbose: int = 0, **kwargs: Any
    ) -> Any:
        """Keras 2's way to `predict` on a source of batches. `predict` takes one itself."""
        generator, steps = _in_steps(self, generator, steps, kwargs, "val_samples")
        return self.predict(generator, steps=steps, verbose=verbose, **kwargs)

    def predict_proba(self, x: Nest, batch_size: int | None = None, verbose: int = 0) -> Any:
        """Keras 2's name for `predict`. It does not turn logits into probabilities."""
        return self.predict(x, batch_size, verbose)

    def predict_classes(
        self, x: Nest, batch_size: int | None = None, verbose: int = 0
    ) -> np.ndarray:
        """The likeliest class; or for one unit, whether it is over 0.5 (over 0 for logits)."""
        scores = self.predict(x, batch_size, verbose)
        if scores.shape[-1] > 1:
            return scores.argmax(-1)
        is_logit = getattr(getattr(self, "loss", None), "from_logits", False)
        return (scores > (0.0 if is_logit else 0.5)).astype("int32")
