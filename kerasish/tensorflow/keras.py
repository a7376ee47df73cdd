"""`tf.keras`: kerasish's own namespaces, under the version of Keras that it follows."""

import functools
from typing import TYPE_CHECKING, Any

import kerasish
from kerasish.tensorflow.refusals import AT_TOP
from kerasish.tensorflow.tensors import namespace

if TYPE_CHECKING:
    from kerasish import *  # noqa: F403
else:
    __all__ = kerasish.__all__

__version__ = "3.16.0"
__path__: list[str] = []  # So that `imports.Finder` is asked for the modules inside it.
_OLD_OPTIMIZERS = "Adadelta Adagrad Adam Adamax Ftrl Nadam RMSprop"
estimator = AT_TOP["estimator"]


def version() -> str:
    return __version__


@functools.cache
def _optimizer_v2() -> Any:
    """Where TensorFlow kept each optimizer, in a module of its own."""
    homes = {name.lower(): name for name in _OLD_OPTIMIZERS.split()}
    homes |= {"gradient_descent": "SGD"}
    modules = {
        home: namespace(f"keras.optimizer_v2.{home}", **{name: getattr(kerasish.optimizers, name)})
        for home, name in homes.items()
    }
    schedules = kerasish.optimizers.schedules
    return namespace("keras.optimizer_v2", learning_rate_schedule=schedules, **modules)


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module 'keras' has no attribute {name!r}")
    return _optimizer_v2() if name == "optimizer_v2" else getattr(kerasish, name)


def __dir__() -> list[str]:
    return dir(kerasish)
