"""Walks an old model's config, and applies each step where it belongs."""

from typing import Any

from kerasish.base import checks, naming, nest
from kerasish.base.errors import FileError
from kerasish.base.types import Config
from kerasish.formats.keras_versions import BACKENDS, Writer
from kerasish.formats.legacy import backends, keras1, keras2, keras3, nodes, stacks, tf_nodes
from kerasish.formats.legacy.entries import (
    HOLDS_LAYERS,
    MODELS,
    as_built_in,
    as_users,
    built_in,
    drop,
    is_entry,
    tensor,
)

_KNOWN = (*MODELS, *tf_nodes.CLASSES)  # Any other class that is not built in may make a mask.
_NEED_A_FORMAT = "ZeroPadding", "UpSampling", "Cropping", "SpatialDropout"


def _all_entries(entry: Config) -> list[Config]:
    found = [entry]
    for one in found:
        config = one["config"] if isinstance(one["config"], dict) else {}
        inner = [stacks.layers_of(one), *(config.get(key) for key in HOLDS_LAYERS)]
        found += [leaf for leaf in nest.flatten(inner, is_entry) if is_entry(leaf)]
    return found


def _version_by_content(root: Config) -> str:
    entries = _all_entries(root)
    configs = [entry["config"] for entry in entries if isinstance(entry["config"], dict)]
    calls = [node for entry in entries for node in entry.get("inbound_nodes") or ()]
    if any("batch_shape" in c for c in configs) or any(map(keras3.is_call, calls)):
        return "3"
    if any(c.keys() & {"input_dtype", "border_mode", "dim_ordering", "init"} for c in configs):
        return "1" if "module" not in root else "3"
    inputs = [entry for entry in entries if entry["class_name"] == "InputLayer"]
    is_bare = any("module" not in entry for entry in entries[1:])
    return "2.15" if calls or inputs or is_bare or any("time_major" in c for c in configs) else "3"


class _Upgrade:
    def __init__(self, writer: Writer, entries: list[Config], is_guess: bool) -> None:
        self.writer, self.is_guess = writer, is_guess
        configs = [entry["config"] for entry in entries if isinstance(entry["config"], dict)]
        orderings = [c["dim_ordering"] for c in configs if "dim_ordering" in c]
        # Keras 1 left it out of some layers' configs, and took it from the user's settings.
        self.data_format = keras1.DATA_FORMATS.get(next(iter(orderings), ""), "channels_last")
        self.names: set[Any] = {config.get("name") for config in configs}

    def unused_name(self, name: str) -> str:
        name = naming.unused_name(name, self.names)
        self.names.add(name)
        return name

    def layer(self, entry: Config) -> Config:
        """Upgrades one entry in place, with the layers inside it."""
        if entry["class_name"] in MODELS or _is_graph(entry):
            return self.model(entry)
        for step in keras1.class_names, keras1.merge, keras2.class_names:
            step(entry)
        name, config = entry["class_name"], entry["config"]
        for inner in nest.flatten([config.get(key) for key in HOLDS_LAYERS], is_entry):
            if is_entry(inner) and isinstance(inner["config"], dict | list):
                self.layer(inner)
        if name != "InputLayer":
            drop(config, "batch_input_shape", "input_dtype")
        elif "input_dtype" in config:
            config["dtype"] = config.pop("input_dtype")
        for step in keras2.COMMON_STEPS:
            step(entry)
        if built_in(name) is None:
            return as_users(entry)
        for step in *keras1.STEPS, *keras2.STEPS:
            step(entry)
        if name.startswith(_NEED_A_FORMAT) and not name.endswith("1D"):
            config.setdefault("data_format", self.data_format)
        return as_built_in(entry)

    def chain(self, entry: Config) -> list[Config]:
        entry = self.layer(entry)
        if built_in(entry["class_name"]) is None:
            return [entry]
        if self.is_guess and backends.theano_pads(entry):
            raise FileError(
                "The config does not say which backend wrote it, and they pad "
                f"{entry['config'].get('name')!r} differently. Pass written_by='theano' or "
                "written_by='tensorflow'."
            )
        return [as_built_in(link) for link in backends.chain(entry, self.writer)]

    def model(self, entry: Config) -> Config:
        if isinstance(entry["config"], list):
            entry["config"] = {"layers": entry["config"]}
        config = entry["config"]
        config.setdefault("name", entry.get("name") or self.unused_name("sequential"))
        if "output_layers" not in config and "layers" not in config:
            raise FileError(f"The config of the model {config['name']!r} has no layers.")
        if entry["class_name"] == "Sequential" and stacks.starts_with_merge(config["layers"]):
            stacks.branches_to_graph(entry, self.unused_name)
        if "output_layers" not in config:
            self.sequential(config)
            return as_built_in(entry)
        self.graph(config)
        entry["class_name"] = "Functional"
        return as_built_in(entry)

    def sequential(self, config: Config) -> None:
        layers = config["layers"]
        if layers and layers[0]["class_name"] != "InputLayer":
            layers = [*filter(None, [stacks.input_for(layers[0], self.unused_name)]), *layers]
        config["layers"] = [link for entry in layers for link in self.chain(entry)]

    def graph(self, config: Config) -> None:
        names = {entry["name"] for entry in config["layers"]}
        layers = []
        for entry in config["layers"]:
            name, old_calls = entry["name"], entry.pop("inbound_nodes", [])
            is_op = entry["class_name"] in tf_nodes.CLASSES
            calls = [nodes.call_of(node, names, keeps_list=is_op) for node in old_calls]
            if is_op:
                entry, calls = tf_nodes.upgraded(entry, calls)
            elif isinstance(entry["config"], dict):
                entry["config"]["name"] = name
            for link in self.chain(entry):
                for call in calls:
                    nodes.initial_state(link, call)
                    nodes.unset_keywords(link, call)
                drop(link, "call_with")
                name = link["config"]["name"]
                layers.append(link | {"name": name, "inbound_nodes": calls})
                calls = [{"args": [tensor(name, i)], "kwargs": {}} for i in range(len(calls))]
        config["layers"] = layers
        nodes.count_nested_calls_from_zero(config)


