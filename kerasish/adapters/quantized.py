"""A kernel that is kept as small integers."""

from typing import Any

from kerasish import ops
from kerasish.adapters.adapter import Adapter, Letters, aligned, einsum
from kerasish.adapters.encodings import Encoding, Int4Encoding
from kerasish.backend.selection import kernels
from kerasish.base.errors import describe
from kerasish.base.types import Tensor
from kerasish.graph.boundary import plain
from kerasish.quantizers import QuantizationConfig
from kerasish.tensors.convert import as_tensor


class Quantized(Adapter):
    """Its value is the floats that the integers stand for.

    Args:
        name: The layer's attribute that it takes.
        block_size: None for int8. `Int4Encoding` describes the others.
        is_transposed: Whether it is the transpose of a table, and has the transposes of its parts.
    """

    def __init__(
        self, layer: Any, name: str, shape: tuple, block_size: int | None, is_transposed: bool
    ) -> None:
        layout = (
            shape[:: -1 if is_transposed else 1],
            layer._kerasish_scale_axes(),
            name != "kernel",
        )
        self.layer, self.name, self.is_transposed = layer, name, is_transposed
        self.encoding = Int4Encoding(*layout, block_size) if block_size else Encoding(*layout)
        self.shape = shape
        names = f"_{name}", f"{name}_scale", f"{name}_zero", "g_idx"
        self.attributes = names[: len(self.encoding.shapes())]

    def add_variables(self, values: list[Tensor] | None) -> None:
        """Without `values`, they are left for a file to fill."""
        layer = self.layer
        names = self.name, f"{self.name}_scale", f"{self.name}_zero", "g_idx"
        for i, shape in enumerate(self.encoding.shapes()):
            if not (self.is_transposed and names[i] == "g_idx"):  # It shares the table's.
                variable = layer.add_weight(
                    shape[::-1] if self.is_transposed else shape,
                    values[i] if values else "ones" if i == 1 else "zeros",
                    ("int8", layer.dtype, "int8", "float32")[i],
                    trainable=False,
                    autocast=i == 1,
                    name="zero_point" if names[i] == "kernel_zero" else names[i],
                )
                setattr(layer, self.attributes[i], variable)

    def encode(self, weight: Any, config: QuantizationConfig) -> list[Tensor]:
        """The values of the variables that `attributes` names. It changes nothing."""
        weight = kernels.stop_gradient(plain(as_tensor(weight)))
        try:
            if not ops.all(ops.isfinite(weight)):
                raise ValueError("it has a NaN or an infinity. Load sound weights first.")
            return self._turned(
                self.encoding.encode(self._turned([weight])[0], config.weight_quantizer)
            )
        except ValueError as error:
            raise ValueError(
                f"{describe(self.layer)}: cannot quantize its {self.name}, since {error}"
            ) from None

    def _turned(self, parts: list[Tensor]) -> list[Any]:
        return [ops.transpose(x) for x in parts] if self.is_transposed else parts

    def _parts(self) -> list[Tensor]:
        return self._turned([as_tensor(getattr(self.layer, name)) for name in self.attributes])

    def __kerasish_tensor__(self) -> Tensor:
        return plain(self._turned([self.encoding.decode(*self._parts())])[0])

    def rows(self, ids: Tensor) -> Tensor:
        parts, flat = self._parts(), ops.reshape(ids, (-1,))
        chosen = [ops.take(part, flat, axis=0) for part in parts[:3]]
        return ops.reshape(self.encoding.decode(*chosen, *parts[3:]), (*ids.shape, self.shape[1]))

    def product(self, x: Tensor, letters: Letters) -> Tensor:
        (inputs, kernel, output), dtype = letters, ops.dtype(x)
        divisor: Any = 1
        if (quantizer := self.layer.inputs_quantizer) is not None:
            axes = tuple(i for i, letter in enumerate(inputs) if letter not in output)
            codes, scale = quantizer(ops.stop_gradient(x), axis=axes)
            # Rounding has no gradient, so that of the scaled input stands in for it.
            x = ops.cast(codes, dtype) + (x - ops.stop_gradient(x)) * scale
            divisor = aligned(scale, inputs, output)
        if isinstance(self.encoding, Int4Encoding):
            return einsum(letters, x, self) / divisor
        codes, scale = self._parts()
        kernel = kernel[::-1] if self.is_transposed else kernel
        own = [None if i is None else kernel[i] for i in self.encoding.scale_axes]
        divisor = divisor * aligned(ops.cast(scale, dtype), own, output)
        return einsum((inputs, kernel, output), x, codes) / divisor
