"""A functional model's graph as Keras 3's config, and back. Neither way recurses over the graph."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

from kerasish.adapters.adapter import Adapter
from kerasish.base import naming, nest, policies, registry
from kerasish.base.built_in import is_built_in
from kerasish.base.checks import keywords_of
from kerasish.base.configurable import current_arguments, given_arguments
from kerasish.base.errors import describe
from kerasish.base.types import Config, Nest
from kerasish.formats import op_configs
from kerasish.graph.symbol import KerasTensor, Node, is_symbol, symbols_in
from kerasish.layers.input import InputLayer
from kerasish.layers.layer import Layer, family
from kerasish.models.keras2 import AddLoss, AddMetric
from kerasish.tracking.variable import Variable

FUNCTIONAL = {
    "module": "keras.src.models.functional",
    "class_name": "Functional",
    "registered_name": "Functional",
}
_TENSOR, _WEIGHT = "__keras_tensor__", "__layer_weight__"
_GRAPH_KEYS = "layers", "input_layers", "output_layers"


def was_given_a_graph(model: Any) -> bool:
    """As opposed to a subclass whose constructor makes its graph, or that has none."""
    return is_built_in(type(model)) or bool(symbols_in(given_arguments(model)))


def other_arguments(model: Any, *described: str) -> Config:
    """What a subclass's constructor took, apart from its layers; and what every model has."""
    arguments = {} if is_built_in(type(model)) else current_arguments(model)
    kept = {k: v for k, v in arguments.items() if k not in described and not symbols_in(v)}
    if "dtype" in kept or model.dtype_policy.name != "float32":
        kept["dtype"] = model.dtype_policy.name
    return registry.serialize(kept) | {"name": model.name, "trainable": model.trainable}


def construct(cls: Any, config: Config, *args: Any, **kwargs: Any) -> Any:
    """Freezes the model without its layers, which have flags of their own."""
    arguments = registry.revive(config)
    name, trainable = arguments.pop("name", None), arguments.pop("trainable", None)
    keywords, takes_any = keywords_of(cls.__init__)
    policy = policies.get(arguments.get("dtype"))
    if not takes_any and "dtype" not in keywords:
        arguments.pop("dtype", None)
    with policies.handing_down(policy):
        model = cls(*args, **kwargs, **arguments, **({"name": name} if "name" in keywords else {}))
    model.name = name or model.name
    model._kerasish_ledger.trainable = trainable is not False
    return model


def _counts_from_one(operation: Any) -> bool:
    """Keras numbers a nested functional model's calls from 1, but only in `output_layers`."""
    is_graph = getattr(operation, "_kerasish_graph", None) is not None
    return is_graph and (
        not hasattr(operation, "_kerasish_stack") or bool(operation._kerasish_side_outputs)
    )


# --- Writing.


def _for_file(node: Node) -> tuple:
    """JSON makes a list of a tuple, and in a list an RNN's states follow its sequences."""
    if getattr(node.operation, "_takes_nests", False) and node.args:
        first, *rest = node.args
        return ([first] if isinstance(first, tuple) else first, *rest)
    return node.args


