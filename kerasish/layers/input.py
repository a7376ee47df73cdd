"""Where a functional model starts."""

from typing import Any

from kerasish.base import checks, policies
from kerasish.base.types import DType, Shape, Tensor
from kerasish.graph.symbol import KerasTensor, Node
from kerasish.layers.layer import Layer, family


@family.register
class InputLayer(Layer, built_in=True):
    """The layer behind an `Input`, which describes its arguments."""

    def __init__(
        self,
        shape: Shape = None,
        batch_size: int | None = None,
        dtype: DType = None,
        sparse: bool | None = None,
        ragged: bool | None = None,
        batch_shape: Shape = None,
        input_tensor: None = None,
        optional: bool = False,
        name: str | None = None,
        input_shape: Shape = None,
        batch_input_shape: Shape = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, dtype=policies.full_dtype(dtype), **kwargs)
        checks.unsupported(
            self, sparse=sparse, ragged=ragged, input_tensor=input_tensor, optional=optional
        )
        shape = input_shape if shape is None else shape
        batch_shape = batch_input_shape if batch_shape is None else batch_shape
        if (shape is None) == (batch_shape is None):
            raise checks.refuse(
                self, "shape", shape, "either it or batch_shape", "As in Input((16,))."
            )
        if batch_shape is None:
            batch_shape = (batch_size, *((shape,) if checks.is_int(shape) else shape))
        if not all(size is None or (checks.is_int(size) and size >= 0) for size in batch_shape):
            raise checks.refuse(self, "shape", shape or batch_shape, "sizes that are ints or None")
        symbol = KerasTensor(batch_shape, self.dtype)
        self._kerasish_takes_text = self.dtype == "string"
        self.batch_shape, self.built = symbol.shape, True
        self._kerasish_state.nodes.append(Node(self, (), {}, symbol))

    def call(self, x: Tensor) -> Tensor:
        return x

    def get_config(self) -> dict[str, Any]:
        return {"batch_shape": self.batch_shape, "dtype": self.dtype, "name": self.name}


@checks.known_keywords
def Input(
    shape: Shape = None,
    batch_size: int | None = None,
    dtype: DType = None,
    sparse: bool | None = None,
    ragged: bool | None = None,
    batch_shape: Shape = None,
    name: str | None = None,
    tensor: None = None,
    optional: bool = False,
) -> KerasTensor:
    """A symbolic input of a functional model.

    Args:
        shape: Of one sample, with None for a size that may vary.
        batch_shape: The same with the batch size first, instead of `shape`.
        dtype: What inputs are cast to. Integers that it cannot hold stay integers.
        name: The key for this input in a dict of inputs.
    """
    return InputLayer(
        shape, batch_size, dtype, sparse, ragged, batch_shape, tensor, optional, name
    ).output
