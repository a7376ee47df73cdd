"""Runs TensorFlow's graphs and their functions over our ops."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kerasish.base.errors import FileError
from kerasish.base.types import Config
from kerasish.formats.tensorflow import features, numbers, operations, protos, state, strings  # noqa: F401
from kerasish.formats.tensorflow.operations import Compute

Output = tuple[str, int]  # A node's name, and which of its results.
_DONE = -1  # In place of a result's number: only that the node has run.
_DEAD = object()  # In TensorFlow 1, what flows through the branch that is not taken.
_TAKE_REFERENCES = "Assign", "AssignAdd", "AssignSub", "RefSwitch", "RefEnter"
_SWITCHES, _ENTRIES = ("Switch", "RefSwitch"), ("Enter", "RefEnter")
_AT_LOAD = {
    *state.TABLES.split(), "Assign", "AssignVariableOp", "Cast", "Const", "Identity", "IdentityN",
    "InitializeTable", "InitializeTableV2", "InitializeTableFromTextFileV2", "LookupTableImport",
    "LookupTableImportV2", "NoOp", "PartitionedCall", "PlaceholderWithDefault", "ReadVariableOp",
    "Reshape", "RestoreV2", "StatefulPartitionedCall",
}  # fmt: skip


@dataclass
class _Step:
    name: str
    op: str
    compute: Compute | None
    inputs: list[Output]
    after: list[Output]
    calls: list["Plan"] = field(default_factory=list)


def _switch(x: Any, condition: Any) -> list[Any]:
    return [_DEAD, x] if state.is_true(condition) else [x, _DEAD]


def _merge(*inputs: Any) -> Any:
    return next((x for x in inputs if x is not _DEAD), _DEAD)


class Plan:
    """The steps from some of a graph's values to others. A call gives a list."""

    def __init__(
        self, graph: "Graph", feeds: Sequence[Output], fetches: Sequence[Output], is_v1: bool
    ) -> None:
        self.feeds, self.fetches, self.is_v1 = list(feeds), list(fetches), is_v1
        self.library = graph.library
        self.steps = graph.steps_for(fetches, set(feeds))
        called = [plan for step in self.steps for plan in step.calls]
        unknown = {step.op for step in self.steps if step.compute is None}
        self.unknown: set[str] = unknown.union(*(plan.unknown for plan in called))
        self.writes: bool = any(x.op in state.WRITES for x in self.steps) or any(
            x.writes for x in called
        )
        last = {x: i for i, step in enumerate(self.steps) for x in step.inputs}
        self._spent: list[list[Output]] = [[] for _ in self.steps]
        for output in last.keys() - set(fetches):
            self._spent[last[output]].append(output)

    def __call__(self, *inputs: Any) -> list[Any]:
        values = dict(zip(self.feeds, inputs, strict=True))
        if self.is_v1:
            values |= {(name, _DONE): None for name, _ in self.feeds}
        for step, spent in zip(self.steps, self._spent, strict=True):
            try:
                given = [values.get(x, _DEAD) if self.is_v1 else values[x] for x in step.inputs]
                if self.is_v1 and not _admit(step, given, values):
                    continue
                if self.library.is_loading:
                    self.library.admit(step, given)
                results = step.compute(*given)  # type: ignore[misc]
            except Exception as error:
                error.add_note(f"In the operation {step.op} {step.name!r} of a SavedModel.")
                raise
            finally:
                for output in spent:
                    values.pop(output, None)
            for i, result in enumerate(results if isinstance(results, list | tuple) else [results]):
                values[step.name, i] = result
            if self.is_v1 and results is not _DEAD:
                values[step.name, _DONE] = None
        return [_read(values[x]) for x in self.fetches if x[1] != _DONE]


def _read(x: Any) -> Any:
    return x.read() if type(x) is state.Reference else x


