"""Runs a step on a share of a batch, and finds out whether that gives the whole batch's numbers.

Losses, metrics and batch statistics see to that themselves. A user's own arithmetic does so only if
it comes to a mean over rows, and nothing but trying tells.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from kerasish import ops
from kerasish.backend import meetings, shares
from kerasish.backend.convert import as_array
from kerasish.backend.selection import kernels
from kerasish.base import nest, ranks, text
from kerasish.base.errors import describe
from kerasish.base.types import Logs, Nest, Tensor
from kerasish.graph import probing
from kerasish.graph.frame import current_frame, plain
from kerasish.layers.batch_normalization import moments_of_all_rows
from kerasish.layers.layer import layers_in
from kerasish.metrics.metric import is_running_result
from kerasish.tracking.variable import logging_to

_unchecked: ContextVar[bool] = ContextVar("dividing_unchecked", default=False)
_obstacles: WeakKeyDictionary[Any, dict[str, str | None]] = WeakKeyDictionary()  # By `Compiled`.


@contextmanager
def always_divide() -> Iterator[None]:
    """Inside, batches are divided even for a model whose numbers that changes."""
    token = _unchecked.set(True)
    try:
        yield
    finally:
        _unchecked.reset(token)


def run_share(runner: Any, batch: Nest) -> Logs:
    """Runs the step on the current share's rows. Returns a custom step's logs, for all rows."""
    share = shares.current.get()
    assert share is not None
    own, rows = share.rows, share.rows.stop - share.rows.start
    batch = nest.map_leaves(lambda x: x if x is None else x[own], batch)
    runner.compiled.set_batch_rows(rows)

    def join(gradients: list, weights: list) -> Sequence[Tensor | None]:
        joined = shares.joined_gradients(gradients, weights)
        return [None] * len(joined) if share.is_trial else joined

    with kernels.library_joining(moments_of_all_rows, join):
        if runner.step:
            runner.step(batch, rows)
            runner.step.flush()  # Later, a progress bar would flush on rank 0 alone.
            return {}
        logs = runner._custom_logs(batch)
    arrays = {name: as_array(x) for name, x in logs.items() if not is_running_result(x)}
    numbers = {k: float(x) for k, x in arrays.items() if not x.ndim and x.dtype.kind in "biuf"}
    heard = meetings.meet(f"the logs {sorted(numbers)} of a step", numbers)
    means = {k: shares.mean_of_numbers([theirs[k] for theirs in heard]) for k in numbers}
    share.figures += means.values()
    return logs | means


@contextmanager
def _leaving_no_trace(model: Any, recording: bool) -> Iterator[None]:
    """A rehearsal that also takes back torch's changes in place, and counters on attributes."""
    values = {v: kernels.copy(kernels.stop_gradient(v.storage)) for v in model.weights}
    counters = [
        (layer, layer.built, {k: x for k, x in vars(layer).items() if type(x) in (int, float)})
        for layer in layers_in(model)
    ]
    try:
        with probing.rehearsal(), kernels.recording(recording):
            token = current_frame.set(None)
            try:
                yield
            finally:
                current_frame.reset(token)
    finally:
        with logging_to(None):
            for variable, value in values.items():
                variable.assign(value)
        for layer, was_built, before in counters:
            if layer.built == was_built:  # What a `build` has set must last.
                vars(layer).update(before)


def _trial(runner: Any, batch: Nest, rows: int, divided: bool) -> shares.Share | None:
    """What a step noted, or None if it drew from torch's generator and so cannot be repeated."""
    share, model = shares.Share.of(rows, divided), runner.model
    share.is_trial, drew = True, False
    try:
        with (
            meetings.failing_together("a trial step"),
            _leaving_no_trace(model, runner.method == "train_step"),
            shares.sharing(share),
        ):
            state = [as_array(x) for x in nest.flatten(kernels.library_random_state())]
            run_share(runner, batch)
            for term in model.losses:
                shares.note_figure("an added loss", ops.sum(plain(term)))
            later = nest.flatten(kernels.library_random_state())
            drew = not all(map(np.array_equal, state, map(as_array, later)))
    except Exception:  # If the step fails undivided too, the real one will say why.
        share.figures.append(math.inf)
    return None if any(meetings.meet("the result of a trial step", drew)) else share


def _are_close(first: list[float], second: list[float], tolerance: float) -> bool:
    return len(first) == len(second) and np.allclose(first, second, tolerance, 1e-6, True)


def _find_obstacle(
    runner: Any, batch: Nest, rows: int, after_trial: Callable[[], Any]
) -> str | None:
    layers = layers_in(runner.model)
    if stateful := [layer for layer in layers if getattr(layer, "stateful", False) is True]:
        return f"{describe(stateful[0])} keeps a state for each row."
    picked = [i % rows for i in range(2 * ranks.count() + 1)]  # Few, and shared unevenly.

    def pick(x: Any) -> Any:
        return x[picked] if kernels.is_tensor(x) or text.is_text(x) else x

    few = nest.map_leaves(pick, batch)
    whole = _trial(runner, few, len(picked), divided=False)
    after_trial()  # It has built what was not built.
    divided = _trial(runner, few, len(picked), divided=True)
    is_half = any(layer.compute_dtype in ("float16", "bfloat16") for layer in layers)
    if not (whole and divided) or (
        _are_close(whole.figures, divided.figures, 3e-2 if is_half else 1e-3)
        # Rounding can move a deep model's gradient far. A sum over rows at least doubles it.
        and (runner.step or _are_close(whole.gradient_norms, divided.gradient_norms, 0.3))
    ):
        return None
    return (
        f"{describe(runner.model)}: its {runner.method} gives other numbers on a divided batch. "
        "Some layer, add_loss, compute_loss or step sums over rows, or relates rows to each other. "
        "Write that as a mean over rows or as a Loss, or accept the difference by "
        "`with kerasish.processes.always_divide():`."
    )


def obstacle(runner: Any, batch: Nest, rows: int, after_trial: Callable[[], Any]) -> str | None:
    """A warning, if every process has to compute whole batches. It is found once a `compile`."""
    if _unchecked.get():
        return None
    known = _obstacles.setdefault(runner.compiled, {})
    if runner.method not in known:
        found = _find_obstacle(runner, batch, rows, after_trial)
        found = meetings.meet("the check of a step", found)[0]
        known[runner.method] = found and (
            f"{found} For now every process computes whole batches, which is no faster than one."
        )
    return known[runner.method]
