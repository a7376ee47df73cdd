"""`ops.Stack`."""

import numpy as np
import pytest
import torch

from kerasish import GradientTape, Variable, layers, ops
from tests.ops.kept import Alive, assert_close
from tests.support import floats

either_tier = pytest.mark.parametrize("swap", [False, True])


@either_tier
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32", "bool"])
def test_values_of_any_shape_come_back_last_first(backend, rng, swap, dtype):
    stack = ops.Stack(dtype=dtype)
    arrays = [(floats(rng, *shape) * 9).astype(dtype) for shape in [(3, 4), (), (0, 2), (5,)]]
    arrays.append(arrays[0].T[::2])
    for array in arrays:
        assert_close(stack.push(array, swap_memory=swap).numpy(), array)
    assert len(stack) == 5
    for array in reversed(arrays):
        found = stack.pop().numpy()
        assert (found.dtype, found.shape) == (dtype, array.shape)
        assert np.array_equal(found, array)


def test_bfloat16_and_a_view_are_swapped_exactly():
    x, stack = torch.randn(6, 8).bfloat16().t()[1::2], ops.Stack(dtype="bfloat16")
    stack.push(x, swap_memory=True)
    assert torch.equal(stack.pop(), x)


@either_tier
def test_first_and_second_derivatives_flow_through(swap):
    x, stack = Variable([1.0, 2.0]), ops.Stack()
    with GradientTape() as outer:
        with GradientTape() as inner:
            stack.push(x, swap)
            stack.push(x**3, swap)
            stack.push(ops.log(x - 5), swap)  # NaN, and never used.
            stack.pop()
            y = stack.pop() * stack.pop()
        first = inner.gradient(y, x)
    assert_close([first, outer.gradient(first, x)], [[4, 32], [12, 48]])


@either_tier
def test_a_pushed_value_does_not_follow_later_changes(backend, swap):
    x, array, stack = Variable([1.0]), np.ones(1), ops.Stack()
    stack.push(x, swap)
    stack.push(array, swap)
    x.assign([5.0])
    array[:] = 5
    assert_close([stack.pop(), stack.pop()], [[1], [1]])


@either_tier
def test_a_mask_stays_with_its_tensor(swap):
    stack = ops.Stack()
    stack.push(layers.Masking()(np.array([[[1.0], [0.0]]])), swap)
    assert_close(layers.GlobalAveragePooling1D()(stack.pop()), [[1]])


def test_a_swapped_value_leaves_memory_and_keeps_its_history():
    x, alive, stack = Variable(np.ones(999)), Alive(), ops.Stack()
    with GradientTape() as tape:
        stack.push(alive(x * 3), swap_memory=True)
        assert alive.count() == 0
        y = stack.pop()
    assert_close(tape.gradient(y, x), np.full(999, 3))


@pytest.mark.parametrize("swap", [False, True])
def test_a_value_has_its_history_wherever_it_is_popped(swap):
    w, stack = Variable([1.0, 2.0]), ops.Stack()
    with GradientTape() as tape:
        stack.push(w * 2, swap)
        stack.push(w * w, swap)
    with torch.no_grad():
        last = stack.pop()
    assert_close(tape.gradient([last, stack.pop()], w), [4, 6])


def test_stacks_of_one_name_are_independent():
    first, second = ops.Stack(name="s"), ops.Stack(name="s")
    first.push(1.0, swap_memory=True)
    second.push(2, swap_memory=True)
    assert first.pop() == 1
    first.close()
    assert second.pop() == 2


@pytest.mark.parametrize("max_size", [None, -1])
def test_no_limit(max_size):
    stack = ops.Stack(max_size, "int32")
    for i in range(50):
        stack.push(i)
    assert len(stack) == 50


def test_errors():
    stack = ops.Stack(2, name="path")
    with pytest.raises(IndexError, match="Stack 'path' is empty"):
        stack.pop()
    for wrong in ops.ones(2, "int32"), ops.ones(2, "float64"), np.ones(2, "int32"):
        with pytest.raises(ValueError, match="dtype (int32|float64), expected float32"):
            stack.push(wrong)
    with pytest.raises(ValueError, match="dtype float32, expected int32"):
        ops.Stack(dtype="int32").push(1.5)
    stack.push(1.0)
    stack.push(np.ones(2))
    with pytest.raises(ValueError, match="max_size of 2"):
        stack.push(3.0)
    with pytest.raises(ValueError, match="max_size of 0"):
        ops.Stack(0).push(3.0)
    with pytest.raises(ValueError, match="max_size=-2"):
        ops.Stack(-2)
    with stack:
        assert repr(stack) == "<Stack 'path' size=2 dtype=float32>"
    for use in stack.pop, stack.close, stack.__len__, stack.__enter__, lambda: stack.push(1.0):
        with pytest.raises(ValueError, match="Stack 'path' is closed"):
            use()


def test_a_recomputed_body_pushes_once():
    x, stack = Variable(0.5), ops.Stack()
    with GradientTape() as tape:
        y = ops.fori_loop(0, 9, lambda i, h: ops.sin(stack.push(h)), x, recompute=True)
    assert tape.gradient(y, x) > 0
    assert len(stack) == 9
