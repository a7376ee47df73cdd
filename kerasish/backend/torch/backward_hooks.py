"""Watches a backward pass, without changing its graph."""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from kerasish.backend.torch import private

__all__ = ["labelled", "note_loss_scale", "on_gradients", "profiling", "watching_backward"]

Gradients = Sequence[Tensor | None]

# `scale` is there during a scaled pass. Not on the context, which a recomputation replaces.
_running = threading.local()


class _Scale:
    """Only its backward pass holds it, so it goes even if that fails."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def end(self) -> None:
        self.value = None


def note_loss_scale(scaled: Tensor, scale: Any) -> None:
    def begin(gradient: Tensor) -> None:
        _running.scale = weakref.ref(held := _Scale(scale))
        private.after_backward(held.end)

    with private.no_subclasses():
        scaled.register_hook(begin)


def _unscaled_copy(gradient: Tensor) -> Tensor:
    held = _running.scale() if hasattr(_running, "scale") else None
    if held is None or held.value is None or held.value == 1:
        return gradient.detach().clone()
    return gradient.detach().to(torch.promote_types(gradient.dtype, torch.float32)) / held.value


def on_gradients(tensors: Sequence[Tensor], action: Callable[[Gradients], None]) -> None:
    # torch's `register_multi_grad_hook` has the nodes refer to each other, so they are never freed.
    count = len(tensors)
    by_pass: dict[int, list[Tensor | None]] = {}

    def note(place: int, gradient: Tensor | None) -> None:
        if gradient is not None:
            if (key := private.backward_id()) not in by_pass:
                by_pass[key] = [None] * count
                private.after_backward(lambda: action(by_pass.pop(key)))
            by_pass[key][place] = _unscaled_copy(gradient)

    with private.no_subclasses():
        for place, x in enumerate(tensors):
            x.register_hook(partial(note, place))


def watching_backward(
    results: Sequence[Tensor],
    since: int,
    before: Callable[[Gradients], None],
    after: Callable[[Gradients], None],
) -> AbstractContextManager[Any]:
    with private.no_subclasses():
        stack: list[Any] = [x.grad_fn for x in results]
    undo, seen = ExitStack(), set()
    while stack:
        node = stack.pop()
        if node is None or node in seen or not node.next_functions:
            continue
        seen.add(node)
        if private.node_clock(node)() >= since:
            stack += [earlier for earlier, _ in node.next_functions]
            if "kerasish_watched" not in node.metadata:
                node.metadata["kerasish_watched"] = True
                undo.callback(node.metadata.pop, "kerasish_watched")
                undo.enter_context(node.register_prehook(before))
                undo.enter_context(node.register_hook(lambda made, given: after(made)))
    return undo


def labelled(label: str) -> AbstractContextManager[Any]:
    return torch.profiler.record_function(label)


@contextmanager
def profiling(keep: Callable[[bytes], None]) -> Iterator[None]:
    with torch.profiler.profile() as profile:
        yield
    with TemporaryDirectory() as folder:
        profile.export_chrome_trace(path := f"{folder}/trace.json")
        keep(Path(path).read_bytes())
