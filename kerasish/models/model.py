"""A network that can be trained."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from kerasish import distribution, optimizers
from kerasish.backend.selection import kernels
from kerasish.base import (
    allocator,
    checks,
    dtypes,
    hooks,
    nest,
    printing,
    ranks,
    settings,
    text,
    tracebacks,
)
from kerasish.base.atomic import name_of
from kerasish.base.built_in import overrides
from kerasish.base.context import context
from kerasish.base.errors import describe, warn
from kerasish.base.signatures import replace_method
from kerasish.base.types import Config, Identifier, Logs, Nest, PathLike, Tensor
from kerasish.callbacks import Callback, History, progress
from kerasish.callbacks.dispatch import Dispatcher
from kerasish.data import frames
from kerasish.data.adapters import ArrayAdapter, DataAdapter
from kerasish.data.batch import unpack_x_y_sample_weight
from kerasish.graph.boundary import at_boundary, plain
from kerasish.graph.dry_run import dry_run
from kerasish.layers.layer import family, layers_in
from kerasish.models import keras2
from kerasish.models.loss_scaling import needs_loss_scale
from kerasish.models.network import Network
from kerasish.models.saving import Saveable
from kerasish.models.state_trees import StateTrees
from kerasish.models.step_functions import StepFunctions
from kerasish.tensors import collective_checks
from kerasish.tensors.convert import as_tensor
from kerasish.tracking import paths, stateless
from kerasish.tracking.layer_utils import unique
from kerasish.tracking.trackable import check_nothing_is_missed
from kerasish.tracking.walk import no_dependency
from kerasish.training import built_in_steps, inputs, loop, prediction
from kerasish.training.compiled import Compiled, compiled_of, offering_its_result
from kerasish.training.objective import Objective, with_ours_for_foreign
from kerasish.training.outputs import UnorderedError
from kerasish.training.runner import apart_from_caller
from kerasish.training.step import flat_logs

Verbose = int | str
Callbacks = Sequence[Callback] | None
_MAY_READ_THE_LOSS = "compile", "compute_loss", "train_step", "test_step"


def _new_jit(model: "Model") -> Any:
    from kerasish.training.capture import Jit  # Late, since most runs compile nothing.

    if layer := next((layer for layer in layers_in(model) if not layer.supports_jit), None):
        warn(
            f"{describe(model)} trains without jit_compile: {describe(layer)} has supports_jit off."
        )
        return None
    return Jit()


@family.register
class Model(Network, keras2.Keras2Model, Saveable, StateTrees, StepFunctions, built_in=True):
    """A network with `compile`, `fit`, `evaluate` and `predict`.

    Make one as `Model(inputs, outputs)`, or subclass it: assign layers and variables to attributes
    in `__init__`, and define `call`. `docs/training.md` covers the methods that can be overridden.

    Calling it, as `model(x)`, gives tensors. Dropout and batch statistics then act as in
    inference, unless `training=True` is passed.

    >>> inputs = kerasish.Input((4,))
    >>> outputs = layers.Dense(3, "softmax")(layers.Dense(8, "relu")(inputs))
    >>> model = kerasish.Model(inputs, outputs)
    >>> model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    >>> x, y = np.eye(4), np.array([0, 1, 2, 0])
    >>> history = model.fit(x, y, epochs=2, verbose=0)
    >>> model.predict(x, verbose=0).shape
    (4, 3)
    """

    optimizer: Any = None
    loss: Any = None
    history: Any = None
    stop_training = stop_evaluating = stop_predicting = False
    # As `compile` was given them. Setting either of the first two holds from the next run.
    jit_compile = run_eagerly = False
    steps_per_execution = 1
    _kerasish_compiled: Compiled | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "compute_loss" in vars(cls):
            replace_method(cls, "compute_loss", offering_its_result)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("loss", "loss_weights") and self._kerasish_would_ignore(name, value):
            raise AttributeError(
                f"{describe(self)}: setting {name} would not change what it is trained on. Call "
                f"compile(model.optimizer, {name}=..., ...) again."
            )
        super().__setattr__(name, value)
        if name in ("jit_compile", "run_eagerly") and (compiled := self._kerasish_compiled):
            compiles = self.jit_compile not in ("auto", None, False) and not self.run_eagerly
            compiled.jit = (compiled.jit or _new_jit(self)) if compiles else None
            compiled.run_eagerly = bool(self.run_eagerly)

    def _kerasish_would_ignore(self, name: str, value: Any) -> bool:
        """Only `compile` changes the objective, unless the user's own methods read these."""
        given = vars(self).get("_kerasish_compiled_with")
        if not given or given["loss"] is None or value is given[name]:
            return False
        if any(overrides(self, method) for method in _MAY_READ_THE_LOSS):
            return False
        # A `call` may keep its tensors under these names.
        return not any(map(kernels.is_tensor, nest.flatten(value)))

    @keras2.compile_arguments
    @checks.known_keywords
    def compile(
        self,
        optimizer: Identifier = "rmsprop",
        loss: Nest = None,
        loss_weights: Nest = None,
        metrics: Nest = None,
        weighted_metrics: Nest = None,
        run_eagerly: bool | None = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """Says what to minimise, how, and what to report. `fit` and `evaluate` need it first.

        It changes no weight. Calling it again replaces all these settings, and a new optimizer
        starts without state.

        Args:
            optimizer: A name such as "adam", an `Optimizer`, or one of torch's as a class or an
                instance.
            loss: A name, a `Loss` or a function of `(y_true, y_pred)`. For several outputs: one for
                all, a list by position, or a dict by output name. A list in place of one loss is a
                sum, and a function in place of several outputs gets all. With None, the loss is
                what layers add.
            loss_weights: Each output's factor in the total loss: a list by position, or a dict by
                output name.
            metrics: Names, `Metric`s or functions, which are logged but not minimised. "accuracy"
                picks the one that suits the loss. For several outputs, they are laid out as `loss`
                is.
            weighted_metrics: Metrics that also take the sample weights, in the same forms as
                `metrics`.
            run_eagerly: Keeps steps out of CUDA graphs. Nothing else is compiled by default.
            steps_per_execution: Steps are always run one by one; this changes no result.
            jit_compile: True compiles the whole training step. "auto" compiles nothing.
            auto_scale_loss: If a layer is "mixed_float16", wrap the optimizer in a
                `LossScaleOptimizer`.

        >>> model = kerasish.Sequential([kerasish.Input((4,)), layers.Dense(3)])
        >>> loss = kerasish.losses.SparseCategoricalCrossentropy(from_logits=True)
        >>> model.compile(kerasish.optimizers.Adam(0.01), loss, metrics=["accuracy"])
        >>> model.metrics_names
        ['loss', 'accuracy']
        """
        checks.choice("compile", "jit_compile", jit_compile, ("auto", True, False, None))
        compiles = jit_compile not in ("auto", None, False)
        if compiles and run_eagerly:
            raise ValueError("compile: got both run_eagerly=True and jit_compile=True. Drop one.")
        checks.integer("compile", "steps_per_execution", steps_per_execution)
        check_nothing_is_missed(self, may_be_saved=False)
        paths.make_unique(self)
        optimizer = optimizers.get(optimizer)
        if optimizer is not None and not isinstance(optimizer, optimizers.Optimizer):
            raise checks.refuse("compile", "optimizer", optimizer, "a name or a kerasish Optimizer")
        for part in [self] if optimizer is None else [self, optimizer]:
            hooks.check(part)  # One may have been put on its class since it was made.
        if optimizer is not None:
            optimizer._kerasish_check_model(self)
        if auto_scale_loss and needs_loss_scale(self, optimizer):
            optimizer = optimizers.LossScaleOptimizer(optimizer)
        given = dict(
            loss=loss, loss_weights=loss_weights, metrics=metrics, weighted_metrics=weighted_metrics
        )
        given = with_ours_for_foreign(given, dtype := self._kerasish_loss_dtype())
        objective = Objective(given, dtype)
        if (graph := self._kerasish_graph) is not None and self._kerasish_runs_graph():
            objective.layer_names = graph.output_names
            if not (overrides(self, "train_step") or overrides(self, "compute_loss")):
                with suppress(UnorderedError):  # Keras's guide compiles so, and then again.
                    objective.bind(graph.outputs)  # So that a wrong name or count fails here.
        self.optimizer = optimizer
        super().__setattr__("loss", no_dependency(None))
        vars(self)["loss"] = loss  # Untracked, but what it holds has not been opted out.
        self._kerasish_compiled = Compiled(self, objective, _new_jit(self) if compiles else None)
        self._kerasish_compiled.run_eagerly = bool(run_eagerly)
        vars(self).update(
            jit_compile=self._kerasish_compiled.jit is not None,
            run_eagerly=bool(run_eagerly),
            steps_per_execution=steps_per_execution,
        )
        self._kerasish_compiled_with = given

    def get_compile_config(self) -> Config:
        """The arguments of `compile` as a config. It is empty if the model is not compiled."""
        outputs = self._kerasish_compiled and self._kerasish_compiled.objective.outputs
        if outputs and outputs.tells_tuples_from_lists:
            warn(
                f"{describe(self)} is saved uncompiled: its nested `loss` depends on which lists "
                "are tuples, and a file does not keep that. Give it a dict of outputs."
            )
            return {}
        return super().get_compile_config()

    @property
    def compiled(self) -> bool:
        """Whether `compile` has been called."""
        return self._kerasish_compiled is not None

    def _kerasish_loss_dtype(self) -> str:
        is_wide = self.dtype == "float64" or any(v.dtype == "float64" for v in self.weights)
        return "float64" if is_wide else dtypes.at_least_32(dtypes.floatx())

    def _kerasish_inputs_as_arrays(self, inputs: Nest) -> Nest:
        return super()._kerasish_inputs_as_arrays(nest.with_dicts(inputs))

    def _kerasish_data_needs(self) -> tuple[bool, bool, bool]:
        """Whether it has just one input, whether just one output, and whether it needs float64."""
        graph = self._kerasish_graph
        if graph is None or not self._kerasish_runs_graph():
            return False, False, self.dtype == "float64" or not self.autocast
        keep_float64 = any(x.dtype != "float32" for x in graph.flat_inputs)
        custom = overrides(self, "train_step")
        return (
            len(graph.flat_inputs) == 1 and not custom,
            len(graph.flat_outputs) == 1 and not (custom or overrides(self, "compute_loss")),
            keep_float64,
        )

    # --- Metrics.

    @property
    def metrics(self) -> list[Any]:
        """What each epoch resets: the loss's mean, the compiled metrics as one, and those on
        attributes.
        """
        compiled = self._kerasish_compiled
        if compiled is None:
            return super().metrics
        objective = compiled.objective
        reports = objective.has_metrics or objective.output_losses
        inside = set(map(id, objective.metrics))
        others = [metric for metric in super().metrics if id(metric) not in inside]
        return [compiled.loss_mean, *[objective] * bool(reports), *others]

    @property
    def metrics_names(self) -> list[str]:
        """The log keys, in the order of what `evaluate` returns."""
        compiled = self._kerasish_compiled
        names: list[str] = []
        for metric in self._kerasish_all_metrics():
            is_objective = compiled is not None and metric is compiled.objective
            names += metric.keys if is_objective else flat_logs({metric.name: metric.result()})
        return list(dict.fromkeys(names))

    def _kerasish_all_metrics(self) -> list[Any]:
        compiled = self._kerasish_compiled
        return unique(
            [*((compiled.loss_mean, compiled.objective) if compiled else ()), *self.metrics]
        )

    def reset_metrics(self) -> None:
        """Starts the loss's mean and every metric afresh, as each epoch does."""
        for metric in self._kerasish_all_metrics():
            metric.reset_state()

    def get_metrics_result(self) -> Logs:
        """The loss's mean and each metric's result since the last reset, as a dict by log key."""
        return flat_logs({metric.name: metric.result() for metric in self._kerasish_all_metrics()})

    # --- What a subclass may override.

    def compute_loss(
        self,
        x: Nest = None,
        y: Nest = None,
        y_pred: Nest = None,
        sample_weight: Nest = None,
        training: bool = True,
    ) -> Tensor:
        """The compiled losses of `y_pred`, plus `self.losses`. Override it to minimise another.

        Args:
            x: The batch's inputs. Only an override needs them.
            y: Its targets.
            y_pred: The model's outputs for it.
            sample_weight: Its weights, or None.
            training: Whether this is a training step. Only an override needs it.
        """
        compiled = compiled_of(self, "compute_loss")
        objective = compiled.objective

        def total(y: Nest, y_pred: Nest, sample_weight: Nest) -> Tensor:
            terms = objective.loss_terms(y, y_pred, sample_weight) if objective.all_losses else []
            loss = built_in_steps.total_loss(self, terms + [plain(term) for term in self.losses])
            compiled.loss_mean.offer(loss)
            return loss

        return at_boundary(total, y, y_pred, sample_weight)

    def compute_metrics(self, x: Nest, y: Nest, y_pred: Nest, sample_weight: Nest = None) -> Logs:
        """Updates the compiled metrics, and returns every metric's result."""
        compiled_of(self, "compute_metrics").objective.update_state(y, y_pred, sample_weight)
        return self.get_metrics_result()

    def train_step(self, data: Nest) -> Logs:
        """Trains on `x`, `(x, y)` or `(x, y, sample_weight)`, and returns the logs.

        Override it for an update of your own: `fit` then calls it with each batch, and keeps its
        epochs, callbacks and validation.
        """
        stateless.refuse_in_scope(self, "train_step")
        step = built_in_steps.TrainStep(self, compiled_of(self, "train_step"))
        with apart_from_caller(recording=True), step.running():
            return self._kerasish_step_once(step, data)

    def test_step(self, data: Nest) -> Logs:
        """Like `train_step`, in inference mode and without the update. `evaluate` runs it."""
        with apart_from_caller(recording=False):
            return self._kerasish_step_once(
                built_in_steps.TestStep(self, compiled_of(self, "test_step")), data
            )

    def _kerasish_step_once(self, step: built_in_steps.TestStep, data: Nest) -> Logs:
        if frames.holds_frame(data, frames.is_table):
            trains = isinstance(step, built_in_steps.TrainStep)
            source = inputs.source_for(self, *unpack_x_y_sample_weight(data), trains, True)
            data = source.as_batch()[0]
        batch = nest.map_leaves(
            lambda x: x if x is None or text.is_text(x) else plain(as_tensor(x)), data
        )
        rows = len(next(x for x in nest.flatten(batch) if x is not None))
        step(batch, rows)
        step.flush()
        return self.get_metrics_result()

    def predict_step(self, data: Nest) -> Nest:
        """The outputs for one batch of `predict`, in inference mode. Targets in it are ignored."""
        return self(unpack_x_y_sample_weight(data)[0], training=False)

    # --- Runs.

    @distribution.joint
    @keras2.run_arguments
    def fit(
        self,
        x: Nest = None,
        y: Nest = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Verbose = "auto",
        callbacks: Callbacks = None,
        validation_split: float = 0.0,
        validation_data: Nest = None,
        shuffle: bool | str = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: Nest = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Collection[int] = 1,
        micro_batch_size: int | None = None,
    ) -> History:
        """Trains the model, and returns a `History` of each epoch's loss and metrics.

        A later call goes on from the present weights and optimizer state. A NaN or infinite loss or
        gradient raises `NonFiniteError`, and that step changes nothing.

        Args:
            x: The inputs: arrays, tensors, frames or data on disk, or lists or dicts of them. Or a
                source of `(x, y)` or `(x, y, sample_weight)`: a `data.Dataset`, a `utils.Sequence`,
                a torch `Dataset` or `DataLoader`, a generator or any other iterable. See
                `docs/data.md`.
            y: The targets, a row for each row of `x`, nested as the outputs are. None if `x` is a
                source, or if the loss needs none.
            batch_size: The rows in each update, by default 32. A source of whole batches keeps its
                own size.
            epochs: The epoch to stop after. From the start, that is the number of passes over the
                data.
            verbose: 0 prints nothing and 2 a line an epoch. 1 adds a bar in a terminal or notebook.
            callbacks: A list of `Callback`s, such as `EarlyStopping` and `ModelCheckpoint`.
            validation_split: The share of the rows to hold out for validation, from the end, before
                shuffling. `validation_data` overrides it.
            validation_data: What to evaluate after each epoch: `(x, y)`, `(x, y, sample_weight)` or
                a source. Its figures are logged as "val_loss" and so on.
            shuffle: Whether each pass has a new order. "batch" shuffles whole batches, which is
                quicker on disk. A `data.Dataset`, a `DataLoader` and a generator keep their own
                order.
            class_weight: From class index to weight, for training only. It multiplies
                `sample_weight`.
            sample_weight: A factor in the loss for each row, or for each step of each row. A source
                brings its own.
            initial_epoch: How many epochs are already done, for a run that goes on.
            steps_per_epoch: The batches in an epoch: by default all, and needed for an endless
                source. The next epoch goes on from there, and starts over at the end of the data.
            validation_steps: The most batches in a validation: by default all, and needed for an
                endless source.
            validation_batch_size: The rows in each batch of a validation, by default `batch_size`.
            validation_freq: Validate every so many epochs, or after those listed, counted from 1.
            micro_batch_size: The most rows that go through the model at once, in validation too.
                Each update is still the whole batch's. See `docs/performance.md`.

        >>> x = np.linspace(-1, 1, 20).reshape(20, 1)
        >>> model = kerasish.Sequential([layers.Dense(1)])
        >>> model.compile(kerasish.optimizers.SGD(0.3), "mse")
        >>> history = model.fit(x, 2 * x + 1, batch_size=5, epochs=15, verbose=0)
        >>> [round(float(weight), 2) for weight in model.weights]
        [2.0, 1.0]
        """
        compiled = compiled_of(self, "fit")
        stateless.refuse_in_scope(self, "fit")
        if not compiled.has_trained:
            check_nothing_is_missed(self)
        kernels.prepare_training()
        first = checks.integer("fit", "initial_epoch", initial_epoch, least=0)
        epochs = checks.integer("fit", "epochs", epochs, least=0)
        span = range(first, settings.limited("epochs", epochs) or 0)
        validated = inputs.validated_epochs(validation_freq, span.stop)
        verbosity = progress.verbosity("fit", verbose)
        sizes = {key: x for key, x in context.micro_batch_sizes.items() if key != id(self)}
        if micro_batch_size is not None:
            from kerasish.distribution.micro_batches import MicroBatches  # Few runs need it.

            size = checks.integer("fit", "micro_batch_size", micro_batch_size)
            sizes[id(self)] = MicroBatches(size)
        split = validation_split if validation_data is None else 0.0
        adapter, held_out = inputs.for_training(
            self,
            compiled,
            (x, y, sample_weight),
            batch_size,
            steps_per_epoch,
            shuffle,
            class_weight,
            split,
        )
        validation_data, validation = held_out or validation_data, None
        if validation_data is not None:
            rows = validation_batch_size or batch_size
            validation = inputs.for_validation(
                self, validation_data, rows, validation_steps, y is not None, adapter
            )
        strategy = distribution.strategy()
        with allocator.keeping_freed_memory(), context.setting(micro_batch_sizes=sizes):
            return loop.fit(
                self, strategy, adapter, span, validation, validated, callbacks, verbosity
            )

    def _kerasish_try_data(self, adapter: DataAdapter, validation: DataAdapter | None) -> None:
        if not overrides(self, "train_step"):
            is_built = self.built
            if ranks.together():  # One alone may have called it, but all open the data together.
                is_built = all(collective_checks.check("the building of a model", is_built))
            if not is_built:  # Callbacks expect the weights to exist.
                self._kerasish_try_first_batch(adapter)
            if validation is not None and not overrides(self, "test_step"):
                self._kerasish_try_first_batch(validation)  # A bad shape must not wait an epoch.

    def _kerasish_try_first_batch(self, adapter: DataAdapter) -> None:
        batch, rows = adapter.peek()
        if micro_batches := context.micro_batch_sizes.get(id(self)):
            batch = micro_batches.first_piece(batch, rows)
        with apart_from_caller(recording=False), dry_run():
            self(unpack_x_y_sample_weight(batch)[0], training=False)

    @distribution.joint
    @keras2.run_arguments
    def evaluate(
        self,
        x: Nest = None,
        y: Nest = None,
        batch_size: int | None = None,
        verbose: Verbose = "auto",
        sample_weight: Nest = None,
        steps: int | None = None,
        callbacks: Callbacks = None,
        return_dict: bool = False,
    ) -> Any:
        """Measures the loss and the metrics over all the data, in inference mode.

        Returns the loss alone if there are no metrics, and else a list in the order of
        `metrics_names`.

        Args:
            x: The inputs, or a source of batches, in any form that `fit` takes.
            y: The targets. None if `x` is a source.
            batch_size: The rows in each batch, by default 32.
            verbose: 0 prints nothing and 2 one line. 1 adds a bar in a terminal or notebook.
            sample_weight: A factor for each row, in the loss and in the `weighted_metrics`.
            steps: The most batches to take: by default all, and needed for an endless source.
            callbacks: A list of `Callback`s, whose `on_test_` hooks run.
            return_dict: Whether to return a dict by name instead.

        >>> model = kerasish.Sequential([layers.Identity()])
        >>> model.compile(loss="mse", metrics=["mae"])
        >>> x, y = np.array([[1.0], [3.0]]), np.zeros((2, 1))
        >>> model.evaluate(x, y, verbose=0, return_dict=True)
        {'loss': 5.0, 'mae': 2.0}
        """
        compiled_of(self, "evaluate")
        verbosity = progress.verbosity("evaluate", verbose)
        adapter = inputs.single_pass("evaluate", self, (x, y, sample_weight), batch_size, steps)
        events = Dispatcher(
            callbacks, self, {"verbose": verbosity, "epochs": 1, "steps": adapter.steps}
        )
        logs = loop.evaluate(self, distribution.strategy(), adapter, events, verbosity)
        return _results(logs, return_dict)

    @keras2.run_arguments
    def predict(
        self,
        x: Nest,
        batch_size: int | None = None,
        verbose: Verbose = "auto",
        steps: int | None = None,
        callbacks: Callbacks = None,
    ) -> Any:
        """The outputs for all rows, as NumPy arrays in the structure of the model's outputs.

        It goes batch by batch, in inference mode, and needs no `compile`. For tensors that carry
        gradients, call the model itself.

        Args:
            x: The inputs, or a source of batches, in any form that `fit` takes. Targets in a source
                are ignored.
            batch_size: The rows in each batch, by default 32.
            verbose: 0 prints nothing and 2 one line. 1 adds a bar in a terminal or notebook.
            steps: The most batches to take: by default all, and needed for an endless source.
            callbacks: A list of `Callback`s, whose `on_predict_` hooks run.

        >>> model = kerasish.Sequential([layers.Dense(1, kernel_initializer="ones")])
        >>> print(model.predict(np.array([[1.0, 2.0], [3.0, 4.0]]), verbose=0))
        [[3.]
         [7.]]
        """
        if verbose == 0 and batch_size is steps is callbacks is None:
            outputs = prediction.at_once(self, x, inputs.BATCH_SIZE)
            if outputs is not None:
                return outputs
        verbosity = progress.verbosity("predict", verbose)
        adapter = inputs.single_pass("predict", self, (x, None, None), batch_size, steps)
        params = {"verbose": verbosity, "epochs": 1, "steps": adapter.steps}
        events = Dispatcher(callbacks, self, params, is_joint=False)
        return loop.predict(self, adapter, events, verbosity)

    @distribution.joint
    @checks.known_keywords
    def train_on_batch(
        self,
        x: Nest,
        y: Nest = None,
        sample_weight: Nest = None,
        class_weight: Mapping[int, float] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """One update. Returns this batch's loss and metrics, as `evaluate` does.

        Args:
            x, y: The inputs and the targets, all of which are one batch.
            sample_weight: A factor in the loss for each row.
            class_weight: From class index to weight. It multiplies `sample_weight`.
            return_dict: Whether to return a dict by name.
        """
        compiled = compiled_of(self, "train_on_batch")
        stateless.refuse_in_scope(self, "train_on_batch")
        kernels.prepare_training()
        source = inputs.source_for(self, x, y, sample_weight, trains=True, is_one_batch=True)
        batch, rows = inputs.with_class_weights(source, class_weight, compiled).as_batch()
        logs = loop.train_on_batch(self, distribution.strategy(), batch, rows)
        return _results(logs, return_dict)

    @distribution.joint
    @checks.known_keywords
    def test_on_batch(
        self, x: Nest, y: Nest = None, sample_weight: Nest = None, return_dict: bool = False
    ) -> Any:
        """`evaluate` on one batch."""
        compiled_of(self, "test_on_batch")
        source = inputs.source_for(self, x, y, sample_weight, is_one_batch=True)
        adapter, events = (
            ArrayAdapter(source, source.rows, 1),
            Dispatcher(None, self, {}, is_joint=False),
        )
        return _results(
            loop.evaluate(self, distribution.strategy(), adapter, events, 0), return_dict
        )

    def predict_on_batch(self, x: Nest) -> Any:
        """`predict` on one batch. As in its two siblings, the arrays' lengths may differ."""
        try:
            if (outputs := prediction.at_once(self, x, math.inf)) is not None:
                return outputs
            source = inputs.source_for(self, x, is_one_batch=True, predicts=True)
            adapter = ArrayAdapter(source, source.rows, 1)
            return loop.predict(self, adapter, Dispatcher(None, self, {}, is_joint=False), 0)
        except Exception as error:
            tracebacks.filter_error(error)
            raise

    @checks.known_keywords
    def export(
        self,
        filepath: PathLike,
        format: str | None = None,
        verbose: bool | None = None,
        input_signature: Sequence[Any] | None = None,
    ) -> None:
        """Writes the inference call and its weights, to run where this class does not exist.

        Args:
            filepath: A file for "onnx", or a folder for "saved_model".
            format: "onnx", or "saved_model" for `kerasish.saved_model.load`. By default the first
                for a name that ends in ".onnx", and else the second.
            verbose: Whether to print where it was written.
            input_signature: A `TensorSpec`, or a nest of them, for each argument of `call`.
        """
        name = name_of(filepath)
        format = format or ("onnx" if name.lower().endswith(".onnx") else "saved_model")
        if checks.choice("export", "format", format, ("onnx", "saved_model")) == "onnx":
            from kerasish.export.onnx import export

            export(self, filepath, input_signature)
        else:
            from kerasish.saved_model import save

            save(self, filepath, input_signature=input_signature)
        if verbose:
            printing.say(f"Exported {self.name!r} to {name}")


family.alias(Model, "Functional")
family.alias(keras2.AddLoss, "AddLoss")
family.alias(keras2.AddMetric, "AddMetric")


def _results(logs: Logs, as_dict: bool) -> Any:
    if as_dict:
        return logs
    values = list(logs.values())
    return values[0] if len(values) == 1 else values