class _Writer:
    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.taken = {layer.name for layer in graph.layers}
        self.places: dict[int, list] = {}  # Each tensor's layer name, call and position.
        self.weights: dict[Variable, Config] = {}
        for layer in graph.layers if graph.variables else ():
            for index, variable in enumerate(layer.weights):
                self.weights.setdefault(variable, {"layer": layer.name, "index": index})

    def _free_name(self, stem: str) -> str:
        name = naming.unused_name(stem, self.taken)
        self.taken.add(name)
        return name

    def _calls(self) -> Iterator[tuple[Any, list[Node]]]:
        """Each operation, with its nodes in the order in which they were made."""
        nodes = defaultdict(list)
        for node in self.graph.nodes:
            nodes[id(node.operation)].append(node)
        for operation in self.graph.operations:
            own = nodes[id(operation)]
            if len(own) > 1:
                made = {node: i for i, node in enumerate(operation._kerasish_state.nodes)}
                own.sort(key=lambda node: made.get(node, len(made)))
            yield operation, own

    def _argument(self, x: Any) -> Any:
        if is_symbol(x):
            config = {"shape": x.shape, "dtype": x.dtype, "keras_history": self.places[id(x)]}
            return {"class_name": _TENSOR, "config": config}
        if isinstance(x, Variable) and x in self.weights:
            return {"class_name": _WEIGHT, "config": self.weights[x]}
        if isinstance(x, Adapter):
            raise ValueError(
                f"No file can describe an op of the graph that reads {x!r}. Read it in the `call` "
                "of a layer, or use save_weights."
            )
        if isinstance(x, slice) and symbols_in(bounds := dict(start=x.start, stop=x.stop)):
            raise ValueError(f"No file can describe a slice with symbolic bounds: {bounds}.")
        return registry.serialize(x)

    def _node(self, args: tuple, kwargs: Config) -> Config:
        return nest.map_leaves(self._argument, {"args": list(args), "kwargs": kwargs})

    def _entry(self, operation: Any, name: str, nodes: list[Node]) -> Config:
        if isinstance(operation, Layer):
            entry = registry.serialize(operation)
            inbound = [self._node(_for_file(n), n.kwargs) for n in nodes if n.inputs]
        else:
            node = nodes[0]
            entry, args, kwargs = op_configs.describe(operation.function, node.args, node.kwargs)
            entry["config"]["name"], inbound = name, [self._node(args, kwargs)]
        return entry | {"name": name, "inbound_nodes": inbound}

    def _end(self, symbol: KerasTensor) -> list:
        name, call, position = self.places[id(symbol)]
        is_inner = symbol.node is not None and not any(symbol is x for x in self.graph.flat_inputs)
        return [name, call + (is_inner and _counts_from_one(symbol.node.operation)), position]  # type: ignore[union-attr]

    def config(self) -> Config:
        listed: list[tuple[Any, str, list[Node]]] = []
        for x in self.graph.flat_inputs:
            if x.node is None or x.node.inputs:  # A tensor from the middle of another model.
                name = self._free_name(x.name or "input_layer")
                listed.append((InputLayer(batch_shape=x.shape, dtype=x.dtype, name=name), name, []))
                self.places[id(x)] = [name, 0, 0]
        for operation, nodes in self._calls():
            is_layer = isinstance(operation, Layer)
            name = operation.name if is_layer else self._free_name(operation.name)
            listed.append((operation, name, nodes))
            for call, node in enumerate(nodes):
                for position, symbol in enumerate(symbols_in(node.outputs)):
                    self.places.setdefault(id(symbol), [name, call, position])
        return {
            "layers": [self._entry(*item) for item in listed],
            "input_layers": nest.map_leaves(self._end, self.graph.inputs),
            "output_layers": nest.map_leaves(self._end, self.graph.outputs),
        }


def to_config(model: Any) -> Config:
    if model._kerasish_graph is None:
        raise ValueError(f"{describe(model)} has no graph. Make it as Model(inputs, outputs).")
    others = other_arguments(model, "inputs", "outputs", "layers")
    return others | _Writer(model._kerasish_graph).config()


# --- Reading.


def _is_reference(value: Any) -> bool:
    return registry.is_config(value) and value["class_name"] in (_TENSOR, _WEIGHT)


