"""Each recurrent cell's loop over a sequence, and its loop back, in a few in-place kernels a step.

Autograd would record some twenty operations a step. Here the slopes of all steps are computed at
once, so that the backward loop only multiplies by them. Tensors are `(steps, units, batch)`.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kerasish.backend.torch.cell_products import (
    Product,
    columns_like,
    in_columns,
    in_steps,
    laid_out,
)
from kerasish.backend.torch.threads import on_one_core

# For the input's share of the gates, as `in_columns` gives it. Then for the recurrent kernel, and
# for its bias.
Gradients = tuple[Tensor, Tensor, Tensor | None]
# `Product.project` of the input, which takes the rest of its arguments.
Project = Callable[[Tensor, Sequence[Tensor]], None]
aten = torch.ops.aten
_MOST_FOR_ONE_CORE = 1 << 19  # Multiplications in a step's product.
_through_sigmoid = aten.sigmoid_backward.grad_input
# Each in place, and what writes a gradient times its slope to `grad_input`, given its result.
ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[..., Tensor]]] = {
    "tanh": (Tensor.tanh_, aten.tanh_backward.grad_input),
    "sigmoid": (Tensor.sigmoid_, _through_sigmoid),
    "relu": (Tensor.relu_, partial(aten.threshold_backward.grad_input, threshold=0)),
    "linear": (lambda x: x, lambda upstream, y, grad_input: grad_input.copy_(upstream)),
}


class Run(NamedTuple):
    """`states` holds each state before the first step and after every one."""

    product: Product
    activate: Callable[[Tensor], Tensor]
    write_through: Callable[..., Tensor]
    real: Tensor | None  # Of shape (steps, 1, batch).
    states: Sequence[Tensor]

    def loop(self, *columns: Sequence[Any], backwards: bool = False) -> Any:
        rows = list(zip(*columns, strict=True))
        size = self.product.kernel.numel() * self.states[0].shape[2]
        cores = on_one_core() if size <= _MOST_FOR_ONE_CORE else nullcontext()
        return cores, rows[::-1] if backwards else rows

    def new_gates(self, count: int) -> Tensor:
        steps, units, batch = self.states[0].shape
        return laid_out(self.states[0], steps - 1, count * units, batch)

    def through(self, upstream: Tensor, y: Tensor) -> Tensor:
        """`upstream` times the activation's slope, where its result is `y`."""
        return self.write_through(upstream, y, grad_input=self.new_gates(1))

    def reals(self) -> Sequence[Tensor | None]:
        return [None] * (len(self.states[0]) - 1) if self.real is None else self.real.unbind()

    def skips(self) -> Sequence[Tensor | None]:
        return self.reals() if self.real is None else (~self.real).to(self.states[0].dtype).unbind()

    def if_real(self, x: Tensor, otherwise: float) -> Tensor:
        return x if self.real is None else torch.where(self.real, x, otherwise)


def _pairs(x: Tensor) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """What is before each step, and what is after it."""
    steps = x.unbind()
    return steps[:-1], steps[1:]


def _simple(run: Run, project: Project, bias: Tensor) -> list[Tensor]:
    (outputs,), product = run.states, run.product
    project(bias, [outputs[1:]])
    cores, steps = run.loop(product.steps_of(outputs[1:]), *_pairs(outputs), run.reals())
    with cores:
        for gates, before, after, real in steps:
            product.add_to(gates, before)
            run.activate(after)
            if real is not None:
                torch.where(real, after, before, out=after)
    return []


def _simple_back(run: Run, for_states: Sequence[Tensor]) -> Gradients:
    (outputs,), product = run.states, run.product
    slopes = run.if_real(run.through(outputs.new_ones(()), outputs[1:]), 0)
    columns = slopes.unbind(), product.steps_of(slopes), *_pairs(for_states[0]), run.skips()
    cores, steps = run.loop(*columns, backwards=True)
    with cores:
        for slope, gates, before, after, skipped in steps:
            slope.mul_(after)
            product.add_back(before, gates)
            if skipped is not None:
                before.addcmul_(after, skipped)
    for_gates = in_columns(slopes)
    return for_gates, product.for_kernel(outputs[:-1], for_gates), None


