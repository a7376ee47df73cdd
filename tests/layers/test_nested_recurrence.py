"""Cells whose inputs, states and outputs are nests, against a loop in NumPy."""

import collections

import numpy as np
import pytest

import kerasish
from kerasish import layers, ops
from kerasish.base import nest
from kerasish.base.shapes import TensorShape
from tests.support import assert_close, floats

Pair = collections.namedtuple("Pair", "a b")
FORMS = {"tuple": tuple, "named": Pair._make, "dict": lambda x: dict(zip("ab", x, strict=True))}


class TwoStreams(layers.Layer):
    """Vectors and 2 by 2 matrices, each with a state and an output of its own."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.state_size = [3, TensorShape([2, 2])]
        self.output_size = {"vector": 3, "matrix": TensorShape([2, 2])}

    def build(self, input_shape):
        self.kernel = self.add_weight((nest.flatten(input_shape, nest.is_shape)[0][-1], 3))

    def call(self, inputs, states):
        a, b = nest.flatten(inputs)
        vector = ops.tanh(a @ self.kernel + states[0])
        matrix = 0.5 * states[1] + b * vector[:, :1, None]
        return {"vector": vector, "matrix": matrix}, [vector, matrix]


def by_hand(kernel, a, b, mask=None, backwards=False, first=None):
    vector, matrix = first or (np.zeros((len(a), 3)), np.zeros((len(a), 2, 2)))
    mask, history = np.ones(a.shape[:2], bool) if mask is None else mask, []
    for t in range(a.shape[1])[:: -1 if backwards else 1]:
        new = np.tanh(a[:, t] @ np.array(kernel) + vector)
        vector = np.where(mask[:, t, None], new, vector)
        matrix = np.where(mask[:, t, None, None], 0.5 * matrix + b[:, t] * new[:, :1, None], matrix)
        history.append((matrix, vector))
    return [np.stack(series, 1) for series in zip(*history, strict=True)]


@pytest.fixture
def data(rng):
    a = floats(rng, 3, 4, 5)
    a[0, 0] = a[1, 2:] = 0
    return a, floats(rng, 3, 4, 2, 2)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("options", [{}, {"go_backwards": True}, {"recompute": True}])
def test_a_masked_model_computes_trains_and_saves(form, options, data, tmp_path):
    inputs = [kerasish.Input((None, 5)), kerasish.Input((None, 2, 2))]
    rnn = layers.RNN(TwoStreams(), return_sequences=True, return_state=True, **options)
    output, *states = rnn(FORMS[form]([layers.Masking()(inputs[0]), inputs[1]]))
    model = kerasish.Model(inputs, [output["matrix"], output["vector"], *states])
    assert [y.shape[1:] for y in model.outputs] == [(None, 2, 2), (None, 3), (3,), (2, 2)]

    mask, backwards = data[0].any(-1), "go_backwards" in options
    matrices, vectors = by_hand(rnn.cell.kernel, *data, mask, backwards)
    expected = [matrices, vectors, vectors[:, -1], matrices[:, -1]]
    results = model(list(data))
    assert_close(results, expected)
    for y in results[:2]:
        assert np.array_equal(y._keras_mask, mask[:, ::-1] if backwards else mask)
    for name in "model.keras", "model.h5":
        model.save(tmp_path / name)
        loaded = kerasish.models.load_model(tmp_path / name, {"TwoStreams": TwoStreams})
        assert_close(loaded.predict_on_batch(list(data)), expected)

    model.compile(kerasish.optimizers.SGD(0.01), "mse")
    targets = [np.zeros_like(y) for y in expected]
    losses = model.fit(list(data), targets, epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]


def test_first_states_come_by_keyword_in_a_list_or_from_the_batch_before(data, rng):
    first, rnn = [floats(rng, 3, 3), floats(rng, 3, 2, 2)], layers.RNN(TwoStreams())
    results = rnn(data, initial_state=first), rnn([data, *first])
    expected = [y[:, -1] for y in by_hand(rnn.cell.kernel, *data, first=first)]
    for result in results:
        assert_close(nest.flatten(result), expected)

    stateful = layers.RNN(rnn.cell, stateful=True)
    stateful(tuple(x[:, :1] for x in data))
    assert_close(nest.flatten(stateful(tuple(x[:, 1:] for x in data))), nest.flatten(rnn(data)))


def test_bidirectional_merges_each_output(data):
    layer = layers.Bidirectional(layers.RNN(TwoStreams(), return_sequences=True))
    mask = data[0].any(-1)
    result = layer((layers.Masking()(data[0]), data[1]))
    forward = by_hand(layer.forward_layer.cell.kernel, *data, mask)
    backward = by_hand(layer.backward_layer.cell.kernel, *data, mask, True)
    for y, first, second in zip(nest.flatten(result), forward, backward, strict=True):
        both = np.concatenate([first, second[:, ::-1]], -1)
        assert_close(y, (both.T * mask.T).T)
        assert np.array_equal(y._keras_mask, mask)
    specs = layer((kerasish.Input((4, 5)), kerasish.Input((4, 2, 2))))
    assert (specs["vector"].shape, specs["matrix"].shape) == ((None, 4, 6), (None, 4, 2, 4))


def test_a_stack_hands_nests_from_cell_to_cell(data):
    class Joined(layers.Layer):
        state_size, output_size = {"total": 3}, 3

        def call(self, inputs, states):
            total = states[0]["total"] + inputs["vector"]
            return total, {"total": total}

    stack = layers.RNN([TwoStreams(), Joined(), layers.GRUCell(2)])
    result, (first, _, last) = stack(data), stack.cell.cells
    assert_close(result, layers.RNN(last)(by_hand(first.kernel, *data)[1].cumsum(1)))


def test_refusals(data):
    with pytest.raises(ValueError, match="same batch size and steps"):
        layers.RNN(TwoStreams())((data[0], data[1][:, :2]))
    with pytest.raises(ValueError, match="expected one sequence"):
        layers.LSTM(2)({"a": data[0]})
    with pytest.raises(ValueError, match="one tensor from the cell before"):
        layers.RNN([TwoStreams(), layers.GRUCell(2)])(data)
    cell = TwoStreams()
    cell.output_size = 3
    with pytest.raises(ValueError, match="each of its 2 outputs"):
        layers.RNN(cell, return_sequences=True)(data, mask=data[0].any(-1))
