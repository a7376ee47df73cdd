"""A walk's result is kept only while nothing that it depends on can have changed."""

import copy

import pytest

import kerasish
from kerasish import layers
from kerasish.tracking import no_dependency


@pytest.fixture
def spare():
    return kerasish.Variable(1.0)


@pytest.fixture
def dense(spare):
    layer = layers.Dense(2)
    layer.build((None, 3))
    assert len(layer.weights) == len(layer.weights) == 2
    return layer


def test_a_variable_that_is_put_in_unseen_is_found(dense, spare):
    vars(dense)["activity_regularizer_too"] = spare
    assert len(dense.weights) == 3


@pytest.mark.parametrize("container", [[[]], ([],), {0: []}])
def test_a_variable_that_is_appended_later_is_found(dense, spare, container):
    dense.held = container = copy.deepcopy(container)
    assert len(dense.weights) == 2
    container[0].append(spare)
    assert len(dense.weights) == 3


def test_opting_an_attribute_out_and_in_counts(dense):
    dense.bias = no_dependency(dense.bias)
    assert len(dense.weights) == 1
    dense.bias = dense.bias
    assert len(dense.weights) == 2