def _is_end(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 3 and isinstance(value[0], str)


def _needs(node: Config) -> Iterator[tuple[str, int]]:
    for entry in filter(_is_reference, registry.entries_in(node)):
        inner = entry["config"]
        yield (inner["layer"], 0) if "layer" in inner else tuple(inner["keras_history"][:2])


class _Reader:
    """Makes each call as soon as the calls that it depends on have been made."""

    def __init__(self, entries: list[Config]) -> None:
        self.entries = {entry.get("name") or entry["config"]["name"]: entry for entry in entries}
        if len(self.entries) < len(entries):
            raise ValueError("The config has two layers of one name.")
        self.layers = {
            name: family.deserialize(entry)
            for name, entry in self.entries.items()
            if not op_configs.is_op(entry)
        }
        self.results: dict[tuple[str, int], list[KerasTensor]] = {}
        for name, layer in self.layers.items():
            if not isinstance(layer, Layer):
                raise ValueError(f"The config lists {layer!r:.80} as the layer {name!r}.")
            if isinstance(layer, InputLayer):
                self.results[name, 0] = [layer.output]

    def _argument(self, value: Any) -> Any:
        if not _is_reference(value):
            return registry.revive(value)
        inner = value["config"]
        if "layer" in inner:
            return self.layers[inner["layer"]].weights[inner["index"]]
        name, call, position = inner["keras_history"]
        return self.results[name, call][position]

    def _resolved(self, value: Any) -> Any:
        if registry.is_config(value) and value["class_name"] == "__tuple__":
            return tuple(map(self._resolved, value["config"]["value"]))
        if registry.is_config(value) or not isinstance(value, nest.NESTS):
            return self._argument(value)
        return nest.map_leaves(self._resolved, value, registry.is_config)

    def _call(self, name: str, call: int) -> None:
        entry = self.entries[name]
        node = entry["inbound_nodes"][call]
        args, kwargs = self._resolved(node["args"]), self._resolved(node.get("kwargs", {}))
        if not symbols_in((args, kwargs)):
            raise ValueError(f"The config calls {name!r} on no tensor.")
        if name in self.layers:
            outputs = symbols_in(self.layers[name](*args, **kwargs))
        else:
            outputs = symbols_in(op_configs.apply(entry, args, kwargs))
            for symbol in outputs:
                symbol.name = symbol.node.operation.name = name  # type: ignore[union-attr]
        self.results[name, call] = outputs

    def connect(self) -> None:
        unmet, waiting = {}, defaultdict(list)
        for name, entry in self.entries.items():
            for call, node in enumerate(entry.get("inbound_nodes", ())):
                needs = {*_needs(node), *[(name, call - 1)] * bool(call)}
                unmet[name, call] = {need for need in needs if need not in self.results}
                for need in unmet[name, call]:
                    waiting[need].append((name, call))
        ready = deque(key for key, needs in unmet.items() if not needs)
        while ready:
            done = ready.popleft()
            self._call(*done)
            del unmet[done]
            for key in waiting[done]:
                unmet[key].remove(done)
                if not unmet[key]:
                    ready.append(key)
        if unmet:
            (name, _), needs = next(iter(unmet.items()))
            raise ValueError(
                f"The config's graph is broken: {name!r} needs the output of {min(needs)[0]!r}, "
                "which is missing or part of a loop."
            )

    def ends(self, structure: Nest) -> Nest:
        def tensor(end: list) -> KerasTensor:
            name, call, position = end
            call -= bool(call) and _counts_from_one(self.layers.get(name))
            return self.results[name, call][position]

        return nest.map_leaves(tensor, structure, _is_end)

    def side_outputs(self) -> list[KerasTensor]:
        carriers = AddLoss, AddMetric
        found = (key for key in self.results if isinstance(self.layers.get(key[0]), carriers))
        order = {name: i for i, name in enumerate(self.entries)}
        return [self.results[key][0] for key in sorted(found, key=lambda key: order[key[0]])]


def from_config(cls: Any, config: Config) -> Any:
    reader = _Reader(config["layers"])
    reader.connect()
    inputs, outputs = reader.ends(config["input_layers"]), reader.ends(config["output_layers"])
    rest = {key: value for key, value in config.items() if key not in _GRAPH_KEYS}
    keywords, takes_any = keywords_of(cls.__init__)
    if "inputs" in keywords or (takes_any and not keywords - {"self", *rest}):
        model = construct(cls, rest, inputs=inputs, outputs=outputs)
    else:
        model = construct(cls, rest, inputs, outputs)
    for symbol in reader.side_outputs():
        model._kerasish_add_side_output(symbol)
    return model
