"""A torch module as a layer."""

from typing import Any, Self, Unpack

from kerasish.backend.selection import kernels
from kerasish.base import checks, nest, registry, torch_objects
from kerasish.base.errors import FileError
from kerasish.base.options import NamedLayerOptions
from kerasish.base.types import Config, Nest, Shape
from kerasish.graph.symbol import KerasTensor
from kerasish.layers import encodings
from kerasish.layers.layer import Layer, family

__all__ = ["TorchModuleWrapper"]


@family.register
class TorchModuleWrapper(Layer, built_in=True):
    """Calls a `torch.nn.Module`, so that it can be part of a functional or Sequential model.

    A file holds the module's weights but not its code: give `load_model` a module of the same
    architecture, as `custom_objects={"<the layer's name>.module": module}`.

    Args:
        module: It gets the call's arguments, apart from `training`, which sets its mode. A model of
            `transformers` gets a lone dict as keywords. The layer then gives its logits, or else a
            dict of its results, and adds the loss that it computes from any "labels".
        output_shape: With the batch axis. By default found by a call on zeros.

    >>> import torch
    >>> wrapped = layers.TorchModuleWrapper(torch.nn.Linear(4, 2))
    >>> kerasish.Sequential([kerasish.Input((4,)), wrapped]).count_params()
    10
    """

    _kerasish_wraps_user_code = _kerasish_passes_ids = True

    def __init__(
        self,
        module: Any,
        name: str | None = None,
        output_shape: Shape = None,
        **kwargs: Unpack[NamedLayerOptions],
    ) -> None:
        super().__init__(name=name, **kwargs)
        if not torch_objects.is_module(module):
            fix = "Pass an instance, as in TorchModuleWrapper(torch.nn.Linear(4, 2))."
            raise checks.refuse(self, "module", module, "a torch.nn.Module", fix)
        shapes = [] if output_shape is None else nest.flatten(output_shape, nest.is_shape)
        if not all(map(nest.is_shape, shapes)):
            raise checks.refuse(self, "output_shape", output_shape, "a shape such as (None, 8)")
        self.module, self._kerasish_stated_shape = module, output_shape

    def call(self, *args: Any, training: bool | None = None, **kwargs: Any) -> Nest:
        if len(args) != 1 or not torch_objects.is_pretrained(self.module):
            return self.module(*args, **kwargs)
        if isinstance(args[0], dict):
            return encodings.call(self, args[0], kwargs)
        outputs = self.module(*args, **kwargs)
        return outputs if kwargs else encodings.without_cache(outputs)

    def _kerasish_inputs_as_arrays(self, inputs: Nest) -> Nest:
        is_pretrained = torch_objects.is_pretrained(self.module)
        return super()._kerasish_inputs_as_arrays(
            nest.with_dicts(inputs) if is_pretrained else inputs
        )

    def _kerasish_takes_as_keywords(self, inputs: Nest) -> bool:
        return isinstance(inputs, dict) and torch_objects.is_pretrained(self.module)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Nest:
        if self._kerasish_stated_shape is None or kernels.is_lazy(self.module):
            return super().compute_output_spec(*args, **kwargs)
        self.built, shapes = True, self._kerasish_stated_shape
        return nest.map_leaves(lambda s: KerasTensor(s, self.compute_dtype), shapes, nest.is_shape)

    @classmethod
    def from_config(cls, config: Config) -> Self:
        if isinstance(config.get("module"), str):  # Keras's pickle.
            key = registry.key_for_function(config["name"], "module")
            if key not in registry.custom_objects():
                raise FileError(
                    f"TorchModuleWrapper {config['name']!r}: its module was saved as a pickle, "
                    f"which is never opened. Pass custom_objects={{{key!r}: module}}."
                )
            config = config | {"module": registry.custom_objects()[key]}
        return super().from_config(config)
