"""A Keras-like model library over PyTorch. Each namespace is imported when it is first used."""

import importlib as _importlib
import sys as _sys
import typing as _typing

from kerasish.base import old_paths as _old_paths
from kerasish.base.lazy import without_collections as _without_collections
from kerasish.version import __version__ as __version__

if _typing.TYPE_CHECKING:
    from kerasish import (
        activations,
        applications,
        backend,
        callbacks,
        config,
        constraints,
        data,
        datasets,
        debugging,
        distillation,
        distribution,
        dtype_policies,
        export,
        initializers,
        layers,
        legacy,
        losses,
        metrics,
        mixed_precision,
        models,
        ops,
        optimizers,
        preprocessing,
        processes,
        quantizers,
        random,
        regularizers,
        saved_model,
        saving,
        tracking,
        tree,
        utils,
        visualization,
        wrappers,
    )
    from kerasish import hub as hub
    from kerasish import tensorflow as tensorflow
    from kerasish.backend import device
    from kerasish.base.errors import NonFiniteError
    from kerasish.base.policies import DTypePolicy, FloatDTypePolicy
    from kerasish.export import TensorSpec, function
    from kerasish.formats.checkpoint import Checkpoint, CheckpointManager
    from kerasish.graph.symbol import KerasTensor
    from kerasish.initializers import Initializer
    from kerasish.layers import Input, InputSpec, Layer
    from kerasish.layers.remat import RematScope, remat
    from kerasish.losses import Loss
    from kerasish.metrics import Metric
    from kerasish.models import Model, Network, Sequential
    from kerasish.models.function import Function, Operation, SymbolicScope
    from kerasish.ops.tape import GradientTape
    from kerasish.optimizers import Optimizer
    from kerasish.quantizers import Quantizer
    from kerasish.regularizers import Regularizer
    from kerasish.tracking import Variable
    from kerasish.tracking.paths import name_scope
    from kerasish.tracking.stateless import StatelessScope

# Spelt out, for type checkers. `import *` must hide neither TensorFlow itself nor its `hub`.
__all__ = [
    "Checkpoint", "CheckpointManager", "DTypePolicy", "FloatDTypePolicy", "Function",
    "GradientTape", "Initializer", "Input", "InputSpec", "KerasTensor", "Layer", "Loss", "Metric",
    "Model", "Network", "NonFiniteError", "Operation", "Optimizer", "Quantizer", "Regularizer",
    "RematScope", "Sequential", "StatelessScope", "SymbolicScope", "TensorSpec", "Variable",
    "activations", "applications", "backend", "callbacks", "config", "constraints", "data",
    "datasets", "debugging", "device", "distillation", "distribution", "dtype_policies", "export",
    "function", "initializers", "layers", "legacy", "losses", "metrics", "mixed_precision",
    "models", "name_scope", "ops", "optimizers", "preprocessing", "processes", "quantizers",
    "random", "regularizers", "remat", "saved_model", "saving", "tracking", "tree", "utils",
    "visualization", "wrappers",
]  # fmt: skip
_HOMES = {
    "Checkpoint": "formats.checkpoint",
    "CheckpointManager": "formats.checkpoint",
    "DTypePolicy": "base.policies",
    "FloatDTypePolicy": "base.policies",
    "Function": "models.function",
    "GradientTape": "ops.tape",
    "Initializer": "initializers",
    "Input": "layers.input",
    "InputSpec": "layers",
    "KerasTensor": "graph.symbol",
    "Layer": "layers.layer",
    "Loss": "losses",
    "Metric": "metrics",
    "Model": "models.model",
    "Network": "models",
    "NonFiniteError": "base.errors",
    "Operation": "models.function",
    "Optimizer": "optimizers",
    "Quantizer": "quantizers",
    "Regularizer": "regularizers",
    "RematScope": "layers.remat",
    "Sequential": "models.sequential",
    "StatelessScope": "tracking.stateless",
    "SymbolicScope": "models.function",
    "TensorSpec": "export",
    "Variable": "tracking",
    "device": "backend",
    "function": "export",
    "name_scope": "tracking.paths",
    "remat": "layers.remat",
}
_NAMESPACES = (*(name for name in __all__ if name not in _HOMES), "hub", "tensorflow")
_sys.meta_path.append(_old_paths.Importer())

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _NAMESPACES and name not in _HOMES:
            return _old_paths.submodule_finder(__name__)(name)
        with _without_collections():
            home = _importlib.import_module(f"kerasish.{_HOMES.get(name, name)}")
        if name in _NAMESPACES:
            return home
        globals()[name] = getattr(home, name)
        return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
