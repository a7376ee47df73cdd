"""From raw text to token ids."""

import math
import re
import string
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from kerasish.base import checks
from kerasish.base.errors import describe
from kerasish.base.types import Shape, Tensor
from kerasish.graph.dry_run import is_dry_run
from kerasish.graph.tracing import kept_whole
from kerasish.layers.layer import family
from kerasish.layers.preprocessing.encoding import NO_ID
from kerasish.layers.preprocessing.lookup import Lookup
from kerasish.layers.shape_checks import wrong_shape

__all__ = ["TextVectorization"]

_STANDARDS = ("lower_and_strip_punctuation", "lower", "strip_punctuation", None)
_SPLITS = ("whitespace", "character", None)
_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}]")
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_ASCII_WORD = re.compile(r"\S+", re.ASCII)
_OTHER_SPACE = re.compile(r"[^\S \t\n\r\f\v]")


@family.register
class TextVectorization(Lookup, built_in=True):
    """Standardizes each text, splits it into tokens, and looks those up.

    Shapes: `(batch,)` or `(batch, 1)` strings in. Out, `(batch, tokens)` ids, in which 0 pads and 1
    is an unknown token; or a vector for each text.

    Args:
        max_tokens: The most ids to have, with those for padding and for unknown tokens.
        standardize: "lower_and_strip_punctuation", "lower", "strip_punctuation", None, or a
            function from `str` to `str`. Punctuation is ASCII's.
        split: "whitespace", "character", or a function from `str` to a list of them. With None, the
            last axis already holds tokens.
        ngrams: Use runs of up to this many tokens, or of just the lengths in a tuple.
        output_mode: "int" for a sequence of ids, "one_hot" for a vector for each token, or
            "multi_hot", "count" or "tf_idf" for one vector for each text.
        output_sequence_length: Pad or cut "int" output to this, not to the batch's longest text.
        ragged: Only False is accepted: outputs are padded.
        salt, oov_method: Has no effect, since all unknown tokens share one id.

    >>> layer = layers.TextVectorization(output_sequence_length=4)
    >>> layer.adapt(["The cat sat.", "The cat!", "The"])
    >>> layer.get_vocabulary()
    ['', '[UNK]', 'the', 'cat', 'sat']
    >>> layer(["The dog sat"]).tolist()
    [[2, 1, 4, 0]]
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        standardize: str | Callable[[str], str] | None = "lower_and_strip_punctuation",
        split: str | Callable[[str], Iterable[str]] | None = "whitespace",
        ngrams: int | Sequence[int] | None = None,
        output_mode: str = "int",
        output_sequence_length: int | None = None,
        pad_to_max_tokens: bool = False,
        vocabulary: Any = None,
        idf_weights: Any = None,
        sparse: bool = False,
        ragged: bool = False,
        encoding: str = "utf-8",
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            max_tokens,
            num_oov_indices=1,
            mask_token="",
            oov_token="[UNK]",
            vocabulary=vocabulary,
            idf_weights=idf_weights,
            invert=False,
            output_mode=output_mode,
            pad_to_max_tokens=pad_to_max_tokens,
            sparse=sparse,
            encoding=encoding,
            name=name,
            **kwargs,
        )
        checks.unsupported(self, ragged=ragged)
        if not callable(standardize):
            standardize = checks.choice(self, "standardize", standardize, _STANDARDS)
        if not callable(split):
            split = checks.choice(self, "split", split, _SPLITS)
        if isinstance(ngrams, list | tuple) and ngrams:
            ngrams = checks.integers(self, "ngrams", ngrams, len(ngrams))
        elif ngrams is not None:
            ngrams = checks.integer(self, "ngrams", ngrams)
        length = output_sequence_length
        if length is not None:
            length = checks.integer(self, "output_sequence_length", length)
            if self.output_mode != "int":
                expected = f"None, since output_mode is {self.output_mode!r}"
                raise checks.refuse(self, "output_sequence_length", length, expected)
        self.standardize, self.split, self.ngrams = standardize, split, ngrams
        self.output_sequence_length = length

    def _install(self, tokens: list, idf_weights: np.ndarray | None) -> None:
        super()._install(tokens, idf_weights)
        # Keras knows only ASCII's capitals and spaces. A vocabulary with other ones in its tokens
        # was made by that rule, and needs it for those tokens to be found.
        joined = "".join(token for token in tokens if not token.isascii())
        self._lowers_only_ascii = joined.lower() != joined.translate(_ASCII_LOWER)
        self._splits_only_at_ascii = bool(_OTHER_SPACE.search(joined))

    def adapt(self, data: Any, batch_size: int | None = None, steps: int | None = None) -> None:  # type: ignore[override]
        """Learns the vocabulary, most frequent token first, from texts or from batches of them."""
        super().adapt(data, steps, batch_size=batch_size)

    # --- From a text to its tokens.

    def _returned_string(self, name: str, value: Any) -> str:
        if isinstance(value, np.ndarray) and not value.ndim:  # As NumPy's string functions give.
            value = value.item()
        if not isinstance(value, str):
            raise TypeError(
                f"{describe(self)}: its {name} function gave {value!r:.60}, expected a str. It "
                "gets one text at a time, as a Python str."
            )
        return str(value)

    def _standardized(self, text: str, as_vocabulary: bool) -> str:
        if callable(self.standardize):
            return self._returned_string("standardize", self.standardize(text))
        if "lower" in (self.standardize or ""):
            only_ascii = as_vocabulary and self._lowers_only_ascii
            text = text.translate(_ASCII_LOWER) if only_ascii else text.lower()
        return _PUNCTUATION.sub("", text) if "strip" in (self.standardize or "") else text

    def _pieces(self, text: str, as_vocabulary: bool) -> list[str]:
        if callable(self.split):
            pieces = self.split(text)
            if isinstance(pieces, str) or not isinstance(pieces, Iterable):
                raise TypeError(
                    f"{describe(self)}: its split function gave {pieces!r:.60}, expected a list "
                    "of str. It gets one text at a time, as a Python str."
                )
            return [self._returned_string("split", piece) for piece in pieces]
        if self.split == "whitespace":
            only_ascii = as_vocabulary and self._splits_only_at_ascii
            return _ASCII_WORD.findall(text) if only_ascii else text.split()
        return list(text) if self.split else [text]

    @property
    def _run_lengths(self) -> Sequence[int]:
        return range(1, self.ngrams + 1) if isinstance(self.ngrams, int) else self.ngrams or (1,)

    def _sample_shape(self, shape: tuple) -> tuple:
        """The axes along which the input has one list of tokens after another."""
        if self.split is not None and len(shape) > 1 and shape[-1] not in (1, None):
            fix = "For text that is already split into tokens, pass split=None."
            raise wrong_shape(self, shape, "(batch,) or (batch, 1)", fix)
        return shape if self.split is not None and len(shape) == 1 else shape[:-1]

    def _documents(self, array: np.ndarray, as_vocabulary: bool = False) -> Iterable[list]:
        count = math.prod(self._sample_shape(array.shape))
        for texts in self._tokens_in(array).reshape(count, array.size // max(count, 1)).tolist():
            words = [
                piece
                for text in texts
                for piece in self._pieces(self._standardized(text, as_vocabulary), as_vocabulary)
            ]
            tokens = []
            for n in self._run_lengths:
                starts = range(len(words) - n + 1)
                tokens += words if n == 1 else [" ".join(words[i : i + n]) for i in starts]
            yield tokens

    # --- From tokens to the output.

    def _output_shape(self, input_shape: tuple, longest: int | None) -> tuple:
        samples = self._sample_shape(input_shape)
        if self.split is None and not input_shape and self.output_mode == "int":
            return (self.output_sequence_length,) if self.output_sequence_length else ()
        if self.output_mode == "int":
            return (*samples, self.output_sequence_length or longest)
        if self.output_mode == "one_hot" and self.split is not None:
            return (*samples, longest, self._width)
        return self._encoded_shape((*samples, longest))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape, longest = tuple(input_shape), None
        if self.split is None and shape and shape[-1] is not None:
            longest = sum(max(shape[-1] - n + 1, 0) for n in self._run_lengths)
        return self._output_shape(shape, longest)

    @kept_whole("text_vectorization")
    def call(self, inputs: Tensor) -> Tensor:
        self._require_vocabulary()
        documents = self._documents(inputs, as_vocabulary=True)
        rows = [self._ids_of(tokens[: self.output_sequence_length]) for tokens in documents]
        longest = self.output_sequence_length or max(map(len, rows), default=0)
        if not longest and self.split is not None and is_dry_run():
            # Shapes are found on empty texts. This one must suit a convolution, and show as free.
            longest = 32 * min(len(rows), 3)
        ids = np.full((len(rows), longest), 0 if self.output_mode == "int" else NO_ID, "int64")
        for padded, row in zip(ids, rows, strict=True):
            padded[: len(row)] = row
        shape = self._output_shape(tuple(inputs.shape), longest)
        return self._encode(ids.reshape(shape) if self.output_mode == "int" else ids, shape)
