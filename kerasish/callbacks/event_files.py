"""TensorBoard's event files, written with its own messages and framing.

Its `EventFileWriter` is not used: that imports TensorFlow wherever it is installed, and writes on
a thread, so that a file's length would not say what has been logged.
"""

import io
import math
import os
import struct
import time
import zlib
from collections import Counter
from typing import Any

import numpy as np

from kerasish.base import naming, paths
from kerasish.base.atomic import write_bytes
from kerasish.base.extras import require
from kerasish.graph.symbol import symbols_in

_BUCKETS, _LONGEST_SIDE = 30, 256
_HEADER, _GATHER_SECONDS = {"file_version": "brain.Event:2"}, 30


def tensorboard(module: str) -> Any:
    return require(f"tensorboard.{module}", "tensorboard", "callbacks.TensorBoard")


def _encoded(events: list[dict[str, Any]]) -> bytes:
    message, buffer = tensorboard("compat.proto.event_pb2").Event, io.BytesIO()
    writer = tensorboard("summary.writer.record_writer").RecordWriter(buffer)
    for fields in events:
        writer.write(message(wall_time=time.time(), **fields).SerializeToString())
    return buffer.getvalue()


class Run:
    """The event files of one run, in folders of `log_dir`.

    Readers take a folder's files in the order of their names. Those of one run share an end.
    A URL's file cannot grow, so there the events are gathered, and each `flush` makes a new file.
    """

    def __init__(self, log_dir: str) -> None:
        self.log_dir, self.name = paths.absolute(log_dir), os.urandom(8).hex()
        self._is_url, self._started = paths.is_url(log_dir), time.time()
        self._gathered: dict[str, list[bytes]] = {}

    def _file(self, folder: str) -> str:
        name = f"events.out.tfevents.{self._started:.6f}.{self.name}"
        return paths.join(self.log_dir, folder, name)

    def append(self, folder: str, events: list[dict[str, Any]]) -> None:
        """Each event is given as the fields of an `Event`."""
        if self._is_url:
            self._gathered.setdefault(folder, [_encoded([_HEADER])]).append(_encoded(events))
            if time.time() - self._started > _GATHER_SECONDS:
                self.flush()
            return
        paths.make_dirs(paths.join(self.log_dir, folder))
        with open(self._file(folder), "ab") as file:
            file.write(_encoded(events if file.tell() else [_HEADER, *events]))

    def flush(self) -> None:
        for folder in list(self._gathered):
            write_bytes(self._file(folder), b"".join(self._gathered[folder]))
            del self._gathered[folder]
        if self._is_url:
            self._started = max(time.time(), self._started + 1e-3)

    def _files(self) -> list[str]:
        return [
            f"{folder}/{name}"
            for folder in ("train", "validation")
            for name in paths.list_dir(paths.join(self.log_dir, folder))
            if name.startswith("events.out.tfevents.") and name.endswith(f".{self.name}")
        ]

    def lengths(self) -> dict[str, int | None]:
        """By file. A URL's files never change, so none is asked for its length."""
        self.flush()
        return {
            name: None if self._is_url else paths.size(paths.join(self.log_dir, name))
            for name in self._files()
        }

    def cut_to(self, lengths: dict[str, int | None]) -> None:
        """Removes what has been logged since `lengths` gave these."""
        self._gathered.clear()
        for name in self._files():
            path = paths.join(self.log_dir, name)
            if name not in lengths:
                paths.remove(path)
            elif not self._is_url and (length := lengths[name]) and paths.size(path) > length:
                os.truncate(path, length)


def histogram(array: np.ndarray, buckets: int | None = None) -> dict[str, Any]:
    """Of the finite elements."""
    values = array[np.isfinite(array)].astype("float64")
    if not values.size:
        return {}
    least, greatest = values.min(), values.max()
    edges = np.linspace(least, greatest, (buckets or _BUCKETS) + 1 if greatest > least else 2)
    return {
        "min": least,
        "max": greatest,
        "num": values.size,
        "sum": values.sum(),
        "sum_squares": values @ values,
        "bucket_limit": edges[1:],
        "bucket": np.histogram(values, edges)[0],
    }


def image(array: np.ndarray) -> dict[str, Any]:
    """A column for each index of the last axis. Zero is mid-grey, and the extremes are ±max."""
    matrix = np.atleast_1d(array).reshape(math.prod(array.shape[:-1]), -1)
    matrix = matrix[tuple(slice(None, None, -(-n // _LONGEST_SIDE)) for n in matrix.shape)]
    matrix = np.nan_to_num(matrix.astype("float64"), posinf=0, neginf=0)
    pixels = np.round(127.5 + 127.5 * matrix / (np.abs(matrix).max() or 1)).astype("uint8")
    height, width = pixels.shape
    chunks = (
        b"IHDR" + struct.pack(">IIB4x", width, height, 8),
        b"IDAT" + zlib.compress(np.pad(pixels, ((0, 0), (1, 0))).tobytes()),  # Rows unfiltered.
        b"IEND",
    )
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
    return {"height": height, "width": width, "colorspace": 1, "encoded_image_string": png}


def graph(model: Any) -> bytes:
    """A node for each call of a layer or an op, and a box for each nested model.

    Keras logs the model's JSON instead, on which TensorBoard's converter fails for ops.
    """
    nodes: list[dict[str, Any]] = []
    counts: Counter[str] = Counter()

    def add(operation: Any, scope: str, sources: list[str], outputs: list[Any]) -> list[str]:
        """The name of the node behind each output."""
        name = naming.numbered(scope + operation.name, counts)
        inner = getattr(operation, "_kerasish_graph", None)
        if inner and len(sources) == len(inner.flat_inputs):
            found = expand(inner, f"{name}/", sources)
            return found if len(found) == len(outputs) else found[:1] * len(outputs)
        sizes = [[{"size": -1 if n is None else n} for n in y.shape] for y in outputs]
        shapes = {"_output_shapes": {"list": {"shape": [{"dim": dim} for dim in sizes]}}}
        kind = getattr(operation, "function", type(operation))
        kind_name = getattr(kind, "__name__", type(operation).__name__)
        nodes.append({"name": name, "op": kind_name, "input": sources, "attr": shapes})
        return [f"{name}:{i}" if i else name for i in range(len(outputs))]

    def expand(inner: Any, scope: str, sources: list[str]) -> list[str]:
        names = dict(zip(map(id, inner.flat_inputs), sources, strict=True))
        for node in (node for node in inner.nodes if node.inputs):
            outputs = symbols_in(node.outputs)
            made = add(node.operation, scope, [names[id(x)] for x in node.inputs], outputs)
            names |= zip(map(id, outputs), made, strict=True)
        return [names[id(y)] for y in inner.flat_outputs]

    if top := getattr(model, "_kerasish_graph", None):
        expand(top, "", [add(x.node.operation, "", [], [x])[0] for x in top.flat_inputs])
    else:  # What feeds what is hidden in its `call`.
        for layer in getattr(model, "layers", ()):
            add(layer, "", [], [])
    return tensorboard("compat.proto.graph_pb2").GraphDef(node=nodes).SerializeToString()
