"""CSVLogger."""

import csv
import io
from pathlib import Path
from typing import Any

import numpy as np

from kerasish.base import checks, ranks
from kerasish.base.atomic import atomic_write
from kerasish.base.types import Config, Logs, PathLike
from kerasish.callbacks.callback import Callback

_ABSENT = "NA"


def _cell(value: Any) -> str:
    if isinstance(value, str):  # A spreadsheet would take some text for a formula.
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return str(np.asarray(value).tolist())


def _loosely(name: str) -> str:
    """A heading that someone has retyped, such as " Val Loss", is still that column."""
    return "_".join(name.casefold().split())


class CSVLogger(Callback, built_in=True):
    """Writes a row of logs for each epoch. A key that first appears later gets a column too.

    Args:
        append: Keep the rows that the file already has. Columns are matched by name.
    """

    backed_up = ("_columns", "_rows")

    def __init__(self, filename: PathLike, separator: str = ",", append: bool = False) -> None:
        if len(separator) != 1:
            raise checks.refuse(self, "separator", separator, "one character")
        self.filename, self.sep, self.append = Path(filename), separator, append
        self._columns, self._rows = ["epoch"], list[list[str]]()

    def _open(self, mode: str, encoding: str = "utf-8") -> Any:
        # Notes that a spreadsheet saved in another encoding are written back as they came.
        return open(self.filename, mode, newline="", encoding=encoding, errors="surrogateescape")

    def _read(self) -> list[list[str]]:
        with self._open("r", "utf-8-sig") as file:
            rows = [row for row in csv.reader(file, delimiter=self.sep) if "".join(row).strip()]
        if not rows:
            return [["epoch"]]
        if "epoch" not in map(_loosely, rows[0]):
            first = self.sep.join(rows[0])
            others = [x for x in ",;\t|" if "epoch" in map(_loosely, first.split(x))]
            cause = f"its first line, {first!r:.60}, has no 'epoch' column"
            fix = f"Pass separator={others[0]!r}" if others else "Start it with the headings"
            if "\0" in first:
                cause, fix = "it is not UTF-8 text", "Save it as that"
        elif long := [row for row in rows if len(row) > len(rows[0])]:
            cause = (
                f"the line {self.sep.join(long[0])!r:.60} has more cells than there are headings"
            )
            fix = "Add a heading"
        else:
            return rows
        raise ValueError(
            f"CSVLogger: cannot append to {str(self.filename)!r} with separator={self.sep!r}, "
            f"since {cause}. {fix}, or log to another file."
        )

    def on_train_begin(self, logs: Logs | None = None) -> None:
        appends = self.append and ranks.is_first() and self.filename.exists()
        self._columns, *self._rows = self._read() if appends else [["epoch"]]
        self._write()  # So that a bad path fails before training.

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
        if len(columns) > known:
            self._write()
        elif ranks.is_first():
            with self._open("a") as file:
                csv.writer(file, delimiter=self.sep).writerow(row)

    def _write(self) -> None:
        if not ranks.is_first():
            return
        text, width = io.StringIO(), len(self._columns)
        rows = (row + [_ABSENT] * (width - len(row)) for row in [self._columns, *self._rows])
        csv.writer(text, delimiter=self.sep).writerows(rows)
        with atomic_write(self.filename) as file:
            buffered = io.BufferedWriter(file)
            buffered.write(text.getvalue().encode(errors="surrogateescape"))
            buffered.detach()
