"""`model.summary()`."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, nest, notebook, printing, ranks
from kerasish.base.context import context
from kerasish.base.types import Nest
from kerasish.graph import probing
from kerasish.graph.symbol import Node, shapes_of, symbols_in
from kerasish.layers import building
from kerasish.layers.layer import Layer
from kerasish.models import table
from kerasish.tracking.containers import layers_of
from kerasish.tracking.layer_utils import count_params, unique
from kerasish.tracking.trackable import check_nothing_is_missed, survey, weights_by_path
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import search


def _observed_outputs(owner: Any) -> dict[int, list[Nest]]:
    """By id, what each layer and torch module gives, for inputs like `owner`'s first ones."""
    called: list[Any] = []

    def call_and_observe(*args: Any, **kwargs: Any) -> list[Nest]:
        outputs: list[Nest] = []
        called.clear()

        def observe(layer: Any, result: Nest) -> None:
            called.append(layer)
            outputs.append(nest.map_leaves(probing.spec_of, result))

        running = context.call
        assert running is not None
        running.observer = observe
        held = (entry for _, part, _ in survey(owner) for entry in part._kerasish_ledger.modules)
        with ExitStack() as hooks:
            for module in unique(module for _, module in held):
                hooks.enter_context(kernels.observing(module, observe))
            owner(*args, **kwargs)
        return outputs

    found = defaultdict(list)
    if (first_call := owner._kerasish_state.first_call) is not None:
        args, kwargs = first_call
        with suppress(Exception):  # Some `call`s refuse zeros. Their rows then show "?".
            results = probing.probe(call_and_observe, *args, **kwargs)
            for layer, result in zip(called, results, strict=True):
                found[id(layer)].append(result)
    return found


def _shape_text(outputs: Sequence[Nest]) -> str:
    """One shape for each distinct result of a layer's calls."""
    return "\n".join(dict.fromkeys(str(shapes_of(output)) for output in outputs)) or "?"


def _connections(nodes: Sequence[Node]) -> str:
    def origin(symbol: Any) -> str:
        source = symbol.node.operation if symbol.node else None
        calls = source._kerasish_state.nodes if isinstance(source, Layer) else [symbol.node]
        call = calls.index(symbol.node) if symbol.node in calls else 0
        siblings = symbols_in(symbol.node.outputs) if symbol.node else [symbol]
        return f"{source.name if source else 'input'}[{call}][{siblings.index(symbol)}]"

    return ",\n".join(origin(symbol) for node in nodes for symbol in node.inputs) or "-"


def _trains(weights: Sequence[Variable], trained: set[int]) -> str:
    return "-" if not weights else "Y" if any(id(v) in trained for v in weights) else "N"


def _modules_of(owner: Any) -> Iterator[tuple[str, Any]]:
    """The torch modules that it holds, other than through a layer."""
    skipped: tuple[str, ...] = ()
    for prefix, holder, _ in survey(owner):
        if prefix and building.is_layer(holder):
            skipped += (prefix,)
        if not prefix.startswith(skipped):
            yield from ((prefix + path, module) for path, module in holder._kerasish_ledger.modules)


class _Rows:
    """Name, output shape, parameters, connections and trainability, for each row."""

    def __init__(self, model: Any, expand_nested: bool) -> None:
        self.expand_nested = expand_nested
        self.trained = set(map(id, model.trainable_weights))
        self.entered = {id(model)}

    def of(
        self, owner: Any, observed: dict[int, list[Nest]] | None, depth: int
    ) -> Iterator[list[str]]:
        graph = owner._kerasish_graph if getattr(owner, "_kerasish_runs_graph", bool)() else None
        nodes = defaultdict(list)
        for node in graph.nodes if graph else ():
            nodes[id(node.operation)].append(node)
        if observed is None and graph is None:
            observed = _observed_outputs(owner)
        layers = layers_of(owner)
        shows_ops = graph is not None and not hasattr(owner, "_kerasish_stack")
        indent = "  " * (depth - 1) + "`- " if depth else ""
        for part in unique([*graph.operations, *layers]) if graph and shows_ops else layers:
            outputs = (observed or {}).get(id(part)) or [node.outputs for node in nodes[id(part)]]
            links = _connections(nodes[id(part)])
            if not isinstance(part, Layer):
                kind = part.function.__name__.title().replace("_", "")
                yield [f"{indent}{part.name} ({kind})", _shape_text(outputs), "0", links, "-"]
                continue
            inside = observed if id(part) in (observed or {}) else None
            if not outputs:  # The model's `call` does not use it, or it has no `call`.
                own_graph = getattr(part, "_kerasish_graph", None)
                outputs = [own_graph.outputs] if own_graph else _observed_outputs(part)[id(part)]
            weights = part.weights
            count = f"{count_params(weights):,}" + ("" if weights or part.built else " (unbuilt)")
            label = f"{indent}{part.name} ({type(part).__name__})"
            yield [label, _shape_text(outputs), count, links, _trains(weights, self.trained)]
            has_parts = layers_of(part) or part._kerasish_ledger.modules
            if self.expand_nested and has_parts and id(part) not in self.entered:
                self.entered.add(id(part))
                yield from self.of(part, inside, depth + 1)
        in_layers = {id(v) for layer in layers for v in layer.weights}
        own = {id(item) for _, item in owner._kerasish_holdings()}
        in_modules: set[int] = set()
        for path, module in _modules_of(owner):
            found = search(module, "", set(), owner)
            weights = [item for _, item in found if isinstance(item, Variable)]
            in_modules.update(map(id, weights))
            count = f"{count_params(weights):,}" + " (unbuilt)" * kernels.is_lazy(module)
            shape = _shape_text((observed or {}).get(id(module), []))
            label = f"{indent}{path} ({type(module).__name__})"
            yield [label, shape, count, "-", _trains(weights, self.trained)]
        for path, variable in weights_by_path(owner):
            if id(variable) not in in_modules and (
                id(variable) in own or id(variable) not in in_layers
            ):
                generated = re.fullmatch(r"variable(_\d+)?", variable.name)
                name = path if generated and "@" not in path else variable.name
                if not generated and "@" not in path and name != path:
                    name = f"{path}: {name}"
                count = f"{count_params([variable]):,}"
                yield [
                    f"{indent}{name} (Variable)",
                    str(variable.shape),
                    count,
                    "-",
                    _trains([variable], self.trained),
                ]


