"""The functions of `tf.image` that compare images or find their edges."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.base.types import Tensor
from kerasish.formats.tensorflow.functions import tensor
from kerasish.tensorflow.image_colors import converted, images_of
from kerasish.tensorflow.tensors import operation

__all__ = [
    "image_gradients", "psnr", "sobel_edges", "ssim", "ssim_multiscale",
    "total_variation",
]  # fmt: skip
_image = operation("image")
_EACH_IMAGE = -3, -2, -1


def _on_one_scale(owner: str, first: Any, second: Any, max_val: Any) -> list[Tensor]:
    a, b = images_of(owner, first), images_of(owner, second)
    if a.shape[-3:] != b.shape[-3:]:
        raise ValueError(
            f"tf.image.{owner}: got the shapes {tuple(a.shape)} and {tuple(b.shape)}, expected "
            "images of one size."
        )
    return [converted(x, "float32") for x in (a, b, ops.cast(tensor(max_val), ops.dtype(a)))]


def _correlated(x: Tensor, kernel: np.ndarray) -> Tensor:
    """Each channel on its own, with a kernel of shape (rows, columns, results)."""
    kernels = tensor(np.repeat(kernel[:, :, None], x.shape[-1], 2), ops.dtype(x))
    y = ops.depthwise_conv(
        ops.reshape(x, (-1, *x.shape[-3:])), kernels, data_format="channels_last"
    )
    return ops.reshape(y, (*x.shape[:-3], *y.shape[1:]))


@_image
def psnr(a: Any, b: Any, max_val: Any) -> Tensor:
    """The peak signal-to-noise ratio of each pair of images, in decibels."""
    a, b, peak = _on_one_scale("psnr", a, b, max_val)
    return 10 / math.log(10) * (2 * ops.log(peak) - ops.log(ops.mean((a - b) ** 2, _EACH_IMAGE)))


def _similarities(
    a: Tensor, b: Tensor, peak: Tensor, size: int, sigma: float, k1: float, k2: float
) -> tuple[Tensor, Tensor]:
    """At each window: of the means, and of what varies about them."""
    if min(a.shape[-3:-1]) < size:
        raise ValueError(
            f"tf.image.ssim: got {tuple(a.shape[-3:-1])} pixels at one scale, expected at least "
            f"filter_size, {size}."
        )
    bell = np.exp(-0.5 * ((np.arange(size) - (size - 1) / 2) / sigma) ** 2)
    bell /= bell.sum()
    mean_a, mean_b, product, squares = (
        _correlated(_correlated(x, bell[:, None, None]), bell[None, :, None])
        for x in (a, b, a * b, a * a + b * b)
    )
    shared, total = 2 * mean_a * mean_b, mean_a**2 + mean_b**2
    c1, c2 = (k1 * peak) ** 2, (k2 * peak) ** 2
    return (shared + c1) / (total + c1), (2 * product - shared + c2) / (squares - total + c2)


@_image
def ssim(
    img1: Any,
    img2: Any,
    max_val: Any,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    return_index_map: bool = False,
) -> Tensor:
    """The structural similarity of each pair of images, or of each window."""
    a, b, peak = _on_one_scale("ssim", img1, img2, max_val)
    light, structure = _similarities(a, b, peak, filter_size, filter_sigma, k1, k2)
    return ops.mean(light * structure, -1 if return_index_map else _EACH_IMAGE)


def _halved(x: Tensor) -> Tensor:
    for axis in -3, -2:
        starts = np.arange(0, size := x.shape[axis], 2)
        x = (ops.take(x, starts, axis) + ops.take(x, np.minimum(starts + 1, size - 1), axis)) / 2
    return x


@_image
def ssim_multiscale(
    img1: Any,
    img2: Any,
    max_val: Any,
    power_factors: Sequence[float] = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333),
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
) -> Tensor:
    """`ssim` over one scale for each of `power_factors`, each half as large as the last."""
    a, b, peak = _on_one_scale("ssim_multiscale", img1, img2, max_val)
    total: Tensor = 1
    for scale, power in enumerate(power_factors, 1):
        light, structure = _similarities(a, b, peak, filter_size, filter_sigma, k1, k2)
        similarity = light * structure if scale == len(power_factors) else structure
        total = total * ops.relu(ops.mean(similarity, (-3, -2))) ** power
        a, b = _halved(a), _halved(b)
    return ops.mean(total, -1)


def _steps(x: Tensor) -> tuple[Tensor, Tensor]:
    return x[..., 1:, :, :] - x[..., :-1, :, :], x[..., 1:, :] - x[..., :-1, :]


@_image
def total_variation(images: Any) -> Tensor:
    """For each image, the sum of the absolute differences between neighbours."""
    down, across = (
        ops.sum(ops.abs(x), _EACH_IMAGE) for x in _steps(images_of("total_variation", images))
    )
    return down + across


@_image
def image_gradients(image: Any) -> tuple[Tensor, Tensor]:
    """The differences to the next row and to the next column, with zeros in the last."""
    down, across = _steps(images_of("image_gradients", image, least_rank=4))
    none, one = (0, 0), (0, 1)
    return ops.pad(down, [none, one, none, none]), ops.pad(across, [none, none, one, none])


@_image
def sobel_edges(image: Any) -> Tensor:
    """The vertical and the horizontal Sobel filter, on a new last axis."""
    x, down = images_of("sobel_edges", image, least_rank=4), np.outer([-1, 0, 1], [1, 2, 1])
    padded = ops.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
    return ops.reshape(_correlated(padded, np.stack([down, down.T], -1)), (*x.shape, 2))
