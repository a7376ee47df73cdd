"""A function of tensors as an ONNX model, by way of torch's exporter.

torch's own loops cannot close over tensors, and its LSTM loses a free length. So a recurrence is
written as ONNX's operator, and a loop's body is traced once, in line, between two marks. Afterwards
the nodes between the marks become a subgraph, which in ONNX may read whatever is outside it.
"""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import onnxscript.optimizer
import torch
from onnxscript import ir
from onnxscript import opset18 as op
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kerasish.backend.fused import Recurrence
from kerasish.backend.torch import private
from kerasish.backend.torch.devices import device_scope
from kerasish.backend.torch.storage import TORCH_DTYPES
from kerasish.backend.tracer import Tensors, Tracer

Specs = Sequence[Any]  # Each has a `shape` and a `name`.
aten = torch.ops.aten
OPSET = 20
_MARKS = "kerasish"
# ONNX's operator for each kind, and where each of its gates is among Keras's.
_RECURRENCES = {
    "tanh": ("RNN", [0], {"activations": ["Tanh"]}),
    "relu": ("RNN", [0], {"activations": ["Relu"]}),
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [0, 1, 2], {"linear_before_reset": 1}),
}


def _node(kind: str, inputs: Sequence[Any], like: Sequence[Any], **attributes: Any) -> list[Tensor]:
    """Each of `like` is the shape and the dtype of an output."""
    shapes, dtypes = [list(shape) for shape, _ in like], [dtype for _, dtype in like]
    version = 1 if kind.startswith(_MARKS) else None
    return list(
        torch.onnx.ops.symbolic_multi_out(
            kind, inputs, attributes, dtypes=dtypes, shapes=shapes, version=version
        )
    )


def _like(tensors: Tensors) -> list[tuple]:
    return [(x.shape, x.dtype) for x in tensors]


def _mark(kind: str, inputs: Sequence[Any], like: Sequence[Any] = ()) -> list[Tensor]:
    """Its first output is a loop's counter, and the first input of the mark that follows."""
    return _node(f"{_MARKS}::{kind}", inputs, [((), torch.int64), *like])


class OnnxTracer(Tracer):
    """For use inside `to_onnx`."""

    def __init__(self) -> None:
        self._checks: list[tuple[Tensor, str]] = []

    def require(self, holds: Tensor, message: str) -> None:
        self._checks.append((holds, message))

    def checked(self, function: Callable[..., Tensors], *arguments: Any) -> list[Tensor]:
        """Its results, of which the first cannot be computed if something it required is false.

        ONNX has no assertions, but an index out of range is an error that shows the node's name.
        """
        outer, self._checks = self._checks, []
        results = list(function(*arguments))
        checks, self._checks = self._checks, outer
        for holds, message in checks if results else ():
            inputs = results[0][None], holds.all().logical_not().long()
            results[:1] = _node(f"{_MARKS}::Gather", inputs, _like(results[:1]), message=message)
        return results

    def draw(self, kernel: str, arguments: tuple, seed: Any) -> Tensor:
        """The runtime's own draws, which no seed of ours reaches."""
        shape, *rates, dtype = arguments
        values = (torch.randn if kernel == "random_normal" else torch.rand)(shape)
        for rate in rates:  # It is a dropout mask.
            values = (values >= rate) / (1 - rate)
        return values.to(TORCH_DTYPES[dtype])

    def operator(self, name: str, forward: Any, gradient: Any, inputs: Tensors) -> Tensors:
        return forward(inputs)

    def while_loop(self, goes_on: Any, body: Any, carried: Tensors, **options: bool) -> Tensors:
        most = torch.full((), 2**63 - 1)
        step, *inner = _mark("Do", [most, goes_on(carried).reshape(()), *carried], _like(carried))
        after = self.checked(body, inner)
        return _mark("Loop", [step, goes_on(after).reshape(()), *after], _like(carried))[1:]

    def scan(self, step: Any, carried: Tensors, xs: Tensors, **options: bool) -> tuple:
        rows, true = xs[0].shape[0], torch.ones((), dtype=torch.bool)
        count = torch.scalar_tensor(rows, dtype=torch.int64)
        row, *inner = _mark("Do", [count, true, *carried], _like(carried))
        slices = [_node("Gather", [x, row], [(x.shape[1:], x.dtype)])[0] for x in xs]
        results = self.checked(lambda: [y for part in step(inner, slices) for y in part])
        stacked = [((rows, *y.shape), y.dtype) for y in results[len(carried) :]]
        _, *results = _mark("Loop", [row, true, *results], _like(carried) + stacked)
        return results[: len(carried)], results[len(carried) :]

    def cond(self, pred: Tensor, if_true: Any, if_false: Any) -> Tensors:
        (link,) = _mark("Then", [pred.reshape(())])
        (link,) = _mark("Else", [link, *self.checked(if_true)])
        results = self.checked(if_false)
        return _mark("If", [link, *results], _like(results))[1:]

    def fused_recurrence(
        self,
        kind: Recurrence,
        x: Tensor,
        states: Tensors,
        kernel: Tensor,
        recurrent_kernel: Tensor,
        bias: Tensor | None,
        lengths: Tensor | None,
    ) -> tuple[Tensor, list[Tensor]]:
        operator, order, attributes = _RECURRENCES[kind]

        def in_onnx_order(weight: Tensor) -> Tensor:
            gates = (weight.t() if weight.ndim > 1 else weight).chunk(len(order))
            return torch.cat([gates[i] for i in order])[None]

        if bias is not None:
            pair = bias.unbind() if bias.ndim == 2 else (bias, torch.zeros_like(bias))
            bias = torch.cat([in_onnx_order(half) for half in pair], 1)
        first = [state[None] for state in states]
        weights = in_onnx_order(kernel), in_onnx_order(recurrent_kernel), bias
        inputs = [x.transpose(0, 1), *weights, None if lengths is None else lengths.int(), *first]
        like = [((x.shape[1], *first[0].shape), x.dtype), *_like(first)]
        size = int(recurrent_kernel.shape[0])
        outputs, *last = _node(operator, inputs, like, hidden_size=size, **attributes)  # type: ignore[arg-type]
        return outputs.squeeze(1).transpose(0, 1), [state.squeeze(0) for state in last]


