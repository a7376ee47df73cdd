"""An object and all that it holds, as a list of nodes that refer to each other by position."""

import inspect
import json
import os
from collections import deque
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import checks, nest, paths, registry, text
from kerasish.base.built_in import is_built_in
from kerasish.base.errors import describe
from kerasish.base.seeds import SeedGenerator
from kerasish.base.types import Config, PathLike
from kerasish.export import structure
from kerasish.export.concrete import ConcreteFunction
from kerasish.export.functions import Function, inference_function
from kerasish.export.graph import walk
from kerasish.formats import hdf5, io_options
from kerasish.graph.spec import TensorSpec
from kerasish.layers import Layer, columns
from kerasish.layers.preprocessing.augmentation import Augmentation
from kerasish.layers.preprocessing.encoding import Encoder
from kerasish.models import Model
from kerasish.optimizers import Optimizer
from kerasish.saved_model import folder
from kerasish.saved_model.assets import Asset
from kerasish.saved_model.restored import LoadedFunction, LoadedLayer
from kerasish.saved_model.signatures import DEFAULT
from kerasish.saved_model.training import Modes, Traced, modes_of, traced_function
from kerasish.tensors import collective_checks
from kerasish.tracking.containers import List, Mapping
from kerasish.tracking.trackable import Trackable, check_nothing_is_missed
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import StateHolder

# Layers that a graph calls whole, and that are therefore saved by their configs.
TABLES = (Encoder, Augmentation)
_FUNCTIONS = (Function, ConcreteFunction, LoadedFunction)
_STATE = (Variable, StateHolder, Asset, *_FUNCTIONS)


def _is_table(x: Any) -> bool:
    uses_code = any(callable(getattr(x, name, None)) for name in ("standardize", "split"))
    return isinstance(x, TABLES) and is_built_in(type(x)) and not uses_code


def _is_constant(x: Any) -> bool:
    if kernels.is_tensor(x):
        return not kernels.is_traced(x)  # A trace left it there.
    return type(x) is np.ndarray and (x.dtype.kind in "biuf" or text.holds_text(x))


def _spec_or_value(x: Any) -> Config:
    if not isinstance(x, TensorSpec):
        return {"fixed": describe(x) if hasattr(x, "name") else getattr(x, "__name__", "object")}
    return {"spec": [x.shape, x.dtype, x.name, getattr(x, "mask_axes", None)]}


def _attributes(owner: StateHolder) -> Config:
    """Its own, and the methods of its class that are `kerasish.function`s."""
    methods = {
        name: getattr(owner, name)
        for base in type(owner).__mro__
        for name in vars(base)
        if isinstance(inspect.getattr_static(owner, name, None), Function)
    }
    left_out = owner._kerasish_ledger.ignored | ({"call"} if isinstance(owner, Layer) else set())
    found = methods | vars(owner)
    return {k: v for k, v in found.items() if k not in left_out and not k.startswith("_kerasish")}


