"""`tf.lookup`: tables that never change."""

from typing import Any

import numpy as np

from kerasish.base import checks, dtypes, paths
from kerasish.base.errors import FileError
from kerasish.data import csv_files, records
from kerasish.data.dataset.elements import for_user, to_array, to_leaf, to_text
from kerasish.layers.preprocessing.hashing import buckets
from kerasish.tensorflow.dtypes import as_dtype
from kerasish.tensorflow.strings import as_bytes


def _array(values: Any, dtype: Any = None) -> np.ndarray:
    array = to_array(to_leaf(list(values) if isinstance(values, tuple) else values))
    found = dtypes.standardize_dtype(array.dtype)
    dtype = found if dtype is None else dtypes.standardize_dtype(dtype)
    if dtype == "string":
        return as_bytes(array, "lookup")
    if array.size and (
        found == "string" or (found in dtypes.FLOATS and dtype not in dtypes.FLOATS)
    ):
        raise TypeError(f"tf.lookup: got {found}, expected {dtype}.")
    return array.astype(dtype)


class KeyValueTensorInitializer:
    """A table's keys, and a value for each.

    Args:
        keys, values: Two vectors of one length, of numbers or strings.
        key_dtype, value_dtype: What to convert them to. By default they keep their dtypes.
        name: Accepted as in TensorFlow, with no effect.

    >>> import kerasish.tensorflow as tf
    >>> tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2], value_dtype=tf.int64).key_dtype
    tf.string
    """

    def __init__(
        self,
        keys: Any,
        values: Any,
        key_dtype: Any = None,
        value_dtype: Any = None,
        name: Any = None,
    ) -> None:
        self._keys, self._values = _array(keys, key_dtype), _array(values, value_dtype)
        self.key_dtype, self.value_dtype = as_dtype(self._keys.dtype), as_dtype(self._values.dtype)
        if self._keys.ndim != 1 or self._keys.shape != self._values.shape:
            raise ValueError(
                f"tf.lookup: got keys of shape {self._keys.shape} and values of shape "
                f"{self._values.shape}, expected two vectors of one length."
            )


class TextFileIndex:
    """In place of a column's index.

    `WHOLE_LINE` takes the line as it is, and `LINE_NUMBER` its number from 0.
    """

    WHOLE_LINE, LINE_NUMBER = -2, -1


class TextFileInitializer(KeyValueTensorInitializer):
    """A key and a value from each line of a file, or from its first `vocab_size`.

    Args:
        filename: A path or URL of UTF-8 text.
        key_dtype, value_dtype: What the text is read as.
        key_index, value_index: The column to take, from 0, or one of `TextFileIndex`.
        vocab_size: How many lines to read. A shorter file is refused.
        delimiter: What stands between two columns.
        name: Accepted as in TensorFlow, with no effect.
        value_index_offset: Added to line numbers.

    >>> import kerasish.tensorflow as tf
    >>> np.savetxt("words.txt", ["cat", "dog"], "%s")
    >>> line, number = tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER
    >>> words = tf.lookup.TextFileInitializer("words.txt", tf.string, line, tf.int64, number)
    >>> tf.lookup.StaticHashTable(words, -1).lookup(["dog"]).tolist()
    [1]
    """

    def __init__(
        self,
        filename: Any,
        key_dtype: Any,
        key_index: int,
        value_dtype: Any,
        value_index: int,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: Any = None,
        value_index_offset: int = 0,
    ) -> None:
        lines = [to_text(x.translate(None, b"\r\n")) for x in records.lines(filename)][:vocab_size]
        shown = repr(paths.shown(filename))
        if len(lines) < (vocab_size or 0):
            raise FileError(f"{shown} has {len(lines)} lines, expected vocab_size, {vocab_size}.")

        def field(number: int, line: str, index: int, dtype: str) -> Any:
            if index == TextFileIndex.LINE_NUMBER:
                return number + value_index_offset
            fields = [line] if index == TextFileIndex.WHOLE_LINE else line.split(delimiter)[index:]
            try:
                if not line or not fields:
                    raise ValueError(f"it is empty, or has no column {index}")
                return fields[0] if dtype == "string" else csv_files.to_number(fields[0], dtype)
            except ValueError as error:
                raise FileError(f"{shown}, line {number + 1}: {error}.") from None

        keys, values = (
            [field(*line, index, dtypes.standardize_dtype(dtype)) for line in enumerate(lines)]
            for index, dtype in ((key_index, key_dtype), (value_index, value_dtype))
        )
        super().__init__(keys, values, key_dtype, value_dtype)


