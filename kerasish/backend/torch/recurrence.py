"""Recurrences on the CPU, each as one node of the history."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor

from kerasish.backend.fused import Squashing, Stepped
from kerasish.backend.torch import by_hand, private
from kerasish.backend.torch.cell_passes import ACTIVATIONS, PASSES, Run
from kerasish.backend.torch.cell_products import Product, laid_out

# In one stretch of steps: rows enough for a fast product, and values enough to outweigh its calls.
_LEAST_ROWS, _LEAST_GATES = 512, 1 << 20
_IN_ORDER = torch.contiguous_format


@dataclass(frozen=True)
class _Setting:
    """All that has no gradient. A noise is `(gates, batch, values)`."""

    kind: Stepped
    activation: Squashing
    every_output: bool
    mask: Tensor | None
    input_noise: Tensor | None
    state_noise: Tensor | None

    def from_input(self, kernel: Tensor) -> Product:
        return Product(kernel, None if self.input_noise is None else self.input_noise.mT)

    def from_state(self, kernel: Tensor) -> Product:
        if self.state_noise is None:
            return Product(kernel, None)
        noise = self.state_noise.mT
        return Product(kernel, laid_out(noise, *noise.shape).copy_(noise))

    def run(self, product: Product, steps: slice, states: Sequence[Tensor]) -> Run:
        real = None if self.mask is None else self.mask[steps, None]
        return Run(product, *ACTIVATIONS[self.activation], real, states)


def _stretches(x: Tensor, kernel: Tensor) -> list[slice]:
    """A pass takes some steps at a time, so that its scratch does not grow with the sequence."""
    rows = max(_LEAST_ROWS, _LEAST_GATES // kernel.shape[1])
    count = math.ceil(len(x) * x.shape[1] / rows)
    length = math.ceil(len(x) / count)
    return [slice(start, start + length) for start in range(0, len(x), length)]


def _by_gate(x: Tensor, noise: Tensor | None, kernel: Tensor, units: int) -> list[Tensor]:
    parts = kernel.split(units, 1)
    return [(x if noise is None else x * noise[i]) @ part for i, part in enumerate(parts)]


def _formula(
    how: _Setting, x: Tensor, kernel: Tensor, recurrent: Tensor, bias: Tensor, *states: Tensor
) -> list[Tensor]:
    """The same, by operations that autograd knows."""
    activate, units, outputs = ACTIVATIONS[how.activation][0], len(recurrent), []
    by_gate, noise = partial(_by_gate, units=units), how.state_noise
    biases = (bias[0] if how.kind == "gru" else bias).split(units)
    projected = map(torch.add, by_gate(x, how.input_noise, kernel), biases)
    for step, parts in enumerate(zip(*projected, strict=True)):
        recalled = by_gate(states[0], noise, recurrent)
        if how.kind == "gru":
            recalled = list(map(torch.add, recalled, bias[1].split(units)))
        sums = list(map(torch.add, parts, recalled))
        if how.kind == "lstm":
            memory = sums[1].sigmoid() * states[1] + sums[0].sigmoid() * activate(sums[2])
            after = [sums[3].sigmoid() * activate(memory.clone()), memory]
        elif how.kind == "simple":
            after = [activate(sums[0])]
        else:
            reset, last = sums[1].sigmoid(), states[0] if noise is None else states[0] * noise[2]
            is_early = how.kind == "early gru"
            new = (reset * last) @ recurrent[:, -units:] if is_early else reset * recalled[2]
            after = [torch.lerp(activate(parts[2] + new), states[0], sums[0].sigmoid())]
        if how.mask is not None:
            real = how.mask[step, :, None]
            after = [torch.where(real, new, old) for new, old in zip(after, states, strict=True)]
        states = tuple(after)
        outputs.append(states[0])
    return [*states, torch.stack(outputs, 1)] if how.every_output else [*states]


def _forward(
    how: _Setting, given: Sequence[Tensor], kept: list[list[Tensor]] | None
) -> list[Tensor]:
    """Gives copies, which users may change. `kept` gets what each stretch's backward pass needs."""
    x, kernel, recurrent, bias, *firsts = given
    from_input, from_state = how.from_input(kernel), how.from_state(recurrent)
    latest, loop = [first.t() for first in firsts], PASSES[how.kind][0]
    outputs = [x.new_empty(x.shape[1], len(x), len(recurrent))] if how.every_output else []
    for steps in _stretches(x, kernel):
        part = x[steps].mT
        states = [laid_out(x, len(part) + 1, *state.shape) for state in latest]
        for history, state in zip(states, latest, strict=True):
            history[0] = state
        project = partial(from_input.project, part)
        made = loop(how.run(from_state, steps, states), project, bias[..., None])
        latest = [history[-1] for history in states]
        if how.every_output:
            outputs[0][:, steps] = states[0][1:].permute(2, 0, 1)
        if kept is not None:
            kept.append(states + made)
    return [state.t().clone(memory_format=_IN_ORDER) for state in latest] + outputs


