"""`Dataset`: `tf.data`'s pipelines, in ordinary Python."""

import bisect
import builtins
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kerasish.base import checks, dtypes, module_claims, nest, paths, seeds
from kerasish.base.types import Config, DType, Nest, PathLike
from kerasish.data.dataset import (
    elements,
    joining,
    nesting,
    ordering,
    passes,
    rows,
    saving,
    specs,
    splitting,
    streams,
)
from kerasish.data.dataset.headers import Headers
from kerasish.data.dataset.options import Options
from kerasish.data.dataset.passes import AUTOTUNE, Pass, UserFunction
from kerasish.data.dataset.stage import Open, Size, Stage, of_columns, of_list, replayed
from kerasish.data.lining_up import read_by_hand

INFINITE_CARDINALITY, UNKNOWN_CARDINALITY = -1, -2
_AUTO_PREFETCH = 2


def _count(owner: str, name: str, value: Any, least: int | None = 1) -> int:
    """Takes what `cardinality` gives, too."""
    value = elements.to_leaf(value).item() if getattr(value, "shape", None) == () else value
    return checks.integer(f"Dataset.{owner}", name, value, least)


def _shares(owner: str, name: str, weights: Any, count: int | None = None) -> np.ndarray:
    array = np.asarray(elements.to_leaf(list(weights)), "float64")
    if (
        array.shape != (count or len(array),)
        or not (array >= 0).all()
        or not 0 < array.sum() < math.inf
    ):
        expected = f"{count or 'some'} numbers, none negative and not all 0"
        raise checks.refuse(f"Dataset.{owner}", name, weights, expected)
    return array / array.sum()


def matching_files(patterns: Any) -> list[str]:
    """Sorted. As in TensorFlow, `**` is `*`."""
    patterns = [patterns] if paths.is_path(patterns) else patterns
    single = (re.sub(r"\*+", "*", paths.resolve(pattern)) for pattern in patterns)
    return sorted({path for pattern in single for path in paths.glob(pattern)})


class _Iterator:
    """One pass. A `Checkpoint` keeps its place."""

    def __init__(self, stage: Stage, convert: Callable[[Nest], Nest], by_hand: bool = True) -> None:
        self._stage, self._convert = stage, convert
        histories = [shuffle.by_hand for shuffle in stage.reshuffling]
        seed = seeds.next_seed(None) if histories or stage.functions else 0
        lines_up = by_hand and bool(histories) and all(x.follows_predict for x in histories)
        self.load_state_dict({"pass": [seed, stage.next_pass], "used": 0, "lines_up": lines_up})
        if by_hand:
            self._stream: Iterator[Nest] = read_by_hand(self._stream, histories, lines_up)

    def state_dict(self) -> Config:
        return dict(self._place)

    def load_state_dict(self, state: Config) -> None:
        self._place, (seed, number) = dict(state), state["pass"]
        how = {"is_repeatable": False, "in_source_order": state["lines_up"]}
        self._stream = self._stage.read(seed, number, state["used"], **how)

    def __iter__(self) -> "_Iterator":
        return self

    def __next__(self) -> Nest:
        with module_claims.set_aside():  # A stage on another thread may call a torch module.
            element = next(self._stream)
            self._place["used"] += 1
            return self._convert(element)

    next = get_next = __next__


