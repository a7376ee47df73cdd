"""The methods and properties that a layer had in Keras 2."""

from typing import TYPE_CHECKING, Any

from kerasish.base import nest
from kerasish.base.built_in import MayBeBuiltIn
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.properties import soft_property
from kerasish.base.types import Nest, Shape
from kerasish.graph.symbol import is_symbol, shapes_of
from kerasish.metrics import Mean
from kerasish.tracking.trackable import descend


class Keras2Layer(MayBeBuiltIn, built_in=True):
    """Mixed into `Layer`."""

    _kerasish_state: Any

    if TYPE_CHECKING:

        @property
        def input(self) -> Nest: ...

        @property
        def output(self) -> Nest: ...

    @soft_property
    def input_shape(self) -> Shape:
        """The shape of `input`, with the batch axis."""
        return self._kerasish_shapes(self.input)

    @soft_property
    def output_shape(self) -> Shape:
        """The shape of `output`, with the batch axis."""
        return self._kerasish_shapes(self.output)

    def _kerasish_shapes(self, symbols: Nest) -> Shape:
        """As in Keras 3, a model's follow its `inputs` or `outputs`, which are flat."""
        if not isinstance(symbols, dict) or getattr(self, "_kerasish_graph", None) is None:
            return shapes_of(symbols)
        shapes = shapes_of(nest.flatten(symbols))
        return shapes[0] if len(shapes) == 1 else shapes

    def get_input_at(self, node_index: int) -> Nest:
        """The symbolic input of one of its calls in graphs. `node_index` counts those from 0."""
        inputs = self._kerasish_state.nodes[node_index].inputs or [self.output]
        return inputs[0] if len(inputs) == 1 else list(inputs)

    def get_output_at(self, node_index: int) -> Nest:
        """The symbolic output of one of its calls in graphs. `node_index` counts those from 0."""
        return nest.map_leaves(lambda x: x, self._kerasish_state.nodes[node_index].outputs)

    def get_input_shape_at(self, node_index: int) -> Shape:
        """The shape of `get_input_at(node_index)`."""
        return shapes_of(self.get_input_at(node_index))

    def get_output_shape_at(self, node_index: int) -> Shape:
        """The shape of `get_output_at(node_index)`."""
        return shapes_of(self.get_output_at(node_index))

    def reset_states(self) -> None:
        """Zeroes the state of every stateful recurrent layer inside."""
        for _, part in descend(self)[1:]:  # type: ignore[arg-type]
            if getattr(part, "stateful", False) and hasattr(part, "reset_state"):
                part.reset_state()

    def add_update(self, updates: Nest, inputs: Any = None) -> None:
        """An assignment has already taken effect. One wrapped in a function is made now."""
        for update in filter(callable, nest.flatten(updates)):
            update()

    def add_metric(
        self, value: Any, name: str | None = None, aggregation: str | None = None
    ) -> None:
        """From inside `call`: logs the mean of `value` as `name`."""
        if name is None or aggregation not in (None, "mean") or is_symbol(value):
            raise ValueError(
                f"{describe(self)}: add_metric needs a tensor from inside `call`, and a name. "
                "The only aggregation is 'mean'."
            )
        means, running = self._kerasish_state.added_metrics, context.call
        if name not in means:
            means[name] = Mean(name)
            self._kerasish_grew()  # type: ignore[attr-defined]
        if (runs := means[name]._kerasish_runs) and runs.is_taken():
            return  # A call from a callback or another thread is no part of that pass.
        # One number stands for the whole batch.
        means[name].update_state(
            value, running.rows if running and not getattr(value, "ndim", 0) else None
        )
