"""CIFAR-100: small photographs in a hundred classes, which form twenty groups."""

from kerasish.base import checks
from kerasish.datasets.cifar import images_and_labels, read_batches
from kerasish.datasets.splits import Splits

__all__ = ["load_data"]


def load_data(label_mode: str = "fine") -> Splits:
    """In CIFAR-10's shapes. The labels are the classes if "fine", and the groups if "coarse"."""
    mode = checks.choice("cifar100.load_data", "label_mode", label_mode, ("fine", "coarse"))
    batches = read_batches("cifar-100-python.tar.gz", "cifar-100-python", ["train", "test"])
    train, test = (images_and_labels([batch], f"{mode}_labels", "int64") for batch in batches)
    return train, test
