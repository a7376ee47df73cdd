import inspect
import re

import numpy as np
import pytest

import kerasish
from kerasish import applications, layers
from kerasish.applications import VGG16, EfficientNetB0, MobileNetV2, ResNet50, Xception
from tests.applications.references import keras_model, pixels
from tests.support import assert_close, using_backend

CASES = {
    "VGG16": {"include_top": False, "input_shape": (32, 35, 3), "pooling": "max"},
    "ResNet50": {"input_shape": (33, 32, 3), "classes": 7, "classifier_activation": None},
    "MobileNetV2": {"input_shape": (35, 48, 1), "alpha": 0.35, "classes": 7},
    "EfficientNetB0": {"input_shape": (40, 33, 3), "classes": 7, "classifier_activation": None},
    "Xception": {"include_top": False, "input_shape": (71, 72, 3), "pooling": "avg"},
}
SETTINGS = [
    "activation",
    "axis",
    "epsilon",
    "momentum",
    "rate",
    "noise_shape",
    "padding",
    "strides",
    "max_value",
]


def outline(model):
    """Each layer, less the number that a generated name ends in."""
    return [
        (
            re.sub(
                r"^(conv2d|batch_norm|add|input|rescaling|normalization|global).*", r"\1", x.name
            ),
            type(x).__name__,
            x.output.shape,
            [tuple(weight.shape) for weight in x.weights],
            {
                key: str(x.get_config().get(key)).replace("[", "(").replace("]", ")")
                for key in SETTINGS
            },
        )
        for x in model.layers
    ]


@pytest.mark.parametrize("name", CASES)
def test_it_is_keras_s_model_and_takes_its_weights(name, keras, rng, tmp_path):
    ours, theirs = getattr(applications, name), getattr(keras.applications, name)
    defaults = [
        [(p.name, p.default) for p in inspect.signature(f).parameters.values()]
        for f in (ours, theirs)
    ]
    assert defaults[0] == defaults[1]
    reference = keras_model(keras, name, rng, **CASES[name])
    reference.save_weights(path := tmp_path / "random.weights.h5")
    x = pixels(rng, reference.input_shape)
    expected = reference.predict(x, verbose=0)
    assert np.abs(expected[0] - expected[1]).max() > 1e-2

    for backend in "torch", "numpy":
        with using_backend(backend):
            model = ours(weights=path, **CASES[name])
            assert_close(model.predict(x, verbose=0), expected, 1e-3)
    assert model.name == reference.name
    assert outline(model) == outline(reference)


@pytest.mark.parametrize(
    "arguments",
    [
        {"alpha": 1.3, "include_top": False},
        {"alpha": 0.75, "include_top": False, "pooling": "max", "input_shape": [33, 33, 3]},
    ],
)
def test_other_widths_of_mobilenet(arguments, keras):
    models = [x.MobileNetV2(weights=None, **arguments) for x in (applications, keras.applications)]
    assert models[0].name == models[1].name
    assert outline(models[0]) == outline(models[1])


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
