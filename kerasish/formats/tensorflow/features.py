"""The operations behind a model's features: n-grams, sparse ids, and bags of embeddings.

A sparse tensor is three plain ones inside a graph: its indices, its values and its shape.
"""

import functools
import re
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.base.types import Tensor
from kerasish.formats.tensorflow import strings
from kerasish.formats.tensorflow.functions import ints
from kerasish.formats.tensorflow.operations import operation
from kerasish.tensors.convert import as_array, as_tensor


def _like(array: np.ndarray, like: Any) -> Any:
    return strings.as_value(array, strings.dtype_of(like))


@operation("StringSplit", "indices values shape")
def _split_at_any(x: Any, delimiters: Any, *, skip_empty: bool = True) -> list[Any]:
    """Without delimiters, into bytes."""
    pattern = b"[%b]" % re.escape(delimiters.item()) if delimiters.item() else b"(?s)(?<=.)(?=.)"
    rows = (re.split(pattern, item) if item else [] for item in x)
    return strings.as_sparse([[item for item in row if item or not skip_empty] for row in rows])


@operation("StringNGrams", "ngrams ngrams_splits")
def _ngrams(
    data: Any,
    splits: Any,
    *,
    separator: str,
    ngram_widths: list[int],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> list[Any]:
    glue, left, right = map(strings.encoded, (separator, left_pad, right_pad))
    found, ends, bounds = list[bytes](), [0], ints(splits)
    for row in (data[a:b].tolist() for a, b in zip(bounds, bounds[1:], strict=False)):
        for width in ngram_widths:
            pads = width - 1 if pad_width < 0 else min(pad_width, width - 1)
            items = [left] * pads + row + [right] * pads
            found += [glue.join(items[i : i + width]) for i in range(len(items) - width + 1)]
        if preserve_short_sequences and row and len(found) == ends[-1]:
            found.append(glue.join([left] * pad_width + row + [right] * pad_width))
        ends.append(len(found))
    return [np.array(found, object), as_tensor(ends, ops.dtype(splits))]


@operation("Unique UniqueWithCounts", "y idx count")
def _unique(x: Any, *, out_idx: str = "int32") -> list[Any]:
    """In the order of their first appearance."""
    items, seen = as_array(x), dict[Any, int]()
    ids = np.array([seen.setdefault(item, len(seen)) for item in items.tolist()], out_idx)
    found = _like(np.array(list(seen), items.dtype), x)
    return [found, as_tensor(ids), as_tensor(np.bincount(ids), out_idx)]


@operation("SparseReshape", "output_indices output_shape")
def _sparse_reshape(indices: Any, shape: Any, new_shape: Any) -> list[Tensor]:
    new = np.broadcast_to(False, ints(shape)).reshape(ints(new_shape)).shape
    places = np.ravel_multi_index(tuple(as_array(indices).T), ints(shape)) if len(indices) else []
    moved = np.unravel_index(places, new) if len(places) else np.zeros((len(new), 0))
    return [as_tensor(np.transpose(moved), "int64"), as_tensor(new, "int64")]


@operation("SparseFillEmptyRows", "output_indices output_values empty_row_indicator")
def _fill_empty_rows(indices: Any, values: Any, shape: Any, default: Any) -> list[Any]:
    places, shape = as_array(indices), ints(shape)
    is_empty = np.bincount(places[:, 0], minlength=shape[0]) == 0
    added = np.pad(np.argwhere(is_empty), [(0, 0), (0, len(shape) - 1)])
    places = np.concatenate([places, added])
    items = np.concatenate([as_array(values), np.repeat(as_array(default), len(added))])
    order = np.argsort(places[:, 0], kind="stable")
    return [as_tensor(places[order], "int64"), _like(items[order], values), as_tensor(is_empty)]


@operation("SparseToDense")
def _to_dense(indices: Any, shape: Any, values: Any, default: Any) -> Any:
    dense = np.full(ints(shape), as_array(default))
    dense[tuple(as_array(indices).reshape(-1, dense.ndim).T)] = as_array(values)
    return _like(dense, values)


def _bags(power: float, data: Any, indices: Any, ids: Any) -> Tensor:
    """Each segment's sum, over a power of its size."""
    sizes = np.bincount(as_array(ids)).clip(1).reshape(-1, *[1] * (data.ndim - 1))
    sums = ops.segment_sum(data if indices is None else ops.take(data, indices, 0), ids, len(sizes))
    return sums / as_tensor(sizes**power, ops.dtype(data)) if power else sums


for _kind, _power in {"Sum": 0, "Mean": 1, "SqrtN": 0.5}.items():
    operation(f"SparseSegment{_kind}")(functools.partial(_bags, _power))
operation("SegmentSum")(lambda data, ids: _bags(0, data, None, ids))
operation("SegmentMean")(lambda data, ids: _bags(1, data, None, ids))


@operation("DynamicPartition")
def _partition(data: Any, partitions: Any, *, num_partitions: int) -> list[Tensor]:
    return [ops.get_item(data, partitions == i) for i in range(num_partitions)]


@operation("DynamicStitch ParallelDynamicStitch")
def _stitch(*inputs: Any) -> Tensor:
    pairs = list(zip(inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :], strict=True))
    places = np.concatenate([as_array(i).ravel() for i, _ in pairs])
    rows = ops.concatenate(
        [ops.reshape(x, (int(ops.size(i)), *x.shape[i.ndim :])) for i, x in pairs]
    )
    sources = np.zeros(places.max(initial=-1) + 1, "int64")
    sources[places] = np.arange(len(places))
    return ops.take(rows, sources, 0)
