"""What a model's config leaves out: how its layers were built, which are frozen, seeds, columns.

Layers that a constructor makes have no config of their own, so these are recorded by path.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kerasish.base import nest, registry
from kerasish.base.built_in import is_built_in
from kerasish.base.errors import FileError
from kerasish.base.seeds import SeedGenerator
from kerasish.base.types import Config
from kerasish.data.frames import COLUMNS
from kerasish.formats import assigned
from kerasish.graph.symbol import KerasTensor, is_symbol
from kerasish.layers import building
from kerasish.layers.build_configs import as_shapes, build_by_hook, own_build_config
from kerasish.layers.input import InputLayer
from kerasish.layers.standing_losses import AwaitedLosses, loss_count
from kerasish.tracking import structure
from kerasish.tracking.trackable import Trackable
from kerasish.tracking.variable import Variable

KEY, BY_HAND = "kerasish_parts", "kerasish_by_hand"


def walk(model: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each layer, container and variable with its path and its holder. A part may be built, and
    so gain parts, before the next is asked for.
    """
    seen: set[int] = set()
    stack: list[tuple[str, Any, Any]] = [("", model, None)]
    while stack:
        path, item, holder = stack.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        yield path, item, holder
        if isinstance(item, Trackable):
            # A graph's inputs are not counted, since a loaded graph may have more.
            graph: list = getattr(item, "_kerasish_graph_layers", list)()
            inner = [x for x in graph if not isinstance(x, InputLayer)]
            named = [(f"layers.{i}", x) for i, x in enumerate(inner)]
            named += [h for h in item._kerasish_holdings() if not isinstance(h.item, InputLayer)]
            stack += [(f"{path}.{name}".lstrip("."), x, item) for name, x in reversed(named)]


def _spec(x: Any) -> Any:
    if is_symbol(x):
        config = {"shape": x.shape, "dtype": x.dtype, "mask_shape": x.mask_shape}
        return {"class_name": "__keras_tensor__", "config": config}
    return x if isinstance(x, str | int | float) else None


def _symbol(x: Any) -> Any:
    if not registry.is_config(x):
        return x
    symbol = KerasTensor(x["config"]["shape"], x["config"]["dtype"])
    symbol.mask_shape = x["config"]["mask_shape"] and tuple(x["config"]["mask_shape"])
    return symbol


def _how_built(layer: Any) -> Config:
    state = layer._kerasish_state
    call = {"call": nest.map_leaves(_spec, state.first_call)} if state.first_call else {}
    own = {"config": config} if (config := own_build_config(layer)) else {}
    return call | own | ({"input_shape": state.build_shapes} if state.build_shapes else {})


def _streams(item: Any) -> list[tuple[str, SeedGenerator]]:
    return [(name, x) for name, x in vars(item).items() if isinstance(x, SeedGenerator)]


def record(model: Any) -> Config:
    frozen, built, draws, columns, losses = [], {}, {}, {}, {}
    for path, item, holder in walk(model):
        if not getattr(item, "trainable", True):
            frozen.append(path)
        by_hand = not (building.is_layer(holder) and is_built_in(type(holder)))
        if by_hand and building.is_layer(item) and item.built and (how := _how_built(item)):
            built[path] = how
        if counts := {name: stream.draws for name, stream in _streams(item) if stream.draws}:
            draws[path] = counts
        if building.is_layer(item) and (count := loss_count(item)):
            losses[path] = count
        if COLUMNS in vars(item):
            columns[path] = vars(item)[COLUMNS]
    recorded = {"frozen": frozen, "built": built, "draws": draws}
    return recorded | {key: x for key, x in (("columns", columns), ("losses", losses)) if x}


def build_config(model: Any) -> Config | None:
    """As Keras has it: the shape of the first argument, for a model that has no graph."""
    state, graph = model._kerasish_state, model._kerasish_graph
    if graph is not None:
        return {"input_shape": nest.map_leaves(lambda x: x.shape, graph.inputs)}
    first = state.first_call[0][:1] if state.first_call else ()
    if first and all(map(is_symbol, nest.flatten(first))):
        return {"input_shape": nest.map_leaves(lambda x: x.shape, first[0])}
    return {"input_shape": state.build_shapes} if state.build_shapes else None


def _lacks_weights(layer: Any) -> bool:
    return not layer.built or bool(building.unbuilt_inside(layer))


def _try_to_build(layer: Any, how: Config) -> None:
    """A layer that refuses zeros stays unbuilt, and gets its weights at its first call."""
    attempts = []
    if "call" in how:
        args, kwargs = nest.map_leaves(_symbol, how["call"], registry.is_config)
        attempts.append(lambda: layer.compute_output_spec(*args, **kwargs))
    if how.get("input_shape") is not None:
        attempts.append(lambda: layer.build(as_shapes(how["input_shape"])))
    if shapes := how.get("shapes_dict"):
        specs = nest.map_leaves(KerasTensor, as_shapes(shapes), nest.is_shape)
        named = {name.removesuffix("_shape"): spec for name, spec in specs.items()}
        attempts.append(lambda: layer.compute_output_spec(**named))
    for attempt in attempts:
        try:
            attempt()
        except FileError:
            raise
        except Exception:
            continue
        return


def _build_as_recorded(model: Any, recorded: Config) -> None:
    hooked = {path: how["config"] for path, how in recorded.items() if "config" in how}

    def call_hooks() -> None:  # Before any call reaches those layers.
        for path, item, _ in walk(model) if hooked else ():
            build_by_hook(item, hooked.get(path))

    call_hooks()
    for path, item, _ in walk(model) if recorded else ():
        if path in recorded and building.is_layer(item) and _lacks_weights(item):
            _try_to_build(item, recorded[path])
            call_hooks()


def build(model: Any, config: Config, made: list[tuple[Any, Config]]) -> None:
    """Builds what `from_config` left unbuilt. `made` has each layer that has a config."""
    recorded = config.get(KEY, {}).get("built", {})
    replay = assigned.Replay(model, config.get(BY_HAND, {}))
    for _ in range(2 if replay.recorded else 1):  # Each may wait for the other.
        replay.attempt()
        _build_as_recorded(model, recorded)
    for layer, entry in reversed(made):
        if building.is_layer(layer) and not layer.built and entry.get("build_config"):
            _try_to_build(layer, entry["build_config"])
    replay.finish()


def as_columns(stored: Config) -> Config:
    return {key: list(map(str, names)) for key, names in stored.items()}


def restore(model: Any, config: Config) -> None:
    """Sets the flags, and lets each seeded layer go on with its series of draws."""
    if KEY not in config:
        return
    frozen = set(config[KEY]["frozen"])
    for path, item, _ in walk(model):
        for name, stream in _streams(item):
            stream.draws = int(config[KEY]["draws"].get(path, {}).get(name, 0))
        if columns := config[KEY].get("columns", {}).get(path):
            vars(item)[COLUMNS] = as_columns(columns)
        count = config[KEY].get("losses", {}).get(path, 0)
        if building.is_layer(item) and count > loss_count(item):
            item._kerasish_state.standing_losses.append(AwaitedLosses(item, count))
        if isinstance(item, Trackable):
            item._kerasish_ledger.trainable = path not in frozen
        elif isinstance(item, Variable) and item.trainable == (path in frozen):
            with suppress(ValueError):  # Only floats can train.
                item.trainable = path not in frozen
    structure.changed()
