"""A picture of a model, drawn by Graphviz."""

import html
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, pairwise
from typing import Any

from kerasish.base import checks
from kerasish.base.atomic import write_bytes
from kerasish.base.extras import require
from kerasish.base.types import Nest, PathLike
from kerasish.graph.symbol import KerasTensor, Node, shapes_of, symbols_in
from kerasish.layers import building
from kerasish.layers.layer import Layer
from kerasish.tracking.containers import layers_of

_DIRECTIONS = ("tb", "lr", "bt", "rl")
_SPLINES = ("ortho", "curved", "spline", "polyline", "line", "none", "true", "false")


def _escape(text: str) -> str:
    """`text` for an HTML-like label, in which Graphviz also reads `\\N` and its kin."""
    printable = "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)
    return html.escape(printable).replace("\\", "\\\\")


def _graph_of(part: Any) -> Any:
    return part._kerasish_graph if getattr(part, "_kerasish_runs_graph", bool)() else None


def _distinct(values: Sequence[Nest]) -> str:
    return " or ".join(dict.fromkeys(map(str, values)))


def _lone(symbols: list[KerasTensor]) -> Nest:
    return symbols[0] if len(symbols) == 1 else symbols


@dataclass
class _Drawing:
    """Fills a pydot graph. Its ids are numbers, so names are only ever labels."""

    pydot: Any
    show_shapes: bool
    show_dtype: bool
    show_layer_names: bool
    show_layer_activations: bool
    show_trainable: bool
    expand_nested: bool
    edges: dict[tuple[int, int], None] = field(default_factory=dict)
    ids: Iterator[int] = field(default_factory=count)

    def title(self, part: Any) -> str:
        is_layer = isinstance(part, Layer)
        kind = type(part).__name__ if is_layer else part.function.__name__.title().replace("_", "")
        return _escape(f"{part.name} ({kind})" if self.show_layer_names else kind)

    def facts(self, part: Any, calls: Sequence[Node]) -> Iterator[str]:
        activation = getattr(part, "activation", None)
        if self.show_layer_activations and activation is not None:
            yield f"Activation: {getattr(activation, '__name__', type(activation).__name__)}"
        if self.show_shapes and calls:
            if calls[0].inputs:
                yield f"Input: {_distinct([shapes_of(_lone(call.inputs)) for call in calls])}"
            yield f"Output: {_distinct([shapes_of(call.outputs) for call in calls])}"
        if self.show_dtype and calls:
            outputs = symbols_in([call.outputs for call in calls])
            yield f"Dtype: {_distinct([x.dtype for x in outputs])}"
        if self.show_trainable and getattr(part, "weights", None):
            yield "Trainable" if part.trainable_weights else "Non-trainable"

    def node(self, canvas: Any, label: str, shape: str) -> int:
        number = next(self.ids)
        canvas.add_node(self.pydot.Node(str(number), shape=shape, label=f"<{label}>"))
        return number

    def box(self, canvas: Any, part: Any, calls: Sequence[Node] = ()) -> int:
        cells = [f'<td bgcolor="#dde6f3"><b>{self.title(part)}</b></td>']
        cells += [f"<td>{_escape(fact)}</td>" for fact in self.facts(part, calls)]
        rows = "".join(f"<tr>{cell}</tr>" for cell in cells)
        table = f'<table border="0" cellborder="1" cellspacing="0" cellpadding="6">{rows}</table>'
        return self.node(canvas, table, "plain")

    def frame(self, canvas: Any, part: Any) -> Any:
        label = f"<{self.title(part)}>"
        cluster = self.pydot.Cluster(
            str(next(self.ids)), style="dashed", labeljust="l", label=label
        )
        canvas.add_subgraph(cluster)
        return cluster

    def graph(self, canvas: Any, graph: Any) -> tuple[list[int], list[int]]:
        """Draws each operation once. Gives the boxes of the graph's inputs and of its outputs."""
        calls = defaultdict(list)
        for node in graph.nodes:
            calls[id(node.operation)].append(node)
        origin: dict[int, int] = {}  # By the id of a symbol, the box that it comes out of.
        for x in graph.flat_inputs:
            if x.node is None or x.node.inputs:  # A model may start in the middle of another.
                label = _escape(f"Input: {x.shape}" if self.show_shapes else "Input")
                origin[id(x)] = self.node(canvas, label, "box")
        arrivals: list[tuple[KerasTensor, int]] = []
        for part in graph.operations:
            inner = _graph_of(part) if self.expand_nested else None
            if inner is None:
                entries = exits = [self.box(canvas, part, calls[id(part)])]
            else:
                entries, exits = self.graph(self.frame(canvas, part), inner)
            for call in calls[id(part)]:
                given = call.inputs
                if inner and len(entries) > 1:  # A dict is matched to the inputs by name.
                    given = inner.match(part, call.args[0] if call.args else call.kwargs["inputs"])
                arrivals += zip(given, entries * len(given), strict=False)
                outputs = symbols_in(call.outputs)
                for x, box in zip(outputs, exits * len(outputs), strict=False):
                    origin.setdefault(id(x), box)
        self.edges.update({(origin[id(x)], box): None for x, box in arrivals})
        ends = graph.flat_inputs, graph.flat_outputs
        return [origin[id(x)] for x in ends[0]], [origin[id(x)] for x in ends[1]]

    def model(self, canvas: Any, model: Any) -> None:
        if (graph := _graph_of(model)) is not None:
            self.graph(canvas, graph)
        elif hasattr(model, "_kerasish_stack"):
            boxes = [self.box(canvas, layer) for layer in model.layers]
            self.edges.update(dict.fromkeys(pairwise(boxes)))
        elif self.expand_nested and layers_of(model):  # Only its `call` knows their connections.
            frame = self.frame(canvas, model)
            for layer in layers_of(model):
                self.box(frame, layer)
        else:
            self.box(canvas, model)
        for start, end in self.edges:
            canvas.add_edge(self.pydot.Edge(str(start), str(end)))


