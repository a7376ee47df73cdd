"""What a backend may leave out, and what happens then."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np

from kerasish.backend.collectives import Collectives
from kerasish.backend.compiling import Compiling
from kerasish.backend.fused import Shortcuts
from kerasish.backend.history import Fetch, History
from kerasish.backend.interface import Backend
from kerasish.backend.modules import Modules
from kerasish.backend.numerics import Numerics
from kerasish.backend.sharding import Sharding
from kerasish.backend.traces import Traces
from kerasish.backend.training import Training
from kerasish.base import swap_file
from kerasish.base.types import Tensor

_TORCH = "torch: unset KERASISH_BACKEND, or call kerasish.backend.set_backend('torch') first."
_NO_TRAINING = f"only loads, predicts and evaluates. To train or take gradients, use {_TORCH}"


class Capability(NamedTuple):
    """A backend has all of its names, or none."""

    protocol: type
    refusal: str  # Follows "The ... backend".


CAPABILITIES = (
    Capability(Training, _NO_TRAINING),
    Capability(History, _NO_TRAINING),
    Capability(Compiling, f"compiles nothing. For jit_compile, use {_TORCH}"),
    Capability(Numerics, f"has no special functions, bitwise operations or FFTs. Use {_TORCH}"),
    Capability(Traces, f"neither traces functions nor runs saved ones. Use {_TORCH}"),
    Capability(
        Modules,
        f"has no modules, and torch modules and parameters need the torch backend. So use {_TORCH}",
    ),
    Capability(
        Collectives,
        "cannot work with other processes. Use the torch backend, or put the call inside "
        "`with kerasish.processes.alone():`.",
    ),
    Capability(Sharding, f"shards no weights. Use {_TORCH}"),
)


class Kernels(
    Backend,
    Shortcuts,
    Training,
    History,
    Compiling,
    Numerics,
    Traces,
    Modules,
    Collectives,
    Sharding,
    Protocol,
):
    """Every name that the library may call."""


def names_in(protocol: type) -> list[str]:
    return [name for name in dir(protocol) if not name.startswith("_")]


def defaults(backend: Backend) -> dict[str, Callable[..., Any]]:
    """For the shortcuts, and for what even a prediction asks of a capability."""

    def swapped_out(x: Tensor) -> Fetch:
        array = backend.to_numpy(x)
        shape, stored, dtype = array.shape, array.dtype, backend.dtype(x)
        read = swap_file.store(array.flatten().view("uint8").data)

        def fetch() -> Tensor:
            values = np.empty(shape, stored)
            read(values.reshape(-1).view("uint8").data)
            return backend.cast(backend.from_numpy(values), dtype)

        return fetch

    never = "borrow_as_plain is_asynchronous is_recording is_differentiable is_of_weight is_traced"
    never += " can_replay has_stepped_recurrence"
    nothing = """
        conv_peaks fused_attention fused_ctc fused_recurrence loss_slope rectified release_cores
        set_differentiable stepped_recurrence unpadded_lstm resized_linearly sampled_linearly
    """
    return {
        **dict.fromkeys(never.split(), lambda *arguments: False),
        **dict.fromkeys(nothing.split(), lambda *arguments: None),
        **dict.fromkeys(("on_one_core", "recording", "library_autocast"), lambda *_: nullcontext()),
        **dict.fromkeys(("claim", "with_gradient"), lambda x, *others: x),
        **dict.fromkeys(("cores_taken", "free_memory", "gpu_count"), lambda: 0),
        "from_numpy_rows": lambda array, rows: backend.from_numpy(array.take(rows, 0)),
        "relu_in_place": lambda x: backend.unary("relu", x),
        "stop_gradient": lambda x: backend.reshape(x, tuple(x.shape)),
        "swapped_out": swapped_out,
    }


def _refusing(message: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(message)

    return refuse


def completed(name: str, backend: Any) -> dict[str, Callable[..., Any]]:
    """All of `Kernels`, for the backend of that name."""
    found = {key: getattr(backend, key) for key in names_in(Kernels) if hasattr(backend, key)}
    needed, refusals = names_in(Backend), dict[str, Callable[..., Any]]()
    for protocol, refusal in CAPABILITIES:
        if found.keys().isdisjoint(names := names_in(protocol)):
            refusals |= dict.fromkeys(names, _refusing(f"The {name} backend {refusal}"))
        else:
            needed += names
    if missing := [key for key in needed if key not in found]:
        raise TypeError(
            f"Backend {name!r} lacks {', '.join(missing)}. It needs every name in "
            "kerasish.backend.Backend, and of each optional capability all names or none."
        )
    return refusals | defaults(backend) | found
