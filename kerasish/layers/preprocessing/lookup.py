"""Layers that give each token its position in a vocabulary."""

import codecs
import heapq
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from kerasish.base import checks, dtypes
from kerasish.base.errors import describe
from kerasish.base.types import Config, Tensor
from kerasish.graph.dry_run import is_dry_run
from kerasish.graph.tracing import kept_whole
from kerasish.layers.layer import family
from kerasish.layers.preprocessing import adapting, values
from kerasish.layers.preprocessing.encoding import MODES, NO_ID, Encoder
from kerasish.layers.preprocessing.hashing import Salt, buckets, checked_salt
from kerasish.layers.preprocessing.vocabulary_file import read_tokens
from kerasish.tensors.convert import as_array, as_tensor

__all__ = ["IntegerLookup", "StringLookup"]

_MOST_UNKNOWN = 2**24  # The table lists each of these ids, and a file may ask for any number.


class Lookup(Encoder, adapting.HasAdaptedState, built_in=True):
    """Ids run: the mask token's (in "int" mode), those for unknown tokens, the vocabulary's.

    Args:
        max_tokens: The most ids to have, with those for the mask and for unknown tokens. `adapt`
            keeps the most frequent tokens.
        num_oov_indices: How many ids unknown tokens are spread over. With 0 they are an error.
        mask_token: A token that gets id 0, and counts for nothing in a vector.
        oov_token: What stands for unknown tokens in `get_vocabulary` and with `invert`.
        vocabulary: A list, or the path of a file with a token on each line. Without it, call
            `adapt`.
        idf_weights: For "tf_idf", a weight for each item of `vocabulary`.
        invert: Whether to give each id its token instead.
        output_mode: "int" for ids, "one_hot" for a vector for each token, or "multi_hot", "count"
            or "tf_idf" for one vector of all tokens of a sample.
        pad_to_max_tokens: Makes vectors `max_tokens` long, whatever the vocabulary's size.
        encoding: Of strings that come as bytes, and of a vocabulary file.
        salt: An int or two that key the hash of unknown tokens, as in `Hashing`. It matters only
            where there are several ids for them.
        oov_method: Has no effect on strings, which are always hashed.
        vocabulary_size: In a config of Keras's, the size of a vocabulary that is yet to be loaded.
        has_input_vocabulary: In a config, False says that `vocabulary` came from `adapt`.
    """

    _token_type: type = str

    def __init__(
        self,
        max_tokens: int | None,
        num_oov_indices: int,
        mask_token: Any,
        oov_token: Any,
        vocabulary: Any,
        idf_weights: Any,
        invert: bool,
        output_mode: str,
        pad_to_max_tokens: bool,
        sparse: bool,
        encoding: str = "utf-8",
        salt: Salt = None,
        oov_method: str = "floormod",
        vocabulary_size: int | None = None,
        has_input_vocabulary: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_mode, (*MODES, "tf_idf"), sparse, **kwargs)
        self.num_oov_indices = checks.integer(self, "num_oov_indices", num_oov_indices, least=0)
        if self.num_oov_indices > _MOST_UNKNOWN:
            fix = "For more buckets, use Hashing."
            raise checks.refuse(self, "num_oov_indices", num_oov_indices, "at most 2**24", fix)
        self.mask_token, self.oov_token = (
            None if token is None else self._tokens_in([token]).item()
            for token in (mask_token, oov_token)
        )
        if max_tokens is not None:
            least, fix = len(self._specials) + 1, "It includes the mask and the unknown tokens."
            max_tokens = checks.integer(self, "max_tokens", max_tokens, max(least, 2), fix)
        elif pad_to_max_tokens:
            raise checks.refuse(self, "max_tokens", None, "an int, for pad_to_max_tokens")
        if invert and self.output_mode != "int":
            raise checks.refuse(self, "output_mode", output_mode, "'int', for invert=True")
        try:
            codecs.lookup(encoding)
        except LookupError:
            raise checks.refuse(self, "encoding", encoding, "a name such as 'utf-8'") from None
        self.max_tokens, self.pad_to_max_tokens, self.invert = max_tokens, pad_to_max_tokens, invert
        self.encoding, self.salt = encoding, checked_salt(self, salt)
        self.oov_method = checks.choice(self, "oov_method", oov_method, ("floormod", "farmhash"))
        self._kerasish_takes_text = self._token_type is str and not invert
        self._can_adapt = vocabulary is None or not has_input_vocabulary
        self._coming_size = (
            vocabulary_size if (vocabulary_size or 0) > len(self._specials) else None
        )
        self._install([], None)
        if vocabulary is not None:
            self.set_vocabulary(vocabulary, idf_weights)
        elif idf_weights is not None:
            raise checks.refuse(self, "vocabulary", None, "the tokens that idf_weights are for")

    def _kerasish_constructed(self) -> None:
        super()._kerasish_constructed()
        # The argument may be something that cannot be copied, such as a dict's keys.
        recorded = vars(self)["_kerasish_arguments"]
        if "vocabulary" in recorded:
            recorded["vocabulary"] = None

    def _tokens_in(self, data: Any) -> np.ndarray:
        array = values.on_host(self, data)
        if self._token_type is int:
            return values.integers(self, array)
        return values.strings(self, array, vars(self).get("encoding", "utf-8"))

    # --- The vocabulary.

    @property
    def _specials(self) -> list:
        has_mask = self.mask_token is not None and self.output_mode == "int"
        return [self.mask_token] * has_mask + [self.oov_token] * self.num_oov_indices

    @property
    def _width(self) -> int | None:
        if self.pad_to_max_tokens:
            return self.max_tokens
        return self.vocabulary_size() if self._tokens else self._coming_size

    def get_vocabulary(self, include_special_tokens: bool = True) -> list:
        """The tokens in the order of their ids."""
        return self._specials * bool(include_special_tokens) + self._tokens

    def vocabulary_size(self) -> int:
        """The number of ids, with those for the mask and for unknown tokens."""
        return len(self._specials) + len(self._tokens)

    def set_vocabulary(self, vocabulary: Any, idf_weights: Any = None) -> None:
        """Takes a list, or the path of a file with a token on each line.

        It may start with the special tokens. "tf_idf" needs a weight for each token given.
        """
        if isinstance(vocabulary, str | os.PathLike):
            vocabulary = read_tokens(
                self, vocabulary, self.encoding, self._token_type, self._specials
            )
        elif isinstance(vocabulary, set | frozenset):
            raise ValueError(
                f"{describe(self)}: got a set as vocabulary, whose order changes from run to run. "
                "Pass sorted(vocabulary)."
            )
        elif isinstance(vocabulary, Mapping) or not isinstance(vocabulary, Iterable):
            raise checks.refuse(self, "vocabulary", type(vocabulary), "a list or a path")
        elif not hasattr(vocabulary, "__array__"):
            vocabulary = list(vocabulary)
        given = self._tokens_in(vocabulary)
        if given.ndim != 1 or not given.size:
            raise ValueError(
                f"{describe(self)}: got a vocabulary of shape {given.shape}, expected a flat list "
                "with at least one token."
            )
        self._install(*self._checked(given.tolist(), idf_weights))

    def _checked(self, given: list, idf_weights: Any) -> tuple[list, np.ndarray | None]:
        """The tokens without the special ones, and a weight for every id."""
        owner, specials = describe(self), self._specials
        skipped = len(specials) if given[: len(specials)] == specials else 0
        tokens, size = given[skipped:], len(specials) + len(given) - skipped
        if len(set(tokens)) < len(tokens):
            token = Counter(tokens).most_common(1)[0][0]
            first, second = [i for i, other in enumerate(given, 1) if other == token][:2]
            raise ValueError(
                f"{owner}: the vocabulary has {token!r} twice, as items {first} and {second}. "
                "List each token once."
            )
        for reserved in (self.mask_token, self.oov_token)[: 1 + bool(self.invert)]:
            if reserved in tokens:
                raise ValueError(
                    f"{owner}: the vocabulary has the reserved token {reserved!r} as item "
                    f"{given.index(reserved) + 1}. Leave it out, or start with exactly {specials}."
                )
        if self.max_tokens is not None and size > self.max_tokens:
            raise ValueError(
                f"{owner}: the vocabulary needs {size} ids with the special tokens, expected at "
                f"most max_tokens={self.max_tokens}."
            )
        if not self.pad_to_max_tokens:
            self._check_width_can_be(size)
        if (idf_weights is None) == (self.output_mode == "tf_idf"):
            raise ValueError(
                f"{owner}: idf_weights go with output_mode='tf_idf', and it needs them."
            )
        if idf_weights is None:
            return tokens, None
        weights = values.finite_numbers(self, values.on_host(self, idf_weights))
        if weights.shape != (len(given),):
            raise ValueError(
                f"{owner}: got idf_weights of shape {weights.shape}, expected one for each of the "
                f"{len(given)} tokens."
            )
        unknown = [weights.mean()] * (size - len(given))
        return tokens, np.concatenate([unknown, weights]).astype("float32")

    def _install(self, tokens: list, idf_weights: np.ndarray | None) -> None:
        self._tokens, self._idf_weights = tokens, idf_weights
        self._ids = {token: i for i, token in enumerate(tokens, len(self._specials))}
        if self.mask_token is not None:
            self._ids[self.mask_token] = 0 if self.output_mode == "int" else NO_ID

    # --- Learning it.

    def adapt(self, data: Any, steps: int | None = None, *, batch_size: int | None = None) -> None:
        """Learns the vocabulary, most frequent token first, from an array or from batches."""
        if not self._can_adapt:
            raise ValueError(
                f"{describe(self)} was given a vocabulary, which adapt would replace. Leave out "
                "the vocabulary, or the call of adapt."
            )
        counts: Counter[Any] = Counter()
        documents_with: Counter[Any] = Counter()
        documents, is_whole = 0, adapting.is_one_array(data)
        for array in adapting.arrays_in(self, data, batch_size, steps):
            # One array has a sample in each row, but a flat batch is a single sample.
            for tokens in self._documents(
                array[:, None] if is_whole and array.ndim == 1 else array
            ):
                counts.update(tokens)
                if self.output_mode == "tf_idf":
                    documents += 1
                    documents_with.update(set(tokens))
        del counts[self.mask_token], counts[self.oov_token]
        if not counts:
            raise ValueError(f"{describe(self)}: adapt found no token in its data.")
        room = len(counts) if self.max_tokens is None else self.max_tokens - len(self._specials)
        kept = heapq.nlargest(room, counts, key=lambda token: (counts[token], token))
        weights = None
        if self.output_mode == "tf_idf":
            weights = np.log1p(documents / np.array([1 + documents_with[x] for x in kept]))
        self._install(*self._checked(kept, weights))

    def _documents(self, array: np.ndarray) -> Iterable[list]:
        tokens = self._tokens_in(array)
        is_one = self.output_mode != "tf_idf" or tokens.ndim == 1
        return tokens.reshape(1 if is_one else len(tokens), -1).tolist()

    # --- Keeping it.

    def _kerasish_adapted(self) -> Config | None:
        if not self._tokens:
            return None
        weights = None if self._idf_weights is None else self._idf_weights.tolist()
        return {"special": self._specials, "tokens": self._tokens, "idf_weights": weights}

    def _kerasish_check_adapted(self, state: Config) -> None:
        if state["special"] != self._specials:
            raise ValueError(
                f"the file's vocabulary starts with {state['special']}, the model's with "
                f"{self._specials}"
            )
        if set(map(type, state["tokens"])) != {self._token_type}:
            raise ValueError(f"the file's tokens are not all of type {self._token_type.__name__}")
        self._checked(state["special"] + state["tokens"], state["idf_weights"])

    def _kerasish_restore_adapted(self, state: Config | None) -> None:
        tokens, weights = (state["tokens"], state["idf_weights"]) if state else ([], None)
        self._install(tokens, None if weights is None else np.array(weights, "float32"))

    def _kerasish_idf_weights(self) -> np.ndarray | None:
        """As Keras keeps them: one for each column of the output."""
        weights = self._idf_weights
        return None if weights is None else np.pad(weights, (0, (self._width or 0) - len(weights)))

    def get_config(self) -> Config:
        state = self._kerasish_adapted() or {"tokens": None, "idf_weights": None}
        # The special tokens are listed only where they have weights.
        listed = self.get_vocabulary(state["idf_weights"] is not None)
        config = super().get_config() | {
            "vocabulary": listed or None,
            "idf_weights": state["idf_weights"],
            "vocabulary_size": self.vocabulary_size() if self._tokens else self._coming_size,
        }
        config.pop("has_input_vocabulary", None)
        return config | ({"has_input_vocabulary": False} if listed and self._can_adapt else {})

    @classmethod
    def from_config(cls, config: Config) -> Self:
        if isinstance(path := config.get("vocabulary"), str):
            raise ValueError(
                f"{cls.__name__}: the config names the file {path!r} as its vocabulary, and "
                "loading reads no other file. Put the list of tokens in its place."
            )
        return super().from_config(config)

    # --- Using it.

    def _kerasish_output_dtype(self, input_dtypes: Sequence[str]) -> str:
        if self.invert:
            return "string" if self._token_type is str else "int64"
        return super()._kerasish_output_dtype(input_dtypes)

    def _encoded_shape(self, shape: tuple) -> tuple:
        # As in Keras, a bare token's one-hot vector comes as a batch of one.
        return super()._encoded_shape(shape or (1,) * (self.output_mode == "one_hot"))

    def _require_vocabulary(self) -> None:
        has_shape = self.output_mode == "int" or self._width is not None
        if not self._tokens and not (has_shape and is_dry_run()):
            raise ValueError(
                f"{describe(self)} has no vocabulary yet. Call adapt(data) or set_vocabulary, or "
                "load weights that kerasish saved."
            )

    def _ids_of(self, tokens: list) -> list[int]:
        count = self.num_oov_indices
        first = len(self._specials) - count
        if count == 1 or is_dry_run():
            return [self._ids.get(token, first) for token in tokens]
        unknown = [token for token in dict.fromkeys(tokens) if token not in self._ids]
        if unknown and not count:
            raise ValueError(
                f"{describe(self)}: got {unknown[0]!r:.60}, which is not in its vocabulary. Add "
                "it, or allow unknown tokens with num_oov_indices=1."
            )
        if not unknown or (self._token_type is int and self.oov_method == "floormod"):
            slots = [token % count for token in unknown]
        else:
            slots = buckets(self, unknown, count, self.salt)
        found = dict(zip(unknown, slots, strict=True))
        return [first + found[x] if x in found else self._ids[x] for x in tokens]

    def _encode(self, ids: np.ndarray, shape: tuple | None = None) -> Tensor:
        encoded, weights = super()._encode(ids, shape), self._kerasish_idf_weights()
        if weights is None:
            return encoded
        return encoded * as_tensor(weights, self._kerasish_output_dtype(()))

    def _tokens_at(self, ids: np.ndarray) -> Tensor:
        specials, tokens = self._specials, self._tokens
        start, stop = len(specials), self.vocabulary_size()
        named = dict(enumerate(specials))
        found = [
            tokens[i - start] if start <= i < stop else named.get(i, self.oov_token)
            for i in ids.ravel().tolist()
        ]
        if self._token_type is str:
            from kerasish.data.dataset.elements import Array  # With all of `Dataset`, so late.

            return np.array(found, object).reshape(ids.shape).view(Array)
        return as_tensor(np.array(found, "int64").reshape(ids.shape))

    @kept_whole("lookup")
    def call(self, inputs: Tensor) -> Tensor:
        self._require_vocabulary()
        if self.invert:
            return self._tokens_at(values.integers(self, as_array(inputs)))
        tokens = self._tokens_in(inputs)
        ids = self._ids_of(tokens.ravel().tolist())
        return self._encode(np.array(ids, "int64").reshape(tokens.shape))


