"""IMDB: film reviews, labelled 0 for negative and 1 for positive."""

from kerasish.base import checks
from kerasish.base.types import PathLike
from kerasish.datasets.pickles import load_npz
from kerasish.datasets.sources import fetch
from kerasish.datasets.splits import Splits, shuffled
from kerasish.datasets.words import Encoding, read_word_index

__all__ = ["get_word_index", "load_data"]


@checks.known_keywords
def load_data(
    path: PathLike = "imdb.npz",
    num_words: int | None = None,
    skip_top: int = 0,
    maxlen: int | None = None,
    seed: int | None = 113,
    start_char: int | None = 1,
    oov_char: int | None = 2,
    index_from: int = 3,
    *,
    nb_words: int | None = None,
) -> Splits:
    """25,000 training and 25,000 test reviews, each a list of word ids.

    Args:
        path: Where the download is kept: inside the cache, unless it is absolute.
        num_words: Ids from this one up become `oov_char`.
        skip_top: Ids below this one become `oov_char`.
        maxlen: Texts of this length or more are left out.
        seed: Chooses the order of the reviews.
        start_char: The id that starts each text, or None for none.
        oov_char: The id for a word that is not kept, or None to drop such words.
        index_from: What is added to a word's rank to give its id.
        nb_words: The old name of `num_words`.
    """
    encoding = Encoding(
        "imdb.load_data", num_words or nb_words, skip_top, maxlen, start_char, oov_char, index_from
    )
    x, y, x_test, y_test = load_npz(
        fetch("imdb.npz", path), "x_train", "y_train", "x_test", "y_test"
    )
    train, test = encoding.apply(shuffled(seed, (x, y), (x_test, y_test)))
    return train, test


def get_word_index(path: PathLike = "imdb_word_index.json") -> dict[str, int]:
    """Each word's rank, from 1. Its id in `load_data` is the rank plus `index_from`."""
    return read_word_index("imdb_word_index.json", path)
