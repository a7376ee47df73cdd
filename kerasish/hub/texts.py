"""From strings to the token ids that a preset reads."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, text
from kerasish.base.extras import require
from kerasish.base.types import Config, Nest, PathLike
from kerasish.graph import tags
from kerasish.graph.symbol import KerasTensor
from kerasish.hub import presets

IDS, MASK = "input_ids", "attention_mask"
_KERAS_HUB_NAMES = {"token_ids": IDS, "padding_mask": MASK, "segment_ids": "token_type_ids"}
_LENGTH = "kerasish_sequence_length"  # Among the tokenizer's options, so that a preset keeps it.
_NO_LIMIT = 10**9  # A tokenizer without a limit states a huge one.
_KEPT = "chat_template", "clean_up_tokenization_spaces", "model_input_names", "model_max_length"


def most_positions(config: Any) -> int | None:
    positions = getattr(config.get_text_config(), "max_position_embeddings", None)
    return positions if positions and positions > 0 else None


def strings_of(owner: object, batch: Any) -> list[str]:
    items = [x.decode() if isinstance(x, bytes) else x for x in batch]
    for item in items:
        if not isinstance(item, str):
            raise checks.refuse(owner, "a text", item, "a string", has_type=False)
    return [*map(str, items)]


class TextPreprocessor:
    """Tokenizes a batch, and pads it to its longest text.

    Attributes:
        tokenizer: That of `transformers`. Without one, only token ids are taken.
        sequence_length: Texts are cut after so many tokens. By default the most that fit.
    """

    def __init__(self, config: Any, tokenizer: Any = None) -> None:
        self.config, self.tokenizer = config, tokenizer
        if tokenizer is not None and tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token

    @classmethod
    def from_source(cls, source: presets.Source, config: Any) -> Self:
        if not source.has("tokenizer*", "vocab.*", "*.model"):
            return cls(config)
        tokenizer = source.read("AutoTokenizer")
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:  # It is made up, with no error.
            raise source.error("its tokenizer has no vocabulary. Use another copy.")
        return cls(config, tokenizer)

    @property
    def _limit(self) -> int | None:
        stated = self.tokenizer.model_max_length
        return min((n for n in (stated, most_positions(self.config)) if n and n < _NO_LIMIT),
                   default=None)  # fmt: skip

    @property
    def sequence_length(self) -> int | None:
        return self.required_tokenizer().init_kwargs.get(_LENGTH) or self._limit

    @sequence_length.setter
    def sequence_length(self, length: int) -> None:
        least = self.required_tokenizer().num_special_tokens_to_add() + 1
        length = checks.integer(self, "sequence_length", length, least)
        if length > (self._limit or length):
            raise checks.refuse(self, "sequence_length", length, f"at most {self._limit}")
        self.tokenizer.init_kwargs[_LENGTH] = length

    def required_tokenizer(self) -> Any:
        if self.tokenizer is None:
            raise ValueError(
                "This model has no tokenizer, so it takes token ids and no strings. Save a "
                "tokenizer into its preset's folder."
            )
        return self.tokenizer

    def tokens(self, texts: np.ndarray, cut: bool = True) -> dict[str, list[list[int]]]:
        """Unpadded. `texts` has a string in each row, or a pair."""
        tokenizer = self.required_tokenizer()
        if texts.shape[1:] not in ((), (1,), (2,)) or not texts.ndim:
            raise ValueError(
                f"Got strings of shape {texts.shape}, expected a list of texts or of pairs."
            )
        columns = [strings_of(self, column) for column in texts.reshape(len(texts), -1).T]
        length = self.sequence_length if cut else None
        found = tokenizer(
            *columns, truncation=bool(length), max_length=length, return_attention_mask=True,
            verbose=False,
        )  # fmt: skip
        # An empty text may have no token, and a model needs one.
        starts = tokenizer.bos_token_id, tokenizer.eos_token_id, 0
        first = {IDS: next(token for token in starts if token is not None), MASK: 1}
        return {name: [row or [first.get(name, 0)] for row in found[name]] for name in found}

    def padded(self, tokens: Mapping[str, Sequence[Sequence[int]]], left: bool) -> Config:
        # Some classifiers find the last token by their config's id for padding.
        known = getattr(self.config, "pad_token_id", None), self.tokenizer.pad_token_id, 0
        padding = next(token for token in known if token is not None and token >= 0)
        length, batch = max(map(len, tokens[IDS])), {}
        for name, rows in tokens.items():
            batch[name] = np.full((len(rows), length), padding if name == IDS else 0, "int64")
            for into, row in zip(batch[name], rows, strict=True):
                into[slice(length - len(row), None) if left else slice(len(row))] = row
        return batch

    def __call__(self, inputs: Nest) -> Config:
        """The module's arguments, from strings, ids, `[ids, mask]` or a tokenizer's dict."""
        if text.holds_text(inputs):
            left = getattr(self.config, "summary_type", None) == "last"  # As XLNet reads it.
            batch = self.padded(self.tokens(np.asarray(inputs, object)), left)
            return {name: kernels.from_numpy(array) for name, array in batch.items()}
        if not isinstance(inputs, Mapping):
            parts = inputs if isinstance(inputs, list | tuple) else [inputs]
            inputs = dict(zip([*_KERAS_HUB_NAMES][: len(parts)], parts, strict=True))
        batch = {_KERAS_HUB_NAMES.get(name, name): x for name, x in inputs.items()}
        ids: Any = batch.get(IDS)
        if not kernels.is_tensor(ids) or ids.ndim != 2 or kernels.dtype(ids) in dtypes.FLOATS:
            found = {k: (tuple(x.shape), str(x.dtype)) for k, x in inputs.items() if x is not None}
            raise ValueError(
                f"Got {found}, expected strings, or integer token ids of shape (batch, length), "
                f"alone or in a dict under {IDS!r}."
            )
        if batch.get(MASK) is None:
            batch[MASK] = self._mask_for(ids)
        return {name: kernels.cast(x, "int64") for name, x in batch.items() if x is not None}

    def _mask_for(self, ids: Any) -> Any:
        """Padding shows in the ids only if its token means nothing else."""
        if (mask := tags.mask_of(ids)) is not None:
            return mask
        tokenizer = self.tokenizer
        if tokenizer is None or tokenizer.pad_token in (tokenizer.eos_token, tokenizer.unk_token):
            return ops.ones_like(ids)
        return ops.not_equal(ids, tokenizer.pad_token_id)

    def input_spec(self) -> Nest:
        return KerasTensor((None, None), "int64")

    def as_rows(self, inputs: Nest) -> Nest:
        return inputs

    def save(self, folder: PathLike) -> None:
        if self.tokenizer is not None:
            self.tokenizer.save_pretrained(folder)

    def get_config(self) -> Config | None:
        if (tokenizer := self.tokenizer) is None:
            return None
        if not tokenizer.is_fast:
            raise ValueError(
                f"A {type(tokenizer).__name__} cannot be put in a config. Use save_to_preset."
            )
        # The last call's truncation and padding are in there.
        rules = json.loads(tokenizer.backend_tokenizer.to_str())
        return {
            "rules": json.dumps(rules | {"truncation": None, "padding": None}),
            "special_tokens": dict(tokenizer.special_tokens_map),
            "sequence_length": self.sequence_length,
            **{name: getattr(tokenizer, name) for name in _KEPT},
        }

    @classmethod
    def from_config(cls, config: Any, saved: Config) -> Self:
        rules = require("tokenizers", "hub", "kerasish.hub").Tokenizer.from_str(saved["rules"])
        options = {k: x for k, x in saved["special_tokens"].items() if k.endswith("_token")}
        options |= {name: saved[name] for name in _KEPT} | {_LENGTH: saved["sequence_length"]}
        library = presets.transformers()
        return cls(config, library.PreTrainedTokenizerFast(tokenizer_object=rules, **options))
