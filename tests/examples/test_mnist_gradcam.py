import numpy as np
from PIL import Image

from examples import mnist_gradcam
from tests.support import assert_close, shared_file


def test_it_learns_and_draws_more_heat_on_the_strokes_than_off_them(tmp_path):
    assert mnist_gradcam.main(shared_file("data", "mnist_5k.csv.gz"), tmp_path / "cam.png") >= 0.95
    digits, overlay = np.split(np.asarray(Image.open(tmp_path / "cam.png"), float), 2)
    heat, on_stroke = (overlay - 0.3 * digits).sum(-1), digits[..., 0] > 128
    assert heat[on_stroke].mean() > heat[~on_stroke].mean()


def test_the_heat_is_what_the_heads_weights_say(rng):
    # Behind a global maximum, a channel's mean gradient is its weight for the class, over the area.
    model, images = mnist_gradcam.make_model(), rng.random((3, 28, 28, 1), "float32")
    features = images
    for layer in model.layers[:-3]:
        features = layer(features).numpy()
    weights = model.layers[-1].kernel.numpy().T[model.predict(images, verbose=0).argmax(1)]
    heat = np.maximum(np.einsum("bhwc,bc->bhw", features, weights), 0)
    assert heat.any(axis=(1, 2)).all()
    assert_close(
        mnist_gradcam.grad_cam(model, images), heat / heat.max((1, 2), keepdims=True), 1e-4
    )
