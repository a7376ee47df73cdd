"""A traced graph, which is plain JSON and is saved as it is. `docs/formats.md` has the format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kerasish.backend.selection import kernels

# {"inputs": names, "operators": [Operator], "outputs": arguments}. It sees the names around it.
Block = dict[str, Any]
# {"type", "name", "args", "outputs"}, and at times "blocks", "label" and "no_gradient".
Operator = dict[str, Any]
_UNLISTED = ("device", "pin_memory", "layout", "call", "condition")


@dataclass
class Graph:
    block: Block
    captures: list[Any]  # Variables, constants, seed generators and layers.

    def is_same_as(self, other: "Graph") -> bool:
        pairs = zip(self.captures, other.captures, strict=True)
        return self.block == other.block and all(_is_same_capture(*pair) for pair in pairs)


def _is_same_capture(first: Any, second: Any) -> bool:
    """Each trace makes its own constants."""
    if first is second or not all(map(kernels.is_tensor, (first, second))):
        return first is second
    return np.array_equal(kernels.to_numpy(first), kernels.to_numpy(second), equal_nan=True)


class OperatorDef(NamedTuple):
    """One operator of a traced function.

    Args:
        type: Such as "add", "while_loop", or the name that `ops.define_op` was given.
        name: Unique. It starts with the path of the loops and branches that it is in.
        inputs: The names of the values that it reads. A variable's is its path.
        outputs: The names of the values that it makes.
        args: Its other arguments.
        device: Where its tensors were when it was traced.

    >>> traced = kerasish.function(ops.exp).get_concrete_function(kerasish.TensorSpec((2,)))
    >>> [(operator.type, operator.inputs) for operator in traced.operators]
    [('exp', ['x'])]
    """

    type: str
    name: str
    inputs: list[str]
    outputs: list[str]
    args: dict[str, Any]
    device: str

    def __str__(self) -> str:
        given = [*self.inputs, *(f"{name}={value!r}" for name, value in self.args.items())]
        results = f"{', '.join(self.outputs)} = " if self.outputs else ""
        return f"{results}{self.type}({', '.join(given)})"


def walk(block: Block, path: str = "") -> Iterator[tuple[str, Operator]]:
    """Each operator with the path to its block, followed by those inside it."""
    for operator in block["operators"]:
        yield path, operator
        for role, inner in operator.get("blocks", {}).items():
            yield from walk(inner, f"{path}{operator['name']}/{role}/")


def references(argument: Any) -> Iterator[dict]:
    """The values and captures that an argument is made of."""
    if isinstance(argument, dict) and argument.keys() & {"value", "capture", "object"}:
        yield argument
    elif isinstance(argument, list | dict):
        for item in argument.values() if isinstance(argument, dict) else argument:
            yield from references(item)


def names_read(operator: Operator) -> set[str]:
    arguments = list(operator["args"].values())
    inner: set[str] = set()
    for block in operator.get("blocks", {}).values():
        arguments += block["outputs"]
        inner = inner.union(*map(names_read, block["operators"]))
    return inner | {found["value"] for found in references(arguments) if "value" in found}


class _Text(str):
    __repr__ = str.__str__


def shown(argument: Any, captures: Sequence[Any]) -> Any:
    """An argument as a listing has it."""
    if isinstance(argument, list):
        return [shown(item, captures) for item in argument]
    if not isinstance(argument, dict):
        return argument
    if "size" in argument:
        parts = [str(shown(part, captures)) for part in argument["of"]]
        if argument["size"].isalpha():
            return _Text(f"{argument['size']}({', '.join(parts)})")
        return _Text("(" + f" {argument['size']} ".join(parts).replace("+ -", "- ") + ")")
    [(kind, content)] = argument.items()
    if kind in ("capture", "object"):
        item = captures[content]
        names = (getattr(item, attribute, None) for attribute in ("path", "name"))
        return _Text(next(filter(None, names), f"captured_{content}"))
    return float(content) if kind == "float" else _Text(content) if kind == "value" else content


def _definition(path: str, operator: Operator, captures: Sequence[Any], device: str) -> OperatorDef:
    kind, given = operator["type"], operator["args"]
    kind = operator.get("label") or (kind.split(".")[1] if kind.count(".") == 2 else kind)

    def is_input(x: Any) -> bool:
        return bool(x) and all(map(is_input, x)) if isinstance(x, list) else x in references(x)

    read = references([x for x in given.values() if is_input(x) or kind == operator.get("label")])
    inputs = [str(shown(found, captures)) for found in read]
    args = {
        name: shown(x, captures)
        for name, x in given.items()
        if not is_input(x) and x not in ([], kind) and name not in _UNLISTED
    }
    return OperatorDef(kind, path + operator["name"], inputs, [*operator["outputs"]], args, device)


def definitions(graph: Graph, device: str) -> list[OperatorDef]:
    """Without the gradients that defined operators hold."""
    found = (pair for pair in walk(graph.block) if "/gradient/" not in pair[0])
    return [_definition(path, operator, graph.captures, device) for path, operator in found]


def listing(block: Block, captures: Sequence[Any], indent: str = "    ") -> Iterator[str]:
    for operator in block["operators"]:
        yield indent + str(_definition("", operator, captures, ""))
        for role, inner in operator.get("blocks", {}).items():
            yield f"{indent}    {role}({', '.join(inner['inputs'])}):"
            yield from listing(inner, captures, indent + " " * 8)
    if block["outputs"]:
        yield f"{indent}return {', '.join(str(shown(x, captures)) for x in block['outputs'])}"
