"""What goes into a Dataset, what comes out, and what it refuses."""

import collections
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from PIL import Image

import kerasish
from kerasish import data, layers, ops, utils
from kerasish.data import AUTOTUNE, Dataset
from kerasish.graph.spec import TensorSpec
from tests.support import assert_close, assert_identical

slices = Dataset.from_tensor_slices


def first(ds):
    return ds.as_numpy_iterator().next()


def test_elements_behave_as_scripts_expect():
    ds = slices((["é", "b"], [1, 0]))
    text, label = iter(ds).get_next()
    assert (text, text.numpy(), text.upper(), text.shape) == ("é", "é".encode(), "É", ())
    assert label.numpy() == 1 and "ab"[label] == {1: "b"}[label] == "b" and f"{label:02}" == "01"
    texts, labels = next(iter(ds.batch(2)))
    assert texts.numpy()[1] == texts[1].numpy() == b"b" and list(texts) == ["é", "b"]
    assert [one.numpy() for one in labels] == [1, 0] and type(labels.numpy()) is np.ndarray
    count = data.experimental.cardinality(ds)
    assert count.numpy() == 2 and len(ds.take(count // 2)) == 1
    assert data.experimental.AUTOTUNE == AUTOTUNE
    assert ds.repeat().cardinality() == data.INFINITE_CARDINALITY
    assert ds.take(0) and repr(ds.batch(1)) == "<Dataset of 2 batches>"
    assert len(ds.apply(lambda d: d.repeat(2))) == 4


def test_nothing_that_users_change_reaches_another_pass():
    x, buffer = np.ones((3, 2)), np.zeros(2)

    def double(row):
        row[:] *= 2
        return row

    def refill():
        for i in range(3):
            buffer[:] = i
            yield buffer

    ds = slices(x).map(lambda row: row).cache()
    x[:] = 9
    for batch in *ds, *ds.as_numpy_iterator():
        batch[:] = 7
    assert [first(ds.map(double).batch(3)).sum() for _ in range(2)] == [12, 12]
    assert first(Dataset.from_generator(refill).batch(3))[:, 0].tolist() == [0, 1, 2]


def test_slices_of_other_libraries(tmp_path):
    x = np.arange(12.0).reshape(6, 2)
    np.save(tmp_path / "x.npy", x)
    frame = pd.DataFrame({"a": x[:, 0], "b": pd.array(x[:, 1], "Int64")})
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"], file["words"] = x, np.array(list("abcdef"), "S")
        sources = [
            file["x"],
            np.load(tmp_path / "x.npy", mmap_mode="r"),
            scipy.sparse.csr_matrix(x),
            torch.tensor(x, requires_grad=True),
            list(torch.tensor(x)),
            kerasish.Variable(x),
            frame,
            x.astype(object),
            np.asfortranarray(x),
            list(x),
        ]
        for source in sources:
            ds = slices((source, np.arange(6))).repeat(2).shuffle(12)
            for found, rows in *ds.batch(5).prefetch(1), *ds:
                np.testing.assert_array_equal(found, x[rows])
        assert first(slices(file["words"]).batch(2)).tolist() == [b"a", b"b"]
    row = first(slices(dict(frame.assign(c=list("uvwxyz")))).skip(1))
    assert row == {"a": 2, "b": 3, "c": b"v"}
    assert first(slices([Path("a"), Path("b")])) == b"a"


def test_structures_and_objects_pass_through_map(tmp_path):
    Pair = collections.namedtuple("Pair", "x y")
    ds = slices(Pair([1, 2], None)).map(lambda pair: Pair(pair.x + 1, pair.y)).batch(2).unbatch()
    assert list(ds.as_numpy_iterator()) == [Pair(2, None), Pair(3, None)]
    for level in 1, 2:
        Image.new("L", (4, 4), level).save(tmp_path / f"{level}.png")
    files = Dataset.list_files(tmp_path / "*.png", shuffle=False)
    images = files.map(utils.load_img, AUTOTUNE).map(lambda image: image.resize((3, 2)))
    assert first(images.batch(2)).shape == (2, 2, 3, 3)
    words = slices(["a b", "c"]).map(str.split).padded_batch(2)
    assert first(words).tolist() == [[b"a", b"b"], [b"c", b""]]
    ids = slices(["", "ab"]).map(lambda text: [ord(c) for c in text]).padded_batch(2)
    assert_identical(first(ids), np.array([[0, 0], [97, 98]], "int32"))


def test_list_files_shuffles_by_default(tmp_path):
    for number in range(20):
        (tmp_path / f"{number:02}").touch()
    ds = Dataset.list_files(f"{tmp_path}/*")
    assert list(ds) != list(ds) and sorted(ds) == sorted(map(str, tmp_path.iterdir()))


def test_layers_and_ops_in_map(backend):
    ds = slices((["a b", "b c", "c", "b"], [0, 1, 0, 1]))
    vectorize = layers.TextVectorization(output_sequence_length=2)
    vectorize.adapt(ds.map(lambda text, _: text))
    expected = np.asarray(vectorize(["a b", "b c", "c", "b"]))

    def encode(text, label):
        return vectorize(text), ops.one_hot(label, 2)

    for encoded in ds.map(encode, 2).batch(4), ds.batch(4).map(encode):
        ids, labels = first(encoded)
        assert ids.tolist() == expected.tolist() and labels.argmax(1).tolist() == [0, 1, 0, 1]
    scale = layers.Normalization()
    numbers = slices(np.arange(8.0).reshape(4, 2)).batch(3)
    scale.adapt(numbers)
    assert_close(first(numbers.map(scale).unbatch().batch(4)).std(0), np.ones(2))


@pytest.mark.parametrize("on_rows", [True, False])
def test_fit_gives_the_weights_that_arrays_give(on_rows, rng):
    x, y = rng.normal(size=(50, 3)), rng.normal(size=50)

    def trained(*data, **options):
        utils.set_random_seed(1)
        model = kerasish.Sequential([kerasish.Input((3,)), layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(*data, epochs=2, shuffle=False, verbose=0, **options)
        return model

    ds = slices((x, y)) if on_rows else slices((x, y)).map(lambda *pair: pair, 2)
    model, expected = trained(ds.batch(8).prefetch(2)), trained(x, y, batch_size=8)
    assert_identical(model.get_weights(), expected.get_weights())
    assert_close(model.predict(ds.batch(7), verbose=0), expected.predict(x, verbose=0))
    with pytest.raises(ValueError, match=r"\.batch\(32\)"):
        trained(ds)


def generated(*items, **options):
    return Dataset.from_generator(lambda: iter(items), **options)


def test_a_signature_keeps_the_precision_of_python_floats():
    ds = generated((0.1, [0.1]), output_types=["float64", np.float64])
    assert first(ds)[0] == first(ds)[1][0] == np.float64(0.1)


ten = Dataset.range(10)
REFUSED = {
    "same length": lambda: slices(([1, 2], [1, 2, 3])),
    "first axis": lambda: slices(np.float32(1)),
    "expected an array or a list": lambda: slices("text"),
    "Got generator": lambda: slices(i for i in range(2)),
    "use a tuple": lambda: slices([np.ones((3, 2)), np.ones(3)]),
    "from_generator and padded_batch": lambda: slices(np.array([[1], [1, 2]], object)),
    "numbers or strings of one kind": lambda: slices([1, "a"]),
    "Fill missing": lambda: slices(pd.Series(["a", None])),
    "masked": lambda: slices(np.ma.masked_equal([1, 2], 1)),
    "such as from_tensor_slices": lambda: Dataset([1, 2]),
    "only once": lambda: Dataset.from_generator(iter([1])),
    "either output_signature": lambda: generated(output_shapes=[2]),
    r"shape \(1,\), expected \(2,\)": lambda: generated([1], output_signature=TensorSpec((2,))),
    "1.5, which int32 cannot hold": lambda: generated([1.5], output_types="int32"),
    "300, which uint8 cannot hold": lambda: generated(300, output_types="uint8"),
    "expected float32": lambda: generated("1", output_types="float32"),
    "expected the structure": lambda: generated((1, 2, 3), output_types=("int32", "int32")),
    "no file matches 'nowhere/": lambda: Dataset.list_files("nowhere/*.png"),
    "got ndarray, expected a Dataset": lambda: Dataset.zip(ten, np.ones(3)),
    "flat_map: got Array": lambda: ten.flat_map(lambda i: i),
    "expected a function": lambda: ten.map(3),
    "num_parallel_calls=0": lambda: ten.map(abs, 0),
    "expected True or False": lambda: ten.filter(lambda i: i % 2),
    "returned None": lambda: ten.map(lambda i: None),
    "buffer_size=0": lambda: ten.shuffle(0),
    "buffer_size=-1": lambda: ten.repeat().shuffle(ten.repeat().cardinality()),
    "batch_size=0": lambda: ten.batch(0),
    "count=8.0": lambda: ten.take(0.8 * len(ten)),
    r"\(2,\) at place 1.*padded_batch": lambda: generated([1], [1, 2]).batch(2),
    r"\(1,\) at place 3": lambda: ten.batch(3).batch(4),
    "different structure": lambda: generated({"a": 1}, {"b": 1}).batch(2),
    "numbers mixed with": lambda: generated(1, "a").batch(2),
    "concatenate: got": lambda: ten.concatenate(slices(([1], [2]))),
    "cannot be padded": lambda: generated([1, 2]).padded_batch(1, [1]),
    "padding value 0.5": lambda: generated([1, 2]).padded_batch(1, padding_values=0.5),
    "as padded_shapes": lambda: generated(([1], 2)).padded_batch(1, [None]),
    "arrays with a first axis": lambda: ten.unbatch(),
    "a path on this machine": lambda: ten.cache("memory://a/file"),
    "infinite": lambda: len(ten.repeat()),
    "unknown": lambda: len(ten.filter(bool)),
    "empty": lambda: generated().element_spec,
}


@pytest.mark.parametrize("message", REFUSED)
def test_mistakes_are_named(message):
    with pytest.raises((TypeError, ValueError, OSError, NotImplementedError), match=message):
        list(REFUSED[message]())


def test_a_function_may_keep_count_and_use_what_is_defined_later():
    count = 0

    def counted(x):
        nonlocal count
        count += 1
        return x + later

    ds, later = Dataset.range(2).map(counted), 5
    assert (list(ds), list(ds), count) == ([5, 6], [5, 6], 4)
