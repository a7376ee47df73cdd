"""Frames and series of pandas, polars and Arrow to arrays, and their columns by name.

narwhals reads them all. It is imported when the first one comes.
"""

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from kerasish.base import nest, text
from kerasish.base.types import Nest
from kerasish.data.foreign import is_a

COLUMNS = "_kerasish_columns"  # The attribute with the names that a model or a layer has learnt.

_PANDAS_LIKE = "pandas", "modin.pandas", "cudf"
_CLASSES = {
    "frame": {
        **dict.fromkeys(_PANDAS_LIKE, "DataFrame"),
        **dict.fromkeys(("polars", "narwhals"), "DataFrame LazyFrame"),
        **dict.fromkeys(("dask.dataframe", "pyspark.sql"), "DataFrame"),
        "duckdb": "DuckDBPyRelation",
        "pyarrow": "Table RecordBatch",
        __name__: "Frame",
    },
    "series": {
        **dict.fromkeys((*_PANDAS_LIKE, "polars", "narwhals"), "Series"),
        "pyarrow": "ChunkedArray Array",
    },
}


@lru_cache(256)
def _kind(cls: type) -> str | None:
    for kind, classes in _CLASSES.items():
        for module, names in classes.items():
            found = (getattr(sys.modules.get(module), name, ()) for name in names.split())
            if issubclass(cls, tuple(found)):
                return kind
    return None


def is_frame(x: Any) -> bool:
    return _kind(x.__class__) == "frame"


def is_table(x: Any) -> bool:
    """Whether it is a frame or a series."""
    return _kind(x.__class__) is not None


def holds_frame(x: Nest, is_wanted: Callable[[Any], bool] = is_frame) -> bool:
    """Looks at the first item only of a long list, which is one of rows."""
    if not isinstance(x, nest.NESTS):
        return is_wanted(x)
    items = x.values() if isinstance(x, dict) else x if len(x) <= 100 else x[:1]
    return any(holds_frame(item, is_wanted) for item in items)


@dataclass
class Frame:
    """Named columns: narwhals's series, or the last axis of one array. Names may repeat."""

    names: list[str]
    columns: list[Any] | np.ndarray
    shape: tuple[int, ...]

    @classmethod
    def of_array(cls, array: np.ndarray, names: list[str]) -> "Frame":
        return cls(names, array, array.shape)

    def column(self, position: int) -> Any:
        if isinstance(self.columns, np.ndarray):
            return self.columns[..., position]
        return self.columns[position].alias(self.names[position])

    def pick(self, chosen: list[int]) -> "Frame":
        names = [self.names[position] for position in chosen]
        if isinstance(self.columns, np.ndarray):
            return Frame.of_array(self.columns[..., chosen], names)
        return Frame(names, [self.columns[at] for at in chosen], (self.shape[0], len(chosen)))


