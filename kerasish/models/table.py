"""A plain-text table whose cells wrap instead of being cut."""

import textwrap
from collections.abc import Collection, Sequence
from itertools import pairwise, zip_longest

from kerasish.base import checks

_GAP, _NARROWEST, _WIDEST = 2, 4, 120


def column_widths(
    rows: Sequence[Sequence[str]], line_length: int | None, positions: Sequence[float] | None
) -> list[int]:
    """Each column's width, gap included. `positions` are the columns' right edges."""
    widths = [
        max(len(line) for cell in column for line in cell.split("\n")) + _GAP
        for column in zip(*rows, strict=True)
    ]
    if line_length is not None:
        checks.integer("summary", "line_length", line_length, least=_NARROWEST * len(widths))
    total = line_length or min(max(sum(widths), 64), _WIDEST)
    if positions is not None:
        edges = [0, *(round(p * total) if positions[-1] <= 1 else int(p) for p in positions)]
        given = [right - left for left, right in pairwise(edges)]
        if not 3 <= len(given) <= len(widths) or min(given) <= _GAP:
            expected = f"{len(widths)} rising column edges, as fractions or in characters"
            raise checks.refuse("summary", "positions", positions, expected)
        widths = given + widths[len(given) :]
        total = min(sum(widths), line_length or sum(widths))
    while sum(widths) > total:
        widths[widths.index(max(widths))] -= 1
    for extra in range(total - sum(widths)):
        widths[extra % 2] += 1
    return widths


def row_lines(cells: Sequence[str], widths: Sequence[int], numeric: Collection[int]) -> list[str]:
    wrapped = [
        [
            part
            for line in cell.split("\n")
            for part in textwrap.wrap(line, width - _GAP, break_on_hyphens=False)
        ]
        for cell, width in zip(cells, widths, strict=True)
    ]
    lines = []
    for parts in zip_longest(*wrapped, fillvalue=""):
        padded = [
            (part.rjust(width - _GAP) if i in numeric else part).ljust(width)
            for i, (part, width) in enumerate(zip(parts, widths, strict=True))
        ]
        lines.append("".join(padded).rstrip())
    return lines


def lines(
    title: str,
    rows: Sequence[Sequence[str]],
    numeric: Collection[int],
    notes: Sequence[str],
    line_length: int | None = None,
    positions: Sequence[float] | None = None,
) -> list[str]:
    """The text of what `notebook.table` gives as HTML."""
    widths = column_widths(rows, line_length, positions)
    rule = sum(widths)
    header, *body = (row_lines(row, widths, numeric) for row in rows)
    return [
        *textwrap.wrap(title, rule), "_" * rule, *header, "=" * rule,
        *(line for row in body for line in row), "=" * rule,
        *(line for note in notes for line in textwrap.wrap(note, rule)),
    ]  # fmt: skip
