"""Tells one run's data from another's, by facts that come out the same in every process.

No code of the user's is run for them, so a source that makes its batches is known by what it holds.
"""

import itertools
import os
import time
from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import PurePath
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import xxhash

from kerasish.base import nest, text
from kerasish.base.closures import closed_over
from kerasish.base.configurable import Configurable
from kerasish.data import frames
from kerasish.data.adapters import ArrayAdapter, DataAdapter, DatasetAdapter, digest_of
from kerasish.data.arrays import Arrays
from kerasish.data.dataset.stage import Stage
from kerasish.data.stored import Stored
from kerasish.training import run_identity
from kerasish.training.own_state import kinds, parts
from kerasish.training.own_state.reach import Reach
from kerasish.training.run_identity import ANY_ORDER, Parts

# More than this on disk is read whole only if the run will read a tenth of it anyway.
WHOLE_BYTES = 1 << 30
_BLOCK_BYTES, _BLOCKS = 4 << 20, 64
_FILES_OF_A_FOLDER, _MOST_ROWS, _MOST_TABLE_ROWS = 64, 1 << 24, 1 << 20
_FOR_SPEED = {
    "workers", "use_multiprocessing", "max_queue_size", "num_workers", "prefetch_factor",
    "pin_memory", "pin_memory_device", "timeout", "save_to_dir",
}  # fmt: skip


def _hash(*pieces: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(pieces).encode(errors="backslashreplace"))


def _of_text(value: str | PurePath) -> object:
    """A file counts by its name and size, since a restart may have its copy in another folder."""
    if os.sep in (path := os.fspath(value)) and len(path) < 4096:
        with suppress(OSError, ValueError):
            return os.path.basename(path), os.path.getsize(path) * os.path.isfile(path)
    return path


def _of_file(path: str, most: int) -> str:
    with open(path, "rb") as file:
        found = xxhash.xxh3_64(seed=os.path.getsize(path))
        while file.tell() < most and (block := file.read(1 << 20)):
            found.update(block)
    return found.hexdigest()


def _files_in(folder: str) -> Iterator[str]:
    for at, folders, names in os.walk(folder):
        folders.sort()
        yield from filter(os.path.isfile, (os.path.join(at, name) for name in sorted(names)))


def _of_path(value: str | PurePath) -> str | None:
    """A folder may be written to, so either its place or its first files may match."""
    with suppress(OSError, ValueError):
        if os.path.isfile(value):
            return f"a file {_of_file(str(value), WHOLE_BYTES)}" if os.path.getsize(value) else None
        if os.path.isdir(value) and os.sep in str(value):
            first = itertools.islice(_files_in(str(value)), _FILES_OF_A_FOLDER)
            found = _hash([_of_file(path, 1 << 20) for path in first])
            return f"{value}{run_identity.OR}a folder {found}"
    return None