def _gru(run: Run, project: Project, bias: Tensor) -> list[Tensor]:
    (outputs,), product, (given, own) = run.states, run.product, bias
    cut, gates, news = 2 * outputs.shape[1], run.new_gates(3), run.new_gates(1)
    sigmoids, (keeps, resets, recalls) = gates[:, :cut], gates.chunk(3, 1)
    project(torch.cat([given[:cut] + own[:cut], given[cut:]]), [sigmoids, news])
    recalls.copy_(own[cut:])
    parts = map(Tensor.unbind, (sigmoids, keeps, resets, recalls, news))
    cores, steps = run.loop(product.steps_of(gates), *parts, *_pairs(outputs), run.reals())
    with cores:
        for whole, both, keep, reset, recalled, new, before, after, real in steps:
            product.add_to(whole, before)
            both.sigmoid_()
            torch.lerp(run.activate(new.addcmul_(reset, recalled)), before, keep, out=after)
            if real is not None:
                torch.where(real, after, before, out=after)
    return [gates, news]


def _gru_back(run: Run, for_states: Sequence[Tensor], gates: Tensor, news: Tensor) -> Gradients:
    (outputs,), product = run.states, run.product
    keep, reset, recalled = gates.chunk(3, 1)
    keep = run.if_real(keep, 1)  # That is all there is to a masked step.
    slopes = in_steps(for_gates := columns_like(gates), len(gates))
    to_keep, to_reset, to_recalled = slopes.chunk(3, 1)
    to_new = run.through(torch.sub(1, keep, out=to_keep), news)
    _through_sigmoid(torch.sub(outputs[:-1], news, out=to_keep), keep, grad_input=to_keep)
    _through_sigmoid(torch.mul(to_new, recalled, out=to_reset), reset, grad_input=to_reset)
    torch.mul(to_new, reset, out=to_recalled)
    by_gate = product.gates_apart(slopes).unbind()
    is_same = product.noise is not None and not product.is_turned
    columns = by_gate, by_gate if is_same else product.steps_of(slopes), keep.unbind()
    cores, steps = run.loop(*columns, *_pairs(for_states[0]), backwards=True)
    with cores:
        for slope, whole, kept, before, after in steps:
            slope.mul_(after)
            product.add_back(before.addcmul_(after, kept), whole)
    for_weights = product.for_kernel(outputs[:-1], for_gates), for_gates.sum(1)
    # The input's share of the new content does not pass the reset gate.
    torch.mul(to_new, for_states[0][1:], out=to_recalled)
    return for_gates, *for_weights


def _early_gru(run: Run, project: Project, bias: Tensor) -> list[Tensor]:
    (outputs,), (to_gates, to_news) = run.states, run.product.last_gate_apart()
    gates, news = run.new_gates(2), run.new_gates(1)
    project(bias, [gates, news])
    sums = to_gates.steps_of(gates), to_news.steps_of(news)
    by_step = map(Tensor.unbind, (gates, *gates.chunk(2, 1), news))
    cores, steps = run.loop(*sums, *by_step, *_pairs(outputs), run.reals())
    with cores:
        for gate_sums, new_sums, both, keep, reset, new, before, after, real in steps:
            to_gates.add_to(gate_sums, before)
            both.sigmoid_()
            to_news.add_to(new_sums, reset * before)
            torch.lerp(run.activate(new), before, keep, out=after)
            if real is not None:
                torch.where(real, after, before, out=after)
    return [gates, news]


