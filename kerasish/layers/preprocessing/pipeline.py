"""Several preprocessing layers as one."""

from collections.abc import Iterable
from typing import Unpack

from kerasish.base import checks, nest
from kerasish.base.options import NamedLayerOptions
from kerasish.base.types import Nest
from kerasish.graph import tags
from kerasish.layers.layer import Layer, family

__all__ = ["Pipeline"]


@family.register
class Pipeline(Layer, built_in=True):
    """Calls each layer on the output of the one before. Unlike `Sequential`, it is not a model.

    Args:
        layers: A list of layers, in the order in which they are called.

    >>> prepare = layers.Pipeline([layers.Resizing(8, 8), layers.Rescaling(1 / 255)])
    >>> tuple(prepare(np.ones((2, 32, 32, 3))).shape)
    (2, 8, 8, 3)
    """

    _kerasish_is_chain = True
    _kerasish_warns_of_lost_mask = False  # The layer inside that loses it does.

    def __init__(
        self, layers: Iterable[Layer], name: str | None = None, **kwargs: Unpack[NamedLayerOptions]
    ) -> None:
        kwargs.setdefault("autocast", False)  # Each layer inside casts for itself.
        super().__init__(name=name, **kwargs)
        stack = list(layers) if isinstance(layers, Iterable) else []
        if not stack or not all(isinstance(layer, Layer) for layer in stack):
            fix = "Wrap a function in Lambda."
            raise checks.refuse(self, "layers", layers, "a list of at least one layer", fix)
        self.layers = stack

    def call(self, inputs: Nest, training: bool | None = None, mask: Nest = None) -> Nest:
        # A mask that came with the inputs travels with them. Any other goes to each taker.
        is_given = mask is not None and not any(
            tags.mask_of(x) is not None for x in nest.flatten(inputs)
        )
        for layer in self.layers:
            takes_it = is_given and "mask" in layer._kerasish_state.traits.keywords
            inputs = layer(inputs, mask=mask) if takes_it else layer(inputs)
        return inputs
