"""`kerasish predict`."""

import zipfile
from argparse import Namespace
from typing import Any

import numpy as np
from numpy.lib import format as npy

from kerasish.base import nest, paths
from kerasish.base.atomic import atomic_write
from kerasish.base.errors import FileError
from kerasish.cli import tables
from kerasish.cli.opening import open_model
from kerasish.data import frames
from kerasish.layers import columns as known


def _read(path: str) -> np.ndarray:
    """Mapped, so it may be larger than memory, and a header that lies allocates nothing."""
    try:
        with paths.local_copy(path) as local:
            return np.asarray(npy.open_memmap(local, "c"))
    except (ValueError, OverflowError) as error:
        raise FileError(
            f"{paths.shown(path)!r} is not a whole .npy file of numbers or strings ({error}). "
            "Pickles are never read. Write it with np.save(path, np.asarray(values, 'float32'))."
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


def _is_table(path: str) -> bool:
    return paths.shown(path).lower().endswith(tables.SUFFIXES)


def _inputs(model: Any, options: Namespace) -> Any:
    """One table may hold the columns of all inputs. Otherwise each input has a file."""
    graph, files = model._kerasish_graph, options.inputs
    symbols: list[Any] = graph.flat_inputs if graph else [None] * len(files)
    wanted = [known.of(model).get(f"x.{index}") for index in range(len(symbols))]
    wanted = [None if frames.are_positions(names or ()) else names for names in wanted]
    own = [x.name for x in symbols if graph]
    own = sorted(graph.inputs) if graph and isinstance(graph.inputs, dict) else own
    if len(files) == 1 < len(symbols) and _is_table(files[0]):
        wanted = [names or [name] for names, name in zip(wanted, own, strict=True)]
        files = files * len(symbols)
    if len(files) != len(symbols):
        shown = list(map(paths.shown, files))
        raise ValueError(f"Got {shown}, expected one file for each of {[x.name for x in symbols]}.")
    expected = {name for names in wanted for name in names or ()}
    read = {
        path: tables.Table(path, expected or set(own), options)
        for path in set(filter(_is_table, files))
    }
    arrays: list[Any] = []
    for index, (path, symbol, names) in enumerate(zip(files, symbols, wanted, strict=True)):
        if path not in read:
            arrays.append(_read(path))
            continue
        if not names and symbol is not None and symbol.shape[1:] in ((), (1,)):
            names = [own[index]] if read[path].has_column(own[index]) else None
        is_text = symbol is not None and symbol.dtype == "string"
        arrays.append(read[path].strings(names) if is_text else read[path].numbers(names))
    return nest.pack(graph.inputs, arrays) if graph else arrays[0] if len(arrays) == 1 else arrays


def run(options: Namespace) -> None:
    model = open_model(options)
    graph, x = model._kerasish_graph, _inputs(model, options)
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
