"""A SavedModel's folder: its graph, with variables, tables and assets bound to it."""

import functools
import math
from collections.abc import Callable, Collection
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import dtypes, paths, registry
from kerasish.base.errors import FileError
from kerasish.formats import sources
from kerasish.formats.tensorflow import bundle, objects, protos, state, strings
from kerasish.formats.tensorflow.objects import Saved
from kerasish.formats.tensorflow.runtime import Graph, Library, Plan
from kerasish.graph.dry_run import for_real
from kerasish.saved_model.signatures import Signature
from kerasish.saved_model.tensorflow.functions import (
    Concrete,
    Function,
    Spec,
    by_position,
    composite,
    parameters,
    structure,
)
from kerasish.tracking.variable import Variable

_INIT = "__saved_model_init_op"


def _meta_graph(folder: str, name: str, tags: Collection[str] | None) -> tuple[Any, int]:
    if not paths.exists(paths.join(folder, "saved_model.pb")):
        raise FileError(f"{name!r} has its graph as text. Save it with as_text=False.")
    data = paths.read_bytes(path := bundle.inside(folder, "saved_model.pb"))
    bundle.refuse_stand_in(data[:64], path)
    listed = protos.parse("SavedModel", data).meta_graphs
    if not 0 < len(listed) <= 100:
        raise ValueError(f"it has {len(listed)} graphs")
    graphs = [protos.parse("meta_graph.MetaGraphDef", graph) for graph in listed]
    found = [sorted(graph.meta_info_def.tags) for graph in graphs]
    wanted = sorted(tags) if tags is not None else ["serve"] if found[1:] else found[0]
    if wanted not in found:
        raise FileError(f"{name!r} has no graph with the tags {wanted}. Pass tags= one of {found}.")
    return graphs[found.index(wanted)], len(data)


class Folder:
    """What both kinds have. `name` is for messages."""

    def __init__(self, path: str, name: str, meta_graph: Any, size: int) -> None:
        self.path, self.name, self.meta_graph = path, name, meta_graph
        has_arrays = paths.exists(paths.join(path, "variables", "variables.index"))
        if has_arrays:
            bundle.inside(path, "variables", "variables.index")
        self.arrays = bundle.read(paths.join(path, "variables", "variables")) if has_arrays else {}
        self.size = size + sum(array.nbytes for array in self.arrays.values())
        self.budget = protos.Budget(name, sources.most_unpacked(self.size))
        self.library = Library(meta_graph.graph_def, self.budget)
        self.assets: dict[str, state.AssetFile] = {}
        self.custom_objects = registry.custom_objects()

    def lacks_variables(self) -> FileError:
        return FileError(f"{self.name!r} lacks variables/variables.index. Copy the whole folder.")

    def asset(self, name: str) -> state.AssetFile:
        size = paths.size(path := bundle.inside(self.path, "assets", name))
        self.budget.limit += 100 * size * (path not in self.assets)
        return self.assets.setdefault(path, state.AssetFile(path, size))

    def planner(self, make: Callable[[], Plan]) -> Callable[[], Plan]:
        """Makes the plan once, when it is first asked for."""

        def plan() -> Plan:
            scope = registry.custom_object_scope(self.custom_objects)
            with sources.reporting_damage(self.name), scope, for_real():
                return make()

        return functools.cache(plan)

    def variable(self, name: str, values: Any, dtype: str, trainable: bool) -> Any:
        if dtype == "string":
            return values
        self.budget.spend(math.prod(values.shape) * dtypes.size_in_bytes(dtype))
        with for_real():
            trainable = trainable and dtype in dtypes.FLOATS
            variable = Variable(values, None, dtype, trainable, autocast=False, name=name)
        variable.name = name.rpartition("/")[2] or variable.name
        return variable


def _captured(value: Any, plan: Plan) -> Any:
    return state.Handle(value, plan.writes) if isinstance(value, state.Cell) else value


