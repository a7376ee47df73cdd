"""Our config as Keras 2's. What Keras 2 would misread gets a name that it does not know."""

from typing import Any

from kerasish.base import nest, signatures
from kerasish.base.types import Config
from kerasish.formats import op_configs
from kerasish.formats.legacy import op_layer
from kerasish.formats.legacy.activations import NEW_HARD_SIGMOID, OLD_HARD_SIGMOID
from kerasish.formats.legacy.entries import built_in, drop, is_entry, is_tensor, rename
from kerasish.formats.legacy.nodes import CONSTANT, is_reference

# Options that came with Keras 3, by the start of a class's name. Unset, they are left out.
_NEW_OPTIONS = {
    "": ("lora_rank", "lora_alpha", "quantization_config"),
    "IntegerLookup": ("oov_method", "salt"),
    "StringLookup": ("salt",),
    "LayerNormalization": ("rms_scaling",),
    "MultiHeadAttention": ("sliding_window", "use_gate"),
    "Resizing": ("pad_to_aspect_ratio", "antialias"),
}
# Those that change no prediction.
_DROPPED = {
    "": ("use_cudnn", "flash_attention", "autocast"),
    "Resizing": ("fill_mode", "fill_value"),
    "RandomContrast": ("value_range",),
    **dict.fromkeys(
        ("Attention", "Additive", "MultiHead", "ConvLSTM", "GRU", "LSTM", "SimpleRNN"), ("seed",)
    ),
}
_CHANNELS_LAST_ONLY = "CenterCrop", "Resizing", "Random", "ZeroPadding1D"
_ACTIVATIONS = {OLD_HARD_SIGMOID: "hard_sigmoid", "hard_sigmoid": NEW_HARD_SIGMOID, "silu": "swish"}
_MODULES = {"relu": "nn.", "relu6": "nn.", "softmax": "nn.", "log": "math.", "rsqrt": "math."}
_INITIALIZER_OPTIONS = "input_axes", "output_axes"
# Ops that TensorFlow has with the same meaning, with its names for the arguments after the first.
_UNARY = "Exp", "Log", "Sqrt", "Square", "Negative", "Sin", "Cos", "Tanh", "Sigmoid"
_BINARY = "Add", "Subtract", "Multiply", "Maximum", "Minimum"
_FUNCTIONS: dict[str, tuple[str, ...]] = {
    **{name: (f"math.{name.lower()}",) for name in _UNARY},
    **{name: (f"math.{name.lower()}", "y") for name in _BINARY},
    "Divide": ("math.truediv", "y"),
    "Power": ("math.pow", "y"),
    "Absolute": ("math.abs",),
    "Relu": ("nn.relu",),
    "Matmul": ("linalg.matmul", "b"),
}


def _for_class(table: dict[str, tuple[str, ...]], name: str) -> list[str]:
    return [key for start, keys in table.items() if name.startswith(start) for key in keys]


def _is_unset(name: str, key: str, value: Any) -> bool:
    parameter = signatures.signature(built_in(name).__init__).parameters.get(key)
    return not value or (parameter is not None and value == parameter.default)


def _has_keras_2_form(name: str, config: Config) -> bool:
    """Edits a built-in layer's config into Keras 2's, and says whether it still means the same."""
    drop(config, *_for_class(_DROPPED, name))
    new = {key: config.pop(key) for key in _for_class(_NEW_OPTIONS, name) if key in config}
    if name == "InputLayer":
        rename(config, batch_shape="batch_input_shape")
    elif name == "LeakyReLU":
        rename(config, negative_slope="alpha")
    elif name == "MultiHeadAttention":
        new["keras_2_masks"] = config.pop("keras_2_masks", None) == "ignored"
        config |= dict.fromkeys(("query_shape", "key_shape", "value_shape"))
    elif config.get("output_mode") == "int" and name != "TextVectorization":
        config["dtype"] = config["dtype"] if "int" in config["dtype"] else "int64"
    elif name == "TextVectorization":
        config["dtype"] = "string"
    elif name == "Conv3DTranspose":  # Keras 2 takes a dilation, and ignores it.
        new["dilation"] = max(nest.flatten(config.pop("dilation_rate"))) > 1
    elif name == "AddLoss":
        config["unconditional"] = False
    elif name == "AddMetric":
        config["aggregation"] = "mean"
    elif name == "Lambda":
        config |= {"function": config["name"], "function_type": "function"}
        for key in "output_shape", "mask":
            config[f"{key}_type"] = "function" if isinstance(config[key], str) else "raw"
    elif name.startswith(_CHANNELS_LAST_ONLY):
        new["data_format"] = config.pop("data_format", None) == "channels_first"
    return all(_is_unset(name, key, value) for key, value in new.items())


def _value(value: Any) -> Any:
    if not is_entry(value):
        return value
    if value["class_name"] in ("__numpy__", "__tensor__", "__tuple__"):
        return value["config"]["value"]
    return value["config"] if value["class_name"] == "function" else downgraded(value)


