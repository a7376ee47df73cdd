"""Keras 2's layer configs, as Keras 3 would have written them. Each step edits one entry."""

from typing import Any

from kerasish import initializers
from kerasish.base import dtypes, registry
from kerasish.base.types import Config
from kerasish.formats.legacy.activations import OLD_HARD_SIGMOID
from kerasish.formats.legacy.entries import MODULES, drop, is_entry, is_users, rename

_GATED = "LSTM", "GRU", "LSTMCell", "GRUCell", "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D"
_TAKE_ANY_DTYPE = (
    "InputLayer", "StringLookup", "IntegerLookup", "TextVectorization", "Hashing", "Discretization",
    "CategoryEncoding",
)  # fmt: skip
# They chose between ways to the same numbers, or said what the first call says again.
_NO_EFFECT = (
    "implementation", "fused", "dynamic", "enable_caching_device", "query_shape", "key_shape",
    "value_shape", "force_generator", "rng_type", "autocast", "robust_masking",
    "softmax_robust_masking",
)  # fmt: skip
_OFF_BY_DEFAULT = (
    "time_major", "virtual_batch_size", "adjustment", "sparse", "ragged", "optional",
    "num_constants",
)  # fmt: skip


def decoded(value: Any) -> Any:
    """A copy without the wrappers that Keras 2's JSON has for tuples, shapes and arrays."""
    if isinstance(value, list | tuple):
        return [decoded(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("class_name") in ("__tuple__", "TensorShape") and "items" in value:
        return decoded(value["items"])
    if value.get("class_name") == "__tuple__":
        return decoded(value["config"]["value"])
    if value.get("type") == "ndarray" and "value" in value:
        return value["value"]
    return {key: decoded(item) for key, item in value.items()}


def class_names(entry: Config) -> None:
    name, config = entry["class_name"], entry["config"]
    if is_users(name):
        return
    if name in ("CuDNNLSTM", "CuDNNGRU"):
        entry["class_name"] = name.removeprefix("CuDNN")
        config["recurrent_activation"] = "sigmoid"
        config |= {"reset_after": True} if name == "CuDNNGRU" else {}
    elif name == "ThresholdedReLU":
        entry["class_name"], config["threshold"] = "ReLU", config.pop("theta", 1.0)
    elif name == "SyncBatchNormalization":
        entry["class_name"], config["synchronized"] = "BatchNormalization", True
    elif name in ("BatchNormalizationV1", "BatchNormalizationV2"):
        entry["class_name"] = "BatchNormalization"


def hard_sigmoid(entry: Config) -> None:
    """It was steeper before Keras 3."""
    config = entry["config"]
    for key in "activation", "recurrent_activation", "inner_activation":
        if config.get(key) == "hard_sigmoid" and "hard_sigmoid" not in registry.custom_objects():
            config[key] = OLD_HARD_SIGMOID
        elif config.get(key) == "softmax_v2":
            config[key] = "softmax"


def dtype(entry: Config) -> None:
    """An early layer's `dtype` was its input's, and a late one's may be a policy."""
    config = entry["config"]
    name = config.pop("dtype", None)
    name = name["config"]["name"] if is_entry(name) else name
    if name in ("infer", "_infer", "infer_float32_vars"):
        name = "float32"
    if name in dtypes.FLOATS + dtypes.MIXED or (name and entry["class_name"] in _TAKE_ANY_DTYPE):
        config["dtype"] = name


def old_defaults(entry: Config) -> None:
    """What a missing key meant then, where it means something else now."""
    name, config = entry["class_name"], entry["config"]
    if name in _GATED:
        config.setdefault("recurrent_activation", OLD_HARD_SIGMOID)
    if name in ("GRU", "GRUCell"):
        config.setdefault("reset_after", False)
    if name in ("Flatten", "Conv1D") or name.endswith("Pooling1D"):
        config.setdefault("data_format", "channels_last")


def keys(entry: Config) -> None:
    name, config = entry["class_name"], entry["config"]
    drop(config, *_NO_EFFECT, *(key for key in _OFF_BY_DEFAULT if not config.get(key)))
    if name == "InputLayer":
        rename(config, batch_input_shape="batch_shape")
        drop(config, "trainable")
    elif name in ("AddLoss", "AddMetric"):
        drop(config, "unconditional", "aggregation")
    elif name == "LeakyReLU":
        rename(config, alpha="negative_slope")
    elif name.startswith("SpatialDropout"):
        drop(config, "noise_shape")
    elif name.startswith(("DepthwiseConv", "SeparableConv")):
        drop(config, "kernel_initializer", "kernel_regularizer", "kernel_constraint")
    elif name == "BatchNormalization" and isinstance(config.get("axis"), list):
        config["axis"] = config["axis"][0] if len(config["axis"]) == 1 else config["axis"]
    elif name in ("Attention", "AdditiveAttention") and config.pop("causal", False):
        entry["call_with"] = {"use_causal_mask": True}
    is_ungrouped = name.startswith(("Depthwise", "Separable")) or name.endswith("Transpose")
    if is_ungrouped and config.get("groups") == 1:
        del config["groups"]


def weight_options(entry: Config) -> None:
    """An initializer that we do not know is left out, since no loaded weight depends on it."""
    config = entry["config"]
    for key, value in list(config.items()):
        kind = key.rpartition("_")[2]
        if kind in MODULES and is_entry(value) and not is_users(value["class_name"]):
            value["module"] = MODULES[kind]
            if isinstance(value["config"], dict):
                drop(value["config"], "dtype")
        if kind == "initializer" and value is not None:
            try:
                initializers.get(value)
            except (ValueError, TypeError):
                del config[key]


def _function(value: Any, kind: str | None) -> Config:
    if kind == "function" and isinstance(value, str):
        return {"module": "builtins", "class_name": "function", "config": value}
    return {"class_name": "__lambda__", "config": {"code": None}}


def lambda_functions(entry: Config) -> None:
    """Bytecode is thrown away unread. The user supplies the function."""
    config = entry["config"]
    if entry["class_name"] != "Lambda":
        return
    if not is_entry(config["function"]):
        config["function"] = _function(config["function"], config.get("function_type"))
    if config.get("mask_type", "raw") != "raw":
        config["mask"] = _function(config["mask"], config["mask_type"])
    if config.get("output_shape_type", "raw") != "raw" or is_entry(config.get("output_shape")):
        drop(config, "output_shape")  # A call on zeros tells it.
    drop(config, "module", *(key for key in config if key.endswith(("_type", "_module"))))


# For every layer, then for built-in ones only.
COMMON_STEPS = hard_sigmoid, dtype
STEPS = old_defaults, keys, weight_options, lambda_functions
