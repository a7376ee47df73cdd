import numpy as np
import pytest
from scipy.io import wavfile

from kerasish.base.errors import FileError
from kerasish.data import wav
from kerasish.utils import audio_dataset_from_directory
from tests.support import assert_close


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [("uint8", 128, 128), ("int16", 2**15, 0), ("int32", 2**31, 0), ("float32", 1, 0)],
)
def test_samples_are_those_that_scipy_wrote(dtype, scale, offset, rng, tmp_path):
    samples = rng.integers(-128, 128, (9, 2)) / 128
    wavfile.write(path := tmp_path / "a.wav", 8000, (samples * scale + offset).astype(dtype))
    assert_close(wav.decode(path.read_bytes()), (samples, 8000))


def test_clips_are_padded_cut_and_resampled(tmp_path):
    def tone(count):
        return np.sin(np.arange(count) * 8 * np.pi / count).astype("float32")

    for name, count in ("long", 80), ("short", 40):
        (tmp_path / name).mkdir()
        wavfile.write(tmp_path / name / "a.wav", 400, tone(count))

    def first(**options):
        return next(iter(audio_dataset_from_directory(tmp_path, shuffle=False, **options)))

    audio, labels = first()
    assert_close(
        (audio[..., 0], labels), (np.stack([tone(80), np.pad(tone(40), (0, 40))]), np.arange(2))
    )
    assert_close(first(output_sequence_length=50)[0], audio[:, :50])
    assert_close(first(sampling_rate=200)[0][0, :, 0], tone(40))
    path = tmp_path / "long/a.wav"
    for content, reason in (path.read_bytes()[:-9], "cut short"), (b"ID3", "not a WAV"):
        path.write_bytes(content)
        with pytest.raises(FileError, match=f"a.wav' cannot be read: it is {reason}"):
            first()
