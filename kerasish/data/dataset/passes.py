"""One pass over a pipeline: its seeds, the context that users' functions run in, and its threads.

Whatever is random in a pass depends on seeds and on positions, never on the order in which threads
happen to run. So a pass can be repeated, or entered in the middle.
"""

import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from kerasish.base import checks, seeds
from kerasish.base.context import context
from kerasish.base.seeds import SeedGenerator
from kerasish.base.types import Nest
from kerasish.data.dataset import elements
from kerasish.data.dataset.bindings import Binding
from kerasish.data.dataset.shuffles import Span
from kerasish.data.dataset.turns import Turns, core_count, let_all_read
from kerasish.tensors import rng

_GLOBAL_GENERATORS = {rng.PYTHON: "Python", rng.NUMPY: "NumPy", rng.TORCH: "torch"}
AUTOTUNE, _MOST_THREADS = -1, 8
MOST_COMPARED = 1 << 16
_unfinished: set[Any] = set()  # What the threads of all pipelines are making ahead.


def mix(*numbers: int) -> int:
    mixed = 0
    for number in numbers:
        mixed = seeds.next_seed(mixed * 0x9E3779B97F4A7C15 + number + 1)
    return mixed


def thread_count(owner: str, name: str, value: int | None, for_order: bool = False) -> int:
    """A count that decides the order of elements must not depend on the machine."""
    if value != AUTOTUNE:
        return 1 if value is None else checks.integer(owner, name, value)
    return _MOST_THREADS if for_order else min(core_count(), _MOST_THREADS)


def new_fixed_seed() -> int:
    return seeds.fixed.next() if context.seed_source is None else seeds.next_seed(None)


def operation_seed(seed: int | None) -> seeds.Seed:
    """What the `seed` of one of TensorFlow's functions means.

    In a `Dataset`'s function, all calls with that seed draw alike for one element, as images and
    their masks need. Elsewhere it starts a series.
    """
    for_element = getattr(context.seed_source, "for_operation", None)
    return seeds.stream_for(seed) if seed is None or for_element is None else for_element(seed)


class Shared:
    """What all the stages of one pass have in common."""

    def __init__(self) -> None:
        self.scopes = contextvars.copy_context()  # Such as the device, for the threads.
        self.is_over = False
        self.most_threads = 1 << 30
        self.pools: set[Any] = set()
        self.turns = Turns()
        self.lock = threading.Lock()
        self.layer_seeds: dict[SeedGenerator, int] = {}
        # For each seeded stream, the turn in which each stage first drew from it.
        self.drawn_by: dict[SeedGenerator, dict[tuple[int, int], int]] = {}
        # Digests of what a function gave lately, where the inputs of a zip share it.
        self.given: dict[tuple, int] = {}


@dataclass(frozen=True)
class Pass:
    """What a stage is told by the one after it."""

    shared: Shared
    seed: int
    turn: int  # The number of the pass, mixed with that of each repetition inside it.
    branch: int = 0  # Tells apart the inputs of a zip.
    # The shuffles and functions that inputs of a zip share, and the branch that they all use.
    # With None each input draws for itself, and they only have to agree.
    common: Mapping[object, int | None] = field(default_factory=dict)
    frozen: frozenset[object] = frozenset()  # Shuffles that keep one order, for a split or a zip.
    is_split: bool = False  # Whether a later stage chooses by position.
    has_other_part: bool = False  # Whether both a `take` and a `skip` were made of that.
    trains: bool = False  # Whether a part of a split may come in a new order.
    feeds_steps: bool = False  # Whether a model runs on each element before it asks for the next.
    part: Span | None = None  # Of a frozen shuffle, which it is to mix.
    in_source_order: bool = False  # Whether shuffles that are not frozen are left out.
    is_repeatable: bool = True  # If not, seeded layers go on with their own streams.
    # Of a later `ignore_errors`. A stage that counts on positions does not pass it on.
    on_error: Callable[[Exception], bool] | None = None

    def ignores(self, error: Exception) -> bool:
        return self.on_error is not None and self.on_error(error)

    def again(self, *numbers: int) -> "Pass":
        return replace(self, turn=mix(self.turn, *numbers))

    def aside(self, number: int) -> "Pass":
        return replace(self, branch=mix(self.branch, number))

    def branch_of(self, owner: object) -> int:
        return self.branch if (branch := self.common.get(owner)) is None else branch

    def own_seed(self, depth: int, owner: object) -> int:
        """For a stage that was given none."""
        return mix(self.seed, self.turn, self.branch_of(owner), depth)

    def for_choosing(self) -> "Pass":
        """For a function that decides which elements there are. Before a split it draws once."""
        if not self.is_split:
            return self
        return replace(self, seed=0, turn=0, branch=0, common={}, is_repeatable=True)


def whole_pass(open_stream: Callable[[], Iterable[Any]], shared: Shared) -> Iterator[Any]:
    """However it ends, its threads end too."""
    stream, waits = open_stream(), True
    try:
        for item in stream:  # noqa: UP028 - `yield from` would close the stages before the flag.
            yield item
    except KeyboardInterrupt:
        waits = False
        raise
    finally:
        shared.is_over = True
        for pool in list(shared.pools):
            _shut_down(pool, waits)


def _shut_down(pool: Any, waits: bool) -> None:
    # The garbage collector may drop a pass on one of its own threads, which cannot wait for itself.
    is_worker = threading.current_thread().name.startswith("kerasish-data")
    pool.shutdown(wait=waits and not is_worker, cancel_futures=True)


