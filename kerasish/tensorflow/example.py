"""`tf.train.Example` and its parts, and the functions of `tf.io` that parse them."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasish.base import dtypes
from kerasish.base.extras import require
from kerasish.data.dataset.elements import for_user, pad_and_stack, to_array, to_leaf
from kerasish.formats.tensorflow.functions import ints
from kerasish.tensorflow.refusals import RAGGED, SPARSE, NotOfferedError
from kerasish.tensorflow.strings import as_bytes, one_string

# Only TensorFlow ships these. A field is "name:type", with "*" if it repeats and "{}" for a map.
_MESSAGES = {
    "BytesList": "value:bytes*",
    "FloatList": "value:float*",
    "Int64List": "value:int64*",
    "Feature": "bytes_list:BytesList float_list:FloatList int64_list:Int64List",
    "Features": "feature:Feature{}",
    "FeatureList": "feature:Feature*",
    "FeatureLists": "feature_list:FeatureList{}",
    "Example": "features:Features",
    "SequenceExample": "context:Features feature_lists:FeatureLists",
}
_LISTS = {"string": "bytes_list", "float32": "float_list", "int64": "int64_list"}


def _protobuf(module: str) -> Any:
    return require(f"google.protobuf.{module}", "tensorflow", "tf.train.Example")


@functools.cache
def _classes() -> dict[str, Any]:
    descriptors = _protobuf("descriptor_pb2")
    file = descriptors.FileDescriptorProto(name="example", package="tensorflow", syntax="proto3")

    def add_fields(message: Any, fields: str) -> None:
        for number, (name, kind) in enumerate((x.split(":") for x in fields.split()), 1):
            label = "LABEL_REPEATED" if kind[-1] in "*}" else "LABEL_OPTIONAL"
            field, bare = (
                message.field.add(name=name, number=number, label=label),
                kind.rstrip("*{}"),
            )
            if kind.endswith("}"):
                entry = message.nested_type.add(name=f"{bare}Entry", options={"map_entry": True})
                add_fields(entry, f"key:string value:{bare}")
                bare = f"{message.name}.{entry.name}"
            if bare.islower():
                field.type = getattr(field, f"TYPE_{bare.upper()}")
            else:
                field.type, field.type_name = field.TYPE_MESSAGE, f".tensorflow.{bare}"
            if message.oneof_decl:
                field.oneof_index = 0

    for name, fields in _MESSAGES.items():
        one_of = [{"name": "kind"}] * (name == "Feature")
        add_fields(file.message_type.add(name=name, oneof_decl=one_of), fields)
    made = _protobuf("message_factory").GetMessages([file])
    return {name: made[f"tensorflow.{name}"] for name in _MESSAGES}


def __getattr__(name: str) -> Any:
    if name not in _MESSAGES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _classes()[name]


class FixedLenFeature(NamedTuple):
    """A feature of one shape. Without a default, every example must have it."""

    shape: Any
    dtype: Any
    default_value: Any = None


class FixedLenSequenceFeature(NamedTuple):
    """Any number of values of one shape. In a batch they are padded with `default_value`."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """Any number of values, which come as `VarLenValues`."""

    dtype: Any


class VarLenValues:
    """The fields of a sparse tensor. `tf.sparse.to_dense` pads it to an ordinary one."""

    def __init__(self, rows: list[np.ndarray], outer: tuple, dtype: str) -> None:
        self._lengths = np.array(list(map(len, rows)), "int64").reshape(outer)
        self.dtype, self.shape = dtype, (*outer, int(self._lengths.max(initial=0)))
        self.values = for_user(np.concatenate([_array([], dtype), *rows]))
        self.dense_shape = for_user(np.array(self.shape, "int64"))

    @property
    def _is_filled(self) -> np.ndarray:
        return np.arange(self.shape[-1]) < self._lengths[..., None]

    @property
    def indices(self) -> Any:
        return for_user(np.argwhere(self._is_filled))

    def to_dense(self, default_value: Any = None) -> Any:
        empty = b"" if self.dtype == "string" else 0
        fill = empty if default_value is None else to_array(to_leaf(default_value)).item()
        dense = np.full(self.shape, fill, self.values.dtype)
        dense[self._is_filled] = self.values
        return for_user(dense)


def _array(values: Any, dtype: str) -> np.ndarray:
    return np.array(values, object if dtype == "string" else dtype)


def _dtype_of(key: str, spec: Any) -> str:
    if not isinstance(spec, FixedLenFeature | FixedLenSequenceFeature | VarLenFeature):
        raise NotOfferedError(
            f"Feature {key!r}: got {spec!r:.60}, expected a FixedLenFeature, "
            f"FixedLenSequenceFeature or VarLenFeature. {SPARSE}. {RAGGED}."
        )
    if (dtype := dtypes.standardize_dtype(spec.dtype)) not in _LISTS:
        raise TypeError(
            f"Feature {key!r}: got the dtype {dtype}, expected string, float32 or int64. Cast it "
            "after parsing."
        )
    return dtype


def _values(key: str, feature: Any, dtype: str) -> np.ndarray | None:
    if feature is None or (kind := feature.WhichOneof("kind")) is None:
        return None
    if kind != _LISTS[dtype]:
        raise ValueError(f"Feature {key!r}: the example has a {kind}, expected {dtype}.")
    return _array(list(getattr(feature, kind).value), dtype)


def _shaped(key: str, values: np.ndarray, shape: tuple) -> np.ndarray:
    try:
        return values.reshape(shape)
    except ValueError:
        raise ValueError(
            f"Feature {key!r}: got {values.size} values, expected the shape {shape}. For any "
            "number of them, use VarLenFeature or FixedLenSequenceFeature."
        ) from None


def _shape_of(key: str, spec: Any) -> tuple:
    shape = tuple(np.ravel(ints(spec.shape)).tolist())
    if any(size is None or size < 0 for size in shape):
        raise ValueError(f"Feature {key!r}: got the shape {shape}, expected every size.")
    return shape


def _column(key: str, spec: Any, features: Sequence[Any], outer: tuple) -> Any:
    """The values of one key in each example."""
    dtype = _dtype_of(key, spec)
    found = [_values(key, feature, dtype) for feature in features]
    rows = [_array([], dtype) if values is None else values for values in found]
    if isinstance(spec, VarLenFeature):
        return VarLenValues(rows, outer, dtype)
    shape, default = _shape_of(key, spec), spec.default_value
    if default is not None:
        is_text = dtype == "string"
        default = as_bytes(default, "io.parse_example") if is_text else _array(ints(default), dtype)
    if isinstance(spec, FixedLenSequenceFeature):
        if not spec.allow_missing:
            raise ValueError(f"Feature {key!r}: FixedLenSequenceFeature needs allow_missing=True.")
        rows = [_shaped(key, row, (-1, *shape)) for row in rows or [_array([], dtype)]]
        padded = pad_and_stack(rows, None, None if default is None else default.item())
        return for_user(padded[: math.prod(outer)].reshape(outer + padded.shape[1:]))
    if default is None and any(values is None for values in found):
        raise ValueError(f"Feature {key!r} is missing from an example, and has no default_value.")
    rows = [_shaped(key, default if values is None else values, shape) for values in found]
    joined = np.concatenate([_array([], dtype), *rows], axis=None)
    return for_user(joined.reshape(outer + shape)[()])


def _message(kind: str, data: bytes) -> Any:
    try:
        return _classes()[kind].FromString(data)
    except _protobuf("message").DecodeError:
        raise ValueError(f"Got {data!r:.60}, which is no serialized tf.train.{kind}.") from None


def _columns(held: list[Any], specs: Mapping[str, Any], outer: tuple) -> dict[str, Any]:
    maps = [features.feature for features in held]
    return {
        key: _column(key, specs[key], [x.get(key) for x in maps], outer) for key in sorted(specs)
    }


def parse_example(
    serialized: Any, features: Mapping[str, Any], example_names: Any = None, name: Any = None
) -> dict[str, Any]:
    """A tensor for each key of `features`, from one serialized `Example` or a batch of them."""
    array = as_bytes(serialized, "io.parse_example")
    return _columns([_message("Example", x).features for x in array.flat], features, array.shape)


def parse_single_example(
    serialized: Any, features: Mapping[str, Any], example_names: Any = None, name: Any = None
) -> dict[str, Any]:
    """`parse_example`, for just one."""
    return parse_example(one_string(serialized, "io.parse_single_example"), features)


def parse_single_sequence_example(
    serialized: Any,
    context_features: Mapping[str, Any] | None = None,
    sequence_features: Mapping[str, Any] | None = None,
    example_name: Any = None,
    name: Any = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The context of a serialized `SequenceExample`, and its lists with a first axis of steps."""
    example = _message(
        "SequenceExample", one_string(serialized, "io.parse_single_sequence_example")
    )
    lists, sequences = example.feature_lists.feature_list, {}
    for key, spec in (sequence_features or {}).items():
        if isinstance(spec, FixedLenSequenceFeature):
            if key not in lists and not spec.allow_missing:
                raise ValueError(f"Feature list {key!r} is missing. Pass allow_missing=True.")
            spec = FixedLenFeature(spec.shape, spec.dtype)
        steps = lists[key].feature
        sequences[key] = _column(key, spec, steps, (len(steps),))
    return _columns([example.context], context_features or {}, ()), sequences
