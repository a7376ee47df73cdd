"""Keras needs TensorFlow for these layers, so its results are kept as data.

Keras 3.16.0 on TensorFlow 2.22.0 made `tensorflow_reference.json`. Each case is a layer with its
options, the data for `adapt`, and the vocabulary and outputs that Keras then gave.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from kerasish import layers
from tests.support import assert_close

CASES = json.loads(Path(__file__).with_name("tensorflow_reference.json").read_bytes())["cases"]


@pytest.mark.parametrize("case", CASES, ids=[case["layer"] for case in CASES])
def test_vocabulary_and_outputs_equal_keras(case, backend):
    layer = getattr(layers, case["layer"])(**case["options"])
    if case["adapt"]:
        layer.adapt(case["adapt"])
    twin = layers.deserialize(json.loads(json.dumps(layers.serialize(layer))))
    for one in layer, twin:
        if "vocabulary" in case:
            assert one.get_vocabulary() == case["vocabulary"]
        outputs = one(case["inputs"])
        if case["options"].get("output_mode") == "tf_idf":
            assert_close(outputs, np.array(case["outputs"]))
        else:
            assert np.asarray(outputs).tolist() == case["outputs"]
