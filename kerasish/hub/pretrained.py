"""What backbones and tasks share: a `transformers` model, its preprocessing, and its files."""

import json
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, ClassVar, Self

from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, policies, signatures
from kerasish.base.atomic import name_of
from kerasish.base.errors import FileError, describe
from kerasish.base.registry import CustomObjects
from kerasish.base.types import Config, DType, Nest, PathLike
from kerasish.hub import lora, presets
from kerasish.hub.images import PIXELS, ImagePreprocessor
from kerasish.hub.texts import IDS, TextPreprocessor
from kerasish.models import Model
from kerasish.tensors import collective_checks
from kerasish.tracking import sharding, structure

_PREPROCESSORS: dict[str, Any] = {IDS: TextPreprocessor, PIXELS: ImagePreprocessor}


def _gathered(state: Config) -> Config:
    """On the host. Tied tensors stay one, since `transformers` tells them by their memory."""
    keys = {name: id(kernels.behind_placeholder(x) or x) for name, x in state.items()}
    distinct = {keys[name]: x for name, x in state.items()}
    whole = {key: x.to("cpu", copy=True) for key, x in distinct.items()}
    return {name: whole[key] for name, key in keys.items()}


def _preprocessor_class(module: Any) -> Any:
    if (found := _PREPROCESSORS.get(module.main_input_name)) is None:
        raise ValueError(
            f"A {type(module).__name__} reads {module.main_input_name}, expected a model of texts "
            "or images. Put it on an attribute of a Model of your own."
        )
    return found


