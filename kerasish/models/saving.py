"""Whole models to files, and back."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from kerasish.base import checks, nest, paths, policies, registry
from kerasish.base.atomic import is_path, name_of
from kerasish.base.built_in import is_built_in
from kerasish.base.errors import FileError, describe, warn
from kerasish.base.registry import CustomObjects
from kerasish.base.types import Config
from kerasish.formats import config_text, io_options, sources, unsupported
from kerasish.formats.allocation import Allocator
from kerasish.formats.custom_code import MissingCodeError
from kerasish.formats.model_config import model_config
from kerasish.layers import building
from kerasish.layers.core import Lambda
from kerasish.layers.layer import Layer, layers_in
from kerasish.models import configs
from kerasish.models.loss_scaling import needs_loss_scale
from kerasish.tensors import collective_checks
from kerasish.training.protocol import Trainable

if TYPE_CHECKING:  # Functions import `formats.legacy` themselves, since it is slow to load.
    from kerasish.formats.legacy.training import Compiling

_SETTINGS = "optimizer", "loss", "loss_weights", "metrics", "weighted_metrics", "auto_scale_loss"
_OF_OTHER_FORMATS = (
    ".json", ".npz", ".onnx", ".png", ".pt", ".pth", ".safetensors", ".tflite", ".zip",
)  # fmt: skip
_UNBUILT, _TRACED = "kerasish_unbuilt", "kerasish_traced"


class Saveable(Trainable, built_in=True):
    """Mixed into `Model`."""

    optimizer: Any
    _kerasish_loss_dtype: Any
    compile: Callable[..., None]
    _kerasish_compiled_with: Config | None = None

    @checks.known_keywords
    def save(
        self,
        filepath: Any,
        overwrite: bool = True,
        zipped: bool | None = None,
        *,
        include_optimizer: bool = True,
        save_format: str | None = None,
        signatures: Any = None,
        save_traces: bool = True,
        options: Any = None,
    ) -> None:
        """Writes the architecture, weights, compile settings and optimizer state, for `load_model`.

        An earlier file is replaced whole or not at all. The file holds no code: your own classes
        are given to `load_model` as `custom_objects`, or registered.

        Args:
            filepath: A path or a binary file object. ".keras" gets Keras 3's archive, ".h5" or
                ".hdf5" Keras 2's file, and a name of no known format a folder.
            overwrite: With False, an existing file is a `FileExistsError`.
            zipped: False writes the archive's files into a folder.
            include_optimizer: False leaves out the optimizer's state and the compile settings.
            save_format: "keras", "h5", or "tf" for a folder, whatever the name.
            signatures, save_traces, options: For a folder, as in tf.keras: see `save_model`.

        >>> model = kerasish.Sequential([kerasish.Input((4,)), layers.Dense(2)])
        >>> model.save("model.keras")
        >>> again = kerasish.models.load_model("model.keras")
        >>> np.array_equal(again.get_weights()[0], model.get_weights()[0])
        True
        """
        given: Config = {"include_optimizer": include_optimizer, "save_format": save_format}
        given |= {"signatures": signatures, "save_traces": save_traces, "options": options}
        save_model(self, filepath, overwrite, zipped, **given)

    def get_compile_config(self) -> Config:
        """The arguments of `compile` as a config. It is empty if the model is not compiled."""
        if self._kerasish_compiled_with is None:
            return {}
        from kerasish.formats import optimizer_state

        settings = {"optimizer": self.optimizer} | self._kerasish_compiled_with
        config = registry.serialize(nest.map_leaves(_instance_if_class, settings))
        if self.optimizer is not None:
            config["optimizer"] |= optimizer_state.options_of(self)
            if needs_loss_scale(self, self.optimizer):
                config["auto_scale_loss"] = False
        return config

    def compile_from_config(self, config: Config) -> None:
        """Compiles the model as `get_compile_config` described."""
        from kerasish.formats import optimizer_state

        settings = {key: config[key] for key in _SETTINGS if key in config}
        if any(map(registry.is_anonymous, registry.entries_in(settings))):
            raise ValueError("A loss, metric or learning rate was a function without a name.")
        # So that the learning rate of a float64 model is not rounded.
        with policies.handing_down(policies.get(self._kerasish_loss_dtype())):
            settings = registry.revive(settings)
        self.compile(**settings)
        optimizer_state.restore_options(self, config.get("optimizer"))


def _instance_if_class(value: Any) -> Any:
    return value() if isinstance(value, type) else value


def _format_for(target: Any, save_format: str | None, zipped: bool | None) -> tuple[str, bool]:
    """And whether it is one file. Where tf.keras wrote a SavedModel, we write Keras 3's folder."""
    name = name_of(target).lower()
    if save_format == "tf":
        return "keras", bool(zipped)
    if save_format is not None:
        return checks.choice(
            "save", "save_format", save_format, ("keras", "h5")
        ), zipped is not False
    if name.endswith(".weights.h5"):
        raise ValueError(
            f"save: got {name_of(target)!r}, a name for weights alone. Use save_weights, or a "
            "name that ends in '.keras'."
        )
    if name.endswith((".h5", ".hdf5")):
        return "h5", zipped is not False
    if name.endswith(".keras") or not is_path(target):
        return "keras", zipped is not False
    if zipped is False or not (zipped or name.endswith(_OF_OTHER_FORMATS)):
        return "keras", False
    raise ValueError(
        f"save: got {name_of(target)!r}, expected a name that ends in '.keras' (Keras 3's format) "
        "or in '.h5' (Keras 2's), or a folder's. For ONNX, use export."
    )


