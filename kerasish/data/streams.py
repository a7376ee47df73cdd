"""Adapters for what can be iterated: generators, pipelines, and torch's data sets and loaders."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from kerasish.base import host_random, nest
from kerasish.base.errors import warn
from kerasish.base.types import Nest
from kerasish.data import frames, lining_up, loaders
from kerasish.data.adapters import Batch, Convert, DataAdapter, Rewind, digest_of
from kerasish.data.arrays import Arrays, is_plain_list
from kerasish.data.foreign import is_a
from kerasish.data.unread import (
    Marks,
    Portion,
    Unread,
    mark_of,
    marks_of_samples,
    own_draws,
    then_reseeded,
)
from kerasish.tensors import rng
from kerasish.tensors.convert import as_array

TORCH_DATA = "torch.utils.data"


def is_indexed_samples(x: object) -> bool:
    return is_a(x, TORCH_DATA, "Dataset") and not is_a(x, TORCH_DATA, "IterableDataset")


def _samplers(loader: Any) -> tuple:
    return loader.sampler, loader.batch_sampler, getattr(loader.batch_sampler, "sampler", 0)


def subset(dataset: Any, rows: range) -> Any:
    return sys.modules[TORCH_DATA].Subset(dataset, rows)


def _marks_of_samples(
    adapter: DataAdapter, dataset: Any, load: Callable[[Any], Iterable[Nest]]
) -> Marks | None:
    """`Subset`s may differ anywhere, as after `random_split` without a seed."""
    try:
        adapter.sample_marks = marks_of_samples(length := len(dataset), load, adapter.sample_marks)
    except Exception:  # Its keys are not numbers, or a sampler leaves out those that fail.
        return None
    if not any(adapter.sample_marks):
        return None
    marks = [*adapter.sample_marks, str(length)]
    while is_a(dataset, TORCH_DATA, "Subset"):
        marks.append(mark_of(np.asarray(dataset.indices)))
        dataset = dataset.dataset
    return marks


def _stacked(samples: list[Nest]) -> Nest:
    def is_leaf(x: Nest) -> bool:
        return isinstance(x, list) and is_plain_list(x)

    def stack(*values: Any) -> np.ndarray | frames.Frame | None:
        if all(map(frames.is_table, values)) and len(set(map(len, values))) == 1:
            return frames.stacked(values)
        if values[0] is None or isinstance(values[0], str | bytes):
            return None if values[0] is None else np.array(values, object)
        arrays = list(map(as_array, values))
        if len(shapes := {array.shape for array in arrays}) > 1:
            raise ValueError(
                f"Got samples of the shapes {sorted(shapes)} for one batch, expected one shape. "
                "Pad or resize them, or pass a DataLoader with a collate_fn."
            )
        return np.stack(arrays)

    samples = list(map(nest.with_dicts, samples))
    columns = zip(*(nest.flatten(sample, is_leaf) for sample in samples), strict=True)
    return nest.pack(samples[0], (stack(*column) for column in columns), is_leaf)


class SampleAdapter(DataAdapter):
    """From a torch `Dataset`, which gives one sample for each index."""

    stored_name = "SampleFeed"

    def __init__(
        self,
        dataset: Any,
        convert: Convert,
        batch_size: int,
        steps: int | None,
        shuffle: bool = False,
        goes_on: bool = False,
    ) -> None:
        super().__init__(dataset, steps, goes_on, shuffle)
        if not hasattr(dataset, "__len__"):
            raise TypeError(f"{type(dataset).__name__} must define __len__, the number of samples.")
        self.rows, self.convert, self.batch_size = range(len(dataset)), convert, batch_size

    def _length(self) -> int:
        return -(-len(self.rows) // self.batch_size)

    def _open(self, seed: int) -> Iterator[Batch]:
        order, size = np.arange(len(self.rows)), self.batch_size
        if self.is_random:
            host_random.generator(seed).shuffle(order)
        for start in range(self.used * size, len(order), size):
            indices = order[start : start + size].tolist()
            yield (
                (Unread(indices, self._load), len(indices))
                if self.portion
                else self._batch(indices)
            )

    def _load(self, indices: list[int]) -> Nest:
        with own_draws():
            return self._batch(indices)[0]

    def marks(self) -> Marks | None:
        return _marks_of_samples(
            self, self.source, lambda keys: [then_reseeded(self._batch, one)[0] for one in keys]
        )

    def _batch(self, indices: Iterable[int]) -> Batch:
        return self.convert(_stacked([self.source[index] for index in indices]))

    def peek(self) -> Batch:
        if not self.rows:
            raise self._spent()
        return self._batch(self.rows[: self.batch_size])


def _warn_of_other_batches(source: object) -> None:
    warn(
        f"fit: the {type(source).__name__} does not give the batches that it gave before the "
        "interruption, so it goes on with new draws. To repeat a run, give it a seeded generator "
        "that nothing else draws from."
    )


class StreamAdapter(DataAdapter):
    """A generator goes on from epoch to epoch. Anything else is iterated again when it ends.

    Args:
        batch_size: If the source gives single samples.
    """

    stored_name, reads_again = "StreamFeed", True

    def __init__(
        self,
        source: Any,
        convert: Convert,
        steps: int | None,
        goes_on: bool = False,
        batch_size: int | None = None,
    ) -> None:
        self.is_single_use = isinstance(source, Iterator)
        super().__init__(source, steps, goes_on or self.is_single_use, False)
        self.convert, self.batch_size = convert, batch_size
        self.unread: Iterator[Any] | None = None
        if self.is_single_use:
            self.unread = self._iterate()
        self.last: list[Any] = []  # The batch that was read last, if any.

    def _length(self) -> int | None:
        if hasattr(self.source, "cardinality"):  # tf.data's is negative if it is not known.
            return max(int(self.source.cardinality()), 0) or None
        return len(self.source) if isinstance(self.source, list) else None

    def _spent(self) -> ValueError:
        return ValueError(
            f"The {type(self.source).__name__} ran out of batches. Pass one that never ends, with "
            f"{self.steps_name}; or arrays, a data.Dataset, a utils.Sequence or another object "
            "that can be iterated anew for each epoch."
        )

    def line_up(self) -> None:
        lining_up.refuse_tensorflows_shuffle(self.source)

    def _iterate(self) -> Iterator[Any]:
        items = getattr(self.source, "as_numpy_iterator", lambda: iter(self.source))()
        if self.batch_size is None:
            return items
        return map(_stacked, iter(lambda: list(islice(items, self.batch_size)), []))

    def _batches(self, seed: int) -> Iterator[Any]:
        return self._iterate() if self.unread is None else self.unread

    def _open(self, seed: int) -> Iterator[Batch]:
        batches = self._batches(seed)
        self.last = self._read_again(batches)
        return map(self._converted, batches)

    def _converted(self, batch: Any) -> Batch:
        converted, self.last = self.convert(batch), [batch]
        return converted

    def _last_digest(self) -> str | None:
        return digest_of(self.convert(self.last[0])[0]) if self.last and self.used else None

    def position(self) -> dict[str, Any]:
        return super().position() | {"last": self._last_digest()}

    def resume(self, position: dict[str, Any], rewind: Rewind = None) -> None:
        super().resume(position, rewind)
        if position.get("last") not in (None, self._last_digest()):
            _warn_of_other_batches(self.source)

    def peek(self) -> Batch:
        if self.unread is None:
            return super().peek()
        for first in self.unread:  # It goes back to the source, where `resume` counts it too.
            self.unread = chain([first], self.unread)
            return self.convert(first)
        raise self._spent()


class LoaderAdapter(StreamAdapter):
    """A torch `DataLoader` draws its order and its workers' seeds as it gives its first batch."""

    stored_name = "LoaderFeed"

    def __init__(self, loader: Any, convert: Convert, steps: int | None, goes_on: bool) -> None:
        super().__init__(loader, convert, steps, goes_on)
        self.divided: loaders.DividedLoader | None = None
        self.is_random = not is_a(loader.dataset, TORCH_DATA, "IterableDataset")
        samplers = _samplers(loader)
        if any(getattr(sampler, "num_replicas", 1) > 1 for sampler in samplers):
            raise ValueError(
                "Got a DataLoader with a DistributedSampler, expected one that gives every process "
                "the same batches, of which each takes its own rows. Leave the sampler out."
            )
        if loader.persistent_workers:
            self.inexact = "its workers keep state of their own. Pass persistent_workers=False"
        elif not getattr(loader, "in_order", True):
            self.inexact = "its batches come in no fixed order. Pass in_order=True"

    def _last_digest(self) -> str | None:
        """A sampled data set may share torch's generator with the model, and loses nothing."""
        return None if self.is_random else super()._last_digest()

    def _length(self) -> int | None:
        try:
            return len(self.source) if self.is_random else None
        except TypeError:  # Its sampler has no length.
            return None

    def line_up(self) -> None:
        self.source = lining_up.unshuffled_loader(self.source)

    def _tensors(self, batch: Any) -> Nest:
        return self.convert(batch)[0]

    def marks(self) -> Marks | None:
        if not loaders.can_be_divided(loader := self.source):
            return None
        collate = partial(then_reseeded, loader.collate_fn)
        return _marks_of_samples(
            self,
            loader.dataset,
            lambda keys: map(self._tensors, loaders.read(loader, keys, collate_fn=collate)),
        )

    def _converted(self, batch: Any) -> Batch:
        return (batch, len(batch.keys)) if type(batch) is Unread else super()._converted(batch)

    def _batches(self, seed: int) -> Iterator[Any]:
        if not self.is_random:
            return self._iterate()
        if self.portion:
            self.divided = self.divided or loaders.DividedLoader(
                self.source, self._tensors, self.portion
            )
            return self.divided.batches(seed)
        with rng.seeded(seed):
            batches = self._iterate()
            return chain(list(islice(batches, 1)), batches)


