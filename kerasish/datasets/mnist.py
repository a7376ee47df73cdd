"""MNIST: handwritten digits."""

from kerasish.base.types import PathLike
from kerasish.datasets.pickles import load_npz
from kerasish.datasets.sources import fetch
from kerasish.datasets.splits import Splits

__all__ = ["load_data"]


def load_data(path: PathLike = "mnist.npz") -> Splits:
    """60,000 training and 10,000 test images of 28 by 28 bytes, with labels from 0 to 9."""
    x, y, x_test, y_test = load_npz(
        fetch("mnist.npz", path), "x_train", "y_train", "x_test", "y_test"
    )
    return (x, y), (x_test, y_test)
