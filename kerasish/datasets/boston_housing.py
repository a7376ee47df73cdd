"""House prices around Boston in the 1970s. One feature encodes race: prefer California's."""

from kerasish.base.types import PathLike
from kerasish.datasets.pickles import load_npz
from kerasish.datasets.sources import fetch
from kerasish.datasets.splits import Splits, check_test_split, shuffled, split

__all__ = ["load_data"]


def load_data(
    path: PathLike = "boston_housing.npz", test_split: float = 0.2, seed: int | None = 113
) -> Splits:
    """506 districts of 13 features, with their median prices in thousands of dollars."""
    check_test_split("boston_housing.load_data", test_split)
    x, y = load_npz(fetch("boston_housing.npz", path), "x", "y")
    return split(shuffled(seed, (x, y))[0], test_split)
