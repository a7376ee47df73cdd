import numpy as np
import pytest
from scipy import signal

import kerasish
from kerasish import initializers, layers
from tests.support import assert_close, floats


@pytest.mark.parametrize("window", ["hann", "hamming", "blackman", "tukey"])
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(
    "mode, scaling", [("psd", "density"), ("magnitude", "spectrum"), ("angle", "density")]
)
def test_stft_spectrogram_equals_scipy(mode, scaling, window, periodic, rng):
    x = floats(rng, 2, 60)
    layer = layers.STFTSpectrogram(mode, 12, 5, 16, window, periodic, scaling)
    *_, expected = signal.spectrogram(
        x, 1, signal.get_window(window, 12, periodic), 12, 7, 16, False, scaling=scaling, mode=mode
    )
    y, expected = layer(x[..., None]).numpy(), expected.swapaxes(1, 2)
    assert_close(*(np.cos([y, expected]) if mode == "angle" else (y, expected)), 1e-4)


@pytest.mark.parametrize("options", [("real", None), ("imag", [1, 2, 3, 4], "spectrum"), ()])
def test_the_initializer_equals_keras(options, keras):
    ours, theirs = initializers.STFT(*options), keras.initializers.STFT(*options)
    assert_close(ours((4, 1, 5)), theirs((4, 1, 5)))
    assert_close(
        initializers.deserialize(keras.initializers.serialize(theirs))((4, 1, 5)), ours((4, 1, 5))
    )


@pytest.mark.parametrize("fft_length", [16, 15])
def test_mel_spectrogram_states_its_length_and_runs_in_a_dataset(fft_length, rng):
    layer = layers.MelSpectrogram(fft_length, 4, num_mel_bins=3)
    for length in range(30, 35):
        x = floats(rng, 1, length)
        (y,) = kerasish.data.Dataset.from_tensor_slices(x).map(layer)
        assert (1, *y.shape) == layer.compute_output_shape(x.shape)
        assert_close(y, layer(x)[0], 1e-4)
