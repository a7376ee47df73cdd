"""Generated names, and suggestions for misspelt ones."""

import re
from collections import Counter
from collections.abc import Container, Iterable
from functools import cache

_WORD_START = re.compile(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")
_issued: Counter[str] = Counter()


@cache
def snake_case(name: str) -> str:
    """`Conv2D` gives `conv2d`. Keras's files name their groups this way."""
    return _WORD_START.sub("_", re.sub(r"\W", "", name)).lower()


def numbered(stem: str, counts: Counter[str]) -> str:
    """`stem`, then `stem_1`, `stem_2` and so on."""
    number = counts[stem]
    counts[stem] += 1
    return f"{stem}_{number}" if number else stem


def generate_name(class_name: str) -> str:
    return numbered(snake_case(class_name), _issued)


def reset_generated_names() -> None:
    _issued.clear()


def path(parent: str, name: str) -> str:
    return f"{parent}/{name}" if parent else name


def unused_name(stem: str, taken: Container[str]) -> str:
    name, number = stem, 0
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them all if none is near."""
    from difflib import get_close_matches

    by_lower_case = {option.lower(): option for option in sorted(known)}
    wanted = str(name).lower()
    swapped = [option for option in by_lower_case if sorted(option) == sorted(wanted)]
    near = get_close_matches(wanted, swapped, n=1) or get_close_matches(wanted, by_lower_case, n=1)
    if near:
        return f"Did you mean {by_lower_case[near[0]]!r}?"
    return f"Expected one of: {', '.join(by_lower_case.values()) or '(none)'}."