def _backward(
    how: _Setting,
    given: Sequence[Tensor],
    kept: Sequence[Sequence[Tensor]],
    upstream: Sequence[Tensor],
    is_for_x: bool,
) -> list[Tensor | None]:
    x, kernel, recurrent, _, *firsts = given
    from_input, from_state = how.from_input(kernel), how.from_state(recurrent)
    count, loop = len(firsts), PASSES[how.kind][1]
    for_latest = [y.t() for y in upstream[:count]]
    for_x = x.new_empty(x.shape) if is_for_x else None
    totals: Sequence[Tensor] = ()
    for steps, saved in reversed(list(zip(_stretches(x, kernel), kept, strict=True))):
        for_states = [laid_out(x, *history.shape).zero_() for history in saved[:count]]
        if how.every_output:
            for_states[0][1:] = upstream[-1][:, steps].permute(1, 2, 0)
        for history, carried in zip(for_states, for_latest, strict=True):
            history[-1].add_(carried)
        run = how.run(from_state, steps, saved[:count])
        for_gates, for_recurrent, for_own_bias = loop(run, for_states, *saved[count:])
        for_latest = [history[0] for history in for_states]
        sums = for_gates.sum(1)
        for_bias = sums if for_own_bias is None else torch.stack([sums, for_own_bias])
        terms = from_input.for_kernel(x[steps].mT, for_gates), for_recurrent, for_bias
        totals = [*map(Tensor.add_, totals, terms)] or terms
        if for_x is not None:
            from_input.for_values(for_gates, for_x[steps])
    return [for_x, *totals, *map(Tensor.t, for_latest)]


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, how: _Setting, *given: Tensor) -> tuple[Tensor, ...]:
        kept: list[list[Tensor]] = []
        with private.below_autograd():
            results = _forward(how, given, kept)
        groups = (how.mask, how.input_noise, how.state_noise), given, *kept
        ctx.how = replace(how, mask=None, input_noise=None, state_noise=None)
        ctx.counts = [*map(len, groups)]
        ctx.save_for_backward(*chain(*groups))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        saved = iter(ctx.saved_tensors)
        (mask, *noises), given, *kept = ([*islice(saved, count)] for count in ctx.counts)
        how = replace(ctx.how, mask=mask, input_noise=noises[0], state_noise=noises[1])
        if by_hand.needs_autograd(*upstream):
            return by_hand.by_autograd(_formula, (how, *given), upstream)
        with private.below_autograd():
            return None, *_backward(how, given, kept, upstream, ctx.needs_input_grad[1])


def stepped_recurrence(
    kind: Stepped,
    activation: Squashing,
    x: Tensor,
    states: Sequence[Tensor],
    weights: tuple[Tensor, Tensor, Tensor | None],
    noises: tuple[Sequence[Tensor], Sequence[Tensor]],
    mask: Tensor | None,
    every_output: bool,
) -> tuple[Tensor, list[Tensor]]:
    kernel, recurrent, bias = weights
    if bias is None:
        bias = x.new_zeros((2, kernel.shape[1]) if kind == "gru" else kernel.shape[1])
    stacked = (torch.stack(list(noise)) if noise else None for noise in noises)
    real = None if mask is None else mask.bool().t().clone(memory_format=_IN_ORDER)
    how = _Setting(kind, activation, every_output, real, *stacked)
    x = x.transpose(0, 1)
    learns = any(y.requires_grad for y in (x, kernel, recurrent, bias, *states))
    if learns and torch.is_grad_enabled():
        # It keeps them all, and the plain path would let users change these meanwhile.
        x, bias, *firsts = (y.clone(memory_format=_IN_ORDER) for y in (x, bias, *states))
        results = _Recurrence.apply(how, x, kernel, recurrent, bias, *firsts)
    else:
        with private.below_autograd():
            results = _forward(how, (x.contiguous(), kernel, recurrent, bias, *states), None)
    return results[-1 if every_output else 0], list(results[: len(states)])