class ObjectFolder(Folder):
    """TensorFlow 2's kind: a graph of objects, whose functions capture some of them."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.nodes = self.meta_graph.object_graph_def.nodes
        self.budget.spend(1000 * len(self.nodes))
        self.children = [{x.local_name: x.node_id for x in node.children} for node in self.nodes]
        self.values: dict[int, Any] = {}
        self.graph = Graph(self.meta_graph.graph_def.node, self.library)
        # The checkpoint has a graph of its own, with the same names.
        root = objects.graph_of(self.arrays, self.budget)[0] if self.arrays else Saved()
        if not self.arrays and any(node.HasField("variable") for node in self.nodes):
            raise self.lacks_variables()
        self.saved, queue = {0: root}, [0]
        for number in queue:
            for name, child in self.children[number].items():
                if child not in self.saved:
                    self.saved[child] = self.saved[number].all_children.get(name) or Saved()
                    queue.append(child)

    def kind(self, number: int) -> str:
        return self.nodes[number].WhichOneof("kind")

    def value(self, number: int) -> Any:
        """What a function that captures this node gets."""
        if number not in self.values:
            with for_real():
                self.values[number] = self._new(number)
        return self.values[number]

    def _new(self, number: int) -> Any:
        node, saved = self.nodes[number], self.saved.get(number, Saved())
        match self.kind(number):
            case "variable":
                proto, dtype = node.variable, protos.dtype_of(node.variable.dtype)
                if saved.value is None:
                    return state.Cell(proto.name)
                if protos.shape_of(proto.shape) != saved.value.shape:  # It may change its shape.
                    self.budget.spend(saved.value.nbytes)
                    return state.Cell(proto.name, strings.as_value(saved.value, dtype))
                return state.Cell(
                    proto.name, self.variable(proto.name, saved.value, dtype, proto.trainable)
                )
            case "constant":
                return self.graph.constant(self.graph.nodes[node.constant.operation])
            case "asset":
                listed = self.meta_graph.asset_file_def[node.asset.asset_file_def_index]
                return self.asset(listed.filename)
        self.values[number] = table = self._run(number, "_create_resource")[0]
        try:
            self._run(number, "_initialize")
        except BaseException:
            del self.values[number]
            raise
        if saved.table is not None:
            state.fill(table, *saved.table)
        return table

    def _run(self, number: int, name: str) -> list[Any]:
        key = self.nodes[self.children[number][name]].function.concrete_functions[0]
        plan = (concrete := self.concrete(key, f"{self.name!r}: a table")).plan()
        if problem := concrete.problem():
            raise FileError(problem)
        return plan(*self._captures(key, plan))

    def _captures(self, key: str, plan: Plan) -> list[Any]:
        numbers = self.meta_graph.object_graph_def.concrete_functions[key].bound_inputs
        return [_captured(self.value(number), plan) for number in numbers]

    def concrete(self, key: str, label: str) -> Concrete:
        proto = self.meta_graph.object_graph_def.concrete_functions[key]
        self.budget.spend(10 * proto.ByteSize())
        inputs, outputs = map(
            structure, (proto.canonicalized_input_signature, proto.output_signature)
        )
        plan = self.planner(lambda: self.library.plan(key))
        return Concrete(label, inputs, outputs, plan, functools.partial(self._captures, key))

    def function(self, number: int, name: str) -> Any:
        node, label = self.nodes[number], f"{self.name!r}: the function {name!r}"
        if self.kind(number) == "function":
            traces = [self.concrete(key, label) for key in node.function.concrete_functions]
            return Function(name, parameters(node.function.function_spec), traces)
        bare = node.bare_concrete_function
        concrete = self.concrete(bare.concrete_function_name, label)
        inputs = dict(zip(bare.argument_keywords, concrete.inputs, strict=True))
        outputs = concrete.structured_outputs
        if isinstance(outputs, dict):
            return Signature(name, inputs, outputs, concrete)
        concrete.structured_input_signature = tuple(concrete.inputs), {}
        return Function(name, by_position(inputs), [concrete])

    def signatures(self) -> dict[str, Signature]:
        listed = (
            self.children[self.children[0]["signatures"]]
            if "signatures" in self.children[0]
            else {}
        )
        return {name: self.function(number, name) for name, number in listed.items()}


class SessionFolder(Folder):
    """TensorFlow 1's kind: one graph, with operations that restore and initialize it."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        meta = self.meta_graph
        self.graph = Graph(meta.graph_def.node, self.library, {"RestoreV2": self._restored})
        self.shared: dict[str, Any] = {}  # By node: the variables, tables and assets.
        by_name: dict[str, Any] = {}
        for node in self.graph.nodes.values():
            name = protos.text_of(node.attr["shared_name"].s) if "shared_name" in node.attr else ""
            if node.op in ("Variable", "VariableV2", "VarHandleOp"):
                made: Any = state.Cell(name or node.name)
            elif node.op in state.TABLES.split():
                kinds = (protos.attribute(node.attr[f"{x}_dtype"]) for x in ("key", "value"))
                made = state.Table(*kinds)
            else:
                continue
            self.shared[node.name] = by_name.setdefault(name or node.name, made)
        packed = meta.collection_def["saved_model_assets"].any_list.value
        for x in meta.asset_file_def or [
            protos.parse("meta_graph.AssetFileDef", x.value) for x in packed
        ]:
            self.shared[self.graph.output(x.tensor_info.name)[0]] = self.asset(x.filename)
        self.is_initialized = False
        self.variables = self._restore()

    def _restored(self, prefix: Any, names: Any, parts: Any) -> list[Any]:
        """The file's own arrays, whatever the prefix. A part is written as "4 6 0,2:-"."""
        if not self.arrays:
            raise self.lacks_variables()
        found = []
        for name, part in zip(names, parts, strict=True):
            spans = [span.split(b",") for span in part.rpartition(b" ")[2].split(b":") if span]
            where = (slice(int(x[0]), sum(map(int, x))) if x[1:] else slice(None) for x in spans)
            array = self.arrays[protos.text_of(name)][*where, ...]
            self.budget.spend(array.nbytes)
            found.append(strings.as_value(array, strings.dtype_of(array)))
        return found

    def _concrete(self, label: str, inputs: dict, outputs: dict, targets: list[str]) -> Concrete:
        """`inputs` and `outputs` have a `TensorInfo` by name."""

        def spec(name: str, info: Any) -> Spec:
            return Spec(protos.shape_of(info.tensor_shape), protos.dtype_of(info.dtype), name)

        def plan() -> Plan:
            feeds = [x.name for x in inputs.values()] + list(self.shared)
            fetches = [x.name for x in outputs.values()] + [f"^{name}" for name in targets]
            return self.graph.plan(*([*map(self.graph.output, x)] for x in (feeds, fetches)))

        taken, given = [
            {name: spec(name, x) if x.name else composite() for name, x in infos.items()}
            for infos in (inputs, outputs)
        ]
        return Concrete(f"{self.name!r}: {label}", taken, given, self.planner(plan), self._captures)

    def _values(self, plan: Plan) -> list[Any]:
        is_reference = (self.graph.nodes[name].op.startswith("Variable") for name in self.shared)
        return [
            state.Reference(x, plan.writes) if is_one else _captured(x, plan)
            for x, is_one in zip(self.shared.values(), is_reference, strict=True)
        ]

    def _restore(self) -> list[Variable]:
        meta = self.meta_graph
        if target := meta.saver_def.restore_op_name:
            feeds = [meta.saver_def.filename_tensor_name, *self.shared]
            plan = self.graph.plan(
                [*map(self.graph.output, feeds)], [self.graph.output(f"^{target}")]
            )
            plan(None, *self._values(plan))
        listed = meta.collection_def["trainable_variables"].bytes_list.value
        trained = {protos.parse("variable.VariableDef", x).variable_name for x in listed}
        for name, cell in self.shared.items():
            if isinstance(cell, state.Cell) and kernels.is_tensor(cell.value):
                dtype = kernels.dtype(cell.value)
                cell.value = self.variable(cell.name, cell.value, dtype, f"{name}:0" in trained)
        held = (getattr(cell, "value", None) for cell in dict.fromkeys(self.shared.values()))
        return [value for value in held if isinstance(value, Variable)]

    @functools.cached_property
    def _initializer(self) -> Concrete:
        collections, signatures = self.meta_graph.collection_def, self.meta_graph.signature_def
        names = [x.name for x in signatures[_INIT].outputs.values()] if _INIT in signatures else []
        for key in "saved_model_main_op", "legacy_init_op":
            names = names or list(collections[key].node_list.value)
        return self._concrete("its initialization", {}, {}, names)

    def _captures(self, plan: Plan) -> list[Any]:
        """The first call fills the tables."""
        if not self.is_initialized:
            with for_real():
                self._initializer.plan()(*self._values(self._initializer.plan()))
            self.is_initialized = True
        return self._values(plan)

    def signatures(self) -> dict[str, Signature]:
        if problem := self._initializer.problem():
            raise FileError(problem)
        found = {}
        for name, proto in sorted(self.meta_graph.signature_def.items()):
            if not name.startswith("__saved_model"):
                inputs, outputs = (dict(sorted(x.items())) for x in (proto.inputs, proto.outputs))
                concrete = self._concrete(f"the signature {name!r}", inputs, outputs, [])
                specs = concrete.structured_input_signature, concrete.structured_outputs
                found[name] = Signature(name, *specs, concrete)
        return found


def read(path: str, name: str, tags: Collection[str] | None) -> ObjectFolder | SessionFolder:
    meta_graph, size = _meta_graph(path, name, [tags] if isinstance(tags, str) else tags)
    kind = ObjectFolder if meta_graph.object_graph_def.nodes else SessionFolder
    return kind(path, name, meta_graph, size)
