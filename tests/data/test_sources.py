"""Every kind of source trains, evaluates and predicts as the arrays behind it do."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from torch.utils import data as torch_data

import kerasish
from kerasish import Input, Model, Sequential, layers
from kerasish.data import classes, stored
from tests.support import ROOT, assert_close, assert_identical, floats, run_python

sparse = pytest.importorskip("scipy.sparse")
OPTIONS = {"epochs": 2, "batch_size": 4, "class_weight": {0: 2.0}, "verbose": 0}


@pytest.fixture
def data(rng):
    x = floats(rng, 14, 3) * (rng.random((14, 3)) < 0.6)
    return x, np.arange(14) % 3, rng.random(14).astype("float32")


def classifier(loss="sparse_categorical_crossentropy"):
    kerasish.utils.set_random_seed(0)
    model = Sequential([Input((3,)), layers.Dense(3, "softmax")])
    model.compile("adam", loss, weighted_metrics=["acc"])
    return model


def outcome(*arguments, loss="sparse_categorical_crossentropy", **options):
    model = classifier(loss)
    history = model.fit(*arguments, **OPTIONS | options).history
    return [model.get_weights(), history]


@pytest.fixture
def store(tmp_path):
    """Puts an array on disk, or makes it sparse."""
    with h5py.File(tmp_path / "data.h5", "w") as file:

        def store(kind, array):
            name = str(len(file) + len(list(tmp_path.iterdir())))
            if kind == "hdf5":
                return file.create_dataset(name, data=array)
            if kind == "view":
                return file.create_dataset(name, data=array).astype("float64")
            if kind == "memmap":
                np.save(tmp_path / name, array)
                return np.load(tmp_path / f"{name}.npy", "r")
            return getattr(sparse, kind)(array) if array.ndim == 2 else array

        yield store


@pytest.mark.parametrize("shuffle", [True, False, "batch"])
@pytest.mark.parametrize("kind", ["hdf5", "memmap", "csr_matrix", "coo_array", "dok_matrix"])
def test_stored_arrays(data, store, kind, shuffle):
    x, y, weights = data[0], np.eye(3)[data[1]], data[2]
    options = dict(shuffle=shuffle, validation_split=0.25, loss="categorical_crossentropy")
    stored_x, stored_y, stored_weights = (store(kind, array) for array in (x, y, weights))
    expected = outcome(x, y, sample_weight=weights, **options)
    assert_close(outcome(stored_x, stored_y, sample_weight=stored_weights, **options), expected)
    assert_close(outcome(x, y, sample_weight=stored_weights, **options), expected)
    model = classifier("categorical_crossentropy")
    assert_identical(model.predict(stored_x, 4, verbose=0), model.predict(x, 4, verbose=0))
    assert_close(model.evaluate(stored_x, stored_y, verbose=0), model.evaluate(x, y, verbose=0))


@pytest.mark.parametrize("kind", ["hdf5", "view", "csr_matrix"])
def test_only_a_batch_is_read_at_a_time(data, store, monkeypatch, kind):
    x, sizes = store(kind, data[0]), []
    read = type(x).__getitem__

    def noting(self, *arguments, **options):
        sizes.append((rows := read(self, *arguments, **options)).shape[0])
        return rows

    monkeypatch.setattr(type(x), "__getitem__", noting)
    monkeypatch.setattr(type(x), "__array__", None, raising=False)
    outcome(x, data[1], validation_split=0.4)
    classifier().predict(x, 4, verbose=0)
    assert max(sizes) == 4 and sum(sizes) >= 3 * 14


def test_stored_rows_are_those_of_the_array(rng, store, monkeypatch):
    monkeypatch.setattr(stored, "_MOST_MAPPED", 0)
    array = rng.integers(0, 99, (40, 2))
    for kind in "hdf5", "memmap", "csc_array":
        whole = stored.Stored(store(kind, array))
        for _ in range(20):
            start, stop = sorted(rng.choice(41, 2, replace=False))
            part = whole.part(slice(start, stop))
            for rows in rng.integers(0, stop - start, rng.integers(1, 9)), slice(0, 100):
                assert_identical(part[rows], array[start:stop][rows])


@pytest.mark.parametrize("mode", ["r+", "c"])
def test_a_map_keeps_its_changes_when_its_pages_are_handed_back(store, monkeypatch, mode):
    monkeypatch.setattr(stored, "_MOST_MAPPED", 0)
    x = np.load(store("memmap", np.zeros((64, 3), "float32")).filename, mode)
    x += 1
    assert Sequential([layers.Identity()]).predict(x[1:], 8, verbose=0).all()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_map_that_was_read_is_not_resident(rng, store):
    x = store("memmap", np.ones((10_000, 1000), "float32"))[::-1]
    rows = stored.Stored(x)
    for part in *np.split(rng.permutation(10_000)[:500], 5), slice(0, 5000):
        assert rows[part].all()
    entry = Path("/proc/self/smaps").read_text().split(str(x.filename))[1]
    assert int(entry.split("Rss:")[1].split()[0]) < 4000  # In kB, of 40,000.


@pytest.mark.parametrize("dtype", ["float64", "float32", "bool"])
def test_the_classes_of_class_weight_may_be_of_the_targets_dtype(dtype):
    y = np.array([0, 1, 1], dtype)
    weights = dict(zip(np.unique(y), (2, 3), strict=True))
    assert classes.weights_by_class(y, weights, None).tolist() == [2, 3, 3]
    with pytest.raises(ValueError, match="from class index to weight"):
        classes.weights_by_class(y, {0.5: 2}, None)


def test_an_error_in_a_step_ends_a_pipeline_s_threads(data):
    before = set(threading.enumerate())
    source = slices(data[0] * np.nan, data[1]).map(lambda *row: row, num_parallel_calls=2)
    with pytest.raises(Exception, match="NaN") as kept:
        outcome(source.batch(2).repeat().prefetch(2), steps_per_epoch=3)
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive(), kept


def test_shuffling_by_batch_keeps_each_batch_together():
    seen = []

    class Noting(Model):
        def train_step(self, data):
            seen.append(data.tolist())
            return {}

    model = Noting()
    model.compile()
    model.fit(np.arange(42), batch_size=4, shuffle="batch", epochs=2, verbose=0)
    in_order = [list(range(start, min(start + 4, 42))) for start in range(0, 42, 4)]
    assert sorted(seen[:11]) == sorted(seen[11:]) == in_order != seen[:11] != seen[11:]


def test_a_class_that_a_split_of_stored_targets_hides_is_warned_of(data, store):
    with pytest.warns(UserWarning, match="never sees: 2"):
        outcome(data[0], store("hdf5", np.sort(data[1])), validation_split=0.3)


def test_strings_on_disk(store):
    words = store("hdf5", np.array(["b", "é", "a"], h5py.string_dtype()))
    lookup = Sequential([layers.StringLookup(vocabulary=["a", "b", "é"])])
    assert lookup.predict(words, 2, verbose=0).tolist() == [2, 3, 1]
    with pytest.raises(ValueError, match="as x, expected numbers"):
        classifier().predict(words)


def test_an_hdf5_file_or_a_closed_dataset_is_explained(data, store):
    x = store("hdf5", data[0])
    with pytest.raises(TypeError, match="Got File as x, expected an array"):
        classifier().predict(x.file)
    x.file.close()
    with pytest.raises(ValueError, match="HDF5 dataset as x.*closed"):
        classifier().predict(x)


class Samples(torch_data.Dataset):
    def __init__(self, x, y, weights):
        self.rows = [(a, int(b), float(c)) for a, b, c in zip(x, y, weights, strict=True)]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


class Stream(torch_data.IterableDataset):
    def __init__(self, *arrays):
        self.arrays = arrays

    def __iter__(self):
        return zip(*self.arrays, strict=True)


class ByNumber:
    def __init__(self, *arrays):
        self.batches = in_batches(*arrays)

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        return self.batches[index]


class Counted(kerasish.utils.PyDataset):
    def __init__(self, *arrays):
        super().__init__(workers=2)
        self.batches, self.num_batches = in_batches(*arrays), 4

    def __getitem__(self, index):
        return self.batches[index % 4]


def in_batches(*arrays):
    return [tuple(array[start : start + 4] for array in arrays) for start in range(0, 14, 4)]


def tensors(*arrays):
    return torch_data.TensorDataset(*map(torch.as_tensor, arrays))


def slices(*arrays):
    return kerasish.data.Dataset.from_tensor_slices(arrays)


SOURCES = {
    "list": in_batches,
    "list of lists": lambda *arrays: list(torch_data.DataLoader(tensors(*arrays), 4)),
    "sparse batches": lambda x, *rest: in_batches(sparse.csr_matrix(x), *rest),
    "indexed": ByNumber,
    "num_batches": Counted,
    "samples": Samples,
    "tensors": tensors,
    "stream": Stream,
    "loader": lambda *arrays: torch_data.DataLoader(Samples(*arrays), 4),
    "stream loader": lambda *arrays: torch_data.DataLoader(Stream(*arrays), 4),
    "pipeline": lambda *arrays: slices(*arrays).batch(4),
    "mapped pipeline": lambda *arrays: slices(*arrays).map(lambda *row: row).batch(4),
}


@pytest.mark.parametrize("name", SOURCES)
def test_sources_with_weights_and_validation(data, name):
    (x, y, weights), source, model = data, SOURCES[name](*data), classifier()
    assert_close(
        outcome(source, validation_data=source, shuffle=False),
        outcome(x, y, sample_weight=weights, validation_data=data, shuffle=False),
    )
    assert_close(model.predict(source, verbose=0), model.predict(x, verbose=0))
    assert_close(
        model.evaluate(source, verbose=0), model.evaluate(x, y, sample_weight=weights, verbose=0)
    )


def test_a_torch_dataset_is_shuffled_and_split_as_arrays_are(data):
    assert_close(
        outcome(Samples(*data), validation_split=0.3),
        outcome(*data[:2], sample_weight=data[2], validation_split=0.3),
    )


def test_samples_may_hold_dicts_strings_and_lists():
    class Records(torch_data.Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return {"word": "abc"[index], "pair": [index, 0.5]}

    word, pair = Input((), dtype="string", name="word"), Input((2,), name="pair")
    model = Model([word, pair], [layers.StringLookup(vocabulary=["c", "b", "a"])(word), pair * 2])
    found = [output.tolist() for output in model.predict(Records(), 2, verbose=0)]
    assert found == [[3, 2, 1], [[0, 1], [2, 1], [4, 1]]]
    lookup = Sequential([layers.StringLookup(vocabulary=["c", "b", "a"])])
    assert lookup.predict(torch_data.DataLoader("abc", 2), verbose=0).tolist() == [3, 2, 1]


def test_a_loader_s_order_follows_the_library_s_seed_alone(data):
    def train(torch_seed):
        model = classifier()
        torch.manual_seed(torch_seed)
        before = torch.get_rng_state()
        model.fit(torch_data.DataLoader(Samples(*data), 4, shuffle=True), epochs=2, verbose=0)
        assert torch.equal(before, torch.get_rng_state())
        assert model.history.params["steps"] == 4
        return model.get_weights()

    assert_identical(train(1), train(2))


def test_keras_s_own_dataset_hears_of_the_end_of_a_pass(keras, data):
    class Theirs(ByNumber, keras.utils.PyDataset):
        passes = 0

        def __init__(self, *arrays):
            keras.utils.PyDataset.__init__(self)
            super().__init__(*arrays)

        def on_epoch_end(self):
            self.passes += 1

    source = Theirs(*data)
    assert_close(outcome(source, shuffle=False), outcome(in_batches(*data)))
    assert source.passes == 2


def test_an_endless_source_needs_steps(data):
    endless = Counted(*data)
    endless.num_batches = None
    for source in endless, slices(*data).batch(4).repeat():
        assert_close(outcome(source, steps_per_epoch=4), outcome(in_batches(*data)))
        with pytest.raises(ValueError, match="never ends. Pass steps_per_epoch"):
            outcome(source)
        with pytest.raises(ValueError, match="never ends. Pass validation_steps"):
            outcome(*data[:2], validation_data=source)
        with pytest.raises(ValueError, match="never ends. Pass steps"):
            classifier().predict(source)


def test_steps_may_be_a_cardinality(data):
    batches = slices(*data).batch(4)
    assert_close(outcome(batches.repeat(), steps_per_epoch=batches.cardinality()), outcome(batches))


def test_mistakes_with_sources_are_explained(data):
    x, y, _ = data
    with pytest.raises(ValueError, match="gives single samples, expected batches. Stack"):
        outcome(zip(x, y, strict=True))
    for source in slices(x, y), slices(x):
        with pytest.raises(ValueError, match=r"gives single samples.*Call \.batch\(32\)"):
            classifier().predict(source)
    with pytest.raises(ValueError, match=r"unequal length.*\n.*Dataset. If it is one sample, call"):
        kerasish.Sequential([kerasish.layers.Dense(1)]).predict(slices(x, y[:, None]))
    with pytest.raises(ValueError, match=r"shapes \[\(2,\), \(3,\)\].*collate_fn"):
        outcome(Stream([x[0], x[1, :2]], y[:2]))
    with pytest.raises(TypeError, match="Got function as x.*call it"):
        outcome(in_batches)
    with pytest.raises(ValueError, match="empty Samples"):
        outcome(Samples([], [], []))
    with pytest.raises(ValueError, match="Leave sample_weight out"):
        outcome(Samples(*data), sample_weight=y)
    sampler = torch_data.DistributedSampler(Samples(*data), num_replicas=2, rank=0)
    with pytest.raises(ValueError, match="Leave the sampler out"):
        outcome(torch_data.DataLoader(Samples(*data), 4, sampler=sampler))


def test_a_nest_of_inputs_is_not_taken_for_a_list_of_batches():
    inputs = [(Input((1,)), Input((1,))), (Input((1,)), Input((1,)))]
    model = Model(inputs, layers.concatenate([*inputs[0], *inputs[1]]))
    a, b, c, d = np.arange(4.0).reshape(4, 1, 1)
    assert model.predict([(a, b), (c, d)], verbose=0).tolist() == [[0, 1, 2, 3]]
    rows = [(a[0], b[0]), (c[0], d[0])]
    model = Sequential([Input((None, 1)), layers.GlobalMaxPooling1D()])
    assert model.predict(rows, verbose=0).tolist() == [[1], [3]]


def test_no_package_is_imported_to_recognise_its_types():
    code = """
