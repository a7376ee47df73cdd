"""The built-in cells: one step of a plain RNN, an LSTM or a GRU."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Unpack

from kerasish import activations, constraints, initializers, ops, random, regularizers
from kerasish.backend.fused import Recurrence, Stepped
from kerasish.base import checks, nest
from kerasish.base.context import context
from kerasish.base.options import LayerOptions
from kerasish.base.types import Activation, Config, Identifier, Nest, Shape, Tensor
from kerasish.layers.core import add_named_weight
from kerasish.layers.layer import Layer, family
from kerasish.layers.recurrent.protocol import as_list, zero_states
from kerasish.layers.shape_checks import check_size, wrong_shape

# Takes one step's projected input and the states. Gives the new states, the output first.
Advance = Callable[[Tensor, list[Tensor]], list[Tensor]]

_WEIGHT_OPTIONS = {
    "initializer": initializers.get,
    "regularizer": regularizers.get,
    "constraint": constraints.get,
}


def one_sequence() -> AbstractContextManager[None]:
    """Inside, a cell drops the same units at every step, however deep in a user's cell it is."""
    return context.setting(sequence_noise={})


def arguments_in(scope: Config) -> Config:
    """A constructor's arguments by name, from its `locals()`."""
    named = {k: v for k, v in scope.items() if k not in ("self", "kwargs", "__class__")}
    return named | scope["kwargs"]


