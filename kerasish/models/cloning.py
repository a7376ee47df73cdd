"""`clone_model`."""

import copy
from collections.abc import Callable
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import nest, registry, torch_objects
from kerasish.base.built_in import is_built_in
from kerasish.base.configurable import current_arguments
from kerasish.base.errors import describe
from kerasish.base.types import Nest
from kerasish.formats import assigned
from kerasish.formats.parts import COLUMNS
from kerasish.graph.symbol import is_symbol
from kerasish.layers.input import InputLayer
from kerasish.layers.layer import Layer
from kerasish.models.graph import is_optional
from kerasish.models.model import Model
from kerasish.models.sequential import Sequential
from kerasish.tracking import structure
from kerasish.tracking.trackable import weights_by_path
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import attributes_of


def _has_graph(layer: Any) -> bool:
    return isinstance(layer, Sequential) or (
        isinstance(layer, Model) and layer._kerasish_runs_graph()
    )


def _with_columns(clone: Any, model: Layer) -> Any:
    """`clone.set_weights(model.get_weights())` must give a model that reads a frame alike."""
    if COLUMNS in vars(model):
        vars(clone)[COLUMNS] = vars(model)[COLUMNS]
    return clone


def _make_like(new: Any, old: Any) -> None:
    """A part that a constructor makes has no config to say that it is built or frozen."""
    if isinstance(old, Variable):
        new.trainable = old.trainable
        return
    new._kerasish_ledger.trainable = old.trainable
    if isinstance(old, Layer) and not new.built and (call := old._kerasish_state.first_call):
        new.compute_output_spec(*call[0], **call[1])


def _copy_added_losses(pairs: list[tuple[Any, Any]]) -> None:
    """Those that the clone's own code has not added. They then read the clone's weights."""
    memo = {id(old): new for old, new in pairs}
    for old, new in {id(old): (old, new) for old, new in pairs if isinstance(old, Layer)}.values():
        added = new._kerasish_state.standing_losses
        added += copy.deepcopy(old._kerasish_state.standing_losses[len(added) :], memo)
    structure.changed()