import sys, kerasish
model = kerasish.Sequential([kerasish.layers.Dense(1)])
model.predict([[1.0]], verbose=0), model.predict(iter([([[1.0]],)]), verbose=0)
assert not {"pandas", "scipy", "h5py", "torch"} & set(sys.modules)
"""
    run_python(code, KERASISH_BACKEND="numpy")


WITH_TENSORFLOW = """
import sys
import numpy as np, pytest, kerasish
sys.path.append(sys.argv[1])
import tensorflow as tf

x, y = np.random.default_rng(0).normal(size=(2, 10, 3)).astype("float32")
weights = np.arange(10.0)
model = kerasish.Sequential([kerasish.Input((3,)), kerasish.layers.Dense(3)])
model.compile("sgd", "mse")
rows = tf.data.Dataset.from_tensor_slices((x, y, weights))
np.testing.assert_allclose(model.predict(rows.batch(4)), model.predict(x, 4))
np.testing.assert_allclose(model.predict(tf.constant(x), 4), model.predict(x, 4))
expected = model.evaluate(x, y, 4, sample_weight=weights)
assert model.evaluate(rows.batch(4).repeat(), steps=3) == expected
assert model.evaluate(rows.filter(lambda *row: True).batch(4)) == expected
model.compile("sgd", kerasish.losses.SparseCategoricalCrossentropy(from_logits=True))
y = y.argmax(1)
start, options = model.get_weights(), dict(epochs=2, class_weight={0: 3}, verbose=0)
options |= dict(shuffle=False, batch_size=4)
ours = model.fit(x, y, sample_weight=weights, validation_data=(x, y), **options).history
trained = model.get_weights()
pairs = tf.data.Dataset.from_tensor_slices((x, y)).batch(4)
labelled = tf.data.Dataset.from_tensor_slices((x, y, weights)).batch(4).prefetch(1)
for source, steps in (labelled, None), (labelled.repeat(), labelled.cardinality()):
    model.set_weights(start)
    theirs = model.fit(source, validation_data=pairs, steps_per_epoch=steps, **options).history
    assert theirs == ours
    np.testing.assert_equal(model.get_weights(), trained)
