"""Recurrences on the CPU, as one node of the history and a few in-place kernels a step.

Autograd would record some twenty operations a step. Here the slopes of all steps are computed at
once, so that the backward loop only multiplies by them. All tensors have the steps first.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kerasish.backend.fused import Squashing, Stepped
from kerasish.backend.torch import by_hand, private
from kerasish.backend.torch.threads import on_one_core

_Gradients = tuple[Tensor, Tensor, Tensor | None]  # For the projections, the kernel and the bias.
aten = torch.ops.aten
_MOST_FOR_ONE_CORE = 1 << 19  # Multiplications in a step's product.
# Each in place, and what multiplies a gradient by its slope, given its result.
_ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor, Tensor], Tensor]]] = {
    "tanh": (Tensor.tanh_, aten.tanh_backward),
    "sigmoid": (Tensor.sigmoid_, aten.sigmoid_backward),
    "relu": (Tensor.relu_, lambda upstream, y: aten.threshold_backward(upstream, y, 0)),
    "linear": (lambda x: x, lambda upstream, y: upstream.clone()),
}


class _Product:
    """The recurrent kernel's product with a state, of which each gate may drop other units."""

    def __init__(self, kernel: Tensor, noise: Tensor | None) -> None:
        self.kernel, self.noise, self.transposed = kernel, noise, kernel.t().contiguous()
        if noise is not None:
            self.by_gate = self.gates_first(kernel).contiguous()
            self.transposed = self.by_gate.mT.contiguous()
            self.dropped, self.result = torch.empty_like(noise), torch.empty_like(noise)
            self.terms = list(zip(self.result, noise, strict=True))

    def gates_first(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (-1, len(self.kernel))).transpose(-2, -3)

    def steps_of(self, gates: Tensor) -> Sequence[Tensor]:
        return (gates if self.noise is None else self.gates_first(gates)).unbind()

    def add_to(self, gates: Tensor, state: Tensor) -> None:
        if self.noise is None:
            gates.addmm_(state, self.kernel)
        else:
            dropped = torch.mul(state, self.noise, out=self.dropped)
            gates.add_(torch.bmm(dropped, self.by_gate, out=self.result))

    def add_back(self, for_state: Tensor, for_gates: Tensor) -> None:
        if self.noise is None:
            for_state.addmm_(for_gates, self.transposed)
            return
        torch.bmm(for_gates, self.transposed, out=self.result)
        for term, noise in self.terms:
            for_state.addcmul_(term, noise)

    def last_gate_apart(self) -> tuple["_Product", "_Product"]:
        first, last = (x.contiguous() for x in self.kernel.tensor_split([-len(self.kernel)], 1))
        noises = (None, None) if self.noise is None else self.noise.tensor_split([-1])
        return _Product(first, noises[0]), _Product(last, noises[1])

    def for_kernel(self, states: Tensor, for_gates: Tensor) -> Tensor:
        rows = for_gates.flatten(0, 1)
        if self.noise is None:
            return states.flatten(0, 1).t() @ rows
        gates = zip(self.noise, self.gates_first(rows), strict=True)
        return torch.cat([(states * noise).flatten(0, 1).t() @ part for noise, part in gates], 1)


class _Run(NamedTuple):
    """`states` holds each state before the first step and after every one."""

    product: _Product
    activate: Callable[[Tensor], Tensor]
    through: Callable[[Tensor, Tensor], Tensor]
    real: Tensor | None  # Of shape (steps, batch, 1).
    states: Sequence[Tensor]

    def loop(self, *columns: Sequence[Any], backwards: bool = False) -> Any:
        rows = list(zip(*columns, strict=True))
        size = self.product.kernel.numel() * self.states[0].shape[1]
        cores = on_one_core() if size <= _MOST_FOR_ONE_CORE else nullcontext()
        return cores, rows[::-1] if backwards else rows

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


def _simple(run: _Run, projected: Tensor, bias: None) -> list[Tensor]:
    (outputs,), product = run.states, run.product
    outputs[1:] = projected
    cores, steps = run.loop(product.steps_of(outputs[1:]), *_pairs(outputs), run.reals())
    with cores:
        for gates, before, after, real in steps:
            product.add_to(gates, before)
            run.activate(after)
            if real is not None:
                torch.where(real, after, before, out=after)
    return []


def _simple_back(run: _Run, for_states: Sequence[Tensor]) -> _Gradients:
    (outputs,), product = run.states, run.product
    slopes = run.if_real(run.through(outputs.new_ones(()).expand_as(outputs[1:]), outputs[1:]), 0)
    columns = slopes.unbind(), product.steps_of(slopes), *_pairs(for_states[0]), run.skips()
    cores, steps = run.loop(*columns, backwards=True)
    with cores:
        for slope, gates, before, after, skipped in steps:
            slope.mul_(after)
            product.add_back(before, gates)
            if skipped is not None:
                before.addcmul_(after, skipped)
    return slopes, product.for_kernel(outputs[:-1], slopes), None