class _Nodes:
    """`traces` has what is already traced, by path."""

    def __init__(
        self, root: Trackable, input_signature: Any, signatures: Config, traces: dict[str, Any]
    ) -> None:
        self.root, self.input_signature, self.traces = root, input_signature, traces
        self.nodes: list[Config] = []
        self.arrays, self.assets = hdf5.Tree(), dict[str, str]()
        self._indices: dict[int, tuple[int, Any]] = {}
        self._waiting: deque[tuple[Config, Any, int]] = deque()
        self._graphs: list[tuple[str, Config, ConcreteFunction]] = []
        self._watching: list[tuple[Any, list[Any]]] = []  # Lists of nodes that are not known yet.
        self._index(root, "root", 0)
        self._describe_waiting()
        if served := {k: self._index(x, f"root.signatures.{k}") for k, x in signatures.items()}:
            self.nodes[0]["signatures"] = served
            self._describe_waiting()
        for name, index in served.items():
            if len(self.nodes[index].get("traces", [])) != 1:
                expected, fix = "a function with one trace", "Give it an input_signature."
                raise checks.refuse("save", "signatures", name, expected, fix)
        if getattr(root, "_kerasish_graph", None) is not None:
            self.nodes[0]["output_names"] = list(root.output_names)  # type: ignore[attr-defined]

    def _index(self, item: Any, path: str | None, depth: int = 0) -> int:
        """`depth` counts the layers around it. Without a path, only functions hold it."""
        if id(item) not in self._indices:
            self._indices[id(item)] = len(self.nodes), item
            self.nodes.append({"path": path})
            self._waiting.append((self.nodes[-1], item, depth))
        return self._indices[id(item)][0]

    def _describe_waiting(self) -> None:
        while self._waiting:  # Breadth first, so that each has its shortest path.
            node, item, depth = self._waiting.popleft()
            node |= self._described(item, node["path"], depth)

    def _array(self, item: Any) -> str:
        key = str(self._indices[id(item)][0])
        self.arrays.add(key, item)
        return key

    def _described(self, x: Any, path: str, depth: int) -> Config:
        if isinstance(x, Variable):
            facts = {"name": x.name, "label": x.path, "trainable": x.trainable}
            for name in "regularizer", "constraint":
                if (function := getattr(x, name)) is not None:
                    facts[name] = self._term(function, path, TensorSpec(x.shape, x.dtype))
            return {"kind": "variable", "array": self._array(x), "dtype": x.dtype} | facts
        if text.is_text(x):
            return {"kind": "strings", "values": x.astype(str).tolist()}
        if _is_constant(x):
            dtype = kernels.dtype(x) if kernels.is_tensor(x) else None
            return {"kind": "constant", "array": self._array(x), "dtype": dtype}
        if isinstance(x, SeedGenerator):
            return {"kind": "seed", "seed": x.seed, "draws": x.draws}
        if isinstance(x, Asset):
            if not paths.is_file(x.asset_path):
                raise FileNotFoundError(f"save: {path} is {x!r}, and there is no such file.")
            self.assets[name := folder.asset_name(x.asset_path)] = x.asset_path
            return {"kind": "asset", "file": name}
        if isinstance(x, _FUNCTIONS):
            traces = [self._graph(path, concrete) for concrete in self._traced(x, path)]
            kind = "concrete" if isinstance(x, ConcreteFunction) else "function"
            return {"kind": kind, "name": x.name, "traces": traces}
        if _is_table(x):
            return {"kind": "table", "config": json.loads(json.dumps(registry.serialize(x)))}
        return self._owner(x, path, depth)

    def _owner(self, x: StateHolder, path: str, depth: int) -> Config:
        node: Config = {"trainable": x._kerasish_ledger.trainable}
        if isinstance(x, List | Mapping):
            items = self._value(x._kerasish_items, path, depth)
            return node | {"kind": "container", "items": items}
        kinds = (Model, "model"), (Layer, "layer"), (Trackable, "object"), (StateHolder, "holder")
        node["kind"] = next(kind for base, kind in kinds if isinstance(x, base))
        if isinstance(x, Layer):
            node |= {"name": x.name, "call": self._inference(x, path, depth)}
            node |= {"columns": names} if (names := columns.of(x)) else {}
            node |= {"policy": x.dtype_policy.name} | self._modes(x, path)
            node["losses"] = [self._term(f, path) for f in x._kerasish_state.standing_losses]
            depth += 1 + (getattr(x, "_kerasish_graph", None) is not None)
        attributes = {}
        for name, value in _attributes(x).items():
            leaves = nest.flatten(list(value) if isinstance(value, deque) else value)
            is_plain = all(
                y is None or isinstance(y, int | float | str | np.number) or _is_constant(y)
                for y in leaves
            )
            has_state = any(isinstance(y, _STATE) and not isinstance(y, Optimizer) for y in leaves)
            if has_state or (is_plain and not name.startswith("_")):
                attributes[name] = self._value(value, f"{path}.{name}", depth)
        holdings = [
            [key, self._index(item, f"{path}.{key}", depth)]
            for key, item in x._kerasish_holdings()
            if not isinstance(item, Optimizer)
        ]
        return node | {"attributes": attributes, "holdings": holdings}

    def _value(self, value: Any, path: str, depth: int) -> Any:
        """An attribute. Inside a container, what cannot be saved becomes None."""
        value = list(value) if isinstance(value, deque) else value
        pairs = zip(nest.flatten(value), nest.paths(value), strict=True)
        keys = {id(leaf): keys for leaf, keys in pairs}

        def other(x: Any) -> Config | None:
            if isinstance(x, Optimizer) or not (isinstance(x, _STATE) or _is_constant(x)):
                return None
            where = ".".join([path, *map(str, keys.get(id(x), ()))])
            return {"node": self._index(x, where, depth)}

        return structure.written(value, other)

    # --- Functions.

    def _traced(self, function: Any, path: str) -> list[ConcreteFunction]:
        if not isinstance(function, Function):
            return getattr(function, "concrete_functions", [function])
        if path not in self.traces:  # Anew, so that it computes what a call does now.
            try:
                signatures = function._kerasish_signatures()
                self.traces[path] = list(map(function._kerasish_trace, signatures))
            except Exception as error:
                error.add_note(f"So the function {path} cannot be saved.")
                raise
        return self.traces[path]

    def _inference(self, layer: Layer, path: str, depth: int) -> Config | str:
        """Its traced call, or why it has none. Only the root's has to succeed."""
        is_root = layer is self.root
        if path not in self.traces:
            if isinstance(layer, LoadedLayer) and not (is_root and self.input_signature):
                self.traces[path] = layer._kerasish_inference
                self.traces[f"{path} in other modes"] = layer._kerasish_modes
            elif depth > 1:
                self.traces[path] = "Only the outermost layers are saved with their calls."
            else:
                self.traces[path] = made = self._attempt(layer, is_root)
                if not isinstance(made, str):
                    signature = self.input_signature if is_root else None
                    self.traces[f"{path} in other modes"] = modes_of(layer, made, signature)
        traced = self.traces[path]
        return traced if isinstance(traced, str) else self._graph(path, traced, not is_root)

    def _optional(self, path: str, traced: Traced | None) -> Config | None:
        if isinstance(traced, ConcreteFunction):
            return self._graph(path, traced, is_optional=True)
        return traced and {"missing": traced}  # type: ignore[return-value]

    def _modes(self, layer: Layer, path: str) -> Config:
        modes: Modes = self.traces.get(f"{path} in other modes", Modes())
        node = {
            "evaluation": self._optional(path, modes.evaluation),
            "watched": [],
            "training": [[frozen, self._optional(path, x)] for frozen, x in modes.training],
        }
        self._watching.append((node["watched"], modes.watched))
        return node | {"lost_in_training": getattr(layer, "_kerasish_lost", [])}

    def _term(self, function: Any, path: str, *specs: TensorSpec) -> Config | None:
        """A regularizer, a constraint, or a function that was given to `add_loss`."""
        if (key := f"{id(function)} of {specs}") not in self.traces:
            self.traces[key] = traced_function(function, *specs)
        return self._optional(path, self.traces[key])

    def _attempt(self, layer: Layer, is_root: bool) -> ConcreteFunction | str:
        try:
            return inference_function(layer, self.input_signature if is_root else None)
        except Exception as error:
            has_functions = any(isinstance(x, _FUNCTIONS) for x in _attributes(layer).values())
            was_called = layer._kerasish_state.first_call or self.input_signature
            if is_root and (was_called or layer.built or not has_functions):
                raise
            return f"Its call could not be traced when it was saved: {error}"

    def _graph(self, path: str, concrete: ConcreteFunction, is_optional: bool = False) -> Config:
        parameters = [
            [p.name, p.kind.name, *([] if p.default is p.empty else [p.default])]
            for p in concrete._kerasish_signature.parameters.values()
        ]
        described = [parameters, concrete._kerasish_specs, concrete.structured_outputs]
        trace = {
            "signature": structure.written(described, _spec_or_value),
            "tags": concrete._kerasish_tags,
            "graph": concrete._kerasish_graph.block,
        } | ({"optional": True} if is_optional else {})
        self._graphs.append((path, trace, concrete))
        return trace

    def bind_captures(self) -> None:
        owned = [item for _, item in self._indices.values() if isinstance(item, Variable)]
        storages = [variable.storage for variable in owned]
        variables = {id(storage): v for storage, v in zip(storages, owned, strict=True)}
        for path, trace, concrete in self._graphs:
            captures = [variables.get(id(x), x) for x in concrete._kerasish_graph.captures]
            fault = self._fault(concrete, captures)
            if trace.pop("optional", False) and fault:
                trace.clear()
                trace["missing"] = f"Its call could not be saved: it {fault}"
            elif fault:
                raise ValueError(f"save: the function {path} {fault}")
            else:
                trace["captures"] = [self._index(x, None) for x in captures]
        self._describe_waiting()
        for indices, parts in self._watching:
            indices += [self._indices[id(part)][0] for part in parts]

    def _fault(self, concrete: ConcreteFunction, captures: list) -> str | None:
        for _, operator in walk(concrete._kerasish_graph.block):
            if operator["type"] == "python":
                return (
                    f"uses the operator {operator['label']!r}, which computes with Python or NumPy "
                    "and so has no graph. Write it and its gradient with kerasish.ops."
                )
        if refused := concrete._kerasish_interpreter.refused_operator():
            return f"uses {refused}, which a saved model may not hold. Write it with kerasish.ops."
        for x in captures:
            is_weight = isinstance(x, Variable) or type(x).__name__ == "Parameter"
            if is_weight and not (isinstance(x, Variable) and id(x) in self._indices):
                name = repr(x.path) if isinstance(x, Variable) else f"of shape {tuple(x.shape)}"
                return (
                    f"uses the variable {name}, which the saved object does not own. Put it, or "
                    "the layer that has it, on an attribute."
                )
            if isinstance(x, Layer) and not _is_table(x):
                return (
                    f"uses {describe(x)}, which runs your own Python code, as a subclass or "
                    "through `standardize` or `split`. Apply that code before calling the model."
                )
        return None


