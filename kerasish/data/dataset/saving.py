"""`Dataset.save` and `load`: a zip with, for each element, a line of JSON and its arrays' bytes."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kerasish.base import checks, paths, text
from kerasish.base.atomic import atomic_write
from kerasish.base.errors import FileError
from kerasish.base.types import Nest, PathLike
from kerasish.data.dataset import elements

_NAME = "elements.zip"
_KINDS = {"tuple": tuple, "list": list}


def _described(x: Any, arrays: list[bytes]) -> list:
    if isinstance(x, dict):
        return ["dict", [[key, _described(item, arrays)] for key, item in x.items()]]
    if isinstance(x, tuple | list):
        return ["list" if type(x) is list else "tuple", [_described(item, arrays) for item in x]]
    if isinstance(x, str | bytes):
        return ["str" if isinstance(x, str) else "bytes", elements.to_text(x)]
    if text.is_text(x):
        return ["strings", x.shape, [_described(item, arrays) for item in x.flat]]
    if not isinstance(x, np.ndarray | np.generic) or x.dtype.hasobject:
        raise TypeError(f"Dataset.save: got a {type(x).__name__}, expected arrays and strings.")
    arrays.append(x.tobytes())
    return ["array", x.shape, x.dtype.str]


def _made(entry: list, arrays: io.BytesIO) -> Any:
    match entry:
        case ["dict", items]:
            return {key: _made(item, arrays) for key, item in items}
        case ["str" | "bytes" as kind, str(value)]:
            return value if kind == "str" else elements.as_numpy(value)
        case ["strings", shape, items]:
            return np.array([_made(item, arrays) for item in items], object).reshape(shape)
        case ["array", shape, dtype]:
            size = math.prod(shape) * np.dtype(dtype).itemsize
            return np.frombuffer(arrays.read(size), dtype).reshape(shape)
    return _KINDS[entry[0]](_made(item, arrays) for item in entry[1])


def save(items: Iterable[Nest], folder: PathLike, compression: str | None) -> None:
    """An earlier save is replaced whole or not at all."""
    compression = checks.choice("Dataset.save", "compression", compression, (None, "none", "gzip"))
    method = zipfile.ZIP_DEFLATED if compression == "gzip" else zipfile.ZIP_STORED
    paths.make_dirs(folder)
    with atomic_write(paths.join(folder, _NAME)) as file, zipfile.ZipFile(file, "w", method) as out:
        for index, item in enumerate(items):
            arrays: list[bytes] = []
            header = json.dumps(_described(item, arrays)).encode()
            out.writestr(str(index), b"".join([header, b"\n", *arrays]))


@contextmanager
def _opened(folder: PathLike) -> Iterator[zipfile.ZipFile]:
    if not paths.exists(path := paths.join(folder, _NAME)):
        raise FileNotFoundError(
            f"Dataset.load: {paths.shown(folder)!r} has no {_NAME}. Expected a folder that "
            "kerasish's Dataset.save wrote. TensorFlow's are not read."
        )
    try:
        with paths.open_read(path) as file, zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, ValueError, TypeError, LookupError) as error:
        raise FileError(f"Dataset.load: {paths.shown(path)!r} is damaged: {error}") from error


def count(folder: PathLike) -> int:
    with _opened(folder) as archive:
        return len(archive.infolist())


def load(folder: PathLike) -> Iterator[Nest]:
    with _opened(folder) as archive:
        for member in archive.infolist():
            content = io.BytesIO(archive.read(member))
            yield _made(json.loads(content.readline()), content)
