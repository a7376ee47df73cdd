"""A layer that is made of layers."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self, Unpack, cast

from kerasish.base import checks, naming, nest, registry
from kerasish.base.built_in import has_built_in, is_built_in
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.options import NamedLayerOptions
from kerasish.base.properties import soft_property
from kerasish.base.registry import CustomObjects
from kerasish.base.types import Config, Nest, PathLike
from kerasish.data import frames
from kerasish.data.arrays import is_plain_list
from kerasish.graph import tags
from kerasish.graph.boundary import at_boundary
from kerasish.layers import building
from kerasish.layers.edits import Listing
from kerasish.layers.layer import Layer
from kerasish.models import as_torch, configs, graph_configs
from kerasish.models.graph import Graph
from kerasish.models.quantizing import QuantizedModels
from kerasish.models.summary import as_html, print_summary
from kerasish.tensors.convert import as_tensor
from kerasish.tracking import paths, structure
from kerasish.tracking.containers import layers_of
from kerasish.tracking.walk import Holding
from kerasish.training import columns
from kerasish.training.protocol import Trainable


class Network(QuantizedModels, built_in=True):
    """Layers in a graph, given as `inputs` and `outputs`; or those that a subclass's `call` uses.

    It can be called and summarized, and its weights saved. `Model` adds training.

    Args:
        inputs: An `Input`, or a list or dict of them. Any symbolic tensor may stand in for one.
        outputs: What layers and ops have computed from the inputs: one symbolic tensor, or a list
            or dict of them.
        dtype: The policy of its own weights, and of the layers that its constructor or `build`
            makes. Layers that it is given keep theirs.

    >>> x = kerasish.Input((4,))
    >>> block = kerasish.models.Network(x, x + layers.Dense(4)(x))
    >>> tuple(block(np.ones((2, 4))).shape)
    (2, 4)
    """

    _kerasish_graph: Graph | None = None
    _kerasish_warns_of_lost_mask = False  # The layer inside that loses it does.
    _kerasish_takes_list = True
    _kerasish_side_outputs: tuple[Any, ...] = ()

    def __init__(
        self,
        inputs: Nest = None,
        outputs: Nest = None,
        name: str | None = None,
        **kwargs: Unpack[NamedLayerOptions],
    ) -> None:
        is_graph = inputs is not None or outputs is not None
        if is_graph and name is None and is_built_in(type(self)):
            name = naming.generate_name("functional")
        super().__init__(name=name, **kwargs)
        if is_graph:
            self._kerasish_set_graph(Graph(self, inputs, outputs))
            if not self.trainable:
                self.trainable = False  # Hands it down.

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("layers", "inputs", "outputs") and is_built_in(type(self)):
            raise AttributeError(
                f"{describe(self)}: setting {name} would not change what it computes. Make a new "
                "model, as in Model(model.input, model.layers[-2].output)."
            )
        super().__setattr__(name, value)

    def _kerasish_set_graph(self, graph: Graph | None) -> None:
        self._kerasish_graph = graph
        self.built, self.autocast = graph is not None, False
        self._kerasish_state.accepted = None
        structure.changed()
        building.place(self)
        paths.make_unique(self)

    def _kerasish_add_side_output(self, symbol: Any) -> None:
        """Makes every call compute `symbol` too, for the sake of what its layers record."""
        graph = self._kerasish_require_graph("symbolic tensors")
        sides = (*self._kerasish_side_outputs, symbol)
        self._kerasish_set_graph(Graph(self, graph.inputs, graph.outputs, graph.strict, sides))
        self._kerasish_side_outputs = sides

    def _kerasish_graph_layers(self) -> list[Layer]:
        return self._kerasish_graph.layers if self._kerasish_graph else []

    def _kerasish_holdings(self) -> list[Holding]:
        holdings = [Holding(f"layers.{i}", x) for i, x in enumerate(self._kerasish_graph_layers())]
        if self._kerasish_graph:
            holdings += [
                Holding(f"variables.{i}", v) for i, v in enumerate(self._kerasish_graph.variables)
            ]
        in_graph = {id(item) for _, item in holdings}
        return holdings + [h for h in super()._kerasish_holdings() if id(h.item) not in in_graph]

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__(attributes)
        for node in self._kerasish_graph.nodes if self._kerasish_graph else ():
            state = vars(node.operation).get("_kerasish_state")
            if state is not None and node not in state.nodes:
                state.nodes.append(node)

    def __getstate__(self) -> dict[str, Any]:
        # The graph first: see `Graph.nodes`.
        return {"_kerasish_graph": self._kerasish_graph} | super().__getstate__()

    # --- Calls.

    def _kerasish_call_graph(
        self, inputs: Nest, training: bool | None = None, mask: Nest = None
    ) -> Nest:
        """It may also be reached directly, or by a subclass with another mode or mask."""
        running = context.call
        if running is None:
            inputs = self._kerasish_inputs_as_arrays(inputs)
        if running is None or running.in_user_code:
            return at_boundary(self._kerasish_call_graph, inputs, training, mask)
        if mask is not None:
            pairs = zip(nest.flatten(inputs), nest.flatten(mask), strict=True)
            inputs = nest.pack(
                inputs, (x if m is None else tags.with_mask(as_tensor(x), m) for x, m in pairs)
            )
        outer, graph = running.training, self._kerasish_graph
        running.training = outer if training is None else training
        try:
            if graph is None:
                return self._kerasish_call_without_graph(inputs)
            return graph.packed(graph.plan.run(graph.conformed(self, inputs)))
        finally:
            running.training = outer

    call: Callable[..., Any] = _kerasish_call_graph  # A subclass's may take any arguments.
    _kerasish_call_needs_graph = True

    def _kerasish_call_without_graph(self, inputs: Nest) -> Nest:
        return super().call(inputs)

    def _kerasish_runs_graph(self) -> bool:
        return self._kerasish_graph is not None and has_built_in(type(self), "call")

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Nest:
        """Symbolic outputs for symbolic inputs. It builds the layers, but adds to no graph."""
        if self._kerasish_graph and self._kerasish_runs_graph() and args and "mask" not in kwargs:
            return self._kerasish_graph.output_spec(self, args[0])
        return super().compute_output_spec(*args, **kwargs)

    def _kerasish_split_inputs(self, inputs: Nest) -> Nest:
        """Lists of numbers are one array, unless the graph has an input for each of them."""
        graph = self._kerasish_graph
        count = len(graph.flat_inputs) if graph else 1
        if count > 1 and is_plain_list(inputs) and len(inputs) == count:
            return [Layer._kerasish_inputs_as_arrays(self, one) for one in inputs]
        return inputs

    def _kerasish_inputs_as_arrays(self, inputs: Nest) -> Nest:
        if frames.holds_frame(inputs, frames.is_table):
            inputs = columns.as_arrays(cast(Trainable, self), inputs)
        return super()._kerasish_inputs_as_arrays(self._kerasish_split_inputs(inputs))

    # --- The graph.

    def _kerasish_require_graph(self, wanted: str) -> Graph:
        if self._kerasish_graph is None:
            raise AttributeError(
                f"{describe(self)} has no {wanted}, since it has no graph. Build it from an Input."
            )
        return self._kerasish_graph

    @soft_property
    def inputs(self) -> list[Any]:
        """The symbolic inputs of its graph, as a flat list."""
        return Listing(self._kerasish_require_graph("inputs").flat_inputs)

    @soft_property
    def outputs(self) -> list[Any]:
        """The symbolic outputs of its graph, as a flat list."""
        return Listing(self._kerasish_require_graph("outputs").flat_outputs)

    @soft_property
    def operations(self) -> list[Any]:
        """The layers of its graph, and the ops between them."""
        return Listing(self._kerasish_require_graph("operations").operations)

    @soft_property
    def output_names(self) -> list[str]:
        """A name for each of `outputs`, by which losses, metrics and targets can be given."""
        return self._kerasish_require_graph("output_names").output_names

    @property
    def input(self) -> Nest:
        """Its symbolic input, or the list or dict of them that it was given."""
        graph = self._kerasish_graph
        if graph is None:
            return super().input
        is_lone = len(graph.flat_inputs) == 1 and not isinstance(graph.inputs, dict)
        return graph.flat_inputs[0] if is_lone else nest.pack(graph.inputs, graph.flat_inputs)

    @property
    def output(self) -> Nest:
        """Its symbolic output, or the list or dict of them that it was given."""
        graph = self._kerasish_graph
        return super().output if graph is None else nest.pack(graph.outputs, graph.flat_outputs)

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        """One of `layers`, by its name or by its position."""
        layers = layers_of(self)
        if (name is None) == (index is None):
            raise ValueError(f"{describe(self)}: get_layer takes either a name or an index.")
        if index is not None:
            if not -len(layers) <= index < len(layers):
                raise checks.refuse(self, "index", index, f"less than its {len(layers)} layers")
            return layers[index]
        by_name = {layer.name: layer for layer in reversed(layers)}
        if name not in by_name:
            raise ValueError(
                f"{describe(self)} has no layer {name!r}. {naming.suggest(name, by_name)}"
            )
        return by_name[name]

    def add_variable(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refused for a model. Assign a `Variable` to an attribute instead."""
        if self._kerasish_runs_graph() or is_built_in(type(self)):
            raise NotImplementedError(
                f"{describe(self)}: add_variable is not supported on a graph of layers. "
                "Put the variable in a layer."
            )
        raise NotImplementedError(
            f"{describe(self)}: add_variable is not supported on a Network. Assign variables to "
            "attributes instead, as in self.scale = kerasish.Variable(1.0)."
        )

    def as_torch_module(self) -> Any:
        """A `torch.nn.Module` that shares its weights. Its `state_dict` keys are their paths."""
        return as_torch.as_torch_module(self)

    # --- Configs.

    def _kerasish_config_header(self) -> Config:
        return graph_configs.FUNCTIONAL if is_built_in(type(self)) else {}

    def get_config(self) -> Config:
        """Its graph, if it was given as `inputs` and `outputs`; else the constructor's
        arguments.
        """
        if not graph_configs.was_given_a_graph(self):
            return registry.with_sharing(super().get_config)
        return registry.with_sharing(lambda: graph_configs.to_config(self))

    @classmethod
    def from_config(cls, config: Config, custom_objects: CustomObjects = None) -> Self:
        """The inverse of `get_config`. `custom_objects` supplies what is not built in."""
        is_graph = "input_layers" in config and "output_layers" in config
        with configs.reading(config, "Functional" if is_graph else None, custom_objects) as config:
            return (
                graph_configs.from_config(cls, config) if is_graph else super().from_config(config)
            )

    def to_json(self, **kwargs: Any) -> str:
        """The architecture, for `model_from_json`. `kwargs` go to `json.dumps`."""
        return configs.to_json(self, **kwargs)

    # --- Reports and files.

    @checks.known_keywords
    def summary(
        self,
        line_length: int | None = None,
        positions: Sequence[float] | None = None,
        print_fn: Callable[[str], Any] | None = None,
        expand_nested: bool = False,
        show_trainable: bool = False,
        layer_range: Sequence[str] | None = None,
    ) -> None:
        """Prints a table of the layers and extra variables, and the totals.

        A notebook shows it as HTML, unless one of the first three arguments is given.

        Args:
            line_length: The table's width. By default what its contents need.
            positions: Where each column ends, in characters or as fractions of the width.
            print_fn: Gets each line, in place of `print`.
            expand_nested: Also list what is inside each layer.
            show_trainable: Add a column that says whether each row trains.
            layer_range: Patterns for the names of the first and the last layer to show.
        """
        print_summary(
            self, line_length, positions, print_fn, expand_nested, show_trainable, layer_range
        )

    def _repr_html_(self) -> str:
        return as_html(self)

    @checks.known_keywords
    def save_weights(
        self,
        filepath: PathLike,
        overwrite: bool = True,
        max_shard_size: float | None = None,
        *,
        save_format: str | None = None,
    ) -> None:
        """Writes the weights alone, for `load_weights`.

        An earlier file is replaced whole or not at all.

        Args:
            filepath: A name that ends in ".weights.h5" gets Keras 3's layout, with the optimizer's
                state. Any other ".h5" or ".hdf5" gets Keras 2's, and ".safetensors" that format.
                Any other name is a prefix, as in tf.keras, and gets ".weights.h5" added.
            overwrite: With False, an existing file is a `FileExistsError`.
            max_shard_size: In GB. It writes shards, and a ".weights.json" that lists them.
            save_format: "h5" writes to `filepath` itself where that would be a prefix. "tf" is
                accepted for tf.keras's scripts.
        """
        from kerasish.formats.weights import save_weights  # It imports h5py.

        given: Config = {"max_shard_size": max_shard_size, "save_format": save_format}
        save_weights(self, filepath, overwrite, **{k: x for k, x in given.items() if x is not None})

    @checks.known_keywords
    def load_weights(
        self,
        filepath: PathLike,
        skip_mismatch: bool = False,
        by_name: bool = False,
        *,
        written_by: str | None = None,
    ) -> Any:
        """Loads all the weights in a file of ours, Keras's or TensorFlow's, or changes none.

        A model that is not built yet gets them as it builds.

        Args:
            filepath: A file that `save_weights` or `save` wrote, or the prefix of a checkpoint.
            skip_mismatch: Load what fits, and warn of the rest.
            by_name: Match layers by name, and warn of those without a match. For Keras 2's layout.
            written_by: "theano" or "tensorflow", for an old file that does not say.
        """
        from kerasish.formats.archive import load_weights

        return load_weights(self, filepath, skip_mismatch, by_name, written_by)
