import inspect
import json
import os
import re

import numpy as np
import pytest

import kerasish
from kerasish import applications, layers
from kerasish.applications import VGG16, EfficientNetB0, MobileNetV2, ResNet50, Xception
from tests.applications.references import keras_model, pixels
from tests.support import assert_close, using_backend

LOGITS = {"classes": 7, "classifier_activation": None}
CASES = {
    "VGG16": {"include_top": False, "input_shape": (32, 35, 3), "pooling": "max"},
    "ResNet50": {"input_shape": (33, 32, 3), "classes": 7, "classifier_activation": None},
    "MobileNetV2": {"input_shape": (35, 48, 1), "alpha": 0.35, "classes": 7},
    "EfficientNetB0": {"input_shape": (40, 33, 3), "classes": 7, "classifier_activation": None},
    "Xception": {"include_top": False, "input_shape": (71, 72, 3), "pooling": "avg"},
    "MobileNet": {"input_shape": (33, 40, 3), "alpha": 0.25, "depth_multiplier": 2, "classes": 7},
    "MobileNetV3Small": {"input_shape": (35, 48, 3), "alpha": 0.75, **LOGITS},
}
LONG = pytest.mark.skipif(not os.environ.get("KERASISH_LONG_TESTS"), reason="takes long")
LONG_CASES = {
    "ConvNeXtTiny": {"input_shape": (33, 40, 3), **LOGITS},
    "DenseNet121": {"input_shape": (33, 40, 3), **LOGITS},
    "EfficientNetV2B0": {"input_shape": (33, 40, 3), **LOGITS},
    "InceptionResNetV2": {"input_shape": (75, 76, 3), **LOGITS},
    "InceptionV3": {"input_shape": (75, 76, 3), **LOGITS},
    "NASNetMobile": {"input_shape": (33, 40, 3), **LOGITS},
    "ResNet50V2": {"input_shape": (33, 40, 3), **LOGITS},
}
MODELS = [name for name in applications.__all__ if not name.islower()]
QUICK = "ConvNeXtTiny", "EfficientNetV2B0", "InceptionResNetV2", "ResNet50V2"


def outline(model):
    """Each layer and op in order: its class, its settings and the places of its inputs."""
    entries = json.loads(model.to_json())["config"]["layers"]
    places = {entry["name"]: i for i, entry in enumerate(entries)}

    def row(entry):
        sources = re.findall(r'"keras_history": \["([^"]+)"', json.dumps(entry["inbound_nodes"]))
        settings = {
            key: value.get("class_name") if isinstance(value, dict) else value
            for key, value in entry["config"].items()
            if key not in ("dtype", "name", "layers", "bias_initializer")
        }
        if entry["class_name"] == "LayerNormalization" and settings["axis"] in ([1], [3], [-1]):
            settings["axis"] = -1  # Keras counts it anew when the layer is built.
        is_generated = entry["name"].replace("_", "").startswith(entry["class_name"].lower())
        settings["name"] = None if is_generated else entry["name"]
        return entry["class_name"], [places[name] for name in sources], settings

    return list(map(row, entries))


def assert_same_structure(model, reference):
    assert model.name == reference.name
    assert [v.shape for v in model.weights] == [v.shape for v in reference.weights]
    for ours, theirs in zip(outline(model), outline(reference), strict=True):
        assert ours[:2] == theirs[:2]
        for key in ours[2].keys() & theirs[2].keys():
            assert ours[2][key] == theirs[2][key], (ours[2]["name"], key)


@pytest.mark.parametrize("name", MODELS)
def test_it_takes_keras_s_arguments(name, keras):
    ours, theirs = (
        [(p.name, p.default) for p in inspect.signature(getattr(x, name)).parameters.values()]
        for x in (applications, keras.applications)
    )
    assert ours == theirs


@pytest.mark.parametrize("name", [*CASES, *(pytest.param(x, marks=LONG) for x in LONG_CASES)])
def test_it_is_keras_s_model_and_takes_its_weights(name, keras, rng, tmp_path):
    arguments = (CASES | LONG_CASES)[name]
    reference = keras_model(keras, name, rng, **arguments)
    reference.save_weights(path := tmp_path / "random.weights.h5")
    x = pixels(rng, reference.input_shape)
    expected = reference.predict(x, verbose=0)
    assert np.abs(expected[0] - expected[1]).max() > 1e-2

    for backend in ("numpy", "torch") if name in CASES else ("torch",):
        with using_backend(backend):
            model = getattr(applications, name)(weights=path, **arguments)
            assert_close(model.predict(x, verbose=0), expected, 1e-3)
    assert_same_structure(model, reference)
    if name not in CASES or name == "MobileNetV3Small":
        reference.save(theirs := tmp_path / "theirs.keras")
        assert_close(kerasish.saving.load_model(theirs).predict(x, verbose=0), expected, 1e-3)
        model.save(ours := tmp_path / "ours.keras")
        assert_close(keras.saving.load_model(ours).predict(x, verbose=0), expected, 1e-3)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("MobileNetV2", {"alpha": 1.3, "include_top": False}),
        ("MobileNetV2", {"alpha": 0.75, "include_top": False, "pooling": "max"}),
        ("MobileNetV3Large", {"alpha": 1.25, "minimalistic": True}),
        *((name, {"include_top": False, "pooling": "avg"}) for name in QUICK),
        *(pytest.param(name, {}, marks=LONG, id=name) for name in MODELS),
    ],
)
def test_it_has_keras_s_structure(name, arguments, keras, hollow):
    with keras.StatelessScope(initialize_variables=False):
        reference = getattr(keras.applications, name)(weights=None, **arguments)
    keras.src.backend.common.global_state.set_global_attribute("uninitialized_variables", [])
    assert_same_structure(getattr(applications, name)(weights=None, **arguments), reference)


