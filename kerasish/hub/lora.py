"""Low-rank adapters in a `transformers` model, which `peft` makes, and their files."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.atomic import name_of
from kerasish.base.errors import FileError, describe
from kerasish.base.extras import require
from kerasish.base.types import Config, PathLike
from kerasish.tensors.convert import as_array, as_tensor

_ADAPTER, _SETTINGS, _SUFFIX = "default", "lora", ".lora.h5"
# What architectures call their attention's query and value, or the one layer that has both.
_USUAL_TARGETS = (
    ("q_proj", "v_proj"), ("query", "value"), ("q_lin", "v_lin"), ("q", "v"), ("c_attn",),
    ("query_proj", "value_proj"), ("query_key_value",), ("qkv_proj",), ("qkv",), ("Wqkv",),
    ("in_proj",),
)  # fmt: skip


def adaptable(module: Any) -> dict[str, Any]:
    """Its dense and convolutional layers. Merging into a tied weight would change its twin."""
    uses = Counter(id(x) for _, x in module.named_parameters(remove_duplicate=False))
    return {
        name: part
        for name, part in module.named_modules()
        if {"Linear", "Conv1D", "Conv2d"} & {cls.__name__ for cls in type(part).__mro__}
        and getattr(part, "groups", 1) == 1
        and uses[id(part.weight)] == 1
    }


def targets_in(owner: object, module: Any, wanted: Sequence[str] | None) -> list[str]:
    """The full names of the layers whose names end in one of `wanted`."""
    parts = adaptable(module)

    def named(ends: Sequence[str]) -> list[str]:
        return [name for name in parts if f".{name}".endswith(tuple(f".{end}" for end in ends))]

    if wanted is None:
        kernel_sizes = {name: getattr(part, "kernel_size", ()) for name, part in parts.items()}
        convolutions = [name for name, size in kernel_sizes.items() if size == (3, 3)]
        if found := next(filter(None, map(named, _USUAL_TARGETS)), convolutions):
            return found
    elif wanted and not isinstance(wanted, str) and all(named([end]) for end in wanted):
        return named(wanted)
    known = sorted({name.rpartition(".")[2] for name in parts})
    raise checks.refuse(owner, "target_layer_names", wanted, f"a list out of {known}")


def _adapted(module: Any) -> dict[str, Any]:
    return {name: part for name, part in module.named_modules() if hasattr(part, "lora_A")}


def is_adapter(name: str) -> bool:
    return ".lora_A." in name or ".lora_B." in name


@contextmanager
def adding(module: Any, settings: Config, spared: Collection[str]) -> Iterator[None]:
    """Adds adapters, and freezes all but those and `spared`. An error in the block undoes it."""
    peft = require("peft", "hub", "LoRA for a pretrained model")
    layers = {name: module.get_submodule(name) for name in settings["targets"]}
    flags = [(name, x, x.requires_grad) for name, x in module.named_parameters()]
    config = peft.LoraConfig(
        r=settings["rank"],
        lora_alpha=settings["alpha"],
        target_modules=settings["targets"],
        fan_in_fan_out=any(type(layer).__name__ == "Conv1D" for layer in layers.values()),
    )
    try:
        peft.inject_adapter_in_model(config, module, _ADAPTER)
        for name, x, trains in flags:
            x.requires_grad_(trains and name in spared)
        yield
    except BaseException:
        for name, layer in layers.items():
            module.set_submodule(name, layer)
        for _, x, trains in flags:
            x.requires_grad_(trains)
        vars(module).pop("peft_config", None)
        raise


def plain_name(name: str) -> str:
    return name.replace(".base_layer.", ".")


def merged_state(module: Any) -> Config:
    """The `state_dict` of the model without adapters that computes the same."""
    state = {plain_name(k): x for k, x in module.state_dict().items() if not is_adapter(k)}
    with kernels.recording(False):
        for name, layer in _adapted(module).items():
            weight = state[f"{name}.weight"]
            state[f"{name}.weight"] = (weight + layer.get_delta_weight(_ADAPTER)).to(weight.dtype)
    return state


def _check_suffix(owner: object, path: PathLike) -> None:
    if not name_of(path).endswith(_SUFFIX):
        raise checks.refuse(owner, "filepath", name_of(path), f"a name that ends in {_SUFFIX!r}")


def write(owner: object, path: PathLike, settings: Config, weights: Config) -> None:
    from kerasish.formats import hdf5  # Late, since it loads h5py.

    _check_suffix(owner, path)
    tree = hdf5.Tree({"": {_SETTINGS: json.dumps({k: settings[k] for k in ("rank", "alpha")})}})
    for name, weight in weights.items():
        tree.add(name, kernels.stop_gradient(weight))
    hdf5.write(path, tree, as_array)


def read(owner: object, path: PathLike) -> tuple[Config, Config]:
    """The settings, and the arrays by name."""
    from kerasish.formats import hdf5

    _check_suffix(owner, path)
    with hdf5.reading(path) as reader:
        arrays = reader.tree.arrays
        ranks = {k.partition(".lora_A.")[0]: x.shape[:1] for k, x in arrays.items() if "_A." in k}
        settings = json.loads(reader.tree.groups[""].get(_SETTINGS, "{}"))
        if set(ranks.values()) != {(settings.get("rank"),)}:
            raise FileError(
                f"{describe(owner)}: {name_of(path)!r} was not written by save_lora_weights of "
                "kerasish.hub. For other files, use load_weights."
            )
        reader.check_size([*arrays.values()])
        values = {name: reader.read(array) for name, array in arrays.items()}
    return settings | {"targets": sorted(ranks)}, values


def assign(module: Any, values: Config, needed: Collection[str]) -> list[str]:
    """Assigns all of them, or none. Gives what does not fit."""
    weights = dict(module.named_parameters())
    faults = [f"it lacks {name!r}" for name in needed if name not in values]
    for name, value in values.items():
        if name not in weights:
            faults.append(f"the model has no {name!r}")
        elif value.shape != (shape := tuple(weights[name].shape)):
            faults.append(f"it has shape {value.shape} for {name!r}, expected {shape}")
    with kernels.recording(False):
        for name, value in () if faults else values.items():
            kernels.assign(weights[name], as_tensor(value, kernels.dtype(weights[name])))
    return faults
