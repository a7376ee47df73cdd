"""Image ops where Keras on torch is no reference: against Pillow, SciPy and plain arithmetic."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from kerasish import ops
from tests.support import assert_close, floats


@pytest.mark.parametrize("size, antialias", [((11, 17), False), ((3, 4), True), ((13, 2), True)])
@pytest.mark.parametrize("name", ["bilinear", "bicubic", "lanczos3"])
def test_resize_is_pillows(backend, rng, name, size, antialias):
    x = floats(rng, 7, 9)
    wanted = Image.fromarray(x).resize(size[::-1], Image.Resampling[name.rstrip("3").upper()])
    assert_close(ops.image.resize(x[..., None], size, name, antialias)[..., 0], np.array(wanted))


@pytest.mark.parametrize("size", [(2, 3), (4, 4), (7, 10)])
def test_area_averages_what_a_pixel_covers(backend, rng, size):
    x = floats(rng, 6, 9, 2)
    fine = x.repeat(size[0], 0).repeat(size[1], 1).reshape(size[0], 6, size[1], 9, 2)
    assert_close(ops.image.resize(x, size, "area"), fine.mean((1, 3)))


def test_overshoot_does_not_wrap_around(backend):
    edge = np.array([0, 0, 0, 255, 255, 255], "uint8").reshape(1, 6, 1)
    row = ops.image.resize(edge, (1, 24), "bicubic").numpy().ravel()
    assert row.dtype == "uint8" and not row[:9].any() and (row[15:] == 255).all()


def test_nearest_keeps_large_labels(backend):
    labels = np.full((2, 2, 1), 2**40 + 1)
    assert ops.image.resize(labels, (3, 3), "nearest").numpy().min() == 2**40 + 1
    moved = ops.image.affine_transform(labels, [1, 0, 1, 0, 1, 0, 0, 0], "nearest")
    assert moved.numpy()[..., 0].tolist() == [[2**40 + 1, 0]] * 2


@pytest.mark.parametrize("fill_mode", ["constant", "nearest", "wrap", "reflect", "mirror"])
def test_a_perspective_is_scipys(backend, rng, fill_mode):
    x, transform = floats(rng, 6, 8), [1.9, 0.3, -4.2, -0.4, 1.6, -1.3, 0.03, -0.02]
    rows, columns = np.mgrid[:6, :8]
    u, v, depth = np.tensordot(
        np.reshape([*transform, 1], (3, 3)), [columns, rows, 0 * rows + 1], 1
    )
    mode = f"grid-{fill_mode}" if fill_mode in ("constant", "wrap") else fill_mode
    wanted = ndimage.map_coordinates(x, [v / depth, u / depth], order=1, mode=mode, cval=2)
    found = ops.image.affine_transform(x[..., None], transform, fill_mode=fill_mode, fill_value=2)
    assert_close(found[..., 0], wanted, 1e-4)


@pytest.mark.parametrize("fill_mode", ["constant", "reflect"])
def test_a_warp_has_gradients_for_the_image_and_the_transform(rng, fill_mode):
    x = ops.convert_to_tensor(rng.random((2, 3, 4, 1)), "float64")
    transform = ops.convert_to_tensor([0.91, 0.33, -0.77, 0.13, 1.21, 0.41, 0.02, 0.01], "float64")
    assert torch.autograd.gradcheck(
        lambda *given: ops.image.affine_transform(*given, fill_mode=fill_mode),
        [given.as_subclass(torch.Tensor).requires_grad_() for given in (x, transform)],
        nondet_tol=1e-9,
    )
