"""Replays all the kernels of a program in one launch, as a CUDA graph."""

import gc
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from kerasish.backend.compiling import Program
from kerasish.backend.torch import private, randomness
from kerasish.backend.torch.devices import current_device
from kerasish.backend.torch.storage import is_tensor
from kerasish.base import nest

_aten = torch.ops.aten


def can_replay() -> bool:
    return hasattr(torch.get_device_module(current_device()), "CUDAGraph")


def _result(node: Any) -> Tensor | None:
    """The first one. Attention has a seed on the host among its others, which no kernel reads."""
    return next(filter(is_tensor, nest.flatten(node.meta.get("val"))), None)


def _is_hosts_work(node: Any) -> bool:
    """A literal number is not: the kernels that take it keep it."""
    if node.op != "call_function" or node.target is operator.getitem:
        return False
    if (result := _result(node)) is not None and result.is_cpu:
        return not (node.target is _aten.lift_fresh_copy.default or node.target.is_view)
    is_copy = node.target in (private.copy_to, _aten.copy_.default)
    sources = [x for x in map(_result, node.all_input_nodes) if x is not None and x.is_cpu]
    return any(is_copy or x.ndim for x in sources)


def works_on_host(graph: Any, inputs: Sequence[Tensor]) -> bool:
    """A replay would skip that work."""
    return any(x.is_cpu for x in inputs) or any(map(_is_hosts_work, graph.nodes))


@contextmanager
def _collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Replayed:
    """A program whose kernels are bound to addresses. So an input that is new at each run is copied
    to a fixed place, and the program is captured again if another has moved.

    Args:
        renewed: The places of the inputs that are new at each run.
        shared: Programs that are given the same one share their memory, and have to take turns.
    """

    def __init__(
        self, program: Program, inputs: Sequence[Tensor], renewed: list[int], shared: dict
    ) -> None:
        self.program, self.renewed, self.shared = program, renewed, shared
        self.lasting = sorted({*range(len(inputs))} - {*renewed})
        self.module = module = torch.get_device_module(device := inputs[0].device)
        if device not in shared:
            shared[device] = module.Stream(device), None
        stream, computing = shared[device][0], module.current_stream(device)
        # A first run tunes kernels and sets up the stream's libraries, which cannot be captured.
        # It is on copies, so that nothing has changed if the program turns out not to be of use.
        draws = randomness.library_random_state()
        stream.wait_stream(computing)
        try:
            with module.stream(stream), private.no_subclasses():
                program([x.detach().clone() for x in inputs])
        finally:
            computing.wait_stream(stream)
            randomness.set_library_random_state(draws)
        self._capture(inputs)

    def _capture(self, tensors: Sequence[Tensor]) -> None:
        module, device = self.module, tensors[0].device
        stream, other = self.shared[device]
        # A collection might free another graph, which a capture does not survive.
        with private.no_subclasses(), _collector_paused():
            inputs = [x.detach() for x in tensors]
            for i in self.renewed:
                inputs[i] = inputs[i].clone()
            graph, pool = module.CUDAGraph(), other and other.pool()
            # After a failed capture, only the outer block would go back to the caller's stream.
            with module.stream(stream), module.graph(graph, pool, stream, "thread_local"):
                self.outputs = self.program(inputs)
            self.addresses = [inputs[i].data_ptr() for i in self.lasting]
        self.graph, self.inputs, self.fixed = graph, inputs, [inputs[i] for i in self.renewed]
        self.shared[device] = stream, graph  # A pool lasts only as long as one of its graphs.

    def __call__(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        lasting = [tensors[i] for i in self.lasting]
        with private.no_subclasses(), torch.no_grad():
            if [*map(Tensor.data_ptr, lasting)] != self.addresses:
                self._capture(tensors)
            private.foreach_copy_(self.fixed, [tensors[i] for i in self.renewed])
            self.graph.replay()
            private.increment_version(lasting)
            return [y.clone() for y in self.outputs]
