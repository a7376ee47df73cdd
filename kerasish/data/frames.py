"""pandas frames and series to arrays, and columns by name."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from kerasish.base import nest, text
from kerasish.data.foreign import is_a


def is_frame(x: object) -> bool:
    return is_a(x, "pandas", "DataFrame")


def is_pandas(x: object) -> bool:
    return is_a(x, "pandas", "DataFrame", "Series")


def holds_frame(x: Any, is_wanted: Callable[[Any], bool] = is_frame) -> bool:
    """Looks at the first item only of a long list, which is one of rows."""
    if not isinstance(x, nest.NESTS):
        return is_wanted(x)
    items = x.values() if isinstance(x, dict) else x if len(x) <= 100 else x[:1]
    return any(holds_frame(item, is_wanted) for item in items)


def names_of(frame: Any) -> list[str]:
    return list(map(str, frame.columns))


def with_headers(batch: Any, headers: Mapping[tuple, list[str]]) -> Any:
    """`batch`, with frames again at the paths where it had some."""
    leaves = nest.flatten(batch)
    for at, path in enumerate(nest.paths(batch)):
        if path in headers and np.shape(leaves[at])[1:] == (len(headers[path]),):
            leaves[at] = sys.modules["pandas"].DataFrame(
                leaves[at], None, headers[path], copy=False
            )
    return nest.pack(batch, leaves)


def series_as_columns(x: Any) -> Any:
    """As in Keras, a series of inputs is one feature."""
    return nest.map_leaves(lambda one: one.to_frame() if is_a(one, "pandas", "Series") else one, x)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return ", ".join(map(repr, names[:10])) + more


def _numbers(column: Any, label: str) -> np.ndarray:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column.to_numpy()
    if text.holds_text(column):
        raise ValueError(
            f"Got text, such as {column.dropna().iloc[0]!r:.60}, in {label}, expected numbers. "
            "Drop it, or encode it, for example with pandas.get_dummies."
        )
    if (missing := np.asarray(column.isna())).any():
        index = column.index[missing].tolist()[0]
        raise ValueError(
            f"Got a missing value in {label}, at the index {index!r}, expected a number. Use "
            "fillna or dropna; or astype('float32'), if the model is to get NaN."
        )
    array = np.asarray(column.infer_objects())
    if array.dtype.kind not in "biuf":
        first = next((item for item in column if not isinstance(item, Real)), column.iloc[0])
        fix = "Use np.stack(column)." if np.ndim(first) else "Drop it, or convert it."
        raise ValueError(
            f"Got {type(first).__name__} {first!r:.60} in {label}, expected numbers. {fix}"
        )
    return array


def to_array(x: Any, label: str, takes_text: Callable[[], bool] = bool) -> np.ndarray:
    """A frame or a series as numbers of one dtype; or as strings, if it is all text."""
    if not x.size:
        return np.empty(x.shape)
    if not is_frame(x):
        if text.holds_text(x) and takes_text():
            return np.asarray(x, object)
        return _numbers(x, label if x.name is None else f"{label} (the column {x.name!r})")
    kinds = set(x.dtypes)
    if len(kinds) == 1 and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in kinds):
        return x.to_numpy()
    if all(text.holds_text(column) for _, column in x.items()) and takes_text():
        return np.asarray(x, object)
    return np.stack([_numbers(c, f"the column {name!r} of {label}") for name, c in x.items()], 1)


def are_positions(names: Sequence[str]) -> bool:
    """As in `DataFrame(array)`."""
    return all(name == str(position) for position, name in enumerate(names))


def positions(given: Sequence[str], wanted: Sequence[str], label: str, why: str) -> list[int]:
    """Where each of `wanted` is in `given`. `why` says who wants them."""
    counts = Counter(given)
    if missing := [name for name in wanted if name not in counts]:
        raise ValueError(
            f"Got no column {listed(missing)} in {label}, which has {listed(given)}. {why}"
        )
    if repeated := [name for name in wanted if counts[name] > 1]:
        raise ValueError(
            f"Got several columns named {repeated[0]!r} in {label}, expected one. Rename them."
        )
    where = {name: position for position, name in enumerate(given)}
    return [where[name] for name in wanted]


def in_order(frame: Any, wanted: list[str], label: str) -> Any:
    """The columns that the model was trained on. Where one side has no names, order decides."""
    given = names_of(frame)
    is_unnamed = are_positions(given) or are_positions(wanted)
    if given == wanted or (is_unnamed and not set(given) & set(wanted)):
        return frame
    why = (
        f"The model was trained on {listed(wanted)}. Add or rename the column; or pass "
        "frame.to_numpy(), which goes by position."
    )
    return frame.iloc[:, positions(given, wanted, label, why)]
