import copy
import pickle

import numpy as np
import pytest

import kerasish
from kerasish import Input, Model, Sequential, Variable, layers, ops
from tests.support import assert_close, assert_identical, floats, randomize_weights


class Subclassed(Model):
    def __init__(self):
        super().__init__(name="net")
        self.body = Sequential(
            [layers.Dense(4, name="inner"), layers.Dropout(0.5, seed=1)], name="body"
        )
        self.head = layers.Dense(2, name="head")
        self.scale = Variable(np.ones(2))

    def call(self, x):
        self.features = self.body(x)
        return self.head(self.features) * self.scale


def functional():
    x = Input((3,), name="x")
    shared = layers.Dense(3, name="shared")
    return Model(x, layers.Dense(2, name="head")(shared(shared(x)) + x))


def sequential():
    return Sequential(
        [layers.Dense(4, "relu"), layers.BatchNormalization(), layers.Dense(2, name="head")]
    )


def summary(model, **options):
    lines = []
    model.summary(print_fn=lines.append, **options)
    return lines


def row(lines, start):
    return " ".join(next(line for line in lines if line.startswith(start)).split())


def random_graph(k, seed):
    rng = np.random.default_rng(seed)
    inputs = [k.Input((2,), name=f"in{i}") for i in range(2)]
    tensors, made = [k.layers.Add(name="start")(inputs), *inputs], []
    for i in range(12):
        a, b = (tensors[j] for j in rng.integers(len(tensors), size=2))
        kind = rng.integers(4)
        if kind == 0 or (kind == 1 and not made):
            made.append(k.layers.Dense(2, "tanh", name=f"d{i}"))
        layer = made[-1] if kind == 0 else made[rng.integers(len(made))] if kind == 1 else None
        tensors.append(
            layer(a) if layer else a * b if kind == 2 else k.layers.Add(name=f"a{i}")([a, b])
        )
    return k.Model(inputs, [tensors[-1], tensors[-2], tensors[0]])


@pytest.mark.parametrize("seed", range(15))
def test_random_graphs_have_kerass_layer_order_and_outputs(keras, seed, rng):
    ours, theirs = random_graph(kerasish, seed), random_graph(keras, seed)
    assert [x.name for x in ours.layers] == [x.name for x in theirs.layers]
    theirs.set_weights(ours.get_weights())
    x = [floats(rng, 3, 2), floats(rng, 3, 2)]
    assert_close(ours(x), theirs(x))


def test_arithmetic_and_slicing_on_symbolic_tensors(rng, backend):
    def compute(t):
        return (1 - t[:, ::-1, 1:] ** 2 / 2) @ np.ones((3, 2), "float32") + abs(-t[..., :1]) * (
            t[:, :, :1] > 0
        )

    x, data = Input((None, 4)), floats(rng, 2, 5, 4)
    assert compute(x).shape == (None, None, 2)
    assert_close(Model(x, compute(x))(data), compute(data))
    with pytest.raises(TypeError, match="symbolic and has no values"):
        np.sum(x)


def test_a_variable_in_a_graph_is_trained():
    x, gain = Input((1,)), Variable(1.0)
    model = Model(x, x * gain)
    model.compile(kerasish.optimizers.SGD(0.5), "mse")
    model.train_on_batch([[1.0]], [[3.0]])
    assert model.weights == [gain] and float(gain) == 3


def test_sub_models_share_layers(rng):
    x = Input((3,))
    hidden = layers.Dense(4, name="hidden")(x)
    model, data = Model(x, layers.Dense(2)(hidden)), floats(rng, 2, 3)
    front = Model(model.input, model.get_layer("hidden").output)
    back = Model(hidden, model.output)
    assert_identical(back(front(data)), model(data))
    assert front.weights + back.weights == model.weights
    assert model.get_layer(index=1).name == "hidden"
    with pytest.raises(ValueError, match="Did you mean 'hidden'"):
        model.get_layer("hiden")


def test_a_nested_model_follows_the_outer_shapes():
    inner = Sequential(
        [Input((None, None, 1)), layers.Conv2D(2, 3, activation="relu"), layers.MaxPooling2D()]
    )
    assert inner(Input((10, 8, 1))).shape == (None, 4, 3, 2)


def test_bad_graphs_are_named():
    a, b = Input((1,), name="a"), Input((1,), name="b")
    with pytest.raises(ValueError, match="name='b'.*not among the model's inputs"):
        Model(a, a + b)
    with pytest.raises(ValueError, match=r"Call it on a tensor"):
        Model(a, layers.Dense(1))
    with pytest.raises(ValueError, match="2 of its layers are named 'd'"):
        Model(a, layers.Dense(1, name="d")(layers.Dense(1, name="d")(a)))
    with pytest.raises(ValueError, match=r"got 1 inputs, expected 2: \['a', 'b'\]"):
        Model([a, b], a + b)(np.ones((1, 1)))
    with pytest.raises(ValueError, match="got 0.5.*expected whole numbers"):
        Sequential([Input((1,), dtype="int32"), layers.Flatten()])([[0.5]])


