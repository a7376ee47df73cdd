"""Messages and buckets of gradients, each on a process group of its own.

After a failure, one process may wait for messages while another waits for buckets. The first says
so in the store, where the second looks.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Any

import torch
from torch import Tensor

from kerasish.backend.collectives import StrayError
from kerasish.backend.torch import private
from kerasish.backend.torch.process_group import group, store
from kerasish.base import ranks

_FRAME = 512  # Most messages fit, with their length, and so take one exchange.
_PATIENCE = timedelta(seconds=0.2)  # After this, a process asks whether the others wait too.


class _Traffic:
    has_buckets = False
    messages = buckets = 0  # That this process has sent.
    travelling: list[tuple[Any, Tensor]] = []  # The buckets that it has not waited for.


@contextmanager
def connected() -> Iterator[Any]:
    from torch import distributed

    try:
        with torch.no_grad(), private.no_subclasses():
            yield distributed
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise ConnectionError(str(error)) from None


def _key(who_waits: str, buckets: int) -> str:
    """For a wait on the processes that have sent all messages so far, and just so many buckets."""
    return f"{who_waits}/{_Traffic.messages}/{buckets}"


def first_is_waiting() -> bool:
    with connected():
        return store().check([_key("first", _Traffic.buckets)])


def _ends_soon(work: Any, is_on_host: bool = True) -> bool:
    if is_on_host:
        with suppress(RuntimeError):  # If it has failed, the caller's `wait` raises that again.
            work.wait(_PATIENCE)
    else:  # NCCL takes a wait that times out for a failure.
        deadline = time.monotonic() + _PATIENCE.total_seconds()
        while not work.is_completed() and time.monotonic() < deadline:
            time.sleep(0)
    return work.is_completed()


def _gather_frames(message: bytes, size: int) -> list[bytes]:
    own = torch.frombuffer(bytearray(message[:size].ljust(size)), dtype=torch.uint8)
    frames = [torch.empty_like(own) for _ in range(ranks.count())]
    with connected() as distributed:
        work = distributed.all_gather(frames, own, group(), async_op=True)
        if not _ends_soon(work):
            for who in ("check",) if ranks.rank() else ("check", "first"):
                store().set(_key(who, _Traffic.buckets), "")
        work.wait()
    _Traffic.messages += 1
    return [frame.numpy().tobytes() for frame in frames]


def all_gather_bytes(message: bytes) -> list[bytes]:
    message = (8 + len(message)).to_bytes(8) + message
    frames = _gather_frames(message, _FRAME)
    ends = [int.from_bytes(frame[:8]) for frame in frames]
    if max(ends) > _FRAME:
        frames = _gather_frames(message, max(ends))
    return [frame[8:end] for frame, end in zip(frames, ends, strict=True)]


@cache
def bucket_group() -> Any:
    with connected() as distributed:
        made = distributed.new_group(backend=distributed.get_backend(group()))
    _Traffic.has_buckets = True
    return made


def send_bucket(flat: Tensor) -> None:
    work = torch.distributed.all_reduce(flat, group=bucket_group(), async_op=True)
    _Traffic.travelling.append((work, flat))
    _Traffic.buckets += 1


def wait_for_buckets(are_all_sent: bool = False) -> None:
    with connected():
        first = _Traffic.buckets - len(_Traffic.travelling)
        for before, (work, flat) in enumerate(_Traffic.travelling, first):
            while not (are_all_sent or _ends_soon(work, flat.is_cpu)):
                if not ranks.rank():
                    store().set(_key("first", before), "")
                if store().check([_key("check", before)]):
                    raise StrayError
            work.wait()
    _Traffic.travelling = []


def drop_buckets() -> None:
    if not _Traffic.has_buckets:
        return
    own = [(x.numel(), x.itemsize, x.device.type) for _, x in _Traffic.travelling]
    heard = all_gather_bytes(json.dumps([_Traffic.buckets, own]).encode())
    most, layouts = max(map(json.loads, heard))
    with connected():
        for size, itemsize, device in layouts[len(layouts) - most + _Traffic.buckets :]:
            dtype = torch.float32 if itemsize == 4 else torch.float64
            send_bucket(torch.zeros(size, dtype=dtype, device=device))
    wait_for_buckets(are_all_sent=True)
