"""The members of every layer that have to do with quantization."""

from typing import Any

from kerasish.base.built_in import MayBeBuiltIn, is_built_in
from kerasish.base.errors import describe
from kerasish.base.properties import soft_property


def can_quantize(layer: Any, type_check: bool) -> bool:
    return layer._kerasish_quantizes and (is_built_in(type(layer)) or not type_check)


class QuantizationMembers(MayBeBuiltIn, built_in=True):
    """Mixed into `Layer`. `layers/adaptable.py` has the layers that can be quantized."""

    _dtype_policy: Any
    _kerasish_quantizes = False
    _kerasish_lora: Any = None

    @soft_property
    def quantization_mode(self) -> str | None:
        """Either "int8" or "int4", if it is quantized."""
        return self._dtype_policy.quantization_mode

    @soft_property
    def quantization_config(self) -> Any:
        """What `quantize` or the constructor was given, if anything."""
        return None

    @soft_property
    def lora_enabled(self) -> bool:
        return self._kerasish_lora is not None

    def quantize(self, mode: str | None = None, type_check: bool = True, config: Any = None) -> Any:
        """Replaces the kernel of a Dense, an EinsumDense or an Embedding by integers.

        Args:
            mode: "int8" or "int4".
            type_check: False allows a subclass of those layers.
            config: A `quantizers.QuantizationConfig`, which then gives the mode.
        """
        from kerasish.quantizers import config_for

        config = config_for(mode, config)
        if not can_quantize(self, type_check):
            raise NotImplementedError(
                f"{describe(self)} cannot be quantized, only Dense, EinsumDense and Embedding can. "
                "For a subclass of one, pass type_check=False."
            )
        self._kerasish_quantizing(config)()  # type: ignore[attr-defined]
