"""Functions of one image or of a batch of them."""

from kerasish.ops.image.filters import gaussian_blur, sobel_edges, ssim
from kerasish.ops.image.framing import (
    crop_images,
    extract_patches,
    extract_patches_3d,
    pad_images,
    reconstruct_patches,
)
from kerasish.ops.image.pixels import hsv_to_rgb, rgb_to_grayscale, rgb_to_hsv
from kerasish.ops.image.resizing import resize, scale_and_translate
from kerasish.ops.image.warping import (
    affine_transform,
    elastic_transform,
    map_coordinates,
    perspective_transform,
)

__all__ = [
    "affine_transform", "crop_images", "elastic_transform", "extract_patches", "extract_patches_3d",
    "gaussian_blur", "hsv_to_rgb", "map_coordinates", "pad_images", "perspective_transform",
    "reconstruct_patches", "resize", "rgb_to_grayscale", "rgb_to_hsv", "scale_and_translate",
    "sobel_edges", "ssim",
]  # fmt: skip
