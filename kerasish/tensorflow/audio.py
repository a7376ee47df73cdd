"""`tf.audio`."""

import io
import wave
from typing import Any, NamedTuple

import numpy as np

from kerasish.base import checks
from kerasish.base.errors import FileError
from kerasish.data import wav
from kerasish.data.dataset.elements import for_user
from kerasish.formats.tensorflow.functions import ints
from kerasish.tensorflow.strings import one_string
from kerasish.tensors.convert import as_array


class DecodeWav(NamedTuple):
    audio: Any
    sample_rate: Any


def decode_wav(
    contents: Any, desired_channels: int = -1, desired_samples: int = -1, name: Any = None
) -> DecodeWav:
    """Floats from -1 to 1, of shape (samples, channels), and the rate.

    Args:
        contents: The bytes of a WAV file.
        desired_channels: Further ones are cut off, or the last is repeated. -1 keeps them all.
        desired_samples: Further ones are cut off, or zeros are added. -1 keeps them all.
        name: Accepted as in TensorFlow, with no effect.
    """
    owner = "tf.audio.decode_wav"
    try:
        samples, rate = wav.decode(one_string(contents, "audio.decode_wav"))
        if rate >= 2**31:
            raise ValueError(f"it states a rate of {rate:,} Hz")
    except ValueError as error:
        raise FileError(f"{owner}: the sound cannot be decoded: {error}.") from None
    if (count := checks.integer(owner, "desired_samples", ints(desired_samples), -1)) >= 0:
        samples = np.pad(samples[:count], [(0, max(count - len(samples), 0)), (0, 0)])
    if (count := checks.integer(owner, "desired_channels", ints(desired_channels), -1)) >= 0:
        samples = samples.take(np.arange(count), 1, mode="clip")
    return for_user(DecodeWav(samples, np.int32(rate)))


def encode_wav(audio: Any, sample_rate: Any, name: Any = None) -> Any:
    """The bytes of a 16-bit WAV file, from floats of shape (samples, channels)."""
    samples = as_array(audio).astype("float64") * 32768
    if samples.ndim != 2:
        raise checks.refuse("tf.audio.encode_wav", "a shape", samples.shape, "(samples, channels)")
    rounded = np.trunc(samples + np.copysign(0.5, samples)).clip(-32768, 32767)
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((samples.shape[1], 2, ints(sample_rate), len(samples), "NONE", ""))
        file.writeframes(rounded.astype("int16").tobytes())
    return for_user(content.getvalue())
