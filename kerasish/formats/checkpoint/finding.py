"""Finds checkpoints, ours and TensorFlow's, and looks into the latter."""

import re

import numpy as np

from kerasish.base import naming, paths
from kerasish.base.errors import FileError
from kerasish.base.types import PathLike
from kerasish.formats import prefixes
from kerasish.formats.tensorflow import bundle


def numbered(prefix: PathLike) -> dict[int, str]:
    """The files "<prefix>-<number>.h5" and TensorFlow's prefixes "<prefix>-<number>", in order."""
    folder, name = paths.split(prefix)
    pattern = re.compile(rf"({re.escape(name)}-([0-9]+)(?:\.h5$|(?=\.index$)))")
    found = filter(None, map(pattern.match, paths.list_dir(folder)))
    return dict(sorted((int(match[2]), paths.join(folder, match[1])) for match in found))


def last_number(prefix: PathLike) -> int:
    return max(numbered(prefix), default=0)


def latest_checkpoint(checkpoint_dir: PathLike) -> str | None:
    """What `Checkpoint.save`, or `save_weights` to a prefix, last wrote to a folder; else None.

    It may have been TensorFlow's.
    """
    noted = prefixes.noted(checkpoint_dir)
    noted = noted if noted and prefixes.file_of(noted) else None
    names = (re.fullmatch(r"(.*)-[0-9]+\.h5", name) for name in paths.list_dir(checkpoint_dir))
    series = [numbered(paths.join(checkpoint_dir, x)) for x in {name[1] for name in names if name}]
    found = {saves[max(saves)] for saves in series}
    if noted and not any(noted.removesuffix(".h5") in saves.values() for saves in series):
        found.add(noted)
    if len(found) > 1:
        raise ValueError(
            f"latest_checkpoint: {paths.shown(checkpoint_dir)!r} has several series, which end in "
            f"{sorted(map(paths.shown, found))}. Name the one that you mean."
        )
    return next(iter(found), None)


def _arrays(path: PathLike) -> dict[str, np.ndarray]:
    index = prefixes.file_of(path) or prefixes.file_of(latest_checkpoint(path)) or ""
    if not index.endswith(prefixes.THEIRS):
        raise FileError(
            f"{paths.shown(path)!r} is no checkpoint of TensorFlow's. To look into a file of "
            "ours, use h5py or kerasish.saving.KerasFileEditor."
        )
    return bundle.read(index.removesuffix(prefixes.THEIRS))


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    """The key and the shape of each array in a checkpoint of TensorFlow's."""
    return sorted((key, list(array.shape)) for key, array in _arrays(ckpt_dir_or_file).items())


def load_variable(ckpt_dir_or_file: PathLike, name: str) -> np.ndarray:
    """One array of a checkpoint of TensorFlow's, by its key."""
    arrays, name = _arrays(ckpt_dir_or_file), name.removesuffix(":0")
    if name not in arrays:
        shown = paths.shown(ckpt_dir_or_file)
        raise KeyError(f"{shown!r} has no {name!r}. {naming.suggest(name, arrays)}")
    return arrays[name][()]
