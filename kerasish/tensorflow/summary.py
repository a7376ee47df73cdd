"""`tf.summary`: event files for TensorBoard, as the callback writes them."""

import contextvars
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from kerasish.base import checks, naming, paths
from kerasish.base.errors import warn
from kerasish.base.types import Config, PathLike
from kerasish.callbacks import event_files
from kerasish.formats.tensorflow.functions import ints
from kerasish.tensorflow import functions, io_images
from kerasish.tensorflow.audio import encode_wav
from kerasish.tensorflow.image_colors import convert_image_dtype
from kerasish.tensorflow.strings import as_bytes, one_string
from kerasish.tensorflow.tensors import namespace
from kerasish.tensors.convert import as_array

_writer = contextvars.ContextVar[Any]("writer", default=None)
_step = contextvars.ContextVar[Any]("step", default=None)
_condition = contextvars.ContextVar[Any]("condition", default=True)


@contextmanager
def _setting(variable: contextvars.ContextVar, value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class SummaryWriter:
    """Takes the summaries that are made while it is the default. Without a run it drops them.

    Args:
        run: Where the events go. `create_file_writer` makes it.

    >>> import kerasish.tensorflow as tf
    >>> with tf.summary.create_noop_writer().as_default():
    ...     tf.summary.scalar("loss", 0.5, step=1)
    True
    """

    def __init__(self, run: event_files.Run | None = None) -> None:
        self._run, self._is_closed = run, False

    def set_as_default(self, step: Any = None) -> None:
        """`step` is for summaries that are given none."""
        _writer.set(self)
        _step.set(_step.get() if step is None else step)

    @contextmanager
    def as_default(self, step: Any = None) -> Iterator["SummaryWriter"]:
        """`set_as_default`, for a `with` block."""
        with _setting(_writer, self), _setting(_step, _step.get() if step is None else step):
            yield self
        self.flush()

    def flush(self) -> None:
        """Sends a URL the events that were gathered. A local file has them already."""
        if self._run:
            self._run.flush()

    def close(self) -> None:
        """Flushes, and refuses further summaries."""
        self.flush()
        self._is_closed = True

    def _append(self, event: Config) -> None:
        if self._is_closed:
            raise RuntimeError("tf.summary: the default writer is closed. Make another.")
        if self._run:
            self._run.append(".", [event])


def create_file_writer(
    logdir: PathLike,
    max_queue: int | None = None,
    flush_millis: int | None = None,
    filename_suffix: str | None = None,
    name: Any = None,
) -> SummaryWriter:
    """A writer to a new file in `logdir`. A local file gets each summary at once, with no queue."""
    run = event_files.Run(paths.resolve(logdir))
    run.name += paths.as_name(filename_suffix or "", logdir)
    run.append(".", [])
    return SummaryWriter(run)


def create_noop_writer() -> SummaryWriter:
    """A writer that drops what it is given."""
    return SummaryWriter()


def flush(writer: SummaryWriter | None = None, name: Any = None) -> None:
    """Sends a URL what its writer has gathered."""
    (writer or _writer.get() or SummaryWriter()).flush()


def record_if(condition: Any) -> AbstractContextManager[None]:
    """A block in which summaries are made only if `condition`, a bool or a function, holds."""
    return _setting(_condition, condition)


def should_record_summaries() -> bool:
    """Whether there is a default writer, and `record_if` allows it."""
    if _writer.get() is None:
        return False
    return bool(condition() if callable(condition := _condition.get()) else condition)


def _write(step: Any, make_event: Callable[[], Config]) -> bool:
    if not should_record_summaries():
        return False
    if (step := _step.get() if step is None else step) is None:
        raise ValueError("tf.summary: got no step. Pass step=, here or to the writer's as_default.")
    step = checks.integer("tf.summary", "step", as_array(step).tolist(), None)
    _writer.get()._append({"step": step, **make_event()})
    return True


def _summary(
    name: str, step: Any, description: str | None, make: Callable[[], list[Config]]
) -> bool:
    def event() -> Config:
        values = make()
        for at, value in enumerate(values):
            value["tag"] = f"{name}/{at}" if len(values) > 1 else str(name)
            if description:
                value.setdefault("metadata", {})["summary_description"] = description
        return {"summary": {"value": values}}

    return _write(step, event)


def _of_rank(owner: str, data: Any, rank: int, expected: str) -> np.ndarray:
    if (array := as_array(data)).ndim != rank:
        raise ValueError(f"tf.summary.{owner}: got shape {array.shape}, expected {expected}.")
    return array


def scalar(name: str, data: Any, step: Any = None, description: str | None = None) -> bool:
    """Logs one number. Like the others, it returns whether a writer took it."""

    def values() -> list[Config]:
        return [{"simple_value": float(_of_rank("scalar", data, 0, "one number"))}]

    return _summary(name, step, description, values)


def histogram(
    name: str,
    data: Any,
    step: Any = None,
    buckets: int | None = None,
    description: str | None = None,
) -> bool:
    """Logs how the finite values are spread, in 30 buckets by default."""

    def values() -> list[Config]:
        return [{"histo": event_files.histogram(as_array(data), ints(buckets))}]

    return _summary(name, step, description, values)


def image(
    name: str, data: Any, step: Any = None, max_outputs: int = 3, description: str | None = None
) -> bool:
    """Logs the first images of a batch: bytes, or floats from 0 to 1."""

    def values() -> list[Config]:
        batch = _of_rank("image", data, 4, "(images, height, width, channels)")[: ints(max_outputs)]
        files = io_images.encode_png(convert_image_dtype(batch, "uint8", True)).numpy()
        sizes = dict(zip(("height", "width", "colorspace"), batch.shape[1:], strict=True))
        return [{"image": {**sizes, "encoded_image_string": file}} for file in files]

    return _summary(name, step, description, values)


def audio(
    name: str,
    data: Any,
    sample_rate: Any,
    step: Any = None,
    max_outputs: int = 3,
    encoding: str | None = None,
    description: str | None = None,
) -> bool:
    """Logs the first sounds of a batch of floats from -1 to 1."""
    checks.choice("tf.summary.audio", "encoding", encoding, (None, "wav"))

    def values() -> list[Config]:
        batch = _of_rank("audio", data, 3, "(sounds, samples, channels)")[: ints(max_outputs)]
        facts = {"sample_rate": ints(sample_rate), "content_type": "audio/wav"}
        files = (encode_wav(sound, sample_rate).numpy() for sound in batch)
        return [{"audio": {**facts, "encoded_audio_string": file}} for file in files]

    return _summary(name, step, description, values)


def text(name: str, data: Any, step: Any = None, description: str | None = None) -> bool:
    """Logs a string of Markdown, or a list or table of them."""

    def values() -> list[Config]:
        array = as_bytes(data, "summary.text")
        shape = {"dim": [{"size": size} for size in array.shape]}
        tensor = {"dtype": "DT_STRING", "tensor_shape": shape, "string_val": list(array.flat)}
        return [{"tensor": tensor, "metadata": {"plugin_data": {"plugin_name": "text"}}}]

    return _summary(name, step, description, values)


def trace_on(graph: bool = True, profiler: bool = False, profiler_outdir: Any = None) -> None:
    """From now on, notes which `tf.function`s are called, for `trace_export`."""
    checks.unsupported("tf.summary.trace_on", profiler_outdir=profiler and profiler_outdir)
    if profiler:  # Without a folder, TensorFlow does not profile either.
        warn("tf.summary.trace_on: only the graph is recorded. To profile, use torch.profiler.")
    functions.noted_calls.set({} if graph else None)


def trace_off() -> None:
    """Forgets what `trace_on` has noted."""
    functions.noted_calls.set(None)


def trace_export(name: str, step: Any = None, profiler_outdir: Any = None) -> None:
    """Logs the graph of each function that was noted, which runs its Python once more."""
    if (calls := functions.noted_calls.get()) is None:
        raise ValueError("tf.summary.trace_export: nothing was traced. Call trace_on first.")
    trace_off()

    def values() -> list[Config]:
        graph, counts = event_files.tensorboard("compat.proto.graph_pb2").GraphDef(), Counter[str]()
        for function, (args, kwargs) in calls.items():
            scope = naming.numbered(function.__name__, counts)
            operators = function.get_concrete_function(*args, **kwargs).operators
            makers = {value: one.name for one in operators for value in one.outputs}
            for value in sorted({x for one in operators for x in one.inputs} - makers.keys()):
                graph.node.add(name=f"{scope}/{value}", op="Placeholder")
            for one in operators:
                sources = [f"{scope}/{makers.get(value, value)}" for value in one.inputs]
                graph.node.add(name=f"{scope}/{one.name}", op=one.type, input=sources)
        run = event_files.tensorboard("compat.proto.config_pb2").RunMetadata()
        run.function_graphs.add(pre_optimization_graph=graph)
        tensor = {"dtype": "DT_STRING", "string_val": [run.SerializeToString()]}
        plugin = {"plugin_name": "graph_run_metadata_graph", "content": b"1"}
        return [{"tensor": tensor, "metadata": {"plugin_data": plugin}}]

    _summary(name, step, None, values)


def _write_raw_pb(tensor: Any, step: Any = None, name: Any = None) -> bool:
    """Logs a serialized `Summary`, as TensorBoard's hparams plugin makes them."""
    parse = event_files.tensorboard("compat.proto.summary_pb2").Summary.FromString
    return _write(step, lambda: {"summary": parse(one_string(tensor, "summary.write_raw_pb"))})


def _summary_scope(name: str, default_name: str = "summary", values: Any = None) -> Any:
    """A block that gives the tag and the scope of a plugin's summary."""
    return nullcontext((name or default_name, f"{name or default_name}/"))


experimental = namespace(
    "summary.experimental",
    get_step=_step.get,
    set_step=_step.set,
    summary_scope=_summary_scope,
    write_raw_pb=_write_raw_pb,
)
