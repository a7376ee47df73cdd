"""Keras 3's `.keras`: a zip, or a folder, of a config, metadata, weights and assets."""

import json
import os
import shutil
import struct
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

from kerasish.base import checks, paths
from kerasish.base.atomic import atomic_write, is_path, name_of, sync, write_bytes
from kerasish.base.errors import FileError
from kerasish.base.types import Config
from kerasish.formats import (
    column_names,
    config_text,
    hdf5,
    keras2_weights,
    keras3_weights,
    optimizer_state,
    own_state,
    prefixes,
    safetensors_files,
    shards,
    sources,
    weights,
)
from kerasish.formats.checkpoint import tensorflow
from kerasish.formats.checkpoint.checkpoint import LoadStatus
from kerasish.formats.legacy import files as legacy_files
from kerasish.formats.tensorflow import counterparts
from kerasish.layers import building
from kerasish.layers.preprocessing.discretization import Discretization
from kerasish.layers.preprocessing.lookup import Lookup
from kerasish.version import __version__

CONFIG, METADATA, WEIGHTS = "config.json", "metadata.json", "model.weights.h5"
_CHECKSUM = "kerasish_config_xxh3"
_KERAS_VERSION = "3.0.0"  # Of the format: Keras's tools expect the key.
_CHUNK, _SPARE = 1 << 20, ".kerasish-config-"


def _crc(file: Any) -> int:
    crc, buffer = 0, memoryview(bytearray(_CHUNK))
    file.seek(0)
    while count := file.readinto(buffer):
        crc = zlib.crc32(buffer[:count], crc)
    return crc


def _member(name: str) -> zipfile.ZipInfo:
    info = zipfile.ZipInfo(name, max(time.localtime()[:6], (1980, 1, 1, 0, 0, 0)))
    info.external_attr = 0o644 << 16
    return info


def _write_zip(file: BinaryIO, members: dict[str, bytes], tree: hdf5.Tree) -> None:
    from concurrent.futures import ThreadPoolExecutor  # Loading should not wait for it.

    # HDF5 seeks as it writes, which `zipfile` does not allow. To spare a copy, the weights go
    # straight to their place as the first member, and their header is filled in afterwards.
    info = _member(WEIGHTS)
    info.CRC = info.header_offset = 0
    window = sources.Window(file, len(info.FileHeader(zip64=True)), 0)
    hdf5.write_into(window, tree, weights.to_array)
    with ThreadPoolExecutor(1) as pool:  # The disk takes them in while they are checksummed.
        synced = pool.submit(sync, file.fileno())
        info.CRC, info.file_size, info.compress_size = _crc(window), window.size, window.size
        synced.result()
    with open(file.fileno(), "r+b", closefd=False) as buffered:  # It completes partial writes.
        buffered.seek(0)
        buffered.write(info.FileHeader(zip64=True))
        buffered.seek(window.start + window.size)
        with zipfile.ZipFile(buffered, "w") as out:
            out.filelist.append(info)
            for name, content in members.items():
                out.writestr(_member(name), content)


def write(target: Any, config: str, tree: hdf5.Tree, zipped: bool) -> None:
    checksum = xxhash.xxh3_64_hexdigest(config.encode())
    tree.groups[""][_CHECKSUM] = checksum  # Ties the files of a folder together.
    metadata = {
        "keras_version": _KERAS_VERSION,
        "date_saved": time.strftime("%Y-%m-%d@%H:%M:%S"),
        "kerasish_version": __version__,
        hdf5.VERSION: hdf5.FORMAT_VERSION,
        _CHECKSUM: checksum,
    }
    members = {METADATA: json.dumps(metadata).encode(), CONFIG: config.encode()}
    members = own_state.assets_for_keras(tree) | members
    if zipped:
        with atomic_write(target) as file:
            _write_zip(file, members, tree)
    else:
        _write_folder(target, members, tree, checksum)


def _spare_name(checksum: object) -> str:
    return f"{_SPARE}{checksum}.json"


def _write_member(path: str, content: bytes) -> None:
    paths.make_dirs(paths.split(path)[0])
    write_bytes(path, content)


