"""Symbolic tensors, and the nodes that record how they were made."""

from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn, Protocol

from kerasish.base import checks, dtypes, nest, sizes
from kerasish.base.context import context
from kerasish.base.errors import WrongTypeError
from kerasish.base.registry import namespace
from kerasish.base.shapes import TensorShape
from kerasish.base.types import Config, DType, Nest, Shape
from kerasish.tracking.operand import Operand


class KerasHistory(NamedTuple):
    """Which result of which call of an operation a symbolic tensor is."""

    operation: Any
    node_index: int
    tensor_index: int

    @property
    def layer(self) -> Any:
        """Keras 2's name for `operation`."""
        return self.operation


class KerasTensor(Operand):
    """Stands for a tensor while a functional model is put together. It has no values.

    Args:
        shape: A size for each axis, or None for one that is not known.
        dtype: By default `floatx()`.
        sparse, ragged: Not offered.
        record_history: Only kept. In Keras too, it matters to no tensor that a user makes.
        name: For messages and listings.

    >>> layers.Dense(3)(kerasish.KerasTensor((None, 5))).shape
    (None, 3)
    """

    sparse = ragged = False
    ragged_rank = row_splits_dtype = None

    def __init__(
        self,
        shape: Shape,
        dtype: DType = None,
        sparse: bool = False,
        ragged: bool = False,
        record_history: bool = True,
        name: str | None = None,
    ) -> None:
        if sparse or ragged:
            raise NotImplementedError("KerasTensor: sparse and ragged tensors are not offered.")
        if not isinstance(shape, Iterable):
            raise checks.refuse("KerasTensor", "shape", shape, "a size or None for each axis")
        self.shape, self.record_history = shape, record_history
        self.dtype = dtypes.standardize_dtype(dtype)
        self.name = name
        self.node: Node | None = None
        self.mask_shape: Shape = None  # None if it will carry no mask.
        # Whether its values follow from shapes alone, so that zeros cannot stand in for it.
        self.holds_sizes = False

    @property
    def shape(self) -> Shape:
        return vars(self)["shape"]

    @shape.setter
    def shape(self, shape: Shape) -> None:
        vars(self)["shape"] = TensorShape(sizes.fixed(shape))

    def set_shape(self, shape: Shape) -> None:
        """States sizes that were not known."""
        self.shape = self.shape.merge_with(shape)

    @property
    def _keras_mask(self) -> "KerasTensor | None":
        """The mask that it will carry, as a symbolic tensor."""
        return None if self.mask_shape is None else namespace("ops")._mask_of(self)

    @_keras_mask.setter
    def _keras_mask(self, mask: Any) -> None:
        if self.node is not None and (mask is not None or self.mask_shape is not None):
            raise ValueError(
                f"The mask of {self!r} follows from the layer that made it. Pass another as "
                "`mask=` to the next layer."
            )
        self.mask_shape = None if mask is None else sizes.fixed(mask.shape)

    @property
    def _keras_history(self) -> KerasHistory:
        if (node := self.node) is None:
            raise AttributeError(f"{self!r} has no _keras_history, since nothing has made it.")
        state = getattr(node.operation, "_kerasish_state", None)
        calls = state.nodes if state and node in state.nodes else [node]
        place = [x is self for x in nest.flatten(node.outputs)].index(True)
        return KerasHistory(node.operation, calls.index(node), place)

    def __getitem__(self, key: Any) -> "KerasTensor":
        def opened(item: Any) -> Any:
            """A node finds symbolic bounds in a dict, and would not in a slice."""
            bounds = [item.start, item.stop, item.step] if isinstance(item, slice) else []
            return {"slice": bounds} if symbols_in(bounds) else item

        key = tuple(map(opened, key)) if isinstance(key, tuple) else opened(key)
        return namespace("ops").get_item(self, key)

    def reshape(self, newshape: Shape) -> "KerasTensor":
        """`ops.reshape`."""
        return namespace("ops").reshape(self, newshape)

    def squeeze(self, axis: Any = None) -> "KerasTensor":
        """`ops.squeeze`."""
        return namespace("ops").squeeze(self, axis)

    def spec(self) -> "KerasTensor":
        """One of the same shape, dtype and mask that belongs to no graph."""
        copy = KerasTensor(self.shape, self.dtype)
        copy.mask_shape = self.mask_shape
        return copy

    def _has_no_values(self, *args: Any, **kwargs: Any) -> NoReturn:
        error = WrongTypeError(
            f"{self!r} is symbolic and has no values here. Pass it to layers and to kerasish.ops, "
            "and put any other computation in a layer's `call` or in a Lambda. For a term of the "
            "loss, use `model.add_loss`."
        )
        vars(error)["unread_symbol"] = self  # For `free_symbols.py`.
        raise error

    def __kerasish_tensor__(self) -> Any:
        known = (context.call and context.call.symbol_values) or {}
        return known.get(id(self), self._has_no_values)()

    __array__ = __bool__ = __float__ = __int__ = numpy = _has_no_values

    @classmethod
    def __torch_function__(cls, func: Any, *call: Any, **named: Any) -> NoReturn:
        """On a TypeError, `tensor + symbol` goes on to the reflected operator."""
        raise TypeError(
            f"torch's {getattr(func, '__name__', 'function')} got a symbolic tensor, which has no "
            "values. Use kerasish.ops, put the function in a Lambda, or put a module in a "
            "TorchModuleWrapper."
        )

    def __repr__(self) -> str:
        name = f" name={self.name!r}" if self.name else ""
        return f"<KerasTensor shape={self.shape} dtype={self.dtype}{name}>"


class Operation(Protocol):
    """A layer, or one use of an op."""

    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Nest: ...

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Nest: ...


class Node:
    """One call of an operation on symbolic tensors."""

    def __init__(self, operation: Operation, args: tuple, kwargs: Config, outputs: Nest) -> None:
        self.operation = operation
        # Copies of the containers, since a caller may go on appending to its list.
        self.args, self.kwargs = nest.map_leaves(lambda leaf: leaf, (args, kwargs))
        self.inputs = symbols_in((args, kwargs))
        self.outputs = nest.map_leaves(
            lambda spec: spec.spec() if is_symbol(spec) else spec, outputs
        )
        for symbol in symbols_in(self.outputs):
            symbol.node, symbol.name = self, operation.name


def is_symbol(x: object) -> bool:
    """Whether `x` is a symbolic `KerasTensor`, as `Input` and calls on its result give."""
    return isinstance(x, KerasTensor)


def symbols_in(structure: Nest) -> list[KerasTensor]:
    return [leaf for leaf in nest.flatten(structure) if isinstance(leaf, KerasTensor)]


def shapes_of(structure: Nest) -> Shape:
    return nest.map_leaves(
        lambda x: TensorShape(sizes.fixed(x.shape)) if hasattr(x, "shape") else None, structure
    )
