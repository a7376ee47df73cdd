"""The `Numerics` capability."""

import torch
from torch import Tensor

from kerasish.backend.numerics import Fourier, Special
from kerasish.backend.torch.storage import TORCH_DTYPES

_RENAMED = {
    "conj": "conj_physical",
    "gammainc": "igamma",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
}


def special(name: Special, *operands: Tensor) -> Tensor:
    return getattr(torch, _RENAMED.get(name, name))(*operands)


def reinterpret(x: Tensor, dtype: str) -> Tensor:
    if not dtype.startswith("uint") or dtype == "uint8":
        return x.detach().contiguous().view(TORCH_DTYPES[dtype])
    signed = reinterpret(x, dtype[1:]).to(TORCH_DTYPES[dtype])  # These are stored more widely.
    if dtype == "uint64" and (signed < 0).any():
        raise ValueError("Got a uint64 value of 2**63 or more, which does not fit in int64.")
    return signed if dtype == "uint64" else signed & (2 ** int(dtype[4:]) - 1)


def fourier(name: Fourier, x: Tensor, length: int | None) -> Tensor:
    return getattr(torch.fft, name)(x, length)


def eig(x: Tensor) -> tuple[Tensor, Tensor]:
    return torch.linalg.eig(x)


def lu_factor(x: Tensor) -> tuple[Tensor, Tensor]:
    factors, pivots, _ = torch.linalg.lu_factor_ex(x)
    return factors, pivots - 1


def pinv(x: Tensor, cutoff: float) -> Tensor:
    return torch.linalg.pinv(x, rtol=cutoff)


def slogdet(x: Tensor) -> tuple[Tensor, Tensor]:
    return torch.linalg.slogdet(x)


def solve_triangular(a: Tensor, b: Tensor, lower: bool) -> Tensor:
    return torch.linalg.solve_triangular(a, b, upper=not lower)
