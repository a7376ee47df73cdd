"""Files of Keras's that are sound, but that kerasish cannot open: float8 and its kin, one shard."""

import re
from typing import Any

from kerasish.base import registry
from kerasish.base.errors import FileError
from kerasish.base.types import Config
from kerasish.formats.sources import SHARDED

_QUANTIZED = (
    "which kerasish does not read. The file is not damaged: open it in Keras, or use one that was "
    "saved before quantize was called."
)


def _quantization(arguments: Config) -> str | None:
    """Keras has had it in a policy's name, and later in its `mode`."""
    policy: Any = arguments.get("dtype")
    if registry.is_config(policy) and isinstance(policy["config"], dict):
        policy = policy["config"].get("name") or f"{policy['config'].get('mode', '')}_from_"
    mode, has_source, _ = str(policy).partition("_from_")
    return mode if mode and has_source else None


def refuse_config(config: Any, source: str) -> None:
    if isinstance(config, dict) and "weight_map" in config:
        raise FileError(f"{source} is no architecture: {SHARDED}.")
    for entry in registry.entries_in(config):
        if not isinstance(arguments := entry["config"], dict):
            continue
        layer = f"{entry['class_name']} {arguments.get('name')!r}"
        if (mode := _quantization(arguments)) and not mode.startswith(("int8", "int4")):
            raise FileError(f"{source} has {layer} quantized to {mode}, {_QUANTIZED}")


def refuse_arrays(layer: Any, arrays: list[Any], path: str) -> None:
    """Of one layer: an integer kernel and its scales, or float8's six scales and histories."""
    if type(layer).__name__ in ("Dense", "EinsumDense", "Embedding") and len(arrays) > 1:
        is_integer = any(x.dtype.kind in "iu" and len(x.shape) > 1 for x in arrays)
        is_float8 = [len(x.shape) for x in arrays[-6:]] == [0, 1] * 3
        if is_integer and not layer.quantization_mode:
            raise FileError(
                f"{path!r} has quantized weights for {layer.name!r}. For int8 or int4, call the "
                "model's quantize first. No weight was changed."
            )
        if is_float8:
            raise FileError(f"{path!r} has quantized weights for {layer.name!r}, {_QUANTIZED}")


def refuse_shard(path: str) -> None:
    """For a file that lacks weights."""
    if re.search(r"_\d{5}\.weights\.h5$", path):
        raise FileError(
            f"{path!r} lacks weights, and is named like one shard of sharded weights. Pass their "
            "index, which ends in '.weights.json'."
        )
