"""Type aliases shared by every package."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

# A backend's tensor, or anything that converts to one. Its class depends on the backend.
Tensor: TypeAlias = Any
# Lists, tuples and dicts at any depth, or a single leaf.
Nest: TypeAlias = Any
# A tuple of sizes with None where a size is free, or a nest of such tuples.
Shape: TypeAlias = Any
# A name such as "float32", or a NumPy or backend dtype.
DType: TypeAlias = Any
# A name, a config dict, an instance or a callable, as the `get` functions take them.
Identifier: TypeAlias = Any

# For a decorator that keeps the signature.
Function = TypeVar("Function", bound=Callable[..., Any])

Activation: TypeAlias = str | Callable[[Tensor], Tensor] | None
Axes: TypeAlias = int | Sequence[int] | None
Config: TypeAlias = dict[str, Any]
Logs: TypeAlias = dict[str, Any]
PathLike: TypeAlias = str | os.PathLike[str]
