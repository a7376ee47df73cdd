"""`remat` and `RematScope` change what is kept for the backward pass, and nothing else."""

import copy
import pickle

import numpy as np
import pytest
import torch

import kerasish as ks
from kerasish import layers, ops
from tests.memory import PeakOfSaved

RNG = np.random.default_rng(0)
IDS = RNG.integers(1, 7, (12, 5)) * (np.arange(5) < RNG.integers(1, 6, (12, 1)))
Y = RNG.normal(size=(12, 5, 2)).astype("f")


def same(x):
    return x


class Block(layers.Layer):
    supports_masking = True

    def __init__(self, wrap=same, **kwargs):
        super().__init__(**kwargs)
        self.wide, self.narrow = (
            layers.Dense(32, "gelu", name="wide"),
            layers.Dense(4, name="narrow"),
        )
        self.norm, self.drop = layers.BatchNormalization(name="norm"), layers.Dropout(0.3)
        self.inner = wrap(self.body)

    def body(self, x, scale, training=None):
        y = self.narrow(self.drop(self.norm(self.wide(x)), training=training))
        self.add_loss(ops.mean(y * y))
        return {"y": y * scale}

    def call(self, x, training=None):
        return x + self.inner(x, scale=0.5, training=training)["y"]


def stack(dtype=None):
    wide = layers.Dense(32, "relu", activity_regularizer="l2", dtype=dtype)
    parts = [wide, layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(4, dtype=dtype)]
    return ks.Sequential(parts)


def module():
    nn = torch.nn
    parts = nn.Linear(4, 32), nn.BatchNorm1d(5), nn.Dropout(0.3), nn.GELU(), nn.Linear(32, 4)
    return layers.TorchModuleWrapper(nn.Sequential(*parts))


BLOCKS = {
    "layer": lambda wrap: wrap(Block()),
    "method": Block,
    "nested": lambda wrap: wrap(Block(wrap)),
    "model": lambda wrap: wrap(stack()),
    "mixed": lambda wrap: wrap(stack("mixed_bfloat16")),
    "recurrent": lambda wrap: wrap(layers.GRU(4, return_sequences=True, dropout=0.2)),
    "spectral": lambda wrap: wrap(
        ks.Sequential([layers.SpectralNormalization(layers.Dense(32, "gelu")), layers.Dense(4)])
    ),
    "torch": lambda wrap: wrap(module()),
}


def network(make):
    ks.utils.set_random_seed(0)
    ks.backend.clear_session()
    parts = [layers.Embedding(7, 4, mask_zero=True), make(), make(), layers.Dense(2)]
    model = ks.Sequential([ks.Input((5,), dtype="int32"), *parts])
    model.compile("sgd", "mse")
    return model


def trained(model):
    with PeakOfSaved() as saved:
        history = model.fit(IDS, Y, batch_size=6, epochs=2, verbose=0).history
    return history["loss"], model.get_weights(), saved.peak


def assert_same(got, expected):
    np.testing.assert_allclose(got[0], expected[0], 1e-6)
    for ours, theirs in zip(got[1], expected[1], strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-6)


@pytest.mark.filterwarnings("ignore:.*mask")
@pytest.mark.parametrize("name", BLOCKS)
def test_the_results_are_the_same_and_less_is_kept(name):
    expected = trained(plain := network(lambda: BLOCKS[name](same)))
    got = trained(model := network(lambda: BLOCKS[name](ks.remat)))
    assert_same(got, expected)
    assert got[2] < expected[2] / 2
    assert [v.path for v in model.weights] == [v.path for v in plain.weights]


@pytest.mark.parametrize("kind", ["attention", "pooling"])
def test_layers_that_a_model_would_rewrite(kind):
    def model_with(wrap):
        ks.utils.set_random_seed(0)
        x = layers.Embedding(7, 4)(ids := ks.Input((5,), dtype="int32"))
        if kind == "attention":
            x = wrap(layers.MultiHeadAttention(2, 3))(x, x)
        else:
            x = wrap(layers.Conv1D(3, 1, activation="relu"))(x)
            x = wrap(layers.MaxPooling1D(2, 1, "same"))(x)
        model = ks.Model(ids, layers.Dense(2)(x))
        model.compile("sgd", "mse")
        return model

    assert_same(trained(model_with(ks.remat)), trained(model_with(same)))


def test_a_tape_and_backward_give_the_same_gradients():
    results = []
    for wrap in same, ks.remat:
        model = network(lambda wrap=wrap: wrap(Block()))
        with ks.GradientTape() as tape:
            loss = ops.mean(model(IDS, training=True) ** 2)
        gradients = tape.gradient(loss, model.trainable_weights)
        ops.mean(model(IDS, training=True)).backward()
        gradients += [v.value.grad for v in model.trainable_weights]
        results.append(([], [*map(ops.convert_to_numpy, gradients), *model.get_weights()]))
    assert_same(*results)


def test_files_are_as_without_it_and_copies_keep_it(tmp_path):
    config = network(stack).get_config()
    model = network(lambda: ks.remat(stack()))
    assert model.get_config() == config
    model.save(tmp_path / "a.keras")
    loaded = ks.models.load_model(tmp_path / "a.keras")
    np.testing.assert_array_equal(loaded.predict(IDS, verbose=0), model.predict(IDS, verbose=0))
    assert trained(copy.deepcopy(model))[2] < trained(loaded)[2] / 2


def test_a_copys_method_uses_the_copys_weights():
    block, x = Block(ks.remat), np.ones((2, 4), "f")
    block(x)
    for other in copy.deepcopy(block), pickle.loads(pickle.dumps(block)):
        other.narrow.set_weights([np.zeros((32, 4)), np.zeros(4)])
        np.testing.assert_array_equal(ops.convert_to_numpy(other(x)), x)


def test_it_decorates_a_method():
    class Twice(layers.Layer):
        @ks.remat
        def call(self, x, training=None):
            return x * (2 if training else 1)

    assert float(Twice()(np.ones((), "f"), training=True)) == 2


@pytest.mark.parametrize(
    "options, saves",
    [
        ({}, True),
        ({"mode": None}, False),
        ({"mode": "activations"}, True),
        ({"mode": "list_of_layers", "layer_names": ["block", "block_1"]}, True),
        ({"mode": "list_of_layers", "layer_names": ["other"]}, False),
        ({"mode": "larger_than", "output_size_threshold": 100}, True),
        ({"mode": "larger_than", "output_size_threshold": 1000}, False),
    ],
)
def test_a_scope_picks_the_layers_made_in_it(options, saves):
    with ks.RematScope(), ks.RematScope(**options):
        model = network(Block)
    got, kept = trained(model), trained(model)[2]
    expected = trained(network(Block))
    assert_same(got, expected)
    assert kept < expected[2] if saves else kept == expected[2]


def test_what_it_cannot_recompute_is_refused():
    with pytest.raises(TypeError, match="symbolic tensor"):
        ks.remat(ops.tanh)(ks.Input((3,)))
    for given in 3, layers.Dense, torch.nn.Linear(2, 2):
        with pytest.raises((TypeError, ValueError), match="a layer or a function"):
            ks.remat(given)
    with pytest.raises(ValueError, match="mode"):
        ks.RematScope("all")
