"""To and from complex tensors. A real tensor counts as having imaginary parts of 0."""

from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import dtypes
from kerasish.base.types import Tensor
from kerasish.graph.casting import wide_float
from kerasish.graph.op import op
from kerasish.ops import creation, elementwise, shaping
from kerasish.ops.arguments import alike
from kerasish.tensors.convert import as_tensor


def from_parts(real_part: Any, imaginary_part: Any) -> Tensor:
    return kernels.special("complex", *map(wide_float, alike((real_part, imaginary_part))))


@op
def real(x: Any) -> Tensor:
    """The real parts."""
    x = as_tensor(x)
    return kernels.special("real", x) if kernels.dtype(x) in dtypes.COMPLEX else x


@op
def imag(x: Any) -> Tensor:
    """The imaginary parts."""
    x = as_tensor(x)
    is_complex = kernels.dtype(x) in dtypes.COMPLEX
    return kernels.special("imag", x) if is_complex else creation.zeros_like(x)


@op
def conjugate(x: Any) -> Tensor:
    """With the imaginary parts negated."""
    x = as_tensor(x)
    return kernels.special("conj", x) if kernels.dtype(x) in dtypes.COMPLEX else x


conj = conjugate


@op
def isreal(x: Any) -> Tensor:
    """Whether each imaginary part is 0."""
    return elementwise.equal(imag(x), False)


@op
def angle(x: Any) -> Tensor:
    """In radians from the positive real axis."""
    return elementwise.arctan2(imag(x), real(x))


@op
def polar(abs_: Any, angle: Any) -> Tensor:
    """The complex numbers of these lengths and angles."""
    turns = elementwise.cos(angle), elementwise.sin(angle)
    return from_parts(*(elementwise.multiply(abs_, part) for part in turns))


@op
def view_as_complex(x: Any) -> Tensor:
    """From a last axis that holds a real and an imaginary part."""
    x = as_tensor(x)
    if tuple(x.shape[-1:]) != (2,):
        raise ValueError(f"view_as_complex: got shape {tuple(x.shape)}, expected a last axis of 2.")
    return from_parts(*shaping.unstack(x, axis=-1))


@op
def view_as_real(x: Any) -> Tensor:
    """With a new last axis for the real and the imaginary part."""
    return shaping.stack([real(x), imag(x)], -1)
