"""Special functions, bits, complex numbers, Fourier transforms and the rarer factorisations."""

from typing import Literal, Protocol

from kerasish.base.types import Tensor

# As NumPy or SciPy name them. `complex` joins a real and an imaginary part.
Special = Literal[
    "arccosh", "arcsinh", "arctanh", "erfc", "erfinv", "exp2", "i0", "lgamma", "signbit", "sinc",
    "trunc", "copysign", "fmod", "gammainc", "hypot", "logaddexp", "logaddexp2", "nextafter",
    "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "left_shift", "right_shift", "gcd",
    "complex", "conj", "imag", "real",
]  # fmt: skip
Fourier = Literal["fft", "ifft", "rfft", "irfft"]


class Numerics(Protocol):
    """An optional capability. A backend that has it also stores complex64 and complex128."""

    def special(self, name: Special, *operands: Tensor) -> Tensor:
        """Elementwise. The operands broadcast, and have one dtype that suits the function."""

    def reinterpret(self, x: Tensor, dtype: str) -> Tensor:
        """The same bytes as another dtype. The last axis takes up a difference in width."""

    def fourier(self, name: Fourier, x: Tensor, length: int | None) -> Tensor:
        """Along the last axis, as in `numpy.fft`. Only "rfft" takes floats."""

    def eig(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Complex eigenvalues, and eigenvectors of length 1 as columns."""

    def lu_factor(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Both factors in one matrix, and as int32 the row that each row was swapped with."""

    def pinv(self, x: Tensor, cutoff: float) -> Tensor:
        """Singular values up to `cutoff` times the greatest count as 0."""

    def slogdet(self, x: Tensor) -> tuple[Tensor, Tensor]: ...

    def solve_triangular(self, a: Tensor, b: Tensor, lower: bool) -> Tensor:
        """Reads one triangle of `a`, which has no 0 on its diagonal. Shapes are as for `solve`."""
