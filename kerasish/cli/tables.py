"""Columns from a CSV file, as spreadsheets and people write one."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from kerasish.base.errors import FileError
from kerasish.data import frames

SUFFIXES = ".csv", ".tsv"
_HEAD = 50  # The rows among which the header is.
_BOOLS = {"true": 1, "false": 0}
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
Row = tuple[int, list[str]]  # With its line number.


def _decoded(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252")


def _rows(text: str, delimiter: str, keeps_empty: bool = False) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    return (
        (reader.line_num, row)
        for row in reader
        if (keeps_empty and row) or any(map(str.strip, row))
    )


def _likeness(row: Row, expected: set[str]) -> int:
    return len(expected & {cell.strip().casefold() for cell in row[1]})


def _delimiter(text: str, expected: set[str]) -> str:
    """The one that shows the expected names, or else that splits each of the first rows."""

    def fit(delimiter: str) -> tuple[int, bool, bool]:
        try:
            rows = list(islice(_rows(text, delimiter), _HEAD))
        except csv.Error:
            return -1, False, False
        is_split = all(len(cells) > 1 for _, cells in rows)
        likeness = max((_likeness(row, expected) for row in rows), default=0)
        return likeness, is_split, not is_split and delimiter == ","

    return max("\t;|,", key=fit)  # In this order, since semicolons may come with decimal commas.


def _number(cell: str) -> int | float | None:
    cell = cell.strip().replace("\N{MINUS SIGN}", "-")
    for kind in (int, float) if "_" not in cell else ():
        try:
            return kind(cell)
        except ValueError:
            continue
    return _BOOLS.get(cell.lower())


class Table:
    """The rows under the header.

    Args:
        expected: Names that tell the header from a title above it. Without any, the header is the
            first row, unless that holds numbers.
    """

    def __init__(self, path: str, expected: set[str]) -> None:
        self.path, expected = path, {name.strip().casefold() for name in expected}
        try:
            text = _decoded(Path(path).read_bytes())
            rows = list(_rows(text, delimiter := _delimiter(text, expected)))
        except (UnicodeDecodeError, csv.Error) as error:
            raise FileError(f"{path!r} is not a CSV file ({error}). Save it as UTF-8.") from None
        header = max(rows[:_HEAD], key=lambda row: _likeness(row, expected), default=(0, []))
        self.names = [name.strip() for name in header[1]]
        if len(self.names) == 1:  # Then `""` is a missing value, not an empty row.
            rows = list(_rows(text, delimiter, keeps_empty=True))
        is_data = not expected and any(_number(x.replace(",", ".")) is not None for x in self.names)
        if is_data and self.names[1:] and frames.are_positions(self.names):
            raise FileError(
                f"{path!r} starts with a row that counts from 0, which may be a header or a "
                "sample. Give the file a header of words."
            )
        self.rows = [row for row in rows if row[0] > header[0] or is_data]
        if not self.rows:
            raise FileError(f"{path!r} has no rows under a header, expected samples.")
        for line, cells in self.rows:
            if any(cells[len(self.names) :]) or any(self.names[len(cells) :]):
                raise FileError(
                    f"{path!r} has {len(cells)} fields in line {line}, and {len(self.names)} in "
                    "its header. Quote a field that holds the separator, and remove any notes."
                )

    def _positions(self, names: list[str] | None) -> list[int]:
        if names is None:
            return [i for i, name in enumerate(self.names) if name or any(self.names[i:])]
        why = f"The model needs {frames.listed(names)}, named in a header."
        by_case = {name.casefold(): name for name in self.names}
        wanted = [name.strip() for name in names]
        if len(by_case) == len(set(self.names)) and len({*map(str.casefold, wanted)}) == len(
            wanted
        ):
            wanted = [by_case.get(name.casefold(), name) for name in wanted]
        return frames.positions(self.names, wanted, repr(self.path), why)

    def strings(self, names: list[str] | None) -> np.ndarray:
        """The columns of these names, or all of them."""
        positions = self._positions(names)
        return np.array([[cells[i] for i in positions] for _, cells in self.rows], object)

    def numbers(self, names: list[str] | None) -> np.ndarray:
        cells = self.strings(names)
        with_comma = [cell.strip() for cell in cells.flat if "," in cell]
        is_decimal = not any("." in cell for cell in cells.flat) and not all(
            map(_MAYBE_THOUSANDS.fullmatch, with_comma)
        )
        values = [_number(cell.replace(",", ".") if is_decimal else cell) for cell in cells.flat]
        if None in values:
            row, column = divmod(values.index(None), cells.shape[1])
            cell, name = cells[row, column], self.names[self._positions(names)[column]]
            fix = "Write it like 1234.5." if cell.strip() else "Fill it, or drop the row."
            raise FileError(
                f"{self.path!r} has {cell!r:.60} in line {self.rows[row][0]}, in the column "
                f"{name!r}, expected a number. {fix}"
            )
        return np.array(values).reshape(cells.shape)
