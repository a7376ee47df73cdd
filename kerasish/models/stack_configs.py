"""A Sequential as Keras 3's config, and back."""

from typing import Any

from kerasish.base import registry
from kerasish.base.checks import keywords_of
from kerasish.base.types import Config
from kerasish.graph.symbol import is_symbol
from kerasish.layers.input import InputLayer
from kerasish.layers.layer import family
from kerasish.models.graph_configs import construct, other_arguments

# On an input that a first call made. Such a model takes other shapes too, as its layers allow.
_INFERRED = "kerasish_inferred"


def to_config(model: Any) -> Config:
    entries, first = registry.serialize(model._kerasish_stack), model._kerasish_symbols[:1]
    if first and is_symbol(first[0]):
        mark = {} if model._kerasish_strict else {_INFERRED: True}
        entries.insert(0, registry.serialize(first[0].node.operation) | mark)
    return other_arguments(model, "layers", "*") | {"layers": entries}


def from_config(cls: Any, config: Config) -> Any:
    rest = {k: v for k, v in config.items() if k not in ("layers", "build_input_shape")}
    needs_layers = "layers" in keywords_of(cls.__init__)[0]
    model = construct(cls, rest, **({"layers": []} if needs_layers else {}))
    entries, inferred = list(config.get("layers", ())), None
    if entries and entries[0]["class_name"] == InputLayer.__name__:
        entry = entries.pop(0)
        if entry.get(_INFERRED) or model._kerasish_stack:
            inferred = family.deserialize(entry).output
        elif not model._kerasish_symbols:
            model.add(family.deserialize(entry))
    for entry in entries[len(model._kerasish_stack) :]:  # A subclass's constructor may add some.
        model.add(family.deserialize(entry))
    if model._kerasish_stack and not model._kerasish_symbols:
        if inferred is not None:
            model.compute_output_spec(inferred)
            made = model._kerasish_symbols[0]
            made.name = made.node.operation.name = inferred.name
        elif config.get("build_input_shape"):
            model.build(config["build_input_shape"])
    return model
