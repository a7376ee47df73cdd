"""This backend runs in one process."""

from typing import Any, NoReturn

__all__ = [
    "all_gather_bytes",
    "all_sum",
    "from_first",
    "library_joining",
    "linear_map",
    "post",
    "posted",
]


def _refuse(*arguments: Any) -> NoReturn:
    raise NotImplementedError(
        "The numpy backend cannot work with other processes. Use the torch backend, or put the "
        "call inside `with kerasish.processes.alone():`."
    )


all_gather_bytes = all_sum = from_first = post = posted = _refuse
library_joining = linear_map = _refuse
