"""Where a functional model starts."""

from typing import Any

from kerasish.base import checks, policies
from kerasish.base.types import DType, Shape, Tensor
from kerasish.graph.symbol import KerasTensor, Node, is_symbol
from kerasish.layers.layer import Layer, family


@family.register
class InputLayer(Layer, built_in=True):
    """The layer behind an `Input`. It can be the first of a `Sequential`.

    Args:
        shape: Of one sample, with None for a size that may vary.
        batch_size: Fixes the number of samples in a batch, as stateful layers need.
        dtype: What inputs are cast to. Integers that it cannot hold stay integers.
        sparse, ragged: Only None and False are accepted: tensors are dense.
        batch_shape: The shape with the batch size first, instead of `shape`.
        input_tensor: A `KerasTensor` of your own making, which becomes the input.
        optional: Whether the model may be called with None for it.
        input_shape: Keras 2's name for `shape`.
        batch_input_shape: Keras 2's name for `batch_shape`.

    >>> layers.InputLayer((28, 28), batch_size=4).output.shape
    (4, 28, 28)
    """

    optional = sparse = ragged = False

    def __init__(
        self,
        shape: Shape = None,
        batch_size: int | None = None,
        dtype: DType = None,
        sparse: bool | None = None,
        ragged: bool | None = None,
        batch_shape: Shape = None,
        input_tensor: KerasTensor | None = None,
        optional: bool = False,
        name: str | None = None,
        input_shape: Shape = None,
        batch_input_shape: Shape = None,
        **kwargs: Any,
    ) -> None:
        dtype = getattr(input_tensor, "dtype", None) if dtype is None else dtype
        super().__init__(name=name, dtype=policies.full_dtype(dtype), **kwargs)
        checks.unsupported(self, sparse=sparse, ragged=ragged)
        self.optional = bool(optional)
        shape = input_shape if shape is None else shape
        batch_shape = batch_input_shape if batch_shape is None else batch_shape
        if input_tensor is not None:
            self._check_tensor(input_tensor, shape, batch_shape)
            shape, batch_shape = None, input_tensor.shape
        if (shape is None) == (batch_shape is None):
            raise checks.refuse(
                self, "shape", shape, "either it or batch_shape", "As in Input((16,))."
            )
        if batch_shape is None:
            batch_shape = (batch_size, *((shape,) if checks.is_int(shape) else shape))
        elif batch_size is not None and batch_size != batch_shape[0]:
            raise checks.refuse(self, "batch_size", batch_size, f"that of {batch_shape=}, or none")
        if not all(size is None or (checks.is_int(size) and size >= 0) for size in batch_shape):
            raise checks.refuse(self, "shape", shape or batch_shape, "sizes that are ints or None")
        symbol = KerasTensor(batch_shape, self.dtype)
        self._kerasish_takes_text = self.dtype == "string"
        self.batch_shape, self.built = symbol.shape, True
        self._kerasish_state.nodes.append(node := Node(self, (), {}, symbol))
        if input_tensor is not None:
            node.outputs, input_tensor.node, input_tensor.name = input_tensor, node, self.name

    def _check_tensor(self, x: Any, shape: Shape, batch_shape: Shape) -> None:
        if not is_symbol(x) or x.node is not None:
            fix = "Pass the result of an Input or of a layer straight to Model."
            raise checks.refuse(self, "input_tensor", x, "a KerasTensor that nothing made", fix)
        if (
            x.dtype != self.dtype
            or (shape is not None and tuple(shape) != x.shape[1:])
            or (batch_shape is not None and tuple(batch_shape) != x.shape)
        ):
            raise checks.refuse(self, "input_tensor", x, "one of the given shape and dtype")

    def call(self, x: Tensor) -> Tensor:
        return x

    def get_config(self) -> dict[str, Any]:
        config = {"batch_shape": self.batch_shape, "dtype": self.dtype, "name": self.name}
        return config | ({"optional": True} if self.optional else {})


@checks.known_keywords
def Input(
    shape: Shape = None,
    batch_size: int | None = None,
    dtype: DType = None,
    sparse: bool | None = None,
    ragged: bool | None = None,
    batch_shape: Shape = None,
    name: str | None = None,
    tensor: KerasTensor | None = None,
    optional: bool = False,
) -> KerasTensor:
    """A symbolic input of a functional model.

    It has a shape and a dtype but no values. Call layers on it, and pass it and their result to
    `Model`.

    Args:
        shape: Of one sample, with None for a size that may vary.
        batch_size: Fixes the number of samples in a batch, as stateful layers need.
        dtype: What inputs are cast to. Integers that it cannot hold stay integers.
        sparse, ragged: Only None and False are accepted: tensors are dense.
        batch_shape: The shape with the batch size first, instead of `shape`.
        name: The key for this input in a dict of inputs.
        tensor: A `KerasTensor` of your own making, which becomes the input.
        optional: Whether the model may be called with None for it.

    >>> x = kerasish.Input((None, 8))
    >>> layers.Dense(3)(x).shape
    (None, None, 3)
    """
    return InputLayer(
        shape, batch_size, dtype, sparse, ragged, batch_shape, tensor, optional, name
    ).output
