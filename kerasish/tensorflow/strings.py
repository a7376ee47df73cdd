"""`tf.strings`. As in TensorFlow a string is its UTF-8 bytes, and a pattern is RE2's."""

import builtins
import codecs
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from kerasish.base import checks, dtypes, text
from kerasish.base.extras import require
from kerasish.data import csv_files
from kerasish.data.dataset.elements import as_numpy, for_user, to_array, to_leaf, to_text
from kerasish.formats.tensorflow.functions import axes, ints
from kerasish.layers.preprocessing.hashing import buckets
from kerasish.tensorflow.refusals import RAGGED, NotOfferedError

_UNITS = "BYTE", "UTF8_CHAR"
_CHARACTER = re.compile(rb"[\s\S][\x80-\xbf]*")


def as_bytes(value: Any, owner: str) -> np.ndarray:
    """Whatever holds strings, as an array of bytes objects."""
    array = to_array(value if isinstance(value, str | bytes) else to_leaf(_listed(value)))
    if array.size and not text.holds_text(array):
        raise TypeError(f"tf.{owner}: got {value!r:.80}, expected strings.")
    return np.asarray(as_numpy(array.astype(object)), object)


def one_string(value: Any, owner: str) -> bytes:
    if (array := as_bytes(value, owner)).ndim:
        raise ValueError(f"tf.{owner}: got strings of shape {array.shape}, expected one string.")
    return array.item()


def _listed(value: Any) -> Any:
    if isinstance(value, Rows):
        value.refuse()
    return list(value) if isinstance(value, tuple) else value


def _result(items: Any, dtype: str = "string", shape: tuple = (-1,)) -> Any:
    if dtype == "string":
        return for_user(np.array(list(map(to_text, items)), object).reshape(shape)[()])
    return for_user(np.array(list(items), dtype).reshape(shape))


def _each(owner: str, function: Callable[[bytes], Any], value: Any, dtype: str = "string") -> Any:
    if isinstance(value, Rows) and value.dtype == "string":
        keep = as_numpy if dtype == "string" else lambda number: number
        rows = [[keep(function(piece)) for piece in row] for row in value._rows]
        return Rows(rows, value._outer, dtype)
    array = as_bytes(value, f"strings.{owner}")
    return _result(map(function, array.flat), dtype, array.shape)


class Rows:
    """The pieces of several strings. It has just the ways out of a ragged tensor."""

    def __init__(self, rows: list[list], shape: tuple, dtype: str) -> None:
        self._rows, self._outer, self.dtype = rows, shape, dtype

    def to_tensor(self, default_value: Any = None, name: Any = None, shape: Any = None) -> Any:
        """The rows padded to the longest, or padded and cut to the last size of `shape`."""
        empty = "" if self.dtype == "string" else 0
        empty = empty if default_value is None else to_array(to_leaf(default_value)).item()
        width = None if shape is None else ints(list(shape))[-1]
        width = max(map(len, self._rows), default=0) if width is None else width
        items = (x for row in self._rows for x in [*row, *[empty] * width][:width])
        return _result(items, self.dtype, (*self._outer, width))

    def to_list(self) -> list:
        rows = np.fromiter((list(row) for row in self._rows), object, len(self._rows))
        return rows.reshape(self._outer).tolist()

    def __len__(self) -> int:
        return self._outer[0]

    def __getitem__(self, index: Any) -> Any:
        if not checks.is_int(index := ints(index)):
            self.refuse()
        places = np.arange(len(self._rows)).reshape(self._outer)[index]
        return _rows_of([self._rows[at] for at in places.flat], places.shape, self.dtype)

    def __repr__(self) -> str:
        return f"<rows {self.to_list()}>"

    def refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise NotOfferedError(f"{RAGGED}. For the pieces of several strings, call .to_tensor().")

    __array__ = numpy = refuse


def _rows_of(rows: list[list], shape: tuple, dtype: str) -> Any:
    return Rows(rows, shape, dtype) if shape else _result(rows[0], dtype)


def _pieces(
    owner: str, function: Callable[[bytes], list], value: Any, dtype: str = "string"
) -> Any:
    array = as_bytes(value, f"strings.{owner}")
    return _rows_of(list(map(function, array.flat)), array.shape, dtype)


def _recased(owner: str, input: Any, encoding: str) -> Any:
    if checks.choice(f"tf.strings.{owner}", "encoding", encoding, ("", "utf-8")):
        return _each(owner, lambda x: getattr(to_text(x), owner)(), input)
    return _each(owner, getattr(bytes, owner), input)