def _of_stored(array: Stored, rows_read: float) -> dict[str, str]:
    row_bytes = max(array.size * array.dtype.itemsize // max(len(array), 1), 1)
    rows = max(_BLOCK_BYTES // row_bytes, 1)
    starts = range(0, len(array), rows)
    spread = set(starts[:: max(len(starts) // _BLOCKS, 1)])
    is_whole = len(array) * row_bytes <= WHOLE_BYTES or rows_read * 10 >= len(array)
    found = {at: _digest(array[at : at + rows]) for at in starts if is_whole or at in spread}
    facts = {"some values": _hash([found[at] for at in sorted(spread)])}
    return facts | {"values": _hash(found)} if is_whole else facts


def _digest(x: Any, depth: int = 12) -> str:
    if isinstance(x, np.ndarray) and x.dtype.kind in "OUT":
        return _digest(x.ravel().tolist(), depth)
    if isinstance(x, np.ndarray) or kinds.is_tensor(x):
        return parts.array_digest(x)
    return _hash(_plain(x, depth))


def _plain(x: Any, depth: int) -> object:
    if isinstance(x, str | PurePath):
        return _of_text(x)
    if isinstance(x, kinds.VALUES):
        return x
    if isinstance(x, np.memmap):  # Many of them may be more than a run reads.
        return x.shape, _digest(np.array(x[:1] if x.ndim else x))
    if isinstance(x, np.ndarray) or kinds.is_tensor(x):
        return _digest(x, depth)
    if not depth:
        return None
    if kinds.is_frame(x):
        table = x.to_frame() if x.ndim == 1 else x
        return [(name, _digest(column.to_numpy())) for name, column in table.items()]
    if isinstance(x, set | frozenset):
        return sorted(repr(_plain(item, depth - 1)) for item in x)
    if isinstance(x, dict):
        return sorted(repr(_plain(pair, depth)) for pair in x.items())
    if isinstance(x, kinds.CONTAINERS + kinds.FROZEN):
        return [_plain(item, depth - 1) for item in x]
    if kinds.is_record(type(x)) and not callable(x):
        return _plain(kinds.fields_of(x), min(depth - 1, 3))
    return type(x).__name__


def _in_any_order(x: Any) -> str:
    if kinds.is_frame(x):
        x = x.to_numpy(object).tolist()
    if kinds.is_tensor(x):
        x = x.detach().cpu().double().numpy()
    if isinstance(x, np.ndarray) and x.ndim == 1 and x.dtype.kind in "biuf":
        return _digest(np.sort(x))
    return _hash(sorted(map(_digest, x)))


def _of_data(x: Any, may_shuffle: bool = False, rows_read: float = 0) -> dict[str, str]:
    if kinds.is_on_disk(x):
        with suppress(TypeError, ValueError, OSError):  # It may be closed, or have no rows.
            return _of_stored(Stored(x), rows_read)
        return {}
    facts = {"values": _digest(x)}
    has_rows = isinstance(x, list | deque) or bool(getattr(x, "shape", ()))
    return facts | {ANY_ORDER: _in_any_order(x)} if may_shuffle and has_rows else facts


def _of_table(x: Any, rows_read: int) -> dict[str, str]:
    """Of polars or Arrow, which may be mapped from a disk."""
    import narwhals

    with suppress(Exception):  # Such as a lazy frame.
        table = narwhals.from_native(x, eager_only=True, allow_series=True)
        table = table.to_frame() if isinstance(table, narwhals.Series) else table
        if len(table) <= max(_MOST_TABLE_ROWS, rows_read * 10):
            return {"values": _hash([_digest(table[name].to_numpy()) for name in table.columns])}
    return {}


def _of_arrays(source: Arrays, rows_read: int) -> Parts:
    found = {}
    for name in "x", "y", "sample_weight":
        leaves = [x for x in nest.flatten(getattr(source, name)) if x is not None]
        found[name] = {"shapes": str([tuple(x.shape) for x in leaves])}
        for i, x in enumerate(leaves):
            is_text = not isinstance(x, Stored) and text.is_text(x)
            facts = {"values": _hash(x.tolist())} if is_text else _of_data(x, False, rows_read)
            found[f"{name}[{i}]" if len(leaves) > 1 else name] = found[name] | facts
    return found


def _is_configuration(x: object) -> bool:
    """Such as a script's arguments: only the user's code reads it, and it gives no data itself."""
    cls = x if isinstance(x, type) else type(x)
    is_users = all(map(kinds.is_users, cls.__mro__[:-1])) and not hasattr(cls, "__getitem__")
    return is_users or isinstance(x, Namespace | SimpleNamespace)


def _in_use(settings: dict, names: set[object]) -> dict:
    """If the code names some of them, the others may be about anything, such as the run's name."""
    return {key: x for key, x in settings.items() if key in names} or settings


def _is_the_time(value: object) -> bool:
    """Within a day. Each start of the script has its own."""
    seconds = value.timestamp() if isinstance(value, datetime) and value.year > 1970 else value
    return isinstance(seconds, float) and abs(seconds - time.time()) < 86400


def _of_fields(part: parts.Fields, names: set[object]) -> dict[str, str]:
    """Of the script's own variables, only floats count: the rest may be about anything."""
    found, fields = {}, part.now()
    for name, value in (_in_use(fields, names) if _is_configuration(part.live) else fields).items():
        is_setting = isinstance(value, float) or not isinstance(part, parts.Name)
        is_setting &= name != "name" or not isinstance(part.live, Configurable)  # It is numbered.
        if is_setting and name not in _FOR_SPEED and (not part.counts or part.counts(name, value)):
            if isinstance(value, str | PurePath):
                # Under two names, since the run may make a file that was not there at first.
                if content := _of_path(value):
                    found[f"{name} on disk"] = content
                elif not os.path.isabs(value):
                    found[name] = repr(str(value))[:200]
            elif isinstance(value, kinds.FROZEN):
                found[name] = _digest(value, 4)
            elif isinstance(value, kinds.VALUES) and not _is_the_time(value):
                found[name] = repr(value)[:200]
    return found


def _shallow(container: Any) -> Any:
    """Without what is a part of its own."""

    def value(x: object) -> object:
        return x if isinstance(x, kinds.VALUES + kinds.FROZEN) else type(x).__name__

    if isinstance(container, dict):
        return {key: value(x) for key, x in container.items()}
    return container if isinstance(container, set) else list(map(value, container))


def _of_parts(reach: Reach, may_shuffle: bool, rows_read: int) -> Parts:
    found = {}
    for path, part in reach.parts.items():
        x, path = part.live, path.strip()
        if isinstance(part, parts.Fields):
            found[path] = _of_fields(part, reach.names)
        elif isinstance(part, parts.Container) and not part.is_large:
            if not part.is_scripts:
                used = _in_use(x, reach.names) if isinstance(x, dict) else x
                found[path] = _of_data(_shallow(used), may_shuffle or part.is_kept)
        elif isinstance(part, parts.Array | parts.Frame | parts.Container) or kinds.is_on_disk(x):
            found[path] = _of_data(x, may_shuffle or part.is_kept, rows_read)
        elif isinstance(part, parts.Stateful) and isinstance(state := part.how.get(), dict):
            for name, value in kinds.fields_of(x).items():
                is_data = hasattr(type(value), "shape") or isinstance(value, list)
                if is_data and not {name, name.lstrip("_")} & state.keys():
                    found[f"{path}.{name}"] = _of_data(value, False, rows_read)
        elif frames.is_table(x):
            found[path] = _of_table(x, rows_read)
        elif isinstance(x, tuple):
            found[path] = _of_data(x)
        elif frame := getattr(x, "gi_frame", None) if kinds.is_opaque_iterator(x) else None:
            given = frame.f_locals.items()
            found[path] = {k: repr(v) for k, v in given if isinstance(v, int | float)}
    return {path: facts for path, facts in found.items() if facts}


def _of_pipeline(last: Stage, rows_read: int) -> Parts:
    """A stage knows those before it, and its data, through the function that opens it."""
    found: Parts = {}
    todo: deque[Any] = deque([last])
    seen: dict[int, object] = {}
    while todo:
        if id(x := todo.popleft()) in seen:
            continue
        seen[id(x)] = x
        if isinstance(x, Stage):
            facts = found[f"stage {len(found) + 1} from the end"] = {"size": str(x.size)}
            todo += x.open, *nest.flatten(x.columns)
            if (
                x.columns is not None
                and not x.is_batched
                and 0 < (x.size or 0) <= _MOST_ROWS
                and not x.reshuffling
            ):
                rows = np.concatenate([block.ravel() for block in x.read_rows(0, 0)])
                facts["rows"] = _in_any_order(rows)
        elif isinstance(x, FunctionType) and not kinds.is_users_file(x.__code__.co_filename):
            todo += closed_over(x)
        elif hasattr(x, "_kerasish_stage"):
            todo.append(x._kerasish_stage)
        elif isinstance(x, np.ndarray) or kinds.is_on_disk(x):
            found[f"array {len(found) + 1}"] = _of_data(x, False, rows_read)
        elif isinstance(x, list | tuple | dict):
            todo += (leaf for leaf in nest.flatten(x) if not isinstance(leaf, kinds.VALUES))
    for i, one in enumerate(last.functions):
        found[f"function {i + 1}"] = run_identity.of_value(one.function, "code", floats_only=True)
    return found


def of_source(adapter: DataAdapter, reach: Reach, epochs: int) -> Parts:
    """`reach` has been shown its objects."""
    size = getattr(adapter, "batch_size", None)
    rows_read = (adapter.steps or 0) * (size or 32) * epochs
    order = {"steps": adapter.steps, "batch_size": size}
    if hasattr(adapter, "shuffle") or size:
        order["shuffle"] = getattr(adapter, "shuffle", adapter.is_random)
    found = {"": {"kind": adapter.stored_name} | {k: str(v) for k, v in order.items()}}
    if isinstance(adapter, ArrayAdapter):
        return found | _of_arrays(adapter.source, rows_read)
    if stage := getattr(adapter.source, "_kerasish_stage", None):
        found |= _of_pipeline(stage, rows_read)
    may_shuffle = isinstance(adapter, DatasetAdapter) and adapter.has_hooks
    return found | _of_parts(reach, may_shuffle, rows_read)


def as_in_version_1(adapter: DataAdapter | None) -> list[str | None]:
    """All that a backup of that format has: the steps, and the first batch of arrays."""
    if adapter is None:
        return [None, None]
    digest = digest_of(adapter.peek()[0]) if isinstance(adapter, ArrayAdapter) else None
    return [f"{adapter.stored_name} of {adapter.steps} steps", digest]