def _write_folder(folder: Any, members: dict[str, bytes], tree: hdf5.Tree, checksum: str) -> None:
    """The weights file says which model the folder holds, and is replaced in one step.

    Its config is there before it, under a spare name, and stays until the other files are new too.
    """
    if paths.is_file(folder):
        raise NotADirectoryError(f"save: {name_of(folder)!r} is a file, expected a folder.")
    spares = {name for name in paths.list_dir(folder) if name.startswith(_SPARE)}
    _write_member(paths.join(folder, _spare_name(checksum)), members[CONFIG])
    weights.write_tree(paths.join(folder, WEIGHTS), tree)
    for name, content in members.items():
        _write_member(paths.join(folder, name), content)
    for name in spares | {_spare_name(checksum)}:
        paths.remove(paths.join(folder, name))


def is_folder(source: Any) -> bool:
    if not (is_path(source) and paths.is_dir(source)):
        return False
    names = paths.list_dir(source)
    return CONFIG in names or (WEIGHTS in names and any(x.startswith(_SPARE) for x in names))


class _Folder:
    def __init__(self, path: str, name: str) -> None:
        self.root, self.name = Path(os.path.realpath(path)), name
        self.instead: dict[str, str | None] = {}
        if any(self.root.glob(f"{_SPARE}*")) and self.size(WEIGHTS) is not None:
            with hdf5.reading(self._path(WEIGHTS), name) as reader:
                spare = _spare_name(reader.tree.groups[""].get(_CHECKSUM))
            if spare in os.listdir(self.root):  # The last save was cut short.
                self.instead = {CONFIG: spare, METADATA: None}

    def _path(self, member: str) -> Path:
        path = Path(os.path.realpath(self.root / (self.instead.get(member) or member)))
        if self.root not in path.parents:
            raise FileError(
                f"{self.name!r} has a link that leads out of it, at {member!r}. Loading reads no "
                "other file. Put a copy in the link's place, as `cp -rL` does."
            )
        return path

    def names(self, under: str) -> list[str]:
        found = []
        if self.size(under) is None:  # It is no link to elsewhere.
            for folder, folders, files in os.walk(self.root / under):
                inner = (Path(folder, x).relative_to(self.root) for x in folders + files)
                found += [x.as_posix() for x in inner if self.size(x.as_posix()) is not None]
        return found

    def size(self, member: str) -> int | None:
        is_there = self.instead.get(member, member) and (path := self._path(member)).is_file()
        return path.stat().st_size if is_there else None

    def stored_size(self, member: str) -> int:
        return self.size(member) or 0

    def read(self, member: str) -> bytes:
        return self._path(member).read_bytes()

    @contextmanager
    def opened(self, member: str, verify: bool) -> Iterator[Any]:
        yield self._path(member)


class _Zip:
    def __init__(self, stream: BinaryIO, name: str) -> None:
        self.stream, self.name, self.zip = stream, name, zipfile.ZipFile(stream)
        members = {info.filename.replace("\\", "/"): info for info in self.zip.infolist()}
        # Someone may have zipped the folder, not its files.
        configs = [key for key in members if f"/{key}".endswith(f"/{CONFIG}")]
        prefix = min(configs, key=len, default=CONFIG).removesuffix(CONFIG)
        self.members = {key.removeprefix(prefix): info for key, info in members.items()}
        unpacked = sum(info.file_size for info in members.values())
        limit = sources.most_unpacked(stream.seek(0, os.SEEK_END))
        if unpacked > limit:
            raise FileError(
                f"{name!r} would unpack to {unpacked:,} bytes, over the limit of {limit:,} for a "
                "file of its size. If it is sound, unzip it and load the folder."
            )

    def size(self, member: str) -> int | None:
        return self.members[member].file_size if member in self.members else None

    def stored_size(self, member: str) -> int:
        stated = self.members[member].compress_size if member in self.members else 0
        return min(stated, self.stream.seek(0, os.SEEK_END))

    def names(self, under: str) -> list[str]:
        return [key for key in self.members if key.startswith(under) and not key.endswith("/")]

    def _open(self, member: str) -> Any:
        info = self.members[member]
        # `zipfile` unpacks the other methods without a bound.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FileError(
                f"{self.name!r} is damaged, or packed by an unusual method. Unzip it and load the "
                "folder."
            )
        return self.zip.open(info)

    def read(self, member: str) -> bytes:
        with self._open(member) as file:
            return file.read(self.members[member].file_size + 1)

    @contextmanager
    def opened(self, member: str, verify: bool) -> Iterator[Any]:
        """A member as a file that can seek. One that is not compressed is read in place."""
        info = self.members[member]
        with ExitStack() as stack:
            with sources.reporting_damage(self.name), self._open(member) as packed:
                if info.compress_type == zipfile.ZIP_STORED and hasattr(self.stream, "readinto"):
                    self.stream.seek(info.header_offset + 26)
                    skipped = 30 + sum(struct.unpack("<HH", self.stream.read(4)))
                    file: Any = sources.Window(
                        self.stream, info.header_offset + skipped, info.file_size
                    )
                    if verify and _crc(file) != info.CRC:
                        raise ValueError(f"{member} fails its checksum")
                else:
                    file = stack.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(packed, file, _CHUNK)
            yield file


