"""Unzipped archives, URLs, and the limits that saving and loading share."""

import itertools
import os
import shutil

import numpy as np
import pandas as pd
import pytest

import kerasish as k
from kerasish import layers
from kerasish.base import registry
from kerasish.base.errors import FileError
from kerasish.formats import config_text

X = np.ones((2, 3), "float32")


def make(activation=None):
    return k.Sequential([k.Input((3,)), layers.Dense(2, activation, bias_initializer="ones")])


@pytest.mark.parametrize("exported", [False, True])
def test_a_kill_at_any_point_leaves_the_old_model_or_the_new(exported, tmp_path, monkeypatch):
    old, new, last = make(), make("tanh"), make("sigmoid")
    load = k.saved_model.load if exported else k.models.load_model

    def save(model, folder):
        model.export(folder) if exported else model.save(folder, zipped=False)

    def which(folder):
        y = load(folder).predict_on_batch(X)
        return [np.allclose(y, x.predict_on_batch(X)) for x in (old, new, last)].index(True)

    def then_copy(act):
        def run(*args, **kwargs):
            act(*args, **kwargs)
            # What a kill now would leave.
            states.append(shutil.copytree(tmp_path / "m", tmp_path / str(len(states))))

        return run

    save(old, tmp_path / "m")
    states = []
    with monkeypatch.context() as patch:
        for name in "replace", "unlink":
            patch.setattr(os, name, then_copy(getattr(os, name)))
        save(new, tmp_path / "m")
    found = [which(state) for state in states]
    assert found == sorted(found) and set(found) == {0, 1}
    for state in states:
        save(last, state)
        assert which(state) == 2 and len(os.listdir(state)) == len(os.listdir(tmp_path / "m"))


@pytest.mark.parametrize("name", ["config.json", "metadata.json", "model.weights.h5"])
def test_no_link_leads_out_of_a_folder(name, tmp_path):
    make().save(folder := tmp_path / "m", zipped=False)
    (tmp_path / "link").symlink_to(folder)
    k.models.load_model(tmp_path / "link")
    (folder / name).rename(tmp_path / name)
    (folder / name).symlink_to(tmp_path / name)
    for load in k.models.load_model, make().load_weights:
        with pytest.raises(FileError, match="link that leads out"):
            load(folder)


@pytest.mark.parametrize("link", ["assets", "assets/layers", "assets/layers/text_vectorization"])
def test_no_link_to_assets_either(link, tmp_path):
    source = os.path.join(os.path.dirname(__file__), "from_tensorflow", "words.keras")
    shutil.unpack_archive(source, folder := tmp_path / "m", "zip")
    k.models.load_model(folder)
    (folder / link).rename(tmp_path / "outside")
    (folder / link).symlink_to(tmp_path / "outside")
    with pytest.raises(FileError, match="link that leads out"):
        k.models.load_model(folder)


def test_urls(url):
    model = make()
    for root, name in itertools.product((url, "flat://bucket"), ("m.keras", "m.h5", "m")):
        target, fresh = f"{root}/{name}", make()
        model.save(target, zipped=name != "m")
        fresh.load_weights(target)
        for twin in fresh, k.models.load_model(target):
            np.testing.assert_array_equal(twin.predict_on_batch(X), model.predict_on_batch(X))
        with pytest.raises(FileExistsError):
            model.save(target, overwrite=False, zipped=name != "m")


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_vocabularies_and_arrays_pass_the_limits_of_a_config(name, tmp_path, monkeypatch):
    monkeypatch.setattr(config_text, "MOST_BYTES", 10_000)
    monkeypatch.setattr(config_text, "MOST_CONTAINERS", 500)
    monkeypatch.setattr(registry, "_MOST_LISTED", 100)
    words = [f'[{{"слово\\{i}' for i in range(2000)]
    table = np.random.default_rng(0).normal(size=(2001, 4)).astype("float32")
    embedding = layers.Embedding(2001, 4, embeddings_initializer=k.initializers.Constant(table))
    lookup = layers.StringLookup(vocabulary=words)
    k.Sequential([k.Input((), dtype="string"), lookup, embedding]).save(tmp_path / name)
    twin = k.models.load_model(tmp_path / name)
    for one in twin, k.models.clone_model(twin):
        np.testing.assert_array_equal(one.predict_on_batch(np.array(words[-1:])), table[-1:])


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_the_deepest_model_that_saves_loads(name, tmp_path):
    models = [make()]
    for _ in range(43):
        models.append(k.Sequential([k.Input((3,)), models[-1]]))
    with pytest.raises(FileError, match="128 levels of nesting"):
        models[-1].save(tmp_path / name)
    for model in reversed(models):
        try:
            model.save(tmp_path / name)
        except FileError:
            continue
        twin = k.models.load_model(tmp_path / name)
        np.testing.assert_array_equal(twin.predict_on_batch(X), model.predict_on_batch(X))
        break
    assert models.index(model) > 35


def test_an_argument_nested_past_the_stack_is_refused(tmp_path):
    class Holder(layers.Identity):
        def __init__(self, value, **kwargs):
            super().__init__(**kwargs)
            self.value = k.tracking.no_dependency(value)

    value = []
    model = k.Sequential([k.Input((3,)), Holder(value)])
    for _ in range(2000):
        value.append(value := [])
    with pytest.raises(FileError, match="levels of nesting"):
        model.save(tmp_path / "m.keras")


@pytest.mark.parametrize("name", ["m.weights.h5", "w.h5", "m.keras", "m.h5"])
def test_column_names_travel_with_the_weights(name, tmp_path):
    frame = pd.DataFrame(np.arange(6.0).reshape(2, 3), columns=list("abc"))
    model, other = make(), make()
    for one, x in (model, frame), (other, frame[list("cba")]):
        one.compile("sgd", "mse")
        one.fit(x, X[:, :2], verbose=0)
    (model.save_weights if "w" in name else model.save)(tmp_path / name)
    unbuilt, shifted = (
        k.Sequential([layers.Dense(2)]),
        k.Sequential([layers.Dropout(0.1), make().layers[0]]),
    )
    for fresh in make(), other, unbuilt, shifted:
        fresh.load_weights(tmp_path / name)
        got = fresh.predict(frame[list("bca")], verbose=0)
        np.testing.assert_array_equal(got, model.predict(frame, verbose=0))
