"""Small files in the published formats, served on this machine, and read by us and by Keras."""

import functools
import gzip
import hashlib
import importlib
import io
import json
import os
import pickle
import struct
import tarfile

import numpy as np
import pytest

import kerasish
from kerasish import datasets
from kerasish.datasets import pickles, sources
from tests.utils.loopback import serving

PUBLISHED_ADDRESS, PUBLISHED_CHECKSUMS = sources.ADDRESS, dict(sources.CHECKSUMS)
CIFAR10 = "cifar-10-python.tar.gz"


def npz(**arrays):
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return gzip.compress(header + array.tobytes())


def python2_pickle(data, **labels):
    """A CIFAR batch as Python 2 wrote it, in which strings and bytes were one type."""

    def string(value):
        return b"T" + struct.pack("<I", len(value)) + value

    def plain(value):
        return pickle.dumps(value, 1)[:-1]

    dtype = b"cnumpy\ndtype\n(U\x02u1K\x00K\x01tR(K\x03U\x01|NNN" + plain(-1) * 2 + b"K\x00tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(K\x00tU\x01btR"
    array += b"(K\x01" + plain(data.shape) + dtype + b"\x89" + string(data.tobytes()) + b"tb"
    items = [string(name.encode()) + plain(values) for name, values in labels.items()]
    return b"\x80\x02}(" + string(b"data") + array + b"".join(items) + b"u."


