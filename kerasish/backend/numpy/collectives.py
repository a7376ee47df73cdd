"""This backend runs in one process."""

from typing import Any, NoReturn

__all__ = [
    "all_gather_bytes",
    "all_sum",
    "from_first",
    "keep_gradients",
    "library_joining",
    "linear_map",
    "post",
    "posted",
    "row_watch",
]


def _refuse(*arguments: Any) -> NoReturn:
    raise NotImplementedError(
        "The numpy backend cannot work with other processes. Use the torch backend, or put the "
        "call inside `with kerasish.processes.alone():`."
    )


all_gather_bytes = all_sum = from_first = post = posted = _refuse
keep_gradients = library_joining = linear_map = row_watch = _refuse
