"""What IMDB and Reuters share: texts stored as the ranks of their words by frequency."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from kerasish.base import checks
from kerasish.base.types import PathLike
from kerasish.datasets.sources import fetch
from kerasish.datasets.splits import Pair


def read_word_index(name: str, path: PathLike) -> dict[str, int]:
    return json.loads(fetch(name, path).read_bytes())


def _array_of_lists(texts: Iterable[list[int]]) -> np.ndarray:
    return np.fromiter(texts, object)


@dataclass
class Encoding:
    """How ranks become ids. The fields are the arguments of `imdb.load_data`."""

    owner: str
    num_words: int | None
    skip_top: int
    maxlen: int | None
    start_char: int | None
    oov_char: int | None
    index_from: int

    def __post_init__(self) -> None:
        for name in "num_words", "skip_top", "maxlen":
            checks.number(self.owner, name, getattr(self, name) or 0)

    def _short_enough(self, texts: np.ndarray, labels: np.ndarray) -> Pair:
        start, offset = [] if self.start_char is None else [self.start_char], self.index_from or 0
        kept = np.array([len(start) + len(text) < (self.maxlen or np.inf) for text in texts])
        if not kept.any():
            raise ValueError(
                f"{self.owner}: no text is shorter than maxlen={self.maxlen}. Raise it, or leave "
                "it out and cut the texts with pad_sequences."
            )
        ids = (start + [rank + offset for rank in text] for text in texts[kept])
        return _array_of_lists(ids), labels[kept]

    def _in_vocabulary(self, text: list[int], limit: int) -> list[int]:
        least, unknown = self.skip_top, self.oov_char
        if unknown is None:
            return [word for word in text if least <= word < limit]
        return [word if least <= word < limit else unknown for word in text]

    def apply(self, pairs: list[Pair]) -> list[Pair]:
        pairs = [self._short_enough(*pair) for pair in pairs]
        # Keras drops the one rarest word here, and scripts size their Embedding to match.
        limit = self.num_words or max(max(text, default=0) for x, _ in pairs for text in x)
        return [
            (_array_of_lists(self._in_vocabulary(text, limit) for text in x), y) for x, y in pairs
        ]
