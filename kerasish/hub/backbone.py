"""A pretrained model without its head."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import nest, registry
from kerasish.base.types import Nest, Tensor
from kerasish.graph import probing, tags
from kerasish.graph.symbol import KerasTensor
from kerasish.hub.pretrained import Pretrained
from kerasish.hub.texts import IDS, MASK, TextPreprocessor

registered = registry.register_keras_serializable("kerasish.hub")


@registered
class Backbone(Pretrained, built_in=True):
    """A preset's last hidden states. It is also a layer in a functional model.

    Texts give `(batch, length, features)`, with a mask of what is not padding. Images give
    `(batch, patches, features)`, or `(batch, height, width, features)` from a convolutional
    network. Of an encoder and a decoder, only the encoder runs.

    A vision transformer's class token, if it has one, comes first.
    """

    _kerasish_auto_class = "AutoModel"
    _kerasish_pads_outputs = True

    def __init__(self, module: Any, preprocessor: Any = None, **kwargs: Any) -> None:
        super().__init__(module, preprocessor, **kwargs)
        self._kerasish_freeze_unused()

    def _kerasish_encoder(self) -> Any:
        module = self.module
        return module.get_encoder() if module.config.is_encoder_decoder else module

    def _kerasish_freeze_unused(self) -> None:
        """Or each `fit` would warn that they get no gradient."""
        encoder = self._kerasish_encoder()
        used = {id(x) for name, x in encoder.named_parameters() if not name.startswith("pooler.")}
        for x in self.module.parameters():
            x.requires_grad_(x.requires_grad and id(x) in used)

    def _kerasish_adapted(self, settings: Any) -> None:
        super()._kerasish_adapted(settings)
        self._kerasish_freeze_unused()

    def call(self, inputs: Nest) -> Tensor:
        arguments = self.preprocessor(inputs)
        states = self._kerasish_run(self._kerasish_encoder(), arguments)[0]
        if IDS in arguments:
            return tags.with_mask(states, kernels.cast(arguments[MASK], "bool"))
        return states.movedim(1, -1) if states.ndim == 4 else states

    def predict_step(self, data: Nest) -> Tensor:
        return zero_where_masked(super().predict_step(data))

    def compute_output_spec(self, inputs: Nest, **kwargs: Any) -> Nest:
        if isinstance(self.preprocessor, TextPreprocessor):
            return sequence_spec(self, inputs)
        if isinstance(inputs, Mapping):
            return super().compute_output_spec(inputs, **kwargs)
        # One call will do, since the preprocessing decides the size.
        image = np.zeros((1, *(n or 32 for n in inputs.shape[1:] or (32, 32))), "uint8")
        shape = probing.probe(self, image).shape[1:]
        return KerasTensor((inputs.shape[0], *shape), self.compute_dtype)


def sequence_spec(layer: Pretrained, inputs: Nest) -> KerasTensor:
    """One call on one row gives the features. A text's length is not known beforehand."""
    first = nest.flatten(inputs)[0]
    row = nest.map_leaves(
        lambda x: KerasTensor((1, *(n or 2 for n in x.shape[1:])), x.dtype), inputs
    )
    steps = first.shape[0], None if first.dtype == "string" else first.shape[1]
    spec = KerasTensor((*steps, probing.probe(layer, row).shape[-1]), layer.compute_dtype)
    spec.mask_shape = steps
    return spec


def zero_where_masked(y: Tensor) -> Tensor:
    """So that a prediction does not depend on what else was in its batch."""
    return y if (mask := tags.mask_of(y)) is None else y.masked_fill(~mask[..., None], 0)


class TaskBackbone(Backbone, built_in=True):
    """A task's `backbone`. The task holds the weights, so freezing goes by `requires_grad`."""

    _kerasish_held_back: tuple[Tensor, ...] = ()

    def __init__(self, task: Pretrained) -> None:
        super().__init__(task.module.base_model, task.preprocessor, dtype=task.dtype_policy)
        self._kerasish_task = task

    def _kerasish_freeze_unused(self) -> None:
        """The task may use them."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "trainable":
            trained = [x for x in self.module.parameters() if x.requires_grad]
            weights = (*self._kerasish_held_back, *trained)
            for x in weights:
                x.requires_grad_(bool(value))
            self._kerasish_held_back = () if value else weights

    @property
    def lora_enabled(self) -> bool:
        return self._kerasish_task.lora_enabled

    def enable_lora(self, *args: Any, **kwargs: Any) -> None:
        self._kerasish_task.enable_lora(*args, **kwargs)

    def save_lora_weights(self, filepath: Any) -> None:
        self._kerasish_task.save_lora_weights(filepath)

    def load_lora_weights(self, filepath: Any) -> None:
        self._kerasish_task.load_lora_weights(filepath)

    def save_to_preset(self, preset_dir: Any) -> None:
        """The task's preset, which `Backbone.from_preset` also opens."""
        self._kerasish_task.save_to_preset(preset_dir)

    def get_config(self) -> Any:
        raise ValueError(
            "A task's backbone is saved with its task. For one of its own, call save_to_preset, "
            "and then Backbone.from_preset."
        )
