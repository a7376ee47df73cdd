"""Trains for a moment at rising learning rates, to see which of them work."""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from kerasish import distribution
from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.errors import NonFiniteError, describe
from kerasish.base.extras import require
from kerasish.base.types import Nest
from kerasish.data.adapters import DataAdapter
from kerasish.debugging.snapshot import leaving_unchanged
from kerasish.layers import building
from kerasish.models import Model
from kerasish.optimizers import Optimizer
from kerasish.optimizers.loss_scale import members
from kerasish.tracking import stateless
from kerasish.training import inputs, loop
from kerasish.training.compiled import compiled_of

_OWNER = "find_learning_rate"
_FIRST_STEPS = 10  # At the lowest rates the loss shows only how batches differ.
_NEARLY = 0.02  # With this share of its fall to go, the loss has reached its floor.
_KEEP = 0.8  # Of the moving average, at each step.


@dataclass
class RateSweep:
    """What `find_learning_rate` saw.

    Args:
        rates: The learning rate of each step, up to the one at which the loss diverged.
        losses: The loss of each step's batch, before its update.
        smoothed: Their moving average.
        suggestion: A tenth of the rate at which the smoothed loss reached its floor. None if it
            never fell.
        figure: The matplotlib figure, if one was drawn.

    >>> kerasish.debugging.RateSweep([0.1, 1.0], [2.0, 1.0], [2.0, 1.4], 0.1)
    RateSweep(suggestion=0.1)
    """

    rates: list[float] = field(repr=False)
    losses: list[float] = field(repr=False)
    smoothed: list[float] = field(repr=False)
    suggestion: float | None
    figure: Any = field(default=None, repr=False)


def _steps(model: Model, adapter: DataAdapter, rates: np.ndarray) -> Iterator[float]:
    """The loss at each rate, until one is not finite."""
    optimizers = members(model.optimizer)
    calls = [one._calls.number for one in optimizers]
    batches = chain.from_iterable(adapter.epoch() for _ in rates)
    for step, (rate, (batch, rows)) in enumerate(zip(rates, batches, strict=False)):
        for one in members(model.optimizer):
            one._schedule, one.learning_rate = None, float(rate)
        try:
            logs = loop.train_on_batch(model, distribution.strategy(), batch, rows)
        except NonFiniteError:
            if step == 0:  # No rate is to blame.
                raise
            return
        if "loss" not in logs:
            raise ValueError(
                f"{_OWNER}: the train_step of {describe(model)} returned {list(logs)}, expected a "
                "'loss' among them."
            )
        if calls == [one._calls.number for one in optimizers]:
            raise ValueError(
                f"{_OWNER}: the train_step of {describe(model)} does not use model.optimizer, "
                "whose rate it varies. Give compile the optimizer that train_step uses."
            )
        yield float(logs["loss"])


def _suggestion(rates: np.ndarray, first: list[float], smoothed: list[float]) -> float | None:
    """Not from the very lowest point: a loss that has converged stays low at unstable rates."""
    later = np.array(smoothed[_FIRST_STEPS:])
    fall = np.mean(first) - later.min(initial=math.inf)
    if not fall > np.std(first):
        return None
    step = _FIRST_STEPS + np.argmax(later <= later.min() + _NEARLY * fall)
    return float(f"{rates[step] / 10:.2g}")


def _sweep(rates: np.ndarray, steps: Iterator[float]) -> RateSweep:
    losses: list[float] = []
    smoothed: list[float] = []
    average = 0.0
    for count, loss in enumerate(steps, 1):
        average = _KEEP * average + (1 - _KEEP) * loss
        losses.append(loss)
        smoothed.append(average / (1 - _KEEP**count))
        usual = max(losses[:_FIRST_STEPS])
        if smoothed[-1] > usual + abs(usual):
            break
    suggestion = _suggestion(rates, losses[:_FIRST_STEPS], smoothed)
    return RateSweep(rates[: len(losses)].tolist(), losses, smoothed, suggestion)


