"""Makes a model of our layers from the configs that Keras 2 put in a SavedModel."""

from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from kerasish.base import nest, paths, registry
from kerasish.base.errors import FileError, warn
from kerasish.base.types import Config
from kerasish.formats import config_text, legacy
from kerasish.formats.checkpoint.tensorflow import Load
from kerasish.formats.legacy import entries, keras2, tf_nodes, training
from kerasish.formats.tensorflow import bundle, counterparts, protos
from kerasish.graph.symbol import KerasTensor
from kerasish.layers.preprocessing.lookup import Lookup
from kerasish.models import configs, saving
from kerasish.saved_model.tensorflow import layers
from kerasish.saved_model.tensorflow.files import ObjectFolder
from kerasish.saved_model.tensorflow.functions import is_spec
from kerasish.tracking.variable import Variable

_MODELS = "_tf_keras_model", "_tf_keras_network", "_tf_keras_sequential"
_LOOKUPS = "StringLookup", "IntegerLookup", "TextVectorization"


def metadata_of(folder: ObjectFolder) -> dict[int, Config]:
    """By node, if Keras saved a model. Before TensorFlow 2.5 it was in the nodes themselves."""
    if folder.nodes[0].user_object.identifier not in _MODELS:
        return {}
    texts = {i: node.user_object.metadata for i, node in enumerate(folder.nodes)}
    if paths.exists(paths.join(folder.path, "keras_metadata.pb")):
        data = paths.read_bytes(path := bundle.inside(folder.path, "keras_metadata.pb"))
        bundle.refuse_stand_in(data[:64], path)
        texts = {node.node_id: node.metadata for node in protos.parse("KerasMetadata", data).nodes}
    name, size = repr(folder.name), folder.size
    found = {i: config_text.parse(text, name, size) for i, text in texts.items() if text}
    return found if 0 in found else {}


def _is_graph(entry: Config) -> bool:
    config = entry["config"]
    is_stack = entry["class_name"] == "Sequential" and "layers" in config
    return is_stack or "output_layers" in config


def _is_supplied(class_name: str) -> bool:
    return entries.is_users(class_name) or entries.is_users(class_name.rpartition(">")[2])


