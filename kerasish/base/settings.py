"""Process-wide defaults that Keras keeps on its backend."""

import os

from kerasish.base import checks
from kerasish.base.errors import warn

DATA_FORMATS = ("channels_last", "channels_first")

_epsilon = 1e-7
_image_data_format = "channels_last"
_flash_attention = True
_limits: dict[str, int | None] = {}


def epsilon() -> float:
    """The small number that keeps divisions and logarithms finite."""
    return _epsilon


def set_epsilon(value: float) -> None:
    """Sets the small number that keeps divisions and logarithms finite. It starts as 1e-7."""
    global _epsilon
    _epsilon = checks.number("set_epsilon", "value", value)


def image_data_format() -> str:
    """Where image layers expect the channels when they are not told."""
    return _image_data_format


def set_image_data_format(data_format: str) -> None:
    """Sets "channels_last" or "channels_first" for the layers and ops that are not told.

    A layer reads it when it is made.
    """
    global _image_data_format
    _image_data_format = resolve_data_format("set_image_data_format", data_format)


def resolve_data_format(owner: object, data_format: str | None) -> str:
    if data_format is None:
        return _image_data_format
    if data_format in DATA_FORMATS:
        return data_format
    return checks.choice(owner, "data_format", data_format, DATA_FORMATS)


def enable_flash_attention() -> None:
    """Lets attention use a fused kernel where one applies, as by default."""
    global _flash_attention
    _flash_attention = True


def disable_flash_attention() -> None:
    """Keeps attention to plain matrix products, unless it is given `flash_attention=True`."""
    global _flash_attention
    _flash_attention = False


def is_flash_attention_enabled() -> bool | None:
    """As in Keras: None for "wherever it applies", and False after `disable_flash_attention`."""
    return None if _flash_attention else False


def allows_flash_attention(choice: bool | None) -> bool:
    """For a layer's or an op's `flash_attention`."""
    return _flash_attention if choice is None else bool(choice)


def _limit(name: str) -> int | None:
    if name in _limits:
        return _limits[name]
    text = os.environ.get(variable := f"KERAS_MAX_{name.upper()}")
    if text and not text.isdecimal():
        raise checks.refuse("Environment", variable, text, "a positive int")
    return int(text or 0) or None


def _set_limit(name: str, most: int | None) -> None:
    _limits[name] = None if most is None else checks.integer(f"set_max_{name}", f"max_{name}", most)


def max_epochs() -> int | None:
    """The last epoch that any `fit` runs. Until it is set, `$KERAS_MAX_EPOCHS` or None."""
    return _limit("epochs")


def set_max_epochs(max_epochs: int | None) -> None:
    """Cuts every `fit` short, to try a script quickly. None lifts the limit."""
    _set_limit("epochs", max_epochs)


def max_steps_per_epoch() -> int | None:
    """The most batches in a pass. Until it is set, `$KERAS_MAX_STEPS_PER_EPOCH` or None."""
    return _limit("steps_per_epoch")


def set_max_steps_per_epoch(max_steps_per_epoch: int | None) -> None:
    """Cuts each epoch, `evaluate` and `predict` short. None lifts the limit."""
    _set_limit("steps_per_epoch", max_steps_per_epoch)


def limited(name: str, wanted: int | None) -> int | None:
    """`wanted` "epochs" or "steps_per_epoch", or the limit on them. None stands for any number."""
    most = _limit(name)
    if most is None or (wanted is not None and wanted <= most):
        return wanted
    warn(f"Limiting {name} to {most}, which is config.max_{name}().")
    return most
