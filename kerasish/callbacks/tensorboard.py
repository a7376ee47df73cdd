"""TensorBoard."""

import io
import operator
import os
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import checks, naming, paths, ranks
from kerasish.base.atomic import write_bytes
from kerasish.base.types import Config, Logs, PathLike
from kerasish.callbacks import event_files
from kerasish.callbacks.callback import Callback
from kerasish.callbacks.learning_rate import logged_rates
from kerasish.layers.embedding import Embedding
from kerasish.tensors.convert import as_array
from kerasish.tracking.trackable import survey


def _scalars(logs: Logs, pattern: str) -> list[Config]:
    """A figure with several elements, such as a score for each class, gets a curve for each."""
    values = []
    for name, value in logs.items():
        array, tag = as_array(value), pattern.format(name)
        for i, number in enumerate(array.ravel() if array.dtype.kind in "biuf" else ()):
            own_tag = f"{tag}/{i}" if array.size > 1 else tag
            values.append({"tag": own_tag, "simple_value": float(number)})
    return values


def _batch_range(owner: object, given: Any) -> range:
    try:
        ends = map(int, given.split(",")) if isinstance(given, str) else np.ravel(given)
        first, *others = map(operator.index, ends)
        (last,) = others or [first]
        if 0 <= first <= last:
            return range(max(first, 1), last + 1)
    except (TypeError, ValueError):
        pass
    raise checks.refuse(owner, "profile_batch", given, "0, a batch, or the first and the last")


