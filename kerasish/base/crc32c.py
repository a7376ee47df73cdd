"""The checksum of TensorFlow's checkpoints and TFRecord files."""

from typing import Any

from kerasish.base import extras


def masked(*chunks: Any) -> int:
    """CRC-32C of bytes or contiguous arrays, rotated and offset as TensorFlow stores it."""
    library = extras.require("google_crc32c", "tensorflow", "Reading TensorFlow's files")
    crc = 0
    for chunk in chunks:
        crc = library.extend(crc, chunk)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
