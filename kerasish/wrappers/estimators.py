"""Keras 3's scikit-learn estimators."""

import copy
import re
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from kerasish.base import checks
from kerasish.base.types import Config
from kerasish.models import Model, clone_model
from kerasish.wrappers.base import Classifier, Estimator, sklearn

_DICTS = "model_kwargs", "fit_kwargs"
# The path of a batch normalization's statistic, ours or torch's. The group is its owner's.
_STATISTIC = re.compile(r"(.*[/.])(moving_(mean|variance)|running_(mean|var)|num_batches_tracked)")


def _untrained(model: Model) -> Model:
    """A copy in which what trains starts anew. What is frozen or adapted could not be relearnt."""
    result, fresh = copy.deepcopy(model), clone_model(model)
    trains = set(result.trainable_weights)
    for weight, new in zip(result.weights, fresh.weights, strict=fresh.built):
        statistic = _STATISTIC.fullmatch(weight.path)
        if weight in trains or (statistic and any(w.path.startswith(statistic[1]) for w in trains)):
            weight.assign(new)
    if (optimizer := model.optimizer) is not None:
        settings = result._kerasish_compiled_with or {}
        result.compile(type(optimizer).from_config(optimizer.get_config()), **settings)
    return result


def _is_text(X: Any) -> bool:
    array = np.asarray(X[:1] if isinstance(X, list) else X)
    return array.size > 0 and all(isinstance(x, str | bytes) for x in np.atleast_1d(array)[:1].flat)


class _Wrapper(Estimator):
    """
    Args:
        model: A compiled model, or a function `(X, y, **model_kwargs)` that returns one.
        warm_start: Go on from the last `fit`, or at first from `model` itself.
        model_kwargs: A search may set single entries, as "model_kwargs__units".
        fit_kwargs: For the model's `fit`. A search may set "fit_kwargs__epochs".
    """

    def __init__(
        self,
        model: Model | Callable[..., Model],
        warm_start: bool = False,
        model_kwargs: Config | None = None,
        fit_kwargs: Config | None = None,
    ) -> None:
        self.model, self.warm_start = model, warm_start
        self.model_kwargs, self.fit_kwargs = model_kwargs, fit_kwargs

    def get_params(self, deep: bool = True) -> Config:
        params = super().get_params(deep)
        for name in _DICTS:
            if deep and isinstance(params[name], dict):
                params |= {f"{name}__{key}": value for key, value in params[name].items()}
        return params

    def set_params(self, **params: Any) -> Self:
        entries = {k: v for k, v in params.items() if k.startswith(tuple(f"{n}__" for n in _DICTS))}
        super().set_params(**{k: v for k, v in params.items() if k not in entries})
        for path, value in entries.items():
            name, key = path.split("__", 1)
            setattr(self, name, {**(getattr(self, name) or {}), key: value})
        return self

    def _validated(self, X: Any, y: Any = "no_validation", **options: Any) -> Any:
        is_text = _is_text(X)
        options |= {"dtype": None if is_text else "numeric", "ensure_2d": not is_text}
        validate = sklearn.utils.validation.validate_data
        return validate(self, X, y, accept_sparse="csr", allow_nd=True, **options)

    def _goes_on(self) -> bool:
        return self.warm_start and self.__sklearn_is_fitted__()

    def _fit(self, X: Any, y: Any, example: Any, sample_weight: Any, options: Config) -> Self:
        """`example` is the `y` that a build function gets."""
        if isinstance(self.model, Model) and self.model_kwargs:
            fix = "They are the arguments of a function that builds the model."
            raise checks.refuse(self, "model_kwargs", self.model_kwargs, "None with a model", fix)
        if self._goes_on():
            model = self.model_
        elif isinstance(self.model, Model):
            model = self.model if self.warm_start else _untrained(self.model)
        elif callable(self.model):
            model = self.model(X=X, y=example, **(self.model_kwargs or {}))
        else:
            raise checks.refuse(self, "model", self.model, "a model, or a function that builds one")
        weights = {} if sample_weight is None else {"sample_weight": np.asarray(sample_weight)}
        options = (self.fit_kwargs or {}) | options | weights
        if isinstance(validation := options.get("validation_data"), list | tuple):
            # The model gets arrays, so only this can tell that a frame has other columns.
            x_val, *rest = validation
            options["validation_data"] = self._validated(x_val, reset=False), *rest
        return self._train(model, X, y, options)

    def _outputs(self, X: Any, **options: Any) -> Any:
        sklearn.utils.validation.check_is_fitted(self)
        return super()._outputs(self._validated(X, reset=False), **options)


class SKLearnClassifier(Classifier, _Wrapper):
    """A classifier. A build function gets `y` one-hot, so `y.shape[1]` counts the classes."""

    _other_losses_get_one_hot = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **kwargs: Any) -> Self:
        """`kwargs` go to the model's `fit`, and override `fit_kwargs`."""
        X, y = self._validated(X, y, reset=not self._goes_on())
        sklearn.utils.multiclass.check_classification_targets(y)
        if not self._goes_on():
            self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise ValueError(f"SKLearnClassifier: y has one class, {y[0]}, expected at least two.")
        one_hot = np.eye(len(self.classes_), dtype="float32")[self._indices(y)]
        return self._fit(X, y, one_hot, sample_weight, kwargs)

    def predict(self, X: Any) -> np.ndarray:
        return self._labels(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """A column for each of `classes_`. Each row adds up to 1."""
        return self._probabilities(X)

    def decision_function(self, X: Any) -> np.ndarray:
        """For two classes, a number that is positive for the second. For more, the outputs."""
        return self._scores(X)


class SKLearnRegressor(sklearn.base.MultiOutputMixin, sklearn.base.RegressorMixin, _Wrapper):
    """A regressor. A build function gets `y` with a column for each target."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **kwargs: Any) -> Self:
        """`kwargs` go to the model's `fit`, and override `fit_kwargs`."""
        X, y = self._validated(X, y, reset=not self._goes_on(), multi_output=True, y_numeric=True)
        self._target_shape = y.shape[1:]
        return self._fit(X, y, y.reshape(len(y), -1), sample_weight, kwargs)

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X).astype("float64")
        return outputs.reshape(len(outputs), *self._target_shape)


class SKLearnTransformer(sklearn.base.TransformerMixin, _Wrapper):
    """Its `transform` gives the model's outputs. Without `y`, the model is trained to give `X`."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **kwargs: Any) -> Self:
        """`kwargs` go to the model's `fit`, and override `fit_kwargs`."""
        X = self._validated(X, reset=not self._goes_on())
        if y is not None:
            y = sklearn.utils.check_array(y, ensure_2d=False, allow_nd=True, input_name="y")
        y = X if y is None else y[:, None] if y.ndim == 1 else y
        return self._fit(X, y, y, sample_weight, kwargs)

    def transform(self, X: Any) -> np.ndarray:
        return self._outputs(X)
