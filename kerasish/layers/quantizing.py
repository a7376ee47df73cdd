"""The members of every layer that have to do with quantization."""

import threading
from functools import partial
from typing import Any

from kerasish.base.built_in import MayBeBuiltIn, has_built_in, is_built_in
from kerasish.base.errors import describe
from kerasish.base.properties import soft_property
from kerasish.base.types import Nest, Shape


def has_own_way(layer: Any, mode: str | None) -> bool:
    """Whether a user's class says how it computes when it is quantized so."""
    cls = type(layer)
    return bool(mode) and (hasattr(cls, f"_{mode}_call") or not has_built_in(cls, "quantized_call"))


def _routed(layer: Any, threads_inside: set[int], /, *args: Any, **kwargs: Any) -> Nest:
    if (thread := threading.get_ident()) in threads_inside:  # `quantized_call` asks for `call`.
        return type(layer).call(layer, *args, **kwargs)
    threads_inside.add(thread)
    try:
        return layer.quantized_call(*args, **kwargs)
    finally:
        threads_inside.remove(thread)


def route_calls(layer: Any, mode: str | None) -> None:
    """On the instance, so that no other layer's call pays for the choice."""
    if has_own_way(layer, mode):
        vars(layer)["call"] = partial(_routed, layer, set())
    elif getattr(vars(layer).get("call"), "func", None) is _routed:
        del vars(layer)["call"]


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
        """Whether it learns a low-rank update of its kernel, as after `enable_lora`."""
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

    def quantized_build(self, input_shape: Shape, mode: str, config: Any = None) -> None:
        """Makes the variables of a quantized layer, for a `build` or a `quantize` of your own.

        It calls the subclass's `_int8_build(input_shape)` or `_int4_build(input_shape)`. A built-in
        layer is built and quantized.

        Args:
            input_shape: Of the layer's input.
            mode: "int8" or "int4".
            config: A `quantizers.QuantizationConfig`, which is kept as `quantization_config`.

        >>> layer = kerasish.layers.Dense(2)
        >>> layer.quantized_build((None, 3), "int8")
        >>> layer.quantization_mode
        'int8'
        """
        if self._kerasish_quantizes:
            self.build(input_shape)  # type: ignore[attr-defined]
            if self.quantization_mode != mode:
                QuantizationMembers.quantize(self, mode, type_check=False, config=config)
            return
        self._kerasish_for_mode(mode, "build")(input_shape)
        if config is not None:
            self.quantization_config = config

    def quantized_call(self, *args: Any, **kwargs: Any) -> Nest:
        """Runs in place of `call` under a quantized policy.

        Override it, or define `_int8_call` or `_int4_call`, to which it hands its arguments.

        Args:
            *args, **kwargs: Those of `call`.

        >>> layer = kerasish.layers.Dense(2, dtype="int8_from_float32")
        >>> layer.build((None, 3))
        >>> tuple(layer.quantized_call(kerasish.ops.ones((1, 3))).shape)
        (1, 2)
        """
        mode = self.quantization_mode
        if mode and self._kerasish_quantizes and not hasattr(self, f"_{mode}_call"):
            return type(self).call(self, *args, **kwargs)  # type: ignore[attr-defined]
        return self._kerasish_for_mode(mode, "call")(*args, **kwargs)

    def _kerasish_for_mode(self, mode: str | None, action: str) -> Any:
        if (method := getattr(self, f"_{mode}_{action}", None)) is None:
            fix = f"Define _{mode}_{action}." if mode else "Quantize it first."
            raise NotImplementedError(
                f"{describe(self)} has no quantized_{action} for the mode {mode!r}. {fix}"
            )
        return method
