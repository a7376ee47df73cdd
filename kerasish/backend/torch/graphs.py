"""Replays all the kernels of a program in one launch, as a CUDA graph."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kerasish.backend.compiling import Program
from kerasish.backend.torch import private, randomness
from kerasish.backend.torch.devices import current_device
from kerasish.backend.torch.storage import is_tensor
from kerasish.base import nest

_aten = torch.ops.aten
_COPIES = _aten.copy_.default, _aten.copy.default


def can_replay() -> bool:
    return hasattr(torch.get_device_module(current_device()), "CUDAGraph")


def _is_on_host(node: Any) -> bool:
    return any(is_tensor(x) and x.is_cpu for x in nest.flatten(node.meta.get("val")))


def works_on_host(graph: Any, inputs: Sequence[Tensor]) -> bool:
    """A replay would skip that work. A literal number is no work: the kernels keep it."""

    def is_work(node: Any) -> bool:
        if node.target is _aten.lift_fresh_copy.default and _is_on_host(node):
            is_sent = any(user.target in (private.copy_to, *_COPIES) for user in node.users)
            return is_sent or node.meta["val"].ndim > 0
        if node.op != "call_function" or node.target is operator.getitem:
            return False
        # Attention gives its seed on the host beside its results, and takes it back unread.
        values = [x for x in nest.flatten(node.meta.get("val")) if is_tensor(x)]
        return bool(values) and values[0].is_cpu

    return any(x.is_cpu for x in inputs) or any(map(is_work, graph.nodes))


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
        with private.no_subclasses():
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