class Pretrained(Model, built_in=True):
    """A `transformers` model that takes plain strings or images. Make one with `from_preset`.

    Args:
        module: The `transformers` model.
        preprocessor: Its tokenizer or image processor. Without one it takes only their results.
        inputs, outputs: Not taken.
    """

    supports_jit = False  # Its preprocessing is Python, and its batches differ in length.
    _kerasish_takes_text = _kerasish_wraps_user_code = _kerasish_passes_ids = True
    _kerasish_auto_class: ClassVar[str]
    _kerasish_adapters: Config | None = None
    _kerasish_drawn: Sequence[str] = ()  # The weights that did not come from the preset.

    def __init__(self, module: Any, preprocessor: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(module, presets.transformers().PreTrainedModel):
            fix = f"For a name or a folder, call {type(self).__name__}.from_preset."
            raise checks.refuse(self, "module", module, "a model of transformers", fix)
        kind = _preprocessor_class(module)
        if not isinstance(preprocessor, kind):
            preprocessor = kind(module.config, preprocessor)
        self.module, self._kerasish_preprocessor = module, preprocessor
        self.built = True
        # What `summary` and `export` call it on. A step's inputs would not do.
        self._kerasish_state.first_call = (preprocessor.input_spec(),), {}

    @property
    def lora_enabled(self) -> bool:
        return self._kerasish_adapters is not None

    @property
    def preprocessor(self) -> Any:
        """Makes the module's arguments of a batch. It has the `tokenizer` or `image_processor`."""
        return self._kerasish_preprocessor

    @classmethod
    def from_preset(
        cls,
        preset: PathLike,
        num_classes: int | None = None,
        *,
        sequence_length: int | None = None,
        load_weights: bool = True,
        trust_remote_code: bool = False,
        revision: str | None = None,
        force_download: bool = False,
        dtype: DType = None,
        **kwargs: Any,
    ) -> Self:
        """Loads a model with its preprocessing. `kwargs` go to the constructor.

        Args:
            preset: A folder, or a name on the Hugging Face Hub.
            num_classes: A classifier gets a new head, unless the preset's has so many classes.
            sequence_length: Texts are cut after so many tokens. By default the most that fit.
            load_weights: False gives the architecture with random weights.
            trust_remote_code: Whether code that comes with the preset may run.
            revision: A branch, tag or commit on the Hub.
            force_download: Whether to fetch the files again.
            dtype: A policy, such as "mixed_bfloat16". By default the global one.
        """
        auto_class, owner = cls._kerasish_auto_class, cls.__name__
        if num_classes is not None:
            num_classes = checks.integer(owner, "num_classes", num_classes)
            if not auto_class.endswith("Classification"):
                raise checks.refuse(owner, "num_classes", num_classes, "none for this class")
        checks.choice(owner, "trust_remote_code", trust_remote_code, (True, False))
        source = presets.Source(
            owner, preset, trust_remote_code=trust_remote_code, revision=revision,
            force_download=force_download,
        )  # fmt: skip
        weights_dtype = policies.get(dtype).variable_dtype
        if load_weights:
            module, drawn = source.module(auto_class, weights_dtype, num_classes)
        else:
            module, drawn = source.untrained_module(auto_class, weights_dtype, num_classes), []
        preprocessor = _preprocessor_class(module).from_source(source, module.config)
        if sequence_length is not None:
            if not isinstance(preprocessor, TextPreprocessor):
                raise checks.refuse(owner, "sequence_length", sequence_length, "none for images")
            preprocessor.sequence_length = sequence_length
        model = cls(module, preprocessor, dtype=dtype, **kwargs)
        model._kerasish_drawn = drawn
        return model

    def save_to_preset(self, preset_dir: PathLike) -> None:
        """Writes a folder for `from_preset` and for `transformers`, with any adapters merged in.

        If that fails, the folder is as it was.
        """

        def write() -> None:
            state = lora.merged_state(self.module) if self._kerasish_adapters else None
            if sharding.any_in(self.weights):
                state = _gathered(state or self.module.state_dict())
            with presets.writing(preset_dir) as folder:
                self.module.save_pretrained(folder, state_dict=state)
                self.preprocessor.save(folder)

        collective_checks.write_once(preset_dir, write)

    # --- Calls.

    def _kerasish_split_inputs(self, inputs: Nest) -> Nest:
        return dict(inputs) if isinstance(inputs, Mapping) else self.preprocessor.as_rows(inputs)

    def _kerasish_run(self, module: Any, arguments: Config) -> Any:
        names = signatures.signature(type(module).forward).parameters
        # A tokenizer may give segments to a model that has no use for them.
        if unknown := arguments.keys() - names.keys() - {"token_type_ids", "attention_mask"}:
            raise ValueError(f"{describe(self)}: got the input {min(unknown)!r}, which it lacks.")
        if "labels" in arguments:
            raise ValueError(f"{describe(self)}: got 'labels' among the inputs. Pass them as y.")
        given = {
            name: kernels.cast(x, self.dtype) if kernels.dtype(x) in dtypes.FLOATS else x
            for name, x in arguments.items()
            if name in names
        }
        return module(**given, **{"use_cache": False} if "use_cache" in names else {})

    # --- LoRA.

    def enable_lora(
        self,
        rank: int,
        target_layer_names: Sequence[str] | None = None,
        lora_alpha: float | None = None,
    ) -> None:
        """Adds low-rank adapters, and freezes every weight that came from the preset.

        Args:
            target_layer_names: The ends of the names of the module's layers to adapt. By default
                the attention's queries and values, or else the 3 by 3 convolutions.
            lora_alpha: The adapters are scaled by this over `rank`. By default `rank`.
        """
        if self._kerasish_adapters:
            raise ValueError(f"{describe(self)} has LoRA already. It can be enabled only once.")
        rank = checks.integer(self, "rank", rank)
        alpha = checks.positive(self, "lora_alpha", rank if lora_alpha is None else lora_alpha)
        targets = sorted(lora.targets_in(self, self.module, target_layer_names))
        settings = {"rank": rank, "alpha": alpha, "targets": targets}
        with lora.adding(self.module, settings, self._kerasish_drawn):
            self._kerasish_adapted(settings)

    def _kerasish_adapted(self, settings: Config) -> None:
        self._kerasish_adapters, self.module = settings, self.module
        structure.changed()

    def _kerasish_own_weights(self) -> Config:
        """Those that the preset lacks."""
        return {
            name: x
            for name, x in self.module.named_parameters()
            if lora.is_adapter(name) or lora.plain_name(name) in self._kerasish_drawn
        }

    def save_lora_weights(self, filepath: PathLike) -> None:
        """Writes the adapters, a new head and whatever else trains to a `*.lora.h5` file."""
        if not self._kerasish_adapters:
            raise ValueError(f"{describe(self)} has no LoRA weights. Call enable_lora first.")
        trained = {name: x for name, x in self.module.named_parameters() if x.requires_grad}
        given = self._kerasish_adapters, trained | self._kerasish_own_weights()
        collective_checks.write_once(filepath, lambda: lora.write(self, filepath, *given))

    def load_lora_weights(self, filepath: PathLike) -> None:
        """Loads all of such a file, or changes nothing. It enables LoRA if need be."""
        settings, values = lora.read(self, filepath)

        def refusal(fault: str) -> FileError:
            return FileError(
                f"{name_of(filepath)!r} does not fit {describe(self)}: {fault}. No weight was "
                "changed. Load it into a fresh model of the same preset and num_classes."
            )

        if own := self._kerasish_adapters:
            if key := next((key for key in own if own[key] != settings.get(key)), None):
                raise refusal(f"it has {key}={settings.get(key)!s:.80}, expected {own[key]!s:.80}")
        elif unknown := set(settings["targets"]) - lora.adaptable(self.module).keys():
            raise refusal(f"the model has no layer {min(unknown)!r}")
        with nullcontext() if own else lora.adding(self.module, settings, self._kerasish_drawn):
            if faults := lora.assign(self.module, values, self._kerasish_own_weights()):
                raise refusal(faults[0])
        self._kerasish_adapted(settings)

    # --- Configs.

    def _kerasish_config_header(self) -> Config:
        return {}

    def get_config(self) -> Config:
        """The architecture and the preprocessing, so that loading needs no preset."""
        return self._kerasish_common_config() | {
            "architecture": presets.as_text(self.module.config.to_json_string(use_diff=False)),
            "preprocessing": self.preprocessor.get_config(),
            "lora": self._kerasish_adapters,
            "drawn": list(self._kerasish_drawn),
            "frozen": [k for k, x in self.module.named_parameters() if not x.requires_grad],
        }

    @classmethod
    def from_config(cls, config: Config, custom_objects: CustomObjects = None) -> Self:
        """The inverse of `get_config`, with random weights. It runs no code of a preset's."""
        options = dict(config)
        architecture, saved, settings, drawn, frozen = map(
            options.pop, ("architecture", "preprocessing", "lora", "drawn", "frozen")
        )
        dtype = policies.get(options["dtype"]).variable_dtype
        auto_class = cls._kerasish_auto_class
        module = presets.module_from_config(auto_class, json.loads(architecture), dtype)
        preprocessor = saved and _preprocessor_class(module).from_config(module.config, saved)
        model = cls(module, preprocessor, **options)
        model._kerasish_drawn = drawn
        if settings:
            model.enable_lora(settings["rank"], settings["targets"], settings["alpha"])
        for name, x in module.named_parameters():
            x.requires_grad_(name not in frozen)
        return model