def lower(input: Any, encoding: str = "", name: Any = None) -> Any:
    """Only of ASCII's letters, unless `encoding` is "utf-8"."""
    return _recased("lower", input, encoding)


def upper(input: Any, encoding: str = "", name: Any = None) -> Any:
    """Only of ASCII's letters, unless `encoding` is "utf-8"."""
    return _recased("upper", input, encoding)


def strip(input: Any, name: Any = None) -> Any:
    """Without ASCII's white space at either end."""
    return _each("strip", bytes.strip, input)


def _in_units(owner: str, unit: str) -> Callable[[bytes], Any]:
    if unit not in _UNITS:
        raise checks.refuse(f"tf.strings.{owner}", "unit", unit, "'BYTE' or 'UTF8_CHAR'")
    return bytes if unit == "BYTE" else _CHARACTER.findall


def length(input: Any, unit: str = "BYTE", name: Any = None) -> Any:
    """In bytes, or with `unit="UTF8_CHAR"` in characters."""
    units = _in_units("length", unit)
    return _each("length", lambda x: len(units(x)), input, "int32")


def substr(input: Any, pos: Any, len: Any, unit: str = "BYTE", name: Any = None) -> Any:
    """At most `len` units from `pos`, which may count from the end."""
    units = _in_units("substr", unit)

    def cut(string: bytes, start: int, count: int) -> bytes:
        if abs(start) > builtins.len(whole := units(string)):
            raise ValueError(f"tf.strings.substr: pos {start} is outside {string!r:.60}.")
        part = whole[start:][: None if count < 0 else count]
        return part if unit == "BYTE" else b"".join(part)

    every = np.broadcast(as_bytes(input, "strings.substr"), ints(pos), ints(len))
    return _result((cut(*given) for given in every), shape=every.shape)


def join(inputs: Sequence[Any], separator: str = "", name: Any = None) -> Any:
    """Joins the tensors in `inputs` element by element."""
    between, arrays = (
        one_string(separator, "strings.join"),
        [as_bytes(x, "strings.join") for x in inputs],
    )
    if len(shapes := {x.shape for x in arrays if x.ndim}) > 1:
        raise ValueError(f"tf.strings.join: got the shapes {shapes}, expected one, or scalars.")
    arrays = list(np.broadcast_arrays(*arrays))
    parts = zip(*(x.flat for x in arrays), strict=True)
    return _result(map(between.join, parts), shape=arrays[0].shape)


def reduce_join(
    inputs: Any, axis: Any = None, keepdims: bool = False, separator: str = "", name: Any = None
) -> Any:
    """Joins the strings along `axis`, or all of them."""
    between = one_string(separator, "strings.reduce_join")
    if isinstance(inputs, Rows) and ints(axis) in (-1, len(inputs._outer)) and not keepdims:
        return _result(map(between.join, inputs._rows), shape=inputs._outer)
    array = as_bytes(inputs, "strings.reduce_join")
    # Of several axes, the first that is named is joined first.
    named = range(array.ndim) if axis is None else np.ravel(axes(axis))[::-1]
    along = np.lib.array_utils.normalize_axis_tuple(tuple(named), array.ndim)
    moved = np.moveaxis(array, along, range(-len(along), 0))
    outer = moved.shape[: array.ndim - len(along)]
    shape = (
        tuple(1 if at in along else n for at, n in enumerate(array.shape)) if keepdims else outer
    )
    return _result((between.join(moved[(*at, ...)].flat) for at in np.ndindex(outer)), shape=shape)


def split(input: Any, sep: Any = None, maxsplit: int = -1, name: Any = None) -> Any:
    """The pieces between `sep`, or between runs of white space. Several strings give `Rows`."""
    between = None if sep is None else one_string(sep, "strings.split") or None
    most = ints(maxsplit)
    return _pieces("split", lambda x: x.split(between, most), input)


def bytes_split(input: Any, name: Any = None) -> Any:
    """Each byte as a string."""
    return _pieces("bytes_split", lambda x: [x[at : at + 1] for at in range(len(x))], input)