def _gru(run: _Run, gates: Tensor, bias: Tensor | None) -> list[Tensor]:
    (outputs,), product = run.states, run.product
    cut = 2 * outputs.shape[2]
    news = gates[..., cut:].clone(memory_format=torch.contiguous_format)
    gates[..., cut:] = 0
    if bias is not None:
        gates += bias
    parts = (x.unbind() for x in (gates[..., :cut], *gates.chunk(3, 2), news))
    cores, steps = run.loop(product.steps_of(gates), *parts, *_pairs(outputs), run.reals())
    with cores:
        for whole, both, keep, reset, recalled, new, before, after, real in steps:
            product.add_to(whole, before)
            both.sigmoid_()
            torch.lerp(run.activate(new.addcmul_(reset, recalled)), before, keep, out=after)
            if real is not None:
                torch.where(real, after, before, out=after)
    return [gates, news]


def _gru_back(run: _Run, for_states: Sequence[Tensor], gates: Tensor, news: Tensor) -> _Gradients:
    (outputs,), product = run.states, run.product
    keep, reset, recalled = gates.chunk(3, 2)
    keep = run.if_real(keep, 1)  # That is all there is to a masked step.
    to_new, slopes = run.through(1 - keep, news), torch.empty_like(gates)
    to_keep, to_reset, to_recalled = slopes.chunk(3, 2)
    aten.sigmoid_backward(outputs[:-1] - news, keep, grad_input=to_keep)
    aten.sigmoid_backward(to_new * recalled, reset, grad_input=to_reset)
    torch.mul(to_new, reset, out=to_recalled)
    by_gate = product.gates_first(slopes).unbind()
    columns = by_gate, slopes.unbind() if product.noise is None else by_gate, keep.unbind()
    cores, steps = run.loop(*columns, *_pairs(for_states[0]), backwards=True)
    with cores:
        for slope, whole, kept, before, after in steps:
            slope.mul_(after)
            product.add_back(before.addcmul_(after, kept), whole)
    for_weights = product.for_kernel(outputs[:-1], slopes), slopes.sum((0, 1))
    # The input's share of the new content does not pass the reset gate.
    torch.mul(to_new, for_states[0][1:], out=to_recalled)
    return slopes, *for_weights


def _early_gru(run: _Run, projected: Tensor, bias: None) -> list[Tensor]:
    (outputs,), (to_gates, to_news) = run.states, run.product.last_gate_apart()
    parts = projected.tensor_split([-outputs.shape[2]], 2)
    gates, news = (x.clone(memory_format=torch.contiguous_format) for x in parts)
    sums = to_gates.steps_of(gates), to_news.steps_of(news)
    by_step = map(Tensor.unbind, (gates, *gates.chunk(2, 2), news))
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
    run: _Run, for_states: Sequence[Tensor], gates: Tensor, news: Tensor
) -> _Gradients:
    (to_gates, to_news), befores = run.product.last_gate_apart(), run.states[0][:-1]
    keep, reset = gates.chunk(2, 2)
    keep = run.if_real(keep, 1)
    to_new, slopes = run.through(1 - keep, news), torch.empty_like(gates)
    to_keep, to_reset = slopes.chunk(2, 2)
    aten.sigmoid_backward(befores - news, keep, grad_input=to_keep)
    aten.sigmoid_backward(befores, reset, grad_input=to_reset)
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
    for_kernel = to_gates.for_kernel(befores, slopes), to_news.for_kernel(befores * reset, to_new)
    return torch.cat([slopes, to_new], 2), torch.cat(for_kernel, 1), None


def _lstm(run: _Run, gates: Tensor, bias: None) -> list[Tensor]:
    (outputs, memories), product = run.states, run.product
    news, shown = torch.empty_like(outputs[1:]), torch.empty_like(outputs[1:])
    parts = (x.unbind() for x in (gates, *gates.chunk(4, 2), news, shown))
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
    run: _Run, for_states: Sequence[Tensor], gates: Tensor, news: Tensor, shown: Tensor
) -> _Gradients:
    product, slopes = run.product, torch.empty_like(gates)
    write, keep, _, read = gates.chunk(4, 2)
    write, keep, read = run.if_real(write, 0), run.if_real(keep, 1), run.if_real(read, 0)
    to_write, to_keep, to_new, to_read = slopes.chunk(4, 2)
    aten.sigmoid_backward(news, write, grad_input=to_write)
    aten.sigmoid_backward(run.states[1][:-1], keep, grad_input=to_keep)
    aten.sigmoid_backward(shown, read, grad_input=to_read)
    to_new.copy_(run.through(write, news))
    by_step = product.gates_first(slopes)[:, :3], to_read, run.through(read, shown), keep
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
    return slopes, product.for_kernel(run.states[0][:-1], slopes), None


