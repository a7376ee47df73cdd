"""Process-wide defaults that Keras keeps on its backend."""

from kerasish.base import checks

DATA_FORMATS = ("channels_last", "channels_first")

_epsilon = 1e-7
_image_data_format = "channels_last"


def epsilon() -> float:
    """The small number that keeps divisions and logarithms finite."""
    return _epsilon


def set_epsilon(value: float) -> None:
    global _epsilon
    _epsilon = checks.number("set_epsilon", "value", value)


def image_data_format() -> str:
    """Where image layers expect the channels when they are not told."""
    return _image_data_format


def set_image_data_format(data_format: str) -> None:
    global _image_data_format
    _image_data_format = resolve_data_format("set_image_data_format", data_format)


def resolve_data_format(owner: object, data_format: str | None) -> str:
    if data_format is None:
        return _image_data_format
    if data_format in DATA_FORMATS:
        return data_format
    return checks.choice(owner, "data_format", data_format, DATA_FORMATS)
