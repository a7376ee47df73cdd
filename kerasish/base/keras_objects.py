"""Recognises the real Keras's layers and variables, without importing it."""

from functools import lru_cache
from typing import Any

from kerasish.base.errors import describe

_PACKAGES = "keras.", "tf_keras.", "tensorflow.python.keras."


@lru_cache(maxsize=1024)
def is_keras_state(cls: Any) -> bool:
    return any(
        base.__name__ in ("Layer", "Variable") and base.__module__.startswith(_PACKAGES)
        for base in cls.__mro__
    )


def refusal(owner: object, value: object) -> TypeError:
    return TypeError(
        f"{describe(owner)}: got {describe(value)} of Keras itself, whose training mode, masks, "
        "regularizers and constraints kerasish cannot reach. Import it from kerasish, or save it "
        "with Keras and open that with kerasish.models.load_model. To call it only for inference, "
        "hold it through kerasish.tracking.no_dependency."
    )


def check(owner: object, value: object) -> None:
    if is_keras_state(type(value)):  # type: ignore[arg-type]
        raise refusal(owner, value)
