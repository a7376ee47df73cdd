"""Models as scikit-learn estimators. scikit-learn is imported when one is first asked for."""

import typing as _typing

from kerasish.base import lazy as _lazy

if _typing.TYPE_CHECKING:
    from kerasish.wrappers import scikit_learn
    from kerasish.wrappers.estimators import SKLearnClassifier, SKLearnRegressor, SKLearnTransformer

__all__ = ["SKLearnClassifier", "SKLearnRegressor", "SKLearnTransformer"]

_lazy.offer(__name__, {"estimators": " ".join(__all__), "scikit_learn": ""})