def ngrams(
    data: Any,
    ngram_width: int | Sequence[int],
    separator: str = " ",
    pad_values: Any = None,
    padding_width: int | None = None,
    preserve_short_sequences: bool = False,
    name: Any = None,
) -> Any:
    """Joins each run of `ngram_width` strings along the last axis."""
    owner = "strings.ngrams"
    widths = [checks.integer(f"tf.{owner}", "ngram_width", n) for n in np.ravel(ngram_width)]
    between = one_string(separator, owner)
    left, right = np.broadcast_to(as_bytes("" if pad_values is None else pad_values, owner), 2)

    def runs(words: list[bytes]) -> list[bytes]:
        found = []
        for width in widths:
            pad = 0 if pad_values is None else min(padding_width or width, width - 1)
            padded = [left] * pad + words + [right] * pad
            found += [between.join(padded[i : i + width]) for i in range(len(padded) - width + 1)]
        if words and preserve_short_sequences and not found:
            pad = 0 if pad_values is None else padding_width or 0
            return [between.join([left] * pad + words + [right] * pad)]
        return found

    if isinstance(data, Rows):
        return Rows(list(map(runs, data._rows)), data._outer, "string")
    array = as_bytes(data, owner)
    rows = [runs(list(array[at])) for at in np.ndindex(array.shape[:-1])]
    return Rows(rows, array.shape[:-1], "string").to_tensor()


# --- Patterns.


@functools.lru_cache(256)
def _compiled(pattern: bytes) -> Any:
    re2 = require("re2", "tensorflow", "tf.strings.regex_replace and regex_full_match")
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = to_text(error.args[0])
        raise ValueError(f"tf.strings: {to_text(pattern)!r} is no RE2 pattern: {reason}.") from None


def _matches(pattern: Any, string: bytes) -> Iterator[Any]:
    """As RE2 replaces them: an empty match right after another does not count."""
    place, last_end = 0, None
    while place <= len(string) and (match := pattern.search(string, place)):
        if match.end() == last_end:
            place += len(step[0]) if (step := _CHARACTER.match(string, place)) else 1
        else:
            place = last_end = match.end()
            yield match


def regex_replace(
    input: Any, pattern: Any, rewrite: Any, replace_global: bool = True, name: Any = None
) -> Any:
    r"""Puts `rewrite` for each match, or for the first. `\0` to `\9` in it are the groups."""
    owner = "strings.regex_replace"
    compiled = _compiled(one_string(pattern, owner))
    parts = re.split(rb"\\(.?)", one_string(rewrite, owner), flags=re.DOTALL)
    for escape in parts[1::2]:
        if escape != b"\\" and not (escape.isdigit() and int(escape) <= compiled.groups):
            expected = rf"only \\ and the groups \0 to \{compiled.groups} after a backslash"
            raise checks.refuse(f"tf.{owner}", "rewrite", rewrite, expected)

    def replace(string: bytes) -> bytes:
        pieces, end = [], 0
        for match in _matches(compiled, string):
            pieces.append(string[end : match.start()])
            for at, part in enumerate(parts):
                pieces.append(match[int(part)] or b"" if at % 2 and part.isdigit() else part)
            end = match.end()
            if not replace_global:
                break
        return b"".join([*pieces, string[end:]])

    return _each("regex_replace", replace, input)


def regex_full_match(input: Any, pattern: Any, name: Any = None) -> Any:
    """Whether `pattern` matches the whole of each string."""
    compiled = _compiled(one_string(pattern, "strings.regex_full_match"))
    return _each("regex_full_match", lambda x: bool(compiled.fullmatch(x)), input, "bool")


# --- Numbers.


def to_number(input: Any, out_type: Any = "float32", name: Any = None) -> Any:
    """The number that each string spells."""
    dtype = dtypes.standardize_dtype(out_type)
    return _each("to_number", lambda x: csv_files.to_number(to_text(x), dtype), input, dtype)


def as_string(
    input: Any,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: Any = None,
) -> Any:
    """Each number as C's printf writes it."""
    array = to_array(to_leaf(_listed(input)))
    checks.choice("tf.strings.as_string", "fill", fill, ("", *" +-0#"))
    if array.dtype.kind == "b":
        return _result((str(x).lower() for x in array.flat), shape=array.shape)
    if array.dtype.kind != "f" and (precision >= 0 or scientific or shortest):
        raise ValueError(f"tf.strings.as_string: got {array.dtype}, which takes no precision.")
    kind = {"f": "g" if shortest else "e" if scientific else "f", "O": "s"}.get(
        array.dtype.kind, "d"
    )
    form = f"%{fill}{width if width > 0 else ''}{f'.{precision}' * (precision >= 0)}{kind}"
    items = map(to_text, array.flat) if kind == "s" else array.flat
    return _result((form % x for x in items), shape=array.shape)


