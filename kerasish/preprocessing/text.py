"""Words to ids and back. For text inside a model, see `layers.TextVectorization`."""

import hashlib
import json
import math
import os
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from kerasish.base import checks
from kerasish.base.types import Config
from kerasish.utils.directories import text_dataset_from_directory

__all__ = [
    "Tokenizer", "hashing_trick", "one_hot", "text_dataset_from_directory",
    "text_to_word_sequence", "tokenizer_from_json",
]  # fmt: skip

Analyzer = Callable[[str], Iterable[str]] | None
Texts = Iterable[str | Sequence[str]]

_PUNCTUATION = '!"#$%&()*+,-./:;<=>?@[\\]^_`{|}~\t\n'
_SETTINGS = ("num_words", "filters", "lower", "split", "char_level", "oov_token", "document_count")
_TABLES = ("word_counts", "word_docs", "index_docs", "index_word", "word_index")


def text_to_word_sequence(
    input_text: str, filters: str = _PUNCTUATION, lower: bool = True, split: str = " "
) -> list[str]:
    """The words of a text. Each character of `filters` separates words, as `split` does."""
    text = input_text.lower() if lower else input_text
    separated = text.translate(str.maketrans(dict.fromkeys(filters or "", split)))
    return list(filter(None, separated.split(split)))


def _md5(word: str) -> int:
    return int.from_bytes(hashlib.md5(word.encode(), usedforsecurity=False).digest())


def hashing_trick(
    text: str,
    n: int,
    hash_function: Callable[[str], int] | str | None = None,
    filters: str = _PUNCTUATION,
    lower: bool = True,
    split: str = " ",
    analyzer: Analyzer = None,
) -> list[int]:
    """An id from 1 to `n - 1` for each word. Two words may share one.

    The default is "md5", since Python's `hash` would give a saved model other ids in the next
    process. Where PYTHONHASHSEED fixes that, it is `hash`, as in Keras.
    """
    checks.number("hashing_trick", "n", n, least=2)
    if not callable(hash_function):
        name = checks.choice("hashing_trick", "hash_function", hash_function, (None, "md5"))
        is_fixed = os.environ.get("PYTHONHASHSEED", "").isdigit()
        hash_function = hash if is_fixed and not name else _md5
    words = analyzer(text) if analyzer else text_to_word_sequence(text, filters, lower, split)
    return [1 + hash_function(word) % (n - 1) for word in words]


def one_hot(
    input_text: str,
    n: int,
    filters: str = _PUNCTUATION,
    lower: bool = True,
    split: str = " ",
    analyzer: Analyzer = None,
) -> list[int]:
    """`hashing_trick` with its default hash. In spite of the name, it gives ids."""
    return hashing_trick(input_text, n, None, filters, lower, split, analyzer)


