"""Keras's hooks for a layer that needs more than shapes to be built again."""

from typing import Any

from kerasish.base import nest
from kerasish.base.built_in import MayBeBuiltIn
from kerasish.base.types import Config
from kerasish.graph.symbol import shapes_of
from kerasish.layers.state import LayerState, named_arguments, parameter_names


def as_shapes(value: Any) -> Any:
    """JSON made lists of them."""
    return nest.map_leaves(lambda x: x if x is None else tuple(x), value, nest.is_shape)


class BuildConfigs(MayBeBuiltIn, built_in=True):
    """Mixed into `Layer`. Files call both if a class overrides either."""

    _kerasish_state: LayerState
    build: Any

    def get_build_config(self) -> Config | None:
        """What `build_from_config` needs. By default the shapes that `build` got."""
        state, names = self._kerasish_state, parameter_names(type(self).build)
        if len(names) > 1 and state.first_call:
            given = named_arguments(state.traits, *state.first_call).items()
            shapes = {f"{key}_shape": shapes_of(x) for key, x in given if f"{key}_shape" in names}
            return {"shapes_dict": shapes}
        return None if state.build_shapes is None else {"input_shape": state.build_shapes}

    def build_from_config(self, config: Config) -> None:
        """Builds the layer as it is loaded, before anything calls it."""
        if "input_shape" in config:
            self.build(as_shapes(config["input_shape"]))
        elif "shapes_dict" in config:
            self.build(**as_shapes(config["shapes_dict"]))