def _early_gru_back(
    run: Run, for_states: Sequence[Tensor], gates: Tensor, news: Tensor
) -> Gradients:
    (to_gates, to_news), befores = run.product.last_gate_apart(), run.states[0][:-1]
    keep, reset = gates.chunk(2, 1)
    keep = run.if_real(keep, 1)
    to_new, slopes = run.through(1 - keep, news), in_steps(columns_like(gates), len(gates))
    to_keep, to_reset = slopes.chunk(2, 1)
    _through_sigmoid(befores - news, keep, grad_input=to_keep)
    _through_sigmoid(befores, reset, grad_input=to_reset)
    sums = to_gates.steps_of(slopes), to_news.steps_of(to_new)
    by_step = map(Tensor.unbind, (to_keep, to_reset, to_new, keep, reset, torch.zeros_like(news)))
    cores, steps = run.loop(*sums, *by_step, *_pairs(for_states[0]), backwards=True)
    with cores:
        for both, whole, for_keep, for_reset, for_new, kept, let_in, recall, before, after in steps:
            for_keep.mul_(after)
            for_new.mul_(after)
            to_news.add_back(recall, whole)
            for_reset.mul_(recall)
            to_gates.add_back(before.addcmul_(after, kept).addcmul_(recall, let_in), both)
    for_all = torch.cat([slopes.transpose(0, 1), to_new.transpose(0, 1)]).flatten(1)
    for_gates, for_news = for_all.tensor_split([-news.shape[1]])
    first = to_gates.for_kernel(befores, for_gates)
    return for_all, torch.cat([first, to_news.for_kernel(befores * reset, for_news)], 1), None


def _lstm(run: Run, project: Project, bias: Tensor) -> list[Tensor]:
    (outputs, memories), product = run.states, run.product
    gates, news, shown = map(run.new_gates, (4, 1, 1))
    project(bias, [gates])
    parts = (x.unbind() for x in (gates, *gates.chunk(4, 1), news, shown))
    columns = *parts, *_pairs(outputs), *_pairs(memories), run.reals()
    cores, steps = run.loop(product.steps_of(gates), *columns)
    with cores:
        for sums, whole, write, keep, raw, read, new, seen, *states, real in steps:
            before, after, old, memory = states
            product.add_to(sums, before)
            run.activate(new.copy_(raw))
            whole.sigmoid_()
            torch.mul(keep, old, out=memory).addcmul_(write, new)
            torch.mul(read, run.activate(seen.copy_(memory)), out=after)
            if real is not None:
                torch.where(real, after, before, out=after)
                torch.where(real, memory, old, out=memory)
    return [gates, news, shown]


def _lstm_back(
    run: Run, for_states: Sequence[Tensor], gates: Tensor, news: Tensor, shown: Tensor
) -> Gradients:
    product, slopes = run.product, in_steps(for_gates := columns_like(gates), len(gates))
    write, keep, _, read = gates.chunk(4, 1)
    write, keep, read = run.if_real(write, 0), run.if_real(keep, 1), run.if_real(read, 0)
    to_write, to_keep, to_new, to_read = slopes.chunk(4, 1)
    _through_sigmoid(news, write, grad_input=to_write)
    _through_sigmoid(run.states[1][:-1], keep, grad_input=to_keep)
    _through_sigmoid(shown, read, grad_input=to_read)
    run.write_through(write, news, grad_input=to_new)
    by_step = product.gates_apart(slopes)[:, :3], to_read, run.through(read, shown), keep
    columns = *map(Tensor.unbind, by_step), *_pairs(for_states[0]), *_pairs(for_states[1])
    cores, steps = run.loop(product.steps_of(slopes), *columns, run.skips(), backwards=True)
    with cores:
        for whole, inward, outward, to_memory, kept, before, after, old, memory, skipped in steps:
            inward.mul_(memory.addcmul_(after, to_memory))
            outward.mul_(after)
            old.addcmul_(memory, kept)
            product.add_back(before, whole)
            if skipped is not None:
                before.addcmul_(after, skipped)
    return for_gates, product.for_kernel(run.states[0][:-1], for_gates), None


# A forward pass gives what its backward pass needs besides the states.
PASSES: dict[str, tuple[Callable[..., list[Tensor]], Callable[..., Gradients]]] = {
    "simple": (_simple, _simple_back),
    "gru": (_gru, _gru_back),
    "early gru": (_early_gru, _early_gru_back),
    "lstm": (_lstm, _lstm_back),
}
