"""CSVLogger."""

import csv
import io
from pathlib import Path
from typing import Any

import numpy as np

from kerasish.base import checks
from kerasish.base.atomic import atomic_write
from kerasish.base.types import Logs, PathLike
from kerasish.callbacks.callback import Callback

_ABSENT = "NA"


def _cell(value: Any) -> str:
    if isinstance(value, str):  # A spreadsheet would take some text for a formula.
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return str(np.asarray(value).tolist())


class CSVLogger(Callback):
    """Writes a row of logs for each epoch. A key that first appears later gets a column too.

    Args:
        append: Keep the rows that the file already has. Columns are matched by name.
    """

    def __init__(self, filename: PathLike, separator: str = ",", append: bool = False) -> None:
        if len(separator) != 1:
            raise checks.refuse(self, "separator", separator, "one character")
        self.filename, self.sep, self.append = Path(filename), separator, append
        self._columns, self._rows = ["epoch"], list[dict[str, str]]()

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._columns, self._rows = ["epoch"], []
        if self.append and self.filename.exists():
            with open(self.filename, newline="", encoding="utf-8-sig") as file:
                reader = csv.DictReader(file, delimiter=self.sep, restval=_ABSENT)
                self._rows, self._columns = list(reader), list(reader.fieldnames or ["epoch"])
            if "epoch" not in self._columns or any(None in row for row in self._rows):
                raise ValueError(
                    f"CSVLogger: {str(self.filename)!r} is not a log with separator={self.sep!r} "
                    "and an 'epoch' column, so nothing can be appended to it."
                )
        self._write()  # So that a bad path fails before training.

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        row = {_cell(name): _cell(value) for name, value in sorted((logs or {}).items())}
        self._rows.append(row | {"epoch": str(epoch)})
        new_columns = [name for name in row if name not in self._columns]
        self._columns += new_columns
        if new_columns:
            self._write()
        else:
            with open(self.filename, "a", newline="", encoding="utf-8") as file:
                self._writer(file).writerow(self._rows[-1])

    def _writer(self, file: Any) -> csv.DictWriter:
        return csv.DictWriter(file, self._columns, restval=_ABSENT, delimiter=self.sep)

    def _write(self) -> None:
        text = io.StringIO()
        writer = self._writer(text)
        writer.writeheader()
        writer.writerows(self._rows)
        with atomic_write(self.filename) as file:
            buffered = io.BufferedWriter(file)
            buffered.write(text.getvalue().encode())
            buffered.detach()
