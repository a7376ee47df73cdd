"""Keras 2's helpers for sequences, text and images. They work on arrays, outside any model."""

from kerasish.preprocessing import image, sequence, text

__all__ = ["image", "sequence", "text"]