def test_a_trailing_axis_of_one_is_aligned_for_inputs():
    model = Sequential([Input((2, 1)), layers.Flatten()])
    assert model(np.ones((5, 2))).shape == model(np.ones((5, 2, 1, 1))).shape == (5, 2)


def test_sequential_grows_and_shrinks():
    model = Sequential()
    model.add(Input((3,)))
    model.add(layers.Dense(4))
    model.add(layers.Dense(2))
    assert model.output_shape == (None, 2) and len(model.layers) == 2
    model.pop()
    assert model(np.ones((1, 3))).shape == (1, 4) and model.count_params() == 16


def test_a_sequential_without_an_input_takes_any_length():
    model = Sequential([layers.Dense(2)])
    assert [model(np.ones((1, n, 3))).shape[1] for n in (4, 7)] == [4, 7]
    assert model.inputs[0].shape == (None, 4, 3)


def test_a_subclass_may_be_a_graph():
    class Wide(Model):
        def __init__(self, width):
            x = Input((2,))
            super().__init__(inputs=x, outputs=layers.Dense(width)(x))
            self.bonus = Variable(1.0)

    model = Wide(3)
    assert model.count_params() == 10 and model(np.ones((1, 2))).shape == (1, 3)


@pytest.mark.parametrize("make", [Subclassed, functional, sequential])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_trains_on_as_the_original_does_and_apart_from_it(make, duplicate, rng):
    model, x, y = make(), floats(rng, 12, 3), floats(rng, 12, 2)
    model.compile("adam", "mse", metrics=["mae"])
    model.fit(x, y, batch_size=4, verbose=0)
    model(x)
    twin, before = duplicate(model), model.get_weights()
    twin.fit(x, y, batch_size=4, shuffle=False, verbose=0)
    assert_identical(model.weights, before)
    model.fit(x, y, batch_size=4, shuffle=False, verbose=0)
    assert_identical([twin.weights, twin.history.history], [model.weights, model.history.history])
    assert summary(twin) == summary(model)
    if make is not Subclassed:
        assert twin.get_layer("head").output is twin.output


def test_a_deep_model_needs_no_deep_recursion():
    x = y = Input((1,))
    for _ in range(1200):
        y = layers.Activation("tanh")(y)
    model = pickle.loads(pickle.dumps(Model(x, y)))
    assert model.predict([[1.0]], verbose=0).shape == (1, 1)


def test_pooling_before_relu_gives_the_plain_paths_numbers_and_follows_edits(rng):
    conv, pool, x = (
        layers.Conv2D(3, 2, activation="relu"),
        layers.MaxPooling2D(3, 2, "same"),
        floats(rng, 2, 7, 7, 2),
    )
    model = Sequential([Input((7, 7, 2)), conv, pool])
    randomize_weights(model, rng)
    assert len(model._kerasish_graph.plan.steps) == 1
    for conv.activation in kerasish.activations.relu, ops.cos:
        results = []
        for run in model, lambda x: pool(conv(x)):
            with kerasish.GradientTape() as tape:
                y = run(x) ** 2
            results.append([y, tape.gradient(y, conv.weights)])
        assert_close(*results)


def test_summary_of_a_subclassed_model():
    model = Subclassed()
    lines = summary(model)
    assert row(lines, "head") == "head (Dense) ? 0 (unbuilt)"
    assert "so far" in lines[-3] and "not built yet" in " ".join(lines[-2:]) and not model.built
    model(np.ones((4, 3)))  # As many rows as the body has units.
    model.body.trainable = False
    lines = summary(model, expand_nested=True, show_trainable=True)
    assert row(lines, "body") == "body (Sequential) (None, 4) 16 N"
    assert row(lines, "`- inner") == "`- inner (Dense) (None, 4) 16 N"
    assert row(lines, "head") == "head (Dense) (None, 2) 10 Y"
    assert row(lines, "scale") == "scale (Variable) (2,) 2 Y"
    assert lines[-3:] == [
        "Total params: 28 (112.00 B)",
        "Trainable params: 12 (48.00 B)",
        "Non-trainable params: 16 (64.00 B)",
    ]


def test_summary_of_a_graph_shows_connections():
    lines = summary(functional())
    assert row(lines, "shared") == "shared (Dense) (None, 3) 12 x[0][0],"
    assert row(lines, "add").endswith("(Add) (None, 3) 0 shared[1][0],")
    assert "Connected to" in lines[2]


def test_summary_of_a_sequential_fits_its_line_length_and_positions():
    model = sequential()
    model.build((None, 3))
    assert max(map(len, summary(model, line_length=40))) == 40
    lines = summary(model, line_length=100, positions=[0.5, 0.8, 1.0])
    assert (
        lines[2].index("Output Shape") == 50 and row(lines, "head") == "head (Dense) (None, 2) 10"
    )
    assert len(summary(model, layer_range=["head", "head"])) == len(summary(model)) - 2
