"""Fashion-MNIST: pictures of clothes, in MNIST's shapes."""

import gzip

import numpy as np

from kerasish.datasets.sources import fetch
from kerasish.datasets.splits import Pair, Splits

__all__ = ["load_data"]


def _read_idx(name: str) -> np.ndarray:
    """The fourth byte is the rank, and the sizes follow it."""
    content = bytearray(gzip.decompress(fetch(name, f"fashion-mnist/{name}").read_bytes()))
    rank = content[3]
    shape = np.frombuffer(content, ">u4", count=rank, offset=4)
    return np.frombuffer(content, "uint8", offset=4 + 4 * rank).reshape(shape.tolist())


def _read_part(part: str) -> Pair:
    return _read_idx(f"{part}-images-idx3-ubyte.gz"), _read_idx(f"{part}-labels-idx1-ubyte.gz")


def load_data() -> Splits:
    """60,000 training and 10,000 test images of 28 by 28 bytes, with labels from 0 to 9."""
    return _read_part("train"), _read_part("t10k")
