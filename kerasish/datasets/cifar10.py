"""CIFAR-10: small photographs in ten classes."""

from kerasish.datasets.cifar import images_and_labels, read_batches
from kerasish.datasets.splits import Splits

__all__ = ["load_data"]


def load_data() -> Splits:
    """50,000 training and 10,000 test images of 32 by 32 by 3 bytes, with a column of labels."""
    names = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    *train, test = read_batches("cifar-10-python.tar.gz", "cifar-10-batches-py", names)
    return images_and_labels(train, "labels", "uint8"), images_and_labels([test], "labels", "uint8")
