"""`kerasish summary`."""

import json
import math
from argparse import Namespace
from contextlib import suppress
from typing import Any, BinaryIO

from kerasish.base import paths
from kerasish.base.atomic import is_stream
from kerasish.base.errors import FileError
from kerasish.cli.opening import is_json, open_model
from kerasish.formats import archive, hdf5, keras2_weights, prefixes, sources
from kerasish.models import table


def _writer(notes: dict[str, Any]) -> str:
    """From a file's attributes, its metadata, or the top of its JSON."""
    if hdf5.VERSION in notes:  # Its `keras_version` is only that of the layout.
        return f"kerasish {notes.get('kerasish_version', '')}".strip()
    if "keras_version" not in notes:
        return "the file does not say"
    backend = f" on {notes['backend']}" if "backend" in notes else ""
    date = f", {notes['date_saved']}".replace("@", " ") if "date_saved" in notes else ""
    return f"Keras {notes['keras_version']}{backend}{date}"


def _printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)


def _print_heading(kind: str, notes: dict[str, Any]) -> None:
    print(f"Format:     {kind}\nWritten by: {_printable(_writer(notes))}\n", flush=True)


def _print_arrays(reader: hdf5.Reader) -> None:
    arrays = list(reader.tree.arrays.values())
    sizes = [math.prod(array.shape) for array in arrays]
    rows = [("Array", "Shape", "Dtype", "Values")] + [
        (_printable(array.key), str(array.shape), str(array.dtype), f"{size:,}")
        for array, size in zip(arrays, sizes, strict=True)
    ]
    widths = table.column_widths(rows, None, None)
    for row in rows:
        print(*table.row_lines(row, widths, numeric=[3]), sep="\n")
    print(f"\n{len(arrays):,} arrays, {sum(sizes):,} values")


def _describe_hdf5(stream: BinaryIO, path: str) -> bool:
    with hdf5.reading(stream, path) as reader:
        groups, root = reader.tree.groups, keras2_weights.root_of(reader.tree)
        notes = groups[""] | groups.get("model_weights", {})
        if any(key.startswith("model_config") for key in (*notes, *reader.tree.arrays)):
            _print_heading("a whole model in HDF5", notes)
            return True
        if root is None and not any(key.rpartition("/")[2] == "vars" for key in groups):
            raise FileError(f"{path!r} is HDF5, but holds no model or weights of Keras's.")
    _print_heading(f"weights in Keras {3 if root is None else 2}'s layout", notes)
    _print_arrays(reader)
    return False


def _describe_archive(source: Any, path: str) -> bool:
    with archive.reading(source, path) as files:
        _print_heading("a whole model in a .keras archive", files.metadata)
    return True


def _describe(path: str) -> bool:
    """Prints what the file is, and says whether it holds a model."""
    if prefixes.saved_model_folder(path):
        print("Format:     a SavedModel of TensorFlow's\n", flush=True)
        return True
    if is_json(path):
        with suppress(ValueError, TypeError, RecursionError):  # Opening it will say what is wrong.
            _print_heading("an architecture in JSON", json.loads(paths.read_bytes(path)))
        return True
    name = paths.shown(path)
    if archive.is_folder(path):
        return _describe_archive(path, name)
    with sources.opened(path) as stream:
        if (kind := sources.kind_of(stream)) is None:
            raise FileError(
                f"{name!r} is not a model or its weights: {sources.what_it_is(stream)}."
            )
        return (_describe_archive if kind == "zip" else _describe_hdf5)(stream, name)


def run(options: Namespace) -> None:
    if is_stream(options.model):  # It can be read only once.
        open_model(options).summary()
    elif _describe(options.model) or options.weights is not None:
        open_model(options, needs_weights=False).summary()
