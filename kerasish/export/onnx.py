"""Writes a model's traced inference call as an ONNX file."""

import io
import itertools
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kerasish.backend.selection import backend, kernels
from kerasish.base import dtypes, naming, nest
from kerasish.base.atomic import atomic_write
from kerasish.base.context import CallContext
from kerasish.base.errors import describe, warn
from kerasish.base.extras import require
from kerasish.base.types import Tensor
from kerasish.export.concrete import ConcreteFunction
from kerasish.export.functions import first_call, inference_function, with_free_length
from kerasish.export.graph import Graph, walk
from kerasish.export.interpreter import Interpreter
from kerasish.graph import probing
from kerasish.graph.boundary import plain
from kerasish.graph.dry_run import dry_run
from kerasish.graph.spec import TensorSpec
from kerasish.tensors import collective_checks
from kerasish.tensors.convert import as_array, as_tensor
from kerasish.tracking.variable import Variable

_LARGEST_FILE = 2**31 - 2**24  # Protocol buffers end at 2 GiB, and the graph needs room too.
# What the free sizes other than the batch's take in turn. Unlike ones come first, so that the
# exporter cannot take them for one size. Later ones are for a model that refuses the earlier: deep
# pooling needs large images, and a table of positions short sequences.
_SIZES = ((32, 64, 96), (32,), (8, 6, 10), (8,), (3,), (256,))
_ON_HOST = "Text, lookup tables and bins stay in Python. Export the layers that come after them."


def _traced(model: Any, input_signature: Any) -> ConcreteFunction:
    """A model without an `Input` has not said which sizes are free, so its length is tried."""
    graph, (args, options) = model._kerasish_graph, first_call(model) or ([], {})
    if input_signature is None and (graph or args) and not (graph and graph.strict) and not options:
        with suppress(Exception):
            seen = [model.input] if graph else args
            wider = nest.map_leaves(with_free_length, seen)
            probing.probe(model, *wider)
            return inference_function(model, wider)
    return inference_function(model, input_signature)


def _check_expressible(function: ConcreteFunction, specs: list[TensorSpec]) -> None:
    graph = function._kerasish_graph
    if any(spec.dtype == "string" for spec in specs):
        raise NotImplementedError(f"It takes strings. {_ON_HOST}")
    if len(specs) != len(graph.block["inputs"]):
        raise NotImplementedError("An input carries a mask. Compute the mask inside the model.")
    for _, operator in walk(graph.block):
        if operator["type"] == "host":
            name = operator.get("label") or operator["args"]["name"]
            raise NotImplementedError(
                f"It runs {name!r}, which computes outside the backend. {_ON_HOST}"
            )
        if {"dtype": "bfloat16"} in operator["args"].values():
            raise NotImplementedError(
                "It computes in bfloat16, which most of ONNX's operators do not take. Make it "
                "under the policy 'float32' or 'mixed_float16', and load its weights into that."
            )
        if operator["type"] == "assign":
            raise NotImplementedError(
                "Each call changes its variables, as that of a stateful recurrent layer does, and "
                "ONNX has none. Make the state an input and an output, with return_state=True."
            )
    if sum(as_array(v).nbytes for v in function.variables) > _LARGEST_FILE:
        raise NotImplementedError("Its weights are over the 2 GiB that an ONNX file can hold.")


def _specs(structure: Any, stem: str, taken: Counter[str], names: Any = None) -> list[TensorSpec]:
    """Each with a name of its own: its key in a dict, or the one that it has, or `stem`."""
    leaves = zip(nest.paths(structure), nest.flatten(structure), strict=True)
    found = [(path, leaf) for path, leaf in leaves if isinstance(leaf, TensorSpec)]
    result = []
    for (path, spec), given in zip(found, names or [None] * len(found), strict=True):
        key = path[-1] if path and isinstance(path[-1], str) else None
        name = naming.numbered(key or given or spec.name or stem, taken)
        result.append(TensorSpec(spec.shape, spec.dtype, name))
    return result


def _sample(specs: list[TensorSpec], batch: int, sizes: Sequence[int]) -> list[np.ndarray]:
    """Whole numbers are 0 or 1, which suit any table."""
    rng, others, arrays = np.random.default_rng(0), itertools.cycle(sizes), []
    for spec in specs:
        shape = [
            (next(others) if i else batch) if n is None else n for i, n in enumerate(spec.shape)
        ]
        values = rng.random(shape)
        arrays.append(
            np.asarray(values if spec.dtype in dtypes.FLOATS else values > 0.3, spec.dtype)
        )
    return arrays


