"""Images from arrays, folders and tables, changed at random as they are batched."""

from kerasish.preprocessing.image.files import DataFrameIterator, DirectoryIterator
from kerasish.preprocessing.image.generator import ImageDataGenerator
from kerasish.preprocessing.image.iterators import Iterator, NumpyArrayIterator
from kerasish.preprocessing.image.transforms import (
    apply_affine_transform,
    apply_brightness_shift,
    apply_channel_shift,
    random_brightness,
    random_channel_shift,
    random_rotation,
    random_shear,
    random_shift,
    random_zoom,
    smart_resize,
)
from kerasish.utils.directories import image_dataset_from_directory
from kerasish.utils.images import array_to_img, img_to_array, load_img, save_img

__all__ = [
    "DataFrameIterator", "DirectoryIterator", "ImageDataGenerator", "Iterator",
    "NumpyArrayIterator", "apply_affine_transform", "apply_brightness_shift",
    "apply_channel_shift", "array_to_img", "image_dataset_from_directory", "img_to_array",
    "load_img", "random_brightness", "random_channel_shift", "random_rotation", "random_shear",
    "random_shift", "random_zoom", "save_img", "smart_resize",
]  # fmt: skip