class Tokenizer:
    """Learns a vocabulary, and numbers its words from 1, the most frequent first.

    A text is a string, or a list of its words.

    Args:
        num_words: Only ids below this are used, though `word_index` lists every word.
        filters: Characters that separate words and are dropped. By default most punctuation.
        lower: Whether to turn texts to lower case.
        split: What stands between two words.
        char_level: Whether each character is a word.
        oov_token: The word that replaces unknown ones. Without it they are dropped.
        analyzer: Splits a text into words, in place of `filters`, `lower` and `split`.
        document_count: Where the count of texts starts, for "tfidf".
        nb_words: The old name of `num_words`.

    >>> tokenizer = kerasish.preprocessing.text.Tokenizer(oov_token="?")
    >>> tokenizer.fit_on_texts(["To be, or not to be"])
    >>> tokenizer.texts_to_sequences(["not to see"])
    [[5, 2, 1]]
    """

    @checks.known_keywords
    def __init__(
        self,
        num_words: int | None = None,
        filters: str = _PUNCTUATION,
        lower: bool = True,
        split: str = " ",
        char_level: bool = False,
        oov_token: str | None = None,
        analyzer: Analyzer = None,
        *,
        document_count: int = 0,
        nb_words: int | None = None,
    ) -> None:
        self.num_words = num_words or nb_words
        checks.number(self, "num_words", self.num_words or 0)
        self.filters, self.lower, self.split = filters, lower, split
        self.char_level, self.oov_token, self.analyzer = char_level, oov_token, analyzer
        self.document_count = document_count
        self.word_counts: dict[str, int] = OrderedDict()
        self.word_docs: dict[str, int] = defaultdict(int)
        self.index_docs: dict[int, int] = defaultdict(int)
        self.word_index: dict[str, int] = {}
        self.index_word: dict[int, str] = {}

    def _words_of_each(self, texts: Texts) -> Iterator[list[str]]:
        if isinstance(texts, str) and not self.char_level:
            raise ValueError(
                f"Tokenizer: got the string {texts!r:.60}, expected several texts. Pass [text]."
            )
        for position, text in enumerate(texts):
            if isinstance(text, list | tuple | np.ndarray):
                yield [w.lower() if self.lower and isinstance(w, str) else w for w in text]
            elif not isinstance(text, str):
                raise ValueError(
                    f"Tokenizer: got {text!r:.60} at index {position}, expected a string or a list "
                    "of words. Fill missing values with '', and decode bytes."
                )
            elif self.char_level:
                yield list(text.lower() if self.lower else text)
            elif isinstance(self.analyzer, str):
                raise ValueError(
                    f"This Tokenizer was saved with the analyzer {self.analyzer}, which JSON "
                    "cannot hold. Assign the function to its .analyzer."
                )
            elif self.analyzer:
                yield list(self.analyzer(text))
            else:
                yield text_to_word_sequence(text, self.filters, self.lower, self.split)

    def fit_on_texts(self, texts: Texts) -> None:
        """Adds the words of `texts` to the counts, and numbers all words anew."""
        counts: Counter[str] = Counter(self.word_counts)
        documents: Counter[str] = Counter(self.word_docs)
        added = 0
        for words in self._words_of_each(texts):
            counts.update(words)
            documents.update(iter(dict.fromkeys(words)))
            added += 1
        self.document_count += added
        self.word_counts.update(counts)
        self.word_docs.update(documents)
        reserved = [] if self.oov_token is None else [self.oov_token]
        ranked = reserved + [word for word, _ in counts.most_common()]
        self.word_index = {word: index for index, word in enumerate(ranked, 1)}
        self.index_word = {index: word for word, index in self.word_index.items()}
        self.index_docs.update({self.word_index[word]: n for word, n in documents.items()})

    def fit_on_sequences(self, sequences: Iterable[Iterable[int]]) -> None:
        """Counts the documents that each id is in, for the "tfidf" mode."""
        for sequence in sequences:
            self.document_count += 1
            for index in set(map(int, sequence)):
                self.index_docs[index] += 1

    def _unfitted(self, fix: str = "Call fit_on_texts first.") -> ValueError:
        return ValueError(f"This Tokenizer has not been fitted. {fix}")

    def _usable(self, ids: Iterable[int | None]) -> list[int]:
        """`ids`, with the unknown (None) and the too rare replaced or dropped."""
        if not self.word_index:
            raise self._unfitted()
        limit = self.num_words or math.inf
        unknown = None if self.oov_token is None else self.word_index.get(self.oov_token)
        replaced = (unknown if index is None or index >= limit else index for index in ids)
        return [index for index in replaced if index is not None]

    def texts_to_sequences_generator(self, texts: Texts) -> Iterator[list[int]]:
        """`texts_to_sequences`, one text at a time."""
        for words in self._words_of_each(texts):
            yield self._usable(map(self.word_index.get, words))

    def texts_to_sequences(self, texts: Texts) -> list[list[int]]:
        """A list of ids for each text."""
        return list(self.texts_to_sequences_generator(texts))

    def sequences_to_texts_generator(self, sequences: Iterable[Iterable[int]]) -> Iterator[str]:
        """`sequences_to_texts`, one sequence at a time."""
        for sequence in sequences:
            ids = self._usable(i if i in self.index_word else None for i in map(int, sequence))
            yield " ".join(str(self.index_word[index]) for index in ids)

    def sequences_to_texts(self, sequences: Iterable[Iterable[int]]) -> list[str]:
        """The words of each list of ids, joined by spaces."""
        return list(self.sequences_to_texts_generator(sequences))

    def texts_to_matrix(self, texts: Texts, mode: str = "binary") -> np.ndarray:
        """A row for each text and a column for each id, as in `sequences_to_matrix`."""
        return self.sequences_to_matrix(self.texts_to_sequences(texts), mode)

    def sequences_to_matrix(
        self, sequences: Sequence[Sequence[int]], mode: str = "binary"
    ) -> np.ndarray:
        """A row for each sequence. `mode` is "binary", "count", "freq" or "tfidf"."""
        mode = checks.choice(self, "mode", mode, ("binary", "count", "freq", "tfidf"))
        if not self.num_words and not self.word_index:
            raise self._unfitted("Call fit_on_texts first, or pass num_words.")
        if mode == "tfidf" and not self.document_count:
            raise self._unfitted("Call fit_on_texts or fit_on_sequences first.")
        width = int(self.num_words or len(self.word_index) + 1)
        matrix = np.zeros((len(sequences), width))
        for row, sequence in zip(matrix, sequences, strict=True):
            given = np.asarray(sequence, "float64")
            if (wrong := given[(given != np.floor(given)) | (given < 0)]).size:
                raise ValueError(
                    f"Tokenizer: got the id {wrong[0]}, expected a whole number from 0."
                )
            ids, counts = np.unique(given[given < width].astype(int), return_counts=True)
            if mode == "tfidf":
                documents = np.array([self.index_docs.get(i, 0) for i in ids.tolist()])
                row[ids] = (1 + np.log(counts)) * np.log1p(self.document_count / (1 + documents))
            else:
                row[ids] = 1 if mode == "binary" else counts / (len(given) if mode == "freq" else 1)
        return matrix

    def get_config(self) -> Config:
        """The settings and the vocabulary, with each table as a JSON string, as Keras has them."""
        settings = {name: getattr(self, name) for name in _SETTINGS}
        return settings | {name: json.dumps(getattr(self, name)) for name in _TABLES}

    def to_json(self, **kwargs: Any) -> str:
        """What `tokenizer_from_json` reads. `kwargs` go to `json.dumps`."""
        config = self.get_config()
        if (analyzer := self.analyzer) is not None:  # A name, so that no reader goes on without it.
            config["analyzer"] = getattr(analyzer, "__name__", None) or f"{analyzer!s:.80}"
        content = {"class_name": type(self).__name__, "config": config}
        return json.dumps(content, **kwargs)


def tokenizer_from_json(json_string: str | bytes) -> Tokenizer:
    """The inverse of `Tokenizer.to_json`, ours or Keras's."""
    problem = (
        f"tokenizer_from_json: got {json_string!r:.60}, expected what Tokenizer.to_json gives."
    )
    try:
        content = json.loads(json_string)
    except json.JSONDecodeError as error:
        raise ValueError(f"{problem} It is not JSON: {error}.") from None
    config = content.get("config") if isinstance(content, dict) else None
    if not isinstance(config, dict) or not config.keys() >= set(_TABLES):
        raise ValueError(problem)
    tables = {name: json.loads(config.pop(name)) for name in _TABLES}
    tokenizer = Tokenizer(**config)
    for name, table in tables.items():
        key_type = int if name.startswith("index") else str
        getattr(tokenizer, name).update({key_type(key): value for key, value in table.items()})
    return tokenizer
