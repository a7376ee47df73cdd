import io

import numpy as np
import pytest

import kerasish as k
from kerasish import layers
from kerasish.base.errors import FileError
from tests.support import assert_identical, floats

safetensors = pytest.importorskip("safetensors.torch")


def make(*words):
    lookup = layers.TextVectorization(5, output_sequence_length=2)
    if words:
        lookup.adapt(words)
    parts = lookup, layers.Embedding(5, 3), layers.BatchNormalization(), layers.Dense(2)
    return k.Sequential([k.Input((), dtype="string"), *parts])


def test_weights_and_vocabularies_come_back(tmp_path):
    model, path = make("a b", "b é"), tmp_path / "w.safetensors"
    model.save_weights(path)
    for source in path, io.BytesIO(path.read_bytes()):
        (other := make("x")).load_weights(source)
        assert_identical(other.get_weights(), model.get_weights())
        assert other.layers[0].get_vocabulary() == model.layers[0].get_vocabulary()
    (kernel,) = (x for name, x in safetensors.load_file(path).items() if name.endswith("kernel"))
    np.testing.assert_array_equal(kernel, model.layers[-1].kernel)
    with pytest.raises(FileError, match="safetensors file.*load_weights"):
        k.models.load_model(path)


def test_another_program_s_file_is_matched_by_name(rng, tmp_path):
    import torch

    kernel, path = torch.tensor(floats(rng, 3, 2)).bfloat16(), tmp_path / "w.safetensors"
    safetensors.save_file({"layers.0.kernel": kernel, "layers.0.bias": torch.ones(2)}, path)
    (model := k.Sequential([layers.Dense(2)])).load_weights(path)
    model(np.ones((1, 3)))
    assert_identical(model.get_weights(), [kernel.float().numpy(), np.ones(2, "float32")])


def test_a_bad_file_changes_no_weight(tmp_path):
    model, path = make("a b"), tmp_path / "w.safetensors"
    before = model.get_weights()
    make("a b").save_weights(path)
    sound = path.read_bytes()
    for content in sound[:-1], sound[:40], sound[:-1] + bytes([sound[-1] ^ 1]):
        path.write_bytes(content)
        with pytest.raises(FileError, match="truncated or damaged"):
            model.load_weights(path)
    k.Sequential([k.Input((2,)), layers.Embedding(5, 3)]).save_weights(path)
    with pytest.raises(FileError, match="does not fit"):
        model.load_weights(path)
    assert_identical(model.get_weights(), before)
