"""Keras 2's helpers for sequences, text and images. They work on arrays, outside any model."""

from kerasish.preprocessing import image, sequence, text
from kerasish.utils.directories import image_dataset_from_directory, text_dataset_from_directory
from kerasish.utils.slicing import timeseries_dataset_from_array

__all__ = [
    "image", "image_dataset_from_directory", "sequence", "text", "text_dataset_from_directory",
    "timeseries_dataset_from_array",
]  # fmt: skip
