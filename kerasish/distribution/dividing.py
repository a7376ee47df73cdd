"""Runs a step on a share of a batch, and finds out whether that gives the whole batch's numbers.

Losses, metrics and batch statistics see to that themselves. A user's own arithmetic does so only if
it comes to a mean over rows, and nothing but trying tells.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from kerasish import ops
from kerasish.backend import collective_checks, rng, shares
from kerasish.backend.convert import as_array
from kerasish.backend.selection import kernels
from kerasish.base import nest, ranks
from kerasish.base.context import context
from kerasish.base.contexts import setting
from kerasish.base.errors import describe
from kerasish.base.types import Logs, Nest, Tensor
from kerasish.graph.boundary import plain
from kerasish.graph.dry_run import dry_run
from kerasish.layers import torch_modules
from kerasish.layers.batch_normalization import moments_of_all_rows
from kerasish.layers.layer import layers_in
from kerasish.metrics.metric import is_running_result
from kerasish.tracking.variable import Variable
from kerasish.training.step import Step

_unchecked: ContextVar[bool] = ContextVar("dividing_unchecked", default=False)
_obstacles: WeakKeyDictionary[Any, dict[str, str | None]] = WeakKeyDictionary()  # By `Compiled`.


def always_divide() -> AbstractContextManager[None]:
    """Inside, batches are divided even for a model whose numbers that changes."""
    return setting(_unchecked, True)


def run_share(step: Step, batch: Nest, uses_torch: bool) -> Logs:
    """Runs the step on the current share's rows. Returns a custom step's logs, for all rows."""
    share = context.shard
    assert share is not None
    own, rows = share.rows, share.rows.stop - share.rows.start
    batch = nest.map_leaves(lambda x: x if x is None else x[own], batch)

    # Neither has anything to join inside a user's loss or metric, which has the whole batch.
    def moments(x: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
        return moments_of_all_rows(x) if context.shard else None

    def join(gradients: list, weights: list) -> Sequence[Tensor | None]:
        joined = shares.joined_gradients(gradients, weights) if context.shard else gradients
        return [None] * len(joined) if share.is_trial else joined

    drops = not share.is_trial
    is_joining = (
        uses_torch or not step.is_built_in
    )  # It sends each of torch's calls through Python.
    with kernels.library_joining(moments, join, drops) if is_joining else nullcontext():
        logs = step(batch, rows)
        step.flush()  # Later, a progress bar would flush on rank 0 alone.
    if step.is_built_in:
        return logs
    arrays = {name: as_array(x) for name, x in logs.items() if not is_running_result(x)}
    numbers = {k: float(x) for k, x in arrays.items() if not x.ndim and x.dtype.kind in "biuf"}
    heard = collective_checks.check(f"the logs {sorted(numbers)} of a step", numbers)
    means = {k: shares.mean_of_numbers([theirs[k] for theirs in heard]) for k in numbers}
    share.figures += means.values()
    return logs | means


@contextmanager
def _leaving_no_trace(model: Any, recording: bool) -> Iterator[dict[Variable, Tensor]]:
    """A dry run that also takes back torch's changes in place, and counters on attributes.

    Gives the weights' values before it.
    """
    values = {v: kernels.copy(kernels.stop_gradient(v.storage)) for v in model.weights}
    counters = [
        (layer, layer.built, {k: x for k, x in vars(layer).items() if type(x) in (int, float)})
        for layer in layers_in(model)
    ]
    try:
        with dry_run(), kernels.recording(recording), context.setting(call=None):
            yield values
    finally:
        with context.setting(transaction=None):
            for variable, value in values.items():
                variable.assign(value)
        for layer, was_built, before in counters:
            if layer.built == was_built:  # What a `build` has set must last.
                vars(layer).update(before)


def _changes(before: dict[Variable, Tensor]) -> list[np.ndarray]:
    """For each weight that some process has changed, the mean change."""
    pairs = [(kernels.stop_gradient(v.storage), old) for v, old in before.items()]
    own = [i for i, (new, old) in enumerate(pairs) if ops.any(new != old)]
    doing = "a comparison of what a trial step assigned"
    changed = [pairs[i] for i in sorted(set().union(*collective_checks.check(doing, own)))]
    steps = [kernels.cast(new, "float32") - kernels.cast(old, "float32") for new, old in changed]
    return [as_array(x) for x in shares.means(doing, steps)]


def _trial(step: Step, batch: Nest, rows: int, divided: bool) -> shares.Share | str:
    """What a step noted, or else its error."""
    share, model = shares.Share.of(rows, divided), step.model
    share.is_trial = True
    try:
        with collective_checks.failing_together():
            trains = step.method == "train_step"
            with _leaving_no_trace(model, trains) as before, shares.sharing(share):
                state = rng.Snapshot(rng.LIBRARY)
                run_share(step, batch, torch_modules.are_in(model))
                for term in model.losses:
                    shares.note_figure("an added loss", ops.sum(plain(term)))
                share.assigned = _changes(before)
                drew = bool(state.changed())
            share.is_repeatable = not any(collective_checks.check("the end of a trial step", drew))
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return share


def _agree(whole: shares.Share, divided: shares.Share, is_half: bool, is_custom: bool) -> bool:
    def moves(share: shares.Share) -> list[np.ndarray]:
        # Rounding can move a deep model's gradient far. The built-in step's follows from its loss.
        return share.assigned + (share.gradients if is_custom else [])

    def layout(share: shares.Share) -> tuple:
        return len(share.figures), [x.shape for x in share.outputs + moves(share)]

    size, rounding = np.linalg.norm, 3e-2 if is_half else 1e-5
    if layout(whole) != layout(divided):
        return False
    with np.errstate(all="ignore"):  # A NaN is no sign of a difference.
        # A new model's loss hardly depends on its outputs, so those are held to their own spread.
        for a, b in zip(whole.outputs, divided.outputs, strict=True):
            if size(a - b) > 0.02 * size(a - a.mean(0)) + rounding * size(a):
                return False
        for a, b in zip(moves(whole), moves(divided), strict=True):
            if size(a - b) > (0.3 if is_half else 0.05) * size(a) + rounding / 10:
                return False
    return np.allclose(whole.figures, divided.figures, max(rounding, 1e-3), 1e-6, True)


def _find_obstacle(
    step: Step, batch: Nest, rows: int, after_trial: Callable[[], Any]
) -> str | None:
    model, layers = describe(step.model), layers_in(step.model)
    if stateful := [layer for layer in layers if getattr(layer, "stateful", False) is True]:
        return f"{describe(stateful[0])} keeps a state for each row."
    picked = [i % rows for i in range(2 * ranks.count() + 1)]  # Few, and shared unevenly.
    few = nest.map_leaves(lambda x: x if x is None else x[picked], batch)
    trials: list[shares.Share] = []
    weights = len(step.model.weights)
    for attempt, divided in enumerate([False, False, True]):
        if attempt == 1 and len(step.model.weights) == weights:
            continue  # Only one that has built weights is repeated, to see how they change.
        trial = _trial(step, few, len(picked), divided)
        after_trial()
        if isinstance(trial, str):
            return (
                f"{model}: its {step.method} fails on a part of a batch, with {trial:.200}\n"
                "Take the number of rows from the batch itself, as in `ops.shape(x)[0]`."
            )
        trials.append(trial)
    is_half = any(layer.compute_dtype in ("float16", "bfloat16") for layer in layers)
    if not trials[-2].is_repeatable or _agree(
        trials[-2], trials[-1], is_half, not step.is_built_in
    ):
        return None
    return (
        f"{model}: its {step.method} gives other numbers on a divided batch. Some layer, "
        "add_loss, compute_loss or step sums over rows, relates rows to each other, clips "
        "gradients by itself, or holds a constant that differs between the processes. Write that "
        "as a mean over rows, a Loss or the optimizer's clipnorm, or accept the difference by "
        "`with kerasish.processes.always_divide():`."
    )


@contextmanager
def obstacle(
    step: Step, batch: Nest, rows: int, after_trial: Callable[[], Any]
) -> Iterator[str | None]:
    """Around a step: why every process has to compute the whole batch, if it has to.

    What the trial finds holds until the next `compile`, unless the step fails too.
    """
    if _unchecked.get():
        yield None
    elif step.method in (known := _obstacles.setdefault(step.model._kerasish_compiled, {})):
        yield known[step.method]
    else:
        found = _find_obstacle(step, batch, rows, after_trial)
        yield (found := collective_checks.check("the check of a step", found)[0])
        known[step.method] = found
