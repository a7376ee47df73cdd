"""The operations on a graph's variables, tables and lists, and those that call its functions."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import dtypes, paths, text
from kerasish.base.types import Tensor
from kerasish.formats.tensorflow import functions, strings
from kerasish.formats.tensorflow.functions import ints
from kerasish.formats.tensorflow.operations import Compute, operation
from kerasish.tensors.convert import as_array, as_tensor
from kerasish.tracking.variable import Variable

WRITES = {"Assign", "AssignAdd", "AssignSub", "RngReadAndSkip"}
WRITES |= {f"Assign{how}VariableOp" for how in ("", "Add", "Sub")}
_WHOLE_LINE, _LINE_NUMBER = -2, -1


@dataclass(eq=False)
class Cell:
    """A graph's variable. It is a `Variable` unless it holds strings or has no fixed shape."""

    name: str
    value: Any = None


@dataclass(eq=False)
class Handle:
    """A cell during one run. If the run writes to any, what it has read must not change."""

    cell: Cell
    copies: bool

    def read(self) -> Any:
        if not isinstance(value := self.cell.value, Variable):
            if value is None:
                raise ValueError(f"The variable {self.cell.name!r} has no value in the file.")
            return value
        return kernels.copy(as_tensor(value)) if self.copies else as_tensor(value)

    def write(self, value: Any) -> "Handle":
        if isinstance(self.cell.value, Variable):
            self.cell.value.assign(value)
        else:
            self.cell.value = value
        return self


class Reference(Handle):
    """TensorFlow 1's kind, which any operation may read."""


operation("ReadVariableOp")(Handle.read)
operation("AssignVariableOp Assign")(Handle.write)
operation("AssignAddVariableOp AssignAdd")(lambda x, step: x.write(x.read() + step))
operation("AssignSubVariableOp AssignSub")(lambda x, step: x.write(x.read() - step))
operation("VarIsInitializedOp")(lambda x: as_tensor(x.cell.value is not None))
operation("VariableShape")(lambda x, *, out_type="int32": as_tensor(x.read().shape, out_type))


@operation("ResourceGather")
def _gather(handle: Handle, indices: Any, *, batch_dims: int = 0) -> Tensor:
    gather: Any = functions.find("gather")
    return gather(Handle(handle.cell, False).read(), indices, batch_dims=batch_dims)


@operation("RngReadAndSkip")
def _next_key(handle: Handle, algorithm: Any, count: Any) -> Tensor:
    handle.write((key := handle.read()) + 1)
    return ops.pad(key, [(0, 3 - key.shape[0])])


# --- Tables.


@dataclass(eq=False)
class AssetFile:
    """A file in the model's folder. No string in a graph is ever taken for a path."""

    path: str
    size: int


class Table:
    def __init__(self, key_dtype: str, value_dtype: str) -> None:
        self.dtypes, self.items = (key_dtype, value_dtype), dict[Any, Any]()

    def arrays(self) -> list[np.ndarray]:
        kinds = [object if dtype == "string" else dtype for dtype in self.dtypes]
        return [np.array([*self.items], kinds[0]), np.array([*self.items.values()], kinds[1])]


TABLES = "HashTable HashTableV2 MutableHashTable MutableHashTableV2 AnonymousHashTable"
operation(TABLES)(Table)
operation("LookupTableSize LookupTableSizeV2")(lambda x: as_tensor(len(x.items), "int64"))


@operation("LookupTableExportV2", "keys values")
def _export(table: Table) -> list[Any]:
    return [*map(strings.as_value, table.arrays(), table.dtypes)]


@operation("LookupTableInsertV2")
def _insert(table: Table, keys: Any, values: Any) -> None:
    table.items.update(zip(*(as_array(x).ravel().tolist() for x in (keys, values)), strict=True))


@operation("LookupTableImport LookupTableImportV2 InitializeTable InitializeTableV2")
def fill(table: Table, keys: Any, values: Any) -> None:
    table.items = {}
    _insert(table, keys, values)


@operation("InitializeTableFromTextFile InitializeTableFromTextFileV2")
def _fill_from_file(
    table: Table,
    file: Any,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: str = "\t",
    offset: int = 0,
) -> None:
    if not isinstance(file, AssetFile):
        raise ValueError("A table names a file that is none of its assets, and no other is read.")
    lines = paths.read_bytes(file.path).replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    lines = lines[: None if vocab_size < 0 else vocab_size]

    def column(index: int, dtype: str) -> Any:
        if index == _LINE_NUMBER:
            return np.arange(len(lines)) + offset
        items = (
            lines if index == _WHOLE_LINE else [x.split(delimiter.encode())[index] for x in lines]
        )
        return np.array(items, object) if dtype == "string" else np.array(items).astype(dtype)

    fill(table, *map(column, (key_index, value_index), table.dtypes))


@operation("LookupTableFind LookupTableFindV2")
def _find(table: Table, keys: Any, default: Any) -> Any:
    found = strings.each(table.items.get, as_array(keys), as_array(default))
    dtype = table.dtypes[1]
    return strings.as_value(found if dtype == "string" else found.astype(dtype), dtype)


# --- Lists.


