"""The operations that turn text into ids. Inside a graph, strings are object arrays of bytes."""

import re
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from kerasish.base import text
from kerasish.base.types import Tensor
from kerasish.formats.tensorflow import protos
from kerasish.formats.tensorflow.functions import ints
from kerasish.formats.tensorflow.operations import operation
from kerasish.layers.preprocessing.hashing import buckets
from kerasish.tensors.convert import as_array, as_tensor

_CLASSES = {
    "punct": re.escape(string.punctuation), "alpha": "a-zA-Z", "digit": "0-9", "space": r"\s",
    "alnum": "a-zA-Z0-9", "upper": "A-Z", "lower": "a-z",
}  # fmt: skip


def encoded(item: Any) -> bytes:
    return item if isinstance(item, bytes) else item.encode(errors="surrogateescape")


def each(function: Callable[..., Any], *arrays: Any) -> np.ndarray:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def as_value(array: Any, dtype: str) -> Any:
    """What a graph computes with."""
    return np.asarray(array, object) if dtype == "string" else as_tensor(array, dtype)


def dtype_of(value: Any) -> str:
    return "string" if text.is_text(value) else as_array(value).dtype.name


def _recase(name: str, x: Any, encoding: str) -> np.ndarray:
    if not encoding:
        return each(getattr(bytes, name), x)
    return each(lambda item: encoded(getattr(protos.text_of(item), name)()), x)


operation("StringLower")(lambda x, *, encoding="": _recase("lower", x, encoding))
operation("StringUpper")(lambda x, *, encoding="": _recase("upper", x, encoding))
operation("StringStrip")(lambda x: each(bytes.strip, x))


@operation("StringJoin")
def _join(*inputs: Any, separator: str = "") -> np.ndarray:
    return each(lambda *items: encoded(separator).join(items), *inputs)


def _pattern(pattern: str) -> re.Pattern[str]:
    """In RE2, `\\w` and its kin are ASCII's, and there are classes such as `[:punct:]`."""
    return re.compile(re.sub(r"\[:(\w+):\]", lambda x: _CLASSES[x[1]], pattern), re.ASCII)


@operation("StaticRegexReplace")
def _replace(x: Any, *, pattern: str, rewrite: str, replace_global: bool = True) -> np.ndarray:
    found, count = _pattern(pattern), 0 if replace_global else 1
    template = re.sub(r"\\(\d|\\)", lambda m: m[0] if m[1] == "\\" else rf"\g<{m[1]}>", rewrite)
    return each(lambda item: encoded(found.sub(template, protos.text_of(item), count)), x)


def as_sparse(rows: list[list[bytes]]) -> list[Any]:
    places = [(i, j) for i, row in enumerate(rows) for j in range(len(row))]
    return [
        as_tensor(np.reshape(places, (-1, 2)), "int64"),
        np.array([item for row in rows for item in row], object),
        as_tensor([len(rows), max(map(len, rows), default=0)], "int64"),
    ]


@operation("StringSplitV2", "indices values shape")
def _split(x: Any, separator: Any, *, maxsplit: int = -1) -> list[Any]:
    most = maxsplit if maxsplit > 0 else -1
    return as_sparse([item.split(separator.item() or None, most) for item in x])


@operation("AsString")
def _as_string(x: Any, *, width: int = -1, fill: str = "") -> np.ndarray:
    if (values := as_array(x)).dtype.kind not in "iuO":
        raise ValueError(f"Got {values.dtype}, expected integers to write as text.")
    form = f"%{fill}{width if width > 0 else ''}d".encode()
    return values if text.is_text(values) else each(lambda number: form % number, values)


@operation("StringToHashBucketFast StringToHashBucketStrong")
def _hash(x: Any, *, num_buckets: int, key: list[int] | None = None) -> Tensor:
    found = buckets("The SavedModel", x.flat, num_buckets, key and [n % 2**64 for n in key])
    return as_tensor(np.reshape(found, x.shape), "int64")


@operation("RaggedTensorToTensor")
def _padded_rows(
    shape: Any, values: Any, default: Any, *rows: Any, row_partition_types: list[str]
) -> Any:
    if row_partition_types == ["ROW_SPLITS"]:
        lengths = np.diff(as_array(rows[0]))
    elif row_partition_types == ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]:
        lengths = np.bincount(as_array(rows[1]), minlength=ints(rows[0]))
    else:
        raise ValueError(f"Got {row_partition_types}, expected one ragged axis.")
    items, asked = as_array(values), [*np.atleast_1d(ints(shape)), -1]
    full = np.full(
        (len(lengths), max([*lengths, 0, asked[1]]), *items.shape[1:]), as_array(default)
    )
    full = full.astype(items.dtype)
    full[np.arange(full.shape[1]) < lengths[:, None]] = items
    if asked[0] not in (-1, len(full)):
        raise ValueError(f"Got {len(full)} rows, expected {asked[0]}.")
    return as_value(full[:, : None if asked[1] < 0 else asked[1]], dtype_of(values))


@operation("RaggedBincount")
def _count_in_rows(
    splits: Any, values: Any, size: Any, weights: Any, *, binary_output: bool = False
) -> Tensor:
    lengths, size, given = np.diff(as_array(splits)), ints(size), as_array(weights)
    counts, rows = np.zeros((len(lengths), size + 1)), np.repeat(np.arange(len(lengths)), lengths)
    np.add.at(counts, (rows, np.minimum(as_array(values), size)), given if given.size else 1)
    return as_tensor((counts != 0 if binary_output else counts)[:, :size], given.dtype)
