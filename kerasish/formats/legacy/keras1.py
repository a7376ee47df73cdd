"""Keras 1's layer configs, as Keras 2 would have written them. Each step edits one entry."""

from typing import Any

from kerasish.base.errors import FileError, warn
from kerasish.base.keras1 import DATA_FORMATS, RENAMED, WINDOW_SIZES
from kerasish.base.types import Config
from kerasish.formats.legacy.entries import drop, is_users, rename

_CLASSES = {
    "Convolution1D": "Conv1D", "AtrousConvolution1D": "Conv1D", "Convolution2D": "Conv2D",
    "AtrousConvolution2D": "Conv2D", "Convolution3D": "Conv3D",
    "Deconvolution2D": "Conv2DTranspose",
    "SeparableConvolution2D": "SeparableConv2D", "TimeDistributedDense": "Dense",
}  # fmt: skip
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}
_INITIALIZERS = {
    "uniform": "random_uniform", "normal": "random_normal", "zero": "zeros", "one": "ones",
}  # fmt: skip


def class_names(entry: Config) -> None:
    if not is_users(entry["class_name"]):
        entry["class_name"] = _CLASSES.get(entry["class_name"], entry["class_name"])


def merge(entry: Config) -> None:
    """One class did every kind of merging. Keras 2 kept it until 2.2."""
    config = entry["config"]
    if entry["class_name"] != "Merge" or is_users("Merge"):
        return
    mode = config.get("mode", "sum")
    if config.get("mode_type", "raw") != "raw":
        name, options = (
            "Lambda",
            {
                "function": mode,
                "function_type": config["mode_type"],
                "arguments": config.get("arguments") or {},
            },
        )
    elif mode == "concat":
        name, options = "Concatenate", {"axis": config.get("concat_axis", -1)}
    elif mode in ("dot", "cos"):
        name, options = "Dot", {"axes": config.get("dot_axes", -1), "normalize": mode == "cos"}
    elif mode in _MERGES:
        name, options = _MERGES[mode], {}
    else:
        raise FileError(f"Merge {config.get('name')!r} has the unknown mode {mode!r:.80}.")
    entry.update(class_name=name, config={"name": config.get("name"), **options})
    if mode == "cos":
        entry["adds_axis"] = True


def keys(entry: Config) -> None:
    name, config = entry["class_name"], entry["config"]
    rename(config, **RENAMED)
    weight = {"Embedding": "embeddings", "PReLU": "alpha"}.get(name, "kernel")
    rename(
        config,
        init=f"{weight}_initializer",
        W_regularizer=f"{weight}_regularizer",
        W_constraint=f"{weight}_constraint",
    )
    if name != "Embedding":
        rename(config, output_dim="units")
        drop(config, "input_dim")
    if "forget_bias_init" in config:
        config["unit_forget_bias"] = config.pop("forget_bias_init") == "one"
    drop(config, "input_length", "consume_less")


def spatial_sizes(entry: Config) -> None:
    name, config = entry["class_name"], entry["config"]
    for names in WINDOW_SIZES.values():
        if names[0] in config:
            config["kernel_size"] = [config.pop(name) for name in names]
    if (ordering := config.pop("dim_ordering", None)) in DATA_FORMATS:
        config["data_format"] = DATA_FORMATS[ordering]
    if name == "Conv2DTranspose":
        drop(config, "output_shape")
    padding: Any = config.get("padding")
    if name.startswith("ZeroPadding") and isinstance(padding, dict):
        sides = ("left", "right") if name.endswith("1D") else ("top", "bottom", "left", "right")
        padding = config["padding"] = [padding.get(f"{side}_pad", 0) for side in sides]
    if name == "ZeroPadding2D" and isinstance(padding, list) and len(padding) == 4:
        config["padding"] = [padding[:2], padding[2:]]


def weight_options(entry: Config) -> None:
    """Regularizers and constraints were flat dicts with the class under `name`."""
    config = entry["config"]
    for key, value in config.items():
        if key.endswith("_initializer") and isinstance(value, str):
            config[key] = _INITIALIZERS.get(value, value)
        if not isinstance(value, dict) or "class_name" in value or "name" not in value:
            continue
        options = {k: v for k, v in value.items() if k != "name"}
        if key.endswith("_regularizer") and options.keys() == {"l1", "l2"}:
            config[key] = {"class_name": "L1L2", "config": options}
        elif key.endswith(("_regularizer", "_constraint")):
            rename(options, m="max_value")
            config[key] = {"class_name": value["name"], "config": options}


def lost_options(entry: Config) -> None:
    name, config = entry["class_name"], entry["config"]
    if name == "BatchNormalization" and (mode := config.pop("mode", 0)):
        raise FileError(
            f"BatchNormalization {config.get('name')!r} has Keras 1's mode={mode}, which uses no "
            "moving statistics. Only mode=0 can be read. Supply a class of your own in "
            "custom_objects={'BatchNormalization': ...}."
        )
    if name == "Embedding" and (rate := config.pop("dropout", 0)):
        warn(
            f"Embedding {config.get('name')!r} had Keras 1's dropout={rate}, which is left out. "
            "Predictions are the same. To train, put SpatialDropout1D after it."
        )


# `class_names` and `merge` run first, since these are for built-in classes only.
STEPS = keys, spatial_sizes, weight_options, lost_options