def save(
    obj: Trackable,
    directory: PathLike,
    input_signature: Any = None,
    *,
    signatures: Any = None,
    options: Any = None,
) -> None:
    """Writes `obj` with its variables, assets and traced functions, replacing an earlier one.

    Args:
        obj: A model, a layer or a `tracking.Trackable`.
        directory: It is made if need be.
        input_signature: For a model's call, a list with a `TensorSpec` or a nest of them for each
            argument. By default that of its Inputs or its first call, with the batch size free.
        signatures: A function, or a dict of them, for the loaded object's `signatures`. By default
            its call is "serving_default".
        options: A `SaveOptions`.
    """
    io_options.check("save", options)
    if not isinstance(obj, Trackable):
        fix = "Put functions and variables on the attributes of a kerasish.tracking.Trackable."
        raise checks.refuse("save", "obj", obj, "a model, a layer or a trackable object", fix)
    if not isinstance(directory, str | bytes | os.PathLike) or not os.fspath(directory):
        raise checks.refuse("save", "directory", directory, "the path of a folder")
    if input_signature is not None and not isinstance(obj, Layer):
        fix = "Give it to kerasish.function."
        raise checks.refuse("save", "input_signature", input_signature, "None for this object", fix)
    traces: dict[str, Any] = {}
    served = {} if signatures is None else signatures
    served = served if isinstance(served, dict) else {DEFAULT: served}
    if not all(isinstance(x, _FUNCTIONS) for x in served.values()):
        raise checks.refuse("save", "signatures", signatures, "kerasish.function's, by name")
    _Nodes(obj, input_signature, served, traces)  # Tracing may build layers, so it comes first.
    check_nothing_is_missed(obj)
    found = _Nodes(obj, input_signature, served, traces)
    found.bind_captures()
    target = paths.resolve(directory)
    collective_checks.write_once(
        directory, lambda: folder.write(target, found.nodes, found.arrays, found.assets)
    )
