"""Reuters: news stories, labelled with one of 46 topics."""

from kerasish.base import checks
from kerasish.base.types import PathLike
from kerasish.datasets.pickles import load_npz
from kerasish.datasets.sources import fetch
from kerasish.datasets.splits import Splits, check_test_split, shuffled, split
from kerasish.datasets.words import Encoding, read_word_index

__all__ = ["get_label_names", "get_word_index", "load_data"]

_TOPICS = """
    cocoa grain veg-oil earn acq wheat copper housing money-supply coffee sugar trade reserves ship
    cotton carcass crude nat-gas cpi money-fx interest gnp meal-feed alum oilseed gold tin
    strategic-metal livestock retail ipi iron-steel rubber heat jobs lei bop zinc orange pet-chem
    dlr gas silver wpi hog lead
"""


@checks.known_keywords
def load_data(
    path: PathLike = "reuters.npz",
    num_words: int | None = None,
    skip_top: int = 0,
    maxlen: int | None = None,
    test_split: float = 0.2,
    seed: int | None = 113,
    start_char: int | None = 1,
    oov_char: int | None = 2,
    index_from: int = 3,
    *,
    nb_words: int | None = None,
) -> Splits:
    """11,228 stories, each a list of word ids, as training and test pairs with their topics.

    Args:
        path: Where the download is kept: inside the cache, unless it is absolute.
        num_words: Ids from this one up become `oov_char`.
        skip_top: Ids below this one become `oov_char`.
        maxlen: Texts of this length or more are left out.
        test_split: The fraction that is held out for testing.
        seed: Chooses the order of the stories, and so the split.
        start_char: The id that starts each text, or None for none.
        oov_char: The id for a word that is not kept, or None to drop such words.
        index_from: What is added to a word's rank to give its id.
        nb_words: The old name of `num_words`.
    """
    owner = "reuters.load_data"
    check_test_split(owner, test_split)
    encoding = Encoding(
        owner, num_words or nb_words, skip_top, maxlen, start_char, oov_char, index_from
    )
    x, y = load_npz(fetch("reuters.npz", path), "x", "y")
    return split(encoding.apply(shuffled(seed, (x, y)))[0], test_split)


def get_word_index(path: PathLike = "reuters_word_index.json") -> dict[str, int]:
    """Each word's rank, from 1. Its id in `load_data` is the rank plus `index_from`."""
    return read_word_index("reuters_word_index.json", path)


def get_label_names() -> tuple[str, ...]:
    """The topics' names, in the order of their labels."""
    return tuple(_TOPICS.split())