def format(
    template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3, name: Any = None
) -> Any:
    """`template` with a tensor for each placeholder, cut to `summarize` items at each end."""

    def shown(x: np.ndarray, depth: int = 0) -> str:
        if not x.ndim:
            item = x.item()
            if isinstance(item, str | bytes):
                return f'"{to_text(item)}"'
            if isinstance(item, float):
                short, long = ("%.6g", "%.9g") if x.itemsize < 8 else ("%.15g", "%.17g")
                return (short if x.dtype.type(short % item) == x else long) % item
            return str(int(item))
        count = len(x)
        is_cut = 0 <= summarize < count / 2
        places = (
            [*range(summarize), None, *range(count - summarize, count)] if is_cut else range(count)
        )
        gap = "\n" * (x.ndim - 1) + " " * (depth + 1 if x.ndim > 1 else 1)
        return (
            f"[{gap.join('...' if at is None else shown(x[at, ...], depth + 1) for at in places)}]"
        )

    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    first, *rest = template.split(placeholder)
    if len(rest) != len(given):
        raise ValueError(
            f"tf.strings.format: got {len(given)} inputs for {len(rest)} placeholders."
        )
    filled = (shown(to_array(to_leaf(x))) + after for x, after in zip(given, rest, strict=True))
    return for_user(first + "".join(filled))


def to_hash_bucket_strong(input: Any, num_buckets: int, key: Any, name: Any = None) -> Any:
    """A bucket for each string, by SipHash under a `key` of two integers."""
    owner = "strings.to_hash_bucket"
    array, count = as_bytes(input, owner), checks.integer(f"tf.{owner}", "num_buckets", num_buckets)
    return _result(buckets(f"tf.{owner}", array.flat, count, key), "int64", array.shape)


def to_hash_bucket_fast(input: Any, num_buckets: int, name: Any = None) -> Any:
    """A bucket for each string, by FarmHash."""
    return to_hash_bucket_strong(input, num_buckets, None)


# --- Unicode.


def _handler(owner: str, errors: str, replacement_char: int) -> str:
    """The name under which Python's codecs know what to do with bad input."""
    if (
        checks.choice(f"tf.strings.{owner}", "errors", errors, ("replace", "strict", "ignore"))
        != "replace"
    ):
        return errors
    name = f"kerasish.{replacement_char}"
    codecs.register_error(name, lambda error: (chr(replacement_char), error.end))
    return name


def _decoder(
    owner: str, encoding: str, errors: str, replacement_char: int, controls: bool = False
) -> Callable[[bytes], str]:
    handler = _handler(owner, errors, replacement_char)
    table = dict.fromkeys(range(32 * controls), replacement_char)
    return lambda string: string.decode(encoding, handler).translate(table)


def unicode_decode(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
    name: Any = None,
) -> Any:
    """The code points. Several strings give `Rows`."""
    owner = "unicode_decode"
    decode = _decoder(owner, input_encoding, errors, replacement_char, replace_control_characters)
    return _pieces(owner, lambda x: list(map(ord, decode(x))), input, "int32")


def unicode_split(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    name: Any = None,
) -> Any:
    """Each character as a string. Several strings give `Rows`."""
    decode = _decoder("unicode_split", input_encoding, errors, replacement_char)
    return _pieces("unicode_split", lambda x: [c.encode(input_encoding) for c in decode(x)], input)


def unicode_transcode(
    input: Any,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
    name: Any = None,
) -> Any:
    """The same text in another encoding."""
    owner = "unicode_transcode"
    decode = _decoder(owner, input_encoding, errors, replacement_char, replace_control_characters)
    return _each(owner, lambda x: decode(x).encode(output_encoding), input)


def unicode_encode(
    input: Any,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    name: Any = None,
) -> Any:
    """A string for each row of code points."""
    handler = _handler("unicode_encode", errors, replacement_char)

    def encode(points: Any) -> bytes:
        return (
            np.array(points)
            .astype("<u4")
            .tobytes()
            .decode("utf-32-le", handler)
            .encode(output_encoding)
        )

    if isinstance(input, Rows):
        return _result(map(encode, input._rows), shape=input._outer)
    array = to_array(to_leaf(_listed(input)))
    return _result(
        (encode(array[at]) for at in np.ndindex(array.shape[:-1])), shape=array.shape[:-1]
    )
