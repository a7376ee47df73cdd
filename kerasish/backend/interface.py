"""What a backend provides. A backend is any module or object that has these names.

Kernels take the backend's own tensors, in Keras's layouts, with arguments that `ops` has already
checked: axes are non-negative, channels come last, dtypes are names. A kernel changes no argument
unless it says so. `tests/backend/test_conformance.py` holds every backend to this page.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

import numpy as np

from kerasish.base.types import Tensor

# Functions of one tensor that give floats, whatever they are given.
FloatUnary = Literal[
    "exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "rsqrt", "sin", "cos", "tan", "arcsin",
    "arccos", "arctan", "sinh", "cosh", "tanh", "erf", "sigmoid", "softplus", "silu", "gelu",
    "gelu_tanh",
]  # fmt: skip
Unary = Literal[
    FloatUnary, "abs", "negative", "sign", "floor", "ceil", "round", "relu", "logical_not",
    "isnan", "isfinite",
]  # fmt: skip
Binary = Literal[
    "add", "subtract", "multiply", "divide", "floor_divide", "mod", "power", "maximum", "minimum",
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "logical_and",
    "logical_or", "logical_xor", "arctan2",
]  # fmt: skip
Reduction = Literal["sum", "mean", "max", "min", "prod", "any", "all"]
Scan = Literal["cumsum", "cumprod"]
Combination = Literal["add", "multiply", "maximum", "minimum"]
Sizes = tuple[int, ...]
# For each axis, how much goes before it and after it.
Padding = Sequence[tuple[int, int]]


class Storage(Protocol):
    """Making tensors, reading them back, and changing weights."""

    def is_tensor(self, x: object) -> bool: ...

    def from_numpy(self, array: np.ndarray) -> Tensor:
        """Takes over a writable, C-ordered array of native byte order, without a copy if it can."""

    def to_numpy(self, x: Tensor) -> np.ndarray:
        """The values on the host. The result may share memory with `x`."""

    def dtype(self, x: Tensor) -> str: ...

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        """`x` itself if it has that dtype."""

    def copy(self, x: Tensor) -> Tensor: ...

    def full(self, shape: Sizes, value: float, dtype: str) -> Tensor: ...

    def new_weight(self, x: Tensor) -> Tensor:
        """A contiguous copy of `x` that has no history and can be assigned to."""

    def assign(self, weight: Tensor, value: Tensor) -> None:
        """Overwrites `weight` with `value`, which has its shape and dtype."""

    def as_user_tensor(self, x: Tensor) -> Tensor:
        """`x` as users get it: it has `.numpy()`, and does arithmetic with arrays."""

    def alias(self, x: Tensor) -> Tensor:
        """A new plain tensor with the memory, history and tags of `x`."""

    def user_value(self, weight: Tensor) -> Tensor:
        """A user tensor that the library takes for `weight` itself, but for `+=` and its kin."""

    def is_user_tensor(self, x: object) -> bool: ...

    def set_tag(self, x: Tensor, name: str, value: Any) -> None:
        """Attaches `value` to this very tensor, as masks are attached."""

    def get_tag(self, x: Tensor, name: str) -> Any:
        """What `set_tag` attached, or None."""

    def fingerprint(self, x: Tensor) -> Any:
        """A value that compares unequal once `x` has been changed in place."""

    def device_scope(self, name: str) -> AbstractContextManager[None]: ...


class Arithmetic(Protocol):
    def unary(self, name: Unary, x: Tensor) -> Tensor: ...

    def binary(self, name: Binary, a: Tensor, b: Tensor) -> Tensor:
        """Broadcasts. Both have one dtype, or `b` is a Python number that fits the dtype of `a`."""

    def reduce(self, name: Reduction, x: Tensor, axes: Sizes, keepdims: bool) -> Tensor:
        """`axes` is not empty."""

    def scan(self, name: Scan, x: Tensor, axis: int) -> Tensor:
        """In the dtype of `x`, which is not bool."""

    def scatter(self, name: Combination, table: Tensor, ids: Tensor, rows: Tensor) -> Tensor:
        """A copy of a matrix, with `rows[i]` combined into row `ids[i]`.

        The ids are int64 and in range, and may repeat.
        """

    def searchsorted(self, ordered: Tensor, values: Tensor, right: bool) -> Tensor:
        """As int64. `ordered` is an ascending vector of the dtype of `values`."""

    def argmax(self, x: Tensor, axis: int) -> Tensor:
        """The first of equal maxima, as int64."""

    def argsort(self, x: Tensor, axis: int) -> Tensor:
        """Ascending and stable, as int64."""

    def where(self, condition: Tensor, a: Tensor, b: Tensor) -> Tensor: ...

    def clip(self, x: Tensor, low: float | None, high: float | None) -> Tensor: ...

    def matmul(self, a: Tensor, b: Tensor) -> Tensor: ...

    def einsum(self, equation: str, *operands: Tensor) -> Tensor: ...

    def extremes(self, x: Tensor) -> tuple[float, float]:
        """The least and the greatest value of a tensor that is not empty."""

    def all_finite(self, tensors: Sequence[Tensor]) -> bool: ...


class Shaping(Protocol):
    def reshape(self, x: Tensor, shape: Sizes) -> Tensor: ...

    def transpose(self, x: Tensor, axes: Sizes) -> Tensor: ...

    def broadcast_to(self, x: Tensor, shape: Sizes) -> Tensor: ...

    def concatenate(self, tensors: Sequence[Tensor], axis: int) -> Tensor: ...

    def stack(self, tensors: Sequence[Tensor]) -> Tensor:
        """Along a new first axis."""

    def split(self, x: Tensor, sizes: Sequence[int], axis: int) -> Sequence[Tensor]: ...

    def index(self, x: Tensor, key: tuple) -> Tensor:
        """`x[key]` as NumPy has it, negative steps included."""

    def pad(self, x: Tensor, padding: Padding, value: float) -> Tensor: ...

    def take_rows(self, table: Tensor, ids: Tensor) -> Tensor:
        """The rows of a matrix at int64 `ids`, which are in range."""

    def take_along_axis(self, x: Tensor, indices: Tensor, axis: int) -> Tensor: ...


class LinearAlgebra(Protocol):
    """Over the last two axes of float32 or float64 tensors. An unfit matrix is a ValueError."""

    def cholesky(self, x: Tensor) -> Tensor:
        """The lower factor."""

    def det(self, x: Tensor) -> Tensor: ...

    def eigh(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Ascending eigenvalues, and eigenvectors as columns. Reads the lower triangle."""

    def qr(self, x: Tensor, complete: bool) -> tuple[Tensor, Tensor]: ...

    def solve(self, a: Tensor, b: Tensor) -> Tensor:
        """`a` and `b` have the same leading axes."""

    def svd(self, x: Tensor, full: bool) -> tuple[Tensor, Tensor, Tensor]:
        """`u, s, vh`, with `s` descending."""


