"""Loops over a tensor's steps or rows, under Keras 2's names."""

import functools
from collections.abc import Callable
from typing import Any

from kerasish import ops
from kerasish.base import nest
from kerasish.base.types import Nest, Tensor
from kerasish.compat.tensors import switch

__all__ = ["foldl", "foldr", "rnn"]


def foldl(fn: Callable[[Any, Any], Any], elems: Any, initializer: Any = None) -> Tensor:
    """Applies `fn(so_far, row)` from the first row to the last."""
    start = () if initializer is None else (initializer,)
    return functools.reduce(fn, ops.unstack(elems), *start)


def foldr(fn: Callable[[Any, Any], Any], elems: Any, initializer: Any = None) -> Tensor:
    """`foldl` from the last row to the first."""
    return foldl(fn, ops.flip(elems, 0), initializer)


def rnn(
    step_function: Callable[[Tensor, tuple], tuple[Tensor, Nest]],
    inputs: Any,
    initial_states: Nest,
    go_backwards: bool = False,
    mask: Any = None,
    constants: Any = None,
    unroll: bool = False,
    input_length: int | None = None,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Runs `step_function(x, (*states, *constants))` over the steps, inside a layer's `call`.

    Gives the last output, all outputs in the order computed, and the last states. A masked step
    repeats the output and the states before it. `unroll` and `input_length` change no number.
    """
    axis, states = 0 if time_major else 1, list(initial_states)
    outputs: list[Tensor] = []
    steps = ops.unstack(inputs, axis=axis)
    masks = [None] * len(steps) if mask is None else ops.unstack(mask, axis=axis)
    for x, kept in list(zip(steps, masks, strict=True))[:: -1 if go_backwards else 1]:
        y, new_states = step_function(x, (*states, *(constants or ())))
        new_states = nest.flatten(new_states)
        if kept is not None:
            before = outputs[-1] if outputs and not zero_output_for_mask else ops.zeros_like(y)
            y = switch(kept, y, before)
            new_states = [switch(kept, *pair) for pair in zip(new_states, states, strict=True)]
        states = new_states
        outputs.append(y)
    return outputs[-1], ops.stack(outputs, axis), states
