"""Layers that computed something else on an old backend. Each becomes a chain of layers."""

from typing import Any

from kerasish.base.types import Config
from kerasish.formats.keras_versions import TF_KERAS, Writer
from kerasish.formats.legacy.entries import op_entry

_CONVOLUTIONS = (
    "Conv1D",
    "Conv2D",
    "Conv3D",
    "SeparableConv1D",
    "SeparableConv2D",
    "DepthwiseConv2D",
)
_INPUT = {"input": 0}


def _sizes(config: Config, key: str, rank: int, default: Any = 1) -> list[int]:
    value = config.get(key) or default
    return list(value) if isinstance(value, list) else [value] * rank


def _theano_convolution(entry: Config) -> list[list[int]] | None:
    """Theano pads by half a kernel whatever the stride, and more in front than behind."""
    config, rank = entry["config"], int(entry["class_name"][-2])
    sizes = zip(
        _sizes(config, "kernel_size", rank), _sizes(config, "dilation_rate", rank), strict=True
    )
    spans = [(size - 1) * rate + 1 for size, rate in sizes]
    if config["padding"] == "full":
        return [[span - 1, span - 1] for span in spans]
    pairs = zip(spans, _sizes(config, "strides", rank), strict=True)
    if all(span == 1 or (span % 2 and stride == 1) for span, stride in pairs):
        return None
    return [[span // 2, (span - 1) // 2] for span in spans]


def _theano_pooling(entry: Config) -> list[list[int]] | None:
    config, rank = entry["config"], int(entry["class_name"][-2])
    sizes = _sizes(config, "pool_size", rank, 2)
    fronts = [size - 2 if size % 2 and size > 2 else size - 1 for size in sizes]
    pads = [[front, size - 1 - front] for front, size in zip(fronts, sizes, strict=True)]
    pairs = zip(sizes, _sizes(config, "strides", rank, sizes), strict=True)
    return None if all(size == 1 or (size, stride) == (3, 1) for size, stride in pairs) else pads


def theano_pads(entry: Config) -> list[list[int]] | None:
    """What Theano put around this layer's input, if TensorFlow would have put something else."""
    name, padding = entry["class_name"], entry["config"].get("padding")
    if name in _CONVOLUTIONS and padding in ("same", "full"):
        return _theano_convolution(entry)
    if name.startswith(("MaxPooling", "AveragePooling")) and padding == "same":
        return _theano_pooling(entry)
    return None


def theano_padding(entry: Config, writer: Writer) -> list[Config]:
    name, config = entry["class_name"], entry["config"]
    pads = theano_pads(entry) if writer.on_theano or config.get("padding") == "full" else None
    if pads is None:
        return [entry]
    layout = {"data_format": config.get("data_format", "channels_last")}
    if name not in _CONVOLUTIONS:
        sizes = _sizes(config, "pool_size", len(pads), 2)
        window = {"sizes": sizes, "strides": _sizes(config, "strides", len(pads), sizes)}
        options = {"pads": pads, "average": name.startswith("Average"), **window, **layout}
        return [op_entry(config["name"], "kerasish>padded_pool", x=_INPUT, **options)]
    config["padding"] = "valid"
    padding = {"name": f"{config['name']}_padding", "padding": pads if pads[1:] else pads[0]}
    return [{"class_name": f"ZeroPadding{len(pads)}D", "config": padding | layout}, entry]


def corner_upsampling(entry: Config, writer: Writer) -> list[Config]:
    """Before tf.keras, bilinear upsampling put a pixel's value at its corner, not its centre."""
    config = entry["config"]
    is_bilinear = (
        entry["class_name"] == "UpSampling2D" and config.get("interpolation") == "bilinear"
    )
    if not is_bilinear or writer.version >= TF_KERAS or writer.on_theano:
        return [entry]
    options = {"factors": _sizes(config, "size", 2), "data_format": config.get("data_format")}
    return [op_entry(config["name"], "kerasish>corner_upsampling", x=_INPUT, **options)]


def cosine_axis(entry: Config, writer: Writer) -> list[Config]:
    """`Merge(mode="cos")` gave one axis more than `Dot` does."""
    if not entry.pop("adds_axis", False):
        return [entry]
    name = entry["config"]["name"]
    entry["config"]["name"] = f"{name}_dot"
    return [entry, op_entry(name, "expand_dims", input=_INPUT, axis=1)]


def chain(entry: Config, writer: Writer) -> list[Config]:
    """The layers that take the place of one. The last has its name."""
    links = [entry]
    for step in theano_padding, corner_upsampling, cosine_axis:
        links = [link for old in links for link in step(old, writer)]
    return links
