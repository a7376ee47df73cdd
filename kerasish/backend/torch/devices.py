"""Where new tensors go."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch

from kerasish.base import ranks

_scoped: ContextVar[torch.device | None] = ContextVar("device", default=None)


def _parse(name: str, origin: str) -> torch.device:
    kind, _, index = name.lower().replace("gpu", "cuda").partition(":")
    if kind not in ("cpu", "cuda") or not (index.isdigit() or not index):
        raise ValueError(f"{origin}: got {name!r}, expected 'cpu', 'cuda' or 'cuda:N'.")
    if kind == "cpu":
        return torch.device("cpu")
    if not index and torch.cuda.device_count() <= ranks.local_rank() > 0:
        raise ValueError(
            f"{origin}: each process needs a GPU of its own, but torch sees only "
            f"{torch.cuda.device_count()}. Lower --nproc-per-node, or set KERASISH_DEVICE=cpu."
        )
    if int(index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"{origin}: got {name!r}, but torch sees {torch.cuda.device_count()} CUDA devices. "
            "Use 'cpu', or install a CUDA build of torch."
        )
    return torch.device("cuda", int(index or ranks.local_rank()))


@cache
def default_device() -> torch.device:
    name = os.environ.get("KERASISH_DEVICE") or ("cuda" if torch.cuda.is_available() else "cpu")
    return _parse(name, "KERASISH_DEVICE")


def current_device() -> torch.device:
    return _scoped.get() or default_device()


@contextmanager
def device_scope(name: str) -> Iterator[None]:
    token = _scoped.set(_parse(name, "kerasish.device"))
    try:
        yield
    finally:
        _scoped.reset(token)