def _admit(step: _Step, given: list[Any], values: dict[Output, Any]) -> bool:
    """Whether the step is in a branch that is taken. It reads the references in `given`."""
    is_dead = any(x is _DEAD for x in given) or any(x not in values for x in step.after)
    if is_dead and step.op != "Merge":
        return False
    first = step.op in _TAKE_REFERENCES
    given[first:] = map(_read, given[first:])
    return True


class Library:
    """A file's functions, each planned when it is first needed."""

    def __init__(self, graph_def: Any, budget: protos.Budget) -> None:
        self.budget, self.plans = budget, dict[str, Plan | None]()
        self.is_loading = True
        self.functions = {x.signature.name: x for x in graph_def.library.function}

    def admit(self, step: _Step, given: list[Any]) -> None:
        """While the file loads, its graphs may only move its data, and not too often."""
        if step.op not in _AT_LOAD and step.op not in self.functions:
            raise FileError(
                f"{self.budget.name!r} needs the operation {step.op} to be loaded, and loading "
                "runs only what restores variables and tables."
            )
        sizes = (
            x.size if isinstance(x, state.AssetFile) else math.prod(getattr(x, "shape", ()))
            for x in given
        )
        self.budget.spend(
            1000 + sum(sizes) * (64 if "Table" in step.op else 0 if step.calls else 4)
        )

    def plan(self, name: str) -> Plan:
        if name not in self.plans:
            function, self.plans[name] = self.functions[name], None
            try:
                graph, signature = Graph(function.node_def, self), function.signature
                fetches = [graph.output(function.ret[arg.name]) for arg in signature.output_arg]
                fetches += [(node, _DONE) for node in sorted(function.control_ret.values())]
                self.plans[name] = graph.plan([(x.name, 0) for x in signature.input_arg], fetches)
            except BaseException:
                del self.plans[name]
                raise
        if (plan := self.plans[name]) is None:
            raise ValueError(f"the function {name!r} calls itself")
        return plan


