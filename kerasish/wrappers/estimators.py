"""Keras 3's scikit-learn estimators."""

import copy
import math
import re
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from kerasish.base import checks, nest
from kerasish.base.docstrings import shares_arguments
from kerasish.base.errors import describe
from kerasish.base.types import Config
from kerasish.data import frames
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


def _plain(inputs: Any, X: Any) -> Any:
    """What a build function gets: an array, or a frame with text as the user gave it."""
    if not isinstance(inputs, frames.Frame):
        return inputs
    return X if frames.has_text(inputs) else frames.to_array(inputs, "X")


@shares_arguments
class _Wrapper(Estimator):
    """What the three estimators share.

    Args:
        model: A compiled model, or a function `(X, y, **model_kwargs)` that returns one.
        warm_start: Go on from the last `fit`, or at first from `model` itself.
        model_kwargs: For that function. A search may set single entries, as "model_kwargs__units".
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
        """The constructor's arguments, and with `deep` each entry of its two dicts."""
        params = super().get_params(deep)
        for name in _DICTS:
            if deep and isinstance(params[name], dict):
                params |= {f"{name}__{key}": value for key, value in params[name].items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Sets arguments of the constructor, or entries such as `fit_kwargs__epochs`."""
        entries = {k: v for k, v in params.items() if k.startswith(tuple(f"{n}__" for n in _DICTS))}
        super().set_params(**{k: v for k, v in params.items() if k not in entries})
        for path, value in entries.items():
            name, key = path.split("__", 1)
            setattr(self, name, {**(getattr(self, name) or {}), key: value})
        return self

    def _inputs(self, X: Any, reset: bool = False) -> Any:
        """`X` for the model. A frame stays one, since the model may take its columns by name."""
        if not frames.is_frame(X):
            X = frames.to_arrays(X, "X") if frames.is_table(X) else X
            is_text = _is_text(X)
            options = {"dtype": None if is_text else "numeric", "ensure_2d": not is_text}
            validate = sklearn.utils.validation.validate_data
            return validate(self, X, reset=reset, accept_sparse="csr", allow_nd=True, **options)
        frame = frames.as_frame(X)
        if reset:
            self.n_features_in_ = len(frame.names)
            self.__dict__.pop("feature_names_in_", None)
            if not frames.are_positions(frame.names):
                self.feature_names_in_ = np.array(frame.names, object)
        elif (names := vars(self).get("feature_names_in_")) is not None:
            frame = frames.in_order(frame, list(names), "X", f"{describe(self)} was trained on")
        if not frames.has_text(frame):
            sklearn.utils.check_array(frames.to_array(frame, "X"), input_name="X", estimator=self)
        return frame

    def _checked_y(self, X: Any, y: Any, sample_weight: Any, dtype: str | None) -> np.ndarray:
        if y is None:
            raise ValueError(f"{describe(self)} requires y to be passed, but the target y is None.")
        y = self._paired(X, y, sample_weight, reset=not self._goes_on())
        return sklearn.utils.check_array(y, dtype=dtype, ensure_2d=False, input_name="y")

    def _validation(self, X: Any, y: Any, *weights: Any) -> tuple:
        return self._inputs(X), self._paired(X, y, *weights), *weights

    def _goes_on(self) -> bool:
        return self.warm_start and self.__sklearn_is_fitted__()

    def _fit(self, X: Any, y: Any, example: Any, sample_weight: Any, options: Config) -> Any:
        """`example` is the `y` that a build function gets. Returns the inputs of the model."""
        inputs = self._inputs(X, reset=not self._goes_on())
        if y is None:
            y = example = frames.to_arrays(inputs, "X")
        if isinstance(self.model, Model) and self.model_kwargs:
            fix = "They are the arguments of a function that builds the model."
            raise checks.refuse(self, "model_kwargs", self.model_kwargs, "None with a model", fix)
        if self._goes_on():
            model = self.model_
        elif isinstance(self.model, Model):
            model = self.model if self.warm_start else _untrained(self.model)
        elif callable(self.model):
            model = self.model(X=_plain(inputs, X), y=example, **(self.model_kwargs or {}))
        else:
            raise checks.refuse(self, "model", self.model, "a model, or a function that builds one")
        sample_weight = frames.to_arrays(sample_weight, "sample_weight")
        weights = {} if sample_weight is None else {"sample_weight": np.asarray(sample_weight)}
        options = (self.fit_kwargs or {}) | options | weights
        self._train(model, inputs, y, options)
        return inputs

    def _outputs(self, X: Any, **options: Any) -> Any:
        sklearn.utils.validation.check_is_fitted(self)
        return super()._outputs(self._inputs(X), **options)


@shares_arguments
class SKLearnClassifier(Classifier, _Wrapper):
    """A classifier. A build function gets `y` one-hot, so `y.shape[1]` counts the classes.

    >>> model = Sequential([Input((2,)), layers.Dense(2, "softmax")])
    >>> model.compile("sgd", "categorical_crossentropy")
    >>> classifier = kerasish.wrappers.SKLearnClassifier(model, fit_kwargs={"verbose": 0})
    >>> classifier.fit(np.eye(2), ["no", "yes"]).classes_.tolist()
    ['no', 'yes']
    """

    _other_losses_get_one_hot = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **kwargs: Any) -> Self:
        """`kwargs` go to the model's `fit`, and override `fit_kwargs`."""
        y = sklearn.utils.column_or_1d(self._checked_y(X, y, sample_weight, None), warn=True)
        sklearn.utils.multiclass.check_classification_targets(y)
        if not self._goes_on():
            self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise ValueError(f"SKLearnClassifier: y has one class, {y[0]}, expected at least two.")
        one_hot = np.eye(len(self.classes_), dtype="float32")[self._indices(y)]
        self._fit(X, y, one_hot, sample_weight, kwargs)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are right."""
        return super().score(X, self._paired(X, y, sample_weight), sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """For each row, the likeliest of `classes_`."""
        return self._labels(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """A column for each of `classes_`. Each row adds up to 1."""
        return self._probabilities(X)

    def decision_function(self, X: Any) -> np.ndarray:
        """For two classes, a number that is positive for the second. For more, the outputs."""
        return self._scores(X)


@shares_arguments
class SKLearnRegressor(sklearn.base.MultiOutputMixin, sklearn.base.RegressorMixin, _Wrapper):
    """A regressor. A build function gets `y` with a column for each target.

    >>> model = Sequential([Input((2,)), layers.Dense(1)])
    >>> model.compile("sgd", "mse")
    >>> regressor = kerasish.wrappers.SKLearnRegressor(model, fit_kwargs={"verbose": 0})
    >>> regressor.fit(np.eye(2), [1.0, 2.0]).predict(np.ones((3, 2))).shape
    (3,)
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **kwargs: Any) -> Self:
        """`kwargs` go to the model's `fit`, and override `fit_kwargs`."""
        y = self._checked_y(X, y, sample_weight, "numeric")
        self._target_shape = y.shape[1:]
        self._fit(X, y, y.reshape(len(y), -1), sample_weight, kwargs)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²."""
        return super().score(X, self._paired(X, y, sample_weight), sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """The model's outputs, with rows shaped as those of `y` were in `fit`."""
        outputs = self._outputs(X).astype("float64")
        return outputs.reshape(len(outputs), *self._target_shape)