class NeuralNetwork(Protocol):
    def linear(self, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor: ...

    def conv(
        self,
        x: Tensor,
        kernel: Tensor,
        bias: Tensor | None,
        strides: Sizes,
        padding: Padding,
        dilation: Sizes,
    ) -> Tensor:
        """Over 1 to 3 axes. The kernel is `(*window, channels // groups, filters)`."""

    def conv_transpose(self, x: Tensor, kernel: Tensor, strides: Sizes, dilation: Sizes) -> Tensor:
        """Uncropped: `(size - 1) * stride + span` long.

        The kernel is `(*window, filters, channels)`.
        """

    def average_pool(self, x: Tensor, window: Sizes, strides: Sizes) -> Tensor: ...

    def layer_norm(
        self, x: Tensor, scale: Tensor | None, offset: Tensor | None, epsilon: float
    ) -> Tensor:
        """Normalises along the last axis."""

    def max_pool(self, x: Tensor, window: Sizes, strides: Sizes) -> Tensor: ...

    def batch_norm(
        self, x: Tensor, scale: Tensor | None, offset: Tensor | None, epsilon: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Normalises the last axis by the batch. Also gives its mean and biased variance."""

    def softmax(self, x: Tensor, axis: int) -> Tensor: ...

    def log_softmax(self, x: Tensor, axis: int) -> Tensor: ...

    def binary_cross_entropy(self, logits: Tensor, targets: Tensor, mean: bool) -> Tensor:
        """For each element, or the mean of all."""

    def sparse_cross_entropy(self, logits: Tensor, labels: Tensor, mean: bool) -> Tensor:
        """For each row of a matrix, or the mean of all. Labels are int64 and in range."""


class Randomness(Protocol):
    """A draw depends on its 64-bit seed alone."""

    def random_uniform(self, shape: Sizes, dtype: str, seed: int) -> Tensor: ...

    def random_normal(self, shape: Sizes, dtype: str, seed: int) -> Tensor: ...

    def dropout_mask(self, shape: Sizes, rate: float, dtype: str, seed: int) -> Tensor:
        """0 with probability `rate`, else `1 / (1 - rate)`."""

    def seed_library(self, seed: int) -> None:
        """Seeds the underlying library's own generator, which users' code may draw from."""

    def library_random_state(self) -> Any: ...

    def set_library_random_state(self, state: Any) -> None: ...


class Backend(Storage, Arithmetic, Shaping, LinearAlgebra, NeuralNetwork, Randomness, Protocol):
    """What every backend provides. `capabilities.py` has what it may."""
