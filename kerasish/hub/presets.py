"""Reads and writes presets: the folders of `transformers`, here or on the Hugging Face Hub."""

import copy
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from kerasish.backend.selection import backend
from kerasish.base import atomic, checks, paths
from kerasish.base.errors import FileError
from kerasish.base.extras import require
from kerasish.base.types import Config, PathLike
from kerasish.tracking.variable import first_values

_CONFIG = "config.json"
# What an earlier preset may have, and `transformers` would read beside or in place of a new one.
_STALE = re.compile(
    r"(model|pytorch_model)(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?|chat_template\.jinja"
    r"|(adapter_config|added_tokens|special_tokens_map|generation_config)\.json"
)
# Settings by which `transformers` would read other files, or run code.
_NAMES_CODE = re.compile(
    r"_.*|auto_map|.*_implementation|quantization_config|trust_remote_code|custom_generate"
    r"|checkpoint_path|pretrained|pretrained_cfg_overlay|use_pretrained_backbone"
)
_MOST_LAYERS = 1000


def transformers() -> Any:
    if backend() != "torch":
        raise RuntimeError(f"kerasish.hub needs the torch backend, and got {backend()!r}.")
    return require("transformers", "hub", "kerasish.hub")


@contextmanager
def _quiet() -> Iterator[None]:
    """Its report of missing weights is for people who get no error for them."""
    logging = transformers().logging
    level = logging.get_verbosity()
    logging.set_verbosity(max(level, logging.ERROR))
    try:
        yield
    finally:
        logging.set_verbosity(level)


class Source:
    """A preset that is to be read.

    Args:
        owner: The class that reads it, for messages.
        options: For each `from_pretrained`.
    """

    def __init__(self, owner: str, preset: PathLike, **options: Any) -> None:
        if not paths.is_path(preset) or not os.fspath(preset):
            expected = "a folder, or a name such as 'distilbert/distilgpt2'"
            raise checks.refuse(owner, "preset", preset, expected)
        self.owner, self.options = f"{owner}.from_preset", options
        given = preset.removeprefix("hf://") if isinstance(preset, str) else preset
        path = paths.local(given, self.owner)
        self.is_local = os.path.isdir(path)
        self.name = path if self.is_local else os.fspath(given)
        is_name = isinstance(given, str) and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", given)
        if not self.is_local and (os.path.exists(path) or not is_name):
            raise FileNotFoundError(f"{self.owner}: there is no folder {self.name!r}.")
        if self.is_local and not self.has(_CONFIG):
            raise self.error(f"it has no {_CONFIG}. Write a preset with save_to_preset.")
        self.config = self.read("AutoConfig")

    def error(self, reason: str) -> FileError:
        return FileError(f"{self.owner} cannot load the preset {self.name!r}: {reason}")

    def has(self, *patterns: str) -> bool:
        """On the Hub, only a download tells."""
        return not self.is_local or any(any(Path(self.name).glob(one)) for one in patterns)

    def read(self, auto_class: str, **options: Any) -> Any:
        try:
            with _quiet():
                loader = getattr(transformers(), auto_class)
                return loader.from_pretrained(self.name, **self.options, **options)
        except MemoryError:
            raise
        except ImportError as error:
            if "timm" in str(error):
                error.add_note("timm's presets need both timm and torchvision.")
            raise
        except Exception as error:  # Each file's parser has errors of its own.
            said = " ".join(str(error).split())[:400]
            if "trust_remote_code" in str(error):
                fix = "it needs code of its own. To run that, pass trust_remote_code=True."
            elif self.is_local:
                fix = "a file is missing, damaged or of an unknown model. Use another copy."
            else:
                fix = (
                    "it is no folder here, and could not be had whole from the Hugging Face Hub. "
                    "Check the name, the connection and, for a private model, HF_TOKEN. To "
                    "replace a damaged download, pass force_download=True."
                )
            raise self.error(f"{fix}\n{type(error).__name__}: {said}") from error

    def _config_for(self, auto_class: str, num_classes: int | None) -> Any:
        config = copy.deepcopy(self.config)
        is_own = auto_class in getattr(config, "auto_map", ())
        if not is_own and type(config) not in getattr(transformers(), auto_class)._model_mapping:
            raise self.error(f"a {config.model_type!r} model has no form for this task.")
        if num_classes not in (None, config.num_labels):
            config.num_labels = num_classes
        return config

    def untrained_module(self, auto_class: str, dtype: str, num_classes: int | None) -> Any:
        config, trusts = (
            self._config_for(auto_class, num_classes),
            self.options["trust_remote_code"],
        )
        loader = getattr(transformers(), auto_class)
        return loader.from_config(config, dtype=dtype, trust_remote_code=trusts).eval()

    def module(self, auto_class: str, dtype: str, num_classes: int | None) -> tuple[Any, list[str]]:
        """The model, and the names of the weights that it has drawn anew."""
        config = self._config_for(auto_class, num_classes)
        is_resized = config.num_labels != self.config.num_labels
        has_head = auto_class.endswith("Classification")
        module, report = self.read(
            auto_class, config=config, dtype=dtype, ignore_mismatched_sizes=True,
            output_loading_info=True,
        )  # fmt: skip
        missing, body = set(report["missing_keys"]), f"{module.base_model_prefix}."
        head = {name for name in missing if has_head and not name.startswith(body)}
        resized = {name: shape for name, _, shape in report["mismatched_keys"]}
        # Presets that were trained to fill in words often leave the pooler out.
        wrong = [name for name in missing - head if "pooler" not in name.split(".")]
        wrong += [name for name, x in resized.items() if not (is_resized and num_classes in x)]
        if wrong:
            raise self.error(
                f"{len(wrong)} weights of a {type(module).__name__} are missing or have another "
                f"shape, such as {min(wrong)!r}. It is damaged, or is meant for another task."
            )
        if head and num_classes is None:
            raise self.error("it has no classifier yet. Pass num_classes, to get a new one.")
        return module, sorted({*missing, *resized})