def _is_graph(entry: Config) -> bool:
    """Keras 2 wrote a graph's config for a subclass that was made from inputs and outputs."""
    return isinstance(entry["config"], dict) and "output_layers" in entry["config"]


def _keep_attention_masks(entries: list[Config], writer: Writer) -> None:
    """Only where a mask may come, since Keras 3 does not know the option."""
    makers = (entry for entry in entries if entry["class_name"] in ("Masking", "Embedding"))
    has_masks = any(
        entry["config"].get("mask_zero", entry["class_name"] == "Masking") for entry in makers
    ) or any(built_in(e["class_name"]) is None and e["class_name"] not in _KNOWN for e in entries)
    for entry in entries if built_in("MultiHeadAttention") else ():
        is_given_one = "'attention_mask'" in str(entry.get("inbound_nodes"))
        if entry["class_name"] == "MultiHeadAttention" and (has_masks or is_given_one):
            entry["config"]["keras_2_masks"] = "even" if writer.version >= (2, 10) else "ignored"


def _upgraded(config: Config, written_by: str | None) -> Config:
    root = {key: value for key, value in config.items() if key not in ("keras_version", "backend")}
    version = config.get("keras_version") or _version_by_content(root)
    backend = written_by or config.get("backend")
    if Writer.of(version, backend).version >= (3,):
        return root if "module" in root else keras3.with_modules(root)
    root = keras2.decoded(root)
    entries = _all_entries(root)
    _keep_attention_masks(entries, Writer.of(version, backend))
    is_guess = backend is None and Writer.of(version, backend).version < (2,)
    if is_guess:
        configs = [entry["config"] for entry in entries if isinstance(entry["config"], dict)]
        backend = "theano" if any(c.get("dim_ordering") == "th" for c in configs) else "tensorflow"
    return _Upgrade(Writer.of(version, backend), entries, is_guess).layer(root)


def upgrade_config(config: Config, *, written_by: str | None = None) -> Config:
    """A model's config in Keras 3's format. One that is so already passes through.

    Its `keras_version` and `backend` say who wrote it. Without them, its content does.
    """
    checks.choice("Loading", "written_by", written_by, [None, *BACKENDS])
    try:
        return _upgraded(config, written_by) if is_entry(config) else config
    except FileError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise FileError(
            f"The model's config is damaged, or is of no Keras ({type(error).__name__}: {error}). "
            "Use another copy of the file."
        ) from error
