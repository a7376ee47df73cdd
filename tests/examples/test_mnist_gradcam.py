import numpy as np
from PIL import Image

from examples import mnist_gradcam
from tests.support import shared_file


def test_it_learns_and_its_heat_is_on_the_strokes(tmp_path):
    assert mnist_gradcam.main(shared_file("data", "mnist_5k.csv.gz"), tmp_path / "cam.png") >= 0.95
    digits, overlay = np.split(np.asarray(Image.open(tmp_path / "cam.png"), float), 2)
    heat, on_stroke = (overlay - 0.3 * digits).sum(-1), digits[..., 0] > 128
    assert heat[on_stroke].mean() > 2 * heat[~on_stroke].mean()