def _wrapped(x: Any) -> Any:
    import narwhals as nw

    if is_a(x, "pyarrow", "RecordBatch"):
        x = sys.modules["pyarrow"].Table.from_batches([x])
    elif is_a(x, "pyarrow", "Array"):
        x = sys.modules["pyarrow"].chunked_array([x])
    wrapped = nw.from_native(x, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(
            f"Got a lazy {type(x).__name__}, whose rows may come in a new order each time that it "
            "runs. Run it once, as with .collect(), and take inputs and targets from the result."
        )
    return wrapped


def names_of(frame: Any) -> list[str]:
    if isinstance(frame, Frame):
        return frame.names
    if is_a(frame, "pyarrow", "Table", "RecordBatch"):
        return frame.column_names
    return list(map(str, (frame if _has_index(frame) else _wrapped(frame)).columns))


def _has_index(x: object) -> bool:
    return is_table(x) and any(is_a(x, module, "DataFrame", "Series") for module in _PANDAS_LIKE)


def _is_numpys(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def as_frame(x: Any) -> Frame:
    if isinstance(x, Frame):
        return x
    names = names_of(x)
    kinds = set(x.dtypes) if is_a(x, "pandas", "DataFrame") else set()
    if len(kinds) == 1 and _is_numpys(*kinds):  # Then nothing is copied.
        return Frame.of_array(x.to_numpy(), names)
    if len(set(names)) < len(names):  # narwhals takes no repeated names.
        unique = list(map(str, range(len(names))))
        x = x.set_axis(unique, axis=1) if _has_index(x) else x.rename_columns(unique)
    wrapped = _wrapped(x)
    return Frame(names, list(wrapped.iter_columns()), wrapped.shape)


def series_as_column(x: Any) -> Any:
    """As in Keras, a series of inputs is one feature."""
    if _kind(x.__class__) != "series" or _holds_vectors(series := _wrapped(x)):
        return x
    return Frame([str(series.name)], [series], (len(series), 1))


# --- Values.


def _holds_vectors(series: Any) -> bool:
    return series.dtype == sys.modules["narwhals"].Array


def _holds_text(series: Any) -> bool:
    return not series.dtype.is_numeric() and text.holds_text(series.drop_nulls().head(1).to_list())


def has_text(frame: Frame) -> bool:
    if isinstance(frame.columns, np.ndarray):
        return text.is_text(frame.columns)
    return any(map(_holds_text, frame.columns))


def _check_complete(series: Any, label: str, expected: str, fix: str) -> None:
    if series.null_count():
        row = series.is_null().arg_true().item(0)
        index = sys.modules["narwhals"].maybe_get_index(series)
        where = f"in row {row}" if index is None else f"at the index {index.tolist()[row]!r}"
        raise ValueError(f"Got a missing value in {label}, {where}, expected {expected}. {fix}")


def _strings(series: Any, label: str) -> np.ndarray:
    _check_complete(series, label, "a string", "Fill missing values, for example with ''.")
    return np.array(series.to_list(), object)


def _numbers(series: Any, label: str) -> np.ndarray:
    if _is_numpys(getattr(series.to_native(), "dtype", None)):  # NaN is a value here.
        return series.to_numpy()
    if _holds_text(series):
        raise ValueError(
            f"Got text, such as {series.drop_nulls().item(0)!r:.60}, in {label}, expected numbers. "
            "Drop it, encode it, or pass it to an Input of its own, as in a dict of columns."
        )
    fix = "Fill it or drop the row; or make it NaN in a column of floats, for the model to get."
    _check_complete(series, label, "a number", fix)
    is_plain = series.dtype.is_numeric() or series.dtype == sys.modules["narwhals"].Boolean
    if is_plain and (array := series.to_numpy()).dtype.kind in "biuf":
        return array
    items = series.to_list()
    for item in items:
        if not isinstance(item, Real | Decimal | np.bool_):
            fix = "Use np.stack(column)." if np.ndim(item) else "Drop it, or convert it."
            raise ValueError(
                f"Got {type(item).__name__} {item!r:.60} in {label}, expected numbers. {fix}"
            )
    array = np.array(items)
    return array if array.dtype.kind in "biuf" else array.astype("float64")


def to_array(x: Any, label: str, takes_text: Callable[[], bool] = bool) -> np.ndarray:
    """A frame or a series as numbers of one dtype; or as strings, if it is all text."""
    if not is_frame(x):
        series = _wrapped(x)
        label += f" (the column {series.name!r})" * (series.name not in (None, ""))
        if _holds_vectors(series):
            _check_complete(series, label, "a vector", "Fill it or drop the row.")
            return np.array(series.to_numpy().tolist())
        is_text = _holds_text(series) and takes_text()
        return _strings(series, label) if is_text else _numbers(series, label)
    frame = as_frame(x)
    if isinstance(frame.columns, np.ndarray):
        return frame.columns
    if 0 in frame.shape:
        return np.empty(frame.shape)
    convert = _strings if all(map(_holds_text, frame.columns)) and takes_text() else _numbers
    labels = (f"the column {name!r} of {label}" for name in frame.names)
    return np.stack(list(map(convert, frame.columns, labels)), 1)


def to_arrays(x: Nest, label: str, takes_text: Callable[[], bool] = lambda: True) -> Nest:
    """`x`, with an array for each frame and series in it."""
    return nest.map_leaves(
        lambda leaf: to_array(leaf, label, takes_text) if is_table(leaf) else leaf, x
    )


# --- Rows.


def check_indexes(parts: Mapping[str, Nest]) -> list[Any]:
    """Refuses frames and series in `parts` whose rows of one position have different labels.

    Aligning them would be as wrong as not to, where one index was reset and the other was not.
    Returns an index for each length that they have.
    """
    first: dict[int, tuple[str, Any]] = {}  # By length, which is checked elsewhere.
    for name, part in parts.items():
        for label, leaf in _indexed(part, name):
            other, index = first.setdefault(len(leaf), (label, leaf.index))
            if not leaf.index.equals(index):
                raise ValueError(
                    f"The indexes of {other} and {label} disagree{_difference(index, leaf.index)}. "
                    "If the rows are in one order, as where a scaler has only lost an index, call "
                    ".reset_index(drop=True) on both. If equal labels mean the same row, pass "
                    f"{label}.loc[{other}.index]."
                )
    return [index for _, index in first.values()]


def _difference(first: Any, second: Any) -> str:
    for row, (one, two) in enumerate(zip(first, second, strict=True)):
        if repr(one) != repr(two):
            return f": row {row} is {one!r:.60} in one and {two!r:.60} in the other"
    return ""


def _indexed(x: Nest, label: str) -> list[tuple[str, Any]]:
    if not isinstance(x, nest.NESTS):
        x = x.to_native() if is_a(x, "narwhals", "DataFrame", "Series") else x
        return [(label, x)] if _has_index(x) else []
    if not holds_frame(x, is_table):
        return []
    items = x.items() if isinstance(x, dict) else enumerate(x)
    return [found for key, item in items for found in _indexed(item, f"{label}[{key!r}]")]


# --- Names.


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return ", ".join(map(repr, names[:10])) + more


def are_positions(names: Sequence[str]) -> bool:
    """As in `DataFrame(array)`, of pandas or of polars."""
    return all(name in (str(at), f"column_{at}") for at, name in enumerate(names))


def positions(given: Sequence[str], wanted: Sequence[str], label: str, why: str) -> list[int]:
    """Where each of `wanted` is in `given`. `why` says who wants them."""
    counts = Counter(given)
    if missing := [name for name in wanted if name not in counts]:
        raise ValueError(
            f"Got no column {listed(missing)} in {label}, which has {listed(given)}. {why}"
        )
    counts |= Counter(wanted)
    if repeated := [name for name in wanted if counts[name] > 1]:
        raise ValueError(
            f"Got several columns named {repeated[0]!r} in {label} or in the frame that was learnt "
            "from, expected one. Rename them."
        )
    where = {name: position for position, name in enumerate(given)}
    return [where[name] for name in wanted]


def in_order(x: Any, wanted: list[str], label: str, who: str) -> Frame:
    """The columns named `wanted`. Where one side has no names, order decides."""
    frame = as_frame(x)
    is_unnamed = are_positions(frame.names) or are_positions(wanted)
    if frame.names == wanted or (is_unnamed and not set(frame.names) & set(wanted)):
        return frame
    why = (
        f"{who} {listed(wanted)}. Add or rename the column; or pass an array, which goes by "
        "position."
    )
    return frame.pick(positions(frame.names, wanted, label, why))


def names_of_row(x: Any) -> list[str] | None:
    """The labels of a series, if they are strings, as those of a frame's row are."""
    is_named = is_a(x, "pandas", "Series") and x.index.inferred_type == "string"
    return list(x.index) if is_named else None


def stacked(samples: Sequence[Any]) -> Frame | np.ndarray:
    """Frames of one shape, or rows of frames, as one batch with the names of the first."""
    names = names_of(samples[0]) if is_frame(samples[0]) else names_of_row(samples[0])
    if is_frame(samples[0]):
        samples = [in_order(x, names or [], "a sample", "The first had") for x in samples]
    elif names and all(set(names_of_row(x) or ()) == set(names) for x in samples):
        samples = [row_in_order(x, names) for x in samples]
    else:
        names = None
    array = np.stack(to_arrays(list(samples), "a sample"))
    return Frame.of_array(array, names) if names else array


def row_in_order(x: Any, wanted: Sequence[str]) -> Any:
    """A series whose index has the names `wanted` is a row of a frame, as from `frame.iloc[0]`."""
    if len(wanted) > 1 and is_a(x, "pandas", "Series") and all(name in x.index for name in wanted):
        return x if list(x.index) == list(wanted) else x.loc[list(wanted)]
    return x
