"""Reads pickles of arrays and plain values, and runs no code from them."""

import pickle
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from kerasish.base.errors import FileError


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


class _DType:
    def __init__(self, code: str | bytes, *flags: Any) -> None:
        self.value = np.dtype(_text(code))

    def __setstate__(self, state: tuple) -> None:
        self.value = self.value.newbyteorder(_text(state[1]))  # type: ignore[arg-type]


class _Array:
    """Stands in for NumPy's constructors, which would let a file forge pointers to objects."""

    def __init__(self, *placeholders: Any) -> None:
        self.value = np.empty(0)

    def __setstate__(self, state: tuple) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        if dtype.value.kind == "O":
            self.value = np.fromiter(map(_plain, data), object).reshape(shape)
        else:
            self.value = np.frombuffer(data, dtype.value).reshape(
                shape, order="F" if is_fortran else "C"
            )


_STAND_INS = {
    ("numpy", "dtype"): _DType,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy._core.multiarray", "_reconstruct"): _Array,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _STAND_INS:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not data")
        return _STAND_INS[module, name]


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {_text(key): _plain(item) for key, item in value.items()}
    return value.value if isinstance(value, _Array) else value


def load_pickle(file: IO[bytes], path: Path) -> Any:
    """An array, or a dict of arrays and plain values. `path` is for the error message."""
    try:
        return _plain(_Unpickler(file, encoding="bytes").load())
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise FileError(
            f"{str(path)!r} cannot be read ({error}). Delete it to download it again."
        ) from error


def load_npz(path: Path, *names: str) -> list[np.ndarray]:
    """The named arrays of an `.npz` file. Those of Python lists are stored as pickles."""
    arrays = []
    with zipfile.ZipFile(path) as archive:
        for name in names:
            with archive.open(f"{name}.npy") as file:
                is_first_version = np.lib.format.read_magic(file) == (1, 0)
                if is_first_version and np.lib.format.read_array_header_1_0(file)[2].hasobject:
                    arrays.append(load_pickle(file, path))
                else:
                    file.seek(0)
                    arrays.append(np.lib.format.read_array(file, allow_pickle=False))
    return arrays