def _node(call: Config, entry: Config, offsets: dict[str, int]) -> Any:
    """Keras 2 has one argument by position, and the keywords beside each tensor in it."""

    def reference(value: Any) -> Any:
        if not is_tensor(value):
            return _value(value)
        name, node, index = value["config"]["keras_history"]
        return [name, node + offsets.get(name, 0), index]

    args, kwargs = list(call["args"]), dict(call["kwargs"])
    if (cls := built_in(entry["class_name"])) is not None and (not args or args[1:]):
        names = list(signatures.signature(cls.call).parameters)[1:]
        kwargs |= dict(zip(names, args, strict=False))
        args = [kwargs.pop(names[0])]
    if len(args) != 1:
        entry["class_name"] = f"kerasish>{entry['class_name']}"
        return []
    kwargs = nest.map_leaves(reference, kwargs, is_entry)
    first = nest.map_leaves(
        lambda x: [*reference(x), kwargs] if is_tensor(x) else [CONSTANT, -1, _value(x), kwargs],
        args[0],
        is_entry,
    )
    # A reader takes a lone item out of its list, where an RNN's tuple of sequences has to stay.
    is_lone = is_reference(first) or (
        isinstance(args[0], list) and len(args[0]) == 1 and isinstance(args[0][0], list | tuple)
    )
    return [first] if is_lone and entry["class_name"] != "TFOpLambda" else first


def _op(entry: Config) -> tuple[Config, list[Config]]:
    """As a TFOpLambda, where that has the same meaning."""
    config, (call, *others) = entry["config"], entry["inbound_nodes"]
    if entry["class_name"] == "TensorFlowOp":
        tensors = nest.flatten(call["args"], is_entry)
        function, kwargs = (
            config["op"],
            {
                key: nest.map_leaves(
                    lambda x: tensors[x["input"]] if op_layer.is_placeholder(x) else x,
                    value,
                    op_layer.is_placeholder,
                )
                for key, value in config["arguments"].items()
            },
        )
        first = kwargs.pop(next(iter(kwargs)))
        function = _MODULES.get(function, "") + function
        is_same = not (others or function.endswith(("getitem", "einsum")) or ">" in function)
    else:
        function, *names = _FUNCTIONS.get(entry["class_name"], ("",))
        first, *rest = call["args"] or [None]
        kwargs = dict(zip(names, rest, strict=False))
        dtypes = {x["config"]["dtype"] for x in call["args"] if is_tensor(x)}
        is_same = bool(function) and dtypes == {"float32"} and len(rest) == len(names)
        first = float(first) if isinstance(first, int) else first
    if not is_same:
        return {"class_name": f"kerasish>{entry['class_name']}", "config": config}, []
    config = {"name": entry["name"], "function": function}
    return {"class_name": "TFOpLambda", "config": config}, [{"args": [first], "kwargs": kwargs}]


def _offset(entry: Config) -> int:
    """Keras 2 counts a nested model's own graph as its first call."""
    is_stack = entry["class_name"] == "Sequential"
    layers = entry["config"].get("layers") if is_stack else None
    return int(entry["class_name"] == "Functional" or bool(layers and _starts_with_input(layers)))


def _starts_with_input(layers: list[Config]) -> bool:
    return layers[0]["class_name"] == "InputLayer"


def _graph(config: Config) -> Config:
    offsets = {entry["name"]: _offset(entry) for entry in config["layers"]}
    layers = []
    for entry in config["layers"]:
        if op_configs.is_op(entry) or entry["class_name"] == "TensorFlowOp":
            old, calls = _op(entry)
        else:
            old, calls = downgraded(entry), entry["inbound_nodes"]
        inbound = [_node(call, old, offsets) for call in calls]
        layers.append(old | {"name": entry["name"], "inbound_nodes": inbound})
    stacks = {entry["name"] for entry in config["layers"] if entry["class_name"] == "Sequential"}

    def ends(structure: Any) -> Any:
        return nest.map_leaves(
            lambda end: [end[0], end[1] + offsets[end[0]] * (end[0] in stacks), end[2]],
            [structure] if is_reference(structure) else structure,
            is_reference,
        )

    ends_by_key = {key: ends(config[key]) for key in ("input_layers", "output_layers")}
    return {
        "name": config["name"],
        "trainable": config["trainable"],
        "layers": layers,
    } | ends_by_key


def downgraded(entry: Config) -> Config:
    """Any object's entry, with those inside it."""
    name, config = entry["class_name"], entry["config"]
    shared = {key: entry[key] for key in ["shared_object_id"] if key in entry}
    if not isinstance(config, dict):
        return entry
    if "output_layers" in config and "layers" in config:
        return {"class_name": "Functional", "config": _graph(config), **shared}
    config = {key: nest.map_leaves(_value, value, is_entry) for key, value in config.items()}
    for key in config.keys() & {"activation", "recurrent_activation"}:
        if isinstance(config[key], str):
            config[key] = _ACTIVATIONS.get(config[key], config[key])
    if entry.get("module") == "keras.initializers":
        drop(config, *(key for key in _INITIALIZER_OPTIONS if config.get(key) is None))
    is_ours = entry.get("module") == "keras.layers" or name in ("AddLoss", "AddMetric")
    if not is_ours:
        name = name if name == "Sequential" else entry.get("registered_name") or name
    elif built_in(name) is not None and not _has_keras_2_form(name, config):
        name = f"kerasish>{name}"
    return {"class_name": name, "config": config, **shared}
