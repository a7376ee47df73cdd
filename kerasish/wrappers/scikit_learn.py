"""Keras 2's scikit-learn estimators."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from kerasish.base import checks, signatures
from kerasish.base.errors import describe
from kerasish.base.types import Config
from kerasish.models import Model
from kerasish.wrappers.base import Classifier, Estimator, sklearn

__all__ = ["KerasClassifier", "KerasRegressor"]

_OF_FIT = checks.keywords_of(Model.fit)[0] - {"x", "y"} | {"nb_epoch"}


class _Wrapper(Estimator):
    """
    Args:
        build_fn: Returns a compiled model. A subclass may define `__call__` instead.
        sk_params: Arguments of `build_fn` and of the model's `fit`. A search may set any of them.
    """

    def __init__(self, build_fn: Callable[..., Model] | None = None, **sk_params: Any) -> None:
        self.build_fn, self.sk_params = build_fn, sk_params
        self._build_arguments()

    def _build_arguments(self) -> Config:
        """Raises for a parameter that nothing would get."""
        build = self.build_fn or self
        if isinstance(build, Model) or not callable(build):
            expected = "a function that returns a compiled model"
            raise checks.refuse(self, "build_fn", self.build_fn, expected, "Pass it uncalled.")
        parameters = signatures.signature(build).parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        ours = {k: v for k, v in self.sk_params.items() if k in parameters or k not in _OF_FIT}
        for name in () if takes_any else ours.keys() - parameters:
            raise checks.unknown_argument(describe(self), name, {*parameters, *_OF_FIT})
        return ours

    def get_params(self, deep: bool = True) -> Config:
        return self.sk_params | {"build_fn": self.build_fn}

    def set_params(self, **params: Any) -> Self:
        self.build_fn = params.pop("build_fn", self.build_fn)
        self.sk_params = self.sk_params | params
        self._build_arguments()
        return self

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.get_params().items())
        return f"{type(self).__name__}({arguments[:N_CHAR_MAX]})"

    def _options(self, names: Any, given: Config) -> Config:
        return {name: value for name, value in self.sk_params.items() if name in names} | given

    def fit(self, x: Any, y: Any, sample_weight: Any = None, **kwargs: Any) -> Self:
        """Builds a new model and trains it. `kwargs` go to its `fit`."""
        model = (self.build_fn or self)(**self._build_arguments())
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self._train(model, x, y, self._options(_OF_FIT, kwargs | weights))

    def _outputs(self, X: Any, **options: Any) -> Any:
        return super()._outputs(X, **self._options({"batch_size"}, options))

    # Keras 2's `fit` returned the `History`, and scikit-learn needs the estimator. This is both.
    model = property(lambda self: self.model_)
    history = property(lambda self: self.history_.history)
    epoch = property(lambda self: self.history_.epoch)


class KerasClassifier(Classifier, _Wrapper):
    """A classifier. `y` has labels of any kind, or a column for each class."""

    _other_losses_get_one_hot = False

    def fit(self, x: Any, y: Any, sample_weight: Any = None, **kwargs: Any) -> Self:
        y = np.asarray(self._paired(x, y, sample_weight, reset=True))
        has_columns = y.ndim > 1 and y.shape[1] > 1
        self.classes_ = np.arange(y.shape[1]) if has_columns else np.unique(y)
        self._is_multilabel = has_columns and not np.allclose(y.sum(1), 1)
        self.n_classes_ = len(self.classes_)
        return super().fit(x, y, sample_weight, **kwargs)

    def _validation(self, X: Any, y: Any, *weights: Any) -> tuple:
        return X, self._paired(X, y, *weights), *weights

    def predict(self, x: Any, **kwargs: Any) -> np.ndarray:
        return self._labels(x, **kwargs)

    def predict_proba(self, x: Any, **kwargs: Any) -> np.ndarray:
        return self._probabilities(x, **kwargs)

    def score(self, x: Any, y: Any, sample_weight: Any = None, **kwargs: Any) -> float:
        """The share of rows that are right; with several labels in a row, of labels."""
        y = np.asarray(self._paired(x, y, sample_weight))
        if self._is_multilabel:
            right = ((self._probabilities(x, **kwargs) > 0.5) == y).mean(1)
        else:
            labels = y.argmax(1) if y.ndim > 1 and y.shape[1] > 1 else y.ravel()
            sklearn.utils.check_consistent_length(labels, predicted := self._labels(x, **kwargs))
            right = predicted == labels
        return float(np.average(right, weights=sample_weight))


class KerasRegressor(sklearn.base.MultiOutputMixin, sklearn.base.RegressorMixin, _Wrapper):
    """A regressor."""

    def predict(self, x: Any, **kwargs: Any) -> np.ndarray:
        outputs = self._outputs(x, **kwargs)
        return outputs[:, 0] if getattr(outputs, "shape", ())[1:] == (1,) else outputs

    def score(self, x: Any, y: Any, sample_weight: Any = None, **kwargs: Any) -> float:
        """Minus the loss, as in Keras 2, and not scikit-learn's usual R²."""
        sklearn.utils.validation.check_is_fitted(self)
        options = self._options({"batch_size"}, {"verbose": 0, **kwargs})
        logs = self.model_.evaluate(x, y, sample_weight=sample_weight, return_dict=True, **options)
        return -logs["loss"]