class Cell(Layer, built_in=True):
    """A step in two halves: the input's projection, which can be done for all steps at once, and
    the advance of the states.

    `call(inputs, states)` returns the output and the new states.

    Args:
        units: Width of the output and of each state.
        activation: Applied to the new content: a name or a function.
        use_bias: Whether to learn a bias.
        dropout: The share of input features to drop, the same ones at every step of a sequence.
        recurrent_dropout: The share of the state to drop where it enters the recurrent kernel, the
            same units at every step. With it, each gate drops units of its own.
        recurrent_activation: Applied to the gates: a name or a function.
    """

    gates = 1
    state_count = 1
    _axis = -1  # Of the features.
    _window: tuple[int, ...] = ()
    _kerasish_warns_of_lost_mask = False

    def __init__(
        self,
        units: int,
        activation: Activation,
        use_bias: bool,
        dropout: float,
        recurrent_dropout: float,
        seed: int | None,
        **kwargs: Any,
    ) -> None:
        options = {
            f"{weight}_{kind}": get(kwargs.pop(f"{weight}_{kind}"))
            for weight in ("kernel", "recurrent", "bias")
            for kind, get in _WEIGHT_OPTIONS.items()
        }
        super().__init__(**kwargs)
        vars(self).update(options)
        self.units = self.output_size = checks.integer(self, "units", units)
        self.state_size = [self.units] * self.state_count if self.state_count > 1 else self.units
        self.activation, self.use_bias = activations.get(activation), use_bias
        self.dropout = checks.fraction(self, "dropout", dropout)
        self.recurrent_dropout = checks.fraction(self, "recurrent_dropout", recurrent_dropout)
        self.seed, self.seed_generator = seed, random.SeedGenerator(seed)

    def build(self, input_shape: Shape) -> None:
        features, width = check_size(self, input_shape, self._axis, None), self.gates * self.units
        self.kernel = add_named_weight(self, "kernel", (*self._window, features, width))
        self.recurrent_kernel = add_named_weight(
            self, "recurrent_kernel", (*self._window, self.units, width), "recurrent"
        )
        self.bias = self._make_bias(width) if self.use_bias else None

    def _make_bias(self, width: int) -> Any:
        return add_named_weight(self, "bias", (width,))

    def get_initial_state(self, batch_size: int | None = None) -> list[Tensor]:
        return zero_states(self, batch_size)

    def sample_shape(self, owner: Layer, shape: Shape, leading: tuple[str, ...]) -> Shape:
        """The shape of one sample's output, for inputs whose first axes are `leading`."""
        if len(shape) != len(leading) + 1:
            fix = "For one feature pass x[..., None]." if len(shape) == len(leading) else ""
            if fix and "steps" in leading:
                fix += " After another recurrent layer, give that one return_sequences=True."
            raise wrong_shape(owner, shape, f"({', '.join(leading)}, features)", fix)
        check_size(owner, shape, -1, self.kernel.shape[0] if self.built else None)
        return (self.units,)

    def call(self, inputs: Tensor, states: Nest, training: bool = False) -> tuple[Tensor, Nest]:
        self.sample_shape(self, tuple(inputs.shape), ("batch",))
        before = [ops.cast(state, self.compute_dtype) for state in as_list(states)]
        if len(before) != self.state_count:
            shapes = [tuple(state.shape) for state in before]
            raise wrong_shape(self, shapes, f"a list of {self.state_count} states")
        projected = self.project(inputs, self.noise("dropout", inputs, training))
        after = self.stepper(self.noise("recurrent_dropout", before[0], training))(
            projected, before
        )
        return after[0], after if isinstance(states, nest.NESTS) else after[0]

    def noise(self, kind: str, like: Tensor, training: bool) -> list[Tensor]:
        """What dropout multiplies by: nothing, one tensor for all gates, or one for each."""
        rate = getattr(self, kind)
        if not training or not rate:
            return []
        held, key = context.sequence_noise, (id(self), kind)
        held = {} if held is None else held
        if key not in held:
            count = self.gates if self.recurrent_dropout or self._window else 1
            ones = ops.ones((like.shape[0], count, *like.shape[1:]), self.compute_dtype)
            held[key] = ops.unstack(random.dropout(ones, rate, seed=self.seed_generator), axis=1)
        return held[key]

    def project(self, x: Tensor, noise: list[Tensor]) -> Tensor:
        """The input's share of every gate, for one step or for a whole sequence."""
        bias = self.bias if self.bias is None or self.bias.ndim == 1 else self.bias.value[0]
        return self._product(self._from_input, self.kernel, bias, noise)(x)

    def stepper(self, noise: list[Tensor]) -> Advance:
        raise NotImplementedError(f"{type(self).__name__} must define stepper.")

    def fused_kind(self) -> Recurrence | None:
        """The fused kernel that computes the same, if there is one."""
        return None

    def stepped_kind(self) -> Stepped | None:
        """Likewise for the kernel that takes dropout, a mask and other activations."""
        return None

    def _from_input(self, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        return ops.linear(x, kernel, bias)

    _from_state = _from_input

    def _product(
        self, apply: Callable[..., Tensor], kernel: Any, bias: Any, noise: list[Tensor]
    ) -> Callable[[Tensor], Tensor]:
        """`apply` with these weights, after dropout."""
        kernel = ops.convert_to_tensor(kernel)
        if len(noise) < 2:
            return lambda x: apply(x * noise[0] if noise else x, kernel, bias)
        biases = [None] * len(noise) if bias is None else ops.split(bias, len(noise))
        gates = list(zip(noise, ops.split(kernel, len(noise), -1), biases, strict=True))
        return lambda x: ops.concatenate([apply(x * n, k, b) for n, k, b in gates], self._axis)


@family.register
class SimpleRNNCell(Cell, built_in=True):
    """One step of `SimpleRNN`, for use in `RNN` or in a loop of your own.

    `cell(inputs, states)` takes `(batch, features)` and `[state]`, and returns the output and the
    new states.

    >>> cell = layers.SimpleRNNCell(4)
    >>> output, states = cell(np.ones((2, 3)), cell.get_initial_state(2))
    >>> tuple(output.shape), len(states)
    ((2, 4), 1)
    """

    def __init__(
        self,
        units: int,
        activation: Activation = "tanh",
        use_bias: bool = True,
        kernel_initializer: Identifier = "glorot_uniform",
        recurrent_initializer: Identifier = "orthogonal",
        bias_initializer: Identifier = "zeros",
        kernel_regularizer: Identifier = None,
        recurrent_regularizer: Identifier = None,
        bias_regularizer: Identifier = None,
        kernel_constraint: Identifier = None,
        recurrent_constraint: Identifier = None,
        bias_constraint: Identifier = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**arguments_in(locals()))

    def stepper(self, noise: list[Tensor]) -> Advance:
        recur = self._product(self._from_state, self.recurrent_kernel, None, noise)
        activation = partial(activations.apply, self.activation)
        return lambda projected, states: [activation(projected + recur(states[0]))]

    def fused_kind(self) -> Recurrence | None:
        if self.activation is activations.relu:
            return "relu"
        return "tanh" if self.activation is activations.tanh else None

    def stepped_kind(self) -> Stepped | None:
        return "simple"


class GatedCell(Cell, built_in=True):
    def __init__(self, recurrent_activation: Activation, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.recurrent_activation = activations.get(recurrent_activation)

    def _activations(self) -> tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]:
        apply = activations.apply
        return partial(apply, self.activation), partial(apply, self.recurrent_activation)

    def _has_usual_activations(self) -> bool:
        usual = activations.tanh, activations.sigmoid
        return (self.activation, self.recurrent_activation) == usual


@family.register
class LSTMCell(GatedCell, built_in=True):
    """One step of `LSTM`, for use in `RNN` or in a loop of your own.

    `cell(inputs, states)` takes `(batch, features)` and `[output, memory]`, and returns the output
    and the new states. The weights' columns are the input gate, the forget gate, the new content
    and the output gate.

    Args:
        unit_forget_bias: Starts the forget gate's bias at 1, so that it remembers at first.

    >>> cell = layers.LSTMCell(4)
    >>> output, states = cell(np.ones((2, 3)), cell.get_initial_state(2))
    >>> tuple(output.shape), len(states), cell.kernel.shape
    ((2, 4), 2, (3, 16))
    """

    gates = 4
    state_count = 2

    def __init__(
        self,
        units: int,
        activation: Activation = "tanh",
        recurrent_activation: Activation = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Identifier = "glorot_uniform",
        recurrent_initializer: Identifier = "orthogonal",
        bias_initializer: Identifier = "zeros",
        unit_forget_bias: bool = True,
        kernel_regularizer: Identifier = None,
        recurrent_regularizer: Identifier = None,
        bias_regularizer: Identifier = None,
        kernel_constraint: Identifier = None,
        recurrent_constraint: Identifier = None,
        bias_constraint: Identifier = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        arguments = arguments_in(locals())
        del arguments["unit_forget_bias"]
        super().__init__(**arguments)
        self.unit_forget_bias = unit_forget_bias

    def _make_bias(self, width: int) -> Any:
        bias = super()._make_bias(width)
        if self.unit_forget_bias:
            gates = ops.split(bias, 4)
            bias.assign(ops.concatenate([gates[0], ops.ones_like(gates[1]), *gates[2:]]))
        return bias

    def stepper(self, noise: list[Tensor]) -> Advance:
        recur = self._product(self._from_state, self.recurrent_kernel, None, noise)
        activation, gate = self._activations()

        def advance(projected: Tensor, states: list[Tensor]) -> list[Tensor]:
            write, keep, new, read = ops.split(projected + recur(states[0]), 4, self._axis)
            memory = gate(keep) * states[1] + gate(write) * activation(new)
            return [gate(read) * activation(memory), memory]

        return advance

    def fused_kind(self) -> Recurrence | None:
        return "lstm" if self._has_usual_activations() and not self._window else None

    def stepped_kind(self) -> Stepped | None:
        suits = self.recurrent_activation is activations.sigmoid and not self._window
        return "lstm" if suits else None


@family.register
class GRUCell(GatedCell, built_in=True):
    """One step of `GRU`, for use in `RNN` or in a loop of your own.

    `cell(inputs, states)` takes `(batch, features)` and `[state]`, and returns the output and the
    new states. The weights' columns are the update gate, the reset gate and the new content.

    Args:
        reset_after: Whether the reset gate acts after the recurrent kernel, or before it. After,
            the bias has a row for the input and a row for the state.

    >>> cell = layers.GRUCell(4)
    >>> output, states = cell(np.ones((2, 3)), cell.get_initial_state(2))
    >>> tuple(output.shape), cell.bias.shape
    ((2, 4), (2, 12))
    """

    gates = 3

    def __init__(
        self,
        units: int,
        activation: Activation = "tanh",
        recurrent_activation: Activation = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Identifier = "glorot_uniform",
        recurrent_initializer: Identifier = "orthogonal",
        bias_initializer: Identifier = "zeros",
        kernel_regularizer: Identifier = None,
        recurrent_regularizer: Identifier = None,
        bias_regularizer: Identifier = None,
        kernel_constraint: Identifier = None,
        recurrent_constraint: Identifier = None,
        bias_constraint: Identifier = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        reset_after: bool = True,
        seed: int | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        arguments = arguments_in(locals())
        del arguments["reset_after"]
        super().__init__(**arguments)
        self.reset_after = reset_after

    def _make_bias(self, width: int) -> Any:
        return add_named_weight(self, "bias", (2, width) if self.reset_after else (width,))

    def stepper(self, noise: list[Tensor]) -> Advance:
        activation, gate = self._activations()
        cut = [2 * self.units]
        kernels = ops.split(self.recurrent_kernel, cut, -1)
        has_bias = self.bias is not None and self.reset_after
        biases = ops.split(ops.convert_to_tensor(self.bias)[1], cut) if has_bias else [None, None]
        to_gates = self._product(self._from_state, kernels[0], biases[0], noise[:2])
        to_new = self._product(self._from_state, kernels[1], biases[1], noise[2:])

        def advance(projected: Tensor, states: list[Tensor]) -> list[Tensor]:
            (state,), (gates, new) = states, ops.split(projected, cut, -1)
            keep, reset = map(gate, ops.split(gates + to_gates(state), 2, -1))
            recalled = reset * to_new(state) if self.reset_after else to_new(reset * state)
            return [keep * state + (1 - keep) * activation(new + recalled)]

        return advance

    def fused_kind(self) -> Recurrence | None:
        return "gru" if self._has_usual_activations() and self.reset_after else None

    def stepped_kind(self) -> Stepped | None:
        if self.recurrent_activation is not activations.sigmoid:
            return None
        return "gru" if self.reset_after else "early gru"
