"""Whether this process runs a program that was written to TensorFlow, and what waits for that."""

from collections.abc import Callable

_waiting: list[Callable[[], None]] = []
is_tensorflow = False


def when_tensorflow(change: Callable[[], None]) -> None:
    """Calls `change` now if the program is one, else once it proves to be."""
    if is_tensorflow:
        change()
    else:
        _waiting.append(change)


def begin_tensorflow() -> None:
    global is_tensorflow
    is_tensorflow = True
    while _waiting:
        _waiting.pop(0)()


def refuse_list_index(key: object) -> None:
    if type(key) is list and key and all(type(item) is int for item in key):
        raise TypeError(
            f"Got the list {key} as an index, which TensorFlow reads as one index for each axis "
            "and NumPy as rows. Drop its brackets for the first, or use tf.gather for the second."
        )
