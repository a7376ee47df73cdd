"""HDF5 as a neutral tree of arrays and attributes: written atomically, read with suspicion."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import h5py
import numpy as np
import xxhash

from kerasish.base import paths
from kerasish.base.atomic import atomic_write, is_path, name_of
from kerasish.base.errors import FileError
from kerasish.base.types import PathLike
from kerasish.formats import sources

FORMAT_VERSION = 1
VERSION, CHECKSUM = "kerasish_format", "kerasish_xxh3"
_BFLOAT16 = np.dtype("V2")  # HDF5 has no such type, so Keras writes opaque pairs of bytes.
MOST_DEPTH = 256  # Of groups. HDF5 walks them by recursion, in C.


@dataclass(eq=False)
class Array:
    """An array in a file. `values` is None until it has been read and verified."""

    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    attributes: dict[str, Any] = field(default_factory=dict)
    values: Any = None


@dataclass
class Tree:
    """Groups' attributes and arrays, both by their paths. The root's path is empty."""

    groups: dict[str, dict[str, Any]] = field(default_factory=lambda: {"": {}})
    arrays: dict[str, Array] = field(default_factory=dict)
    is_marked: bool = True  # Whether it is written as ours, which is then matched by its paths.

    def add(self, key: str, values: Any, **attributes: Any) -> None:
        """`values` may be anything with `__array__`. It is converted only when written."""
        self.arrays[key] = Array(key, values.shape, np.dtype("float32"), attributes, values)

    @property
    def is_ours(self) -> bool:
        return VERSION in self.groups[""]


def checksum(values: np.ndarray) -> str:
    return xxhash.xxh3_64_hexdigest(values.reshape(-1).view("uint8").data)


def _is_too_deep(key: str | bytes) -> bool:
    return os.fsencode(key).count(b"/") >= MOST_DEPTH


class _Sink:
    """A file whose failed writes are only noted, since HDF5 cannot close a file after one."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.error: BaseException | None = None
        self.seek, self.tell, self.read = file.seek, file.tell, file.read
        self.readinto, self.flush = file.readinto, file.flush  # type: ignore[attr-defined]

    def write(self, data: Any) -> None:
        try:
            rest = memoryview(data).cast("B")
            while rest and self.error is None:
                rest = rest[self.file.write(rest) :]
        except BaseException as error:
            self.error = error

    def truncate(self, size: int) -> None:
        try:
            self.file.truncate(size)
        except OSError as error:
            self.error = self.error or error


def _set_attributes(item: Any, attributes: dict[str, Any]) -> None:
    # Text of fixed length lives in the object's header, which HDF5 checksums. Other text does not.
    for name, value in attributes.items():
        if isinstance(value, str):
            value = np.bytes_(value.encode())
        elif isinstance(value, list):
            value = np.array([text.encode() for text in value], "S")
        item.attrs[name] = value


def write(target: PathLike | BinaryIO, tree: Tree, to_array: Any = np.asarray) -> None:
    with atomic_write(target) as file:
        write_into(file, tree, to_array)


def write_into(file: Any, tree: Tree, to_array: Any = np.asarray) -> None:
    """`file` must be empty, and able to seek and be read."""
    if deep := next(filter(_is_too_deep, [*tree.groups, *tree.arrays]), None):
        raise ValueError(
            f"Cannot save {deep!r:.100}: it is over the limit of {MOST_DEPTH} levels of nesting. "
            "Make the model flatter."
        )
    sink = _Sink(file)
    try:
        # From version 1.8 on, HDF5 checksums its own structures.
        with h5py.File(sink, "w", libver=("v108", "v108")) as out:
            out.attrs.update({VERSION: FORMAT_VERSION} if tree.is_marked else {})
            for key, attributes in tree.groups.items():
                _set_attributes(out.require_group(key) if key else out, attributes)
            for array in tree.arrays.values():
                if sink.error is None:
                    values = np.asarray(to_array(array.values), order="C")
                    stored = out.create_dataset(array.key, data=values, track_times=False)
                    _set_attributes(stored, array.attributes | {CHECKSUM: checksum(values)})
    finally:
        if sink.error is not None:
            raise sink.error


