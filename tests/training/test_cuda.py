"""Training on a GPU gives the CPU's numbers, without waiting for the device."""

import numpy as np
import pytest
import torch

import kerasish
from tests.support import assert_close
from tests.training.steps_to_compare import data, network, state_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def compiled(jit_compile):
    kerasish.utils.set_random_seed(0)
    model = network()
    model.layers[2].rate = 0.0  # Each device draws in its own way.
    loss = "sparse_categorical_crossentropy"
    model.compile("sgd", loss, metrics=["accuracy"], jit_compile=jit_compile)
    return model


@pytest.mark.parametrize("jit_compile", [False, True])
def test_it_gives_the_numbers_of_the_cpu_up_to_a_nan(jit_compile):
    def run(device, jit_compile):
        with kerasish.device(device):
            model, (x, y) = compiled(jit_compile), data(84)
            history = model.fit(x, y, 8, 2, 0).history
            x[41] = np.nan
            with pytest.raises(kerasish.NonFiniteError, match="step 6 .* in x"):
                model.fit(x, y, 8, verbose=0, shuffle=False)
            return history, state_of(model)

    assert_close(run("cuda", jit_compile), run("cpu", False), 1e-3)


def test_a_step_does_not_wait():
    def activation(x):
        calls.append(x.is_cuda)
        torch.cuda.set_sync_debug_mode("error" if 3 <= len(calls) < 7 else "default")
        return kerasish.activations.softmax(x)

    calls = []
    try:
        with kerasish.device("cuda"):
            model = compiled(False)
            model.layers[-1].activation = activation
            model.fit(*data(80), 8, verbose=0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert calls == [True] * 10
