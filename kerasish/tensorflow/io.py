"""`tf.io`."""

import base64
import csv
from collections.abc import Sequence
from typing import Any

import numpy as np

from kerasish.base import checks, dtypes, paths
from kerasish.base.atomic import write_bytes
from kerasish.data import csv_files
from kerasish.data.dataset.elements import for_user, to_array, to_leaf, to_text
from kerasish.data.records import TFRecordOptions, TFRecordWriter  # noqa: F401
from kerasish.formats.tensorflow import protos
from kerasish.formats.tensorflow.functions import ints
from kerasish.tensorflow import io_gfile as gfile
from kerasish.tensorflow.example import (  # noqa: F401
    FixedLenFeature,
    FixedLenSequenceFeature,
    VarLenFeature,
    parse_example,
    parse_single_example,
    parse_single_sequence_example,
)
from kerasish.tensorflow.io_images import *  # noqa: F403
from kerasish.tensorflow.refusals import RAGGED, SPARSE, refused
from kerasish.tensorflow.strings import as_bytes, one_string

globals().update(
    refused(RAGGED, "io.RaggedFeature") | refused(SPARSE, "io.SparseFeature io.serialize_sparse")
)
_SPARE_BYTES = 1 << 28  # That a tensor may take beyond what is stored, as one repeated value does.


def _path(value: Any, owner: str) -> str:
    return paths.resolve(to_text(one_string(value, f"io.{owner}")))


def _strings(items: Any, shape: tuple) -> Any:
    return for_user(np.array(list(items), object).reshape(shape)[()])


def read_file(filename: Any, name: Any = None) -> Any:
    """The bytes of a file, at a path or a URL."""
    return for_user(paths.read_bytes(_path(filename, "read_file")))


def write_file(filename: Any, contents: Any, name: Any = None) -> None:
    """Writes a string to a file, whole or not at all, and makes its folder."""
    path = _path(filename, "write_file")
    paths.make_dirs(paths.split(path)[0])
    write_bytes(path, one_string(contents, "io.write_file"))


def matching_files(pattern: Any, name: Any = None) -> Any:
    """The paths that match one pattern or several, sorted."""
    return _strings(gfile.glob(list(as_bytes(pattern, "io.matching_files").flat)), (-1,))


def decode_raw(
    input_bytes: Any,
    out_type: Any,
    little_endian: bool = True,
    fixed_length: int | None = None,
    name: Any = None,
) -> Any:
    """Each string's bytes as numbers, on a new last axis. `fixed_length` first pads or cuts."""
    array, dtype = (
        as_bytes(input_bytes, "io.decode_raw"),
        np.dtype(dtypes.standardize_dtype(out_type)),
    )
    size = ints(fixed_length)
    rows = [x if size is None else x[:size].ljust(size, b"\0") for x in array.flat]
    if len(lengths := set(map(len, rows)) or {0}) > 1 or max(lengths) % dtype.itemsize:
        raise ValueError(
            f"tf.io.decode_raw: got strings of {sorted(lengths)} bytes, expected one length that "
            f"is a multiple of {dtype.itemsize}."
        )
    values = np.frombuffer(b"".join(rows), dtype.newbyteorder("<" if little_endian else ">"))
    return for_user(values.astype(dtype).reshape(*array.shape, max(lengths) // dtype.itemsize))


def decode_csv(
    records: Any,
    record_defaults: Sequence[Any],
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Sequence[int] | None = None,
    name: Any = None,
) -> list[Any]:
    """A tensor for each column of these lines. The arguments are those of `CsvDataset`."""
    lines, columns = as_bytes(records, "io.decode_csv"), csv_files.columns_of(record_defaults)
    parse = csv_files.parser(columns, select_cols, na_value)
    try:
        rows = [
            parse(next(csv_files.reader([to_text(line)], field_delim, use_quote_delim)))
            for line in lines.flat
        ]
    except csv.Error as error:
        raise ValueError(f"tf.io.decode_csv: a line cannot be read as CSV ({error}).") from None
    arrays = (
        np.array([row[at] for row in rows], object if dtype == "string" else dtype)
        for at, (dtype, _) in enumerate(columns)
    )
    return [for_user(array.reshape(lines.shape)[()]) for array in arrays]


def encode_base64(input: Any, pad: bool = False, name: Any = None) -> Any:
    """In the alphabet that is safe in URLs."""
    array = as_bytes(input, "io.encode_base64")
    encoded = (base64.urlsafe_b64encode(x).decode() for x in array.flat)
    return _strings((x if pad else x.rstrip("=") for x in encoded), array.shape)


def decode_base64(input: Any, name: Any = None) -> Any:
    """From the alphabet that is safe in URLs, with or without padding."""
    array = as_bytes(input, "io.decode_base64")
    padded = (x + b"=" * (-len(x) % 4) for x in array.flat)
    return _strings((base64.b64decode(x, b"-_", validate=True) for x in padded), array.shape)


def make_tensor_proto(values: Any, dtype: Any = None, shape: Any = None) -> Any:
    """A `TensorProto`, of TensorBoard's class."""
    array, proto = to_array(to_leaf(values)), protos.parse("tensor.TensorProto", b"")
    dtype = protos.dtype_of(dtype) if checks.is_int(dtype) else dtype
    dtype = dtypes.standardize_dtype(array.dtype if dtype is None else dtype)
    array = array if dtype == "string" else array.astype(dtype)
    if shape is not None:
        array = array.reshape(shape) if array.ndim else np.broadcast_to(array, shape)
    proto.dtype = next(number for number in range(1, 24) if protos.dtype_of(number) == dtype)
    proto.tensor_shape.SetInParent()
    for size in array.shape:
        proto.tensor_shape.dim.add(size=size)
    if dtype == "string":
        proto.string_val.extend(as_bytes(array, "io.serialize_tensor").flat)
    else:
        proto.tensor_content = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return proto


def serialize_tensor(tensor: Any, name: Any = None) -> Any:
    """The bytes of a `TensorProto`."""
    return for_user(make_tensor_proto(tensor).SerializeToString())


def parse_tensor(serialized: Any, out_type: Any, name: Any = None) -> Any:
    """The inverse of `serialize_tensor`."""
    owner, data = "tf.io.parse_tensor", one_string(serialized, "io.parse_tensor")
    try:
        proto = protos.parse("tensor.TensorProto", data)
        if (dtype := protos.dtype_of(proto.dtype)) != dtypes.standardize_dtype(out_type):
            raise checks.refuse("it has another dtype", "out_type", out_type, dtype)
        array = protos.array_of(proto, protos.Budget("the tensor", 8 * len(data) + _SPARE_BYTES))
    except (ValueError, OverflowError, KeyError) as error:
        raise ValueError(f"{owner}: the string cannot be parsed: {error}") from None
    return for_user(array[()])
