"""Runs a loop's iterations, and decides where the values for its backward pass are kept."""

from contextlib import ExitStack
from typing import Any, Self

from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.types import Tensor
from kerasish.ops.carried import refuse_symbols
from kerasish.ops.recomputing import Recomputation, Step


class Iterations:
    def __init__(
        self, owner: str, step: Step, state: list[Tensor], swap_memory: bool, recompute: bool
    ) -> None:
        for name, value in ("swap_memory", swap_memory), ("recompute", recompute):
            checks.choice(owner, name, value, (False, True))
        self.owner, self.step, self.state, self.count = owner, step, state, 0
        self.swaps, self.recomputes = swap_memory, recompute

    def __enter__(self) -> Self:
        self._exit = ExitStack()
        if kernels.is_recording():
            pack = kernels.current_pack_hook()
            if self.swaps or pack is None:  # Otherwise what encloses this loop decides.
                pack = compact = kernels.compact_pack_hook(self.swaps)
                self._exit.enter_context(kernels.saved_tensors_hooks(compact))
                self._exit.push(lambda failure, *_: None if failure else compact.settle())
            if self.recomputes:
                self.step = Recomputation(self.owner, self.step, pack)
                self._exit.callback(self.step.close)
        return self

    def __exit__(self, *error: Any) -> None:
        self._exit.__exit__(*error)

    def advance(self, x: Any) -> list[Tensor]:
        self.state, outputs = self.step(self.state, x)
        if not self.count and (self.swaps or self.recomputes):  # A graph would just be unrolled.
            refuse_symbols(
                self.owner, "a result with swap_memory or recompute", [self.state, outputs]
            )
        self.count += 1
        return outputs
