"""A stack of layers."""

import functools
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Unpack

from kerasish.base import dtypes, keras_objects, nest, registry, tracebacks
from kerasish.base.built_in import is_built_in
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.options import SequentialOptions, typed_as
from kerasish.base.properties import soft_property
from kerasish.base.spellings import DECLARED_INPUT
from kerasish.base.types import Config, Nest, Shape
from kerasish.graph import probing
from kerasish.graph.symbol import KerasTensor, is_symbol, shapes_of
from kerasish.layers import building
from kerasish.layers.edits import Listing
from kerasish.layers.embedding import Embedding
from kerasish.layers.input import InputLayer
from kerasish.layers.layer import Layer, family
from kerasish.layers.torch_wrapper import TorchModuleWrapper
from kerasish.models import configs, graph_configs, stack_configs
from kerasish.models.graph import Graph
from kerasish.models.model import Model
from kerasish.tracking import paths, structure
from kerasish.tracking.layer_utils import unique


@family.register
class Sequential(Model, built_in=True):
    """Calls each layer on the output of the one before.

    With an `Input` first it is built as layers are added. Otherwise its first call builds it.

    Args:
        layers: A list of layers, in the order in which they are called. The first may be an
            `Input`.
        inputs, outputs: Not taken.
        autocast: Has no effect, since each layer casts its own input.

    >>> model = kerasish.Sequential([kerasish.Input((4,)), layers.Dense(8, "relu")])
    >>> model.add(layers.Dense(1))
    >>> model.output_shape, model.count_params()
    ((None, 1), 49)
    """

    _kerasish_is_chain = True  # Its first layer gets its input.

    def __init__(
        self,
        layers: Iterable[Any] | None = None,
        trainable: bool = True,
        name: str | None = None,
        **kwargs: Unpack[SequentialOptions],
    ) -> None:
        super().__init__(trainable=trainable, name=name, **kwargs)
        self.autocast = False
        self._kerasish_stack: list[Layer] = []
        self._kerasish_by_name: dict[str, Layer] = {}
        # The symbolic input, then each layer's output. Empty until the input's shape is known.
        self._kerasish_symbols: list[Nest] = []
        self._kerasish_strict = False
        self._kerasish_stale = self._kerasish_cannot_connect = False
        if isinstance(layers, Layer):
            raise TypeError(
                f"{describe(self)}: got one layer, expected a list. Write Sequential([...])."
            )
        for layer in layers or ():
            self.add(layer)
        if not trainable:
            self.trainable = False

    @property
    def _kerasish_graph(self) -> Graph | None:
        # Made when asked for, so that adding a layer does not cost a pass over all the others.
        if vars(self).get("_kerasish_stale"):
            symbols = self._kerasish_symbols
            graph = (
                Graph(
                    self,
                    symbols[0],
                    symbols[-1],
                    self._kerasish_strict,
                    self._kerasish_side_outputs,
                )
                if len(symbols) > 1
                else None
            )
            vars(self).update(_kerasish_graph=graph, _kerasish_stale=False)
        return vars(self).get("_kerasish_graph")

    @_kerasish_graph.setter
    def _kerasish_graph(self, graph: Graph | None) -> None:
        vars(self)["_kerasish_graph"] = graph

    def _kerasish_changed(self) -> None:
        self._kerasish_stale, self._kerasish_state.accepted = True, None
        self.built = len(self._kerasish_symbols) > 1
        structure.changed()

    def _kerasish_graph_layers(self) -> list[Layer]:
        stack = vars(self).get("_kerasish_stack", [])
        if not self._kerasish_side_outputs:
            return stack
        carriers = (x for x in super()._kerasish_graph_layers() if not isinstance(x, InputLayer))
        return unique([*stack, *carriers])

    def _kerasish_makes_weights(self) -> bool:
        return False  # Its layers do.

    @soft_property
    def layers(self) -> list[Layer]:
        """Its layers in order, without the `Input`. Change them with `add` and `pop`."""
        return Listing(self._kerasish_stack)

    @tracebacks.filtered
    def add(self, layer: Any, rebuild: bool = True) -> None:
        """Puts a layer on top.

        Args:
            layer: A layer or a model. The first may be an `Input`.
            rebuild: Has no effect, since only the new layer is ever built.
        """
        stack, symbols = self._kerasish_stack, self._kerasish_symbols
        if is_symbol(layer) and layer.node and isinstance(layer.node.operation, InputLayer):
            layer = layer.node.operation
        keras_objects.check(self, layer)
        if not isinstance(layer, Layer):
            fix = (
                f"Write {layer.__name__}(...)."
                if isinstance(layer, type)
                else "Wrap a function in Lambda, and a torch module in TorchModuleWrapper."
            )
            raise TypeError(f"{describe(self)}: got {layer!r:.80}, expected a layer. {fix}")
        if isinstance(layer, InputLayer):
            if stack or symbols:
                raise ValueError(
                    f"{describe(self)}: got an Input after other layers. Put one, first."
                )
            symbols.append(layer.output)
            self._kerasish_strict = True
            return
        namesake = self._kerasish_by_name.get(layer.name, layer)
        if namesake is not layer and namesake.name == layer.name and namesake in stack:
            raise ValueError(
                f"{describe(self)} already has a layer named {layer.name!r}. "
                "Give each its own name."
            )
        if not stack and not symbols and (declared := _declared_input(layer)) is not None:
            symbols.append(declared)
            self._kerasish_strict = True
        if symbols:
            with context.setting(path=building.place(self)):
                symbols.append(layer(symbols[-1]))
        stack.append(layer)
        self._kerasish_by_name[layer.name] = layer
        self._kerasish_changed()
        taken = vars(self).setdefault("_kerasish_paths", set())
        new = [variable.path for variable in layer.weights]
        if not taken.isdisjoint(new):  # Only then, since it costs a pass over all layers.
            paths.make_unique(self)
        taken.update(new)

    def pop(self, rebuild: bool = True) -> Layer:
        """Takes the top layer off, and returns it."""
        if not self._kerasish_stack:
            raise IndexError(f"{describe(self)} has no layer to pop.")
        del self._kerasish_symbols[len(self._kerasish_stack) :]
        layer = self._kerasish_stack.pop()
        if layer not in self._kerasish_stack:
            self._kerasish_by_name.pop(layer.name, None)
        self._kerasish_changed()
        return layer

    def _kerasish_connect(self, specs: Nest) -> None:
        """Builds the graph for inputs like `specs`.

        Other shapes that its layers take still work.
        """
        stack = self._kerasish_stack
        if not stack:
            raise ValueError(f"{describe(self)} has no layers. Add some first.")

        def make_input(spec: KerasTensor) -> KerasTensor:
            is_cast = spec.dtype in dtypes.FLOATS and stack[0].autocast
            dtype = dtypes.at_least_32(stack[0].dtype) if is_cast else spec.dtype
            symbol = InputLayer(batch_shape=spec.shape, dtype=dtype).output
            symbol.mask_shape = spec.mask_shape
            return symbol

        with context.setting(call=None), building.inside(self):
            symbols = [nest.map_leaves(make_input, specs)]
            for layer in stack:
                symbols.append(layer(symbols[-1]))
        self._kerasish_symbols = symbols
        self._kerasish_changed()

    def build(self, input_shape: Shape = None) -> None:
        """Builds all layers for inputs of this shape, which includes the batch axis."""
        if not self._kerasish_symbols:
            if input_shape is None:
                raise ValueError(f"{describe(self)}: build needs a shape, as in build((None, 16)).")
            self._kerasish_connect(nest.map_leaves(KerasTensor, input_shape, nest.is_shape))

    build.for_direct_use = True  # type: ignore[attr-defined]

    call = Model.call  # Named again, since this class's needs no graph.

    def _kerasish_call_without_graph(self, x: Nest) -> Nest:
        if not self._kerasish_stack:
            return x
        specs, first = nest.map_leaves(probing.with_free_batch, x), self._kerasish_stack[0]
        if isinstance(first, TorchModuleWrapper) and first._kerasish_takes_as_keywords(x):
            self._kerasish_cannot_connect = True  # A graph would fix the keys, labels among them.
        # Real data first: its errors show real shapes, and a layer may refuse zeros.
        for layer in self._kerasish_stack:
            x = layer(x)
        if not self._kerasish_cannot_connect:
            try:
                self._kerasish_connect(specs)
            except Exception:  # It then runs without a graph, as a subclassed model does.
                self._kerasish_cannot_connect = True
        return x

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Nest:
        if not self._kerasish_symbols and self._kerasish_stack and args:
            self._kerasish_connect(nest.map_leaves(probing.spec_of, args[0]))
            building.complete_restores(self)
        return super().compute_output_spec(*args, **kwargs)

    @typed_as(Model.summary)
    @functools.wraps(Model.summary)
    def summary(self, *args: Any, **kwargs: Any) -> None:
        for first in () if self.built else self._kerasish_stack[:1]:
            # As Keras 2 did, after an Embedding or a layer that is built or adapted already.
            shape = (
                (None, None) if isinstance(first, Embedding) else first._kerasish_state.build_shapes
            )
            if shape and nest.is_shape(shape):
                with suppress(ValueError):  # A layer may need a fixed length.
                    self.build((None, *shape[1:]))
        super().summary(*args, **kwargs)

    def _kerasish_config_header(self) -> Config:
        if self._kerasish_side_outputs:
            return graph_configs.FUNCTIONAL if is_built_in(type(self)) else {}
        header: Config = {"module": "keras"} if is_built_in(type(self)) else {}
        if self._kerasish_graph is not None:  # Keras does not build it from its InputLayer.
            header["build_config"] = {"input_shape": shapes_of(self._kerasish_graph.inputs)}
        return header

    def get_config(self) -> Config:
        # A symbolic loss branches off the stack, so only a graph can describe it.
        describe = (
            graph_configs.to_config if self._kerasish_side_outputs else stack_configs.to_config
        )
        return registry.with_sharing(lambda: describe(self))

    @classmethod
    def from_config(cls, config: Config, custom_objects: registry.CustomObjects = None) -> Any:
        if "input_layers" in config:
            return Model.from_config(config, custom_objects)
        with configs.reading(config, "Sequential", custom_objects) as config:
            return stack_configs.from_config(cls, config)

    def _kerasish_data_needs(self) -> tuple[bool, bool, bool]:
        if self._kerasish_graph is not None and self._kerasish_strict:
            return super()._kerasish_data_needs()
        first = self._kerasish_stack[:1]
        takes_list = any(layer._kerasish_takes_list for layer in first)
        return not takes_list, False, any(not x.autocast or x.dtype == "float64" for x in first)


def _declared_input(layer: Layer) -> Nest:
    """An input of the shape that a first layer states, by `input_shape=` or by its graph."""
    if shape := vars(layer).get(DECLARED_INPUT):
        return InputLayer(batch_shape=shape, dtype=dtypes.at_least_32(layer.dtype)).output
    if isinstance(inner := vars(layer).get("forward_layer"), Layer):  # Bidirectional.
        return _declared_input(inner)
    graph = getattr(layer, "_kerasish_graph", None)
    if graph is not None and graph.strict and len(graph.flat_inputs) == 1:
        own = graph.flat_inputs[0]
        return InputLayer(batch_shape=own.shape, dtype=own.dtype).output
    return None
