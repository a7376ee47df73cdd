"""`weights="imagenet"`, with files of random weights where the published ones would be."""

import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from kerasish import applications
from kerasish.applications import published
from kerasish.base.errors import FileError
from tests.applications.references import keras_model, pixels
from tests.support import assert_close

KERAS_1_NAMES = {
    "kernel": "W",
    "bias": "b",
    "moving_mean": "running_mean",
    "moving_variance": "running_std",
}
ADDRESS = published.ADDRESS


BUILDERS = {"layers", "Functional", "Model", "Sequential", "LayerScale", "CustomScaleLayer"}


class Anything:
    """A namespace, a layer and a tensor in one."""

    def same(self, *args, **kwargs):
        return self

    __call__ = __getattr__ = __add__ = __mul__ = same


class Asked(Exception):
    pass


def write_as_keras_1(model, path):
    """No version, no backend, the old names, and one level of groups."""
    with h5py.File(path, "w") as file:
        file.attrs["layer_names"] = np.array([layer.name for layer in model.layers], "S")
        for layer in model.layers:
            names = [f"{layer.name}_{KERAS_1_NAMES.get(v.name, v.name)}_1:0" for v in layer.weights]
            group = file.create_group(layer.name)
            group.attrs["weight_names"] = np.array(names, "S") if names else np.zeros(0)
            for name, values in zip(names, layer.get_weights(), strict=True):
                group[name] = values
    return Path(path).read_bytes()


@pytest.mark.parametrize("include_top", [True, False])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, {}) for name in applications.__all__ if name[0].isupper() and name[0] != "M"),
        ("MobileNet", {"alpha": 0.5, "input_shape": (128, 128, 3)}),
        ("MobileNetV3Small", {"minimalistic": True, "input_shape": (224, 224, 3)}),
        ("MobileNetV3Large", {"alpha": 0.75, "input_shape": (224, 224, 3)}),
        ("MobileNetV2", {"alpha": 1, "input_shape": (224, 224, 3)}),
        ("MobileNetV2", {"alpha": 0.35, "input_shape": (96, 96, 3)}),
    ],
)
def test_the_address_and_the_checksum_are_keras_s(name, arguments, include_top, keras, monkeypatch):
    def get_file(fname, origin, cache_subdir, file_hash=None):
        raise Asked(fname, origin, cache_subdir, file_hash)

    monkeypatch.setattr(published, "ADDRESS", ADDRESS)
    monkeypatch.setattr(published, "get_file", get_file)
    monkeypatch.setattr(keras.src.utils.file_utils, "get_file", get_file)
    # Neither library need build the model to name its file.
    x = Anything()
    x.shape = None, *arguments.get("input_shape", (224, 224, 3))
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(("keras.src.applications.", "kerasish.applications.")):
            for part in vars(module).keys() & BUILDERS:
                monkeypatch.setattr(module, part, x)
    requests = []
    for library in applications, keras.applications:
        with pytest.raises(Asked) as asked:
            getattr(library, name)(include_top=include_top, **arguments)
        requests.append(asked.value.args)
    assert requests[0] == requests[1]


@pytest.mark.parametrize(("name", "size"), [("VGG16", 32), ("Xception", 71)])
def test_files_from_keras_1_load_without_a_warning(name, size, keras, server, rng, tmp_path):
    arguments = {"include_top": False, "input_shape": (size, size, 3)}
    reference, x = keras_model(keras, name, rng, **arguments), pixels(rng, (2, size, size, 3))
    file = f"{name.lower()}_weights_tf_dim_ordering_tf_kernels_notop.h5"
    content = write_as_keras_1(reference, copy := tmp_path / "copy.h5")
    server.publish(f"tensorflow/keras-applications/{name.lower()}/{file}", content)
    expected = reference.predict(x, verbose=0)
    for weights in "imagenet", copy:
        model = getattr(applications, name)(weights=weights, **arguments)
        assert_close(model.predict(x, verbose=0), expected, 1e-3)
    assert (tmp_path / "home/models" / file).read_bytes() == content


def test_efficientnet_rescales_as_keras_does_for_the_published_file(
    keras, server, rng, tmp_path, monkeypatch
):
    arguments = {"include_top": False, "input_shape": (32, 32, 3)}
    source = keras_model(keras, "EfficientNetB0", rng, **arguments)
    source.save(whole := tmp_path / "random.h5")
    server.publish("keras-applications/efficientnetb0_notop.h5", whole.read_bytes())
    monkeypatch.setattr(keras.src.utils.file_utils, "get_file", lambda *_, **__: str(whole))
    reference, x = keras.applications.EfficientNetB0(**arguments), pixels(rng, source.input_shape)
    expected = reference.predict(x, verbose=0)
    assert np.abs(expected - source.predict(x, verbose=0)).max() > 0.1
    assert_close(applications.EfficientNetB0(**arguments).predict(x, verbose=0), expected, 1e-3)


def test_mobilenet_says_when_it_takes_the_weights_of_another_size(server, hollow):
    with pytest.warns(UserWarning, match="trained at 224"), pytest.raises(ConnectionError):
        applications.MobileNetV2((100, 100, 3), 0.35, include_top=False)
    assert server.requests[0].endswith("_0.35_224_no_top.h5")


def test_a_file_with_another_checksum_is_not_kept(server, hollow, tmp_path):
    server.files["keras-applications/efficientnetb0.h5"] = b"<html>Sign in</html>"
    with pytest.raises(FileError, match="expected 902e53a9"):
        applications.EfficientNetB0()
    assert list((tmp_path / "home/models").iterdir()) == []
