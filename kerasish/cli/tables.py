"""Columns from a CSV file. Python's `csv` reads it; what could mean two things is refused."""

import csv
import io
import re
from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from kerasish.base import paths
from kerasish.base.errors import FileError
from kerasish.data import frames

SUFFIXES = ".csv", ".tsv"
_SEPARATORS = "\t;,|"  # By preference, since semicolons may come with decimal commas.
_HEAD = 50  # The lines among which the header is.
_WORDS = {"true": 1, "false": 0, "nan": np.nan, "inf": np.inf, "-inf": -np.inf}
_THOUSANDS = {".": ",", ",": "."}  # By decimal mark.
_NUMBER = {
    mark: re.compile(rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d?\d?([{between}]\d{{3}})+)([{mark}]\d*)?"
                     r"(e[-+]?\d+)?")
    for mark, between in _THOUSANDS.items()
}  # fmt: skip
Row = tuple[int, list[str]]  # With the number of its first line.


def _number(cell: str, mark: str) -> int | float | None:
    cell = cell.strip().lower().replace("\N{MINUS SIGN}", "-")
    if not _NUMBER[mark].fullmatch(cell):
        return _WORDS.get(cell)
    cell = cell.replace(_THOUSANDS[mark], "").replace(mark, ".")
    return int(cell) if len(cell) < 21 and cell.lstrip("+-").isdigit() else float(cell)


