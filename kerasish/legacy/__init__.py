"""Keras 2's way of describing objects."""

from kerasish.legacy import saving

__all__ = ["saving"]
