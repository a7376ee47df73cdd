"""How the processes of one run find each other, and by which library their tensors travel."""

import atexit
import json
import os
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from kerasish.backend.torch.devices import default_device
from kerasish.base import ranks
from kerasish.base.errors import warn


@cache
def _launchers_store() -> Any:
    from torch import distributed

    os.environ.update(ranks.meeting_place())
    shared = next(distributed.rendezvous("env://", ranks.rank(), ranks.count()))[0]
    keys = distributed.PrefixStore(f"kerasish/{ranks.count()}", shared)
    if not ranks.rank():
        keys.set("attempt", os.urandom(8).hex())
    return keys


def _awaited(look: Callable[[], Any]) -> Any:
    from torch.distributed.constants import default_pg_timeout

    deadline = time.monotonic() + default_pg_timeout.total_seconds()
    while not (found := look()):
        if time.monotonic() > deadline:
            raise ConnectionError(f"Not all of {ranks.count()} processes have started.")
        time.sleep(0.01)
    return found


@cache
def _claimed(attempt: bytes) -> Any:
    """Its keys, or None if an earlier process of this rank has had them."""
    from torch import distributed

    keys = distributed.PrefixStore(attempt.decode(), _launchers_store())
    return keys if keys.add(f"claims/{ranks.rank()}", 1) == 1 else None


def store() -> Any:
    """The keys of this attempt at the run.

    torchrun's store outlives the processes that it restarts, and each machine counts its restarts
    by itself. So rank 0 names the attempt. Ask anew each time: until `group` has been called,
    this may still be the attempt of a rank 0 that has died.
    """
    return _awaited(lambda: _claimed(_launchers_store().get("attempt")))


def _roll_call(note: Any) -> list[Any]:
    """Every process's note, once a living rank 0 has heard from all."""
    keys, told = [f"note/{rank}" for rank in range(ranks.count())], []

    def is_complete() -> bool:
        if (attempt := store()) not in told:
            told.append(attempt)
            attempt.set(keys[ranks.rank()], json.dumps(note))
        if not ranks.rank() and attempt.check(keys):
            attempt.set("complete", "")
        return attempt.check(["complete"])

    _awaited(is_complete)
    return [json.loads(theirs) for theirs in told[-1].multi_get(keys)]


def _described(device: torch.device) -> list[str | None]:
    """Its type, what tells it from others, and the library that this torch has for it, if any."""
    from torch import distributed

    library = distributed.Backend.default_device_backend_map.get(device.type, "gloo")
    if library == "gloo" or not distributed.is_backend_available(library):
        return [device.type, None, None]
    properties = torch.get_device_module(device).get_device_properties(device)
    return [device.type, str(getattr(properties, "uuid", ranks.rank())), library]


def _backends(devices: list[list[str | None]]) -> str:
    kinds, names, libraries = map(set, zip(*devices, strict=True))
    if None in libraries or len(kinds) > 1:
        return "gloo"
    if len(names) < len(devices):  # NCCL refuses that.
        warn(
            f"{len(devices)} processes share {len(names)} GPUs, so their tensors travel by gloo, "
            "which is slow. Start one process for each GPU."
        )
        return "gloo"
    return f"cpu:gloo,{kinds.pop()}:{libraries.pop()}"


@cache
def _joined() -> tuple[Any, str]:
    from torch import distributed

    if not distributed.is_available():
        raise ImportError("This build of torch lacks torch.distributed. Start one process.")
    device = default_device()
    if select := getattr(torch.get_device_module(device), "set_device", None):
        select(device)
    backends = _backends(_roll_call(_described(device)))
    if distributed.is_initialized():  # By the script, whose own exchanges must not mix with ours.
        return distributed.new_group(backend=backends), backends
    distributed.init_process_group(
        backends, store=store(), rank=ranks.rank(), world_size=ranks.count()
    )
    atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
    return None, backends


def group() -> Any:
    """Joins the processes. None stands for torch's default group."""
    return _joined()[0]


def travels_from(device: torch.device) -> torch.device:
    """Where a tensor has to be for an exchange: on the host, unless a library serves its device."""
    return device if f"{device.type}:" in _joined()[1] else torch.device("cpu")
