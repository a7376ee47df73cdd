"""Conditions, loops and `tf.TensorArray`."""

from collections.abc import Callable
from typing import Any, Self

from kerasish import ops
from kerasish.base import nest, shapes
from kerasish.base.types import Nest, Tensor
from kerasish.graph.symbol import symbols_in
from kerasish.graph.tracing import is_tracing
from kerasish.ops.branches import is_traced
from kerasish.tensorflow import arrays
from kerasish.tensorflow.arrays import convert_to_tensor
from kerasish.tensorflow.dtypes import as_dtype

_arrays: Any = arrays  # Most of its names come from a table.


def cond(pred: Any, true_fn: Any = None, false_fn: Any = None, name: Any = None) -> Nest:
    """Calls one of the two functions."""
    return ops.cond(pred, true_fn, false_fn)


def case(pred_fn_pairs: Any, default: Any = None, exclusive: bool = False, name: Any = None) -> Any:
    """Calls the function of the first predicate that holds, or else `default` or the last."""
    (pred, function), *others = pred_fn_pairs
    if exclusive and sum(bool(holds) for holds, _ in pred_fn_pairs) > 1:
        raise ValueError("case: several predicates hold, expected one with exclusive=True.")
    return cond(pred, function, (lambda: case(others, default)) if others else default or function)


def switch_case(branch_index: Any, branch_fns: Any, default: Any = None, name: Any = None) -> Nest:
    """Calls the function at an index. Beyond them it calls `default`, or else the last."""
    is_plain = isinstance(branch_fns, list | tuple) and callable(branch_fns[0])
    numbered = dict(enumerate(branch_fns) if is_plain else branch_fns)
    branches = [numbered[i] for i in range(len(numbered))] + [default] * (default is not None)
    return ops.switch(ops.where(ops.less(branch_index, 0), len(branches), branch_index), branches)


def _tensors(value: Nest) -> Nest:
    return nest.map_leaves(
        lambda x: x if x is None or isinstance(x, TensorArray) else convert_to_tensor(x), value
    )


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Nest],
    loop_vars: Nest,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Nest:
    """`ops.while_loop`, in which sizes may change whatever `shape_invariants` says."""
    result = ops.while_loop(cond, body, _tensors(loop_vars), maximum_iterations, swap_memory)
    result = list(result) if isinstance(loop_vars, list) else result
    return result if back_prop else nest.map_leaves(_constant, result)


def _constant(x: Any) -> Any:
    return ops.stop_gradient(x) if ops.is_tensor(x) else x


