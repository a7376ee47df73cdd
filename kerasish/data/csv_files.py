"""Data sets of the rows of CSV files."""

import csv
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from kerasish.base import checks, dtypes, paths
from kerasish.base.errors import FileError
from kerasish.base.naming import suggest
from kerasish.data import records
from kerasish.data.dataset import AUTOTUNE, Dataset, elements
from kerasish.data.files import FileDataset
from kerasish.graph.spec import TensorSpec

Column = tuple[str, Any]  # A dtype, and what an empty field stands for. None if that is an error.
_INFERRED = "int32", "int64", "float32", "float64"


def to_number(text: str, dtype: str) -> Any:
    """Python alone would also take "1_000", and the digits of other scripts."""
    try:
        if text.isascii() and "_" not in text:
            with np.errstate(over="ignore"):
                return np.dtype(dtype).type(float(text) if dtype in dtypes.FLOATS else int(text))
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{text!r:.60} is not a valid {dtype}")


def columns_of(record_defaults: Iterable[Any]) -> list[Column]:
    """Each is a value, a list of one, or for a required column a dtype or an empty array."""

    def column(default: Any) -> Column:
        is_dtype = type(default) not in (str, bytes, elements.Text, elements.Bytes) and not (
            isinstance(default, int | float | list | tuple | np.ndarray | np.generic)
            or elements.is_tensor(default)
        )
        if is_dtype:
            return dtypes.standardize_dtype(default), None
        value = elements.to_leaf(list(default) if isinstance(default, tuple) else default)
        array = elements.to_array(value).ravel()
        if len(array) > 1:
            raise checks.refuse("CSV", "record_defaults", default, "at most one value a column")
        return dtypes.standardize_dtype(array.dtype), array[0] if len(array) else None

    return list(map(column, record_defaults))


def reader(lines: Iterable[str], delimiter: str, uses_quotes: bool) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if uses_quotes else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=True)


def parser(
    columns: list[Column], selected: Sequence[int] | None, na_value: str
) -> Callable[[list[str]], tuple]:
    """From a row's fields to its values."""
    places = range(len(columns)) if selected is None else list(map(int, selected))
    if len(places) != len(columns) or sorted(set(places)) != list(places) or min(places) < 0:
        expected = f"{len(columns)} rising indices, one for each default"
        raise checks.refuse("CSV", "select_cols", selected, expected)

    def value(field: str, place: int, dtype: str, default: Any) -> Any:
        if field in ("", na_value):
            if default is None:
                raise ValueError(f"Field {place} is empty, and has no default.")
            return default
        try:
            return field if dtype == "string" else to_number(field, dtype)
        except ValueError as error:
            raise ValueError(
                f"Field {place}: {error}. Give that column a default of another dtype, or pass "
                "na_value if this marks a missing value."
            ) from None

    def parse(fields: list[str]) -> tuple:
        fields = fields or [""]
        if len(fields) != len(columns) if selected is None else len(fields) <= places[-1]:
            raise ValueError(
                f"Got {len(fields)} fields, {fields!r:.100}, expected {places[-1] + 1}. Check "
                "field_delim."
            )
        return tuple(value(fields[at], at, *one) for at, one in zip(places, columns, strict=True))

    return parse


