"""What Keras has below its layers: operations, functions of them, and the symbolic stage."""

from contextlib import ExitStack
from typing import Any, Self

from kerasish.base.context import context
from kerasish.base.types import Config, Nest
from kerasish.graph.dry_run import dry_run
from kerasish.layers.layer import Layer, family
from kerasish.models.network import Network


class Operation(Layer, built_in=True):
    """A layer that casts nothing and hands no mask on. A subclass defines `call`.

    >>> class Double(kerasish.Operation):
    ...     def call(self, x):
    ...         return x * 2
    >>> Double()(np.array([1, 2])).tolist()
    [2, 4]
    """

    _kerasish_warns_of_lost_mask = False

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name=name, autocast=False)

    def get_config(self) -> Config:
        config = super().get_config()
        return {key: x for key, x in config.items() if key not in ("trainable", "dtype")}


@family.register
class Function(Network, built_in=True):
    """The graph from symbolic `inputs` to `outputs`, to call on tensors. It cannot be compiled.

    >>> x = kerasish.KerasTensor((None, 2))
    >>> kerasish.Function(x, ops.sum(x * x, axis=1))(np.array([[3.0, 4.0]])).tolist()
    [25.0]
    """

    def __init__(self, inputs: Nest, outputs: Nest, name: str | None = None, **kwargs: Any) -> None:
        super().__init__(inputs, outputs, name, **kwargs)


class SymbolicScope:
    """Calls inside its `with` block only build layers and show shapes.

    They leave weights, statistics, metrics and random state as they were.

    >>> layer = layers.BatchNormalization()
    >>> with kerasish.SymbolicScope():
    ...     y = layer(np.ones((2, 1)), training=True)
    >>> layer.built, float(layer.moving_mean)
    (True, 0.0)
    """

    def __enter__(self) -> Self:
        self._stack, outer = ExitStack(), context.call
        self._stack.enter_context(dry_run())
        self._stack.enter_context(context.setting(call=outer))
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.close()
