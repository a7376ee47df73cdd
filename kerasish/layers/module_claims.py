"""Keeps threads from changing a torch module's mode under each other.

The mode is a flag on the module. So calls in inference share a module, and one in training has it
to itself. Threads are served in order, and hold no claim while they wait, so none waits for ever.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from kerasish.base.context import context


class _Claim(NamedTuple):
    parts: frozenset[int]  # The ids of modules.
    is_exclusive: bool

    def conflicts_with(self, other: "_Claim") -> bool:
        return (self.is_exclusive or other.is_exclusive) and not self.parts.isdisjoint(other.parts)


_changed = threading.Condition()
_held: dict[int, _Claim] = {}  # By thread.
_wanted: dict[int, _Claim] = {}  # Likewise, in the order of asking.


def _hold(thread: int, claim: _Claim | None) -> None:
    """In place of what the thread holds now."""

    def is_free() -> bool:
        earlier = list(_wanted.values())[: list(_wanted).index(thread)]
        return not any(map(_wanted[thread].conflicts_with, [*_held.values(), *earlier]))

    with _changed:
        old = _held.pop(thread, None)
        _changed.notify_all()
        if claim is None:
            return
        if old is None or not _covers(old, claim):
            _wanted[thread] = claim
            try:
                _changed.wait_for(is_free)
            finally:
                del _wanted[thread]
                _changed.notify_all()
        _held[thread] = claim


def _covers(claim: _Claim, other: _Claim) -> bool:
    return claim.is_exclusive >= other.is_exclusive and claim.parts >= other.parts


@contextmanager
def _holding(thread: int, claim: _Claim | None) -> Iterator[None]:
    outer = _held.get(thread)
    try:
        _hold(thread, claim)
        with context.setting(thread=thread):  # torch may go on with this call on another.
            yield
    finally:
        _hold(thread, outer)


@contextmanager
def claiming(parts: frozenset[int], is_exclusive: bool) -> Iterator[None]:
    thread, claim = context.thread or threading.get_ident(), _Claim(parts, is_exclusive)
    if (outer := _held.get(thread)) is None:
        with _holding(thread, claim):
            yield
    elif _covers(outer, claim):
        yield
    else:
        with _holding(thread, _Claim(outer.parts | parts, outer.is_exclusive or is_exclusive)):
            yield


def set_aside() -> AbstractContextManager[None]:
    """For a thread that has to wait for something else."""
    return _holding(context.thread or threading.get_ident(), None)


def _forget_other_threads() -> None:
    global _changed
    _changed = threading.Condition()
    _wanted.clear()
    for thread in _held.keys() - {threading.get_ident()}:
        del _held[thread]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