class Archive:
    """An open `.keras`."""

    def __init__(self, files: _Folder | _Zip) -> None:
        self.files, self.name = files, files.name
        if files.size(CONFIG) is None:
            raise FileError(f"{self.name!r} is not a .keras file: {self._what_else()}.")
        self.metadata = self._json(METADATA)[0] if files.size(METADATA) is not None else {}
        with sources.reporting_damage(self.name):
            hdf5.check_version(self.name, self.metadata)
        self.keras_version = str(self.metadata.get("keras_version", ""))
        self.checksum: str | None = None

    def _what_else(self) -> str:
        names = list(getattr(self.files, "members", ()))
        if any(name.endswith("data.pkl") for name in names):
            return "it is a PyTorch checkpoint. Load it with torch"
        if any(name.endswith("saved_model.pb") for name in names):
            return "it is a zipped TensorFlow SavedModel, which kerasish does not read"
        return (
            f"it is a zip archive without {CONFIG}, and holds {names[:5]!r:.200}. If a model is "
            "inside, unzip it. Otherwise it is damaged: use another copy"
        )

    def _read(self, member: str) -> bytes:
        with sources.reporting_damage(self.name):
            return self.files.read(member)

    def _json(self, member: str) -> tuple[Config, bytes]:
        beside = self.files.stored_size(WEIGHTS)
        config_text.check_size(self.files.size(member) or 0, repr(self.name), beside)
        text = self._read(member)
        return config_text.parse(text, repr(self.name), beside), text

    def _check_config(self, expected: str | None) -> None:
        if None not in (expected, self.checksum) and expected != self.checksum:
            raise FileError(
                f"{self.name!r} is damaged: {CONFIG} fails its checksum. Use another copy of the "
                "file. To load an edited config, use model_from_json and load_weights."
            )

    def config(self) -> Config:
        config, text = self._json(CONFIG)
        self.checksum = xxhash.xxh3_64_hexdigest(text)
        self._check_config(self.metadata.get(_CHECKSUM))
        return config

    @contextmanager
    def weights(self) -> Iterator[hdf5.Reader]:
        if self.files.size(WEIGHTS) is None:
            raise FileError(f"{self.name!r} is damaged or incomplete: it has no {WEIGHTS}.")
        # Our arrays have checksums of their own, which are quicker than the zip's.
        verify = hdf5.VERSION not in self.metadata
        with self.files.opened(WEIGHTS, verify) as file, hdf5.reading(file, self.name) as reader:
            self._check_config(reader.tree.groups[""].get(_CHECKSUM))
            reader.tree.groups[""][keras3_weights.WRITER] = self.keras_version
            yield reader

    def _assets(self, prefix: str) -> dict[str, str]:
        """The members in a layer's folder of assets, by their names in it."""
        found = {}
        for name in self._asset_names:
            standard = name.replace("\\", "/").replace(keras3_weights.DEPENDENCIES, "layers")
            if standard.startswith(start := f"assets/{prefix}"):
                found[standard.removeprefix(start)] = name
        return found

    @cached_property
    def _asset_names(self) -> list[str]:
        return self.files.names("assets/")

    def load_into(self, model: Any, reader: hdf5.Reader) -> None:
        tree = reader.tree
        groups = [] if tree.is_ours else keras3_weights.groups_in(model, tree)
        for prefix, layer in groups:
            if isinstance(layer, Discretization) and f"{prefix}vars/0" in tree.arrays:
                _set_boundaries(layer, reader, tree.arrays.pop(f"{prefix}vars/0"))
            if isinstance(layer, Lookup) and (name := self._assets(prefix).get("vocabulary.txt")):
                with sources.reporting_damage(self.name):
                    _set_vocabulary(layer, self._read(name))
        weights.load_from(model, reader, is_new=True)
        for prefix, holder in groups:
            if own_state.has_assets(holder):
                files = {name: self._read(x) for name, x in self._assets(prefix).items()}
                with own_state.blaming(holder, self.name):
                    own_state.load_assets(holder, files)
        if building.has_all_weights(model):
            for optimizer in optimizer_state.unrestored(reader, model):
                optimizer_state.hold_back(optimizer, self.name, "it does not fit the weights")


