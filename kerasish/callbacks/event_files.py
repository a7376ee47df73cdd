"""TensorBoard's event files, written with its own messages and framing.

Its `EventFileWriter` is not used: that imports TensorFlow wherever it is installed, and writes on
a thread, so that a file's length would not say what has been logged.
"""

import math
import struct
import time
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from kerasish.base import naming
from kerasish.base.extras import require
from kerasish.graph.symbol import symbols_in

_BUCKETS, _LONGEST_SIDE = 30, 256


def tensorboard(module: str) -> Any:
    return require(f"tensorboard.{module}", "tensorboard", "callbacks.TensorBoard")


def append(path: Path, events: list[dict[str, Any]]) -> None:
    """Each event is given as the fields of an `Event`."""
    message = tensorboard("compat.proto.event_pb2").Event
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab") as file:
        writer = tensorboard("summary.writer.record_writer").RecordWriter(file)
        header = [] if file.tell() else [{"file_version": "brain.Event:2"}]
        for fields in header + events:
            writer.write(message(wall_time=time.time(), **fields).SerializeToString())


def histogram(array: np.ndarray) -> dict[str, Any]:
    """Of the finite elements."""
    values = array[np.isfinite(array)].astype("float64")
    if not values.size:
        return {}
    least, greatest = values.min(), values.max()
    edges = np.linspace(least, greatest, _BUCKETS + 1 if greatest > least else 2)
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
