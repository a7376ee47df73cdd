"""Functions as graphs, which run and can be saved without their Python code."""

from kerasish.export.archive import ExportArchive
from kerasish.export.concrete import ConcreteFunction
from kerasish.export.functions import Function, function, inference_function
from kerasish.export.graph import OperatorDef
from kerasish.graph.spec import TensorSpec

__all__ = [
    "ConcreteFunction", "ExportArchive", "Function", "OperatorDef", "TensorSpec", "function",
    "inference_function",
]  # fmt: skip