def _decoded(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return [_decoded(item) for item in value.tolist()]
    return value.item() if isinstance(value, np.generic) else value


def _widened(stored: h5py.Dataset, into: np.ndarray | None) -> np.ndarray:
    """A bfloat16 is the upper half of a float32."""
    values = np.empty(stored.shape, "float32") if into is None else into
    halves = np.frombuffer(stored[...].tobytes(), "<u2").reshape(stored.shape)
    np.left_shift(halves, 16, values.view("uint32"), dtype="uint32")
    return values


def standard_key(key: str) -> str:
    """A path as Keras 3 spells it. Some versions before it differ, most of all on Windows."""
    key = key.replace("_layer_checkpoint_dependencies", "layers")
    return key.replace("\\", "/") if "/vars" in key else key


def check_version(name: str, attributes: dict[str, Any]) -> None:
    if (version := attributes.get(VERSION, 0)) > FORMAT_VERSION:
        raise FileError(
            f"{name!r} has format version {version}, newer than the {FORMAT_VERSION} that this "
            "kerasish reads. Upgrade kerasish."
        )


class Reader:
    """`tree` has every name, shape and attribute. An array's values are read only on request."""

    def __init__(self, file: h5py.File, path: str, size: int) -> None:
        self.file, self.path, self.size = file, path, size
        self.tree = Tree({"": self._attributes(file)})
        check_version(path, self.tree.groups[""])
        keys: list[str] = []
        if file.visit_links(lambda key: keys.append(key) or _is_too_deep(key) or None):  # type: ignore[func-returns-value]
            raise FileError(
                f"{path!r} is over the limit of {MOST_DEPTH} levels of nesting in its groups. No "
                "real model needs that many: use another copy of the file."
            )
        for key in keys:
            self._index(key)
        if not self.tree.is_ours:
            self.tree.groups = {standard_key(k): v for k, v in self.tree.groups.items()}
            self.tree.arrays = {standard_key(k): v for k, v in self.tree.arrays.items()}

    @staticmethod
    def _attributes(item: Any) -> dict[str, Any]:
        return {name: _decoded(value) for name, value in item.attrs.items()}

    def _index(self, key: str) -> None:
        item = (
            self.file[key] if isinstance(self.file.get(key, getlink=True), h5py.HardLink) else None
        )
        if item is None or (isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)):
            raise FileError(
                f"{self.path!r} has a link or external storage at {key!r}. Loading reads no other "
                "file, so it was refused."
            )
        if isinstance(item, h5py.Group):
            self.tree.groups[key] = self._attributes(item)
        elif isinstance(item, h5py.Dataset):
            dtype = np.dtype("float32") if item.dtype == _BFLOAT16 else item.dtype
            self.tree.arrays[key] = Array(key, item.shape or (), dtype, self._attributes(item))

    def read(self, array: Array, into: np.ndarray | None = None) -> np.ndarray:
        """`into` has the array's shape and dtype. It is overwritten before it is verified."""
        stored = self.file[array.key]
        try:
            if stored.dtype == _BFLOAT16:
                values = _widened(stored, into)
            elif into is None:
                values = np.asarray(stored[()])
            else:
                stored.read_direct(values := into)
        except OSError:
            self._refuse_unknown_compression(stored)
            raise
        if self.tree.is_ours and array.attributes.get(CHECKSUM) != checksum(values):
            raise sources.DamageError(
                f"{self.path!r} is damaged: the array {array.key!r} fails its checksum. "
                "No weight was changed. Use another copy of the file."
            )
        return values

    def _refuse_unknown_compression(self, stored: h5py.Dataset) -> None:
        settings = stored.id.get_create_plist()
        for code, *_ in map(settings.get_filter, range(settings.get_nfilters())):
            if not h5py.h5z.filter_avail(code):
                raise FileError(
                    f"{self.path!r} is compressed with HDF5's filter {code}, which h5py lacks. "
                    "Install hdf5plugin, and import it before loading. No weight was changed."
                )

    def check_size(self, arrays: list[Array]) -> None:
        """For arrays that are about to be read with no model's shapes to hold them to."""
        size = sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)
        limit = sources.most_unpacked(self.size)
        if size > limit:
            raise FileError(
                f"{self.path!r} declares {size:,} bytes of arrays, over the limit of {limit:,} for "
                "a file of its size. If it is sound, build the model before loading."
            )


def _open(source: Any, stream: BinaryIO) -> h5py.File:
    # HDF5 reads a path faster by itself. It takes no lock, which NFS may refuse, unless this
    # process has the file open with one: it then insists on sharing that, unsaved edits and all.
    if is_path(source) and not paths.is_url(source) and paths.is_file(source):
        for locking in (False, None):
            with suppress(OSError):
                return h5py.File(paths.resolve(source), "r", locking=locking)
    return h5py.File(stream)


@contextmanager
def _reading(source: Any, stream: BinaryIO, name: str) -> Iterator[Reader]:
    size, has_writer = stream.seek(0, os.SEEK_END), sources.has_writer(stream)
    with sources.reporting_damage(name), _open(source, stream) as file:
        reader = Reader(file, name, size)
        # Without checksums, an array that is not written yet would be read as zeros.
        if has_writer and not reader.tree.is_ours and file.mode == "r":
            raise FileError(f"{name!r} cannot be loaded now: {sources.BEING_WRITTEN}.")
        yield reader


@contextmanager
def reading(source: Any, name: str | None = None) -> Iterator[Reader]:
    """Takes a path, a URL or a file object. HDF5's errors inside the block become `FileError`s."""
    name = name or name_of(source)
    with sources.opened(source) as stream:
        if sources.kind_of(stream) != "hdf5":
            raise FileError(f"{name!r} is not an HDF5 file: {sources.what_it_is(stream)}.")
        try:
            with _reading(source, stream, name) as reader:
                yield reader
        except sources.DamageError as error:
            if sources.has_writer(stream) or "already open for write" in str(error):
                raise FileError(
                    f"{name!r} cannot be loaded now: {sources.BEING_WRITTEN}. If its writer was "
                    "killed, use another copy. No weight was changed."
                ) from error.__cause__
            raise