@family.register
class StringLookup(Lookup, built_in=True):
    """Gives each string its id in a vocabulary, which is given or learned by `adapt`.

    Ids run: the mask token's if there is one, those for unknown strings, the vocabulary's.

    Args:
        vocabulary: A list, or the path of a file with a string on each line. Without it, call
            `adapt`.

    >>> layer = layers.StringLookup()
    >>> layer.adapt(["dog", "cat", "dog"])
    >>> layer.get_vocabulary(), layer(["cat", "emu"]).tolist()
    (['[UNK]', 'dog', 'cat'], [2, 0])
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: str | None = None,
        oov_token: str = "[UNK]",
        vocabulary: Any = None,
        idf_weights: Any = None,
        invert: bool = False,
        output_mode: str = "int",
        pad_to_max_tokens: bool = False,
        sparse: bool = False,
        encoding: str = "utf-8",
        name: str | None = None,
        salt: Salt = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            max_tokens,
            num_oov_indices,
            mask_token,
            oov_token,
            vocabulary,
            idf_weights,
            invert,
            output_mode,
            pad_to_max_tokens,
            sparse,
            encoding,
            salt,
            name=name,
            **kwargs,
        )


@family.register
class IntegerLookup(Lookup, built_in=True):
    """Gives each integer its id in a vocabulary, which is given or learned by `adapt`.

    The integers may have any size up to int64, and need not be consecutive. Ids run: the mask
    token's if there is one, those for unknown integers, the vocabulary's.

    Args:
        vocabulary_dtype: There is only "int64".
        oov_method: How unknown integers are spread over `num_oov_indices`: by their remainder
            ("floormod"), or by a hash ("farmhash").
        salt: With `oov_method="farmhash"`, an int or two that key the hash, as in `Hashing`.

    >>> layers.IntegerLookup(vocabulary=[404, 200, 500])([200, 500, 301]).tolist()
    [2, 3, 0]
    """

    _token_type = int

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: int | None = None,
        oov_token: int = -1,
        vocabulary: Any = None,
        vocabulary_dtype: str = "int64",
        idf_weights: Any = None,
        invert: bool = False,
        output_mode: str = "int",
        sparse: bool = False,
        pad_to_max_tokens: bool = False,
        oov_method: str = "floormod",
        salt: Salt = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            max_tokens,
            num_oov_indices,
            mask_token,
            oov_token,
            vocabulary,
            idf_weights,
            invert,
            output_mode,
            pad_to_max_tokens,
            sparse,
            salt=salt,
            oov_method=oov_method,
            name=name,
            **kwargs,
        )
        dtype = dtypes.standardize_dtype(vocabulary_dtype)
        self.vocabulary_dtype = checks.choice(self, "vocabulary_dtype", dtype, ("int64",))
        if salt is not None and self.oov_method != "farmhash":
            raise checks.refuse(self, "oov_method", oov_method, "'farmhash', for a salt")
