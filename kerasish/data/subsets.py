"""Refuses training and validation subsets of one directory that share files."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from kerasish.base import paths

_OTHER = {"training": "validation", "validation": "training"}


@dataclass
class _Directory:
    """Files are kept as hashes of their names."""

    trained: frozenset[int] = frozenset()  # The last training subset.
    complements: set[int] = field(default_factory=set)  # A hash of what each such subset left.
    unpaired: tuple[str, frozenset[int]] | None = None  # A subset that waits for the other.


_directories: dict[str, _Directory] = defaultdict(_Directory)


def note(
    owner: str,
    directory: str,
    subset: str,
    files: Sequence[str],
    all_files: Sequence[str],
    is_paired: bool = False,
) -> Callable[[], None]:
    """Checks a subset against the one before it. Gives a check for when it is read.

    That second check is for a subset that follows a whole pair. It is sound only if another half
    of its own comes after it.
    """
    known = _directories[directory if paths.is_url(directory) else os.path.realpath(directory)]
    own, every = (
        frozenset(hash(x.removeprefix(directory).lstrip("/\\")) for x in names)
        for names in (files, all_files)
    )

    def refuse(shared: frozenset[int]) -> None:
        if shared:
            raise ValueError(
                f"{owner}: {len(shared)} files are in both the training and the validation subset. "
                "Make both again, from the same files and with the same seed, shuffle and "
                "validation_split."
            )

    waiting, others = known.unpaired or (None, frozenset())
    if waiting == _OTHER[subset] and not is_paired:
        refuse(own & others)
    known.unpaired = None if is_paired or waiting == _OTHER[subset] else (subset, own)
    if subset == "training":
        known.trained = own
        known.complements.add(hash(every - own))
    trained = known.trained

    def check() -> None:
        if subset == "validation" and hash(own) not in known.complements:
            refuse(own & trained)
        if subset == "validation" and known.unpaired == ("training", known.trained):
            refuse(own & known.trained)

    return check