def _run(function: ConcreteFunction, arrays: list[np.ndarray]) -> list[np.ndarray]:
    with dry_run():
        results = function._kerasish_interpreter([as_tensor(x, x.dtype.name) for x in arrays])
    return [as_array(y) for y in results]


def _usable_sizes(function: ConcreteFunction, specs: list[TensorSpec]) -> Sequence[int]:
    for sizes in _SIZES[:-1]:
        with suppress(Exception):
            _run(function, _sample(specs, 2, sizes))
            return sizes
    return _SIZES[-1]


def _converted(
    function: ConcreteFunction,
    inputs: list[TensorSpec],
    outputs: list[TensorSpec],
    sizes: Sequence[int],
) -> bytes:
    from kerasish.backend.torch import onnx

    graph, tracer, counts = function._kerasish_graph, onnx.OnnxTracer(), Counter[str]()
    held = [
        i for i, x in enumerate(graph.captures) if isinstance(x, Variable) or kernels.is_tensor(x)
    ]
    weights = {
        naming.numbered(getattr(x, "path", "constant"), counts): plain(as_tensor(x))
        for x in (graph.captures[i] for i in held)
    }

    def call(tensors: list[Tensor], weights: list[Tensor]) -> list[Tensor]:
        captures = dict(enumerate(graph.captures)) | dict(zip(held, weights, strict=True))
        interpreter = Interpreter(function.name, Graph(graph.block, list(captures.values())))
        with tracer.active(), CallContext():
            return tracer.checked(interpreter, tensors)[: len(outputs)]

    examples = [plain(as_tensor(x, x.dtype.name)) for x in _sample(inputs, 2, sizes)]
    return onnx.to_onnx(call, examples, weights, inputs, outputs).SerializeToString()


def _fault(
    content: bytes, function: ConcreteFunction, inputs: list[TensorSpec], sizes: Sequence[int]
) -> str:
    """Why ONNX Runtime cannot run it, on other sizes too, if so. Wrong results are an error."""
    runtime = require("onnxruntime", "onnx", "Export to ONNX")
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    is_random = any(op["type"] == "draw" for _, op in walk(function._kerasish_graph.block))
    try:
        session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        return f"cannot load it: {error}"
    for trial in (1, sizes), (3, [n + 1 for n in sizes]), (2, [1]):
        arrays = _sample(inputs, *trial)
        try:
            expected = _run(function, arrays)
        except Exception:  # The model itself does not take these.
            continue
        where = f"inputs of shapes {[x.shape for x in arrays]}"
        try:
            results = session.run(None, {s.name: x for s, x in zip(inputs, arrays, strict=True)})
        except Exception as error:
            return f"fails on {where}: {error}"
        for ours, theirs in zip(expected, results, strict=False):
            slack = 0.03 if ours.dtype == "float16" else 0.001
            scale = np.abs(ours[np.isfinite(ours)], dtype="float64").max(initial=1e-3)
            if ours.shape != theirs.shape or not (
                is_random or np.allclose(theirs, ours, slack, slack * scale, equal_nan=True)
            ):
                raise ValueError(
                    f"{function.name!r} was not exported: ONNX Runtime gives other results than "
                    f"the model on random {where}. Use format='saved_model', which is exact."
                )
    return ""


def _reason(error: BaseException) -> str:
    """The exporter wraps the cause in pages of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__


def export(model: Any, filepath: Any, input_signature: Any = None) -> None:
    """`Model.export` describes the arguments."""
    for package in "onnx", "onnxscript", "onnxruntime":
        require(package, "onnx", "Export to ONNX")
    if backend() != "torch":
        raise RuntimeError(f"Export to ONNX needs the torch backend, and this is {backend()!r}.")

    def write() -> None:
        function, taken = _traced(model, input_signature), Counter[str]()
        inputs = _specs(function.structured_input_signature, "input", taken)
        names = model.output_names if model._kerasish_runs_graph() else None
        outputs = _specs(function.structured_outputs, "output", taken, names)
        with atomic_write(filepath) as file:
            try:
                _check_expressible(function, inputs)
                sizes = _usable_sizes(function, inputs)
                content = _converted(function, inputs, outputs, sizes)
            except Exception as error:
                message = f"{describe(model)} cannot be exported to ONNX. {_reason(error)}"
                raise NotImplementedError(message) from error
            fault = _fault(content, function, inputs, sizes)
            buffered = io.BufferedWriter(file)
            buffered.write(content)
            buffered.detach()
        if fault:
            warn(f"{describe(model)} was exported, but ONNX Runtime {fault}")

    collective_checks.write_once(filepath, write)
