"""Where new tensors go, and what a device can do."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache

import torch

from kerasish.backend.torch import private
from kerasish.base import dtypes, ranks

_scoped: ContextVar[torch.device | None] = ContextVar("device", default=None)
_NARROWER = {torch.float64: torch.float32, torch.complex128: torch.complex64}


def _parse(name: str, origin: str) -> torch.device:
    kind, _, index = name.lower().replace("gpu", "cuda").partition(":")
    is_known = kind in ("cpu", "cuda", "mps") or kind == str(
        torch.accelerator.current_accelerator()
    )
    if not is_known or not (index.isdigit() or not index):
        raise ValueError(f"{origin}: got {name!r}, expected 'cpu', 'cuda', 'cuda:N' or 'mps'.")
    if kind == "cpu":
        return torch.device("cpu")
    count = torch.get_device_module(kind).device_count()
    own = 0 if count == 1 else ranks.local_rank()  # A launcher may show each process only its own.
    if not index and count <= own > 0:
        raise ValueError(
            f"{origin}: each process needs a GPU of its own, but torch sees only {count}. "
            "Lower --nproc-per-node, or set KERASISH_DEVICE=cpu."
        )
    if int(index or 0) >= count:
        raise ValueError(
            f"{origin}: got {name!r}, but torch sees {count} {kind.upper()} devices. "
            f"Use 'cpu', or install a build of torch for {kind.upper()}."
        )
    return torch.device(kind, int(index or own))


@cache
def default_device() -> torch.device:
    name = os.environ.get("KERASISH_DEVICE") or ("cuda" if torch.cuda.is_available() else "cpu")
    return _parse(name, "KERASISH_DEVICE")


def current_device() -> torch.device:
    return _scoped.get() or default_device()


@contextmanager
def device_scope(name: str) -> Iterator[None]:
    device = _parse(name, "kerasish.device")
    token = _scoped.set(device)
    try:
        # torch would run a device's backward pass on a thread that does not see this scope.
        is_host = device.type == "cpu"
        with nullcontext() if is_host else torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        _scoped.reset(token)


def takes_shortcuts(device: torch.device) -> bool:
    """Those that have never run on CUDA are not the default there."""
    return device.type != "cuda" or os.environ.get("KERASISH_CUDA_SHORTCUTS") == "1"


@cache
def has_float64(device: torch.device) -> bool:
    try:
        private.on_new_thread(lambda: torch.empty(1, dtype=torch.float64, device=device))
    except TypeError:
        return False
    return True


def held_as(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """Without float64, sums that the library would keep in it are kept in float32."""
    if dtype not in _NARROWER or has_float64(device):
        return dtype
    if dtypes.floatx() == "float64":
        raise ValueError(
            f"Got float64 as floatx or as the dtype policy, which the device {device.type!r} "
            "lacks. Use float32, or the device 'cpu'."
        )
    return _NARROWER[dtype]
