import numpy as np
import pytest
import torch

import kerasish
from kerasish import Variable, constraints
from tests.support import assert_close, floats

CASES = [
    ("MaxNorm", ()), ("MaxNorm", (3.0, [0, 1])), ("MinMaxNorm", ()),
    ("MinMaxNorm", (1.5, 2.0, 0.4, -1)), ("NonNeg", ()), ("UnitNorm", ()), ("UnitNorm", ([1, 2],)),
]  # fmt: skip


def test_every_constraint_is_enrolled_and_aliased_as_in_keras(keras):
    names = [n for n in constraints.__all__ if isinstance(getattr(constraints, n), type)]
    classes = {name: getattr(constraints, name).__name__ for name in names}
    assert classes == {name: getattr(keras.constraints, name).__name__ for name in names}
    assert {*classes.values()} == {"Constraint", *(name for name, _ in CASES)}
    for name in {*names} - {"Constraint"}:
        assert type(constraints.get(name)).__name__ == classes[name]


@pytest.mark.parametrize("name, options", CASES)
def test_values_and_configs_are_kerass(backend, keras, rng, name, options):
    ours, theirs = (getattr(space, name)(*options) for space in (constraints, keras.constraints))
    w = floats(rng, 3, 4, 5)
    w[..., 0] = 0
    again = constraints.deserialize(keras.constraints.serialize(theirs))
    assert_close([ours(w), ours(Variable(w)), again(w)], [theirs(torch.tensor(w))] * 3)
    assert ours.get_config() == theirs.get_config()


def test_training_keeps_to_a_constraint(rng):
    dense = kerasish.layers.Dense(2, kernel_constraint="unit_norm", bias_constraint="non_neg")
    model = kerasish.Sequential([dense])
    model.compile(kerasish.optimizers.SGD(0.1), "mse")
    model.fit(floats(rng, 8, 3), np.tile([5.0, -5.0], (8, 1)), epochs=3, verbose=0)
    kernel, bias = dense.get_weights()
    assert_close(np.linalg.norm(kernel, axis=0), [1, 1])
    assert bias[0] > 0 == bias[1]


@pytest.mark.parametrize(
    "options", [{"max_value": -1}, {"min_value": -1}, {"rate": 2}, {"axis": "rows"}], ids=str
)
def test_refusals(options):
    with pytest.raises(ValueError, match=f"MinMaxNorm: got {next(iter(options))}="):
        constraints.MinMaxNorm(**options)