@dataclass(eq=False)
class TensorList:
    """An item that is None is all zeros. `shape` is the items', with -1 for an unknown size."""

    items: list[Any]
    dtype: str
    shape: Any = -1

    def zeros(self, shape: Any) -> Tensor:
        given = (list(x.shape) for x in self.items if x is not None)
        known = (x for x in (ints(shape), self.shape) if x != -1 and -1 not in x)
        if (shape := next(known, None)) is None and (shape := next(given, None)) is None:
            raise ValueError("A list has no items from which to tell their shape.")
        return ops.zeros(shape, self.dtype)

    def item(self, index: int, shape: Any = -1) -> Tensor:
        return self.zeros(shape) if self.items[index] is None else self.items[index]

    def stacked(self, indices: Any, shape: Any = -1) -> Any:
        if items := [self.item(i, shape) for i in indices]:
            return np.stack(items) if text.is_text(items[0]) else ops.stack(items)
        return ops.expand_dims(self.zeros(shape), 0)[:0]

    def put(self, index: int, value: Any) -> None:
        self.items += [None] * (index + 1 - len(self.items))
        self.items[index] = value

    def holding(self, items: list[Any]) -> "TensorList":
        return TensorList(items, self.dtype, self.shape)


def _rows(x: Any) -> list[Any]:
    return [x[i, ...] for i in range(len(x))] if text.is_text(x) else list(ops.unstack(x))


@operation("TensorListReserve")
def _reserve(shape: Any, count: Any, *, element_dtype: str) -> TensorList:
    return TensorList([None] * ints(count), element_dtype, ints(shape))


@operation("TensorListFromTensor")
def _from_tensor(x: Any, shape: Any, *, element_dtype: str) -> TensorList:
    return TensorList(_rows(x), element_dtype, list(x.shape[1:]))


@operation("TensorListSetItem")
def _set_item(items: TensorList, index: Any, value: Any) -> TensorList:
    (changed := items.holding(items.items.copy())).put(ints(index), value)
    return changed


@operation("TensorListResize")
def _resize(items: TensorList, size: Any) -> TensorList:
    return items.holding((items.items + [None] * ints(size))[: ints(size)])


operation("EmptyTensorList")(
    lambda shape, most, *, element_dtype: TensorList([], element_dtype, ints(shape))
)
operation("TensorListLength")(lambda x: as_tensor(len(x.items), "int32"))
operation("TensorListPushBack")(lambda x, value: x.holding([*x.items, value]))
operation("TensorListGetItem")(lambda x, index, shape: x.item(ints(index), shape))
operation("TensorListStack")(lambda x, shape: x.stacked(range(len(x.items)), shape))
operation("TensorListGather")(lambda x, indices, shape: x.stacked(ints(indices), shape))


# TensorFlow 1's lists change in place. A `flow` only puts the operations in order.
@operation("TensorArrayV3", "handle flow")
def _new_array(size: Any, *, dtype: str, element_shape: tuple | None = None) -> list[Any]:
    shape = -1 if element_shape is None else [-1 if n is None else n for n in element_shape]
    return [TensorList([None] * ints(size), dtype, shape), as_tensor(0.0)]


@operation("TensorArrayScatterV3")
def _scatter(items: TensorList, indices: Any, values: Any, flow: Any) -> Any:
    for index, value in zip(ints(indices), _rows(values), strict=True):
        items.put(index, value)
    return flow


operation("TensorArrayWriteV3")(lambda x, index, value, flow: x.put(ints(index), value) or flow)
operation("TensorArrayReadV3")(lambda x, index, flow: x.item(ints(index)))
operation("TensorArrayGatherV3")(lambda x, indices, flow: x.stacked(ints(indices)))
operation("TensorArraySizeV3")(lambda x, flow: as_tensor(len(x.items), "int32"))


# --- Control.

# What these keep is only for TensorFlow's own gradients.
operation("NoOp StackV2 OptionalNone OptionalFromValue DisableCopyOnRead")(lambda *inputs: None)
operation("StackPushV2")(lambda stack, x: x)
operation("Identity Snapshot PreventGradient PlaceholderWithDefault EnsureShape Print LoopCond")(
    lambda x, *shown: x
)
operation("IdentityN")(lambda *inputs: list(inputs))
operation("PartitionedCall StatefulPartitionedCall")(lambda *inputs, f: f(*inputs))


def without_known_gradient(*inputs: Any) -> list[Any]:
    """The results of a `tf.custom_gradient`, whose plain gradient would be another."""

    def refuse(*upstream: Any) -> NoReturn:
        raise NotImplementedError(
            "The SavedModel has a tf.custom_gradient, which kerasish does not run. To train "
            "through it, pass the layer's class in custom_objects."
        )

    guard = ops.custom_gradient(lambda x: (ops.copy(x), refuse))
    is_float = (kernels.is_tensor(x) and kernels.dtype(x) in dtypes.FLOATS for x in inputs)
    return [guard(x) if guarded else x for x, guarded in zip(inputs, is_float, strict=True)]


def is_true(x: Any) -> bool:
    return bool(x.size if (x := as_array(x)).ndim else x.item())


@operation("Assert")
def _assert(condition: Any, *shown: Any) -> None:
    if not is_true(condition):
        said = " ".join(f"{as_array(x).tolist()!s:.200}" for x in shown)
        raise ValueError(f"An assertion in the graph failed: {said}")


@operation("If StatelessIf")
def _if(condition: Any, *inputs: Any, then_branch: Compute, else_branch: Compute) -> list[Any]:
    return (then_branch if is_true(condition) else else_branch)(*inputs)


@operation("Case StatelessCase")
def _case(index: Any, *inputs: Any, branches: list[Compute]) -> list[Any]:
    return branches[index if 0 <= (index := ints(index)) < len(branches) else -1](*inputs)


@operation("While StatelessWhile")
def _while(*inputs: Any, cond: Compute, body: Compute) -> list[Any]:
    while is_true(cond(*inputs)[0]):
        inputs = body(*inputs)
    return list(inputs)