@shares_arguments
class SKLearnTransformer(
    sklearn.base.ClassNamePrefixFeaturesOutMixin, sklearn.base.TransformerMixin, _Wrapper
):
    """Its `transform` gives the model's outputs. Without `y`, the model is trained to give `X`.

    >>> model = Sequential([Input((3,)), layers.Dense(1), layers.Dense(3)])
    >>> model.compile("sgd", "mse")
    >>> transformer = kerasish.wrappers.SKLearnTransformer(model, fit_kwargs={"verbose": 0})
    >>> transformer.fit_transform(np.eye(3)).shape
    (3, 3)
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **kwargs: Any) -> Self:
        """`kwargs` go to the model's `fit`, and override `fit_kwargs`."""
        reset = not self._goes_on()
        y = self._paired(X, y, sample_weight, reset)
        if y is None and reset and frames.is_frame(X):
            self._target_names = frames.names_of(X)
        if y is not None:
            y = sklearn.utils.check_array(y, ensure_2d=False, allow_nd=True, input_name="y")
            y = y[:, None] if y.ndim == 1 else y
        inputs = self._fit(X, y, y, sample_weight, kwargs)
        first = self.model_.predict(inputs, batch_size=1, steps=1, verbose=0)
        self._n_features_out = sum(math.prod(part.shape[1:]) for part in nest.flatten(first))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The model's outputs for `X`."""
        return self._outputs(X)
