"""A saved graph trains as the model that it came from, or refuses."""

import json

import numpy as np
import pytest
import torch

import kerasish as k
from kerasish import layers, ops
from kerasish.saved_model import Asset, folder, load, save

X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")


class Penalised(layers.Layer):
    def call(self, x):
        self.add_loss(ops.mean(x**2))
        return x


def everything():
    dense = layers.Dense(3, kernel_regularizer="l2", kernel_constraint="non_neg")
    active = layers.Dense(3, activity_regularizer="l1", bias_regularizer=lambda b: ops.sum(b))
    parts = dense, layers.Dropout(0.5, seed=1), layers.BatchNormalization(), Penalised(), active
    model = k.Sequential([k.Input((3,)), *parts, layers.BatchNormalization()])
    model.add_loss(lambda: ops.sum(dense.bias**2) + 1)
    return model


def assert_trains_alike(loaded, model):
    results = []
    for one in loaded, model:
        one = k.Sequential([k.Input((3,)), one, layers.Dense(3, kernel_initializer="ones")])
        one.compile(k.optimizers.SGD(0.1), "mse")
        steps = [one.train_on_batch(X, X) for _ in range(2)]
        results.append([steps, one.test_on_batch(X, X), *one.get_weights()])
    for got, expected in zip(*results, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def test_dropout_statistics_penalties_and_constraints(tmp_path):
    model = everything()
    model.layers[2].trainable = False
    save(model, tmp_path)
    save(load(tmp_path), tmp_path)
    loaded = load(tmp_path)
    assert_trains_alike(loaded, model)
    for trainable in True, False:
        loaded.trainable = model.trainable = trainable
        assert_trains_alike(loaded, model)
    loaded.trainable, loaded.layers[-1].trainable = True, False
    with pytest.raises(ValueError, match="which of its layers are frozen"):
        loaded(X, training=True)


def test_a_loaded_model_inside_another_export(tmp_path):
    model = k.Sequential([k.Input((3,)), layers.Dropout(0.5, seed=1), layers.BatchNormalization()])
    save(model, tmp_path / "inner")
    save(k.Sequential([k.Input((3,)), load(tmp_path / "inner")]), tmp_path / "outer")
    loaded = load(tmp_path / "outer")
    for trainable in True, False:
        loaded.trainable = model.trainable = trainable
        assert_trains_alike(loaded, model)


def test_a_torch_module_drops_out(tmp_path):
    save(k.Sequential([k.Input((3,)), layers.TorchModuleWrapper(torch.nn.Dropout())]), tmp_path)
    assert set(np.unique(load(tmp_path)(np.ones((50, 3)), training=True))) == {0, 2}


def test_what_has_no_graph_is_refused_only_in_training(tmp_path):
    class Branching(layers.Layer):
        def call(self, x, training=False):
            return x * 2 if training and float(ops.sum(x)) > 0 else x

    penalised = layers.Dense(3, kernel_regularizer=lambda w: float(ops.sum(w.detach())))
    for layer, message in (Branching(), "cannot run in training"), (penalised, "regularizer"):
        model = k.Sequential([k.Input((3,)), layers.Dense(3), layer])
        save(model, tmp_path)
        loaded = load(tmp_path)
        np.testing.assert_allclose(loaded(X), model(X), atol=1e-6)
        loaded.compile("sgd", "mse")
        with pytest.raises(ValueError, match=message):
            loaded.train_on_batch(X, X)


def test_a_folder_of_version_1_refuses_to_train_without_its_dropout(tmp_path):
    save(k.Sequential([k.Input((3,)), layers.Dropout(0.5)]), tmp_path)
    content = folder.read_index(tmp_path, "")
    del content["nodes"][0]["training"]
    content["nodes"][0]["lost_in_training"] = ["draws"]
    index = {"kerasish_saved_model": 1, "xxh3": folder._checksum(content), **content}
    (tmp_path / folder.INDEX).write_text(json.dumps(index))
    np.testing.assert_array_equal(load(tmp_path)(X), X)
    with pytest.raises(ValueError, match="saved without: dropout"):
        load(tmp_path)(X, training=True)


def test_urls(url, tmp_path):
    model = k.Sequential([k.Input((3,)), layers.Dense(2)])
    for target in f"{url}/m", "flat://bucket/m":
        for text in "old", "new":
            (tmp_path / "labels.txt").write_text(text)
            model.labels = Asset(tmp_path / "labels.txt")
            model.export(target)
        loaded = load(target)
        np.testing.assert_allclose(loaded(X), model(X), atol=1e-6)
        with open(loaded.labels) as file:
            assert file.read() == "new"
        assert len(k.base.paths.files_under(target)) == 3
