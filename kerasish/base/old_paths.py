"""Module paths that have no file: Keras 2's, and those that stored pickles name."""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# For pickles of format version 1: by a module that they name, where each of its names is now.
_PICKLED = {
    "kerasish.backend.torch.exposed": {"expose": "backend.torch.user_tensor.as_user_tensor"},
    "kerasish.tracking.stand_ins": {
        "TorchBuffer": "tracking.proxies.TorchBuffer",
        "TorchParameter": "tracking.proxies.TorchParameter",
    },
    "kerasish.training.jit": {"Jit": "training.capture.Jit"},
}
_OPTIMIZERS = "adadelta adagrad adam adamax gradient_descent nadam rmsprop"
# Each of Keras 2's offers the names of the namespaces that took its place.
_OLD_PATHS = {
    "layers": "layers.core layers.convolutional layers.convolutional_recurrent layers.pooling "
    "layers.recurrent layers.normalization layers.embeddings layers.merge layers.merging "
    "layers.noise layers.advanced_activations layers.wrappers layers.experimental "
    "layers.experimental.preprocessing layers.normalization.batch_normalization "
    "engine.base_layer engine.input_layer engine.input_spec layers.cudnn_recurrent layers.rnn",
    "layers models": "engine.training engine.network engine.sequential",
    "utils layers models": "engine engine.topology",
    "utils utils.generic": "utils.generic_utils",
    "utils": "utils.np_utils utils.vis_utils utils.data_utils "
    "utils.image_utils utils.numerical_utils utils.io_utils",
    "utils.conv_utils": "utils.argument_validation",
    "models": "engine.saving saving.save",
    "backend compat": "backend.common backend.tensorflow_backend",
    "optimizers": "optimizers.legacy optimizers.experimental optimizer_v2 "
    + " ".join(f"optimizer_v2.{name} optimizers.{name}_v2" for name in _OPTIMIZERS.split()),
    "optimizers.schedules": "experimental",
    "losses": "objectives",
    "ops": "ops.nn ops.numpy",  # Keras 3 has these too.
}
_SOURCES = {
    f"kerasish.{path}": sources.split()
    for sources, paths in _OLD_PATHS.items()
    for path in paths.split()
}


def _public_names(path: str) -> dict[str, Any]:
    modules = [importlib.import_module(f"kerasish.{source}") for source in _SOURCES[path]]
    items = ((name, getattr(module, name)) for module in modules for name in dir(module))
    return {
        name: value
        for name, value in items
        if not name.startswith("_") and (name == "schedules" or not isinstance(value, ModuleType))
    }


def submodule_finder(package: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, so that `optimizers.legacy` works without an import of its own."""

    def find(name: str) -> Any:
        if f"{package}.{name}" in _SOURCES:
            return importlib.import_module(f"{package}.{name}")
        if (package, name) == ("kerasish.layers.merge", "_Merge"):  # Scripts subclass it.
            return importlib.import_module("kerasish.layers.merging").ElementwiseMerge
        if package in _SOURCES and name == "__all__":
            return list(_public_names(package))
        if package in _SOURCES and name[0] != "_" and name in (names := _public_names(package)):
            return names[name]
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find


def serve_old_names(package: str) -> None:
    """For a namespace that has been imported. Some of its own modules have an old path's name."""
    for path in [package, *(path for path in _SOURCES if path.startswith(f"{package}."))]:
        if path in sys.modules:
            attributes = vars(sys.modules[path])
            attributes["__getattr__"] = submodule_finder(path)
            if path != package:
                attributes.pop("__all__", None)  # It is worked out once a star asks for it.
                attributes.setdefault("__path__", [])


class Importer:
    """Comes last on `sys.meta_path`, so it is asked only for paths that have no file."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_known = name in _SOURCES or name in _PICKLED
        return ModuleSpec(name, self, is_package=True) if is_known else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path = module.__name__
        for name, place in _PICKLED.get(path, {}).items():
            home, _, new_name = f"kerasish.{place}".rpartition(".")
            setattr(module, name, getattr(importlib.import_module(home), new_name))
        if path in _SOURCES:
            vars(module).update(_public_names(path), __getattr__=submodule_finder(path))
