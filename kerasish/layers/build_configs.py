"""Keras's hooks for a layer that needs more than shapes to be built again."""

from typing import Any

from kerasish.base import nest, registry
from kerasish.base.built_in import MayBeBuiltIn, is_built_in, overrides
from kerasish.base.types import Config
from kerasish.graph.symbol import shapes_of
from kerasish.layers.state import LayerState, named_arguments, parameter_names
from kerasish.tracking.saving_hooks import held_variables
from kerasish.tracking.trackable import descend
from kerasish.tracking.variable import Variable

_ASSIGNED, _INNER = "kerasish_assigned", "kerasish_build_configs"
_DONE = "_kerasish_was_built_by_hook"


def as_shapes(value: Any) -> Any:
    """JSON made lists of them."""
    return nest.map_leaves(lambda x: x if x is None else tuple(x), value, nest.is_shape)


def _has_hooks(part: Any) -> bool:
    hooks = "get_build_config", "build_from_config"
    return isinstance(part, BuildConfigs) and any(overrides(part, name) for name in hooks)


def own_build_config(part: Any) -> Config | None:
    return registry.serialize(part.get_build_config()) if _has_hooks(part) else None


def build_by_hook(part: Any, config: Config | None) -> None:
    if config and _has_hooks(part) and _DONE not in vars(part):
        vars(part)[_DONE] = True
        part.build_from_config(registry.revive(config))
        part.built = True


def _is_apart_from(layer: Any, value: Any) -> bool:
    """Whether it is a variable or a layer whose config would not lead back to `layer`."""
    if isinstance(value, BuildConfigs):
        return all(part is not layer for _, part in descend(value))  # type: ignore[arg-type]
    return type(value) is Variable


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

    # A graph calls a layer as soon as it is made from its config, so these cannot wait.

    def _kerasish_own_shape(self: Any) -> Any:
        """To build a shared layer at once: a tied head may read its weights before its call."""
        state = self._kerasish_state
        is_simple = is_built_in(type(self)) and len(parameter_names(type(self).build)) == 1
        has_own = is_simple and state.traits.defines_build and held_variables(self)
        return state.build_shapes if has_own else None

    def _kerasish_before_calls(self: Any) -> Config:
        """For its entry in a config: how its parts are built, and what was put on it by hand."""
        if is_built_in(type(self)):
            return {}
        ledger = self._kerasish_ledger
        given = {name: vars(self).get(name) for name in sorted(ledger.by_hand - ledger.ignored)}
        assigned = {name: x for name, x in given.items() if _is_apart_from(self, x)}
        inner = {path: x for path, part in descend(self) if (x := own_build_config(part))}
        found = {"build_config": inner.pop("", None), _INNER: inner}
        found[_ASSIGNED] = registry.serialize(assigned)
        return {key: value for key, value in found.items() if value}

    def _kerasish_prepare_for_calls(self: Any, entry: Config) -> None:
        for name, value in entry.get(_ASSIGNED, {}).items():
            if getattr(self, name, None) is None and not name.startswith(("_kerasish", "__")):
                setattr(self, name, registry.revive(value))
        for path, part in descend(self) if _INNER in entry else ():
            build_by_hook(part, entry[_INNER].get(path))
        if registry.SHAPE in entry:
            self.build(as_shapes(entry[registry.SHAPE]))
        build_by_hook(self, entry.get("build_config"))