def _rows(
    path: str, compression: str, delimiter: str, uses_quotes: bool, encoding: str = "utf-8"
) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and fields. An empty line is a row only in a file of one column."""
    lines = (x.decode(encoding, "surrogateescape") for x in records.lines(path, compression))
    rows, width = reader(lines, delimiter, uses_quotes), 0
    try:
        for fields in rows:
            width = width or len(fields)
            if width == 1 or len(fields) > 1 or "".join(fields).strip():
                yield rows.line_num, fields
    except csv.Error as error:
        raise FileError(
            f"{paths.shown(path)!r}, line {rows.line_num}, cannot be read as CSV ({error}). Check "
            "field_delim and use_quote_delim."
        ) from error


def _parsed(rows: Dataset, parse: Callable[[list[str]], Any], label: str) -> Dataset:
    def parse_row(row: _Row) -> Any:
        try:
            return parse(row.fields)
        except ValueError as error:
            raise FileError(f"{paths.shown(row.path)!r}, line {row.line}: {error}") from None

    return rows.map(parse_row, name=label)


class _Row:
    """Passes through a pipeline as it is, so that `ignore_errors` can drop a single one."""

    def __init__(self, path: str, line: int, fields: list[str]) -> None:
        self.path, self.line, self.fields = path, line, fields

    def __repr__(self) -> str:
        return repr(self.fields)


def _row_dataset(filenames: Any, header: bool, reads: int | None, *form: Any) -> Dataset:
    def read(path: str) -> Iterator[_Row]:
        return (_Row(path, *row) for row in itertools.islice(_rows(path, *form), int(header), None))

    return FileDataset(filenames, read, reads)


class CsvDataset(Dataset):
    r"""A tuple of values for each row of CSV files.

    Args:
        filenames: A path or URL, a list of them, or a `Dataset` of them.
        record_defaults: For each column, the value of an empty field, which sets the dtype too. A
            dtype alone makes the column required.
        compression_type: None, "GZIP" or "ZLIB".
        buffer_size: Accepted as in `tf.data`, with no effect.
        header: Whether to leave out each file's first row.
        field_delim: The character between two fields.
        use_quote_delim: Whether double quotes enclose a field, or are ordinary characters.
        na_value: Another text that counts as empty.
        select_cols: The indices of the columns to read, in rising order.
        exclude_cols: The indices of the columns to leave out, in place of `select_cols`.

    >>> with open("sales.csv", "w") as file:
    ...     print("3,pears", ",plums", sep="\n", file=file)
    >>> rows = kerasish.data.experimental.CsvDataset("sales.csv", [0, ""])
    >>> [(int(count), fruit) for count, fruit in rows.as_numpy_iterator()]
    [(3, b'pears'), (0, b'plums')]
    """

    def __init__(
        self,
        filenames: Any,
        record_defaults: Sequence[Any],
        compression_type: str | None = None,
        buffer_size: int | None = None,
        header: bool = False,
        field_delim: str = ",",
        use_quote_delim: bool = True,
        na_value: str = "",
        select_cols: Sequence[int] | None = None,
        exclude_cols: Sequence[int] | None = None,
    ) -> None:
        compression = records.compression_of("CsvDataset", compression_type)
        columns = columns_of(record_defaults)
        if exclude_cols is not None:
            if select_cols is not None:
                raise ValueError("CsvDataset: got select_cols and exclude_cols. Choose one.")
            every = range(len(columns) + len(exclude_cols))
            select_cols = [at for at in every if at not in exclude_cols]
        rows = _row_dataset(filenames, header, None, compression, field_delim, use_quote_delim)
        stage = _parsed(rows, parser(columns, select_cols, na_value), "CsvDataset")._stage
        spec = tuple(TensorSpec((), dtype) for dtype, _ in columns)
        super().__init__(stage.in_place(stage.open, spec=lambda: spec))


def _inferred(fields: Sequence[str]) -> Column:
    for dtype in _INFERRED if fields else ():
        try:
            values = [to_number(field, dtype) for field in fields]
        except ValueError:
            continue
        if dtype != "float32" or np.isfinite(values).all():
            return dtype, np.dtype(dtype).type(0)
    return "string", ""


def make_csv_dataset(
    file_pattern: Any,
    batch_size: int,
    column_names: Sequence[str] | None = None,
    column_defaults: Sequence[Any] | None = None,
    label_name: str | None = None,
    select_columns: Sequence[int | str] | None = None,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    header: bool = True,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: int | None = None,
    prefetch_buffer_size: int | None = None,
    num_parallel_reads: int | None = None,
    sloppy: bool = False,
    num_rows_for_inference: int | None = 100,
    compression_type: str | None = None,
    ignore_errors: bool = False,
    encoding: str = "utf-8",
) -> Dataset:
    """Batches of a dict of columns, or with `label_name` pairs of that and the labels.

    Args:
        file_pattern: A path or a glob pattern, or a list of them.
        batch_size: The rows in a batch.
        column_names: The names of all columns in the files. By default those in the header.
        column_defaults: As `record_defaults` of `CsvDataset`. Without them, each column gets the
            narrowest dtype that holds its first `num_rows_for_inference` rows, and 0 or "".
        label_name: The column that is taken out of the dict, as the labels.
        select_columns: Names or indices. They come in the file's order.
        field_delim: The character between two fields.
        use_quote_delim: Whether double quotes enclose a field, or are ordinary characters.
        na_value: Another text that counts as empty.
        header: Whether each file's first row has the names, and no data.
        num_epochs: None repeats for ever, in whole batches.
        shuffle: Whether to shuffle the files, and their rows.
        shuffle_buffer_size: How many rows are shuffled among each other at a time.
        shuffle_seed: Makes the order repeat from run to run.
        prefetch_buffer_size: How many batches are made ahead. By default 2.
        num_parallel_reads: How many files take turns, a row each.
        sloppy: True would allow any order. The order is kept in either case.
        num_rows_for_inference: How many rows decide the dtypes. None reads them all.
        compression_type: None, "GZIP" or "ZLIB".
        ignore_errors: Whether to leave out rows that cannot be read.
        encoding: That of all the files.
    """
    owner = "make_csv_dataset"
    form = records.compression_of(owner, compression_type), field_delim, use_quote_delim, encoding
    files = [str(x) for x in Dataset.list_files(file_pattern, shuffle=False, name=owner)]
    names = _header(files, header, form) if column_names is None else list(column_names)
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(
            f"{owner}: two columns are named {repeated[0]!r}. Remove any lines above the "
            "header, or pass column_names."
        )

    def place_of(name: int | str, among: list[str]) -> int:
        if name not in among and name not in range(len(among)):
            fix = suggest(str(name), among)
            raise ValueError(f"{owner}: no column is {name!r}. They are {among!r:.300}. {fix}")
        return among.index(name) if isinstance(name, str) else name

    chosen = range(len(names)) if select_columns is None else select_columns
    places = sorted({place_of(name, names) for name in chosen})
    kept = [names[at] for at in places]
    label = None if label_name is None else kept[place_of(label_name, kept)]
    if column_defaults is None:
        every = (itertools.islice(_rows(path, *form), int(header), None) for path in files)
        first = list(itertools.islice(itertools.chain.from_iterable(every), num_rows_for_inference))
        whole = [fields for _, fields in first if len(fields) == len(names)]
        columns = [
            _inferred([x[at] for x in whole if x[at] not in ("", na_value)]) for at in places
        ]
    elif len(columns := columns_of(column_defaults)) != len(kept):
        raise checks.refuse(owner, "column_defaults", column_defaults, f"one for each of {kept}")
    values = parser(columns, places, na_value)

    def parse(fields: list[str]) -> Any:
        if len(fields or [""]) != len(names):
            raise ValueError(
                f"Got {len(fields)} fields, expected one for each of {names!r:.300}. The header "
                "must be the first line."
            )
        features = dict(zip(kept, values(fields), strict=True))
        return features if label is None else (features, features.pop(label))

    sources = Dataset.from_tensor_slices(files)
    sources = sources.shuffle(len(files), shuffle_seed) if shuffle else sources
    rows = _row_dataset(sources, header, num_parallel_reads, *form)
    if column_defaults is None and len(names) > 1:  # A spreadsheet's empty rows would become zeros.
        rows = rows.filter(lambda row: any(row.fields))
    rows = _parsed(rows, parse, owner)
    rows = rows.ignore_errors() if ignore_errors else rows
    rows = rows.shuffle(shuffle_buffer_size, shuffle_seed) if shuffle else rows
    rows = rows if num_epochs == 1 else rows.repeat(num_epochs)
    ahead = AUTOTUNE if prefetch_buffer_size is None else prefetch_buffer_size
    return rows.batch(batch_size, drop_remainder=num_epochs is None).prefetch(ahead)


def _header(files: list[str], header: bool, form: tuple) -> list[str]:
    if not header:
        raise ValueError("make_csv_dataset: got header=False, so it needs column_names.")
    first, *others = (next(_rows(path, *form), (0, []))[1] for path in files)
    for path, names in zip(files[1:], others, strict=True):
        if names != first:
            raise FileError(
                f"{paths.shown(path)!r} has the columns {names!r:.200}, expected those of "
                f"{paths.shown(files[0])!r}, {first!r:.200}."
            )
    if len(first) < 2 and (not first or set(first[0]) & set(",;\t|")):
        raise FileError(
            f"{paths.shown(files[0])!r} has the header {first!r:.200}, expected names with "
            f"{form[1]!r} between them. Pass field_delim, or column_names."
        )
    return first