class _Revival:
    def __init__(self, folder: ObjectFolder, metadata: dict[int, Config]) -> None:
        self.folder, self.metadata = folder, metadata
        self.version = metadata[0].get("keras_version") or "2.2.4-tf"
        self.stand_ins: dict[str, Any] = {}  # As custom objects.
        self.origins: dict[int, Any] = {}

    def _upgraded(self, entry: Config) -> Config:
        return legacy.upgrade_config(
            entry | {"keras_version": self.version}, written_by="tensorflow"
        )

    def _read_vocabularies(self) -> None:
        numbers = {saved: number for number, saved in self.folder.saved.items()}
        for number, saved in self.folder.saved.items():
            saved.name = str(self.metadata.get(number, {}).get("name", saved.name))
            table, kind = (
                saved.adapted.get("table"),
                self.metadata.get(number, {}).get("class_name"),
            )
            if table is not None and table.table is None and kind in _LOOKUPS:
                table.table = self.folder.value(numbers[table]).arrays()

    def _visit(self, entry: Config, number: int) -> None:
        """Edits the entry of a layer that we cannot make as it stands."""
        folder, name, config = self.folder, entry["class_name"], entry["config"]
        if _is_graph(entry):
            numbers = [i for key, i in folder.children[number].items() if key.startswith("layer-")]
            numbers = [
                i for i in numbers if "input_layer" not in folder.nodes[i].user_object.identifier
            ]
            inner = [x for x in config["layers"] if x["class_name"] != "InputLayer"]
            named = {folder.saved[i].name: i for i in numbers}
            for i, layer in enumerate(inner):
                key = layer.get("name") or layer["config"].get("name")
                self._visit(layer, named[key] if key else numbers[i])
        elif name in _LOOKUPS and not entries.is_users(name):
            self._add_vocabulary(entry, number)
        elif name not in tf_nodes.CLASSES and not self._can_make(entry):
            if layers.has_call(folder, number):
                self._stand_in(entry, number)
        elif "layer was saved without config" in config:
            entry["config"] = {"name": folder.saved[number].name}

    def _can_make(self, entry: Config) -> bool:
        name = entry["class_name"]
        if _is_supplied(name):
            return True
        with suppress(FileError):
            configs.build(self._upgraded({"class_name": name, "config": entry["config"]}))
            return True
        return False

    def _add_vocabulary(self, entry: Config, number: int) -> None:
        """Later layers' sizes may follow from it. The config may name a file, which is not read."""
        config = entry["config"] | {"vocabulary": None, "idf_weights": None}
        layer = configs.build(self._upgraded({"class_name": entry["class_name"], "config": config}))
        state = counterparts.adapted_state(self.folder.saved[number], layer)
        if state is not None and isinstance(layer, Lookup):
            layer._kerasish_restore_adapted(state)
            entry["config"] |= {
                key: layer.get_config()[key] for key in ("vocabulary", "idf_weights")
            }

    def _stand_in(self, entry: Config, number: int) -> None:
        key, facts = f"SavedLayer{number}", self.metadata.get(number, {})
        if key not in self.stand_ins:
            layer = layers.SavedLayer(self.folder.saved[number].name, facts.get("trainable", True))
            self.origins |= layers.bind(layer, self.folder, number)
            self.stand_ins[key] = SimpleNamespace(from_config=lambda config: layer)
        kept = {name: facts.get(name) for name in ("name", "batch_input_shape", "dtype")}
        entry.update(class_name=key, config=kept)
        entries.drop(entry, "module", "registered_name")

    def _has_masks(self) -> bool:
        traces = self.folder.meta_graph.object_graph_def.concrete_functions
        specs = (x for key in traces for x in self.folder.concrete(key, "").inputs)
        return any(
            (spec.name or "").partition("/")[0].partition("_")[0] == "mask" for spec in specs
        )

    def _build(self, model: Any) -> None:
        """One that refuses zeros gets its weights at its first call."""
        for signature in self.folder.function(
            self.folder.children[0]["__call__"], ""
        ).concrete_functions:
            inputs = signature.structured_input_signature[0][0]
            if all(is_spec(x) and x.shape is not None for x in nest.flatten(inputs)):
                with suppress(Exception):
                    model.compute_output_spec(
                        nest.map_leaves(lambda x: KerasTensor(x.shape, x.dtype), inputs)
                    )
                return

    def model(self) -> Any:
        folder, root = self.folder, keras2.decoded(self.metadata[0])
        entry = {"class_name": root["class_name"], "config": root.get("config") or {}}
        self._read_vocabularies()
        if _is_graph(entry):
            self._visit(entry, 0)
        if self.stand_ins and self._has_masks():
            raise FileError("it has masks, which a layer without its class would not hand on")
        with registry.custom_object_scope(self.stand_ins):
            model = saving.build(self._upgraded(entry), folder.name, folder.size, self._finish)
        return model

    def _finish(self, model: Any) -> None:
        if not model.built and layers.has_call(self.folder, 0):
            self._build(model)

    def check_nothing_is_doubled(self, load: Load) -> None:
        ours = {
            x
            for item, x in load.pairs()
            if isinstance(item, Variable) and id(item) not in self.origins
        }
        if any(self.folder.saved.get(number) in ours for number in self.folder.values):
            raise FileError("a layer without its class shares weights with another")


def _restore(model: Any, folder: ObjectFolder, root: Config, origins: dict, mode: Any) -> Load:
    if mode and root.get("training_config"):
        count = len(getattr(model, "outputs", None) or [None])
        arguments = lambda: training.compile_arguments(root["training_config"], count, False)  # noqa: E731
        training.try_to_compile(model, folder.name, arguments, False, mode)
    return Load(model, folder.saved[0], folder.name, False, origins)


def model_of(folder: ObjectFolder, metadata: dict[int, Config], compile: training.Compiling) -> Any:
    """Of our layers and the user's, where it can be. Else the whole of it runs its graphs."""
    root = metadata[0]
    entry = {"class_name": str(root["class_name"]), "config": root.get("config") or {}}
    is_supplied = _is_supplied(str(root["class_name"]))
    if is_supplied or _is_graph(entry):
        try:
            model = (revival := _Revival(folder, metadata)).model()
            load = _restore(model, folder, root, revival.origins, compile)
            revival.check_nothing_is_doubled(load)
            load.start()
            return model
        except FileError as error:
            if is_supplied or not layers.has_call(folder, 0):
                raise
            reason = str(error).rstrip(".")
        model, origins = layers.model_of(folder, str(root.get("name", "saved_model")))
        warn(f"{folder.name!r} runs as one saved graph, and so lists no layers, since {reason}.")
    else:
        model, origins = layers.model_of(folder, str(root.get("name", "saved_model")))
    _restore(model, folder, root, origins, compile).start()
    return model