def in_order(run: Pass, tasks: Iterable[Callable[[], Any]], threads: int, ahead: int) -> Iterator:
    """The results of `tasks`, of which `ahead` are started before they are asked for."""
    from concurrent.futures import ThreadPoolExecutor

    pool, waiting = ThreadPoolExecutor(threads, "kerasish-data"), deque[Any]()
    run.shared.pools.add(pool)
    failure = None
    try:
        try:
            for task in tasks:
                waiting.append(future := pool.submit(run.shared.turns.in_turn, task))
                _unfinished.add(future)
                future.add_done_callback(_unfinished.discard)
                if len(waiting) > ahead:
                    if waiting[0].exception() is not None:
                        break
                    yield waiting.popleft().result()
        except Exception as error:  # From a stage before. The elements before it are still good.
            failure = error
        while waiting:
            yield waiting.popleft().result()
        if failure is not None:
            raise failure
    finally:
        _shut_down(pool, False)
        if not any(future.running() for future in waiting):
            run.shared.pools.discard(pool)


def let_threads_finish(seconds: float = 5) -> None:
    """Waits until they are as far ahead as they go, but not for a live source that is silent."""
    from concurrent.futures import wait

    let_all_read()
    end = time.monotonic() + seconds
    while _unfinished and (left := end - time.monotonic()) > 0:
        wait(_unfinished.copy(), left)


class UserFunction:
    """Calls a function for one element, with random streams of that element's own.

    Args:
        binds: False is for a generator, which in `tf.data` too reads variables as it goes.
    """

    def __init__(
        self, label: str, function: Callable[..., Any], depth: int, binds: bool = True
    ) -> None:
        if not callable(function):
            raise TypeError(f"{label}: got {function!r:.80}, expected a function.")
        self.label = f"{label}({getattr(function, '__name__', type(function).__name__)})"
        self.function, self.depth, self.binds = function, depth, binds
        self.inexact: str | None = None
        self.calls, self.binding = 0, Binding(function, binds)

    def check_bindings(self) -> None:
        if (self.binds or not self.calls) and (
            name := self.binding.changed(contents=not self.calls)
        ):
            fix = "as a default argument" if self.binds else "in args="
            raise ValueError(
                f"{self.label} reads {name!r}, which has changed since the stage was added, so it "
                f"is unclear which value is meant. For the old one, pass it {fix}. For the new "
                "one, add the stage again, or keep the value in a kerasish.Variable."
            )

    def __call__(self, run: Pass, index: int, element: Nest, convert: Callable[[Any], Any]) -> Any:
        """Gives None for an element that `ignore_errors` leaves out."""

        def call() -> Any:
            given, function = elements.for_user(element), self.binding.function
            return convert(function(*given) if type(given) is tuple else function(given))

        self.check_bindings()
        try:
            result = self.within(run, index, run.shared.scopes.copy(), call)
        except Exception as error:
            error.add_note(f"In {self.label}, at element {index}: {elements.summary(element)}")
            if run.ignores(error):
                return None
            raise
        return (
            self.agreed(run, (index, elements.digest(element)), result)
            if self in run.common
            else result
        )

    def agreed(self, run: Pass, place: object, result: Nest) -> Nest:
        """`result`, unless another input of a zip got something else for the same element."""
        key, digest = (self, run.turn, place), elements.digest(result)
        with run.shared.lock:
            first = run.shared.given.setdefault(key, digest)
            if len(run.shared.given) > MOST_COMPARED:
                run.shared.given.clear()
        if first != digest:
            raise ValueError(
                f"Dataset.zip: its inputs share {self.label}, which gave each of them something "
                "else, so their elements do not belong together. Keep them in one Dataset, as in "
                "pairs.map(lambda x, y: (f(x), g(y))). For independent draws, add the stage once "
                "for each input."
            )
        return result

    def within(
        self, run: Pass, index: int, scopes: contextvars.Context, call: Callable[[], Any]
    ) -> Any:
        if run.shared.is_over:
            raise GeneratorExit  # On a thread whose results nobody waits for.
        streams: dict[SeedGenerator, SeedGenerator] = {}

        def own_seed(stream: SeedGenerator) -> int:
            if stream not in streams:
                is_global = stream is seeds.global_stream()
                seed = run.own_seed(self.depth, self) if is_global else self._seed_of(run, stream)
                streams[stream] = SeedGenerator(mix(seed, index))
            return streams[stream].advance()

        if self.binds:
            vars(own_seed)["for_operation"] = lambda seed: mix(seed, run.seed, run.turn, index)
        before = None if self.calls else rng.Snapshot(*_GLOBAL_GENERATORS)
        self.calls = 1
        # Apart from the model call, or the tape, that happens to be open on this thread.
        with context.resuming({"seed_source": own_seed}):
            result = scopes.run(call)
        for name in before.changed() if before else ():
            self.inexact = (
                f"{self.label} draws from {_GLOBAL_GENERATORS[name]}'s global generator, instead "
                "of using random layers or kerasish.random"
            )
        return result

    def _seed_of(self, run: Pass, stream: SeedGenerator) -> int:
        """It leaves out the stage, so that equal seeds change images and their masks alike."""
        shared = run.shared
        with shared.lock:
            if not run.is_repeatable and stream not in shared.layer_seeds:
                stream.draws += 1
                shared.layer_seeds[stream] = stream.draws
            stages = shared.drawn_by.setdefault(stream, {})
            stage = self.depth, run.branch_of(self)
            is_second = stage not in stages and run.turn in stages.values()
            stages.setdefault(stage, run.turn)
        if is_second:
            raise ValueError(
                f"{self.label} uses a random layer with seed={stream.seed} that another stage uses "
                "too, so both would make the same draws. For different ones, leave the seed out. "
                "For the same, as images and their masks need, make two layers with that seed."
            )
        start = run.seed if run.is_repeatable else shared.layer_seeds[stream]
        return mix(stream.seed or 0, start, run.turn)
