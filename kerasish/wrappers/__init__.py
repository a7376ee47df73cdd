"""Models as scikit-learn estimators. scikit-learn is imported when one is first asked for."""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from kerasish.wrappers import scikit_learn
    from kerasish.wrappers.estimators import SKLearnClassifier, SKLearnRegressor, SKLearnTransformer

__all__ = ["SKLearnClassifier", "SKLearnRegressor", "SKLearnTransformer"]

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "scikit_learn":
            return _importlib.import_module(f"{__name__}.{name}")
        if name in __all__:
            return getattr(_importlib.import_module(f"{__name__}.estimators"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "scikit_learn"]