def _save_traces(model: Any, folder: Any, overwrite: bool) -> bool:
    """Whether it has code of the user's, and could be traced. If not, loading asks for the code."""
    has_code = any(not is_built_in(type(x)) or isinstance(x, Lambda) for x in layers_in(model))
    if has_code and model.built and (overwrite or not paths.exists(folder)):
        with suppress(Exception):
            registry.namespace("saved_model").save(model, folder)
            return True
    return False


@checks.known_keywords
def save_model(
    model: Any,
    filepath: Any,
    overwrite: bool = True,
    zipped: bool | None = None,
    *,
    include_optimizer: bool = True,
    save_format: str | None = None,
    signatures: Any = None,
    save_traces: bool = True,
    options: Any = None,
) -> None:
    """Writes a model's architecture, weights, compile settings and optimizer state.

    An earlier file is replaced whole or not at all.

    Args:
        model: The model to write.
        filepath: A path or a binary file object. ".keras" gets Keras 3's archive, as does a file
            object without a name. ".h5" or ".hdf5" gets Keras 2's file, and any other a folder.
        overwrite: With False, an existing file is a `FileExistsError`.
        zipped: False writes the archive's files into a folder.
        include_optimizer: False leaves out the optimizer's state and the compile settings.
        save_format: "keras", "h5", or "tf" for a folder, whatever the name.
        signatures: With these, a folder gets what `saved_model.save` writes instead.
        save_traces: Whether a folder that is asked for as in tf.keras, without `zipped`, also gets
            the traced calls of a model with code of yours. It then loads without that code.
        options: A `saved_model.SaveOptions`.
    """
    from kerasish.formats import adapted_state, archive, config_arrays, weights  # They import h5py.

    if not isinstance(model, Saveable):
        raise TypeError(f"save_model: got {model!r:.80}, expected a Model.")
    may_trace = save_traces and zipped is None
    kind, zipped = _format_for(filepath, save_format, zipped)
    io_options.check("save", options)
    if signatures is not None:
        if zipped:
            raise checks.refuse("save", "signatures", signatures, "None, unless saving to a folder")
        weights.check_can_save("save", model, filepath, overwrite)
        return registry.namespace("saved_model").save(model, filepath, signatures=signatures)
    if not zipped and (kind == "h5" or not is_path(filepath)):
        raise ValueError(
            "save: zipped=False writes a folder, so it needs a path, and not an '.h5'."
        )
    is_traced = may_trace and not zipped and _save_traces(model, filepath, overwrite)

    def write() -> None:
        is_bare = not (model.built or model.weights or building.awaits_call(model) or kind == "h5")
        weights.check_can_save(
            "save", model, filepath, overwrite or is_traced, needs_weights=not is_bare
        )
        if is_bare:
            warn(f"{describe(model)} is not built yet, so it is saved without weights.")
        if kind == "h5":
            if is_path(filepath):  # As both Kerases do, for this format alone.
                paths.make_dirs(paths.split(filepath)[0])
            from kerasish.formats import legacy

            return legacy.save_h5(model, filepath, include_optimizer=include_optimizer)
        config = model_config(model, include_optimizer, keeps_arrays=True)
        config |= {key: True for key, flag in ((_UNBUILT, is_bare), (_TRACED, is_traced)) if flag}
        tree = weights.keras3_tree(model, include_optimizer)
        config_arrays.move_to(tree, config)
        text = config_text.dump(config, describe(model), adapted_state.size_in(tree))
        return archive.write(filepath, text, tree, zipped)

    collective_checks.write_once(filepath, write)


def _compile(model: Any, settings: Config, name: str, by_keras_2: bool, mode: "Compiling") -> None:
    from kerasish.formats.legacy import training as legacy_training

    def arguments() -> Config:
        optimizer = settings["optimizer"]
        if isinstance(optimizer, str):
            optimizer = {"class_name": optimizer, "config": {}}
        count, stated = len(getattr(model, "outputs", [None])), settings | {"optimizer": optimizer}
        return legacy_training.compile_arguments(stated, count, by_keras_3=False)

    if not by_keras_2 or type(model).compile_from_config is not Saveable.compile_from_config:
        legacy_training.try_to_compile(model, name, lambda: settings, True, mode)
    else:
        legacy_training.try_to_compile(model, name, arguments, False, mode)


