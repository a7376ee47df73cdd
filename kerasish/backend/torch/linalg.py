"""Matrix factorisations."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _checked(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except torch.linalg.LinAlgError as error:
        raise ValueError(str(error)) from error


def cholesky(x: Tensor) -> Tensor:
    return _checked(torch.linalg.cholesky, x)


def det(x: Tensor) -> Tensor:
    return torch.linalg.det(x)


def eigh(x: Tensor) -> tuple[Tensor, Tensor]:
    return _checked(torch.linalg.eigh, x)


def qr(x: Tensor, complete: bool) -> tuple[Tensor, Tensor]:
    return torch.linalg.qr(x, "complete" if complete else "reduced")


def solve(a: Tensor, b: Tensor) -> Tensor:
    return _checked(torch.linalg.solve, a, b)


def svd(x: Tensor, full: bool) -> tuple[Tensor, Tensor, Tensor]:
    return _checked(torch.linalg.svd, x, full)
