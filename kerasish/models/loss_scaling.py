"""Which models `compile` gives a loss scale."""

from typing import Any

from kerasish.layers.layer import layers_in
from kerasish.optimizers import LossScaleOptimizer


def needs_loss_scale(model: Any, optimizer: Any) -> bool:
    """Whether a layer has float16 gradients, and `optimizer` does not scale the loss."""
    if optimizer is None or isinstance(optimizer, LossScaleOptimizer):
        return False
    # A graph only calls its layers, and a file from Keras does not even give its policy.
    computing = (x for x in layers_in(model) if not getattr(x, "_kerasish_runs_graph", bool)())
    is_mixed = any(layer.dtype_policy.name == "mixed_float16" for layer in computing)
    return is_mixed and not optimizer.loss_scale_factor
