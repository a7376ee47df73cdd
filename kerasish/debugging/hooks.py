"""Hands a layer's outputs and their gradients to the user's functions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Self

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, nest, observing
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.types import Nest, Tensor
from kerasish.graph import tags
from kerasish.graph.boundary import for_user_code, plain
from kerasish.layers import InputLayer, Layer
from kerasish.tensors.batch import BatchShard

Listener = Callable[[Any], object]


def _copy(x: Any) -> Any:
    return kernels.copy(kernels.stop_gradient(plain(x))) if kernels.is_tensor(x) else x


@contextmanager
def _apart(shard: BatchShard | None) -> Iterator[None]:
    """What a listener computes is no part of the call, the tape or the step that it hears of."""
    with (
        shard.unwatched() if shard else nullcontext(),
        context.resuming({}),
        kernels.recording(False),
    ):
        yield


def _has_history(x: Any) -> bool:
    return kernels.is_tensor(x) and kernels.is_differentiable(x)


def _made_since(time: int, x: Any) -> Any:
    """An input that a layer hands on has other uses, whose gradients are not this layer's."""
    made_at = kernels.recorded_at(x) if _has_history(x) else time
    if made_at is not None and made_at >= time:
        return x
    return for_user_code(plain(x)) if kernels.is_user_tensor(x) else kernels.alias(x)


def _way_around(y: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]] | None:
    """A cross-entropy reads the logits behind a softmax or a sigmoid, and not `y` itself.

    Gives what it will read, and the function from that tensor's gradient to the gradient of `y`.
    """
    if (activation := tags.activation_of(y)) is None:
        return None
    logits, p = kernels.branch(tags.logits_of(y, activation)), _copy(y)
    tags.note_logits(y, activation, logits)
    slope = p * (1 - p) if activation == "sigmoid" else p
    return logits, lambda gradient: ops.divide_no_nan(gradient, slope)


def _on_gradients(listener: Listener, outputs: Nest) -> None:
    leaves, structure = nest.flatten(outputs), nest.map_leaves(lambda _: None, outputs)
    tensors: list[Tensor] = []
    terms: list[tuple[int, Callable[[Tensor], Tensor]]] = []  # For each, its output and its share.
    for place, y in enumerate(leaves):
        if _has_history(y):
            for tensor, share in filter(None, [(y, plain), _way_around(y)]):
                tensors.append(tensor)
                terms.append((place, share))
    count, shard = len(leaves), context.shard

    def gather(gradients: Sequence[Tensor | None]) -> None:
        totals: list[Any] = [None] * count
        with _apart(shard):
            for (place, share), gradient in zip(terms, gradients, strict=True):
                if gradient is not None:
                    term = plain(share(gradient))
                    totals[place] = term if totals[place] is None else totals[place] + term
            listener(for_user_code(nest.pack(structure, totals)))

    if tensors:
        kernels.on_gradients(tensors, gather)


class Hook(observing.Observer):
    """Gives a layer's outputs, and the gradients that come back to them, to your functions.

    It works from the moment it is made until `remove()`, or the end of its `with` block: in direct
    calls, `fit`, `evaluate`, `predict` and under a `GradientTape`. The functions get copies without
    history, which they may keep. No copy, pickle or file of the layer has its hooks.

    Shapes: both functions get the structure and the shapes of the layer's outputs.

    Args:
        layer: Any layer or model, at any depth.
        on_outputs: Called with the outputs after each call of the layer.
        on_gradients: Called, for each call of the layer, at the end of each backward pass that has
            reached its outputs. An output that the pass did not reach has None. A loss scale is
            divided out, in float32.

    >>> model = kerasish.Sequential([kerasish.Input((4,)), kerasish.layers.Dense(3)])
    >>> seen = []
    >>> with kerasish.debugging.Hook(model.layers[0], on_outputs=seen.append):
    ...     _ = model.predict(np.ones((2, 4)), verbose=0)
    >>> tuple(seen[0].shape)
    (2, 3)
    """

    def __init__(
        self, layer: Layer, on_outputs: Listener | None = None, on_gradients: Listener | None = None
    ) -> None:
        if not isinstance(layer, Layer):
            raise checks.refuse("Hook", "layer", layer, "a layer, as from model.get_layer(name)")
        if isinstance(layer, InputLayer):
            raise ValueError(
                f"Hook: {describe(layer)} is never called, so it has no outputs to give. Put an "
                "Identity layer after it, and hook that."
            )
        for name, listener in {"on_outputs": on_outputs, "on_gradients": on_gradients}.items():
            if not (listener is None or callable(listener)):
                raise checks.refuse("Hook", name, listener, "a function of one argument")
        if on_outputs is None and on_gradients is None:
            raise ValueError(
                f"Hook on {describe(layer)}: got no function. Pass on_outputs or on_gradients."
            )
        self.layer, self.on_outputs, self.on_gradients = layer, on_outputs, on_gradients
        layer._kerasish_state.hooks += (self,)
        observing.hooked[id(layer)] = layer

    def remove(self) -> None:
        """Ends the calls, also for a backward pass that is still to come. It may be repeated."""
        state = self.layer._kerasish_state
        state.hooks = tuple(hook for hook in state.hooks if hook is not self)
        if not state.hooks:
            observing.hooked.pop(id(self.layer), None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()

    def __getstate__(self) -> dict[str, Any]:
        """A copy is a hook that has been removed, as on a model that keeps its own."""
        return {"layer": self.layer, "on_outputs": None, "on_gradients": None}

    def _give_gradients(self, gradients: Nest) -> None:
        if self.on_gradients is not None and self in self.layer._kerasish_state.hooks:
            self.on_gradients(gradients)

    def around_call(self, layer: Any, arguments: Nest, call: Callable[[], Nest]) -> Nest:
        if context.dry_run is not None:
            return call()
        if self.on_gradients is not None and kernels.is_recording():
            since = kernels.history_clock()
            outputs = nest.map_leaves(lambda y: _made_since(since, y), call())
            _on_gradients(self._give_gradients, outputs)
        else:
            outputs = call()
        if self.on_outputs is not None and not observing.is_recomputing():
            with _apart(context.shard):
                self.on_outputs(for_user_code(nest.map_leaves(_copy, outputs)))
        return outputs
