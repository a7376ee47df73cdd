"""`kerasish predict`."""

import zipfile
from argparse import Namespace

import numpy as np
from numpy.lib import format as npy

from kerasish.base import nest
from kerasish.base.atomic import atomic_write
from kerasish.base.errors import FileError
from kerasish.cli.opening import open_model


def _read(path: str) -> np.ndarray:
    """Mapped, so it may be larger than memory, and a header that lies allocates nothing."""
    try:
        return np.asarray(npy.open_memmap(path, "c"))
    except (ValueError, OverflowError) as error:
        raise FileError(
            f"{path!r} is not a whole .npy file of numbers or strings ({error}). Pickles are "
            "never read. Write it with np.save(path, np.asarray(values, 'float32'))."
        ) from error


def _write(path: str, arrays: dict[str, np.ndarray]) -> None:
    with atomic_write(path) as raw, open(raw.fileno(), "wb", closefd=False) as file:
        if path.lower().endswith(".npy"):
            [array] = arrays.values()
            return npy.write_array(file, array, allow_pickle=False)
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, array, allow_pickle=False)


def _storable(array: np.ndarray) -> np.ndarray:
    """Strings of any length would need a pickle."""
    return np.array(array.tolist(), "U") if array.dtype.kind in "OT" else array


def run(options: Namespace) -> None:
    arrays = [_read(path) for path in options.inputs]
    model = open_model(options)
    graph = model._kerasish_graph
    x = arrays[0] if len(arrays) == 1 else arrays
    if graph is not None:
        if len(arrays) != len(graph.flat_inputs):
            wanted = [symbol.name for symbol in graph.flat_inputs]
            raise ValueError(f"Got {options.inputs}, expected one file for each of {wanted}.")
        x = nest.pack(graph.inputs, arrays)
    result = model.predict(x, options.batch_size, verbose=0)
    outputs = nest.flatten(result)
    if graph is None or isinstance(result, dict):
        names = ["/".join(map(str, path)) or "output" for path in nest.paths(result)]
    else:
        names = graph.output_names
    if len(outputs) > 1 and options.output.lower().endswith(".npy"):
        raise ValueError(
            f"The model has {len(outputs)} outputs, {names}, and a .npy file holds one. "
            "Name an output that ends in .npz."
        )
    _write(options.output, dict(zip(names, map(_storable, outputs), strict=True)))
