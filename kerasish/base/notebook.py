"""Output for Jupyter and its kin: plain HTML, with no script, widget or colour of its own."""

import sys
from collections.abc import Collection, Sequence
from typing import Any

from kerasish.base import printing

_RULE = "1px solid rgba(128,128,128,.4)"  # It shows on light and on dark.


def is_showing() -> bool:
    """Whether what is printed now goes to a kernel's cell, and is not redirected or logged."""
    stream = getattr(sys.modules.get("ipykernel.iostream"), "OutStream", ())
    return isinstance(sys.stdout, stream) and printing.is_interactive_logging_enabled()


def escaped(text: object) -> str:
    import html  # It is slow to import.

    return html.escape(str(text))


def block(content: str) -> str:
    """Between two dollar signs in a name, a notebook would otherwise see a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def table(
    title: str, rows: Sequence[Sequence[str]], numeric: Collection[int], notes: Sequence[str]
) -> str:
    """All arguments are text. The first row is the header, and `numeric` has column numbers."""

    def row(cells: Sequence[str], tag: str) -> str:
        style = f"padding:.25em .8em;white-space:pre-wrap;border-bottom:{_RULE};text-align:"
        return "".join(
            f'<{tag} style="{style}{"right" if i in numeric else "left"}">{escaped(x)}</{tag}>'
            for i, x in enumerate(cells)
        )

    body = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in rows[1:])
    return block(
        f"<b>{escaped(title)}</b>"
        '<table style="border-collapse:collapse;margin:.5em 0;color:inherit">'
        f"<thead><tr>{row(rows[0], 'th')}</tr></thead><tbody>{body}</tbody></table>"
        + "".join(f"<div>{escaped(note)}</div>" for note in notes)
    )


class Display:
    """One output of a cell. It appears at the first `show`, and each later one replaces it."""

    def __init__(self) -> None:
        self.handle: Any = None

    def show(self, markup: str, text: str) -> None:
        """`text` is for consoles, and for notebooks that are converted to text."""
        bundle = {"text/html": markup, "text/plain": text}
        if self.handle is None:
            self.handle = sys.modules["IPython.display"].display(bundle, raw=True, display_id=True)
        else:
            self.handle.update(bundle, raw=True)
