"""`tf.data`: `kerasish.data`, except that a loop gets tensors, which a tape can watch."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kerasish import data as _data
from kerasish import ops
from kerasish.base import nest, text
from kerasish.base.types import Nest
from kerasish.data import AUTOTUNE, INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Options
from kerasish.data import experimental as _experimental
from kerasish.data.dataset import elements
from kerasish.tensorflow.image_colors import ONLY_IN_ARRAYS
from kerasish.tensorflow.refusals import RAGGED, refused
from kerasish.tensorflow.tensors import namespace

__all__ = [
    "AUTOTUNE", "INFINITE_CARDINALITY", "UNKNOWN_CARDINALITY", "Dataset", "Options", "experimental",
]  # fmt: skip
_SOURCES = (
    "choose_from_datasets counter from_tensor_slices from_tensors list_files load random "
    "range sample_from_datasets zip"
)


def _as_tensors(element: Nest) -> Nest:
    def convert(leaf: Any) -> Any:
        if isinstance(leaf, _data.Dataset):
            return giving_tensors(_data.Dataset(leaf._stage))
        is_numeric = isinstance(leaf, np.ndarray | np.generic) and not text.is_text(leaf)
        is_numeric = is_numeric and leaf.dtype.name not in ONLY_IN_ARRAYS
        return ops.convert_to_tensor(leaf, leaf.dtype) if is_numeric else elements.for_user(leaf)

    return nest.map_leaves(convert, element)


def giving_tensors(dataset: Any) -> Any:
    """Makes a loop over it, or over what is made from it, get tensors."""
    dataset._stage = replace(dataset._stage, for_loops=_as_tensors)
    return dataset


def _source(make: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(make)(lambda *args, **kwargs: giving_tensors(make(*args, **kwargs)))


def _reader(base: Any) -> type:
    @functools.wraps(base.__init__)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        base.__init__(self, *args, **kwargs)
        giving_tensors(self)

    return type(base.__name__, (base,), {"__init__": __init__, "__doc__": base.__doc__})


class _AnyDataset(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _data.Dataset if cls is Dataset else ()) or (
            super().__instancecheck__(instance)
        )


class Dataset(_data.Dataset, metaclass=_AnyDataset):
    """Has the functions that start a `kerasish.data.Dataset`, and every one is its instance.

    Args:
        stage: For the library's own use. Start with a function such as `from_tensor_slices`.

    >>> import kerasish.tensorflow as tf
    >>> [tf.is_tensor(x) for x in tf.data.Dataset.range(2)]
    [True, True]
    """

    @staticmethod
    def from_generator(
        generator: Callable[..., Any],
        output_types: Nest = None,
        output_shapes: Nest = None,
        args: tuple | None = None,
        output_signature: Nest = None,
        name: str | None = None,
    ) -> _data.Dataset:
        """As in TensorFlow, the generator gets `args` as arrays, and strings as bytes."""
        arrays = tuple(elements.as_numpy(elements.to_leaf(x)) for x in args or ())
        given = generator, output_types, output_shapes, arrays, output_signature, name
        return giving_tensors(_data.Dataset.from_generator(*given))


for _name in _SOURCES.split():
    setattr(Dataset, _name, staticmethod(_source(getattr(_data.Dataset, _name))))
FixedLengthRecordDataset = _reader(_data.FixedLengthRecordDataset)
TextLineDataset, TFRecordDataset = _reader(_data.TextLineDataset), _reader(_data.TFRecordDataset)

_older = {name: getattr(_experimental, name) for name in _experimental.__all__}
_older |= refused(RAGGED, "data.experimental.dense_to_ragged_batch")
for _name in "Counter", "choose_from_datasets", "load", "make_csv_dataset", "sample_from_datasets":
    _older[_name] = _source(_older[_name])
experimental = namespace(
    "data.experimental", **_older | {"CsvDataset": _reader(_older["CsvDataset"])}
)
