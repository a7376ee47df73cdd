"""Trains a student model on what a teacher model computes. See `docs/training.md`."""

from collections.abc import Sequence
from typing import Any

from kerasish import losses, metrics, ops, tree
from kerasish.base import checks, registry
from kerasish.base.configurable import Configurable
from kerasish.base.docstrings import shares_arguments
from kerasish.base.errors import describe
from kerasish.base.types import Config, Nest, Tensor
from kerasish.models import Model

__all__ = ["DistillationLoss", "Distiller", "FeatureDistillation", "LogitsDistillation"]

family = registry.Family("distillation object", "keras.distillation")
_FOR_HARD_LABELS = (
    losses.sparse_categorical_crossentropy, losses.binary_crossentropy,
    losses.binary_focal_crossentropy, losses.categorical_focal_crossentropy,
    losses.SparseCategoricalCrossentropy, losses.BinaryCrossentropy,
    losses.BinaryFocalCrossentropy, losses.CategoricalFocalCrossentropy,
)  # fmt: skip


class DistillationLoss(Configurable, built_in=True):
    """Compares a teacher's outputs with a student's. A subclass defines `compute_loss`.

    >>> class Gap(kerasish.distillation.DistillationLoss):
    ...     def compute_loss(self, teacher_outputs, student_outputs):
    ...         return ops.mean(ops.abs(teacher_outputs - student_outputs))
    >>> float(Gap().compute_loss(ops.ones(2), ops.zeros(2)))
    1.0
    """

    teacher_layer_name: str | None = None
    student_layer_name: str | None = None

    def compute_loss(self, teacher_outputs: Nest, student_outputs: Nest, **kwargs: Any) -> Tensor:
        """A scalar."""
        raise NotImplementedError(f"{type(self).__name__} must define compute_loss.")

    def validate_outputs(self, teacher_outputs: Nest, student_outputs: Nest) -> None:
        """Raises ValueError if the two cannot be compared."""
        tree.assert_same_structure(teacher_outputs, student_outputs)

    def validate_model_compatibility(self, teacher: Model, student: Model) -> None:
        """Raises ValueError if the models do not have the layers that it names."""
        for model, name in (teacher, self.teacher_layer_name), (student, self.student_layer_name):
            if name is not None:
                if not hasattr(model, "inputs"):
                    raise ValueError(
                        f"{describe(self)}: got the layer name {name!r}, but {describe(model)} has "
                        "no graph. Build it from an Input."
                    )
                model.get_layer(name)


class _ByOutput(DistillationLoss, built_in=True):
    """Has one loss, or one or None for each output.

    Args:
        loss: A name, a function or a `Loss`, which gets the teacher's side as the target. A nest
            has one for each output, or None to leave it out.
    """

    def __init__(self, loss: Nest) -> None:
        self.loss = tree.map_structure(losses.get, loss, none_is_leaf=False)
        if all(part is None for part in tree.flatten(self.loss)):
            raise checks.refuse(self, "loss", loss, "at least one loss")

    def _compare(self, loss: Any, teacher: Tensor, student: Tensor) -> Tensor:
        return ops.mean(loss(teacher, student))

    def compute_loss(self, teacher_outputs: Nest, student_outputs: Nest, **kwargs: Any) -> Tensor:
        """The mean of each output's loss, summed over the outputs."""

        def term(loss: Any, teacher: Tensor, student: Tensor) -> Any:
            if loss is not None and tuple(teacher.shape) != tuple(student.shape):
                raise ValueError(
                    f"{describe(self)}: got the shape {tuple(student.shape)} from the student, "
                    f"expected the teacher's {tuple(teacher.shape)}. Add a layer that projects it."
                )
            return 0.0 if loss is None else self._compare(loss, teacher, student)

        each = self.loss
        if not tree.is_nested(each):
            each = tree.map_structure(lambda _: self.loss, teacher_outputs)
        return sum(tree.flatten(tree.map_structure(term, each, teacher_outputs, student_outputs)))