_PASSES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "simple": (_simple, _simple_back),
    "gru": (_gru, _gru_back),
    "early gru": (_early_gru, _early_gru_back),
    "lstm": (_lstm, _lstm_back),
}


def _formula(
    kind: Stepped,
    activation: Squashing,
    real: Tensor | None,
    noise: Tensor | None,
    projected: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    *states: Tensor,
) -> list[Tensor]:
    """The same, by operations that autograd knows."""
    activate, units, history = _ACTIVATIONS[activation][0], len(kernel), [states]
    for step, given in enumerate(projected.unbind()):
        dropped = states[0] if noise is None else states[0] * noise
        recalled = (dropped @ kernel.unflatten(1, (-1, units)).transpose(0, 1)).unbind()
        if bias is not None:
            recalled = tuple(map(torch.add, recalled, bias.split(units)))
        parts = given.split(units, 1)
        sums = list(map(torch.add, parts, recalled))
        if kind == "lstm":
            memory = sums[1].sigmoid() * states[1] + sums[0].sigmoid() * activate(sums[2])
            after = [sums[3].sigmoid() * activate(memory.clone()), memory]
        elif kind == "simple":
            after = [activate(sums[0])]
        else:
            reset, last = sums[1].sigmoid(), dropped if noise is None else dropped[2]
            new = reset * recalled[2] if kind == "gru" else (reset * last) @ kernel[:, -units:]
            after = [torch.lerp(activate(parts[2] + new), states[0], sums[0].sigmoid())]
        pairs = zip(after, states, strict=True)
        states = tuple(new if real is None else torch.where(real[step], new, x) for new, x in pairs)
        history.append(states)
    return [torch.stack(column) for column in zip(*history, strict=True)]


def _forward(kind: Stepped, activation: Squashing, *given: Any) -> tuple[list[Tensor], Any]:
    """The states, and what the backward pass needs besides. It may overwrite the projections."""
    real, noise, projected, kernel, bias, *firsts = given
    states = [x.new_empty(len(projected) + 1, *x.shape) for x in firsts]
    for history, first in zip(states, firsts, strict=True):
        history[0] = first
    run = _Run(_Product(kernel, noise), *_ACTIVATIONS[activation], real, states)
    with private.below_autograd():
        return states, _PASSES[kind][0](run, projected, bias)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kind: Stepped, activation: Squashing, *given: Any) -> tuple[Tensor, ...]:
        real, noise, projected, *others = given
        own = projected.clone(memory_format=torch.contiguous_format)
        states, kept = _forward(kind, activation, real, noise, own, *others)
        ctx.options, ctx.count = (kind, activation), len(given)
        ctx.save_for_backward(*given, *states, *kept)
        return tuple(states)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        (kind, activation), saved = ctx.options, ctx.saved_tensors
        given, made = saved[: ctx.count], saved[ctx.count :]
        if by_hand.needs_autograd(*upstream):
            return by_hand.by_autograd(_formula, (*ctx.options, *given), upstream)
        real, noise, _, kernel, bias = given[:5]
        states, kept = made[: len(upstream)], made[len(upstream) :]
        run = _Run(_Product(kernel, noise), *_ACTIVATIONS[activation], real, states)
        for_states = [x.clone(memory_format=torch.contiguous_format) for x in upstream]
        with private.below_autograd():
            *found, for_bias = _PASSES[kind][1](run, for_states, *kept)
        for_firsts = (x[0] for x in for_states)
        return None, None, None, None, *found, None if bias is None else for_bias, *for_firsts


def stepped_recurrence(
    kind: Stepped,
    activation: Squashing,
    projected: Tensor,
    states: Sequence[Tensor],
    kernel: Tensor,
    bias: Tensor | None,
    noise: Sequence[Tensor],
    mask: Tensor | None,
) -> Sequence[Tensor]:
    real = None if mask is None else mask.bool()[..., None].contiguous()
    dropped = torch.stack(list(noise)) if noise else None
    given = real, dropped, projected.contiguous(), kernel, bias, *states
    if torch.is_grad_enabled():
        return _Recurrence.apply(kind, activation, *given)
    return _forward(kind, activation, *given)[0]


def has_stepped_recurrence(x: Tensor, *others: Tensor) -> bool:
    return by_hand.suits(x, *others) and x.numel() > 0
