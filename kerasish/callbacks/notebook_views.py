"""A run's bar and curves, as HTML that a notebook replaces in place."""

import math
import time
from collections import defaultdict
from numbers import Real

from kerasish.base.notebook import Display, block, escaped
from kerasish.base.types import Logs

_CURVE_SECONDS, _MOST_POINTS, _MOST_DOTS = 0.5, 400, 30
_COLOURS = {"training": "#3987e5", "validation": "#e8710a"}
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 290, 8, 128  # Of the axes, in a picture of 300 by 148.

Points = list[tuple[int, float]]


class Bar:
    """`set` is cheap, and `draw` sends the last state to the notebook."""

    def __init__(self) -> None:
        self.display, self.is_shown = Display(), False
        self.set("", 0, None)

    def set(self, status: str, done: int, steps: int | None) -> None:
        """Without `steps`, a browser shows a bar that moves to and fro."""
        self.status, self.amount = status, f' value="{done}" max="{steps}"' if steps else ""

    def draw(self) -> None:
        style = "width:12em;margin-right:.8em;vertical-align:middle"
        markup = f'<progress{self.amount} style="{style}"></progress>{escaped(self.status)}'
        self.display.show(block(markup), self.status)
        self.is_shown = True


def _thinned(points: Points) -> Points:
    """The lowest and the highest of each stretch, so that no spike is lost."""
    size = math.ceil(2 * len(points) / _MOST_POINTS)
    stretches = (points[i : i + size] for i in range(0, len(points), size))
    ends = {pick(one, key=lambda p: p[1]) for one in stretches for pick in (min, max)}
    return sorted({points[0], *ends, points[-1]})


def _chart(name: str, curves: dict[str, Points]) -> str:
    epochs, values = zip(*(point for points in curves.values() for point in points), strict=True)
    first, last, low, high = min(epochs), max(epochs), min(values), max(values)

    def place(epoch: int, value: float) -> tuple[float, float]:
        across = (epoch - first) / (last - first) if last > first else 0.5
        up = (value - low) / (high - low) if high > low else 0.5
        return round(_LEFT + across * (_RIGHT - _LEFT), 1), round(
            _BOTTOM - up * (_BOTTOM - _TOP), 1
        )

    labels: list[tuple[float, float, str, str]]
    labels = [(_LEFT - 10, place(first, y)[1] + 4, "end", f"{y:.4g}") for y in {low, high}]
    labels += [(place(x, low)[0], _BOTTOM + 17, "middle", str(x)) for x in {first, last}]
    labels += [((_LEFT + _RIGHT) / 2, _BOTTOM + 17, "middle", "epoch")] * (last > first)
    parts = [f'<text x="{x}" y="{y}" text-anchor="{at}">{text}</text>' for x, y, at, text in labels]
    axes = f"M{_LEFT - 5} {_TOP - 5}V{_BOTTOM + 5}H{_RIGHT + 5}"
    parts.append(f'<path d="{axes}" fill="none" stroke="currentColor" opacity=".4"/>')
    legend = ""
    for kind, points in curves.items():
        colour, placed = _COLOURS[kind], [place(*point) for point in _thinned(points)]
        line = " ".join(f"{x},{y}" for x, y in placed)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        for x, y in placed if len(placed) <= _MOST_DOTS else ():
            parts.append(f'<circle cx="{x}" cy="{y}" r="2.5" fill="{colour}"/>')
        legend += f' <small><span style="color:{colour}">&#9679;</span>&nbsp;{kind}</small>'
    return (
        f'<div style="width:300px;overflow-wrap:anywhere"><div><b>{escaped(name)}</b>{legend}</div>'
        f'<svg width="300" height="148" fill="currentColor" font-size="11">{"".join(parts)}</svg>'
        "</div>"
    )


class Board:
    """The two outputs of one `fit`: its bar, and its curves with a line for each epoch."""

    def __init__(self) -> None:
        self.bar, self.history = Bar(), Display()
        self.lines: list[str] = []
        self.curves: dict[str, dict[str, Points]] = defaultdict(dict)
        self.drawn_at, self.drawn_lines = -math.inf, 0

    def add(self, epoch: int, line: str, logs: Logs) -> None:
        self.lines.append(line)
        for name, value in logs.items():
            if isinstance(value, Real) and math.isfinite(value):
                kind = "validation" if name.startswith("val_") else "training"
                points = self.curves[name.removeprefix("val_")].setdefault(kind, [])
                points.append((epoch + 1, float(value)))
        if time.perf_counter() - self.drawn_at >= _CURVE_SECONDS:
            self.draw()

    def draw(self) -> None:
        if len(self.lines) > self.drawn_lines:
            self.bar.draw()
            text = "\n".join(self.lines)
            charts = "".join(_chart(*item) for item in self.curves.items())
            markup = (
                f'<div style="display:flex;flex-wrap:wrap;gap:1em;align-items:end">{charts}</div>'
                f"<details><summary>Each epoch</summary><pre>{escaped(text)}</pre></details>"
            )
            self.history.show(block(markup), text)
            self.drawn_at, self.drawn_lines = time.perf_counter(), len(self.lines)
