"""Makes the weights of a model that is about to be filled from a file."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base.built_in import is_built_in
from kerasish.base.errors import FileError
from kerasish.formats import sources
from kerasish.tracking.variable import Variable, first_values


class Allocator:
    """Holds the weights to a size that the file could fill, and draws none at random."""

    def __init__(self, name: str, file_size: int) -> None:
        self.name, self.limit, self.used = name, sources.most_unpacked(file_size), 0
        self.undrawn: dict[Variable, Any] = {}

    def __call__(self, variable: Variable, initializer: Any, shape: tuple, dtype: str) -> Any:
        self.used += math.prod(shape) * (8 if dtype.endswith("64") else 4)
        if self.used > self.limit:
            raise FileError(
                f"The config of {self.name!r} asks for over {self.limit:,} bytes of weights, the "
                "limit for a file of its size. It is damaged: use another copy."
            )
        if is_built_in(type(initializer)) and getattr(initializer, "seed", 0) is None:
            self.undrawn[variable] = initializer
            return kernels.broadcast_to(kernels.full((), 0, dtype), shape)  # Nothing is written.
        return initializer(shape, dtype=dtype)

    @contextmanager
    def active(self) -> Iterator[None]:
        token = first_values.set(self)
        try:
            yield
        finally:
            first_values.reset(token)

    def draw_all_but(self, filled: list[Variable]) -> None:
        """For variables that are no weights of the model, and so are not in the file."""
        kept = set(filled)
        for variable, initializer in self.undrawn.items():
            if variable not in kept:
                variable.assign(initializer(variable.shape, dtype=variable.dtype))