def test_the_tops_have_the_sizes_that_keras_documents(hollow):
    vgg, xception = VGG16(weights=None), Xception(weights=None)
    assert [x.name for x in vgg.layers[-4:]] == ["flatten", "fc1", "fc2", "predictions"]
    assert (vgg.input_shape, vgg.count_params()) == ((None, 224, 224, 3), 138_357_544)
    assert (xception.input_shape, xception.count_params()) == ((None, 299, 299, 3), 22_910_480)


@pytest.mark.parametrize("make", [MobileNetV2, EfficientNetB0])
def test_channels_first_gives_the_same_features(make, rng):
    options = {"include_top": False, "weights": None}
    last, x = make(input_shape=(33, 40, 3), **options), pixels(rng, (2, 33, 40, 3))
    kerasish.backend.set_image_data_format("channels_first")
    try:
        first = make(input_shape=(3, 33, 40), **options)
        first.set_weights(last.get_weights())
        features = first.predict(x.transpose(0, 3, 1, 2), verbose=0).transpose(0, 2, 3, 1)
    finally:
        kerasish.backend.set_image_data_format("channels_last")
    expected = last.predict(x, verbose=0)
    assert_close(features / expected.std(), expected / expected.std(), 1e-3)


def test_a_head_trains_on_a_frozen_base_that_starts_from_a_tensor(rng):
    images = kerasish.Input((32, 32, 3), dtype="uint8")
    prepared = applications.vgg16.preprocess_input(images)
    base = VGG16(False, None, prepared, pooling="avg")
    assert base.input is images
    base.trainable = False
    model = kerasish.Model(base.input, layers.Dense(1)(base.output))
    before = model.get_weights()
    model.compile("adam", "mse")
    model.fit(pixels(rng, model.input_shape).astype("uint8"), np.ones(2), verbose=0)
    changed = [not np.array_equal(a, b) for a, b in zip(before, model.get_weights(), strict=True)]
    assert changed == [False] * 26 + [True] * 2


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (VGG16, {"weights": "Imagenet"}, "expected 'imagenet', None, or the path of a file"),
        (VGG16, {"weights": True}, "got weights=True"),
        (VGG16, {"classes": 10}, "got classes=10, expected 1000 .* include_top=False"),
        (VGG16, {"classifier_activation": "sigmoid"}, "expected 'softmax' or None"),
        (VGG16, {"input_shape": (None, None, 3), "weights": None}, "fixed height and width"),
        (ResNet50, {"pooling": "average"}, "expected one of None, 'avg', 'max'"),
        (ResNet50, {"input_shape": (64, 64, 3)}, r"expected \(224, 224, 3\) for the top"),
        (ResNet50, {"input_shape": (64, 64)}, r"expected \(height, width, channels\)"),
        (ResNet50, {"input_shape": (64, 64, 1), "include_top": False}, "expected 3 channels"),
        (ResNet50, {"input_tensor": np.ones((1, 32, 32, 3))}, "expected a symbolic batch"),
        (ResNet50, {"include_tops": False}, "Did you mean 'include_top'"),
        (Xception, {"input_shape": (70, 99, 3), "weights": None}, "at least 71 by 71"),
        (MobileNetV2, {"alpha": 0.6}, r"expected one of \(0.35, "),
        (MobileNetV2, {"alpha": 0, "weights": None}, "expected a positive number"),
        (EfficientNetB0, {"classes": 0, "weights": None}, "expected a positive int"),
    ],
)
def test_bad_arguments_are_refused(make, arguments, message):
    with pytest.raises(ValueError, match=f"(?s)^{make.__name__}: .*{message}"):
        make(**arguments)


def test_a_shape_that_contradicts_the_tensor_is_refused():
    with pytest.raises(ValueError, match=r"expected input_tensor's \(48, 48, 3\)"):
        VGG16(False, None, kerasish.Input((48, 48, 3)), (64, 64, 3))
