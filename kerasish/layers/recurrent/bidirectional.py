"""A recurrent layer in both directions."""

import copy
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Unpack

from kerasish import ops
from kerasish.base import checks, nest, registry
from kerasish.base.errors import describe
from kerasish.base.options import EmbeddingOptions
from kerasish.base.types import Config, Nest, Shape, Tensor
from kerasish.layers.layer import Layer, family
from kerasish.layers.recurrent import protocol
from kerasish.layers.recurrent.rnn import (
    MEMORY_OPTIONS,
    each_output,
    first_mask,
    reversed_in_time,
    split_inputs,
)

_MERGES: dict[str | None, Callable[[Tensor, Tensor], Tensor]] = {
    "concat": lambda a, b: ops.concatenate([a, b], -1),
    "sum": operator.add,
    "mul": operator.mul,
    "ave": lambda a, b: (a + b) / 2,
}
_IN_COMMON = "return_sequences", "return_state", "stateful"


def _copy_of(layer: Any, direction: str) -> Any:
    twin = copy.deepcopy(layer)
    twin.name = f"{direction}_{layer.name.removeprefix('forward_')}"
    return twin


@family.register
class Bidirectional(Layer, built_in=True):
    """Runs a copy of `layer` forwards and another backwards, and merges their outputs step by step.

    States, given or returned, are the forward layer's and then the backward layer's. With
    `return_sequences`, masked steps give zeros.

    Args:
        layer: A recurrent layer.
        merge_mode: "concat", "sum", "mul" or "ave"; or None to get both outputs.
        weights: First values for both layers' weights.
        backward_layer: Replaces the second copy. It has the opposite `go_backwards`.
        swap_memory, recompute: Turns the option of that name on in both layers: see `RNN`.

    >>> layer = layers.Bidirectional(layers.LSTM(4, return_sequences=True))
    >>> tuple(layer(np.ones((2, 10, 3))).shape)
    (2, 10, 8)
    """

    supports_masking = True
    _kerasish_takes_list = True

    def __init__(
        self,
        layer: Any,
        merge_mode: str | None = "concat",
        weights: Sequence[Any] | None = None,
        backward_layer: Any = None,
        *,
        swap_memory: bool = False,
        recompute: bool = False,
        **kwargs: Unpack[EmbeddingOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.merge_mode = checks.choice(self, "merge_mode", merge_mode, [*_MERGES, None])
        self.forward_layer = _copy_of(self._recurrent("layer", layer), "forward")
        if backward_layer is None:
            backward_layer = _copy_of(layer, "backward")
            backward_layer.go_backwards = not layer.go_backwards
        self.backward_layer = self._recurrent("backward_layer", backward_layer)
        wanted = {name: getattr(layer, name) for name in _IN_COMMON}
        for name, value in (wanted | {"go_backwards": not layer.go_backwards}).items():
            if bool(getattr(backward_layer, name)) != bool(value):
                expected = f"one made with {name}={value}, to go with `layer`"
                raise checks.refuse(self, "backward_layer", backward_layer, expected)
        self.return_sequences, self.return_state, self.stateful = wanted.values()
        for half in self.forward_layer, self.backward_layer:
            half.zero_output_for_mask = self.return_sequences
            if swap_memory:
                half.swap_memory = True
            if recompute:
                half.recompute = True
            if not self.trainable:
                half.trainable = False
        self._first_weights = weights

    def _recurrent(self, name: str, layer: Any) -> Any:
        needed = ("go_backwards", *_IN_COMMON)
        if not isinstance(layer, Layer) or not all(hasattr(layer, n) for n in needed):
            raise checks.refuse(self, name, layer, "a recurrent layer, as in Bidirectional(GRU(8))")
        return layer

    @property
    def layer(self) -> Any:
        """The same as `forward_layer`."""
        return self.forward_layer

    @property
    def _kerasish_wraps_user_code(self) -> bool:  # type: ignore[override]
        return any(
            half._kerasish_wraps_user_code or not half._kerasish_state.traits.checks_shape
            for half in (self.forward_layer, self.backward_layer)
        )

    @property
    def _takes_nests(self) -> bool:
        return getattr(self.forward_layer, "_takes_nests", False)

    @property
    def states(self) -> list[Nest] | None:
        """The variables that stateful layers carry: the forward one's, then the backward one's."""
        forward, backward = self.forward_layer.states, self.backward_layer.states
        return forward and [*forward, *backward]

    def reset_state(self) -> None:
        """Makes both layers start afresh, if they are stateful."""
        self.forward_layer.reset_state()
        self.backward_layer.reset_state()

    def reset_states(self) -> None:
        """Keras 2's name for `reset_state`."""
        self.reset_state()

    def _halves(self, states: Nest, is_leaf: nest.IsLeaf = None) -> tuple[Nest, Nest]:
        if states is None:
            return None, None
        flat = nest.flatten(states, is_leaf)
        forward, backward = (
            protocol.count_of(half.state_size) for half in (self.forward_layer, self.backward_layer)
        )
        if len(flat) != forward + backward:
            raise ValueError(
                f"{describe(self)}: got {len(flat)} initial states, expected {forward} for the "
                f"forward layer and then {backward} for the backward layer."
            )
        return flat[:forward], flat[forward:]

    def _joined(
        self,
        forward: Nest,
        backward: Nest,
        merge: Callable[[Any, Any], Any],
        is_leaf: nest.IsLeaf = None,
    ) -> Nest:
        """The layout of the result, for tensors and for shapes."""
        states = [*forward[1:], *backward[1:]] if self.return_state else []
        if self.return_state:
            forward, backward = forward[0], backward[0]
        pairs = zip(nest.flatten(forward, is_leaf), nest.flatten(backward, is_leaf), strict=True)
        merged = zip(*itertools.starmap(merge, pairs), strict=True)
        outputs = (*(nest.pack(forward, leaves, is_leaf) for leaves in merged), *states)
        return outputs if len(outputs) > 1 else outputs[0]

    def build(self, sequences_shape: Shape, initial_state_shape: Shape = None) -> None:
        for half in self.forward_layer, self.backward_layer:
            if not half.built:
                half.build(split_inputs(self, sequences_shape, None)[0])
        if self._first_weights:
            self.set_weights(self._first_weights)
        self._first_weights = None

    def compute_output_shape(
        self, sequences_shape: Shape, initial_state_shape: Shape = None
    ) -> Shape:
        shape, given = split_inputs(self, sequences_shape, initial_state_shape)
        halves = self.forward_layer, self.backward_layer
        forward, backward = (
            half.compute_output_shape(shape, *([states] if states else []))
            for half, states in zip(halves, self._halves(given, nest.is_shape), strict=True)
        )
        return self._joined(forward, backward, self._merged_shapes, nest.is_shape)

    def _merged_shapes(self, forward: Shape, backward: Shape) -> list[Shape]:
        if self.merge_mode is None:
            return [forward, backward]
        if self.merge_mode == "concat":
            return [(*forward[:-1], forward[-1] + backward[-1])]
        if forward != backward:
            raise ValueError(
                f"{describe(self)}: got outputs of shapes {forward} and {backward}, expected equal "
                f"ones for merge_mode={self.merge_mode!r}. Use 'concat', or equal units."
            )
        return [forward]

    def compute_mask(self, inputs: Nest, mask: Nest = None) -> Nest:
        mask = first_mask(mask) if self.return_sequences else None
        mask = reversed_in_time(mask) if self.forward_layer.go_backwards else mask
        if (cell := getattr(self.forward_layer, "cell", None)) is not None:
            mask = each_output(protocol.output_size(cell), mask)
        return mask if self.merge_mode else (mask, mask)

    def call(
        self, sequences: Nest, initial_state: Nest = None, mask: Nest = None, training: bool = False
    ) -> Nest:
        x, given = split_inputs(self, sequences, initial_state)
        results = []
        halves = self.forward_layer, self.backward_layer
        for half, states in zip(halves, self._halves(given), strict=True):
            arguments = {"initial_state": states, "mask": first_mask(mask)}
            results.append(half(x, **{k: v for k, v in arguments.items() if v is not None}))
        joined = self._joined(results[0], results[1], self._merged)
        return nest.map_leaves(lambda y: ops.cast(y, self.compute_dtype), joined)

    def _merged(self, forward: Tensor, backward: Tensor) -> list[Tensor]:
        if self.return_sequences:
            backward = ops.flip(backward, 1)
        return (
            [_MERGES[self.merge_mode](forward, backward)]
            if self.merge_mode
            else [forward, backward]
        )

    def get_config(self) -> Config:
        in_halves = "weights", *MEMORY_OPTIONS
        config = {k: v for k, v in super().get_config().items() if k not in in_halves}
        backward = registry.serialize(self.backward_layer)
        # A user's subclass may not record its direction. Then it is made from `layer` again.
        return (
            config | {"backward_layer": backward}
            if "go_backwards" in backward["config"]
            else config
        )