def _set_boundaries(layer: Discretization, reader: hdf5.Reader, summary: hdf5.Array) -> None:
    """Before Keras 3, a file has the quantiles that `adapt` gathered, and no boundaries."""
    reader.check_size([summary])
    if layer.num_bins and summary.shape[-1]:
        layer.bin_boundaries = counterparts.boundaries(layer, reader.read(summary))


def _set_vocabulary(layer: Any, text: bytes) -> None:
    lines = text.decode().replace("\r\n", "\n").rstrip("\n").split("\n")
    tokens = list(map(layer._token_type, lines))
    if len(tokens) > len(layer._specials):
        # The weights file has the real IDF weights.
        layer.set_vocabulary(tokens, [1.0] * len(tokens) if layer.output_mode == "tf_idf" else None)


@contextmanager
def reading(source: Any, name: str) -> Iterator[Archive]:
    """`source` is a folder's path or URL, or an open zip file."""
    if is_path(source):
        with paths.local_copy(source) as folder:
            yield Archive(_Folder(folder, name))
    else:
        with sources.reporting_damage(name):
            files = _Zip(source, name)
        yield Archive(files)


@contextmanager
def opening(source: Any) -> Iterator[Any]:
    """Yields an `Archive`; or for any other file its stream, and what `hdf5.reading` should get."""
    with ExitStack() as stack:
        is_unzipped = is_folder(source)
        stream = source if is_unzipped else stack.enter_context(sources.opened(source))
        if is_unzipped or sources.kind_of(stream) == "zip":
            yield stack.enter_context(reading(stream, name_of(source)))
        else:  # A URL or a pipe is read only once.
            is_local = is_path(source) and not paths.is_url(source) and paths.is_file(source)
            yield stream, source if is_local else stream


@contextmanager
def weights_in(source: Any) -> Iterator[hdf5.Reader]:
    if shards.is_index(source):
        with shards.reading(source) as reader:
            yield reader
        return
    with opening(source) as found:
        is_archive = isinstance(found, Archive)
        if not is_archive and safetensors_files.is_one(found[0]):
            yield safetensors_files.Reader(found[0], name_of(source))
            return
        with found.weights() if is_archive else hdf5.reading(found[1], name_of(source)) as reader:
            config = found.config if is_archive else partial(legacy_files.our_config, reader)
            column_names.take_from_config(reader.tree, config)
            yield reader


def load_weights(
    model: Any, source: Any, skip_mismatch: bool, by_name: bool, written_by: str | None
) -> LoadStatus | None:
    """From an HDF5 file, the one in a `.keras`, or a checkpoint of TensorFlow's."""
    checks.choice("load_weights", "written_by", written_by, (None, "theano", "tensorflow"))
    file = prefixes.file_of(source)
    if file and file.endswith(prefixes.THEIRS):
        fix = "A checkpoint is matched by the model's structure. Use skip_mismatch."
        if by_name:
            raise checks.refuse("load_weights", "by_name", by_name, "False", fix)
        prefix = file.removesuffix(prefixes.THEIRS)
        tensorflow.Load(model, tensorflow.read(prefix)[0], name_of(source), skip_mismatch).start()
        return LoadStatus()
    with weights_in(file or source) as reader:
        if (root := keras2_weights.root_of(reader.tree)) is not None:
            keras2_weights.settle_backend(reader.tree, root, reader.path, written_by)
        weights.load_from(model, reader, skip_mismatch, by_name)
    is_plain = not is_path(source) or name_of(source).lower().endswith(
        (".h5", ".hdf5", ".keras", ".json", safetensors_files.SUFFIX)
    )
    return None if is_plain else LoadStatus()
