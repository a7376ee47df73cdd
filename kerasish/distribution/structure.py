"""Which steps keep rows apart by their configuration alone, so that they need no watching."""

from kerasish import activations, layers, ops, regularizers
from kerasish.base import nest
from kerasish.base.built_in import built_in_names, has_built_in, is_built_in, overrides
from kerasish.base.context import context
from kerasish.base.types import Axes
from kerasish.graph.op import OpCall
from kerasish.graph.symbol import Node, is_symbol, symbols_in
from kerasish.layers.layer import Layer, layers_in
from kerasish.losses.alignment import spares_first_axis
from kerasish.training.step import Step

_ELEMENTWISE = (ops.add, ops.subtract, ops.multiply, ops.divide, ops.negative, ops.cast)
_ATTENTIONS = (
    layers.Attention, layers.AdditiveAttention, layers.MultiHeadAttention,
    layers.GroupQueryAttention,
)  # fmt: skip
_AXES = ("axis", "axes", "attention_axes")
_ACTIVATIONS = ("activation", "recurrent_activation")


def _is_known(layer: Layer) -> bool:
    """Whether only the library's code runs in it, and none of its options names the batch."""
    if not (is_built_in(type(layer)) and layer.built) or "call" in vars(layer):
        return False
    if isinstance(layer, layers.Lambda | layers.TorchModuleWrapper) or layer._kerasish_runs_trace:
        return False
    functions = [getattr(layer, name, None) for name in _ACTIVATIONS]
    if not all(f is None or f in vars(activations).values() for f in functions):
        return False
    penalty = layer.activity_regularizer
    if penalty and not (isinstance(penalty, regularizers.L1L2) and is_built_in(type(penalty))):
        return False
    if isinstance(layer, layers.EinsumDense):
        inputs, kernel, outputs = layer.equation.replace("->", ",").replace(" ", "").split(",")
        return inputs[0] == outputs[0] and inputs[0] not in kernel
    return (getattr(layer, "noise_shape", None) or [None])[0] in (None, 1)


def _axes_of(layer: object) -> list[Axes]:
    return [axes for name in _AXES if (axes := getattr(layer, name, None)) is not None]


def _takes_images(layer: object) -> bool:
    return "ImageLayer" in built_in_names(type(layer))  # By name, since that family loads late.


def _keeps_rows_apart(node: Node) -> bool:
    operation, outputs = node.operation, symbols_in(node.outputs)
    if any(symbol.shape[:1] != (None,) for symbol in (*node.inputs, *outputs)):
        return False
    if any(
        hasattr(x, "shape") and not is_symbol(x) for x in nest.flatten((node.args, node.kwargs))
    ):
        return False
    ranks = {len(symbol.shape) for symbol in node.inputs}
    if isinstance(operation, OpCall):
        is_plain = not any(isinstance(x, list | tuple) for x in (*node.args, *node.kwargs.values()))
        return operation.function in _ELEMENTWISE and len(ranks) == 1 and is_plain
    if isinstance(operation, layers.TextVectorization):  # It may pad to the longest of its rows.
        return None not in outputs[0].shape[1:]
    axes = _axes_of(operation)
    if isinstance(operation, layers.Dense | layers.Activation | layers.EinsumDense):
        axes.append(-1)
    elif isinstance(operation, _ATTENTIONS):
        axes.append(-2)
    elif _takes_images(operation):  # It also takes a single image.
        axes.append(-3)
    return all(spares_first_axis(axis, x) for axis in axes for x in node.inputs)


def _has_built_in_parts(step: Step) -> bool:
    """Losses and metrics see to themselves: those of users get the whole batch."""
    model = step.model
    hooks = "compute_loss", "compute_metrics", "losses"
    if not step.is_built_in or any(overrides(model, name) for name in hooks):
        return False
    optimizer, methods = model.optimizer, ("apply", "apply_gradients", "scale_loss")
    return not step.trains or all(
        has_built_in(type(optimizer), name) and name not in vars(optimizer) for name in methods
    )


def is_pretrained_task(step: Step) -> bool:
    """One of `hub` is taken to keep rows apart. It reads its masks, which no watch can follow."""
    model = step.model
    is_task = is_built_in(type(model)) and "Task" in built_in_names(type(model))
    return is_task and "call" not in vars(model) and _has_built_in_parts(step)


def needs_no_watching(step: Step) -> bool:
    model = step.model
    if not _has_built_in_parts(step):
        return False
    # A step in micro-batches checks its model by itself, and refuses one that mixes rows.
    return id(model) in context.micro_batch_sizes or keeps_rows_apart(model)


def keeps_rows_apart(model: Layer) -> bool:
    """Whether its configuration shows that, batch statistics aside."""
    parts = layers_in(model)
    graphs = [part._kerasish_graph for part in parts if hasattr(part, "_kerasish_graph")]
    if not all(map(_is_known, parts)) or any(graph is None for graph in graphs):
        return False
    nodes = [node for graph in graphs for node in graph.nodes]
    # Only a node tells the ranks of a layer's inputs, and so which axis a negative number names.
    in_graphs = {id(node.operation) for node in nodes}
    return all(map(_keeps_rows_apart, nodes)) and not any(
        isinstance(part, layers.TextVectorization) or _takes_images(part) or _axes_of(part)
        for part in parts
        if id(part) not in in_graphs
    )
