"""Reads and writes whole-model `.h5` files."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash

from kerasish.base import registry
from kerasish.base.errors import FileError, describe
from kerasish.base.types import Config
from kerasish.formats import (
    adapted_state,
    config_arrays,
    config_text,
    hdf5,
    keras2_order,
    keras2_weights,
    optimizer_state,
    weights,
)
from kerasish.formats.legacy import downgrade, optimizer_arrays, training
from kerasish.formats.legacy.upgrade import upgrade_config
from kerasish.formats.model_config import model_config
from kerasish.layers.layer import layers_in
from kerasish.layers.preprocessing.lookup import Lookup

_OUR_CONFIG, _CHECKSUM, _ROOT = "kerasish_config", "kerasish_config_xxh3", "model_weights"
_THEIR_CONFIGS = "model_config", "training_config"


def _checksum(attributes: Config) -> str:
    texts = (str(attributes.get(key, "")) for key in _THEIR_CONFIGS)
    return xxhash.xxh3_64_hexdigest("\n".join(texts).encode())


def _add_idf_weights(tree: hdf5.Tree, model: Any) -> None:
    """To Keras 2 they are a weight of the layer, to us a part of its vocabulary."""
    for name, layer in zip(
        tree.groups[_ROOT]["layer_names"], keras2_order.layers(model), strict=True
    ):
        for part in layers_in(layer):
            if isinstance(part, Lookup) and (values := part._kerasish_idf_weights()) is not None:
                names = tree.groups[f"{_ROOT}/{name}"]["weight_names"]
                names.append(f"idf_weights_{len(names)}:0")
                tree.add(f"{_ROOT}/{name}/{names[-1]}", values)


def save(model: Any, target: Any, include_optimizer: bool) -> None:
    config, name = model_config(model, with_compile=False, keeps_arrays=True), describe(model)
    inner, tree = keras2_weights.to_tree(model), hdf5.Tree()
    tree.groups |= {f"{_ROOT}/{key}".rstrip("/"): group for key, group in inner.groups.items()}
    for key, array in inner.arrays.items():
        tree.add(f"{_ROOT}/{key}", array.values, **array.attributes)
    _add_idf_weights(tree, model)
    weights.add_other_state(tree, model, {})
    config_arrays.move_to(tree, config)
    root, beside = tree.groups[""], adapted_state.size_in(tree)
    root |= {key: inner.groups[""][key] for key in ("backend", "keras_version")}
    root["model_config"] = config_text.dump(downgrade.downgraded(config), name, beside)
    if include_optimizer and (settings := model.get_compile_config()):
        config["compile_config"] = settings = registry.serialize(settings)
        optimizer_state.add_to(tree, model)
        if (for_keras := training.training_config(settings)) is not None:
            root["training_config"] = config_text.dump(for_keras, name)
            optimizer_arrays.point_to_ours(tree, model)
    root[_CHECKSUM] = _checksum(root)
    tree.add(_OUR_CONFIG, np.frombuffer(config_text.dump(config, name, beside).encode(), "uint8"))
    hdf5.write(target, tree, weights.to_array)


def our_config(reader: hdf5.Reader) -> Config:
    """It is empty for a file of weights alone."""
    if (stored := reader.tree.arrays.get(_OUR_CONFIG)) is None:
        return {}
    name, size = repr(reader.path), int(np.prod(stored.shape)) * stored.dtype.itemsize
    config_text.check_size(size, name, reader.size)
    return config_text.parse(reader.read(stored).tobytes(), name, reader.size)


def _load_ours(
    reader: hdf5.Reader, build: Callable[[Config], Any], compile: training.Compiling
) -> Any:
    root = reader.tree.groups[""]
    if root.get(_CHECKSUM) != _checksum(root):
        raise FileError(
            f"{reader.path!r} is damaged or was edited: its config fails its checksum. Use another "
            "copy of the file, or build the model in code and use load_weights."
        )
    config = our_config(reader)
    config_arrays.fetch(reader, config)
    settings = config.pop("compile_config", None)
    model = build(config)
    if compile and settings:
        training.try_to_compile(model, reader.path, lambda: settings, True, compile)
    weights.load_from(model, reader, is_new=True)
    return model


def _resume(model: Any, reader: hdf5.Reader, root: str, mode: training.Compiling) -> None:
    """Compiles the model and restores its optimizer. Neither ever stops a load."""
    path, by_keras_3 = reader.path, keras2_weights.writer_of(reader.tree, root).version >= (3,)
    text = reader.tree.groups[""]["training_config"]

    def arguments() -> Config:
        config, count = config_text.parse(text, repr(path)), len(getattr(model, "outputs", [None]))
        return training.compile_arguments(config, count, by_keras_3)

    if not training.try_to_compile(model, path, arguments, False, mode):
        return
    interleaved = "use_ema" in text  # An option that came with that order, in 2.11.
    try:
        reason = optimizer_arrays.restore(model, reader, root, interleaved)
    except (OSError, LookupError, ValueError, TypeError) as error:
        reason = f"it is damaged ({error})"
    if reason:
        optimizer_state.hold_back(model.optimizer, path, reason)


def load(
    source: Any,
    name: str,
    build: Callable[[Config], Any],
    compile: training.Compiling,
    written_by: str | None,
) -> Any:
    with hdf5.reading(source, name) as reader:
        path, tree, attributes = reader.path, reader.tree, reader.tree.groups[""]
        root = keras2_weights.root_of(tree)
        weights.refuse_checkpoint(reader)
        if "model_config" not in attributes:
            has_weights = root is not None or any(key.endswith("vars") for key in tree.groups)
            raise FileError(
                f"{path!r} holds only weights, and no architecture. Make the model in code or with "
                "model_from_json, then call its load_weights."
                if has_weights
                else f"{path!r} is HDF5, but holds no model of Keras's."
            )
        if root is None:
            raise FileError(f"{path!r} has an architecture, but no weights. Use another copy.")
        if tree.is_ours:
            return _load_ours(reader, build, compile)
        config = config_text.parse(attributes["model_config"], repr(path), reader.size)
        keras2_weights.settle_backend(tree, root, path, written_by)
        stated = attributes | tree.groups[root.rstrip("/")]
        on_theano = keras2_weights.writer_of(tree, root).on_theano
        config |= {"keras_version": stated.get("keras_version") or config.get("keras_version")}
        model = build(upgrade_config(config, written_by="theano" if on_theano else "tensorflow"))
        tree.groups[root.rstrip("/")][keras2_weights.SAME_NAMES] = True
        weights.load_from(model, reader, is_new=True)
        if compile and attributes.get("training_config"):
            _resume(model, reader, root, compile)
    return model
