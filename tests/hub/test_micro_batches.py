import numpy as np
import pytest
import torch

import kerasish
from tests.hub.samples import task


def fitted(presets, name, size):
    kerasish.utils.set_random_seed(0)
    model, data = task(presets, name)
    for module in model.module.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    model.compile("sgd")
    history = model.fit(*data, verbose=0, micro_batch_size=size).history
    return np.concatenate([history["loss"], *(x.ravel() for x in model.get_weights())])


@pytest.mark.parametrize("name", ["bert", "gpt2", "vit"])
def test_pieces_that_are_padded_apart_give_the_whole_batchs_update(presets, name):
    np.testing.assert_allclose(fitted(presets, name, 2), fitted(presets, name, None), 1e-5, 1e-6)


def test_a_model_with_batch_statistics_is_refused(presets):
    with pytest.raises(ValueError, match="micro_batch_size, but"):
        fitted(presets, "resnet", 2)