def _draw(pyplot: Any, sweep: RateSweep) -> Any:
    figure, axes = pyplot.subplots(figsize=(5.5, 3.6), layout="constrained")
    axes.semilogx(sweep.rates, sweep.losses, "C0", alpha=0.3, label="each batch")
    axes.semilogx(sweep.rates, sweep.smoothed, "C0", label="smoothed")
    if sweep.suggestion is not None:
        label = f"suggested: {sweep.suggestion:g}"
        axes.axvline(sweep.suggestion, color="C1", linestyle="--", label=label)
    low, usual = min(sweep.losses), max(sweep.losses[:_FIRST_STEPS])
    if usual > low:  # The last losses may be vast.
        axes.set_ylim(low - 0.05 * (usual - low), usual + 0.3 * (usual - low))
    axes.set(xlabel="learning rate", ylabel="loss")
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


@distribution.joint
def find_learning_rate(
    model: Model,
    x: Nest,
    y: Nest = None,
    *,
    start: float = 1e-6,
    stop: float = 10.0,
    steps: int = 100,
    batch_size: int | None = None,
    sample_weight: Nest = None,
    class_weight: Mapping[int, float] | None = None,
    plot: bool = True,
) -> RateSweep:
    """Trains with a rate that rises at each step, draws the loss, and suggests a rate.

    It stops once the loss diverges. However it ends, the weights, the optimizer, the metrics and
    the random state are as they were, so a later `fit` gives what it would have given.

    Args:
        model: A model that is built and compiled. A schedule in its optimizer is set aside.
        x: The inputs, or a source of batches, as for `fit`. It is shuffled and repeated as needed.
        y: The targets, as for `fit`.
        start: The first rate.
        stop: The last rate.
        steps: How many rates to try, evenly spaced on a logarithmic scale. At least 20.
        batch_size: As for `fit`. The best rate depends on it.
        sample_weight: As for `fit`.
        class_weight: As for `fit`.
        plot: Whether to draw the loss against the rate, with matplotlib.

    >>> model = kerasish.Sequential([kerasish.Input((4,)), kerasish.layers.Dense(1)])
    >>> model.compile("sgd", "mse")
    >>> x = np.random.default_rng(0).normal(size=(64, 4))
    >>> sweep = kerasish.debugging.find_learning_rate(model, x, x.sum(1), plot=False)
    >>> 0.01 < sweep.suggestion < 0.2, int(model.optimizer.iterations)
    (True, 0)
    """
    if not isinstance(model, Model):
        raise checks.refuse(_OWNER, "model", model, "a compiled Model")
    compiled = compiled_of(model, _OWNER)
    stateless.refuse_in_scope(model, _OWNER)
    building.require_built(model, "try learning rates and be left as it is")
    if not isinstance(model.optimizer, Optimizer):
        raise ValueError(f"{_OWNER}: {describe(model)} has no optimizer. Give compile one.")
    start, stop = checks.number(_OWNER, "start", start), checks.number(_OWNER, "stop", stop)
    if not 0 < start < stop < math.inf:
        raise checks.refuse(_OWNER, "(start, stop)", (start, stop), "0 < start < stop")
    steps = checks.integer(_OWNER, "steps", steps, least=2 * _FIRST_STEPS)
    pyplot = require("matplotlib.pyplot", "plot", f"{_OWNER}(plot=True)") if plot else None
    rates = np.geomspace(start, stop, steps)
    kernels.prepare_training()
    with leaving_unchanged(model):
        compiled.jit, compiled.run_eagerly = None, True
        data = x, y, sample_weight
        adapter, _ = inputs.for_training(
            model, compiled, data, batch_size, steps, True, class_weight, 0.0
        )
        with closing(adapter):
            sweep = _sweep(rates, _steps(model, adapter, rates))
    sweep.figure = _draw(pyplot, sweep) if pyplot else None
    return sweep
