"""What is shared, or put on a model by hand, comes back from every kind of copy."""

import copy
import pickle

import numpy as np
import pytest
import torch

import kerasish as k
from kerasish import layers, ops
from kerasish.base.errors import FileError


class Head(layers.Layer):
    def __init__(self, table=None, **kwargs):
        super().__init__(**kwargs)
        if table is not None:
            self.tied = getattr(table, "embeddings", table)

    def call(self, x):
        return ops.matmul(x, ops.transpose(getattr(self.tied, "embeddings", self.tied)))


class Stack(k.Model):
    gain = 1.0

    def __init__(self, count=3, **kwargs):
        super().__init__(**kwargs)
        self.blocks = [layers.Dense(3, "tanh") for _ in range(count)]
        self.pair = layers.Dense(3), layers.Dense(3)
        self.head = layers.Dense(3)

    def call(self, x):
        for block in [*self.blocks, *self.pair, self.head]:
            x = x if block is None else block(x)
        return x * self.gain


class Linears(k.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.first, self.second = torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)

    def call(self, x):
        return self.second(self.first(x))


class Noise(layers.Layer):
    def __init__(self, stream, **kwargs):
        super().__init__(**kwargs)
        self.stream = stream

    def call(self, x):
        return x + k.random.normal(x.shape[1:], seed=self.stream)


CUSTOM = {"Noise": Noise, "Head": Head, "Stack": Stack, "Linears": Linears}
X = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")
IDS = np.array([[0, 1], [4, 2]])


def reloaded(name, **options):
    def again(model, folder):
        model.save(folder / name, **options)
        return k.models.load_model(folder / name, CUSTOM)

    return again


def cloned(model, folder):
    clone = k.models.clone_model(model)
    clone.set_weights(model.get_weights())
    return clone


def from_json(model, folder):
    model.save_weights(folder / "w.weights.h5")
    twin = k.models.model_from_json(model.to_json(), CUSTOM)
    twin.load_weights(folder / "w.weights.h5")
    return twin


WAYS = {
    "keras": reloaded("m.keras"),
    "h5": reloaded("m.h5"),
    "folder": reloaded("m", zipped=False),
    "json": from_json,
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)),
    "deepcopy": lambda model, _: copy.deepcopy(model),
    "clone": cloned,
}


def assert_same(twin, model, x, label):
    """A step shows what is shared, frozen and penalized."""
    assert [v.shape for v in twin.weights] == [v.shape for v in model.weights], label
    assert not set(twin.weights) & set(model.weights), label
    results = []
    for one in twin, copy.deepcopy(model):
        one.compile(k.optimizers.SGD(0.1), "mse")
        y = np.ones_like(one.predict_on_batch(x))
        results.append([one.train_on_batch(x, y), one.predict_on_batch(x), *one.get_weights()])
    for got, expected in zip(*results, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-6, err_msg=label)


def embedding_tied_by(how):
    ids, embedding = k.Input((2,), dtype="int32"), layers.Embedding(5, 3)
    hidden = embedding(ids)
    head = Head({"argument": embedding.embeddings, "layer argument": embedding}.get(how))
    if how == "attribute":
        head.tied = embedding.embeddings
    if how == "layer":
        head.tied = embedding
    return k.Model(ids, k.Sequential([k.Input((2, 3)), head])(hidden))


def edited(edit, cls=Stack):
    def make():
        model = cls()
        model(X)
        edit(model)
        model(X)
        return model

    return make


def with_loose_weight():
    model = k.Sequential([k.Input((3,)), layers.Dense(3)])
    model.add_weight((2,), "random_normal", regularizer="l2")
    model.scale = k.Variable([2.0], regularizer="l1")
    return model


CASES = {
    "argument": lambda: embedding_tied_by("argument"),
    "layer argument": lambda: embedding_tied_by("layer argument"),
    "attribute": lambda: embedding_tied_by("attribute"),
    "layer": lambda: embedding_tied_by("layer"),
    "shared layer": edited(lambda m: setattr(m, "head", m.blocks[0])),
    "in a list": edited(lambda m: m.blocks.__setitem__(0, m.blocks[2])),
    "in a tuple": edited(lambda m: setattr(m, "pair", (m.pair[1], m.pair[1]))),
    "new head": edited(lambda m: setattr(m, "head", layers.Dense(3, "sigmoid"))),
    "no head": edited(lambda m: setattr(m, "head", None)),
    "appended": edited(lambda m: m.blocks.append(layers.LayerNormalization())),
    "popped": edited(lambda m: m.blocks.pop(0)),
    "penalty": edited(lambda m: setattr(m.head.kernel, "regularizer", k.regularizers.L2(1))),
    "constraint": edited(lambda m: setattr(m.head.kernel, "constraint", "non_neg")),
    "activation": edited(lambda m: setattr(m.head, "activation", "relu")),
    "activity": edited(lambda m: setattr(m.head, "activity_regularizer", k.regularizers.L2(1))),
    "number": edited(lambda m: setattr(m, "gain", 2.0)),
    "loose weights": with_loose_weight,
    "torch": edited(lambda m: setattr(m.second, "weight", m.first.weight), Linears),
}


@pytest.mark.parametrize("case", CASES)
def test_every_copy_trains_as_the_model_does(case, tmp_path):
    model = CASES[case]()
    for way, again in WAYS.items():
        twin = again(model, tmp_path)
        twin = again(twin, tmp_path) if way == "keras" else twin
        assert_same(twin, model, IDS if type(model) is k.Model else X, way)


