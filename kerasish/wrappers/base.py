"""What Keras 3's estimators and Keras 2's share: fitting, and labels to targets and back."""

import importlib
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kerasish import losses, ops
from kerasish.base import checks
from kerasish.base.errors import describe
from kerasish.base.extras import require
from kerasish.base.types import Config
from kerasish.data import frames
from kerasish.data.foreign import is_a
from kerasish.losses.loss import UsersFunction
from kerasish.models import Model

if TYPE_CHECKING:
    import sklearn
else:
    sklearn = require("sklearn", "sklearn", "kerasish.wrappers")
    importlib.import_module("sklearn.utils.multiclass")


class Estimator(sklearn.base.BaseEstimator):
    """After `fit`, `model_` is the trained model and `history_` is its `History`."""

    _target_names: list[str] | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = tags.input_tags.three_d_array = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def _paired(self, X: Any, y: Any, sample_weight: Any = None, reset: bool = False) -> Any:
        """`y` for scikit-learn, which goes by position. With `reset`, its names are learnt."""
        frames.check_indexes({"X": X, "y": y, "sample_weight": sample_weight})
        names = frames.names_of(y) if frames.is_frame(y) else None
        if reset:
            self._target_names = names
        elif names and self._target_names and set(names) & set(self._target_names):
            y = frames.in_order(y, self._target_names, "y", f"{describe(self)} was trained on")
        if frames.is_table(y) and not is_a(y, "pandas", "Series"):  # That may hold any labels.
            return frames.to_arrays(y, "y")
        return y

    def _validation(self, X: Any, y: Any, *weights: Any) -> tuple:
        """`validation_data`, made as the training data was."""
        return X, y, *weights

    def _targets(self, y: Any, model: Model, X: Any) -> Any:
        """`y` as `model` is trained on it."""
        return y

    def _train(self, model: Any, X: Any, y: Any, options: Config) -> Self:
        if not isinstance(model, Model) or not model.compiled:
            got = f"the uncompiled {describe(model)}" if isinstance(model, Model) else repr(model)
            raise ValueError(
                f"{describe(self)}: got {got:.80} as the model, expected a compiled one. "
                "A build function ends with `model.compile(...)` and `return model`."
            )
        if options.get("sample_weight") is not None and not np.any(options["sample_weight"]):
            raise ValueError(
                f"{describe(self)}: every sample_weight is zero, so nothing is learnt."
            )
        if isinstance(validation := options.get("validation_data"), list | tuple):
            x_val, y_val, *weights = self._validation(*validation)
            options["validation_data"] = x_val, self._targets(y_val, model, x_val), *weights
        self.history_ = model.fit(X, self._targets(y, model, X), **options)
        self.model_ = model
        return self

    def _outputs(self, X: Any, **options: Any) -> Any:
        sklearn.utils.validation.check_is_fitted(self)
        options.setdefault("verbose", 0)
        return self.model_.predict(X, **options)


def _loss_of(model: Model) -> Any:
    compiled = model._kerasish_compiled
    return next(iter(compiled.objective.all_losses if compiled else ()), None)


def _kind_of_loss(model: Model) -> str:
    """Its class's name or its function's, in lower case."""
    loss = _loss_of(model)
    if isinstance(loss, losses.TorchLoss):
        return "sparse" * loss._kerasish_takes_labels + "binary" * loss._kerasish_is_binary
    return (loss.name if isinstance(loss, UsersFunction) else type(loss).__name__).lower()


class Classifier(sklearn.base.ClassifierMixin, Estimator):
    """Labels may be any values. The model's loss and width decide what it gets for them."""

    classes_: np.ndarray
    _other_losses_get_one_hot: bool
    _is_multilabel = False

    def _indices(self, y: Any) -> np.ndarray:
        labels = np.ravel(y)
        if unknown := set(labels.tolist()) - set(self.classes_.tolist()):
            expected = f"only the labels that it is trained on, {self.classes_.tolist()}"
            raise checks.refuse(self, "a label", unknown.pop(), expected)
        return np.searchsorted(self.classes_, labels)

    def _targets(self, y: Any, model: Model, X: Any) -> Any:
        if np.ndim(y) > 1 and np.shape(y)[1] > 1:  # Encoded by the caller.
            return y
        indices, count = self._indices(y), len(self.classes_)
        outputs = model.predict(X, verbose=0, batch_size=1, steps=1)
        shape = getattr(outputs, "shape", None)
        if shape != (1, count) and (count > 2 or shape not in ((1,), (1, 1))):
            got = f"outputs of shape {shape[1:]}" if shape else "several outputs"
            raise ValueError(
                f"{describe(self)}: the model gives {got}, expected a unit for each of the {count} "
                f"classes {self.classes_.tolist()!s:.200}"
                + ", or just one unit" * (count == 2)
                + "."
            )
        name = _kind_of_loss(model)
        wants_one_hot = self._other_losses_get_one_hot or any(
            part in name for part in ("categorical", "binary")
        )
        if outputs.size > 1 and wants_one_hot and "sparse" not in name:
            return np.eye(count, dtype="float32")[indices]
        return indices

    def _train(self, model: Any, X: Any, y: Any, options: Config) -> Self:
        index = {label: i for i, label in enumerate(self.classes_.tolist())}
        weights = options.get("class_weight")
        if isinstance(weights, dict) and weights.keys() <= index.keys():
            options["class_weight"] = {index[label]: weight for label, weight in weights.items()}
        return super()._train(model, X, y, options)

    def _outputs(self, X: Any, **options: Any) -> Any:
        outputs = super()._outputs(X, **options)
        if np.isnan(outputs).any():
            raise ValueError(
                f"{describe(self)}: the model gives NaN for row {np.isnan(outputs).nonzero()[0][0]}"
                ", which has no class. Fill or drop missing values."
            )
        return outputs

    def _gives_logits(self) -> bool:
        return getattr(_loss_of(self.model_), "from_logits", False)

    def _scores(self, X: Any, **options: Any) -> np.ndarray:
        """For two classes, positive for the second. For more, the model's outputs."""
        outputs = self._outputs(X, **options).astype("float64")
        if outputs.size == len(outputs):
            is_margin = isinstance(_loss_of(self.model_), losses.Hinge | losses.SquaredHinge)
            return outputs.ravel() - (0 if is_margin or self._gives_logits() else 0.5)
        return outputs[:, 1] - outputs[:, 0] if outputs.shape[1] == 2 else outputs

    def _labels(self, X: Any, **options: Any) -> np.ndarray:
        scores = self._scores(X, **options)
        return self.classes_[scores.argmax(1) if scores.ndim > 1 else (scores > 0).astype(int)]

    def _probabilities(self, X: Any, **options: Any) -> np.ndarray:
        outputs = self._outputs(X, **options)
        outputs = outputs.reshape(len(outputs), -1)
        if self._gives_logits():
            each = outputs.shape[1] == 1 or "binary" in _kind_of_loss(self.model_)
            outputs = ops.convert_to_numpy((ops.sigmoid if each else ops.softmax)(outputs))
        if outputs.min() < 0 or outputs.max() > 1:
            raise ValueError(
                f"{describe(self)}: the model's outputs, {outputs.min():g} to {outputs.max():g}, "
                "are not probabilities. End it with a softmax or a sigmoid, or give its loss "
                "from_logits=True."
            )
        outputs = outputs.astype("float64")
        if outputs.shape[1] == 1:
            return np.hstack([1 - outputs, outputs])
        outputs += np.finfo("float64").tiny  # Every sigmoid of a row may be 0.
        return outputs if self._is_multilabel else outputs / outputs.sum(1, keepdims=True)
