"""What an old Sequential left unsaid: its input, and the branches of a leading Merge."""

from collections.abc import Callable
from typing import Any

from kerasish.base.errors import FileError
from kerasish.base.types import Config

Namer = Callable[[str], str]
Reference = list[Any]


def layers_of(entry: Config) -> Any:
    """A Sequential's config was a bare list until Keras 2.2.3."""
    config = entry["config"]
    return config.get("layers") if isinstance(config, dict) else config


def input_for(entry: Config, unused_name: Namer) -> Config | None:
    """The InputLayer that a first layer stood in for."""
    config = entry["config"]
    if not isinstance(config, dict) or not config.get("batch_input_shape"):
        return None
    dtype = config.get("input_dtype") or config.get("dtype")
    declared = {"batch_input_shape": config["batch_input_shape"], "dtype": dtype or "float32"}
    name = unused_name(f"{config.get('name')}_input")
    return {"class_name": "InputLayer", "config": {"name": name, **declared}}


def starts_with_merge(layers: list[Config]) -> bool:
    return bool(layers) and layers[0]["class_name"] == "Merge" and "layers" in layers[0]["config"]


class _Flattening:
    def __init__(self, unused_name: Namer) -> None:
        self.unused_name = unused_name
        self.entries: dict[str, Config] = {}
        self.inputs: list[Reference] = []

    def call(self, layer: Config, sources: list[Reference]) -> Reference:
        """Two branches may share a layer, or be one and the same."""
        if isinstance(layer["config"], list):
            layer["config"] = {"layers": layer["config"]}
        name = layer["config"].setdefault("name", self.unused_name("layer"))
        calls = self.entries.setdefault(name, layer | {"name": name, "inbound_nodes": []})
        if not sources:
            self.inputs += [[name, 0, 0]] * ([name, 0, 0] not in self.inputs)
            return [name, 0, 0]
        if sources not in calls["inbound_nodes"]:
            calls["inbound_nodes"].append(sources)
        return [name, calls["inbound_nodes"].index(sources), 0]

    def branch(self, entry: Config) -> Reference:
        config = entry["config"]
        if "output_layers" not in config:
            return self.stack(layers_of(entry) or [entry])
        self.entries |= {layer["name"]: layer for layer in config["layers"]}
        self.inputs += [end for end in config["input_layers"] if end not in self.inputs]
        return config["output_layers"][0]

    def stack(self, layers: list[Config]) -> Reference:
        first, *rest = layers
        if starts_with_merge(layers):
            top = self.call(first, [self.branch(one) for one in first["config"].pop("layers")])
        elif first["class_name"] == "InputLayer":
            top = self.call(first, [])
        elif first["config"]["name"] in self.entries:
            top = [first["config"]["name"], 0, 0]
        elif (declared := input_for(first, self.unused_name)) is not None:
            top = self.call(first, [self.call(declared, [])])
        else:
            raise FileError(f"{first['config']['name']!r} starts a branch, but has no input shape.")
        for layer in rest:
            top = self.call(layer, [top])
        return top


def branches_to_graph(entry: Config, unused_name: Namer) -> None:
    """The graph is flat, since the branches' weights were saved as the Sequential's own."""
    flat = _Flattening(unused_name)
    output = flat.stack(entry["config"]["layers"])
    entry["class_name"] = "Model"
    layers = list(flat.entries.values())
    entry["config"].update(layers=layers, input_layers=flat.inputs, output_layers=[output])
