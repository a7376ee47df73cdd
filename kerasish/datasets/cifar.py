"""What CIFAR-10 and CIFAR-100 share: an archive of pickled batches."""

import tarfile
from pathlib import Path
from typing import Any

import numpy as np

from kerasish.base.settings import image_data_format
from kerasish.datasets import sources
from kerasish.datasets.pickles import load_pickle
from kerasish.datasets.splits import Pair

Batch = dict[str, Any]


def _from_archive(path: Path, folder: str, names: list[str]) -> list[Batch]:
    wanted, batches = [f"{folder}/{name}" for name in names], {}
    with tarfile.open(path) as archive:
        for member in archive:  # In the archive's order, since gzip cannot go back.
            if member.name in wanted and (file := archive.extractfile(member)):
                batches[member.name] = load_pickle(file, path)
    return [batches[name] for name in wanted]


def _from_file(path: Path) -> Batch:
    with open(path, "rb") as file:
        return load_pickle(file, path)


def read_batches(archive: str, folder: str, names: list[str]) -> list[Batch]:
    """The files `names` in the published `archive`, whose one folder is `folder`.

    Versions of Keras have kept the archive, and what they unpacked, under several names.
    """
    cache, newest = sources.cache(), f"{folder}-target_archive"
    for name in newest, f"{folder}_archive", f"{folder}.tar.gz", archive:
        if sources.is_intact(archive, cache / name):
            return _from_archive(cache / name, folder, names)
    for parent in f"{folder}-target", folder, "":
        paths = [cache / parent / folder / name for name in names]
        if all(path.is_file() for path in paths):
            return [_from_file(path) for path in paths]
    return _from_archive(sources.fetch(archive, newest), folder, names)


def images_and_labels(batches: list[Batch], label_key: str, label_dtype: str) -> Pair:
    x = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
    y = np.concatenate([batch[label_key] for batch in batches]).astype(label_dtype)
    if image_data_format() == "channels_last":
        x = np.ascontiguousarray(x.transpose(0, 2, 3, 1))
    return x, y[:, None]