@family.register
class FeatureDistillation(_ByOutput, built_in=True):
    """The `loss` between the outputs of two named layers. Without a name, the model's output.

    Comparing an inner layer runs the student a second time in each step.

    Args:
        teacher_layer_name, student_layer_name: The layer whose output is compared, in a model that
            was built from an `Input`. The two outputs must have one shape.

    >>> loss = kerasish.distillation.FeatureDistillation("mse")
    >>> float(loss.compute_loss(ops.array([[1.0, 3.0]]), ops.array([[1.0, 1.0]])))
    2.0
    """

    def __init__(
        self,
        loss: Nest = "mse",
        teacher_layer_name: str | None = None,
        student_layer_name: str | None = None,
    ) -> None:
        super().__init__(loss)
        self.teacher_layer_name, self.student_layer_name = teacher_layer_name, student_layer_name


@family.register
class LogitsDistillation(_ByOutput, built_in=True):
    """The `loss` between both models' logits, each divided by `temperature`.

    KL divergence and categorical cross-entropy compare their softmaxes, times `temperature ** 2`.

    Both models must give logits.

    Args:
        temperature: Above 1 it evens out the probabilities, so that unlikely classes count more.

    >>> loss, logits = kerasish.distillation.LogitsDistillation(), ops.array([[1.0, 3.0]])
    >>> abs(round(float(loss.compute_loss(logits, logits + 5)), 3))
    0.0
    """

    def __init__(self, temperature: float = 3.0, loss: Nest = "kl_divergence") -> None:
        super().__init__(loss)
        self.temperature = checks.number(self, "temperature", temperature)
        if not temperature:
            raise checks.refuse(self, "temperature", temperature, "a positive number")
        for part in tree.flatten(self.loss):
            if part in _FOR_HARD_LABELS or type(part) in _FOR_HARD_LABELS:
                fix = "Use 'kl_divergence', 'categorical_crossentropy' or 'mse'."
                raise checks.refuse(self, "loss", loss, "one that takes soft targets", fix)

    def _compare(self, loss: Any, teacher: Tensor, student: Tensor) -> Tensor:
        teacher, student = (ops.divide(x, self.temperature) for x in (teacher, student))
        is_on_probabilities = loss in (losses.kl_divergence, losses.categorical_crossentropy)
        if is_on_probabilities or isinstance(
            loss, losses.KLDivergence | losses.CategoricalCrossentropy
        ):
            student = student if getattr(loss, "from_logits", False) else ops.softmax(student)
            return ops.mean(loss(ops.softmax(teacher), student)) * self.temperature**2
        return ops.mean(loss(teacher, student))


def _feature_model(model: Model, names: list[str | None]) -> Model | None:
    """Gives the model's output, and those of the named layers."""
    if not (wanted := sorted(set(filter(None, names)))):
        return None
    outputs = [model.output, {name: model.get_layer(name).output for name in wanted}]
    return Model(model.input, outputs, name=f"{model.name}_features")


