"""A pretrained model of the next token."""

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import checks, fast_paths, text
from kerasish.base.errors import describe
from kerasish.base.types import Config, Nest, Tensor
from kerasish.data.batch import unpack_x_y_sample_weight
from kerasish.graph import tags
from kerasish.hub import presets
from kerasish.hub.backbone import registered, sequence_spec, zero_where_masked
from kerasish.hub.tasks import Task
from kerasish.hub.texts import IDS, MASK, most_positions, strings_of
from kerasish.layers import precision, torch_modules
from kerasish.losses.alignment import IGNORED_BY_CONVENTION
from kerasish.tensors import rng
from kerasish.tensors.convert import as_array

# Among a step's inputs: the flat positions that have a target, and which of those count.
_SCORED, _COUNTED = "kerasish_scored", "kerasish_counted"
_NEW_TOKENS, _GENERATION = 64, "generation"


def _at(positions: Tensor, x: Tensor) -> Tensor:
    return x.flatten(0, 1).index_select(0, positions)


@registered
class CausalLM(Task, built_in=True):
    """Learns each token of a text from those before it, so `fit` and `evaluate` take no targets.

    `predict` gives logits of shape `(batch, length, vocabulary)`, with zeros after a text's end.

    Args:
        add_end_token: Whether each text is learnt with an end token, so that `generate` stops.
    """

    _kerasish_auto_class = "AutoModelForCausalLM"
    _kerasish_learning_rate, _kerasish_metrics = 2e-5, ()
    _kerasish_pads_outputs = True

    def __init__(
        self, module: Any, preprocessor: Any = None, add_end_token: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(module, preprocessor, **kwargs)
        config = module.config
        fills_in_words = type(config) in presets.transformers().MODEL_FOR_MASKED_LM_MAPPING
        if fills_in_words and not getattr(config, "is_decoder", False):
            raise ValueError(
                f"{describe(self)}: a {config.model_type!r} model sees the tokens that it should "
                "predict. Use a decoder, such as 'distilbert/distilgpt2'."
            )
        if add_end_token and self.preprocessor.required_tokenizer().eos_token is None:
            raise ValueError(f"{describe(self)}: got add_end_token=True, but it has no such token.")
        self.add_end_token = bool(add_end_token)

    def get_config(self) -> Config:
        generation = presets.as_text(self.module.generation_config.to_json_string())
        return super().get_config() | {"add_end_token": self.add_end_token, _GENERATION: generation}

    @classmethod
    def from_config(cls, config: Config, custom_objects: Any = None) -> Any:
        model = super().from_config({k: x for k, x in config.items() if k != _GENERATION})
        settings = presets.without_code(json.loads(config[_GENERATION]))
        model.module.generation_config = presets.transformers().GenerationConfig(**settings)
        return model

    def compute_output_spec(self, inputs: Nest, **kwargs: Any) -> Nest:
        return sequence_spec(self, inputs)

    def call(self, inputs: Nest) -> Tensor:
        if isinstance(inputs, Mapping) and _SCORED in inputs:
            arguments = dict(inputs)
            scored, counted = arguments.pop(_SCORED), arguments.pop(_COUNTED)
            return tags.with_mask(self._kerasish_logits_at(scored, arguments), counted)
        if isinstance(inputs, Mapping):
            inputs = {name: x for name, x in inputs.items() if name != "labels"}
        arguments = self.preprocessor(inputs)
        logits = self._kerasish_run(self.module, arguments)[0]
        return tags.with_mask(logits, kernels.cast(arguments[MASK], "bool"))

    def predict_step(self, data: Nest) -> Tensor:
        return zero_where_masked(super().predict_step(data))

    def _kerasish_logits_at(self, positions: Tensor, arguments: Config) -> Tensor:
        """The head is much of the work and the memory, so it skips the other positions."""
        head, thread, picked = self.module.get_output_embeddings(), threading.get_ident(), []

        def pick(_: Any, args: tuple) -> tuple | None:
            fits = len(args) == 1 and args[0].shape[:-1] == arguments[IDS].shape
            if not fits or threading.get_ident() != thread:
                return None
            picked.append(True)
            return (_at(positions, args[0])[None],)

        is_short = head is not None and fast_paths.enabled
        with head.register_forward_pre_hook(pick) if is_short else nullcontext():
            logits = self._kerasish_run(self.module, arguments)[0]
        return logits.squeeze(0) if picked else _at(positions, logits)

    def _kerasish_unpack(self, batch: Nest) -> tuple[Nest, Nest, Nest]:
        """A step's inputs, targets and weights, with one row for each token that is predicted."""
        x, y, weights = unpack_x_y_sample_weight(batch)
        is_shifted = y is not None  # As in KerasHub. The labels of `transformers` are not.
        if isinstance(x, Mapping) and "labels" in x and y is None:
            x, y = {name: part for name, part in x.items() if name != "labels"}, x["labels"]
        if not text.is_text(x):
            inputs = {name: as_array(part) for name, part in self.preprocessor(x).items()}
        elif y is None:
            inputs = self._kerasish_encoded(x)
        else:
            raise ValueError(f"{describe(self)}: got y beside texts, which are their own targets.")
        real, targets = inputs[MASK] != 0, inputs[IDS] if y is None else as_array(y)
        weights = None if weights is None else as_array(weights).reshape(len(real), -1)
        weights_fit = weights is None or weights.shape[1] in (1, real.shape[1])
        if targets.shape != real.shape or not weights_fit:
            raise ValueError(
                f"{describe(self)}: got token ids of shape {real.shape}, expected y of that shape, "
                "and a sample_weight for each text or for each token."
            )
        counted = real & (targets != IGNORED_BY_CONVENTION)
        if not is_shifted:
            counted = real & np.pad(counted[:, 1:], ((0, 0), (0, 1)))
        elif (targets == inputs[IDS])[counted].all() and len(set(targets[counted])) > 2:
            raise ValueError(
                f"{describe(self)}: got y that is the token ids themselves, expected each one's "
                "next token. Leave y out, or put it among the inputs as 'labels'."
            )
        # With nothing to predict, one position that does not count stands in.
        scored = np.flatnonzero(counted) if counted.any() else np.zeros(1, "int64")
        counted = counted.ravel()[scored]
        sources = np.where(counted, scored + (not is_shifted), 0)
        inputs |= {_SCORED: scored, _COUNTED: counted}
        if weights is not None:
            weights = kernels.from_numpy(np.broadcast_to(weights, real.shape).ravel()[sources])
        targets = kernels.from_numpy(targets.ravel()[sources] * counted)
        return {name: kernels.from_numpy(part) for name, part in inputs.items()}, targets, weights

    def _kerasish_encoded(self, texts: np.ndarray) -> Config:
        preprocessor = self.preprocessor
        tokens, end = preprocessor.tokens(texts), preprocessor.tokenizer.eos_token_id
        for i, ids in enumerate(tokens[IDS] if self.add_end_token else ()):
            if ids[-1] != end and len(ids) != preprocessor.sequence_length:  # A cut text goes on.
                for name, rows in tokens.items():
                    rows[i].append(end if name == IDS else rows[i][-1])
        return preprocessor.padded(tokens, left=False)

    @checks.known_keywords
    def generate(
        self,
        prompts: str | Sequence[str],
        max_new_tokens: int | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        do_sample: bool | None = None,
        seed: int | None = None,
        strip_prompt: bool = False,
        batch_size: int = 32,
    ) -> Any:
        """Each prompt with its continuation: a string for a string, and else a list.

        It takes the likeliest token each time, unless an argument asks for sampling.

        Args:
            max_new_tokens: It may stop sooner, at an end token. By default 64, or what fits.
            temperature: Samples from the logits divided by this.
            top_k: Samples from so many of the likeliest tokens.
            top_p: Samples from the fewest tokens that have this probability together.
            do_sample: True samples even without the three above.
            seed: Makes the sample the same at each call.
            strip_prompt: Whether to give only the continuations.
        """
        options = _sampling(temperature, top_k, top_p, do_sample)
        batch_size = checks.integer("generate", "batch_size", batch_size)
        is_one = isinstance(prompts, str | bytes)
        texts = strings_of("generate", [prompts] if is_one else prompts)
        if not texts:
            return []
        ids = self.preprocessor.tokens(np.array(texts, object), cut=False)[IDS]
        options["max_new_tokens"] = self._kerasish_room(max(map(len, ids)), max_new_tokens)
        seed = None if seed is None else checks.integer("generate", "seed", seed, least=0)
        with (
            kernels.recording(False),
            torch_modules.in_mode(self, False),
            precision.for_torch(self),
            nullcontext() if seed is None else rng.seeded(seed),
        ):
            batches = (ids[start : start + batch_size] for start in range(0, len(ids), batch_size))
            ends = [end for batch in batches for end in self._kerasish_continued(batch, options)]
        results = ends if strip_prompt else [*map(str.__add__, texts, ends)]
        return results[0] if is_one else results

    def _kerasish_room(self, longest: int, wanted: int | None) -> int:
        most = most_positions(self.module.config)
        if wanted is None:
            wanted = max(min(_NEW_TOKENS, most - longest), 1) if most else _NEW_TOKENS
        wanted = checks.integer("generate", "max_new_tokens", wanted)
        if most and longest + wanted > most:
            raise ValueError(
                f"generate: got a prompt of {longest} tokens and max_new_tokens={wanted}, expected "
                f"at most {most} together. Shorten either."
            )
        return wanted

    def _kerasish_continued(self, prompts: list[list[int]], options: Config) -> Iterator[str]:
        tokenizer = self.preprocessor.tokenizer
        tokens = {IDS: prompts, MASK: [[1] * len(ids) for ids in prompts]}
        batch = self.preprocessor.padded(tokens, left=True)
        ends = self.module.generation_config.eos_token_id
        ends = tokenizer.eos_token_id if ends is None else ends
        rows = self.module.generate(
            **{name: kernels.from_numpy(array) for name, array in batch.items()}, **options,
            eos_token_id=ends, pad_token_id=tokenizer.pad_token_id, use_cache=True, num_beams=1,
            num_return_sequences=1, return_dict_in_generate=False, max_length=None,
        )  # fmt: skip
        for prompt, new in zip(prompts, rows[:, batch[IDS].shape[1] :].tolist(), strict=True):
            # How the first new token joins the prompt shows only if both are decoded together.
            parts = prompt, prompt + new, new
            start, whole, end = (tokenizer.decode(x, skip_special_tokens=True) for x in parts)
            yield whole[len(start) :] if whole.startswith(start) else end


def _sampling(temperature: Any, top_k: Any, top_p: Any, do_sample: bool | None) -> Config:
    """All that the preset's own settings must not decide."""
    is_asked_for = (temperature, top_k, top_p) != (None, None, None)
    if is_asked_for and do_sample is False:
        raise ValueError("generate: temperature, top_k and top_p do nothing with do_sample=False.")
    if not (is_asked_for or do_sample):
        return {"do_sample": False}
    temperature, top_p = (1.0 if x is None else x for x in (temperature, top_p))
    return {
        "do_sample": True,
        "temperature": checks.positive("generate", "temperature", temperature),
        "top_k": 0 if top_k is None else checks.integer("generate", "top_k", top_k),
        "top_p": checks.number("generate", "top_p", top_p, most=1.0),
    }
