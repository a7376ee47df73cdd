"""Loops. They run in Python, under the backend's own autodiff, or are handed to a tracer."""

from collections.abc import Callable, Sequence
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import checks, nest, signatures
from kerasish.base.context import context
from kerasish.base.types import Config, Nest, Tensor
from kerasish.graph import tags
from kerasish.graph.boundary import plain
from kerasish.graph.dry_run import dry_run, is_dry_run
from kerasish.graph.symbol import shapes_of
from kerasish.ops import shaping
from kerasish.ops.branches import (
    build_unreached,
    is_traced,
    is_true,
    require_functions,
    scalar,
    whole_number,
)
from kerasish.ops.carried import (
    Layout,
    caller_is_outside,
    dtype_of,
    for_caller,
    refuse_symbols,
    taken_apart,
)
from kerasish.ops.creation import arange
from kerasish.ops.iterations import Iterations
from kerasish.ops.recomputing import Step

__all__ = ["fori_loop", "map", "scan", "while_loop"]

_MOST_IN_DRY_RUN = 200


def _start(value: Nest) -> tuple[Layout, list[Tensor]]:
    layout, tensors = taken_apart(value)
    if caller_is_outside() or context.tracer:
        return layout, tensors
    return layout, [tags.private_copy(x) for x in tensors]  # Here `i += 1` works in place.


def _chosen(swap_memory: bool, recompute: bool) -> Config:
    return {k: True for k, on in (("swap_memory", swap_memory), ("recompute", recompute)) if on}


def _variable_names(body: Callable[..., Any], count: int) -> list[str]:
    """What errors call each loop variable: by its place, and by the body's name for it."""
    try:
        parameters = list(signatures.signature(body).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [f" ({p.name})" for p in parameters if p.kind < p.VAR_POSITIONAL] + [""] * count
    return [f"loop_vars[{i}]{names[i]}" for i in range(count)]


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Nest],
    loop_vars: Nest,
    maximum_iterations: Any = None,
    swap_memory: bool = False,
    recompute: bool = False,
) -> Nest:
    """Repeats `loop_vars = body(*loop_vars)` while `cond(*loop_vars)` holds.

    Args:
        cond: Gives one boolean.
        body: Gives new loop variables, with the structure and the dtypes of the old.
        loop_vars: A list or tuple of tensors or nests, which gives a tuple; or one of them.
        maximum_iterations: Ends the loop, whatever `cond` says.
        swap_memory: Moves what the backward pass needs to a temporary file, or from a GPU to the
            host's memory.
        recompute: Keeps the variables of some iterations only, and runs `body` again in the
            backward pass.

    >>> int(ops.while_loop(lambda x: x < 100, lambda x: x * 2, 1))
    128
    """
    require_functions("while_loop", cond=cond, body=body)
    several = isinstance(loop_vars, list | tuple)
    given = tuple(loop_vars) if several else (loop_vars,)
    layout, state = _start(given)
    parts = list(zip(layout.pack(state), _variable_names(body, len(given)), strict=True))
    parts = [(Layout(part), name) for part, name in parts]

    def step(state: Sequence[Tensor], _: None = None) -> tuple[list[Tensor], list[Tensor]]:
        new = body(*layout.pack(state))
        is_tuple = isinstance(new, list | tuple)
        if len(parts) == 1 and (not is_tuple or nest.paths(new) == parts[0][0].paths):
            new, is_tuple = (new,), True
        if not is_tuple or len(new) != len(parts):
            raise ValueError(
                f"while_loop: the body returned {f'{len(new)} values' if is_tuple else 'no tuple'}"
                f", expected one for each of {', '.join(name for _, name in parts)}."
            )
        fault, pairs = "while_loop: the body changes", zip(parts, new, strict=True)
        return [x for (part, name), y in pairs for x in part.leaves_like(y, fault, name)], []

    def goes_on(state: Sequence[Tensor]) -> Any:
        return cond(*layout.pack(state))

    most = maximum_iterations
    if most is not None and not is_traced(most):
        most = whole_number("while_loop", "maximum_iterations", most)
        checks.integer("while_loop", "maximum_iterations", most, 0, "For no limit, pass None.")
    if context.tracer:
        state = _traced_while(goes_on, step, state, most, _chosen(swap_memory, recompute))
    else:
        with Iterations("while_loop", step, state, swap_memory, recompute) as loop:
            while loop.count != most and is_true("while_loop", "cond()", goes_on(loop.state)):
                state = loop.state
                loop.advance(None)
                if loop.count > _MOST_IN_DRY_RUN and _may_never_end(state, loop.state):
                    break
        if not loop.count:
            build_unreached(step, state)
        state = loop.state
    result = layout.pack(state)
    if not several:
        return result[0]
    return nest.like(loop_vars, list(result)) if isinstance(loop_vars, tuple) else result