def map_fn(
    fn: Callable[[Nest], Nest],
    elems: Nest,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Nest:
    """Stacks `fn(row)` for each row of a tensor or of a nest. They may be strings."""
    xs = _tensors(elems)
    leaves = nest.flatten(xs)
    if is_tracing() or symbols_in(xs) or not leaves[0].shape[0]:
        result = ops.map(fn, xs)
    else:
        ys = [fn(nest.pack(xs, row)) for row in zip(*map(_arrays.unstack, leaves), strict=True)]
        columns = zip(*map(nest.flatten, ys), strict=True)
        result = nest.pack(ys[0], [_arrays.stack(list(column)) for column in columns])
    return result if back_prop else nest.map_leaves(_constant, result)


def vectorized_map(fn: Callable[[Nest], Nest], elems: Nest, **hints: bool) -> Nest:
    """`map_fn`."""
    return map_fn(fn, elems)


def scan(fn: Any, elems: Nest, initializer: Nest = None, *, reverse: bool = False) -> Nest:
    """Each value of `total = fn(total, row)`. Without an initializer the first row starts it."""
    xs = nest.map_leaves(lambda x: x[::-1] if reverse else x, _tensors(elems))
    if initializer is not None:
        ys = ops.scan(lambda total, x: (fn(total, x),) * 2, _tensors(initializer), xs)[1]
    else:
        first = nest.map_leaves(lambda x: x[0], xs)
        later = scan(fn, nest.map_leaves(lambda x: x[1:], xs), first)
        pairs = zip(nest.flatten(first), nest.flatten(later), strict=True)
        ys = nest.pack(first, [ops.concatenate([x[None], y]) for x, y in pairs])
    return nest.map_leaves(lambda y: y[::-1] if reverse else y, ys)


def _folded(fn: Any, xs: Nest, total: Nest, reverse: bool) -> Nest:
    xs = nest.map_leaves(lambda x: x[::-1] if reverse else x, _tensors(xs))
    if total is None:
        total, xs = nest.map_leaves(lambda x: x[0], xs), nest.map_leaves(lambda x: x[1:], xs)
    return ops.scan(lambda total, x: (fn(total, x), None), _tensors(total), xs)[0]


def foldl(fn: Any, elems: Nest, initializer: Nest = None) -> Nest:
    """The last value of `scan`."""
    return _folded(fn, elems, initializer, False)


def foldr(fn: Any, elems: Nest, initializer: Nest = None) -> Nest:
    """`foldl` from the last row."""
    return _folded(fn, elems, initializer, True)


class TensorArray:
    """A list of tensors. As in TensorFlow's eager mode, `write` changes it and returns it.

    Args:
        dtype: Of every tensor.
        size: How many places it starts with. By default none.
        dynamic_size: Whether a `write` beyond the end makes it grow.
        clear_after_read, infer_shape, name: Accepted as in TensorFlow, with no effect.
        element_shape: The shape of the zeros that it reads while nothing has been written.

    >>> import kerasish.tensorflow as tf
    >>> array = tf.TensorArray(tf.int32, size=0, dynamic_size=True)
    >>> array.write(0, 7).write(2, 9).stack().tolist()
    [7, 0, 9]
    """

    def __init__(
        self,
        dtype: Any,
        size: Any = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        *,
        infer_shape: bool = True,
        element_shape: Any = None,
        name: str | None = None,
    ) -> None:
        self.dtype, self.dynamic_size = as_dtype(dtype), bool(dynamic_size)
        self.element_shape = shapes.shape_of(element_shape)
        self._items: list[Tensor | None] = [None] * self._place(0 if size is None else size)

    @staticmethod
    def _place(index: Any) -> int:
        if is_traced(index):
            raise NotImplementedError(
                "TensorArray: got an index or size that a traced function computes. Collect "
                "values with tf.scan or tf.map_fn, or concatenate them onto a loop variable."
            )
        if int(index) < 0:
            raise ValueError(f"TensorArray: got the index {int(index)}, expected 0 or more.")
        return int(index)

    def write(self, index: Any, value: Any, name: str | None = None) -> Self:
        """Puts `value` at `index`, and returns the array."""
        place, size = self._place(index), len(self._items)
        if place >= size and not self.dynamic_size:
            raise ValueError(
                f"TensorArray: got the index {place} for a size of {size}. Pass dynamic_size=True."
            )
        self._items += [None] * (place + 1 - size)
        self._items[place] = convert_to_tensor(value, self.dtype)
        return self

    def read(self, index: Any, name: str | None = None) -> Tensor:
        """Zeros where nothing was written."""
        if (place := self._place(index)) >= len(self._items):
            raise ValueError(
                f"TensorArray: got the index {place} for a size of {len(self._items)}."
            )
        if (item := self._items[place]) is not None:
            return item
        shape = next((x.shape for x in self._items if x is not None), self.element_shape)
        return ops.zeros(tuple(shape), self.dtype)

    def gather(self, indices: Any, name: str | None = None) -> Tensor:
        """The tensors at `indices`, stacked."""
        if not len(indices):
            rest = self.element_shape if self.element_shape.is_fully_defined() else ()
            return ops.zeros((0, *rest), self.dtype)
        return _arrays.stack([self.read(i) for i in indices])

    def stack(self, name: str | None = None) -> Tensor:
        """All tensors, along a new first axis."""
        return self.gather(range(len(self._items)))

    def concat(self, name: str | None = None) -> Tensor:
        """All tensors, joined along their first axis."""
        return _arrays.concat([self.read(i) for i in range(len(self._items))], 0)

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> Self:
        """Writes row `i` of `value` at `indices[i]`."""
        for index, row in zip(indices, _arrays.unstack(value), strict=True):
            self.write(index, row)
        return self

    def unstack(self, value: Any, name: str | None = None) -> Self:
        """Writes row `i` of `value` at `i`."""
        return self.scatter(range(ops.shape(value)[0]), value)

    def size(self, name: str | None = None) -> Tensor:
        """The number of places, as a scalar tensor."""
        return convert_to_tensor(len(self._items))

    def identity(self) -> Self:
        """The array itself."""
        return self

    def close(self, name: str | None = None) -> None:
        """Drops every tensor."""
        self._items = []

    def mark_used(self) -> None:
        """TensorFlow warns of a `write` whose result is dropped. Here that loses nothing."""