class Graph:
    """Nodes by name. `extra` has operations that only this graph may use."""

    def __init__(
        self, nodes: Iterable[Any], library: Library, extra: Mapping[str, Compute] | None = None
    ) -> None:
        self.nodes, self.library = {node.name: node for node in nodes}, library
        self.extra = {"Merge": _merge, **dict.fromkeys(_SWITCHES, _switch), **(extra or {})}
        self.is_v1 = any(
            x.op in (*_SWITCHES, "Variable", "VariableV2") for x in self.nodes.values()
        )
        self.made: dict[str, _Step] = {}

    def output(self, text: str) -> Output:
        """From "^node", "node" or "node:1"; in a function also from "node:result:0"."""
        name, *rest = text.removeprefix("^").split(":")
        if text.startswith("^") or not rest:
            return name, _DONE if text.startswith("^") else 0
        names = operations.OUTPUTS.get(self.nodes[name].op) if rest[1:] else None
        return name, int(rest[-1]) + (names.index(rest[0]) if names else 0)

    def plan(self, feeds: Sequence[Output], fetches: Sequence[Output]) -> Plan:
        return Plan(self, feeds, fetches, self.is_v1)

    def steps_for(self, fetches: Sequence[Output], fed: set[Output]) -> list[_Step]:
        """Each after those that it needs."""
        given = fed | {(name, _DONE) for name, _ in fed}
        steps, is_done = [], dict[str, bool]()
        stack = [(x[0], False) for x in reversed(fetches) if x not in given]
        while stack:
            name, has_inputs = stack.pop()
            if has_inputs:
                is_done[name] = True
                steps.append(self.made[name])
            elif name not in is_done:
                if name not in self.made:
                    self.made[name] = self._step(self.nodes[name])
                self.library.budget.spend(200)
                is_done[name], step = False, self.made[name]
                needed = reversed(step.inputs + step.after)
                stack += [(name, True), *((x[0], False) for x in needed if x not in given)]
            elif not is_done[name]:
                raise ValueError(f"the node {name!r} needs its own result")
        return steps

    def constant(self, node: Any) -> Any:
        tensor = node.attr["value"].tensor
        if not protos.has_arrays(tensor.dtype):
            return None
        array = protos.array_of(tensor, self.library.budget)
        return strings.as_value(array, protos.dtype_of(tensor.dtype))

    def _step(self, node: Any) -> _Step:
        needed = [*map(self.output, node.input)]
        inputs, after = [x for x in needed if x[1] != _DONE], [x for x in needed if x[1] == _DONE]
        step = _Step(node.name, node.op, self.extra.get(node.op), inputs, after)
        if node.op == "Const":
            value = self.constant(node)
            step.compute = lambda: value
        elif node.op == "Placeholder":
            raise ValueError(f"its result depends on {node.name!r}, which is none of its inputs")
        elif node.op in ("Exit", "RefExit"):
            return self._leaving_loop(node)
        elif (
            node.op == "IdentityN" and "_gradient_op_type" in node.attr and not self._is_swish(node)
        ):
            step.compute = state.without_known_gradient
        elif node.op in self.library.functions:
            step.compute = plan = self.library.plan(node.op)
            step.calls = [plan]
        elif step.compute is None:
            attributes = self._attributes(node, step.calls)
            step.compute = operations.bound(node.op, attributes)
        return step

    def _attributes(self, node: Any, calls: list[Plan]) -> Config:
        attributes = {}
        for key in (key for key in node.attr if not key.startswith("_")):
            value = protos.attribute(proto := node.attr[key])
            if proto.HasField("func") or proto.list.func:
                calls += (plans := [self.library.plan(x.name) for x in proto.list.func or [value]])
                value = plans if proto.list.func else plans[0]
            attributes[key] = value
        return attributes

    def _source(self, node: Any, position: int = 0) -> Any:
        return self.nodes[self.output(node.input[position])[0]]

    def _is_swish(self, node: Any) -> bool:
        """TensorFlow gives it a custom gradient only to save memory."""
        product = self.nodes.get(self.output(node.input[0])[0])
        if product is None or product.op != "Mul" or product.input[0] not in node.input[1:]:
            return False
        return getattr(self.nodes.get(self.output(product.input[1])[0]), "op", "") == "Sigmoid"

    def _leaving_loop(self, node: Any) -> _Step:
        """TensorFlow 1 draws a loop as a cycle of nodes. It becomes one step, named as its test."""
        test = self._source(self._source(node), 1)
        switches = [x for x in self.nodes.values() if x.op in _SWITCHES and x.input[1] == test.name]
        if (name := f"{test.name}:loop") not in self.made:
            self.made[name] = self._loop(name, test, switches)
        place = [x.name for x in switches].index(self._source(node).name)
        return _Step(node.name, "Identity", lambda x: x, [(name, place)], [])

    def _loop(self, name: str, test: Any, switches: list[Any]) -> _Step:
        merges = [self._source(switch) for switch in switches]
        entries = [self._source(merge) for merge in merges]
        frame = entries[0].attr["frame_name"].s
        entries += (
            fixed := [
                x
                for x in self.nodes.values()
                if x.op in _ENTRIES and x.attr["is_constant"].b and x.attr["frame_name"].s == frame
            ]
        )
        feeds = [(x.name, 0) for x in merges + fixed]
        cond = self.plan(feeds, [self.output(test.input[0])])
        results = [self.output(self._source(merge, 1).input[0]) for merge in merges]
        body = self.plan([(x.name, 1) for x in switches] + feeds, results)

        def run(*inputs: Any) -> list[Any]:
            values, rest = list(inputs[: len(merges)]), inputs[len(merges) :]
            while state.is_true(cond(*values, *rest)[0]):
                values = body(*values, *values, *rest)
            return values

        after = [self.output(text) for x in entries for text in x.input[1:]]
        return _Step(
            name, "While", run, [self.output(x.input[0]) for x in entries], after, [cond, body]
        )
