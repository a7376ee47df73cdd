"""Keras's names that exist here only to say, when they are used, that they are not offered."""

from typing import Any, NoReturn

QUANTIZED_FORMATS = "GPTQ, AWQ, ternary and float8 quantization"


def refusal(name: str, feature: str) -> Any:
    """A class that can be imported and tested for, and raises when called as class or function."""

    def refuse(cls: type, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{name}: kerasish does not offer {feature}.")

    return type(name, (), {"__new__": refuse, "__doc__": f"Not offered: {feature}."})
