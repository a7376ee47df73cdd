"""Every op against Keras 3: values, dtypes, gradients, signatures and symbolic shapes."""

import inspect
from operator import attrgetter

import numpy as np
import pytest
import torch

import kerasish
from kerasish import ops
from kerasish.base import nest
from tests.ops.cases import CASES, ELSEWHERE
from tests.ops.leaves import leaf
from tests.support import assert_close, to_array, using_backend

each_op = pytest.mark.parametrize("name", CASES)
# Keras on torch gives int64 for these results, and int32 on its other backends.
INT32_RESULTS = {"size", "top_k", "unique", "where"}
# The size of their results depends on values.
SIZED_BY_VALUES = {"bincount", "nonzero", "unique", "where"}
SIZED_BY_VALUES |= {f"segment_{how}" for how in ("max", "min", "prod", "sum")}


def run(namespace, name, case, convert):
    """The results as a flat list, with each array among the arguments converted."""
    args, kwargs = nest.map_leaves(
        lambda x: convert(x) if isinstance(x, np.ndarray) else x, (case.args, case.kwargs)
    )
    result = attrgetter(name)(namespace)(*args, **kwargs)
    return list(result) if isinstance(result, list | tuple) else [result]


def expected(keras, name, case):
    if case.reference:
        return list(map(np.asarray, nest.flatten(case.reference(*case.args, **case.kwargs))))
    arrays = [to_array(x) for x in run(keras.ops, name, case, torch.tensor)]
    return [
        x.astype("int32") if x.dtype == "int64" and name in INT32_RESULTS else x for x in arrays
    ]


def public_ops():
    found = {name for name, _ in inspect.getmembers(ops, inspect.isfunction) if name[0] != "_"}
    found |= {f"{part}.{name}" for part in ("image", "linalg") for name in vars(ops)[part].__all__}
    return found - {"linalg.logdet", "linalg.slogdet"}  # Keras has these only without the prefix.


def test_every_public_op_is_enrolled():
    assert public_ops() - set(" ".join(ELSEWHERE.values()).split()) == set(CASES)


@each_op
def test_values_and_dtypes_are_kerass(keras, name, subtests):
    for i, case in enumerate(CASES[name]):
        with subtests.test(i=i):
            wanted = expected(keras, name, case)
            for backend in "torch", "numpy":
                with using_backend(backend):
                    found = [x.numpy() for x in run(ops, name, case, np.copy)]
                assert_close(found, wanted, 1e-4)
                assert [x.dtype for x in found] == [x.dtype for x in wanted], backend


def gradients(namespace, name, case):
    sources = []

    def watch(array):
        sources.append(leaf(array))
        return sources[-1]

    rng = np.random.default_rng(0)
    for y in run(namespace, name, case, watch):
        if getattr(y, "requires_grad", False):
            y.backward(leaf(rng.standard_normal(tuple(y.shape))), retain_graph=True)
    return [torch.zeros_like(x) if x.grad is None else x.grad for x in sources if x.requires_grad]


@each_op
def test_gradients_are_kerass(keras, name, subtests):
    for i, case in enumerate(CASES[name]):
        if case.has_gradient:
            with subtests.test(i=i):
                assert_close(gradients(ops, name, case), gradients(keras.ops, name, case), 1e-4)


@each_op
def test_a_model_of_the_op_has_its_shapes_and_values(name, subtests):
    for i, case in enumerate(CASES[name]):
        with subtests.test(i=i):
            inputs, arrays = [], []

            def stand_in(array, inputs=inputs, arrays=arrays):
                arrays.append(ops.array(array) if array.dtype.kind == "c" else array)
                inputs.append(kerasish.Input(batch_shape=array.shape, dtype=array.dtype))
                return inputs[-1]

            symbols, values = run(ops, name, case, stand_in), run(ops, name, case, np.copy)
            if inputs:
                assert [x.dtype for x in symbols] == [ops.dtype(x) for x in values]
                if name not in SIZED_BY_VALUES:
                    assert [x.shape for x in symbols] == [tuple(x.shape) for x in values]
                assert_close(nest.flatten(kerasish.Model(inputs, symbols)(arrays)), values)


def test_signatures_are_kerass(keras):
    def parameters(namespace, name):
        found = inspect.signature(attrgetter(name)(namespace)).parameters.values()
        return [(p.name, p.default) for p in found if p.kind != p.VAR_KEYWORD]

    # `linear` is ours, and Keras's `num_classes` has a default that it refuses.
    for name in sorted(CASES.keys() - {"linear", "multi_hot"}):
        assert parameters(ops, name) == parameters(keras.ops, name), name