def _total(label: str, weights: Sequence[Variable]) -> str:
    size = float(sum(math.prod(v.shape) * dtypes.size_in_bytes(v.dtype) for v in weights))
    power = min(int(math.log(size, 1024)), 4) if size else 0
    return (
        f"{label}: {count_params(weights):,} ({size / 1024**power:.2f} {' KMGT'[power].strip()}B)"
    )


def _in_range(rows: list[list[str]], layer_range: Sequence[str]) -> list[list[str]]:
    names = [row[0].rpartition(" (")[0] for row in rows]
    hits = [
        [i for i, name in enumerate(names) if re.match(pattern, name)] for pattern in layer_range
    ]
    if len(hits) != 2 or not all(hits):
        raise checks.refuse(
            "summary", "layer_range", layer_range, "two patterns that match layers' names"
        )
    return rows[min(hits[0] + hits[1]) : max(hits[0] + hits[1]) + 1]


def _contents(
    model: Any,
    expand_nested: bool = False,
    show_trainable: bool = False,
    layer_range: Sequence[str] | None = None,
) -> tuple[str, list[list[str]], list[str]]:
    """The title, the header and the rows, and the totals."""
    check_nothing_is_missed(model, may_be_saved=False)
    rows = list(_Rows(model, expand_nested).of(model, None, 0))
    rows = rows if layer_range is None else _in_range(rows, layer_range)
    connected = model._kerasish_runs_graph() and not hasattr(model, "_kerasish_stack")
    columns = [0, 1, 2] + [3] * connected + [4] * bool(show_trainable)
    header = ["Layer (type)", "Output Shape", "Param #", "Connected to", "Trainable"]
    trainable, frozen = model.trainable_weights, model.non_trainable_weights
    totals = [_total("Total params", trainable + frozen), _total("Trainable params", trainable)]
    totals.append(_total("Non-trainable params", frozen))
    defines_call = model._kerasish_state.traits.defines_call
    if not model.built and (defines_call or not building.has_all_weights(model)):
        totals = [f"{total} so far" for total in totals]
        totals.append("It is not built yet. Call it on a batch, or start it with an Input.")
    return f'Model: "{model.name}"', [[row[i] for i in columns] for row in (header, *rows)], totals


def as_html(model: Any) -> str:
    """What a notebook shows for a model."""
    title, rows, totals = _contents(model)
    return notebook.table(title, rows, [2], totals)


def print_summary(
    model: Any,
    line_length: int | None = None,
    positions: Sequence[float] | None = None,
    print_fn: Callable[[str], Any] | None = None,
    expand_nested: bool = False,
    show_trainable: bool = False,
    layer_range: Sequence[str] | None = None,
) -> None:
    """What `Network.summary` prints."""
    title, rows, totals = _contents(model, expand_nested, show_trainable, layer_range)
    lines = table.lines(title, rows, [2], totals, line_length, positions)
    if line_length is positions is print_fn is None and notebook.is_showing():
        notebook.Display().show(notebook.table(title, rows, [2], totals), "\n".join(lines))
        return
    for line in lines if print_fn or ranks.is_first() else ():
        (print_fn or printing.say)(line)
