"""The one way to watch layers as they run. Hooks, profiles and the search for a NaN all use it.

An observer is either in `context.observers`, and sees every layer that its thread calls, or in one
layer's `hooks`, and sees that layer on every thread. `layers/observed_calls.py` runs them.
"""

from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakValueDictionary

from kerasish.base.context import context
from kerasish.base.types import Nest

hooked: WeakValueDictionary[int, Any] = WeakValueDictionary()  # The layers with hooks, by id.


class Observer:
    """It changes no value."""

    needs_values = True  # If not, a fast path may move work from one layer to the next.

    def around_call(self, layer: Any, arguments: Nest, call: Callable[[], Nest]) -> Nest:
        """Gives the result of `call`, which runs `layer` on `arguments`."""
        raise NotImplementedError

    def around_epoch(
        self, batches: Iterator[Any], step: Callable[[Nest, int], None]
    ) -> tuple[Iterator[Any], Callable[[Nest, int], None]]:
        """Gives what `fit` is to use in place of an epoch's batches and its training step."""
        return batches, step


def is_observed(layer: Any) -> bool:
    """Whether `layer` has to run its own `call`, since something looks at its outputs."""
    return bool(layer._kerasish_state.hooks) or any(x.needs_values for x in context.observers)


def is_recomputing() -> bool:
    """Whether the running call repeats an earlier one, for the sake of its gradient."""
    return context.journal is not None and not (context.call and context.call.stamp)
