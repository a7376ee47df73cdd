import io
import sys

import numpy as np
import pytest
from PIL import Image

from kerasish import ops, utils
from kerasish.base.errors import FileError
from kerasish.utils.images import read_pixels
from tests.support import assert_identical, floats


@pytest.fixture
def photo(tmp_path, rng):
    path = tmp_path / "photo.PNG"
    Image.fromarray(rng.integers(256, size=(12, 17, 3), dtype="uint8")).save(path)
    return path


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"color_mode": "grayscale", "target_size": (5, 9)},
        {"color_mode": "rgba", "target_size": (20, 8), "interpolation": "lanczos"},
        {"target_size": (6, 6, 3), "interpolation": "bilinear", "keep_aspect_ratio": True},
        {"target_size": (3, 10), "keep_aspect_ratio": True},
    ],
)
@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_loading_equals_keras(keras, photo, options, data_format):
    ours = utils.img_to_array(utils.load_img(photo, **options), data_format)
    theirs = keras.utils.img_to_array(keras.utils.load_img(photo, **options), data_format)
    assert ours.dtype == theirs.dtype
    assert_identical(ours, theirs)


def test_load_img_takes_grayscale_and_open_files(photo):
    assert utils.load_img(io.BytesIO(photo.read_bytes()), grayscale=True).mode == "L"
    assert [utils.load_img(photo, grayscale).mode for grayscale in (True, False)] == ["L", "RGB"]


@pytest.mark.parametrize("length", [0, 200])
def test_a_broken_image_is_named(photo, length):
    photo.write_bytes(photo.read_bytes()[:length])
    with pytest.raises(OSError, match="photo.PNG' cannot be read as an image"):
        utils.load_img(photo)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("scale", [True, False])
def test_array_to_img_equals_keras(keras, rng, channels, scale):
    x = rng.uniform(20, 200, (channels, 5, 6)).astype("float32")
    ours = utils.array_to_img(ops.convert_to_tensor(x), "channels_first", scale)
    theirs = keras.utils.array_to_img(x, "channels_first", scale)
    assert (ours.mode, ours.tobytes()) == (theirs.mode, theirs.tobytes())


def test_unscaled_values_are_clipped():
    assert utils.array_to_img([[[-5, 9, 300]]], scale=False).getpixel((0, 0)) == (0, 9, 255)


@pytest.mark.parametrize("name", ["a.png", "a.TIF", "a.bmp"])
def test_saving_keeps_the_pixels(tmp_path, photo, name):
    x = utils.img_to_array(utils.load_img(photo))
    utils.save_img(tmp_path / name, x, scale=False)
    assert_identical(utils.img_to_array(utils.load_img(tmp_path / name)), x)


def test_jpeg_drops_transparency_with_a_warning(tmp_path, rng):
    with pytest.warns(UserWarning, match="transparency"):
        utils.save_img(tmp_path / "a.jpg", floats(rng, 4, 4, 4), quality=50)
    assert utils.load_img(tmp_path / "a.jpg").format == "JPEG"


def test_errors_say_what_to_do(tmp_path, photo, monkeypatch):
    with pytest.raises(ValueError, match="missing channel axis"):
        utils.array_to_img(np.zeros((4, 4)))
    with pytest.raises(ValueError, match="load_img first"):
        utils.img_to_array(str(photo))
    with pytest.raises(ValueError, match="pass file_format"):
        utils.save_img(tmp_path / "a", np.zeros((4, 4, 1)))
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(ImportError, match=r"kerasish\[images\]"):
        utils.load_img(photo)


DEEP = np.array([[0, 255, 256], [30000, 65535, 1]], "uint16")


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_16_bits_are_saved_and_loaded(url, name):
    utils.save_img(f"{url}/{name}", DEEP[..., None], scale=False)
    assert utils.img_to_array(utils.load_img(f"{url}/{name}", "grayscale"))[..., 0].tolist() == (
        DEEP.tolist()
    )


@pytest.mark.parametrize("name, order", [("a.png", "<"), ("a.tif", ">"), ("a.pgm", "<")])
def test_16_bits_become_8_by_scaling(tmp_path, name, order):
    from PIL import Image

    Image.fromarray(DEEP.astype(f"{order}u2")).save(path := tmp_path / name)
    assert np.array_equal(utils.load_img(path, "grayscale"), DEEP)
    assert np.array_equal(utils.load_img(path), np.dstack([DEEP // 256] * 3))
    mean = np.asarray(utils.load_img(path, "grayscale", (1, 1), "box")).item()
    assert abs(mean - DEEP.mean()) <= 1


def test_values_that_a_format_cannot_hold_are_refused(tmp_path):
    from PIL import Image

    for name, value in ("a.png", 65536), ("a.jpg", 256), ("a.webp", 256):
        with pytest.raises(ValueError, match=f"to {value}, and .* holds 0 to"):
            utils.save_img(tmp_path / name, [[[value]]], scale=False)
    for name, pixels in ("a.png", DEEP % 3), ("a.tif", DEEP / np.float32(7)):
        Image.fromarray(pixels).save(tmp_path / name)
        assert np.array_equal(utils.load_img(tmp_path / name, "grayscale"), pixels)
        with pytest.raises(ValueError, match="color_mode='grayscale'"):
            utils.load_img(tmp_path / name)


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_of_a_data_set_has_pillows_pixels(tmp_path, rng, subsampling, progressive):
    path = tmp_path / "photo.jpg"
    pixels = rng.integers(0, 256, (*rng.integers(1, 70, 2), 3), "uint8")
    Image.fromarray(pixels).save(path, subsampling=subsampling, progressive=progressive)
    with Image.open(path) as image:
        np.testing.assert_array_equal(read_pixels(str(path), "rgb"), image)
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(FileError, match=r"photo\.jpg"):
        read_pixels(str(path), "rgb")
