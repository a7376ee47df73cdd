"""House prices in California, from the census of 1990."""

from kerasish.base import checks
from kerasish.base.types import PathLike
from kerasish.datasets.pickles import load_npz
from kerasish.datasets.sources import fetch
from kerasish.datasets.splits import Splits, check_test_split, shuffled, split

__all__ = ["load_data"]

_ROWS = {"large": None, "small": 600}


def load_data(
    version: str = "large",
    path: PathLike = "california_housing.npz",
    test_split: float = 0.2,
    seed: int | None = 113,
) -> Splits:
    """20,640 districts of 8 features (600 if "small"), with their median prices in dollars."""
    owner = "california_housing.load_data"
    rows = _ROWS[checks.choice(owner, "version", version, _ROWS)]
    check_test_split(owner, test_split)
    x, y = load_npz(fetch("california_housing.npz", path), "x", "y")
    return split(shuffled(seed, (x[:rows], y[:rows]))[0], test_split)
