"""Where the time of `fit` goes."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, Literal, Self

from kerasish.backend.selection import kernels
from kerasish.base import checks, nest, notebook
from kerasish.base.context import context
from kerasish.base.observing import Observer, is_recomputing
from kerasish.base.types import Nest
from kerasish.models import table
from kerasish.training.step import runs_on_a_device

_DATA, _STEP, _OVERHEAD = "data", "train_step", "profiling"
_FORWARD, _BACKWARD = "forward", "backward"

Part = tuple[str, Any]  # What is being done, and by which layer if any.


class Profile(Observer):
    """Measures the training steps of each `fit` in its `with` block. Print it afterwards.

    The table says whether the time goes to waiting for data or to computing, and how much of it
    each layer takes, forward and backward. Inside `torch.profiler.profile`, the trace gets the
    same labels. Steps are not compiled meanwhile, and on a GPU each layer is waited for.

    Args:
        skip: So many first steps are left out, since they build and allocate.

    Attributes:
        steps: How many were measured.
        seconds: Of those steps in all, by "data", "forward", "backward" and "other". The last is
            the loss, the update and the metrics.
        layers: For each layer, its "calls", and its "forward" and "backward" seconds without
            those of the layers inside it.

    >>> model = kerasish.Sequential([kerasish.Input((4,)), kerasish.layers.Dense(1)])
    >>> model.compile("sgd", "mse")
    >>> with kerasish.debugging.Profile() as profile:
    ...     _ = model.fit(np.ones((96, 4)), np.ones((96, 1)), verbose=0)
    >>> profile.steps, profile.layers[model.layers[0]]["calls"]
    (2, 2)
    """

    needs_values = False

    def __init__(self, skip: int = 1) -> None:
        self._to_skip = checks.integer("Profile", "skip", skip, least=0)
        self.steps = 0
        self.seconds = dict.fromkeys((_DATA, _FORWARD, _BACKWARD, "other"), 0.0)
        self.layers: dict[Any, dict[str, float]] = {}
        self._open: list[tuple[Part, AbstractContextManager[Any]]] = []  # Outermost first.
        self._spent: dict[Part, float] = defaultdict(float)  # In the present step.
        self._calls: Counter[Any] = Counter()
        self._watches: ExitStack | None = None  # Only during a step.
        self._since, self._waits = 0.0, False

    def __enter__(self) -> Self:
        if self in context.observers:
            raise RuntimeError("This Profile is already measuring. Make a second one instead.")
        context.observers += (self,)
        return self

    def __exit__(self, *error: object) -> None:
        context.observers = tuple(x for x in context.observers if x is not self)

    # --- The clock. Each moment counts for the innermost part that is open.

    def _tick(self) -> None:
        if self._waits:
            kernels.to_numpy(kernels.full((), 0, "float32"))  # It comes after all kernels so far.
        before, self._since = self._since, time.perf_counter()
        if self._open:
            self._spent[self._open[-1][0]] += self._since - before

    def _begin(self, part: Part, *gradients: object) -> None:
        self._tick()
        doing, layer = part
        label = kernels.labelled(doing if layer is None else f"{_name(layer)} {doing}")
        label.__enter__()
        self._open.append((part, label))
        self._since = time.perf_counter()

    def _end(self, *gradients: object) -> None:
        self._tick()
        self._open.pop()[1].__exit__(None, None, None)
        self._since = time.perf_counter()

    @contextmanager
    def _timing(self, doing: str, layer: Any = None) -> Iterator[None]:
        depth = len(self._open)
        self._begin((doing, layer))
        try:
            yield
        finally:
            while len(self._open) > depth:  # A backward pass that fails leaves its parts open.
                self._end()

    # --- What it observes.

    def around_epoch(
        self, batches: Iterator[Any], step: Callable[[Nest, int], None]
    ) -> tuple[Iterator[Any], Callable[[Nest, int], None]]:
        self._waits = runs_on_a_device()

        def timed_batch() -> Any:
            with self._timing(_DATA):
                return next(batches, None)

        def timed_step(batch: Nest, rows: int) -> None:
            try:
                with ExitStack() as self._watches, self._timing(_STEP):
                    step(batch, rows)
                self._keep_step()
            finally:
                self._watches = None
                self._spent.clear()
                self._calls.clear()

        return iter(timed_batch, None), timed_step

    def around_call(self, layer: Any, arguments: Nest, call: Callable[[], Nest]) -> Nest:
        running = context.call
        if self._watches is None or running is None or context.dry_run is not None:
            return call()
        since, added = kernels.history_clock(), len(running.losses)
        self._calls[layer] += not is_recomputing()
        with self._timing(_BACKWARD if is_recomputing() else _FORWARD, layer):
            outputs = call()
        with self._timing(_OVERHEAD):
            made = outputs, [term for _, term in running.losses[added:]]
            results = list(filter(kernels.is_tensor, nest.flatten(made)))
            watch = partial(self._begin, (_BACKWARD, layer)), self._end
            self._watches.enter_context(kernels.watching_backward(results, since, *watch))
        return outputs

    def _keep_step(self) -> None:
        if self._to_skip:
            self._to_skip -= 1
            return
        self.steps += 1
        for layer, calls in self._calls.items():
            self.layers.setdefault(layer, {"calls": 0, _FORWARD: 0.0, _BACKWARD: 0.0})
            self.layers[layer]["calls"] += calls
        for (doing, layer), seconds in self._spent.items():
            if doing != _OVERHEAD:
                self.seconds["other" if doing == _STEP else doing] += seconds
            if layer is not None:
                self.layers[layer][doing] += seconds

    # --- The report.

    @property
    def bottleneck(self) -> Literal["data", "compute"] | None:
        """Which took longer. None until a step has been measured."""
        if not self.steps:
            return None
        return "data" if 2 * self.seconds[_DATA] > sum(self.seconds.values()) else "compute"

    def _report(self) -> tuple[str, list[list[str]], range, list[str]]:
        total = sum(self.seconds.values()) or 1.0

        def each(seconds: float) -> str:
            return f"{1000 * seconds / self.steps:,.3f}"

        rows = [["Layer (type)", "Calls", "Forward ms", "Backward ms", "Total ms", "Share"]]
        for layer, x in sorted(self.layers.items(), key=lambda item: -_both(item[1])):
            name, calls = (
                f"{_name(layer)} ({type(layer).__name__})",
                f"{x['calls'] / self.steps:.3g}",
            )
            times = map(each, (x[_FORWARD], x[_BACKWARD], _both(x)))
            rows.append([name, calls, *times, f"{_both(x) / total:.1%}"])
        for name, key in ("Loss, update and metrics", "other"), ("Waiting for data", _DATA):
            spent = self.seconds[key]
            rows.append([name, "", "", "", each(spent), f"{spent / total:.1%}"])
        data = self.seconds[_DATA] / total
        notes = [
            f"The time goes mostly to {self.bottleneck}: {data:.0%} data, {1 - data:.0%} compute."
        ]
        if self.bottleneck == "data":
            notes.append("Cache or prefetch the batches, or give their source more workers.")
        steps = f"{self.steps:,} training step{'s' * (self.steps > 1)}"
        return f"Profile: the mean of {steps}, {each(total)} ms", rows, range(1, 6), notes

    def __repr__(self) -> str:
        if not self.steps:
            return (
                "Profile: no steps yet. In its `with` block, call fit for more steps than `skip`."
            )
        return "\n".join(table.lines(*self._report()))

    def _repr_html_(self) -> str | None:
        return notebook.table(*self._report()) if self.steps else None


def _name(layer: Any) -> str:
    return layer.path or layer.name


def _both(times: dict[str, float]) -> float:
    return times[_FORWARD] + times[_BACKWARD]