class _Cloner:
    """Makes each layer anew once, so that what was shared stays shared."""

    def __init__(self, clone_function: Any, call_function: Any, recursive: bool) -> None:
        self.clone_function, self.recursive = clone_function, recursive or clone_function is None
        self.call_function = call_function or (
            lambda layer, *args, **kwargs: layer(*args, **kwargs)
        )
        self.clones: dict[int, Any] = {}
        self.originals: list[Layer] = []

    def layer(self, layer: Any) -> Any:
        if id(layer) not in self.clones:
            if self.recursive and _has_graph(layer) and is_built_in(type(layer)):
                self.clones[id(layer)] = self.network(layer, None)
            else:
                self.clones[id(layer)] = _with_columns(
                    (self.clone_function or self.rebuilt)(layer), layer
                )
                self.originals.append(layer)
                if not is_built_in(type(layer)):  # Its `call` may need these.
                    self._give_attributes(self.clones[id(layer)], layer)
        return self.clones[id(layer)]

    def _give_attributes(self, clone: Layer, layer: Layer) -> None:
        """What was put on it by hand, and the layers that it shares with those cloned so far."""
        by_hand = assigned.attributes_by_hand(layer)
        for name, x in attributes_of(layer) if clone is not layer else ():
            is_shared = isinstance(x, Layer) and id(x) in self.clones
            if is_shared or (name in by_hand and getattr(clone, name, None) is None):
                setattr(clone, name, self.value(x))

    def rebuilt(self, layer: Layer) -> Layer:
        """From its config if it writes its own, else from its constructor's arguments."""
        cls, arguments = type(layer), current_arguments(layer)
        leaves = nest.flatten(arguments)
        holds_layers = any(isinstance(leaf, Layer) for leaf in leaves)
        if cls.get_config not in (Layer.get_config, Model.get_config) and not (
            holds_layers and is_built_in(cls)
        ):
            named = (
                leaf if hasattr(leaf, "__name__") else type(leaf)
                for leaf in leaves
                if callable(leaf)
            )
            with registry.custom_object_scope({item.__name__: item for item in named}):
                return cls.from_config(layer.get_config())
        arguments = nest.map_leaves(self.part, arguments)
        return cls.from_config(arguments | layer._kerasish_common_config())

    def part(self, x: Any) -> Any:
        if torch_objects.is_module(x):
            if id(x) not in self.clones:
                self.clones[id(x)] = kernels.reinitialized(x)
            return self.clones[id(x)]
        if isinstance(x, Variable):
            return self.variable(x)
        return self.layer(x) if isinstance(x, Layer) else x

    def value(self, x: Nest) -> Nest:
        return nest.map_leaves(self.part, x)

    def variable(self, x: Variable) -> Variable:
        """A layer's weight becomes that of the layer's clone. Any other is copied."""
        for layer in self.originals if id(x) not in self.clones else ():
            new = dict(weights_by_path(self.clones[id(layer)]))
            for path in (path for path, old in weights_by_path(layer) if old is x and path in new):
                return new[path]
        if id(x) not in self.clones:
            self.clones[id(x)] = copy.deepcopy(x)
        return self.clones[id(x)]

    def finish(self, clone: Any, model: Model) -> Model:
        """Shares what the model shares, and gives the clone what was put on the model by hand."""
        recorded = assigned.record(model, lambda value: value)
        if self.clone_function is not None:  # It decides what the layers are and hold.
            recorded = assigned.ties_that_fit(recorded, model, clone)
        replay = assigned.Replay(clone, recorded, self.value)
        replay.attempt()
        first_call = model._kerasish_state.first_call
        if first_call and not _has_graph(model) and not clone.built:
            clone.compute_output_spec(*first_call[0], **first_call[1])
        replay.finish()
        if self.clone_function is None:
            for old, new in assigned.counterparts(model, clone):
                _make_like(new, old)
            replay.finish()  # For what has only now been built.
            _copy_added_losses(list(assigned.counterparts(model, clone)))
        return _with_columns(clone, model)

    def argument(self, x: Any, symbols: dict[int, Any]) -> Any:
        if is_symbol(x):
            return symbols[id(x)]
        return self.variable(x) if isinstance(x, Variable) and self.clone_function is None else x

    def network(self, model: Any, input_tensors: Nest) -> Model:
        graph = model._kerasish_graph
        old_inputs = graph.flat_inputs if graph else []
        if input_tensors is None:
            inputs = [
                InputLayer(
                    batch_shape=x.shape, dtype=x.dtype, name=x.name, optional=is_optional(x)
                ).output
                for x in old_inputs
            ]
        else:
            inputs = graph.match(model, input_tensors) if graph else nest.flatten(input_tensors)
        if isinstance(model, Sequential) and not model._kerasish_side_outputs:
            declared = input_tensors is not None or (graph and graph.strict)
            clone: Model = Sequential(
                [*inputs[: bool(declared)], *map(self.layer, model.layers)], name=model.name
            )
            if graph and not declared:
                clone.compute_output_spec(nest.pack(graph.inputs, inputs))
        else:
            symbols = dict(zip(map(id, old_inputs), inputs, strict=True))
            for node in (node for node in graph.nodes if node.inputs):
                args, kwargs = nest.map_leaves(
                    lambda x: self.argument(x, symbols), (node.args, node.kwargs)
                )
                if isinstance(node.operation, Layer):
                    outputs = self.call_function(self.layer(node.operation), *args, **kwargs)
                else:
                    outputs = node.operation(*args, **kwargs)
                for old, new in zip(nest.flatten(node.outputs), nest.flatten(outputs), strict=True):
                    symbols.setdefault(id(old), new)
            outputs = nest.map_leaves(lambda x: symbols[id(x)], graph.outputs)
            clone = Model(nest.pack(graph.inputs, inputs), outputs, name=model.name)
            for side in model._kerasish_side_outputs:
                clone._kerasish_add_side_output(symbols[id(side)])
        clone._kerasish_ledger.trainable = model.trainable
        return _with_columns(clone, model)


def clone_model(
    model: Model,
    input_tensors: Nest = None,
    clone_function: Callable[[Layer], Layer] | None = None,
    call_function: Callable[..., Nest] | None = None,
    recursive: bool = False,
) -> Model:
    """An uncompiled model of the same architecture, with new layers and so with new weights.

    Args:
        model: The model to copy. Of a subclass with its own `call`, only a plain copy can be made,
            without the next three arguments.
        input_tensors: `Input`s to build on, in place of new ones.
        clone_function: Gives the layer that takes each layer's place. It may be the same one.
        call_function: Is given each new layer and its arguments, and calls it.
        recursive: Whether `clone_function` gets the layers of nested models, not those models.

    >>> model = kerasish.Sequential([kerasish.Input((4,)), layers.Dense(2)])
    >>> twin = kerasish.models.clone_model(model)
    >>> twin.set_weights(model.get_weights())
    >>> twin.count_params(), twin.layers[0] is model.layers[0]
    (10, False)
    """
    if not isinstance(model, Model):
        raise TypeError(f"clone_model: got {model!r:.80}, expected a Model.")
    cloner = _Cloner(clone_function, call_function, recursive)
    customised = input_tensors is not None or clone_function or call_function
    if isinstance(model, Sequential) and call_function:
        raise ValueError(f"{describe(model)}: call_function needs a functional model.")
    if _has_graph(model) and (customised or is_built_in(type(model))):
        return cloner.finish(cloner.network(model, input_tensors), model)
    if customised:
        raise ValueError(
            f"{describe(model)} has no graph, so it can only be made again from its constructor's "
            "arguments. Leave out input_tensors, clone_function and call_function."
        )
    return cloner.finish(cloner.rebuilt(model), model)