@shares_arguments
@family.register
class Distiller(Model):
    """Trains `student` on a mix of its compiled loss and of losses against `teacher`.

    It freezes the teacher, and calling it calls the student. Sample weights count in the
    student's loss only.

    Args:
        teacher: A trained model.
        student: The model to train. It takes the teacher's inputs.
        distillation_losses: A `DistillationLoss`, or a list of them.
        distillation_loss_weights: A factor for each. By default 1.
        student_loss_weight: The share of the compiled loss. The others' sum has the rest.
        inputs, outputs: Not taken.

    >>> teacher, student = (Sequential([Input((4,)), layers.Dense(2)]) for _ in range(2))
    >>> loss = kerasish.distillation.LogitsDistillation()
    >>> distiller = kerasish.distillation.Distiller(teacher, student, loss)
    >>> distiller.trainable_weights == student.trainable_weights
    True
    """

    def __init__(
        self,
        teacher: Model,
        student: Model,
        distillation_losses: DistillationLoss | Sequence[DistillationLoss],
        distillation_loss_weights: Sequence[float] | None = None,
        student_loss_weight: float = 0.5,
        name: str = "distiller",
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        for role, model in ("teacher", teacher), ("student", student):
            if not isinstance(model, Model):
                raise checks.refuse(self, role, model, "a Model")
        self.student_loss_weight = checks.number(
            self, "student_loss_weight", student_loss_weight, most=1
        )
        terms = tree.flatten(distillation_losses)
        if not terms or not all(isinstance(term, DistillationLoss) for term in terms):
            expected = "a DistillationLoss or a list of them"
            raise checks.refuse(self, "distillation_losses", distillation_losses, expected)
        given = distillation_loss_weights
        factors = [1.0] * len(terms) if given is None else tree.flatten(given)
        if len(factors) != len(terms):
            raise checks.refuse(self, "distillation_loss_weights", given, f"{len(terms)} numbers")
        for term in terms:
            term.validate_model_compatibility(teacher, student)
        teacher.trainable = False
        self.teacher, self.student = teacher, student
        self.distillation_losses, self.distillation_loss_weights = terms, factors
        self._teacher_features = _feature_model(teacher, [x.teacher_layer_name for x in terms])
        self._student_features = _feature_model(student, [x.student_layer_name for x in terms])
        self.student_loss_tracker = metrics.Mean(name="student_loss")
        self.distillation_loss_tracker = metrics.Mean(name="distillation_loss")
        self.total_loss_tracker = metrics.Mean(name="total_loss")

    def compile(  # type: ignore[override]
        self, optimizer: Any = "adam", loss: Nest = None, metrics: Nest = None, **kwargs: Any
    ) -> None:
        """As `Model.compile`. `loss` is the student's, against the true targets."""
        if loss is None and self.student_loss_weight:
            raise checks.refuse(self, "loss", None, "the student's loss against its targets")
        super().compile(optimizer, loss, metrics=metrics, **kwargs)

    def compile_from_config(self, config: Config) -> None:
        """Without it, a model that has its own `compile` is loaded uncompiled."""
        super().compile_from_config(config)

    def call(self, inputs: Nest, training: bool | None = None) -> Nest:
        return self.student(inputs, training=training)

    def _against_teacher(self, x: Nest, y_pred: Nest, training: bool) -> Tensor:
        if self._teacher_features is None:
            taught, taught_inside = self.teacher(x, training=False), {}
        else:
            taught, taught_inside = self._teacher_features(x, training=False)
        inside = self._student_features(x, training=training)[1] if self._student_features else {}
        total = 0.0
        for term, weight in zip(
            self.distillation_losses, self.distillation_loss_weights, strict=True
        ):
            target = taught_inside.get(term.teacher_layer_name, taught)
            pair = (
                tree.map_structure(ops.stop_gradient, target),
                inside.get(term.student_layer_name, y_pred),
            )
            term.validate_outputs(*pair)
            if ops.ndim(value := term.compute_loss(*pair)):
                raise checks.refuse(term, "a loss of shape", tuple(value.shape), "a scalar")
            total = total + weight * value
        return total

    def compute_loss(
        self,
        x: Nest = None,
        y: Nest = None,
        y_pred: Nest = None,
        sample_weight: Nest = None,
        training: bool = True,
    ) -> Tensor:
        """The mix of both kinds of loss, plus the student's regularizers."""
        y_pred = self(x, training=training) if y_pred is None else y_pred
        share, penalty = self.student_loss_weight, sum(map(ops.sum, self.losses))
        own = taught = ops.zeros(())
        if share and y is not None:
            own = super().compute_loss(x, y, y_pred, sample_weight, training) - penalty
        if share < 1:
            taught = self._against_teacher(x, y_pred, training)
        total = share * own + (1 - share) * taught + penalty
        self.student_loss_tracker.update_state(own)
        self.distillation_loss_tracker.update_state(taught)
        self.total_loss_tracker.update_state(total)
        return total