def _may_never_end(before: list[Tensor], after: list[Tensor]) -> bool:
    """Zeros stand in for data while shapes are inferred, and those shapes are known by now."""
    return is_dry_run() and shapes_of(before) == shapes_of(after)


def _traced_while(
    goes_on: Callable[..., Any], step: Step, state: list[Tensor], most: Any, options: Config
) -> list[Tensor]:
    tracer: Any = context.tracer

    def asked(state: Sequence[Tensor]) -> Tensor:
        return scalar("while_loop", "cond()", goes_on(state), "bool")

    if most is None:
        return tracer.while_loop(asked, lambda state: step(state, None)[0], state, **options)
    counted = tracer.while_loop(
        lambda s: kernels.binary("logical_and", kernels.binary("greater", s[0], 0), asked(s[1:])),
        lambda s: [kernels.binary("subtract", s[0], 1), *step(s[1:], None)[0]],
        [scalar("while_loop", "maximum_iterations", most, "int64"), *state],
        **options,
    )
    return counted[1:]


def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Any, Nest], Nest],
    init_val: Nest,
    *,
    swap_memory: bool = False,
    recompute: bool = False,
) -> Nest:
    """`for i in range(lower, upper): value = body_fun(i, value)`, with `while_loop`'s options.

    `i` is a Python int, except in a traced function.

    >>> int(ops.fori_loop(1, 4, lambda i, total: total + i, 0))
    6
    """
    require_functions("fori_loop", body_fun=body_fun)
    layout, state = _start(init_val)

    def step(state: Sequence[Tensor], i: Any) -> tuple[list[Tensor], list[Tensor]]:
        new = body_fun(i, layout.pack(state))
        return layout.leaves_like(new, "fori_loop: the body changes", "init_val"), []

    tracer: Any = context.tracer
    options = _chosen(swap_memory, recompute)
    if is_traced(lower) or is_traced(upper):
        end = scalar("fori_loop", "upper", upper, "int32")
        counted = tracer.while_loop(
            lambda s: kernels.binary("less", s[0], end),
            lambda s: [kernels.binary("add", s[0], 1), *step(s[1:], s[0])[0]],
            [scalar("fori_loop", "lower", lower, "int32"), *state],
            **options,
        )
        return layout.pack(counted[1:])
    bounds = whole_number("fori_loop", "lower", lower), whole_number("fori_loop", "upper", upper)
    if tracer:
        indices = [arange(bounds[0], max(bounds))]
        return layout.pack(tracer.scan(lambda s, i: step(s, i[0]), state, indices, **options)[0])
    with Iterations("fori_loop", step, state, swap_memory, recompute) as loop:
        for i in range(*bounds):
            loop.advance(i)
    return layout.pack(loop.state)


def scan(
    f: Callable[[Nest, Nest], tuple[Nest, Nest]],
    init: Nest,
    xs: Nest = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    swap_memory: bool = False,
    recompute: bool = False,
) -> tuple[Nest, Nest]:
    """Runs `carry, y = f(carry, x)` for each row `x` of `xs`. Gives the carry and the stacked ys.

    Args:
        f: Its carry keeps the structure and the dtypes of `init`. Its `y` is a nest, or None.
        init: The first carry.
        xs: A tensor or a nest of them, with one size on the first axis. Or None, with `length`.
        length: The number of iterations.
        reverse: Starts from the last row. Each `y` stays in the place of its `x`.
        unroll: Changes nothing, since iterations are always run one after another.
        swap_memory: Moves what the backward pass needs to a temporary file, or from a GPU to the
            host's memory.
        recompute: Keeps the carries of some iterations only, and runs `f` again in the backward
            pass.

    >>> total, before = ops.scan(lambda carry, x: (carry + x, carry), 0, ops.array([1, 2, 3]))
    >>> int(total), before.tolist()
    (6, [0, 1, 3])
    """
    if not isinstance(unroll, bool):
        checks.integer("scan", "unroll", unroll)
    return _scan("scan", f, init, xs, length, reverse, swap_memory, recompute)