def _subgraph(start: Any, end: Any, inputs: list[Any]) -> Any:
    """Takes out the nodes between two marks that nothing else needs. Its results are `end`'s."""
    graph, inside = end.graph, {end}
    nodes = list(graph)
    body: list[Any] = []
    for node in reversed(nodes[nodes.index(start) + 1 : nodes.index(end)]):
        users = {use.node for value in node.outputs for use in value.uses()}
        if users <= inside and not any(value.is_graph_output() for value in node.outputs):
            body.insert(0, node)
            parts = [a.value for a in node.attributes.values() if isinstance(a.value, ir.Graph)]
            inside.update([node], *(part.all_nodes() for part in parts))
    graph.remove(body)
    # A subgraph may not return its own input, an outer value, or one value twice.
    copies = [ir.node("Identity", [value]) for value in end.inputs[1:]]
    for copy, value in zip(copies, end.inputs[1:], strict=True):
        copy.outputs[0].type, copy.outputs[0].shape = value.type, value.shape
    return ir.Graph(inputs, [copy.outputs[0] for copy in copies], nodes=body + copies, name="body")


def _fold_marks(graph: Any) -> None:
    """Inner loops end first, so they are folded first."""
    for node in graph:
        if (node.domain, node.op_type) == (_MARKS, "Gather"):
            node.domain, node.version, node.name = "", OPSET, node.attributes.pop("message").value
    for end in [n for n in graph if n.domain == _MARKS and n.op_type in ("Loop", "If")]:
        marks = [end.inputs[0].producer(), end]
        if end.op_type == "If":
            start, middle, _ = marks = [marks[0].inputs[0].producer(), *marks]
            parts = {"else_branch": _subgraph(middle, end, [])}
            parts["then_branch"] = _subgraph(start, middle, [])
        else:
            start = marks[0]
            fresh = [ir.Value(type=value.type, shape=value.shape) for value in start.outputs]
            goes_on = ir.val(None, ir.DataType.BOOL, [])
            parts = {"body": _subgraph(start, end, [fresh[0], goes_on, *fresh[1:]])}
            ir.convenience.replace_all_uses_with(start.outputs, fresh)
        node = ir.node(end.op_type, start.inputs, parts, num_outputs=len(end.outputs) - 1)
        ir.convenience.replace_nodes_and_values(
            graph, end, marks, [node], end.outputs[1:], node.outputs
        )
    graph.opset_imports.pop(_MARKS, None)