class StaticHashTable:
    """Gives each key's value, and `default_value` for a key that it lacks.

    Args:
        initializer: A `KeyValueTensorInitializer` or a `TextFileInitializer`.
        default_value: One value, of the values' dtype.
        name: Only kept, as the attribute.

    >>> import kerasish.tensorflow as tf
    >>> table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), -1)
    >>> table.lookup(["a", "z"]).tolist()
    [7, -1]
    """

    def __init__(self, initializer: Any, default_value: Any, name: Any = None) -> None:
        self.key_dtype, self.value_dtype = initializer.key_dtype, initializer.value_dtype
        self.default_value, self.name = for_user(_array(default_value, self.value_dtype)[()]), name
        self._entries: dict[Any, Any] = {}
        for key, value in zip(
            initializer._keys.tolist(), initializer._values.tolist(), strict=True
        ):
            if self._entries.setdefault(key, value) != value:
                raise ValueError(
                    f"tf.lookup: the key {key!r} has both {self._entries[key]!r} and {value!r}."
                )

    def _missing(self, key: Any) -> Any:
        return self.default_value.numpy()

    def _tensor(self, items: list, dtype: str, shape: tuple = (-1,)) -> Any:
        return for_user(
            np.array(items, object if dtype == "string" else str(dtype)).reshape(shape)[()]
        )

    def lookup(self, keys: Any, name: Any = None) -> Any:
        """The values, in the shape of `keys`."""
        array, known = _array(keys, self.key_dtype), self._entries
        found = [
            known[key] if key in known else self._missing(key) for key in array.ravel().tolist()
        ]
        return self._tensor(found, self.value_dtype, array.shape)

    __getitem__ = lookup

    def size(self, name: Any = None) -> Any:
        """The number of keys."""
        return for_user(np.int64(len(self._entries)))

    def export(self, name: Any = None) -> tuple[Any, Any]:
        """The keys and the values."""
        keys, values = list(self._entries), list(self._entries.values())
        return self._tensor(keys, self.key_dtype), self._tensor(values, self.value_dtype)


class StaticVocabularyTable(StaticHashTable):
    """Gives each key's id. An unknown key is hashed to one of `num_oov_buckets` further ids.

    Args:
        initializer: Gives keys and their int64 ids. With None, every key is hashed.
        num_oov_buckets: How many ids unknown keys share. They start at the number of known keys.
        lookup_key_dtype: Of the keys, if there is no initializer. By default `tf.string`.
        name: Only kept, as the attribute.

    >>> import kerasish.tensorflow as tf
    >>> ids = tf.lookup.KeyValueTensorInitializer(["a", "b"], [0, 1], value_dtype=tf.int64)
    >>> tf.lookup.StaticVocabularyTable(ids, num_oov_buckets=1).lookup(["b", "z"]).tolist()
    [1, 2]
    """

    def __init__(
        self, initializer: Any, num_oov_buckets: int, lookup_key_dtype: Any = None, name: Any = None
    ) -> None:
        owner = "StaticVocabularyTable"
        self._buckets = checks.integer(owner, "num_oov_buckets", num_oov_buckets)
        if initializer is None:
            initializer = KeyValueTensorInitializer([], [], lookup_key_dtype or "string", "int64")
        checks.choice(owner, "the values' dtype", str(initializer.value_dtype), ("int64",))
        super().__init__(initializer, -1, name)

    def _missing(self, key: Any) -> int:
        return len(self._entries) + buckets("StaticVocabularyTable", [key], self._buckets, None)[0]

    def size(self, name: Any = None) -> Any:
        """The number of keys and of buckets together."""
        return super().size() + self._buckets
