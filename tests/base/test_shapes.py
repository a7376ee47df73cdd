import pickle

import pytest

from kerasish.base.shapes import UNKNOWN, TensorShape, shape_of


def test_a_shape_stands_for_its_tuple():
    shape = TensorShape((None, 3))
    assert shape == (None, 3) and {(None, 3): 1}[shape] and not shape != [None, 3]  # noqa: SIM202
    assert repr(shape) == "(None, 3)" and pickle.loads(pickle.dumps(shape)).rank == 2


def test_an_unknown_shape_never_passes_for_a_scalars():
    assert pickle.loads(pickle.dumps(shape_of(None))) is UNKNOWN and UNKNOWN != ()
    with pytest.raises(ValueError, match="not known"):
        tuple(UNKNOWN)
