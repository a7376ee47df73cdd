"""A frozen kernel plus a learned product of two thin factors."""

import string
from typing import Any

import numpy as np

from kerasish import initializers, ops
from kerasish.adapters.adapter import Adapter, Letters, einsum
from kerasish.adapters.quantized import Quantized
from kerasish.base import dtypes
from kerasish.base.types import Identifier, Tensor
from kerasish.graph.boundary import plain
from kerasish.tracking.variable import Variable


class LoRA(Adapter):
    """Its value is `base + lora_alpha / lora_rank * a @ b`.

    Args:
        name: The layer's attribute that it takes.
        quantized: The base, unless that is the layer's variable `_<name>`.
    """

    def __init__(
        self, layer: Any, name: str, quantized: Quantized | None, a_initializer: Identifier
    ) -> None:
        self.layer, self.name, self.quantized = layer, name, quantized
        self.shape = getattr(layer, name).shape
        self.a_initializer = initializers.get(a_initializer)

    def add_variables(self, rank: int, b_initializer: Identifier) -> None:
        """If either cannot be made, the layer keeps neither."""
        layer, dtype = self.layer, dtypes.at_least_32(self.layer.dtype)
        options = {"dtype": dtype, "regularizer": getattr(layer, f"{self.name}_regularizer")}
        made = {
            "a": ((*self.shape[:-1], rank), self.a_initializer),
            "b": ((rank, self.shape[-1]), b_initializer),
        }
        unassigned = layer._kerasish_ledger.unassigned
        count = len(unassigned)
        try:
            factors = [
                layer.add_weight(*how, name=f"lora_{self.name}_{letter}", **options)
                for letter, how in made.items()
            ]
        finally:
            del unassigned[count:]
        for factor in factors:
            factor.lora_role = "factor"
            setattr(layer, factor.name, factor)

    @property
    def base(self) -> Any:
        return self.frozen[0] if self.quantized is None else self.quantized

    @property
    def frozen(self) -> list[Variable]:
        """The variables of the base."""
        names = (f"_{self.name}",) if self.quantized is None else self.quantized.attributes
        return [getattr(self.layer, name) for name in names]

    @property
    def factors(self) -> list[Variable]:
        return [getattr(self.layer, f"lora_{self.name}_{letter}") for letter in "ab"]

    @property
    def scale(self) -> float:
        return float(self.layer.lora_alpha / self.layer.lora_rank)

    def _plus_product(self, base: Any, a: Any) -> Tensor:
        return ops.cast(base + self.scale * ops.matmul(a, self.factors[1]), ops.dtype(base))

    def __kerasish_tensor__(self) -> Tensor:
        return plain(self._plus_product(self.base.value, self.factors[0]))

    def rows(self, ids: Tensor) -> Tensor:
        base = ops.take(self.base, ids, 0) if self.quantized is None else self.quantized.rows(ids)
        return self._plus_product(base, ops.take(self.factors[0], ids, 0))

    def product(self, x: Tensor, letters: Letters) -> Tensor:
        """Factor by factor, so that no gradient has the kernel's size."""
        (inputs, kernel, output), (a, b) = letters, self.factors
        rank = next(letter for letter in string.ascii_letters if letter not in "".join(letters))
        last = kernel[-1]
        of_a, of_b = kernel[:-1] + rank, rank + last
        if last in inputs and last in output:
            change = einsum(letters, x, ops.matmul(a, b))
        else:
            thin = (output if last in output else inputs).replace(last, rank)
            first, second = [(of_a, a), (of_b, b)][:: 1 if last in output else -1]
            x_thin = einsum((inputs, first[0], thin), x, first[1])
            change = einsum((thin, second[0], output), x_thin, second[1])
        y = (
            einsum(letters, x, self.base)
            if self.quantized is None
            else self.base.product(x, letters)
        )
        return y + self.scale * change

    def merged(self) -> list[Tensor]:
        """The values with which `frozen` would need no factors."""
        if self.quantized is None:
            return [ops.stop_gradient(self)]
        return self.quantized.encode(self, self.layer._quantization_settings())

    def restart(self) -> None:
        """After the base has got merged values."""
        a, b = self.factors
        b.assign(np.zeros(b.shape))
        if not np.any(a.numpy()):  # A load draws no first values, and two zeros never learn.
            a.assign(self.a_initializer(a.shape, dtype=a.dtype))