class PipelineAdapter(DataAdapter):
    """From a `kerasish.data.Dataset`. One that only picks rows of arrays is cut like arrays.

    A function in it may have state that nobody sees. So a position has a digest of the last batch,
    which `resume` makes again.
    """

    stored_name, reads_again = "PipelineFeed", True

    def __init__(
        self, dataset: Any, check: Callable[[Nest], Arrays], steps: int | None, trains: bool
    ) -> None:
        super().__init__(dataset, steps, trains, True)
        self.stage = stage = dataset._kerasish_stage
        self.how = {"trains": trains, "in_source_order": False, "feeds_steps": True}
        for shuffle in stage.reshuffling if trains else ():
            shuffle.by_hand.forget()
        self.check, self.number = check, stage.next_pass
        self.arrays = None if stage.arrays is None else self._checked(stage.arrays)
        self.last: tuple[tuple[int, int, int], Nest] | None = None  # A place, and its batch.
        self.differs: str | None = None

    @property
    def inexact(self) -> str | None:  # type: ignore[override]
        return self.stage.inexact or self.differs

    def _length(self) -> int | None:
        return max(int(self.source.cardinality()), 0) or None

    def line_up(self) -> None:
        self.how["in_source_order"] = True
        if self.arrays is not None:
            self._expect_labels(self.arrays)

    def _expect_labels(self, batch: Arrays) -> None:
        for shuffle in self.stage.reshuffling:
            if batch.y is not None or shuffle.holds_several:
                shuffle.by_hand.predicts("Dataset")

    def _checked(self, batch: Nest) -> Arrays:
        return self.check(self.stage.headers.as_frames(batch))

    def _batches(self, seed: int, number: int, skip: int) -> Iterator[Batch]:
        for index, batch in enumerate(self.stage.read(seed, number, skip, **self.how), skip):
            self.last = (seed, number, index), batch
            checked = self._checked(batch)
            if not index and self.how["in_source_order"]:
                self._expect_labels(checked)
            yield checked.as_batch()

    def _own_files(self, files: Any, portion: Portion, seed: int) -> Iterator[Batch]:
        """Threads read ahead, each the rows of one batch."""
        from kerasish.data.dataset import passes  # Late, since most runs have no Dataset.

        def stacked(rows: np.ndarray) -> Nest:
            return _stacked([files.sample(row) for row in rows])

        def load(rows: np.ndarray) -> Nest:
            return self._checked(stacked(rows)).as_batch()[0]

        def ahead(rows: np.ndarray, own: slice) -> tuple:
            return rows, own, stacked(rows[own])

        blocks = files.batches.read_rows(seed, self.number, self.used, **self.how)
        tasks = (partial(ahead, rows, portion(len(rows))) for block in blocks for rows in block)
        run = passes.Pass(passes.Shared(), seed, self.number)
        read = partial(passes.in_order, run, tasks, files.threads, files.threads + 1)
        for rows, own, batch in passes.whole_pass(read, run.shared):
            yield Unread(rows, load, (own, self._checked(batch).as_batch()[0])), len(rows)

    def _open(self, seed: int) -> Iterator[Batch]:
        if self.portion and self.stage.files:
            return self._own_files(self.stage.files, self.portion, seed)
        if (arrays := self.arrays) is None:
            return self._batches(seed, self.number, self.used)
        blocks = self.stage.read_rows(seed, self.number, self.used, **self.how)
        cut = arrays.unread if self.portion else arrays.batches
        return chain.from_iterable(cut(rows.shape[1], rows.ravel()) for rows in blocks)

    def marks(self) -> Marks | None:
        if self.stage.files:
            return [self.stage.files.mark]
        return None if self.arrays is None else self.arrays.marks()

    def position(self) -> dict[str, Any]:
        last = self.last and [*self.last[0], digest_of(self.last[1])]
        return super().position() | {"last": last, "draws": bool(self.stage.inexact)}

    def resume(self, position: dict[str, Any], rewind: Rewind = None) -> None:
        """With `rewind`, its functions see the whole pass so far again."""
        super().resume(position, rewind)
        for shuffle in self.stage.reshuffling:  # A later call of `fit` goes on counting.
            shuffle.passes = max(shuffle.passes, self.number)
        last = position.get("last")
        is_in_pass = last and last[:3] == [self.seed, self.number, self.used - 1]
        if rewind and is_in_pass:
            self.stream = self._batches(self.seed or 0, self.number, 0)
            self._read_again(self.stream)
        elif last and not rewind and not self.inexact:
            next(again := self._batches(*last[:3]), None)
            self.stream = again if is_in_pass else self.stream
        else:
            return
        if self.position()["last"] != last and (rewind or not self.inexact):
            self.differs = "it gives other batches than it did before the interruption"
            _warn_of_other_batches(self.source)