class Dataset:
    """A series of elements that can be read any number of times.

    Start with `from_tensor_slices`, `from_generator`, `list_files` or `range`. Each method returns
    a new data set, and nothing is computed until one is read. An element is an array or a string,
    or a tuple or dict of those. `name` labels a stage in error messages, where it has any.

    Args:
        stage: For the library's own use. The functions above make it.

    >>> squares = kerasish.data.Dataset.range(5).map(lambda x: x * x).batch(2)
    >>> [batch.tolist() for batch in squares]
    [[0, 1], [4, 9], [16]]
    """

    def __init__(self, stage: Any) -> None:
        if not isinstance(stage, Stage):
            raise TypeError("Make a Dataset with one of its functions, such as from_tensor_slices.")
        self._stage = stage

    def _then(self, open: Open, size: Size, **changes: Any) -> "Dataset":
        return Dataset(self._stage.then(open, size, **changes))

    # Sources

    @staticmethod
    def from_tensor_slices(tensors: Nest, name: str | None = None) -> "Dataset":
        """The rows of an array, or of a tuple or dict of arrays. A list counts as one array.

        >>> pairs = kerasish.data.Dataset.from_tensor_slices((np.ones((4, 3)), np.arange(4)))
        >>> len(pairs), [spec.shape for spec in pairs.element_spec]
        (4, [(3,), ()])
        """
        try:
            columns = elements.from_user(tensors, rows.to_column)
            headers = Headers.of(tensors)
            return Dataset(of_columns(columns, elements.row_count(columns), headers))
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name or 'Dataset.from_tensor_slices'}: {error}") from None

    @staticmethod
    def from_tensors(tensors: Nest, name: str | None = None) -> "Dataset":
        """One element."""
        stage = of_list([elements.from_user(tensors)], is_batched=True)
        return Dataset(replace(stage, headers=Headers.of(tensors)))

    @staticmethod
    def from_generator(
        generator: Callable[..., Any],
        output_types: Nest = None,
        output_shapes: Nest = None,
        args: tuple | None = None,
        output_signature: Nest = None,
        name: str | None = None,
    ) -> "Dataset":
        """What `generator(*args)` yields. It is called again for each pass.

        Elements are cast to, and checked against, `output_signature` (a nest of `TensorSpec`) or
        the older `output_types` and `output_shapes`. Without either they are taken as they come.
        """
        label = name or "Dataset.from_generator"
        if isinstance(generator, Iterator):
            raise TypeError(
                f"{label}: got a generator, which can be read only once, expected the function "
                "that makes it. Pass `make`, or `lambda: make(...)`, instead of `make(...)`."
            )
        source = UserFunction(label, generator, 0, binds=False)
        source.inexact = f"{source.label} may not yield the same elements again"
        convert, stated = specs.declared(label, output_types, output_shapes, output_signature)
        convert = (headers := Headers()).noting(convert)
        spec = None if stated is None else lambda: stated
        order, given = streams.OneOrder(source.label), tuple(args or ())
        open = replayed(
            lambda run: order.checked(run, streams.generate(run, source, given, convert))
        )
        return Dataset(Stage(open, None, spec, headers=headers, functions=(source,)))

    @staticmethod
    def list_files(
        file_pattern: Any,
        shuffle: bool | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """The paths that match one glob pattern or several: shuffled, or else sorted."""
        patterns = [file_pattern] if paths.is_path(file_pattern) else list(file_pattern)
        if not (found := matching_files(patterns)):
            shown = ", ".join(repr(paths.shown(pattern)) for pattern in patterns)
            raise FileNotFoundError(f"{name or 'Dataset.list_files'}: no file matches {shown}.")
        files = Dataset.from_tensor_slices(found)
        return files.shuffle(len(found), seed) if shuffle or shuffle is None else files

    @staticmethod
    def range(*args: int, output_type: DType = "int64", name: str | None = None) -> "Dataset":
        """The numbers of Python's `range`."""
        numbers = builtins.range(*args)
        column = rows.Range(numbers, dtypes.standardize_dtype(output_type))
        return Dataset(replace(of_columns(column, len(numbers), Headers()), is_count=True))

    @staticmethod
    def counter(
        start: int = 0, step: int = 1, dtype: DType = "int64", name: str | None = None
    ) -> "Dataset":
        """`start`, `start + step` and so on, without end."""
        start, step = _count("counter", "start", start, None), _count("counter", "step", step, None)
        number = np.dtype(dtypes.standardize_dtype(dtype)).type

        def open(run: Pass, skip: int) -> Iterator[Nest]:
            return map(number, itertools.count(start + skip * step, step))

        return Dataset(Stage(open, math.inf, is_count=True))

    @staticmethod
    def random(
        seed: int | None = None,
        rerandomize_each_iteration: bool | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """Endless random integers below 2**32.

        Args:
            seed: Makes the numbers repeat from run to run.
            rerandomize_each_iteration: Whether each pass has new ones. By default it has, unless
                there is a seed.
            name: Accepted as in `tf.data`, with no effect.
        """
        seed = None if seed is None else _count("random", "seed", seed, None)
        redraws = seed is None if rerandomize_each_iteration is None else rerandomize_each_iteration
        return Dataset(ordering.random_numbers(seed, redraws))

    @staticmethod
    def zip(*args: Nest, datasets: Nest = None, name: str | None = None) -> "Dataset":
        """Joins the elements of data sets, given as arguments or in a nest, until one ends."""
        if bool(args) == (datasets is not None):
            raise TypeError("Dataset.zip: expected data sets, either by position or as `datasets`.")
        template = datasets if not args else args[0] if len(args) == 1 else args
        template = tuple(template) if isinstance(template, list) else template
        stages = [_checked("zip", part)._stage for part in nest.flatten(template)]
        return Dataset(joining.zipped(template, stages))

    def concatenate(self, dataset: "Dataset", name: str | None = None) -> "Dataset":
        """These elements, then those of `dataset`."""
        return Dataset(joining.concatenated(self._stage, _checked("concatenate", dataset)._stage))

    @staticmethod
    def sample_from_datasets(
        datasets: Sequence["Dataset"],
        weights: Any = None,
        seed: int | None = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
    ) -> "Dataset":
        """Takes each element from one of `datasets`, drawn at random.

        Args:
            datasets: A list of data sets whose elements are alike.
            weights: The chance of each. By default they are equal.
            seed: Makes the draws repeat from run to run.
            stop_on_empty_dataset: Whether to end when one has ended, or go on with the others.
            rerandomize_each_iteration: Whether each pass has new draws. By default it has, unless
                there is a seed.
        """
        owner = "sample_from_datasets"
        stages = _stages_of(owner, datasets)
        given = [1] * len(stages) if weights is None else weights
        shares = _shares(owner, "weights", given, len(stages))
        stages, shares = list(itertools.compress(stages, shares)), shares[shares > 0]

        def pick(draw: int, live: list[int]) -> int:
            ends = shares[live].cumsum()
            return live[bisect.bisect_right(ends, draw / 2**32 * ends[-1])]

        draws = Dataset.random(seed, rerandomize_each_iteration)._stage
        joined = joining.directed(stages, draws, pick, stop_on_empty_dataset)
        goes_on = not stop_on_empty_dataset and any(stage.size == math.inf for stage in stages)
        return Dataset(replace(joined, size=math.inf) if goes_on else joined)

    @staticmethod
    def choose_from_datasets(
        datasets: Sequence["Dataset"], choice_dataset: "Dataset", stop_on_empty_dataset: bool = True
    ) -> "Dataset":
        """For each index in `choice_dataset`, the next element of that one of `datasets`."""
        owner = "choose_from_datasets"
        stages = _stages_of(owner, datasets)

        def pick(choice: Nest, live: list[int]) -> int:
            if not 0 <= (at := streams.whole_number(choice)) < len(stages):
                raise checks.refuse(f"Dataset.{owner}", "choice", at, f"0 to {len(stages) - 1}")
            return at

        choices = _checked(owner, choice_dataset)._stage
        return Dataset(joining.directed(stages, choices, pick, stop_on_empty_dataset))

    # Functions of elements

    def _calling(self, label: str, function: Callable[..., Any]) -> tuple[UserFunction, dict]:
        stage = self._stage
        caller = UserFunction(label, function, stage.depth + 1)
        return caller, {"functions": (*stage.functions, caller)}

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """Calls an ordinary Python function on each element. A tuple gives it several arguments.

        Args:
            map_func: Takes an element, and returns the new one.
            num_parallel_calls: How many threads call it, or `AUTOTUNE` for one on each core.
            deterministic: False would allow any order. The order is kept in either case.
            name: What error messages call this stage.

        >>> pairs = kerasish.data.Dataset.from_tensor_slices(([1, 2], [10, 20]))
        >>> [int(total) for total in pairs.map(lambda x, y: x + y)]
        [11, 22]
        """
        stage = self._stage
        threads = passes.thread_count("Dataset.map", "num_parallel_calls", num_parallel_calls)
        function, changes = self._calling(name or "Dataset.map", map_func)
        convert = (headers := stage.headers.under(None)).noting(elements.from_result)

        def open(run: Pass, skip: int) -> Iterator[Nest]:
            return streams.apply(run, function, convert, stage.elements(run, skip), skip, threads)

        def spec() -> Nest:
            return specs.of_element(mapped._stage.first(), specs.free_axes(self.element_spec))

        mapped = Dataset(stage.in_place(open, spec=spec, headers=headers, **changes))
        return mapped

    def _some(self, open: Callable[[Pass, Iterator[Nest]], Iterator], **changes: Any) -> "Dataset":
        """For a stage that is given these elements, and gives an unknown number."""
        stage = self._stage
        opened = replayed(lambda run: open(run, splitting.offered(stage, run)))
        frozen = stage.numbered or frozenset()
        return Dataset(splitting.choosing(stage, frozen, opened, None, **changes))

    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> "Dataset":
        """The elements for which `predicate` returns True."""
        function, changes = self._calling(name or "Dataset.filter", predicate)
        return self._some(lambda run, items: streams.keep(run, function, items), **changes)

    def take_while(self, predicate: Callable[..., Any], name: str | None = None) -> "Dataset":
        """The elements before the first for which `predicate` returns False."""
        function, changes = self._calling(name or "Dataset.take_while", predicate)
        return self._some(lambda run, items: streams.keep_while(run, function, items), **changes)

    def unique(self, name: str | None = None) -> "Dataset":
        """The first of each number or string."""
        return self._some(lambda _, items: streams.unique(items))

    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> "Dataset":
        """Leaves out the elements for which a function fails, and the rest of a damaged file.

        It reaches back to the nearest `zip`, `take`, `skip`, `shard` or `cache`. Faults of the
        code, such as a `NameError` or `TypeError`, are raised, as is a failure of every element.
        """
        stage = self._stage

        def open(run: Pass) -> Iterator[Nest]:
            return streams.without_errors(
                lambda on_error: stage.elements(replace(run, on_error=on_error)), log_warning
            )

        size = math.inf if stage.size == math.inf else None

        def spec() -> Nest:
            try:
                return self.element_spec
            except Exception:  # The first element may be one of those that fail.
                return specs.of_element(rest._stage.first())

        rest = self._then(replayed(open), size, spec=spec, span=stage.span and stage.span.inexact())
        return rest

    def rejection_resample(
        self,
        class_func: Callable[..., Any],
        target_dist: Any,
        initial_dist: Any = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """Pairs of a class and an element. It drops some, so that classes come as in `target_dist`.

        Args:
            class_func: Gives each element's class, counted from 0.
            target_dist: The wanted share of each class.
            initial_dist: The share that each class has now. By default it is estimated from the
                elements so far.
            seed: Makes the draws repeat from run to run.
            name: What error messages call this stage.
        """
        owner = "rejection_resample"
        target = _shares(owner, "target_dist", target_dist)
        known = initial_dist is not None
        initial = _shares(owner, "initial_dist", initial_dist, len(target)) if known else None
        function, changes = self._calling(name or f"Dataset.{owner}", class_func)
        draws = Dataset.random(seed)._stage

        def open(run: Pass, items: Iterator[Nest]) -> Iterator[Nest]:
            run, counts = run.for_choosing(), np.full(len(target), 10.0)
            for index, (item, draw) in enumerate(zip(items, draws.elements(run), strict=False)):
                if (kind := function(run, index, item, streams.whole_number)) is None:
                    continue
                if not 0 <= kind < len(target):
                    raise ValueError(
                        f"{function.label} gave {kind}, expected 0 to {len(target) - 1}."
                    )
                counts[kind] += 1
                ratios = target / np.maximum(counts if initial is None else initial, 1e-30)
                if draw / 2**32 * ratios.max() < ratios[kind]:
                    yield np.int32(kind), item

        return self._some(open, spec=None, headers=self._stage.headers.under((1,)), **changes)

    def _interleaved(self, owner: str, label: str | None, function: Any, *counts: int) -> "Dataset":
        caller, changes = self._calling(label or f"Dataset.{owner}", function)
        headers = Headers(parts=[(None, self._stage.headers)])
        expand = nesting.by_function(caller, lambda x: _checked(owner, x), headers)
        changes |= {"spec": None, "headers": headers}
        return Dataset(nesting.interleaved(self._stage, expand, *counts, **changes))

    def flat_map(self, map_func: Callable[..., Any], name: str | None = None) -> "Dataset":
        """The elements of the data sets that `map_func` returns, one after the other."""
        return self._interleaved("flat_map", name, map_func, 1, 1, 1)

    def interleave(
        self,
        map_func: Callable[..., Any],
        cycle_length: int | None = None,
        block_length: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """Like `flat_map`, but several of the data sets take turns.

        Args:
            map_func: Takes an element, and returns a data set.
            cycle_length: How many data sets take turns. The default and `AUTOTUNE` are 8, on every
                machine.
            block_length: How many elements each gives in a turn. The default is 1.
            num_parallel_calls: How many of them are read ahead, each on a thread.
            deterministic: False would allow any order. The order is kept in either case.
            name: What error messages call this stage.

        >>> Dataset = kerasish.data.Dataset
        >>> turns = Dataset.range(2).interleave(lambda x: Dataset.from_tensors(x).repeat(2))
        >>> [int(x) for x in turns]
        [0, 1, 0, 1]
        """
        owner, cycle = "Dataset.interleave", AUTOTUNE if cycle_length is None else cycle_length
        counts = (
            passes.thread_count(owner, "cycle_length", cycle, for_order=True),
            1 if block_length is None else _count("interleave", "block_length", block_length),
            passes.thread_count(owner, "num_parallel_calls", num_parallel_calls),
        )
        return self._interleaved("interleave", name, map_func, *counts)

    def scan(
        self, initial_state: Nest, scan_func: Callable[..., Any], name: str | None = None
    ) -> "Dataset":
        """Like `map`, with a state: `scan_func(state, element)` gives the next one and a result.

        >>> sums = kerasish.data.Dataset.range(4).scan(0, lambda total, x: (total + x, total + x))
        >>> [int(x) for x in sums]
        [0, 1, 3, 6]
        """
        stage, state = self._stage, elements.from_user(initial_state)
        function, changes = self._calling(name or "Dataset.scan", scan_func)
        open = replayed(lambda run: streams.scan(run, function, state, stage.elements(run)))
        changes |= {"headers": stage.headers.under(None), "numbered": stage.numbering()}
        return self._then(open, stage.size, spec=None, **changes)

    def enumerate(self, start: int = 0, name: str | None = None) -> "Dataset":
        """Pairs of a running number and an element."""
        stage, start = self._stage, checks.integer("Dataset.enumerate", "start", start, None)

        def open(run: Pass, skip: int) -> Iterator[Nest]:
            numbers = map(np.int64, itertools.count(start + skip))
            return zip(numbers, stage.elements(run, skip), strict=False)

        number = specs.TensorSpec((), "int64")
        return self._then(
            open,
            stage.size,
            spec=lambda: (number, self.element_spec),
            headers=stage.headers.under((1,)),
            numbered=stage.numbering(),
            span=stage.span and stage.span.inexact(),
        )

    def apply(self, transformation_func: Callable[["Dataset"], "Dataset"]) -> "Dataset":
        """`transformation_func(self)`, for use in a chain of calls."""
        return _checked("apply", transformation_func(self))

    # Order and number

    def shuffle(
        self,
        buffer_size: int,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> "Dataset":
        """Draws each element at random from a buffer of the next `buffer_size`.

        Args:
            buffer_size: For a full shuffle, at least the length, or `UNKNOWN_CARDINALITY`.
            seed: Equal seeds give data sets of equal length, with equal buffers, the same orders.
            reshuffle_each_iteration: Whether each pass has a new order.
            name: Accepted as in `tf.data`, with no effect.
        """
        stage = self._stage
        is_whole = buffer_size == UNKNOWN_CARDINALITY and stage.size != math.inf
        size = 2**62 if is_whole else _count("shuffle", "buffer_size", buffer_size)
        seed = None if seed is None else _count("shuffle", "seed", seed, None)
        reshuffles = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        return Dataset(ordering.shuffled(stage, size, seed, reshuffles))

    def repeat(self, count: int | None = None, name: str | None = None) -> "Dataset":
        """`count` passes in a row. None or -1 never ends."""
        count = -1 if count is None else _count("repeat", "count", count, -1)
        return Dataset(ordering.repeated(self._stage, count))

    def take(self, count: int, name: str | None = None) -> "Dataset":
        """The first `count` elements, or all if there are fewer or `count` is -1.

        After a `shuffle`, they are the same in every pass, and `skip` gives the others.
        """
        count = _count("take", "count", count, -1)
        return Dataset(splitting.part(self._stage, 0, None if count < 0 else count))

    def skip(self, count: int, name: str | None = None) -> "Dataset":
        """All but the first `count` elements. -1 leaves none."""
        count = _count("skip", "count", count, -1)
        return Dataset(splitting.part(self._stage, max(count, 0), 0 if count < 0 else None))

    def shard(self, num_shards: int, index: int, name: str | None = None) -> "Dataset":
        """Every `num_shards`th element, from the one at `index`."""
        count, index = _count("shard", "num_shards", num_shards), _count("shard", "index", index, 0)
        if index >= count:
            raise checks.refuse("Dataset.shard", "index", index, f"less than num_shards, {count}")
        return Dataset(splitting.shard(self._stage, count, index))

    # Batches

    def _batches(self, size: int, drop: bool, join: Callable, spec: Callable) -> "Dataset":
        stage = self._stage
        count = stage.size
        if count not in (None, math.inf):
            count = count // size if drop else -(-count // size)

        def open(run: Pass, skip: int) -> Iterator[Nest]:
            return streams.batch(stage.elements(run, skip * size), size, drop, join, skip)

        def batch_spec() -> Nest:
            return specs.reshaped(spec(), lambda shape: (size if drop else None, *shape))

        span = stage.span and stage.span.batched(size)
        return self._then(open, count, spec=batch_spec, is_batched=True, span=span)

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """Stacks elements along a new first axis. The last batch may be short.

        Args:
            batch_size: The elements in a batch. They must have one shape.
            drop_remainder: Whether to leave out a short last batch.
            num_parallel_calls: The most threads to use. Stacking takes one, and keeps the order.
            deterministic: False would allow any order. The order is kept in either case.
            name: Accepted as in `tf.data`, with no effect.
        """
        stage, size = self._stage, _count("batch", "batch_size", batch_size)

        def join(group: list[Nest]) -> Iterator[Any]:
            return map(elements.stack, elements.columns(group))

        def open_rows(run: Pass, skip: int) -> Iterator[Any]:
            return rows.batch(stage.open(run, skip * size), size, drop_remainder)

        batched = self._batches(size, drop_remainder, join, lambda: self.element_spec)
        if stage.columns is None or stage.is_batched:
            return batched
        return Dataset(replace(batched._stage, open=open_rows, columns=stage.columns))

    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Nest = None,
        padding_values: Nest = None,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> "Dataset":
        """Like `batch`, but pads the end of each axis.

        Args:
            batch_size: The elements in a batch.
            padded_shapes: A shape for each array of an element. None is the longest in the batch.
            padding_values: One value, or one for each array. The default is 0, or "".
            drop_remainder: Whether to leave out a short last batch.
            name: Accepted as in `tf.data`, with no effect.

        >>> rows = kerasish.data.Dataset.range(1, 3).map(lambda n: np.full(int(n), 7))
        >>> rows.padded_batch(2).get_single_element().tolist()
        [[7, 0], [7, 7]]
        """
        size = _count("padded_batch", "batch_size", batch_size)

        def shapes(template: Nest) -> list:
            stated = specs.for_each_leaf("padded_shapes", template, padded_shapes)
            return list(map(specs.shape_of, stated))

        def join(group: list[Nest]) -> Iterator[Any]:
            values = specs.for_each_leaf("padding_values", group[0], padding_values, True)
            return map(elements.pad_and_stack, elements.columns(group), shapes(group[0]), values)

        def spec() -> Nest:
            before = self.element_spec
            padded = [
                specs.TensorSpec(shape or (None,) * len(one.shape), one.dtype)
                for one, shape in zip(nest.flatten(before), shapes(before), strict=True)
            ]
            return nest.pack(before, padded)

        return self._batches(size, drop_remainder, join, spec)

    def unbatch(self, name: str | None = None) -> "Dataset":
        """The rows of each element."""
        stage = self._stage
        open = replayed(lambda run: streams.unbatch(stage.elements(run)))

        def spec() -> Nest:
            return specs.reshaped(self.element_spec, lambda shape: shape[1:])

        # The rows of an element that was shuffled whole may be a sequence.
        span = stage.span.inexact() if stage.span and (stage.span.scale or 1) > 1 else None
        return self._then(open, None, spec=spec, is_batched=False, span=span)

    def window(
        self,
        size: int,
        shift: int | None = None,
        stride: int = 1,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> "Dataset":
        """Windows of `size` elements, each a data set, or a tuple or dict of them.

        Args:
            size: The elements in a window.
            shift: How far each window starts after the one before. The default is `size`.
            stride: The distance between a window's elements.
            drop_remainder: Whether to leave out the short windows at the end.
            name: Accepted as in `tf.data`, with no effect.

        >>> windows = kerasish.data.Dataset.range(4).window(3, shift=1, drop_remainder=True)
        >>> [batch.tolist() for batch in windows.flat_map(lambda window: window.batch(3))]
        [[0, 1, 2], [1, 2, 3]]
        """
        stage, size = self._stage, _count("window", "size", size)
        shift = size if shift is None else _count("window", "shift", shift)
        stride, count = _count("window", "stride", stride), stage.size
        if count not in (None, math.inf):
            count = max(-(-(count - drop_remainder * (size - 1) * stride) // shift), 0)

        def open(run: Pass, skip: int) -> Iterator[Nest]:
            items = stage.elements(run, skip * shift)
            for group in streams.windows(items, size, shift, stride, drop_remainder):
                parts = (Dataset(of_list(list(column))) for column in elements.columns(group))
                yield nest.pack(group[0], parts)

        return self._then(open, count, spec=None, headers=stage.headers.under(None))

    def rebatch(
        self, batch_size: int, drop_remainder: bool = False, name: str | None = None
    ) -> "Dataset":
        """The same rows in batches of another size."""
        return self.unbatch().batch(batch_size, drop_remainder)

    def group_by_window(
        self,
        key_func: Callable[..., Any],
        reduce_func: Callable[..., "Dataset"],
        window_size: int | None = None,
        window_size_func: Callable[[Any], int] | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """The elements of `reduce_func(key, window)`, for windows of elements that have one key.

        Args:
            key_func: Gives an integer for each element.
            reduce_func: Takes a key and a data set of its elements, and returns a data set.
            window_size: How many elements of one key make a window. The last may have fewer.
            window_size_func: Gives the size for a key, in place of `window_size`.
            name: What error messages call this stage.

        >>> numbers = kerasish.data.Dataset.range(4)
        >>> groups = numbers.group_by_window(lambda x: x % 2, lambda key, part: part.batch(2), 2)
        >>> [group.tolist() for group in groups]
        [[0, 2], [1, 3]]
        """
        owner = "group_by_window"
        if (window_size is None) == (window_size_func is None):
            raise TypeError(f"Dataset.{owner}: expected either window_size or window_size_func.")
        function, changes = self._calling(name or f"Dataset.{owner}", key_func)

        def size_of(key: int) -> int:
            size = window_size_func(np.int64(key)) if window_size_func else window_size
            return _count(owner, "window_size", size)

        def open(run: Pass, items: Iterator[Nest]) -> Iterator[Nest]:
            for key, group in nesting.groups(run, function, items, size_of):
                yield np.int64(key), Dataset(of_list(group))

        windows = self._some(open, spec=None, span=None, **changes)
        return windows._interleaved(owner, name, reduce_func, 1, 1, 1)

    def bucket_by_sequence_length(
        self,
        element_length_func: Callable[..., Any],
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Nest = None,
        padding_values: Nest = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> "Dataset":
        """Like `padded_batch`, but each batch has elements of about one length.

        Args:
            element_length_func: Gives the length of an element.
            bucket_boundaries: The lengths at which the next bucket starts.
            bucket_batch_sizes: One for each bucket, so one more than there are boundaries.
            padded_shapes: A shape for each array of an element. None is the longest in the batch.
            padding_values: One value, or one for each array. The default is 0, or "".
            pad_to_bucket_boundary: Whether to pad to the longest that the bucket may hold. Axes
                that `padded_shapes` leaves free are padded so, and without it the first.
            no_padding: Whether to stack the elements as they are, which needs equal shapes.
            drop_remainder: Whether to leave out each bucket's short last batch.
            name: What error messages call this stage.
        """
        owner = "Dataset.bucket_by_sequence_length"
        ends, sizes = list(map(int, bucket_boundaries)), list(map(int, bucket_batch_sizes))
        if len(sizes) != len(ends) + 1 or ends != sorted(ends):
            expected = f"one more than the bucket_boundaries, {ends}, which must rise"
            raise checks.refuse(owner, "bucket_batch_sizes", sizes, expected)

        def bucket_of(*element: Nest) -> int:
            return bisect.bisect_right(ends, streams.whole_number(element_length_func(*element)))

        def batched(bucket: int, window: Dataset) -> Dataset:
            if no_padding:
                return window.batch(sizes[bucket], drop_remainder)
            shapes = padded_shapes
            if pad_to_bucket_boundary:
                if bucket == len(ends):
                    raise ValueError(f"{owner}: got a length past the last boundary. Add one.")
                shapes = specs.padded_to(window._stage.first(), shapes, ends[bucket] - 1)
            return window.padded_batch(sizes[bucket], shapes, padding_values, drop_remainder)

        def spec() -> Nest:
            return self.padded_batch(1, padded_shapes).element_spec

        stage = self.group_by_window(bucket_of, batched, None, sizes.__getitem__, name or owner)
        return Dataset(replace(stage._stage, is_batched=True, spec=spec))

    # Speed

    def cache(self, filename: PathLike = "", name: str | None = None) -> "Dataset":
        """Keeps the elements, once a pass has read them all.

        Whatever is random before it is drawn once, and is the same in every pass.

        Args:
            filename: Keeps them on disk in its folder, and not in memory, for this process only.
            name: Accepted as in `tf.data`, with no effect.
        """
        if not filename:
            return Dataset(ordering.cached(self._stage))
        return self.snapshot(paths.split(paths.absolute(filename))[0])

    def snapshot(self, path: PathLike, name: str | None = None) -> "Dataset":
        """`cache`, on disk in the folder `path`."""
        paths.make_dirs(folder := paths.absolute(paths.local(path, "Dataset.cache")))
        return Dataset(ordering.cached(self._stage, folder))

    def save(self, path: PathLike, compression: str | None = None) -> None:
        """Writes one pass to the folder `path`, for `load`. `compression` is "GZIP" or None."""
        saving.save(_Iterator(self._stage, lambda item: item, by_hand=False), path, compression)

    @staticmethod
    def load(
        path: PathLike, element_spec: Nest = None, compression: str | None = None
    ) -> "Dataset":
        """What `save` wrote, read as it is needed, and checked against any `element_spec`."""
        folder = paths.absolute(path)  # The file says how it is compressed.
        return Dataset.from_generator(
            lambda: saving.load(folder), output_signature=element_spec, name="Dataset.load"
        ).assert_cardinality(saving.count(folder))

    def prefetch(self, buffer_size: int, name: str | None = None) -> "Dataset":
        """Makes up to `buffer_size` elements ahead, on a thread. `AUTOTUNE` is 2."""
        stage = self._stage
        ahead = AUTOTUNE if buffer_size is None else buffer_size
        ahead = _count("prefetch", "buffer_size", ahead, -1)
        ahead = _AUTO_PREFETCH if ahead == AUTOTUNE else ahead
        # Rows in memory are read in less time than it takes to hand them over.
        if not ahead or rows.are_in_memory(stage.columns):
            return Dataset(stage)
        return Dataset(
            stage.in_place(
                lambda run, skip: streams.prefetch(run, stage.elements(run, skip), ahead),
                files=stage.files,
            )
        )

    def with_options(self, options: Options, name: str | None = None) -> "Dataset":
        """The same elements, with `options` added to those set so far."""
        if not isinstance(options, Options):
            raise TypeError(f"Dataset.with_options: got {options!r:.60}, expected an Options.")
        stage, merged = self._stage, self.options().merge(options)

        def open(run: Pass, skip: int) -> Iterator[Any]:
            if most := merged.threading.private_threadpool_size:
                run.shared.most_threads = most
            return stage.open(run, skip)

        return Dataset(replace(stage, open=open, options=(merged,)))

    def options(self) -> Options:
        """A copy of those that `with_options` has set."""
        return functools.reduce(Options.merge, self._stage.options, Options())

    # Reading

    def assert_cardinality(self, expected_cardinality: int) -> "Dataset":
        """States the number of elements, so that `len` and `fit` know it. A pass checks it."""
        stage = self._stage
        count = _count("assert_cardinality", "expected_cardinality", expected_cardinality, -1)
        size = math.inf if count == INFINITE_CARDINALITY else count

        def open(run: Pass, skip: int) -> Iterator[Nest]:
            return streams.counted(stage.elements(run, skip), skip, size)

        return self._then(open, size, span=stage.span)

    def reduce(
        self, initial_state: Nest, reduce_func: Callable[..., Any], name: str | None = None
    ) -> Nest:
        """The last state, where `reduce_func(state, element)` gives the next."""
        state = elements.from_user(initial_state)
        for element in self._kerasish_elements():
            state = elements.from_result(reduce_func(elements.for_user(state), element))
        return self._stage.for_loops(state)

    def get_single_element(self, name: str | None = None) -> Nest:
        """The element of a data set that has just one."""
        if len(found := list(itertools.islice(self, 2))) != 1:
            count = "more than one element" if found else "no element"
            raise ValueError(f"Dataset.get_single_element: got {count}, expected one.")
        return found[0]

    def cardinality(self) -> Any:
        """The number of elements, or `INFINITE_CARDINALITY` or `UNKNOWN_CARDINALITY`."""
        size = self._stage.size
        codes: Any = {None: UNKNOWN_CARDINALITY, math.inf: INFINITE_CARDINALITY}
        return elements.for_user(np.int64(codes.get(size, size)))

    def __len__(self) -> int:
        if self._stage.size == math.inf:
            raise TypeError("The Dataset is infinite, so it has no length.")
        if self._stage.size is None:
            raise TypeError(
                "The length of the Dataset is unknown until it is read. To count its elements, "
                "use sum(1 for _ in dataset)."
            )
        return self._stage.size

    def __bool__(self) -> bool:
        return True

    @property
    def element_spec(self) -> Nest:
        """A `TensorSpec` for each array of an element. After `map` it reads the first element."""
        return self._stage.element_spec()

    def _kerasish_elements(self) -> _Iterator:
        """For `adapt`, whose pass has no bearing on the order of predictions."""
        return _Iterator(self._stage, elements.for_user, by_hand=False)

    def __iter__(self) -> _Iterator:
        return _Iterator(self._stage, self._stage.for_loops)

    def as_numpy_iterator(self) -> _Iterator:
        """The elements as plain arrays. As in `tf.data`, strings are bytes."""
        return _Iterator(self._stage, lambda item: nest.map_leaves(elements.as_numpy, item))

    def __getattr__(self, name: str) -> Any:
        if name in ("class_names", "file_paths"):
            raise AttributeError(
                f"Only the Dataset that was read from a directory has {name}, not those made from "
                "it. Keep the value before you call map, cache or prefetch."
            )
        if name in ("ragged_batch", "sparse_batch"):
            raise AttributeError(f"Dataset.{name} is not offered. Use padded_batch.")
        return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        size = self._stage.size
        count = {None: "an unknown number of", math.inf: "endless"}.get(size, size)
        return f"<Dataset of {count} {'batches' if self._stage.is_batched else 'elements'}>"

    @property
    def _kerasish_stage(self) -> Stage:
        """For feeds, and for `utils`."""
        return self._stage


def _stages_of(owner: str, datasets: Sequence[Dataset]) -> list[Stage]:
    if not isinstance(datasets, list | tuple) or not datasets:
        raise checks.refuse(f"Dataset.{owner}", "datasets", datasets, "a list of one or more")
    return [_checked(owner, dataset)._stage for dataset in datasets]


def _checked(owner: str, dataset: Any) -> Dataset:
    if not isinstance(dataset, Dataset):
        raise TypeError(
            f"Dataset.{owner}: got {type(dataset).__name__}, expected a Dataset. Make one of an "
            "array with Dataset.from_tensor_slices."
        )
    return dataset