def without_code(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {k: without_code(x) for k, x in settings.items() if not _NAMES_CODE.fullmatch(str(k))}


def as_text(settings: str) -> str:
    """A JSON config of `transformers`, without what saving or an upgrade changes."""
    found = without_code(json.loads(settings))
    return json.dumps(
        found | dict.fromkeys(["architectures", "transformers_version"] & found.keys())
    )


def module_from_config(auto_class: str, settings: Config, dtype: str) -> Any:
    """With random weights."""
    library = transformers()
    config = library.AutoConfig.for_model(**without_code(settings))
    if ":" in str(settings.get("architecture")):  # timm would fetch it.
        raise FileError(f"Got the architecture {settings['architecture']!r}, expected a name.")
    if getattr(config, "num_hidden_layers", 0) > _MOST_LAYERS:
        raise FileError(f"The config is over the limit of {_MOST_LAYERS} layers. It is damaged.")
    make = partial(getattr(library, auto_class).from_config, dtype=dtype, trust_remote_code=False)
    if (allocate := first_values.get()) is not None:  # It refuses more than its file could fill.
        with require("accelerate", "hub", "kerasish.hub").init_empty_weights():
            count = make(copy.deepcopy(config)).num_parameters()
        allocate(None, lambda *_, **__: None, (count,), dtype)
    return make(config).eval()


@contextmanager
def writing(folder: PathLike) -> Iterator[Path]:
    """Yields an empty folder. `folder` gets its files if the block succeeds, and keeps others."""
    target = Path(os.path.realpath(paths.local(folder, "save_to_preset")))
    if (exists := target.exists()) and not target.is_dir():
        raise NotADirectoryError(f"save_to_preset: {str(target)!r} is a file, expected a folder.")
    scratch = (target if exists else target.parent) / f".{os.urandom(6).hex()}.kerasish-tmp"
    (staged := scratch / "new").mkdir(parents=True)
    try:
        yield staged
        for path in filter(Path.is_file, staged.rglob("*")):
            with open(path, "r+b") as file:
                atomic.sync(file.fileno())
        if exists:
            _swap_files(staged, target, scratch)
        else:
            os.replace(staged, target)
        atomic.sync_folder(target if exists else target.parent)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _swap_files(staged: Path, target: Path, aside: Path) -> None:
    """The config goes first and comes last, so that a mix of two presets never opens."""
    new = sorted(os.listdir(staged), key=_CONFIG.__eq__)
    old = [name for name in os.listdir(target) if name in new or _STALE.fullmatch(name)]
    moves = [(target / name, aside / name) for name in sorted(old, key=_CONFIG.__ne__)]
    with ExitStack() as undo:
        for source, place in moves + [(staged / name, target / name) for name in new]:
            os.replace(source, place)
            undo.callback(os.replace, place, source)
        undo.pop_all()