def _render(source: str, file_format: str) -> bytes:
    if (program := shutil.which("dot")) is None:
        raise ImportError(
            "plot_model needs Graphviz, and its `dot` program is not on the PATH. Install it with "
            "`apt install graphviz`, `brew install graphviz` or from graphviz.org. "
            "to_file='model.dot' works without it."
        )
    done = subprocess.run([program, f"-T{file_format}"], input=source.encode(), capture_output=True)
    if done.returncode and "splines=ortho" in source:  # Graphviz aborts on some such layouts.
        return _render(source.replace("splines=ortho", "splines=polyline"), file_format)
    if done.returncode:
        raise ValueError(
            f"plot_model: Graphviz could not draw the model as {file_format!r}. It said: "
            f"{done.stderr.decode(errors='replace').strip():.600}"
        )
    return done.stdout


@checks.known_keywords
def plot_model(
    model: Any,
    to_file: PathLike = "model.png",
    show_shapes: bool = False,
    show_dtype: bool = False,
    show_layer_names: bool = False,
    rankdir: str = "TB",
    expand_nested: bool = False,
    dpi: int | None = 200,
    show_layer_activations: bool = False,
    show_trainable: bool = False,
    splines: str = "ortho",
    layer_range: None = None,
) -> Any:
    """Draws a model's layers and their connections. In a notebook, it returns the picture too.

    Args:
        model: A built model. Connections show for functional and sequential ones.
        to_file: Its suffix picks the format, such as png, svg or pdf. `.dot` gives the source.
        show_shapes: Whether each box has its layer's input and output shapes.
        show_dtype: Whether each box has the dtype of its layer's output.
        show_layer_names: Whether each box has its layer's name, beside the class.
        rankdir: "TB" runs from top to bottom, and "LR" from left to right.
        expand_nested: Whether to draw the layers of inner models.
        dpi: The resolution of formats that have pixels.
        show_layer_activations: Whether a layer's `activation` is named.
        show_trainable: Whether a layer with weights is marked as trainable or not.
        splines: The arrows' shape, such as "ortho" or "curved".
        layer_range: Not offered.
    """
    checks.unsupported("plot_model", layer_range=layer_range)
    file_format = os.path.splitext(to_file)[1][1:].lower() or "png"
    dpi = None if file_format in ("svg", "pdf") else dpi  # Graphviz would crop an SVG.
    source = model_to_dot(
        model, show_shapes, show_dtype, show_layer_names, rankdir, expand_nested, dpi, False,
        show_layer_activations, show_trainable, splines,
    ).to_string()  # fmt: skip
    content = source.encode() if file_format in ("dot", "gv") else _render(source, file_format)
    write_bytes(to_file, content)
    display = sys.modules.get("IPython.display")
    if display and file_format in ("png", "jpg", "jpeg", "gif", "svg"):
        return (display.SVG if file_format == "svg" else display.Image)(data=content)
    return None


@checks.known_keywords
def model_to_dot(
    model: Any,
    show_shapes: bool = False,
    show_dtype: bool = False,
    show_layer_names: bool = True,
    rankdir: str = "TB",
    expand_nested: bool = False,
    dpi: int | None = 200,
    subgraph: bool = False,
    show_layer_activations: bool = False,
    show_trainable: bool = False,
    splines: str = "ortho",
) -> Any:
    """What `plot_model` draws, as a `pydot.Dot`."""
    checks.unsupported("model_to_dot", subgraph=subgraph)
    owner = "plot_model"
    if not isinstance(model, Layer):
        raise TypeError(f"{owner}: got {model!r:.60}, expected a model.")
    if not model.built:
        raise building.unbuilt_error(model, "be plotted")
    pydot = require("pydot", "plot", "Drawing a model")
    canvas = pydot.Dot(
        rankdir=checks.choice(owner, "rankdir", rankdir, _DIRECTIONS).upper(),
        splines=checks.choice(owner, "splines", splines, _SPLINES),
        fontname="Helvetica",
    )
    if dpi is not None:
        canvas.set("dpi", checks.number(owner, "dpi", dpi, least=1))
    canvas.set_node_defaults(fontname="Helvetica")
    _Drawing(
        pydot, show_shapes, show_dtype, show_layer_names, show_layer_activations, show_trainable,
        expand_nested,
    ).model(canvas, model)  # fmt: skip
    return canvas
