"""A graph of nodes, flattened once into a list of steps."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from kerasish.base import nest
from kerasish.base.built_in import is_built_in
from kerasish.base.types import Config, Nest
from kerasish.graph import tags
from kerasish.graph.boundary import is_op
from kerasish.graph.symbol import KerasTensor, Node, is_symbol, symbols_in
from kerasish.tracking.trackable import Trackable, descend


def nodes_between(
    inputs: Sequence[KerasTensor], outputs: Sequence[KerasTensor]
) -> tuple[list[Node], list[Node]]:
    """The nodes that compute `outputs`: in an order that can run, and as a search meets them."""
    given = set(map(id, inputs))
    finished: list[Node] = []
    met: dict[Node, None] = {}
    stack: list[KerasTensor | Node] = list(reversed(outputs))
    while stack:  # Not recursive, since a model may be thousands of layers deep.
        item = stack.pop()
        if isinstance(item, Node):
            finished.append(item)
            continue
        node = item.node
        if id(item) not in given and (node is None or not node.inputs):
            raise ValueError(
                f"The outputs depend on {item!r}, which is not among the model's inputs. "
                "Add it to `inputs`, or compute the outputs without it."
            )
        if node is not None and node not in met and (id(item) not in given or not node.inputs):
            met[node] = None
            stack += [node, *reversed(node.inputs)]
    return finished, list(met)


def in_keras_order(finished: list[Node], met: list[Node]) -> list[Any]:
    """The operations, farthest from the outputs first. Keras's files depend on this order."""
    node_depth: dict[Node | None, int] = {}
    depth: dict[int, int] = {}
    for node in reversed(finished):
        here = max(node_depth.get(node, 0), depth.get(id(node.operation), 0))
        depth[id(node.operation)] = here
        for symbol in node.inputs:
            node_depth[symbol.node] = max(node_depth.get(symbol.node, 0), here + 1)
    operations = {id(node.operation): node.operation for node in met}
    return sorted(operations.values(), key=lambda operation: -depth[id(operation)])


@dataclass(slots=True)
class Step:
    """One call. It reads and writes numbered slots."""

    operation: Any
    args: tuple
    kwargs: Config
    reads: list[int]
    writes: list[int | None]
    # The forms that need no search for symbols: `y = f(a, b, ...)` and `y = f([a, b, ...])`.
    form: Literal["spread", "listed", None]
    frees: Sequence[int] = ()
    copies: Sequence[int] = ()  # Slots that the operation might change while others need them.

    @property
    def single(self) -> bool:
        """Whether it is just `y = operation(x)`."""
        return self.form == "spread" and len(self.reads) == 1


def _form(node: Node) -> Literal["spread", "listed", None]:
    if node.kwargs or not is_symbol(node.outputs):
        return None
    if all(map(is_symbol, node.args)):
        return "spread"
    (first, *others) = node.args
    return "listed" if type(first) is list and all(map(is_symbol, first)) and not others else None


def _is_users(x: Any) -> bool:
    given = (getattr(x, name, None) for name in ("activation", "recurrent_activation"))
    if any(callable(f) and not (is_op(f) or is_built_in(type(f))) for f in given):
        return True
    return not is_built_in(type(x)) or getattr(x, "_kerasish_wraps_user_code", False)


def runs_users_code(operation: Any) -> bool:
    """Itself, or anything inside it."""
    inside = descend(operation) if isinstance(operation, Trackable) else [("", operation)]
    return any(_is_users(x) for _, x in inside)


class Plan:
    """Computes a graph's outputs from its inputs, and drops each value after its last use."""

    def __init__(
        self, inputs: Sequence[KerasTensor], nodes: Sequence[Node], outputs: Sequence[KerasTensor]
    ) -> None:
        slots = {id(symbol): i for i, symbol in enumerate(inputs)}
        self.steps: list[Step] = []
        for node in nodes:
            if not node.inputs:
                continue
            writes = [
                slots.setdefault(id(x), len(slots)) if is_symbol(x) and id(x) not in slots else None
                for x in nest.flatten(node.outputs)
            ]
            reads = [slots[id(symbol)] for symbol in node.inputs]
            form = _form(node) if writes != [None] else None
            self.steps.append(Step(node.operation, node.args, node.kwargs, reads, writes, form))
        self.outputs = [slots[id(symbol)] for symbol in outputs]
        self.spare_slots = [None] * (len(slots) - len(inputs))
        self.schedule()

    def schedule(self) -> None:
        """Works out, from the steps, what each one frees and copies."""
        self.uses = Counter([*self.outputs, *(slot for step in self.steps for slot in step.reads)])
        needed = set(self.outputs)
        for step in reversed(self.steps):
            step.frees = [slot for slot in set(step.reads) if slot not in needed]
            needed.update(step.reads)
        # `x[0] = 1` or `x.add_(1)` in users' code would reach other branches, through views too.
        shared = {slot for slot, count in self.uses.items() if count > 1}
        for step in self.steps:
            if reads := [slot for slot in step.reads if slot in shared]:
                if runs_users_code(step.operation):
                    step.copies = reads
                elif not getattr(step.operation, "_kerasish_gives_new_memory", False):
                    shared.update(slot for slot in step.writes if slot is not None)

    def run(self, inputs: list[Any]) -> list[Any]:
        values = inputs + self.spare_slots
        get = values.__getitem__
        for step in self.steps:
            written: Any = step.writes[0]
            if step.form is None or step.copies:
                read = [
                    tags.private_copy(values[i]) if i in step.copies else values[i]
                    for i in step.reads
                ]
                self._call(step, step.operation, read, values)
                del read
            elif step.form == "listed":
                values[written] = step.operation([*map(get, step.reads)])
            elif len(step.reads) == 1:  # Python calls a method faster than it calls an object.
                values[written] = step.operation.__call__(values[step.reads[0]])
            else:
                values[written] = step.operation(*map(get, step.reads))
            for slot in step.frees:
                values[slot] = None
        return [*map(get, self.outputs)]

    def run_on_specs(self, inputs: list[Any]) -> list[Any]:
        """The outputs' shapes and dtypes for inputs of other shapes than the graph's own."""
        values = inputs + self.spare_slots
        for step in self.steps:
            infer = step.operation.compute_output_spec
            self._call(step, infer, [values[slot] for slot in step.reads], values)
        return [values[slot] for slot in self.outputs]

    @staticmethod
    def _call(step: Step, function: Callable[..., Nest], read: list[Any], values: list) -> None:
        remaining = iter(read)
        args, kwargs = nest.map_leaves(
            lambda leaf: next(remaining) if is_symbol(leaf) else leaf, (step.args, step.kwargs)
        )
        results = nest.flatten(function(*args, **kwargs))
        for slot, result in zip(step.writes, results, strict=True):
            if slot is not None:
                values[slot] = result


def source_inputs(outputs: Nest) -> list[KerasTensor]:
    """The `Input`s that `outputs` are computed from."""
    found: dict[int, KerasTensor] = {}
    stack = symbols_in(outputs)[::-1]
    while stack:
        symbol = stack.pop()
        if id(symbol) not in found:
            found[id(symbol)] = symbol
            stack += symbol.node.inputs[::-1] if symbol.node else []
    return [symbol for symbol in found.values() if not (symbol.node and symbol.node.inputs)]