def map(
    f: Callable[[Nest], Nest], xs: Nest, *, swap_memory: bool = False, recompute: bool = False
) -> Nest:
    """Stacks `f(x)` for each row `x` of a tensor or of a nest. It has `while_loop`'s options."""
    require_functions("map", f=f)
    return _scan("map", lambda _, x: ((), f(x)), (), xs, None, False, swap_memory, recompute)[1]


def _length(owner: str, xs: list[Tensor], length: Any) -> Any:
    sizes = [x.shape[0] if x.ndim else None for x in xs] + [length] * (length is not None)
    fixed = {size for size in sizes if type(size) is int}
    if not sizes or any(size is None for size in sizes) or len(fixed) > 1:
        got = f"xs of shapes {[tuple(x.shape) for x in xs]}"
        raise ValueError(
            f"{owner}: got {got}{f' and length={length}' * (owner == 'scan')}, expected one number "
            "of rows. A list is a nest of several tensors: make one with ops.convert_to_tensor."
        )
    return sizes[0]


def _scan(
    owner: str, f: Any, init: Nest, xs: Nest, length: Any, reverse: bool, *options: bool
) -> tuple[Nest, Nest]:
    require_functions(owner, f=f)
    refuse_symbols(owner, "xs", xs)
    tracer: Any = context.tracer
    if length is not None and not is_traced(length):
        length = checks.integer(owner, "length", whole_number(owner, "length", length), 0)
    (layout, state), (x_layout, inputs) = _start(init), taken_apart(xs)
    length = _length(owner, inputs, length)
    y_layouts: list[Layout] = []
    # A `y` may be the carry's memory, which a user's next iteration may change in place.
    copies_ys = not tracer and caller_is_outside()

    def step(state: Sequence[Tensor], x: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        result = f(layout.pack(state), x_layout.pack(x))
        if not isinstance(result, list | tuple) or len(result) != 2:
            raise ValueError(
                f"scan: `f` returned {type(result).__name__}, expected a pair. End it with "
                "`return carry, y`, where y may be None."
            )
        if not y_layouts:
            y_layouts.append(Layout(result[1]))
        fault = f"{owner}: `f` changes"
        carry = layout.leaves_like(result[0], fault, "carry")
        ys = y_layouts[0].leaves_like(result[1], fault, "y")
        return carry, [tags.private_copy(y) for y in ys] if copies_ys else ys

    if tracer:
        ordered = [shaping.flip(x, 0) if reverse else x for x in inputs] or [arange(length)]
        state, ys = tracer.scan(step, state, ordered, **_chosen(*options))
        ys = [shaping.flip(y, 0) if reverse else y for y in ys]
    elif length:
        rows = [_rows(x) for x in inputs]
        with Iterations(owner, step, state, *options) as loop:
            order = reversed(range(length)) if reverse else range(length)
            outputs = [loop.advance([of_x[i] for of_x in rows]) for i in order]
            columns = zip(*(outputs[::-1] if reverse else outputs), strict=True)
            state, ys = loop.state, [_stacked(owner, column) for column in columns]
            del outputs, columns  # So that they can be swapped out.
    else:
        ys = _no_rows(step, state, inputs)
    return layout.pack(state), y_layouts[0].pack(ys)


def _rows(x: Tensor) -> list[Tensor]:
    # One split has one gradient, where each `x[i]` would have one as large as `x`.
    x = plain(x)
    return for_caller(
        [kernels.reshape(row, x.shape[1:]) for row in kernels.split(x, [1] * len(x), 0)]
    )


def _stacked(owner: str, column: Sequence[Tensor]) -> Tensor:
    if len(shapes := {tuple(y.shape) for y in column}) > 1:
        raise ValueError(
            f"{owner}: `f` gave results of shapes {sorted(shapes, key=str)[:4]}, expected one "
            "shape, so that they can be stacked. Pad them, or push them onto an ops.Stack."
        )
    return shaping.stack(list(column))


def _no_rows(step: Step, state: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
    """Empty ys. Their other sizes come from a call on zeros."""
    with dry_run() as running:
        running.in_user_code = True
        zeros = [for_caller(kernels.full(x.shape[1:], 0, dtype_of(x))) for x in inputs]
        ys = step([for_caller(kernels.copy(plain(x))) for x in state], zeros)[1]
    return [for_caller(kernels.full((0, *y.shape), 0, dtype_of(y))) for y in ys]
