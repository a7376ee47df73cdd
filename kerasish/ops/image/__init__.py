"""Functions of one image or of a batch of them."""

from kerasish.ops.image.framing import crop_images, extract_patches, pad_images
from kerasish.ops.image.pixels import rgb_to_grayscale
from kerasish.ops.image.resizing import resize
from kerasish.ops.image.warping import affine_transform

__all__ = [
    "affine_transform", "crop_images", "extract_patches", "pad_images", "resize",
    "rgb_to_grayscale",
]  # fmt: skip
