"""A recurrent cell's matrix products, on tensors of `(steps, units, batch)`."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from kerasish.backend.torch.by_hand import empty


def laid_out(like: Tensor, steps: int, units: int, batch: int) -> Tensor:
    """An empty tensor of this shape, in the order in memory that is faster for the loops.

    With the batch inmost, each gate of a step is one run of memory. But a product then takes the
    batch sixteen at a time, and is slow on any rest.
    """
    if batch % 16 == 0 and batch <= 128:
        return empty(like, steps, units, batch)
    return empty(like, steps, batch, units).mT


def in_columns(x: Tensor) -> Tensor:
    """`(units, steps * batch)`, for one product over all steps."""
    if x.stride(0) == x.shape[2] * x.stride(2):
        return x.transpose(0, 1).flatten(1)
    in_steps(columns := columns_like(x), len(x)).copy_(x)
    return columns


def in_steps(columns: Tensor, steps: int) -> Tensor:
    """The inverse of `in_columns`, as a view."""
    return columns.unflatten(1, (steps, -1)).transpose(0, 1)


def columns_like(x: Tensor, units: int | None = None) -> Tensor:
    """Empty, and with the same axis inmost."""
    steps, units, batch = len(x), units or x.shape[1], x.shape[2]
    if x.stride(2) < x.stride(1):
        return empty(x, units, steps * batch)
    return empty(x, steps * batch, units).t()


class Product:
    """A kernel's product with values, of which each gate may drop others.

    `noise` is `(gates, values, batch)`.
    """

    def __init__(self, kernel: Tensor, noise: Tensor | None) -> None:
        self.kernel, self.noise, self.transposed = kernel, noise, kernel.t()
        if noise is None:
            return
        self.by_gate = kernel.unflatten(1, (len(noise), -1)).transpose(0, 1)
        self.transposed = self.by_gate.mT
        self.dropped, self.result = torch.empty_like(noise), torch.empty_like(noise)
        self.terms = list(zip(self.result, noise, strict=True))
        # `bmm` is one call only for a contiguous result, so else all is taken transposed.
        self.is_turned = not noise.is_contiguous()
        self.turned = self.dropped.mT, self.result.mT

    # --- One step at a time.

    def gates_apart(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (-1, len(self.kernel)))

    def steps_of(self, gates: Tensor) -> Sequence[Tensor]:
        """As the next two take them."""
        if self.noise is not None:
            gates = self.gates_apart(gates).mT if self.is_turned else self.gates_apart(gates)
        return gates.unbind()

    def add_to(self, gates: Tensor, state: Tensor) -> None:
        if self.noise is None:
            gates.addmm_(self.transposed, state)
            return
        torch.mul(state, self.noise, out=self.dropped)
        if self.is_turned:
            gates.add_(torch.bmm(self.turned[0], self.by_gate, out=self.turned[1]))
        else:
            gates.baddbmm_(self.transposed, self.dropped)

    def add_back(self, for_state: Tensor, for_gates: Tensor) -> None:
        if self.noise is None:
            for_state.addmm_(self.kernel, for_gates)
            return
        if self.is_turned:
            torch.bmm(for_gates, self.transposed, out=self.turned[1])
        else:
            torch.bmm(self.by_gate, for_gates, out=self.result)
        for term, noise in self.terms:
            for_state.addcmul_(term, noise)

    def last_gate_apart(self) -> tuple["Product", "Product"]:
        first, last = self.kernel.tensor_split([-len(self.kernel)], 1)
        noises = (None, None) if self.noise is None else self.noise.tensor_split([-1])
        return Product(first, noises[0]), Product(last, noises[1])

    # --- All steps at once.

    def _dropped(self, x: Tensor) -> Iterator[Tensor]:
        """What each gate gets of `x`, in columns. Each overwrites the one before."""
        each = in_steps(columns := columns_like(x), len(x))
        for noise in self.noise:  # type: ignore[union-attr]
            torch.mul(x, noise, out=each)
            yield columns

    def project(self, x: Tensor, bias: Tensor, targets: Sequence[Tensor]) -> None:
        """Writes the product plus the bias to the targets, which each take the next gates."""
        product = columns_like(targets[0], len(bias))
        if self.noise is None:
            torch.mm(self.transposed, in_columns(x), out=product)
        else:
            gates = self.transposed, self._dropped(x), product.chunk(len(self.noise))
            for kernel, values, part in zip(*gates, strict=True):
                torch.mm(kernel, values, out=part)
        widths = [target.shape[1] for target in targets]
        parts = in_steps(product, len(x)).split_with_sizes(widths, 1)
        for part, own, target in zip(parts, bias.split_with_sizes(widths), targets, strict=True):
            torch.add(part, own, out=target)

    def for_kernel(self, x: Tensor, for_gates: Tensor) -> Tensor:
        if self.noise is None:
            return in_columns(x) @ for_gates.t()
        gates = zip(self._dropped(x), for_gates.chunk(len(self.noise)), strict=True)
        return torch.cat([values @ part.t() for values, part in gates], 1)

    def for_values(self, for_gates: Tensor, result: Tensor) -> None:
        """Writes to `result`, which is `(steps, batch, values)`."""
        if self.noise is None:
            torch.mm(for_gates.t(), self.transposed, out=result.flatten(0, 1))
            return
        term = empty(result.zero_(), *result.shape)
        gates = zip(self.transposed, self.noise, for_gates.chunk(len(self.noise)), strict=True)
        for kernel, noise, part in gates:
            torch.mm(part.t(), kernel, out=term.flatten(0, 1))
            result.addcmul_(term, noise.t())