def tar(folder, files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in reversed(files.items()):
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@functools.cache
def small_files():
    rng = np.random.default_rng(0)

    def pixels(*shape):
        return rng.integers(256, size=shape, dtype="uint8")

    def texts(count):
        lengths = rng.integers(1, 12, count)
        return np.fromiter((rng.integers(1, 40, n).tolist() for n in lengths), object)

    def batch(count, *keys):
        labels = {key: rng.integers(10, size=count).tolist() for key in keys}
        return python2_pickle(pixels(count, 3072), **labels)

    cifar10 = {f"data_batch_{i}": batch(1, "labels") for i in range(1, 6)}
    cifar100 = {name: batch(3, "fine_labels", "coarse_labels") for name in ("train", "test")}
    words = json.dumps({"the": 1, "café": 2}).encode()
    return {
        "mnist.npz": npz(
            x_train=pixels(5, 28, 28), y_train=pixels(5), x_test=pixels(2, 28, 28), y_test=pixels(2)
        ),
        "train-images-idx3-ubyte.gz": idx(pixels(5, 28, 28)),
        "train-labels-idx1-ubyte.gz": idx(pixels(5)),
        "t10k-images-idx3-ubyte.gz": idx(pixels(2, 28, 28)),
        "t10k-labels-idx1-ubyte.gz": idx(pixels(2)),
        CIFAR10: tar("cifar-10-batches-py", cifar10 | {"test_batch": batch(2, "labels")}),
        "cifar-100-python.tar.gz": tar("cifar-100-python", cifar100),
        "imdb.npz": npz(
            x_train=texts(30), y_train=np.arange(30), x_test=texts(20), y_test=np.arange(20)
        ),
        "reuters.npz": npz(x=texts(50), y=np.arange(50)),
        "imdb_word_index.json": words,
        "reuters_word_index.json": words,
        "boston_housing.npz": npz(x=rng.random((21, 13)), y=rng.random(21)),
        "california_housing.npz": npz(x=rng.random((700, 8), "float32"), y=rng.random(700)),
    }


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    with serving(monkeypatch, tmp_path) as server:
        server.files |= small_files()
        checksums = {name: hashlib.sha256(data).hexdigest() for name, data in server.files.items()}
        monkeypatch.setattr(sources, "ADDRESS", server.address)
        monkeypatch.setattr(sources, "CHECKSUMS", checksums)
        yield server


@pytest.fixture
def keras_loader(keras, server, monkeypatch, tmp_path):
    """Keras's module of a name, sent to our server after its address and checksum are compared."""

    def get_file(fname, origin, file_hash, **options):
        name = origin.removeprefix(PUBLISHED_ADDRESS)
        assert PUBLISHED_CHECKSUMS[name] == file_hash
        options |= {"cache_dir": str(tmp_path), "file_hash": sources.CHECKSUMS[name]}
        return keras.utils.get_file(fname, server.address + name, **options)

    def loader(name):
        module = importlib.import_module(f"keras.src.datasets.{name}")
        monkeypatch.setattr(module, "get_file", get_file)
        return module

    return loader


def contents(splits):
    return [(array.dtype, array.shape, array.tolist()) for pair in splits for array in pair]


TEXT_OPTIONS = [
    {},
    {"num_words": 20, "skip_top": 6, "seed": 1},
    {"maxlen": 8, "oov_char": None, "num_words": 30},
    {"start_char": None, "index_from": 0, "maxlen": 8},
]


@pytest.mark.parametrize(
    "name, options",
    [
        ("mnist", {}),
        ("mnist", {"path": "digits.npz"}),
        ("fashion_mnist", {}),
        ("cifar100", {}),
        ("cifar100", {"label_mode": "coarse"}),
        ("boston_housing", {"test_split": 0.3, "seed": 4}),
        ("california_housing", {}),
        ("california_housing", {"version": "small", "test_split": 0}),
        ("reuters", {"test_split": 0.5}),
        *((name, options) for name in ("imdb", "reuters") for options in TEXT_OPTIONS),
    ],
)
def test_equals_keras_and_reuses_its_download(keras_loader, server, name, options):
    theirs = keras_loader(name).load_data(**options)
    server.requests.clear()
    ours = getattr(datasets, name).load_data(**options)
    assert contents(ours) == contents(theirs)
    assert all(array.flags.writeable for pair in ours for array in pair)
    assert not server.requests


def test_cifar10_equals_keras_which_reuses_our_download(keras_loader, server):
    ours = datasets.cifar10.load_data()
    (x, y), test = keras_loader("cifar10").load_data()
    # Keras repeats the one image of each of our batches 10,000 times.
    assert contents(ours) == contents([(x[::10_000], y[::10_000]), test])
    assert server.requests == [CIFAR10]


@pytest.mark.parametrize("name", ["imdb", "reuters"])
def test_word_indices_equal_keras(keras_loader, name):
    assert getattr(datasets, name).get_word_index() == keras_loader(name).get_word_index()


def test_label_names_equal_keras(keras):
    assert datasets.reuters.get_label_names() == keras.datasets.reuters.get_label_names()


@pytest.mark.parametrize(
    "place", ["cifar-10-batches-py.tar.gz", CIFAR10, ".", "cifar-10-batches-py-target"]
)
def test_cifar_is_found_in_other_layouts(server, tmp_path, place):
    cache = tmp_path / "datasets"
    expected = contents(datasets.cifar10.load_data())
    (archive,) = cache.iterdir()
    if place.endswith(".gz"):
        archive.rename(cache / place)
    else:
        with tarfile.open(archive) as file:
            file.extractall(cache / place, filter="data")
        archive.unlink()
    assert contents(datasets.cifar10.load_data()) == expected
    assert server.requests == [CIFAR10]


def test_cifar_follows_the_data_format():
    (last, _), _ = datasets.cifar100.load_data()
    kerasish.backend.set_image_data_format("channels_first")
    try:
        (first, _), _ = datasets.cifar100.load_data()
    finally:
        kerasish.backend.set_image_data_format("channels_last")
    np.testing.assert_array_equal(first.transpose(0, 2, 3, 1), last)


def test_without_the_file_the_error_says_where_to_put_it(server, tmp_path):
    content = server.files.pop("mnist.npz")
    path = tmp_path / "datasets" / "mnist.npz"
    with pytest.raises(ConnectionError, match=f"{server.address}mnist.npz.*save it as {path}$"):
        datasets.mnist.load_data()
    path.write_bytes(content)
    assert datasets.mnist.load_data()[0][0].shape == (5, 28, 28)
    moved = path.rename(tmp_path / "elsewhere.npz")
    assert datasets.mnist.load_data(moved)[1][0].shape == (2, 28, 28)


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (path := tmp_path / "texts.npz").write_bytes(npz(x=np.array([MakesFolder()])))
    with pytest.raises(ValueError, match="texts.npz.*mkdir, which is not data"):
        pickles.load_npz(path, "x")
    assert not (tmp_path / "made").exists()


def test_bad_arguments_are_refused(server):
    with pytest.raises(ValueError, match="test_split=20"):
        datasets.reuters.load_data(test_split=20)
    with pytest.raises(ValueError, match="Did you mean 'num_words'"):
        datasets.imdb.load_data(numwords=5)
    assert not server.requests
    with pytest.raises(ValueError, match="no text is shorter than maxlen=1"):
        datasets.imdb.load_data(maxlen=1)