class TensorBoard(Callback, built_in=True):
    """Writes event files to `log_dir/train` and `log_dir/validation`, under Keras's tags.

    It needs the package `tensorboard`. Look at the result with `tensorboard --logdir logs`.

    - The tags are `epoch_loss`, `epoch_learning_rate`, `evaluation_loss_vs_iterations` and so on.
    - `update_freq` adds `batch_loss` and the like, which are the epoch's running means.
      `write_steps_per_second` adds `epoch_steps_per_second`, which leaves validation out.
    - A figure with several elements gets a curve for each, as in `epoch_f1_score/0`.
    - The graph has a node for each layer and op, with shapes. A subclassed model's layers have no
      edges.
    - `write_images` draws each weight in grey. A column is an index of the last axis, zero is
      mid-grey, and a side over 256 is sampled.
    - The projector gets the latest table of each `Embedding`.
    - At a URL, each epoch's events go to a new file, as do the batches' every 30 seconds.
    - When `BackupAndRestore` resumes, what was logged after the backup is removed, so each step is
      there once.
    - With several processes, only the first writes.

    Args:
        log_dir: The run's folder, or a URL. Give each run its own.
        histogram_freq: Log each weight's histogram every so many epochs. 0 is never.
        write_graph: Log the layers and what feeds what.
        write_images: Log each weight as a picture, with the histograms or else every epoch.
        write_steps_per_second: Log the speed of training too.
        update_freq: "epoch"; or "batch" or a number of batches, to log the running figures too.
        profile_batch: A batch of each `fit` to profile, counted from 1; or the first and the last,
            as a pair or as "10,20". 0 is none. torch's profiler writes `train/*.pt.trace.json`,
            which Perfetto opens.
        embeddings_freq: Write each Embedding's table for the projector every so many epochs.
        embeddings_metadata: A file with a label for each row, or a dict of them by layer name. A
            relative path starts at `log_dir`.
        batch_size: Keras 2's. No histogram here is computed from batches, so it changes nothing.
        write_grads, embeddings_layer_names, embeddings_data: Keras 2's. Only the default is
            accepted.

    >>> model, x = kerasish.Sequential([layers.Dense(1)]), np.ones((4, 1))
    >>> model.compile("sgd", "mse")
    >>> board = kerasish.callbacks.TensorBoard("logs/first", histogram_freq=1)
    >>> history = model.fit(x, x, validation_split=0.5, verbose=0, callbacks=[board])
    >>> import os
    >>> sorted(os.listdir("logs/first"))
    ['train', 'validation']
    """

    @checks.known_keywords
    def __init__(
        self,
        log_dir: PathLike = "logs",
        histogram_freq: int = 0,
        write_graph: bool = True,
        write_images: bool = False,
        write_steps_per_second: bool = False,
        update_freq: str | int = "epoch",
        profile_batch: Any = 0,
        embeddings_freq: int = 0,
        embeddings_metadata: PathLike | Mapping[str, PathLike] | None = None,
        *,
        batch_size: int | None = None,
        write_grads: bool = False,
        embeddings_layer_names: None = None,
        embeddings_data: None = None,
    ) -> None:
        checks.unsupported(
            self,
            write_grads=write_grads or None,
            embeddings_layer_names=embeddings_layer_names,
            embeddings_data=embeddings_data,
        )
        self.log_dir = os.fspath(log_dir)
        self._profiled, self._profiler = _batch_range(self, profile_batch), ExitStack()
        self.histogram_freq, self.embeddings_freq = (
            checks.integer(self, name, int(value) if isinstance(value, bool) else value, least=0)
            for name, value in (
                ("histogram_freq", histogram_freq),
                ("embeddings_freq", embeddings_freq),
            )
        )
        self.update_freq: Any = 1 if update_freq == "batch" else update_freq
        if self.update_freq != "epoch":
            checks.integer(self, "update_freq", self.update_freq, fix="Or 'epoch', or 'batch'.")
        self.write_graph, self.write_images = write_graph, write_images
        self.write_steps_per_second = write_steps_per_second
        self.embeddings_metadata = embeddings_metadata
        event_files.tensorboard("compat.proto.event_pb2")  # So that its absence shows here.
        self._start_run()
        self._kerasish_logs_steps = self.update_freq != "epoch"
        # Listening for batches slows each step, so only if needed.
        needs_ends = self._kerasish_logs_steps or write_steps_per_second
        for hook, is_needed in ("on_train_batch_begin", False), ("on_train_batch_end", needs_ends):
            is_overridden = getattr(type(self), hook) is not getattr(TensorBoard, hook)
            if not (is_needed or self._profiled or is_overridden):
                vars(self)[hook] = MethodType(getattr(Callback, hook), self)

    def _start_run(self) -> None:
        self._run = event_files.Run(self.log_dir)
        self._batches = self._begun = 0  # The second is of this `fit` alone.
        self._profiler.close()
        self._mark()

    def _mark(self) -> None:
        """Speeds are measured from here."""
        self._batch_ended = time.perf_counter()
        self._marks = dict.fromkeys(("epoch", "batch"), (self._batches, self._batch_ended))

    def state_dict(self) -> Config:
        return {"run": self._run.name, "batches": self._batches, "lengths": self._run.lengths()}

    def load_state_dict(self, state: Config) -> None:
        """Removes what was logged after the backup, since those steps are about to run again.

        Logging goes on in a new file: a TensorBoard that is open has read past the old one's end.
        """
        if ranks.is_first() and self._run.name != state["run"]:
            self._run.cut_to({})  # It has nothing but the graph.
        self._run.name, self._batches = state["run"], state["batches"]
        if ranks.is_first():
            self._run.cut_to(state["lengths"])
            if not self._run.lengths():  # The script has named a new `log_dir`.
                self._log_graph()
        self._mark()

    def _append(self, folder: str, events: list[Config]) -> None:
        if ranks.is_first():
            self._run.append(folder, events)

    def _log(self, folder: str, step: int, values: list[Config]) -> None:
        if values:
            self._append(folder, [{"step": step, "summary": {"value": values}}])

    def _speed(self, span: str) -> Logs:
        """Since the last call for the same `span`."""
        batches, started = self._marks[span]
        self._marks[span] = self._batches, self._batch_ended
        if not self.write_steps_per_second or self._batches == batches:
            return {}
        return {"steps_per_second": (self._batches - batches) / (self._batch_ended - started)}

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._start_run()
        self._embeddings()  # So that a wrong name or path fails before training.
        self._log_graph()

    def _log_graph(self) -> None:
        graph = [{"graph_def": event_files.graph(self.model)}] if self.write_graph else []
        self._append("train", graph)
        self._run.flush()

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._profiler.close()
        self._run.flush()

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        # After `initial_epoch`, the batches' curves go on from where the earlier ones ended.
        self._batches = self._batches or epoch * ((self.params or {}).get("steps") or 0)
        self._mark()

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        super().on_train_batch_begin(batch, logs)
        self._begun += 1
        if self._begun in self._profiled[:1] and ranks.is_first():
            path = paths.join(self._run.log_dir, "train", f"{time.time_ns()}.pt.trace.json")
            self._profiler.enter_context(kernels.profiling(partial(write_bytes, path)))

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        super().on_train_batch_end(batch, logs)
        if self._begun in self._profiled[-1:]:
            self._profiler.close()
        self._batches, self._batch_ended = self._batches + 1, time.perf_counter()
        if self.update_freq != "epoch" and self._batches % self.update_freq == 0:
            figures = (logs or {}) | self._speed("batch")
            self._log("train", self._batches, _scalars(figures, "batch_{}"))

    def on_test_end(self, logs: Logs | None = None) -> None:
        step = int(getattr(getattr(self.model, "optimizer", None), "iterations", 0))
        self._log("validation", step, _scalars(logs or {}, "evaluation_{}_vs_iterations"))
        self._run.flush()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        logs, optimizer = logs or {}, getattr(self.model, "optimizer", None)
        figures = logged_rates(self.model) if optimizer else {}
        figures |= {name: value for name, value in logs.items() if not name.startswith("val_")}
        validated = {name[4:]: value for name, value in logs.items() if name.startswith("val_")}
        self._log("train", epoch, _scalars(figures | self._speed("epoch"), "epoch_{}"))
        self._log("validation", epoch, _scalars(validated, "epoch_{}"))
        if (self.histogram_freq or self.write_images) and epoch % (self.histogram_freq or 1) == 0:
            self._log_weights(epoch)
        if self.embeddings_freq and ranks.is_first() and epoch % self.embeddings_freq == 0:
            self._write_embeddings()
        self._run.flush()

    def _log_weights(self, epoch: int) -> None:
        values, counts = [], Counter[str]()
        for weight in self.model.weights:
            name, array = naming.numbered(weight.short_path, counts), as_array(weight)
            if self.histogram_freq and (histogram := event_files.histogram(array)):
                values.append({"tag": f"{name}/histogram", "histo": histogram})
            if self.write_images and array.size:
                values.append({"tag": f"{name}/image", "image": event_files.image(array)})
        self._log("train", epoch, values)

    def _embeddings(self) -> list[tuple[Embedding, Any]]:
        """Each layer that the projector is to show, and its file of labels."""
        if not self.embeddings_freq:
            return []
        layers = [item for _, item, _ in survey(self.model) if isinstance(item, Embedding)]
        labels, names = self.embeddings_metadata, [layer.name for layer in layers]
        by_name = labels if isinstance(labels, Mapping) else dict.fromkeys(names, labels)
        for name in by_name.keys() - names:
            raise ValueError(
                f"TensorBoard: embeddings_metadata names {name!r}, which is not one of the model's "
                f"Embedding layers, {names}."
            )
        return [(layer, by_name.get(layer.name)) for layer in layers]

    def _write_embeddings(self) -> None:
        config = event_files.tensorboard("plugins.projector.projector_config_pb2").ProjectorConfig()
        for i, (layer, labels) in enumerate(self._embeddings()):
            table, name = io.StringIO(), f"embeddings_{i}.tsv"
            np.savetxt(table, as_array(layer.embeddings), "%.8g", "\t")
            self._write_text(name, table.getvalue())
            config.embeddings.add(
                tensor_name=layer.name, tensor_path=name, metadata_path=labels and os.fspath(labels)
            )
        self._write_text("projector_config.pbtxt", str(config))

    def _write_text(self, name: str, text: str) -> None:
        write_bytes(paths.join(self._run.log_dir, name), text.encode())