def build(
    config: Config, name: str, file_size: int, finish: Callable[[Any], None] | None = None
) -> Any:
    """A model whose weights the caller must load. `finish` may build more of it."""
    allocator = Allocator(name, file_size)
    with allocator.active():
        model = configs.build(config, repr(name))
        if finish is not None:
            finish(model)
    allocator.draw_all_but(model.weights)
    return model


def _resume(model: Any, reader: Any) -> None:
    """For a model that has its weights already."""
    from kerasish.formats import optimizer_state, weights

    try:
        weights.load_from(model, reader)
    except FileError:
        if model.compiled:
            optimizer_state.hold_back(model.optimizer, reader.path, "the model's code is missing")


def _load_archive(files: Any, path: Any, compile: "Compiling", written_by: str | None) -> Any:
    from kerasish.formats import archive, config_arrays

    config, name = files.config(), files.name
    settings, by_keras_2 = config.get("compile_config"), files.keras_version.startswith("2.")
    if by_keras_2:
        versioned = config | {"keras_version": files.keras_version}
        from kerasish.formats import legacy

        config = legacy.upgrade_config(versioned, written_by=written_by)
    with files.weights() as reader:
        config_arrays.fetch(reader, config)
        try:
            model = build(config, name, reader.size)
        except MissingCodeError:
            if not (config.get(_TRACED) and archive.is_folder(path)):
                raise
            model = registry.namespace("saved_model").load_partial(path, ["root"])["root"]
            if compile and settings:
                _compile(model, settings, name, by_keras_2, compile)
                _resume(model, reader)
            return model
        if compile and settings:
            _compile(model, settings, name, by_keras_2, compile)
        if not config.get(_UNBUILT):
            files.load_into(model, reader)
    return model


def _check_backend(action: str, written_by: str | None) -> None:
    checks.choice(action, "written_by", written_by, (None, "theano", "tensorflow"))


@checks.known_keywords
def load_model(
    filepath: Any,
    custom_objects: CustomObjects = None,
    compile: bool = True,
    safe_mode: bool | None = None,
    *,
    written_by: str | None = None,
    options: Any = None,
) -> Any:
    """The model in a `.keras`, an `.h5` or a SavedModel of any Keras. Its content says which.

    Args:
        filepath: A path or a binary file object. A `.keras` may also be a folder.
        custom_objects: Your classes and functions by name, and each Lambda's function by the
            layer's name.
        compile: Whether to restore the compile settings and the optimizer's state.
        safe_mode: False runs the bytecode of a `.keras` file's Lambdas, which may do anything.
        written_by: "theano" or "tensorflow", for an old file that does not say.
        options: A `saved_model.LoadOptions`.
    """
    io_options.check("load_model", options)
    with registry.custom_object_scope(custom_objects), registry.safety(safe_mode):
        return load(filepath, bool(compile), written_by)


def load(filepath: Any, compile: "Compiling", written_by: str | None) -> Any:
    from kerasish.formats import archive, prefixes

    _check_backend("load_model", written_by)
    name = name_of(filepath)
    if (folder := prefixes.saved_model_folder(filepath)) is not None:
        return registry.namespace("saved_model")._kerasish_from_tensorflow(folder, None, compile)
    if prefixes.newest_in(filepath) == prefixes.EXPORTED:
        return registry.namespace("saved_model").load(filepath)
    if prefixes.file_of(filepath) and not archive.is_folder(filepath):
        raise FileError(
            f"{name!r} is a checkpoint, which has only weights. Make the model in code, then call "
            "its load_weights."
        )
    with archive.opening(filepath) as found:
        if isinstance(found, archive.Archive):
            return _load_archive(found, filepath, compile, written_by)
        stream, source = found
        if sources.kind_of(stream) is None:
            raise FileError(f"{name!r} is not a model file: {sources.what_it_is(stream)}.")
        size = stream.seek(0, os.SEEK_END)
        from kerasish.formats import legacy

        return legacy.load_h5(
            source,
            name,
            lambda config: build(config, name, size),
            compile=compile,
            written_by=written_by,
        )


@checks.known_keywords
def model_from_json(
    json_string: str | bytes, custom_objects: CustomObjects = None, *, written_by: str | None = None
) -> Layer:
    """An uncompiled model with new weights, from what `to_json` gave here or in any Keras."""
    _check_backend("model_from_json", written_by)
    if not isinstance(json_string, str | bytes):
        fix = "Read the file first." if isinstance(json_string, os.PathLike) else ""
        raise checks.refuse("model_from_json", "json_string", json_string, "JSON text", fix)
    config = config_text.parse(json_string, "the JSON")
    unsupported.refuse_config(config, "The JSON")
    with registry.custom_object_scope(custom_objects):
        from kerasish.formats import legacy

        return configs.build(legacy.upgrade_config(config, written_by=written_by))
