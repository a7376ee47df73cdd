"""Draws a history."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kerasish.base.extras import require
from kerasish.base.naming import suggest


def draw(
    history: Mapping[str, list],
    epochs_of: Mapping[str, list[int]],
    metrics: str | Sequence[str] | None,
) -> Any:
    """A figure with a panel for each name, and its "val_" curve in the same panel."""
    pyplot = require("matplotlib.pyplot", "plot", "History.plot")
    curves = {k: values for k, values in history.items() if np.asarray(values).dtype.kind in "biuf"}
    names = list(dict.fromkeys(name.removeprefix("val_") for name in curves))
    if metrics is not None:
        names = [metrics] if isinstance(metrics, str) else list(metrics)
    for name in names:
        if name not in curves and f"val_{name}" not in curves:
            raise ValueError(f"History.plot: {name!r} was not logged. {suggest(name, curves)}")
    if not names:
        raise ValueError("History.plot: there is nothing to draw. Train for an epoch first.")
    columns = min(len(names), 2 if len(names) == 4 else 3)
    rows = math.ceil(len(names) / columns)
    figure = pyplot.figure(figsize=(4.4 * columns, 3.3 * rows), layout="constrained")
    for position, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, position)
        for key in (key for key in (name, f"val_{name}") if key in curves):
            epochs, values = epochs_of.get(key, []), curves[key]
            if len(epochs) != len(values):  # Scripts join the histories of two runs.
                epochs = list(range(len(values)))
            kind, style = ("validation", "C1") if key.startswith("val_") else ("training", "C0")
            table = np.reshape(values, (len(values), -1))
            for i, column in enumerate(table.T):
                label = kind
                if table.shape[1] > 1:  # Such as a score for each class.
                    label, style = f"{kind} {i}", f"C{i % 10}" + "-" * (kind == "validation")
                marker = "." if len(epochs) <= 50 else ""
                axes.plot(np.add(epochs, 1), column, f"{style}-", marker=marker, label=label)
        axes.set_title(name, parse_math=False)
        axes.set_xlabel("epoch")
        axes.locator_params("x", integer=True, min_n_ticks=1)
        axes.grid(alpha=0.3)
        if len(axes.lines) > 1:
            axes.legend()
    return figure
