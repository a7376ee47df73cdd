"""TensorFlow's protocol buffers, and the dtypes, shapes, tensors and attributes in them."""

import functools
import math
from typing import Any

import numpy as np

from kerasish.base import extras
from kerasish.base.errors import FileError

# Those that tensorboard does not ship. Each field is "name:number:type", with "*" if it repeats.
_MESSAGES = {
    "SavedModel": "meta_graphs:2:bytes*",
    "KerasMetadata": "nodes:1:KerasObject*",
    "KerasObject": "node_id:2:int32 identifier:4:string metadata:5:string",
    "BundleHeader": "num_shards:1:int32 endianness:2:int32",
    "BundleEntry": "dtype:1:int32 shape:2:Shape shard_id:3:int32 offset:4:int64 size:5:int64 "
    "crc32c:6:fixed32 slices:7:Slice*",
    "Shape": "dim:2:Dimension* unknown_rank:3:bool",
    "Dimension": "size:1:int64",
    "Slice": "extent:1:Extent*",
    "Extent": "start:1:int64 length:2:int64",
}
# By number: the name, and the field of a tensor that lists such values.
_DTYPES = {
    1: ("float32", "float"), 2: ("float64", "double"), 3: ("int32", "int"), 4: ("uint8", "int"),
    5: ("int16", "int"), 6: ("int8", "int"), 7: ("string", "string"), 8: ("complex64", "scomplex"),
    9: ("int64", "int64"), 10: ("bool", "bool"), 14: ("bfloat16", "half"), 17: ("uint16", "int"),
    18: ("complex128", "dcomplex"), 19: ("float16", "half"), 20: ("resource", ""),
    21: ("variant", ""), 22: ("uint32", "uint32"), 23: ("uint64", "uint64"),
}  # fmt: skip
_REFERENCE = 100  # TensorFlow 1 adds it to the dtype of a variable.


def _require(module: str) -> Any:
    return extras.require(module, "tensorflow", "Reading TensorFlow's files")


@functools.cache
def _own_messages() -> Any:
    descriptors = _require("google.protobuf.descriptor_pb2")
    file, kinds = descriptors.FileDescriptorProto(name="own"), descriptors.FieldDescriptorProto
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for key, number, kind in (field.split(":") for field in fields.split()):
            label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            field = message.field.add(name=key, number=int(number), label=label)
            if (kind := kind.rstrip("*")) in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    return _require("google.protobuf.message_factory").GetMessages([file])


def parse(name: str, data: bytes) -> Any:
    """`name` is one of ours, or tensorboard's, as in "meta_graph.MetaGraphDef"."""
    module, _, last = name.rpartition(".")
    known = vars(_require(f"tensorboard.compat.proto.{module}_pb2")) if module else _own_messages()
    try:
        return known[last].FromString(data)
    except _require("google.protobuf.message").DecodeError:
        raise ValueError(f"it has no sound {last}") from None


def dtype_of(number: int) -> str:
    return _DTYPES.get(number % _REFERENCE, (f"number {number}",))[0]


def has_arrays(number: int) -> bool:
    return bool(_DTYPES.get(number, ("", ""))[1])


def shape_of(proto: Any) -> tuple | None:
    """None if even the rank is unknown."""
    return None if proto.unknown_rank else tuple(d.size if d.size >= 0 else None for d in proto.dim)


def count_of(shape: tuple | None) -> int:
    if shape is None or None in shape or len(shape) > 32:
        raise ValueError(f"a tensor has the shape {shape!s:.80}")
    return math.prod(shape)


def from_bytes(data: Any, dtype: str) -> np.ndarray:
    """NumPy has no bfloat16, so that becomes float32, exactly."""
    if dtype == "bfloat16":
        return (np.frombuffer(data, "<u2").astype("uint32") << 16).view("float32")
    return np.frombuffer(data, "uint8") != 0 if dtype == "bool" else np.frombuffer(data, dtype)


class Budget:
    """How many more bytes a file may unpack to."""

    def __init__(self, name: str, limit: int) -> None:
        self.name, self.limit, self.used = name, limit, 0

    def spend(self, size: int) -> None:
        if self.used + size > self.limit:
            raise FileError(
                f"{self.name!r} asks for over {self.limit:,} bytes, the limit for a file of its "
                "size. It is damaged: use another copy."
            )
        self.used += max(size, 0)


def array_of(proto: Any, budget: Budget) -> np.ndarray:
    """A tensor's values. Where fewer are listed than its shape has, the last one repeats."""
    shape: Any = shape_of(proto.tensor_shape)
    count, (dtype, field) = count_of(shape), _DTYPES[proto.dtype]
    budget.spend(8 * count)
    if proto.tensor_content and dtype != "string":
        return from_bytes(proto.tensor_content, dtype).reshape(shape)
    listed = list(getattr(proto, f"{field}_val"))
    if field == "half":
        values = from_bytes(np.array(listed, "uint16").tobytes(), dtype)
    elif "complex" in field:
        values = np.array(listed, np.finfo(dtype).dtype).view(dtype)
    else:
        values = np.array(listed, object if dtype == "string" else dtype)
    last = values[-1] if listed else b"" if dtype == "string" else 0
    return np.concatenate([values, np.full(count - len(values), last, values.dtype)]).reshape(shape)


def text_of(data: bytes) -> str:
    """Any bytes can be had back from it."""
    return data.decode(errors="surrogateescape")


_ATTRIBUTES: dict[str, Any] = {"s": text_of, "type": dtype_of, "shape": shape_of}


def attribute(proto: Any) -> Any:
    """As a plain value. A tensor and a function stay messages."""
    kind = proto.WhichOneof("value")
    if kind != "list":
        return kind and _ATTRIBUTES.get(kind, lambda x: x)(getattr(proto, kind))
    fields = proto.list.ListFields()
    return [_ATTRIBUTES.get(f.name, lambda x: x)(item) for f, items in fields for item in items]
