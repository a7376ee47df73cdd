"""Keras 2's layout, as the real tf-keras writes it, in place of the published files."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from kerasish import applications
from tests.support import ROOT, assert_close

FILES = {
    "VGG16": "vgg16/vgg16_weights_tf_dim_ordering_tf_kernels_notop.h5",
    "ResNet50": "resnet/resnet50_weights_tf_dim_ordering_tf_kernels_notop.h5",
    "MobileNetV2": "mobilenet_v2/mobilenet_v2_weights_tf_dim_ordering_tf_kernels_1.0_96_no_top.h5",
    "Xception": "xception/xception_weights_tf_dim_ordering_tf_kernels_notop.h5",
    "EfficientNetB0": None,  # Its published form has a layer more, which test_published.py covers.
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    python = Path(os.environ.get("KERASISH_TF_VENV", ROOT / ".venv-tf"), "bin", "python")
    if not python.exists():
        pytest.skip("needs TensorFlow: run `make tensorflow`, or set KERASISH_TF_VENV")
    folder, script = (
        tmp_path_factory.mktemp("written"),
        Path(__file__).with_name("in_tensorflow.py"),
    )
    done = subprocess.run([python, script, *FILES], capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.parametrize("name", FILES)
def test_the_outputs_are_tf_keras_s(name, written, server):
    weights, arrays = written / f"{name}.h5", np.load(written / f"{name}.npz")
    if FILES[name]:
        server.publish(f"tensorflow/keras-applications/{FILES[name]}", weights.read_bytes())
        weights = "imagenet"
    x, expected = arrays["x"], arrays["y"]
    model = getattr(applications, name)(include_top=False, weights=weights, input_shape=x.shape[1:])
    assert np.abs(expected[0] - expected[1]).max() > 0.1
    assert_close(model.predict(x, verbose=0), expected, 2e-3)
