"""Which Keras wrote a file."""

import re
from dataclasses import dataclass
from typing import Any

BACKENDS = "theano", "tensorflow"
TF_KERAS = 2, 3, 9  # Later than every Keras that had several backends.


@dataclass(frozen=True)
class Writer:
    """The Keras that wrote a file. A version that is not known at all counts as (1,)."""

    version: tuple[int, ...] = (1,)
    on_theano: bool = False

    @classmethod
    def of(cls, version: Any, backend: Any) -> "Writer":
        numbers = tuple(int(n) for n in re.findall(r"\d{1,6}", str(version or ""))[:3])
        if str(version).endswith("-tf"):  # tf.keras stayed at 2.1.6 and 2.2.4 while it moved on.
            numbers = max(numbers, TF_KERAS)
        return cls(numbers or (1,), backend == "theano")