lookup = kerasish.Sequential([kerasish.layers.StringLookup(vocabulary=["a", "é"])])
words = tf.data.Dataset.from_tensor_slices(["é", "a", "z"]).batch(2)
assert lookup.predict(words).tolist() == [2, 1, 0]
assert lookup.predict(tf.constant(["é", "z"])).tolist() == [2, 0]
for texts in words, words.unbatch():
    vectorize = kerasish.layers.TextVectorization()
    vectorize.adapt(texts)
    assert set(vectorize.get_vocabulary()[2:]) == {"é", "a", "z"}
for source, message in (rows, "Call .batch"), (rows.batch(4).repeat(), "never ends"):
    with pytest.raises(ValueError, match=message):
        model.predict(source)
with pytest.raises(ValueError, match="new order in each pass"):
    model.predict(rows.shuffle(9).batch(4).prefetch(1))
for fixed in rows.shuffle(9).cache(), rows.shuffle(9, reshuffle_each_iteration=False):
    assert len(model.predict(fixed.batch(4))) == 10
"""


def test_tensorflow_s_own_datasets():
    """Its packages join ours in a process of their own."""
    venv = Path(os.environ.get("KERASISH_TF_VENV", ROOT / ".venv-tf"))
    packages = venv / "lib/python{}.{}/site-packages".format(*sys.version_info)
    if not packages.exists():
        pytest.skip("needs TensorFlow: run `make tensorflow`, or set KERASISH_TF_VENV")
    environment = os.environ | {"KERAS_BACKEND": "tensorflow"}
    command = [sys.executable, "-c", WITH_TENSORFLOW, packages]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