def _sort(self: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    axis = dim % len(self.shape)
    count = op.Shape(self, start=axis, end=axis + 1)
    return op.TopK(self, count, axis=axis, largest=descending)  # It keeps the order of equals.


_TRANSLATIONS: dict[Any, Any] = {aten.sort.stable: _sort}


def _attention(attend: Any, **arguments: Any) -> Tensor:
    """A query that may see no key gives zeros in torch, and a mean of the values in ONNX."""
    y, mask = attend(**arguments), arguments.get("attn_mask")
    is_masked = mask is not None and mask.dtype is torch.bool
    return torch.where(mask.any(-1, keepdim=True), y, 0) if is_masked else y  # type: ignore[union-attr]


def _torch_recurrence(kind: Recurrence, _: Any, **given: Any) -> tuple[Tensor, ...]:
    """The operator of `nn.LSTM` and its kin, whose length the exporter would fix."""

    def in_keras_form(weight: Tensor) -> Tensor:
        if kind == "gru":
            reset, update, new = weight.chunk(3)
            weight = torch.cat([update, reset, new])
        return weight.t()

    x = given["input"] if given["batch_first"] else given["input"].transpose(0, 1)
    first = given["hx"] if kind == "lstm" else [given["hx"]]
    ways, each, last = 1 + given["bidirectional"], 2 + 2 * given["has_biases"], []
    if len(given["params"]) != given["num_layers"] * ways * each:
        raise NotImplementedError("ONNX's LSTM has no `proj_size`.")
    for layer in range(given["num_layers"]):
        ys = []
        for way in range(ways):
            i = layer * ways + way
            kernel, recurrent, *biases = map(in_keras_form, given["params"][i * each :][:each])
            y, states = OnnxTracer().fused_recurrence(
                kind, x.flip(1) if way else x, [state[i] for state in first], kernel, recurrent,
                torch.stack(biases) if biases else None, None,
            )  # fmt: skip
            ys.append(y.flip(1) if way else y)
            last.append(states)
        x = torch.cat(ys, -1)
    return x if given["batch_first"] else x.transpose(0, 1), *map(
        torch.stack, zip(*last, strict=True)
    )


_REWRITES: dict[Any, Any] = {
    aten.scaled_dot_product_attention.default: _attention,
    aten.lstm.input: partial(_torch_recurrence, "lstm"),
    aten.gru.input: partial(_torch_recurrence, "gru"),
    aten.rnn_tanh.input: partial(_torch_recurrence, "tanh"),
    aten.rnn_relu.input: partial(_torch_recurrence, "relu"),
}


class _Rewriting(TorchFunctionMode):
    """For operators that the exporter lacks or gets wrong. A graph passes arguments by name."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _REWRITES and not args:
            return _REWRITES[func](func, **kwargs)
        return func(*args, **(kwargs or {}))


class _Module(torch.nn.Module):
    def __init__(
        self, function: Callable[[list, list], Tensors], weights: Iterable[Tensor]
    ) -> None:
        super().__init__()
        self.function = function
        for i, weight in enumerate(weights):
            self.register_buffer(f"weight{i}", weight.detach().cpu())

    def forward(self, inputs: Tensors) -> Tensors:
        # Copies, since the exporter renames a value that an operator hands on as it is.
        weights = [weight.clone() for weight in self.buffers()]
        with _Rewriting():
            return tuple(y.clone() for y in self.function([x.clone() for x in inputs], weights))


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter reports on its own insides, and on packages that it could have used."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


def _name_ends(exported: Any, inputs: Specs, outputs: Specs) -> None:
    graph, axes = exported.model.graph, dict[str, str]()
    for value, spec in zip([*graph.inputs, *graph.outputs], [*inputs, *outputs], strict=True):
        value.name = spec.name
    for value, spec in zip(graph.inputs, inputs, strict=True):
        for i, size in enumerate(value.shape):
            if isinstance(size, ir.SymbolicDim) and str(size).isidentifier():
                axes.setdefault(str(size), f"{spec.name}_{i}" if i else "batch")
    ir.passes.common.NameFixPass()(exported.model)
    exported.rename_axes(axes)


def to_onnx(
    function: Callable[[list, list], Tensors],
    examples: Tensors,
    weights: Mapping[str, Tensor],
    inputs: Specs,
    outputs: Specs,
) -> Any:
    """A `ModelProto` of `function(examples, weights)`. The specs give names and free sizes."""
    private.need_tracing()
    free = [[torch.export.Dim.AUTO if n is None else None for n in spec.shape] for spec in inputs]
    module = _Module(function, weights.values()).eval()
    at_any_size = private.shape_settings.patch(backed_size_oblivious=True)
    with _quietly(), torch.no_grad(), device_scope("cpu"), at_any_size:
        # Traced here, since `torch.onnx.export` would fall back on tracers that guess.
        program = torch.export.export(
            module, ([x.cpu() for x in examples],), dynamic_shapes=(free,), strict=False
        )
        exported: Any = torch.onnx.export(
            program, dynamo=True, opset_version=OPSET, optimize=False, verbose=False,
            custom_translation_table=_TRANSLATIONS,
        )  # fmt: skip
        model = exported.model
        ir.passes.common.InlinePass()(model)
        _fold_marks(model.graph)
        for i, name in enumerate(weights):
            if (value := model.graph.initializers.get(f"weight{i}")) is not None:
                for use in value.uses():  # Its copy, whose name would replace its own.
                    use.node.outputs[0].replace_all_uses_with(value)
                value.name = name
        ir.passes.common.NameFixPass()(model)
        onnxscript.optimizer.optimize(model)
        _name_ends(exported, inputs, outputs)
        ir.passes.common.ClearMetadataAndDocStringPass()(model)  # They hold paths and source code.
        return ir.to_proto(model)
