"""CSVLogger."""

import csv
import io
import os
import re
from typing import Any, BinaryIO

import numpy as np

from kerasish.base import atomic, checks, paths, ranks
from kerasish.base.errors import warn
from kerasish.base.types import Config, Logs, PathLike
from kerasish.callbacks.callback import Callback

_ABSENT = "NA"


def _cell(value: Any) -> str:
    if isinstance(value, str):  # A spreadsheet would take some text for a formula.
        return f"'{value}" if re.match(r"[\t\r]|\s*[=+@-]", value) else value
    return str(np.asarray(value).tolist())


def _loosely(name: str) -> str:
    """A heading that someone has retyped, such as " Val Loss", is still that column."""
    return "_".join(name.casefold().split())


class CSVLogger(Callback, built_in=True):
    """Writes a row of logs for each epoch. A key that first appears later gets a column too.

    - With `append=True`, columns are matched by name. A file with another separator, no headings or
      an unclosed quote is refused before training, and left as it is.
    - A last row that a kill cut short is removed. A row counts as cut short if it has no line end,
      and either has too few cells or follows rows that end in CRLF, as those of kerasish and Keras
      do. If it has every cell, a warning quotes it.
    - Text that a spreadsheet would take for a formula gets a leading `'`.
    - At a URL the whole log is written again each epoch. A pipe gets each row at once, and the
      headings again when a column is added.

    Args:
        filename: A path or a URL. Unless `append` is set, each `fit` replaces the file.
        separator: The one character between cells.
        append: Keep the rows that the file already has. Columns are matched by name.

    >>> model, x = kerasish.Sequential([layers.Dense(1)]), np.ones((4, 1))
    >>> model.compile("sgd", "mse")
    >>> log = kerasish.callbacks.CSVLogger("log.csv")
    >>> history = model.fit(x, x, epochs=2, verbose=0, callbacks=[log])
    >>> np.genfromtxt("log.csv", delimiter=",", names=True).dtype.names
    ('epoch', 'loss')
    """

    backed_up = ("_columns", "_rows")
    _kerasish_logs_nan = True
    _stream: BinaryIO | None = None  # A pipe is kept open, since closing it ends its reader.

    def __init__(self, filename: PathLike, separator: str = ",", append: bool = False) -> None:
        if len(separator) != 1:
            raise checks.refuse(self, "separator", separator, "one character")
        self.filename, self.sep, self.append = os.fspath(filename), separator, append
        self._columns, self._rows = ["epoch"], list[list[str]]()

    def _refusal(self, cause: str, fix: str) -> ValueError:
        return ValueError(
            f"CSVLogger: cannot append to {paths.shown(self.filename)!r} with "
            f"separator={self.sep!r}, since {cause}. {fix}, or log to another file."
        )

    def _parsed(self, text: str) -> list[list[str]]:
        limit = csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=self.sep, strict=True)
        try:
            return [row for row in reader if "".join(row).strip()]
        except csv.Error as error:
            cause = f"it has an unclosed or stray quote by line {reader.line_num} ({error})"
            raise self._refusal(cause, "Mend it") from None
        finally:
            csv.field_size_limit(limit)

    def _whole_rows(self, text: str) -> list[list[str]]:
        """Without a last row that a kill or a full disk has cut short."""
        end = max(text.rfind("\n"), text.rfind("\r")) + 1
        body, last = text[:end], text[end:]
        if not last.strip(f"{self.sep} ") or body.count('"') % 2:  # Or it ends a cell of two lines.
            return self._parsed(text)
        rows = self._parsed(body)
        if not rows:
            return [] if f"epoch{self.sep}".startswith(last[:6]) else self._parsed(text)
        if last.count('"') % 2 or len(self._parsed(last)[0]) < len(rows[-1]):
            return rows
        if body.endswith("\r\n"):  # So would this row, as we and Keras write them.
            warn(
                f"CSVLogger: the last row of {paths.shown(self.filename)!r} was not written to its "
                f"end, and is removed: {last}"
            )
            return rows
        return self._parsed(text)

    def _read(self) -> list[list[str]]:
        # Notes that a spreadsheet saved in another encoding are written back as they came.
        text = paths.read_bytes(self.filename).decode("utf-8-sig", "surrogateescape")
        text = text.rstrip("\0")  # What a power cut leaves in place of the last write.
        if "\0" in text:
            raise self._refusal("it is not UTF-8 text", "Save it as that")
        rows = self._whole_rows(text)
        if not rows:
            return [["epoch"]]
        if "epoch" not in map(_loosely, rows[0]):
            first = self.sep.join(rows[0])
            others = [x for x in ",;\t|" if "epoch" in map(_loosely, first.split(x))]
            cause = f"its first line, {first!r:.60}, has no 'epoch' column"
            fix = f"Pass separator={others[0]!r}" if others else "Start it with the headings"
        elif long := [row for row in rows if len(row) > len(rows[0])]:
            cause = (
                f"the line {self.sep.join(long[0])!r:.60} has more cells than there are headings"
            )
            fix = "Add a heading"
        else:
            return rows
        raise self._refusal(cause, fix)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._close()
        if ranks.is_first() and atomic.is_stream(self.filename):
            self._stream = atomic.open_stream(self.filename)
        appends = self.append and ranks.is_first() and not self._stream
        has_rows = appends and paths.exists(self.filename)
        self._columns, *self._rows = self._read() if has_rows else [["epoch"]]
        self._sent = 0  # How many headings a stream has had.
        self._write()  # So that a bad path fails before training.

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._close()

    def _close(self) -> None:
        if stream := vars(self).pop("_stream", None):
            stream.close()

    def load_state_dict(self, state: Config) -> None:
        super().load_state_dict(state)
        self._write()  # Without the rows that came after the backup.

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        cells = {_cell(name): _cell(value) for name, value in sorted((logs or {}).items())}
        cells["epoch"] = str(epoch)
        columns, known = self._columns, len(self._columns)
        retyped = {_loosely(name): i for i, name in enumerate(columns) if name not in cells}
        row = [_ABSENT] * known
        for name, cell in cells.items():
            place = columns.index(name) if name in columns else retyped.pop(_loosely(name), None)
            if place is None:
                columns.append(name)
                row.append(cell)
            else:
                row[place] = cell
        self._rows.append(row)
        if self._stream:  # It cannot be rewritten, so new columns bring the headings again.
            self._stream.write(self._encoded([columns] * (len(columns) > self._sent) + [row]))
            self._stream.flush()
            self._sent = len(columns)
        elif len(columns) > known or paths.is_url(self.filename):
            self._write()
        elif ranks.is_first():
            self._append(row)

    def _encoded(self, rows: list[list[str]]) -> bytes:
        text, width = io.StringIO(), len(self._columns)
        padded = (row + [_ABSENT] * (width - len(row)) for row in rows)
        csv.writer(text, delimiter=self.sep).writerows(padded)
        return text.getvalue().encode(errors="surrogateescape")

    def _append(self, row: list[str]) -> None:
        with open(paths.resolve(self.filename), "ab", buffering=0) as file:
            length = file.tell()
            try:
                # A log that has been deleted or emptied meanwhile starts with its headings again.
                rows = [row] if length else [self._columns, *self._rows]
                atomic.write_all(file, self._encoded(rows))
            except BaseException:
                file.truncate(length)
                raise

    def _write(self) -> None:
        if ranks.is_first() and not self._stream:
            atomic.write_bytes(self.filename, self._encoded([self._columns, *self._rows]))
