import json

import numpy as np

from kerasish.base import nest
from tests.training.several import pretrained
from tests.training.several.launch import without_torchrun


def test_transformers_are_divided_by_default_and_give_one_processs_numbers(presets, tmp_path):
    for status, errors in without_torchrun(tmp_path, "pretrained", str(presets), count=2):
        assert status == 0, errors
    first, second = (json.loads((tmp_path / f"results-{i}.json").read_text()) for i in (0, 1))
    for name, alone in pretrained.results(presets).items():
        assert not [x for x in first[name]["warned"] if "whole batches" in x], name
        assert first[name]["value"] == second[name]["value"]
        ours, expected = nest.flatten(first[name]["value"]), nest.flatten(alone["value"])
        np.testing.assert_allclose(ours, expected, 1e-4, 1e-5, err_msg=name)
