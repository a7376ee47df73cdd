"""Functions of functions: their derivatives, and their use on many rows."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from kerasish.base import checks, nest
from kerasish.base.types import Function, Nest, Tensor
from kerasish.graph.boundary import call_user_code
from kerasish.graph.op import op
from kerasish.graph.symbol import symbols_in
from kerasish.ops import core, creation, loops, shaping
from kerasish.ops.arguments import on_axis, one_axis
from kerasish.ops.branches import require_functions
from kerasish.ops.reading import reading_through
from kerasish.ops.tape import GradientTape
from kerasish.tensors.convert import as_tensor
from kerasish.tracking.variable import Variable


def _op_of_functions(function: Function) -> Function:
    """`op`. A model would not find the weights that the functions use, so it refuses those."""
    as_op = op(function)

    def refuse(variable: Variable, value: Tensor) -> Tensor:
        if variable.trainable:
            raise TypeError(
                f"{function.__name__}: got symbolic tensors and a function that uses the weight "
                f"{variable.path!r}. Put the {function.__name__} in a layer's `call`."
            )
        return value

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with reading_through(refuse) if symbols_in((args, kwargs)) else nullcontext():
            return as_op(*args, **kwargs)

    return call  # type: ignore[return-value]


def _watched(tape: GradientTape, values: Nest) -> Nest:
    """Copies, so that a derivative covers the uses of an argument alone."""
    copies = nest.map_leaves(core.copy, values)
    tape.watch(copies)
    return copies


def grad(f: Callable[..., Tensor], argnums: int | Sequence[int] = 0) -> Callable[..., Nest]:
    """A function for the gradient of the sum of `f`, by the arguments at `argnums`.

    >>> ops.grad(ops.square)(ops.array([1.0, 3.0])).tolist()
    [2.0, 6.0]
    """
    require_functions("grad", f=f)
    places = list(argnums) if isinstance(argnums, Sequence) else [argnums]

    def gradient(*args: Any, **kwargs: Any) -> Nest:
        if not all(checks.is_int(i) and -len(args) <= i < len(args) for i in places):
            raise checks.refuse("grad", "argnums", argnums, f"places among {len(args)} arguments")
        given, chosen = list(args), [i % len(args) for i in places]
        with GradientTape() as tape:
            for i in set(chosen):
                given[i] = _watched(tape, args[i])
            y = f(*given, **kwargs)
        found = tape.gradient(y, [given[i] for i in chosen], unconnected_gradients="zero")
        return tuple(found) if isinstance(argnums, Sequence) else found[0]

    return gradient


@_op_of_functions
def jvp(fun: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool = False) -> tuple:
    """`fun(*primals)`, and how fast that changes as the primals move along `tangents`.

    With `has_aux`, `fun` returns a pair, whose second part comes back as a third result.

    >>> [float(y) for y in ops.jvp(ops.square, (ops.array(3.0),), (ops.array(1.0),))]
    [9.0, 6.0]
    """
    require_functions("jvp", fun=fun)
    if nest.paths(primals) != nest.paths(tangents):
        raise ValueError("jvp: expected a tangent for each primal, in the same structure.")
    # A gradient is linear in its upstream weights, so its own gradient by those is the derivative.
    with GradientTape() as outer:
        with GradientTape() as inner:
            xs = _watched(inner, primals)
            results = []
            call_user_code(lambda *args: results.append(fun(*args)), *xs)
            ys, *aux = results[0] if has_aux else results
        weights = _watched(outer, nest.map_leaves(creation.zeros_like, ys))
        pulled = inner.gradient(ys, xs, weights, "zero")
    return ys, outer.gradient(pulled, weights, tangents, "zero"), *aux


@_op_of_functions
def vectorized_map(function: Callable[[Nest], Nest], elements: Nest) -> Nest:
    """`map`: the function runs once for each row."""
    require_functions("vectorized_map", function=function)
    return loops.map(functools.partial(call_user_code, function), elements)


def _core_axes(signature: str) -> list[list[list[str]]]:
    """For each side of `(m,n),(n)->(m)`, the names in each pair of parentheses."""
    side = r"\(\w*(,\w+)*\)(,\(\w*(,\w+)*\))*"
    if not re.fullmatch(f"{side}->{side}", text := signature.replace(" ", "")):
        raise checks.refuse("vectorize", "signature", signature, "one such as '(m,n),(n)->(m)'")
    return [[re.findall(r"\w+", a) for a in part.split("),(")] for part in text.split("->")]


def vectorize(
    pyfunc: Callable[..., Any], *, excluded: Collection | None = None, signature: str | None = None
) -> Callable[..., Any]:
    """Makes a function of scalars broadcast over tensors, by calling it for each element.

    Args:
        pyfunc: Takes scalar tensors, or tensors with the axes that `signature` names.
        excluded: The places of arguments to pass as they are. Keywords and None always are.
        signature: Such as "(m,n),(n)->(m)", for a function that takes the last axes whole.

    >>> ops.vectorize(ops.dot, signature="(n),(n)->()")([[1, 2], [3, 4]], [1, 10]).tolist()
    [21, 43]
    """
    if not callable(pyfunc):
        raise checks.refuse("vectorize", "pyfunc", pyfunc, "a function")
    inputs, outputs = _core_axes(signature) if signature else (None, None)

    @_op_of_functions
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        places = [i for i, x in enumerate(args) if i not in (excluded or ()) and x is not None]
        tensors, cores = [core.convert_to_tensor(args[i]) for i in places], inputs
        cores = [[]] * len(places) if cores is None else cores
        lengths: dict[str, int] = {}

        def leading(xs: Sequence[Tensor], names: Sequence[list[str]]) -> list[tuple]:
            cuts = [(tuple(x.shape), x.ndim - len(n), n) for x, n in zip(xs, names, strict=False)]
            fits = len(xs) == len(names) and all(
                cut >= 0 and shape[cut:] == tuple(map(lengths.setdefault, n, shape[cut:]))
                for shape, cut, n in cuts
            )
            if not fits:
                shapes = [tuple(x.shape) for x in xs]
                raise ValueError(f"vectorize: got shapes {shapes}, which do not fit {signature}.")
            return [shape[:cut] for shape, cut, _ in cuts]

        def on_one(row: Sequence[Tensor]) -> Any:
            own = dict(zip(places, row, strict=True))
            y = call_user_code(pyfunc, *(own.get(i, x) for i, x in enumerate(args)), **kwargs)
            if outputs and any(leading([*map(as_tensor, nest.flatten(y))], outputs)):
                raise ValueError(f"vectorize: the function returns more axes than {signature} has.")
            return y

        shapes = leading(tensors, cores)
        common, rows = np.broadcast_shapes(*shapes), []
        for x, shape in zip(tensors, shapes, strict=True):
            own = tuple(x.shape[len(shape) :])
            rows.append(shaping.reshape(shaping.broadcast_to(x, common + own), (-1, *own)))
        stacked = loops.map(on_one, rows)
        return nest.map_leaves(lambda y: shaping.reshape(y, (*common, *y.shape[1:])), stacked)

    return vectorized


@_op_of_functions
def associative_scan(
    f: Callable[[Nest, Nest], Nest], elems: Nest, reverse: bool = False, axis: int = 0
) -> Nest:
    """`a, f(a, b), f(f(a, b), c), ...` along `axis`, in a logarithmic number of calls.

    `f` is associative, and combines many pairs at once, which lie along `axis`.

    >>> ops.associative_scan(ops.maximum, ops.array([2, 1, 5, 3])).tolist()
    [2, 2, 5, 5]
    """
    require_functions("associative_scan", f=f)
    xs = [*map(as_tensor, nest.flatten(elems))]
    if len({x.shape[one_axis(axis, x.ndim)] for x in xs}) != 1:
        shapes = [tuple(x.shape) for x in xs]
        raise ValueError(f"associative_scan: got shapes {shapes}, expected one size at {axis=}.")

    def cut(tensors: list[Tensor], *bounds: int | None) -> list[Tensor]:
        return [on_axis(x, axis % x.ndim, slice(*bounds)) for x in tensors]

    def combined(*sides: list[Tensor]) -> list[Tensor]:
        pair = (nest.pack(elems, side) for side in sides)
        return [*map(as_tensor, nest.flatten(call_user_code(f, *pair)))]

    def scanned(xs: list[Tensor]) -> list[Tensor]:
        if (size := xs[0].shape[axis]) < 2:
            return xs
        odd = scanned(combined(cut(xs, 0, -1, 2), cut(xs, 1, None, 2)))
        parts = [odd, cut(xs, 1)]
        if size > 2:
            parts.append(combined(cut(odd, (size - 1) // 2), cut(xs, 2, None, 2)))
        order = as_tensor(np.argsort(np.r_[1:size:2, 0:size:2]), "int64")
        joined = (shaping.concatenate(pieces, axis) for pieces in zip(*parts, strict=True))
        return [on_axis(x, axis % x.ndim, order) for x in joined]

    step = -1 if reverse else 1
    return nest.pack(elems, cut(scanned(cut(xs, None, None, step)), None, None, step))
