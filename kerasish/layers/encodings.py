"""How a model of `transformers` is called on a tokenizer's output, which is a dict of arrays."""

from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import nest, torch_objects
from kerasish.base.types import Config, Nest
from kerasish.tracking.trackable import Trackable, survey
from kerasish.tracking.walk import Ledger

LABELS, IDS, ATTENDED = "labels", "input_ids", "attention_mask"


def pretrained_in(root: Trackable) -> list[Any]:
    """The outermost models of `transformers` in a layer, also inside its torch modules."""

    def inside(module: Any) -> list[Any]:
        if torch_objects.is_pretrained(module):
            return [module]
        return [found for child in module.children() for found in inside(child)]

    owners = [owner for _, owner, _ in survey(root)] if Ledger.torch_was_met else []
    held = (module for owner in owners for _, module in owner._kerasish_ledger.modules)
    return [found for module in filter(torch_objects.is_module, held) for found in inside(module)]


def is_causal(module: Any) -> bool:
    """Whether each step's logits are for the step after it."""
    return module.can_generate() and not module.config.is_encoder_decoder


def without_cache(outputs: Nest) -> Nest:
    """Its object of earlier keys and values fits into no graph and no array."""
    if isinstance(outputs, dict) and not all(map(kernels.is_tensor, nest.flatten(outputs))):
        kept = (key for key, y in outputs.items() if kernels.is_tensor(y) or isinstance(y, tuple))
        return {key: outputs[key] for key in kept}
    return outputs


def call(layer: Any, encoding: Config, options: Config) -> Nest:
    """The logits of `layer.module`, or else a dict of its tensors. Its loss becomes the layer's."""
    outputs = dict(layer.module(**encoding, **{"return_dict": True} | options))
    if (loss := outputs.pop("loss", None)) is not None:
        layer.add_loss(loss)
    if "logits" in outputs:
        return outputs["logits"]
    return without_cache(outputs)