def generated(rng):
    dense = []

    def part(depth):
        kind = rng.integers(4 if depth < 2 else 1)
        if kind == 0:
            dense.append(layers.Dense(3, "tanh", kernel_regularizer=rng.choice(["l1", "l2", None])))
            return dense[-1]
        if kind == 1:
            dense.extend((stack := Stack(1)).blocks)
            return stack
        if kind == 2:
            return k.Sequential([k.Input((3,)), part(depth + 1), part(depth + 1)])
        x = k.Input((3,))
        return k.Model(x, part(depth + 1)(x) + part(depth + 1)(x))

    model = k.Sequential([k.Input((3,)), part(0), part(1), part(2)])
    for _ in range(rng.integers(1, 4)):
        one, other = rng.choice(dense, 2, replace=False)
        name = rng.choice(["kernel", "bias"])
        setattr(one, name, getattr(other, name))
    rng.choice(dense).trainable = bool(rng.integers(2))
    model.set_weights([rng.normal(size=v.shape) for v in model.weights])
    return model


@pytest.mark.parametrize("seed", range(4))
def test_generated_models_keep_their_ties(seed, tmp_path):
    model = generated(np.random.default_rng(seed))
    for way, again in WAYS.items():
        assert_same(again(model, tmp_path), model, X, way)


def test_a_clone_function_keeps_ties_and_leaves_the_model_alone():
    model = k.Sequential([k.Input((3,)), layers.Dense(3), layers.Dense(3)])
    model.layers[1].kernel = kernel = model.layers[0].kernel
    anew = lambda layer: type(layer).from_config(layer.get_config())  # noqa: E731
    assert len(k.models.clone_model(model, clone_function=anew).weights) == 3
    k.models.clone_model(model, clone_function=lambda x: anew(x) if x is model.layers[0] else x)
    assert model.layers[1].kernel is kernel


def test_a_nameless_penalty_is_asked_for(tmp_path):
    model = k.Sequential([k.Input((3,)), layers.Dense(1, name="d")])
    model.layers[0].kernel.regularizer = penalty = lambda w: ops.sum(w) * 0 + 7
    model.save(tmp_path / "m.keras")
    with pytest.raises(FileError, match=r"'d/kernel\.regularizer'"):
        k.models.load_model(tmp_path / "m.keras")
    twin = k.models.load_model(tmp_path / "m.keras", {"d/kernel.regularizer": penalty})
    assert float(twin.losses[0].detach()) == 7


@pytest.mark.parametrize("way", ["keras", "h5", "pickle"])
def test_a_seed_generator_stays_one_stream(way, tmp_path):
    stream = k.random.SeedGenerator(3)
    dense = layers.Dense(50, kernel_initializer=k.initializers.HeNormal(seed=stream))
    drops = [Noise(stream) for _ in range(2)]
    model = k.Sequential([k.Input((3,)), dense, *drops])
    model(X, training=True)
    twin = WAYS[way](model, tmp_path)
    for _ in range(2):
        np.testing.assert_array_equal(twin(X, training=True), model(X, training=True))


def test_a_function_given_to_add_loss_follows_copies_and_is_awaited_after_a_load(tmp_path):
    model = k.Sequential([k.Input((3,)), layers.Dense(1, kernel_initializer="ones")])
    script = {"dense": model.layers[0], "parts": [model.layers[0]], "ops": ops}
    model.add_loss(
        eval("lambda: ops.sum(dense.kernel) + sum(ops.sum(x.kernel) for x in parts)", script)
    )
    for twin in copy.deepcopy(copy.deepcopy(model)), k.models.clone_model(model):
        twin.layers[0].kernel.assign(np.full((3, 1), 2))
        assert float(twin.losses[0].detach()) == 12
    model.compile("sgd", "mse")
    twin = WAYS["h5"](WAYS["keras"](model, tmp_path), tmp_path)
    with pytest.raises(ValueError, match="add_loss again"):
        twin.test_on_batch(X, X[:, :1])
    twin.add_loss(lambda: 2 * ops.sum(twin.weights[0]))
    assert twin.test_on_batch(X, X[:, :1]) == pytest.approx(model.test_on_batch(X, X[:, :1]))


def test_keras_reads_a_tied_weight_in_its_place(keras, tmp_path):
    model = k.Sequential([k.Input((3,)), layers.LayerNormalization(), layers.LayerNormalization()])
    model.layers[1].gamma = model.layers[0].gamma
    model.save(tmp_path / "m.keras")
    theirs = keras.models.load_model(tmp_path / "m.keras")
    np.testing.assert_allclose(theirs.predict_on_batch(X), model.predict_on_batch(X), atol=1e-5)


class RandomFeatures(k.Layer):
    def __init__(self, width=3, **kwargs):
        super().__init__(**kwargs)
        self.width, self.shift = width, ops.convert_to_tensor(np.random.rand(width), "float32")

    def build(self, input_shape):
        self.projection = np.random.rand(input_shape[-1], self.width).astype("float32")

    def call(self, x):
        self.last_batch = x.numpy()
        return x @ self.projection + self.shift


@pytest.mark.parametrize("width", [3, 40_000])
@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_a_layers_random_arrays_come_back_but_no_batch_that_it_saw(name, width, tmp_path):
    model, x = k.Sequential([k.Input((2,)), RandomFeatures(width)]), np.ones((5, 2), "float32")
    expected = model.predict(x, verbose=0)
    model.save(tmp_path / name)
    assert b"last_batch" not in (tmp_path / name).read_bytes()
    twin = k.models.load_model(tmp_path / name, {"RandomFeatures": RandomFeatures})
    np.testing.assert_array_equal(twin.predict(x, verbose=0), expected)
