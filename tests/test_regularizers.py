import pytest
import torch

import kerasish
from kerasish import Variable, regularizers
from tests.ops.leaves import leaf
from tests.support import assert_close, floats

CASES = [
    ("L1", ()), ("L1", (0.3,)), ("L2", ()), ("L2", (0.3,)), ("L1L2", (0.2, 0.3)),
    ("L1L2", (None, 0.3)), ("OrthogonalRegularizer", ()),
    ("OrthogonalRegularizer", (0.5, "columns")),
]  # fmt: skip
each_case = pytest.mark.parametrize("name, options", CASES)


def test_every_regularizer_is_enrolled_and_aliased_as_in_keras(keras):
    names = [n for n in regularizers.__all__ if isinstance(getattr(regularizers, n), type)]
    classes = {name: getattr(regularizers, name).__name__ for name in names}
    assert classes == {name: getattr(keras.regularizers, name).__name__ for name in names}
    assert {*classes.values()} == {"Regularizer", *(name for name, _ in CASES)}
    for name in {*names} - {"Regularizer"}:
        assert type(regularizers.get(name)).__name__ == classes[name]


@each_case
def test_values_and_configs_are_kerass(backend, keras, rng, name, options):
    ours, theirs = (getattr(space, name)(*options) for space in (regularizers, keras.regularizers))
    x = floats(rng, 4, 6)
    again = regularizers.deserialize(keras.regularizers.serialize(theirs))
    assert_close([ours(x), ours(Variable(x)), again(x)], [theirs(torch.tensor(x))] * 3)
    assert ours.get_config() == pytest.approx(theirs.get_config())


@each_case
def test_gradients_are_kerass(keras, rng, name, options):
    values = floats(rng, 4, 6)
    ours, theirs = leaf(values), leaf(values)
    getattr(regularizers, name)(*options)(ours).backward()
    getattr(keras.regularizers, name)(*options)(theirs).backward()
    assert_close(ours.grad, theirs.grad)


def test_l1_l2_penalises_nothing_by_default_but_does_by_name(backend):
    assert_close(regularizers.L1L2()([3.0]), 0)
    assert_close(regularizers.get("l1_l2")([3.0]), 0.12)


def test_refusals(rng):
    for factor in -1, float("nan"), "0.1":
        with pytest.raises(ValueError, match="L2: got l2="):
            regularizers.L2(factor)
    with pytest.raises(ValueError, match="'rows', 'columns'"):
        regularizers.OrthogonalRegularizer(mode="both")
    with pytest.raises(ValueError, match="a matrix"):
        regularizers.OrthogonalRegularizer()(floats(rng, 2, 2, 2))


def test_the_orthogonal_one_can_be_traced_for_any_number_of_rows(rng):
    penalty, x = kerasish.regularizers.OrthogonalRegularizer(), rng.random((5, 3), "float32")
    traced = kerasish.function(lambda x: penalty(x))
    assert_close(traced.get_concrete_function(kerasish.TensorSpec((None, 3)))(x), penalty(x))
