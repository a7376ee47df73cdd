"""Runs a cell over a batch of sequences: in one fused kernel if it can, else step by step.

A masked step leaves the states as they are and repeats the output before it, or zeros at the start.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import Any, get_args

from kerasish import activations, ops
from kerasish.backend.fused import Squashing
from kerasish.backend.selection import kernels
from kerasish.base import checks, nest
from kerasish.base.built_in import is_built_in
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.types import Config, Nest, Tensor
from kerasish.graph import tracing
from kerasish.layers.recurrent import protocol
from kerasish.layers.recurrent.cells import Cell, one_sequence
from kerasish.layers.recurrent.stacking import StackedRNNCells, entry_for
from kerasish.ops.attention import may_fuse
from kerasish.tensors.batch import is_watched

Result = tuple[Tensor, list[Nest]]  # The output, and the last states.
Step = Callable[[Tensor, list[Nest]], Result]
_SQUASHINGS = {name: getattr(activations, name) for name in get_args(Squashing)}


@dataclass(slots=True)
class Run:
    """What one pass over a batch has to take into account, and has to give."""

    mask: Tensor | None
    training: bool
    every_output: bool  # Or only the last.
    needs_states: bool  # If not, the states in the result may be wrong.
    fuse: bool | str
    memory: Config  # Those of `swap_memory` and `recompute` that are on.


def keep_where(mask: Tensor, new: Nest, old: Nest) -> Nest:
    """`mask` lines up with the first axes. `old` is nested like `new`, or is one number."""
    if isinstance(new, nest.NESTS):
        olds = nest.flatten(old) if isinstance(old, nest.NESTS) else repeat(old)
        return nest.pack(new, map(partial(keep_where, mask), nest.flatten(new), olds))
    return ops.where(ops.reshape(mask, (*mask.shape, *(1,) * (new.ndim - mask.ndim))), new, old)


def is_plain(cell: Any) -> bool:
    """Whether its arithmetic is known here, so that it need not be called at each step."""
    is_bare = is_built_in(type(cell)) and cell.activity_regularizer is None
    return is_bare and not cell._kerasish_state.hooks


def recur(cell: Any, x: Tensor, states: list[Nest], run: Run) -> Result:
    if is_plain(cell) and isinstance(cell, StackedRNNCells):
        return _cell_by_cell(cell, x, states, run)
    if is_plain(cell) and isinstance(cell, Cell):
        x, how = ops.cast(x, cell.compute_dtype), cell._kerasish_state.autocast
        if how is context.autocast:
            return _built_in(cell, x, states, run)
        with context.setting(autocast=how):  # As a call of the cell would.
            return _built_in(cell, x, states, run)
    with one_sequence():
        return _step_by_step(partial(_call, cell), x, states, run)


def recur_with_constants(
    cell: Any, x: Tensor, states: list[Nest], run: Run, constants: Nest
) -> Result:
    names, takes_any = checks.keywords_of(type(cell).call)
    if is_built_in(type(cell)) or not (takes_any or "constants" in names):
        raise ValueError(
            f"{describe(cell)}: got constants, which its `call` does not take. Write a cell with "
            "call(inputs, states, constants)."
        )
    with one_sequence():
        step = partial(_call, cell, constants=protocol.as_list(constants))
        return _step_by_step(step, x, states, run)


def _call(cell: Any, x: Tensor, states: list[Nest], **extra: Nest) -> Result:
    result = cell(x, list(states), **extra)
    if not isinstance(result, list | tuple) or len(result) != 2:
        raise ValueError(
            f"{describe(cell)}: `call` returned {type(result).__name__}, expected a pair. "
            "End it with `return output, [new_state]`."
        )
    return result[0], protocol.states_like(cell, states, result[1], "new states")


def _cell_by_cell(stack: StackedRNNCells, x: Tensor, states: list[Nest], run: Run) -> Result:
    after = []
    for i, (cell, before) in enumerate(zip(stack.cells, states, strict=True), 1):
        inner = run if i == len(states) else replace(run, every_output=True)
        x, new = recur(cell, x, protocol.as_list(before), inner)
        after.append(entry_for(cell, new))
    return x, after


def _built_in(cell: Cell, x: Tensor, states: list[Tensor], run: Run) -> Result:
    protocol.build_cell(cell, (x.shape[0], *x.shape[2:]))
    input_noise, state_noise = [], []
    if run.training and (cell.dropout or cell.recurrent_dropout):
        with one_sequence():
            input_noise = cell.noise("dropout", x[:, 0], True)
            state_noise = cell.noise("recurrent_dropout", states[0], True)
    if len(input_noise) == 1:
        x = x * input_noise.pop()[:, None]
    fuses = run.fuse and not run.memory and may_fuse(run.fuse is True)
    has_whole_kernel = not (input_noise or state_noise)
    if run.mask is not None:
        if fuses and has_whole_kernel and (result := _unpadded(cell, x, states, run)):
            return result
        x = keep_where(run.mask, x, 0.0)  # A NaN in the padding would reach the gradients.
    if fuses:
        # On a CPU the whole kernels are loops of recorded operations, but for an unpacked LSTM's.
        is_packed = run.mask is not None and run.needs_states
        is_native = has_whole_kernel and cell.fused_kind() == "lstm" and not is_packed
        if not is_native and (result := _stepped(cell, x, states, run, input_noise, state_noise)):
            return result
        if has_whole_kernel and (result := _fused(cell, x, states, run)):
            return result
    advance = cell.stepper(state_noise)

    def step(x: Tensor, before: list[Tensor]) -> Result:
        after = advance(cell.project(x, input_noise) if run.memory else x, before)
        return after[0], after

    if not run.memory:  # One product for all steps is faster, but its result is large.
        x = cell.project(x, [noise[:, None] for noise in input_noise])
    # A convolution rearranges its kernel at each step, and a scan keeps only one of the copies.
    return (_scanned if cell._window else _step_by_step)(step, x, states, run, states[0])


def _one_step(step: Step, before: Result, x: Tensor, real: Tensor | None) -> Result:
    output, states = step(x, before[1])
    if real is None:
        return output, states
    return keep_where(real, output, before[0]), keep_where(real, states, before[1])


def _step_by_step(
    step: Step, x: Tensor, states: list[Nest], run: Run, like_output: Tensor = None
) -> Result:
    if run.memory or tracing.is_tracing():
        return _scanned(step, x, states, run, like_output)
    outputs: list[Tensor] = []
    result: Result = 0.0, states
    # One split has one gradient, where each `x[:, t]` would have one as large as `x`.
    splits = [kernels.split(y, [1] * y.shape[1], 1) for y in nest.flatten(x)]
    for t, pieces in enumerate(zip(*splits, strict=True)):
        real = None if run.mask is None else run.mask[:, t]
        rows = [kernels.reshape(y, (len(y), *y.shape[2:])) for y in pieces]
        result = _one_step(step, result, nest.pack(x, rows), real)
        if run.every_output:
            outputs.append(result[0])
    if not run.every_output:
        return result
    series = zip(*map(nest.flatten, outputs), strict=True)
    return nest.pack(result[0], [ops.stack(steps, 1) for steps in series]), result[1]


def _scanned(step: Step, x: Tensor, states: list[Nest], run: Run, like_output: Tensor) -> Result:
    """By `ops.scan`, which can save memory, and whose length may be free in a trace."""

    def scanned(before: Result, rows: Nest) -> tuple[Result, Tensor | None]:
        after = _one_step(step, before, *rows)
        return after, after[0] if run.every_output else None

    def at(rows: Nest, key: Any) -> Nest:
        return nest.map_leaves(lambda y: None if y is None else y[key], rows)

    def swapped(rows: Nest) -> Nest:
        return nest.map_leaves(lambda y: None if y is None else ops.swapaxes(y, 0, 1), rows)

    rows = swapped([x, run.mask])
    if like_output is None:  # A user's cell shows its output, and draws its noise, in a first step.
        first, rows = _one_step(step, (0.0, states), *at(rows, 0)), at(rows, slice(1, None))
    else:
        first = ops.zeros_like(like_output), states
    last, outputs = ops.scan(scanned, first, rows, **run.memory)
    if not run.every_output:
        return last
    if like_output is None:
        pairs = zip(nest.flatten(first[0]), nest.flatten(outputs), strict=True)
        outputs = nest.pack(first[0], [ops.concatenate([y[None], rest]) for y, rest in pairs])
    return swapped(outputs), last[1]


def _weights_of(cell: Cell) -> tuple[Tensor, Tensor, Tensor | None]:
    bias = None if cell.bias is None else cell.bias.value
    return cell.kernel.value, cell.recurrent_kernel.value, bias


def _stepped(
    cell: Cell,
    x: Tensor,
    states: list[Tensor],
    run: Run,
    input_noise: list[Tensor],
    state_noise: list[Tensor],
) -> Result | None:
    kind = cell.stepped_kind()
    activation = next((name for name, f in _SQUASHINGS.items() if f is cell.activation), None)
    if not (kind and activation):
        return None
    weights, noises = _weights_of(cell), (input_noise, state_noise)
    if not kernels.has_stepped_recurrence(x, *weights[:2], *states):
        return None
    outputs, last = kernels.stepped_recurrence(
        kind, activation, x, states, weights, noises, run.mask, run.every_output
    )
    if run.mask is not None:
        seen = ops.cumsum(ops.cast(run.mask, "int32"), 1) > 0
        outputs = keep_where(seen if run.every_output else seen[:, -1], outputs, 0.0)
    return outputs, last


def _unpadded(cell: Cell, x: Tensor, states: list[Tensor], run: Run) -> Result | None:
    if cell.fused_kind() != "lstm" or run.needs_states or is_watched():
        return None
    outputs = kernels.unpadded_lstm(x, run.mask, states, *_weights_of(cell), run.every_output)
    return None if outputs is None else (outputs, states)


def _take_steps(x: Tensor, steps: Tensor) -> Tensor:
    """`x[i, steps[i, j]]` for each `i` and `j`."""
    batch, length, width = x.shape
    rows = ops.cast(steps, "int64") + ops.arange(batch, dtype="int64")[:, None] * length
    return kernels.take_rows(kernels.reshape(x, (batch * length, width)), rows)


def _fused(cell: Cell, x: Tensor, states: list[Tensor], run: Run) -> Result | None:
    kind, mask = cell.fused_kind(), run.mask
    if kind is None:
        return None
    weights = _weights_of(cell)
    if mask is None:
        result = tracing.fused_recurrence(kind, x, states, *weights, None)
        return result and (result[0] if run.every_output else result[1][0], result[1])
    if is_watched():  # Below, rows are picked by their numbers.
        return None
    if kind == "relu":  # Unbounded, so it could overflow as it runs on through the padding.
        return None

    seen = ops.cumsum(ops.cast(mask, "int32"), 1)
    wanted = slice(None) if run.every_output else slice(-1, None)
    # The kernels know no masks. With each row's real steps moved to the front, wherever its
    # padding was, what follows them can affect nothing that is kept.
    latest = ops.maximum(seen - 1, 0)
    x = _take_steps(x, ops.argsort(ops.cast(ops.logical_not(mask), "int32"), 1))
    # Only an LSTM has a state that is not among its outputs. Stopping each row for it is slower.
    lengths = latest[:, -1] + 1 if kind == "lstm" and run.needs_states else None
    result = tracing.fused_recurrence(kind, x, states, *weights, lengths)
    if result is None:
        return None
    outputs = keep_where(seen[:, wanted] > 0, _take_steps(result[0], latest[:, wanted]), 0.0)
    last = [outputs[:, -1], *result[1][1:]]
    if run.needs_states:
        last = [keep_where(seen[:, -1] > 0, *pair) for pair in zip(last, states, strict=True)]
    return outputs if run.every_output else outputs[:, -1], last