def _separator(header: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff(header[:1000], _SEPARATORS).delimiter
    except csv.Error:  # One column has none.
        return ","


def _loosely(name: str) -> str:
    return name.strip().casefold()


class Table:
    """The rows under the header.

    Args:
        expected: Names that tell the header from a title above it. Without them, the header is the
            first row, unless that holds numbers.
        options: The command's `encoding`, `separator`, `decimal` and `header_line`.
    """

    def __init__(self, path: str, expected: set[str], options: Namespace) -> None:
        self.where, self.options = repr(paths.shown(path)), options
        try:
            text = paths.read_bytes(path).decode(options.encoding).removeprefix("\ufeff")
        except UnicodeError as error:
            raise FileError(
                f"{self.where} is not a CSV file in {options.encoding} ({error}). Save it as "
                "UTF-8, or pass its encoding, as in --encoding cp1252 or --encoding utf-16."
            ) from None
        lines = list(io.StringIO(text, newline=""))
        start, self.has_known_header = self._header_line(lines, set(map(_loosely, expected)))
        self.has_title = bool("".join(lines[:start]).strip())
        self.separator = options.separator or _separator("".join(lines[start : start + 1]))
        rows = list(self._rows(lines, start))
        self.names = [name.strip() for name in rows[0][1]] if rows else []
        self.has_header = self.has_known_header or self._starts_with_header()
        self.rows = self._checked(rows[self.has_header :])

    def _header_line(self, lines: list[str], expected: set[str]) -> tuple[int, bool]:
        """Counted from 0, and whether it is certain to be a header."""
        if self.options.header_line:
            return self.options.header_line - 1, True
        filled = [at for at, line in enumerate(lines) if line.strip(f'{_SEPARATORS}" \r\n')]
        best, most = filled[0] if filled else len(lines), 0
        # A name that is a number may also be found in a sample.
        head = _HEAD if all(_number(name, ".") is None for name in expected) else 1
        for at in filled[:head] if self.options.header_line is None else ():
            if most < len(expected):
                separator = self.options.separator or _separator(lines[at])
                [cells] = csv.reader([lines[at][:100_000]], delimiter=separator)
                found = len(expected & {_loosely(cell).strip('"') for cell in cells})
                best, most = (at, found) if found > most else (best, most)
        return best, most > 0

    def _starts_with_header(self) -> bool:
        if self.options.header_line == 0:
            return False
        if self.names[1:] and self.names == list(map(str, range(len(self.names)))):
            raise self._unclear_header()
        numbers = (_number(name, mark) for name in self.names for mark in _THOUSANDS)
        return all(number is None for number in numbers)

    def _unclear_header(self) -> FileError:
        return FileError(
            f"{self.where} has the row {frames.listed(self.names):.200}, which may be a header or "
            "a sample. Pass --header-line with the header's line, or with 0 if there is none."
        )

    def _rows(self, lines: list[str], start: int) -> Iterator[Row]:
        reader = csv.reader(
            lines[start:], delimiter=self.separator, skipinitialspace=True, strict=True
        )
        line = start + 1
        try:
            for cells in reader:
                yield line, cells
                line = start + reader.line_num + 1
        except csv.Error as error:
            raise FileError(
                f"{self.where} has a quote that is not closed, or not at the end of its field, in "
                f'the row that starts in line {line} ({error}). Close it; inside quotes, write "".'
            ) from None

    def _checked(self, rows: list[Row]) -> list[Row]:
        filled = [row for row in rows if any(map(str.strip, row[1]))]
        if not filled:
            raise FileError(f"{self.where} has no rows under a header, expected samples.")
        if len(self.names) == 1:  # Then a row that is empty looks like a value that is missing.
            filled = [row for row in rows if row[1] == [""] or row[0] <= filled[-1][0]]
        for line, cells in filled:
            if not cells:
                raise FileError(f"{self.where} has no value in line {line}. Fill it, or drop it.")
            if any(cells[len(self.names) :]) or any(self.names[len(cells) :]):
                raise FileError(
                    f"{self.where} has {len(cells)} fields in line {line}, and {len(self.names)} "
                    f"in its header, with the separator {self.separator!r}. Quote a field that "
                    "holds it and remove any notes, or pass --separator or --header-line."
                )
        return [(line, cells + [""] * (len(self.names) - len(cells))) for line, cells in filled]

    def has_column(self, name: str) -> bool:
        return self.has_header and _loosely(name) in map(_loosely, self.names)

    def _positions(self, names: list[str] | None) -> list[int]:
        if names is None:
            return [at for at in range(len(self.names)) if any(self.names[at:])]
        why = f"The model needs {frames.listed(names)}, named in a header."
        given, wanted = self.names, [name.strip() for name in names]
        if all(len({*map(_loosely, some)}) == len({*some}) for some in (given, wanted)):
            by_case = {_loosely(name): name for name in given}
            wanted = [by_case.get(_loosely(name), name) for name in wanted]
        return frames.positions(given, wanted, self.where, why)

    def _cells(self, positions: list[int]) -> np.ndarray:
        return np.array([[cells[at] for at in positions] for _, cells in self.rows], object)

    def strings(self, names: list[str] | None) -> np.ndarray:
        """The columns of these names, or all of them."""
        positions = self._positions(names)
        may_be_sample = not self.has_known_header or (self.has_title and len(self.names) == 1)
        if may_be_sample and self.options.header_line is None:
            raise self._unclear_header()
        return self._cells(positions)

    def numbers(self, names: list[str] | None) -> np.ndarray | frames.Frame:
        """Like `strings`. All of them keep their names, which a layer inside the model may know."""
        positions = self._positions(names)
        cells = self._cells(positions)

        def refuse(at: int, expected: str) -> FileError:
            row, column = divmod(at, len(positions))
            return FileError(
                f"{self.where} has {cells[row, column]!r:.60} in line {self.rows[row][0]}, in the "
                f"column {self.names[positions[column]]!r:.60}, {expected}"
            )

        readings = [[_number(cell, mark) for cell in cells.flat] for mark in self._decimal_marks()]
        whole = [values for values in readings if None not in values]
        if not whole:
            at = max(values.index(None) for values in readings)
            fix = (
                "Write all like 1234.5." if cells.flat[at].strip() else "Fill it, or drop the row."
            )
            raise refuse(at, f"expected a number. {fix}")
        for at, (one, other) in enumerate(zip(whole[0], whole[-1], strict=True)):
            if one is not other and one != other:
                raise refuse(at, f"which may be {one} or {other}. Pass --decimal . or --decimal ,")
        array = np.array(whole[0]).reshape(cells.shape)
        array = array.astype("float64") if array.dtype == object else array
        if names is None and self.has_header:
            return frames.Frame.of_array(array, [self.names[at] for at in positions])
        return array

    def _decimal_marks(self) -> str:
        """Commas between fields go with decimal points, unless a number has a comma too."""
        if self.options.decimal:
            return self.options.decimal
        with_comma = (cell for _, cells in self.rows for cell in cells if "," in cell)
        is_standard = self.separator == "," and len(self.names) > 1
        return "." if is_standard and all(_number(x, ",") is None for x in with_comma) else ".,"
