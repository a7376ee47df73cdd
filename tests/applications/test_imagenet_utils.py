import json

import numpy as np
import pytest

import kerasish
from kerasish import applications, ops
from kerasish.applications.imagenet_utils import decode_predictions, preprocess_input
from tests.support import assert_close, run_python


@pytest.mark.parametrize("mode", ["caffe", "tf", "torch"])
@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_arrays_tensors_and_symbols_are_prepared_as_in_keras(
    mode, data_format, dtype, keras, backend, rng
):
    x = rng.integers(0, 256, (2, 3, 4, 3)).astype(dtype)
    given = x.copy()
    expected = keras.applications.imagenet_utils.preprocess_input(x.copy(), data_format, mode)
    symbol = kerasish.Input(x.shape[1:], dtype=dtype)
    model = kerasish.Model(symbol, preprocess_input(symbol, data_format, mode))

    result = preprocess_input(given, data_format, mode)
    assert type(result) is np.ndarray and result.dtype == "float32"
    assert_close(result, expected)
    assert_close(preprocess_input(given[0], data_format, mode), expected[0])
    assert_close(preprocess_input(ops.convert_to_tensor(given), data_format, mode), expected)
    assert_close(model.predict(given, verbose=0), expected)
    assert np.array_equal(given, x)


@pytest.mark.parametrize("name", [name for name in applications.__all__ if name.islower()])
def test_each_module_prepares_images_as_its_namesake_does(name, keras, rng):
    x = rng.uniform(0, 255, (2, 4, 4, 3))
    ours, theirs = getattr(applications, name), getattr(keras.applications, name)
    assert_close(ours.preprocess_input(x), theirs.preprocess_input(x.copy()))
    assert ours.decode_predictions is decode_predictions


def test_preparing_an_array_needs_no_torch():
    run_python("""
        import sys, numpy as np
        from kerasish.applications.resnet50 import preprocess_input
        preprocess_input(np.ones((4, 4, 3), "uint8"))
        assert "torch" not in sys.modules
    """)


def test_images_without_three_channels_are_refused():
    with pytest.raises(ValueError, match=r"got shape \(4, 4, 1\), expected 3 channels on axis -1"):
        preprocess_input(np.ones((4, 4, 1)))


def test_predictions_are_decoded_best_first(server):
    labels = {i: [f"n{i}", f"thing {i}"] for i in range(1000)}
    server.publish(
        "download.tensorflow.org/data/imagenet_class_index.json", json.dumps(labels).encode()
    )
    scores = np.zeros((2, 1000), "float32")
    scores[0, [7, 999]], scores[1, [0, 3]] = (0.25, 0.75), (0.5, 0.125)
    for given in scores, ops.convert_to_tensor(scores):
        assert decode_predictions(given, top=2) == [
            [("n999", "thing 999", 0.75), ("n7", "thing 7", 0.25)],
            [("n0", "thing 0", 0.5), ("n3", "thing 3", 0.125)],
        ]
    assert len(server.requests) == 1


@pytest.mark.parametrize(("shape", "fix"), [((1000,), r"preds\[None\]"), ((2, 10), "argmax")])
def test_other_predictions_are_refused(shape, fix):
    with pytest.raises(ValueError, match=rf"expected \(batch, 1000\).*{fix}"):
        decode_predictions(np.ones(shape))
