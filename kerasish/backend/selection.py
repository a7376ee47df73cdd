"""Loads a backend when one is first needed."""

import importlib
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, cast

from kerasish.backend.capabilities import Kernels, completed
from kerasish.base.lazy import without_collections
from kerasish.base.naming import suggest

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

_BUILT_IN = {"torch": "kerasish.backend.torch", "numpy": "kerasish.backend.numpy"}
_chosen: str | None = None


class _Kernels:
    """Stands for the active backend. Without a `__getattr__`, Python finds a kernel faster."""


class _KernelsToCome(_Kernels):
    """Its first use loads the backend and copies the kernels in."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(f"Backends have no {name!r}.")
        activate(backend())
        return getattr(self, name)


kernels = cast(Kernels, _KernelsToCome())


def _entry_points() -> "EntryPoints":
    from importlib.metadata import entry_points  # It is slow to import.

    return entry_points(group="kerasish.backends")


def installed() -> list[str]:
    """The names of the built-in backends, and of those that other packages offer."""
    return sorted({*_BUILT_IN, *_entry_points().names})


def find(name: str) -> Callable[[], Any]:
    """A function that imports the backend called `name`."""
    if name in _BUILT_IN:
        return lambda: importlib.import_module(_BUILT_IN[name])
    if name not in (names := installed()):
        raise ValueError(f"Unknown backend {name!r}. {suggest(name, names)}")
    return _entry_points()[name].load


def activate(name: str) -> None:
    """Makes `name` the backend now. Tensors that another backend made stop working."""
    global _chosen
    with without_collections():
        provider = find(name)()
    vars(kernels).update(completed(name, provider))
    cast(Any, kernels).__class__, _chosen = _Kernels, name


def backend() -> str:
    """The name of the backend that is in use, or that will be."""
    return _chosen or os.environ.get("KERASISH_BACKEND") or "torch"


def set_backend(backend: str) -> None:
    """Chooses the backend. Call it before the first tensor or variable is made."""
    global _chosen
    find(backend)
    if vars(kernels) and backend != _chosen:
        raise RuntimeError(
            f"set_backend: got {backend!r}, but the {_chosen!r} backend is already in use. "
            "Call set_backend before making any model or tensor, or set KERASISH_BACKEND."
        )
    _chosen = backend


def device(device_name: str) -> AbstractContextManager[None]:
    """Inside the `with` block, new weights and tensors go there: "cpu", "cuda:1", "gpu:0"."""
    return kernels.device_scope(str(device_name).lower().lstrip("/").replace("gpu", "cuda"))
