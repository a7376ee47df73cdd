"""The arrays of a checkpoint: an index, which is a LevelDB table, and shards of raw bytes."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from kerasish.base import crc32c, paths
from kerasish.base.errors import FileError
from kerasish.formats import sources
from kerasish.formats.tensorflow import protos

_MAGIC, _FOOTER, _MOST_SHARDS = bytes.fromhex("57fb808b247547db"), 48, 100_000


def inside(folder: str, *names: str) -> str:
    """The path of a file that the user did not name, and that must therefore be in the folder."""
    path = paths.join(folder, *names)
    if paths.is_url(path):
        is_inside = not any(name.startswith("/") or ".." in name.split("/") for name in names)
    else:
        is_inside = Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
    if not is_inside:
        raise FileError(
            f"{paths.shown(folder)!r} refers to {'/'.join(names)!r}, which leads out of it. "
            "Loading reads no other file. If it is a link, put a copy in its place."
        )
    if not paths.is_file(path):
        raise FileError(f"{paths.shown(path)!r} is missing. Copy the whole folder.")
    return path


def refuse_stand_in(head: bytes, path: str) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise FileError(f"{paths.shown(path)!r} is a Git LFS pointer. Run `git lfs pull`.")


class _Cursor:
    def __init__(self, data: Any, at: int = 0) -> None:
        self.data, self.at = data, at

    def take(self, count: int) -> bytes:
        if not 0 <= self.at <= len(self.data) - count:
            raise ValueError("a record ends early")
        self.at += count
        return bytes(self.data[self.at - count : self.at])

    def fixed(self, count: int) -> int:
        return int.from_bytes(self.take(count), "little")

    def varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            number |= ((byte := self.fixed(1)) & 127) << shift
            if byte < 128:
                return number
        raise ValueError("a number is too long")


def _unsnappy(data: bytes, budget: protos.Budget) -> bytes:
    """Early versions compressed the index."""
    cursor, out = _Cursor(data), bytearray()
    budget.spend(size := cursor.varint())
    while len(out) < size:
        length, kind = divmod(cursor.fixed(1), 4)
        if kind == 0:
            out += cursor.take(1 + (length if length < 60 else cursor.fixed(length - 59)))
            continue
        back = cursor.fixed(1) | length >> 3 << 8 if kind == 1 else cursor.fixed(2 * kind - 2)
        for _ in range(4 + length % 8 if kind == 1 else length + 1):
            out.append(out[-back])
    return bytes(out)


def _records(table: bytes, handle: _Cursor, budget: protos.Budget) -> Iterator[tuple[bytes, bytes]]:
    """Of one block. Each key starts with a part of the one before it."""
    cursor = _Cursor(table, handle.varint())
    block = cursor.take(handle.varint() + 1)
    budget.spend(len(block))
    if cursor.fixed(4) != crc32c.masked(block):
        raise ValueError("its index fails its checksum")
    block = _unsnappy(block[:-1], budget) if block[-1] else block[:-1]
    end, cursor, key = (
        len(block) - 4 - 4 * int.from_bytes(block[-4:], "little"),
        _Cursor(block),
        b"",
    )
    while cursor.at < end:
        shared, fresh, size = cursor.varint(), cursor.varint(), cursor.varint()
        budget.spend(shared + 256)
        key = key[:shared] + cursor.take(fresh)
        yield key, cursor.take(size)


def _table(data: bytes, budget: protos.Budget) -> dict[bytes, bytes]:
    if not data.endswith(_MAGIC):
        raise ValueError("its index has no signature")
    footer = _Cursor(data, len(data) - _FOOTER)
    footer.varint(), footer.varint()  # Where its filters are.
    blocks = (_Cursor(handle) for _, handle in _records(data, footer, budget))
    return {key: value for block in blocks for key, value in _records(data, block, budget)}


def _sortable(number: int) -> bytes:
    """In as few bytes as will do, with as many ones in front."""
    size = (max(number, ~number).bit_length() + 7) // 7
    ones = ((1 << size) - 1) << 7 * size
    return (number % (1 << 8 * size) ^ ones).to_bytes(size)


def _strings(data: Any, count: int) -> tuple[np.ndarray, int]:
    """Their lengths come first. The checksum takes those as words."""
    cursor = _Cursor(data)
    lengths = [cursor.varint() for _ in range(count)]
    checksum = crc32c.masked(np.array(lengths, "<u4").tobytes(), bytes(data[cursor.at :]))
    cursor.take(4)
    return np.array([cursor.take(length) for length in lengths], object), checksum


class _Shards:
    def __init__(self, prefix: str, stack: ExitStack) -> None:
        self.folder, self.name = paths.split(prefix)
        self.stack, self.files = stack, dict[str, Any]()
        index = paths.read_bytes(path := inside(self.folder, f"{self.name}.index"))
        refuse_stand_in(index[:64], path)
        self.budget = protos.Budget(paths.shown(prefix), sources.most_unpacked(len(index)))
        self.table = _table(index, self.budget)
        header = protos.parse("BundleHeader", self.table.pop(b""))
        if header.endianness or not 0 <= header.num_shards <= _MOST_SHARDS:
            raise ValueError("it is big-endian, or its header is wrong")
        self.count = header.num_shards

    def _file(self, number: int) -> tuple[Any, int]:
        name = f"{self.name}.data-{number:05}-of-{self.count:05}"
        if name not in self.files:
            file = self.stack.enter_context(paths.open_read(path := inside(self.folder, name)))
            refuse_stand_in(file.read(64), path)
            self.files[name] = file, file.seek(0, os.SEEK_END)
            self.budget.limit += 2 * self.files[name][1]
        return self.files[name]

    def _whole(self, key: bytes, entry: Any) -> np.ndarray:
        shape, dtype = protos.shape_of(entry.shape), protos.dtype_of(entry.dtype)
        count, (file, size) = protos.count_of(shape), self._file(entry.shard_id)
        if not (entry.offset >= 0 and count <= entry.size <= size - entry.offset):
            raise ValueError(f"{key!r:.200} is not within its shard")
        self.budget.spend(entry.size)
        file.seek(entry.offset)
        data = np.empty(entry.size, "uint8")
        sources.Window(file, entry.offset, entry.size).readinto(data)
        if dtype == "string":
            values, checksum = _strings(data.data, count)
        else:
            values, checksum = protos.from_bytes(data, dtype), crc32c.masked(data)
        if checksum != entry.crc32c:
            raise ValueError(f"{key!r:.200} fails its checksum")
        return values.reshape(shape)

    def array(self, key: bytes, entry: Any) -> np.ndarray:
        if not entry.slices:
            return self._whole(key, entry)
        shape: Any = protos.shape_of(entry.shape)
        parts = []
        for part in entry.slices:  # A partitioned variable's.
            spans = [(x.start, x.length if x.HasField("length") else -1) for x in part.extent]
            name = b"\0%b\0\1\1%c" % (key, len(spans))
            name += b"".join(_sortable(number) for span in spans for number in span)
            where = tuple(slice(start, None if n < 0 else start + n) for start, n in spans)
            parts.append((where, self._whole(key, protos.parse("BundleEntry", self.table[name]))))
        if sum(values.size for _, values in parts) != protos.count_of(shape):
            raise ValueError(f"the parts of {key!r:.200} do not add up")
        whole = np.zeros(shape, parts[0][1].dtype)
        for where, values in parts:
            whole[where] = values
        return whole


def read(prefix: str) -> dict[str, np.ndarray]:
    """Every array by its key, verified. What is no array, such as an iterator, is left out."""
    with sources.reporting_damage(paths.shown(prefix)), ExitStack() as stack:
        shards = _Shards(prefix, stack)
        entries = {k: protos.parse("BundleEntry", v) for k, v in shards.table.items() if k[0]}
        return {
            protos.text_of(key): shards.array(key, entry)
            for key, entry in entries.items()
            if protos.has_arrays(entry.dtype)
        }
