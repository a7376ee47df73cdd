"""`TFSMLayer`."""

import os
from typing import Any, Self

from kerasish.base import checks, registry
from kerasish.base.types import Config, Nest, PathLike
from kerasish.layers.layer import Layer, family
from kerasish.saved_model.loading import load


@family.register
class TFSMLayer(Layer, built_in=True):
    """Calls a function of a saved model, TensorFlow's or ours. Its weights are that model's.

    Args:
        filepath: The folder of the saved model, which is loaded at once.
        call_endpoint: The name of a saved function, or of a signature, which gives a dict.
        call_training_endpoint: The one to call in training, if it is another.

    >>> Sequential([Input((4,)), layers.Dense(2)]).export("served", verbose=False)
    >>> tuple(layers.TFSMLayer("served")(np.ones((3, 4))).shape)
    (3, 2)
    """

    _kerasish_runs_trace = _kerasish_takes_list = _kerasish_takes_text = True

    def __init__(
        self,
        filepath: PathLike,
        call_endpoint: str = "serve",
        call_training_endpoint: str | None = None,
        trainable: bool = True,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(trainable=trainable, name=name, dtype=dtype, autocast=False)
        self.filepath, self.loaded = os.fspath(filepath), load(filepath)
        self.call_endpoint, self.call_training_endpoint = call_endpoint, call_training_endpoint
        self._endpoint(False), self._endpoint(True)
        self.built = True

    def _endpoint(self, training: bool) -> Any:
        name = training and self.call_training_endpoint or self.call_endpoint
        found = getattr(self.loaded, name, None) or self.loaded.signatures.get(name)
        if not callable(found):
            argument = "call_endpoint" if name == self.call_endpoint else "call_training_endpoint"
            expected = f"a saved function's name, or one of {sorted(self.loaded.signatures)}"
            raise checks.refuse(self, argument, name, expected)
        return found

    def call(self, inputs: Nest, training: bool = False, **kwargs: Any) -> Nest:
        return self._endpoint(training)(inputs, **kwargs)

    def get_config(self) -> Config:
        return super().get_config() | {"filepath": self.filepath}

    @classmethod
    def from_config(cls, config: Config, custom_objects: Any = None, safe_mode: Any = None) -> Self:
        with registry.safety(safe_mode), registry.custom_object_scope(custom_objects):
            if registry.is_safe():
                raise ValueError(
                    f"TFSMLayer: the config names the folder {config.get('filepath')!r}, and "
                    "loading reads no other file. If you trust it, pass safe_mode=False."
                )
            return super().from_config(config)
