"""Blur, edges and structural similarity."""

from collections.abc import Sequence
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.settings import resolve_data_format
from kerasish.base.types import Tensor
from kerasish.graph.dry_run import is_dry_run
from kerasish.graph.op import op
from kerasish.ops import creation, elementwise, reductions, shaping, windows
from kerasish.ops.arguments import alike, sizes, spread
from kerasish.ops.image.pixels import as_batch, as_intensities, stored_as
from kerasish.tensors.convert import as_float, as_tensor


def _filtered(owner: str, x: Tensor, taps: Sequence[Any], padding: str) -> Tensor:
    """Each channel by one vector of weights down the rows, and another along the columns."""
    for axis, given in enumerate(taps):
        weights = spread(as_tensor(given, kernels.dtype(x)), [axis], 4)
        window = tuple(weights.shape[:2])
        amounts = windows.padding_amounts(owner, x.shape[1:3], window, (1, 1), padding)
        kernel = kernels.broadcast_to(weights, (*window, 1, x.shape[-1]))
        x = kernels.conv(x, kernel, None, (1, 1), amounts, (1, 1))
    return x


def _bell(size: int, sigma: Any) -> Tensor:
    """With a `sigma` of 0, only the middle has weight."""
    squares = elementwise.square(creation.arange(size, dtype="float64") - (size - 1) / 2)
    variance = elementwise.maximum(elementwise.square(as_tensor(sigma, "float64")), 1e-30)
    return kernels.softmax(-squares / (2 * variance), 0)


@op
def gaussian_blur(
    images: Any, kernel_size: Any = (3, 3), sigma: Any = (1.0, 1.0), data_format: str | None = None
) -> Tensor:
    """Replaces each pixel by a bell-shaped mean of those around it. Outside an image lie zeros.

    `kernel_size` and `sigma` are in pixels, for the height and the width.
    """
    owner = "gaussian_blur"
    x, restore = as_batch(owner, images, data_format)
    window = sizes(kernel_size)
    if is_dry_run() and kernels.is_tensor(kernel_size):  # It may be of stand-in zeros.
        window = tuple(n or 1 for n in window)
    window = checks.integers(owner, "kernel_size", window * 2 if len(window) == 1 else window, 2)
    sigmas = shaping.ravel(as_tensor(sigma, "float64"))
    if sigmas.shape[0] not in (1, 2):
        raise checks.refuse(owner, "sigma", sigma, "one number or two")
    taps = _bell(window[0], sigmas[0]), _bell(window[1], sigmas[-1])
    return restore(stored_as(_filtered(owner, as_intensities(x), taps, "same"), kernels.dtype(x)))


@op
def sobel_edges(images: Any, data_format: str | None = None) -> Tensor:
    """A batch's slopes down the rows and along the columns, on a new last axis, as floats."""
    owner, images = "sobel_edges", as_float(images)
    if images.ndim != 4:
        raise ValueError(f"{owner}: got shape {tuple(images.shape)}, expected a batch of images.")
    x, restore = as_batch(owner, images, data_format)
    taps = [-1, 0, 1], [1, 2, 1]
    return shaping.stack([restore(_filtered(owner, x, t, "same")) for t in (taps, taps[::-1])], -1)


@op
def ssim(
    image1: Any,
    image2: Any,
    max_val: float = 1.0,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    data_format: str | None = None,
) -> Tensor:
    """The structural similarity of each pair of images, from -1 to 1 for equal ones.

    `max_val` is the range of the pixels' values.

    Args:
        image1, image2: Images or batches of one size.
        max_val: The range of the pixels' values.
        filter_size: The side of the windows that are compared. The images must be as large.
        filter_sigma: The width of the bell that weighs a window's pixels.
        k1, k2: Times `max_val` and squared, they keep the ratios of means and of variances finite.
        data_format: "channels_last" or "channels_first". By default `config.image_data_format()`.
    """
    images, layout = alike((image1, image2)), resolve_data_format("ssim", data_format)
    a, b = (as_intensities(as_batch("ssim", x, layout)[0]) for x in images)
    if a.shape[1:] != b.shape[1:]:
        raise ValueError(f"ssim: got shapes {[tuple(x.shape) for x in images]}, expected the same.")
    bell = _bell(checks.integer("ssim", "filter_size", filter_size), filter_sigma)
    mean_a, mean_b, squares, products = (
        _filtered("ssim", x, (bell, bell), "valid") for x in (a, b, a * a + b * b, a * b)
    )
    c1, c2 = (k1 * max_val) ** 2, (k2 * max_val) ** 2
    shared, own = mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
    local = (2 * shared + c1) / (own + c1) * (2 * (products - shared) + c2) / (squares - own + c2)
    scores = kernels.cast(reductions.mean(local, (1, 2, 3)), kernels.dtype(as_float(images[0])))
    return shaping.squeeze(scores, 0) if all(x.ndim == 3 for x in images) else scores
